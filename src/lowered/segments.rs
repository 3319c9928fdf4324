//! Splits a graph where the data begins or ceases to decide its sizes.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::error::Result;
use crate::ir::{Graph, NamedNode, Node, NodeRef, Origin, ValueId};
use crate::opset::Assembler;

/// Some nodes as a graph of their own. Its inputs and outputs keep the names that they have in the whole.
pub(super) struct Segment {
    pub graph: Graph,
    pub has_fixed_sizes: bool,
}

/// In an order in which they can run. Segments with fixed sizes and without take turns.
pub(super) fn split(graph: &Graph) -> Result<Vec<Segment>> {
    // An even level has fixed sizes, and an odd one has not.
    let mut levels = vec![0; graph.values.len()];
    let mut by_level: BTreeMap<usize, Vec<&Node>> = BTreeMap::new();
    for node in &graph.nodes {
        let earliest: usize = node.present_inputs().map(|input| levels[input.0]).max().unwrap_or(0);
        let suits = earliest.is_multiple_of(2) == has_fixed_sizes(graph, node);
        let level = if suits { earliest } else { earliest + 1 };
        for output in &node.outputs {
            levels[output.0] = level;
        }
        by_level.entry(level).or_default().push(node);
    }

    // A value that nothing reads is handed on too, since its node may still have a check to make.
    let mut last_readers = vec![None; graph.values.len()];
    for (&level, nodes) in &by_level {
        for input in nodes.iter().flat_map(|node| node.present_inputs()) {
            last_readers[input.0] = Some(level);
        }
    }
    for output in &graph.outputs {
        last_readers[output.0] = None;
    }
    let mut segments = Vec::new();
    for (level, nodes) in by_level {
        let graph = extract(graph, &nodes, |value| last_readers[value.0] != Some(level))?;
        segments.push(Segment { graph, has_fixed_sizes: level.is_multiple_of(2) });
    }
    Ok(segments)
}

fn has_fixed_sizes(graph: &Graph, node: &Node) -> bool {
    let mut values = node.present_inputs().chain(node.wanted_outputs());
    !node.checks.awaits_elements
        && !node.checks.awaits_condition
        && values.all(|value| graph.ty(value).sizes().is_some())
}

fn extract(whole: &Graph, nodes: &[&Node], is_handed_on: impl Fn(ValueId) -> bool) -> Result<Graph> {
    let made: IndexSet<ValueId> = nodes.iter().flat_map(|node| node.wanted_outputs()).collect();
    let mut taken: IndexSet<ValueId> = nodes.iter().flat_map(|node| node.present_inputs()).collect();
    taken.retain(|value| !made.contains(value));

    let mut assembler = Assembler::default();
    assembler.graph.declare_sizes(taken.iter().map(|&value| whole.ty(value)));
    for value in taken {
        let name = whole.name(value);
        match (whole.values[value.0].origin, &whole.fact(value).constant) {
            (Origin::Constant, Some(tensor)) => assembler.graph.add_constant(name, tensor.clone())?,
            _ => assembler.graph.add_input(name, whole.ty(value).clone(), None)?,
        };
    }
    let named: Vec<NamedNode> = nodes.iter().map(|node| NodeRef { graph: whole, node }.named()).collect();
    assembler.add_nodes(named);
    for &value in made.iter().filter(|&&value| is_handed_on(value)) {
        assembler.add_output(whole.name(value), |error| error);
    }
    for assertion in whole.assertions.iter().filter(|assertion| made.contains(&assertion.value)) {
        assembler.assert_type(whole.name(assertion.value), assertion.meaning.clone(), |error| error);
    }
    assembler.finish()
}
