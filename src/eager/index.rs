//! Indices that serve many calls.

use ndarray::{ArrayRef, Dimension};

use super::{EagerGather, EagerScatter};
use crate::error::{Result, ensure};
use crate::program::Reduction;
use crate::tensor::{Element, Tensor, TensorView};

/// A copy of some indices that keeps what calls derive from them, such as their buckets, for later calls.
///
/// ```
/// use ndarray::array;
///
/// let targets = strew::Index::new(&array![2, 2, 0])?;
/// let sums = targets.scatter(strew::Reduction::Sum, &array![1.0, 2.0, 4.0]).run()?;
/// assert_eq!(targets.gather(&sums).run()?, array![3.0, 3.0, 4.0].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Index(Tensor<'static>);

impl Index {
    /// Copies the indices, which must be integers.
    pub fn new(indices: &ArrayRef<impl Element, impl Dimension>) -> Result<Index> {
        let view = TensorView::from(indices);
        ensure!(view.dtype.is_integer(), Dtype, "the indices are {}, but must be integers", view.dtype);
        Ok(Index(view.to_tensor()?.prepared()?))
    }

    /// As [`scatter`](super::scatter()).
    pub fn scatter<'a, T: Element>(
        &'a self,
        reduction: Reduction,
        updates: &'a ArrayRef<T, impl Dimension>,
    ) -> EagerScatter<'a, T> {
        EagerScatter::new(reduction, updates.into(), self.into())
    }

    /// As [`gather`](super::gather()).
    pub fn gather<'a, T: Element>(&'a self, data: &'a ArrayRef<T, impl Dimension>) -> EagerGather<'a, T> {
        EagerGather::new(data.into(), self.into())
    }
}

impl<'a> From<&'a Index> for TensorView<'a> {
    fn from(index: &'a Index) -> Self {
        TensorView::from(&index.0)
    }
}
