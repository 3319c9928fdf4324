//! The eager softmax over slots.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::described::Described;
use crate::error::Result;
use crate::function::{Function, Indexed, Kind};
use crate::runtime::Options;
use crate::tensor::{Element, PerAxis, TensorView};

/// Normalises the `data` of each slot, so that their exponentials sum to 1. The indices are a vector along the
/// axis, or have the rank of the data.
///
/// ```
/// use ndarray::array;
///
/// let scores = array![1000.0, 7.0, 1000.0];
/// assert_eq!(strew::softmax(&scores, &array![0, 1, 0]).run()?, array![0.5, 1.0, 0.5].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
pub fn softmax<'a, T: Element>(
    data: &'a ArrayRef<T, impl Dimension>,
    indices: impl Into<TensorView<'a>>,
) -> EagerSoftmax<'a, T> {
    EagerSoftmax {
        described: Described::new(Function::softmax(), [data.into(), indices.into()]),
        element: PhantomData,
    }
}

/// A softmax that is being described. See [`softmax`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `pullback` is called"]
pub struct EagerSoftmax<'a, T> {
    described: Described<'a>,
    element: PhantomData<T>,
}

impl<'a, T: Element> EagerSoftmax<'a, T> {
    /// The axis of the data that the indices group. The default is 0.
    pub fn axis(mut self, axis: usize) -> Self {
        self.described.index(Indexed::ByRank, axis);
        self
    }

    /// The number of slots. By default it is the largest index plus 1.
    pub fn size(mut self, size: usize) -> Self {
        self.described.slots = Some(PerAxis::from_slice(&[size]));
        self
    }

    /// Gives the logarithm of the softmax.
    pub fn log(mut self) -> Self {
        self.described.function.kind = Kind::LogSoftmax;
        self
    }

    /// Gives, for each slot, the logarithm of the sum of the exponentials of its data.
    pub fn log_sum_exp(mut self) -> Self {
        self.described.function.kind = Kind::LogSumExp;
        self
    }

    /// The threads, the order and the memory limit.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.described.options = options;
        self
    }

    /// Computes a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        self.described.run(None)?.remove(0).into_array()
    }

    /// The gradient of the data, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        self.described.pull_back(output_grad.into(), &[0])?.remove(0).into_array()
    }
}
