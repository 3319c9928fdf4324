//! `strew plan`

use std::io::Write;
use std::path::PathBuf;

use crate::Graph;

use super::arguments::{Dims, Execution, Inputs};
use super::outcome::{Outcome, warn};

#[derive(clap::Args)]
pub struct Plan {
    /// A .json graph or an .onnx model
    graph: PathBuf,
    #[command(flatten)]
    dims: Dims,
    #[command(flatten)]
    inputs: Inputs,
    /// Print every tile, as JSON
    #[arg(long)]
    json: bool,
    /// Also draw the cuts and the tiles' memory
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl Plan {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let program = Graph::load(&self.graph)?.compile(&self.execution.options()?)?;
        let plan = program.plan_with_inputs(&self.dims.sizes(), self.inputs.load(&program)?)?;
        warn(&plan.warnings);
        if let Some(path) = &self.svg {
            plan.save_svg(path)?;
        }
        Ok(if self.json { writeln!(out, "{}", plan.to_json()) } else { write!(out, "{plan}") }?)
    }
}
