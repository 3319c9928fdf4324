//! Finds the updates that fall in a tile, in order, a batch at a time.

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::batch::{Batch, Targets};
use super::buckets::Buckets;
use super::sorted::Sorted;
use crate::error::Result;
use crate::kernel::divisor::Divisor;
use crate::kernel::load::Rows;
use crate::kernel::slots::Slots;
use crate::kernel::walk::{Stretch, Upcoming, Walker};
use crate::kernel::{Cpu, pieces};
use crate::machine::vectorized;
use crate::program::IndexLayout;
use crate::tile::{Routing, Tile, Tiling};

type Visit<'v> = &'v mut dyn FnMut(&Batch) -> Result<()>;

/// How tiles find their updates, with what has been prepared for that.
#[derive(Clone)]
pub(super) enum Route {
    /// Each reads all the indices that can be its own.
    Scan,
    Buckets(Arc<Buckets>),
    Sorted(Arc<Sorted>),
}

impl Route {
    pub fn new(cpu: &Cpu, slots: &Slots, tiling: &Tiling) -> Result<Route> {
        Ok(match tiling.routing {
            Routing::Direct | Routing::Rescan => Route::Scan,
            Routing::Buckets => Route::Buckets(Buckets::shared(cpu, slots, tiling)?),
            Routing::Sorted => Route::Sorted(Sorted::shared(cpu, slots.reader, tiling)?),
        })
    }
}

pub(super) struct Stream<'a> {
    route: &'a Route,
    passes: usize,
    walker: Walker<'a>,
    pending: Pending<'a>,
}

/// Entries that wait for a batch to fill. There is room for one more block than makes a batch.
struct Pending<'a> {
    targets: &'a mut [u32],
    entries: &'a mut [u32],
    len: usize,
}

/// How a stretch's slots become targets: `(slot - first) * scale + base + offset`, for `count` slots.
#[derive(Clone, Copy)]
struct Placement {
    first: u32,
    count: u32,
    scale: u32,
    base: u32,
}

impl Pending<'_> {
    /// Keeps the slots that are the tile's, without a branch that could be mispredicted.
    fn keep_own(&mut self, stretch: &Stretch, first_entry: u32, placement: Placement) {
        vectorized!(simd => self.keep_own_with(simd, stretch, first_entry, placement));
    }

    #[inline(always)]
    fn keep_own_with<S: Simd>(&mut self, simd: S, stretch: &Stretch, first_entry: u32, placement: Placement) {
        let lanes = S::u32s::LEN;
        let Placement { first, count, scale, base } = placement;
        let Stretch { slots, offsets, .. } = *stretch;
        let targets = &mut *self.targets;
        let entries = &mut *self.entries;
        let mut numbers = S::u32s::from_fn(simd, |lane| first_entry + lane as u32);
        let mut end = self.len;
        for (round, slots) in slots.chunks_exact(lanes).enumerate() {
            let local = S::u32s::from_slice(simd, slots) - first;
            let is_own = local.simd_lt(count);
            let mut placed = local * scale + base;
            if let Some(offsets) = offsets {
                placed += S::u32s::from_slice(simd, &offsets[round * lanes..][..lanes]);
            }
            placed.compress(is_own).store_slice(&mut targets[end..][..lanes]);
            numbers.compress(is_own).store_slice(&mut entries[end..][..lanes]);
            end += is_own.to_bitmask().count_ones() as usize;
            numbers += lanes as u32;
        }
        for at in slots.len() / lanes * lanes..slots.len() {
            let local = slots[at].wrapping_sub(first);
            let offset = offsets.map_or(0, |offsets| offsets[at]);
            targets[end] = local.wrapping_mul(scale).wrapping_add(base + offset);
            entries[end] = first_entry + at as u32;
            end += usize::from(local < count);
        }
        self.len = end;
    }

    /// The targets of a stretch whose slots are all the tile's. Nothing may be waiting.
    fn place_all<'s>(&'s mut self, stretch: &Stretch<'s>, placement: Placement) -> &'s [u32] {
        let Placement { first, scale, base, .. } = placement;
        let targets = &mut self.targets[..stretch.slots.len()];
        match stretch.offsets {
            None if first == 0 && scale == 1 && base == 0 => return stretch.slots,
            None => vectorized!(for (target, &slot) in targets.iter_mut().zip(stretch.slots) {
                *target = (slot - first) * scale + base;
            }),
            Some(offsets) => vectorized!(for ((target, &slot), &offset) in
                targets.iter_mut().zip(stretch.slots).zip(offsets)
            {
                *target = (slot - first) * scale + base + offset;
            }),
        }
        targets
    }

    fn flush(&mut self, upcoming: Upcoming, visit: Visit) -> Result<()> {
        match std::mem::take(&mut self.len) {
            0 => Ok(()),
            len => visit(&Batch {
                targets: Targets::Each(&self.targets[..len]),
                entries: Rows::List { base: 0, rows: &self.entries[..len] },
                upcoming,
            }),
        }
    }

    fn is_full(&self) -> bool {
        2 * self.len >= self.targets.len()
    }
}

