//! The updates in the order of their slots. The sort is stable, so each slot still meets its own in their order.
//!
//! The slots `[2, 0, 2, 0]` give the positions `[1, 3, 0, 2]`, and the offsets `[0, 2, 2, 4]` into those.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::batch::{Batch, BySlot, MOST_ENTRIES, Targets};
use crate::error::Result;
use crate::kernel::load::Rows;
use crate::kernel::slots::SlotReader;
use crate::kernel::walk::Upcoming;
use crate::kernel::{Cpu, pieces};
use crate::machine::{as_atomics, vectorized};
use crate::program::Encoding;
use crate::tensor::{Buffer, DType};
use crate::tile::{Tile, Tiling};
use crate::workers::Workers;

/// Each part of the updates that the tiling has is sorted on its own. Its skipped updates come last.
pub(super) struct Sorted {
    cuts: Vec<usize>,
    slots: usize,
    /// For each part, where each slot's updates start, and where the last one's end.
    offsets: Buffer,
    positions: Option<Buffer>,
    /// The most updates that one slot has in a part.
    pub longest: usize,
    reordered: Mutex<Vec<Reordered>>,
}

/// Another list with an item for each update, such as the sources of the edges, in the sorted order.
struct Reordered {
    original: Weak<Buffer>,
    items: Arc<Buffer>,
}

impl Sorted {
    /// Steps that cut the same indices in the same way share the sort, and so do later runs if the indices last.
    pub fn shared(cpu: &Cpu, reader: SlotReader, tiling: &Tiling) -> Result<Arc<Sorted>> {
        #[derive(PartialEq)]
        struct Key(Vec<usize>);
        let cuts = &tiling.updates;
        reader.remembered(Key(cuts.to_vec()), || Sorted::new(cpu, reader, cuts).map(Arc::new))
    }

    fn new(cpu: &Cpu, reader: SlotReader, cuts: &[usize]) -> Result<Sorted> {
        let slots: usize = reader.bounds.iter().product();
        let mut offsets = cpu.memory.take(DType::U32, (cuts.len() - 1) * (slots + 1))?;
        let parts =
            cuts.windows(2).map(|ends| ends[0]..ends[1]).zip(offsets.as_mut_slice().chunks_mut(slots + 1));
        let mut positions = None;
        if reader.encoding == Encoding::Offsets {
            for (part, offsets) in parts {
                reader.read_offsets(offsets);
                offsets
                    .iter_mut()
                    .for_each(|offset| *offset = (*offset).clamp(part.start as u32, part.end as u32));
            }
        } else {
            let checked = reader.all(cpu)?;
            let all: &[u32] = checked.numbers();
            if is_sorted(all) {
                parts.for_each(|(part, offsets)| find_offsets(all, part, offsets));
            } else {
                let positions = positions.insert(cpu.memory.take(DType::U32, all.len())?).as_mut_slice();
                for (part, offsets) in parts {
                    sort(cpu, all, part, offsets, positions)?;
                }
            }
        }
        let of_parts = offsets.as_slice::<u32>().chunks(slots + 1);
        let lengths =
            of_parts.flat_map(|offsets| offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start));
        let longest = lengths.max().unwrap_or(0) as usize;
        Ok(Sorted { cuts: cuts.to_vec(), slots, offsets, positions, longest, reordered: Mutex::default() })
    }

    /// `None` if the updates are in that order as they come.
    pub fn positions(&self) -> Option<&[u32]> {
        self.positions.as_ref().map(Buffer::as_slice)
    }

    /// All the entries of a tile.
    pub fn of_tile(&self, tile: &Tile) -> BySlot<'_> {
        let part = Tiling::part_of(&self.cuts, tile.updates.start);
        let offsets =
            &self.offsets.as_slice::<u32>()[part * (self.slots + 1)..][tile.slots.start..=tile.slots.end];
        BySlot { first_target: 0, offsets, entries: offsets[0] as usize..offsets[offsets.len() - 1] as usize }
    }

    pub fn for_each_batch(&self, tile: &Tile, visit: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<()> {
        let all = self.of_tile(tile);
        for part in pieces(0..all.entries.len(), MOST_ENTRIES) {
            let slots = all.part(part);
            let entries = match self.positions() {
                Some(positions) => Rows::List { base: 0, rows: &positions[slots.entries.clone()] },
                None => Rows::Range(slots.entries.clone()),
            };
            visit(&Batch { targets: Targets::BySlot(slots), entries, upcoming: Upcoming::nothing() })?;
        }
        Ok(())
    }

    /// The `items` of `original` in the sorted order, unless that is theirs. They are kept for as long as it lives.
    pub fn reorder(&self, cpu: &Cpu, items: &[u32], original: Weak<Buffer>) -> Result<Option<Arc<Buffer>>> {
        let Some(positions) = self.positions() else { return Ok(None) };
        let known = || self.reordered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = known().iter().find(|known| known.original.ptr_eq(&original)) {
            return Ok(Some(found.items.clone()));
        }
        let mut reordered = cpu.memory.take(DType::U32, positions.len())?;
        cpu.workers.for_each_grain(reordered.as_mut_slice(), |first, out: &mut [u32]| {
            out.iter_mut()
                .zip(&positions[first..])
                .for_each(|(out, &position)| *out = items[position as usize]);
        })?;
        let items = Arc::new(reordered);
        let mut known = known();
        known.retain(|known| known.original.strong_count() > 0);
        known.push(Reordered { original, items: items.clone() });
        Ok(Some(items))
    }
}

