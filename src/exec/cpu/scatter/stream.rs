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
use crate::exec::cpu::pieces;
use crate::exec::cpu::slots::{BLOCK, SlotReader};
use crate::exec::cpu::walk::{Run, Walker};
use crate::machine::vectorized;
use crate::program::Indexing;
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
    walker: Walker<'a>,
    pending: Pending,
}

/// Entries that wait for a batch to fill. There is room for one more block than makes a batch.
struct Pending {
    targets: [u32; 2 * BLOCK],
    sources: [u32; 2 * BLOCK],
    len: usize,
}

/// How a run's slots become targets: `(slot - first) * scale + base + offset`.
#[derive(Clone, Copy)]
struct Placement {
    first: u32,
    count: u32,
    scale: u32,
    base: u32,
}

impl Pending {
    /// Keeps the slots that are the tile's, without a branch that could be mispredicted.
    fn keep_own(&mut self, run: &Run, source: u32, Placement { first, count, scale, base }: Placement) {
        vectorized!(simd => {
            let (slots, slot_rest) = run.slots.as_chunks();
            let (offsets, offset_rest) = run.offsets.as_chunks();
            let mut sources = u32x8::simd_from(simd, [0, 1, 2, 3, 4, 5, 6, 7]) + source;
            let mut len = self.len;
            for (&slots, &offsets) in slots.iter().zip(offsets) {
                let local = u32x8::simd_from(simd, slots) - first;
                let own = local.simd_lt(count);
                let targets = local * scale + base + u32x8::simd_from(simd, offsets);
                targets.compress(own).store_slice(&mut self.targets[len..][..8]);
                sources.compress(own).store_slice(&mut self.sources[len..][..8]);
                (len, sources) = (len + own.to_bitmask().count_ones() as usize, sources + 8);
            }
            for (source, (&slot, &offset)) in (source + 8 * slots.len() as u32..).zip(slot_rest.iter().zip(offset_rest)) {
                let local = slot.wrapping_sub(first);
                self.targets[len] = local.wrapping_mul(scale).wrapping_add(base + offset);
                self.sources[len] = source;
                len += usize::from(local < count);
            }
            self.len = len;
        });
    }

    /// The targets of a run whose slots are all the tile's. Nothing may be waiting.
    fn place_all<'a>(&'a mut self, run: &Run<'a>, Placement { scale, base, .. }: Placement) -> &'a [u32] {
        if (scale, base, run.groups.len()) == (1, 0, 1) {
            return run.slots;
        }
        vectorized!(
            for ((target, &slot), &offset) in self.targets.iter_mut().zip(run.slots).zip(run.offsets) {
                *target = slot * scale + base + offset;
            }
        );
        &self.targets[..run.slots.len()]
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
        Stream { indexing, tiling, buckets, walker: Walker::new(indexing, reader), pending }
    }

    pub fn for_each_batch(&mut self, tile: &Tile, groups: Range<usize>, visit: Visit) -> Result<()> {
        let at_once = tile.updates.len().div_ceil(self.tiling.passes).max(1);
        for updates in pieces(tile.updates.clone(), at_once) {
            let pass = Tile { groups: groups.clone(), updates, ..tile.clone() };
            match self.buckets {
                Some(buckets) => self.take_from_buckets(buckets, &pass, visit)?,
                None => self.scan(&pass, visit)?,
            }
        }
        self.pending.flush_from(1, &[], visit)
    }

    fn scan(&mut self, tile: &Tile, visit: Visit) -> Result<()> {
        /// A shorter run waits for others.
        const LEAST_BATCH: usize = 64;
        let indexing = self.indexing;
        let pending = &mut self.pending;
        let reader = self.walker.reader;
        let extent = indexing.extent;
        let count = tile.slots.len();
        let own = indexing.indices_of(&tile.columns);
        let keeps_all = count == extent.slots && !indexing.indices.range.skips;
        let scanned = BLOCK * extent.slots.div_ceil(count).min(MOST_RESCANS);
        self.walker.for_each_run(tile, count * own.len(), &mut |run| {
            let row = run.groups.start * extent.updates + tile.updates.start + run.updates.start;
            let source = row * indexing.indices_per_update() + own.start + run.columns.start;
            let placement = Placement {
                first: tile.slots.start as u32,
                count: count as u32,
                scale: own.len() as u32,
                base: (run.groups.start * count * own.len() + run.columns.start) as u32,
            };
            let upcoming = run.next.map(|next| reader.bytes(next..next + scanned)).unwrap_or_default();
            if keeps_all && run.slots.len() >= LEAST_BATCH {
                pending.flush_from(1, &[], visit)?;
                let targets = pending.place_all(&run, placement);
                let sources = source..source + run.slots.len();
                return visit(&Batch { targets, sources: Rows::Run(sources), upcoming });
            }
            pending.keep_own(&run, source as u32, placement);
            pending.flush_from(BLOCK, upcoming, visit)
        })
    }

    fn take_from_buckets(&mut self, buckets: &Buckets, tile: &Tile, visit: Visit) -> Result<()> {
        let indexing = self.indexing;
        let pending = &mut self.pending;
        let per_update = indexing.indices_per_update();
        let bucket = buckets.bucket_of(self.tiling, tile);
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
