//! Tiles that a program file gives, where a planner would have chosen them.

use super::cost::TileModel;
use super::{Ipu, Order, Planner, Request, Target, Tile, Tiling, Work, ipu};
use crate::error::{Error, Result, ensure, fault};
use crate::program::{Record, Reduction, StepKind};

/// A tile and its number.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GivenTile {
    pub number: usize,
    pub tile: Tile,
}

/// Into how many runs the tiles cut the updates.
pub(super) fn count_runs(tiles: &[GivenTile]) -> usize {
    let ranges = tiles.iter().map(|given| &given.tile.updates).filter(|updates| !updates.is_empty());
    let starts: std::collections::HashSet<usize> = ranges.map(|updates| updates.start).collect();
    starts.len().max(1)
}

impl Planner {
    /// With the number of tiles that it plans for.
    pub fn target(&self) -> Result<Target> {
        self.ipu.clone().map_or(Ok(Target::host()), Target::custom)
    }

    /// Checks tiles that lie within their step against the order and the target. Gives the fewest passes
    /// with which they fit. Each fault lies under its tile's position.
    pub fn admit(&self, request: &Request, tiles: &[GivenTile]) -> Result<usize> {
        let Some(work) = Work::of(request, self.order) else { return Ok(1) };
        let splits = check_splits(request, &work, tiles, self.order);
        let passes = self.ipu.as_ref().map_or(Ok(1), |ipu| fewest_passes(ipu, &work, tiles));
        Error::both(splits, passes).map(|((), passes)| passes)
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
        if work.gathers && tile.slots.len() < extent.slots {
            let error = fault!(
                Program,
                "tile {number} splits the slots, but each tile of a gather must see all {}",
                extent.slots
            );
            return Err(error.under("slots").under(position));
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
    let runs = count_runs(tiles);
    let within = |allowed: u128| {
        let passes = tiles.iter().enumerate().map(|(position, given)| {
            let model = TileModel { work, size: given.tile.size(), runs };
            passes_of(ipu, &model, given.number, allowed).map_err(|error| error.under(position))
        });
        Error::collect(passes).map(|passes| passes.into_iter().max().unwrap_or(1))
    };
    within(ipu::temporaries_allowed(ipu, work)).or_else(|_| within(ipu.tile_bytes as u128))
}

fn passes_of(ipu: &Ipu, tile: &TileModel, number: usize, allowed: u128) -> Result<usize> {
    let Ipu { name, tiles, tile_bytes, .. } = ipu;
    ensure!(number < *tiles, Program, "there is no tile {number}: {name} has {tiles}");
    let resident = ipu::resident_bytes(ipu, tile);
    let free = (*tile_bytes as u128).checked_sub(resident);
    free.and_then(|free| tile.passes_within(allowed.min(free))).ok_or_else(|| {
        let needed = resident + tile.temporary_bytes(tile.size.updates.max(1));
        fault!(
            TileMemory,
            "tile {number} needs {needed} bytes, even with one update at a time, and {name} has {tile_bytes}"
        )
    })
}
