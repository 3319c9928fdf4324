//! Plans for an IPU: of the splits that fit tile memory, the one whose worst tile takes the fewest cycles.

use indexmap::IndexSet;

use super::cost::{Sharing, TileModel, grain, share};
use super::{Ipu, Request, Tile, Tiling, Work};
use crate::error::{Error, Result, fault};
use crate::program::Extent;

pub(super) fn plan(ipu: &Ipu, work: &Work) -> Result<Tiling> {
    let within_proportion = search(ipu, work, temporaries_allowed(ipu, work));
    let best = within_proportion.or_else(|| search(ipu, work, ipu.tile_bytes as f64));
    let best = best.ok_or_else(|| too_large(ipu, work))?;
    let tiling = Tiling::even(work.extent, best.parts, grain(work));
    Ok(Tiling { passes: best.passes, over_proportion: within_proportion.is_none(), ..tiling })
}

/// The bytes of a tile that its temporaries should keep to.
pub(super) fn temporaries_allowed(ipu: &Ipu, work: &Work) -> f64 {
    let proportion = work.memory_proportion.map_or(ipu.available_memory_proportion, f64::from_bits);
    (proportion * ipu.tile_bytes as f64).floor()
}

/// A split that fits.
#[derive(Clone, Copy)]
struct Candidate {
    parts: Extent,
    passes: usize,
    cycles: u64,
}

impl Candidate {
    fn tiles(&self) -> usize {
        self.parts.groups * self.parts.slots * self.parts.columns * self.parts.updates
    }
}

fn search(ipu: &Ipu, work: &Work, allowed: f64) -> Option<Candidate> {
    let mut best: Option<Candidate> = None;
    Splits::new(ipu, work).for_each(|parts| {
        let tile = largest_tile(ipu, work, parts);
        let to_beat = best.map_or(u64::MAX, |best| best.cycles);
        if tile.least_cycles() > to_beat {
            return Next::OtherBlock;
        }
        // More passes are never faster than one, and finding how many fit costs more than this estimate.
        if tile.cycles(1).total() <= to_beat
            && let Some(passes) = tile.passes_within(allowed)
        {
            let candidate = Candidate { parts, passes, cycles: tile.cycles(passes).total() };
            best = best.into_iter().chain([candidate]).min_by_key(|each| (each.cycles, each.tiles()));
        }
        Next::FewerRuns
    });
    best
}

/// The numbers of parts that are worth trying in each dimension, in rising order.
struct Splits {
    parts: Extent<Vec<usize>>,
    tiles: usize,
}

/// Where a search goes on.
#[derive(PartialEq)]
enum Next {
    /// With the same blocks of the table, and fewer parts of the updates.
    FewerRuns,
    OtherBlock,
}

impl Splits {
    fn new(ipu: &Ipu, work: &Work) -> Splits {
        let Extent { groups, slots, columns, updates } = work.extent;
        // Of the numbers of parts that give the same largest part, the least does as well as any.
        let useful = |size: usize, most: usize| -> Vec<usize> {
            let is_useful = |&parts: &usize| parts == 1 || size.div_ceil(parts) < size.div_ceil(parts - 1);
            (1..=most.clamp(1, ipu.tiles)).filter(is_useful).collect()
        };
        let grains = columns.div_ceil(grain(work));
        let parts = Extent {
            groups: useful(groups, groups),
            // As in PopLibs: a tile of a single slot costs more code than it saves memory.
            slots: useful(slots, slots.div_ceil(2)),
            columns: useful(grains, grains),
            updates: useful(updates, if work.may_split_updates { updates } else { 1 }),
        };
        Splits { parts, tiles: ipu.tiles }
    }

    fn for_each(&self, mut visit: impl FnMut(Extent) -> Next) {
        for &groups in up_to(&self.parts.groups, self.tiles).iter().rev() {
            for &columns in up_to(&self.parts.columns, self.tiles / groups).iter().rev() {
                let left = self.tiles / groups / columns;
                for &slots in up_to(&self.parts.slots, left) {
                    for &updates in up_to(&self.parts.updates, left / slots).iter().rev() {
                        if visit(Extent { groups, slots, columns, updates }) == Next::OtherBlock {
                            break;
                        }
                    }
                }
            }
        }
    }
}

fn up_to(rising: &[usize], most: usize) -> &[usize] {
    &rising[..rising.partition_point(|&parts| parts <= most)]
}

