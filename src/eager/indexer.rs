//! How a call's indices address its table, checked and brought to the lowered form.

use std::ops::Range;

use crate::error::{Result, ensure, fault, list};
use crate::kernel::{SlotReader, Slots};
use crate::limits;
use crate::machine::vectorized;
use crate::program::{Encoding, Extent, IndexLayout, IndexRange};
use crate::tensor::{PerAxis, TensorView, with_integer};

#[derive(Clone, Copy, Debug)]
pub(super) enum Addressing {
    Take { axis: usize },
    Tuples,
    Elements { axis: usize },
    Offsets { axis: usize },
}

#[derive(Clone, Debug)]
pub(super) struct Indexer<'a> {
    pub indices: TensorView<'a>,
    pub addressing: Addressing,
    pub padding: Option<i64>,
}

/// A call in the lowered form.
pub(super) struct Form<'a> {
    pub table: &'a [usize],
    /// The axes of the table that make up the slots.
    pub slot_axes: Range<usize>,
    /// How many leading axes of the updates make up groups and updates.
    pub row_axes: usize,
    pub extent: Extent,
    pub layout: IndexLayout,
    indexer: &'a Indexer<'a>,
    /// The indices without the axes along which they repeat, and with those that the layout needs.
    broadcast: Option<TensorView<'a>>,
    count: usize,
}

impl<'a> Indexer<'a> {
    pub fn new(indices: TensorView<'a>) -> Indexer<'a> {
        Indexer { indices, addressing: Addressing::Take { axis: 0 }, padding: None }
    }

    /// The shape of a new table for these updates. By default it is just large enough.
    pub fn table_shape(&self, updates: &[usize], sizes: Option<&[usize]>) -> Result<PerAxis<usize>> {
        let axes = self.update_axes()?;
        self.check_fits(&axes, updates)?;
        let members = self.members()?;
        let mut shape = PerAxis::from_slice(&updates[..axes.start]);
        match (sizes, self.addressing) {
            (Some(sizes), _) => {
                let fits = sizes.len() == members;
                ensure!(
                    fits,
                    Shape,
                    "the sizes are {}, but the indices have {members} coordinates",
                    list(sizes)
                );
                shape.extend_from_slice(sizes);
            }
            (None, Addressing::Offsets { .. }) => shape.push(self.indices.len().saturating_sub(1)),
            (None, _) => shape.extend(self.least_sizes(members)),
        }
        shape.extend_from_slice(&updates[axes.end..]);
        limits::element_count(&shape)?;
        Ok(shape)
    }

    /// The shape of what is gathered from this table.
    pub fn updates_shape(&self, table: &[usize]) -> Result<PerAxis<usize>> {
        let axes = self.update_axes()?;
        let slot_axes = self.slot_axes(axes.start, table)?;
        let index = self.indices.shape();
        let mut shape = PerAxis::from_slice(&table[..axes.start]);
        match self.addressing {
            Addressing::Take { .. } | Addressing::Tuples => shape.extend_from_slice(&index[..axes.len()]),
            Addressing::Elements { axis } | Addressing::Offsets { axis } => shape.push(index[axis]),
        }
        shape.extend_from_slice(&table[slot_axes.end..]);
        limits::element_count(&shape)?;
        Ok(shape)
    }

    /// Checks the shapes against each other. Only offsets are read here.
    pub fn form(&'a self, table: &'a [usize], updates: &[usize]) -> Result<Form<'a>> {
        limits::element_count(table)?;
        limits::element_count(updates)?;
        let axes = self.update_axes()?;
        let slot_axes = self.slot_axes(axes.start, table)?;
        self.check_fits(&axes, updates)?;
        let outer = &updates[..axes.start];
        let inner = &updates[axes.end..];
        let index = self.indices.shape();
        let indices_fit = match self.addressing {
            Addressing::Take { .. } | Addressing::Tuples => index[..axes.len()] == updates[axes.clone()],
            Addressing::Offsets { axis } => index == [table[axis] + 1],
            Addressing::Elements { .. } => {
                index.len() == updates.len() && index.iter().zip(updates).all(|(&a, &b)| a == b || a == 1)
            }
        };
        ensure!(
            indices_fit && *outer == table[..slot_axes.start] && *inner == table[slot_axes.end..],
            Shape,
            "updates of shape {} do not fit indices of shape {} into shape {} on axis {}",
            list(updates),
            list(index),
            list(table),
            axes.start
        );
        let extent = Extent {
            groups: outer.iter().product(),
            slots: table[slot_axes.clone()].iter().product(),
            columns: inner.iter().product(),
            updates: updates[axes.clone()].iter().product(),
        };
        let mut form = Form {
            table,
            slot_axes,
            row_axes: axes.end,
            extent,
            layout: IndexLayout::Shared,
            indexer: self,
            broadcast: None,
            count: extent.updates,
        };
        if let Addressing::Elements { axis } = self.addressing {
            form.spread_indices(updates, axis);
        }
        form.check()?;
        Ok(form)
    }

