//! Arrays on their way between Python and Rust. All of the crate's access to foreign memory is here.

#![allow(unsafe_code)]

mod dlpack;
mod numpy;

use std::ptr::NonNull;

use pyo3::prelude::*;
use smallvec::SmallVec;
use strew::{Code, DType, Tensor, TensorView};

use crate::error::{Error, Result};

type Shape = SmallVec<[usize; 4]>;
/// In elements.
type Strides = SmallVec<[isize; 4]>;

/// The elements of a Python object, aligned and in the machine's byte order.
pub struct Array {
    dtype: DType,
    /// The element whose coordinates are all 0.
    first: *mut u8,
    shape: Shape,
    strides: Strides,
    /// Keeps the elements alive.
    _owner: Py<PyAny>,
}

// SAFETY: The elements belong to the owner, and not to a thread.
unsafe impl Sync for Array {}

impl Array {
    /// Borrows a NumPy array or anything that speaks DLPack. NumPy converts anything else.
    pub fn borrow(name: &str, object: &Bound<PyAny>) -> Result<Array> {
        if !numpy::is_array(object) && dlpack::is_spoken_by(object)? {
            dlpack::borrow(name, object)
        } else {
            numpy::borrow(name, object)
        }
    }

    pub fn is_numpy(object: &Bound<PyAny>) -> bool {
        numpy::is_array(object)
    }

    /// The elements in row-major order, copied only if they lie otherwise.
    pub fn tensor(&self) -> Result<Tensor<'_>> {
        if self.dtype != DType::Bool {
            return Ok(self.view(self.dtype)?.to_tensor()?);
        }
        // NumPy takes any byte but 0 for true.
        let bytes = self.view(DType::U8)?.to_tensor()?;
        let flags: Vec<bool> = bytes.as_slice::<u8>()?.iter().map(|&byte| byte != 0).collect();
        Ok(Tensor::new(&self.shape, flags)?)
    }

    /// `dtype` must be of the array's size.
    fn view(&self, dtype: DType) -> Result<TensorView<'_>> {
        // SAFETY: The owner vouches for the layout, and lives as long as the view.
        Ok(unsafe { TensorView::from_raw_parts(self.first, dtype, &self.shape, &self.strides) }?)
    }
}

/// The form in which a call gives its results.
#[derive(Clone, Copy)]
pub enum Form {
    NumPy,
    /// A capsule, for PyTorch to take over.
    DLPack,
}

impl Form {
    /// Hands the tensor's memory over to Python.
    pub fn export<'py>(self, py: Python<'py>, tensor: Tensor<'static>) -> Result<Bound<'py, PyAny>> {
        let export = Export::new(tensor)?;
        match self {
            Form::NumPy => numpy::export(py, export),
            Form::DLPack => dlpack::export(py, export),
        }
    }
}

/// Dense elements that nothing else can see, so that Python may write to them.
struct Export {
    tensor: Tensor<'static>,
    first: NonNull<u8>,
}

// SAFETY: The pointer leads into the tensor, which may move between threads.
unsafe impl Send for Export {}

impl Export {
    fn new(mut tensor: Tensor<'static>) -> Result<Export> {
        let first = NonNull::from(tensor.as_bytes_mut()?).cast();
        Ok(Export { tensor, first })
    }
}

fn row_major_strides(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    let mut step: isize = 1;
    for (stride, &size) in strides.iter_mut().zip(shape).rev() {
        *stride = step;
        step = step.saturating_mul(size.max(1) as isize);
    }
    strides
}

fn unknown_dtype(name: &str, dtype: impl std::fmt::Display) -> Error {
    let allowed = "bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64";
    Error::new(Code::Dtype, format!("`{name}` has the dtype {dtype}, but must be {allowed}"))
}
