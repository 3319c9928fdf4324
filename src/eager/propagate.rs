//! Eager message passing.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::described::Described;
use crate::error::Result;
use crate::function::Function;
use crate::program::{Reduction, Ties};
use crate::runtime::Options;
use crate::tensor::{Element, PerAxis, Tensor, TensorView};

/// For each edge, takes the row of `x` at its `source`, weighs it, and reduces it into the row of its `target`.
/// No message is stored. `source` and `target` are vectors.
///
/// ```
/// use ndarray::array;
///
/// let features = array![[1.0, 2.0], [3.0, 4.0]];
/// let sources = array![0, 1, 1];
/// let targets = array![1, 1, 0];
/// let weights = array![1.0, 0.5, 2.0];
/// let step = strew::propagate(strew::Reduction::Sum, &features, &sources, &targets).weights(&weights);
/// assert_eq!(step.run()?, array![[6.0, 8.0], [2.5, 4.0]].into_dyn());
/// let gradients = step.pullback(&ndarray::Array::ones((2, 2)))?;
/// assert_eq!(gradients.weights, Some(array![3.0, 7.0, 7.0].into_dyn()));
/// # Ok::<(), strew::Error>(())
/// ```
pub fn propagate<'a, T: Element>(
    reduction: Reduction,
    x: &'a ArrayRef<T, impl Dimension>,
    source: impl Into<TensorView<'a>>,
    target: impl Into<TensorView<'a>>,
) -> EagerPropagate<'a, T> {
    let described = Described::new(Function::propagate(reduction), [x.into(), source.into(), target.into()]);
    EagerPropagate { described, element: PhantomData }
}

/// Message passing that is being described. See [`propagate`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `pullback` is called"]
pub struct EagerPropagate<'a, T> {
    described: Described<'a>,
    element: PhantomData<T>,
}

/// What [`EagerPropagate::pullback`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PropagateGradients<T> {
    /// In the shape of `x`.
    pub features: ArrayD<T>,
    /// In the shape of the weights, if there are any.
    pub weights: Option<ArrayD<T>>,
}

/// The position of the weights among the operands.
const WEIGHTS: usize = 3;

impl<'a, T: Element> EagerPropagate<'a, T> {
    /// The factors of the messages. Their axes are the messages' leading ones, so `[edges]` weighs whole rows,
    /// and `[edges, heads]` the heads of features `[nodes, heads, width]`.
    pub fn weights(mut self, weights: &'a ArrayRef<T, impl Dimension>) -> Self {
        self.described.operands.truncate(WEIGHTS);
        self.described.operands.push(weights.into());
        self
    }

    /// Reads the targets as offsets, as a CSR matrix has them: row `s` gets the edges from `offsets[s]` up to
    /// `offsets[s + 1]`.
    pub fn offsets(mut self) -> Self {
        self.described.function = self.described.function.offsets();
        self
    }

    /// The rows of the output. By default it has as many as `x`.
    pub fn size(mut self, size: usize) -> Self {
        self.described.slots = Some(PerAxis::from_slice(&[size]));
        self
    }

    /// The pullback's rule for ties. The default is [`Ties::Split`].
    pub fn ties(mut self, ties: Ties) -> Self {
        self.described.function.ties = ties;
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

    /// The gradients of `x` and of the weights, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<PropagateGradients<T>> {
        let mut gradients = self.described.pull_back(output_grad.into(), &[0, WEIGHTS])?;
        let features = gradients.remove(0).into_array()?;
        Ok(PropagateGradients { features, weights: gradients.pop().map(Tensor::into_array).transpose()? })
    }
}
