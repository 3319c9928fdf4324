//! Graphs and tensors in files.

mod allowance;
mod contents;
mod draft;
mod graphs;
mod input_file;
mod inputs;
pub(crate) mod json;
mod kind;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
mod npz;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
mod output_file;
#[cfg(feature = "onnx")]
mod pb;
mod programs;
#[cfg(feature = "safetensors")]
mod safetensors;
mod tensors;

#[cfg(feature = "cli")]
pub(crate) use allowance::Allowance;
pub(crate) use input_file::InputFile;
pub(crate) use kind::Format;
#[cfg(feature = "cli")]
pub(crate) use output_file::OutputFile;
pub(crate) use tensors::read_all;
pub use tensors::{load_tensors, save_tensors};
#[cfg(feature = "cli")]
pub(crate) use tensors::{read_all_from_json, write_tensors};
