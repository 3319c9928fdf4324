//! The eager softmax over slots.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::formula::Formula;
use super::indexer::Indexer;
use crate::error::Result;
use crate::ir::ValueId;
use crate::opset::BuiltIn;
use crate::runtime::Options;
use crate::tensor::{Element, TensorView};

/// Normalises the `scores` of each slot, so that their exponentials sum to 1. The indices are a vector along the
/// axis, or have the rank of the scores. They may be an array or an [`Index`](super::Index).
///
/// ```
/// use ndarray::array;
///
/// let scores = array![1000.0, 7.0, 1000.0];
/// assert_eq!(strew::softmax(&scores, &array![0, 1, 0]).run()?, array![0.5, 1.0, 0.5].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
pub fn softmax<'a, T: Element>(
    scores: &'a ArrayRef<T, impl Dimension>,
    indices: impl Into<TensorView<'a>>,
) -> EagerSoftmax<'a, T> {
    EagerSoftmax {
        op: BuiltIn::ScatterSoftmax,
        scores: scores.into(),
        indices: indices.into(),
        axis: 0,
        size: None,
        options: None,
        element: PhantomData,
    }
}

/// A softmax that is being described. See [`softmax`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `pullback` is called"]
pub struct EagerSoftmax<'a, T> {
    op: BuiltIn,
    scores: TensorView<'a>,
    indices: TensorView<'a>,
    axis: usize,
    size: Option<usize>,
    options: Option<&'a Options>,
    element: PhantomData<T>,
}

impl<'a, T: Element> EagerSoftmax<'a, T> {
    /// The axis of the scores that the indices group. The default is 0.
    pub fn axis(self, axis: usize) -> Self {
        Self { axis, ..self }
    }

    /// The number of slots. By default it is the largest index plus 1.
    pub fn size(self, size: usize) -> Self {
        Self { size: Some(size), ..self }
    }

    /// Gives the logarithm of the softmax.
    pub fn log(self) -> Self {
        Self { op: BuiltIn::ScatterLogSoftmax, ..self }
    }

    /// Gives, for each slot, the logarithm of the sum of the exponentials of its scores.
    pub fn log_sum_exp(self) -> Self {
        Self { op: BuiltIn::ScatterLogSumExp, ..self }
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

    /// The gradient of the scores, from that of the output.
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        let mut formula = Formula::default();
        let result = self.write(&mut formula)?;
        formula.pull_back(result, &output_grad.into(), &["scores"], self.options)?.remove(0).into_array()
    }

    fn write<'s>(&'s self, formula: &mut Formula<'s>) -> Result<ValueId> {
        let scores = formula.input("scores", self.scores.to_tensor()?)?;
        let indices = formula.input("indices", self.indices.to_tensor()?)?;
        let size = match self.size {
            Some(size) => size,
            // The op wants a slot even for no scores.
            None => Indexer::new(self.indices.clone()).table_shape(self.indices.shape(), None)?[0].max(1),
        };
        formula.apply(self.op.with("axis", self.axis).with("axis_size", size), &[scores, indices])
    }
}
