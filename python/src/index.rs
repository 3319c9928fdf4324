//! The native half of `strew.Index`.
#![allow(unsafe_code)]

use pyo3::prelude::*;
use strew::TensorView;

use crate::array::{Array, Reads};
use crate::error::Result;

/// Indices with what runs have derived from them. It borrows an array, which nobody may write from then on.
#[pyclass(frozen, module = "strew._native")]
pub struct Index {
    /// It is declared first, so that it is dropped before the array.
    index: strew::Index<'static>,
    _array: Array,
}

#[pymethods]
impl Index {
    #[new]
    fn new(indices: &Bound<PyAny>) -> Result<Index> {
        let array = Array::borrow("indices", indices, Reads::Values)?;
        let index = strew::Index::borrowed(array.view()?)?;
        // SAFETY: It borrows the elements, which stay where they are while the array lives beside it.
        let index = unsafe { std::mem::transmute::<strew::Index<'_>, strew::Index<'static>>(index) };
        Ok(Index { index, _array: array })
    }
}

impl Index {
    pub fn view(&self) -> TensorView<'_> {
        (&self.index).into()
    }
}
