//! Tiles that a program file gives, where a planner would have chosen them.

use std::collections::HashSet;
use std::ops::Range;

use super::cost::{Sharing, TileModel, share};
use super::{Ipu, Order, Planner, Request, Target, Tile, Tiling, Work, ipu};
use crate::error::{Error, Result, ensure, fault};
use crate::program::{Record, Reduction, StepKind};

/// A tile and its number.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GivenTile {
    pub number: usize,
    pub tile: Tile,
}

impl Sharing {
    /// Where the tiles form no grid, each distinct start counts as a part.
    pub fn of<'t>(tiles: impl Iterator<Item = &'t Tile> + Clone) -> Sharing {
        let parts = |range_of: fn(&Tile) -> &Range<usize>| {
            let ranges = tiles.clone().map(range_of).filter(|range| !range.is_empty());
            ranges.map(|range| range.start).collect::<HashSet<usize>>().len().max(1)
        };
        Sharing { slots: parts(|tile| &tile.slots), updates: parts(|tile| &tile.updates) }
    }
}

impl Planner {
    /// With the number of tiles that it plans for.
    pub fn target(&self) -> Result<Target> {
        self.ipu.clone().map_or(Ok(Target::host()), Target::custom)
    }

    /// On an IPU, a gather must be a step of its own.
    pub fn check_unfused(&self, request: &Request) -> Result<()> {
        let Some(Ipu { name, .. }) = &self.ipu else { return Ok(()) };
        ensure!(
            !request.step.kind.fuses_a_gather(),
            Program,
            "it reads `rows` by an index, which no tile of {name} can do; give those rows a `gather` step of their own"
        );
        Ok(())
    }

    /// Checks tiles that lie within their step against the order and the target. Gives the fewest passes
    /// with which they fit. Each fault lies under its tile's position.
    pub fn admit(&self, request: &Request, tiles: &[GivenTile]) -> Result<usize> {
        let Some(work) = Work::of(request, self.order) else { return Ok(1) };
        let splits = check_splits(request, &work, tiles, self.order);
        let passes = self.ipu.as_ref().map_or(Ok(1), |ipu| fewest_passes(ipu, &work, tiles));
        Error::both(splits, passes).map(|((), passes)| passes)
    }

    /// Whether the IPU has these tiles, and each has room for its outputs and its share of the inputs. Version 1
    /// of the program format asked little more.
    pub fn has_room_for_outputs(&self, request: &Request, tiles: &[GivenTile]) -> bool {
        let Some(ipu) = &self.ipu else { return true };
        let Some(work) = Work::of(request, self.order) else {
            return ipu::check_spread(ipu, request).is_ok();
        };
        let bytes = |tile: &Tile| work.bytes_of_output(tile.size()) as f64 + share(ipu, work.input_bytes);
        tiles.iter().all(|given| given.number < ipu.tiles && bytes(&given.tile) <= ipu.tile_bytes as f64)
    }
}

/// Of each kind of split that is forbidden, the first is reported.
fn check_splits(request: &Request, work: &Work, tiles: &[GivenTile], order: Order) -> Result<()> {
    let extent = work.extent;
    let sections = Tiling::even_cuts(extent.updates, work.sections, 1);
    for (position, GivenTile { number, tile }) in tiles.iter().enumerate() {
        if tile.groups.is_empty()
            || tile.slots.is_empty()
            || tile.columns.is_empty()
            || tile.updates.is_empty()
        {
            continue;
        }
        let is_section = sections.windows(2).any(|ends| tile.updates == (ends[0]..ends[1]));
        if !work.may_split_updates && tile.updates.len() < extent.updates && !is_section {
            let range = format!("[{}, {}) of {}", tile.updates.start, tile.updates.end, extent.updates);
            let error = fault!(
                Program,
                "tile {number} splits the updates, taking {range}, which {}",
                why_not(request, order)
            );
            return Err(error.under("updates").under(position));
        }
    }
    Ok(())
}

fn why_not(request: &Request, order: Order) -> &'static str {
    match &request.step.kind {
        StepKind::Scatter(scatter) if scatter.reduction == Reduction::None => {
            "no order allows for the reduction `none`"
        }
        StepKind::Scatter(scatter) if scatter.record == Record::Trail => "no order allows with a trail",
        _ if order == Order::Exact => {
            "the order `exact` forbids, since it would round differently; the order `tiled` allows it"
        }
        _ => {
            "the order `accurate` allows only at the ends of its sections; the order `tiled` allows it anywhere"
        }
    }
}

/// As the planner does, it keeps to the proportion of memory if it can.
fn fewest_passes(ipu: &Ipu, work: &Work, tiles: &[GivenTile]) -> Result<usize> {
    let sharing = Sharing::of(tiles.iter().map(|given| &given.tile));
    let within = |allowed: f64| {
        let passes = tiles.iter().enumerate().map(|(position, given)| {
            let model = TileModel::new(ipu, work, &given.tile, sharing);
            passes_of(ipu, &model, given.number, allowed).map_err(|error| error.under(position))
        });
        Error::collect(passes).map(|passes| passes.into_iter().max().unwrap_or(1))
    };
    within(ipu::temporaries_allowed(ipu, work)).or_else(|_| within(ipu.tile_bytes as f64))
}

fn passes_of(ipu: &Ipu, tile: &TileModel, number: usize, allowed: f64) -> Result<usize> {
    let Ipu { name, tiles, tile_bytes, .. } = ipu;
    ensure!(number < *tiles, Program, "there is no tile {number}: {name} has {tiles}");
    tile.passes_within(allowed).ok_or_else(|| {
        let needed = tile.bytes(tile.most_passes());
        fault!(
            TileMemory,
            "tile {number} needs {needed} bytes, even with one update at a time, and {name} has {tile_bytes}"
        )
    })
}
