//! A graph after the passes, lowered to stages: for all sizes that pass some guards, or for one set of sizes.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Context;
use super::runner::Runner;
use super::stage::{Stage, Stages};
use super::unit::Unit;
use crate::error::{Result, fault};
use crate::exec::{Held, Memo};
use crate::ir::{Fact, Graph, Node, Origin, ValueId};
use crate::passes::{self, LateCheck, Log, Settings, Specialized};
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
    constants: Vec<(ValueId, Held<'static>)>,
}

impl Schedule {
    /// Each round can only reveal equalities that the one before has hidden, so few are needed.
    const MOST_ROUNDS: usize = 4;

    /// One schedule for all sizes above 0. Where the graph leaves open whether two sizes are equal, it takes
    /// them to be, since they all but always are.
    pub fn general(source: &Graph, context: &Context) -> Result<Schedule> {
        let positive: Sizes =
            source.sizes.keys().map(|name| (name.clone(), Dim::named(name.clone(), 1))).collect();
        let mut sizes = substituted(&source.sizes, &positive);
        let mut specialized = specialize(source, &sizes, context, true)?;
        for _ in 1..Self::MOST_ROUNDS {
            if !merge_equal_sizes(&mut sizes, &specialized.guards) {
                break;
            }
            specialized = specialize(source, &sizes, context, true)?;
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
        Schedule::new(specialize(source, &substituted(&source.sizes, sizes), context, true)?, context)
    }

    pub fn admits(&self, sizes: &Sizes) -> bool {
        self.guards.iter().all(|guard| guard.holds(sizes) == Some(true))
    }

    /// What the passes and fusion have done.
    pub fn rewrites(&self) -> Vec<Rewrite> {
        let logged = self.log.iter().map(|(rule, nodes)| Rewrite {
            rule: rule.to_string(),
            nodes: nodes.iter().map(|node| node.to_string()).collect(),
        });
        let fused: IndexSet<_> = self.stages.iter().flat_map(|stage| stage.fused(&self.graph)).collect();
        let fused = fused.into_iter().map(|nodes| Rewrite { rule: "fuse".to_owned(), nodes });
        let joined = self.stages.iter().filter_map(|stage| stage.joined(&self.graph));
        let joined = joined.map(|nodes| Rewrite { rule: "join-scatters".to_owned(), nodes });
        logged.chain(fused).chain(joined).collect()
    }

    /// For each value of the graph, what a run starts with.
    pub fn initial_values<'a>(&self, inputs: Vec<Option<Tensor<'a>>>) -> Vec<Option<Held<'a>>> {
        let mut values = vec![None; self.graph.values.len()];
        for (id, value) in &self.constants {
            values[id.0] = Some(value.clone());
        }
        for (input, tensor) in self.graph.inputs.iter().zip(inputs) {
            values[input.value.0] = tensor.map(Held::new);
        }
        values
    }

    fn new(specialized: Specialized, context: &Context) -> Result<Schedule> {
        let Specialized { mut graph, log, mut guards, late_checks } = specialized;
        // From here on, values go by their positions alone.
        graph.names = Default::default();
        let stages = Stages::lower(&graph, context.options.optimize)?;
        guards.extend(stages.guards);
        let lasting = |(id, tensor): (ValueId, &Tensor<'static>)| {
            (id, Held { host: Some(tensor.clone()), memo: Memo::lasting() })
        };
        let constants = graph.constants().map(lasting).collect();
        Ok(Schedule {
            graph,
            log,
            stages: stages.in_order,
            late_checks,
            step_bytes: stages.step_bytes,
            guards: guards.into_iter().collect(),
            constants,
        })
    }
}

pub(super) fn specialize(
    source: &Graph,
    sizes: &Sizes,
    context: &Context,
    may_guard: bool,
) -> Result<Specialized> {
    let settings = Settings {
        optimize: context.options.optimize,
        unique_indices: context.options.unique_indices,
        may_guard,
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
    let unit = Unit { graph: &alone, nodes: vec![&alone.nodes[0]], storing: 1 };
    let lowered =
        unit.lower(inputs, &graph.sizes)?.ok_or_else(|| fault!(Unsupported, "its sizes are not known"))?;
    let mut runner = Runner::new(context, None);
    let outputs = runner.run_unit(&lowered, lowered.checked()?, values)?;
    let mut tensors = Vec::new();
    for (value, output) in outputs.into_iter().zip(alone.nodes[0].wanted_outputs()) {
        tensors.push(runner.export(value, &alone.ty(output).sizes().unwrap_or_default())?.into_owned()?);
    }
    Ok(tensors)
}
