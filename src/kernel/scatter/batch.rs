//! What the inner loops work on. An *entry* is a row of the updates, or with an index for each element, one element.
//! Its *target* is the row of the tile's state that it goes to.

use std::ops::Range;

use crate::kernel::load::{LONGEST_LIST, Rows};
use crate::kernel::walk::Upcoming;
use crate::machine::Span;

pub(super) const MOST_ENTRIES: usize = LONGEST_LIST;

/// Some entries of one tile. Those of one target are in their order.
#[derive(Clone)]
pub(super) struct Batch<'a> {
    pub targets: Targets<'a>,
    /// Which entries they are, counted from the first group's first.
    pub entries: Rows<'a>,
    /// The indices that the next batch is likely to be picked from.
    pub upcoming: Upcoming<'a>,
}

#[derive(Clone)]
pub(super) enum Targets<'a> {
    /// One for each entry.
    Each(&'a [u32]),
    BySlot(BySlot<'a>),
}

/// The targets of entries that are sorted by them.
#[derive(Clone)]
pub(super) struct BySlot<'a> {
    pub first_target: usize,
    /// Where in the sorted order the entries of each target start, and where those of the last one end. The first
    /// target may also have entries before the batch, and the last one after it.
    pub offsets: &'a [u32],
    /// Where in that order the batch lies.
    pub entries: Range<usize>,
}

impl BySlot<'_> {
    pub fn part(&self, part: Range<usize>) -> Self {
        let entries = self.entries.start + part.start..self.entries.start + part.end;
        let first = self.offsets[1..].partition_point(|&end| end as usize <= entries.start);
        let last = self.offsets.partition_point(|&start| (start as usize) < entries.end).max(first);
        BySlot { first_target: self.first_target + first, offsets: &self.offsets[first..=last], entries }
    }

    /// How many entries each target has in the batch.
    pub fn lengths(&self) -> impl Iterator<Item = u32> {
        let within = |offset: u32| offset.clamp(self.entries.start as u32, self.entries.end as u32);
        self.offsets.iter().zip(&self.offsets[1..]).map(move |(&start, &end)| within(end) - within(start))
    }
}

impl Batch<'_> {
    pub fn part(&self, part: Range<usize>) -> Self {
        let targets = match &self.targets {
            Targets::Each(targets) => Targets::Each(&targets[part.clone()]),
            Targets::BySlot(slots) => Targets::BySlot(slots.part(part.clone())),
        };
        Batch { targets, upcoming: self.upcoming.skip(part.start), entries: self.entries.part(part) }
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
