//! A `ScatterReduce` after setup, as a compiler reads it.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::program::{Reduction, Ties};
use crate::size::Dim;
use crate::tensor::Scalar;

/// The attributes of a `ScatterReduce` as typed values, normalised for the shapes of its inputs.
///
/// Two nodes whose setups are equal compute the same from the same inputs, however their attributes were
/// spelled. So it serves as the key by which a compiler shares equal ops, and has all that PopART's key has.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScatterSetup {
    /// Counted from the first axis.
    pub axis: usize,
    /// The size of the output on the axis.
    pub axis_size: Dim,
    /// How a slot's updates are combined.
    pub reduction: Reduction,
    /// 1 if there are no groups.
    pub group_size: usize,
    /// Whether the indices are broadcast to the data.
    pub index_broadcast: bool,
    /// How the indices cover the data.
    pub index_form: IndexForm,
    /// The shape of the indices at the rank of the data.
    pub expanded_index_shape: Vec<Dim>,
    /// Whether the node has the input `initial_values`.
    pub has_initial_values: bool,
    /// Whether a slot that has an update still uses its initial value.
    pub include_initial: bool,
    /// Whether an index out of range drops its update.
    pub skips_out_of_range: bool,
    /// The gradient's rule for ties.
    pub ties: Ties,
    /// The share of an IPU tile's memory that temporaries may take, if the node gives one.
    pub available_memory_proportion: Option<f64>,
    /// The shape of the data, and so of its gradient.
    pub backward_shape: Vec<Dim>,
    pub(crate) init: Option<Scalar>,
}

/// Setup refuses a proportion that is NaN.
impl Eq for ScatterSetup {}

impl Hash for ScatterSetup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.axis, &self.axis_size, self.reduction, &self.expanded_index_shape, &self.backward_shape)
            .hash(state);
    }
}

/// How the indices of a `ScatterReduce` cover its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexForm {
    /// One index for each element.
    Full,
    /// One index for each position along the axis.
    Vector,
    /// Any other broadcast.
    Partial,
    /// No broadcast: only the leading corner of the data takes part.
    Sliced,
}

impl fmt::Display for IndexForm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            IndexForm::Full => "full",
            IndexForm::Vector => "vector",
            IndexForm::Partial => "partial",
            IndexForm::Sliced => "sliced",
        })
    }
}
