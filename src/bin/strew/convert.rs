//! `strew convert`

use std::path::PathBuf;

use strew::Graph;

use crate::Outcome;
use crate::arguments::{Dialect, ending_in, has_extension};

#[derive(clap::Args)]
pub struct Convert {
    /// A graph (.json or .onnx), or tensors (.json, .npy, .npz, .safetensors or .pb)
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, whose name tells the format
    #[arg(value_name = "OUT", value_parser = ending_in(&["json", "onnx", "npy", "npz", "safetensors", "pb"]))]
    output: PathBuf,
    #[command(flatten)]
    dialect: Dialect,
}

impl Convert {
    pub fn execute(self) -> Outcome {
        let files = [&self.input, &self.output];
        let only_graphs = files.iter().any(|file| has_extension(file, "onnx"));
        let either = files.iter().all(|file| has_extension(file, "json"));
        if !only_graphs {
            match strew::load_tensors(&self.input) {
                Ok(tensors) => {
                    return Ok(strew::save_tensors(
                        &self.output,
                        tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)),
                    )?);
                }
                Err(error) if !either => return Err(error.into()),
                // A graph has a list of outputs, which is no tensor. Any other fault is the tensors' own.
                Err(error) if !error.faults().any(|fault| fault.json_path() == "$.outputs") => {
                    return Err(error.into());
                }
                Err(_) => {}
            }
        }
        Ok(self.dialect.save(&Graph::load(&self.input)?, &self.output)?)
    }
}
