//! Plans for this machine: few tiles, chosen by shape, cache size and a sample of the indices.

use super::{Request, Tiling, Work};
use crate::limits;
use crate::machine::{self, CACHE_LINE};
use crate::program::{Extent, IndexLayout};

/// A thread that moves fewer bytes than this costs more to wake than it saves.
const LEAST_BYTES_PER_THREAD: usize = 1 << 20;
/// Independent parts for each thread, so that a slow one does not hold up the rest.
const PARTS_PER_THREAD: usize = 4;
/// Shorter pieces of rows of indices are too short for the processor to fetch ahead.
const LEAST_INDEXED_COLUMNS: usize = 128;
/// One index in this many is sampled, and for each tile at least [`LEAST_SAMPLES`].
const SAMPLING: usize = 512;
const LEAST_SAMPLES: usize = 128;

pub(super) fn plan(work: &Work, threads: usize, request: &Request) -> Tiling {
    let Extent { groups, slots, columns, updates } = work.extent;
    let grain = work.grain(CACHE_LINE);
    let cache = machine::core_cache();
    let most = work.finest(grain);
    let row_bytes = columns.saturating_mul(work.element_bytes);
    // However narrow a row is, its index costs about as much as 16 bytes of it.
    let bytes = groups.saturating_mul(updates).saturating_mul(row_bytes.saturating_add(16));
    let table_bytes = slots.saturating_mul(row_bytes);
    let written = if work.gathers { 0 } else { table_bytes.saturating_mul(groups) };
    let threads = threads.min(bytes.saturating_add(written) / LEAST_BYTES_PER_THREAD).max(1);

    let mut parts = Extent { groups: 1, slots: 1, columns: 1, updates: 1 };
    parts.groups = if threads > 1 { most.groups.min(threads * PARTS_PER_THREAD) } else { 1 };
    let left = threads.div_ceil(parts.groups);
    let mut sample = Vec::new();
    if left == 1 {
        // The groups keep every thread busy.
    } else if work.gathers {
        parts.updates = most.updates.min(left * PARTS_PER_THREAD);
        parts.columns = most.columns.min(left.div_ceil(parts.updates));
    } else if work.may_split_updates && table_bytes <= cache && slots * left * 4 <= updates {
        parts.updates = left;
    } else if work.layout == IndexLayout::PerElement && columns >= 2 * LEAST_INDEXED_COLUMNS {
        parts.columns = most.columns.min(left).min(columns / LEAST_INDEXED_COLUMNS);
        parts.slots = most.slots.min(left / parts.columns);
    } else if row_bytes.saturating_mul(left) > 32 || table_bytes > cache {
        // Otherwise picking out its own indices would cost each tile as much as doing all the work.
        sample =
            sample_slots(request, (updates / SAMPLING).clamp(left * LEAST_SAMPLES, 8 * left * LEAST_SAMPLES));
        let hottest = sample.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0);
        // No cut of the slots can share out a single one.
        let shares = (sample.len() * 5 / 4).checked_div(hottest).unwrap_or(left).max(1);
        parts.columns = most.columns.min(left.div_ceil(shares.min(most.slots)));
        parts.slots = most.slots.min(left.div_ceil(parts.columns));
    }

    // Few updates in a large table: keep each tile's counts and accumulators small, and skip idle tiles.
    if (work.counts || work.accumulator_bytes > 0) && slots > 2 * updates {
        let state = slots
            .saturating_mul(columns)
            .saturating_mul(work.accumulator_bytes.max(work.element_bytes).max(4));
        let small =
            state.div_ceil(cache / 4).min(most.slots).min(limits::TILES / parts.groups / parts.columns);
        if small > parts.slots {
            (parts.slots, sample) = (small, Vec::new());
        }
    }

    let mut tiling = Tiling::even(work.extent, parts, grain);
    if parts.slots > 1 && updates >= slots && is_uneven(&tiling.slots, &sample) {
        // Equal shares of the updates, not of the slots.
        tiling.slots = (0..parts.slots)
            .map(|part| if part == 0 { 0 } else { sample[part * sample.len() / parts.slots] })
            .collect();
        tiling.slots.push(slots);
        tiling.slots.dedup();
    }
    tiling
}

/// Whether a part between these cuts has more of the sorted sample than chance explains.
fn is_uneven(cuts: &[usize], sample: &[usize]) -> bool {
    let share = sample.len() / (cuts.len() - 1);
    let below = |cut: usize| sample.partition_point(|&slot| slot < cut);
    cuts.windows(2).any(|part| below(part[1]) - below(part[0]) > share + 2 * share.isqrt())
}

/// As near to `tiles` as the shape allows. Of equal counts, the one that cuts the most dimensions.
pub(super) fn force(work: &Work, tiles: usize) -> Tiling {
    let grain = work.grain(CACHE_LINE);
    let score = |parts: &Extent| {
        let counts = [parts.groups, parts.slots, parts.columns, parts.updates];
        (counts.iter().product::<usize>(), counts.iter().filter(|&&count| count > 1).count())
    };
    let parts = work.splits(grain, tiles).max_by_key(score).unwrap_or(Extent {
        groups: 1,
        slots: 1,
        columns: 1,
        updates: 1,
    });
    Tiling::even(work.extent, parts, grain)
}

/// The sorted slots of some indices from all over the tensor.
fn sample_slots(request: &Request, count: usize) -> Vec<usize> {
    let Some((indices, tensor)) = request.step.kind.indices().zip(request.indices) else { return Vec::new() };
    // Steps of the golden ratio fall in with no period of the data.
    let position = |draw: usize| {
        let fraction = (draw as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((u128::from(fraction) * indices.count as u128) >> 64) as usize
    };
    let mut sample: Vec<usize> =
        (0..count.min(indices.count)).filter_map(|draw| indices.slot(tensor, position(draw)).ok()?).collect();
    sample.sort_unstable();
    sample
}
