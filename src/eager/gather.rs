//! The eager gather.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::{Indexer, compute};
use crate::error::{Result, ensure, list};

use crate::ops::indexed::{Addressing, Gather};

use crate::tensor::{Element, Tensor};

/// Takes the slices of `data` that `indices` name: the mirror of [`scatter`](super::scatter()).
///
/// ```
/// use ndarray::array;
///
/// let (data, pairs) = (array![[1.0, 2.0], [3.0, 4.0]], array![[1, 0], [0, 1], [1, 0]]);
/// let picked = strew::gather(&data, &pairs).tuples();
/// assert_eq!(picked.run()?, array![3.0, 2.0, 3.0].into_dyn());
/// assert_eq!(picked.pullback(&array![1.0, 1.0, 1.0])?, array![[0.0, 1.0], [2.0, 0.0]].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
pub fn gather<'a, T: Element>(
    data: &'a ArrayRef<T, impl Dimension>,
    indices: &'a ArrayRef<impl Element, impl Dimension>,
) -> EagerGather<'a, T> {
    EagerGather { data: data.view().into(), indexer: Indexer::new(indices), element: PhantomData }
}

/// A gather that is being described. See [`gather`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a `run` or `pullback` method is called"]
pub struct EagerGather<'a, T> {
    data: Tensor<'a>,
    indexer: Indexer<'a>,
    element: PhantomData<T>,
}

impl<T: Element> EagerGather<'_, T> {
    /// The axis of the data that the indices range over.
    pub fn axis(mut self, axis: usize) -> Self {
        self.indexer.addressing = Addressing::Take { axis };
        self
    }

    /// Makes the last axis of the indices hold coordinates for the leading axes of the data.
    pub fn tuples(mut self) -> Self {
        self.indexer.addressing = Addressing::Tuples { batch: 0 };
        self
    }

    /// Gathers into a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        self.indexer.check_axis(self.data.shape().len())?;
        Ok(compute(
            Gather(self.indexer.access()?).op(),
            vec![self.data.borrowed(), self.indexer.indices.borrowed()],
            None,
            None,
        )?
        .remove(0))
    }

    /// Gathers into `destination`. If it fails, that is unchanged.
    pub fn run_into(&self, destination: &mut ArrayRef<T, impl Dimension>) -> Result<()> {
        let output = self.run()?;
        let given = destination.shape();
        let needed = output.shape();
        ensure!(
            given == needed,
            Shape,
            "the destination has shape {}, but needs {}",
            list(given),
            list(needed)
        );
        destination.assign(&output);
        Ok(())
    }

    /// The gradient of the data, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        ensure!(T::DTYPE.is_float(), NotDifferentiable, "only floats have gradients, not {}", T::DTYPE);
        self.indexer.check_axis(self.data.shape().len())?;
        Ok(compute(
            Gather(self.indexer.access()?).op(),
            vec![self.data.borrowed(), self.indexer.indices.borrowed()],
            None,
            Some((output_grad.view().into(), &["0"])),
        )?
        .remove(0))
    }
}
