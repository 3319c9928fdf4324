//! Between JSON text and Python's dicts.

use pyo3::prelude::*;

pub fn dumps(value: &Bound<PyAny>) -> PyResult<String> {
    value.py().import("strew._json")?.call_method1("dumps", (value,))?.extract()
}

pub fn loads<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (text,))
}
