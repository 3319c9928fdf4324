//! Types, and their inference for one op.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyList, PyString, PyTuple, PyType};
use strew::{Assumption, Attribute, Op};

use crate::array::{Array, Reads};
use crate::dtype::python_name;
use crate::error::Result;

/// A dtype and a shape, whose sizes may have names: `Type("f32[edges, 2]")`.
#[pyclass(frozen, eq, hash, module = "strew")]
#[derive(PartialEq, Hash)]
pub struct Type(pub strew::Type);

#[pymethods]
impl Type {
    #[new]
    fn new(text: &str) -> Result<Type> {
        Ok(Type(text.parse()?))
    }

    /// The dtype as NumPy spells it, such as `"float32"`.
    #[getter]
    fn dtype(&self) -> &'static str {
        python_name(self.0.dtype())
    }

    /// An `int` for each size that is known, and a `str` for each other.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let mut sizes = Vec::new();
        for dim in self.0.shape() {
            sizes.push(match dim.size() {
                Some(size) => size.into_bound_py_any(py)?,
                None => dim.to_string().into_bound_py_any(py)?,
            });
        }
        PyTuple::new(py, sizes)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Type({:?})", self.0.to_string())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Type>(), (self.0.to_string(),))
    }
}

pub fn types_by_name<'py, 'a>(
    py: Python<'py>,
    types: impl Iterator<Item = (&'a str, &'a strew::Type)>,
) -> PyResult<Bound<'py, PyDict>> {
    let by_name = PyDict::new(py);
    for (name, ty) in types {
        by_name.set_item(name, Type(ty.clone()))?;
    }
    Ok(by_name)
}

/// Such as `(x: f32[N]) -> (y: f32[])`.
pub fn signature(graph: &strew::Graph) -> String {
    let describe = |(name, ty): (&str, &strew::Type)| format!("{name}: {ty}");
    let inputs: Vec<String> = graph.inputs().map(describe).collect();
    let outputs: Vec<String> = graph.outputs().map(describe).collect();
    format!("({}) -> ({})", inputs.join(", "), outputs.join(", "))
}

#[derive(FromPyObject)]
pub enum TypeOrText {
    #[pyo3(annotation = "Type")]
    Type(Py<Type>),
    #[pyo3(annotation = "str")]
    Text(String),
}

impl TypeOrText {
    pub fn parse(self) -> Result<strew::Type> {
        match self {
            TypeOrText::Type(ty) => Ok(ty.get().0.clone()),
            TypeOrText::Text(text) => Ok(text.parse()?),
        }
    }
}

/// The types of one op's outputs, its assumptions and its setup.
#[pyfunction]
#[pyo3(signature = (op, inputs, /, **attributes))]
pub fn infer<'py>(
    py: Python<'py>,
    op: &str,
    inputs: Vec<TypeOrText>,
    attributes: Option<&Bound<PyDict>>,
) -> Result<Bound<'py, PyTuple>> {
    let types = inputs.into_iter().map(TypeOrText::parse).collect::<Result<Vec<_>>>()?;
    let found = op_with(op, attributes)?.infer(&types)?;
    let setup = found.setup.map(|setup| crate::json::loads(py, &setup.to_json())).transpose()?;
    let outputs: Vec<Type> = found.outputs.into_iter().map(Type).collect();
    Ok((outputs, assumption_fields(found.assumptions), setup).into_pyobject(py)?)
}

pub fn assumption_fields(assumptions: Vec<Assumption>) -> Vec<BTreeMap<&'static str, String>> {
    let describe = |assumption: Assumption| {
        let mut fields = BTreeMap::from([("text", assumption.text)]);
        fields.extend(assumption.node.map(|node| ("node", node)));
        fields.extend(assumption.value.map(|value| ("value", value)));
        fields
    };
    assumptions.into_iter().map(describe).collect()
}

pub fn op_with(name: &str, attributes: Option<&Bound<PyDict>>) -> Result<Op> {
    let mut op = Op::new(name);
    for (name, value) in attributes.into_iter().flatten() {
        let name: String = name.extract()?;
        op = op.with(&name, attribute(&name, &value)?);
    }
    Ok(op)
}

fn attribute(name: &str, value: &Bound<PyAny>) -> Result<Attribute> {
    if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        let items = value.try_iter()?.map(|item| single_attribute(name, &item?));
        return Ok(items.collect::<Result<Vec<_>>>()?.into());
    }
    single_attribute(name, value)
}

fn single_attribute(name: &str, value: &Bound<PyAny>) -> Result<Attribute> {
    if value.is_instance_of::<PyBool>() {
        Ok(value.is_truthy()?.into())
    } else if value.is_instance_of::<PyString>() {
        Ok(value.extract::<String>()?.as_str().into())
    } else if value.is_instance_of::<PyFloat>() {
        Ok(value.extract::<f64>()?.into())
    } else if let Ok(integer) = value.extract::<i64>() {
        Ok(integer.into())
    } else {
        Ok(Array::borrow(name, value, Reads::Values)?.tensor()?.into_owned()?.into())
    }
}
