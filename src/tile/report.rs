//! A plan as users see it.

use serde::Serialize;

use crate::program::Extent;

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
    /// Into how many parts each of those is cut, if the tiles form a grid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<PlannedExtent>,
    /// What the tiles of a scatter or gather cut first, such as `slots`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<String>,
    /// Why the planner has chosen that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How a scatter's tiles find their updates: `direct`, `rescan` or `buckets`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<String>,
    /// Whether it runs with the step before it, in one walk over their indices.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub joined: bool,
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
    /// The slowest tile's cycles with the indices that were given, where `cycles` takes them to be spread
    /// evenly. Only a scatter on an IPU has them, and the JSON leaves them out.
    #[serde(skip)]
    pub real_cycles: Option<Cycles>,
    /// On an IPU, what the step would take under the order `tiled`, if its own order forbids a split of its updates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiled_cycles: Option<u64>,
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
    /// Receiving the tile's block of the table, and a scatter's updates.
    pub exchange: u64,
    /// Looking at the indices, and folding or picking the rows.
    pub compute: u64,
    /// Combining the partial results of split updates, or the second stage of a gather whose slots are split.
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
    /// The slots that it holds.
    pub slots: [usize; 2],
    /// The columns that it owns.
    pub columns: [usize; 2],
    /// The updates whose indices it sees.
    pub updates: [usize; 2],
    /// Its share of the step's tensors, plus its temporaries.
    pub bytes: u64,
    /// What it has received, and its partial results or candidates.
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

impl From<Extent> for PlannedExtent {
    fn from(extent: Extent) -> Self {
        let Extent { groups, slots, columns, updates } = extent;
        PlannedExtent { groups, slots, columns, updates }
    }
}
