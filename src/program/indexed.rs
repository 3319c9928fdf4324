//! The one form of every scatter, and of its mirror, the gather.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use super::{Reg, Source};
use crate::error::{Error, Result, ensure, fault, list};
use crate::tensor::{DType, Scalar, Tensor, coordinates};

/// How the updates that reach one slot are combined, from the initial value `x` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// `(x + u1) + u2 ...`
    Sum,
    /// `(x - u1) - u2 ...`
    Sub,
    /// `(x * u1) * u2 ...`
    Mul,
    /// `(x / u1) / u2 ...`, for floats.
    Div,
    /// The greatest. NaN propagates.
    Max,
    /// The least. NaN propagates.
    Min,
    /// The last update overwrites.
    None,
    /// `(x + u1 + ... + un) / (n + 1)`, or the mean of the updates where there is no `x`.
    Mean,
    /// `x + (u1 + ... + un) / n`
    AddMean,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Reduction] = {
        use Reduction::*;
        &[Sum, Sub, Mul, Div, Max, Min, None, Mean, AddMean]
    };

    /// Our name first, then its aliases.
    pub(crate) fn spellings(self) -> &'static [&'static str] {
        match self {
            Reduction::Sum => &["sum", "add"],
            Reduction::Sub => &["sub"],
            Reduction::Mul => &["mul", "prod"],
            Reduction::Div => &["div"],
            Reduction::Max => &["max", "amax"],
            Reduction::Min => &["min", "amin"],
            Reduction::None => &["none"],
            Reduction::Mean => &["mean"],
            Reduction::AddMean => &["add_mean"],
        }
    }

    /// The name used in graphs, such as `add_mean`.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    pub(crate) fn identity(self, dtype: DType) -> Scalar {
        match self {
            Reduction::Max => Scalar::lowest(dtype),
            Reduction::Min => Scalar::highest(dtype),
            _ => self.empty(dtype),
        }
    }

    /// A slot with neither initial value nor update.
    pub(crate) fn empty(self, dtype: DType) -> Scalar {
        if matches!(self, Reduction::Mul | Reduction::Div) { Scalar::one(dtype) } else { Scalar::zero(dtype) }
    }

    /// Whether a slot ends up holding one of its candidates.
    pub(crate) fn selects(self) -> bool {
        matches!(self, Reduction::Max | Reduction::Min | Reduction::None)
    }

    pub(crate) fn averages(self) -> bool {
        matches!(self, Reduction::Mean | Reduction::AddMean)
    }

    /// The same on `bool`, where a sum is an or and a product an and.
    pub(crate) fn on(self, dtype: DType) -> Reduction {
        match (self, dtype) {
            (Reduction::Sum, DType::Bool) => Reduction::Max,
            (Reduction::Mul, DType::Bool) => Reduction::Min,
            _ => self,
        }
    }

    /// How a later run of split updates is folded, and from what. Merging an empty run changes no bit.
    pub(crate) fn later_run(self, dtype: DType) -> (Reduction, Scalar) {
        match self {
            Reduction::Sum | Reduction::Mean | Reduction::AddMean => (self, Scalar::Float(-0.0).cast(dtype)),
            Reduction::Sub => (Reduction::Sum, Scalar::zero(dtype)),
            Reduction::Div => (Reduction::Mul, Scalar::one(dtype)),
            _ => (self, self.identity(dtype)),
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Reads a name or an alias, in any letter case.
impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let spells =
            |known: &Reduction| known.spellings().iter().any(|known| known.eq_ignore_ascii_case(name));
        Reduction::ALL.iter().copied().find(spells).ok_or_else(|| {
            fault!(Attribute, "unknown reduction `{name}`")
                .suggest(name, Reduction::ALL.iter().map(|r| r.name()))
        })
    }
}

/// The slot of an index that is out of range.
pub(crate) const SKIPPED: u32 = u32::MAX;

/// A table `[groups, slots, columns]`, and rows `[groups, updates, columns]` that go into it or come out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extent {
    pub groups: usize,
    pub slots: usize,
    pub columns: usize,
    pub updates: usize,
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

