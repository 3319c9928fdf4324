//! What depends on the slot alone is computed once for each slot: `f(a[i], b[i])` becomes `f(a, b)[i]`.

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::ValueId;
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::indexed::{Addressing, Gather};
use crate::size::{Condition, Dim};

/// With fewer updates for each slot, storing a second table costs what is saved.
const LEAST_UPDATES_PER_SLOT: usize = 4;

pub(super) fn onto_the_table(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let node = &candidate.node;
    let result = &candidate.outputs[0].ty;
    // A cast to a wider dtype would make the rows longer to fetch.
    let is_arithmetic =
        matches!(node.operator_as(), Some(Elementwise(function)) if !matches!(function, Function::Cast(_)));
    if !is_arithmetic || !result.dtype.is_float() || node.checks.may_fail() || node.inputs.contains(&None) {
        return Ok(None);
    }
    let graph = &rewriter.graph;
    let Some((first, &Gather(access))) = node.present_inputs().find_map(|input| rewriter.producer(input))
    else {
        return Ok(None);
    };
    let (Some(table), Some(indices)) = (first.input(0), first.input(1)) else { return Ok(None) };
    // A skipped index reads zeros, and the function of those need not be zero.
    if access.addressing != (Addressing::Take { axis: 0 })
        || access.range.skips
        || graph.ty(indices).shape.len() != 1
    {
        return Ok(None);
    }
    let slots = graph.ty(table).shape[0].clone();
    let for_each_slot = |input: ValueId| match rewriter.producer::<Gather>(input) {
        _ if graph.ty(input).shape.len() < result.shape.len() => Some(input),
        Some((gather, own))
            if own.0 == access && gather.input(1) == Some(indices) && gather.checks.assumed.is_empty() =>
        {
            gather.input(0).filter(|&table| graph.ty(table).shape[0] == slots)
        }
        _ => None,
    };
    let Some(operands) = node.present_inputs().map(for_each_slot).collect::<Option<Vec<ValueId>>>() else {
        return Ok(None);
    };
    let gathers: Vec<ValueId> =
        node.present_inputs().filter(|&input| graph.ty(input).shape.len() == result.shape.len()).collect();
    // Rows that something else reads are fetched anyway, and would then be fetched twice.
    let is_alone =
        gathers.contains(&first.outputs[0]) && gathers.iter().all(|&rows| !rewriter.is_shared(rows));
    let name = first.name.clone();
    let is_crowded =
        Condition::at_most(&(&slots.maximum(&Dim::ONE) * &LEAST_UPDATES_PER_SLOT.into()), &result.shape[0]);
    if !is_alone || !rewriter.is_worthwhile(is_crowded) {
        return Ok(None);
    }
    let on_the_table = rewriter.add(&node.name, node.op.clone(), operands)?;
    gathers.iter().for_each(|&rows| rewriter.release(rows));
    let rows = rewriter.add(&name, Gather(access).op(), [on_the_table, indices])?;
    Ok(Some(Rewrite { values: vec![rows], absorbed: gathers }))
}
