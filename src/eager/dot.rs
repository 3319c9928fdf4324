//! Eager dot products of gathered rows.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::described::Described;
use crate::error::Result;
use crate::function::Function;
use crate::runtime::Options;
use crate::tensor::{Element, TensorView};

/// For each pair of indices, the dot product of a row of `a` and a row of `b` along their last axis. Axes between
/// the first and the last, such as heads, stay. Neither the rows nor their products are stored.
///
/// ```
/// use ndarray::array;
///
/// let keys = array![[1.0, 2.0], [3.0, 4.0]];
/// let queries = array![[10.0, 1.0]];
/// let (sources, targets) = (array![1, 0], array![0, 0]);
/// let scores = strew::gather_dot(&keys, &queries, &sources, &targets);
/// assert_eq!(scores.run()?, array![34.0, 12.0].into_dyn());
/// assert_eq!(scores.pullback(&array![1.0, 1.0])?.b, array![[4.0, 6.0]].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
pub fn gather_dot<'a, T: Element>(
    a: &'a ArrayRef<T, impl Dimension>,
    b: &'a ArrayRef<T, impl Dimension>,
    a_indices: impl Into<TensorView<'a>>,
    b_indices: impl Into<TensorView<'a>>,
) -> EagerGatherDot<'a, T> {
    let operands = [a.into(), b.into(), a_indices.into(), b_indices.into()];
    EagerGatherDot { described: Described::new(Function::gather_dot(), operands), element: PhantomData }
}

/// Dot products that are being described. See [`gather_dot`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `pullback` is called"]
pub struct EagerGatherDot<'a, T> {
    described: Described<'a>,
    element: PhantomData<T>,
}

/// What [`EagerGatherDot::pullback`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GatherDotGradients<T> {
    /// In the shape of `a`.
    pub a: ArrayD<T>,
    /// In the shape of `b`.
    pub b: ArrayD<T>,
}

impl<'a, T: Element> EagerGatherDot<'a, T> {
    /// The threads, the order of the gradients' sums and the memory limit.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.described.options = options;
        self
    }

    /// Computes a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        self.described.run(None)?.remove(0).into_array()
    }

    /// The gradients of both tables, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<GatherDotGradients<T>> {
        let mut gradients = self.described.pull_back(output_grad.into(), &[0, 1])?;
        Ok(GatherDotGradients { a: gradients.remove(0).into_array()?, b: gradients.remove(0).into_array()? })
    }
}
