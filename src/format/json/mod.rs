//! Graphs, tensors and targets in JSON.

mod document;
mod graph;
mod lines;
mod migrate;
mod program;
#[cfg(test)]
mod schema;
mod target;
mod tensor;
mod value;
mod write;

pub(crate) use document::read;
pub(crate) use graph::{read_graph, read_types};
pub(super) use lines::to_string;
pub(crate) use program::is_program;
pub(super) use program::{read_program, write_program};
pub(super) use target::read_target;
pub(super) use tensor::JsonTensors;
pub(crate) use tensor::read_tensor;
pub(crate) use value::{Json, Kind, Object};
#[cfg(feature = "cli")]
pub(crate) use write::graph_to_value;
pub(super) use write::{write_graph, write_tensors};