fn is_sorted(slots: &[u32]) -> bool {
    pieces(1..slots.len(), 1024).all(|block| {
        let pairs = slots[block.start - 1..].iter().zip(&slots[block]);
        vectorized!(pairs.fold(true, |all, (before, slot)| all & (before <= slot)))
    })
}

/// For a part of slots that are sorted.
fn find_offsets(slots: &[u32], part: Range<usize>, offsets: &mut [u32]) {
    offsets.fill(part.start as u32);
    let ends = &mut offsets[1..];
    for (end, &slot) in (part.start as u32 + 1..).zip(&slots[part]) {
        if let Some(own) = ends.get_mut(slot as usize) {
            *own = end;
        }
    }
    // A slot without updates ends where the one before it does.
    let mut latest = 0;
    for end in ends {
        latest = latest.max(*end);
        *end = latest;
    }
}

/// A counting sort of one part. Each thread counts a share of it, and then places that share.
fn sort(
    cpu: &Cpu,
    slots: &[u32],
    part: Range<usize>,
    offsets: &mut [u32],
    positions: &mut [u32],
) -> Result<()> {
    let keys = offsets.len();
    let key_of = |position: usize| (slots[position] as usize).min(keys - 1);
    let share = part.len().div_ceil(cpu.workers.threads()).max(keys).max(Workers::GRAIN);
    let shares = || pieces(part.clone(), share);
    let mut room = cpu.memory.scratch::<u32>(shares().count() * keys)?;
    let places = room.as_mut_slice();
    cpu.workers.for_each(shares().zip(places.chunks_mut(keys)).collect(), |(share, counts)| {
        counts.fill(0);
        share.for_each(|position| counts[key_of(position)] += 1);
        Ok(())
    })?;

    // Within a slot, each share's updates follow those of the shares before it.
    let mut next = part.start as u32;
    for (key, offset) in offsets.iter_mut().enumerate() {
        *offset = next;
        for place in places.iter_mut().skip(key).step_by(keys) {
            next += std::mem::replace(place, next);
        }
    }
    let positions = as_atomics(positions);
    cpu.workers.for_each(shares().zip(places.chunks_mut(keys)).collect(), |(share, places)| {
        for position in share {
            let place = &mut places[key_of(position)];
            positions[*place as usize].store(position as u32, Ordering::Relaxed);
            *place += 1;
        }
        Ok(())
    })
}
