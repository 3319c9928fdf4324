//! NumPy's arrays.

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, npy_intp};
use numpy::{PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;
use smallvec::SmallVec;
use strew::{Code, DType};

use super::{Array, Export, Owner, Reads, Shape};
use crate::dtype::{python_name, unknown};
use crate::error::{Error, Result};

/// A subclass may give its elements another meaning, as a mask does.
pub(super) fn is_plain_array(object: &Bound<PyAny>) -> bool {
    object.is_exact_instance_of::<PyUntypedArray>()
}

pub(super) fn borrow(name: &str, object: &Bound<PyAny>, reads: Reads) -> Result<Array> {
    let mut array = as_array(object.clone())?;
    let descriptor = array.dtype();
    let dtype = dtype_of(&descriptor).ok_or_else(|| unknown(name, &descriptor))?;
    if !is_addressable(&array, dtype) {
        let native = descriptor.call_method1("newbyteorder", ("=",))?;
        array = as_array(array.call_method1("astype", (native, "C"))?)?;
    }
    if dtype == DType::Bool && reads == Reads::Values && !array.is_empty() {
        let bytes = array.call_method1("view", ("uint8",))?;
        if bytes.call_method0("max")?.gt(1)? {
            array = as_array(bytes.call_method1("astype", ("bool",))?)?;
        }
    }
    let item_size = dtype.size() as isize;
    Ok(Array {
        dtype,
        first: first_element(&array),
        shape: Shape::from_slice(array.shape()),
        strides: array.strides().iter().map(|bytes| bytes / item_size).collect(),
        owner: Owner::NumPy(array.into_any().unbind()),
    })
}

fn as_array(object: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyUntypedArray>> {
    Ok(object.cast_into()?)
}

fn first_element(array: &Bound<PyUntypedArray>) -> *mut u8 {
    // SAFETY: The pointer is that of a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// Whether Rust can read the elements where they lie.
fn is_addressable(array: &Bound<PyUntypedArray>, dtype: DType) -> bool {
    let is_swapped = array.dtype().is_native_byteorder() == Some(false);
    let starts_aligned = first_element(array).addr().is_multiple_of(dtype.size());
    let steps_aligned = array.strides().iter().all(|bytes| bytes.unsigned_abs().is_multiple_of(dtype.size()));
    !is_swapped && starts_aligned && steps_aligned
}

fn dtype_of(descriptor: &Bound<PyArrayDescr>) -> Option<DType> {
    let dtype = match (descriptor.kind(), descriptor.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'V', 2) if descriptor.to_string() == "bfloat16" => DType::BF16,
        _ => return None,
    };
    Some(dtype)
}

fn descriptor_of(py: Python<'_>, dtype: DType) -> Result<Bound<'_, PyArrayDescr>> {
    const COUNT: usize = DType::ALL.len();
    static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; COUNT] = [const { PyOnceLock::new() }; COUNT];
    let name = python_name(dtype);
    let look_up = || PyArrayDescr::new(py, name).map(Bound::unbind);
    match DESCRIPTORS[dtype as usize].get_or_try_init(py, look_up) {
        Ok(descriptor) => Ok(descriptor.bind(py).clone()),
        Err(_) => {
            let message = format!("a result is {name}, which NumPy knows only after `import ml_dtypes`");
            Err(Error::new(Code::Dtype, message))
        }
    }
}

pub(super) fn export(py: Python<'_>, export: Export) -> Result<Bound<'_, PyAny>> {
    let descriptor = descriptor_of(py, export.tensor.dtype())?;
    let mut shape: SmallVec<[npy_intp; 4]> =
        export.tensor.shape().iter().map(|&size| size as npy_intp).collect();
    let first = export.first;
    let owner = PyCapsule::new_with_value(py, export, c"strew.memory")?;
    // SAFETY: The elements are dense and of this shape and dtype. The array takes over the references to the
    // descriptor and to the owner, which keeps the elements alive.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_mut_ptr(),
            null_mut(),
            first.as_ptr().cast(),
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}
