//! `strew.LoweredProgram`

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyTuple};

use crate::detached::detached;
use crate::error::Result;
use crate::plan::Plan;
use crate::types::types_by_name;
use crate::{json, named, options};

/// Steps and tiles for fixed sizes, which run exactly as written. `Program.lower` makes one.
///
/// To choose a scatter's tiles yourself, edit `to_dict()` and give it to `from_dict`, which verifies it. The
/// `options` of the readers are those of `Graph.compile`, but the target, tiles and order stay the program's own.
#[pyclass(frozen, module = "strew")]
pub struct LoweredProgram {
    pub program: strew::LoweredProgram,
    /// Its options, for when it is unpickled.
    pub keywords: Py<PyDict>,
}

#[pymethods]
impl LoweredProgram {
    #[new]
    fn new(py: Python, text: &str, keywords: Option<Bound<PyDict>>) -> Result<LoweredProgram> {
        LoweredProgram::with_options(py, detached(py, || strew::LoweredProgram::from_json(text))?, keywords)
    }

    /// Reads and verifies a program's file.
    #[staticmethod]
    #[pyo3(signature = (path, **options))]
    fn load(py: Python, path: PathBuf, options: Option<Bound<PyDict>>) -> Result<LoweredProgram> {
        LoweredProgram::with_options(py, detached(py, || strew::LoweredProgram::load(path))?, options)
    }

    /// Reads and verifies a program's JSON text.
    #[staticmethod]
    #[pyo3(signature = (text, **options))]
    fn from_json(py: Python, text: &str, options: Option<Bound<PyDict>>) -> Result<LoweredProgram> {
        LoweredProgram::new(py, text, options)
    }

    /// Reads and verifies a dict in the shape of a program's JSON.
    #[staticmethod]
    #[pyo3(signature = (program, **options))]
    fn from_dict(program: &Bound<PyAny>, options: Option<Bound<PyDict>>) -> Result<LoweredProgram> {
        LoweredProgram::new(program.py(), &json::dumps(program)?, options)
    }

    /// Writes the program as JSON, whole or not at all.
    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        detached(py, || self.program.save(path))
    }

    /// The program as JSON text.
    fn to_json(&self) -> String {
        self.program.to_json()
    }

    /// The program as a dict in the shape of its JSON.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        json::loads(py, &self.program.to_json())
    }

    /// The type of each input, by name.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types_by_name(py, self.program.inputs())
    }

    /// The type of each output, by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types_by_name(py, self.program.outputs())
    }

    /// As `Program.run`, on inputs of the shapes that it was lowered for.
    fn run<'py>(&self, inputs: &Bound<'py, PyMapping>) -> Result<Bound<'py, PyDict>> {
        let py = inputs.py();
        named::export(py, named::with_call(py, Some(inputs), None, |call| self.program.run(call))?)
    }

    /// The outputs, and a dict of what each step made. `NAME/tile3` is tile 3's part of the scatter that gives `NAME`.
    fn trace<'py>(&self, inputs: &Bound<'py, PyMapping>) -> Result<(Bound<'py, PyDict>, Bound<'py, PyDict>)> {
        let py = inputs.py();
        let (outputs, trace) = named::with_call(py, Some(inputs), None, |call| self.program.trace(call))?;
        let made = trace.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone()));
        Ok((named::export(py, outputs)?, named::export(py, made)?))
    }

    /// Its steps and tiles. With inputs, the plan has the updates that each tile really gets.
    #[pyo3(signature = (inputs = None))]
    fn plan(&self, py: Python, inputs: Option<&Bound<PyMapping>>) -> Result<Plan> {
        Ok(Plan(named::with_call(py, inputs, None, |call| self.program.plan(call))?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<LoweredProgram>(), (self.program.to_json(), &self.keywords)).into_pyobject(py)
    }
}

impl LoweredProgram {
    fn with_options(
        py: Python,
        program: strew::LoweredProgram,
        keywords: Option<Bound<PyDict>>,
    ) -> Result<LoweredProgram> {
        let keywords = keywords.unwrap_or_else(|| PyDict::new(py));
        let program = program.with_options(&options::from_keywords(&keywords)?)?;
        Ok(LoweredProgram { program, keywords: keywords.unbind() })
    }
}
