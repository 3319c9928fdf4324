//! `strew._native`: the Python package's view of strew's public API.

mod array;
mod command;
mod eager;
mod error;
mod graph;
mod json;
mod kernel;
mod lowered;
mod named;
mod options;
mod plan;
mod program;
mod signals;
mod threads;
mod types;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::command::command_line;
    #[pymodule_export]
    use crate::eager::EagerKernel;
    #[pymodule_export]
    use crate::graph::Graph;
    #[pymodule_export]
    use crate::kernel::{Kernel, Library, Prepared};
    #[pymodule_export]
    use crate::lowered::LoweredProgram;
    #[pymodule_export]
    use crate::named::{load_tensors, save_tensors};
    #[pymodule_export]
    use crate::plan::Plan;
    #[pymodule_export]
    use crate::program::{Memo, Program};
    #[pymodule_export]
    use crate::threads::default_threads;
    #[pymodule_export]
    use crate::types::{Type, infer};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
