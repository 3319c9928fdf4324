//! Plans for this machine: few tiles, chosen by shape, cache size and a sample of the indices.

use super::strategy::Strategy;
use super::{Cuts, Tiling, Work};
use crate::limits;
use crate::machine::{self, CACHE_LINE};
use crate::program::{Extent, IndexLayout};

/// A thread that moves fewer bytes than this costs more to wake than it saves.
const LEAST_BYTES_PER_THREAD: usize = 192 << 10;
/// However narrow a row is, its index costs about as much as this many bytes of it.
const INDEX_COST: usize = 32;
/// Independent parts for each thread, so that a slow one does not hold up the rest.
const PARTS_PER_THREAD: usize = 4;
/// Shorter pieces of rows of indices are too short for the processor to fetch ahead.
const LEAST_INDEXED_COLUMNS: usize = 32;
/// A part of the slots must pick out its own updates, and a part of the columns reads pieces of rows. Where that
/// costs as much as the fold, it takes this many parts to make up for it.
const ENOUGH_PARTS: usize = 4;
/// With so many sorted slots for each thread, a cut of the slots comes out even.
const ENOUGH_SLOTS: usize = 64;
/// A row of up to this many bytes is folded as fast as a tile can pick out its index.
const SHORT_ROW: usize = 16;
const ONE: Extent = Extent { groups: 1, slots: 1, columns: 1, updates: 1 };

/// What is known of the indices: how many there are, and the slot at a position, unless it is skipped.
#[derive(Clone, Copy)]
pub(crate) struct Probe<'a> {
    pub count: usize,
    pub slot: &'a dyn Fn(usize) -> Option<usize>,
}

/// The tiles of a scatter or gather. This is the one place that chooses.
pub(crate) fn plan(
    work: &Work,
    threads: &dyn Fn() -> usize,
    probe: Option<Probe>,
    is_by_slot: bool,
) -> Tiling {
    let worthwhile = cost(work) / LEAST_BYTES_PER_THREAD;
    if worthwhile < 2 {
        let parts = Extent { updates: work.sections, ..ONE };
        return Tiling { strategy: Strategy::Whole, ..Tiling::even(work.extent, parts, 1) };
    }
    let threads = threads().min(worthwhile);
    let grain = work.grain(CACHE_LINE);
    let most = work.finest(grain);
    let groups = if threads > 1 { group_parts(work, threads, worthwhile) } else { 1 };
    let left = threads.div_ceil(groups * work.sections);
    let mut parts = Extent { groups, updates: work.sections, ..ONE };
    let mut sample = Vec::new();

    let mut strategy = if work.sections > 1 && left == 1 {
        Strategy::Sections
    } else if threads == 1 {
        Strategy::Whole
    } else if left == 1 {
        Strategy::Groups
    } else if work.gathers() {
        parts.updates = most.updates.min(left * PARTS_PER_THREAD).min(worthwhile);
        parts.columns = most.columns.min(left.div_ceil(parts.updates));
        Strategy::Updates
    } else if work.may_split_updates
        && merges_cheaply(work, left)
        && !(is_by_slot && work.extent.slots >= ENOUGH_SLOTS * left)
    {
        parts.updates = left;
        Strategy::Updates
    } else if left >= ENOUGH_PARTS
        && work.layout == IndexLayout::PerElement
        && work.extent.columns >= 2 * LEAST_INDEXED_COLUMNS
    {
        parts.columns = most.columns.min(left).min(work.extent.columns / LEAST_INDEXED_COLUMNS);
        parts.slots = most.slots.min(left / parts.columns);
        Strategy::Columns
    } else if groups == 1
        && !is_by_slot
        && work.sections == 1
        && left < ENOUGH_PARTS
        && (worthwhile < ENOUGH_PARTS || folds_as_fast_as_it_scans(work))
        && !probe.is_some_and(seems_sorted)
    {
        Strategy::Whole
    } else {
        // The many tiles of a walk by slot even out by themselves, so a rough sample will do.
        let to_gain = if is_by_slot { 0 } else { worthwhile };
        sample = probe.map(|probe| sample_slots(probe, left, to_gain)).unwrap_or_default();
        // No cut of the slots can share out a single one.
        let hottest = sample.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0);
        let shares = (sample.len() * 5 / 4).checked_div(hottest).unwrap_or(left).clamp(1, most.slots);
        parts.columns = most.columns.min(left.div_ceil(shares));
        parts.slots = most.slots.min(left / parts.columns).max(1);
        if parts.columns > 1 { Strategy::HotSlot } else { Strategy::Slots }
    };

    let small = parts_for_cache(work).min(most.slots).min(limits::TILES / parts.groups / parts.columns);
    if small > parts.slots && parts.updates == 1 {
        parts.slots = small.next_multiple_of(left).min(most.slots);
        sample.clear();
        strategy = Strategy::SmallTiles;
    }
    let mut tiling = Tiling { strategy, ..Tiling::even(work.extent, parts, grain) };
    if is_uneven(&tiling.slots, &sample) {
        tiling.slots = balanced_cuts(&sample, parts.slots, work.extent.slots).into();
        if strategy == Strategy::Slots {
            tiling.strategy = Strategy::BalancedSlots;
        }
    }
    if is_by_slot {
        tiling.slots = refined(&tiling, slots_per_sorted_tile(work, threads));
    }
    tiling
}

