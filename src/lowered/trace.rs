//! Keeps what the steps of a run make.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::flatten::natural_type;
use super::unplanned::Nested;
use crate::error::{Result, fault};
use crate::exec::Registers;
use crate::ir::Type;
use crate::program::{Step, StepKind};
use crate::runtime::blocks::{Blockwise, fetch};
use crate::runtime::observer::{Observer, Turn};
use crate::runtime::runner::Runner;
use crate::tensor::Tensor;
use crate::tile::Cut;
use crate::verify::Values;

/// What the steps of one run made, by name and in their order.
///
/// Each output of a step is there under its own name. If a scatter's output is `NAME`, then `NAME/tile3` is
/// what its tile 3 held before any merge, as `[groups, slots, columns]`. For a gather, it is that tile's candidates,
/// as `[groups, updates, columns]`: the rows whose slots it has, and zeros for the others.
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

/// What a tile holds before it meets the others.
struct TilePart {
    number: usize,
    tensor: Tensor<'static>,
}

/// They are taken before the step runs, since a scatter may overwrite its initial values.
fn tile_parts(step: &Step, cut: &Cut, runner: &mut Runner, registers: &Registers) -> Result<Vec<TilePart>> {
    let blockwise = Blockwise::new(step, cut.passes, runner, registers)?;
    let mut parts = Vec::new();
    for given in &cut.tiles {
        parts.push(TilePart { number: given.number, tensor: blockwise.part(given, runner)? });
    }
    Ok(parts)
}

pub(super) struct Tracer<'v> {
    /// These keep their names, and whatever else is traced gives way.
    values: &'v Values,
    pub trace: Trace,
    /// For each step of the turn that is running.
    parts: Vec<Vec<TilePart>>,
    /// Inside an unplanned step, the names that the file has for the outputs of its graph.
    inside: Option<HashMap<String, String>>,
}

impl<'v> Tracer<'v> {
    pub fn new(values: &'v Values) -> Tracer<'v> {
        Tracer { values, trace: Trace::default(), parts: Vec::new(), inside: None }
    }

    /// Keeps what the steps inside an unplanned one make, as a run lowers and plans them.
    fn look_inside(&mut self, nested: &Nested, inputs: &[Tensor]) -> Result<()> {
        let own_names = nested.program.graph().outputs().map(|(name, _)| name.to_owned());
        self.inside = Some(own_names.zip(nested.outputs.iter().map(|(name, _)| name.clone())).collect());
        nested.program.observe(Nested::call(inputs), self)?;
        self.inside = None;
        Ok(())
    }

    fn name_of(&self, step: &Step, label: Option<&str>) -> String {
        match (label, &self.inside) {
            (Some(name), None) => name.to_owned(),
            (Some(name), Some(outputs)) => outputs.get(name).cloned().unwrap_or_else(|| self.free_name(name)),
            (None, _) => self.free_name(&format!("{}/{}", step.node, step.kind.name())),
        }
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

impl Observer for Tracer<'_> {
    fn before(&mut self, turn: &Turn, runner: &mut Runner, registers: &mut Registers) -> Result<bool> {
        if let (Some(nested), StepKind::Opaque(opaque)) = (Nested::of(&turn.steps[0]), &turn.steps[0].kind) {
            for input in &opaque.inputs {
                registers.values[input.register.0].as_mut().map(|value| runner.fetch(value)).transpose()?;
            }
            self.look_inside(nested, &registers.inputs_of(opaque))?;
        }
        let cut = turn.given.cloned().or_else(|| turn.grid.cloned().map(Cut::of_grid));
        let parts_of =
            |step| cut.as_ref().map_or(Ok(Vec::new()), |cut| tile_parts(step, cut, runner, registers));
        self.parts = turn.steps.iter().map(parts_of).collect::<Result<_>>()?;
        Ok(true)
    }

    fn after(&mut self, turn: &Turn, runner: &mut Runner, registers: &Registers) -> Result<()> {
        for (step, mut parts) in turn.steps.iter().zip(std::mem::take(&mut self.parts)) {
            for &(register, storage) in &step.outputs {
                let (label, ty) = turn.labels.value(register).unzip();
                let name = self.name_of(step, label);
                let flat = fetch(register, runner, registers)?.into_owned()?;
                let own = registers.value(register).host.as_ref().filter(|_| Nested::of(step).is_some());
                let ty = ty.unwrap_or_else(|| natural_type(step, storage));
                let shape = ty
                    .sizes()
                    .or(own.map(|own| own.shape().to_vec()))
                    .unwrap_or_else(|| fitted(&ty, flat.len()));
                self.trace.tensors.insert(name.clone(), flat.reshaped(&shape));
                for TilePart { number, tensor } in parts.drain(..) {
                    self.trace.tensors.insert(self.free_name(&format!("{name}/tile{number}")), tensor);
                }
            }
        }
        Ok(())
    }
}

/// The shape of `len` elements of a type, one of whose sizes the step has found.
fn fitted(ty: &Type, len: usize) -> Vec<usize> {
    let known: usize = ty.shape.iter().filter_map(|dim| dim.size()).product();
    let shape: Vec<usize> = ty.shape.iter().map(|dim| dim.size().unwrap_or(len / known.max(1))).collect();
    if shape.iter().product::<usize>() == len { shape } else { vec![len] }
}
