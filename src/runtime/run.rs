//! One run of a schedule.

use super::Context;
use super::runner::Runner;
use super::schedule::{Schedule, substituted};
use super::stage::Stage;
use super::unit::{LoweredUnit, SizedUnit};
use crate::error::{Code, Error, Result, fault};
use crate::exec::Held;
use crate::ir::{Fact, Origin, Type, ValueId, check_assertion};
use crate::limits;
use crate::program::Numbers;
use crate::size::{Dim, Sizes};
use crate::tensor::Tensor;

/// Lowering may depend on the elements of a vector that is no longer than this.
const LONGEST_SIZE_LIST: usize = 4096;

pub(crate) struct Run<'p, 'a> {
    pub schedule: &'p Schedule,
    pub runner: Runner<'p>,
    /// The sizes of the inputs, and those that data has decided so far.
    pub sizes: Sizes,
    values: Vec<Option<Held<'a>>>,
}

impl<'p, 'a> Run<'p, 'a> {
    pub fn new(
        schedule: &'p Schedule,
        runner: Runner<'p>,
        sizes: Sizes,
        inputs: Vec<Option<Tensor<'a>>>,
    ) -> Run<'p, 'a> {
        Run { schedule, runner, sizes, values: schedule.initial_values(inputs) }
    }

