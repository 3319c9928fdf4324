//! Computes at compile time what does not depend on the inputs' values.

use std::collections::HashSet;

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::error::Result;
use crate::ir::{Dim, Fact, Op, ValueId};
use crate::ops::generate::Shape;
use crate::tensor::Tensor;

/// Inference has already found every element, as it does for arithmetic on shapes.
pub(super) fn known_outputs(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    match candidate.outputs.iter().map(Fact::tensor).collect::<Option<Vec<_>>>() {
        Some(tensors) if !candidate.node.may_fail => constants(rewriter, candidate, tensors),
        _ => Ok(None),
    }
}

/// A node of constants runs now, unless its result would be larger than they are.
pub(super) fn constant_inputs(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    const MOST_BYTES: usize = 1 << 28;
    let graph = &rewriter.graph;
    let Candidate { node, outputs } = candidate;
    if !node.present_inputs().all(|input| graph.fact(input).constant.is_some()) {
        return Ok(None);
    }
    let inputs: HashSet<ValueId> = node.present_inputs().collect();
    let read: usize = inputs.into_iter().filter_map(|input| graph.ty(input).element_count()).sum();
    let written = outputs.iter().try_fold(0usize, |sum, output| sum.checked_add(output.ty.element_count()?));
    if written.is_none_or(|written| written > read.max(Fact::SMALL)) || rewriter.folded_bytes > MOST_BYTES {
        return Ok(None);
    }
    // A node that fails stays, and fails in the run.
    let Ok(tensors) = (rewriter.settings.evaluate)(graph, node, outputs) else { return Ok(None) };
    rewriter.folded_bytes += tensors.iter().map(|tensor| tensor.bytes().len()).sum::<usize>();
    let mut tensors = tensors.into_iter();
    let all = node
        .wanted
        .iter()
        .map(|&wanted| wanted.then(|| tensors.next()).flatten().unwrap_or(Tensor::scalar(false)));
    constants(rewriter, candidate, all.collect())
}

/// Reads each size that data decides from the first value that has it, so that a large tensor need not
/// be stored just for its shape.
pub(super) fn shape_from_source(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(dims) = candidate.node.operator_as::<Shape>().and_then(|_| candidate.outputs[0].elements())
    else {
        return Ok(None);
    };
    let elsewhere =
        |dim: &Dim| rewriter.witnesses.get(dim).is_some_and(|&(value, _)| value != candidate.input(0));
    if !dims.iter().all(|dim| dim.size().is_some() || elsewhere(dim)) {
        return Ok(None);
    }
    let name = &candidate.node.name;
    let piece = |dim: &Dim| match rewriter.witnesses.get(dim) {
        Some(&(value, axis)) => {
            rewriter.add(name, Op::new("Shape").with("start", axis).with("end", axis + 1), [value])
        }
        None => rewriter.integers(dim.size()),
    };
    let pieces = dims.iter().map(piece).collect::<Result<Vec<_>>>()?;
    Rewrite::to(vec![rewriter.add(name, Op::new("Concat").with("axis", 0), pieces)?])
}

fn constants(rewriter: &mut Rewriter, candidate: &Candidate, tensors: Vec<Tensor<'static>>) -> Replacement {
    Rewrite::to(
        tensors
            .into_iter()
            .map(|tensor| rewriter.constant(&candidate.node.name, tensor))
            .collect::<Result<_>>()?,
    )
}
