//! Arrays on their way between Python and Rust. All of the crate's access to foreign memory is here.

#![allow(unsafe_code)]

mod dlpack;
mod numpy;

use std::ptr::NonNull;

use pyo3::prelude::*;
use smallvec::SmallVec;
use strew::ndarray::{ArrayViewD, Axis, IxDyn, ShapeBuilder};
use strew::{Code, DType, Element, Tensor};

use crate::error::{Error, Result};

type Shape = SmallVec<[usize; 4]>;
/// In elements.
type Strides = SmallVec<[isize; 4]>;

macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body, Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32,
            I64 i64, F16 strew::half::f16, BF16 strew::half::bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident => $body:expr, $($variant:ident $element:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $element;
                $body
            })*
            other => Err(Error::new(Code::Dtype, format!("{other} has no counterpart in Python"))),
        }
    };
}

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

    /// The elements in row-major order, copied only if they lie otherwise.
    pub fn tensor(&self) -> Result<Tensor<'_>> {
        if self.dtype == DType::Bool {
            return Ok(self.view::<u8>()?.mapv(|byte| byte != 0).into());
        }
        with_element!(self.dtype, T => Ok(self.view::<T>()?.into()))
    }

    fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        if self.shape.contains(&0) {
            return ArrayViewD::from_shape(&self.shape[..], &[])
                .map_err(|cause| Error::new(Code::Limit, cause.to_string()));
        }
        let backwards: Vec<usize> = (0..self.shape.len()).filter(|&axis| self.strides[axis] < 0).collect();
        let to_lowest: isize =
            backwards.iter().map(|&axis| self.strides[axis] * (self.shape[axis] as isize - 1)).sum();
        let strides: Shape = self.strides.iter().map(|stride| stride.unsigned_abs()).collect();
        let layout = IxDyn(&self.shape).strides(IxDyn(&strides));
        // SAFETY: The owner vouches for the layout, and lives as long as the view.
        let mut view =
            unsafe { ArrayViewD::from_shape_ptr(layout, self.first.cast::<T>().offset(to_lowest)) };
        for axis in backwards {
            view.invert_axis(Axis(axis));
        }
        Ok(view)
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
