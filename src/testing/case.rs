//! A test case, and how it is run.

use std::path::{Path, PathBuf};

use super::Failure;
use super::compare::Tolerance;
use crate::error::{Code, Result};
use crate::ir::{Graph, Type};
use crate::runtime::{Options, Program};
use crate::tensor::{Scalar, Tensor};

pub(super) type Tensors = Vec<(String, Tensor<'static>)>;

/// A test case from a case file, or a folder in the layout of ONNX's backend tests.
#[derive(Debug)]
pub struct Case {
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) error: Option<Code>,
    /// A fault in reading these may be the one that is expected.
    pub(super) checks: Result<Checks>,
}

#[derive(Debug, Default)]
pub(super) struct Checks {
    pub graph: Graph,
    pub strict: bool,
    pub types: Vec<(String, Type)>,
    pub index_forms: Vec<(String, String)>,
    pub runs: Vec<Run>,
    /// On the inputs of the first run. Its `inputs` are the seeds, by the name of their output.
    pub gradient: Option<Run>,
}

#[derive(Debug, Default)]
pub(super) struct Run {
    pub inputs: Tensors,
    pub expected: Tensors,
    pub tolerance: Tolerance,
}

/// Runs every case under `path`, as `strew test` does, and returns how many there are. Finding none fails.
///
/// ```
/// strew::check_cases("examples/neighbours/case.json", &strew::Options::default())?;
/// # Ok::<(), strew::Failure>(())
/// ```
pub fn check_cases(path: impl AsRef<Path>, options: &Options) -> Result<usize, Failure> {
    let cases = Case::find(&path)?;
    let describe = |case: &Case| {
        case.run(options).err().map(|failure| format!("{} ({}): {failure}", case.name, case.path.display()))
    };
    let failures: Vec<String> = cases.iter().filter_map(describe).collect();
    match (cases.len(), failures.len()) {
        (0, _) => Err(Failure(format!("no case is found in {}", path.as_ref().display()))),
        (count, 0) => Ok(count),
        (count, failed) => {
            Err(Failure(format!("{}\n{} passed, {failed} failed", failures.join("\n"), count - failed)))
        }
    }
}

impl Case {
    /// Its `name`, or that of its file or folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file or folder that it comes from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks everything that the case expects.
    pub fn run(&self, options: &Options) -> Result<(), Failure> {
        let outcome =
            self.checks.as_ref().map_err(Clone::clone).and_then(|checks| checks.differences(options));
        match (outcome, self.error) {
            (Ok(differences), None) if differences.is_empty() => Ok(()),
            (Ok(differences), None) => Err(Failure(differences.join("\n"))),
            (Ok(_), Some(code)) => Err(Failure(format!("expected error[{code}], but there was none"))),
            (Err(error), Some(code)) if error.faults().any(|fault| fault.code() == code) => Ok(()),
            (Err(error), Some(code)) => Err(Failure(format!("expected error[{code}], but found {error}"))),
            (Err(error), None) => Err(error.into()),
        }
    }
}

impl Checks {
    fn differences(&self, options: &Options) -> Result<Vec<String>> {
        let graph = &self.graph;
        let mut differences = Vec::new();
        if self.strict {
            graph.check_strict()?;
        }
        for (name, expected) in &self.types {
            let found = graph.type_of(name).map_or_else(|_| "missing".to_owned(), Type::to_string);
            differences.extend(
                (found != expected.to_string()).then(|| format!("`{name}` is {found}, expected {expected}")),
            );
        }
        for (name, expected) in &self.index_forms {
            let found = graph.nodes().find(|node| node.name() == name).and_then(|node| node.index_form());
            let found = found.map_or_else(|| "none".to_owned(), |form| form.to_string());
            differences.extend(
                (found != *expected)
                    .then(|| format!("node `{name}` has the index form {found}, expected {expected}")),
            );
        }
        if !self.runs.is_empty() {
            let program = graph.compile(options)?;
            for run in &self.runs {
                differences.extend(run.differences(&program, &run.inputs, "")?);
            }
        }
        if let Some(gradient) = &self.gradient {
            differences.extend(self.gradient_differences(gradient, options)?);
        }
        Ok(differences)
    }

    fn gradient_differences(&self, gradient: &Run, options: &Options) -> Result<Vec<String>> {
        let wrt: Vec<&str> = gradient.expected.iter().map(|(name, _)| name.as_str()).collect();
        let derived = self.graph.grad(&wrt)?;
        let Some(Run { inputs, .. }) = self.runs.first() else { return Ok(Vec::new()) };
        let mut seeded = inputs.clone();
        let outputs = self.graph.compile(options)?.run(borrowed(inputs))?;
        gradient.inputs.iter().try_for_each(|(name, _)| outputs.get(name).map(drop))?;
        // The seeds follow the inputs, in the order of the float outputs. One that is left out is zero.
        let float_outputs = outputs.iter().filter(|(_, output)| output.dtype().is_float());
        for ((name, output), seed) in float_outputs.zip(&derived.inputs[self.graph.inputs.len()..]) {
            let given = gradient
                .inputs
                .iter()
                .find(|(seeded, _)| seeded == name)
                .map(|(_, seed)| seed)
                .or(seed.default.as_ref());
            let zeros = || Tensor::from_scalar(output.dtype(), Scalar::Int(0)).filled_to(output.shape());
            seeded.push((derived.name(seed.value).to_owned(), given.cloned().map_or_else(zeros, Ok)?));
        }
        gradient.differences(&derived.compile(options)?, &seeded, ".grad")
    }
}

impl Run {
    fn differences(&self, program: &Program, inputs: &Tensors, suffix: &str) -> Result<Vec<String>> {
        let outputs = program.run(borrowed(inputs))?;
        let difference = |(name, expected): &(String, Tensor)| {
            let name = format!("{name}{suffix}");
            outputs.get(&name).map_or_else(
                |error| Some(error.message().to_owned()),
                |found| self.tolerance.difference(&name, found, expected),
            )
        };
        Ok(self.expected.iter().filter_map(difference).collect())
    }
}

fn borrowed(tensors: &Tensors) -> impl Iterator<Item = (&str, Tensor<'_>)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.borrowed()))
}
