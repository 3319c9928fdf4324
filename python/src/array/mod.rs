//! Arrays on their way between Python and Rust. All of the crate's access to foreign memory is here.

#![allow(unsafe_code)]

mod dlpack;
mod numpy;

use std::ops::Range;
use std::ptr::NonNull;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyEllipsis;
use smallvec::SmallVec;
use strew::{DType, Tensor, TensorView, TensorViewMut};

use crate::error::Result;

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
    owner: Owner,
}

/// What keeps an array's elements alive.
enum Owner {
    NumPy(Py<PyAny>),
    DLPack(#[expect(dead_code, reason = "it is only dropped")] dlpack::Consumed),
}

/// What a call does with the elements of an array. NumPy takes any byte but 0 for true, and strew only 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    /// It computes with them, so those of a `bool` array are checked first.
    Values,
    /// It only moves them.
    Bytes,
}

// SAFETY: The elements belong to the owner, and not to a thread.
unsafe impl Send for Array {}
// SAFETY: The same.
unsafe impl Sync for Array {}

impl Array {
    /// Borrows a NumPy array or anything that speaks DLPack. NumPy converts anything else.
    pub fn borrow(name: &str, object: &Bound<PyAny>, reads: Reads) -> Result<Array> {
        if numpy::is_plain_array(object) {
            return numpy::borrow(name, object, reads);
        }
        let py = object.py();
        let object = py.import("strew._arrays")?.call_method1(intern!(py, "as_memory"), (name, object))?;
        if numpy::is_plain_array(&object) {
            numpy::borrow(name, &object, reads)
        } else {
            dlpack::borrow(name, &object)
        }
    }

    pub fn from_capsule(name: &str, capsule: &Bound<PyAny>) -> Result<Array> {
        dlpack::borrow(name, capsule)
    }

    pub fn is_numpy(object: &Bound<PyAny>) -> bool {
        numpy::is_plain_array(object)
    }

    pub fn view(&self) -> strew::Result<TensorView<'_>> {
        // SAFETY: The owner vouches for the layout, and lives as long as the view.
        unsafe { TensorView::from_raw_parts(self.first, self.dtype, &self.shape, &self.strides) }
    }

    /// The array must be writable, and no view that [may overlap](Array::may_overlap) it may be in use meanwhile.
    pub fn view_mut(&mut self) -> strew::Result<TensorViewMut<'_>> {
        // SAFETY: As for `view`, and the one caller has copied the operands that overlap it.
        unsafe { TensorViewMut::from_raw_parts(self.first, self.dtype, &self.shape, &self.strides) }
    }

    /// The elements in row-major order, copied only if they lie otherwise.
    pub fn tensor(&self) -> strew::Result<Tensor<'_>> {
        self.view()?.to_tensor()
    }

    /// Stores the elements in the object that they were borrowed from, if borrowing had to copy them.
    pub fn write_back(&self, object: &Bound<PyAny>) -> PyResult<()> {
        match &self.owner {
            Owner::NumPy(copy) if !object.is(copy) => object.set_item(PyEllipsis::get(object.py()), copy),
            _ => Ok(()),
        }
    }

    /// Whether both have the very same elements.
    pub fn is(&self, other: &Array) -> bool {
        (self.first, self.dtype, &self.shape, &self.strides)
            == (other.first, other.dtype, &other.shape, &other.strides)
    }

    pub fn may_overlap(&self, other: &Array) -> bool {
        let own = self.addresses();
        let other = other.addresses();
        own.start.max(other.start) < own.end.min(other.end)
    }

    /// From its lowest byte to its highest.
    fn addresses(&self) -> Range<i128> {
        let first = self.first.addr() as i128;
        if self.shape.contains(&0) {
            return first..first;
        }
        let item = self.dtype.size() as i128;
        let reach = |(&size, &stride): (&usize, &isize)| (size as i128 - 1) * stride as i128 * item;
        let reaches = || self.shape.iter().zip(&self.strides).map(reach);
        let before: i128 = reaches().filter(|&reach| reach < 0).sum();
        let after: i128 = reaches().filter(|&reach| reach > 0).sum();
        first + before..first + after + item
    }
}

/// What a call gives its results in.
#[derive(Clone, Copy)]
pub enum Container {
    NumPy,
    /// A capsule, for PyTorch to take over.
    Capsule,
}

impl Container {
    /// Hands the tensor's memory over to Python.
    pub fn export<'py>(self, py: Python<'py>, tensor: Tensor<'static>) -> Result<Bound<'py, PyAny>> {
        let export = Export::new(tensor)?;
        match self {
            Container::NumPy => numpy::export(py, export),
            Container::Capsule => dlpack::export(py, export),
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
