//! ONNX models and tensors.

mod external;
mod history;
mod proto;
mod read;
mod tensor;
mod write;

pub(super) use read::read_model;
pub(super) use tensor::{read_tensor_file, write_tensor_file};
pub(super) use write::write_model;
pub use write::{OnnxDialect, OnnxModel};
