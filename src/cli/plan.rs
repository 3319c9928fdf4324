//! `strew plan`

use std::io::Write;
use std::path::PathBuf;

use super::dims::Dims;
use super::execution::Execution;
use super::outcome::{Outcome, warn};
use super::reading::{Data, GraphFile};
use super::writing::output_path;
use crate::format::OutputFile;
use crate::lowered::Runnable;

#[derive(clap::Args)]
pub struct PlanCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    #[command(flatten)]
    data: Data,
    /// Print every tile, as JSON
    #[arg(long)]
    json: bool,
    /// Also draw the steps, their cuts and the tiles' memory; with -, print the picture instead of the summary
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl PlanCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let model = self.data.weights.put_into_model(self.graph.load(&self.dims.registry())?)?;
        let program = self.execution.compile(model)?;
        let inputs = self.data.load_inputs(program.front())?;
        let call = self.dims.call(&program, inputs)?;
        let plan = match &program {
            Runnable::Graph(program) => program.plan(call)?,
            Runnable::Lowered(program) => program.plan(call)?,
        };
        warn(&plan.warnings);
        let picture = self.svg.as_deref().map(|argument| output_path(Some(argument)));
        if let Some(path) = picture {
            plan.save_svg(path)?;
        }
        let has_printed_picture = picture.is_some_and(|path| OutputFile::new(path).is_standard_output());
        if self.json {
            writeln!(out, "{}", plan.to_json())?;
        } else if !has_printed_picture {
            write!(out, "{plan}")?;
        }
        Ok(())
    }
}
