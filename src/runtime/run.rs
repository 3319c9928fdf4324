//! One run of a schedule.

use std::borrow::Cow;
use std::sync::Arc;

use super::call::Destination;
use super::inputs::{Bound, check_destination};
use super::observer::{LONGEST_SIZE_LIST, Labels, Observer};
use super::runner::Runner;
use super::schedule::{Schedule, Sizing, substituted};
use super::stage::Stage;
use super::unit::{LoweredUnit, Sequence};
use super::{Call, Context, Outputs, Program};
use crate::error::{Code, Error, Result, fault};
use crate::exec::Held;
use crate::ir::{Fact, Graph, Node, Origin, Type, ValueId, check_assertion};
use crate::limits;
use crate::program::{Numbers, Reg, Step};
use crate::size::{Dim, Sizes};
use crate::tensor::{PerAxis, Tensor};

pub(super) struct Run<'p, 'a> {
    program: &'p Program,
    sizing: &'p Sizing,
    schedule: &'p Schedule,
    runner: Runner<'p>,
    /// The sizes of the call, and those that data has decided so far.
    sizes: Cow<'p, Sizes>,
    values: Vec<Option<Held<'a>>>,
}

impl<'p, 'a> Run<'p, 'a> {
    pub fn new(
        program: &'p Program,
        sizing: &'p Sizing,
        runner: Runner<'p>,
        inputs: Vec<Option<Held<'a>>>,
    ) -> Run<'p, 'a> {
        let schedule = &*sizing.schedule;
        let values = schedule.initial_values(inputs);
        Run { program, sizing, schedule, runner, sizes: Cow::Borrowed(&sizing.sizes), values }
    }

    /// Runs every stage, and gives the outputs.
    pub fn complete(
        program: &'p Program,
        sizing: &'p Sizing,
        context: &'p Context,
        mut bound: Bound<'_, 'a>,
        observer: &mut dyn Observer,
    ) -> Result<Outputs> {
        // Refused now, before the steps that lead up to it have filled the memory.
        if let Some((bytes, node)) = &sizing.largest_step {
            limits::check_memory(*bytes, context.options.allowed_memory())
                .map_err(|error| error.in_node(node))?;
        }
        let runner = Runner::new(context);
        let is_direct = match &bound.destinations[..] {
            [only] => context.options.runs_all_on_the_cpu() && is_written_last(sizing, only),
            _ => false,
        };
        let mut direct = bound.destinations.pop_if(|_| is_direct);
        bound.copy_from_destinations(runner.memory())?;

        let mut run = Run::new(program, sizing, runner, std::mem::take(&mut bound.inputs));
        run.stages(direct.as_mut(), observer)?;
        run.check_late_conditions()?;
        let mut tensors = Vec::with_capacity(run.schedule.graph.outputs.len());
        for (position, &output) in run.schedule.graph.outputs.iter().enumerate() {
            let is_delivered = direct.as_ref().is_some_and(|direct| direct.output == position);
            tensors.push(if is_delivered { None } else { Some(run.tensor(output)?.into_owned()?) });
        }
        observer.finished(&run.runner);
        let mut outputs = Outputs::new(program.output_names.clone(), tensors);
        bound.copy_to_destinations(&mut outputs)?;
        Ok(outputs)
    }

    /// The last step writes to the `destination`, if there is one.
    pub fn stages(
        &mut self,
        mut destination: Option<&mut Destination>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let stages = &self.schedule.stages;
        for (position, stage) in stages.iter().enumerate() {
            let destination = destination.take_if(|_| position + 1 == stages.len());
            let outcome = self.run_stage(position, stage, destination, observer);
            outcome.map_err(|error| self.with_origin_of_indices(error, stage))?;
        }
        Ok(())
    }

    fn run_stage(
        &mut self,
        position: usize,
        stage: &Stage,
        destination: Option<&mut Destination>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let graph = &self.schedule.graph;
        let kept = self.sizing.sequences.get(position).and_then(Option::as_ref).map(Cow::Borrowed);
        if let Some(lowered) = &stage.lowered
            && let Some(sequence) = kept.or_else(|| stage.sized(graph, &self.sizes))
        {
            return self.run_lowered(stage, lowered, &sequence, destination, observer);
        }
        if let [node] = stage.unit(graph).nodes[..]
            && node.checks.awaits_condition
        {
            return self.run_branch(stage, node, observer);
        }
        match self.lower(stage)? {
            Some(lowered) => self.run_lowered(stage, &lowered, lowered.checked()?, None, observer),
            None => observer.unplanned(stage.names(graph), &self.runner),
        }
    }

    fn run_lowered(
        &mut self,
        stage: &Stage,
        lowered: &LoweredUnit,
        sequence: &Sequence,
        destination: Option<&mut Destination>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let inputs = self.take_inputs(stage, sequence.storage.len());
        let mut registers = lowered.registers(sequence, inputs);
        let labels = StageLabels {
            program: self.program,
            graph: &self.schedule.graph,
            sizes: &self.sizes,
            stage,
            lowered,
        };
        self.runner.run(sequence, &mut registers, destination, &labels, observer)?;
        let results = lowered.outputs.iter().map(|register| registers.values[register.0].clone());
        self.keep_outputs(stage, lowered, sequence, results);
        Ok(())
    }

