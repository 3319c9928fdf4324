//! A graph that is ready to run.

use std::sync::Arc;

use super::inputs::{self, Bound, Fingerprint, Purpose};
use super::observer::{Observer, Unobserved};
use super::outputs::OutputNames;
use super::run::Run;
use super::schedule::{Schedule, Sizing};
use super::{Call, Context, Options, Outputs};
use crate::cache::Cache;
use crate::error::Result;
use crate::ir::Graph;
use crate::passes::{Variant, Variants};
use crate::size::Sizes;
use crate::tensor::{DType, Tensor};

/// A graph that is ready to run, from any number of threads at once.
///
/// It is optimised and lowered once, for all sizes: a run only evaluates them, checks a few guards and cuts
/// tiles. Sizes that fail a guard, such as a 0 or a 1 that is broadcast, get a compilation of their own.
/// A rewrite that pays at some sizes only adds one more, for all the sizes on its other side.
pub struct Program {
    pub(crate) graph: Arc<Graph>,
    pub(crate) context: Context,
    pub(crate) output_names: Arc<OutputNames>,
    /// `None` if the graph cannot be compiled without numbers for its sizes.
    general: Variants<Option<Arc<Schedule>>>,
    /// By the fingerprint of a call.
    sizings: Cache<Fingerprint, Arc<Sizing>, 16>,
}

impl Graph {
    /// Makes a program of this graph. If no input has a named dimension it is optimised now, and else in its
    /// first run.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        Program::new(Arc::new(self.clone()), options)
    }
}

impl Program {
    pub(crate) fn new(graph: Arc<Graph>, options: &Options) -> Result<Program> {
        let context = Context::new(options)?;
        let general = Variants::default();
        if graph.sizes.is_empty() {
            let no_names = Sizes::default();
            let make =
                || Schedule::special(&graph, &no_names, &context).map(|schedule| variant(Some(schedule)));
            general.get_or(context.options.situation(None), make)?;
        }
        let names = graph.outputs().enumerate().map(|(position, (name, _))| (name.to_owned(), position));
        let output_names = Arc::new(names.collect());
        Ok(Program { graph, context, output_names, general, sizings: Cache::default() })
    }

    /// Runs on a [`Call`] or on named inputs, and gives the outputs in the graph's order.
    ///
    /// An input of another dtype is converted if every value survives, or if both are floats and none overflows.
    /// A borrowed input is only read.
    pub fn run<'a>(&self, call: impl Into<Call<'a>>) -> Result<Outputs> {
        self.observe(call.into(), &mut Unobserved)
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
        self.sizings.clear();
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
    pub(crate) fn schedule(&self, sizes: &Sizes, context: &Context) -> Result<Arc<Schedule>> {
        // A fault of the graph is reported by the special schedule, in the run's own sizes.
        let general = self.general.get_or(context.options.situation(Some(sizes)), || {
            let needs_numbers = context.options.groups();
            Ok(variant(if needs_numbers {
                None
            } else {
                Schedule::general(&self.graph, sizes, context).ok()
            }))
        })?;
        match general.filter(|general| general.admits(sizes)) {
            Some(general) => Ok(general),
            None => Schedule::special(&self.graph, sizes, context).map(Arc::new),
        }
    }

    pub(crate) fn observe(&self, call: Call, observer: &mut dyn Observer) -> Result<Outputs> {
        self.with_bound(call, Purpose::Run, |bound, sizing, context| {
            Run::complete(self, sizing, context, bound, observer)
        })
    }

    /// Checks a call against the graph, and does `work` with its inputs, at its sizes and under its options.
    pub(crate) fn with_bound<'a, T>(
        &self,
        call: Call<'a>,
        purpose: Purpose,
        work: impl FnOnce(Bound<'_, 'a>, &Sizing, &Context) -> Result<T>,
    ) -> Result<T> {
        let own_context = call.options.map(|options| self.context.for_call(options)).transpose()?;
        let mut bound = Bound::new(&self.graph, call)?;
        if purpose == Purpose::Run {
            bound.check_complete()?;
        }
        let context = own_context.as_ref().unwrap_or(&self.context);
        let mut fingerprint = bound.fingerprint();
        fingerprint.push(context.options.situation(None).may_round.into());
        let sizing = self.sizings.get_or(fingerprint, |_| {
            let sizes = bound.sizes(purpose)?;
            Ok(Arc::new(Sizing::new(self.schedule(&sizes, context)?, sizes)))
        })?;
        bound.convert(&sizing.sizes, &self.context)?;
        let result = work(bound, &sizing, context);
        own_context.iter().flat_map(Context::warnings).for_each(|warning| self.warn(warning));
        result
    }
}

fn variant(schedule: Option<Schedule>) -> Variant<Option<Arc<Schedule>>> {
    let choices = schedule.as_ref().map(|schedule| schedule.choices.clone()).unwrap_or_default();
    Variant { choices, compiled: schedule.map(Arc::new) }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Program").field("options", &self.context.options).finish_non_exhaustive()
    }
}
