//! Runs the steps of a listing, one at a time and exactly as they are cut.

use super::blocks::{Blockwise, run_alone};
use super::cut::Cut;
use super::listing::{Action, Listing, Unplanned};
use super::operands::operands_mut;
use super::values::Values;
use crate::error::{Result, ensure, fault};
use crate::exec::{Registers, Value};
use crate::ir::Type;
use crate::program::{Indexing, Reg, Start, Step, StepKind, Storage};
use crate::runtime::runner::{Runner, request};
use crate::runtime::{Context, Program};
use crate::tensor::{DType, Tensor};
use crate::tile::{PlannedStep, Tiling};

pub(super) struct Machine<'p, 'a> {
    context: &'p Context,
    values: &'p Values,
    pub runner: Runner<'p>,
    registers: Registers<'a>,
}

impl<'p, 'a> Machine<'p, 'a> {
    /// Steps that need an input which is `None` cannot run.
    pub fn new(
        listing: &'p Listing,
        context: &'p Context,
        inputs: Vec<Option<Tensor<'a>>>,
    ) -> Machine<'p, 'a> {
        let storage = listing.values.all_storage();
        let mut values: Vec<Option<Value>> = inputs.into_iter().map(|input| input.map(Value::new)).collect();
        values.resize(storage.len(), None);
        for (value, tensor) in &listing.constants {
            values[value.0] = Some(Value::new(tensor.clone()));
        }
        let registers = Registers { storage: storage.into(), values };
        Machine { context, values: &listing.values, runner: Runner::new(context, None), registers }
    }

    pub fn can_run(&self, action: &Action) -> bool {
        action.operands().iter().all(|operand| self.registers.values[operand.0].is_some())
    }

    /// The tiles that the planner would choose, knowing the indices if they are there.
    pub fn plan(&mut self, step: &Step) -> Result<Option<Tiling>> {
        self.fetch_indices(step)?;
        self.runner.plan(step, &self.registers)
    }

    /// The step without its nodes.
    pub fn describe(&mut self, step: &Step, cut: Option<&Cut>) -> Result<PlannedStep> {
        self.fetch_indices(step)?;
        let Context { planner, engine, .. } = self.context;
        let request = request(step, &self.registers);
        let described = match cut {
            Some(cut) => planner.describe_given(&request, &cut.tiles, cut.passes, cut.grid.as_ref()),
            None => planner.describe(&request, None),
        };
        let described = described.map_err(|error| error.in_node(&step.node))?;
        Ok(PlannedStep { backend: engine.backend_for(step).to_string(), ..described })
    }

    /// The step may take over the memory of a value that is `dying`.
    pub fn run_planned(&mut self, step: &Step, cut: Option<&Cut>, dying: &[Reg]) -> Result<()> {
        let (Some(cut @ Cut { grid: None, .. }), Some(indexing)) = (cut, step.kind.indexing()) else {
            let grid = cut.and_then(|cut| cut.grid.as_ref());
            return self.runner.run_step(step, grid, &mut self.registers, dying);
        };
        let outputs = self.blockwise(step, indexing, cut)?.run(&cut.tiles, &mut self.runner)?;
        for ((value, _), tensor) in step.outputs.iter().zip(outputs) {
            self.registers.values[value.0] = Some(Value::new(tensor));
        }
        Ok(())
    }

    /// `program` is the step's graph, compiled.
    pub fn run_unplanned(&mut self, step: &Unplanned, program: &Program) -> Result<()> {
        let mut inputs = Vec::new();
        for ((name, ty), &operand) in step.graph.inputs().zip(&step.operands) {
            inputs.push((name, self.tensor(operand, ty)?));
        }
        let outputs = program.run(inputs);
        for warning in program.warnings() {
            self.context.warn(warning);
        }
        let outputs = outputs?;
        for ((name, _), &value) in step.graph.outputs().zip(&step.outputs) {
            let tensor = outputs.get(name)?.clone();
            let declared = self.values.ty(value);
            let fits = match declared.element_count() {
                Some(count) => count == tensor.len(),
                None => admits(declared, tensor.shape()),
            };
            ensure!(
                fits,
                Shape,
                "{}, but the run makes it {}",
                self.values.describe(value),
                Type::of(&tensor)
            );
            self.registers.values[value.0] = Some(Value::new(tensor));
        }
        Ok(())
    }