    /// Runs a node whose first input chooses what it does, as a program of its own in which that is a constant.
    fn run_branch(&mut self, stage: &Stage, node: &Node, observer: &mut dyn Observer) -> Result<()> {
        let graph = &self.schedule.graph;
        let mut operands = Vec::new();
        for input in node.present_inputs() {
            // This also makes a tensor of a list of sizes.
            if self.fact(input)?.is_none() || self.values[input.0].is_none() {
                return observer.unplanned(stage.names(graph), &self.runner);
            }
            operands.push(self.tensor(input)?);
        }
        self.take_inputs(stage, 0);
        let branch = self.schedule.branch(node, &operands, &self.sizes, &self.program.context.options)?;
        let options = &self.runner.context.options;
        let call = operands.into_iter().skip(1).fold(Call::new().options(options), Call::input);
        let results = branch.observe(call, observer)?.into_tensors();
        branch.warnings().into_iter().for_each(|warning| self.program.warn(warning));
        for (output, tensor) in node.wanted_outputs().zip(results) {
            for (dim, &size) in graph.ty(output).shape.iter().zip(tensor.shape()) {
                self.learn(dim.shared_name(), || size.into());
            }
            self.values[output.0] = Some(Held::new(tensor));
        }
        Ok(())
    }

    /// Takes note of a size that data has decided, unless its name has one already.
    fn learn(&mut self, name: Option<&Arc<str>>, size: impl FnOnce() -> Dim) {
        if let Some(name) = name.filter(|name| !self.sizes.contains_key(*name)) {
            self.sizes.to_mut().insert(name.clone(), size());
        }
    }

    /// The stage lowered at this run's sizes and values. `None` if some of those are missing.
    fn lower(&mut self, stage: &Stage) -> Result<Option<LoweredUnit>> {
        let mut inputs = Vec::new();
        for input in &stage.inputs {
            let Some(fact) = self.fact(input.value)? else { return Ok(None) };
            inputs.push((input.value, fact));
        }
        let graph = &self.schedule.graph;
        stage.unit(graph).lower(inputs, &substituted(&graph.sizes, &self.sizes))
    }

    /// The values that the stage starts from. Those that nothing else reads are moved.
    fn take_inputs(&mut self, stage: &Stage, room: usize) -> Vec<Option<Held<'a>>> {
        let mut inputs = Vec::with_capacity(room);
        for input in &stage.inputs {
            let value = &mut self.values[input.value.0];
            inputs.push(if input.is_last_use { value.take() } else { value.clone() });
        }
        inputs
    }

    /// Keeps a stage's results, and learns the sizes that it has decided. Without a result, as in a plan,
    /// a size that its step would find is taken to be the greatest.
    fn keep_outputs(
        &mut self,
        stage: &Stage,
        lowered: &LoweredUnit,
        sequence: &Sequence,
        results: impl IntoIterator<Item = Option<Held<'a>>>,
    ) {
        for (name, size) in &lowered.found_sizes {
            self.learn(Some(name), || size.clone());
        }
        for ((output, register), result) in stage.outputs.iter().zip(&lowered.outputs).zip(results) {
            if let [rows, last] = &self.schedule.graph.ty(output.value).shape[..] {
                let host = result.as_ref().and_then(|result| result.host.as_ref());
                let len = host.map_or(sequence.storage[register.0].len, Tensor::len);
                self.learn(last.shared_name(), || Dim::from(len).quotient(rows));
            }
            if output.is_read {
                self.values[output.value.0] = result;
            }
        }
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
        let shape: Option<PerAxis<usize>> = shape.iter().map(|dim| Numbers(&self.sizes).size(dim)).collect();
        match self.values[id.0].clone().zip(shape) {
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

/// Whether the destination's output is all that the run's last step gives, and nothing can fail after that step.
/// If the destination holds an input, that step must be a scatter onto it, and nothing else may read it.
fn is_written_last(sizing: &Sizing, destination: &Destination) -> bool {
    let Schedule { graph, stages, late_checks, .. } = &*sizing.schedule;
    let (Some(stage), Some(Some(sequence))) = (stages.last(), sizing.sequences.last()) else { return false };
    let (Some(lowered), Some(step)) = (&stage.lowered, sequence.steps.last()) else { return false };
    let ([output], [(register, _)]) = (&stage.outputs[..], &step.outputs[..]) else { return false };
    let ty = graph.ty(output.value);
    let fits = |shape: Vec<usize>| check_destination(destination.view.view(), ty.dtype, &shape).is_ok();
    let is_last = graph.outputs == [output.value]
        && destination.output == 0
        && lowered.outputs == [*register]
        && late_checks.is_empty()
        && graph.assertions.is_empty()
        && Numbers(&sizing.sizes).shape(&ty.shape).is_some_and(fits);
    let Some(input) = destination.input.map(|position| graph.inputs[position].value) else { return is_last };
    let holds_input = |register: &Reg| stage.inputs.get(register.0).is_some_and(|held| held.value == input);
    let reads = sequence.steps.iter().flat_map(|step| step.kind.inputs()).filter(holds_input).count();
    let readers = stages.iter().filter(|stage| stage.inputs.iter().any(|held| held.value == input)).count();
    let is_scattered_onto =
        step.kind.as_scatter().is_some() && step.kind.base().as_ref().is_some_and(holds_input);
    is_last && is_scattered_onto && reads == 1 && readers == 1
}

struct StageLabels<'l> {
    program: &'l Program,
    graph: &'l Graph,
    sizes: &'l Sizes,
    stage: &'l Stage,
    lowered: &'l LoweredUnit,
}

impl Labels for StageLabels<'_> {
    fn nodes(&self, _: usize, step: &Step) -> Vec<String> {
        self.stage.names_in(self.graph, step)
    }

    fn value(&self, register: Reg) -> Option<(&str, Type)> {
        let value =
            self.stage.outputs[self.lowered.outputs.iter().position(|&output| output == register)?].value;
        let mut outputs = self.graph.outputs.iter().zip(self.program.graph.outputs());
        let users_name = outputs.find_map(|(&output, (name, _))| (output == value).then_some(name));
        Some((users_name.unwrap_or(self.graph.name(value)), self.graph.ty(value).substitute(self.sizes)))
    }
}
