//! Dicts of named arrays, and their files.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use strew::{Call, Tensor};

use crate::array::{Array, Container, Reads};
use crate::detached::detached;
use crate::error::Result;
use crate::options;

/// Reads every tensor of a `.json`, `.npy`, `.npz`, `.safetensors` or `.pb` file, as a dict of arrays.
#[pyfunction]
pub fn load_tensors(py: Python<'_>, path: PathBuf) -> Result<Bound<'_, PyDict>> {
    export(py, detached(py, || strew::load_tensors(path))?)
}

/// Writes a dict of named arrays in the format that the file's name tells, whole or not at all.
#[pyfunction]
pub fn save_tensors(py: Python, path: PathBuf, tensors: &Bound<PyMapping>) -> Result<()> {
    let arrays = arrays(tensors)?;
    let tensors = self::tensors(&arrays)?;
    detached(py, || strew::save_tensors(path, tensors.iter().map(|(name, tensor)| (*name, tensor))))
}

/// Converts each value of a mapping whose keys are names.
fn convert<T>(
    mapping: &Bound<PyMapping>,
    convert_value: impl Fn(&str, &Bound<PyAny>) -> Result<T>,
) -> Result<Vec<(String, T)>> {
    let mut converted = Vec::new();
    for item in mapping.items()? {
        let (name, value): (String, Bound<PyAny>) = item.extract()?;
        let value = convert_value(&name, &value)?;
        converted.push((name, value));
    }
    Ok(converted)
}

pub fn sizes(mapping: Option<&Bound<PyMapping>>) -> Result<Vec<(String, usize)>> {
    mapping.map_or(Ok(Vec::new()), |mapping| convert(mapping, options::count))
}

pub fn borrowed_sizes(sizes: &[(String, usize)]) -> Vec<(&str, usize)> {
    sizes.iter().map(|(name, size)| (name.as_str(), *size)).collect()
}

pub fn arrays(mapping: &Bound<PyMapping>) -> Result<Vec<(String, Array)>> {
    convert(mapping, |name, array| Array::borrow(name, array, Reads::Values))
}

/// Does some work without the GIL on a call with these inputs and named sizes.
pub fn with_call<T: Send>(
    py: Python,
    inputs: Option<&Bound<PyMapping>>,
    dims: Option<&Bound<PyMapping>>,
    work: impl FnOnce(Call) -> strew::Result<T> + Send,
) -> Result<T> {
    let arrays = inputs.map(arrays).transpose()?.unwrap_or_default();
    let dims = sizes(dims)?;
    detached(py, || {
        let mut call = Call::new().sizes(&borrowed_sizes(&dims));
        for (name, array) in &arrays {
            call = call.named(name, array.view()?);
        }
        work(call)
    })
}

pub fn tensors(arrays: &[(String, Array)]) -> Result<Vec<(&str, Tensor<'_>)>> {
    arrays.iter().map(|(name, array)| Ok((name.as_str(), array.tensor()?))).collect()
}

pub fn export(
    py: Python<'_>,
    tensors: impl IntoIterator<Item = (String, Tensor<'static>)>,
) -> Result<Bound<'_, PyDict>> {
    let arrays = PyDict::new(py);
    for (name, tensor) in tensors {
        arrays.set_item(name, Container::NumPy.export(py, tensor)?)?;
    }
    Ok(arrays)
}
