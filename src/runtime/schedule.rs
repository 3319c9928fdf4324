//! A graph after the passes, lowered to stages: for all sizes that pass some guards, or for one set of sizes.

use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};

use super::observer::{Labels, Unobserved};
use super::runner::Runner;
use super::stage::{Stage, Stages};
use super::unit::{Merging, Sequence, Unit};
use super::{Context, Options, Program};
use crate::cache::Cache;
use crate::error::{Result, fault};
use crate::exec::Held;
use crate::ir::{Fact, Graph, Node, Origin, Type, ValueId};
use crate::passes::{self, Choice, LateCheck, Log, Settings, Specialized};
use crate::program::{Reg, Step};
use crate::size::{Condition, Dim, Sizes};
use crate::tensor::Tensor;
use crate::tile::Rewrite;

pub(crate) struct Schedule {
    pub graph: Graph,
    log: Log,
    pub stages: Vec<Stage>,
    pub late_checks: Vec<LateCheck>,
    /// The bytes that single steps are sure to need, each with the node of one.
    pub step_bytes: IndexMap<Dim, Arc<str>>,
    /// What the sizes of the inputs must satisfy.
    guards: Vec<Condition>,
    pub choices: Vec<Choice>,
    /// The effort of all its steps, as so much for each unit of some sizes.
    efforts: OnceLock<IndexMap<Dim, f64>>,
    constants: Vec<(ValueId, Held<'static>)>,
    branches: Cache<BranchKey, Arc<Program>, 256>,
}

#[derive(PartialEq, Eq, Hash)]
struct BranchKey {
    /// Its first output.
    node: ValueId,
    condition: Vec<u8>,
    types: Vec<Type>,
}

/// A schedule at the sizes of a call.
pub(crate) struct Sizing {
    pub schedule: Arc<Schedule>,
    pub sizes: Sizes,
    /// For each stage, its steps, unless data decides their sizes. It is empty for a long schedule.
    pub sequences: Vec<Option<Sequence>>,
    /// The most bytes that one step is sure to need, and its node.
    pub largest_step: Option<(u128, Arc<str>)>,
}

impl Sizing {
    /// The steps of more stages would take more memory than the graph does, to save a small part of a run's time.
    const MOST_STAGES: usize = 256;

    pub fn new(schedule: Arc<Schedule>, sizes: Sizes) -> Sizing {
        let kept = if schedule.stages.len() <= Self::MOST_STAGES { &schedule.stages[..] } else { &[] };
        let sequences =
            kept.iter().map(|stage| Some(stage.sized(&schedule.graph, &sizes)?.into_owned())).collect();
        let evaluated =
            |(bytes, node): (&Dim, &Arc<str>)| Some((bytes.evaluate(&sizes)?.max(0) as u128, node.clone()));
        let largest_step = schedule.step_bytes.iter().rev().filter_map(evaluated).max_by_key(|step| step.0);
        Sizing { schedule, sizes, sequences, largest_step }
    }
}

impl Schedule {
    /// Each round can only reveal equalities that the one before has hidden, so few are needed.
    const MOST_ROUNDS: usize = 4;

    /// One schedule for all sizes above 0. Where the graph leaves open whether two sizes are equal, it takes
    /// them to be, since they all but always are. A rewrite that pays at some sizes only is made if it does at those
    /// of the `run`.
    pub fn general(source: &Graph, run: &Sizes, context: &Context) -> Result<Schedule> {
        let specialize = |sizes: &Sizes| specialize(source, sizes, Some(run), context, true);
        let positive: Sizes =
            source.sizes.keys().map(|name| (name.clone(), Dim::named(name.clone(), 1))).collect();
        let mut sizes = substituted(&source.sizes, &positive);
        let mut specialized = specialize(&sizes)?;
        for _ in 1..Self::MOST_ROUNDS {
            if !merge_equal_sizes(&mut sizes, &specialized.guards) {
                break;
            }
            specialized = specialize(&sizes)?;
        }
        for (name, meaning) in &sizes {
            let own = &source.sizes[name];
            if own.integer().is_none() {
                specialized.guards.insert(Condition::at_most(&Dim::ONE, own));
                if meaning != &positive[name] {
                    specialized.guards.insert(Condition::equal(own, meaning));
                }
            }
        }
        Schedule::new(specialized, context)
    }

