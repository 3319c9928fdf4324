//! The arguments that name files to write.

use std::path::{Path, PathBuf};

use clap::Args;

use super::outcome::Stop;
use super::reading::format_name;
use crate::format::{Format, OutputFile};
use crate::{Graph, OnnxDialect, Result};

/// The path that an argument stands for, where `-`, or no argument, is standard output.
pub fn output_path(argument: Option<&Path>) -> &Path {
    match argument {
        Some(path) if path != Path::new("-") => path,
        _ => Path::new(OutputFile::STANDARD_OUTPUT),
    }
}

/// Refuses a name that tells none of the `usable` formats, before any work is done for it.
pub fn output_file<'a>(
    argument: Option<&'a Path>,
    stated: Option<Format>,
    usable: &[Format],
) -> Result<OutputFile<'a>, Stop> {
    let file = OutputFile::with_format(output_path(argument), stated);
    if file.format.is_some_and(|format| usable.contains(&format)) {
        return Ok(file);
    }
    let name = file.path.display();
    Err(Stop::WrongCall(format!("the output `{name}` must end in {}", Format::either(usable))))
}

#[derive(Args)]
pub struct Dialect {
    /// Write ONNX for PopART: opset 11, with ScatterReduce in the domain ai.graphcore
    #[arg(long)]
    graphcore: bool,
}

impl Dialect {
    pub fn save(&self, graph: &Graph, file: &OutputFile) -> Result<()> {
        if file.format != Some(Format::Onnx) {
            return graph.write(file);
        }
        let dialect = if self.graphcore { OnnxDialect::Graphcore } else { OnnxDialect::Standard };
        super::outcome::warn(&graph.write_onnx(file, dialect)?);
        Ok(())
    }
}

/// Where a graph goes.
#[derive(Args)]
pub struct GraphOutput {
    /// Write a .json or .onnx file [default: print JSON]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The output's format, if its name tells none [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = format_name(Format::OF_GRAPHS))]
    output_format: Option<Format>,
    #[command(flatten)]
    pub dialect: Dialect,
}

impl GraphOutput {
    pub fn file(&self) -> Result<OutputFile<'_>, Stop> {
        output_file(self.output.as_deref(), self.output_format, Format::OF_GRAPHS)
    }
}
