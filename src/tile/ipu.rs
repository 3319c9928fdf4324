//! Plans for an IPU: of the splits that fit tile memory, the one whose worst tile takes the fewest cycles.

use indexmap::IndexSet;

use super::cost::{TileModel, WORD_BYTES};
use super::{Ipu, Request, Tiling, Work};
use crate::error::{Error, Result, fault};
use crate::program::Extent;

/// A tensor is not spread thinner than this.
const LEAST_SHARE: u128 = 128;

pub(super) fn plan(ipu: &Ipu, work: &Work) -> Result<Tiling> {
    let allowed = temporaries_allowed(ipu, work);
    let within_proportion = search(ipu, work, allowed);
    let best = within_proportion.or_else(|| search(ipu, work, ipu.tile_bytes as u128));
    let best = best.ok_or_else(|| too_large(ipu, work))?;
    let tiling = Tiling::even(work.extent, best.parts, work.grain(WORD_BYTES));
    Ok(Tiling { passes: best.passes, over_proportion: within_proportion.is_none(), ..tiling })
}

/// The bytes of a tile that its temporaries should keep to.
pub(super) fn temporaries_allowed(ipu: &Ipu, work: &Work) -> u128 {
    let proportion = work.memory_proportion.map_or(ipu.available_memory_proportion, f64::from_bits);
    (proportion * ipu.tile_bytes as f64) as u128
}

/// A split that fits.
#[derive(Clone, Copy)]
struct Candidate {
    parts: Extent,
    passes: usize,
    cycles: u64,
}

impl Candidate {
    /// `None` if no number of passes keeps the temporaries within `allowed` and the tile's memory.
    fn rate(ipu: &Ipu, work: &Work, parts: Extent, allowed: u128) -> Option<Candidate> {
        let tile = worst_tile(work, parts);
        let free = (ipu.tile_bytes as u128).checked_sub(resident_bytes(ipu, &tile))?;
        let passes = tile.passes_within(allowed.min(free))?;
        // Fewer parts of the same size do as well.
        let slots = work.extent.slots.div_ceil(tile.size.slots.max(1)).max(1);
        Some(Candidate { parts: Extent { slots, ..parts }, passes, cycles: tile.cycles(ipu, passes).total() })
    }

    fn tiles(&self) -> usize {
        self.parts.groups * self.parts.slots * self.parts.columns * self.parts.updates
    }
}

/// More parts of the slots never cost a tile more cycles or memory, so only the most are tried.
fn search(ipu: &Ipu, work: &Work, allowed: u128) -> Option<Candidate> {
    let splits = work.splits(work.grain(WORD_BYTES), ipu.tiles);
    let fitting = splits.filter_map(|parts| Candidate::rate(ipu, work, parts, allowed));
    fitting.min_by_key(|candidate| (candidate.cycles, candidate.tiles()))
}

fn worst_tile(work: &Work, parts: Extent) -> TileModel<'_> {
    let Extent { groups, slots, columns, updates } = work.extent;
    let grain = work.grain(WORD_BYTES);
    let size = Extent {
        groups: groups.div_ceil(parts.groups),
        slots: slots.div_ceil(parts.slots),
        columns: (columns.div_ceil(grain).div_ceil(parts.columns) * grain).min(columns),
        updates: updates.div_ceil(parts.updates),
    };
    TileModel { work, size, runs: parts.updates }
}

/// A tile's block of the output, and its share of the other tensors.
pub(super) fn resident_bytes(ipu: &Ipu, tile: &TileModel) -> u128 {
    tile.owned_bytes() + share(ipu, tile.work.spread_bytes)
}

/// The most that one tile holds of a tensor that is spread evenly.
fn share(ipu: &Ipu, bytes: u128) -> u128 {
    bytes.div_ceil(ipu.tiles as u128).max(LEAST_SHARE.min(bytes))
}

/// A tensor that a step reads or writes, as an error calls it.
struct Held {
    name: String,
    bytes: u128,
}

/// The tensors of a step that is not cut by a plan.
fn held_tensors(request: &Request) -> Vec<Held> {
    let step = request.step;
    let mut inputs: IndexSet<_> = step.kind.inputs().into_iter().collect();
    inputs.retain(|&input| Some(input) != step.kind.base());
    let mut tensors = Vec::new();
    for (position, input) in inputs.into_iter().enumerate() {
        tensors.push(Held { name: format!("input {position}"), bytes: request.registers[input.0].bytes() });
    }
    for (position, (_, storage)) in step.outputs.iter().enumerate() {
        tensors.push(Held { name: format!("output {position}"), bytes: storage.bytes() });
    }
    tensors
}

/// What the fullest tile holds for a step that is not cut by a plan.
pub(super) fn spread_bytes(ipu: &Ipu, request: &Request) -> u128 {
    held_tensors(request).iter().map(|tensor| share(ipu, tensor.bytes)).sum()
}

pub(super) fn check_spread(ipu: &Ipu, request: &Request) -> Result<()> {
    let needed = spread_bytes(ipu, request);
    if needed <= ipu.tile_bytes as u128 {
        return Ok(());
    }
    match held_tensors(request).into_iter().max_by_key(|tensor| tensor.bytes) {
        Some(largest) => Err(no_room(ipu, request.step.kind.name(), needed, largest)),
        None => Ok(()),
    }
}

