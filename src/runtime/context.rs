//! What every run of a program shares.

use std::sync::{Mutex, PoisonError};

use indexmap::IndexSet;

use super::Options;
use crate::error::Result;
use crate::exec::Engine;
use crate::tile::Planner;

pub(crate) struct Context {
    pub options: Options,
    pub engine: Engine,
    pub planner: Planner,
    warnings: Mutex<IndexSet<String>>,
}

impl Context {
    const MOST_WARNINGS: usize = 64;

    pub fn new(options: &Options) -> Result<Context> {
        options.check()?;
        let order = options.chosen_order();
        let planner = Planner::new(&options.target, options.tiles, options.workers.clone(), order);
        let engine = Engine::new(options.backend, options.accumulation)?;
        Ok(Context { options: options.clone(), engine, planner, warnings: Mutex::default() })
    }

    /// The same with the threads, the order, the memory limit and the interrupt of a call's `options`.
    pub fn for_call(&self, options: &Options) -> Result<Context> {
        let Options { tiles, backend, accumulation, optimize, unique_indices, .. } = self.options;
        let target = self.options.target.clone();
        Context::new(&Options {
            target,
            tiles,
            backend,
            accumulation,
            optimize,
            unique_indices,
            ..options.clone()
        })
    }

    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if warnings.len() < Self::MOST_WARNINGS {
            warnings.insert(warning);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
