//! The eager scatter whose operator is a closure.

use ndarray::{ArrayRef, Dimension};

use super::call::Caller;
use super::indexer::{Indexer, addressing_methods};
use crate::error::Result;
use crate::program::{Extent, IndexLayout, SKIPPED};
use crate::tensor::{Element, TensorView};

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
    updates: &'a ArrayRef<U, D>,
    indices: &'a ArrayRef<impl Element, impl Dimension>,
) -> EagerFold<'a, U> {
    EagerFold { updates: updates.view().into_dyn(), indexer: Indexer::new(TensorView::from(indices)) }
}

/// A scatter with any operator that is being described. See [`scatter_with`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run_into` is called"]
pub struct EagerFold<'a, U> {
    updates: ndarray::ArrayViewD<'a, U>,
    indexer: Indexer<'a>,
}

impl<U: Clone> EagerFold<'_, U> {
    addressing_methods!(indexer);

    /// Replaces an element of `destination` by `operator(element, update)`, for each of its updates. If it
    /// fails, `destination` is unchanged.
    pub fn run_into<T: Clone>(
        &self,
        destination: &mut ArrayRef<T, impl Dimension>,
        mut operator: impl FnMut(T, U) -> T,
    ) -> Result<()> {
        let shape = destination.shape().to_vec();
        let form = self.indexer.form(&shape, self.updates.shape())?;
        let checked = form.slots().reader.all(&Caller::new(None)?.cpu)?;
        let checked: &[u32] = checked.numbers();
        let Extent { slots, columns, updates, .. } = form.extent;
        let mut destination = destination.view_mut().into_dyn();
        let mut coordinates = vec![0; shape.len()];
        for (position, update) in self.updates.iter().enumerate() {
            let row = position / columns;
            let slot = match form.layout {
                IndexLayout::Shared => checked[row % updates],
                IndexLayout::PerRow => checked[row],
                IndexLayout::PerElement => checked[position],
            };
            if slot == SKIPPED {
                continue;
            }
            let place = (row / updates * slots + slot as usize) * columns + position % columns;
            let element = match destination.as_slice_mut() {
                Some(elements) => &mut elements[place],
                None => &mut destination[locate(place, &shape, &mut coordinates)],
            };
            *element = operator(element.clone(), update.clone());
        }
        Ok(())
    }
}

fn locate<'a>(mut place: usize, shape: &[usize], coordinates: &'a mut [usize]) -> &'a [usize] {
    for (coordinate, &size) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate = place % size;
        place /= size;
    }
    coordinates
}
