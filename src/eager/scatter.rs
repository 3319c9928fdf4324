//! The eager scatter.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::{Indexer, compute};
use crate::error::{Result, ensure, list};

use crate::ops::Ties;
use crate::ops::indexed::{Addressing, Initial, Rule, Scatter};
use crate::program::Reduction;

use crate::tensor::{Element, Scalar, Tensor};

/// Reduces `updates` into the slots that `indices` name. Nothing runs until a `run` or `pullback` method.
///
/// The indices may have any rank. Their axes stand where the output has its [`axis`](EagerScatter::axis):
/// with the default of 0, `updates[i, j, ..]` goes to `output[indices[i, j], ..]`. They count from 0, and a
/// negative one is an error.
///
/// ```
/// use ndarray::array;
/// use strew::Reduction;
///
/// let messages = array![[1.0, 2.0], [3.0, 0.0], [5.0, 6.0]];
/// let targets = array![2, 2, 0];
/// let pooled = strew::scatter(Reduction::Max, &messages, &targets).size(4).run()?;
/// assert_eq!(pooled, array![[5.0, 6.0], [0.0, 0.0], [3.0, 2.0], [0.0, 0.0]].into_dyn());
///
/// // The true gradient of a product, also at a zero.
/// let product = strew::scatter(Reduction::Mul, &messages, &targets);
/// let gradient = product.pullback(&ndarray::Array::ones((3, 2)))?;
/// assert_eq!(gradient, array![[3.0, 0.0], [1.0, 2.0], [1.0, 1.0]].into_dyn());
/// # Ok::<(), strew::Error>(())
/// ```
pub fn scatter<'a, T: Element>(
    reduction: Reduction,
    updates: &'a ArrayRef<T, impl Dimension>,
    indices: &'a ArrayRef<impl Element, impl Dimension>,
) -> EagerScatter<'a, T> {
    let rule = Rule { reduction, include_initial: true, skips: false, ties: Ties::All };
    EagerScatter {
        updates: updates.view().into(),
        indexer: Indexer::new(indices),
        rule,
        sizes: None,
        init: None,
    }
}

/// A scatter that is being described. See [`scatter`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a `run` or `pullback` method is called"]
pub struct EagerScatter<'a, T> {
    updates: Tensor<'a>,
    indexer: Indexer<'a>,
    rule: Rule,
    sizes: Option<Vec<usize>>,
    init: Option<T>,
}

impl<T: Element> EagerScatter<'_, T> {
    /// The axis of the output that the indices range over.
    pub fn axis(mut self, axis: usize) -> Self {
        self.indexer.addressing = Addressing::Take { axis };
        self
    }

    /// Makes the last axis of the indices hold coordinates for the leading axes of the output.
    pub fn tuples(mut self) -> Self {
        self.indexer.addressing = Addressing::Tuples { batch: 0 };
        self
    }

    /// The size of the output on its axis. By default it is the largest index plus 1.
    pub fn size(self, size: usize) -> Self {
        self.sizes(&[size])
    }

    /// As [`size`](Self::size), for each coordinate of the tuples.
    pub fn sizes(self, sizes: &[usize]) -> Self {
        Self { sizes: Some(sizes.to_vec()), ..self }
    }

    /// The initial value of every slot of a new output. Without one, an empty slot is 0, or 1 in a product
    /// or quotient.
    pub fn init(self, value: T) -> Self {
        Self { init: Some(value), ..self }
    }

    /// Whether a slot that has an update still uses its initial value, as it does by default.
    pub fn include_initial(self, include_initial: bool) -> Self {
        Self { rule: Rule { include_initial, ..self.rule }, ..self }
    }

    /// The pullback's rule for ties. The default is [`Ties::All`].
    pub fn ties(self, ties: Ties) -> Self {
        Self { rule: Rule { ties, ..self.rule }, ..self }
    }

    /// Scatters into a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        Ok(compute(self.op(self.initial())?.op(), self.operands([]), Some(&self.output_shape()?), None)?
            .remove(0))
    }

    /// Scatters into `destination`, whose elements are the initial values. If it fails, they are unchanged.
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// let mut totals = array![10, 20, 30];
    /// strew::scatter(strew::Reduction::Sum, &array![1, 2, 3], &array![0, 2, 0]).run_into(&mut totals)?;
    /// assert_eq!(totals, array![14, 20, 32]);
    /// assert!(strew::scatter(strew::Reduction::Sum, &array![1, 2], &array![0, 3]).run_into(&mut totals).is_err());
    /// assert_eq!(totals, array![14, 20, 32]);
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn run_into(&self, destination: &mut ArrayRef<T, impl Dimension>) -> Result<()> {
        let result = compute::<T>(
            self.op(Initial::Tensor)?.op(),
            self.operands([destination.view().into()]),
            None,
            None,
        )?
        .remove(0);
        destination.assign(&result);
        Ok(())
    }

    /// The gradient of the updates, from that of the output of [`run`](Self::run).
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        Ok(compute(
            self.op(self.initial())?.op(),
            self.operands([]),
            Some(&self.output_shape()?),
            Some((output_grad.view().into(), &["0"])),
        )?
        .remove(0))
    }

    /// The gradients of the updates and of the `initial` values that [`run_into`](Self::run_into) started from.
    pub fn pullback_into(
        &self,
        initial: &ArrayRef<T, impl Dimension>,
        output_grad: &ArrayRef<T, impl Dimension>,
    ) -> Result<(ArrayD<T>, ArrayD<T>)> {
        let mut both = compute(
            self.op(Initial::Tensor)?.op(),
            self.operands([initial.view().into()]),
            None,
            Some((output_grad.view().into(), &["0", "2"])),
        )?;
        Ok((both.remove(0), both.remove(0)))
    }

    fn initial(&self) -> Initial {
        self.init.map_or(Initial::Absent, |value| Initial::Fill(Tensor::scalar(value).get(0)))
    }

    fn op(&self, initial: Initial) -> Result<Scatter> {
        Ok(Scatter::following(self.rule, self.indexer.access()?, initial, T::DTYPE))
    }

    fn operands<'s, const N: usize>(&'s self, more: [Tensor<'s>; N]) -> Vec<Tensor<'s>> {
        [self.updates.borrowed(), self.indexer.indices.borrowed()].into_iter().chain(more).collect()
    }

    fn output_shape(&self) -> Result<Vec<usize>> {
        let updates = self.updates.shape();
        let index = self.indexer.indices.shape();
        let axes = self.indexer.update_axes()?;
        ensure!(
            axes.end <= updates.len(),
            Shape,
            "indices of shape {} do not fit updates of shape {} from axis {}",
            list(index),
            list(updates),
            axes.start
        );
        let len = if axes.len() < index.len() { index[axes.len()] } else { 1 };
        crate::limits::check_rank(len)?;
        let sizes = self.sizes.clone().unwrap_or_else(|| {
            let mut sizes = vec![0; len];
            for (at, index) in
                (0..len).cycle().zip(self.indexer.indices.scalars().filter_map(Scalar::to_integer))
            {
                sizes[at] = sizes[at].max((index + 1).clamp(0, isize::MAX as i128) as usize);
            }
            sizes
        });
        ensure!(
            sizes.len() == len,
            Shape,
            "the sizes are {}, but the indices have {len} coordinates",
            list(&sizes)
        );
        let shape = [&updates[..axes.start], &sizes, &updates[axes.end..]].concat();
        crate::limits::element_count(&shape).map(|_| shape)
    }
}
