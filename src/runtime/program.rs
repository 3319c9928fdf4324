//! A graph that is ready to run.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::outputs::OutputNames;
use super::run::Run;
use super::runner::Runner;
use super::schedule::Schedule;
use super::{Context, Options, Outputs, Profile, StepTime, inputs};
use crate::error::Result;
use crate::ir::Graph;
use crate::size::Sizes;
use crate::tensor::{DType, Tensor};

/// A graph that is ready to run, from any number of threads at once.
///
/// It is optimised and lowered once, for all sizes: a run only evaluates them, checks a few guards and cuts
/// tiles. Sizes that fail a guard, such as a 0 or a 1 that is broadcast, get a compilation of their own.
pub struct Program {
    pub(crate) graph: Arc<Graph>,
    pub(crate) context: Context,
    pub(crate) output_names: Arc<OutputNames>,
    /// `None` if the graph cannot be compiled without numbers for its sizes.
    general: OnceLock<Option<Arc<Schedule>>>,
    /// The latest comes last.
    special: Mutex<VecDeque<(Sizes, Arc<Schedule>)>>,
}

impl Graph {
    /// Makes a program of this graph. If no input has a named dimension it is optimised now, and else in its
    /// first run.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        Program::new(Arc::new(self.clone()), options)
    }
}

impl Program {
    const MOST_SPECIAL_SCHEDULES: usize = 8;

    pub(crate) fn new(graph: Arc<Graph>, options: &Options) -> Result<Program> {
        let context = Context::new(options)?;
        let general = OnceLock::new();
        if graph.sizes.is_empty() {
            let schedule = Schedule::special(&graph, &Sizes::default(), &context)?;
            general.get_or_init(|| Some(Arc::new(schedule)));
        }
        let names = graph.outputs().enumerate().map(|(position, (name, _))| (name.to_owned(), position));
        let output_names = Arc::new(names.collect());
        Ok(Program { graph, context, output_names, general, special: Mutex::default() })
    }

    /// Runs on named inputs, and gives the outputs in the graph's order.
    ///
    /// An input of another dtype is converted if every value survives, or if both are floats. A borrowed
    /// input is only read. The memory of one that the program alone owns may be reused for a result.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Outputs> {
        self.run_timed(inputs, None).map(|(outputs, _)| outputs)
    }

    /// As [`Program::run`], and times each step.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<(Outputs, Profile)> {
        let mut steps = Vec::new();
        let (outputs, transfers) = self.run_timed(inputs, Some(&mut steps))?;
        Ok((outputs, Profile { steps, transfers, adapter: self.context.engine.adapter().map(str::to_owned) }))
    }

    /// The graph that it was compiled from.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What runs and plans so far have had to warn of, each once: an input that was rounded or misnamed, a step that
    /// left the GPU, or temporaries above their proportion of tile memory.
    pub fn warnings(&self) -> Vec<String> {
        self.context.warnings()
    }

    /// Empties every cache that is keyed by shape, so that the next run costs what one at new sizes does.
    pub fn forget_sizes(&self) {
        self.special().clear();
        self.context.planner.forget();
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

    /// The schedule that a run at these sizes follows.
    pub(crate) fn schedule(&self, sizes: &Sizes) -> Result<Arc<Schedule>> {
        // A fault of the graph is reported by the special schedule, in the run's own sizes.
        let general =
            self.general.get_or_init(|| Schedule::general(&self.graph, &self.context).ok().map(Arc::new));
        if let Some(general) = general.as_ref().filter(|general| general.admits(sizes)) {
            return Ok(general.clone());
        }
        if let Some((_, known)) = self.special().iter().rfind(|(known, _)| known == sizes) {
            return Ok(known.clone());
        }
        let schedule = Arc::new(Schedule::special(&self.graph, sizes, &self.context)?);
        let mut special = self.special();
        if special.len() == Self::MOST_SPECIAL_SCHEDULES {
            special.pop_front();
        }
        special.push_back((sizes.clone(), schedule.clone()));
        Ok(schedule)
    }

    /// Also gives the time spent in transfers.
    fn run_timed<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
        timings: Option<&mut Vec<StepTime>>,
    ) -> Result<(Outputs, Duration)> {
        let mut sizes = Sizes::default();
        let inputs = inputs::bind(&self.graph, inputs, &mut sizes, &self.context)?;
        inputs::check_complete(&self.graph, &inputs)?;
        let schedule = self.schedule(&sizes)?;
        let mut run = Run::new(&schedule, Runner::new(&self.context, timings), sizes, inputs);
        let tensors = run.complete(&self.context)?;
        Ok((Outputs::new(self.output_names.clone(), tensors), run.runner.transfers))
    }

    fn special(&self) -> MutexGuard<'_, VecDeque<(Sizes, Arc<Schedule>)>> {
        self.special.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Program").field("options", &self.context.options).finish_non_exhaustive()
    }
}
