//! Sees through the ways in which exporters spell a scatter.

use std::sync::Arc;

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::{Op, ValueId};
use crate::limits;
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter};
use crate::ops::layout::{Expand, Transpose};
use crate::opset::BuiltIn;
use crate::program::{Record, Reduction, Reset};

/// A scatter or gather that takes the candidate's place.
struct Indexed {
    /// That of the node whose errors it gives.
    name: Arc<str>,
    op: Op,
    inputs: [ValueId; 3],
    absorbed: Vec<ValueId>,
}

impl Indexed {
    fn replace(self, rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
        let inputs = self.inputs.map(Some).to_vec();
        let values = rewriter.emit(&self.name, &self.op, None, inputs, candidate.node.wanted.clone())?;
        Ok(Some(Rewrite { values, absorbed: self.absorbed }))
    }
}

/// An index that is expanded to the shape of the updates is broadcast instead.
pub(super) fn expanded_index(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let node = &candidate.node;
    let scatter = node.operator_as::<Scatter>();
    let access =
        scatter.map(|scatter| scatter.access).or(node.operator_as::<Gather>().map(|gather| gather.0));
    let Some(Access { addressing: Addressing::Elements { axis }, range }) = access else { return Ok(None) };
    let expanded = candidate.input(1);
    let Some(mut index) = rewriter.producer::<Expand>(expanded).and_then(|(expand, _)| expand.input(0))
    else {
        return Ok(None);
    };
    let graph = &rewriter.graph;
    let short = &graph.ty(index).shape;
    let full = &graph.ty(expanded).shape;
    let missing = full.len() - short.len();
    // An index that is repeated zero times is never checked, so it must stay expanded.
    let is_kept = |at: usize| {
        full[at].surely_at_least(1) || at.checked_sub(missing).is_some_and(|own| short[own] == full[at])
    };
    let covers_updates = scatter.is_none() || graph.ty(candidate.input(0)).shape == *full;
    if !(0..full.len()).all(is_kept) || !covers_updates {
        return Ok(None);
    }

    if missing > 0 {
        let axes = rewriter.integers(0..missing)?;
        index = rewriter.add(&node.name, BuiltIn::Unsqueeze, [index, axes])?;
    }
    let access = Access { addressing: Addressing::Broadcast { axis, grouped: false }, range };
    let op =
        scatter.map_or_else(|| Gather(access).op(), |scatter| Scatter { access, ..scatter.clone() }.op());
    let last = match node.input(2) {
        Some(given) => given,
        None => rewriter.add(&node.name, BuiltIn::Shape, [expanded])?,
    };
    let inputs = [candidate.input(0), index, last];
    Indexed { name: node.name.clone(), op, inputs, absorbed: vec![expanded] }.replace(rewriter, candidate)
}

/// Initial values that are all one number need not be stored.
pub(super) fn constant_fill(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let node = &candidate.node;
    let Some(scatter) = node.operator_as::<Scatter>().filter(|scatter| scatter.initial == Initial::Tensor)
    else {
        return Ok(None);
    };
    let initial = candidate.input(2);
    let Some(value) = rewriter.splat(initial) else { return Ok(None) };
    let is_scalar = |input: ValueId| rewriter.graph.ty(input).shape.is_empty();
    let expand =
        rewriter.producer::<Expand>(initial).filter(|(expand, _)| expand.input(0).is_some_and(is_scalar));
    let shape = match expand.and_then(|(expand, _)| expand.input(1)) {
        Some(shape) => shape,
        None => rewriter.add(&node.name, BuiltIn::Shape, [initial])?,
    };
    let op = Scatter { initial: Initial::Fill(value), ..scatter.clone() }.op();
    let inputs = [candidate.input(0), candidate.input(1), shape];
    Indexed { name: node.name.clone(), op, inputs, absorbed: vec![initial] }.replace(rewriter, candidate)
}

