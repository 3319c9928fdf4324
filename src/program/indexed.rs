//! The one form of every scatter, and of its mirror, the gather.

use super::{Folding, Reduction, Reg, Reset, Size, Source, View};
use crate::error::{Error, Result, ensure, fault, list};
use crate::limits;
use crate::size::Dim;
use crate::tensor::{DType, Memory, Scalar, Tensor, coordinates};

/// The slot of an index that is out of range.
pub(crate) const SKIPPED: u32 = u32::MAX;

/// A table `[groups, slots, columns]`, and rows `[groups, updates, columns]` that go into it or come out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extent<S = usize> {
    pub groups: S,
    pub slots: S,
    pub columns: S,
    pub updates: S,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IndexLayout {
    /// `[updates]`, the same for all groups.
    Shared,
    /// `[groups, updates]`
    PerRow,
    /// `[groups, updates, columns]`, with more than one column.
    PerElement,
}

/// What becomes of an index outside `[0, size)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexRange {
    /// Whether `[-size, -1]` counts from the end.
    pub wraps: bool,
    /// Whether any other is dropped instead of being an error.
    pub skips: bool,
}

/// How a tensor of indices names slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    /// A tuple for each update, of one index or more.
    Tuples,
    /// One more offset than there are slots. An update that no segment covers is skipped.
    Offsets,
}

/// A tensor of indices as the user gave it, and how to read slots from it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Indices<S = usize> {
    pub tensor: Reg,
    /// The shape in which errors give positions.
    pub shape: Vec<S>,
    /// The number of index tuples.
    pub count: S,
    /// The size that each member of a tuple ranges over. A slot is a tuple's row-major position.
    pub bounds: Vec<S>,
    pub range: IndexRange,
    pub encoding: Encoding,
}

impl Indices<Dim> {
    /// The same indices after a `Slots` step has checked them, and they have been rearranged to `shape`.
    pub fn of_slots(&self, slots: Reg, shape: &[Dim]) -> Indices<Dim> {
        Indices {
            tensor: slots,
            shape: shape.to_vec(),
            count: Dim::product(shape),
            bounds: vec![Dim::product(&self.bounds)],
            range: IndexRange { wraps: false, ..self.range },
            encoding: Encoding::Tuples,
        }
    }
}

impl Indices {
    /// The slot of tuple `position`, or `None` if it is skipped. This is the rule that tuned readers
    /// must match, and the one source of the error.
    pub fn slot(&self, tensor: &Tensor, position: usize) -> Result<Option<usize>> {
        if self.encoding == Encoding::Offsets {
            return Ok(segment_of(tensor, position));
        }
        let mut slot = 0;
        for (at, &bound) in (position * self.bounds.len()..).zip(&self.bounds) {
            let index = tensor.get(at).to_integer().unwrap_or_default();
            let size = bound as i128;
            let least = if self.range.wraps { -size } else { 0 };
            if !(least..size).contains(&index) {
                return if self.range.skips {
                    Ok(None)
                } else {
                    Err(out_of_range(index, at, &self.shape, least..size))
                };
            }
            slot = slot * bound + index.rem_euclid(size) as usize;
        }
        Ok(Some(slot))
    }

    /// Fails at the first index that is out of range.
    pub fn check(&self, tensor: &Tensor) -> Result<()> {
        if self.encoding == Encoding::Offsets {
            return check_offsets(tensor.scalars().filter_map(Scalar::to_integer), self.count);
        }
        let count = if self.bounds.is_empty() { 0 } else { self.count };
        (0..count).try_for_each(|position| self.slot(tensor, position).map(drop))
    }
}

/// The error for the index at a row-major `position` of a tensor of `shape`.
pub(crate) fn out_of_range(
    index: i128,
    position: usize,
    shape: &[usize],
    allowed: std::ops::Range<i128>,
) -> Error {
    let place = list(coordinates(position, shape));
    fault!(
        IndexOutOfRange,
        "index {index} at position {place} is outside [{}, {})",
        allowed.start,
        allowed.end
    )
}

/// The segment that holds an update, among offsets that have been checked.
fn segment_of(offsets: &Tensor, update: usize) -> Option<usize> {
    let mut candidates = 0..offsets.len();
    while !candidates.is_empty() {
        let middle = candidates.start + candidates.len() / 2;
        if offsets.get(middle).to_integer() <= Some(update as i128) {
            candidates.start = middle + 1;
        } else {
            candidates.end = middle;
        }
    }
    (1..offsets.len()).contains(&candidates.start).then(|| candidates.start - 1)
}

