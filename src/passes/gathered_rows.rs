//! What the passes need that move work from gathered rows onto their table.

use std::sync::Arc;

use super::rewriter::Rewriter;
use crate::ir::ValueId;
use crate::ops::indexed::{Access, Addressing, Gather};
use crate::size::{Condition, Dim};

/// Whole rows that a vector of indices takes from a table.
pub(super) struct GatheredRows {
    /// That of the gather's node.
    pub name: Arc<str>,
    pub access: Access,
    pub table: ValueId,
    pub indices: ValueId,
}

impl GatheredRows {
    /// `None` if indices may be skipped: those read zeros, and a function of zeros need not be zero.
    pub fn of(rewriter: &Rewriter, rows: ValueId) -> Option<GatheredRows> {
        let (node, &Gather(access)) = rewriter.producer(rows)?;
        let table = node.input(0)?;
        let indices = node.input(1)?;
        let takes_rows =
            access.addressing == Addressing::Take { axis: 0 } && rewriter.graph.ty(indices).shape.len() == 1;
        let is_plain = takes_rows && !access.range.skips && node.checks.assumed.is_empty();
        is_plain.then(|| GatheredRows { name: node.name.clone(), access, table, indices })
    }
}

/// That there are `least` updates or more for each slot, and at least as many if there is no slot.
pub(super) fn has_updates_per_slot(least: usize, slots: &Dim, updates: &Dim) -> Condition {
    Condition::at_most(&(&slots.maximum(&Dim::ONE) * &least.into()), updates)
}
