//! ONNX models and tensors.

mod external;
mod proto;
mod read;
mod standard;
mod standard_indexed;
mod tensor;
mod upgrade;
mod write;

pub(super) use read::read_model;
pub(super) use tensor::{read_tensor_file, write_tensor_file};
pub use write::OnnxDialect;
pub(super) use write::write_model;

const GRAPHCORE_DOMAIN: &str = "ai.graphcore";
/// PopART's name for `available_memory_proportion`.
const GRAPHCORE_MEMORY: &str = "__available_memory";

fn is_standard(op: &str) -> bool {
    crate::opset::is_built_in(op) == Some(true)
        && crate::opset::OpDefinition::find(op).is_ok_and(|op| !op.own)
}
