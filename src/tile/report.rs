//! A plan as users see it.

use serde::Serialize;

use super::cost::TileModel;
use super::{Planner, Request, Tiling, Work, ipu};
use crate::error::Result;
use crate::machine;
use crate::program::{Indexing, StepKind};
use crate::tensor::Tensor;

/// The rewrites made, the lowered steps, and their tiles. It displays as a summary.
///
/// Cycle counts come from a model, and were never measured on an IPU.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// What the plan is for.
    pub target: PlannedTarget,
    /// In the order in which they were made.
    pub rewrites: Vec<Rewrite>,
    /// In the order in which they run.
    pub steps: Vec<PlannedStep>,
    /// Anything that a reader should know, one line each.
    pub warnings: Vec<String>,
}

/// The target of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlannedTarget {
    /// `host`, or the IPU's name.
    pub name: String,
    /// On the host, the threads or the forced number of tiles.
    pub tiles: usize,
    /// On the host, a core's cache.
    pub tile_bytes: usize,
    /// An IPU's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_hz: Option<f64>,
}

/// A rule of the optimiser that fired.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rewrite {
    /// Such as `expand-to-vector-index`.
    pub rule: String,
    /// The nodes that it concerned.
    pub nodes: Vec<String>,
}

/// One lowered step.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// Such as `scatter`, `gather` or `elementwise`.
    pub kind: String,
    /// `cpu`, `reference` or `gpu`.
    pub backend: String,
    /// The nodes that it computes.
    pub nodes: Vec<String>,
    /// The bytes of the tensors that it stores.
    pub output_bytes: u64,
    /// The sizes of a scatter or gather.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extent: Option<PlannedExtent>,
    /// Into how many parts each of those is cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<PlannedExtent>,
    /// How many indices it reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub indices: Option<usize>,
    /// In how many serial pieces each tile takes its updates.
    pub passes: usize,
    /// The memory of the fullest tile.
    pub worst_tile_bytes: u64,
    /// The slowest tile's cycles in all. 0 on the host, and for a step that is not cut.
    pub estimated_cycles: u64,
    /// The same by phase.
    pub cycles: Cycles,
    /// Empty unless it is a scatter or gather.
    pub tiles: Vec<PlannedTile>,
}

/// A number for each dimension of the lowered form.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlannedExtent {
    /// Independent problems.
    pub groups: usize,
    /// What indices range over.
    pub slots: usize,
    /// The width of a row.
    pub columns: usize,
    /// The rows that are scattered or gathered.
    pub updates: usize,
}

/// Estimated cycles by phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Cycles {
    /// Receiving indices and updates.
    pub exchange: u64,
    /// Folding them.
    pub compute: u64,
    /// Combining the runs of split updates.
    pub merge: u64,
}

/// One tile. Its ranges are half-open.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlannedTile {
    /// Its number.
    pub tile: usize,
    /// The groups that it owns.
    pub groups: [usize; 2],
    /// The slots that it owns, or in a gather sees.
    pub slots: [usize; 2],
    /// The columns that it owns.
    pub columns: [usize; 2],
    /// The updates that it sees, or in a gather owns.
    pub updates: [usize; 2],
    /// Its share of the step's tensors, plus its temporaries.
    pub bytes: u64,
    /// Received indices and updates, and partial results.
    pub temporary_bytes: u64,
    /// How many of the real indices fall to it, if they were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_updates: Option<usize>,
}

impl Cycles {
    pub(crate) fn total(self) -> u64 {
        self.exchange.saturating_add(self.compute).saturating_add(self.merge)
    }
}

impl Plan {
    /// The plan as JSON that follows `schemas/plan.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a plan has only strings and numbers")
    }
}

impl From<crate::program::Extent> for PlannedExtent {
    fn from(extent: crate::program::Extent) -> Self {
        PlannedExtent {
            groups: extent.groups,
            slots: extent.slots,
            columns: extent.columns,
            updates: extent.updates,
        }
    }
}

fn narrow(bytes: u128) -> u64 {
    bytes.try_into().unwrap_or(u64::MAX)
}

