//! How a scatter's tiles find their updates, which also chooses between the two families of kernels.

use std::fmt;

use super::host::{Probe, seems_sorted};
use super::{Request, Tiling};
use crate::machine::{CACHE_LINE, core_cache};
use crate::program::{Encoding, IndexLayout, Read, Record, Reduction, Scatter};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Routing {
    /// Every update is theirs, or offsets say which are.
    Direct,
    /// Each reads all the indices, and keeps its own.
    Rescan,
    /// The indices are sorted by tile first.
    Buckets,
    /// They are sorted by slot, and each slot is folded in one go.
    Sorted,
}

/// With fewer updates, asking what pays would cost more than it could save.
const FEWEST_SORTED: usize = 1024;

/// The costs of the model, in nanoseconds for each update on one thread of a server's processor.
mod cost {
    /// Finding an update's target, and looping over its row.
    pub const UPDATE: f64 = 2.5;
    /// The same for a row of a few bytes, which has no loop.
    pub const SHORT_UPDATE: f64 = 0.5;
    /// Loading and storing a cache line of a table that a core's cache holds, and of a larger one.
    pub const NEAR_LINE: f64 = 1.5;
    pub const FAR_LINE: f64 = 4.0;
    /// Waiting for the store of the update before, as sorted indices make each do.
    pub const REPEAT: f64 = 2.0;

    pub const UPDATE_BY_SLOT: f64 = 1.0;
    pub const LINE_IN_REGISTERS: f64 = 0.3;
    /// For each slot, the mispredicted end of its loop.
    pub const SLOT: f64 = 10.0;
    /// Reading less than a line of a large operand out of order.
    pub const STRAY_ELEMENT: f64 = 2.0;

    pub const SORT: f64 = 8.0;
    pub const FIND_OFFSETS: f64 = 1.0;
}

impl Scatter {
    /// Whether there is a kernel that folds it by slot.
    pub fn can_fold_by_slot(&self) -> bool {
        let has_one_list =
            self.indexing.layout != IndexLayout::PerElement && self.indexing.extent.groups == 1;
        let has_kernel =
            !matches!(self.reduction, Reduction::Div | Reduction::None) && self.record == Record::Nothing;
        has_one_list && has_kernel && self.updates.dtype().is_float()
    }
}

/// Whether folding by slot has paid for its sort by now, if every earlier scatter by these indices had saved as much.
/// Sorting just then is never worse than twice the best choice, however often they are used again.
pub(super) fn pays_by_slot(request: &Request, probe: Option<Probe>) -> bool {
    let Some(scatter) = request.step.kind.as_scatter().filter(|scatter| scatter.can_fold_by_slot()) else {
        return false;
    };
    let extent = scatter.indexing.extent;
    if extent.updates < FEWEST_SORTED {
        return false;
    }
    let has_offsets = scatter.indexing.indices.encoding == Encoding::Offsets;
    let is_sorted = has_offsets || probe.is_some_and(seems_sorted);
    let row_bytes = extent.columns * scatter.updates.dtype().accumulator().size();
    let lines = row_bytes.div_ceil(CACHE_LINE) as f64;

    let per_update = if row_bytes <= CACHE_LINE / 4 { cost::SHORT_UPDATE } else { cost::UPDATE };
    let is_far = !is_sorted && extent.slots.saturating_mul(row_bytes) > core_cache();
    let per_line = if is_far { cost::FAR_LINE } else { cost::NEAR_LINE };
    let by_update = per_update + lines * per_line + if is_sorted { cost::REPEAT } else { 0.0 };

    let stray = if is_sorted {
        0.0
    } else {
        scatter.updates.reads.iter().map(|read| out_of_order(read, scatter)).sum()
    };
    let slots_per_update = extent.slots as f64 / extent.updates as f64;
    let by_slot =
        cost::UPDATE_BY_SLOT + lines * cost::LINE_IN_REGISTERS + slots_per_update * cost::SLOT + stray;

    let preparing = match (has_offsets, is_sorted) {
        (true, _) => 0.0,
        (_, true) => cost::FIND_OFFSETS,
        _ => cost::SORT,
    };
    // The model is rough, so a small saving counts for nothing.
    let is_clear = by_slot < 0.8 * by_update;
    is_clear && (by_update - by_slot) * (request.earlier_scatters + 1) as f64 >= preparing
}

/// What a read costs more if the updates come in another order. Gathered rows come in no order anyway.
fn out_of_order(read: &Read, scatter: &Scatter) -> f64 {
    let axes = || read.view.shape.iter().zip(&read.view.strides);
    let moving = |(&size, &stride): (&usize, &isize)| if stride == 0 { 1 } else { size };
    let rows: usize = axes().take(scatter.row_axes).map(moving).product();
    let row_bytes = axes().skip(scatter.row_axes).map(moving).product::<usize>() * read.dtype.size();
    match row_bytes {
        _ if read.rows.is_some() || rows.saturating_mul(row_bytes) <= core_cache() / 2 => 0.0,
        ..CACHE_LINE => cost::STRAY_ELEMENT,
        _ => row_bytes.div_ceil(CACHE_LINE) as f64 * cost::FAR_LINE,
    }
}

/// The routing of tiles that fold by update.
pub(super) fn by_update(request: &Request, tiling: &Tiling) -> Routing {
    /// Up to this many parts of the slots, each picking out its own indices is cheaper than bucketing them.
    const MOST_RESCANS: usize = 8;
    // Buckets are made only once, so they pay sooner for indices that are used again and again.
    let most_rescans = if request.earlier_scatters >= 2 { 2 } else { MOST_RESCANS };
    let has_offsets =
        request.step.kind.indices().is_some_and(|indices| indices.encoding == Encoding::Offsets);
    match tiling.parts().slots {
        parts if parts <= 1 || has_offsets => Routing::Direct,
        parts if parts <= most_rescans => Routing::Rescan,
        _ => Routing::Buckets,
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Routing::Direct => "direct",
            Routing::Rescan => "rescan",
            Routing::Buckets => "buckets",
            Routing::Sorted => "sorted",
        })
    }
}