    /// The axes of the updates that count the updates of one slot.
    fn update_axes(&self) -> Result<Range<usize>> {
        let dtype = self.indices.dtype();
        let rank = self.indices.shape().len();
        ensure!(dtype.is_integer(), Dtype, "the indices are {dtype}, but must be integers");
        match self.addressing {
            Addressing::Tuples => {
                ensure!(rank > 0, Shape, "a scalar holds no tuples");
                Ok(0..rank - 1)
            }
            Addressing::Take { axis } => check_axis(axis, limits::RANK).map(|()| axis..axis + rank),
            Addressing::Offsets { axis } => check_axis(axis, limits::RANK).map(|()| axis..axis + 1),
            Addressing::Elements { axis } => check_axis(axis, rank).map(|()| axis..axis + 1),
        }
    }

    fn slot_axes(&self, first: usize, table: &[usize]) -> Result<Range<usize>> {
        let members = self.members()?;
        if let Addressing::Tuples = self.addressing {
            ensure!(members <= table.len(), Shape, "tuples of {members} do not fit shape {}", list(table));
        } else {
            check_axis(first, table.len())?;
        }
        Ok(first..first + members)
    }

    /// How many indices name one slot.
    fn members(&self) -> Result<usize> {
        let (Addressing::Tuples, Some(&members)) = (self.addressing, self.indices.shape().last()) else {
            return Ok(1);
        };
        limits::check_rank(members)?;
        Ok(members)
    }

    fn check_fits(&self, axes: &Range<usize>, updates: &[usize]) -> Result<()> {
        ensure!(
            axes.end <= updates.len(),
            Shape,
            "indices of shape {} do not fit updates of shape {} from axis {}",
            list(self.indices.shape()),
            list(updates),
            axes.start
        );
        Ok(())
    }

    /// For each member of a tuple, its largest index plus 1.
    fn least_sizes(&self, members: usize) -> PerAxis<usize> {
        let mut sizes: PerAxis<usize> = smallvec::smallvec![0; members];
        // Repeats along a broadcast axis add nothing.
        let mut indices = self.indices.clone();
        let repeatable = indices.shape.len() - usize::from(members != 1);
        for axis in (0..repeatable).filter(|&axis| self.indices.strides[axis] == 0) {
            indices.shape[axis] = indices.shape[axis].min(1);
        }
        let padding = self.padding.map(i128::from);
        let size_for = |index: i128| (index + 1).clamp(0, isize::MAX as i128) as usize;
        with_integer!(indices.dtype, I => {
            let mut staged: [I; 64] = [0; 64];
            if let (Some(bytes @ [_, ..]), 1, None) = (indices.dense_bytes(), members, padding) {
                let all: &[I] = bytemuck::cast_slice(bytes);
                sizes[0] = size_for(vectorized!(all.iter().fold(I::MIN, |most, &index| most.max(index))).into());
                return sizes;
            }
            for block in crate::kernel::pieces(0..indices.len(), staged.len()) {
                let staged = &mut staged[..block.len()];
                indices.copy_out(block.start, bytemuck::cast_slice_mut(staged));
                for (position, &index) in block.zip(&*staged).filter(|&(_, &index)| Some(index.into()) != padding) {
                    let size = &mut sizes[position % members];
                    *size = size_for(index.into()).max(*size);
                }
            }
        });
        sizes
    }
}

