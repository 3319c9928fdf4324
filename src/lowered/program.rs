//! The public face of a listing.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::flatten::flatten;
use super::listing::{Action, ListedStep, Listing};
use super::trace::{Trace, Tracer};
use super::unplanned::{Nested, admits, shape_of};
use crate::error::{Result, ensure, fault};
use crate::exec::{Held, Registers};
use crate::ir::Type;
use crate::program::StepKind;
use crate::runtime::observer::{Observer, Turn, Unobserved};
use crate::runtime::plan::Describer;
use crate::runtime::profile::Timer;
use crate::runtime::runner::Runner;
use crate::runtime::unit::{Sequence, liveness};
use crate::runtime::{Call, Context, Options, Outputs, Profile, Program, Purpose};
use crate::tile::{Cut, Plan, Request, TileRanges};

/// A program at given sizes: its steps and their tiles, as data. It runs as it stands, with no new plan.
///
/// It comes from [`Program::lower`] or from a file. A file is verified when it is read, and so are tiles that you
/// give: no step can then read or write out of place.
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
    sequence: Sequence,
    output_names: Arc<IndexMap<String, usize>>,
}

impl Program {
    /// The steps and tiles that a run would have. The call gives each named size, or an input that has it, as in
    /// `&[("edges", 1000)]`. On the host, its indices may balance the tiles.
    pub fn lower<'a>(&self, call: impl Into<Call<'a>>) -> Result<LoweredProgram> {
        self.with_bound(call.into(), Purpose::Plan, |bound, sizing, context| {
            let mut listing = flatten(self, &sizing.sizes, context)?;
            let sequence = Sequence { cuts: None, ..listing.sequence(&context.options)? };
            let last_cut = sequence.steps.iter().rposition(|step| step.kind.indexing().is_some());
            let mut cutter =
                Cutter { computed: last_cut.filter(|_| bound.has_data).unwrap_or(0), cuts: Vec::new() };
            let mut registers = listing.registers(&sequence, bound.inputs);
            Runner::new(context).run(&sequence, &mut registers, None, &listing, &mut cutter)?;
            for (listed, chosen) in listing.steps.iter_mut().zip(cutter.cuts) {
                if let Action::Planned { cut, .. } = &mut listed.action {
                    *cut = chosen;
                }
            }
            LoweredProgram::new(listing, &context.options)
        })
    }
}

/// Keeps the tiles that the planner chooses.
struct Cutter {
    /// The steps before this position run, where they can, since they may make indices.
    computed: usize,
    cuts: Vec<Option<Cut>>,
}

impl Observer for Cutter {
    fn before(&mut self, turn: &Turn, _: &mut Runner, registers: &mut Registers) -> Result<bool> {
        self.cuts.resize(turn.first + turn.steps.len(), turn.grid.cloned().map(Cut::of_grid));
        Ok(turn.first < self.computed && turn.can_run(registers))
    }
}

impl Listing {
    fn sequence(&self, options: &Options) -> Result<Sequence> {
        let mut steps = Vec::new();
        let mut cuts: Vec<Option<Cut>> = Vec::new();
        for ListedStep { nodes, action } in &self.steps {
            let (mut step, cut) = match action {
                Action::Planned { step, cut } => (step.clone(), cut.clone()),
                Action::Unplanned(unplanned) => {
                    let node = nodes.last().map_or("unplanned", String::as_str);
                    (Nested::step(unplanned, node, &self.values, options)?, None)
                }
            };
            if let (StepKind::Scatter(scatter), Some(cut), Some(Some(earlier))) =
                (&mut step.kind, &cut, cuts.last())
            {
                scatter.is_joined &= cut.allows_joining(earlier);
            }
            steps.push(step);
            cuts.push(cut);
        }
        let storage = self.values.all_storage();
        let liveness = liveness(storage.len(), &steps, self.outputs.values().map(|output| output.value));
        Ok(Sequence { storage: storage.into(), steps, liveness, cuts: Some(cuts), softmax: None })
    }

    fn registers<'a>(&self, sequence: &Sequence, inputs: Vec<Option<Held<'a>>>) -> Registers<'a> {
        Registers::new(sequence.storage.clone(), inputs).with_constants(&self.constants)
    }
}

