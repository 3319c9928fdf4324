//! Walks a tile's indices in order, as many at once as lie side by side, so that short rows and small groups
//! cost no more than long ones.

use std::borrow::Cow;
use std::ops::Range;

use super::pieces;
use super::slots::{BLOCK, SlotReader};
use crate::error::Result;
use crate::limits;
use crate::machine::prefetch_row;
use crate::program::{IndexLayout, Indexing};
use crate::tile::Tile;

/// The slots of some groups, updates and columns of a tile: at most a [`BLOCK`].
pub(super) struct Run<'a> {
    pub slots: &'a [u32],
    /// For each slot, its group times the stride of the groups plus its column, counted from the first's.
    pub offsets: &'a [u32],
    /// These three count from the tile's first. A row with one index has one column.
    pub groups: Range<usize>,
    pub updates: Range<usize>,
    pub columns: Range<usize>,
    /// The position of the index that follows, unless the next run starts elsewhere.
    pub next: Option<usize>,
}

/// How much one run takes.
#[derive(Clone, Copy, Default, PartialEq)]
struct RunShape {
    groups: usize,
    updates: usize,
    columns: usize,
    group_stride: usize,
}

pub(super) struct Walker<'a> {
    indexing: &'a Indexing,
    pub reader: SlotReader<'a>,
    held: Range<usize>,
    slots: [u32; BLOCK],
    shape: RunShape,
    offsets: Vec<u32>,
}

impl<'a> Walker<'a> {
    pub fn new(indexing: &'a Indexing, reader: SlotReader<'a>) -> Walker<'a> {
        let shape = RunShape::default();
        Walker { indexing, reader, held: 0..0, slots: [0; BLOCK], shape, offsets: Vec::new() }
    }

    /// The tile must not be empty.
    pub fn for_each_run(
        &mut self,
        tile: &Tile,
        group_stride: usize,
        visit: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        const ROWS_AHEAD: usize = 16;
        let indexing = self.indexing;
        let reader = self.reader;
        let per_update = self.indexing.indices_per_update();
        let own = indexing.indices_of(&tile.columns);
        let shape = self.fit(tile, own.len(), group_stride);
        let is_cut = own.len() < per_update;
        for groups in pieces(0..tile.groups.len(), shape.groups) {
            let first = indexing.first_index(tile.groups.start + groups.start) + own.start;
            let repeats = if indexing.layout == IndexLayout::Shared { groups.len() } else { 1 };
            for updates in pieces(0..tile.updates.len(), shape.updates) {
                for columns in pieces(0..own.len(), shape.columns) {
                    let len = groups.len() * updates.len() * columns.len();
                    let start = first + (tile.updates.start + updates.start) * per_update + columns.start;
                    let positions = start..start + len / repeats;
                    if is_cut {
                        let later = start + ROWS_AHEAD * per_update;
                        let later = reader.bytes(later..later + len);
                        prefetch_row(later, 0, later.len());
                    }
                    if self.held != positions {
                        reader.read(start, &mut self.slots[..positions.len()])?;
                        self.held = positions;
                    }
                    let slots = &self.slots[..self.held.len()];
                    let slots = if repeats > 1 { Cow::from(slots.repeat(repeats)) } else { Cow::from(slots) };
                    visit(Run {
                        slots: &slots,
                        offsets: &self.offsets[..len],
                        groups: groups.clone(),
                        updates: updates.clone(),
                        columns,
                        next: (!is_cut).then_some(self.held.end),
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Finds the longest runs for a tile with `width` indices in a row, and their offsets.
    fn fit(&mut self, tile: &Tile, width: usize, group_stride: usize) -> RunShape {
        let has_whole_rows = width == self.indexing.indices_per_update();
        let has_whole_groups = has_whole_rows && tile.updates.len() == self.indexing.extent.updates;
        let rows = if has_whole_rows { (BLOCK / width).max(1) } else { 1 };
        let groups = if has_whole_groups { rows / tile.updates.len() } else { 1 };
        let shape = RunShape {
            groups: groups.min(limits::SLOTS / group_stride.max(1)).clamp(1, tile.groups.len()),
            updates: rows.min(tile.updates.len()),
            columns: width.min(BLOCK),
            group_stride,
        };
        if self.shape != shape {
            self.shape = shape;
            self.offsets.clear();
            for base in (0..shape.groups).map(|group| (group * group_stride) as u32) {
                let row = Vec::from_iter(base..base + shape.columns as u32);
                self.offsets.extend(row.repeat(shape.updates));
            }
        }
        shape
    }
}
