//! Puts nodes that come in any order into one in which they can run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::NamedNode;
use crate::error::{Error, fault};

/// The positions of `nodes`, each after those that it reads and otherwise as given. Nodes on or behind a
/// cycle are left out, and the error names one cycle. In their file, the nodes begin at position `offset`.
pub(crate) fn topological_order(nodes: &[NamedNode], offset: usize) -> (Vec<usize>, Option<Error>) {
    let mut producers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        for output in node.outputs.iter().filter(|name| !name.is_empty()) {
            producers.entry(output.as_str()).or_insert(position);
        }
    }
    let sources =
        |node: usize| nodes[node].inputs.iter().filter_map(|name| producers.get(name.as_str()).copied());
    let mut waiting: Vec<usize> = (0..nodes.len()).map(|node| sources(node).count()).collect();
    let mut readers = vec![Vec::new(); nodes.len()];
    for node in 0..nodes.len() {
        sources(node).for_each(|source| readers[source].push(node));
    }

    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&node| waiting[node] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for &reader in &readers[node] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }

    // Every node that still waits reads another that does, so walking back must come round.
    let mut walk = indexmap::IndexSet::new();
    let mut next = waiting.iter().position(|&count| count > 0);
    while let Some(node) = next.filter(|&node| walk.insert(node)) {
        next = sources(node).find(|&source| waiting[source] > 0);
    }
    let cycle = next.map(|first| {
        let names = walk.iter().skip_while(|&&node| node != first).take(10).map(|&node| nodes[node].name());
        let names = names.collect::<Vec<_>>().join("`, `");
        let error = fault!(Graph, "it depends on its own output, through the cycle `{names}`");
        error.in_node(nodes[first].name()).under(offset + first).under("nodes")
    });
    (order, cycle)
}
