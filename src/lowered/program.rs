//! The public face of a listing.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;

use super::cut::{Cut, TileRanges};
use super::flatten::flatten;
use super::listing::{Action, Entry, Listing};
use super::machine::Machine;
use super::trace::{Trace, Tracer};
use crate::error::{Result, fault};
use crate::ir::Type;
use crate::program::Reg;
use crate::runtime::{Options, Outputs, Profile, Program, StepTime, inputs};
use crate::size::Sizes;
use crate::tensor::Tensor;
use crate::tile::{Plan, PlannedStep, Request};

/// A program at given sizes: its steps and their tiles, as data. It runs as it stands, with no new plan.
///
/// It comes from [`Program::lower`] or from a file, and is verified either way: no step of it can read or
/// write out of place.
///
/// ```
/// use strew::{Code, Graph, Options, TileRanges};
///
/// let program = Graph::load("examples/neighbours/graph.json")?.compile(&Options::default())?;
/// let lowered = program.lower(&[("edges", 3)])?;
/// let tile = |slots| TileRanges { groups: 0..1, slots, columns: 0..2, updates: 0..3 };
/// assert_eq!(lowered.with_tiles(0, [tile(0..1), tile(2..4)]).unwrap_err().code(), Code::Program);
///
/// let mine = lowered.with_tiles(0, [tile(0..1), tile(1..4)])?;
/// let messages = strew::ndarray::array![[1f32, 2.0], [3.0, 4.0], [5.0, 6.0]];
/// let (_, trace) = mine.trace([("messages", messages.into()), ("targets", vec![0i64, 3, 0].into())])?;
/// assert_eq!(trace.get("nodes/tile0")?.as_slice::<f32>()?, [6.0, 8.0]);
/// # Ok::<(), strew::Error>(())
/// ```
pub struct LoweredProgram {
    listing: Listing,
    /// A program of the inputs alone, which binds them and holds the options.
    pub(crate) signature: Program,
    /// For each step, the program of its graph, if it is unplanned.
    programs: Vec<Option<Program>>,
    /// For each step, the values that nothing reads after it.
    dying: Vec<Vec<Reg>>,
    output_names: Arc<IndexMap<String, usize>>,
}

impl Program {
    /// The steps and tiles that a run would have at these sizes, one for each named dimension of the inputs.
    pub fn lower(&self, sizes: &[(&str, usize)]) -> Result<LoweredProgram> {
        self.lower_with_inputs(sizes, Vec::<(&str, _)>::new())
    }

    /// As [`Program::lower`], with some or all of the inputs. Their shapes bind dimensions too, and on the
    /// host their indices may balance the tiles.
    pub fn lower_with_inputs<'a>(
        &self,
        sizes: &[(&str, usize)],
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<LoweredProgram> {
        let context = &self.context;
        let mut sizes = self.graph.named_sizes(sizes)?;
        let inputs: Vec<_> = inputs.into_iter().collect();
        let computes = !inputs.is_empty();
        let inputs = inputs::bind(&self.graph, inputs, &mut sizes, context)?;
        self.check_all_named(&sizes)?;
        let mut listing = flatten(self, &sizes)?;

        let mut entries = std::mem::take(&mut listing.entries);
        let is_cut = |entry: &Entry| matches!(&entry.action, Action::Planned { step, .. } if step.kind.indexing().is_some());
        let computed = if computes { entries.iter().rposition(is_cut).unwrap_or(0) } else { 0 };
        let mut machine = Machine::new(&listing, context, inputs);
        for (position, Entry { action, .. }) in entries.iter_mut().enumerate() {
            if let Action::Planned { step, cut } = action {
                *cut = machine.plan(step)?.map(Cut::of_grid);
            }
            match action {
                _ if position >= computed || !machine.can_run(action) => {}
                Action::Planned { step, cut } => machine.run_planned(step, cut.as_ref(), &[])?,
                Action::Unplanned(step) => {
                    machine.run_unplanned(step, &step.graph.compile(&context.options)?)?
                }
            }
        }
        drop(machine);
        listing.entries = entries;
        LoweredProgram::new(listing, &context.options)
    }
}

