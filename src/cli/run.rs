//! `strew run`

use std::path::PathBuf;

use super::execution::Execution;
use super::outcome::{Outcome, warn};
use super::reading::{Data, GraphFile, format_name};
use super::writing::output_file;
use crate::format::{Format, write_tensors};

#[derive(clap::Args)]
pub struct RunCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    data: Data,
    /// Write the outputs to a .json, .npz or .safetensors file, or a single one to .npy or .pb [default: print JSON]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The output's format, if its name tells none [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = format_name(Format::OF_TENSORS))]
    output_format: Option<Format>,
    #[command(flatten)]
    execution: Execution,
}

impl RunCommand {
    pub fn execute(self) -> Outcome {
        let output = output_file(self.output.as_deref(), self.output_format, Format::OF_TENSORS)?;
        let graph = self.data.weights.put_into(self.graph.load()?)?;
        let program = graph.compile(&self.execution.options()?)?;
        drop(graph);
        let outputs = self.data.load_inputs(&program).and_then(|inputs| program.run(inputs));
        warn(&program.warnings());
        Ok(write_tensors(&output, &Vec::from_iter(outputs?.iter()))?)
    }
}
