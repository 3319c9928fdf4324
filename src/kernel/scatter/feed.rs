//! Brings a batch's updates to the inner loops: where they lie if it can, and else computed into scratch.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, Feed, Targets};
use super::by_slot::SCALED_PIECE;
use super::sorted::Sorted;
use crate::error::Result;
use crate::kernel::evaluate::Evaluator;
use crate::kernel::load::{LONGEST_LIST, Loader, Rows};
use crate::kernel::slots::Slots;
use crate::kernel::{Cpu, Operands, pieces};
use crate::machine::{CACHE_LINE, Span, is_far, vectorized};
use crate::program::{Binary, IndexLayout, Kernel, Picks, Read, SKIPPED, Source, View};
use crate::tensor::{Buffer, DType, Memory};

/// A scatter's updates. They can always be computed, but are read directly where that serves.
pub(crate) struct Updates<'a> {
    direct: Option<Direct<'a>>,
    computed: Computed<'a>,
    scales: Option<Scales>,
}

/// What the direct rows are multiplied by.
struct Scales {
    read: Read,
    per_row: usize,
}

/// Entries that lie evenly spaced in memory, each with its columns side by side.
#[derive(Clone, Copy)]
pub(crate) struct Direct<'a> {
    /// From the first entry on.
    pub bytes: Span<'a, u8>,
    pub stride: usize,
    pub gathered: Option<Gathered<'a>>,
}

/// A fused gather.
#[derive(Clone, Copy)]
pub(crate) struct Gathered<'a> {
    /// The row of each entry.
    rows: &'a [u32],
    picks: Picks,
}

/// What a walk by slot would otherwise have to pick out of order, in the order in which it meets it.
#[derive(Default)]
pub(super) struct InSortedOrder {
    /// The rows that a fused gather reads.
    rows: Option<Arc<Buffer>>,
    scales: Option<Buffer>,
}

/// Entries that follow from a source, whose first `row_axes` count them.
#[derive(Clone, Copy)]
pub(crate) struct Computed<'a> {
    pub source: &'a Source,
    pub row_axes: usize,
    pub operands: &'a dyn Operands,
}

impl<'a> Updates<'a> {
    /// Rows of a tensor are read where they lie, even if they are gathered, or scaled in a plain sum: message passing.
    pub fn of(mut computed: Computed<'a>, layout: IndexLayout, is_plain_sum: bool) -> Updates<'a> {
        let source = computed.source;
        if layout == IndexLayout::PerElement {
            computed.row_axes = source.shape.len();
        }
        let mut updates = Updates { direct: None, computed, scales: None };
        if let Some(read) = source.as_read() {
            updates.direct = computed.direct(read);
        } else if let Kernel::Pair { op: Binary::Mul, inputs: [left, right] } = source.expr.kernel
            && is_plain_sum
            && source.dtype().is_float()
        {
            let scaled = |[rows, scales]: [usize; 2]| {
                computed.direct(&source.reads[rows]).zip(scales_of(&source.reads[scales], computed.row_axes))
            };
            (updates.direct, updates.scales) =
                [[left, right], [right, left]].into_iter().find_map(scaled).unzip();
        }
        updates
    }

    /// Where they lie, if they are neither gathered nor scaled.
    pub(super) fn stored(&self) -> Option<Direct<'a>> {
        self.direct.filter(|direct| direct.gathered.is_none() && self.scales.is_none())
    }

    /// How they are computed, unless they are read where they lie.
    pub(super) fn only_computed(&self) -> Option<Computed<'a>> {
        self.direct.is_none().then_some(self.computed)
    }

    pub(super) fn in_sorted_order(&self, cpu: &Cpu, sorted: &Sorted) -> Result<InSortedOrder> {
        Ok(InSortedOrder { rows: self.sorted_rows(cpu, sorted)?, scales: self.sorted_scales(cpu, sorted)? })
    }

    fn sorted_rows(&self, cpu: &Cpu, sorted: &Sorted) -> Result<Option<Arc<Buffer>>> {
        let Some(Gathered { rows, picks }) = self.direct.and_then(|direct| direct.gathered) else {
            return Ok(None);
        };
        let original = self.computed.operands.identity(picks.slots);
        original.map_or(Ok(None), |original| sorted.reorder(cpu, rows, original))
    }

    /// During the walk, the rows would push a line of scales out of the cache before its next one is needed. A pass of
    /// their own fetches each line once.
    fn sorted_scales(&self, cpu: &Cpu, sorted: &Sorted) -> Result<Option<Buffer>> {
        const LEAST_PER_LINE: usize = 4;
        let Some((Scales { read, per_row }, positions)) = self.scales.as_ref().zip(sorted.positions()) else {
            return Ok(None);
        };
        let row_bytes = per_row * read.dtype.size();
        if row_bytes * LEAST_PER_LINE > CACHE_LINE || !is_far(positions.len() * row_bytes) {
            return Ok(None);
        }
        let mut scales = cpu.memory.take(read.dtype, positions.len() * per_row)?;
        let parts = scales.as_mut_slice().chunks_mut(LONGEST_LIST * row_bytes);
        let tasks = positions.chunks(LONGEST_LIST).zip(parts).collect();
        let prepare = || Ok(self.computed.loader(read));
        cpu.workers.for_each_with(tasks, prepare, |loader, (rows, out)| {
            loader.load(&Rows::List { base: 0, rows }, &(0..*per_row), out);
            Ok(())
        })?;
        Ok(Some(scales))
    }
}

