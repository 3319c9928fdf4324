//! `strew convert`

use std::path::PathBuf;

use super::outcome::{Outcome, Stop};
use super::reading::{Weights, format_name, input_file};
use super::writing::{Dialect, output_file};
use crate::format::json::{self, Json, Kind};
use crate::format::{Format, InputFile, read_all, read_all_from_json, write_tensors};
use crate::{Graph, Registry, Result, Tensor};

#[derive(clap::Args)]
pub struct ConvertCommand {
    /// A graph (.json or .onnx), or tensors (.json, .npy, .npz, .safetensors or .pb), or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, whose name tells the format, or - for standard output
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The graph's format, if IN's name tells none [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = format_name(Format::OF_GRAPHS))]
    graph_format: Option<Format>,
    #[command(flatten)]
    weights: Weights,
    /// The output's format, if its name tells none [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = format_name(Format::ALL))]
    output_format: Option<Format>,
    #[command(flatten)]
    dialect: Dialect,
}

enum Content {
    Graph(Box<Graph>),
    Tensors(Vec<(String, Tensor<'static>)>),
}

impl ConvertCommand {
    pub fn execute(self) -> Outcome {
        let output = output_file(Some(&self.output), self.output_format, Format::ALL)?;
        let input = input_file(&self.input, self.graph_format.or(self.weights.input_format));
        match read(&input, output.format == Some(Format::Onnx))? {
            Content::Graph(graph) => self.dialect.save(&self.weights.put_into(*graph)?, &output)?,
            Content::Tensors(_) if self.weights.are_given() => {
                let input = input.path.display();
                return Err(Stop::WrongCall(format!(
                    "`--weights` needs a graph, but `{input}` holds tensors"
                )));
            }
            Content::Tensors(tensors) => {
                let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
                write_tensors(&output, &tensors)?;
            }
        }
        Ok(())
    }
}

fn read(file: &InputFile, needs_graph: bool) -> Result<Content> {
    match file.format {
        Some(Format::Onnx) => Ok(Content::Graph(Box::new(Graph::read(file, &Registry::new())?))),
        Some(Format::Json) => file.read_json(|json| {
            if needs_graph || json::is_program(json) || is_graph(json)? {
                Ok(Content::Graph(Box::new(json::read_graph(json, &Registry::new())?)))
            } else {
                Ok(Content::Tensors(read_all_from_json(json, &file.stem())?))
            }
        }),
        _ => Ok(Content::Tensors(read_all(file, &Graph::default())?)),
    }
}

/// A graph has a list of outputs, and a list alone is no tensor.
fn is_graph(json: Json) -> Result<bool> {
    if json.kind() != Kind::Object {
        return Ok(false);
    }
    Ok(json.object()?.get("outputs").is_some_and(|outputs| outputs.kind() == Kind::List))
}
