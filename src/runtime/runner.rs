//! The one loop over steps.

use std::time::Duration;

use super::blocks::Blockwise;
use super::call::Destination;
use super::observer::{Labels, Observer, Turn};
use super::unit::Sequence;
use super::{Context, destination, softmax, strided};
use crate::error::{Result, ensure};
use crate::exec::{self, Backend, Held, Registers};
use crate::kernel::Cpu;
use crate::program::{Reduction, Reg, Step, StepKind};
use crate::tensor::{Buffer, Memory, Tensor};
use crate::tile::{Cut, Cuts, Request, Tiling};

/// Plans steps and runs them, within one run's memory.
pub(crate) struct Runner<'p> {
    pub context: &'p Context,
    pub(super) cpu: Cpu,
    /// The time spent copying to and from a GPU.
    pub transfers: Duration,
}

impl<'p> Runner<'p> {
    pub fn new(context: &'p Context) -> Runner<'p> {
        let memory = Memory::limited(context.options.allowed_memory());
        let cpu =
            Cpu { workers: context.options.workers.clone(), memory, order: context.options.chosen_order() };
        Runner { context, cpu, transfers: Duration::ZERO }
    }

    pub fn memory(&self) -> &Memory {
        &self.cpu.memory
    }

    /// Runs the steps in order. The last writes to the `destination`, if there is one, and not to its register.
    pub fn run(
        &mut self,
        sequence: &Sequence,
        registers: &mut Registers,
        mut destination: Option<&mut Destination>,
        labels: &dyn Labels,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        if let Some(softmax) = sequence.softmax.filter(|_| destination.is_none())
            && softmax::run_in_one_pass(self, softmax, sequence, registers, labels, observer)?
        {
            return Ok(());
        }
        let mut first = 0;
        while first < sequence.steps.len() {
            let end = self.end_of_turn(sequence, first);
            let steps = &sequence.steps[first..end];
            let in_node = |error: crate::Error| error.in_node(&steps[0].node);
            self.check_interrupt()?;

            let given = sequence.cuts.as_ref().map(|cuts| cuts[first].as_ref());
            let may_run_blockwise = match given.flatten() {
                Some(cut) => cut.grid.as_ref().is_none_or(|grid| grid.has_two_stages(&steps[0])),
                None => self.context.options.target.ipu().is_some(),
            };
            let reads_in_place = !may_run_blockwise && self.context.options.runs_all_on_the_cpu();
            let adapted =
                strided::adapt(steps, sequence, registers, reads_in_place, self.memory()).map_err(in_node)?;
            let mut grid = match given {
                Some(cut) => {
                    let adopted =
                        |grid| self.context.planner.adopt(&request(&steps[0], registers), steps, grid);
                    cut.and_then(|cut| cut.grid.as_ref()).map(adopted)
                }
                None => self.plan(steps, registers)?,
            };
            if let Some((grid, sections)) = grid.as_mut().zip(self.sections(&steps[0], registers)?) {
                grid.updates = sections;
            }
            let turn = Turn { steps, first, grid: grid.as_ref(), given: given.flatten(), labels };
            if observer.before(&turn, self, registers)? {
                let destination = destination.take_if(|_| end == sequence.steps.len());
                self.take_turn(&Turn { steps: &adapted, ..turn }, sequence, registers, destination)
                    .map_err(in_node)?;
                observer.after(&turn, self, registers)?;
            }
            for (position, step) in (first..).zip(steps) {
                for register in
                    step.registers().filter(|register| sequence.liveness.ends_at(register.0, position))
                {
                    registers.values[register.0] = None;
                }
            }
            first = end;
        }
        Ok(())
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        let interrupt = self.context.options.interrupt.as_ref();
        ensure!(!interrupt.is_some_and(|interrupt| (interrupt.0)()), Limit, "the run was interrupted");
        Ok(())
    }

    /// Joined scatters take one turn, unless one has sections, which the others do not share.
    fn end_of_turn(&self, sequence: &Sequence, first: usize) -> usize {
        let end = sequence.end_of_join(first);
        let has_sections = |step: &Step| {
            self.cpu.order.sums_accurately(step)
                && step.kind.indexing().is_some_and(|indexing| indexing.extent.sections() > 1)
        };
        let joins = end > first + 1
            && self.context.options.joins()
            && !sequence.steps[first..end].iter().any(has_sections);
        if joins { end } else { first + 1 }
    }

    /// Where the order `accurate` cuts the step's updates, if it is a sum of that order. No plan can change that.
    fn sections(&mut self, step: &Step, registers: &mut Registers) -> Result<Option<Cuts>> {
        let Some(indexing) = step.kind.indexing().filter(|_| self.cpu.order.sums_accurately(step)) else {
            return Ok(None);
        };
        let mut count = indexing.extent.sections();
        if count > 1
            && indexing.indices.range.skips
            && let Some(indices) = &mut registers.values[indexing.indices.tensor.0]
        {
            self.fetch(indices)?;
            if !exec::reaches_more_than(&indexing.indices, registers, indexing.most_without_sections()) {
                count = 1;
            }
        }
        Ok(Some(Tiling::even_cuts(indexing.extent.updates, count, 1)))
    }

    /// The tiles of one step, or of several joined ones.
    pub(super) fn plan(&self, steps: &[Step], registers: &Registers) -> Result<Option<Tiling>> {
        let Context { planner, engine, options, .. } = self.context;
        let step = &steps[0];
        let request = request(step, registers);
        let tiling =
            if steps.len() > 1 { planner.plan_joined(&request, steps) } else { planner.plan(&request) };
        let tiling = tiling.map_err(|error| error.in_node(&step.node))?;
        if tiling.as_ref().is_some_and(|tiling| tiling.over_proportion) {
            let node = &step.node;
            self.context.warn(format!(
                "node `{node}`: no plan fits `available_memory_proportion`, so all tile memory is used"
            ));
        }
        if options.backend == Backend::Gpu && engine.backend_for(step) != Backend::Gpu {
            self.context.warn(
                "some steps run on the CPU, since the GPU back end lacks them; `strew plan` lists them"
                    .into(),
            );
        }
        Ok(tiling)
    }

    /// Runs one step on a grid. `base` is the memory of its first output, if that holds what it starts from.
    pub(super) fn run_step(
        &mut self,
        step: &Step,
        grid: Option<&Tiling>,
        registers: &mut Registers,
        base: Option<Buffer>,
    ) -> Result<Vec<Held<'static>>> {
        match grid.filter(|grid| grid.has_two_stages(step)) {
            Some(grid) => self.run_blockwise(step, &Cut::of_grid(grid.clone()), registers),
            None => self.context.engine.run(&self.cpu, step, grid, registers, base, &mut self.transfers),
        }
    }