impl LoweredProgram {
    pub(crate) fn new(listing: Listing, options: &Options) -> Result<LoweredProgram> {
        let mut options = options.clone().target(listing.target.clone()).order(listing.order);
        options.tiles = None;
        let mut programs = Vec::new();
        for entry in &listing.entries {
            programs.push(match &entry.action {
                Action::Planned { .. } => None,
                Action::Unplanned(step) => Some(step.graph.compile(&options)?),
            });
        }
        let names = listing.outputs.keys().enumerate().map(|(position, name)| (name.clone(), position));
        Ok(LoweredProgram {
            signature: listing.signature.compile(&options)?,
            programs,
            dying: last_uses(&listing),
            output_names: Arc::new(names.collect()),
            listing,
        })
    }

    pub(crate) fn listing(&self) -> &Listing {
        &self.listing
    }

    /// The same program on other threads, back end or memory limit. Its target, tiles and order stay its own.
    pub fn with_options(&self, options: &Options) -> Result<LoweredProgram> {
        LoweredProgram::new(self.listing.clone(), options)
    }

    /// The same program with other tiles for the scatter or gather at this position among the
    /// [plan](LoweredProgram::plan)'s steps. They are numbered from 0, and verified as a file's are.
    pub fn with_tiles(
        &self,
        step: usize,
        tiles: impl IntoIterator<Item = TileRanges>,
    ) -> Result<LoweredProgram> {
        let mut listing = self.listing.clone();
        let position = step;
        let no_cut = || fault!(Program, "step {position} is no scatter or gather, so it has no tiles");
        let Some(Action::Planned { step, cut }) =
            listing.entries.get_mut(position).map(|entry| &mut entry.action)
        else {
            return Err(no_cut());
        };
        let extent = step.kind.indexing().ok_or_else(no_cut)?.extent;
        let tiles = tiles.into_iter().enumerate().map(|(number, ranges)| ranges.numbered(number)).collect();
        let request = Request { step, registers: listing.values.all_storage(), indices: None };
        let verified = Cut::verified(tiles, extent, &request, &self.signature.context.planner);
        *cut = Some(verified.map_err(|error| error.in_node(&step.node))?);
        LoweredProgram::new(listing, &self.signature.context.options)
    }