impl<'a> Computed<'a> {
    fn loader(&self, read: &Read) -> Loader<'a> {
        Loader::new(read, self.row_axes, self.operands)
    }

    fn direct(&self, read: &Read) -> Option<Direct<'a>> {
        let loader = self.loader(read);
        let stride = match loader.row_axes[..] {
            [] => 0,
            [(_, stride)] => usize::try_from(stride).ok()?,
            _ => return None,
        };
        let bytes = loader.data.skip(loader.offset * read.dtype.size());
        let gathered = loader.slots.zip(read.rows).map(|(rows, picks)| Gathered { rows, picks });
        loader.has_dense_columns().then_some(Direct { bytes, stride, gathered })
    }
}

/// The read without the trailing axes along which it repeats, if a row has few elements left.
fn scales_of(read: &Read, row_axes: usize) -> Option<Scales> {
    const LEAST_PIECE: usize = 4;
    let View { shape, strides, offset } = &read.view;
    let last_moving = (row_axes..shape.len()).rfind(|&axis| strides[axis] != 0 && shape[axis] != 1);
    let kept = last_moving.map_or(row_axes, |axis| axis + 1);
    let per_row: usize = shape[row_axes..kept].iter().product();
    let piece: usize = shape[kept..].iter().product();
    let view = View { shape: shape[..kept].to_vec(), strides: strides[..kept].to_vec(), offset: *offset };
    (piece >= LEAST_PIECE).then(|| Scales { read: Read { view, ..read.clone() }, per_row })
}

/// Updates that have been computed already, one row after another.
#[derive(Clone, Copy)]
pub(super) struct Ready<'a> {
    pub entries: &'a Rows<'a>,
    pub bytes: &'a [u8],
}

impl<'a> Ready<'a> {
    /// `None` if the batch is no part of its entries.
    pub fn feed(self, batch: &Batch, columns: usize) -> Option<Feed<'a>> {
        let start = batch.entries.start_in(self.entries)?;
        let rows = Rows::Range(start..start + batch.entries.len());
        Some(Feed {
            bytes: Span::from(self.bytes),
            stride: columns,
            rows,
            scales: &[],
            groups: 0..1,
            group_stride: 0,
        })
    }
}

type Visit<'v> = &'v mut dyn FnMut(&Batch, &Feed);

pub(super) struct Feeder<'a> {
    memory: &'a Memory,
    updates: &'a Updates<'a>,
    slots: Slots<'a>,
    dtype: DType,
    sorted: &'a InSortedOrder,
    /// These are made when they are first needed.
    evaluator: Option<Box<Evaluator<'a>>>,
    scales: Option<Box<Loader<'a>>>,
    staged: Option<Buffer>,
    gathered: Vec<u32>,
}

impl<'a> Feeder<'a> {
    /// The elements that are computed at once, if rows are no longer.
    pub const STAGED: usize = 4096;