impl Form<'_> {
    pub fn slots(&self) -> Slots<'_> {
        let is_offsets = matches!(self.indexer.addressing, Addressing::Offsets { .. });
        let reader = SlotReader {
            indices: self.broadcast.as_ref().unwrap_or(&self.indexer.indices),
            count: self.count,
            bounds: &self.table[self.slot_axes.clone()],
            range: IndexRange { wraps: false, skips: is_offsets },
            encoding: if is_offsets { Encoding::Offsets } else { Encoding::Tuples },
            padding: self.indexer.padding.map(i128::from),
        };
        Slots { reader, extent: self.extent, layout: self.layout }
    }

    /// Takes the layout with the fewest indices that can stand for one index per element.
    fn spread_indices(&mut self, updates: &[usize], axis: usize) {
        let given = &self.indexer.indices;
        let repeats = |at: usize| given.shape[at] == 1 || (given.strides[at] == 0 && given.shape[at] > 0);
        let varying_axes;
        (self.layout, varying_axes) = match ((0..axis).all(repeats), (axis + 1..updates.len()).all(repeats)) {
            (true, true) => (IndexLayout::Shared, axis..axis + 1),
            (false, true) => (IndexLayout::PerRow, 0..axis + 1),
            (_, false) => (IndexLayout::PerElement, 0..updates.len()),
        };
        let mut spread = given.clone();
        for (at, &size) in updates.iter().enumerate() {
            spread.strides[at] = if repeats(at) { 0 } else { given.strides[at] };
            spread.shape[at] = if varying_axes.contains(&at) { size } else { 1 };
        }
        if spread.shape != given.shape {
            spread.memo = None;
        }
        self.count = spread.len();
        self.broadcast = Some(spread);
    }

    fn check(&self) -> Result<()> {
        let slots = self.slots();
        let most = slots.reader.bounds.iter().fold(self.extent.slots, |most, &bound| most.max(bound));
        ensure!(most <= limits::SLOTS, Limit, "{most} slots are above the limit of 2^31 - 1");
        let largest = self.extent.slots.max(self.extent.updates).saturating_mul(slots.per_update());
        ensure!(
            largest <= limits::SLOTS,
            Limit,
            "one group has {largest} slots or indices, above the limit of 2^31 - 1"
        );
        match slots.reader.encoding {
            Encoding::Offsets => slots.reader.check(),
            Encoding::Tuples => Ok(()),
        }
    }
}

fn check_axis(axis: usize, rank: usize) -> Result<()> {
    if axis < rank { Ok(()) } else { Err(fault!(Attribute, "axis {axis} is outside [0, {rank})")) }
}

/// The methods by which a builder with an `indexer` says how its indices are read.
macro_rules! addressing_methods {
    ($($indexer:ident).+) => {
        /// The axis of the table that the indices range over. The table is a scatter's output or a gather's data.
        pub fn axis(mut self, axis: usize) -> Self {
            self.$($indexer).+.addressing = super::indexer::Addressing::Take { axis };
            self
        }

        /// Makes the last axis of the indices hold coordinates for the leading axes of the table.
        pub fn tuples(mut self) -> Self {
            self.$($indexer).+.addressing = super::indexer::Addressing::Tuples;
            self
        }

        /// Gives each element an index of its own, which replaces its coordinate on `axis`. The indices have the
        /// table's rank, and their sizes of 1 broadcast.
        pub fn per_element(mut self, axis: usize) -> Self {
            self.$($indexer).+.addressing = super::indexer::Addressing::Elements { axis };
            self
        }

        /// An index that names no slot: its update is dropped, and it gathers zeros.
        pub fn padding(mut self, index: i64) -> Self {
            self.$($indexer).+.padding = Some(index);
            self
        }
    };
}
pub(super) use addressing_methods;
