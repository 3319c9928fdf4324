//! Removes nodes that give back one of their inputs.

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::{Node, ValueId};
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::layout::{Concat, Expand, Reshape, Slice, SliceGrad, Tile, Transpose};
use crate::ops::reduce::SumToShape;
use crate::tensor::Scalar;

pub(super) fn whole_slice(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let node = &candidate.node;
    let whole = (node.operator_as::<Slice>().is_some() && Slice::changes_nothing(&rewriter.site(candidate)))
        || (node.operator_as::<SliceGrad>().is_some()
            && SliceGrad::changes_nothing(&rewriter.site(candidate)));
    if whole && !node.checks.may_fail() { Rewrite::to(vec![candidate.input(0)]) } else { Ok(None) }
}

pub(super) fn identity(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let same_type = |&input: &ValueId| *rewriter.graph.ty(input) == candidate.outputs[0].ty;
    match passed_on(rewriter, &candidate.node).filter(same_type) {
        Some(input) if !candidate.node.checks.may_fail() => Rewrite::to(vec![input]),
        _ => Ok(None),
    }
}

/// The input that the node gives back, provided that its output has the same type.
fn passed_on(rewriter: &Rewriter, node: &Node) -> Option<ValueId> {
    let graph = &rewriter.graph;
    if let Some(Elementwise(function)) = node.operator_as() {
        let is_one = |at: usize| {
            node.input(at)
                .and_then(|factor| rewriter.splat(factor))
                .is_some_and(|factor| factor.same_number(Scalar::Int(1)))
        };
        return match function {
            Function::Identity | Function::Cast(_) => node.input(0),
            Function::Max | Function::Min | Function::Sum if node.inputs.len() == 1 => node.input(0),
            Function::Mul => node.input(1 - (0..2).find(|&at| is_one(at))?),
            _ => None,
        };
    }
    if let Some(transpose) = node.operator_as::<Transpose>() {
        return node.input(0).filter(|&input| {
            transpose.order(graph.ty(input).shape.len()).is_ok_and(|order| order.is_sorted())
        });
    }
    if node.operator_as::<Concat>().is_some() {
        return node.present_inputs().find(|&piece| graph.ty(piece).element_count() != Some(0));
    }
    let reshapes = node.operator_as::<Reshape>().is_some()
        || node.operator_as::<Expand>().is_some()
        || node.operator_as::<Tile>().is_some()
        || node.operator_as::<SumToShape>().is_some();
    node.input(0).filter(|_| reshapes)
}
