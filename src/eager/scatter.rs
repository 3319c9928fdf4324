//! The eager scatter.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::described::{Described, addressing_methods};
use crate::error::{Result, ensure};
use crate::function::{Function, Indexed, Out};
use crate::program::{Reduction, Ties};
use crate::runtime::Options;
use crate::tensor::{Element, PerAxis, Tensor, TensorView};

/// Reduces `data` into the slots that `indices` name. Nothing runs until a `run` or `pullback` method.
///
/// The indices may have any rank. Their axes stand where the output has its [`axis`](EagerScatter::axis):
/// with the default of 0, `data[i, j, ..]` goes to `output[indices[i, j], ..]`. They count from 0, and a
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
    data: &'a ArrayRef<T, impl Dimension>,
    indices: impl Into<TensorView<'a>>,
) -> EagerScatter<'a, T> {
    let described = Described::new(Function::scatter(reduction), [data.into(), indices.into()]);
    EagerScatter { described, element: PhantomData }.axis(0)
}

/// A scatter that is being described. See [`scatter`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a `run` or `pullback` method is called"]
pub struct EagerScatter<'a, T> {
    described: Described<'a>,
    element: PhantomData<T>,
}

/// The position of the initial values among the operands.
const INITIAL: usize = 2;

impl<'a, T: Element> EagerScatter<'a, T> {
    addressing_methods!();

    /// Reads the indices as offsets: slot `s` has the updates from `offsets[s]` up to `offsets[s + 1]` on `axis`.
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// let values = array![1, 2, 3, 4];
    /// let sums = strew::scatter(strew::Reduction::Sum, &values, &array![0, 3, 3, 4]).offsets(0).run()?;
    /// assert_eq!(sums, array![6, 0, 4].into_dyn());
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn offsets(mut self, axis: usize) -> Self {
        self.described.index(Indexed::Segments, axis);
        self
    }

    /// The size of the output on its axis. By default it is the largest index plus 1.
    pub fn size(self, size: usize) -> Self {
        self.sizes(&[size])
    }

    /// As [`size`](Self::size), for each coordinate of the tuples.
    pub fn sizes(mut self, sizes: &[usize]) -> Self {
        self.described.slots = Some(PerAxis::from_slice(sizes));
        self
    }

    /// One initial value for every slot. Without initial values, an empty slot is 0, or 1 in a product or quotient.
    pub fn init(mut self, value: T) -> Self {
        self.described.function.initial = Some(Tensor::from(std::slice::from_ref(&value)).get(0));
        self.described.operands.truncate(INITIAL);
        self
    }

    /// An initial value for each slot, in the shape of the output.
    pub fn initial(mut self, values: &'a ArrayRef<T, impl Dimension>) -> Self {
        self.described.operands.truncate(INITIAL);
        self.described.operands.push(values.into());
        self
    }

    /// Whether a slot that has an update still uses its initial value, as it does by default.
    pub fn include_initial(mut self, include_initial: bool) -> Self {
        self.described.function.include_initial = include_initial;
        self
    }

    /// The pullback's rule for ties. The default is [`Ties::Split`].
    pub fn ties(mut self, ties: Ties) -> Self {
        self.described.function.ties = ties;
        self
    }

    /// Works in a dtype that holds every value of the data's, and gives results and takes initial values in it.
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// let sums = strew::scatter(strew::Reduction::Sum, &array![200u8, 200], &array![0, 0]).widen::<u32>().run()?;
    /// assert_eq!(sums, array![400].into_dyn());
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn widen<W: Element>(mut self) -> EagerScatter<'a, W> {
        self.described.function.widened = Some(W::DTYPE);
        EagerScatter { described: self.described, element: PhantomData }
    }

    /// The threads, the order and the memory limit.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.described.options = options;
        self
    }

    /// Scatters into a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        self.described.run(None)?.remove(0).into_array()
    }

    /// As [`run`](Self::run), for a maximum, minimum or overwrite. The second array holds the winners: the
    /// position along the axis of the update that each element came from, or -1.
    pub fn run_with_winners(&self) -> Result<(ArrayD<T>, ArrayD<i64>)> {
        let function = self.described.function.winners(true);
        let mut outputs = Described { function, ..self.described.clone() }.run(None)?;
        Ok((outputs.remove(0).into_array()?, outputs.remove(0).into_array()?))
    }

    /// Scatters into `destination`, whose elements are the initial values and whose shape tells the size. If it
    /// fails, they are unchanged.
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// let mut totals = array![10u32, 20];
    /// strew::scatter(strew::Reduction::Sum, &array![200, 200], &array![0, 0]).run_into(&mut totals)?;
    /// assert_eq!(totals, array![410, 20]);
    /// assert!(strew::scatter(strew::Reduction::Sum, &array![1, 2], &array![0, 2]).run_into(&mut totals).is_err());
    /// assert_eq!(totals, array![410, 20]);
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn run_into(&self, destination: &mut ArrayRef<T, impl Dimension>) -> Result<()> {
        let mut described = Described { slots: None, ..self.described.clone() };
        described.operands.truncate(INITIAL);
        described.run(Some(Out::Update(destination.into()))).map(drop)
    }

    /// The gradient of the data, from that of the output of [`run`](Self::run).
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        self.described.pull_back(output_grad.into(), &[0])?.remove(0).into_array()
    }

    /// The gradient of the [`initial`](Self::initial) values. It is a `not_differentiable` error if there are none.
    pub fn pullback_to_initial(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        ensure!(
            self.described.operands.len() > INITIAL,
            NotDifferentiable,
            "the scatter has no `initial` values"
        );
        self.described.pull_back(output_grad.into(), &[INITIAL])?.remove(0).into_array()
    }
}