/// The first tile of an even grid.
fn largest_tile<'a>(ipu: &'a Ipu, work: &'a Work, parts: Extent) -> TileModel<'a> {
    let Extent { groups, slots, columns, updates } = work.extent;
    let grain = grain(work);
    let tile = Tile {
        groups: 0..groups.div_ceil(parts.groups),
        slots: 0..slots.div_ceil(parts.slots),
        columns: 0..(columns.div_ceil(grain).div_ceil(parts.columns) * grain).min(columns),
        updates: 0..updates.div_ceil(parts.updates),
    };
    TileModel::new(ipu, work, &tile, Sharing { slots: parts.slots, updates: parts.updates })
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
pub(super) fn spread_bytes(ipu: &Ipu, request: &Request) -> f64 {
    held_tensors(request).iter().map(|tensor| share(ipu, tensor.bytes)).sum()
}

pub(super) fn check_spread(ipu: &Ipu, request: &Request) -> Result<()> {
    let needed = spread_bytes(ipu, request);
    if needed <= ipu.tile_bytes as f64 {
        return Ok(());
    }
    match held_tensors(request).into_iter().max_by_key(|tensor| tensor.bytes) {
        Some(largest) => Err(no_room(ipu, request.step.kind.name(), needed, largest)),
        None => Ok(()),
    }
}

fn too_large(ipu: &Ipu, work: &Work) -> Error {
    let mut needed = f64::INFINITY;
    Splits::new(ipu, work).for_each(|parts| {
        let tile = largest_tile(ipu, work, parts);
        needed = needed.min(tile.bytes(tile.most_passes()));
        Next::FewerRuns
    });
    let output_bytes = work.bytes_of_output(work.extent);
    let largest = if output_bytes >= work.input_bytes {
        Held { name: "the output".into(), bytes: output_bytes }
    } else if work.gathers() {
        Held { name: "the data and indices".into(), bytes: work.input_bytes }
    } else {
        Held { name: "the updates and indices".into(), bytes: work.input_bytes }
    };
    no_room(ipu, if work.gathers() { "gather" } else { "scatter" }, needed, largest)
}

fn no_room(ipu: &Ipu, step: &str, needed: f64, largest: Held) -> Error {
    let Ipu { name: target, tiles, tile_bytes, .. } = ipu;
    let Held { name, bytes } = largest;
    let enough = (needed * *tiles as f64 / *tile_bytes as f64).ceil();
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
    use crate::program::{IndexLayout, Reduction};

    fn random_work(random: &mut fastrand::Rng) -> Work {
        let reduction =
            [None, Some(Reduction::Sum), Some(Reduction::Max), Some(Reduction::None)][random.usize(..4)];
        let element_bytes = 1 << random.u8(..4);
        Work {
            sections: 1,
            extent: Extent {
                groups: random.usize(1..5),
                slots: random.usize(..40),
                columns: random.usize(..30),
                updates: random.usize(..300),
            },
            layout: [IndexLayout::Shared, IndexLayout::PerRow, IndexLayout::PerElement][random.usize(..3)],
            reduction,
            element_bytes,
            output_bytes: element_bytes,
            accumulator_bytes: 0,
            counts: reduction.is_some() && random.bool(),
            computes_updates: false,
            may_split_updates: reduction.is_none() || random.bool(),
            input_bytes: random.u128(..5000),
            memory_proportion: Some((0.02 + 0.98 * random.f64()).to_bits()),
        }
    }

    /// Tries every split that PopLibs would, each with the fewest passes that fit.
    fn fewest_cycles(ipu: &Ipu, work: &Work, allowed: f64) -> Option<u64> {
        let cycles = |parts: Extent| {
            let tile = largest_tile(ipu, work, parts);
            let fits = |&passes: &usize| {
                tile.temporary_bytes(passes) <= allowed && tile.bytes(passes) <= ipu.tile_bytes as f64
            };
            (1..=tile.most_passes()).find(fits).map(|passes| tile.cycles(passes).total())
        };
        every_split(work, ipu.tiles).into_iter().filter_map(cycles).min()
    }

    /// From every length that a part can have, and so without the planner's own list.
    fn every_split(work: &Work, tiles: usize) -> Vec<Extent> {
        let counts = |size: usize, most: usize| -> IndexSet<usize> {
            let counts = (1..=size).map(|len| size.div_ceil(len)).filter(|&parts| parts <= most);
            counts.chain([1]).collect()
        };
        let extent = work.extent;
        let mut splits = Vec::new();
        for groups in counts(extent.groups, tiles) {
            for slots in counts(extent.slots, extent.slots.div_ceil(2).min(tiles / groups)) {
                for columns in counts(extent.columns.div_ceil(grain(work)), tiles / groups / slots) {
                    let left = if work.may_split_updates { tiles / groups / slots / columns } else { 1 };
                    for updates in counts(extent.updates, left) {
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
            let ipu = Ipu { tiles: random.usize(1..=24), tile_bytes: random.usize(200..8000), ..Ipu::mk2() };
            let work = random_work(&mut random);
            let within = fewest_cycles(&ipu, &work, temporaries_allowed(&ipu, &work));
            let expected = within.or_else(|| fewest_cycles(&ipu, &work, ipu.tile_bytes as f64));
            let Ok(tiling) = plan(&ipu, &work) else {
                assert_eq!(expected, None, "{work:?}");
                refused += 1;
                continue;
            };
            let tiles = tiling.tiles();
            let first = TileModel::new(&ipu, &work, &tiles[0], Sharing::of(tiles.iter()));
            let found = first.cycles(tiling.passes).total();
            assert_eq!(Some(found), expected, "{work:?}");
            assert_eq!(tiling.over_proportion, within.is_none());
            planned += 1;
        }
        assert!(planned > 200 && refused > 10, "{planned} planned, {refused} refused");
    }
}
