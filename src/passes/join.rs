//! Finds scatters that reduce the same rows by the same indices, such as the sum, maximum and minimum of a
//! layer's messages. They are lowered as one unit, in which their steps stand side by side and can share
//! one walk over the indices.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::fuse::Positions;
use crate::ir::{Graph, Node, Streams, ValueId};
use crate::ops::indexed::{Initial, Scatter};

/// All their tables are written at once, and must share a cache.
const MOST_JOINED: usize = 6;

/// Nodes that are lowered together. Each chain is a group that [`fuse`](super::fuse()) has made, and only
/// scatters make more than one.
pub(crate) type Chains = SmallVec<[Positions; 1]>;

/// A scatter runs at the place of an earlier one of the same rows, if all that it reads is there by then, and if
/// their tables would have been in memory at once anyway.
pub(crate) fn join(graph: &Graph, chains: Vec<Positions>) -> Vec<Chains> {
    let lifetimes = Lifetimes::new(graph, &chains);
    let mut units: Vec<Chains> = Vec::with_capacity(chains.len());
    // For each value, how many units have run when it is there.
    let mut ready_after = vec![0; graph.values.len()];
    let mut latest: FxHashMap<Reading, usize> = FxHashMap::default();
    for (position, chain) in chains.into_iter().enumerate() {
        let last = last_of(graph, &chain);
        let readings = readings(graph, &chain);
        let fits = |&unit: &usize| {
            let mut inputs = chain.iter().flat_map(|&node| graph.nodes[node].present_inputs());
            units[unit].len() < MOST_JOINED
                && are_alike(graph, last_of(graph, &units[unit][0]), last)
                && inputs.all(|input| ready_after[input.0] <= unit)
                && lifetimes.are_all_held(&units[unit], position)
        };
        let host = readings.iter().filter_map(|reading| latest.get(reading).copied()).find(fits);
        let unit = host.unwrap_or(units.len());
        match host {
            Some(host) => units[host].push(chain),
            None => units.push(smallvec![chain]),
        }
        last.outputs.iter().for_each(|output| ready_after[output.0] = unit + 1);
        latest.extend(readings.into_iter().map(|reading| (reading, unit)));
    }
    units
}

/// How long values stay in memory while the chains run in their first order.
struct Lifetimes<'g> {
    graph: &'g Graph,
    /// For each value.
    last_uses: Vec<LastUse>,
}

#[derive(Clone, Copy)]
enum LastUse {
    None,
    Chain { position: usize, output: ValueId },
    Result,
}

impl<'g> Lifetimes<'g> {
    fn new(graph: &'g Graph, chains: &[Positions]) -> Lifetimes<'g> {
        let mut last_uses = vec![LastUse::None; graph.values.len()];
        for (position, chain) in chains.iter().enumerate() {
            let output = last_of(graph, chain).outputs[0];
            for input in chain.iter().flat_map(|&node| graph.nodes[node].present_inputs()) {
                last_uses[input.0] = LastUse::Chain { position, output };
            }
        }
        graph.results().for_each(|result| last_uses[result.0] = LastUse::Result);
        Lifetimes { graph, last_uses }
    }

    /// Whether each scatter of a unit still takes up a table of its own when the chain at `position` runs.
    fn are_all_held(&self, unit: &Chains, position: usize) -> bool {
        let tables = unit.iter().map(|chain| last_of(self.graph, chain).outputs[0]);
        let holders: FxHashSet<ValueId> = tables.filter_map(|table| self.holder(table, position)).collect();
        holders.len() == unit.len()
    }

    /// The table, or what has taken its place, as a mean takes that of a sum.
    fn holder(&self, table: ValueId, at: usize) -> Option<ValueId> {
        const MOST_REPLACEMENTS: usize = 4;
        let mut value = table;
        for _ in 0..=MOST_REPLACEMENTS {
            match self.last_uses[value.0] {
                LastUse::Result => return Some(value),
                LastUse::Chain { position, .. } if position >= at => return Some(value),
                LastUse::Chain { output, .. } if self.graph.ty(output) == self.graph.ty(table) => {
                    value = output
                }
                LastUse::Chain { .. } | LastUse::None => return None,
            }
        }
        None
    }
}

/// Rows that are stored or gathered, and the indices by which a scatter reduces what follows from them.
#[derive(PartialEq, Eq, Hash)]
struct Reading {
    rows: ValueId,
    indices: ValueId,
}

/// Empty unless the chain ends in a scatter that can be joined.
fn readings(graph: &Graph, chain: &[usize]) -> Vec<Reading> {
    let last = last_of(graph, chain);
    let Some(scatter) = last.operator_as::<Scatter>() else { return Vec::new() };
    let (Some(updates), Some(indices)) = (last.input(0), last.input(1)) else { return Vec::new() };
    let dtype = graph.ty(updates).dtype;
    if scatter.initial == Initial::Tensor || !scatter.record.allows_joining(scatter.reduction, dtype) {
        return Vec::new();
    }
    let fused: Vec<&Node> = chain[..chain.len() - 1].iter().map(|&node| &graph.nodes[node]).collect();
    let is_fetched = |value: &ValueId| match fused.iter().find(|node| node.outputs[0] == *value) {
        Some(node) => matches!(node.operator.streams(&graph.site(node)), Streams::Rows { .. }),
        None => true,
    };
    let has_rows = |value: &ValueId| graph.ty(*value).shape == graph.ty(updates).shape;
    let read = fused.iter().flat_map(|node| node.present_inputs()).chain([updates]);
    read.filter(has_rows).filter(is_fetched).map(|rows| Reading { rows, indices }).collect()
}

/// Whether two scatters of the same indices find the same slots in the same kind of table.
fn are_alike(graph: &Graph, first: &Node, later: &Node) -> bool {
    let access = |node: &Node| node.operator_as::<Scatter>().map(|scatter| scatter.access);
    access(first) == access(later) && graph.ty(first.outputs[0]) == graph.ty(later.outputs[0])
}

fn last_of<'g>(graph: &'g Graph, chain: &[usize]) -> &'g Node {
    &graph.nodes[chain[chain.len() - 1]]
}
