//! The `strew` command.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command line on these arguments, and gives its exit status.
#[pyfunction]
pub fn command_line(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| strew::command_line(arguments))
}