/// One scatter sets the slots that have updates to a constant, and a second reduces into them. The merged
/// scatter still applies the reset, since a finite constant is no identity for infinities and NaN.
pub(super) fn reset_then_reduce(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(merged) = merge_with_reset(rewriter, candidate) else { return Ok(None) };
    rewriter.release(candidate.input(2));
    merged.replace(rewriter, candidate)
}

fn merge_with_reset(rewriter: &Rewriter, candidate: &Candidate) -> Option<Indexed> {
    let is_plain = |scatter: &Scatter| {
        scatter.reset.is_none() && scatter.record == Record::Nothing && scatter.initial != Initial::Absent
    };
    let second = candidate
        .node
        .operator_as::<Scatter>()
        .filter(|second| is_plain(second) && second.initial == Initial::Tensor)?;
    let (node, first) =
        rewriter.producer::<Scatter>(candidate.input(2)).filter(|(_, first)| is_plain(first))?;
    let constants = node.input(0)?;
    let has_same_slots = first.access == second.access
        && node.input(1) == candidate.node.input(1)
        && rewriter.graph.ty(constants) == rewriter.graph.ty(candidate.input(0));
    let reports_duplicates = rewriter.settings.unique_indices && first.reduction == Reduction::None;
    if !has_same_slots || !first.reduction.selects() || second.reduction.averages() || reports_duplicates {
        return None;
    }
    let reset = Some(Reset { by: first.reduction, value: rewriter.splat(constants)? });
    Some(Indexed {
        // A bad index would have stopped the first of the two.
        name: node.name.clone(),
        op: Scatter { reset, initial: first.initial, ..second.clone() }.op(),
        inputs: [candidate.input(0), candidate.input(1), node.input(2)?],
        absorbed: vec![candidate.input(2)],
    })
}

/// An axis is moved to the front for ScatterND, and back again. Scattering along it moves only the updates.
pub(super) fn transposes_around_scatter(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(transpose) = candidate.node.operator_as::<Transpose>() else { return Ok(None) };
    let back = transpose.order(candidate.outputs[0].ty.shape.len())?;
    let axis = Transpose::inverse(&back).first().copied().unwrap_or(0);
    let Some(mut along) = scatter_along(rewriter, candidate.input(0), &back, axis) else { return Ok(None) };
    rewriter.release(candidate.input(0));
    // The indices keep their shape [n, 1], and with it their positions in errors.
    let updates = rewriter.add(&along.name, BuiltIn::Transpose.with("perm", back), [along.inputs[0]])?;
    let axes = rewriter.integers([axis + 1])?;
    along.inputs[0] = rewriter.add(&along.name, BuiltIn::Unsqueeze, [updates, axes])?;
    along.replace(rewriter, candidate)
}

/// The scatter that gives `scattered`, moved to `axis` of its table before that was transposed.
fn scatter_along(rewriter: &Rewriter, scattered: ValueId, back: &[usize], axis: usize) -> Option<Indexed> {
    let (node, scatter) = rewriter.producer::<Scatter>(scattered)?;
    let indices = node.input(1)?;
    let moved = node.input(2)?;
    let (transpose, forth) = rewriter.producer::<Transpose>(moved)?;
    let fits = scatter.access.addressing == Addressing::Tuples { batch: 0 }
        && scatter.initial == Initial::Tensor
        && scatter.record == Record::Nothing
        && matches!(&rewriter.graph.ty(indices).shape[..], [_, len] if len.is(1))
        && back.len() < limits::RANK
        && forth.order(back.len()).is_ok_and(|forth| Transpose::inverse(&forth) == back);
    if !fits {
        return None;
    }
    let access = Access { addressing: Addressing::Take { axis }, ..scatter.access };
    Some(Indexed {
        name: node.name.clone(),
        op: Scatter { access, ..scatter.clone() }.op(),
        inputs: [node.input(0)?, indices, transpose.input(0)?],
        absorbed: vec![moved, scattered],
    })
}
