//! strew's faults as Python exceptions.

use pyo3::prelude::*;
use strew::Code;

pub type Result<T> = std::result::Result<T, Error>;

/// What a call can fail with. Either kind becomes a Python exception on the way out.
pub enum Error {
    Strew(strew::Error),
    Python(PyErr),
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        Error::Strew(strew::Error::new(code, message))
    }
}

impl From<strew::Error> for Error {
    fn from(fault: strew::Error) -> Error {
        Error::Strew(fault)
    }
}

impl From<PyErr> for Error {
    fn from(exception: PyErr) -> Error {
        Error::Python(exception)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> PyErr {
        match error {
            Error::Python(exception) => exception,
            Error::Strew(fault) => Python::attach(|py| match exception(py, &fault) {
                Ok(exception) => PyErr::from_value(exception),
                Err(failure) => failure,
            }),
        }
    }
}

/// The classes are written in Python, since each has two bases.
fn exception<'py>(py: Python<'py>, fault: &strew::Error) -> PyResult<Bound<'py, PyAny>> {
    let arguments = (fault.code().name(), fault.to_string(), fault.node());
    py.import("strew._errors")?.call_method1("error", arguments)
}

pub fn warn(py: Python, message: &str) -> PyResult<()> {
    py.import("warnings")?.call_method1("warn", (message,))?;
    Ok(())
}
