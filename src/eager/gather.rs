//! The eager gather.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::call::{Caller, Reducing};
use super::indexer::{Indexer, addressing_methods};
use super::{check_differentiable, check_shape, new_array, writable};
use crate::error::Result;
use crate::kernel::{Beginning, Side};
use crate::program::{Folding, Reduction};
use crate::runtime::Options;
use crate::tensor::{Element, Scalar, TensorView};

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
    EagerGather::new(data.into(), indices.into())
}

/// A gather that is being described. See [`gather`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a `run` or `pullback` method is called"]
pub struct EagerGather<'a, T> {
    data: TensorView<'a>,
    indexer: Indexer<'a>,
    options: Option<&'a Options>,
    element: PhantomData<T>,
}

impl<'a, T: Element> EagerGather<'a, T> {
    pub(super) fn new(data: TensorView<'a>, indices: TensorView<'a>) -> Self {
        EagerGather { data, indexer: Indexer::new(indices), options: None, element: PhantomData }
    }

    addressing_methods!(indexer);

    /// The threads, the order and the memory limit.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.options = Some(options);
        self
    }

    /// Gathers into a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        let caller = Caller::new(self.options)?;
        let shape = self.indexer.updates_shape(self.data.shape())?;
        let form = self.indexer.form(self.data.shape(), &shape)?;
        new_array(&caller.cpu, &shape, |out| caller.gather(&form, &self.data, out))
    }

    /// Gathers into `destination`. If it fails, that is unchanged.
    pub fn run_into(&self, destination: &mut ArrayRef<T, impl Dimension>) -> Result<()> {
        let shape = self.indexer.updates_shape(self.data.shape())?;
        check_shape("the destination", destination.shape(), &shape)?;
        let Some(out) = writable(destination) else {
            destination.assign(&self.run()?);
            return Ok(());
        };
        let form = self.indexer.form(self.data.shape(), &shape)?;
        form.slots().reader.check()?;
        Caller::new(self.options)?.gather(&form, &self.data, out)
    }

    /// The gradient of the data, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        let dtype = T::DTYPE;
        check_differentiable(dtype)?;
        let caller = Caller::new(self.options)?;
        let shape = self.indexer.updates_shape(self.data.shape())?;
        check_shape("the gradient", output_grad.shape(), &shape)?;
        let form = self.indexer.form(self.data.shape(), &shape)?;
        let zero = Scalar::zero(dtype);
        let folding = Folding::new(Reduction::Sum, dtype, false, Some(zero), None);
        let sum = Reducing { dtype, folding, beginning: Beginning::Fill(zero) };
        let updates = TensorView::from(output_grad);
        new_array(&caller.cpu, form.table, |table| caller.scatter(&form, &updates, sum, table, Side::Nothing))
    }
}
