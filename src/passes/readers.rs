//! Finds the earlier nodes that read the same values as a new one.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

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
    pub fn like(&self, node: &Node) -> impl Iterator<Item = usize> {
        let latest = self.latest.get(&FxBuildHasher.hash_one(&node.inputs)).copied();
        std::iter::successors(latest, |&position| self.previous[position])
    }
}
