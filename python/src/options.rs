//! The keywords of `Graph.compile`.

use std::path::{Path, PathBuf};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use strew::{Backend, Code, Options, Order, Target, Ties};

use crate::detached::should_stop;
use crate::error::{Error, Result};
use crate::threads::get_num_threads;

pub const TIES: &[(&str, Ties)] = &[("all", Ties::All), ("split", Ties::Split), ("first", Ties::First)];

pub fn from_keywords(keywords: &Bound<PyDict>) -> Result<Options> {
    let mut options = Options::default().threads(get_num_threads()).interrupt(should_stop);
    for (name, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        let name: String = name.extract()?;
        options = match name.as_str() {
            "target" => options.target(target(&value.extract::<PathBuf>()?)?),
            "tiles" => options.tiles(count(&name, &value)?),
            "threads" => options.threads(count(&name, &value)?),
            "order" => options.order(choice(&name, &value.to_string(), ORDERS)?),
            "backend" => options.backend(choice(&name, &value.to_string(), BACKENDS)?),
            "accumulate" => options.accumulate(choice(&name, &value.to_string(), ACCUMULATIONS)?),
            "optimize" => options.optimize(value.is_truthy()?),
            "unique_indices" => options.unique_indices(value.is_truthy()?),
            "memory_limit" => options.memory_limit(count(&name, &value)?),
            _ => {
                let message = format!("compile() got an unexpected keyword argument '{name}'");
                return Err(PyTypeError::new_err(message).into());
            }
        };
    }
    Ok(options)
}

pub const ORDERS: &[(&str, Order)] =
    &[("accurate", Order::Accurate), ("exact", Order::Exact), ("tiled", Order::Tiled)];
const ACCUMULATIONS: &[(&str, strew::Accumulation)] =
    &[("wide", strew::Accumulation::Wide), ("dtype", strew::Accumulation::Dtype)];
const BACKENDS: &[(&str, Backend)] = &[("cpu", Backend::Cpu), ("reference", Backend::Reference)];

fn target(name: &Path) -> Result<Target> {
    if has_extension(name, "json") {
        return Ok(Target::load(name)?);
    }
    let known = [("host", Target::host()), ("ipu-mk1", Target::ipu_mk1()), ("ipu-mk2", Target::ipu_mk2())];
    choice("target", &name.to_string_lossy(), &known)
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// What the argument `name` chooses by the word `given`.
pub fn choice<T: Clone>(name: &str, given: &str, known: &[(&str, T)]) -> Result<T> {
    if let Some((_, chosen)) = known.iter().find(|(word, _)| *word == given) {
        return Ok(chosen.clone());
    }
    let words: Vec<String> = known.iter().map(|(word, _)| format!("{word:?}")).collect();
    Err(Error::new(
        Code::Attribute,
        format!("`{name}` is {given:?}, but must be one of {}", words.join(", ")),
    ))
}

/// An argument that counts something.
pub fn count(name: &str, value: &Bound<PyAny>) -> Result<usize> {
    value.extract().map_err(|_| {
        Error::new(Code::Attribute, format!("`{name}` is {value:?}, but must be an int from 0 to 2**63 - 1"))
    })
}
