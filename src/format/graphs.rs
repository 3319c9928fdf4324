//! Files of graphs, targets and plans.

use std::path::Path;

use super::allowance::Allowance;
use super::input_file::InputFile;
use super::json;
use super::kind::{self, Format};
#[cfg(feature = "onnx")]
use super::onnx::{self, OnnxDialect, OnnxModel};
use super::output_file::OutputFile;
use crate::error::Result;
use crate::ir::Graph;
use crate::opset::Registry;
use crate::tile::{Plan, Target};

impl Graph {
    /// Reads and checks an `.onnx` model, or a graph in JSON under any other name.
    pub fn load(path: impl AsRef<Path>) -> Result<Graph> {
        Registry::new().load_graph(path)
    }

    /// Reads and checks an ONNX model that is in memory. One with external data needs [`Graph::load`].
    #[cfg(feature = "onnx")]
    pub fn from_onnx(bytes: &[u8]) -> Result<Graph> {
        onnx::read_model(bytes, None, &Registry::new())
    }

    /// Writes the graph as `.json`, or as `.onnx` in standard ops. A file is written whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(&OutputFile::new(path.as_ref()))
    }

    /// The graph as an ONNX model. What ONNX cannot say exactly is an `unsupported` error.
    #[cfg(feature = "onnx")]
    pub fn to_onnx(&self, dialect: OnnxDialect) -> Result<OnnxModel> {
        onnx::write_model(self, dialect)
    }

    /// Writes [`Graph::to_svg`] to a file, whole or not at all.
    pub fn save_svg(&self, path: impl AsRef<Path>) -> Result<()> {
        OutputFile::new(path.as_ref()).write(|out| out.write_all(self.to_svg().as_bytes()))
    }

    pub(crate) fn read(file: &InputFile, registry: &Registry) -> Result<Graph> {
        match file.format {
            Some(Format::Onnx) => read_onnx(file, registry).map_err(|error| error.in_file(file.path)),
            _ => file.read_json(|json| json::read_graph(json, registry)),
        }
    }

    pub(crate) fn write(&self, file: &OutputFile) -> Result<()> {
        match file.format {
            Some(Format::Json) => file.write(|out| json::write_graph(out, self)),
            #[cfg(feature = "onnx")]
            Some(Format::Onnx) => self.write_onnx(file, OnnxDialect::Standard).map(drop),
            _ => Err(kind::unusable(file.path, "a graph", Format::OF_GRAPHS)),
        }
    }

    /// Returns the model's warnings.
    #[cfg(feature = "onnx")]
    pub(crate) fn write_onnx(&self, file: &OutputFile, dialect: OnnxDialect) -> Result<Vec<String>> {
        let model = self.to_onnx(dialect)?;
        file.write(|out| out.write_all(&model.bytes))?;
        Ok(model.warnings)
    }
}

impl Registry {
    /// [`Graph::load`], where nodes may also have this registry's ops.
    pub fn load_graph(&self, path: impl AsRef<Path>) -> Result<Graph> {
        Graph::read(&InputFile::new(path.as_ref()), self)
    }
}

#[cfg(feature = "onnx")]
impl OnnxModel {
    /// Writes the model to a file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        OutputFile::new(path.as_ref()).write(|out| out.write_all(&self.bytes))
    }
}

#[cfg(feature = "onnx")]
fn read_onnx(file: &InputFile, registry: &Registry) -> Result<Graph> {
    let bytes = file.bytes(&mut Allowance::of_the_machine())?;
    onnx::read_model(&bytes, Some(file.path), registry)
}

#[cfg(not(feature = "onnx"))]
fn read_onnx(file: &InputFile, _: &Registry) -> Result<Graph> {
    Err(kind::unusable(file.path, "a graph", Format::OF_GRAPHS))
}

impl InputFile<'_> {
    /// Hands the file's JSON to `interpret`, whose faults get the file's name and their place in it.
    pub fn read_json<T>(&self, interpret: impl FnOnce(json::Json) -> Result<T>) -> Result<T> {
        let value = self.with_text(&mut Allowance::of_the_machine(), |text, _| json::read(text, interpret));
        value.map_err(|error| error.in_file(self.path))
    }
}

impl Target {
    /// Reads an IPU from a JSON file that follows `schemas/target.json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Target> {
        InputFile::new(path.as_ref()).read_json(json::read_target)
    }
}

impl Plan {
    /// Writes [`Plan::to_svg`] to a file, whole or not at all.
    pub fn save_svg(&self, path: impl AsRef<Path>) -> Result<()> {
        OutputFile::new(path.as_ref()).write(|out| out.write_all(self.to_svg().as_bytes()))
    }
}
