//! The eager gather.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::described::{Described, addressing_methods};
use crate::error::Result;
use crate::function::{Function, Out};
use crate::runtime::Options;
use crate::tensor::{Element, TensorView};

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
    indices: impl Into<TensorView<'a>>,
) -> EagerGather<'a, T> {
    let described = Described::new(Function::gather(), [data.into(), indices.into()]);
    EagerGather { described, element: PhantomData }.axis(0)
}

/// A gather that is being described. See [`gather`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a `run` or `pullback` method is called"]
pub struct EagerGather<'a, T> {
    described: Described<'a>,
    element: PhantomData<T>,
}

impl<'a, T: Element> EagerGather<'a, T> {
    addressing_methods!();

    /// The threads, the order and the memory limit.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.described.options = options;
        self
    }

    /// Gathers into a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        self.described.run(None)?.remove(0).into_array()
    }

    /// Gathers into `destination`. If it fails, that is unchanged.
    pub fn run_into(&self, destination: &mut ArrayRef<T, impl Dimension>) -> Result<()> {
        self.described.run(Some(Out::Write(destination.into()))).map(drop)
    }

    /// The gradient of the data, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        self.described.pull_back(output_grad.into(), &[0])?.remove(0).into_array()
    }
}
