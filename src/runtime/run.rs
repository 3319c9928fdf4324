//! One run of a program.

use std::time::{Duration, Instant};

use super::schedule::{Schedule, Stage};
use super::unit::LoweredUnit;
use super::{Context, StepTime};
use crate::error::Result;
use crate::exec::{Backend, Registers, Value};
use crate::ir::{Dim, Fact, FreeSizes, Origin, Type, ValueId, known};
use crate::limits;
use crate::program::{Reduction, Reg, Step, StepKind};
use crate::tensor::Tensor;
use crate::tile::{Request, Tiling};

/// Lowering may depend on the elements of a vector that is no longer than this.
const LONGEST_SIZE_LIST: usize = 4096;

pub(super) struct Run<'p, 'a> {
    schedule: &'p Schedule,
    steps: Steps<'p>,
    values: Vec<Option<Value<'a>>>,
    /// The types of the values whose sizes data decides.
    types: std::collections::HashMap<ValueId, Type>,
    /// The bytes of the live values that nodes have computed.
    held: u128,
    pub transfers: Duration,
}

impl<'p, 'a> Run<'p, 'a> {
    pub fn new(
        context: &'p Context,
        schedule: &'p Schedule,
        inputs: Vec<Option<Tensor<'a>>>,
        timings: Option<&'p mut Vec<StepTime>>,
    ) -> Run<'p, 'a> {
        let values = schedule.initial_values(inputs);
        Run {
            schedule,
            steps: Steps::new(context, timings),
            values,
            types: Default::default(),
            held: 0,
            transfers: Duration::ZERO,
        }
    }

    pub fn all_units(&mut self) -> Result<()> {
        // Refused now, before the steps that lead up to it have filled the memory.
        if let Some((bytes, node)) = &self.schedule.largest_step {
            limits::check_memory(*bytes, self.steps.context.options.allowed_memory())
                .map_err(|error| error.in_node(node))?;
        }
        self.schedule.stages.iter().try_for_each(|stage| match &stage.lowered {
            Some(lowered) => self.run_stage(stage, lowered),
            None => {
                let facts = stage
                    .inputs
                    .iter()
                    .map(|&(input, _)| Ok((input, self.fact(input)?)))
                    .collect::<Result<Vec<_>>>()?;
                self.run_stage(stage, &stage.unit(&self.schedule.graph).lower(facts)?)
            }
        })
    }

    pub fn outputs(&mut self) -> Result<Vec<Tensor<'static>>> {
        let graph = &self.schedule.graph;
        let mut free = FreeSizes::default();
        for (value, asserted) in &graph.assertions {
            free.check(graph.name(*value), self.ty(*value), asserted)?;
        }
        let mut tensors = Vec::new();
        for &output in &graph.outputs {
            let value = known(self.values[output.0].clone())?;
            let ty = self.ty(output).clone();
            tensors.push(self.steps.export(value, &ty)?.into_owned()?);
        }
        self.transfers = self.steps.transfers;
        Ok(tensors)
    }

    fn run_stage(&mut self, stage: &Stage, lowered: &LoweredUnit) -> Result<()> {
        let graph = &self.schedule.graph;
        let held = self.held;
        let mut inputs = Vec::with_capacity(lowered.storage.len());
        for (&(input, last), storage) in stage.inputs.iter().zip(&*lowered.storage) {
            inputs.push(if last { self.values[input.0].take() } else { self.values[input.0].clone() });
            if last && matches!(graph.values[input.0].origin, Origin::Node(_)) {
                self.held -= storage.bytes();
            }
        }
        let results = self.steps.run(lowered, inputs, held)?;
        for ((&(output, _), (_, fact)), value) in
            stage.outputs.iter().zip(&lowered.outputs).zip(results).filter(|(((_, read), _), _)| *read)
        {
            if graph.ty(output) != &fact.ty {
                self.types.insert(output, completed(&fact.ty, || value.tensor().len()));
            }
            self.held += (self.ty(output).element_count().unwrap_or(0) * fact.ty.dtype.size()) as u128;
            self.values[output.0] = Some(value);
        }
        Ok(())
    }

    fn ty(&self, value: ValueId) -> &Type {
        self.types.get(&value).unwrap_or(self.schedule.graph.ty(value))
    }

    fn fact(&mut self, id: ValueId) -> Result<Fact> {
        let ty = self.ty(id).clone();
        let value = self.values[id.0].clone();
        self.steps.fact(ty, value)
    }
}

/// `ty` with the size that only its step could tell, which is the last, from the number of elements.
pub(super) fn completed(ty: &Type, len: impl FnOnce() -> usize) -> Type {
    let mut ty = ty.clone();
    if let Some((last, others)) = ty.shape.split_last_mut().filter(|(last, _)| last.is_unknown()) {
        *last = Dim::from(len()).divide_exactly(&Dim::product(&*others)).unwrap_or(0.into());
    }
    ty
}

/// Plans steps and runs them.
pub(super) struct Steps<'p> {
    context: &'p Context,
    timings: Option<&'p mut Vec<StepTime>>,
    transfers: Duration,
}