/// Sorted updates cost a tile nothing to find. So tiles are small enough for their rows to stay in cache from the
/// initial values to the results, and many enough to even out the threads.
fn slots_per_sorted_tile(work: &Work, threads: usize) -> usize {
    const FEWEST_UPDATES: usize = 4096;
    let Extent { slots, columns, updates, .. } = work.extent;
    let cached = machine::core_cache() / 8 / (columns * work.accumulator_bytes.max(work.output_bytes)).max(1);
    let tiles = (4 * PARTS_PER_THREAD * threads).min(updates / FEWEST_UPDATES) / work.sections;
    cached.min(slots.div_ceil(tiles.max(1)))
}

/// The cuts of the slots, with parts of at most `longest`, as far as the limit of tiles allows.
fn refined(tiling: &Tiling, longest: usize) -> Cuts {
    let parts = tiling.parts();
    let slots = tiling.slots[parts.slots];
    // Each of the old parts may leave a short one.
    let most_parts =
        (limits::TILES / parts.groups / parts.columns / parts.updates).saturating_sub(parts.slots).max(1);
    let longest = longest.max(slots.div_ceil(most_parts)).max(1);
    tiling.slots.windows(2).flat_map(|ends| (ends[0]..ends[1]).step_by(longest)).chain([slots]).collect()
}

/// Cuts the slots finer for a walk that folds into several tables at once. If their parts did not stay in cache
/// together, it would be slower than a walk for each.
pub(super) fn refine_for_joined(work: &Work, tiling: Tiling, tables: usize) -> Tiling {
    let parts = tiling.parts();
    let columns = work.extent.columns.div_ceil(parts.columns);
    let slot_bytes = columns.saturating_mul(tables * work.accumulator_bytes.max(work.output_bytes));
    let largest = tiling.slots.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
    if largest.saturating_mul(slot_bytes) <= machine::core_cache() {
        return tiling;
    }
    let slots = refined(&tiling, machine::core_cache() / 4 / slot_bytes);
    Tiling { slots, strategy: Strategy::JoinedTiles, ..tiling }
}

/// As near to `tiles` as the shape allows. Of equal counts, the one that cuts the most dimensions, and then
/// one that needs no second table for few updates.
pub(super) fn force(work: &Work, tiles: usize) -> Tiling {
    let grain = work.grain(CACHE_LINE);
    let score = |parts: &Extent| {
        let counts = [parts.groups, parts.slots, parts.columns, parts.updates];
        let cut_dimensions = counts.iter().filter(|&&count| count > 1).count();
        let is_thrifty = parts.updates == 1 || work.gathers() || work.extent.slots <= work.extent.updates;
        (counts.iter().product::<usize>(), cut_dimensions, is_thrifty)
    };
    let parts = work.splits(grain, (tiles / work.sections).max(1)).max_by_key(score).unwrap_or(ONE);
    Tiling::even(work.extent, Extent { updates: parts.updates.max(work.sections), ..parts }, grain)
}

/// In bytes moved.
fn cost(work: &Work) -> usize {
    let Extent { groups, slots, columns, updates } = work.extent;
    let indices = if work.layout == IndexLayout::PerElement { columns } else { 1 };
    let per_update =
        columns.saturating_mul(work.element_bytes).saturating_add(indices.saturating_mul(INDEX_COST));
    let table =
        if work.gathers() { 0 } else { slots.saturating_mul(columns).saturating_mul(work.output_bytes) };
    groups.saturating_mul(updates.saturating_mul(per_update).saturating_add(table))
}

/// Many groups are cut finer than there are threads. A few are cut only as far as they come out even.
fn group_parts(work: &Work, threads: usize, worthwhile: usize) -> usize {
    const ENOUGH_PER_PART: usize = 8;
    let groups = work.extent.groups;
    let per_thread =
        (groups / threads / ENOUGH_PER_PART).min(worthwhile / threads).clamp(1, PARTS_PER_THREAD);
    groups.clamp(1, threads * per_thread)
}

