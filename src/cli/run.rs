//! `strew run`

use std::io::Write;
use std::path::PathBuf;

use crate::Graph;

use super::arguments::{Execution, Inputs, ending_in};
use super::outcome::{Outcome, warn};

#[derive(clap::Args)]
pub struct Run {
    /// A .json graph or an .onnx model
    graph: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Write the outputs to a .json, .npz or .safetensors file, or a single one to .npy or .pb [default: print JSON]
    #[arg(short, long, value_name = "FILE", value_parser = ending_in(&["json", "npz", "safetensors", "npy", "pb"]))]
    output: Option<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl Run {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let program = Graph::load(&self.graph)?.compile(&self.execution.options()?)?;
        let outputs = program.run(self.inputs.load(&program)?);
        warn(&program.warnings());
        match &self.output {
            Some(path) => crate::save_tensors(path, outputs?.iter())?,
            None => outputs?.write_json(out)?,
        }
        Ok(())
    }
}
