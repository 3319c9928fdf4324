//! The threads that kernels run on.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::thread;

use crate::error::Result;
use crate::limits;
use crate::machine::{self, DenormalMode};

/// Threads of the caller's own, for [`Options::pool`](crate::Options::pool). With the cargo feature `rayon`,
/// its `ThreadPool` is one.
pub trait ThreadPool: Send + Sync {
    /// How many threads work is cut for. It is asked anew in each run.
    fn threads(&self) -> usize;

    /// Calls `work` at least once, on up to `threads` threads at the same time, and returns when every call
    /// has. The calls share out their tasks among themselves, so any number of them gives the same result.
    fn run(&self, threads: usize, work: &(dyn Fn() + Sync));
}

#[cfg(feature = "rayon")]
impl ThreadPool for rayon::ThreadPool {
    fn threads(&self) -> usize {
        self.current_num_threads()
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        self.install(|| on_current_rayon_pool(threads, work));
    }
}

#[cfg(feature = "rayon")]
fn on_current_rayon_pool(threads: usize, work: &(dyn Fn() + Sync)) {
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}

/// The calling thread and those that help it. The caller starts at once, so waking them delays nothing.
#[derive(Clone, Default)]
pub(crate) enum Workers {
    /// Inside a rayon pool its threads, and else one of strew's own for each core.
    #[default]
    Default,
    /// This many of strew's own.
    Counted(usize),
    Pool(Arc<dyn ThreadPool>),
}

impl Workers {
    /// Elements that are worth a task of their own in a simple pass over memory.
    pub const GRAIN: usize = 1 << 15;

    pub fn threads(&self) -> usize {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
        let threads = match self {
            #[cfg(feature = "rayon")]
            Workers::Default if rayon::current_thread_index().is_some() => rayon::current_num_threads(),
            Workers::Default => *CORES,
            Workers::Counted(threads) => *threads,
            Workers::Pool(pool) => pool.threads(),
        };
        threads.clamp(1, limits::THREADS)
    }

    pub fn for_each<T: Send>(&self, tasks: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
        self.for_each_with(tasks, || Ok(()), |(), task| work(task))
    }

    /// Gives `work` each [`Workers::GRAIN`] elements of `out`, with the position of the first.
    pub fn for_each_grain<T: Send>(
        &self,
        out: &mut [T],
        work: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        let parts = (0..).step_by(Self::GRAIN).zip(out.chunks_mut(Self::GRAIN)).collect();
        self.for_each(parts, |(first, part)| {
            work(first, part);
            Ok(())
        })
    }

    /// Each thread makes its own scratch with `prepare`, then takes tasks until none is left or one fails.
    pub fn for_each_with<T: Send, S>(
        &self,
        tasks: Vec<T>,
        prepare: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = if tasks.len() > 1 { self.threads().min(tasks.len()) } else { 1 };
        let queue = Mutex::new(Queue { tasks: tasks.into_iter(), outcome: Ok(()) });
        let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
        let caller = thread::current().id();
        let drain = || {
            let is_caller = thread::current().id() == caller;
            let next = || lock().next(is_caller);
            let Some(first) = next() else { return Ok(()) };
            let mut scratch = prepare()?;
            work(&mut scratch, first)?;
            while let Some(task) = next() {
                work(&mut scratch, task)?;
            }
            Ok(())
        };
        let mode = DenormalMode::of_this_thread();
        self.share(threads, &|| {
            let _adopted = mode.adopt();
            if let Err(error) = drain() {
                lock().outcome = Err(error);
            }
        });
        queue.into_inner().unwrap_or_else(PoisonError::into_inner).outcome
    }

    fn share(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        match self {
            _ if threads == 1 => work(),
            #[cfg(feature = "rayon")]
            Workers::Default if rayon::current_thread_index().is_some() => {
                on_current_rayon_pool(threads, work)
            }
            Workers::Default | Workers::Counted(_) => machine::share(threads, work),
            Workers::Pool(pool) => {
                pool.run(threads, work);
                // A pool that breaks its promise must not leave a result unwritten.
                work();
            }
        }
    }
}

struct Queue<T> {
    tasks: std::vec::IntoIter<T>,
    outcome: Result<()>,
}

impl<T> Queue<T> {
    /// The caller and its helpers work from opposite ends, so that from step to step each tends to meet the
    /// memory that its own cache holds.
    fn next(&mut self, is_caller: bool) -> Option<T> {
        match self.outcome {
            Err(_) => None,
            Ok(()) if is_caller => self.tasks.next(),
            Ok(()) => self.tasks.next_back(),
        }
    }
}

impl PartialEq for Workers {
    fn eq(&self, other: &Workers) -> bool {
        match (self, other) {
            (Workers::Default, Workers::Default) => true,
            (Workers::Counted(own), Workers::Counted(other)) => own == other,
            (Workers::Pool(own), Workers::Pool(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Workers::Default => f.write_str("Default"),
            Workers::Counted(threads) => write!(f, "{threads} threads"),
            Workers::Pool(_) => f.write_str("Pool"),
        }
    }
}