impl Planner {
    pub fn describe_target(&self) -> PlannedTarget {
        match &self.ipu {
            Some(ipu) => PlannedTarget {
                name: ipu.name.clone(),
                tiles: ipu.tiles,
                tile_bytes: ipu.tile_bytes,
                clock_hz: Some(ipu.clock_hz),
            },
            None => {
                let tiles = self.forced_tiles.unwrap_or(self.threads);
                PlannedTarget {
                    name: "host".into(),
                    tiles,
                    tile_bytes: machine::core_cache(),
                    clock_hz: None,
                }
            }
        }
    }

    /// The step without its back end and nodes, which are the caller's to fill in.
    pub fn describe(&self, request: &Request, tiling: Option<&Tiling>) -> Result<PlannedStep> {
        let kind = &request.step.kind;
        let mut step = PlannedStep {
            kind: kind.name().into(),
            output_bytes: narrow(request.step.outputs.iter().map(|output| output.1.bytes()).sum()),
            indices: kind.indices().map(|indices| indices.count),
            passes: 1,
            ..PlannedStep::default()
        };
        let Some((work, tiling)) = Work::of(request, self.order).zip(tiling) else {
            let shares =
                |ipu| ipu::tensors(request).into_iter().map(|(_, bytes)| ipu::share(ipu, bytes)).sum();
            step.worst_tile_bytes = narrow(self.ipu.as_ref().map_or(0, shares));
            return Ok(step);
        };
        let real = match (kind, request.indices) {
            (StepKind::Scatter(scatter), Some(indices)) => {
                Some(real_updates(&scatter.indexing, tiling, indices)?)
            }
            _ => None,
        };
        for (number, tile) in tiling.tiles().into_iter().enumerate() {
            let model = TileModel { work: &work, size: tile.size(), runs: tiling.parts().updates };
            // On the host, a tile reads its updates where they lie.
            let (resident, temporary) = match &self.ipu {
                Some(ipu) => (ipu::resident_bytes(ipu, &model), model.temporary_bytes(tiling.passes)),
                None => (model.owned_bytes(), model.fixed_bytes()),
            };
            let cycles = self.ipu.as_ref().map(|ipu| model.cycles(ipu, tiling.passes)).unwrap_or_default();
            if cycles.total() > step.estimated_cycles {
                (step.cycles, step.estimated_cycles) = (cycles, cycles.total());
            }
            let [groups, slots, columns, updates] =
                [tile.groups, tile.slots, tile.columns, tile.updates].map(|range| [range.start, range.end]);
            let bytes = narrow(resident + temporary);
            let temporary_bytes = narrow(temporary);
            let real_updates = real.as_ref().map(|real| real[number]);
            step.worst_tile_bytes = step.worst_tile_bytes.max(bytes);
            step.tiles.push(PlannedTile {
                tile: number,
                groups,
                slots,
                columns,
                updates,
                bytes,
                temporary_bytes,
                real_updates,
            });
        }
        Ok(PlannedStep {
            extent: Some(work.extent.into()),
            split: Some(tiling.parts().into()),
            passes: tiling.passes,
            ..step
        })
    }
}

/// For each tile, how many indices name one of its slots.
fn real_updates(indexing: &Indexing, tiling: &Tiling, indices: &Tensor) -> Result<Vec<usize>> {
    let parts = tiling.parts();
    let width = indexing.indices_per_update();
    let mut counts = vec![0; parts.groups * parts.slots * parts.columns * parts.updates];
    for position in 0..indexing.indices.count {
        let Some(slot) = indexing.indices.slot(indices, position)? else { continue };
        let row = position / width;
        let column = position % width;
        let only = |cuts: &[usize], at: usize| Tiling::part_of(cuts, at)..Tiling::part_of(cuts, at) + 1;
        let shared = indexing.layout == crate::program::IndexLayout::Shared;
        let slots = Tiling::part_of(&tiling.slots, slot);
        let updates = Tiling::part_of(&tiling.updates, row % indexing.extent.updates);
        for groups in
            if shared { 0..parts.groups } else { only(&tiling.groups, row / indexing.extent.updates) }
        {
            for columns in if width == 1 { 0..parts.columns } else { only(&tiling.columns, column) } {
                let tile =
                    ((groups * parts.slots + slots) * parts.columns + columns) * parts.updates + updates;
                counts[tile] += if shared { tiling.groups[groups + 1] - tiling.groups[groups] } else { 1 };
            }
        }
    }
    Ok(counts)
}
