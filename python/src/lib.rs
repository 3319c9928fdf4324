//! `strew._native`: the Python package's view of strew's public API.

mod array;
mod builder;
mod command;
mod detached;
mod dtype;
mod error;
mod function;
mod graph;
mod index;
mod json;
mod library;
mod lowered;
mod named;
mod options;
mod plan;
mod program;
mod routine;
mod threads;
mod types;
mod verdict;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::builder::{GraphBuilder, Value};
    #[pymodule_export]
    use crate::command::command_line;
    #[pymodule_export]
    use crate::function::{Function, summation};
    #[pymodule_export]
    use crate::graph::Graph;
    #[pymodule_export]
    use crate::index::Index;
    #[pymodule_export]
    use crate::library::Library;
    #[pymodule_export]
    use crate::lowered::LoweredProgram;
    #[pymodule_export]
    use crate::named::{load_tensors, save_tensors};
    #[pymodule_export]
    use crate::plan::Plan;
    #[pymodule_export]
    use crate::program::Program;
    #[pymodule_export]
    use crate::routine::{Routine, Split};
    #[pymodule_export]
    use crate::threads::{get_num_threads, set_num_threads};
    #[pymodule_export]
    use crate::types::{Type, infer};
    #[pymodule_export]
    use crate::verdict::Verdict;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Gives the buffers that are kept for later calls back to the system. They also go after a second unused.
    #[pyfunction]
    fn release_memory() {
        strew::release_memory();
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::detached::watch_forks(module.py())
    }
}
