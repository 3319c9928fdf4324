//! Memory of the caller's that a run writes to.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use ndarray::{ArrayRef, Dimension};

use super::{DType, Element, PerAxis, TensorView};
use crate::error::{Result, ensure, list};

/// Elements of any dtype and any strides, borrowed to be written.
///
/// It converts from a mutable reference to an ndarray array or view with `into()`.
#[derive(Debug)]
pub struct TensorViewMut<'a> {
    /// It is lent only while nothing is written.
    view: TensorView<'a>,
    /// The element whose coordinates are all 0.
    first: *mut u8,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: it has its elements to itself, as a mutable slice has.
unsafe impl Send for TensorViewMut<'_> {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for TensorViewMut<'_> {}

impl TensorViewMut<'_> {
    /// A view of foreign memory. `strides` count elements.
    ///
    /// It is an `input` error if `first` is not aligned for the dtype, or if the strides may let two elements share
    /// their memory.
    ///
    /// # Safety
    /// Every element that `first`, `shape` and `strides` address must be initialised and writable, and lie in one
    /// allocation that outlives the view. Nothing else may read or write one during that time.
    pub unsafe fn from_raw_parts(
        first: *mut u8,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let view = unsafe { TensorView::from_raw_parts(first, dtype, shape, strides) }?;
        let is_apart = view.len() == 0 || is_nested(shape, strides);
        ensure!(
            is_apart,
            Input,
            "the destination has the strides {}, so its elements may share memory",
            list(strides)
        );
        Ok(TensorViewMut { view, first, memory: PhantomData })
    }

    /// The elements as they are now.
    pub fn view(&self) -> &TensorView<'_> {
        &self.view
    }

    /// The elements, if they lie one after another and any bytes are a valid element.
    pub(crate) fn dense_bytes(&mut self) -> Option<&mut [u8]> {
        let len = self.view.dense_bytes()?.len();
        if len == 0 || self.view.dtype == DType::Bool {
            return None;
        }
        // SAFETY: dense elements start at the first, and the view has them to itself.
        Some(unsafe { std::slice::from_raw_parts_mut(self.first, len) })
    }

    /// Overwrites the elements from the row-major position `first` on.
    pub(crate) fn copy_in(&mut self, first: usize, mut elements: &[u8]) {
        let size = self.view.dtype.size();
        assert!(first + elements.len() / size <= self.view.len());
        let is_bool = self.view.dtype == DType::Bool;
        let row_len = self.dense_row_len();
        let mut position = first;
        while elements.len() >= size {
            let len = (elements.len() / size).min(row_len - position % row_len);
            let piece;
            (piece, elements) = elements.split_at(len * size);
            let distance = self.view.locate(position).wrapping_sub(self.view.offset) as isize;
            // SAFETY: these are `len` neighbouring elements of the view, which has them to itself.
            let out = unsafe {
                std::slice::from_raw_parts_mut(self.first.offset(distance * size as isize), piece.len())
            };
            if is_bool {
                out.iter_mut().zip(piece).for_each(|(flag, &byte)| *flag = u8::from(byte != 0));
            } else {
                out.copy_from_slice(piece);
            }
            position += len;
        }
    }

    /// How many elements at a time lie one after another.
    fn dense_row_len(&self) -> usize {
        let rank = self.view.shape.len();
        let first_dense = (0..rank).find(|&axis| self.view.even_step(axis..rank) == Some(1));
        self.view.shape[first_dense.unwrap_or(rank)..].iter().product()
    }
}

/// Whether each axis steps past all that the axes with shorter steps reach.
fn is_nested(shape: &[usize], strides: &[isize]) -> bool {
    let mut axes: PerAxis<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
    axes.sort_unstable_by_key(|&axis| strides[axis].unsigned_abs());
    let mut reach = 0;
    for axis in axes {
        let step = strides[axis].unsigned_abs();
        if step <= reach {
            return false;
        }
        reach += step * (shape[axis] - 1);
    }
    true
}

impl<'a, T: Element, D: Dimension> From<&'a mut ArrayRef<T, D>> for TensorViewMut<'a> {
    fn from(array: &'a mut ArrayRef<T, D>) -> Self {
        let first = array.as_mut_ptr().cast();
        // SAFETY: an array's elements are aligned and initialised, and the borrow keeps all others from them.
        let view = unsafe { TensorView::over(first, T::DTYPE, array.shape(), array.strides()) };
        TensorViewMut { view, first, memory: PhantomData }
    }
}

impl<'a, S: ndarray::DataMut<Elem: Element>, D: Dimension> From<&'a mut ndarray::ArrayBase<S, D>>
    for TensorViewMut<'a>
{
    fn from(array: &'a mut ndarray::ArrayBase<S, D>) -> Self {
        TensorViewMut::from(&mut **array)
    }
}
