//! `strew.Plan`

use pyo3::prelude::*;

use crate::json;

/// A program's rewrites, steps and tiles at given sizes. It prints as a summary, and draws itself in a notebook.
#[pyclass(frozen, module = "strew")]
pub struct Plan(pub strew::Plan);

#[pymethods]
impl Plan {
    /// Every step and tile, as the JSON text of `strew plan --json`.
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// Every step and tile, as a dict in the shape of that JSON.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        json::loads(py, &self.0.to_json())
    }

    /// A drawing of the cuts and of the tiles' memory.
    fn to_svg(&self) -> String {
        self.0.to_svg()
    }

    fn _repr_svg_(&self) -> String {
        self.0.to_svg()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
