//! Graphs and tensors in files.

mod files;
pub(crate) mod json;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
#[cfg(feature = "safetensors")]
mod safetensors;
mod tensors;

use std::io::Write;
use std::path::Path;

pub(crate) use files::{extension, read_text};
pub use tensors::{load_tensors, save_tensors};

use crate::error::{Error, Result, fault};
use crate::ir::Graph;
use crate::tile::{Plan, Target};

impl Graph {
    /// Reads and checks an `.onnx` model, or a graph in JSON under any other name.
    pub fn load(path: impl AsRef<Path>) -> Result<Graph> {
        let path = path.as_ref();
        let graph = match extension(path).as_str() {
            #[cfg(feature = "onnx")]
            "onnx" => onnx::read_model(&files::read_bytes(path)?, Some(path)),
            #[cfg(not(feature = "onnx"))]
            "onnx" => Err(unknown_format(path, "")),
            _ => Graph::from_json(&read_text(path)?),
        };
        graph.map_err(|error| error.in_file(path))
    }

    /// Reads and checks an ONNX model that is in memory. One with external data needs [`Graph::load`].
    #[cfg(feature = "onnx")]
    pub fn from_onnx(bytes: &[u8]) -> Result<Graph> {
        onnx::read_model(bytes, None)
    }

    /// Writes the graph as `.json`, or as `.onnx` in standard ops. A file is written whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match extension(path).as_str() {
            "json" => files::write_whole(path, |file| file.write_all(self.to_json().as_bytes())),
            #[cfg(feature = "onnx")]
            "onnx" => self.save_onnx(path, onnx::OnnxDialect::Standard),
            _ => Err(unknown_format(path, "a graph: it must end in .json or .onnx")),
        }
    }

    /// Writes the graph as an ONNX model of opset 18.
    #[cfg(feature = "onnx")]
    pub fn save_onnx(&self, path: impl AsRef<Path>, dialect: onnx::OnnxDialect) -> Result<()> {
        let bytes = onnx::write_model(self, dialect)?;
        files::write_whole(path.as_ref(), |file| file.write_all(&bytes))
    }
}

impl Target {
    /// Reads an IPU from a JSON file that follows `schemas/target.json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Target> {
        let path = path.as_ref();
        json::read(&read_text(path)?, json::read_target).map_err(|error| error.in_file(path))
    }
}

impl Plan {
    /// Writes [`Plan::to_svg`] to a file, whole or not at all.
    pub fn save_svg(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_whole(path.as_ref(), |file| file.write_all(self.to_svg().as_bytes()))
    }
}

fn unknown_format(path: &Path, known: &str) -> Error {
    let feature = match extension(path).as_str() {
        "onnx" | "pb" if cfg!(not(feature = "onnx")) => "onnx",
        "npy" | "npz" if cfg!(not(feature = "npy")) => "npy",
        "safetensors" if cfg!(not(feature = "safetensors")) => "safetensors",
        _ => {
            return fault!(Unsupported, "the name `{}` tells no format for {known}", path.display());
        }
    };
    fault!(Unsupported, "`{}` needs strew's cargo feature `{feature}`", path.display())
}
