//! Nodes that are lowered together, so that the values between them need not be stored.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{Result, ensure, fault};
use crate::exec::{Held, Registers};
use crate::ir::{Checks, Fact, Graph, Inputs, Node, Site, Type, ValueId};
use crate::program::{
    LastUse, Liveness, Lowered, Lowering, Numbers, Reg, Softmax, Source, Step, StepKind, Storage, Symbolic,
};
use crate::size::{Condition, Dim, Sizes};
use crate::tensor::{DType, Tensor};
use crate::tile::Cut;
use crate::verify::verify_lowering;

/// Each node comes after those that it reads.
pub(crate) struct Unit<'g> {
    pub graph: &'g Graph,
    pub nodes: Vec<&'g Node>,
    /// How many of the nodes, from the last, store their outputs. Those are the unit's.
    pub storing: usize,
    pub merging: Merging,
}

/// What becomes of the steps of several nodes that store their outputs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merging {
    /// Their scatters share one walk over the indices.
    Join,
    /// Their scatters, or their gathers, become the groups of one step.
    Group,
}

/// The addresses of a unit's ops and facts, and how its nodes are wired.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Pattern(Vec<usize>);

/// A unit's steps, for all sizes that pass its guards. Its inputs are the first registers.
pub(crate) struct LoweredUnit {
    pub registers: Vec<Storage<Dim>>,
    pub constants: Vec<(Reg, Tensor<'static>)>,
    pub steps: Vec<Step<Dim>>,
    /// For each step, the position in the unit of the node that it serves.
    step_nodes: Vec<usize>,
    pub guards: Vec<Condition>,
    softmax: Option<Softmax>,
    liveness: Arc<Liveness>,
    /// The register of each wanted output.
    pub outputs: Vec<Reg>,
    /// What this lowering has found the graph's fresh names to stand for.
    pub found_sizes: Vec<(Arc<str>, Dim)>,
    /// The steps, if they have no named size.
    fixed: Option<Sequence>,
}

/// Steps at the sizes of one run: those of a unit, or of a program file.
#[derive(Clone)]
pub(crate) struct Sequence {
    pub storage: Arc<[Storage]>,
    pub steps: Vec<Step>,
    pub liveness: Arc<Liveness>,
    /// For each step its tiles, unless the planner is to choose them in each run.
    pub cuts: Option<Vec<Option<Cut>>>,
    /// See [`Lowered::softmax`].
    pub softmax: Option<Softmax>,
}

impl Sequence {
    /// The end of the joined steps that begin at `first`.
    pub fn end_of_join(&self, first: usize) -> usize {
        first + 1 + self.steps[first + 1..].iter().take_while(|step| step.is_joined()).count()
    }
}

/// When the registers of some steps die, if the `results` outlive them.
pub(crate) fn liveness<S: crate::program::Size>(
    registers: usize,
    steps: &[Step<S>],
    results: impl IntoIterator<Item = Reg>,
) -> Arc<Liveness> {
    let touched = steps.iter().map(|step| step.registers().map(|register| register.0));
    Arc::new(Liveness::new(registers, touched, results.into_iter().map(|register| register.0)))
}

impl Unit<'_> {
    /// The values that it reads from outside.
    pub fn inputs(&self) -> Vec<ValueId> {
        let read: IndexSet<ValueId, FxBuildHasher> =
            self.nodes.iter().flat_map(|node| node.present_inputs()).collect();
        let is_outside = |value: &ValueId| self.nodes.iter().all(|node| node.outputs.first() != Some(value));
        read.into_iter().filter(is_outside).collect()
    }

    pub fn outputs(&self) -> impl Iterator<Item = ValueId> {
        self.nodes[self.first_storing()..].iter().flat_map(|node| node.wanted_outputs())
    }

    fn first_storing(&self) -> usize {
        self.nodes.len() - self.storing
    }

