//! `strew lower`

use std::path::PathBuf;

use super::dims::Dims;
use super::execution::Execution;
use super::outcome::{Outcome, warn};
use super::reading::{Data, GraphFile};
use super::writing::output_file;
use crate::format::Format;

#[derive(clap::Args)]
pub struct LowerCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    #[command(flatten)]
    data: Data,
    /// Write a .json file [default: print it]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl LowerCommand {
    pub fn execute(self) -> Outcome {
        let output = output_file(self.output.as_deref(), None, &[Format::Json])?;
        let graph = self.data.weights.put_into(self.graph.load_graph(&self.dims.registry())?)?;
        let program = graph.compile(&self.execution.options()?)?;
        let inputs = self.data.load_inputs(&program);
        let lowered =
            inputs.and_then(|inputs| program.lower(crate::Call::from(inputs).sizes(&self.dims.sizes())));
        warn(&program.warnings());
        Ok(lowered?.save(output.path)?)
    }
}
