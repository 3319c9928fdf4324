//! Updates that are the same in every column, as the ones of a count are, need be scattered in only one.

use super::constants::sizes_op;
use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::error::Result;
use crate::ir::ValueId;
use crate::ops::indexed::{Addressing, Initial, Scatter};
use crate::ops::layout::Expand;
use crate::opset::BuiltIn;
use crate::program::Record;
use crate::size::Dim;

/// The shapes of a scatter with a 1 for each axis along which nothing varies.
struct Narrowed {
    /// The updates before they were expanded.
    source: ValueId,
    updates: Vec<Dim>,
    table: Vec<Dim>,
}

pub(super) fn scatter_once(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(narrowed) = narrowed(rewriter, candidate) else { return Ok(None) };
    let node = &candidate.node;
    let sizes = |rewriter: &mut Rewriter, shape: &[Dim]| -> Result<ValueId> {
        rewriter.add(&node.name, sizes_op(shape), [])
    };
    let updates_shape = sizes(rewriter, &narrowed.updates)?;
    let table_shape = sizes(rewriter, &narrowed.table)?;
    let updates = rewriter.add(&node.name, BuiltIn::Expand, [narrowed.source, updates_shape])?;
    let table = rewriter.add(&node.name, node.op.clone(), [updates, candidate.input(1), table_shape])?;
    let expanded = rewriter.add(&node.name, BuiltIn::Expand, [table, candidate.input(2)])?;
    Ok(Some(Rewrite { values: vec![expanded], absorbed: vec![candidate.input(0)] }))
}

fn narrowed(rewriter: &Rewriter, candidate: &Candidate) -> Option<Narrowed> {
    let graph = &rewriter.graph;
    let scatter = candidate.node.operator_as::<Scatter>()?;
    let axis = match scatter.access.addressing {
        Addressing::Take { axis } | Addressing::Segments { axis } => axis,
        Addressing::Broadcast { axis, grouped: false } => axis,
        _ => return None,
    };
    let checks = &candidate.node.checks;
    let is_plain = scatter.initial != Initial::Tensor
        && scatter.record == Record::Nothing
        && graph.ty(candidate.input(1)).shape.len() == 1
        && checks.assumed.is_empty()
        && !checks.awaits_elements;
    let source = rewriter.producer::<Expand>(candidate.input(0))?.0.input(0).filter(|_| is_plain)?;

    let full = &graph.ty(candidate.input(0)).shape;
    let short = &graph.ty(source).shape;
    let mut updates = full.clone();
    let mut table = candidate.outputs[0].ty.shape.clone();
    for at in (0..full.len()).filter(|&at| at != axis) {
        let is_repeated = (at + short.len()).checked_sub(full.len()).is_none_or(|own| short[own].is(1));
        if is_repeated && full[at].same(&table[at]) && full[at].surely_at_least(1) {
            updates[at] = Dim::ONE;
            table[at] = Dim::ONE;
        }
    }
    let are_known = updates.iter().chain(&table).all(|size| size.is_within(&graph.sizes));
    (updates != *full && are_known).then_some(Narrowed { source, updates, table })
}
