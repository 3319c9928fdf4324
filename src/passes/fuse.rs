//! Decides which values are never stored, but computed inside the steps that consume them.

use smallvec::{SmallVec, smallvec};

use super::effort::{WORTH_STORING, efforts};
use crate::ir::{Graph, Node, Streams};
use crate::ops::layout::Expand;
use crate::tensor::DType;

/// Bounds the size of a fused expression, and how often one value is recomputed.
const MOST_NODES: usize = 48;
const MOST_COPIES: usize = 6;
/// A value of up to this effort is computed again by each reader. Storing it would take a little less time, but much memory.
const MOST_REPEATED: f64 = 1.5 * WORTH_STORING;

/// Positions of nodes.
pub(crate) type Positions = SmallVec<[usize; 2]>;

/// What may be computed inside the step that consumes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fusing {
    Nothing,
    /// A tile of an IPU cannot fetch a row by its index.
    AllButGathers,
    All,
}

/// Groups of nodes, in the order in which they run. Only the last node of each stores its outputs.
pub(crate) fn fuse(graph: &Graph, fusing: Fusing) -> Vec<Positions> {
    let mut fusion = Fusion::new(graph, fusing);
    (0..graph.nodes.len()).rev().for_each(|node| fusion.try_to_fuse(node));
    let mut units = fusion.units;
    units.retain(|unit| !unit.is_empty());
    units.iter_mut().for_each(|unit| unit.reverse());
    units
}

/// An input of a node.
#[derive(Clone, Copy)]
struct Use {
    node: usize,
    input: usize,
}

struct Fusion<'g> {
    graph: &'g Graph,
    /// For each node.
    kinds: Vec<Streams>,
    /// For each value. A result of the graph has none, since it must be stored anyway.
    uses: Vec<SmallVec<[Use; 2]>>,
    /// For each value, whether it is wide gathered rows, or follows elementwise from such rows with little work.
    is_cheap: Vec<bool>,
    /// For each node that stores its outputs, it and the nodes fused into it, from the last.
    units: Vec<Positions>,
    /// For each node, the units that compute it.
    homes: Vec<Positions>,
    /// For each fused view, whether its elements are read more than once: work under it would be repeated.
    is_repeated: Vec<bool>,
}

impl<'g> Fusion<'g> {
    fn new(graph: &'g Graph, fusing: Fusing) -> Fusion<'g> {
        let kind = |node: &Node| match (fusing, node.operator.streams(&graph.site(node))) {
            (Fusing::Nothing, _) | (Fusing::AllButGathers, Streams::Rows { .. }) => Streams::Never,
            (_, kind) => kind,
        };
        let kinds: Vec<Streams> = graph.nodes.iter().map(kind).collect();
        let mut uses = vec![SmallVec::new(); graph.values.len()];
        let mut is_cheap = vec![false; graph.values.len()];
        for (position, node) in graph.nodes.iter().enumerate() {
            for (input, value) in node.inputs.iter().enumerate() {
                value.iter().for_each(|value| uses[value.0].push(Use { node: position, input }));
            }
            let output = node.outputs[0];
            is_cheap[output.0] = match kinds[position] {
                Streams::Rows { are_wide } => are_wide,
                Streams::Elementwise | Streams::View => node.present_inputs().any(|input| is_cheap[input.0]),
                Streams::Never => false,
            };
        }
        let is_stored = |node: &Node, _, effort: f64| kind(node) == Streams::Never || effort > MOST_REPEATED;
        for (is_cheap, effort) in is_cheap.iter_mut().zip(efforts(graph, is_stored)) {
            *is_cheap &= effort <= MOST_REPEATED;
        }
        graph.results().for_each(|result| uses[result.0].clear());
        let units: Vec<Positions> = (0..graph.nodes.len()).map(|node| smallvec![node]).collect();
        Fusion {
            graph,
            kinds,
            uses,
            is_cheap,
            homes: units.clone(),
            is_repeated: vec![false; units.len()],
            units,
        }
    }

    fn try_to_fuse(&mut self, node: usize) {
        let kind = self.kinds[node];
        let output = self.graph.nodes[node].outputs[0];
        let uses = &self.uses[output.0];
        let is_view = kind == Streams::View;
        if kind == Streams::Never || uses.is_empty() || !uses.iter().all(|&user| self.absorbs(user, is_view))
        {
            return;
        }
        let is_repeated = uses.iter().any(|&user| self.repeats(user));
        if is_repeated && !is_view {
            return;
        }
        let mut homes: Positions =
            uses.iter().flat_map(|user| self.homes[user.node].iter().copied()).collect();
        homes.sort_unstable();
        homes.dedup();
        // A comparison costs less than storing its result and loading it again.
        let compares = kind == Streams::Elementwise && self.graph.ty(output).dtype == DType::Bool;
        let most_copies = if is_view || compares || self.is_cheap[output.0] { MOST_COPIES } else { 1 };
        if homes.len() > most_copies || homes.iter().any(|&unit| self.units[unit].len() >= MOST_NODES) {
            return;
        }
        homes.iter().for_each(|&unit| self.units[unit].push(node));
        self.units[node].clear();
        self.homes[node] = homes;
        self.is_repeated[node] = is_repeated;
    }

    /// Whether the user can take this input without its being stored.
    fn absorbs(&self, user: Use, is_view: bool) -> bool {
        let node = &self.graph.nodes[user.node];
        let passes_on = self.kinds[user.node] == Streams::View
            && user.input == 0
            && self.homes[user.node][..] != [user.node];
        passes_on
            || node.operator.absorbs(&self.graph.site(node), user.input)
            || (is_view && node.operator.reads_in_place(user.input))
    }

    /// Whether the user reads elements of this input more than once.
    fn repeats(&self, user: Use) -> bool {
        let node = &self.graph.nodes[user.node];
        let broadcasts =
            self.kinds[user.node] == Streams::Elementwise || node.operator_as::<Expand>().is_some();
        let is_stretched = node
            .input(user.input)
            .is_some_and(|input| self.graph.ty(input).shape != self.graph.ty(node.outputs[0]).shape);
        self.is_repeated[user.node]
            || (broadcasts && is_stretched)
            || node.operator.reads_in_place(user.input)
    }
}