/// Whether a table for each of `runs` costs little to keep, and merging them little beside folding.
fn merges_cheaply(work: &Work, runs: usize) -> bool {
    let Extent { slots, columns, updates, .. } = work.extent;
    let row_bytes = columns.saturating_mul(work.output_bytes);
    if slots.saturating_mul(row_bytes) > machine::core_cache() {
        // Cut by slots, every thread would fetch all of these rows. But one thread merges what all have folded.
        return row_bytes <= SHORT_ROW && slots.saturating_mul(runs * runs) <= updates;
    }
    // Long rows lose nothing by a cut of the slots, so merging must cost next to nothing too.
    let is_long = row_bytes >= 2 * CACHE_LINE && work.layout != IndexLayout::PerElement;
    let least_per_slot = if is_long { 16 } else { 4 };
    slots.saturating_mul(runs * least_per_slot) <= updates
}

/// Whether each index stands for a few bytes, of a table that stays in cache.
fn folds_as_fast_as_it_scans(work: &Work) -> bool {
    let row_bytes = work.extent.columns.saturating_mul(work.element_bytes);
    let is_short = row_bytes <= SHORT_ROW || work.layout == IndexLayout::PerElement;
    let is_plain = !work.has_state() && !work.computes_updates;
    // Where each single element of a table gets many updates, a second thread would mostly read those again.
    const LEAST_PER_SLOT: usize = 4;
    let Extent { slots, columns, updates, .. } = work.extent;
    let is_group_by = columns == 1 && slots.saturating_mul(LEAST_PER_SLOT) <= updates;
    let cache = if is_group_by { machine::share_of_last_cache() } else { machine::core_cache() };
    let is_cached = slots.saturating_mul(row_bytes) <= cache;
    is_short && is_plain && is_cached
}

/// A few neighbours from all over the indices are asked, since the edges of a batch of graphs are sorted only roughly.
pub(super) fn seems_sorted(probe: Probe) -> bool {
    const DRAWS: usize = 16;
    const NEIGHBOURS: usize = 4;
    let step = probe.count.div_ceil(DRAWS).max(NEIGHBOURS);
    let positions =
        (0..probe.count).step_by(step).flat_map(|first| first..probe.count.min(first + NEIGHBOURS));
    positions.filter_map(probe.slot).is_sorted()
}

/// With few updates in a large table, the passes over a tile's counts and accumulators are most of the work.
fn parts_for_cache(work: &Work) -> usize {
    let Extent { slots, columns, updates, .. } = work.extent;
    if work.gathers() || !work.has_state() || slots <= 2 * updates {
        return 1;
    }
    let state_bytes =
        slots.saturating_mul(columns).saturating_mul(work.accumulator_bytes.max(work.output_bytes).max(4));
    state_bytes.div_ceil(machine::core_cache() / 4)
}

/// The sorted slots of some indices from all over the tensor: more of them where there is more to gain.
fn sample_slots(probe: Probe, parts: usize, worthwhile: usize) -> Vec<usize> {
    let per_part = (8 * worthwhile / parts).clamp(16, 512).max(if parts > 4 { 256 } else { 0 });
    // Steps of the golden ratio fall in with no period of the data.
    let position = |draw: usize| {
        let fraction = (draw as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((u128::from(fraction) * probe.count as u128) >> 64) as usize
    };
    let mut sample: Vec<usize> =
        (0..(parts * per_part).min(probe.count)).filter_map(|draw| (probe.slot)(position(draw))).collect();
    sample.sort_unstable();
    sample
}

/// Whether a part between these cuts has more of the sorted sample than chance explains.
fn is_uneven(cuts: &[usize], sample: &[usize]) -> bool {
    let parts = cuts.len() - 1;
    let share = sample.len() / parts;
    let deviations = if parts > 4 { 4 } else { 2 };
    let below = |cut: usize| sample.partition_point(|&slot| slot < cut);
    share > 0
        && cuts.windows(2).any(|part| below(part[1]) - below(part[0]) > share + deviations * share.isqrt())
}

/// At most `parts` parts of the slots, whose fullest has as little of the sorted sample as can be.
fn balanced_cuts(sample: &[usize], parts: usize, slots: usize) -> Vec<usize> {
    let cuts_within = |most: usize| {
        let mut cuts = vec![0];
        let mut load = 0;
        for same in sample.chunk_by(|a, b| a == b) {
            if load > 0 && load + same.len() > most {
                cuts.push(same[0]);
                load = 0;
            }
            load += same.len();
        }
        cuts
    };
    let mut loads = sample.len().div_ceil(parts)..sample.len();
    while !loads.is_empty() {
        let middle = loads.start + loads.len() / 2;
        if cuts_within(middle).len() <= parts { loads.end = middle } else { loads.start = middle + 1 }
    }
    let mut cuts = cuts_within(loads.start);
    cuts.push(slots);
    cuts
}