    /// What each tile of a scatter holds before any merge, in the order of the tiles. Other steps have no parts.
    pub fn parts(&mut self, step: &Step, cut: &Cut) -> Result<Vec<Tensor<'static>>> {
        let StepKind::Scatter(scatter) = &step.kind else { return Ok(Vec::new()) };
        let blockwise = self.blockwise(step, &scatter.indexing, cut)?;
        cut.tiles.iter().map(|tile| blockwise.part(scatter, tile, &mut self.runner)).collect()
    }

    pub fn release(&mut self, values: &[Reg]) {
        for value in values {
            self.registers.values[value.0] = None;
        }
    }

    /// The value's elements, in the type that an output or a graph's input has for them.
    pub fn tensor(&mut self, value: Reg, ty: &Type) -> Result<Tensor<'a>> {
        let held = self.registers.value(value).clone();
        let shape = match self.values.ty(value).sizes() {
            Some(own) => ty.sizes().unwrap_or(own),
            None => held.tensor().shape().to_vec(),
        };
        if !admits(ty, &shape) {
            let found = Type::new(ty.dtype, shape);
            return Err(fault!(
                Shape,
                "`{}` should be {ty}, but the run makes it {found}",
                self.values.name(value)
            ));
        }
        self.runner.export(held, &shape)
    }

    fn flat(&mut self, value: Reg) -> Result<Tensor<'a>> {
        let held = self.registers.value(value).clone();
        self.runner.export(held, &[self.values.storage(value).len])
    }

    fn fetch_indices(&mut self, step: &Step) -> Result<()> {
        let indices =
            step.kind.indices().and_then(|indices| self.registers.values[indices.tensor.0].as_mut());
        if let Some(indices) = indices {
            self.context.engine.fetch(indices, &mut self.runner.transfers)?;
        }
        Ok(())
    }

    fn blockwise<'s>(&mut self, step: &'s Step, indexing: &'s Indexing, cut: &Cut) -> Result<Blockwise<'s>>
    where
        'a: 's,
    {
        let slots = Storage { dtype: DType::U32, len: indexing.indices.count };
        let slots = self.compute(step, StepKind::Slots(indexing.indices.clone()), slots)?;
        let mut initial = None;
        let data = match &step.kind {
            StepKind::Gather(gather) => self.flat(gather.table.0)?,
            StepKind::Scatter(scatter) => {
                if let Start::Tensor(value) = scatter.start {
                    initial = Some(self.flat(value)?);
                }
                let updates = Storage { dtype: scatter.updates.dtype(), len: scatter.updates.len() };
                self.compute(step, StepKind::Map(scatter.updates.clone()), updates)?
            }
            _ => unreachable!("only scatters and gathers have tiles"),
        };
        Ok(Blockwise { step, indexing, slots, data, initial, passes: cut.passes })
    }

    /// Runs a step that `owner` needs, whose output is no value of the listing.
    fn compute(&mut self, owner: &Step, mut kind: StepKind, output: Storage) -> Result<Tensor<'static>> {
        let mut operands = Vec::new();
        for operand in operands_mut(&mut kind) {
            operands.push(self.flat(*operand)?);
            *operand = Reg(operands.len() - 1);
        }
        Ok(run_alone(&mut self.runner, owner, kind, None, operands, &[output])?.remove(0))
    }
}

/// Whether the shape has the type's rank, and its sizes where those are numbers.
fn admits(ty: &Type, shape: &[usize]) -> bool {
    let mut pairs = ty.shape.iter().zip(shape);
    ty.shape.len() == shape.len()
        && pairs.all(|(dim, &size)| dim.size().is_none_or(|declared| declared == size))
}
