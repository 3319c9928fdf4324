//! The tiles of a scatter or gather, and whether they are legal.

use std::collections::HashSet;
use std::ops::Range;

use super::cover::{self, Block, Flaw};
use super::{GivenTile, Planner, Request, Tile, Tiling};
use crate::error::{Error, Result, fault, list};
use crate::program::Extent;

/// The axes of a [`Block`], as one of each is called.
const AXES: [&str; 4] = ["group", "slot", "column", "update"];

/// One tile of a scatter or gather.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TileRanges {
    /// The groups that it owns.
    pub groups: Range<usize>,
    /// The slots that it holds.
    pub slots: Range<usize>,
    /// The columns that it owns.
    pub columns: Range<usize>,
    /// The updates whose indices it sees.
    pub updates: Range<usize>,
}

impl TileRanges {
    pub(crate) fn numbered(self, number: usize) -> GivenTile {
        let TileRanges { groups, slots, columns, updates } = self;
        GivenTile { number, tile: Tile { groups, slots, columns, updates } }
    }
}

/// An exact cover of a step's extent.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    pub tiles: Vec<GivenTile>,
    pub passes: usize,
    /// The same tiles, if they form a grid.
    pub grid: Option<Tiling>,
}

impl Cut {
    /// Whether scatters that are both cut in this way can be joined.
    pub fn allows_joining(&self, other: &Cut) -> bool {
        let has_whole_updates = self.grid.as_ref().is_some_and(|grid| grid.parts().updates == 1);
        has_whole_updates && self.tiles == other.tiles
    }

    pub fn of_grid(grid: Tiling) -> Cut {
        let tiles = grid.tiles().into_iter().enumerate().map(|(number, tile)| GivenTile { number, tile });
        Cut { tiles: tiles.collect(), passes: grid.passes, grid: Some(grid) }
    }

    /// Reports every fault of the tiles of a step that is itself sound.
    pub fn verified(
        tiles: Vec<GivenTile>,
        extent: Extent,
        request: &Request,
        planner: &Planner,
    ) -> Result<Cut> {
        if let Err(error) = verify_ranges(&tiles, extent) {
            return Err(error.and(verify_cover(&tiles, extent)));
        }
        let ((), passes) = Error::both(verify_cover(&tiles, extent), planner.admit(request, &tiles))?;
        let grid = as_grid(&tiles, extent).map(|grid| Tiling { passes, ..grid });
        Ok(Cut { tiles, passes, grid })
    }
}

/// The faults that can be told without the step.
pub(crate) fn verify_alone(tiles: &[GivenTile], extent: Extent) -> Result<()> {
    Error::both(verify_ranges(tiles, extent), verify_cover(tiles, extent)).map(drop)
}

pub(crate) fn block_of(tile: &Tile) -> Block {
    [tile.groups.clone(), tile.slots.clone(), tile.columns.clone(), tile.updates.clone()]
}

pub(crate) fn whole(extent: Extent) -> Block {
    [0..extent.groups, 0..extent.slots, 0..extent.columns, 0..extent.updates]
}

fn verify_ranges(tiles: &[GivenTile], extent: Extent) -> Result<()> {
    let mut faults = Vec::new();
    for (position, GivenTile { number, tile }) in tiles.iter().enumerate() {
        for ((range, all), axis) in block_of(tile).into_iter().zip(whole(extent)).zip(AXES) {
            let problem = match (range.start > range.end, range.end > all.end) {
                (true, _) => "which end before they begin".to_owned(),
                (_, true) => format!("which lie outside the extent's [0, {})", all.end),
                _ => continue,
            };
            let error =
                fault!(Program, "tile {number} has the {axis}s [{}, {}), {problem}", range.start, range.end);
            faults.push(error.under(&*format!("{axis}s")).under(position));
        }
    }
    Error::gather(faults)
}

fn verify_cover(tiles: &[GivenTile], extent: Extent) -> Result<()> {
    const MOST_NEIGHBOURS: usize = 4;
    let blocks: Vec<Block> = tiles.iter().map(|given| block_of(&given.tile)).collect();
    let mut faults = Vec::new();
    for flaw in cover::flaws(&whole(extent), &blocks) {
        faults.push(match flaw {
            Flaw::Overlap { first, second } => {
                let point = first_point(&cover::intersection(&blocks[first], &blocks[second]));
                let pair = format!("tile {} and tile {}", tiles[first].number, tiles[second].number);
                fault!(Program, "{pair} overlap at {point}").under(second)
            }
            Flaw::Gap(gap) => {
                let beside = tiles
                    .iter()
                    .zip(&blocks)
                    .filter(|(_, block)| !cover::is_empty(block) && cover::touch(block, &gap));
                let numbers: Vec<usize> =
                    beside.map(|(given, _)| given.number).take(MOST_NEIGHBOURS).collect();
                let neighbours = match numbers[..] {
                    [] => String::new(),
                    [only] => format!(", beside tile {only}"),
                    _ => format!(", beside the tiles {}", list(numbers)),
                };
                fault!(Program, "the tiles leave a gap at {}{neighbours}", first_point(&gap))
            }
        });
    }
    let mut numbers = HashSet::new();
    for (position, given) in tiles.iter().enumerate() {
        if !numbers.insert(given.number) {
            faults.push(
                fault!(Program, "two tiles have the number {}", given.number).under("tile").under(position),
            );
        }
    }
    Error::gather(faults)
}

fn first_point(block: &Block) -> String {
    let coordinates: Vec<String> =
        AXES.iter().zip(block).map(|(axis, range)| format!("{axis} {}", range.start)).collect();
    coordinates.join(", ")
}

/// An exact cover is a grid if it has a tile for every combination of its cuts.
fn as_grid(tiles: &[GivenTile], extent: Extent) -> Option<Tiling> {
    let mut blocks: Vec<Block> = tiles.iter().map(|given| block_of(&given.tile)).collect();
    blocks.retain(|block| !cover::is_empty(block));
    let one_tile = Tiling::even(extent, Extent { groups: 1, slots: 1, columns: 1, updates: 1 }, 1);
    if blocks.is_empty() {
        // The extent has no point, but there may still be initial values to write.
        return Some(one_tile);
    }
    let cuts: [Vec<usize>; 4] = std::array::from_fn(|axis| cover::edges(&blocks, axis));
    let combinations = cuts.iter().try_fold(1usize, |count, cuts| count.checked_mul(cuts.len() - 1));
    let [groups, slots, columns, updates] = cuts.map(Into::into);
    (combinations == Some(blocks.len())).then_some(Tiling { groups, slots, columns, updates, ..one_tile })
}
