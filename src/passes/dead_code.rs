//! Removes what no output needs.

use crate::ir::{Graph, Origin};

/// For each node, whether a result needs it or, with `keep_checks`, it may fail.
pub(super) fn live_nodes(graph: &Graph, keep_checks: bool) -> Vec<bool> {
    liveness(graph, keep_checks).0
}

/// Nodes that may fail stay: each was needed once, and a rewrite has only made its value unnecessary.
pub(super) fn remove(graph: &mut Graph) {
    let (live, read) = liveness(graph, true);
    let mut live = live.into_iter();
    graph.nodes.retain(|_| live.next() == Some(true));
    for (value, _) in
        graph.values.iter_mut().zip(&read).filter(|(value, read)| !**read && value.origin != Origin::Input)
    {
        (value.origin, value.fact.constant) = (Origin::Removed, None);
    }
    for (position, node) in graph.nodes.iter_mut().enumerate() {
        node.outputs.iter().for_each(|output| graph.values[output.0].origin = Origin::Node(position));
        if node.outputs.iter().any(|output| read[output.0]) {
            node.wanted = node.outputs.iter().map(|output| read[output.0]).collect();
        }
    }
}

/// Which nodes are live, and which values they or the results read.
fn liveness(graph: &Graph, keep_checks: bool) -> (Vec<bool>, Vec<bool>) {
    let mut live = vec![false; graph.nodes.len()];
    let mut read = vec![false; graph.values.len()];
    graph.results().for_each(|value| read[value.0] = true);
    for (node, live) in graph.nodes.iter().zip(&mut live).rev() {
        *live = (keep_checks && node.may_fail) || node.outputs.iter().any(|output| read[output.0]);
        if *live {
            node.present_inputs().for_each(|input| read[input.0] = true);
        }
    }
    (live, read)
}
