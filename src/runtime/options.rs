//! How a graph is compiled and run.

use std::fmt;
use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::exec::{Accumulation, Backend};
use crate::passes::{Fusing, Situation};
use crate::size::Sizes;
use crate::tile::{Order, Target};
use crate::workers::{ThreadPool, Workers};
use crate::{limits, machine};

/// How a graph is compiled and run.
///
/// The [order](Options::order), the [accumulation](Options::accumulate) and the [back end](Options::backend) may
/// change how floats are rounded. So may [optimising](Options::optimize), unless the order is [`Order::Exact`]. The
/// target sets the default order. The threads, the tiles and the target change a result only under [`Order::Tiled`].
///
/// ```
/// let options = strew::Options::default().threads(2).target(strew::Target::ipu_mk2());
/// ```
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) target: Target,
    pub(crate) tiles: Option<usize>,
    pub(crate) workers: Workers,
    /// `None` for the target's default.
    pub(crate) order: Option<Order>,
    pub(crate) backend: Backend,
    pub(crate) accumulation: Accumulation,
    pub(crate) optimize: bool,
    pub(crate) unique_indices: bool,
    pub(crate) interrupt: Option<Interrupt>,
    pub(super) memory_limit: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Interrupt(pub Arc<dyn Fn() -> bool + Send + Sync>);

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Interrupt")
    }
}

impl Default for Options {
    fn default() -> Options {
        let (target, order, backend) = Default::default();
        Options {
            target,
            tiles: None,
            workers: Workers::Default,
            order,
            backend,
            accumulation: Accumulation::Wide,
            optimize: true,
            unique_indices: false,
            interrupt: None,
            memory_limit: None,
        }
    }
}

impl Options {
    /// The machine to cut work for. The default is the host.
    pub fn target(self, target: Target) -> Options {
        Options { target, ..self }
    }

    /// On an IPU, the number of tiles that it has. On the host, as many tiles as near to this as shapes allow.
    pub fn tiles(self, tiles: usize) -> Options {
        Options { tiles: Some(tiles), ..self }
    }

    /// The number of threads. The default is one for each core that the process may use. With the cargo feature
    /// `rayon`, a call from inside a rayon pool uses that pool's.
    pub fn threads(self, threads: usize) -> Options {
        Options { workers: Workers::Counted(threads), ..self }
    }

    /// Runs on the caller's own threads instead.
    pub fn pool(self, pool: Arc<dyn ThreadPool>) -> Options {
        Options { workers: Workers::Pool(pool), ..self }
    }

    /// The order of each slot's updates. The default is [`Order::Accurate`], and on an IPU [`Order::Tiled`].
    pub fn order(self, order: Order) -> Options {
        Options { order: Some(order), ..self }
    }

    /// What runs the steps. The default is [`Backend::Cpu`].
    pub fn backend(self, backend: Backend) -> Options {
        Options { backend, ..self }
    }

    /// What scatters of f16 and bf16 accumulate in. The default is [`Accumulation::Wide`].
    pub fn accumulate(self, accumulation: Accumulation) -> Options {
        Options { accumulation, ..self }
    }

    /// Whether the graph is rewritten and fused, as it is by default.
    pub fn optimize(self, optimize: bool) -> Options {
        Options { optimize, ..self }
    }

    /// Whether two updates that overwrite one slot are a `duplicate_index` error. By default the last wins.
    pub fn unique_indices(self, unique_indices: bool) -> Options {
        Options { unique_indices, ..self }
    }

    /// The most bytes that one run may allocate at once, for results and temporaries alike. The default is the machine's memory.
    pub fn memory_limit(self, bytes: usize) -> Options {
        Options { memory_limit: Some(bytes), ..self }
    }

    /// Asked before each step, on the thread that called `run`. If it says true, the run ends with a `limit` error.
    pub fn interrupt(self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Options {
        Options { interrupt: Some(Interrupt(Arc::new(should_stop))), ..self }
    }

    pub(crate) fn chosen_order(&self) -> Order {
        self.order.unwrap_or(if self.target.ipu().is_some() { Order::Tiled } else { Order::Accurate })
    }

    pub(crate) fn allowed_memory(&self) -> usize {
        self.memory_limit.unwrap_or(usize::MAX).min(machine::memory())
    }

    pub(crate) fn situation<'a>(&self, sizes: Option<&'a Sizes>) -> Situation<'a> {
        Situation { sizes, may_round: self.chosen_order() != Order::Exact }
    }

    pub(crate) fn fusing(&self) -> Fusing {
        match (self.optimize, self.target.ipu()) {
            (false, _) => Fusing::Nothing,
            (true, Some(_)) => Fusing::AllButGathers,
            (true, None) => Fusing::All,
        }
    }

    /// Whether like scatters or gathers may become the groups of one step. That follows from their sizes.
    pub(crate) fn groups(&self) -> bool {
        self.optimize && self.target.ipu().is_some()
    }

    /// Whether scatters may be joined. Only the CPU has such a walk, and the model of an IPU has none.
    pub(crate) fn joins(&self) -> bool {
        self.runs_all_on_the_cpu() && self.target.ipu().is_none()
    }

    /// Whether the tuned kernels run every step. Only they take strided inputs, and write to a caller's memory.
    pub(crate) fn runs_all_on_the_cpu(&self) -> bool {
        self.backend == Backend::Cpu && self.accumulation == Accumulation::Wide
    }

    pub(crate) fn check(&self) -> Result<()> {
        let threads = if let Workers::Counted(threads) = self.workers { Some(threads) } else { None };
        for (name, count, most) in
            [("tiles", self.tiles, limits::TILES), ("threads", threads, limits::THREADS)]
        {
            let count = count.unwrap_or(1);
            ensure!(
                (1..=most).contains(&count),
                Limit,
                "{count} {name} are asked for, but they must be from 1 to {most}"
            );
        }
        self.chosen_order().check_for(&self.target)
    }
}
