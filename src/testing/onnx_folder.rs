//! Reads a folder in the layout of ONNX's backend tests.

use std::path::Path;

use super::Case;
use super::case::{Checks, Run, Tensors};
use super::compare::Tolerance;
use super::discover::entries;
use crate::error::{Result, ensure};
use crate::format::load_tensors;
use crate::ir::Graph;

const TOLERANCE: Tolerance = Tolerance { relative: 1e-3, absolute: 1e-5 };

/// The case, if `folder` has a `model.onnx` and data sets.
pub(super) fn load(folder: &Path) -> Result<Option<Case>> {
    let mut sets = entries(folder)?;
    sets.retain(|set| {
        set.file_name().is_some_and(|name| name.to_string_lossy().starts_with("test_data_set_"))
    });
    if sets.is_empty() || !folder.join("model.onnx").is_file() {
        return Ok(None);
    }
    let name = folder.file_name().unwrap_or(folder.as_os_str()).to_string_lossy().into_owned();
    Ok(Some(Case { name, path: folder.to_owned(), error: None, checks: read_checks(folder, &sets) }))
}

fn read_checks(folder: &Path, sets: &[std::path::PathBuf]) -> Result<Checks> {
    let graph = Graph::load(folder.join("model.onnx"))?;
    // Tensors go by position, whatever they are called.
    let renamed = |tensors: Tensors, names: Vec<&str>| {
        ensure!(
            tensors.len() <= names.len(),
            Input,
            "a data set has {} tensors where the model has {}",
            tensors.len(),
            names.len()
        );
        Ok(tensors
            .into_iter()
            .zip(names)
            .map(|((_, tensor), name)| (name.to_owned(), tensor))
            .collect::<Tensors>())
    };
    let mut inputs = graph.inputs.iter().collect::<Vec<_>>();
    inputs.sort_by_key(|input| input.default.is_some());
    let read_run = |set: &std::path::PathBuf| {
        let expected = renamed(numbered(set, "output")?, graph.outputs().map(|output| output.0).collect())?;
        ensure!(!expected.is_empty(), Io, "{} has no output_0.pb", set.display());
        let inputs =
            renamed(numbered(set, "input")?, inputs.iter().map(|input| graph.name(input.value)).collect())?;
        Ok(Run { inputs, expected, tolerance: TOLERANCE })
    };
    let runs = sets.iter().map(read_run).collect::<Result<_>>()?;

    let of_value = |prefix: &str| -> Result<Tensors> {
        let tensors = numbered(&folder.join("grad_0"), prefix)?.into_iter();
        Ok(tensors
            .map(|(name, tensor)| (name.strip_suffix(".grad").unwrap_or(&name).to_owned(), tensor))
            .collect())
    };
    let gradient = Run { inputs: of_value("seed")?, expected: of_value("grad")?, tolerance: TOLERANCE };
    Ok(Checks {
        graph,
        runs,
        gradient: Some(gradient).filter(|run| !run.expected.is_empty()),
        ..Checks::default()
    })
}

fn numbered(folder: &Path, prefix: &str) -> Result<Tensors> {
    let files =
        (0..).map(|number| folder.join(format!("{prefix}_{number}.pb"))).take_while(|file| file.exists());
    files.map(load_tensors).collect::<Result<Vec<_>>>().map(|tensors| tensors.concat())
}
