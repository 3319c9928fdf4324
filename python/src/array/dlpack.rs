//! [DLPack](https://dmlc.github.io/dlpack/latest/), by which PyTorch's and other libraries' tensors come and go.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};
use strew::{Code, DType};

use super::{Array, Export, Owner, Shape, row_major_strides};
use crate::dtype::unknown;
use crate::error::{Error, Result};

const UNVERSIONED: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";
const MAJOR_VERSION: u32 = 1;

const CPU: i32 = 1;
/// Host memory that is pinned for CUDA.
const CUDA_HOST: i32 = 3;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
struct DLDataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

#[repr(C)]
struct DLTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    dtype: DLDataType,
    shape: *const i64,
    /// Null if the elements are dense and in row-major order.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
pub(super) struct DLManagedTensor {
    tensor: DLTensor,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
}

#[repr(C)]
pub(super) struct DLManagedTensorVersioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    flags: u64,
    tensor: DLTensor,
}

impl DLDataType {
    fn of(dtype: DType) -> DLDataType {
        let code = match dtype {
            DType::Bool => BOOL,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => UINT,
            DType::BF16 => BFLOAT,
            _ if dtype.is_float() => FLOAT,
            _ => INT,
        };
        DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    fn to_dtype(self, name: &str) -> Result<DType> {
        let known = DType::ALL.iter().copied().rfind(|&dtype| DLDataType::of(dtype) == self);
        known.ok_or_else(|| match self.code {
            COMPLEX => unknown(name, format_args!("complex{}", self.bits)),
            code => unknown(name, format_args!("of DLPack's code {code} and {} bits", self.bits)),
        })
    }
}

/// A tensor that has been taken out of its capsule, so that no other consumer can free it.
pub(super) enum Consumed {
    Unversioned(NonNull<DLManagedTensor>),
    Versioned(NonNull<DLManagedTensorVersioned>),
}

impl Consumed {
    fn take(name: &str, capsule: &Bound<PyCapsule>) -> Result<Consumed> {
        let (consumed, new_name) = if capsule.is_valid_checked(Some(UNVERSIONED)) {
            (Consumed::Unversioned(capsule.pointer_checked(Some(UNVERSIONED))?.cast()), c"used_dltensor")
        } else if capsule.is_valid_checked(Some(VERSIONED)) {
            (
                Consumed::Versioned(capsule.pointer_checked(Some(VERSIONED))?.cast()),
                c"used_dltensor_versioned",
            )
        } else {
            return Err(Error::new(
                Code::Input,
                format!("`{name}` is a capsule that holds no unused tensor"),
            ));
        };
        // SAFETY: The capsule is valid, and the name is static.
        unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), new_name.as_ptr()) };
        Ok(consumed)
    }

    fn tensor(&self, name: &str) -> Result<&DLTensor> {
        // SAFETY: The capsule's name said what it held, and every version starts with its number.
        unsafe {
            match self {
                Consumed::Unversioned(managed) => Ok(&managed.as_ref().tensor),
                Consumed::Versioned(managed) => match (*managed.as_ptr()).major {
                    MAJOR_VERSION => Ok(&managed.as_ref().tensor),
                    major => {
                        let message =
                            format!("`{name}` speaks DLPack {major}, but strew speaks {MAJOR_VERSION}");
                        Err(Error::new(Code::Unsupported, message))
                    }
                },
            }
        }
    }
}

impl Drop for Consumed {
    fn drop(&mut self) {
        // SAFETY: Its consumer deletes a tensor, once. Every version has its deleter in the same place.
        unsafe {
            match *self {
                Consumed::Unversioned(managed) => {
                    (*managed.as_ptr()).deleter.map(|delete| delete(managed.as_ptr()))
                }
                Consumed::Versioned(managed) => {
                    (*managed.as_ptr()).deleter.map(|delete| delete(managed.as_ptr()))
                }
            }
        };
    }
}

/// `object` is a capsule, or has `__dlpack__`.
pub(super) fn borrow(name: &str, object: &Bound<PyAny>) -> Result<Array> {
    let consumed = Consumed::take(name, &capsule_of(object)?)?;
    let tensor = consumed.tensor(name)?;
    if ![CPU, CUDA_HOST].contains(&tensor.device_type) {
        return Err(Error::new(
            Code::Input,
            format!("`{name}` is on another device, but must be on the CPU"),
        ));
    }
    let dtype = tensor.dtype.to_dtype(name)?;
    let per_axis = |numbers: *const i64| match tensor.ndim {
        ..=0 => &[],
        // SAFETY: The shape, and strides that are not null, have a number for each axis.
        rank => unsafe { slice::from_raw_parts(numbers, rank as usize) },
    };
    let shape: Shape = per_axis(tensor.shape).iter().map(|&size| size as usize).collect();
    let strides = if tensor.strides.is_null() {
        row_major_strides(&shape)
    } else {
        per_axis(tensor.strides).iter().map(|&stride| stride as isize).collect()
    };
    let first = tensor.data.wrapping_add(tensor.byte_offset as usize);
    let is_readable = !tensor.data.is_null() && first.addr().is_multiple_of(dtype.size());
    if !is_readable && !shape.contains(&0) {
        return Err(Error::new(
            Code::Input,
            format!("`{name}` has no memory, or memory that is not aligned"),
        ));
    }
    Ok(Array { dtype, first, shape, strides, owner: Owner::DLPack(consumed) })
}

fn capsule_of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
    if let Ok(capsule) = object.cast_exact::<PyCapsule>() {
        return Ok(capsule.clone());
    }
    let py = object.py();
    let method = object.getattr(intern!(py, "__dlpack__"))?;
    let keywords = [("max_version", (MAJOR_VERSION, 0))].into_py_dict(py)?;
    let capsule = match method.call((), Some(&keywords)) {
        // This is how the protocol tells a producer from before version 1.
        Err(cause) if cause.is_instance_of::<PyTypeError>(py) => method.call0()?,
        result => result?,
    };
    Ok(capsule.cast_into()?)
}

/// An exported tensor, followed by all that it points to.
#[repr(C)]
struct Parcel {
    managed: DLManagedTensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    export: Export,
}

pub(super) fn export(py: Python<'_>, export: Export) -> Result<Bound<'_, PyAny>> {
    let shape: Vec<i64> = export.tensor.shape().iter().map(|&size| size as i64).collect();
    let strides: Vec<i64> =
        row_major_strides(export.tensor.shape()).iter().map(|&stride| stride as i64).collect();
    let tensor = DLTensor {
        data: export.first.as_ptr(),
        device_type: CPU,
        device_id: 0,
        ndim: shape.len() as i32,
        dtype: DLDataType::of(export.tensor.dtype()),
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = DLManagedTensor { tensor, manager: null_mut(), deleter: Some(delete) };
    let parcel = NonNull::from(Box::leak(Box::new(Parcel { managed, shape, strides, export })));
    // SAFETY: The parcel lives until its consumer, or else the capsule, deletes it.
    let capsule = unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, parcel.cast(), UNVERSIONED, Some(delete_unconsumed))
    };
    Ok(capsule?.into_any())
}

unsafe extern "C" fn delete(managed: *mut DLManagedTensor) {
    // SAFETY: It is the first field of a leaked parcel, and the protocol deletes it once.
    drop(unsafe { Box::from_raw(managed.cast::<Parcel>()) });
}

/// A consumer renames the capsule when it takes the tensor over.
unsafe extern "C" fn delete_unconsumed(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that `export` made.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNVERSIONED.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNVERSIONED.as_ptr()).cast());
        }
    }
}
