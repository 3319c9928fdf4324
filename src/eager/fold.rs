//! The eager scatter whose operator is a closure.

use ndarray::{ArrayRef, Dimension};

use super::described::{Described, addressing_methods};
use crate::error::{Result, ensure};
use crate::function::{BoundFunction, Function, INDICES, Indexed};
use crate::kernel::{Cpu, SlotReader};
use crate::limits;
use crate::program::{Encoding, IndexRange, Reduction, SKIPPED};
use crate::tensor::{DType, Memory, Tensor, TensorView};
use crate::workers::Workers;

/// A scatter with any operator. It runs on the calling thread, and takes the updates in row-major order.
///
/// ```
/// use ndarray::array;
///
/// let mut flags = array![0u8, 0, 8];
/// strew::scatter_with(&array![1u8, 2, 4], &array![2, 0, 2]).run_into(&mut flags, |held, bit| held | bit)?;
/// assert_eq!(flags, array![2, 0, 13]);
/// # Ok::<(), strew::Error>(())
/// ```
pub fn scatter_with<'a, U, D: Dimension>(
    data: &'a ArrayRef<U, D>,
    indices: impl Into<TensorView<'a>>,
) -> EagerFold<'a, U> {
    // The data may have no dtype, so zeros stand for it. They get its shape when it runs.
    let operands = [TensorView::dense(DType::U8, &[], &[0]), indices.into()];
    let described = Described::new(Function::scatter(Reduction::Sum), operands);
    EagerFold { data: data.view().into_dyn(), described }.axis(0)
}

/// A scatter with any operator that is being described. See [`scatter_with`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run_into` is called"]
pub struct EagerFold<'a, U> {
    data: ndarray::ArrayViewD<'a, U>,
    described: Described<'a>,
}

impl<U> EagerFold<'_, U> {
    addressing_methods!();
}

impl<U: Clone> EagerFold<'_, U> {
    /// Replaces an element of `destination` by `operator(element, update)`, for each of its updates. If it
    /// fails, `destination` is unchanged.
    pub fn run_into<T: Clone>(
        &self,
        destination: &mut ArrayRef<T, impl Dimension>,
        mut operator: impl FnMut(T, U) -> T,
    ) -> Result<()> {
        let shape = destination.shape().to_vec();
        let places = Places::new(&self.described, self.data.shape(), &shape)?;
        let mut destination = destination.view_mut().into_dyn();
        let mut coordinates = vec![0; shape.len()];
        for (position, update) in self.data.iter().enumerate() {
            let Some(place) = places.of(position) else { continue };
            let element = match destination.as_slice_mut() {
                Some(elements) => &mut elements[place],
                None => &mut destination[locate(place, &shape, &mut coordinates)],
            };
            *element = operator(element.clone(), update.clone());
        }
        Ok(())
    }
}

/// Where in the table each element of the data goes.
struct Places {
    /// As `u32`: one for each update, or if `is_per_element` for each element.
    checked: Tensor<'static>,
    is_per_element: bool,
    slots: usize,
    columns: usize,
    updates: usize,
}

impl Places {
    fn new(described: &Described, data: &[usize], table: &[usize]) -> Result<Places> {
        let mut described = described.clone();
        described.operands[0] = TensorView::zeros(data)?;
        described.operands.push(TensorView::zeros(table)?);
        described.with_bound(None, |bound: &BoundFunction, _| {
            bound.routine.check(&bound.operands, &bound.sizes)?;
            let axis = described.function.axis as usize;
            let bounds = bound.slots();
            let slots: usize = bounds.iter().product();
            ensure!(slots <= limits::SLOTS, Limit, "{slots} slots are above the limit of 2^31 - 1");
            let inner = &table[axis + bounds.len()..];
            let updates = data[axis..data.len() - inner.len()].iter().product();
            let is_per_element = described.function.indexed == Indexed::Elements;
            let given = &bound.operands[INDICES];
            let indices = &if is_per_element { given.broadcast(data) } else { given.clone() };
            let count = if is_per_element { indices.len() } else { updates };
            let range = IndexRange { wraps: false, skips: described.padding.is_some() };
            let reader = SlotReader { indices, count, bounds: &bounds, range, encoding: Encoding::Tuples };
            let checked = reader.all(&Cpu {
                order: crate::Order::Exact,
                workers: Workers::Counted(1),
                memory: Memory::unlimited(),
            })?;
            Ok(Places { checked, is_per_element, slots, columns: inner.iter().product(), updates })
        })
    }

    /// `None` for padding.
    fn of(&self, position: usize) -> Option<usize> {
        let row = position / self.columns;
        let slot =
            self.checked.numbers::<u32>()[if self.is_per_element { position } else { row % self.updates }];
        (slot != SKIPPED).then(|| {
            (row / self.updates * self.slots + slot as usize) * self.columns + position % self.columns
        })
    }
}

fn locate<'a>(mut place: usize, shape: &[usize], coordinates: &'a mut [usize]) -> &'a [usize] {
    for (coordinate, &size) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate = place % size;
        place /= size;
    }
    coordinates
}