/// A tensor of indices as the user gave it, and how to read slots from it.
#[derive(Clone, Debug)]
pub(crate) struct Indices {
    pub tensor: Reg,
    /// The shape in which errors give positions.
    pub shape: Vec<usize>,
    /// The number of index tuples.
    pub count: usize,
    /// The size that each member of a tuple ranges over. A slot is a tuple's row-major position.
    pub bounds: Vec<usize>,
    pub range: IndexRange,
}

impl Indices {
    /// The slot of tuple `position`, or `None` if it is skipped. This is the rule that tuned readers
    /// must match, and the one source of the error.
    pub fn slot(&self, tensor: &Tensor, position: usize) -> Result<Option<usize>> {
        let mut slot = 0;
        for (at, &bound) in (position * self.bounds.len()..).zip(&self.bounds) {
            let index = tensor.get(at).to_integer().unwrap_or_default();
            let size = bound as i128;
            let least = if self.range.wraps { -size } else { 0 };
            if !(least..size).contains(&index) {
                let place = list(coordinates(at, &self.shape));
                ensure!(
                    self.range.skips,
                    IndexOutOfRange,
                    "index {index} at position {place} is outside [{least}, {size})"
                );
                return Ok(None);
            }
            slot = slot * bound + index.rem_euclid(size) as usize;
        }
        Ok(Some(slot))
    }

    /// Fails at the first index that is out of range.
    pub fn check(&self, tensor: &Tensor) -> Result<()> {
        let count = if self.bounds.is_empty() { 0 } else { self.count };
        (0..count).try_for_each(|position| self.slot(tensor, position).map(drop))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Indexing {
    pub indices: Indices,
    pub extent: Extent,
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

    /// Fails at the first index that names a slot which an earlier one has named.
    pub fn check_unique(&self, tensor: &Tensor) -> Result<()> {
        let indices = &self.indices;
        let width = self.indices_per_update();
        let mut writers = HashMap::new();
        for position in 0..indices.count {
            if position % (self.extent.updates * width) == 0 {
                writers.clear();
            }
            let Some(slot) = indices.slot(tensor, position)? else { continue };
            if let Some(earlier) = writers.insert((slot, position % width), position) {
                indices.check(tensor)?;
                let place = |tuple: usize| list(coordinates(tuple * indices.bounds.len(), &indices.shape));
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
pub(crate) enum Start {
    Fill(Scalar),
    Tensor(Reg),
}

/// Before its first update, a slot is combined with `value`. `by` is max, min or none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reset {
    pub by: Reduction,
    pub value: Scalar,
}

/// A scatter's second output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Record {
    Nothing,
    /// For each slot, the update that it holds, or -1.
    Winners,
    /// For each update, what its slot held before it, or 0 if it is skipped.
    Trail,
}

#[derive(Clone, Debug)]
pub(crate) struct Scatter {
    pub indexing: Indexing,
    pub updates: Source,
    /// How many leading axes of `updates` make up groups and updates. The rest are columns.
    pub row_axes: usize,
    pub reduction: Reduction,
    pub start: Start,
    pub reset: Option<Reset>,
    /// Whether the start counts in a mean, and wins its ties.
    pub start_takes_part: bool,
    pub record: Record,
    pub memory_proportion: Option<f64>,
}

impl Scatter {
    /// Whether the updates that reach each slot must be counted.
    pub fn counts(&self) -> bool {
        self.reset.is_some() || self.reduction.averages()
    }

    /// The bytes of an element's accumulator, if the output cannot serve as that.
    pub fn separate_accumulator(&self) -> Option<usize> {
        let dtype = self.updates.dtype();
        match self.reduction {
            Reduction::Mean | Reduction::AddMean if dtype.is_integer() => Some(size_of::<i128>()),
            Reduction::AddMean => Some(dtype.accumulator().size()),
            Reduction::None => None,
            _ => (dtype.accumulator() != dtype).then(|| dtype.accumulator().size()),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Gather {
    pub indexing: Indexing,
    pub table: Reg,
}
