//! Plans for an IPU: of the splits that fit tile memory, the one whose worst tile takes the fewest cycles.

use super::cost::{TileModel, WORD_BYTES};
use super::{Ipu, Request, Tiling, Work};
use crate::error::{Error, Result, fault};
use crate::program::Extent;

/// A tensor is not spread thinner than this.
const LEAST_SHARE: u128 = 128;

pub(super) fn plan(ipu: &Ipu, work: &Work) -> Result<Tiling> {
    let proportion = work.memory_proportion.map_or(ipu.available_memory_proportion, f64::from_bits);
    let allowed = (proportion * ipu.tile_bytes as f64) as u128;
    let within_proportion = search(ipu, work, allowed);
    let (parts, passes) = within_proportion
        .or_else(|| search(ipu, work, ipu.tile_bytes as u128))
        .ok_or_else(|| too_large(ipu, work))?;
    let tiling = Tiling::even(work.extent, parts, work.grain(WORD_BYTES));
    Ok(Tiling { passes, over_proportion: within_proportion.is_none(), ..tiling })
}

/// More parts of the slots never cost a tile more cycles or memory, so only the most are tried.
fn search(ipu: &Ipu, work: &Work, allowed: u128) -> Option<(Extent, usize)> {
    let rate = |mut parts: Extent| {
        let tile = worst_tile(work, parts);
        let passes = tile
            .passes_within(allowed.min((ipu.tile_bytes as u128).checked_sub(resident_bytes(ipu, &tile))?))?;
        // Fewer parts of the same size do as well.
        parts.slots = work.extent.slots.div_ceil(tile.size.slots.max(1)).max(1);
        let tiles = parts.groups * parts.slots * parts.columns * parts.updates;
        Some(((tile.cycles(ipu, passes).total(), tiles), parts, passes))
    };
    let rated = work.splits(work.grain(WORD_BYTES), ipu.tiles).filter_map(rate);
    rated.min_by_key(|(score, ..)| *score).map(|(_, parts, passes)| (parts, passes))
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
pub(super) fn share(ipu: &Ipu, bytes: u128) -> u128 {
    bytes.div_ceil(ipu.tiles as u128).max(LEAST_SHARE.min(bytes))
}

/// Each tensor of a step that is not cut by a plan, with its bytes.
pub(super) fn tensors(request: &Request) -> Vec<(String, u128)> {
    let inputs =
        request.step.kind.inputs().into_iter().filter(|&input| Some(input) != request.step.kind.base());
    let inputs: indexmap::IndexSet<_> = inputs.collect();
    let inputs = inputs
        .into_iter()
        .enumerate()
        .map(|(at, input)| (format!("input {at}"), request.registers[input.0].bytes()));
    inputs
        .chain(
            request
                .step
                .outputs
                .iter()
                .enumerate()
                .map(|(at, output)| (format!("output {at}"), output.1.bytes())),
        )
        .collect()
}

pub(super) fn check_spread(ipu: &Ipu, request: &Request) -> Result<()> {
    let tensors = tensors(request);
    let needed: u128 = tensors.iter().map(|(_, bytes)| share(ipu, *bytes)).sum();
    match tensors.into_iter().max_by_key(|(_, bytes)| *bytes) {
        Some((name, bytes)) if needed > ipu.tile_bytes as u128 => {
            Err(no_room(ipu, request.step.kind.name(), needed, &name, bytes))
        }
        _ => Ok(()),
    }
}

fn too_large(ipu: &Ipu, work: &Work) -> Error {
    let least = |parts: Extent| {
        let tile = worst_tile(work, parts);
        resident_bytes(ipu, &tile) + tile.temporary_bytes(tile.size.updates.max(1))
    };
    let needed = work.splits(work.grain(WORD_BYTES), ipu.tiles).map(least).min().unwrap_or_default();
    let output = TileModel { work, size: work.extent, runs: 1 }.owned_bytes();
    let inputs = if work.gathers { "the data and indices" } else { "the updates and indices" };
    let (name, bytes) =
        if output >= work.spread_bytes { ("the output", output) } else { (inputs, work.spread_bytes) };
    no_room(ipu, if work.gathers { "gather" } else { "scatter" }, needed, name, bytes)
}

fn no_room(ipu: &Ipu, step: &str, needed: u128, tensor: &str, bytes: u128) -> Error {
    let available = ipu.tile_bytes;
    let target = &ipu.name;
    let tiles = (needed * ipu.tiles as u128).div_ceil(available as u128);
    fault!(TileMemory, "its {step} step needs {needed} bytes on a tile, and {target} has {available}; most is for {tensor}, {bytes} bytes in all")
        .with_help(format!("use smaller tensors or a narrower dtype, or at least {tiles} tiles instead of {}", ipu.tiles))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::IndexLayout;

    fn random_work(random: &mut fastrand::Rng) -> Work {
        let gathers = random.u8(..4) == 0;
        let element_bytes = 1 << random.u8(..4);
        Work {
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
            may_split_updates: gathers || random.bool(),
            spread_bytes: random.u128(..5000),
            memory_proportion: Some((0.02 + 0.98 * random.f64()).to_bits()),
        }
    }

    /// Tries every count of parts in every dimension, and every number of passes.
    fn fewest_cycles(ipu: &Ipu, work: &Work, allowed: u128) -> Option<u64> {
        let most = work.finest(work.grain(WORD_BYTES));
        let counts = || 1..=ipu.tiles;
        let all = counts().flat_map(|g| {
            counts().flat_map(move |s| counts().flat_map(move |c| counts().map(move |u| [g, s, c, u])))
        });
        let valid = all.filter(|&[g, s, c, u]| {
            g * s * c * u <= ipu.tiles
                && g <= most.groups
                && s <= most.slots
                && c <= most.columns
                && u <= most.updates
        });
        let rate = |[groups, slots, columns, updates]: [usize; 4]| {
            let tile = worst_tile(work, Extent { groups, slots, columns, updates });
            let fits = |&passes: &usize| {
                let temporaries = tile.temporary_bytes(passes);
                temporaries <= allowed && temporaries + resident_bytes(ipu, &tile) <= ipu.tile_bytes as u128
            };
            (1..=work.extent.updates.max(1)).filter(fits).map(|passes| tile.cycles(ipu, passes).total()).min()
        };
        valid.filter_map(rate).min()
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
