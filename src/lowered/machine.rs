//! Runs the steps of a listing, one at a time and exactly as they are cut.

use super::blocks::Blockwise;
use super::cut::Cut;
use super::listing::{Action, Listing, Unplanned};
use super::trace::{TilePart, tile_parts};
use super::values::Values;
use crate::error::{Result, ensure, fault};
use crate::exec::{Held, Registers};
use crate::ir::Type;
use crate::program::{Reg, Step};
use crate::runtime::runner::{Runner, request};
use crate::runtime::{Context, Program};
use crate::tensor::Tensor;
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
        let mut values: Vec<Option<Held>> = inputs.into_iter().map(|input| input.map(Held::new)).collect();
        values.resize(storage.len(), None);
        for (value, tensor) in &listing.constants {
            values[value.0] = Some(Held::new(tensor.clone()));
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
        let blockwise = Blockwise::new(step, indexing, cut.passes, &mut self.runner, &self.registers)?;
        let outputs = blockwise.run(&cut.tiles, &mut self.runner)?;
        for ((value, _), tensor) in step.outputs.iter().zip(outputs) {
            self.registers.values[value.0] = Some(Held::new(tensor));
        }
        Ok(())
    }

    /// `program` is the step's graph, compiled.
    pub fn run_unplanned(&mut self, step: &Unplanned, program: &Program) -> Result<()> {
        let outputs = program.run(self.inputs_of(step)?);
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
            self.registers.values[value.0] = Some(Held::new(tensor));
        }
        Ok(())
    }

    pub fn parts(&mut self, step: &Step, cut: &Cut) -> Result<Vec<TilePart>> {
        tile_parts(step, cut, &mut self.runner, &self.registers)
    }

    /// The step's operands, as the inputs of its graph.
    pub fn inputs_of<'s>(&mut self, step: &'s Unplanned) -> Result<Vec<(&'s str, Tensor<'a>)>> {
        let mut inputs = Vec::new();
        for ((name, ty), &operand) in step.graph.inputs().zip(&step.operands) {
            inputs.push((name, self.tensor(operand, ty)?));
        }
        Ok(inputs)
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

    fn fetch_indices(&mut self, step: &Step) -> Result<()> {
        let indices =
            step.kind.indices().and_then(|indices| self.registers.values[indices.tensor.0].as_mut());
        if let Some(indices) = indices {
            self.context.engine.fetch(indices, &mut self.runner.transfers)?;
        }
        Ok(())
    }
}

/// Whether the shape has the type's rank, and its sizes where those are numbers.
fn admits(ty: &Type, shape: &[usize]) -> bool {
    let mut pairs = ty.shape.iter().zip(shape);
    ty.shape.len() == shape.len()
        && pairs.all(|(dim, &size)| dim.size().is_none_or(|declared| declared == size))
}
