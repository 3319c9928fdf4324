//! What depends on the slot alone is computed once for each slot: `f(a[i], b[i])` becomes `f(a, b)[i]`.

use super::gathered_rows::{GatheredRows, has_updates_per_slot};
use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::ValueId;
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::indexed::Gather;

/// With fewer updates for each slot, storing a second table costs what is saved.
const LEAST_UPDATES_PER_SLOT: usize = 4;

pub(super) fn onto_the_table(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    // In a gradient, a row that no index names would get 0 times the slope there, which may be NaN.
    if !rewriter.settings.is_only_to_be_run {
        return Ok(None);
    }
    let node = &candidate.node;
    let result = &candidate.outputs[0].ty;
    // A cast to a wider dtype would make the rows longer to fetch.
    let is_arithmetic =
        matches!(node.operator_as(), Some(Elementwise(function)) if !matches!(function, Function::Cast(_)));
    if !is_arithmetic || !result.dtype.is_float() || node.checks.may_fail() || node.inputs.contains(&None) {
        return Ok(None);
    }
    let graph = &rewriter.graph;
    // An operand of a lower rank is the same for every row, and so also for every slot.
    let has_rows = |input: &ValueId| graph.ty(*input).shape.len() == result.shape.len();
    let gathers: Vec<ValueId> = node.present_inputs().filter(has_rows).collect();
    let Some(first) = gathers.first().and_then(|&rows| GatheredRows::of(rewriter, rows)) else {
        return Ok(None);
    };
    let slots = &graph.ty(first.table).shape[0];
    let is_like_first = |own: &GatheredRows| {
        own.access == first.access && own.indices == first.indices && graph.ty(own.table).shape[0] == *slots
    };
    let for_each_slot = |input: ValueId| match has_rows(&input) {
        true => GatheredRows::of(rewriter, input).filter(is_like_first).map(|own| own.table),
        false => Some(input),
    };
    let Some(operands) = node.present_inputs().map(for_each_slot).collect::<Option<Vec<ValueId>>>() else {
        return Ok(None);
    };
    // Rows that something else reads are fetched anyway, and would then be fetched twice.
    let is_alone = gathers.iter().all(|&rows| !rewriter.is_shared(rows));
    let is_crowded = has_updates_per_slot(LEAST_UPDATES_PER_SLOT, slots, &result.shape[0]);
    if !is_alone || !rewriter.is_worthwhile(is_crowded) {
        return Ok(None);
    }
    let on_the_table = rewriter.add(&node.name, node.op.clone(), operands)?;
    gathers.iter().for_each(|&rows| rewriter.release(rows));
    let rows = rewriter.add(&first.name, Gather(first.access).op(), [on_the_table, first.indices])?;
    Ok(Some(Rewrite { values: vec![rows], absorbed: gathers }))
}
