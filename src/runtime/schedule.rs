//! A graph prepared for one set of input shapes.

use std::sync::Arc;

use super::Context;
use super::run::Steps;
use super::unit::{LoweredUnit, Unit};
use crate::error::Result;
use crate::exec::{Memo, Value};
use crate::ir::{Fact, Graph, Node, Sizes, ValueId};
use crate::passes::{self, Log, Settings};
use crate::tensor::Tensor;

pub(super) struct Schedule {
    pub graph: Graph,
    pub log: Log,
    pub stages: Vec<Stage>,
    /// The most memory that one step is known to need, and its node.
    pub largest_step: Option<(u128, Arc<str>)>,
    constants: Vec<(ValueId, Value<'static>)>,
}

/// A unit and its place in a run.
pub(super) struct Stage {
    nodes: Vec<usize>,
    /// Each with whether this is its last use.
    pub inputs: Vec<(ValueId, bool)>,
    /// Each with whether anything reads it.
    pub outputs: Vec<(ValueId, bool)>,
    /// `None` if data decides its sizes, so that each run must lower it.
    pub lowered: Option<LoweredUnit>,
}

impl Schedule {
    pub fn new(source: &Graph, sizes: Sizes, context: &Context) -> Result<Schedule> {
        let options = &context.options;
        let evaluate = |graph: &Graph, node: &Node, facts: &[Fact]| evaluate(graph, node, facts, context);
        let settings = Settings {
            optimize: options.optimize,
            unique_indices: options.unique_indices,
            evaluate: &evaluate,
        };
        let (graph, mut log) = passes::specialize(source, sizes, &settings)?;

        let mut read_later = vec![false; graph.values.len()];
        graph.results().for_each(|result| read_later[result.0] = true);
        let mut stages = Vec::new();
        for nodes in passes::fuse(&graph, options.optimize).into_iter().rev() {
            let unit = Unit { graph: &graph, nodes: nodes.iter().map(|&node| &graph.nodes[node]).collect() };
            let outputs = unit.nodes[nodes.len() - 1]
                .wanted_outputs()
                .map(|output| (output, read_later[output.0]))
                .collect();
            let inputs = unit.inputs();
            // A unit that fails now for any other reason fails again in the run, in its turn.
            let lowered = unit.lower(inputs.iter().map(|&input| (input, graph.fact(input).clone()))).ok();
            let inputs = inputs
                .into_iter()
                .map(|input| (input, !std::mem::replace(&mut read_later[input.0], true)))
                .collect();
            stages.push(Stage { nodes, inputs, outputs, lowered });
        }
        stages.reverse();
        log.extend(
            stages.iter().filter(|stage| stage.nodes.len() > 1).map(|stage| ("fuse", stage.names(&graph))),
        );

        let lasting = |(id, tensor): (ValueId, &Tensor<'static>)| {
            (id, Value { host: Some(tensor.clone()), memo: Memo::lasting() })
        };
        let constants = graph.constants().map(lasting).collect();
        let steps = stages.iter().flat_map(|stage| &stage.lowered).flat_map(|lowered| &lowered.steps);
        let largest_step =
            steps.map(|step| (step.fresh_bytes(step.kind.base().is_some()), step.node.clone())).max();
        Ok(Schedule { graph, log, stages, largest_step, constants })
    }

    /// For each value of the graph, what a run starts with.
    pub fn initial_values<'a>(&self, inputs: Vec<Option<Tensor<'a>>>) -> Vec<Option<Value<'a>>> {
        let mut values = vec![None; self.graph.values.len()];
        self.constants.iter().for_each(|(id, value)| values[id.0] = Some(value.clone()));
        self.graph
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(input, tensor)| values[input.value.0] = tensor.map(Value::new));
        values
    }
}

impl Stage {
    pub fn unit<'g>(&self, graph: &'g Graph) -> Unit<'g> {
        Unit { graph, nodes: self.nodes.iter().map(|&node| &graph.nodes[node]).collect() }
    }

    /// The nodes of the user's graph that it computes.
    pub fn names(&self, graph: &Graph) -> Vec<String> {
        let names: indexmap::IndexSet<&Arc<str>> =
            self.nodes.iter().map(|&node| &graph.nodes[node].name).collect();
        names.into_iter().map(|name| name.to_string()).collect()
    }
}

/// Runs a node of constants, which is not yet in `graph`.
fn evaluate(graph: &Graph, node: &Node, facts: &[Fact], context: &Context) -> Result<Vec<Tensor<'static>>> {
    let mut alone = Graph { sizes: graph.sizes.clone(), ..Graph::default() };
    let mut node = node.clone();
    let mut inputs = Vec::new();
    let mut values = Vec::new();
    for input in node.inputs.iter_mut().flatten() {
        let fact = graph.fact(*input).clone();
        values.push(fact.constant.clone().map(Value::new));
        *input = alone.define(alone.fresh_name("input"), fact.clone(), crate::ir::Origin::Constant)?;
        inputs.push((*input, fact));
    }
    alone.push_named_after("output", node, facts.to_vec())?;
    let lowered = Unit { graph: &alone, nodes: vec![&alone.nodes[0]] }.lower(inputs)?;
    let mut steps = Steps::new(context, None);
    let outputs = steps.run(&lowered, values, 0)?.into_iter().zip(&lowered.outputs);
    outputs.map(|(value, (_, fact))| steps.export(value, &fact.ty)?.into_owned()).collect()
}