impl<'p> Steps<'p> {
    pub fn new(context: &'p Context, timings: Option<&'p mut Vec<StepTime>>) -> Steps<'p> {
        Steps { context, timings, transfers: Duration::ZERO }
    }

    pub fn registers<'a>(lowered: &LoweredUnit, mut values: Vec<Option<Value<'a>>>) -> Registers<'a> {
        values.resize(lowered.storage.len(), None);
        lowered
            .constants
            .iter()
            .for_each(|(register, tensor)| values[register.0] = Some(Value::new(tensor.clone())));
        Registers { storage: lowered.storage.clone(), values }
    }

    /// Gives the unit's outputs. `held` is the memory that the run has in use.
    pub fn run<'a>(
        &mut self,
        lowered: &LoweredUnit,
        inputs: Vec<Option<Value<'a>>>,
        mut held: u128,
    ) -> Result<Vec<Value<'a>>> {
        let first_own = inputs.len();
        let mut registers = Steps::registers(lowered, inputs);
        for (step, dying) in lowered.steps.iter().zip(&lowered.dying) {
            let tiling = self.plan(step, &registers)?;
            held += self.step(step, tiling.as_ref(), &mut registers, dying, held)?;
            for register in dying {
                registers.values[register.0] = None;
                held = held.saturating_sub(if register.0 >= first_own {
                    lowered.storage[register.0].bytes()
                } else {
                    0
                });
            }
        }
        Ok(lowered.outputs.iter().map(|(register, _)| registers.value(*register).clone()).collect())
    }

    pub fn plan(&self, step: &Step, registers: &Registers) -> Result<Option<Tiling>> {
        let tiling = self
            .context
            .planner
            .plan(&request(step, registers))
            .map_err(|error| error.in_node(&step.node))?;
        if tiling.as_ref().is_some_and(|tiling| tiling.over_proportion) {
            let node = &step.node;
            self.context.warn(format!(
                "node `{node}`: no plan fits `available_memory_proportion`, so all tile memory is used"
            ));
        }
        if self.context.engine.backend_for(step) != self.context.options.backend {
            self.context.warn(
                "some steps run on the CPU, since the GPU back end lacks them; `strew plan` lists them"
                    .into(),
            );
        }
        Ok(tiling)
    }

    /// Runs one step, and returns the bytes that it has allocated. It may take over a `dying` register.
    pub fn step(
        &mut self,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &mut Registers,
        dying: &[Reg],
        held: u128,
    ) -> Result<u128> {
        let Context { engine, options, .. } = self.context;
        let clock = self.timings.as_ref().map(|_| (Instant::now(), self.transfers));
        let backend = engine.backend_for(step);
        let mut attempt = || {
            if let (StepKind::Scatter(scatter), true) = (&step.kind, options.unique_indices)
                && scatter.reduction == Reduction::None
                && let Some(indices) = &mut registers.values[scatter.indexing.indices.tensor.0]
            {
                scatter.indexing.check_unique(engine.fetch(indices, &mut self.transfers)?)?;
            }
            let reusable = |base: &Reg| {
                backend == Backend::Cpu
                    && dying.contains(base)
                    && step.kind.inputs().iter().filter(|&input| input == base).count() == 1
            };
            let base = step.kind.base().filter(reusable).and_then(|base| {
                let slot = &mut registers.values[base.0].as_mut()?.host;
                slot.take_if(|tensor| !tensor.is_empty())?
                    .into_buffer()
                    .map_err(|shared| *slot = Some(shared))
                    .ok()
            });
            let bytes = step.fresh_bytes(base.is_some());
            limits::check_memory(held + bytes, options.allowed_memory())?;
            let outputs = engine.run(step, tiling, registers, base, &mut self.transfers)?;
            step.outputs
                .iter()
                .zip(outputs)
                .for_each(|((register, _), value)| registers.values[register.0] = Some(value));
            Ok(bytes)
        };
        let bytes: Result<u128> = attempt();
        if let Some((timings, (start, transfers))) = self.timings.as_mut().zip(clock) {
            let time = start.elapsed().saturating_sub(self.transfers - transfers);
            timings.push(StepTime { kind: step.kind.name(), node: step.node.to_string(), backend, time });
        }
        bytes.map_err(|error| error.in_node(&step.node))
    }

    /// The value in host memory and in its shape.
    pub fn export<'a>(&mut self, mut value: Value<'a>, ty: &Type) -> Result<Tensor<'a>> {
        let shape = known(ty.sizes())?;
        Ok(self.context.engine.fetch(&mut value, &mut self.transfers)?.clone().reshaped(&shape))
    }

    /// What lowering may know of a value: its type, and its elements if they could be sizes.
    pub fn fact(&mut self, ty: Type, value: Option<Value>) -> Result<Fact> {
        let count = ty.element_count().unwrap_or(usize::MAX);
        match value.filter(|_| {
            count <= 1 || (ty.shape.len() == 1 && ty.dtype.is_integer() && count <= LONGEST_SIZE_LIST)
        }) {
            Some(value) => Ok(Fact::constant(self.export(value, &ty)?.into_owned()?)),
            None => Ok(ty.into()),
        }
    }
}

pub(super) fn request<'a>(step: &'a Step, registers: &'a Registers) -> Request<'a> {
    let indices =
        step.kind.indices().and_then(|indices| registers.values[indices.tensor.0].as_ref()?.host.as_ref());
    Request { step, registers: &registers.storage, indices }
}
