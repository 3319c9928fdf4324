//! Turns steps and their tiles into what a plan shows of them.

use std::ops::Range;

use super::cost::{Sharing, TileModel};
use super::given::GivenTile;
use super::real_updates::{busiest_workers, real_updates};
use super::{
    Cycles, Ipu, Order, PlannedStep, PlannedTarget, PlannedTile, Planner, Request, Tile, Tiling, Work, ipu,
};
use crate::error::Result;
use crate::machine;
use crate::program::Extent;

impl Planner {
    pub fn describe_target(&self) -> PlannedTarget {
        match &self.ipu {
            Some(ipu) => PlannedTarget {
                name: ipu.name.clone(),
                tiles: ipu.tiles,
                tile_bytes: ipu.tile_bytes,
                clock_hz: Some(ipu.clock_hz),
            },
            None => PlannedTarget {
                name: "host".into(),
                tiles: self.forced_tiles.unwrap_or(self.workers.threads()),
                tile_bytes: machine::core_cache(),
                clock_hz: None,
            },
        }
    }

    /// The step without its back end and nodes, which are the caller's to fill in.
    pub fn describe(&self, request: &Request, tiling: Option<&Tiling>) -> Result<PlannedStep> {
        let output_bytes = request.step.outputs.iter().map(|(_, storage)| storage.bytes()).sum();
        let mut step = PlannedStep {
            kind: request.step.kind.name().into(),
            output_bytes: narrow(output_bytes),
            indices: request.step.kind.indices().map(|indices| indices.count),
            passes: 1,
            ..PlannedStep::default()
        };
        match (Work::of(request, self.order), tiling, &self.ipu) {
            (Some(work), Some(tiling), _) => {
                step.split = Some(tiling.parts().into());
                step.passes = tiling.passes;
                step.strategy = Some(tiling.strategy.name().into());
                step.reason = Some(tiling.strategy.reason().into());
                step.routing = (!work.gathers()).then(|| tiling.routing.to_string());
                self.describe_tiles(&mut step, request, &work, &tiling.tiles())?;
            }
            (_, _, Some(ipu)) => step.worst_tile_bytes = ipu::spread_bytes(ipu, request) as u64,
            (_, _, None) => {}
        }
        Ok(step)
    }

    /// As [`Planner::describe`], for a scatter or gather whose tiles are given, and may form a `grid`.
    pub fn describe_given(
        &self,
        request: &Request,
        tiles: &[GivenTile],
        passes: usize,
        grid: Option<&Tiling>,
    ) -> Result<PlannedStep> {
        let split = grid.map(|grid| grid.parts().into());
        let mut step = PlannedStep { split, passes, ..self.describe(request, None)? };
        if let Some(work) = Work::of(request, self.order) {
            let ranges: Vec<Tile> = tiles.iter().map(|given| given.tile.clone()).collect();
            self.describe_tiles(&mut step, request, &work, &ranges)?;
        }
        for (described, given) in step.tiles.iter_mut().zip(tiles) {
            described.tile = given.number;
        }
        Ok(step)
    }

    /// The cycles of a step on its own plan. `None` if it has no plan within its proportion of memory.
    pub fn cycles(&self, request: &Request) -> Option<u64> {
        let tiling = self.plan(request).ok()?;
        if tiling.as_ref().is_some_and(|tiling| tiling.over_proportion) {
            return None;
        }
        Some(self.describe(request, tiling.as_ref()).ok()?.estimated_cycles)
    }

    fn describe_tiles(
        &self,
        step: &mut PlannedStep,
        request: &Request,
        work: &Work,
        tiles: &[Tile],
    ) -> Result<()> {
        let real = request.step.kind.as_scatter().zip(request.indices);
        let real_counts =
            real.map(|(scatter, indices)| real_updates(&scatter.indexing, tiles, indices)).transpose()?;
        for (number, tile) in tiles.iter().enumerate() {
            let state = work.bytes_of_state(tile.size());
            step.tiles.push(PlannedTile {
                tile: number,
                groups: ends(&tile.groups),
                slots: ends(&tile.slots),
                columns: ends(&tile.columns),
                updates: ends(&tile.updates),
                bytes: narrow(work.bytes_of_output(tile.size()).saturating_add(state)),
                temporary_bytes: narrow(state),
                real_updates: real_counts.as_ref().map(|counts| counts[number]),
            });
        }
        if let Some(ipu) = &self.ipu {
            let hits = real
                .map(|(scatter, indices)| busiest_workers(&scatter.indexing, tiles, indices, ipu.workers));
            apply_model(step, ipu, work, tiles, hits.transpose()?);
            step.tiled_cycles = self.tiled_cycles(ipu, request, work);
        }
        step.extent = Some(work.extent.into());
        step.estimated_cycles = step.cycles.total();
        step.worst_tile_bytes = step.tiles.iter().map(|tile| tile.bytes).max().unwrap_or(0);
        Ok(())
    }

    /// What the best plan under the order `tiled` would take, if this order forbids a split that `tiled` allows.
    fn tiled_cycles(&self, ipu: &Ipu, request: &Request, work: &Work) -> Option<u64> {
        let tiled = Work::of(request, Order::Tiled).filter(|tiled| tiled != work)?;
        let tiling = self.searched.get_or(tiled.clone(), |work| ipu::plan(ipu, work)).ok()?;
        let tiles = tiling.tiles();
        Some(TileModel::new(ipu, &tiled, &tiles[0], Sharing::of(tiles.iter())).cycles(tiling.passes).total())
    }
}

/// Gives the step an IPU's memory and cycles. `hits` are the real indices of each tile's busiest worker.
fn apply_model(step: &mut PlannedStep, ipu: &Ipu, work: &Work, tiles: &[Tile], hits: Option<Vec<usize>>) {
    let passes = step.passes;
    let sharing = Sharing::of(tiles.iter());
    let model = |tile: &Tile| TileModel::new(ipu, work, tile, sharing);
    for (described, tile) in step.tiles.iter_mut().zip(tiles) {
        described.bytes = model(tile).bytes(passes) as u64;
        described.temporary_bytes = model(tile).temporary_bytes(passes) as u64;
    }
    // All tiles take part in one exchange, which lasts as long as the largest of them needs.
    let largest = tiles.iter().rev().max_by(|one, other| volume(one).total_cmp(&volume(other)));
    let merge = largest.map_or(0, |tile| model(tile).cycles(passes).merge);
    step.cycles = Cycles { merge, ..slowest(tiles.iter().map(|tile| model(tile).cycles(passes))) };
    step.real_cycles = hits.map(|hits| {
        let cycles = tiles.iter().zip(hits).map(|(tile, hits)| model(tile).cycles_with(passes, hits));
        Cycles { merge, ..slowest(cycles) }
    });
}

fn volume(tile: &Tile) -> f64 {
    let Extent { groups, slots, columns, updates } = tile.size();
    [groups, slots, columns, updates].into_iter().map(|size| size as f64).product()
}

/// Of the tile that comes last to the merge.
fn slowest(cycles: impl Iterator<Item = Cycles>) -> Cycles {
    cycles.max_by_key(|cycles| cycles.exchange.saturating_add(cycles.compute)).unwrap_or_default()
}

fn narrow(number: u128) -> u64 {
    number.try_into().unwrap_or(u64::MAX)
}

fn ends(range: &Range<usize>) -> [usize; 2] {
    [range.start, range.end]
}
