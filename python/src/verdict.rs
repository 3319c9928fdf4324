//! `strew.Verdict`

use pyo3::prelude::*;

use crate::json;

/// What `Program.judge` has found. It is true if the outputs are legal, and prints as a report.
#[pyclass(frozen, module = "strew")]
pub struct Verdict(pub strew::Verdict);

#[pymethods]
impl Verdict {
    /// Whether nothing is wrong.
    #[getter]
    fn legal(&self) -> bool {
        self.0.is_legal()
    }

    /// How many elements are wrong.
    #[getter]
    fn wrong(&self) -> usize {
        self.0.wrong
    }

    /// How many could not be judged: gradients of products that some order may overflow or underflow.
    #[getter]
    fn unjudged(&self) -> usize {
        self.0.unjudged
    }

    /// The first few wrong elements, as dicts: `"output"`, `"position"`, `"found"`, `"allowed"`, `"update_count"` and `"updates"`.
    #[getter]
    fn findings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        json::loads(py, &self.0.to_json())?.get_item("findings")
    }

    fn __bool__(&self) -> bool {
        self.0.is_legal()
    }

    fn __repr__(&self) -> String {
        self.0.to_string().trim_end().to_owned()
    }
}
