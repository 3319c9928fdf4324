//! Removes what no result needs any more.

use crate::ir::{Fact, Graph, Origin};

/// Nodes that may fail stay: each was needed once, and a rewrite has only made its value unnecessary.
pub(super) fn remove(graph: &mut Graph) {
    let checking = graph.nodes.iter().filter(|node| node.checks.may_fail()).map(|node| node.outputs[0]);
    let needed = graph.needed_nodes(graph.results().chain(checking));
    let mut is_read = vec![false; graph.values.len()];
    graph.results().for_each(|result| is_read[result.0] = true);
    graph.retain_nodes(&needed);

    for node in &graph.nodes {
        node.present_inputs().for_each(|input| is_read[input.0] = true);
    }
    for node in &mut graph.nodes {
        let wanted: Vec<bool> = node.outputs.iter().map(|output| is_read[output.0]).collect();
        if wanted.contains(&true) && wanted != node.wanted {
            node.checked_mut().wanted = wanted;
        }
    }
    for (value, is_read) in graph.values.iter_mut().zip(is_read) {
        if value.origin == Origin::Constant && !is_read {
            value.origin = Origin::Removed;
            value.fact = Fact::from(value.fact.ty.clone()).into();
            graph.names.remove(&value.name);
        }
    }
}
