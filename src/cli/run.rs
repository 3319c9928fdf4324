//! `strew run`

use std::path::PathBuf;

use super::execution::Execution;
use super::outcome::{Outcome, warn};
use super::reading::{Data, GraphFile, format_name};
use super::writing::output_file;
use crate::format::{Format, OutputFile, write_tensors};
use crate::lowered::Runnable;
use crate::runtime::inputs::{bind, check_complete};
use crate::{Outputs, Result, Tensor};

const TRACE_FORMATS: &[Format] = &[Format::Npz, Format::Safetensors, Format::Json];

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
    /// Also write what each step made, and each tile's part of a scatter, to an .npz, .safetensors or .json file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl RunCommand {
    pub fn execute(self) -> Outcome {
        let output = output_file(self.output.as_deref(), self.output_format, Format::OF_TENSORS)?;
        let trace =
            self.trace.as_deref().map(|path| output_file(Some(path), None, TRACE_FORMATS)).transpose()?;
        let model = self.data.weights.put_into_model(self.graph.load()?)?;
        let program = self.execution.compile(model)?;
        let outputs = self.data.load_inputs(program.front()).and_then(|inputs| match &trace {
            Some(file) => run_traced(&program, inputs, file),
            None => program.run(inputs),
        });
        warn(&program.front().warnings());
        Ok(write_tensors(&output, &Vec::from_iter(outputs?.iter()))?)
    }
}

fn run_traced(
    program: &Runnable,
    inputs: Vec<(String, Tensor<'static>)>,
    file: &OutputFile,
) -> Result<Outputs> {
    let (outputs, trace) = match program {
        Runnable::Graph(program) => {
            // A plan would ask for the size that a missing input leaves open, where a run asks for the input.
            let bound = bind(program.graph(), inputs.clone(), &mut Default::default(), &program.context)?;
            check_complete(program.graph(), &bound)?;
            program.lower_with_inputs(&[], inputs.clone())?.trace(inputs)?
        }
        Runnable::Lowered(program) => program.trace(inputs)?,
    };
    write_tensors(file, &Vec::from_iter(trace.iter()))?;
    Ok(outputs)
}
