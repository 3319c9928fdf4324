//! Common subexpressions.

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::Node;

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