impl LoweredProgram {
    pub(crate) fn new(listing: Listing, options: &Options) -> Result<LoweredProgram> {
        let mut options = options.clone().target(listing.target.clone()).order(listing.order);
        options.tiles = None;
        let names = listing.outputs.keys().enumerate().map(|(position, name)| (name.clone(), position));
        let signature = listing.signature.compile(&options)?;
        listing.warnings.iter().for_each(|warning| signature.warn(warning.clone()));
        Ok(LoweredProgram {
            signature,
            sequence: listing.sequence(&options)?,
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
            listing.steps.get_mut(position).map(|listed| &mut listed.action)
        else {
            return Err(no_cut());
        };
        let extent = step.kind.indexing().ok_or_else(no_cut)?.extent;
        let tiles = tiles.into_iter().enumerate().map(|(number, ranges)| ranges.numbered(number)).collect();
        let request =
            Request { step, registers: listing.values.all_storage(), indices: None, earlier_scatters: 0 };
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
        for program in self.nested_programs() {
            program.warnings().into_iter().for_each(|warning| self.signature.warn(warning));
        }
        self.signature.warnings()
    }

    /// As [`Program::forget_sizes`], for the steps that are unplanned.
    pub fn forget_sizes(&self) {
        self.nested_programs().for_each(Program::forget_sizes);
    }

    /// As [`Program::run`]. Inputs of other shapes than it was lowered for are an `input` error.
    pub fn run<'a>(&self, call: impl Into<Call<'a>>) -> Result<Outputs> {
        self.observe(call.into(), &mut Unobserved)
    }

    /// As [`Program::profile`].
    pub fn profile<'a>(&self, call: impl Into<Call<'a>>) -> Result<(Outputs, Profile)> {
        let mut timer = Timer::new(&self.signature.context);
        Ok((self.observe(call.into(), &mut timer)?, timer.profile))
    }

    /// As [`LoweredProgram::run`], and keeps what each step and each tile made.
    pub fn trace<'a>(&self, call: impl Into<Call<'a>>) -> Result<(Outputs, Trace)> {
        let mut tracer = Tracer::new(&self.listing.values);
        Ok((self.observe(call.into(), &mut tracer)?, tracer.trace))
    }

    /// Its steps and tiles, with their memory and cycles on its target. If the call has inputs, the plan has the
    /// updates that each tile really gets. `&[]` is a call without any.
    pub fn plan<'a>(&self, call: impl Into<Call<'a>>) -> Result<Plan> {
        self.signature.with_bound(call.into(), Purpose::Plan, |bound, _, context| {
            let mut describer = Describer::new(bound.has_data);
            let mut registers = self.listing.registers(&self.sequence, bound.inputs);
            Runner::new(context).run(&self.sequence, &mut registers, None, &self.listing, &mut describer)?;
            Ok(Plan { warnings: self.warnings(), ..describer.finish(context, Vec::new()) })
        })
    }

    fn observe(&self, call: Call, observer: &mut dyn Observer) -> Result<Outputs> {
        self.signature.with_bound(call, Purpose::Run, |mut bound, _, context| {
            let context = &Context::new(&context.options.clone().order(self.listing.order))?;
            let mut runner = Runner::new(context);
            bound.copy_from_destinations(runner.memory())?;
            let mut registers = self.listing.registers(&self.sequence, std::mem::take(&mut bound.inputs));
            let outcome = runner.run(&self.sequence, &mut registers, None, &self.listing, observer);
            context.warnings().into_iter().for_each(|warning| self.signature.warn(warning));
            outcome?;
            let mut tensors = Vec::new();
            for (name, output) in &self.listing.outputs {
                let mut value = registers.value(output.value).clone();
                let tensor = runner.fetch(&mut value)?.clone();
                let own = self.listing.values.ty(output.value);
                let shape = shape_of(own, &output.ty).unwrap_or_else(|| tensor.shape().to_vec());
                let found = Type::new(output.ty.dtype, shape.clone());
                ensure!(
                    admits(&output.ty, &shape),
                    Shape,
                    "`{name}` should be {}, but the run makes it {found}",
                    output.ty
                );
                tensors.push(Some(tensor.reshaped(&shape).into_owned()?));
            }
            observer.finished(&runner);
            let mut outputs = Outputs::new(self.output_names.clone(), tensors);
            bound.copy_to_destinations(&mut outputs)?;
            Ok(outputs)
        })
    }

    fn nested_programs(&self) -> impl Iterator<Item = &Program> {
        self.sequence.steps.iter().filter_map(Nested::of).map(|nested| &nested.program)
    }
}

impl fmt::Debug for LoweredProgram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("LoweredProgram").field("steps", &self.listing.steps.len()).finish_non_exhaustive()
    }
}
