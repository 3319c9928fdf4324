//! Moves a tensor one place along an axis.

use crate::opset::Wire;

/// One axis of tensors of some rank.
#[derive(Clone, Copy)]
pub(super) struct Along {
    pub axis: usize,
    pub rank: usize,
}

impl Along {
    pub const VECTOR: Along = Along { axis: 0, rank: 1 };

    /// Moves `value` toward the end of the axis or its start, and puts the scalar `fill` in the gap.
    pub fn shift<'a>(self, value: Wire<'a>, fill: Wire<'a>, toward_end: bool) -> Wire<'a> {
        let w = value.wires();
        let edge = fill.expand(value.shape_with(self.rank, self.axis, w.axes([1])));
        match toward_end {
            true => w.concat(self.axis, [edge, value]).slice(self.axis, 0, -1),
            false => w.concat(self.axis, [value, edge]).slice(self.axis, 1, i64::MAX),
        }
    }

    pub fn lay(self, vector: Wire<'_>) -> Wire<'_> {
        vector.along(self.axis, self.rank)
    }
}
