//! `strew.GraphBuilder`

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::array::{Array, Reads};
use crate::error::Result;
use crate::graph::{Graph, Names};
use crate::types::{Type, TypeOrText, op_with};

/// Builds a graph node by node. Each node is checked as it is added, and a faulty one changes nothing.
#[pyclass(module = "strew")]
pub struct GraphBuilder(strew::GraphBuilder);

/// A value of the graph that a `GraphBuilder` is building.
#[pyclass(frozen, module = "strew")]
pub struct Value {
    handle: strew::ValueHandle,
    /// Its name in the graph.
    #[pyo3(get)]
    name: String,
    ty: strew::Type,
}

#[pymethods]
impl Value {
    /// Its dtype and shape.
    #[getter]
    fn r#type(&self) -> Type {
        Type(self.ty.clone())
    }

    fn __repr__(&self) -> String {
        format!("<strew.Value {}: {}>", self.name, self.ty)
    }
}

#[pymethods]
impl GraphBuilder {
    #[new]
    fn new() -> GraphBuilder {
        GraphBuilder(strew::GraphBuilder::new())
    }

    /// Adds an input of a type such as `"f32[E, 4]"`. A run may leave out one that has a `default`.
    #[pyo3(signature = (name, r#type, default = None))]
    fn input(&mut self, name: &str, r#type: TypeOrText, default: Option<&Bound<PyAny>>) -> Result<Value> {
        let ty = r#type.parse()?;
        let handle = match default {
            Some(default) => self.0.input_with_default(name, ty, owned(name, default)?)?,
            None => self.0.input(name, ty)?,
        };
        self.value(name, handle)
    }

    /// Declares a size that no input has, such as an `axis_size`, and gives its name back. Each run must give it.
    fn size<'a>(&mut self, name: &'a str) -> &'a str {
        self.0.size(name);
        name
    }

    /// Adds a copy of an array as a constant.
    fn constant(&mut self, name: &str, value: &Bound<PyAny>) -> Result<Value> {
        let handle = self.0.constant(name, owned(name, value)?)?;
        self.value(name, handle)
    }

    /// Adds a node, and gives its output. With a list of names, it gives a tuple of as many outputs.
    ///
    /// `None` among the inputs leaves an optional one out. The keywords are the op's attributes.
    #[pyo3(signature = (name, op, inputs, /, **attributes))]
    fn node<'py>(
        &mut self,
        py: Python<'py>,
        name: Names,
        op: &str,
        inputs: Vec<Option<PyRef<Value>>>,
        attributes: Option<&Bound<PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        let names = name.all();
        let inputs = inputs.iter().map(|input| input.as_ref().map(|input| input.handle));
        let handles = self.0.variadic_node(&names, op_with(op, attributes)?, inputs)?;
        let values = names.iter().zip(handles).map(|(name, handle)| self.value(name, handle));
        let mut values = values.collect::<Result<Vec<Value>>>()?;
        Ok(match name {
            Names::One(_) => values.remove(0).into_bound_py_any(py)?,
            Names::Many(_) => PyTuple::new(py, values)?.into_any(),
        })
    }

    /// The type of a value.
    fn type_of(&self, value: &Value) -> Result<Type> {
        Ok(Type(self.0.type_of(value.handle)?.clone()))
    }

    /// States the type of a value. What inference cannot prove of it, a run checks.
    fn assert_type(&mut self, value: &Value, r#type: TypeOrText) -> Result<()> {
        Ok(self.0.assert_type(value.handle, r#type.parse()?)?)
    }

    /// The graph so far, with these outputs.
    fn finish(&self, outputs: Vec<PyRef<Value>>) -> Result<Graph> {
        Ok(Graph(self.0.clone().finish(outputs.iter().map(|output| output.handle))?))
    }
}

impl GraphBuilder {
    fn value(&self, name: &str, handle: strew::ValueHandle) -> Result<Value> {
        Ok(Value { handle, name: name.to_owned(), ty: self.0.type_of(handle)?.clone() })
    }
}

fn owned(name: &str, array: &Bound<PyAny>) -> Result<strew::Tensor<'static>> {
    Ok(Array::borrow(name, array, Reads::Values)?.tensor()?.into_owned()?)
}
