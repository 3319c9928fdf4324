//! `strew run`

use std::path::{Path, PathBuf};

use super::dims::Dims;
use super::execution::Execution;
use super::outcome::{Outcome, warn};
use super::reading::{Data, GraphFile, format_name};
use super::writing::output_file;
use crate::error::ensure;
use crate::format::{Format, OutputFile, write_tensors};
use crate::lowered::Runnable;
use crate::runtime::Purpose;
use crate::{Outputs, Result, Tensor};

const TRACE_FORMATS: &[Format] = &[Format::Npz, Format::Safetensors, Format::Json];

#[derive(clap::Args)]
pub struct RunCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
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
        let read = self.data.paths().chain([self.graph.path()]);
        refuse_overwriting([Some(&output), trace.as_ref()].into_iter().flatten(), &Vec::from_iter(read))?;
        let model = self.data.weights.put_into_model(self.graph.load(&self.dims.registry())?)?;
        let program = self.execution.compile(model)?;
        let outputs = self.data.load_inputs(program.front()).and_then(|inputs| match &trace {
            Some(file) => self.run_traced(&program, &inputs, file),
            None => program.run(self.dims.call(&program, inputs)?),
        });
        warn(&program.warnings());
        Ok(write_tensors(&output, &Vec::from_iter(outputs?.iter()))?)
    }

    fn run_traced(
        &self,
        program: &Runnable,
        inputs: &[(String, Tensor)],
        file: &OutputFile,
    ) -> Result<Outputs> {
        let borrowed = || inputs.iter().map(|(name, tensor)| (name, tensor.borrowed()));
        let call = || self.dims.call(program, borrowed());
        let (outputs, trace) = match program {
            Runnable::Graph(program) => {
                // A plan would ask for the size that a missing input leaves open, where a run asks for the input.
                program.with_bound(call()?, Purpose::Run, |_, _, _| Ok(()))?;
                program.lower(call()?)?.trace(borrowed())?
            }
            Runnable::Lowered(program) => program.trace(call()?)?,
        };
        write_tensors(file, &Vec::from_iter(trace.iter()))?;
        Ok(outputs)
    }
}

/// The outputs would take the place of all that such a file holds.
fn refuse_overwriting<'f>(written: impl Iterator<Item = &'f OutputFile<'f>>, read: &[&Path]) -> Result<()> {
    for file in written.filter(|file| !file.is_standard_output() && file.path.is_file()) {
        let is_same = |path: &&Path| {
            path.canonicalize().is_ok_and(|path| file.path.canonicalize().is_ok_and(|own| own == path))
        };
        let name = file.path.display();
        ensure!(
            !read.iter().any(is_same),
            Io,
            "`{name}` is read by this run, so the outputs must go to another file"
        );
    }
    Ok(())
}
