//! The gather: each tile fills its own block of the output.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast_slice_mut};

use super::blocks::{self, Block};
use super::slots::Slots;
use super::walk::{Stretch, Upcoming, Walker};
use super::{Cpu, piece, piece_mut, pieces};
use crate::error::Result;
use crate::machine::{CACHE_LINE, Span, core_cache, is_far, rows_ahead, vectorized};
use crate::program::{Extent, IndexLayout, SKIPPED};
use crate::tensor::{DType, with_word};
use crate::tile::{Tile, Tiling};

/// A strided tensor `[groups, slots, columns]`.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    pub dtype: DType,
    pub bytes: Span<'a, u8>,
    pub offset: usize,
    pub strides: [isize; 3],
}

/// Without a tiling, the whole is one tile.
pub(crate) fn gather(
    cpu: &Cpu,
    slots: Slots,
    table: Table,
    tiling: Option<&Tiling>,
    out: &mut [u8],
) -> Result<()> {
    if out.is_empty() {
        return slots.reader.check();
    }
    with_word!(table.dtype, W => gather_words::<W>(cpu, slots, table, tiling, cast_slice_mut(out)))
}

fn gather_words<W: Pod + Send + Sync>(
    cpu: &Cpu,
    slots: Slots,
    table: Table,
    tiling: Option<&Tiling>,
    out: &mut [W],
) -> Result<()> {
    let Extent { groups, columns, updates, .. } = slots.extent;
    let run_tile = |tile: &Tile, block: Block<W>| {
        let mut room = cpu.memory.scratch::<u32>(2 * Walker::block(&slots))?;
        let mut filler = Filler { walker: Walker::new(slots, room.as_mut_slice()), table };
        filler.fill(cpu, tile, block)
    };
    let Some(tiling) = tiling else {
        return run_tile(&Tile::whole(slots.extent), Block::Dense(out, [groups, updates, columns]));
    };
    // Blocks come with their columns innermost.
    let mut tiles = tiling.tiles();
    tiles.sort_by_key(|tile| (tile.groups.start, tile.updates.start, tile.columns.start));
    let blocks = blocks::split(out, [&tiling.groups, &tiling.updates, &tiling.columns]);
    cpu.workers.for_each(tiles.iter().zip(blocks).collect(), |(tile, block)| run_tile(tile, block))
}

struct Filler<'a> {
    walker: Walker<'a>,
    table: Table<'a>,
}

