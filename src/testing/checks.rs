//! What a case expects of a graph, and how that is tried.

use std::collections::HashMap;

use super::compare::Tolerance;
use crate::error::Result;
use crate::ir::Type;
use crate::lowered::Model;
use crate::runtime::{Options, Outputs};
use crate::tensor::{Scalar, Tensor};

pub(super) type Tensors = Vec<(String, Tensor<'static>)>;

#[derive(Debug)]
pub(super) struct Checks {
    pub model: Model,
    pub strict: bool,
    /// By the name of their value.
    pub types: Vec<(String, Type)>,
    /// By the name of their node.
    pub index_forms: Vec<(String, String)>,
    pub trials: Vec<Trial>,
    /// On the inputs of the first trial. What it is `given` are the seeds, by the name of their output.
    pub gradient: Option<Trial>,
}

/// One run, and what should come of it.
#[derive(Debug, Default)]
pub(super) struct Trial {
    pub given: Tensors,
    pub expected: Tensors,
    pub tolerance: Tolerance,
}

impl Checks {
    /// One line or paragraph for each expectation that is not met.
    pub fn differences(&self, options: &Options) -> Result<Vec<String>> {
        if self.strict {
            self.model.graph("`strict`")?.check_strict()?;
        }
        let mut differences = self.type_differences();
        differences.extend(self.index_form_differences()?);
        if !self.trials.is_empty() {
            let program = self.model.compile(options)?;
            for trial in &self.trials {
                let outputs = program.run(borrowed(&trial.given))?;
                let names = trial.expected.iter().map(|(name, _)| name.as_str());
                differences.extend(trial.differences(&outputs, names));
            }
        }
        if let Some(gradient) = &self.gradient {
            differences.extend(self.gradient_differences(gradient, options)?);
        }
        Ok(differences)
    }

    fn type_differences(&self) -> Vec<String> {
        let mut differences = Vec::new();
        for (name, expected) in &self.types {
            let found = match self.model.type_of(name) {
                Some(found) => found.to_string(),
                None => "missing".to_owned(),
            };
            if found != expected.to_string() {
                differences.push(format!("`{name}` is {found}, expected {expected}"));
            }
        }
        differences
    }

    fn index_form_differences(&self) -> Result<Vec<String>> {
        if self.index_forms.is_empty() {
            return Ok(Vec::new());
        }
        let mut forms = HashMap::new();
        for node in self.model.graph("`index_forms`")?.nodes() {
            if let Some(form) = node.index_form() {
                forms.entry(node.name()).or_insert(form.to_string());
            }
        }
        let mut differences = Vec::new();
        for (name, expected) in &self.index_forms {
            let found = forms.get(name.as_str()).map_or("none", String::as_str);
            if found != expected {
                differences.push(format!("node `{name}` has the index form {found}, expected {expected}"));
            }
        }
        Ok(differences)
    }

    fn gradient_differences(&self, gradient: &Trial, options: &Options) -> Result<Vec<String>> {
        let graph = self.model.graph("`grad`")?;
        let wrt: Vec<&str> = gradient.expected.iter().map(|(name, _)| name.as_str()).collect();
        let derived = graph.grad(&wrt)?;
        if self.strict {
            derived.check_strict()?;
        }
        let Some(forward) = self.trials.first() else { return Ok(Vec::new()) };
        let outputs = graph.compile(options)?.run(borrowed(&forward.given))?;
        let mut given_seeds = HashMap::new();
        for (name, seed) in &gradient.given {
            // A seed for no output is an error.
            outputs.get(name)?;
            given_seeds.insert(name.as_str(), seed);
        }

        // The seeds follow the inputs, in the order of the float outputs. One that is left out is zero.
        let seed_inputs = &derived.inputs[graph.inputs.len()..];
        let float_outputs = outputs.iter().filter(|(_, output)| output.dtype().is_float());
        let mut inputs = forward.given.clone();
        for ((name, output), input) in float_outputs.zip(seed_inputs) {
            let seed = match given_seeds.get(name).copied().or(input.default.as_ref()) {
                Some(seed) => seed.clone(),
                None => Tensor::from_scalar(output.dtype(), Scalar::Int(0)).filled_to(output.shape())?,
            };
            inputs.push((derived.name(input.value).to_owned(), seed));
        }
        let gradients = derived.compile(options)?.run(borrowed(&inputs))?;
        // Likewise the gradients follow the outputs.
        let names = derived.outputs().skip(graph.outputs.len()).map(|(name, _)| name);
        Ok(gradient.differences(&gradients, names))
    }
}

impl Trial {
    /// `names` has the output to compare with each expected tensor.
    fn differences<'a>(&self, outputs: &Outputs, names: impl Iterator<Item = &'a str>) -> Vec<String> {
        let mut differences = Vec::new();
        for (name, (_, expected)) in names.zip(&self.expected) {
            match outputs.get(name) {
                Ok(found) => differences.extend(self.tolerance.difference(name, found, expected)),
                Err(error) => differences.push(error.message().to_owned()),
            }
        }
        differences
    }
}

fn borrowed(tensors: &Tensors) -> impl Iterator<Item = (&str, Tensor<'_>)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.borrowed()))
}
