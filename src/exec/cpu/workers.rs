//! Threads.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, fault};

/// The calling thread and its helpers. The caller starts at once, so waking the helpers delays nothing.
#[derive(Clone)]
pub(crate) struct Workers {
    threads: usize,
    /// `None` is rayon's current pool.
    helpers: Option<Arc<ThreadPool>>,
}

impl Workers {
    /// Elements that are worth a task of their own in a simple pass over memory.
    pub const GRAIN: usize = 1 << 16;

    pub fn new(threads: Option<usize>) -> Result<Workers> {
        static POOLS: LazyLock<Mutex<HashMap<usize, Arc<ThreadPool>>>> = LazyLock::new(Mutex::default);
        let Some(threads @ 2..) = threads else {
            return Ok(Workers {
                threads: threads.unwrap_or_else(rayon::current_num_threads),
                helpers: None,
            });
        };
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = pools.get(&threads) {
            return Ok(Workers { threads, helpers: Some(pool.clone()) });
        }
        let pool = ThreadPoolBuilder::new().num_threads(threads - 1).build();
        let pool =
            Arc::new(pool.map_err(|cause| fault!(Limit, "{threads} threads cannot be started: {cause}"))?);
        pools.insert(threads, pool.clone());
        Ok(Workers { threads, helpers: Some(pool) })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn for_each<T: Send>(&self, tasks: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
        self.for_each_with(tasks, || Ok(()), |(), task| work(task))
    }

    /// Each thread makes its own scratch with `prepare`, then takes tasks until none is left or one fails.
    pub fn for_each_with<T: Send, S>(
        &self,
        tasks: Vec<T>,
        prepare: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = self.threads.min(tasks.len());
        let shared = Mutex::new((tasks.into_iter(), Ok(())));
        let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || Some(lock()).filter(|state| state.1.is_ok()).and_then(|mut state| state.0.next());
        let drain = || {
            let Some(first) = next() else { return Ok(()) };
            let mut scratch = prepare()?;
            std::iter::once(first)
                .chain(std::iter::from_fn(next))
                .try_for_each(|task| work(&mut scratch, task))
        };
        self.on_threads(threads, &|| _ = drain().map_err(|error| lock().1 = Err(error)));
        shared.into_inner().unwrap_or_else(PoisonError::into_inner).1
    }

    fn on_threads<'a>(&self, threads: usize, work: &'a (dyn Fn() + Sync)) {
        let share = |scope: &Scope<'a>| {
            (1..threads).for_each(|_| scope.spawn(move |_| work()));
            work();
        };
        match &self.helpers {
            _ if threads <= 1 => work(),
            Some(pool) => pool.in_place_scope(share),
            None => rayon::in_place_scope(share),
        }
    }
}
