//! Tensors to and from ndarray.

use ndarray::{Array, Array1, ArrayD, ArrayView, ArrayViewD, Dimension, s};

use super::{Buffer, Element, Tensor};
use crate::error::{Result, fault};

impl Tensor<'_> {
    /// The tensor as an ndarray view. It is a `dtype` error if the elements are not of type `T`.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?).map_err(|cause| fault!(Limit, "{cause}"))
    }

    /// The tensor as an ndarray array, copied only if it is borrowed or has a clone.
    pub fn into_array<T: Element>(self) -> Result<ArrayD<T>> {
        let shape = self.view::<T>()?.raw_dim();
        match self.into_buffer() {
            Ok(buffer) => {
                let (words, elements) = buffer.into_vec();
                let flat = Array1::from_vec(T::from_words(words)).slice_move(s![elements]);
                flat.into_shape_with_order(shape).map_err(|cause| fault!(Limit, "{cause}"))
            }
            Err(shared) => Ok(shared.view()?.to_owned()),
        }
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for Tensor<'a> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        match view.to_slice() {
            Some(elements) => Tensor::from(elements).reshaped(view.shape()),
            None => view.as_standard_layout().into_owned().into(),
        }
    }
}

impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor<'static> {
    fn from(array: Array<T, D>) -> Self {
        let array = if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() };
        let shape = array.shape().to_vec();
        let len = array.len();
        let (elements, start) = array.into_raw_vec_and_offset();
        let start = start.unwrap_or(0);
        Tensor::from_buffer(T::DTYPE, &shape, Buffer::from_vec(T::into_words(elements), start..start + len))
    }
}
