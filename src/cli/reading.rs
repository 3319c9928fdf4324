//! The arguments that name files to read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indexmap::IndexMap;

use crate::format::{Allowance, Format, InputFile};
use crate::lowered::{Model, needs_graph};
use crate::{Graph, Program, Registry, Result, Tensor};

/// The path that an argument stands for, where `-` is standard input.
pub fn input_path(argument: &Path) -> &Path {
    if argument == Path::new("-") { Path::new(InputFile::STANDARD_INPUT) } else { argument }
}

pub fn input_file(argument: &Path, stated: Option<Format>) -> InputFile<'_> {
    InputFile::with_format(input_path(argument), stated)
}

/// Takes one of the `formats`, by its extension.
pub fn format_name(formats: &'static [Format]) -> impl TypedValueParser<Value = Format> {
    let names = PossibleValuesParser::new(formats.iter().map(|format| format.extension()));
    names.try_map(move |name| formats.iter().copied().find(|format| format.extension() == name).ok_or(name))
}

#[derive(Args)]
pub struct GraphFile {
    /// A .json graph or an .onnx model, or - for standard input
    graph: PathBuf,
    /// The graph's format, if its name tells none [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = format_name(Format::OF_GRAPHS))]
    graph_format: Option<Format>,
}

impl GraphFile {
    pub fn path(&self) -> &Path {
        &self.graph
    }

    /// A graph or a lowered program.
    pub fn load(&self, registry: &Registry) -> Result<Model> {
        Model::read(&input_file(&self.graph, self.graph_format), registry)
    }

    pub fn load_graph(&self, registry: &Registry) -> Result<Graph> {
        Graph::read(&input_file(&self.graph, self.graph_format), registry)
    }
}

#[derive(Args)]
pub struct Weights {
    /// A file of tensors that replace the constants of their names
    #[arg(long, value_name = "FILE")]
    weights: Vec<PathBuf>,
    /// The format of each file of tensors whose name tells none, such as a pipe [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = format_name(Format::OF_TENSORS))]
    pub input_format: Option<Format>,
}

impl Weights {
    pub fn are_given(&self) -> bool {
        !self.weights.is_empty()
    }

    /// A later file overrides an earlier one.
    pub fn put_into(&self, mut graph: Graph) -> Result<Graph> {
        for argument in &self.weights {
            graph = graph.with_weights_of(&input_file(argument, self.input_format))?;
        }
        Ok(graph)
    }

    /// Lowering may have folded a constant into others, so a program's cannot be replaced.
    pub fn put_into_model(&self, model: Model) -> Result<Model> {
        match model {
            Model::Graph(graph) => Ok(Model::Graph(Arc::new(self.put_into(Arc::unwrap_or_clone(graph))?))),
            Model::Lowered(_) if self.are_given() => Err(needs_graph("`--weights`")),
            Model::Lowered(_) => Ok(model),
        }
    }
}

/// The tensors that a run is given.
#[derive(Args)]
pub struct Data {
    /// A file of inputs (.json, .npy, .npz, .safetensors or .pb), or the one input NAME from it
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub weights: Weights,
}

impl Data {
    /// Every path that an argument may mean, since any equals sign in it may end a name.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let texts =
            self.inputs.iter().filter(|argument| !argument.exists()).filter_map(|argument| argument.to_str());
        let named = texts.flat_map(|text| text.match_indices('=').map(|(at, _)| Path::new(&text[at + 1..])));
        self.inputs.iter().chain(&self.weights.weights).map(PathBuf::as_path).chain(named)
    }

    /// A later file overrides an earlier one. All of them together keep to the memory limit.
    pub fn load_inputs(&self, program: &Program) -> Result<Vec<(String, Tensor<'static>)>> {
        let mut allowance = Allowance::new(program.allowed_memory());
        let mut inputs: IndexMap<String, Tensor> = IndexMap::new();
        for argument in &self.inputs {
            let InputArgument { name, path } = InputArgument::parse(argument, program.graph());
            let file = input_file(path, self.weights.input_format);
            for (name, tensor) in program.read_inputs(&file, name, &mut allowance)? {
                if let Some(overridden) = inputs.insert(name, tensor) {
                    allowance.give_back(overridden.bytes().len());
                }
            }
        }
        Ok(inputs.into_iter().collect())
    }
}

/// `[NAME=]FILE`
struct InputArgument<'a> {
    name: Option<&'a str>,
    path: &'a Path,
}

impl<'a> InputArgument<'a> {
    /// Both names and paths may hold an equals sign.
    fn parse(argument: &'a Path, graph: &Graph) -> InputArgument<'a> {
        let whole = InputArgument { name: None, path: argument };
        let Some(text) = argument.to_str().filter(|_| !argument.exists()) else { return whole };
        for (at, _) in text.match_indices('=') {
            if graph.has_input(&text[..at]) {
                return InputArgument { name: Some(&text[..at]), path: Path::new(&text[at + 1..]) };
            }
        }
        // The name is wrong, and reading will say so.
        match text.split_once('=') {
            Some((name, path)) if input_path(Path::new(path)).exists() => {
                InputArgument { name: Some(name), path: Path::new(path) }
            }
            _ => whole,
        }
    }
}