    /// Runs every stage, and gives the outputs.
    pub fn complete(&mut self, context: &Context) -> Result<Vec<Tensor<'static>>> {
        // Refused now, before the steps that lead up to it have filled the memory.
        for (bytes, node) in &self.schedule.step_bytes {
            let bytes = bytes.evaluate(&self.sizes).map_or(0, |bytes| bytes.max(0) as u128);
            limits::check_memory(bytes, context.options.allowed_memory())
                .map_err(|error| error.in_node(node))?;
        }
        for stage in &self.schedule.stages {
            self.run_stage(stage).map_err(|error| self.with_origin_of_indices(error, stage))?;
        }
        self.check_late_conditions()?;
        let graph = &self.schedule.graph;
        graph.outputs.iter().map(|&output| self.tensor(output)?.into_owned()).collect()
    }

    /// The stage lowered at this run's sizes and values. `None` if some of those are missing.
    pub fn lower(&mut self, stage: &Stage) -> Result<Option<LoweredUnit>> {
        let mut inputs = Vec::new();
        for input in &stage.inputs {
            let Some(fact) = self.fact(input.value)? else { return Ok(None) };
            inputs.push((input.value, fact));
        }
        let graph = &self.schedule.graph;
        stage.unit(graph).lower(inputs, &substituted(&graph.sizes, &self.sizes))
    }

    /// The values that the stage starts from. Those that nothing else reads are moved.
    pub fn take_inputs(&mut self, stage: &Stage, room: usize) -> Vec<Option<Held<'a>>> {
        let mut inputs = Vec::with_capacity(room);
        for input in &stage.inputs {
            let slot = &mut self.values[input.value.0];
            inputs.push(if input.is_last_use { slot.take() } else { slot.clone() });
        }
        inputs
    }

    /// Keeps a stage's results, and learns the sizes that it has decided. Without a result, as in a plan,
    /// a size that its step would find is taken to be the greatest.
    pub fn keep_outputs(
        &mut self,
        stage: &Stage,
        lowered: &LoweredUnit,
        sized: &SizedUnit,
        results: impl IntoIterator<Item = Option<Held<'a>>>,
    ) {
        for (name, size) in &lowered.found_sizes {
            self.sizes.entry(name.clone()).or_insert_with(|| size.clone());
        }
        for ((output, register), result) in stage.outputs.iter().zip(&lowered.outputs).zip(results) {
            if let [rows, last] = &self.schedule.graph.ty(output.value).shape[..]
                && let Some(name) = last.shared_name().filter(|name| !self.sizes.contains_key(*name))
            {
                let host = result.as_ref().and_then(|result| result.host.as_ref());
                let len = host.map_or(sized.storage[register.0].len, Tensor::len);
                self.sizes.insert(name.clone(), Dim::from(len).quotient(rows));
            }
            if output.is_read {
                self.values[output.value.0] = result;
            }
        }
    }

    fn run_stage(&mut self, stage: &Stage) -> Result<()> {
        if let Some(lowered) = &stage.lowered
            && let Some(sized) = stage.sized(&self.schedule.graph, &self.sizes)
        {
            return self.run_lowered(stage, lowered, &sized);
        }
        let lowered = self.lower(stage)?.ok_or_else(|| {
            let error =
                fault!(Unsupported, "its sizes or axes come from more than {LONGEST_SIZE_LIST} elements");
            error.in_node(&stage.names(&self.schedule.graph)[0])
        })?;
        self.run_lowered(stage, &lowered, lowered.checked()?)
    }

    fn run_lowered(&mut self, stage: &Stage, lowered: &LoweredUnit, sized: &SizedUnit) -> Result<()> {
        let inputs = self.take_inputs(stage, sized.storage.len());
        let results = self.runner.run_unit(lowered, sized, inputs)?;
        self.keep_outputs(stage, lowered, sized, results.into_iter().map(Some));
        Ok(())
    }

    /// What lowering may know of a value: its type, and its elements if they could be sizes.
    fn fact(&mut self, id: ValueId) -> Result<Option<Fact>> {
        let fact = self.schedule.graph.fact(id).substitute(&self.sizes);
        let Some(count) = fact.ty.element_count() else { return Ok(None) };
        if let Some(known) = fact.tensor() {
            self.values[id.0].get_or_insert_with(|| Held::new(known.clone()));
            return Ok(Some(Fact::constant(known)));
        }
        let is_list = fact.ty.shape.len() == 1 && fact.ty.dtype.is_integer() && count <= LONGEST_SIZE_LIST;
        if self.values[id.0].is_some() && (count <= 1 || is_list) {
            return Ok(Some(Fact::constant(self.tensor(id)?.into_owned()?)));
        }
        Ok(Some(fact))
    }

    fn tensor(&mut self, id: ValueId) -> Result<Tensor<'a>> {
        let graph = &self.schedule.graph;
        let Type { shape, .. } = graph.ty(id);
        match self.values[id.0].clone().zip(Numbers(&self.sizes).shape(shape)) {
            Some((value, shape)) => self.runner.export(value, &shape),
            None => Err(fault!(Limit, "`{}` has more than 2^63 - 1 elements", graph.name(id))),
        }
    }

    /// The assertions and shape rules on sizes that data has decided, which no step has checked.
    fn check_late_conditions(&self) -> Result<()> {
        let graph = &self.schedule.graph;
        for check in &self.schedule.late_checks {
            let holds = check.condition.holds(&self.sizes) != Some(false);
            let broken = || {
                fault!(
                    Shape,
                    "it needs {}, but the run has {}",
                    check.condition,
                    check.condition.substitute(&self.sizes)
                )
            };
            if !holds {
                return Err(broken().in_node(&check.node));
            }
        }
        for assertion in &graph.assertions {
            let actual = graph.ty(assertion.value).substitute(&self.sizes);
            check_assertion(
                format_args!("`{}`", assertion.name),
                &actual,
                &assertion.meaning.substitute(&self.sizes),
            )?;
        }
        Ok(())
    }

    /// Names the input of the graph that a bad index came from, if there is just one that it can have.
    fn with_origin_of_indices(&self, error: Error, stage: &Stage) -> Error {
        if error.code() != Code::IndexOutOfRange {
            return error;
        }
        let graph = &self.schedule.graph;
        let failed = stage.unit(graph).nodes.into_iter().filter(|node| Some(&*node.name) == error.node());
        let mut waiting: Vec<ValueId> =
            failed.filter_map(|node| node.input(node.operator.index_input()?)).collect();
        let mut seen = rustc_hash::FxHashSet::default();
        let mut origins = Vec::new();
        while let Some(value) = waiting.pop() {
            let fact = graph.fact(value);
            if !fact.ty.dtype.is_integer() || fact.is_known() || !seen.insert(value) {
                continue;
            }
            match graph.values[value.0].origin {
                Origin::Input => origins.push(graph.name(value)),
                _ => waiting.extend(graph.producer(value).into_iter().flat_map(|node| node.present_inputs())),
            }
        }
        match origins[..] {
            [name] => error.with_help(format!("the indices come from the input `{name}`")),
            _ => error,
        }
    }
}
