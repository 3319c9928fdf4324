//! Computes at compile time what does not depend on the inputs' values.

use rustc_hash::FxHashSet;

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::error::Result;
use crate::ir::{Fact, Op, ValueId};
use crate::ops::generate::{Shape, Sizes};
use crate::opset::BuiltIn;
use crate::size::Dim;
use crate::tensor::{DType, Tensor};

/// Inference has already found every element, as it does for arithmetic on shapes, or there is none.
pub(super) fn known_outputs(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Candidate { node, outputs } = candidate;
    if node.checks.may_fail() {
        return Ok(None);
    }
    if let Some(tensors) = outputs.iter().map(|fact| known_or_empty(fact)).collect::<Option<Vec<_>>>() {
        return constants(rewriter, candidate, tensors);
    }
    let [fact] = &outputs[..] else { return Ok(None) };
    let is_list =
        fact.ty.dtype == DType::I64 && fact.ty.shape.len() <= 1 && node.operator_as::<Sizes>().is_none();
    match fact.elements().filter(|_| is_list) {
        Some(sizes) if sizes.iter().all(|size| size.is_within(&rewriter.graph.sizes)) => {
            let op = sizes_op(&sizes).with("scalar", fact.ty.shape.is_empty());
            Rewrite::to(vec![rewriter.add(&node.name, op, [])?])
        }
        _ => Ok(None),
    }
}

fn known_or_empty(fact: &Fact) -> Option<Tensor<'static>> {
    match fact.ty.sizes().filter(|sizes| sizes.contains(&0)) {
        Some(sizes) => Tensor::from_scalars(fact.ty.dtype, &sizes, []).ok(),
        None => fact.tensor(),
    }
}

/// A node of constants runs now, unless its result would be larger than they are.
pub(super) fn constant_inputs(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    const MOST_BYTES: usize = 1 << 28;
    let graph = &rewriter.graph;
    let Candidate { node, outputs } = candidate;
    if node.inputs.is_empty() || !node.present_inputs().all(|input| graph.fact(input).constant.is_some()) {
        return Ok(None);
    }
    let inputs: FxHashSet<ValueId> = node.present_inputs().collect();
    let read: usize = inputs.into_iter().filter_map(|input| graph.ty(input).element_count()).sum();
    let written = outputs.iter().try_fold(0usize, |sum, output| sum.checked_add(output.ty.element_count()?));
    if written.is_none_or(|written| written > read.max(Fact::SMALL)) || rewriter.folded_bytes > MOST_BYTES {
        return Ok(None);
    }
    // A node that fails stays, and fails in the run.
    let Ok(tensors) = (rewriter.settings.evaluate)(graph, node, outputs) else { return Ok(None) };
    rewriter.folded_bytes += tensors.iter().map(|tensor| tensor.bytes().len()).sum::<usize>();
    let mut wanted = tensors.into_iter();
    let mut all = Vec::new();
    for &is_wanted in &node.wanted {
        let tensor = if is_wanted { wanted.next() } else { None };
        all.push(tensor.unwrap_or_else(|| Tensor::scalar(false)));
    }
    constants(rewriter, candidate, all)
}

/// Reads each size that data decides from the first value that has it, so that a large tensor need not
/// be stored just for its shape.
pub(super) fn shape_from_source(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(dims) = candidate.node.operator_as::<Shape>().and_then(|_| candidate.outputs[0].elements())
    else {
        return Ok(None);
    };
    let is_elsewhere = |dim: &Dim| match rewriter.witnesses.get(dim) {
        Some(&(value, _)) => value != candidate.input(0),
        None => dim.is_within(&rewriter.graph.sizes),
    };
    if dims.is_empty() || !dims.iter().all(is_elsewhere) {
        return Ok(None);
    }
    let name = &candidate.node.name;
    let piece = |dim: &Dim| match rewriter.witnesses.get(dim) {
        Some(&(value, axis)) => {
            rewriter.add(name, BuiltIn::Shape.with("start", axis).with("end", axis + 1), [value])
        }
        None => rewriter.add(name, sizes_op(std::slice::from_ref(dim)), []),
    };
    let pieces = dims.iter().map(piece).collect::<Result<Vec<_>>>()?;
    Rewrite::to(vec![rewriter.add(name, BuiltIn::Concat.with("axis", 0), pieces)?])
}

/// A negative number is no size, so it goes as the expression that it is.
pub(super) fn sizes_op(sizes: &[Dim]) -> Op {
    let entry = |size: &Dim| match size.integer() {
        Some(number @ ..0) => format!("0 - {}", number.unsigned_abs()).as_str().into(),
        _ => size.clone(),
    };
    BuiltIn::Sizes.with("sizes", sizes.iter().map(entry).collect::<Vec<Dim>>())
}

fn constants(rewriter: &mut Rewriter, candidate: &Candidate, tensors: Vec<Tensor<'static>>) -> Replacement {
    let values = tensors.into_iter().map(|tensor| rewriter.constant(&candidate.node.name, tensor));
    Rewrite::to(values.collect::<Result<_>>()?)
}
