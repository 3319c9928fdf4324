//! A graph or a lowered program, where either will do.

use std::sync::Arc;

use super::listing::Listing;
use super::program::LoweredProgram;
use crate::error::{Error, Result, fault};
use crate::ir::{Graph, Type};
use crate::runtime::{Call, Options, Outputs, Program};

/// What a file that can be run holds.
#[derive(Clone, Debug)]
pub(crate) enum Model {
    Graph(Arc<Graph>),
    Lowered(Box<Listing>),
}

/// The same, ready to run.
pub(crate) enum Runnable {
    Graph(Box<Program>),
    Lowered(Box<LoweredProgram>),
}

impl Model {
    /// `what` needs a graph, and cannot take a program.
    pub fn graph(&self, what: &str) -> Result<&Graph> {
        match self {
            Model::Graph(graph) => Ok(graph),
            Model::Lowered(_) => Err(needs_graph(what)),
        }
    }

    /// The type of a value or an output.
    pub fn type_of(&self, name: &str) -> Option<&Type> {
        match self {
            Model::Graph(graph) => graph.names.get(name).map(|&value| graph.ty(value)),
            Model::Lowered(listing) => match listing.outputs.get(name) {
                Some(output) => Some(&output.ty),
                None => listing.values.type_of(name),
            },
        }
    }

    /// A graph whose inputs are this one's inputs and outputs. By it, a bare array in a file gets its dtype.
    pub fn signature(&self) -> Result<Graph> {
        let types: Vec<(&str, &Type)> = match self {
            Model::Graph(graph) => graph.inputs().chain(graph.outputs()).collect(),
            Model::Lowered(listing) => {
                let outputs = listing.outputs.iter().map(|(name, output)| (name.as_str(), &output.ty));
                listing.signature.inputs().chain(outputs).collect()
            }
        };
        let mut signature = Graph::default();
        for (name, ty) in types {
            if !signature.names.contains_key(name) {
                signature.push_input(name, ty.clone(), None)?;
            }
        }
        Ok(signature)
    }

    pub fn compile(&self, options: &Options) -> Result<Runnable> {
        match self {
            Model::Graph(graph) => Ok(Runnable::Graph(Box::new(Program::new(graph.clone(), options)?))),
            Model::Lowered(listing) => {
                Ok(Runnable::Lowered(Box::new(LoweredProgram::new((**listing).clone(), options)?)))
            }
        }
    }
}

pub(crate) fn needs_graph(what: &str) -> Error {
    let error = fault!(Unsupported, "{what} needs a graph, but this is a lowered program");
    error.with_help("give it the graph that the program was lowered from")
}

impl Runnable {
    pub fn run<'a>(&self, inputs: impl Into<Call<'a>>) -> Result<Outputs> {
        match self {
            Runnable::Graph(program) => program.run(inputs),
            Runnable::Lowered(program) => program.run(inputs),
        }
    }

    #[cfg(feature = "cli")]
    pub fn warnings(&self) -> Vec<String> {
        match self {
            Runnable::Graph(program) => program.warnings(),
            Runnable::Lowered(program) => program.warnings(),
        }
    }

    /// The program that reads and binds the inputs.
    #[cfg(feature = "cli")]
    pub fn front(&self) -> &Program {
        match self {
            Runnable::Graph(program) => program,
            Runnable::Lowered(program) => &program.signature,
        }
    }
}
