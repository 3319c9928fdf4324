//! Sees through the ways in which exporters spell a scatter.

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::{Op, ValueId};
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter};
use crate::ops::layout::{Expand, Transpose};
use crate::program::{Record, Reduction, Reset};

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
    let kept = |at: usize| {
        full[at].surely_at_least(1) || at.checked_sub(missing).is_some_and(|own| short[own] == full[at])
    };
    if !(0..full.len()).all(kept) || (scatter.is_some() && graph.ty(candidate.input(0)).shape != *full) {
        return Ok(None);
    }

    if missing > 0 {
        let axes = rewriter.integers(0..missing)?;
        index = rewriter.add(&node.name, "Unsqueeze", [index, axes])?;
    }
    let access = Access { addressing: Addressing::Broadcast { axis, grouped: false }, range };
    let (op, last) = match (scatter, node.input(2)) {
        (Some(scatter), _) => (Scatter { access, ..scatter.clone() }.op(), candidate.input(2)),
        (None, Some(shape)) => (Gather(access).op(), shape),
        (None, None) => (Gather(access).op(), rewriter.add(&node.name, "Shape", [expanded])?),
    };
    replace(rewriter, candidate, &node.name, op, [candidate.input(0), index, last], vec![expanded])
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
    let of_scalar = |inputs: &[Option<ValueId>]| {
        inputs[1].filter(|_| inputs[0].is_some_and(|input| rewriter.graph.ty(input).shape.is_empty()))
    };
    let shape = match rewriter.producer::<Expand>(initial).and_then(|(expand, _)| of_scalar(&expand.inputs)) {
        Some(shape) => shape,
        None => rewriter.add(&node.name, "Shape", [initial])?,
    };
    let op = Scatter { initial: Initial::Fill(value), ..scatter.clone() }.op();
    replace(
        rewriter,
        candidate,
        &node.name,
        op,
        [candidate.input(0), candidate.input(1), shape],
        vec![initial],
    )
}

/// One scatter sets the slots that have updates to a constant, and a second reduces into them. The merged
/// scatter still applies the reset, since a finite constant is no identity for infinities and NaN.
pub(super) fn reset_then_reduce(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let plain = |scatter: &Scatter| {
        scatter.reset.is_none() && scatter.record == Record::Nothing && scatter.initial != Initial::Absent
    };
    let matched = || {
        let second = candidate
            .node
            .operator_as::<Scatter>()
            .filter(|second| plain(second) && second.initial == Initial::Tensor)?;
        let (node, first) =
            rewriter.producer::<Scatter>(candidate.input(2)).filter(|(_, first)| plain(first))?;
        let constants = node.input(0)?;
        let graph = &rewriter.graph;
        let same_slots = first.access == second.access
            && node.input(1) == candidate.node.input(1)
            && graph.ty(constants) == graph.ty(candidate.input(0));
        let reports_duplicates = rewriter.settings.unique_indices && first.reduction == Reduction::None;
        (same_slots && first.reduction.selects() && !second.reduction.averages() && !reports_duplicates)
            .then_some(())?;
        let reset = Some(Reset { by: first.reduction, value: rewriter.splat(constants)? });
        Some((node.name.clone(), Scatter { reset, initial: first.initial, ..second.clone() }, node.input(2)?))
    };
    let Some((first_name, merged, initial)) = matched() else { return Ok(None) };
    rewriter.release(candidate.input(2));
    // A bad index would have stopped the first of the two.
    replace(
        rewriter,
        candidate,
        &first_name,
        merged.op(),
        [candidate.input(0), candidate.input(1), initial],
        vec![candidate.input(2)],
    )
}

/// An axis is moved to the front for ScatterND, and back again. Scattering along it moves only the updates.
pub(super) fn transposes_around_scatter(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let matched = || {
        let rank = candidate.outputs[0].ty.shape.len();
        let back = candidate.node.operator_as::<Transpose>()?.order(rank).ok()?;
        let (node, scatter) = rewriter.producer::<Scatter>(candidate.input(0))?;
        let updates = node.input(0)?;
        let indices = node.input(1)?;
        let moved = node.input(2)?;
        let (transpose, forth) = rewriter.producer::<Transpose>(moved)?;
        let forth = forth.order(rank).ok()?;
        let index = &rewriter.graph.ty(indices).shape;
        let fits = scatter.access.addressing == Addressing::Tuples { batch: 0 }
            && (scatter.initial, scatter.record) == (Initial::Tensor, Record::Nothing)
            && matches!(&index[..], [_, len] if len.is(1))
            && Transpose::inverse(&forth) == back
            && rank < crate::limits::RANK;
        fits.then_some(())?;
        Some((
            node.name.clone(),
            scatter.clone(),
            forth[0],
            back,
            [updates, indices, transpose.input(0)?],
            moved,
        ))
    };
    let Some((name, mut scatter, axis, back, [updates, indices, data], moved)) = matched() else {
        return Ok(None);
    };
    rewriter.release(candidate.input(0));
    // The indices keep their shape [n, 1], and with it their positions in errors.
    let updates = rewriter.add(&name, Op::new("Transpose").with("perm", back), [updates])?;
    let axes = rewriter.integers([axis + 1])?;
    let updates = rewriter.add(&name, "Unsqueeze", [updates, axes])?;
    scatter.access.addressing = Addressing::Take { axis };
    replace(
        rewriter,
        candidate,
        &name,
        scatter.op(),
        [updates, indices, data],
        vec![moved, candidate.input(0)],
    )
}

fn replace(
    rewriter: &mut Rewriter,
    candidate: &Candidate,
    name: &str,
    op: Op,
    inputs: [ValueId; 3],
    absorbed: Vec<ValueId>,
) -> Replacement {
    let values = rewriter.emit(name, &op, None, inputs.map(Some).to_vec(), candidate.node.wanted.clone())?;
    Ok(Some(Rewrite { values, absorbed }))
}
