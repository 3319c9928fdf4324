//! `strew convert`

use std::path::PathBuf;

use crate::Graph;

use super::arguments::{Dialect, ending_in, has_extension};
use super::outcome::Outcome;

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
        if !has_extension(&self.input, "onnx") {
            match crate::load_tensors(&self.input) {
                Ok(tensors) => {
                    let tensors = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor));
                    return Ok(crate::save_tensors(&self.output, tensors)?);
                }
                // A graph has a list of outputs, which is no tensor.
                Err(error) if error.faults().any(|fault| fault.json_path() == "$.outputs") => {}
                Err(_) if has_extension(&self.output, "onnx") && has_extension(&self.input, "json") => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.dialect.save(&Graph::load(&self.input)?, &self.output)?)
    }
}
