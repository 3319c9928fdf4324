//! How many of a scatter's real indices fall to each tile.

use std::ops::Range;

use indexmap::IndexMap;

use super::Tile;
use crate::error::Result;
use crate::program::{IndexLayout, Indexing};
use crate::tensor::Tensor;

/// The indices that a tile sees. Tiles that see the same ones are counted in one walk.
#[derive(PartialEq, Eq, Hash)]
struct Seen {
    groups: Range<usize>,
    updates: Range<usize>,
    /// Among the indices of one update.
    members: Range<usize>,
}

/// For each tile, how many indices name one of its slots. One that groups share counts once for each group.
pub(super) fn real_updates(indexing: &Indexing, tiles: &[Tile], indices: &Tensor) -> Result<Vec<usize>> {
    let is_shared = indexing.layout == IndexLayout::Shared;
    let mut watchers: IndexMap<Seen, Vec<usize>> = IndexMap::new();
    for (number, tile) in tiles.iter().enumerate() {
        let seen = Seen {
            groups: if is_shared { 0..1 } else { tile.groups.clone() },
            updates: tile.updates.clone(),
            members: indexing.indices_of(&tile.columns),
        };
        watchers.entry(seen).or_default().push(number);
    }
    let mut counts = vec![0; tiles.len()];
    for (seen, numbers) in watchers {
        let mut histogram = Histogram::new(numbers.iter().map(|&number| &tiles[number].slots));
        histogram.count(&seen, indexing, indices)?;
        for number in numbers {
            let tile = &tiles[number];
            let repeats = if is_shared { tile.groups.len() } else { 1 };
            counts[number] = histogram.within(&tile.slots).saturating_mul(repeats);
        }
    }
    Ok(counts)
}

/// For each tile, the most indices that fall to one of its workers, which share its slots evenly.
pub(super) fn busiest_workers(
    indexing: &Indexing,
    tiles: &[Tile],
    indices: &Tensor,
    workers: usize,
) -> Result<Vec<usize>> {
    /// A target file may claim any number of workers. The share of one of so many is a bound for the others.
    const MOST_WORKERS: usize = 64;
    let workers = workers.min(MOST_WORKERS);
    let mut shares = Vec::new();
    for tile in tiles {
        let len = tile.slots.len().div_ceil(workers);
        let start = |worker: usize| (tile.slots.start + worker * len).min(tile.slots.end);
        shares.extend(
            (0..workers).map(|worker| Tile { slots: start(worker)..start(worker + 1), ..tile.clone() }),
        );
    }
    let counts = real_updates(indexing, &shares, indices)?;
    Ok(counts.chunks(workers).map(|counts| counts.iter().copied().max().unwrap_or(0)).collect())
}

struct Histogram {
    /// The ends of the ranges of slots, in order.
    cuts: Vec<usize>,
    /// How many indices lie below each cut, and in all.
    below: Vec<usize>,
}

impl Histogram {
    fn new<'a>(ranges: impl Iterator<Item = &'a Range<usize>>) -> Histogram {
        let mut cuts: Vec<usize> = ranges.flat_map(|range| [range.start, range.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        Histogram { below: vec![0; cuts.len() + 1], cuts }
    }

    fn count(&mut self, seen: &Seen, indexing: &Indexing, indices: &Tensor) -> Result<()> {
        // Without indices, the other dimensions may be endless.
        if indexing.indices.count == 0 {
            return Ok(());
        }
        for group in seen.groups.clone() {
            for update in seen.updates.clone() {
                let first = indexing.first_index(group) + update * indexing.indices_per_update();
                for member in seen.members.clone() {
                    if let Some(slot) = indexing.indices.slot(indices, first + member)? {
                        self.below[self.cuts.partition_point(|&cut| cut <= slot)] += 1;
                    }
                }
            }
        }
        for position in 1..self.below.len() {
            self.below[position] += self.below[position - 1];
        }
        Ok(())
    }

    fn within(&self, slots: &Range<usize>) -> usize {
        let below = |end: usize| self.below[self.cuts.partition_point(|&cut| cut < end)];
        below(slots.end) - below(slots.start)
    }
}
