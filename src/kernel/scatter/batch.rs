//! What the inner loops work on. An *entry* is a row of the updates, or with an index for each element, one element.

use std::ops::Range;

use crate::kernel::load::Rows;
use crate::kernel::slots::BLOCK;
use crate::kernel::walk::Upcoming;
use crate::machine::Span;

/// Entries wait until they make a block, and one more block may come at once.
pub(super) const MOST_ENTRIES: usize = 2 * BLOCK;

/// Some entries of one tile, in order.
#[derive(Clone)]
pub(super) struct Batch<'a> {
    /// For each entry, the row of the tile's state that it goes to.
    pub targets: &'a [u32],
    /// Which entries they are, counted from the first group's first.
    pub entries: Rows<'a>,
    /// The indices that the next batch is likely to be picked from.
    pub upcoming: Upcoming<'a>,
}

impl Batch<'_> {
    /// Whether a target often follows itself, as when the indices are sorted.
    pub fn has_runs(&self) -> bool {
        const SAMPLE: usize = 32;
        let repeats = self.targets.windows(2).take(SAMPLE).filter(|pair| pair[0] == pair[1]).count();
        repeats > SAMPLE / 2
    }

    pub fn part(&self, part: Range<usize>) -> Self {
        Batch {
            targets: &self.targets[part.clone()],
            entries: self.entries.part(part),
            upcoming: Upcoming::nothing(),
        }
    }
}

/// The updates of a batch: entry `i` is the row of `bytes` that starts at element `rows[i] * stride`.
#[derive(Clone)]
pub(super) struct Feed<'a> {
    pub bytes: Span<'a, u8>,
    pub stride: usize,
    pub rows: Rows<'a>,
    /// If not empty, each row is cut into as many equal pieces as it has scales here, and multiplied by them.
    pub scales: &'a [u8],
    /// The groups that share the batch, counted from the first that the state holds.
    pub groups: Range<usize>,
    /// The elements from the updates of one of those to the next one's.
    pub group_stride: usize,
}
