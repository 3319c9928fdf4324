//! Turns steps and their tiles into what a plan shows of them.

use std::ops::Range;

use super::cost::{TileModel, narrow};
use super::given::{GivenTile, count_runs};
use super::real_updates::real_updates;
use super::{Cycles, PlannedStep, PlannedTarget, PlannedTile, Planner, Request, Tile, Tiling, Work, ipu};
use crate::error::Result;
use crate::machine;
use crate::program::StepKind;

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
                step.routing = (!work.gathers).then(|| tiling.routing.to_string());
                self.describe_tiles(&mut step, request, &work, &tiling.tiles(), tiling.parts().updates)?;
            }
            (_, _, Some(ipu)) => step.worst_tile_bytes = narrow(ipu::spread_bytes(ipu, request)),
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
            self.describe_tiles(&mut step, request, &work, &ranges, count_runs(tiles))?;
        }
        for (described, given) in step.tiles.iter_mut().zip(tiles) {
            described.tile = given.number;
        }
        Ok(step)
    }

    /// The updates are cut into `runs` parts.
    fn describe_tiles(
        &self,
        step: &mut PlannedStep,
        request: &Request,
        work: &Work,
        tiles: &[Tile],
        runs: usize,
    ) -> Result<()> {
        let real_counts = match (&request.step.kind, request.indices) {
            (StepKind::Scatter(scatter), Some(indices)) => {
                Some(real_updates(&scatter.indexing, tiles, indices)?)
            }
            _ => None,
        };
        for (number, tile) in tiles.iter().enumerate() {
            let model = TileModel { work, size: tile.size(), runs };
            let real_updates = real_counts.as_ref().map(|counts| counts[number]);
            let mut resident = model.owned_bytes();
            // On the host, a tile reads its updates where they lie.
            let mut temporary = model.fixed_bytes();
            if let Some(ipu) = &self.ipu {
                resident = ipu::resident_bytes(ipu, &model);
                temporary = model.temporary_bytes(step.passes);
                step.cycles = slower(step.cycles, model.cycles(ipu, step.passes));
                if let Some(count) = real_updates {
                    let cycles = model.cycles_with(ipu, step.passes, count as u128);
                    step.real_cycles = Some(slower(step.real_cycles.unwrap_or_default(), cycles));
                }
            }
            step.tiles.push(PlannedTile {
                tile: number,
                groups: ends(&tile.groups),
                slots: ends(&tile.slots),
                columns: ends(&tile.columns),
                updates: ends(&tile.updates),
                bytes: narrow(resident + temporary),
                temporary_bytes: narrow(temporary),
                real_updates,
            });
        }
        step.extent = Some(work.extent.into());
        step.estimated_cycles = step.cycles.total();
        step.worst_tile_bytes = step.tiles.iter().map(|tile| tile.bytes).max().unwrap_or(0);
        Ok(())
    }
}

fn slower(first: Cycles, second: Cycles) -> Cycles {
    if second.total() > first.total() { second } else { first }
}

fn ends(range: &Range<usize>) -> [usize; 2] {
    [range.start, range.end]
}
