//! Finds the updates that fall in a tile, in order, a batch at a time.
//!
//! An *entry* is a row of the updates, or with an index for each element, one element.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u32x8;

use super::MOST_RESCANS;
use super::buckets::Buckets;
use crate::error::Result;
use crate::exec::cpu::load::Rows;
use crate::exec::cpu::slots::{BLOCK, SlotReader, Window};
use crate::machine::vectorized;
use crate::program::{IndexLayout, Indexing};
use crate::tile::{Tile, Tiling};

#[derive(Clone)]
pub(super) struct Batch<'a> {
    /// For each entry, the row or element of the tile's state that it goes to.
    pub targets: &'a [u32],
    /// Which entries they are, counted from the first group's first.
    pub sources: Rows<'a>,
    /// The indices that the next batch is likely to be picked from.
    pub upcoming: &'a [u8],
}

impl Batch<'_> {
    pub fn part(&self, part: Range<usize>) -> Self {
        Batch { targets: &self.targets[part.clone()], sources: self.sources.part(part), upcoming: &[] }
    }
}

type Visit<'v> = &'v mut dyn FnMut(&Batch) -> Result<()>;

pub(super) struct Stream<'a> {
    indexing: &'a Indexing,
    tiling: &'a Tiling,
    buckets: Option<&'a Buckets>,
    window: Window<'a>,
    pending: Pending,
}

/// Entries that wait for a batch to fill. There is room for one more block than makes a batch.
struct Pending {
    targets: [u32; 2 * BLOCK],
    sources: [u32; 2 * BLOCK],
    len: usize,
}

/// How the slots of consecutive indices become targets: `(slot - first) * scale + offset + i * step`.
#[derive(Clone, Copy)]
struct Placement {
    first: u32,
    count: u32,
    scale: u32,
    offset: u32,
    step: u32,
}

impl Pending {
    /// Keeps the slots that are the tile's, without a branch that could be mispredicted.
    fn keep_own(
        &mut self,
        slots: &[u32],
        source: u32,
        Placement { first, count, scale, offset, step }: Placement,
    ) {
        vectorized!(simd => {
            let ((vectors, rest), mut len) = (slots.as_chunks::<8>(), self.len);
            let mut positions = u32x8::simd_from(simd, [0, 1, 2, 3, 4, 5, 6, 7]);
            for &slots in vectors {
                let local = u32x8::simd_from(simd, slots) - first;
                let own = local.simd_lt(count);
                (local * scale + positions * step + offset).compress(own).store_slice(&mut self.targets[len..][..8]);
                (positions + source).compress(own).store_slice(&mut self.sources[len..][..8]);
                (len, positions) = (len + own.to_bitmask().count_ones() as usize, positions + 8);
            }
            for (position, &slot) in (8 * vectors.len() as u32..).zip(rest) {
                let local = slot.wrapping_sub(first);
                self.targets[len] = local.wrapping_mul(scale).wrapping_add(position * step + offset);
                self.sources[len] = source + position;
                len += usize::from(local < count);
            }
            self.len = len;
        });
    }

    fn flush_from(&mut self, least: usize, upcoming: &[u8], visit: Visit) -> Result<()> {
        if self.len < least {
            return Ok(());
        }
        let len = std::mem::take(&mut self.len);
        visit(&Batch {
            targets: &self.targets[..len],
            sources: Rows::List { base: 0, rows: &self.sources[..len] },
            upcoming,
        })
    }
}