    pub fn new(
        memory: &'a Memory,
        updates: &'a Updates,
        slots: Slots<'a>,
        dtype: DType,
        sorted: &'a InSortedOrder,
    ) -> Feeder<'a> {
        Feeder {
            memory,
            updates,
            slots,
            dtype,
            sorted,
            evaluator: None,
            scales: None,
            staged: None,
            gathered: Vec::new(),
        }
    }

    /// The batch is one of these `groups` of a tile with these `columns`.
    pub fn for_each_feed(
        &mut self,
        batch: &Batch,
        groups: Range<usize>,
        columns: &Range<usize>,
        visit: Visit,
    ) -> Result<()> {
        let columns = if self.slots.layout == IndexLayout::PerElement { 0..1 } else { columns.clone() };
        let per_group = self.slots.extent.updates * self.slots.per_update();
        let sharing = if self.slots.layout == IndexLayout::Shared { groups.len() } else { 1 };
        let entries = |group: usize| batch.entries.moved_by((groups.start + group) * per_group);
        if let Some(Direct { bytes, stride, .. }) = self.updates.stored() {
            let bytes = bytes.skip(columns.start * self.dtype.size());
            visit(
                batch,
                &Feed {
                    bytes,
                    stride,
                    rows: entries(0),
                    scales: &[],
                    groups: 0..sharing,
                    group_stride: per_group * stride,
                },
            );
            return Ok(());
        }
        for group in 0..sharing {
            if !self.feed_directly(batch, &entries(group), group, &columns, visit)? {
                self.feed_computed(batch, &entries(group), group, &columns, visit)?;
            }
        }
        Ok(())
    }

    /// Returns false if a row is missing, or the tile's columns cut through the scales.
    fn feed_directly(
        &mut self,
        batch: &Batch,
        entries: &Rows,
        group: usize,
        columns: &Range<usize>,
        visit: Visit,
    ) -> Result<bool> {
        let Updates { direct: Some(direct), computed, scales } = self.updates else { return Ok(false) };
        let size = self.dtype.size();
        let has_whole_rows = columns.len() * self.slots.per_update() == self.slots.extent.columns;
        let in_sorted_order = match &batch.targets {
            Targets::BySlot(slots) => Some(slots.entries.clone()),
            Targets::Each(_) => None,
        };
        if let Some(Scales { per_row: per_row @ 2.., .. }) = *scales {
            let fills_pieces = (columns.len() / per_row).is_multiple_of(SCALED_PIECE);
            if !has_whole_rows || (in_sorted_order.is_some() && !fills_pieces) {
                return Ok(false);
            }
        }
        let mut rows = entries.clone();
        if let Some(gathered) = direct.gathered {
            let picked = match (entries, self.sorted.rows.as_ref().zip(in_sorted_order.clone())) {
                (Rows::Range(entries), _) => &gathered.rows[entries.clone()],
                (_, Some((sorted, own))) => &sorted.as_slice()[own],
                _ => {
                    entries.map_into(&mut self.gathered, |entry| gathered.rows[entry]);
                    &self.gathered
                }
            };
            if gathered.picks.may_skip && has_skipped(picked) {
                return Ok(false);
            }
            rows = Rows::List { base: 0, rows: picked };
        }
        let mut staged: &[u8] = &[];
        if let Some(Scales { read, per_row }) = scales {
            let row_bytes = per_row * size;
            let loader = self.scales.get_or_insert_with(|| Box::new(computed.loader(read)));
            if let Some((sorted, own)) = self.sorted.scales.as_ref().zip(in_sorted_order) {
                staged = &sorted.as_slice()[own.start * row_bytes..own.end * row_bytes];
            } else if let Some(scales) = loader.in_place(entries, &(0..*per_row)) {
                staged = scales;
            } else {
                let out = room(self.memory, &mut self.staged, entries.len() * row_bytes)?;
                loader.load(entries, &(0..*per_row), out);
                staged = out;
            }
        }
        let bytes = direct.bytes.skip(columns.start * size);
        visit(
            batch,
            &Feed {
                bytes,
                stride: direct.stride,
                rows,
                scales: staged,
                groups: group..group + 1,
                group_stride: 0,
            },
        );
        Ok(true)
    }

    fn feed_computed(
        &mut self,
        batch: &Batch,
        entries: &Rows,
        group: usize,
        columns: &Range<usize>,
        visit: Visit,
    ) -> Result<()> {
        let Computed { source, row_axes, operands } = self.updates.computed;
        let evaluator = match &mut self.evaluator {
            Some(evaluator) => evaluator,
            empty => empty.insert(Box::new(Evaluator::new(source, row_axes, operands)?)),
        };
        for part in pieces(0..entries.len(), (Self::STAGED / columns.len()).max(1)) {
            let out = room(self.memory, &mut self.staged, part.len() * columns.len() * self.dtype.size())?;
            evaluator.evaluate(&entries.part(part.start..entries.len()), columns.clone(), out)?;
            let rows = Rows::Range(0..part.len());
            let feed = Feed {
                bytes: Span::from(&*out),
                stride: columns.len(),
                rows,
                scales: &[],
                groups: group..group + 1,
                group_stride: 0,
            };
            visit(&batch.part(part), &feed);
        }
        Ok(())
    }
}

fn has_skipped(slots: &[u32]) -> bool {
    vectorized!(slots.iter().fold(0, |greatest, &slot| greatest.max(slot))) == SKIPPED
}

fn room<'b>(memory: &Memory, staged: &'b mut Option<Buffer>, bytes: usize) -> Result<&'b mut [u8]> {
    let buffer = match staged.take().filter(|buffer| buffer.as_slice::<u8>().len() >= bytes) {
        Some(buffer) => buffer,
        None => memory.take(DType::U8, bytes + bytes / 2)?,
    };
    Ok(&mut staged.insert(buffer).as_mut_slice()[..bytes])
}
