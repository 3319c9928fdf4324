//! ScatterReduce's attributes, typed.

use super::Ties;
use crate::ir::{Attribute, Dim, Op};
use crate::program::Reduction;

/// The `ScatterReduce` op with typed attributes. It converts into an [`Op`].
#[derive(Clone, Debug)]
pub struct ScatterReduce(Op);

impl ScatterReduce {
    /// The op with this reduction, and every other attribute at its default.
    pub fn new(reduction: Reduction) -> Self {
        Self(Op::new("ScatterReduce").with("reduction", reduction))
    }

    /// The axis to scatter along. The default is the last.
    pub fn axis(self, axis: i64) -> Self {
        Self(self.0.with("axis", axis))
    }

    /// The output's size on the axis: a number, or the name of an input's dimension.
    pub fn axis_size(self, size: impl Into<Dim>) -> Self {
        Self(self.0.with("axis_size", size.into()))
    }

    /// Above 1, the size of dimension 0, whose entries are independent groups.
    pub fn group_size(self, size: usize) -> Self {
        Self(self.0.with("group_size", size))
    }

    /// Whether the indices are broadcast to the data, as they are by default.
    pub fn index_broadcast(self, enabled: bool) -> Self {
        Self(self.0.with("enable_index_broadcast", enabled))
    }

    /// The share of an IPU tile's memory that temporaries may take.
    pub fn available_memory_proportion(self, proportion: f64) -> Self {
        Self(self.0.with("available_memory_proportion", proportion))
    }

    /// Every slot's initial value: a number, or `"identity"`.
    pub fn init(self, value: impl Into<Attribute>) -> Self {
        Self(self.0.with("init", value))
    }

    /// Whether a slot that has an update still uses its initial value, as it does by default.
    pub fn include_initial(self, included: bool) -> Self {
        Self(self.0.with("include_initial", included))
    }

    /// Drops an update whose index is out of range, instead of failing.
    pub fn skip_out_of_range(self) -> Self {
        Self(self.0.with("out_of_range", "skip"))
    }

    /// The gradient's rule for ties. The default is [`Ties::Split`].
    pub fn ties(self, ties: Ties) -> Self {
        Self(self.0.with("ties", ties.name()))
    }
}

impl From<ScatterReduce> for Op {
    fn from(op: ScatterReduce) -> Op {
        op.0
    }
}
