//! Cuts scatters and gathers into tiles, for the host's threads or for an IPU.

mod canvas;
mod cost;
pub(crate) mod cover;
mod cut;
mod describe;
mod given;
mod host;
mod ipu;
mod real_updates;
mod report;
mod strategy;
mod summary;
mod svg;
mod target;
mod tiling;

pub use cut::TileRanges;
pub(crate) use cut::{Cut, block_of, verify_alone as verify_tiles_alone, whole};
pub(crate) use given::GivenTile;
pub use report::{Cycles, Plan, PlannedExtent, PlannedStep, PlannedTarget, PlannedTile, Rewrite};
pub(crate) use strategy::Routing;
pub(crate) use target::Ipu;
pub use target::Target;
pub(crate) use tiling::{Tile, Tiling, Work};

use crate::cache::Cache;
use crate::error::Result;
use crate::program::{Step, Storage};
use crate::tensor::Tensor;
use crate::workers::Workers;

/// In what order the updates of one slot are folded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// From the first to the last, so that every plan gives the same bits.
    #[default]
    Exact,
    /// In runs that are merged in a fixed order, so that the bits depend on the plan, and never on timing.
    Tiled,
}

/// A step, and what is known of its operands.
pub(crate) struct Request<'a> {
    pub step: &'a Step,
    pub registers: &'a [Storage],
    pub indices: Option<&'a Tensor<'a>>,
}

pub(crate) struct Planner {
    /// `None` for the host.
    ipu: Option<Ipu>,
    forced_tiles: Option<usize>,
    workers: Workers,
    order: Order,
    /// Searches are too slow to repeat in every run.
    searched: Cache<Work, Tiling, 256>,
}

impl Planner {
    pub fn new(target: &Target, tiles: Option<usize>, workers: Workers, order: Order) -> Planner {
        let ipu = target.ipu().map(|ipu| Ipu { tiles: tiles.unwrap_or(ipu.tiles), ..ipu.clone() });
        Planner { ipu, forced_tiles: tiles, workers, order, searched: Cache::default() }
    }

    pub fn forget(&self) {
        self.searched.clear();
    }

    /// The tiles of a scatter or gather. Any other step is only checked to fit.
    pub fn plan(&self, request: &Request) -> Result<Option<Tiling>> {
        let Some(work) = Work::of(request, self.order) else {
            return self.ipu.as_ref().map_or(Ok(None), |ipu| ipu::check_spread(ipu, request).map(|()| None));
        };
        self.cut(work, request).map(Some)
    }

    /// The tiles of `count` joined scatters, of which this is the first.
    pub fn plan_joined(&self, first: &Request, count: usize) -> Result<Option<Tiling>> {
        let Some(work) = Work::of(first, self.order) else { return Ok(None) };
        let work = Work { may_split_updates: false, ..work };
        let tiling = self.cut(work.clone(), first)?;
        Ok(Some(if self.chooses_freely() { host::refine_for_joined(&work, tiling, count) } else { tiling }))
    }

    fn cut(&self, work: Work, request: &Request) -> Result<Tiling> {
        if self.chooses_freely() {
            let known = request.step.kind.indices().zip(request.indices);
            let slot =
                |position: usize| known.and_then(|(indices, tensor)| indices.slot(tensor, position).ok()?);
            let probe = known.map(|(indices, _)| host::Probe { count: indices.count, slot: &slot });
            return Ok(
                host::plan(&work, &|| self.workers.threads(), probe).unwrap_or_else(|| host::whole(&work))
            );
        }
        self.searched.get_or(work, |work| match &self.ipu {
            Some(ipu) => ipu::plan(ipu, work),
            None => Ok(host::force(work, self.forced_tiles.unwrap_or(1))),
        })
    }

    fn chooses_freely(&self) -> bool {
        self.ipu.is_none() && self.forced_tiles.is_none()
    }
}
