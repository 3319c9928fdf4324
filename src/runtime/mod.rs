//! Compiled programs: from a graph and its inputs to steps, plans and results.

mod in_place;
mod inputs;
mod options;
mod plan;
mod run;
mod schedule;
mod unit;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};

pub(crate) use in_place::scatter_in_place;
pub use options::Options;

use self::run::Run;
use self::schedule::Schedule;
use crate::error::{Result, fault};
use crate::exec::cpu::{Cpu, Workers};
use crate::exec::{Backend, Engine};
use crate::ir::{Graph, Sizes};
use crate::tensor::{DType, Tensor};
use crate::tile::Planner;

/// A graph that is ready to run, from any number of threads at once.
///
/// It is optimised for the shapes of its inputs when it first meets them, and keeps the latest results.
pub struct Program {
    graph: Graph,
    context: Context,
    /// The latest comes last.
    schedules: Mutex<VecDeque<Arc<Schedule>>>,
}

/// What every run of a program shares.
struct Context {
    options: Options,
    engine: Engine,
    planner: Planner,
    warnings: Mutex<IndexSet<String>>,
}

impl Context {
    /// The most memory that free buffers may hold, however high the limit is.
    const MOST_POOLED_BYTES: usize = 4 << 30;
    const MOST_WARNINGS: usize = 64;

    fn new(options: &Options) -> Result<Context> {
        options.check()?;
        let workers = Workers::new(options.threads)?;
        let planner = Planner::new(&options.target, options.tiles, workers.threads(), options.order);
        let cpu = Cpu::new(workers, (options.allowed_memory() / 4).min(Self::MOST_POOLED_BYTES));
        let engine = Engine::new(options.backend, options.order, cpu)?;
        Ok(Context { options: options.clone(), engine, planner, warnings: Mutex::default() })
    }

    fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < Self::MOST_WARNINGS {
            warnings.insert(warning);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Graph {
    /// Makes a program of this graph. If no input has a named dimension, it is optimised now.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        let program =
            Program { graph: self.clone(), context: Context::new(options)?, schedules: Mutex::default() };
        if self.sizes.is_empty() {
            program.schedule(Sizes::new())?;
        }
        Ok(program)
    }
}

impl Program {
    const MOST_SCHEDULES: usize = 8;

    /// Runs on named inputs, and gives the outputs in the graph's order.
    ///
    /// An input of another dtype is converted if every value survives, or if both are floats. A borrowed
    /// input is only read. The memory of one that the program alone owns may be reused for a result.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Outputs> {
        self.run_observed(inputs, None).map(|(outputs, _)| outputs)
    }

    /// As [`Program::run`], and times each step.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<(Outputs, Profile)> {
        let mut steps = Vec::new();
        let (outputs, transfers) = self.run_observed(inputs, Some(&mut steps))?;
        Ok((outputs, Profile { steps, transfers, adapter: self.context.engine.adapter().map(str::to_owned) }))
    }

    /// The graph that it was compiled from.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What runs and plans so far have had to warn of, each once: an input that was rounded or misnamed, a step that
    /// left the GPU, or temporaries above their proportion of tile memory.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.context.warnings).iter().cloned().collect()
    }

    pub(crate) fn warn(&self, warning: String) {
        self.context.warn(warning);
    }

    pub(crate) fn allowed_memory(&self) -> usize {
        self.context.options.allowed_memory()
    }

    pub(crate) fn convert_input<'a>(
        &self,
        name: &str,
        tensor: Tensor<'a>,
        dtype: DType,
    ) -> Result<Tensor<'a>> {
        inputs::convert(name, tensor, dtype, &self.context)
    }

    fn run_observed<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
        timings: Option<&mut Vec<StepTime>>,
    ) -> Result<(Outputs, Duration)> {
        let mut sizes = Sizes::new();
        let inputs = inputs::bind(&self.graph, inputs, &mut sizes, &self.context)?;
        inputs::check_complete(&self.graph, &inputs)?;
        let schedule = self.schedule(sizes)?;
        let mut run = Run::new(&self.context, &schedule, inputs, timings);
        run.all_units()?;
        let names = self.graph.outputs().map(|(name, _)| name.to_owned());
        Ok((Outputs(names.zip(run.outputs()?).collect()), run.transfers))
    }

    fn schedule(&self, sizes: Sizes) -> Result<Arc<Schedule>> {
        if let Some(known) = lock(&self.schedules).iter().rfind(|schedule| schedule.graph.sizes == sizes) {
            return Ok(known.clone());
        }
        let schedule = Arc::new(Schedule::new(&self.graph, sizes, &self.context)?);
        let mut schedules = lock(&self.schedules);
        if schedules.len() == Self::MOST_SCHEDULES {
            schedules.pop_front();
        }
        schedules.push_back(schedule.clone());
        Ok(schedule)
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Program").field("options", &self.context.options).finish_non_exhaustive()
    }
}

/// The outputs of a run, by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Outputs(IndexMap<String, Tensor<'static>>);

impl Outputs {
    /// An output. It is a `graph` error if there is none of that name.
    pub fn get(&self, name: &str) -> Result<&Tensor<'static>> {
        self.0.get(name).ok_or_else(|| self.missing(name))
    }

    /// Takes an output out, so that it can become an array or the next run's input without a copy.
    pub fn take(&mut self, name: &str) -> Result<Tensor<'static>> {
        self.0.shift_remove(name).ok_or_else(|| self.missing(name))
    }

    /// All outputs, in the graph's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor<'static>)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    fn missing(&self, name: &str) -> crate::error::Error {
        fault!(Graph, "no output is called `{name}`").suggest(name, self.0.keys().map(String::as_str))
    }
}

impl IntoIterator for Outputs {
    type Item = (String, Tensor<'static>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.0).into_iter()
    }
}

/// Where the time of one run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they ran.
    pub steps: Vec<StepTime>,
    /// The time spent copying to and from a GPU, which no step's time includes.
    pub transfers: Duration,
    /// The name of that GPU.
    pub adapter: Option<String>,
}

/// The time of one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepTime {
    /// Such as `scatter`.
    pub kind: &'static str,
    /// The node that it belongs to.
    pub node: String,
    /// Where it ran.
    pub backend: Backend,
    /// How long it took.
    pub time: Duration,
}
