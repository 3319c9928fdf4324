//! Decides which values are never stored, but computed inside the steps that consume them.

use crate::ir::{Dim, Graph, Node, Streams};
use crate::ops::layout::Expand;
use crate::tensor::DType;

/// Bounds the size of a fused expression, and how often one value is recomputed.
const MOST_NODES: usize = 48;
const MOST_COPIES: usize = 6;
/// Gathering a row again is cheaper than storing it only if it is about a cache line wide.
const LEAST_ROW_WIDTH: usize = 8;

/// Groups of node positions, in the order in which they run. Only the last node of each stores its outputs.
pub(crate) fn fuse(graph: &Graph, enabled: bool) -> Vec<Vec<usize>> {
    let count = graph.nodes.len();
    let mut units: Vec<Vec<usize>> = (0..count).map(|node| vec![node]).collect();
    if !enabled {
        return units;
    }
    let sites: Vec<_> = graph.nodes.iter().map(|node| graph.site(node)).collect();
    let kinds: Vec<Streams> =
        graph.nodes.iter().zip(&sites).map(|(node, site)| node.operator.streams(site)).collect();
    let cheap = cheap_to_recompute(graph, &kinds);
    let mut readers = vec![Vec::new(); graph.values.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        for (slot, input) in node.inputs.iter().enumerate() {
            input.iter().for_each(|input| readers[input.0].push((position, slot)));
        }
    }
    graph.results().for_each(|result| readers[result.0].clear());

    // For each node, the last nodes of the units that compute it.
    let mut homes: Vec<Vec<usize>> = units.clone();
    // For each fused view, whether its elements are read more than once: work under it would be repeated.
    let mut repeated = vec![false; count];
    for (position, node) in
        graph.nodes.iter().enumerate().rev().filter(|(position, _)| kinds[*position] != Streams::Never)
    {
        let output = node.outputs[0];
        let is_view = kinds[position] == Streams::View;
        let repeats = |&(reader, _): &(usize, usize)| {
            let consumer = &graph.nodes[reader];
            let broadcasts =
                kinds[reader] == Streams::Elementwise || consumer.operator_as::<Expand>().is_some();
            repeated[reader] || (broadcasts && graph.ty(consumer.outputs[0]).shape != graph.ty(output).shape)
        };
        let absorbs = |&(reader, slot): &(usize, usize)| {
            let passes_on = kinds[reader] == Streams::View && slot == 0 && homes[reader] != [reader];
            passes_on || graph.nodes[reader].operator.absorbs(&sites[reader], slot)
        };
        let readers = &readers[output.0];
        let is_repeated = readers.iter().any(repeats);
        if readers.is_empty() || !readers.iter().all(absorbs) || (is_repeated && !is_view) {
            continue;
        }
        let mut consumers: Vec<usize> =
            readers.iter().flat_map(|&(reader, _)| homes[reader].iter().copied()).collect();
        consumers.sort_unstable();
        consumers.dedup();
        // A comparison costs less than storing its result and loading it again.
        let compares = kinds[position] == Streams::Elementwise && graph.ty(output).dtype == DType::Bool;
        let copies = if is_view || compares || cheap[output.0] { MOST_COPIES } else { 1 };
        if consumers.len() <= copies && consumers.iter().all(|&unit| units[unit].len() < MOST_NODES) {
            consumers.iter().for_each(|&unit| units[unit].push(position));
            units[position].clear();
            (homes[position], repeated[position]) = (consumers, is_repeated);
        }
    }
    units.retain(|unit| !unit.is_empty());
    units.iter_mut().for_each(|unit| unit.reverse());
    units
}

/// For each value, whether it is wide gathered rows, or follows elementwise from such rows.
fn cheap_to_recompute(graph: &Graph, kinds: &[Streams]) -> Vec<bool> {
    let mut cheap = vec![false; graph.values.len()];
    for (node @ Node { outputs, .. }, kind) in graph.nodes.iter().zip(kinds) {
        cheap[outputs[0].0] = match kind {
            Streams::Rows => Dim::product(&graph.ty(outputs[0]).shape[1..]).surely_at_least(LEAST_ROW_WIDTH),
            Streams::Elementwise | Streams::View => node.present_inputs().any(|input| cheap[input.0]),
            Streams::Never => false,
        };
    }
    cheap
}