fn too_large(ipu: &Ipu, work: &Work) -> Error {
    let with_most_passes = |parts: Extent| {
        let tile = worst_tile(work, parts);
        resident_bytes(ipu, &tile) + tile.temporary_bytes(tile.size.updates.max(1))
    };
    let needed =
        work.splits(work.grain(WORD_BYTES), ipu.tiles).map(with_most_passes).min().unwrap_or_default();
    let output_bytes = TileModel { work, size: work.extent, runs: 1 }.owned_bytes();
    let largest = if output_bytes >= work.spread_bytes {
        Held { name: "the output".into(), bytes: output_bytes }
    } else if work.gathers {
        Held { name: "the data and indices".into(), bytes: work.spread_bytes }
    } else {
        Held { name: "the updates and indices".into(), bytes: work.spread_bytes }
    };
    no_room(ipu, if work.gathers { "gather" } else { "scatter" }, needed, largest)
}

fn no_room(ipu: &Ipu, step: &str, needed: u128, largest: Held) -> Error {
    let Ipu { name: target, tiles, tile_bytes, .. } = ipu;
    let Held { name, bytes } = largest;
    let enough = (needed * *tiles as u128).div_ceil(*tile_bytes as u128);
    let error = fault!(
        TileMemory,
        "its {step} step needs {needed} bytes on a tile, and {target} has {tile_bytes}; most is for {name}, {bytes} bytes in all"
    );
    error.with_help(format!(
        "use smaller tensors or a narrower dtype, or at least {enough} tiles instead of {tiles}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::IndexLayout;

    fn random_work(random: &mut fastrand::Rng) -> Work {
        let gathers = random.u8(..4) == 0;
        let element_bytes = 1 << random.u8(..4);
        Work {
            sections: 1,
            extent: Extent {
                groups: random.usize(..5),
                slots: random.usize(..40),
                columns: random.usize(..30),
                updates: random.usize(..300),
            },
            layout: [IndexLayout::Shared, IndexLayout::PerRow, IndexLayout::PerElement][random.usize(..3)],
            gathers,
            element_bytes,
            output_bytes: element_bytes,
            accumulator_bytes: if gathers { 0 } else { 4 * random.usize(..2) },
            counts: !gathers && random.bool(),
            computes_updates: false,
            may_split_updates: gathers || random.bool(),
            spread_bytes: random.u128(..5000),
            memory_proportion: Some((0.02 + 0.98 * random.f64()).to_bits()),
        }
    }

    /// Tries every count of parts in every dimension, and every number of passes.
    fn fewest_cycles(ipu: &Ipu, work: &Work, allowed: u128) -> Option<u64> {
        let mut cycles = Vec::new();
        for parts in every_split(work.finest(work.grain(WORD_BYTES)), ipu.tiles) {
            let tile = worst_tile(work, parts);
            for passes in 1..=work.extent.updates.max(1) {
                let temporaries = tile.temporary_bytes(passes);
                if temporaries <= allowed
                    && temporaries + resident_bytes(ipu, &tile) <= ipu.tile_bytes as u128
                {
                    cycles.push(tile.cycles(ipu, passes).total());
                }
            }
        }
        cycles.into_iter().min()
    }

    fn every_split(most: Extent, tiles: usize) -> Vec<Extent> {
        let mut splits = Vec::new();
        for groups in 1..=most.groups.min(tiles) {
            for slots in 1..=most.slots.min(tiles / groups) {
                for columns in 1..=most.columns.min(tiles / groups / slots) {
                    for updates in 1..=most.updates.min(tiles / groups / slots / columns) {
                        splits.push(Extent { groups, slots, columns, updates });
                    }
                }
            }
        }
        splits
    }

    #[test]
    fn the_planner_matches_an_exhaustive_search() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut planned = 0;
        let mut refused = 0;
        for _ in 0..400 {
            let ipu = Ipu { tiles: random.usize(1..=12), tile_bytes: random.usize(200..8000), ..Ipu::mk2() };
            let work = random_work(&mut random);
            let allowed = (f64::from_bits(work.memory_proportion.unwrap()) * ipu.tile_bytes as f64) as u128;
            let within = fewest_cycles(&ipu, &work, allowed);
            let Ok(tiling) = plan(&ipu, &work) else {
                assert_eq!(fewest_cycles(&ipu, &work, ipu.tile_bytes as u128), None, "{work:?}");
                refused += 1;
                continue;
            };
            let runs = tiling.parts().updates;
            let cycles = |tile: &crate::tile::Tile| {
                TileModel { work: &work, size: tile.size(), runs }.cycles(&ipu, tiling.passes).total()
            };
            let expected = within.or_else(|| fewest_cycles(&ipu, &work, ipu.tile_bytes as u128));
            assert_eq!(tiling.tiles().iter().map(cycles).max(), expected, "{work:?}");
            assert_eq!(tiling.over_proportion, within.is_none());
            planned += 1;
        }
        assert!(planned > 200 && refused > 10, "{planned} planned, {refused} refused");
    }
}
