//! Eager message passing.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::formula::Formula;
use crate::error::{Result, ensure, list};
use crate::ir::ValueId;
use crate::ops::Ties;
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter};
use crate::opset::BuiltIn;
use crate::program::Reduction;
use crate::runtime::Options;
use crate::tensor::{Element, Tensor, TensorView};

/// For each edge, takes the row of `features` at its source, weighs it, and reduces it into the row of its
/// target. No message is stored. `sources` and `targets` are vectors: arrays, or each an [`Index`](super::Index).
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
    features: &'a ArrayRef<T, impl Dimension>,
    sources: impl Into<TensorView<'a>>,
    targets: impl Into<TensorView<'a>>,
) -> EagerPropagate<'a, T> {
    EagerPropagate {
        reduction,
        ties: Ties::All,
        features: features.into(),
        sources: sources.into(),
        targets: targets.into(),
        weights: None,
        size: None,
        options: None,
        element: PhantomData,
    }
}

/// Message passing that is being described. See [`propagate`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `pullback` is called"]
pub struct EagerPropagate<'a, T> {
    reduction: Reduction,
    ties: Ties,
    features: TensorView<'a>,
    sources: TensorView<'a>,
    targets: TensorView<'a>,
    weights: Option<TensorView<'a>>,
    size: Option<usize>,
    options: Option<&'a Options>,
    element: PhantomData<T>,
}

/// What [`EagerPropagate::pullback`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PropagateGradients<T> {
    /// In the shape of the features.
    pub features: ArrayD<T>,
    /// In the shape of the weights, if there are any.
    pub weights: Option<ArrayD<T>>,
}

impl<'a, T: Element> EagerPropagate<'a, T> {
    /// The factors of the messages. Their axes are the messages' leading ones, so `[edges]` weighs whole rows,
    /// and `[edges, heads]` the heads of features `[nodes, heads, width]`.
    pub fn weights(self, weights: &'a ArrayRef<T, impl Dimension>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// The rows of the output. By default it has as many as the features.
    pub fn size(self, size: usize) -> Self {
        Self { size: Some(size), ..self }
    }

    /// The pullback's rule for ties. The default is [`Ties::All`].
    pub fn ties(self, ties: Ties) -> Self {
        Self { ties, ..self }
    }

    /// The threads, the order and the memory limit.
    pub fn options(self, options: &'a Options) -> Self {
        Self { options: Some(options), ..self }
    }

    /// Computes a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        let mut formula = Formula::default();
        let result = self.write(&mut formula)?;
        formula.run(result, self.options)?.into_array()
    }

    /// The gradients of the features and the weights, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<PropagateGradients<T>> {
        let mut formula = Formula::default();
        let result = self.write(&mut formula)?;
        let wrt: &[&str] = if self.weights.is_some() { &["features", "weights"] } else { &["features"] };
        let mut gradients = formula.pull_back(result, &output_grad.into(), wrt, self.options)?;
        let weights = self.weights.as_ref().map(|weights| gradients.remove(1).reshaped(weights.shape()));
        Ok(PropagateGradients {
            features: gradients.remove(0).into_array()?,
            weights: weights.map(Tensor::into_array).transpose()?,
        })
    }

    fn write<'s>(&'s self, formula: &mut Formula<'s>) -> Result<ValueId> {
        let edges = self.sources.shape();
        ensure!(edges.len() == 1, Shape, "the sources have shape {}, but must be a vector", list(edges));
        super::check_shape("the vector of targets", self.targets.shape(), edges)?;
        let rows = Access::plain(Addressing::Take { axis: 0 }, false);
        let features = formula.input("features", self.features.to_tensor()?)?;
        let sources = formula.input("sources", self.sources.to_tensor()?)?;
        let targets = formula.input("targets", self.targets.to_tensor()?)?;
        let mut messages = formula.apply(Gather(rows).op(), &[features, sources])?;
        let mut shape = self.features.shape().to_vec();
        if let Some(weights) = &self.weights {
            let mut padded = weights.shape().to_vec();
            let message_shape = [edges, &shape[1..]].concat();
            let fits = padded.len() <= shape.len()
                && padded.iter().zip(&message_shape).all(|(&size, &needed)| size == needed || size == 1);
            ensure!(
                fits,
                Shape,
                "weights of shape {} do not fit messages of {}",
                list(&padded),
                list(&message_shape)
            );
            padded.resize(shape.len(), 1);
            let weights = formula.input("weights", weights.to_tensor()?.reshaped(&padded))?;
            messages = formula.apply(BuiltIn::Mul, &[messages, weights])?;
        }
        shape[0] = self.size.unwrap_or(shape[0]);
        crate::limits::element_count(&shape)?;
        let table = formula.shape(&shape)?;
        let scatter = Scatter { ties: self.ties, ..Scatter::new(rows, self.reduction, Initial::Absent) };
        formula.apply(scatter.op(), &[messages, targets, table])
    }
}
