//! Indices that serve many calls.

use std::sync::Arc;

use super::{Memo, Memory, Tensor, TensorView};
use crate::error::{Result, ensure};

/// Indices that keep what calls derive from them, such as their checked slots and their buckets, for later calls.
/// A reference to one stands wherever indices do.
///
/// ```
/// use ndarray::array;
///
/// let targets = strew::Index::new(&array![2, 2, 0])?;
/// let sums = strew::scatter(strew::Reduction::Sum, &array![1.0, 2.0, 4.0], &targets).run()?;
/// assert_eq!(strew::gather(&sums, &targets).run()?, array![3.0, 3.0, 4.0].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
#[derive(Clone)]
pub struct Index<'a> {
    indices: Tensor<'a>,
    memo: Arc<Memo>,
}

impl Index<'static> {
    /// Copies the indices, which must be integers.
    pub fn new<'v>(indices: impl Into<TensorView<'v>>) -> Result<Self> {
        Index::of(indices.into().to_owned_in(&Memory::unlimited())?)
    }
}

impl<'a> Index<'a> {
    /// Borrows the indices, and copies them only if they are not dense.
    pub fn borrowed(indices: impl Into<TensorView<'a>>) -> Result<Self> {
        Index::of(indices.into().to_tensor()?)
    }

    fn of(indices: Tensor<'a>) -> Result<Self> {
        let dtype = indices.dtype();
        ensure!(dtype.is_integer(), Dtype, "the indices are {dtype}, but must be integers");
        Ok(Index { indices, memo: Arc::default() })
    }
}

impl<'a> From<&'a Index<'_>> for TensorView<'a> {
    fn from(index: &'a Index<'_>) -> Self {
        TensorView { memo: Some(&index.memo), ..TensorView::from(&index.indices) }
    }
}

impl std::fmt::Debug for Index<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Index").field(&self.indices).finish()
    }
}