impl<'a> Stream<'a> {
    pub fn new(
        indexing: &'a Indexing,
        tiling: &'a Tiling,
        reader: SlotReader<'a>,
        buckets: Option<&'a Buckets>,
    ) -> Stream<'a> {
        let pending = Pending { targets: [0; 2 * BLOCK], sources: [0; 2 * BLOCK], len: 0 };
        Stream { indexing, tiling, buckets, window: Window::new(reader), pending }
    }

    pub fn for_each_batch(&mut self, tile: &Tile, groups: Range<usize>, visit: Visit) -> Result<()> {
        let at_once = tile.updates.len().div_ceil(self.tiling.passes).max(1);
        for first in tile.updates.clone().step_by(at_once) {
            let pass = Tile {
                groups: groups.clone(),
                updates: first..tile.updates.end.min(first + at_once),
                ..tile.clone()
            };
            match self.buckets {
                Some(buckets) => self.take_from_buckets(buckets, &pass, visit)?,
                None if self.indexing.layout == IndexLayout::PerElement => {
                    self.scan_elements(&pass, visit)?
                }
                None => self.scan_rows(&pass, visit)?,
            }
        }
        self.pending.flush_from(1, &[], visit)
    }

    fn scan_rows(&mut self, tile: &Tile, visit: Visit) -> Result<()> {
        let (indexing, count) = (self.indexing, tile.slots.len());
        let keeps_all =
            count == indexing.extent.slots && !indexing.indices.range.skips && tile.groups.len() == 1;
        let useful_end = indexing.first_index(tile.groups.end - 1) + tile.updates.end;
        let (reader, scanned) =
            (self.window.reader, BLOCK * indexing.extent.slots.div_ceil(count).min(MOST_RESCANS));
        for (local, group) in tile.groups.clone().enumerate() {
            let placement = Placement {
                first: tile.slots.start as u32,
                count: count as u32,
                scale: 1,
                offset: (local * count) as u32,
                step: 0,
            };
            let (start, useful_end) = (
                indexing.first_index(group),
                if tile.updates.len() == indexing.extent.updates { useful_end } else { 0 },
            );
            for first in tile.updates.clone().step_by(BLOCK) {
                let end = tile.updates.end.min(first + BLOCK);
                let slots = self.window.get(start + first..start + end, useful_end)?;
                let upcoming = reader.bytes(start + end..start + end + scanned);
                if keeps_all {
                    visit(&Batch { targets: slots, sources: Rows::Run(first..end), upcoming })?;
                } else {
                    self.pending.keep_own(slots, (local * indexing.extent.updates + first) as u32, placement);
                    self.pending.flush_from(BLOCK, upcoming, visit)?;
                }
            }
        }
        Ok(())
    }

    fn scan_elements(&mut self, tile: &Tile, visit: Visit) -> Result<()> {
        let (extent, count, width) = (self.indexing.extent, tile.slots.len(), tile.columns.len());
        let base = self.indexing.first_index(tile.groups.start);
        for (local, group) in tile.groups.clone().enumerate() {
            let start = self.indexing.first_index(group);
            let useful_end = if width == extent.columns { start + tile.updates.end * width } else { 0 };
            for row in tile.updates.clone().map(|update| start + update * extent.columns) {
                for first in tile.columns.clone().step_by(BLOCK) {
                    let slots = self
                        .window
                        .get(row + first..row + tile.columns.end.min(first + BLOCK), useful_end)?;
                    let offset = (local * count * width + first - tile.columns.start) as u32;
                    let placement = Placement {
                        first: tile.slots.start as u32,
                        count: count as u32,
                        scale: width as u32,
                        offset,
                        step: 1,
                    };
                    self.pending.keep_own(slots, (row + first - base) as u32, placement);
                    self.pending.flush_from(BLOCK, &[], visit)?;
                }
            }
        }
        Ok(())
    }

    fn take_from_buckets(&mut self, buckets: &Buckets, tile: &Tile, visit: Visit) -> Result<()> {
        let (indexing, pending) = (self.indexing, &mut self.pending);
        let (per_update, bucket) = (indexing.indices_per_update(), buckets.bucket_of(self.tiling, tile));
        let width = if per_update == 1 { 1 } else { tile.columns.len() };
        for (local, group) in tile.groups.clone().enumerate() {
            let start = indexing.first_index(group);
            for (chunk_start, entries) in buckets.entries(
                bucket,
                start + tile.updates.start * per_update..start + tile.updates.end * per_update,
            ) {
                for &[slot, position] in entries {
                    let position = chunk_start + position as usize - start;
                    let column = if per_update == 1 { 0 } else { position % per_update - tile.columns.start };
                    pending.targets[pending.len] =
                        ((local * tile.slots.len() + slot as usize - tile.slots.start) * width + column)
                            as u32;
                    pending.sources[pending.len] =
                        (local * indexing.extent.updates * per_update + position) as u32;
                    pending.len += 1;
                    pending.flush_from(BLOCK, &[], visit)?;
                }
            }
        }
        Ok(())
    }
}