    fn run_blockwise(
        &mut self,
        step: &Step,
        cut: &Cut,
        registers: &mut Registers,
    ) -> Result<Vec<Held<'static>>> {
        let sections = self.sections(step, registers)?;
        let blockwise = Blockwise::new(step, cut.passes, self, registers)?;
        Ok(blockwise.run(&cut.tiles, sections, self)?.into_iter().map(Held::new).collect())
    }

    /// The value, dense and in host memory.
    pub fn fetch<'v, 'a>(&mut self, value: &'v mut Held<'a>) -> Result<&'v Tensor<'a>> {
        self.context.engine.fetch(value, &self.cpu.memory, &mut self.transfers)
    }

    /// The same, in its shape.
    pub fn export<'a>(&mut self, mut value: Held<'a>, shape: &[usize]) -> Result<Tensor<'a>> {
        Ok(self.fetch(&mut value)?.clone().reshaped(shape))
    }

    fn take_turn(
        &mut self,
        turn: &Turn,
        sequence: &Sequence,
        registers: &mut Registers,
        destination: Option<&mut Destination>,
    ) -> Result<()> {
        let step = &turn.steps[0];
        self.check_unique(step, registers)?;
        if let Some(destination) = destination {
            return destination::deliver(self, step, turn.grid, registers, destination);
        }
        let outputs = match (turn.grid, turn.given) {
            (Some(grid), _) if turn.steps.len() > 1 => {
                self.context.engine.run_joined(&self.cpu, turn.steps, grid, registers)?
            }
            (None, Some(cut)) => self.run_blockwise(step, cut, registers)?,
            (grid, _) => {
                let is_dying = |base: &Reg| sequence.liveness.ends_at(base.0, turn.first);
                let is_on_cpu = self.context.engine.backend_for(step) == Backend::Cpu;
                let base = step.kind.base().filter(|base| is_on_cpu && is_dying(base));
                let base = base.and_then(|base| take_base(step, base, registers));
                self.run_step(step, grid, registers, base)?
            }
        };
        for ((register, _), value) in turn.steps.iter().flat_map(|step| &step.outputs).zip(outputs) {
            registers.values[register.0] = Some(value);
        }
        Ok(())
    }

    fn check_unique(&mut self, step: &Step, registers: &mut Registers) -> Result<()> {
        if self.context.options.unique_indices
            && let StepKind::Scatter(scatter) = &step.kind
            && scatter.reduction == Reduction::None
            && let Some(indices) = &mut registers.values[scatter.indexing.indices.tensor.0]
        {
            scatter.indexing.check_unique(self.fetch(indices)?, &self.cpu.memory)?;
        }
        Ok(())
    }
}

/// The memory that the step's first output starts as, if nothing else can see it any more.
fn take_base(step: &Step, base: Reg, registers: &mut Registers) -> Option<Buffer> {
    if step.kind.inputs().iter().filter(|&&input| input == base).count() > 1 {
        return None;
    }
    let host = &mut registers.values[base.0].as_mut()?.host;
    match host.take_if(|tensor| !tensor.is_empty())?.into_buffer() {
        Ok(buffer) => Some(buffer),
        Err(shared) => {
            *host = Some(shared);
            None
        }
    }
}

pub(crate) fn request<'a>(step: &'a Step, registers: &'a Registers) -> Request<'a> {
    let held = step.kind.indices().and_then(|indices| registers.values[indices.tensor.0].as_ref());
    Request {
        step,
        registers: &registers.storage,
        indices: held.and_then(|held| held.host.as_ref()),
        earlier_scatters: held.map_or(0, |held| held.memo.scatters()),
    }
}
