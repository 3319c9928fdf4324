//! Walks a tile's indices in order, as many at once as lie side by side, so that short rows and small groups
//! cost no more than long ones. Indices that all groups share are walked as one group's.

use std::ops::Range;

use super::pieces;
use super::slots::{BLOCK, Slots};
use crate::error::Result;
use crate::limits;
use crate::machine::Span;
use crate::program::IndexLayout;
use crate::tile::Tile;

/// The slots of some groups, updates and columns of a tile: at most a [`BLOCK`].
pub(super) struct Stretch<'a> {
    pub slots: &'a [u32],
    /// For each slot, its group times the stride of the groups plus its column, counted from the first's.
    /// `None` if all are 0.
    pub offsets: Option<&'a [u32]>,
    /// These three count from the tile's first. A row with one index has one column.
    pub groups: Range<usize>,
    pub updates: Range<usize>,
    pub columns: Range<usize>,
    /// The indices that follow, unless the next stretch starts elsewhere.
    pub upcoming: Upcoming<'a>,
}

/// Memory to prefetch, at so many bytes for each entry.
#[derive(Clone, Copy)]
pub(super) struct Upcoming<'a> {
    pub bytes: Span<'a, u8>,
    pub per_entry: usize,
}

impl<'a> Upcoming<'a> {
    pub fn nothing() -> Self {
        Upcoming { bytes: Span::EMPTY, per_entry: 0 }
    }

    /// What comes after so many entries.
    pub fn skip(self, entries: usize) -> Self {
        Upcoming { bytes: self.bytes.skip(entries * self.per_entry), ..self }
    }

    /// Itself if it has memory for all these targets, and else theirs, so that no prefetch needs a test.
    pub fn or_else(self, targets: &'a [u32]) -> Self {
        if self.per_entry > 0 && targets.len() * self.per_entry <= self.bytes.len() {
            return self;
        }
        Upcoming { bytes: bytemuck::cast_slice::<u32, u8>(targets).into(), per_entry: 0 }
    }

    #[inline(always)]
    pub fn fetch(self, entry: usize) {
        self.bytes.prefetch(entry * self.per_entry);
    }
}

/// How much one stretch takes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Reach {
    groups: usize,
    updates: usize,
    columns: usize,
    group_stride: usize,
}

pub(super) struct Walker<'a> {
    pub slots: Slots<'a>,
    /// The positions whose slots are in `read`.
    held: Range<usize>,
    read: &'a mut [u32],
    /// What `offsets` were made for.
    reach: Reach,
    offsets: &'a mut [u32],
}

impl<'a> Walker<'a> {
    /// The longest stretch of these slots.
    pub fn block(slots: &Slots) -> usize {
        slots.reader.count.clamp(1, BLOCK)
    }

    /// `room` is two blocks.
    pub fn new(slots: Slots<'a>, room: &'a mut [u32]) -> Walker<'a> {
        let (read, offsets) = room.split_at_mut(Walker::block(&slots));
        Walker { slots, held: 0..0, read, reach: Reach::default(), offsets }
    }

    /// The tile must not be empty.
    pub fn for_each_stretch(
        &mut self,
        tile: &Tile,
        group_stride: usize,
        visit: &mut dyn FnMut(Stretch) -> Result<()>,
    ) -> Result<()> {
        const ROWS_AHEAD: usize = 16;
        let slots = self.slots;
        let per_update = slots.per_update();
        let own = slots.of_columns(&tile.columns);
        let is_cut = own.len() < per_update;
        let group_count = if slots.layout == IndexLayout::Shared { 1 } else { tile.groups.len() };
        let reach = self.fit(group_count, tile.updates.len(), own.len(), group_stride);
        for groups in pieces(0..group_count, reach.groups) {
            let first = slots.first_of(tile.groups.start + groups.start) + own.start;
            for updates in pieces(0..tile.updates.len(), reach.updates) {
                for columns in pieces(0..own.len(), reach.columns) {
                    let len = groups.len() * updates.len() * columns.len();
                    let start = first + (tile.updates.start + updates.start) * per_update + columns.start;
                    if is_cut {
                        let (later, size) = slots.reader.upcoming(start + ROWS_AHEAD * per_update);
                        later.prefetch_row(0, len * size);
                    }
                    if self.held != (start..start + len) {
                        self.held = 0..0;
                        slots.reader.read(start, &mut self.read[..len])?;
                        self.held = start..start + len;
                    }
                    let (bytes, per_entry) = slots.reader.upcoming(start + len);
                    visit(Stretch {
                        slots: &self.read[..len],
                        offsets: reach.has_offsets().then(|| &self.offsets[..len]),
                        groups: groups.clone(),
                        updates: updates.clone(),
                        columns,
                        upcoming: if is_cut { Upcoming::nothing() } else { Upcoming { bytes, per_entry } },
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Finds the longest stretches for a tile of this size, with `width` indices in a row, and their offsets.
    fn fit(&mut self, groups: usize, updates: usize, width: usize, group_stride: usize) -> Reach {
        let block = self.read.len();
        let has_whole_rows = width == self.slots.per_update();
        let rows = match width {
            _ if !has_whole_rows => 1,
            1 => block,
            _ => (block / width).max(1),
        };
        let mut reach =
            Reach { groups: 1, updates: rows.min(updates), columns: width.min(block), group_stride };
        if groups > 1 && has_whole_rows && updates == self.slots.extent.updates {
            reach.groups = (rows / updates).min(limits::SLOTS / group_stride.max(1)).clamp(1, groups);
        }
        if reach.has_offsets() && self.reach != reach {
            self.reach = reach;
            let per_group = self.offsets.chunks_exact_mut(reach.updates * reach.columns).take(reach.groups);
            for (group, offsets) in per_group.enumerate() {
                let base = (group * group_stride) as u32;
                match reach.columns {
                    1 => offsets.fill(base),
                    _ => offsets.chunks_exact_mut(reach.columns).for_each(|row| count_from(base, row)),
                }
            }
        }
        reach
    }
}

impl Reach {
    fn has_offsets(self) -> bool {
        self.groups > 1 || self.columns > 1
    }
}

fn count_from(first: u32, out: &mut [u32]) {
    out.iter_mut().zip(first..).for_each(|(out, number)| *out = number);
}