    /// A schedule for exactly these sizes.
    pub fn special(source: &Graph, sizes: &Sizes, context: &Context) -> Result<Schedule> {
        Schedule::new(specialize(source, &substituted(&source.sizes, sizes), None, context, true)?, context)
    }

    pub fn admits(&self, sizes: &Sizes) -> bool {
        self.guards.iter().all(|guard| guard.holds(sizes) == Some(true))
    }

    /// Of a run at these sizes. A step whose sizes the data decides is not counted.
    pub fn effort(&self, sizes: &Sizes) -> f64 {
        let efforts = self.efforts.get_or_init(|| {
            let steps =
                self.stages.iter().filter_map(|stage| stage.lowered.as_ref()).flat_map(|unit| &unit.steps);
            let mut efforts = IndexMap::new();
            for effort in steps.flat_map(Step::efforts) {
                *efforts.entry(effort.count).or_default() += effort.each;
            }
            efforts
        });
        efforts.iter().filter_map(|(count, each)| Some(count.evaluate(sizes)? as f64 * each)).sum()
    }

    /// What the passes and fusion have done.
    pub fn rewrites(&self) -> Vec<Rewrite> {
        let logged = self.log.iter().map(|(rule, nodes)| Rewrite {
            rule: rule.to_string(),
            nodes: nodes.iter().map(|node| node.to_string()).collect(),
        });
        let fused: IndexSet<_> = self.stages.iter().flat_map(|stage| stage.fused(&self.graph)).collect();
        let fused = fused.into_iter().map(|nodes| Rewrite { rule: "fuse".to_owned(), nodes });
        let merged = self.stages.iter().filter_map(|stage| stage.rewrite(&self.graph));
        logged.chain(fused).chain(merged).collect()
    }

    /// The program of a node that awaits its condition, which is the first of its `operands`. It takes the others.
    pub fn branch(
        &self,
        node: &Node,
        operands: &[Tensor],
        sizes: &Sizes,
        options: &Options,
    ) -> Result<Arc<Program>> {
        let key = BranchKey {
            node: node.outputs[0],
            condition: operands[0].bytes().to_vec(),
            types: operands.iter().map(Type::of).collect(),
        };
        self.branches.get_or(key, |_| {
            let mut alone = Graph { sizes: substituted(&self.graph.sizes, sizes), ..Graph::default() };
            let condition = alone.add_constant("if/condition", operands[0].clone().into_owned()?)?;
            let mut inputs = vec![Some(condition)];
            for (input, operand) in node.present_inputs().zip(operands).skip(1) {
                let name = alone.fresh_name(self.graph.name(input));
                let value = alone.push_input(&name, Type::of(operand), None)?;
                // Inference may need the elements of a constant, or of a list of sizes.
                let known = self.graph.fact(input).substitute(sizes).tensor();
                let constant = known.map(|known| alone.add_constant(&alone.fresh_name("if/operand"), known));
                inputs.push(Some(constant.transpose()?.unwrap_or(value)));
            }
            let (copy, facts) =
                alone.set_up(node.name.clone(), &node.op, None, inputs, node.wanted.clone())?;
            alone.push_named_after(&node.name, copy, facts)?;
            alone.outputs = alone.nodes[0].wanted_outputs().collect();
            Program::new(Arc::new(alone), options).map(Arc::new)
        })
    }

    /// For each value of the graph, what a run starts with.
    pub fn initial_values<'a>(&self, inputs: Vec<Option<Held<'a>>>) -> Vec<Option<Held<'a>>> {
        let mut values = vec![None; self.graph.values.len()];
        for (id, value) in &self.constants {
            values[id.0] = Some(value.clone());
        }
        for (input, tensor) in self.graph.inputs.iter().zip(inputs) {
            values[input.value.0] = tensor;
        }
        values
    }

    fn new(specialized: Specialized, context: &Context) -> Result<Schedule> {
        let Specialized { mut graph, log, mut guards, late_checks, choices } = specialized;
        // From here on, values go by their positions alone.
        graph.names = Default::default();
        let stages = Stages::lower(&graph, context)?;
        guards.extend(stages.guards);
        let constants = graph.constants().map(|(id, tensor)| (id, Held::new(tensor.clone()))).collect();
        Ok(Schedule {
            graph,
            log,
            stages: stages.in_order,
            late_checks,
            step_bytes: stages.step_bytes,
            guards: guards.into_iter().collect(),
            choices,
            efforts: OnceLock::new(),
            constants,
            branches: Cache::default(),
        })
    }
}

