//! Common subexpressions.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::Node;

/// Chains the nodes of a graph by the hash of their inputs.
#[derive(Default)]
pub(super) struct Readers {
    latest: FxHashMap<u64, usize>,
    /// For each node, the one before it in its chain.
    previous: Vec<Option<usize>>,
}

impl Readers {
    /// Takes note of the graph's next node.
    pub fn push(&mut self, node: &Node) {
        let position = self.previous.len();
        let previous = self.latest.insert(FxBuildHasher.hash_one(&node.inputs), position);
        self.previous.push(previous);
    }

    /// The positions of the nodes that may have the inputs of `node`, from the latest.
    fn like(&self, node: &Node) -> impl Iterator<Item = usize> {
        let latest = self.latest.get(&FxBuildHasher.hash_one(&node.inputs)).copied();
        std::iter::successors(latest, |&position| self.previous[position])
    }
}

pub(super) fn computed_before(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    /// Keeps the pass linear where very many nodes read the same values.
    const MOST_COMPARED: usize = 64;
    let node = &candidate.node;
    let same = |earlier: &&Node| {
        earlier.inputs == node.inputs
            && earlier.operator.same_as(&*node.operator)
            && earlier.wanted == node.wanted
    };
    let earlier = rewriter.readers.like(node).take(MOST_COMPARED);
    let found = earlier.map(|position| &rewriter.graph.nodes[position]).find(same);
    Ok(found.map(|earlier| Rewrite { values: earlier.outputs.to_vec(), absorbed: vec![earlier.outputs[0]] }))
}