/// Fails at the first offset that decreases, or lies beyond the `updates`.
pub(crate) fn check_offsets(offsets: impl Iterator<Item = i128>, updates: usize) -> Result<()> {
    let mut least = 0;
    for (position, offset) in offsets.enumerate() {
        let fits = (least..=updates as i128).contains(&offset);
        ensure!(
            fits,
            IndexOutOfRange,
            "offset {offset} at position [{position}] is outside [{least}, {updates}]: offsets may neither decrease nor overrun"
        );
        least = offset;
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Indexing<S = usize> {
    pub indices: Indices<S>,
    pub extent: Extent<S>,
    pub layout: IndexLayout,
}

impl Indexing {
    /// How many indices each update has.
    pub fn indices_per_update(&self) -> usize {
        if self.layout == IndexLayout::PerElement { self.extent.columns } else { 1 }
    }

    /// Which of an update's indices these columns have.
    pub fn indices_of(&self, columns: &std::ops::Range<usize>) -> std::ops::Range<usize> {
        if self.layout == IndexLayout::PerElement { columns.clone() } else { 0..1 }
    }

    /// The position of a group's first index.
    pub fn first_index(&self, group: usize) -> usize {
        if self.layout == IndexLayout::Shared {
            0
        } else {
            group * self.extent.updates * self.indices_per_update()
        }
    }

    pub fn check_limits(&self) -> Result<()> {
        let largest =
            self.extent.slots.max(self.extent.updates).saturating_mul(self.indices_per_update().max(1));
        ensure!(
            largest <= limits::SLOTS,
            Limit,
            "one group has {largest} slots or indices, above the limit of 2^31 - 1"
        );
        Ok(())
    }

    /// Fails at the first index that names a slot which an earlier one has named.
    pub fn check_unique(&self, tensor: &Tensor, memory: &Memory) -> Result<()> {
        const BYTES_PER_WRITER: u128 = 64;
        let indices = &self.indices;
        let width = self.indices_per_update();
        let per_group = self.extent.updates * width;
        let _charge = memory.charge(per_group.min(indices.count) as u128 * BYTES_PER_WRITER)?;
        indices.check(tensor)?;
        let place = |tuple: usize| match indices.encoding {
            Encoding::Tuples => list(coordinates(tuple * indices.bounds.len(), &indices.shape)),
            Encoding::Offsets => list([tuple]),
        };
        let mut writers = std::collections::HashMap::new();
        for position in 0..indices.count {
            if position % per_group == 0 {
                writers.clear();
            }
            let Some(slot) = indices.slot(tensor, position)? else { continue };
            if let Some(earlier) = writers.insert((slot, position % width), position) {
                return Err(fault!(
                    DuplicateIndex,
                    "the indices at {} and {} both write slot {slot}",
                    place(earlier),
                    place(position)
                ));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Initial {
    Fill(Scalar),
    Tensor(Reg),
}

/// A scatter's second output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Record {
    Nothing,
    /// For each slot, the update that it holds, or -1.
    Winners,
    /// For each update, what its slot held before it, or 0 if it is skipped. Only for a product, in
    /// which a zero then absorbs whatever it meets.
    Trail,
}

#[derive(Clone, Debug)]
pub(crate) struct Scatter<S: Size = usize> {
    pub indexing: Indexing<S>,
    pub updates: Source<S>,
    /// How many leading axes of `updates` make up groups and updates. The rest are columns.
    pub row_axes: usize,
    pub reduction: Reduction,
    pub initial: Initial,
    pub reset: Option<Reset>,
    /// Whether the initial value counts in a mean, and wins its ties.
    pub initial_takes_part: bool,
    pub record: Record,
    pub memory_proportion: Option<f64>,
    /// Whether it runs in one walk over the indices with the step before it.
    pub is_joined: bool,
}

impl Record {
    /// Whether a scatter that records this can share its walk with others, if its initial values are one number.
    pub fn allows_joining(self, reduction: Reduction, dtype: DType) -> bool {
        self != Record::Trail && reduction != Reduction::None && dtype.is_float()
    }
}

impl<S: Size> Scatter<S> {
    pub fn folding(&self) -> Folding {
        Folding { reduction: self.reduction, reset: self.reset, initial_takes_part: self.initial_takes_part }
    }

    pub(super) fn can_join(&self, other: &Scatter<S>) -> bool {
        let dtype = self.updates.dtype();
        let allows_joining = |scatter: &Scatter<S>| {
            matches!(scatter.initial, Initial::Fill(_))
                && scatter.record.allows_joining(scatter.reduction, dtype)
        };
        other.updates.dtype() == dtype
            && self.indexing == other.indexing
            && allows_joining(self)
            && allows_joining(other)
    }
}

impl Indexing {
    /// Whether fetching a row once saves more than it costs to fold it into several tables at once.
    pub(super) fn gains_by_joining(&self, dtype: DType) -> bool {
        const LEAST_ROW_BYTES: usize = 256;
        let Extent { groups, slots, columns, .. } = self.extent;
        let has_wide_rows = columns.saturating_mul(dtype.size()) >= LEAST_ROW_BYTES;
        has_wide_rows && self.layout != IndexLayout::PerElement && groups > 0 && slots > 0
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Gather<S: Size = usize> {
    pub indexing: Indexing<S>,
    /// As `[groups, slots, columns]`.
    pub table: (Reg, View<S>),
}