impl Filler<'_> {
    fn fill<W: Pod>(&mut self, cpu: &Cpu, tile: &Tile, mut block: Block<W>) -> Result<()> {
        if block.len() == 0 {
            return Ok(());
        }
        if let Block::Dense(out, _) = block {
            return self.fill_dense(tile, out);
        }
        // A few rows at a time go through the cache, and from there to their places.
        let width = tile.columns.len();
        let at_once = (core_cache() / 8 / size_of::<W>() / width).clamp(1, tile.updates.len());
        let mut staged = cpu.memory.scratch::<W>(at_once * width)?;
        let mut outcome = Ok(());
        let mut held = 0..0;
        block.for_each_piece(&mut |row, out| {
            let group = tile.groups.start + row / tile.updates.len();
            let update = tile.updates.start + row % tile.updates.len();
            let part =
                |len: usize| Tile { groups: group..group + 1, updates: update..update + len, ..tile.clone() };
            if outcome.is_err() {
                return;
            }
            if out.len() > width {
                outcome = self.fill_dense(&part(out.len() / width), out);
                return;
            }
            if !held.contains(&row) {
                held = row..row + at_once.min(tile.updates.end - update);
                outcome =
                    self.fill_dense(&part(held.len()), &mut staged.as_mut_slice()[..held.len() * width]);
            }
            out.copy_from_slice(&staged.as_mut_slice()[(row - held.start) * width..][..width]);
        });
        outcome
    }

    fn fill_dense<W: Pod>(&mut self, tile: &Tile, out: &mut [W]) -> Result<()> {
        let Slots { extent, layout, .. } = self.walker.slots;
        let per_group = tile.updates.len() * tile.columns.len();
        // Groups that share their indices read them once, if their tables stay in cache together.
        let table_bytes = (extent.slots * tile.columns.len() * size_of::<W>()).max(1);
        let at_once =
            if layout == IndexLayout::Shared { (core_cache() / 4 / table_bytes).max(2) } else { usize::MAX };
        for groups in pieces(tile.groups.clone(), at_once) {
            let out = &mut out[(groups.start - tile.groups.start) * per_group..][..groups.len() * per_group];
            self.fill_groups(&Tile { groups, ..tile.clone() }, out)?;
        }
        Ok(())
    }

    fn fill_groups<W: Pod>(&mut self, tile: &Tile, out: &mut [W]) -> Result<()> {
        let Table { bytes, offset, strides: [group_stride, slot_stride, column_stride], .. } = self.table;
        let layout = self.walker.slots.layout;
        let width = tile.columns.len();
        let per_index = if layout == IndexLayout::PerElement { 1 } else { width };
        let repeats = if layout == IndexLayout::Shared { tile.groups.len() } else { 1 };
        // The walker's offsets are of use only where the table steps forward, and by 1 along its columns.
        let is_plain = group_stride >= 0 && slot_stride >= 0 && (column_stride == 1 || width == 1);
        let is_far = is_far(self.walker.slots.extent.slots * per_index * size_of::<W>());
        // Fetching a small table in order is faster than missing most of its lines at random.
        let table_bytes = self.walker.slots.extent.slots * slot_stride.unsigned_abs() * size_of::<W>();
        let fetches_tables = per_index == 1
            && bytes.len() > core_cache()
            && self.walker.slots.extent.groups > 1
            && table_bytes <= (core_cache() / 2).min(tile.updates.len() * width * CACHE_LINE);
        self.walker.for_each_stretch(tile, group_stride.max(0) as usize, &mut |stretch| {
            for group in stretch.groups.start..stretch.groups.start + repeats {
                let first =
                    (group * tile.updates.len() + stretch.updates.start) * width + stretch.columns.start;
                let out = &mut out[first..][..stretch.slots.len() * per_index];
                let column = tile.columns.start + stretch.columns.start;
                let start =
                    (tile.groups.start + group) as isize * group_stride + column as isize * column_stride;
                let start = offset.wrapping_add_signed(start);
                if !is_plain {
                    copy_strided(self.table, start, &stretch, per_index, out);
                    continue;
                }
                if fetches_tables && stretch.updates.start == 0 && stretch.columns.start == 0 {
                    let table = bytes.skip(start * size_of::<W>());
                    (0..table_bytes).step_by(CACHE_LINE).for_each(|at| table.prefetch(at));
                }
                let places =
                    Places { slots: stretch.slots, offsets: stretch.offsets, stride: slot_stride as usize };
                match per_index {
                    1 => copy_elements(bytes.cast::<W>().skip(start), places, stretch.upcoming, out),
                    _ => copy_rows(
                        bytes.skip(start * size_of::<W>()),
                        places,
                        size_of::<W>(),
                        is_far,
                        cast_slice_mut(out),
                    ),
                }
            }
            Ok(())
        })
    }
}

/// Entry `i` lies at `slots[i] * stride + offsets[i]`.
#[derive(Clone, Copy)]
struct Places<'a> {
    slots: &'a [u32],
    offsets: Option<&'a [u32]>,
    stride: usize,
}

/// It fetches the `upcoming` indices meanwhile, or the memory would be idle.
#[inline(never)]
fn copy_elements<W: Pod>(table: Span<W>, places: Places, upcoming: Upcoming, out: &mut [W]) {
    const ROUND: usize = 8;
    let Places { slots, offsets, stride } = places;
    let upcoming = upcoming.or_else(slots);
    // Where a skipped slot lies beyond the table, one test serves for it and for the bounds.
    let is_skipped_beyond = stride > 0 && table.len() <= SKIPPED as usize;
    let element = |position: usize| if position < table.len() { table.get(position) } else { W::zeroed() };
    let in_rounds = if is_skipped_beyond { slots.len() / ROUND * ROUND } else { 0 };
    let (whole, rest) = out.split_at_mut(in_rounds);
    let rounds = whole.as_chunks_mut::<ROUND>().0.iter_mut().zip(slots.as_chunks::<ROUND>().0).enumerate();
    match offsets {
        None if stride == 1 => {
            for (round, (out, slots)) in rounds {
                upcoming.fetch(round * ROUND);
                (0..ROUND).for_each(|at| out[at] = element(slots[at] as usize));
            }
        }
        None => {
            for (round, (out, slots)) in rounds {
                upcoming.fetch(round * ROUND);
                (0..ROUND).for_each(|at| out[at] = element(slots[at] as usize * stride));
            }
        }
        Some(offsets) => {
            for ((round, (out, slots)), offsets) in rounds.zip(offsets.as_chunks::<ROUND>().0) {
                upcoming.fetch(round * ROUND);
                (0..ROUND)
                    .for_each(|at| out[at] = element(slots[at] as usize * stride + offsets[at] as usize));
            }
        }
    }
    for (at, out) in (in_rounds..).zip(rest) {
        let offset = offsets.map_or(0, |offsets| offsets[at] as usize);
        *out = match slots[at] {
            SKIPPED => W::zeroed(),
            slot => table.get(slot as usize * stride + offset),
        };
    }
}