    /// Infers again from what is known of the inputs now, and lowers. `None` means that more must be known.
    pub fn lower(&self, inputs: Vec<(ValueId, Fact)>, sizes: &Sizes) -> Result<Option<LoweredUnit>> {
        let mut scope = Scope {
            graph: self.graph,
            sizes,
            lowering: Lowering::default(),
            values: FxHashMap::default(),
            found_sizes: Vec::new(),
        };
        for (value, fact) in inputs {
            scope.add_input(value, fact);
        }
        let mut step_nodes = Vec::new();
        for (position, node) in self.nodes.iter().enumerate() {
            scope.lowering.node = node.name.clone();
            scope.lowering.streaming = position < self.first_storing();
            if !scope.add_node(node).map_err(|error| error.in_node(&node.name))? {
                return Ok(None);
            }
            step_nodes.resize(scope.lowering.step_count(), position);
        }
        let outputs =
            self.outputs().map(|output| scope.lowering.store(&scope.values[&output].source)).collect();
        step_nodes.resize(scope.lowering.step_count(), self.nodes.len() - 1);
        match self.merging {
            Merging::Join if self.storing > 1 => scope.lowering.join_scatters(),
            Merging::Join => {}
            Merging::Group => {
                scope.lowering.group_indexed_steps();
                let position = |name: &Arc<str>| self.nodes.iter().position(|node| node.name == *name);
                step_nodes = scope.lowering.step_nodes().filter_map(position).collect();
            }
        }
        Ok(Some(LoweredUnit::new(scope.lowering.finish(), step_nodes, outputs, scope.found_sizes)))
    }

    /// Units of one graph that have the same pattern lower to the same steps, but for their names.
    pub fn pattern(&self, inputs: &[ValueId]) -> Pattern {
        let fact = |value: &ValueId| Arc::as_ptr(&self.graph.values[value.0].fact).addr();
        let mut pattern: Vec<usize> = vec![self.storing, inputs.len()];
        pattern.extend(inputs.iter().map(fact));
        let outputs = self.nodes.iter().flat_map(|node| &node.outputs);
        let values: IndexSet<&ValueId, FxBuildHasher> = inputs.iter().chain(outputs).collect();
        for node in &self.nodes {
            // It settles how many inputs and outputs follow.
            pattern.push(Arc::as_ptr(&node.checked).addr());
            pattern.extend(node.present_inputs().filter_map(|input| values.get_index_of(&input)));
            pattern.extend(node.outputs.iter().map(fact));
        }
        Pattern(pattern)
    }
}

struct Scope<'a> {
    graph: &'a Graph,
    sizes: &'a Sizes,
    lowering: Lowering,
    values: FxHashMap<ValueId, Known>,
    found_sizes: Vec<(Arc<str>, Dim)>,
}

struct Known {
    fact: Fact,
    source: Symbolic,
}

impl Scope<'_> {
    fn add_input(&mut self, value: ValueId, fact: Fact) {
        let Type { dtype, shape } = &fact.ty;
        let stored = self.lowering.input(*dtype, shape);
        let source = match &fact.constant {
            Some(tensor) if tensor.len() == 1 => Source::fill(tensor.get(0), *dtype, shape),
            _ => stored,
        };
        self.values.insert(value, Known { fact, source });
    }

    /// Returns false if more must be known.
    fn add_node(&mut self, node: &Node) -> Result<bool> {
        let inputs = || node.inputs.iter().map(|input| input.map(|input| &self.values[&input]));
        let facts = inputs().map(|input| input.map(|input| &input.fact)).collect();
        let mut site = Site::new(&node.op, facts, &node.wanted, self.sizes);
        let mut checks = Checks::default();
        let mut outputs = node.operator.infer(&site, &mut checks)?;
        let has_unknown = outputs.iter().any(|fact| fact.ty.shape.iter().any(Dim::is_unknown));
        if checks.awaits_elements || checks.awaits_sizes || (has_unknown && !node.operator.finds_last_size())
        {
            return Ok(false);
        }
        for (fact, &output) in outputs.iter_mut().zip(&node.outputs) {
            let expected = self.graph.ty(output);
            fact.ty.check_limits()?;
            let same_rank = fact.ty.shape.len() == expected.shape.len();
            ensure!(
                same_rank,
                Unsupported,
                "its rank depends on data: it gives {} instead of {expected}",
                fact.ty
            );
            for (found, expected) in fact.ty.shape.iter_mut().zip(&expected.shape) {
                match expected.shared_name() {
                    _ if found.is_unknown() => *found = expected.clone(),
                    Some(name) if found.integer().is_some() => {
                        self.found_sizes.push((name.clone(), found.clone()))
                    }
                    _ => {}
                }
            }
        }
        for condition in checks.assumed {
            self.lowering.guard(condition.without_broadcast());
        }
        let is_known = !checks.reads_data && outputs.iter().all(Fact::is_known);
        let sources = if is_known {
            outputs.iter().map(|fact| store_known(&mut self.lowering, fact)).collect()
        } else {
            site.outputs = outputs.iter().collect();
            let sources = Inputs(inputs().map(|input| input.map(|input| &input.source)).collect());
            node.operator.lower(&site, &mut self.lowering, &sources)?
        };
        let known = outputs.into_iter().zip(sources).map(|(fact, source)| Known { fact, source });
        self.values.extend(node.outputs.iter().copied().zip(known));
        Ok(true)
    }
}