    /// The names and types of the inputs.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.listing.signature.inputs()
    }

    /// The names and types of the outputs.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.listing.outputs.iter().map(|(name, output)| (name.as_str(), &output.ty))
    }

    /// The name and type of every input, constant and output of a step.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.listing.values.iter()
    }

    /// As [`Program::warnings`].
    pub fn warnings(&self) -> Vec<String> {
        self.signature.warnings()
    }

    /// As [`Program::forget_sizes`], for the steps that are unplanned.
    pub fn forget_sizes(&self) {
        for program in self.programs.iter().flatten() {
            program.forget_sizes();
        }
    }

    /// As [`Program::run`]. Inputs of other shapes than it was lowered for are an `input` error.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Outputs> {
        let mut machine = self.start(inputs)?;
        for position in 0..self.listing.entries.len() {
            self.run_step(position, &mut machine)?;
            machine.release(&self.dying[position]);
        }
        self.finish(&mut machine)
    }

    /// As [`Program::profile`].
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<(Outputs, Profile)> {
        let context = &self.signature.context;
        let mut machine = self.start(inputs)?;
        let mut steps = Vec::new();
        for (position, entry) in self.listing.entries.iter().enumerate() {
            let start = Instant::now();
            let earlier_transfers = machine.runner.transfers;
            self.run_step(position, &mut machine)?;
            let time = start.elapsed().saturating_sub(machine.runner.transfers - earlier_transfers);
            machine.release(&self.dying[position]);
            steps.push(match &entry.action {
                Action::Planned { step, .. } => StepTime {
                    kind: step.kind.name(),
                    node: step.node.to_string(),
                    backend: context.engine.backend_for(step),
                    time,
                },
                Action::Unplanned(_) => {
                    let node = entry.nodes.last().cloned().unwrap_or_default();
                    StepTime { kind: "unplanned", node, backend: context.options.backend, time }
                }
            });
        }
        let outputs = self.finish(&mut machine)?;
        let adapter = context.engine.adapter().map(str::to_owned);
        Ok((outputs, Profile { steps, transfers: machine.runner.transfers, adapter }))
    }

    /// As [`LoweredProgram::run`], and keeps what each step and each tile of a scatter made.
    pub fn trace<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<(Outputs, Trace)> {
        let values = &self.listing.values;
        let mut machine = self.start(inputs)?;
        let mut tracer = Tracer::new(values);
        for (position, Entry { action, .. }) in self.listing.entries.iter().enumerate() {
            let outputs = action.outputs();
            let names: Vec<&str> = outputs.iter().map(|&output| values.name(output)).collect();
            let parts = match action {
                Action::Planned { step, cut: Some(cut) } => machine.parts(step, cut)?,
                _ => Vec::new(),
            };
            self.run_step(position, &mut machine)?;
            if let (Action::Unplanned(step), Some(program)) = (action, &self.programs[position]) {
                tracer.look_inside(program, machine.inputs_of(step)?, &names)?;
            }
            for (&output, name) in outputs.iter().zip(&names) {
                tracer.keep(name, machine.tensor(output, values.ty(output))?.into_owned()?);
            }
            if let Some(first) = names.first() {
                tracer.keep_parts(first, parts);
            }
            machine.release(&self.dying[position]);
        }
        Ok((self.finish(&mut machine)?, tracer.trace))
    }

    /// Its steps and tiles, with their memory and cycles on its target.
    pub fn plan(&self) -> Result<Plan> {
        self.plan_with_inputs(Vec::<(&str, _)>::new())
    }

    /// As [`LoweredProgram::plan`], with the updates that each tile really gets from these inputs.
    pub fn plan_with_inputs<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Plan> {
        let context = &self.signature.context;
        let inputs: Vec<_> = inputs.into_iter().collect();
        let computes = !inputs.is_empty();
        let inputs = inputs::bind(&self.listing.signature, inputs, &mut Sizes::default(), context)?;
        let mut machine = Machine::new(&self.listing, context, inputs);
        let mut steps = Vec::new();
        for (position, Entry { nodes, action }) in self.listing.entries.iter().enumerate() {
            let described = match action {
                Action::Planned { step, cut } => machine.describe(step, cut.as_ref())?,
                Action::Unplanned(_) => PlannedStep {
                    kind: "unplanned".into(),
                    backend: context.options.backend.to_string(),
                    passes: 1,
                    ..PlannedStep::default()
                },
            };
            steps.push(PlannedStep { nodes: nodes.clone(), ..described });
            if computes && machine.can_run(action) {
                self.run_step(position, &mut machine)?;
            }
            machine.release(&self.dying[position]);
        }
        Ok(Plan {
            target: context.planner.describe_target(),
            rewrites: Vec::new(),
            steps,
            warnings: self.warnings(),
        })
    }

    fn start<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Machine<'_, 'a>> {
        let context = &self.signature.context;
        let inputs = inputs::bind(&self.listing.signature, inputs, &mut Sizes::default(), context)?;
        inputs::check_complete(&self.listing.signature, &inputs)?;
        Ok(Machine::new(&self.listing, context, inputs))
    }

    fn run_step(&self, position: usize, machine: &mut Machine) -> Result<()> {
        match (&self.listing.entries[position].action, &self.programs[position]) {
            (Action::Planned { step, cut }, _) => {
                machine.run_planned(step, cut.as_ref(), &self.dying[position])
            }
            (Action::Unplanned(step), Some(program)) => machine.run_unplanned(step, program),
            (Action::Unplanned(_), None) => unreachable!("each unplanned step has its program"),
        }
    }

    fn finish(&self, machine: &mut Machine) -> Result<Outputs> {
        let tensors = self
            .listing
            .outputs
            .values()
            .map(|output| machine.tensor(output.value, &output.ty)?.into_owned());
        Ok(Outputs::new(self.output_names.clone(), tensors.collect::<Result<_>>()?))
    }
}

impl fmt::Debug for LoweredProgram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("LoweredProgram").field("steps", &self.listing.entries.len()).finish_non_exhaustive()
    }
}

fn last_uses(listing: &Listing) -> Vec<Vec<Reg>> {
    let mut needed_later: HashSet<Reg> = listing.outputs.values().map(|output| output.value).collect();
    let mut dying = vec![Vec::new(); listing.entries.len()];
    for (entry, dying) in listing.entries.iter().zip(&mut dying).rev() {
        let touched = entry.action.operands().into_iter().chain(entry.action.outputs());
        dying.extend(touched.filter(|&value| needed_later.insert(value)));
    }
    dying
}
