//! How indices address a table, and how that reaches the one lowered form.
//!
//! The *table* is a scatter's output or a gather's data; the *updates* are a scatter's updates or a
//! gather's output.

use std::ops::Range;

use crate::error::{Result, ensure, fault, list};
use crate::ir::{Dim, Fragment, Operand, Site};
use crate::limits;
use crate::program::{
    Extent, Gather, IndexLayout, IndexRange, Indexing, Indices, Lowering, Read, Source, StepKind, View,
};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Addressing {
    /// An index for each update, which replaces its coordinate on the axis.
    Elements { axis: usize },
    /// The same, after the indices are expanded as `ScatterReduce` does it, and broadcast.
    Broadcast { axis: usize, grouped: bool },
    /// The axes of the indices take the place of this one.
    Take { axis: usize },
    /// The last axis of the indices holds coordinates for the table's axes after `batch`.
    Tuples { batch: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Access {
    pub addressing: Addressing,
    pub range: IndexRange,
}

/// The shape of `ScatterReduce`'s indices at the rank of its data, which must not be lower.
pub(crate) fn expand_index<T: Clone>(index: &[T], rank: usize, axis: usize, grouped: bool, one: T) -> Vec<T> {
    let mut expanded = vec![one; rank];
    for (dim, at) in index.iter().zip(index_axes(index.len(), axis, grouped)) {
        expanded[at] = dim.clone();
    }
    expanded
}

/// The axis of the data that each axis of `ScatterReduce`'s indices is laid along.
pub(crate) fn index_axes(index_rank: usize, axis: usize, grouped: bool) -> Vec<usize> {
    let is_vector = index_rank == 1 + usize::from(grouped);
    (0..index_rank).map(|at| if is_vector && at == index_rank - 1 { axis } else { at }).collect()
}

/// A scatter or gather in the lowered form.
pub(crate) struct Form {
    pub indexing: Indexing,
    /// How many leading axes of the updates make up groups and updates.
    pub row_axes: usize,
    /// The leading corner of the table that the indices reach.
    pub corner: Vec<usize>,
}

impl Access {
    /// With ONNX's rule for negative indices.
    pub fn onnx(addressing: Addressing) -> Access {
        Access { addressing, range: IndexRange { wraps: true, skips: false } }
    }

    /// Checks the shapes against each other, and gives that of the updates. `Broadcast` needs it `given`.
    pub fn updates_shape(
        self,
        site: &Site,
        table: &[Dim],
        index: &[Dim],
        given: Option<&[Dim]>,
    ) -> Result<Vec<Dim>> {
        let shapes = || format!("indices of shape {} into shape {}", list(index), list(table));
        let shape = match self.addressing {
            Addressing::Take { axis } => [&table[..axis], index, &table[axis + 1..]].concat(),
            Addressing::Tuples { batch } => {
                ensure!(batch < index.len(), Shape, "{}: they need a rank above {batch}", shapes());
                let rows = &index[..index.len() - 1];
                let len = tuple_len(site, table, index, given, batch)?;
                let addressed = batch.saturating_add(len);
                ensure!(addressed <= table.len(), Shape, "{}: they address {addressed} axes", shapes());
                let same = site.unify_shapes(&index[..batch], &table[..batch]).is_some();
                ensure!(same, Shape, "{}: the first {batch} sizes must be equal", shapes());
                [rows, &table[addressed..]].concat()
            }
            Addressing::Elements { .. } => index.to_vec(),
            Addressing::Broadcast { axis, grouped } => {
                let updates = given.unwrap_or(index);
                ensure!(index.len() <= updates.len(), Shape, "{}: their rank is too high", shapes());
                let expanded = expand_index(index, updates.len(), axis, grouped, 1.into());
                let fits = site.unify_shapes(&site.broadcast(&expanded, updates)?, updates).is_some();
                ensure!(
                    fits,
                    Shape,
                    "indices of shape {} do not broadcast to {}",
                    list(index),
                    list(updates)
                );
                updates.to_vec()
            }
        };
        if let Addressing::Elements { axis } | Addressing::Broadcast { axis, .. } = self.addressing {
            ensure!(shape.len() == table.len(), Shape, "{}: the ranks must be equal", shapes());
            if let Some(at) = (0..shape.len()).find(|&at| at != axis && !site.at_most(&shape[at], &table[at]))
            {
                return Err(fault!(Shape, "shape {} exceeds {} on axis {at}", list(&shape), list(table)));
            }
        }
        let Some(given) = given else { return Ok(shape) };
        site.unify_shapes(&shape, given).ok_or_else(|| {
            fault!(Shape, "the updates have shape {}, but {} need {}", list(given), shapes(), list(&shape))
        })
    }

    /// The axes of the updates that count the updates of one slot.
    pub fn update_axes(self, index_rank: usize) -> Range<usize> {
        match self.addressing {
            Addressing::Elements { axis } | Addressing::Broadcast { axis, .. } => axis..axis + 1,
            Addressing::Take { axis } => axis..axis + index_rank,
            Addressing::Tuples { batch } => batch..index_rank - 1,
        }
    }

    /// The same axes, among those of the indices.
    pub fn index_update_axes(self, index_rank: usize) -> Vec<usize> {
        match self.addressing {
            Addressing::Take { .. } => (0..index_rank).collect(),
            Addressing::Broadcast { axis, grouped } => {
                index_axes(index_rank, axis, grouped).iter().position(|&at| at == axis).into_iter().collect()
            }
            _ => self.update_axes(index_rank).collect(),
        }
    }

    /// Each update's place in the order, from 1, as `i32` that broadcast to the updates' `shape`.
    pub fn positions(self, f: &Fragment, shape: Operand, rank: usize, index_rank: usize) -> Operand {
        let axes = self.update_axes(index_rank);
        let sizes = f.slice(shape, 0, axes.start as i64, axes.end as i64);
        let count = f.add("Size", [f.add("Expand", [f.number(0.0, DType::Bool), sizes])]);
        let zero = f.number(0.0, DType::I32);
        let one = f.number(1.0, DType::I32);
        let positions = f.add("Add", [f.add("Range", [zero, f.cast(count, DType::I32), one]), one]);
        f.unsqueeze(f.reshape(positions, sizes), axes.len()..rank - axes.start)
    }

    pub fn lower(
        self,
        lowering: &mut Lowering,
        table: &[usize],
        index: &Source,
        updates: &[usize],
    ) -> Result<Form> {
        let axes = self.update_axes(index.shape.len());
        let count = |shape: &[usize]| shape.iter().product::<usize>();
        let addressed = match self.addressing {
            Addressing::Tuples { batch } => batch..batch + index.shape[axes.end],
            _ => axes.start..axes.start + 1,
        };
        let bounds = table[addressed].to_vec();
        let outer = &updates[..axes.start];
        let inner = &updates[axes.end..];
        let corner = [outer, &bounds, inner].concat();
        let extent = Extent {
            groups: count(outer),
            slots: count(&bounds),
            columns: count(inner),
            updates: count(&updates[axes.clone()]),
        };
        let mut indices = Indices {
            tensor: lowering.store(index),
            shape: index.shape.clone(),
            count: index.len(),
            bounds,
            range: self.range,
        };

        let layout = match self.addressing {
            Addressing::Take { .. } => IndexLayout::Shared,
            Addressing::Tuples { .. } => {
                indices.count = extent.groups * extent.updates;
                IndexLayout::PerRow
            }
            Addressing::Elements { .. } => IndexLayout::PerElement,
            Addressing::Broadcast { axis, grouped } => {
                let given = expand_index(&index.shape, updates.len(), axis, grouped, 1);
                let kept = |axes: Range<usize>| -> Vec<usize> {
                    (0..updates.len()).map(|at| if axes.contains(&at) { updates[at] } else { 1 }).collect()
                };
                let (layout, needed) = match (count(&given[..axis]), count(&given[axis + 1..])) {
                    (1, 1) => (IndexLayout::Shared, kept(axes.clone())),
                    (_, 1) => (IndexLayout::PerRow, kept(0..axes.end)),
                    _ => (IndexLayout::PerElement, updates.to_vec()),
                };
                if given != needed {
                    indices = broadcast_slots(lowering, indices, &given, &needed);
                }
                layout
            }
        };
        let layout = if layout == IndexLayout::PerElement && extent.columns == 1 {
            IndexLayout::PerRow
        } else {
            layout
        };
        let indexing = Indexing { indices, extent, layout };
        let largest = extent.slots.max(extent.updates).saturating_mul(indexing.indices_per_update().max(1));
        ensure!(
            largest <= limits::SLOTS,
            Limit,
            "one group has {largest} slots or indices, above the limit of 2^31 - 1"
        );
        Ok(Form { indexing, row_axes: axes.end, corner })
    }

    /// Lowers a gather. If `streaming` and it takes whole rows, they are left for the consumer to read.
    pub fn gather(
        self,
        lowering: &mut Lowering,
        table: &Source,
        index: &Source,
        shape: &[usize],
        streaming: bool,
    ) -> Result<Source> {
        let Form { indexing, corner, .. } = self.lower(lowering, &table.shape, index, shape)?;
        let table = lowering.rearrange(table, |view| view.corner(&corner));
        let tensor = lowering.store(&table);
        let dtype = table.dtype();
        let Extent { groups, updates, .. } = indexing.extent;
        if streaming
            && groups == 1
            && indexing.layout != IndexLayout::PerElement
            && shape.first() == Some(&updates)
        {
            let slots = lowering.step(StepKind::Slots(indexing.indices), DType::U32, &[updates]);
            let rows = Some(lowering.store(&slots));
            return Ok(Source::from_read(Read { tensor, dtype, view: View::dense(shape), rows }));
        }
        Ok(lowering.step(StepKind::Gather(Gather { indexing, table: tensor }), dtype, shape))
    }
}

/// The length of the index tuples. Where it has a name, the rank of the updates may still tell it.
fn tuple_len(
    site: &Site,
    table: &[Dim],
    index: &[Dim],
    updates: Option<&[Dim]>,
    batch: usize,
) -> Result<usize> {
    let len = &index[index.len() - 1];
    let implied = || {
        site.defer();
        (index.len() - 1 + table.len()).checked_sub(updates?.len() + batch)
    };
    len.size()
        .or_else(implied)
        .ok_or_else(|| fault!(Unsupported, "index tuples need a fixed length, not `{len}`"))
}

/// Checks the indices as given, so that an error has their own position, then repeats their slots.
fn broadcast_slots(lowering: &mut Lowering, indices: Indices, given: &[usize], needed: &[usize]) -> Indices {
    let bounds = indices.bounds.clone();
    let range = IndexRange { wraps: false, ..indices.range };
    let slots = lowering.step(StepKind::Slots(indices), DType::U32, given);
    let slots = lowering.broadcast(&slots, needed);
    Indices { tensor: lowering.store(&slots), shape: needed.to_vec(), count: slots.len(), bounds, range }
}
