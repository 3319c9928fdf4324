//! How the order `accurate` groups a sum of floats. `docs/semantics.md` states the rule for users.
//!
//! The updates are cut by position into *sections*, which threads can sum apart. Within a section, a slot's own
//! updates are folded in *runs*, which keeps the error of each small. The totals of runs, and then those of sections,
//! are added with Kahan's compensation.

use super::{Extent, Indexing, Reduction, Scatter};
use crate::tensor::DType;

/// The updates of a run. So many roundings of an `f32` stay below 2e-5 of the sum of the magnitudes.
pub(crate) const RUN: usize = 256;

const MOST_SECTIONS: usize = 64;
/// A shorter section is not worth a thread.
const SHORTEST_SECTION: usize = 1 << 15;
/// With this many updates for each slot in a section, adding up the sections is little beside summing them.
const FEWEST_PER_SLOT: usize = 64;

impl Extent {
    /// The number of sections, provided that [enough](Indexing::most_without_sections) indices are in range.
    pub fn sections(self) -> usize {
        if self.slots == 0 || self.updates <= self.slots.saturating_mul(RUN) {
            return 1;
        }
        let shortest = SHORTEST_SECTION.max(FEWEST_PER_SLOT * self.slots);
        1 << (self.updates / shortest).clamp(1, MOST_SECTIONS).ilog2()
    }
}

impl Indexing {
    /// If no more of the indices than this are in range, it may be that no slot has more than one run. Such a scatter
    /// must be a plain fold, so it has one section.
    pub fn most_without_sections(&self) -> usize {
        let lists = self.indices.count / self.extent.updates.max(1);
        (lists * self.extent.slots).saturating_mul(RUN)
    }
}

impl Scatter {
    /// Whether the order `accurate` changes it.
    pub fn sums_floats(&self) -> bool {
        let sums = matches!(self.reduction, Reduction::Sum | Reduction::Sub) || self.reduction.averages();
        sums && self.updates.dtype().is_float()
    }
}

/// Whether a sum of this dtype is folded in runs. The roundings of an `f64` are too small to need that.
pub(crate) fn has_runs(dtype: DType) -> bool {
    dtype.accumulator() == DType::F32
}