/// `places` count elements of `size` bytes.
fn copy_rows(table: Span<u8>, places: Places, size: usize, is_far: bool, out: &mut [u8]) {
    let is_plain = places.offsets.is_none();
    let copy = match out.len() / places.slots.len() {
        4..8 if is_plain => copy_short_rows::<4>,
        8..16 if is_plain => copy_short_rows::<8>,
        16..32 if is_plain => copy_short_rows::<16>,
        32..64 if is_plain && !is_far => copy_short_rows::<32>,
        64..=128 if is_plain && !is_far => copy_short_rows::<64>,
        ..4 => copy_rows_by::<2>,
        4..8 => copy_rows_by::<4>,
        8..16 => copy_rows_by::<8>,
        16..32 => copy_rows_by::<16>,
        32..64 => copy_rows_by::<32>,
        64.. => copy_rows_by::<64>,
    };
    copy(table, places, size, is_far, out);
}

/// Each in two moves of `N` bytes, which may overlap. The loop is so short that the processor loads many rows at
/// once by itself.
#[inline(never)]
fn copy_short_rows<const N: usize>(table: Span<u8>, places: Places, size: usize, _: bool, out: &mut [u8]) {
    let stride = places.stride * size;
    vectorized!({
        let len = (out.len() / places.slots.len()).clamp(N, 2 * N);
        for (&slot, out) in places.slots.iter().zip(out.chunks_exact_mut(len)) {
            let row = if slot == SKIPPED {
                &[0; 128][..len]
            } else {
                // SAFETY: the slot was checked, and the table's columns are dense.
                unsafe { table.row(slot as usize * stride, len) }
            };
            let head = *piece::<_, N>(row, 0);
            let tail = *piece::<_, N>(row, len - N);
            *piece_mut(out, 0) = head;
            *piece_mut(out, len - N) = tail;
        }
    });
}

/// In moves of `N` bytes, of which the last may overlap the one before. A call of `memcpy` costs more than
/// copying a short row.
#[inline(never)]
fn copy_rows_by<const N: usize>(table: Span<u8>, places: Places, size: usize, is_far: bool, out: &mut [u8]) {
    let Places { slots, offsets, stride } = places;
    vectorized!({
        let stride = stride * size;
        // The clamp changes nothing, but lets the compiler drop the checks that depend on the length.
        let len = (out.len() / slots.len()).clamp(N, if N < 64 { 2 * N } else { usize::MAX });
        let ahead = if is_far { rows_ahead(len) } else { slots.len() };
        for (at, (&slot, out)) in slots.iter().zip(out.chunks_exact_mut(len)).enumerate() {
            if let Some(&later) = slots.get(at + ahead) {
                table.prefetch_row((later as usize).wrapping_mul(stride), len);
            }
            if slot == SKIPPED {
                out.fill(0);
                continue;
            }
            // SAFETY: the slot was checked, and the table's columns are dense.
            let row = unsafe {
                table.row(
                    slot as usize * stride + offsets.map_or(0, |offsets| offsets[at] as usize * size),
                    len,
                )
            };
            *piece_mut::<_, N>(out, 0) = *piece(row, 0);
            let mut done = N;
            while done + N < len {
                *piece_mut::<_, N>(out, done) = *piece(row, done);
                done += N;
                // Or the compiler would turn the loop back into that call.
                std::hint::black_box(());
            }
            *piece_mut::<_, N>(out, len - N) = *piece(row, len - N);
        }
    });
}

/// An element at a time, whatever the strides. `start` is where slot 0 of the stretch's first entry lies.
fn copy_strided<W: Pod>(table: Table, start: usize, stretch: &Stretch, per_index: usize, out: &mut [W]) {
    let [group_stride, slot_stride, column_stride] = table.strides;
    let words = table.bytes.cast::<W>();
    let per_group = stretch.updates.len() * stretch.columns.len();
    for (at, (&slot, out)) in stretch.slots.iter().zip(out.chunks_exact_mut(per_index)).enumerate() {
        if slot == SKIPPED {
            out.fill(W::zeroed());
            continue;
        }
        let entry =
            (at / per_group) as isize * group_stride + (at % stretch.columns.len()) as isize * column_stride;
        let first = start.wrapping_add_signed(entry + slot as isize * slot_stride);
        match column_stride {
            0 => out.fill(words.get(first)),
            _ => (0..).zip(out).for_each(|(column, out)| {
                *out = words.get(first.wrapping_add_signed(column * column_stride))
            }),
        }
    }
}