fn store_known(lowering: &mut Lowering, fact: &Fact) -> Symbolic {
    if let Some(tensor) = fact.tensor() {
        return lowering.constant(tensor);
    }
    let sizes = StepKind::Sizes(fact.elements().unwrap_or_default());
    lowering.step(sizes, DType::I64, &fact.ty.shape).cast(fact.ty.dtype)
}

impl LoweredUnit {
    fn new(
        lowered: Lowered,
        step_nodes: Vec<usize>,
        outputs: Vec<Reg>,
        found_sizes: Vec<(Arc<str>, Dim)>,
    ) -> LoweredUnit {
        let Lowered { registers, constants, steps, guards, softmax } = lowered;
        let mut unit = LoweredUnit {
            liveness: liveness(registers.len(), &steps, outputs.iter().copied()),
            registers,
            constants,
            steps,
            step_nodes,
            guards,
            softmax,
            outputs,
            found_sizes,
            fixed: None,
        };
        unit.fixed = unit.sized(&Sizes::default()).map(Cow::into_owned);
        unit
    }

    /// Whether a step or an output reads the elements of an input. Of the others it needs only the type.
    pub fn reads(&self, input: usize) -> bool {
        self.liveness.last_use(input) != LastUse::Never
    }

    /// The registers that a sequence of its steps begins with.
    pub fn registers<'a>(&self, sequence: &Sequence, inputs: Vec<Option<Held<'a>>>) -> Registers<'a> {
        Registers::new(sequence.storage.clone(), inputs).with_constants(&self.constants)
    }

    /// `None` if a guard fails, or a size is out of bounds.
    fn sized(&self, sizes: &Sizes) -> Option<Cow<'_, Sequence>> {
        if !self.guards.iter().all(|guard| guard.holds(sizes) == Some(true)) {
            return None;
        }
        if let Some(fixed) = &self.fixed {
            return Some(Cow::Borrowed(fixed));
        }
        let numbers = Numbers(sizes);
        let storage = self.registers.iter().map(|storage| numbers.storage(storage)).collect::<Option<_>>()?;
        let steps = self.steps.iter().map(|step| numbers.step(step)).collect::<Option<_>>()?;
        let sequence =
            Sequence { storage, steps, liveness: self.liveness.clone(), cuts: None, softmax: self.softmax };
        if cfg!(debug_assertions) {
            verify_lowering(&sequence.steps, &sequence.storage).expect("a lowering is sound");
        }
        Some(Cow::Owned(sequence))
    }

    /// As [`LoweredUnit::sized`], for any unit of the pattern. `name_of` gives the name of each of its nodes.
    pub fn sized_for<'n>(
        &self,
        sizes: &Sizes,
        name_of: impl Fn(usize) -> &'n Arc<str>,
    ) -> Option<Cow<'_, Sequence>> {
        let mut sized = self.sized(sizes)?;
        for (step, &node) in self.step_nodes.iter().enumerate() {
            if sized.steps[step].node != *name_of(node) {
                sized.to_mut().steps[step].node = name_of(node).clone();
            }
        }
        Some(sized)
    }

    /// The steps of a unit that was lowered at numbers, where only a limit can be in the way.
    pub fn checked(&self) -> Result<&Sequence> {
        self.fixed.as_ref().ok_or_else(|| {
            let no_names = Sizes::default();
            let numbers = Numbers(&no_names);
            let error = fault!(
                Limit,
                "it has more than 2^63 - 1 elements, or one group has more than 2^31 - 1 slots or indices"
            );
            match self.steps.iter().find(|step| numbers.step(step).is_none()) {
                Some(step) => error.in_node(&step.node),
                None => error,
            }
        })
    }
}
