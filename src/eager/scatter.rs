//! The eager scatter.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::call::{Caller, Reducing};
use super::indexer::{Addressing, Indexer, addressing_methods};
use super::pullback::Route;
use super::{check_differentiable, check_shape, new_array, writable};
use crate::error::{Result, ensure};
use crate::kernel::{Beginning, Side};
use crate::ops::Ties;
use crate::ops::indexed::ScatterRule;
use crate::program::{Folding, Reduction, Reset};
use crate::runtime::Options;
use crate::tensor::{DType, Element, PerAxis, Scalar, Tensor, TensorView};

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
    EagerScatter::new(reduction, updates.into(), indices.into())
}

/// A scatter that is being described. See [`scatter`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a `run` or `pullback` method is called"]
pub struct EagerScatter<'a, T> {
    described: Description<'a>,
    element: PhantomData<T>,
}

/// A scatter of any dtype.
#[derive(Clone, Debug)]
pub(super) struct Description<'a> {
    pub updates: TensorView<'a>,
    pub indexer: Indexer<'a>,
    pub rule: ScatterRule,
    pub sizes: Option<PerAxis<usize>>,
    pub init: Option<Scalar>,
    pub options: Option<&'a Options>,
}

impl<'a, T: Element> EagerScatter<'a, T> {
    pub(super) fn new(reduction: Reduction, updates: TensorView<'a>, indices: TensorView<'a>) -> Self {
        let rule = ScatterRule { reduction, include_initial: true, skips: false, ties: Ties::All };
        let indexer = Indexer::new(indices);
        let described = Description { updates, indexer, rule, sizes: None, init: None, options: None };
        EagerScatter { described, element: PhantomData }
    }