impl Placement {
    /// How many of the slots are the tile's, if that is plainly all or none, as it mostly is when they are sorted.
    fn owns_all_or_none(self, slots: &[u32]) -> Option<bool> {
        let is_own = |slot: u32| slot.wrapping_sub(self.first) < self.count;
        let verdict = is_own(slots[0]);
        let seems_even = slots.iter().step_by(slots.len().div_ceil(8)).all(|&slot| is_own(slot) == verdict);
        let is_even =
            seems_even && vectorized!(slots.iter().fold(true, |all, &slot| all & (is_own(slot) == verdict)));
        is_even.then_some(verdict)
    }
}

impl<'a> Stream<'a> {
    /// The `u32`s of scratch that it needs.
    pub fn room(slots: &Slots, tile: &Tile) -> usize {
        let keeps_all = tile.slots.len() == slots.extent.slots && !slots.reader.may_skip();
        Walker::block(slots) * if keeps_all && slots.layout == IndexLayout::Shared { 2 } else { 6 }
    }

    pub fn new(slots: Slots<'a>, route: &'a Route, passes: usize, room: &'a mut [u32]) -> Stream<'a> {
        let (for_walker, rest) = room.split_at_mut(2 * Walker::block(&slots));
        let (targets, entries) = rest.split_at_mut(rest.len() / 2);
        Stream {
            route,
            passes,
            walker: Walker::new(slots, for_walker),
            pending: Pending { targets, entries, len: 0 },
        }
    }

    pub fn for_each_batch(&mut self, tile: &Tile, visit: Visit) -> Result<()> {
        if let Route::Sorted(sorted) = self.route {
            return sorted.for_each_batch(tile, visit);
        }
        let reaching = self.walker.slots.reader.updates_of(&tile.slots);
        let updates = tile.updates.start.max(reaching.start)..tile.updates.end.min(reaching.end);
        let at_once =
            if self.passes == 1 { usize::MAX } else { tile.updates.len().div_ceil(self.passes).max(1) };
        for updates in pieces(updates, at_once) {
            let pass = Tile { updates, ..tile.clone() };
            match self.route {
                Route::Buckets(buckets) => self.take_from_buckets(buckets, &pass, visit)?,
                _ => self.scan(&pass, visit)?,
            }
        }
        self.pending.flush(Upcoming::nothing(), visit)
    }

    fn scan(&mut self, tile: &Tile, visit: Visit) -> Result<()> {
        /// A shorter stretch waits for others, unless it is all that there is.
        const LEAST_BATCH: usize = 64;
        let slots = self.walker.slots;
        let pending = &mut self.pending;
        let count = tile.slots.len();
        let own = slots.of_columns(&tile.columns);
        let keeps_all = count == slots.extent.slots && !slots.reader.may_skip();
        let least_batch = if own.len() < slots.per_update() { LEAST_BATCH } else { 0 };
        let scanned_per_kept = if keeps_all { 1 } else { slots.extent.slots.div_ceil(count).min(4) };
        self.walker.for_each_stretch(tile, count * own.len(), &mut |stretch| {
            let row =
                stretch.groups.start * slots.extent.updates + tile.updates.start + stretch.updates.start;
            let first_entry = row * slots.per_update() + own.start + stretch.columns.start;
            let placement = Placement {
                first: tile.slots.start as u32,
                count: count as u32,
                scale: own.len() as u32,
                base: (stretch.groups.start * count * own.len() + stretch.columns.start) as u32,
            };
            let upcoming =
                Upcoming { per_entry: stretch.upcoming.per_entry * scanned_per_kept, ..stretch.upcoming };
            let len = stretch.slots.len();
            let owns_all = match keeps_all {
                _ if len < least_batch => None,
                true => Some(true),
                false => placement.owns_all_or_none(stretch.slots),
            };
            match owns_all {
                Some(false) => Ok(()),
                Some(true) => {
                    pending.flush(Upcoming::nothing(), visit)?;
                    let targets = if pending.targets.is_empty() {
                        stretch.slots
                    } else {
                        pending.place_all(&stretch, placement)
                    };
                    let entries = Rows::Range(first_entry..first_entry + len);
                    visit(&Batch { targets: Targets::Each(targets), entries, upcoming })
                }
                None => {
                    pending.keep_own(&stretch, first_entry as u32, placement);
                    if pending.is_full() { pending.flush(upcoming, visit) } else { Ok(()) }
                }
            }
        })
    }

    fn take_from_buckets(&mut self, buckets: &Buckets, tile: &Tile, visit: Visit) -> Result<()> {
        let slots = self.walker.slots;
        let pending = &mut self.pending;
        let per_update = slots.per_update();
        let own = slots.of_columns(&tile.columns);
        let columns = Divisor::new(per_update);
        let groups = if slots.layout == IndexLayout::Shared { 1 } else { tile.groups.len() };
        for group in 0..groups {
            let first_index = slots.first_of(tile.groups.start + group);
            let first_entry = group * slots.extent.updates * per_update;
            let positions =
                first_index + tile.updates.start * per_update..first_index + tile.updates.end * per_update;
            for (chunk_start, routed) in buckets.routed_to(tile, positions) {
                for &[slot, position] in routed {
                    let position = chunk_start + position as usize - first_index;
                    let column = columns.remainder(position as u32) as usize - own.start;
                    let row = group * tile.slots.len() + slot as usize - tile.slots.start;
                    pending.targets[pending.len] = (row * own.len() + column) as u32;
                    pending.entries[pending.len] = (first_entry + position) as u32;
                    pending.len += 1;
                    if pending.is_full() {
                        pending.flush(Upcoming::nothing(), visit)?;
                    }
                }
            }
        }
        Ok(())
    }
}
