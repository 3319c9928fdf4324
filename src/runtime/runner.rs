//! Plans steps and runs them, within one run's memory.

use std::time::{Duration, Instant};

use super::unit::{LoweredUnit, SizedUnit};
use super::{Context, StepTime};
use crate::error::{Result, ensure};
use crate::exec::{Backend, Held, Registers};
use crate::kernel::Cpu;
use crate::program::{Reduction, Reg, Step, StepKind};
use crate::tensor::{Buffer, Memory, Tensor};
use crate::tile::{Request, Tiling};

pub(crate) struct Runner<'p> {
    context: &'p Context,
    cpu: Cpu,
    timings: Option<&'p mut Vec<StepTime>>,
    pub transfers: Duration,
}

/// What runs next: one step, or several joined scatters.
pub(crate) struct Next {
    pub count: usize,
    pub tiling: Option<Tiling>,
}

impl<'p> Runner<'p> {
    pub fn new(context: &'p Context, timings: Option<&'p mut Vec<StepTime>>) -> Runner<'p> {
        let cpu = Cpu { memory: Memory::limited(context.options.allowed_memory()), ..context.options.cpu() };
        Runner { context, cpu, timings, transfers: Duration::ZERO }
    }

    pub fn memory(&self) -> &Memory {
        &self.cpu.memory
    }

    pub fn registers<'a>(
        lowered: &LoweredUnit,
        sized: &SizedUnit,
        mut values: Vec<Option<Held<'a>>>,
    ) -> Registers<'a> {
        values.resize(sized.storage.len(), None);
        for (register, tensor) in &lowered.constants {
            values[register.0] = Some(Held::new(tensor.clone()));
        }
        Registers { storage: sized.storage.clone(), values }
    }

    /// Gives the unit's outputs.
    pub fn run_unit<'a>(
        &mut self,
        lowered: &LoweredUnit,
        sized: &SizedUnit,
        inputs: Vec<Option<Held<'a>>>,
    ) -> Result<Vec<Held<'a>>> {
        let mut registers = Runner::registers(lowered, sized, inputs);
        let mut next = 0;
        while let Some(step) = sized.steps.get(next) {
            let Next { count, tiling } = self.plan_next(&sized.steps[next..], &registers)?;
            let positions = next..next + count;
            match &tiling {
                Some(tiling) if count > 1 => {
                    self.run_joined(&sized.steps[positions.clone()], tiling, &mut registers)?
                }
                _ => self.run_step(step, tiling.as_ref(), &mut registers, &lowered.dying[next])?,
            }
            for register in lowered.dying[positions].iter().flatten() {
                registers.values[register.0] = None;
            }
            next += count;
        }
        Ok(lowered.outputs.iter().map(|&register| registers.value(register).clone()).collect())
    }

    pub fn plan(&self, step: &Step, registers: &Registers) -> Result<Option<Tiling>> {
        let context = self.context;
        let tiling =
            context.planner.plan(&request(step, registers)).map_err(|error| error.in_node(&step.node))?;
        if tiling.as_ref().is_some_and(|tiling| tiling.over_proportion) {
            let node = &step.node;
            context.warn(format!(
                "node `{node}`: no plan fits `available_memory_proportion`, so all tile memory is used"
            ));
        }
        if context.engine.backend_for(step) != context.options.backend {
            context.warn(
                "some steps run on the CPU, since the GPU back end lacks them; `strew plan` lists them"
                    .into(),
            );
        }
        Ok(tiling)
    }

    /// Plans the first of the `steps`, and with it those that can share its walk over the indices.
    pub fn plan_next(&self, steps: &[Step], registers: &Registers) -> Result<Next> {
        let Some(mut tiling) = self.plan(&steps[0], registers)? else {
            return Ok(Next { count: 1, tiling: None });
        };
        let Context { engine, planner, .. } = self.context;
        let first = request(&steps[0], registers);
        let mut count = 1;
        while let Some(later) = steps.get(count) {
            let mut earlier_outputs = steps[..count].iter().flat_map(|step| &step.outputs);
            let joins = engine.can_join(&steps[0], later)
                && planner.joins(&first, &tiling)
                && !earlier_outputs.any(|(output, _)| later.kind.inputs().contains(output))
                && self.plan(later, registers)?.as_ref() == Some(&tiling);
            if !joins {
                break;
            }
            count += 1;
        }
        if count > 1 {
            tiling = planner.plan_joined(&first, tiling, count);
        }
        Ok(Next { count, tiling: Some(tiling) })
    }

    /// Runs one step, which may take over the memory of a `dying` register.
    pub fn run_step(
        &mut self,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &mut Registers,
        dying: &[Reg],
    ) -> Result<()> {
        self.supervised(std::slice::from_ref(step), |runner| runner.compute(step, tiling, registers, dying))
    }

    fn run_joined(&mut self, steps: &[Step], tiling: &Tiling, registers: &mut Registers) -> Result<()> {
        self.supervised(steps, |runner| {
            let outputs = runner.context.engine.run_joined(&runner.cpu, steps, tiling, registers)?;
            for ((register, _), value) in steps.iter().flat_map(|step| &step.outputs).zip(outputs) {
                registers.values[register.0] = Some(value);
            }
            Ok(())
        })
    }

    /// Does the `work` of some steps, unless the run is interrupted, and shares its time out among them.
    fn supervised(&mut self, steps: &[Step], work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let is_interrupted = self.context.options.interrupt.as_ref().is_some_and(|interrupt| (interrupt.0)());
        ensure!(!is_interrupted, Limit, "the run was interrupted");
        let start = self.timings.is_some().then(Instant::now);
        let earlier_transfers = self.transfers;
        let outcome = work(self);
        if let Some((timings, start)) = self.timings.as_mut().zip(start) {
            let time = start.elapsed().saturating_sub(self.transfers - earlier_transfers);
            timings.extend(steps.iter().map(|step| StepTime {
                kind: step.kind.name(),
                node: step.node.to_string(),
                backend: self.context.engine.backend_for(step),
                time: time / steps.len() as u32,
            }));
        }
        outcome.map_err(|error| error.in_node(&steps[0].node))
    }

    /// The value in host memory and in its shape.
    pub fn export<'a>(&mut self, mut value: Held<'a>, shape: &[usize]) -> Result<Tensor<'a>> {
        Ok(self.context.engine.fetch(&mut value, &mut self.transfers)?.clone().reshaped(shape))
    }

    fn compute(
        &mut self,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &mut Registers,
        dying: &[Reg],
    ) -> Result<()> {
        let Context { engine, options, .. } = self.context;
        if options.unique_indices
            && let StepKind::Scatter(scatter) = &step.kind
            && scatter.reduction == Reduction::None
            && let Some(indices) = &mut registers.values[scatter.indexing.indices.tensor.0]
        {
            scatter.indexing.check_unique(engine.fetch(indices, &mut self.transfers)?, &self.cpu.memory)?;
        }
        let base =
            if engine.backend_for(step) == Backend::Cpu { take_base(step, registers, dying) } else { None };
        let outputs = engine.run(&self.cpu, step, tiling, registers, base, &mut self.transfers)?;
        for ((register, _), value) in step.outputs.iter().zip(outputs) {
            registers.values[register.0] = Some(value);
        }
        Ok(())
    }
}

/// The memory that the step's first output starts as, if nothing else can see it any more.
fn take_base(step: &Step, registers: &mut Registers, dying: &[Reg]) -> Option<Buffer> {
    let base = step.kind.base().filter(|base| dying.contains(base))?;
    if step.kind.inputs().iter().filter(|&&input| input == base).count() > 1 {
        return None;
    }
    let slot = &mut registers.values[base.0].as_mut()?.host;
    match slot.take_if(|tensor| !tensor.is_empty())?.into_buffer() {
        Ok(buffer) => Some(buffer),
        Err(shared) => {
            *slot = Some(shared);
            None
        }
    }
}

pub(crate) fn request<'a>(step: &'a Step, registers: &'a Registers) -> Request<'a> {
    let indices =
        step.kind.indices().and_then(|indices| registers.values[indices.tensor.0].as_ref()?.host.as_ref());
    Request { step, registers: &registers.storage, indices }
}