pub(crate) fn specialize(
    source: &Graph,
    sizes: &Sizes,
    run: Option<&Sizes>,
    context: &Context,
    is_only_to_be_run: bool,
) -> Result<Specialized> {
    let settings = Settings {
        optimize: context.options.optimize,
        unique_indices: context.options.unique_indices,
        expands: true,
        situation: context.options.situation(run),
        is_only_to_be_run,
        keeps_softmax: is_only_to_be_run && context.options.optimize && context.options.joins(),
        evaluate: &|graph, node, facts| evaluate(graph, node, facts, context),
    };
    passes::specialize(source, sizes.clone(), &settings)
}

pub(super) fn substituted(meanings: &Sizes, sizes: &Sizes) -> Sizes {
    meanings.iter().map(|(name, meaning)| (name.clone(), meaning.substitute(sizes))).collect()
}

/// Replaces each name that a guard equates with another size. Returns whether there was one.
fn merge_equal_sizes(sizes: &mut Sizes, guards: &IndexSet<Condition>) -> bool {
    let mut merged = Sizes::default();
    for guard in guards.iter().filter(|guard| guard.is_equality()) {
        let Condition { left, right, .. } = guard.substitute(&merged);
        // The later name gives way, so that a run of equalities with one size rewrites nothing twice.
        let replacement = [(&right, &left), (&left, &right)].into_iter().find_map(|(dim, other)| {
            let name = dim.shared_name()?;
            (other.surely_at_least(1) && other.all_names(&mut |used| used != name))
                .then(|| (name.clone(), other.clone()))
        });
        let Some((name, size)) = replacement else { continue };
        if merged.values().any(|meaning| !meaning.all_names(&mut |used| *used != name)) {
            merged = substituted(&merged, &Sizes::from_iter([(name.clone(), size.clone())]));
        }
        merged.insert(name, size);
    }
    *sizes = substituted(sizes, &merged);
    !merged.is_empty()
}

/// Runs a node of constants, which is not yet in `graph`.
fn evaluate(
    graph: &Graph,
    node: &Node,
    facts: &[Arc<Fact>],
    context: &Context,
) -> Result<Vec<Tensor<'static>>> {
    let mut alone = Graph::default();
    let mut node = node.clone();
    let mut inputs = Vec::new();
    let mut values = Vec::new();
    for input in node.inputs.iter_mut().flatten() {
        let fact = graph.fact(*input).clone();
        values.push(fact.constant.clone().map(Held::new));
        *input = alone.define(alone.fresh_name("input"), fact.clone(), Origin::Constant)?;
        inputs.push((*input, fact));
    }
    alone.push_named_after("output", node, facts.to_vec())?;
    let unit = Unit { graph: &alone, nodes: vec![&alone.nodes[0]], storing: 1, merging: Merging::Join };
    let lowered =
        unit.lower(inputs, &graph.sizes)?.ok_or_else(|| fault!(Unsupported, "its sizes are not known"))?;
    let mut runner = Runner::new(context);
    let sequence = lowered.checked()?;
    let mut registers = lowered.registers(sequence, values);
    runner.run(sequence, &mut registers, None, &Unlabelled, &mut Unobserved)?;
    let mut tensors = Vec::new();
    for (&register, output) in lowered.outputs.iter().zip(alone.nodes[0].wanted_outputs()) {
        let shape = alone.ty(output).sizes().unwrap_or_default();
        tensors.push(runner.export(registers.value(register).clone(), &shape)?.into_owned()?);
    }
    Ok(tensors)
}

/// Nobody observes the folding of a constant.
struct Unlabelled;

impl Labels for Unlabelled {
    fn nodes(&self, _: usize, _: &Step) -> Vec<String> {
        Vec::new()
    }

    fn value(&self, _: Reg) -> Option<(&str, Type)> {
        None
    }
}
