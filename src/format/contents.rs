//! What every format of tensors offers.

use super::allowance::Allowance;
use crate::error::Result;
use crate::ir::Type;
use crate::tensor::Tensor;

/// The tensors of an open file. Those that nobody reads need not even be valid.
pub(super) trait Contents {
    /// The name of each tensor, with `None` for one that has none.
    fn names(&self) -> Vec<Option<String>>;

    /// The tensor at this position among the names. A type that is `declared` fills in what the file leaves out.
    fn read(
        &mut self,
        position: usize,
        declared: Option<&Type>,
        allowance: &mut Allowance,
    ) -> Result<Tensor<'static>>;
}
