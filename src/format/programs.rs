//! Files of lowered programs, and files that may hold either a graph or a program.

use std::path::Path;
use std::sync::Arc;

use super::input_file::InputFile;
use super::json::{self, Json};
use super::kind::{self, Format};
use super::output_file::OutputFile;
use crate::error::Result;
use crate::ir::Graph;
use crate::lowered::{LoweredProgram, Model};
use crate::opset::Registry;
use crate::runtime::Options;
use crate::tensor::Tensor;

impl Registry {
    /// [`LoweredProgram::from_json`], where unplanned steps may also have this registry's ops.
    pub fn program_from_json(&self, text: &str) -> Result<LoweredProgram> {
        let listing = json::read(text, |json| json::read_program(json, self))?;
        LoweredProgram::new(listing, &Options::default())
    }
}

impl LoweredProgram {
    /// Reads and verifies a program, which runs with the default options. The error holds every independent fault.
    pub fn from_json(text: &str) -> Result<LoweredProgram> {
        Registry::new().program_from_json(text)
    }

    /// As [`LoweredProgram::from_json`], from a file.
    pub fn load(path: impl AsRef<Path>) -> Result<LoweredProgram> {
        let listing =
            InputFile::new(path.as_ref()).read_json(|json| json::read_program(json, &Registry::new()))?;
        LoweredProgram::new(listing, &Options::default())
    }

    /// The program as JSON that follows `schemas/program.json`, with a line for each step.
    pub fn to_json(&self) -> String {
        json::to_string(|out| json::write_program(out, self.listing()))
    }

    /// Writes [`LoweredProgram::to_json`] to a `.json` file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let file = OutputFile::new(path.as_ref());
        match file.format {
            Some(Format::Json) => file.write(|out| json::write_program(out, self.listing())),
            _ => Err(kind::unusable(file.path, "a program", &[Format::Json])),
        }
    }

    /// As [`Program::load_inputs`](crate::Program::load_inputs).
    pub fn load_inputs(
        &self,
        path: impl AsRef<Path>,
        name: Option<&str>,
    ) -> Result<Vec<(String, Tensor<'static>)>> {
        self.signature.load_inputs(path, name)
    }
}

impl Model {
    pub fn read(file: &InputFile, registry: &Registry) -> Result<Model> {
        match file.format {
            Some(Format::Onnx) => Ok(Model::Graph(Arc::new(Graph::read(file, registry)?))),
            _ => file.read_json(|json| Model::from_json(json, registry)),
        }
    }

    pub fn from_json(json: Json, registry: &Registry) -> Result<Model> {
        if json::is_program(json) {
            Ok(Model::Lowered(Box::new(json::read_program(json, registry)?)))
        } else {
            Ok(Model::Graph(Arc::new(json::read_graph(json, registry)?)))
        }
    }
}
