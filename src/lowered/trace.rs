//! Keeps what the steps of a run make.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::blocks::{Blockwise, fetch};
use super::cut::Cut;
use super::flatten::natural_type;
use super::values::Values;
use crate::error::{Result, fault};
use crate::exec::Registers;
use crate::ir::ValueId;
use crate::program::{Step, StepKind};
use crate::runtime::run::Run;
use crate::runtime::runner::Runner;
use crate::runtime::stage::Stage;
use crate::runtime::unit::{LoweredUnit, SizedUnit};
use crate::runtime::{Program, inputs};
use crate::size::Sizes;
use crate::tensor::Tensor;

/// What the steps of one run made, by name and in their order.
///
/// Each output of a step is there under its own name. If a scatter's output is `NAME`, then `NAME/tile3` is
/// what its tile 3 held before any merge, as `[groups, slots, columns]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    tensors: IndexMap<String, Tensor<'static>>,
}

impl Trace {
    /// A tensor. It is a `graph` error if there is none of that name.
    pub fn get(&self, name: &str) -> Result<&Tensor<'static>> {
        self.tensors.get(name).ok_or_else(|| {
            let known = self.tensors.keys().map(String::as_str);
            fault!(Graph, "the trace has no tensor `{name}`").suggest(name, known)
        })
    }

    /// All its tensors, which [`save_tensors`](crate::save_tensors) takes as they are.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor<'static>)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

/// What a tile of a scatter holds before any merge.
pub(super) struct TilePart {
    number: usize,
    tensor: Tensor<'static>,
}

/// Only a scatter has any. They are taken before the step runs, since it may overwrite its initial values.
pub(super) fn tile_parts(
    step: &Step,
    cut: &Cut,
    runner: &mut Runner,
    registers: &Registers,
) -> Result<Vec<TilePart>> {
    let StepKind::Scatter(scatter) = &step.kind else { return Ok(Vec::new()) };
    let blockwise = Blockwise::new(step, &scatter.indexing, cut.passes, runner, registers)?;
    let mut parts = Vec::new();
    for given in &cut.tiles {
        parts.push(TilePart { number: given.number, tensor: blockwise.part(scatter, given, runner)? });
    }
    Ok(parts)
}

pub(super) struct Tracer<'v> {
    /// These keep their names, and whatever else is traced gives way.
    values: &'v Values,
    pub trace: Trace,
}

impl<'v> Tracer<'v> {
    pub fn new(values: &'v Values) -> Tracer<'v> {
        Tracer { values, trace: Trace::default() }
    }

    pub fn keep(&mut self, name: &str, tensor: Tensor<'static>) {
        self.trace.tensors.insert(name.to_owned(), tensor);
    }

    pub fn keep_parts(&mut self, output: &str, parts: Vec<TilePart>) {
        for TilePart { number, tensor } in parts {
            let name = self.free_name(&format!("{output}/tile{number}"));
            self.keep(&name, tensor);
        }
    }

    /// Keeps what the steps inside an unplanned one make, as a run lowers and plans them. The program's
    /// outputs go by these `names`.
    pub fn look_inside(
        &mut self,
        program: &Program,
        given: Vec<(&str, Tensor)>,
        names: &[&str],
    ) -> Result<()> {
        let mut sizes = Sizes::default();
        let bound = inputs::bind(program.graph(), given, &mut sizes, &program.context)?;
        let schedule = program.schedule(&sizes)?;
        let output_names = schedule.graph.outputs.iter().copied().zip(names.iter().copied()).collect();
        let run = Run::new(&schedule, Runner::new(&program.context, None), sizes, bound);
        let mut walk = Walk { tracer: self, run, output_names };
        schedule.stages.iter().try_for_each(|stage| walk.visit_stage(stage))
    }

    fn free_name(&self, stem: &str) -> String {
        let is_taken = |name: &str| self.values.has(name) || self.trace.tensors.contains_key(name);
        let mut name = stem.to_owned();
        let mut number = self.trace.tensors.len();
        while is_taken(&name) {
            name = format!("{stem}_{number}");
            number += 1;
        }
        name
    }
}

struct Walk<'t, 'v, 'p, 'a> {
    tracer: &'t mut Tracer<'v>,
    run: Run<'p, 'a>,
    output_names: HashMap<ValueId, &'t str>,
}

impl Walk<'_, '_, '_, '_> {
    fn visit_stage(&mut self, stage: &Stage) -> Result<()> {
        if let Some(lowered) = &stage.lowered
            && let Some(sized) = stage.sized(&self.run.schedule.graph, &self.run.sizes)
        {
            return self.visit_unit(stage, lowered, &sized);
        }
        // The run that came before has reported whatever stands in the way.
        let Some(lowered) = self.run.lower(stage)? else { return Ok(()) };
        self.visit_unit(stage, &lowered, lowered.checked()?)
    }

    fn visit_unit(&mut self, stage: &Stage, lowered: &LoweredUnit, sized: &SizedUnit) -> Result<()> {
        let inputs = self.run.take_inputs(stage, sized.storage.len());
        let mut registers = Runner::registers(lowered, sized, inputs);
        let mut parts_by_step = Vec::new();
        for step in &sized.steps {
            let runner = &mut self.run.runner;
            let tiling = runner.plan(step, &registers)?;
            parts_by_step.push(match &tiling {
                Some(grid) => tile_parts(step, &Cut::of_grid(grid.clone()), runner, &registers)?,
                None => Vec::new(),
            });
            runner.run_step(step, tiling.as_ref(), &mut registers, &[])?;
        }
        let results = lowered.outputs.iter().map(|register| registers.values[register.0].clone());
        self.run.keep_outputs(stage, lowered, sized, results);

        let graph = &self.run.schedule.graph;
        for (step, mut parts) in sized.steps.iter().zip(parts_by_step) {
            for &(register, storage) in &step.outputs {
                let flat = fetch(register, &mut self.run.runner, &registers)?.into_owned()?;
                let result = lowered.outputs.iter().position(|&output| output == register);
                let result = result.map(|position| stage.outputs[position].value);
                let name = match result.map(|value| (value, self.output_names.get(&value))) {
                    Some((_, Some(&name))) => name.to_owned(),
                    Some((value, None)) => self.tracer.free_name(graph.name(value)),
                    None => self.tracer.free_name(&format!("{}/{}", step.node, step.kind.name())),
                };
                let ty = match result {
                    Some(value) => graph.ty(value).substitute(&self.run.sizes),
                    None => natural_type(step, storage),
                };
                let shape = ty.sizes().filter(|shape| shape.iter().product::<usize>() == flat.len());
                let shape = shape.unwrap_or(vec![flat.len()]);
                self.tracer.keep(&name, flat.reshaped(&shape));
                self.tracer.keep_parts(&name, std::mem::take(&mut parts));
            }
        }
        Ok(())
    }
}
