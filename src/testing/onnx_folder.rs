//! Reads a folder in the layout of ONNX's backend tests.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::case::Case;
use super::checks::{Checks, Tensors, Trial};
use super::compare::Tolerance;
use super::folder::entries;
use crate::error::{Result, ensure};
use crate::format::load_tensors;
use crate::ir::Graph;
use crate::lowered::Model;

const TOLERANCE: Tolerance = Tolerance { relative: 1e-3, absolute: 1e-5 };

/// The case, if `folder` has a `model.onnx` and data sets.
pub(super) fn load(folder: &Path) -> Result<Option<Case>> {
    let mut sets = entries(folder)?;
    sets.retain(|set| name_of(set).starts_with("test_data_set_"));
    if sets.is_empty() || !folder.join("model.onnx").is_file() {
        return Ok(None);
    }
    let checks = read_checks(folder, &sets);
    Ok(Some(Case { name: name_of(folder), path: folder.to_owned(), expected_error: None, checks }))
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or(folder.as_os_str()).to_string_lossy().into_owned()
}

fn read_checks(folder: &Path, sets: &[PathBuf]) -> Result<Checks> {
    let graph = Graph::load(folder.join("model.onnx"))?;
    let trials = sets.iter().map(|set| read_data_set(set, &graph)).collect::<Result<_>>()?;
    let gradient = read_gradient(&folder.join("grad_0"))?;
    let model = Model::Graph(Arc::new(graph));
    Ok(Checks { model, strict: false, types: Vec::new(), index_forms: Vec::new(), trials, gradient })
}

/// Tensors go by position, whatever they are called. Inputs with a default come last.
fn read_data_set(set: &Path, graph: &Graph) -> Result<Trial> {
    let outputs = graph.outputs().map(|(name, _)| name).collect();
    let expected = renamed(numbered(set, "output")?, outputs)?;
    ensure!(!expected.is_empty(), Io, "{} has no output_0.pb", set.display());
    let mut inputs = Vec::from_iter(&graph.inputs);
    inputs.sort_by_key(|input| input.default.is_some());
    let inputs = inputs.iter().map(|input| graph.name(input.value)).collect();
    let given = renamed(numbered(set, "input")?, inputs)?;
    Ok(Trial { given, expected, tolerance: TOLERANCE })
}

fn renamed(tensors: Tensors, names: Vec<&str>) -> Result<Tensors> {
    let stored = tensors.len();
    let declared = names.len();
    ensure!(stored <= declared, Input, "a data set has {stored} tensors where the model has {declared}");
    Ok(tensors.into_iter().zip(names).map(|((_, tensor), name)| (name.to_owned(), tensor)).collect())
}

/// Seeds and gradients are called after their value, with or without `.grad`.
fn read_gradient(folder: &Path) -> Result<Option<Trial>> {
    let mut given = numbered(folder, "seed")?;
    let mut expected = numbered(folder, "grad")?;
    if expected.is_empty() {
        return Ok(None);
    }
    for (name, _) in given.iter_mut().chain(&mut expected) {
        if let Some(value) = name.strip_suffix(".grad") {
            *name = value.to_owned();
        }
    }
    Ok(Some(Trial { given, expected, tolerance: TOLERANCE }))
}

fn numbered(folder: &Path, prefix: &str) -> Result<Tensors> {
    let mut tensors = Vec::new();
    loop {
        let file = folder.join(format!("{prefix}_{}.pb", tensors.len()));
        if !file.exists() {
            return Ok(tensors);
        }
        tensors.extend(load_tensors(file)?);
    }
}
