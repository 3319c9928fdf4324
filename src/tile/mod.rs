//! Cuts scatters and gathers into tiles, for the host's threads or for an IPU.

mod cost;
pub(crate) mod cover;
mod cut;
mod describe;
mod given;
mod host;
mod ipu;
mod loops;
mod real_updates;
mod report;
mod routing;
mod strategy;
mod summary;
mod svg;
mod target;
mod tiling;

pub use cut::TileRanges;
pub(crate) use cut::{Cut, block_of, verify_alone as verify_tiles_alone, whole};
pub(crate) use given::GivenTile;
pub use report::{Cycles, Plan, PlannedExtent, PlannedStep, PlannedTarget, PlannedTile, Rewrite};
pub(crate) use routing::Routing;
pub(crate) use target::Ipu;
pub use target::Target;
pub(crate) use tiling::{Cuts, Tile, Tiling, Work};

use crate::cache::Cache;
use crate::error::{Result, ensure};
use crate::program::{Step, Storage};
use crate::tensor::Tensor;
use crate::workers::Workers;

/// In what order the updates of one slot are folded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// As `Exact`, but a long sum of floats is cut by a fixed rule, and its parts are added with compensation.
    /// That is accurate at any length, can use many threads, and still gives the same bits for every plan.
    #[default]
    Accurate,
    /// From the first to the last, as `np.add.at` does.
    Exact,
    /// In runs that are merged in a fixed order, so that the bits depend on the plan, and never on timing.
    Tiled,
}

impl Order {
    /// The updates in a run of an accurate sum that accumulates in `f32`.
    pub const RUN: usize = crate::program::RUN;

    /// Where the sections of an accurate sum start, and where the last one ends, if all its indices are in range.
    ///
    /// ```
    /// assert_eq!(strew::Order::sections(1000, 100_000), [0, 100_000]);
    /// assert_eq!(strew::Order::sections(10, 100_000), [0, 50_000, 100_000]);
    /// ```
    pub fn sections(slots: usize, updates: usize) -> Vec<usize> {
        let extent = crate::program::Extent { groups: 1, slots, columns: 1, updates };
        Tiling::even_cuts(updates, extent.sections(), 1).to_vec()
    }

    pub(crate) fn check_for(self, target: &Target) -> Result<()> {
        let is_possible = self != Order::Accurate || target.ipu().is_none();
        ensure!(is_possible, Unsupported, "an IPU has no order `accurate`; it has `tiled` and `exact`");
        Ok(())
    }

    /// Whether it cuts this step's sums by the rule of `Accurate`.
    pub(crate) fn sums_accurately(self, step: &Step) -> bool {
        self == Order::Accurate && step.kind.as_scatter().is_some_and(|scatter| scatter.sums_floats())
    }
}

/// A step, and what is known of its operands.
pub(crate) struct Request<'a> {
    pub step: &'a Step,
    pub registers: &'a [Storage],
    pub indices: Option<&'a Tensor<'a>>,
    /// How many scatters have gone by these very indices before.
    pub earlier_scatters: usize,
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
        self.check_unfused(request)?;
        let Some(work) = Work::of(request, self.order) else {
            return self.ipu.as_ref().map_or(Ok(None), |ipu| ipu::check_spread(ipu, request).map(|()| None));
        };
        self.cut(work, request, true).map(Some)
    }

    /// The tiles of joined scatters, of which `first` is the first.
    pub fn plan_joined(&self, first: &Request, steps: &[Step]) -> Result<Option<Tiling>> {
        let Some(work) = Work::of(first, self.order) else { return Ok(None) };
        let work = Work { may_split_updates: false, ..work };
        let mut tiling = self.cut(work.clone(), first, all_fold_by_slot(steps))?;
        if self.chooses_freely() && tiling.routing != Routing::Sorted {
            tiling = host::refine_for_joined(&work, tiling, steps.len());
            tiling.routing = routing::by_update(first, &tiling);
        }
        Ok(Some(tiling))
    }

    /// A grid that a program file gives for these steps, with the routing that suits this run.
    pub fn adopt(&self, first: &Request, steps: &[Step], grid: &Tiling) -> Tiling {
        let is_by_slot =
            with_probe(first, |probe| all_fold_by_slot(steps) && self.pays_by_slot(first, probe));
        Tiling {
            routing: if is_by_slot { Routing::Sorted } else { routing::by_update(first, grid) },
            ..grid.clone()
        }
    }

    fn cut(&self, work: Work, request: &Request, may_fold_by_slot: bool) -> Result<Tiling> {
        with_probe(request, |probe| {
            let is_by_slot = may_fold_by_slot && self.pays_by_slot(request, probe);
            let mut tiling = match (&self.ipu, self.forced_tiles) {
                (Some(ipu), _) => self.searched.get_or(work, |work| ipu::plan(ipu, work))?,
                (None, Some(tiles)) => self.searched.get_or(work, |work| Ok(host::force(work, tiles)))?,
                (None, None) => host::plan(&work, &|| self.workers.threads(), probe, is_by_slot),
            };
            tiling.routing = if is_by_slot { Routing::Sorted } else { routing::by_update(request, &tiling) };
            Ok(tiling)
        })
    }

    fn pays_by_slot(&self, request: &Request, probe: Option<host::Probe>) -> bool {
        self.ipu.is_none() && routing::pays_by_slot(request, probe)
    }

    fn chooses_freely(&self) -> bool {
        self.ipu.is_none() && self.forced_tiles.is_none()
    }
}

fn all_fold_by_slot(steps: &[Step]) -> bool {
    steps.iter().all(|step| step.kind.as_scatter().is_some_and(|scatter| scatter.can_fold_by_slot()))
}

fn with_probe<T>(request: &Request, work: impl FnOnce(Option<host::Probe>) -> T) -> T {
    let known = request.step.kind.indices().zip(request.indices);
    let slot = |position: usize| known.and_then(|(indices, tensor)| indices.slot(tensor, position).ok()?);
    work(known.map(|(indices, _)| host::Probe { count: indices.count, slot: &slot }))
}