    addressing_methods!(described.indexer);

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
        self.described.indexer.addressing = Addressing::Offsets { axis };
        self
    }

    /// The size of the output on its axis. By default it is the largest index plus 1.
    pub fn size(self, size: usize) -> Self {
        self.sizes(&[size])
    }

    /// As [`size`](Self::size), for each coordinate of the tuples.
    pub fn sizes(mut self, sizes: &[usize]) -> Self {
        self.described.sizes = Some(PerAxis::from_slice(sizes));
        self
    }

    /// The initial value of every slot of a new output. Without one, an empty slot is 0, or 1 in a product
    /// or quotient.
    pub fn init(mut self, value: T) -> Self {
        self.described.init = Some(Tensor::from(std::slice::from_ref(&value)).get(0));
        self
    }

    /// Whether a slot that has an update still uses its initial value, as it does by default.
    pub fn include_initial(mut self, include_initial: bool) -> Self {
        self.described.rule.include_initial = include_initial;
        self
    }

    /// The pullback's rule for ties. The default is [`Ties::All`].
    pub fn ties(mut self, ties: Ties) -> Self {
        self.described.rule.ties = ties;
        self
    }

    /// The threads, the order and the memory limit.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.described.options = Some(options);
        self
    }

    /// Scatters into a new array.
    pub fn run(&self) -> Result<ArrayD<T>> {
        let scatter = &self.described;
        let caller = Caller::new(scatter.options)?;
        let reducing = scatter.onto_new()?;
        let shape = scatter.output_shape()?;
        let form = scatter.indexer.form(&shape, scatter.updates.shape())?;
        new_array(&caller.cpu, &shape, |table| {
            caller.scatter(&form, &scatter.updates, reducing, table, Side::Nothing)
        })
    }

    /// As [`run`](Self::run), for a maximum, minimum or overwrite. The second array holds the winners: the
    /// position along the axis of the update that each element came from, or -1.
    pub fn run_with_winners(&self) -> Result<(ArrayD<T>, ArrayD<i64>)> {
        let scatter = &self.described;
        scatter.rule.reduction.check_has_winners()?;
        let caller = Caller::new(scatter.options)?;
        let reducing = scatter.onto_new()?;
        let shape = scatter.output_shape()?;
        let form = scatter.indexer.form(&shape, scatter.updates.shape())?;
        let mut winners = new_array::<i64>(&caller.cpu, &shape, |_| Ok(()))?;
        let side = Side::Winners(winners.as_slice_mut().unwrap_or_default());
        let output = new_array(&caller.cpu, &shape, |table| {
            caller.scatter(&form, &scatter.updates, reducing, table, side)
        })?;
        Ok((output, winners))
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
        self.run_into_wider(destination)
    }

    /// As [`run_into`](Self::run_into), into a dtype that holds every value of the updates' own.
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// let mut totals = array![0u32];
    /// strew::scatter(strew::Reduction::Sum, &array![200u8, 200], &array![0, 0]).run_into_wider(&mut totals)?;
    /// assert_eq!(totals, array![400]);
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn run_into_wider<W: Element>(&self, destination: &mut ArrayRef<W, impl Dimension>) -> Result<()> {
        let scatter = &self.described;
        ensure!(holds(W::DTYPE, T::DTYPE), Dtype, "{} does not hold every value of {}", W::DTYPE, T::DTYPE);
        let caller = Caller::new(scatter.options)?;
        let shape = PerAxis::from_slice(destination.shape());
        let form = scatter.indexer.form(&shape, scatter.updates.shape())?;
        let reducing = scatter.reducing(W::DTYPE, true, Beginning::InPlace)?;
        let update =
            |table: &mut [u8]| caller.scatter(&form, &scatter.updates, reducing, table, Side::Nothing);
        // An integer division can fail halfway.
        let may_fail = scatter.rule.reduction == Reduction::Div && !W::DTYPE.is_float();
        if let Some(table) = writable(destination).filter(|_| !may_fail) {
            form.slots().reader.check()?;
            return update(table);
        }
        let result = new_array::<W>(&caller.cpu, &shape, |table| {
            TensorView::from(&*destination).copy_out(0, table);
            update(table)
        })?;
        destination.assign(&result);
        Ok(())
    }

    /// The gradient of the updates, from that of the output of [`run`](Self::run).
    pub fn pullback(&self, output_grad: &ArrayRef<T, impl Dimension>) -> Result<ArrayD<T>> {
        let scatter = &self.described;
        check_differentiable(T::DTYPE)?;
        let caller = Caller::new(scatter.options)?;
        let shape = scatter.output_shape()?;
        let updates = scatter.updates.shape();
        let form = scatter.indexer.form(&shape, updates)?;
        check_shape("the gradient", output_grad.shape(), &shape)?;
        let seed = TensorView::from(output_grad);
        match scatter.route() {
            Route::Gather => new_array(&caller.cpu, updates, |out| caller.gather(&form, &seed, out)),
            Route::Extremum => {
                new_array(&caller.cpu, updates, |out| scatter.through_extremum(&caller, &form, &seed, out))
            }
            Route::Graph => scatter.through_graph(&caller, &form, None, &seed)?.remove(0).into_array(),
        }
    }

    /// The gradients of the updates and of the `initial` values that [`run_into`](Self::run_into) started from.
    pub fn pullback_into(
        &self,
        initial: &ArrayRef<T, impl Dimension>,
        output_grad: &ArrayRef<T, impl Dimension>,
    ) -> Result<(ArrayD<T>, ArrayD<T>)> {
        let scatter = &self.described;
        check_differentiable(T::DTYPE)?;
        let caller = Caller::new(scatter.options)?;
        let form = scatter.indexer.form(initial.shape(), scatter.updates.shape())?;
        check_shape("the gradient", output_grad.shape(), initial.shape())?;
        let mut gradients =
            scatter.through_graph(&caller, &form, Some(&initial.into()), &output_grad.into())?;
        let to_initial = gradients.remove(1).into_array()?;
        Ok((gradients.remove(0).into_array()?, to_initial))
    }
}

impl Description<'_> {
    /// How the updates are reduced into a new output.
    pub fn onto_new(&self) -> Result<Reducing<'static>> {
        let dtype = self.updates.dtype;
        let fill = self.init.unwrap_or_else(|| self.rule.reduction.empty(dtype));
        self.reducing(dtype, self.init.is_some(), Beginning::Fill(fill))
    }

    fn reducing<'b>(
        &self,
        dtype: DType,
        has_initial: bool,
        beginning: Beginning<'b>,
    ) -> Result<Reducing<'b>> {
        let ScatterRule { reduction, include_initial, .. } = self.rule;
        reduction.check_dtype(dtype)?;
        let reset = (!include_initial).then(|| Reset::forgetting(reduction, dtype));
        let fill = if let Beginning::Fill(value) = beginning { Some(value) } else { None };
        Ok(Reducing { dtype, folding: Folding::new(reduction, dtype, has_initial, fill, reset), beginning })
    }

    fn output_shape(&self) -> Result<PerAxis<usize>> {
        self.indexer.table_shape(self.updates.shape(), self.sizes.as_deref())
    }
}

/// Whether every value of `narrow` is one of `wide`.
fn holds(wide: DType, narrow: DType) -> bool {
    let is_larger = wide.size() > narrow.size();
    if wide.is_integer() && narrow.is_integer() {
        return wide == narrow || (is_larger && wide.integer_range().0 <= narrow.integer_range().0);
    }
    wide == narrow || narrow == DType::Bool || (is_larger && wide.is_float())
}
