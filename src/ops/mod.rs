//! The ops: for each family its attributes, inference, gradient and lowering, side by side.

mod assemble;
mod attributes;
mod builder;
pub(crate) mod combinator;
mod custom;
mod definition;
pub(crate) mod elementwise;
pub(crate) mod generate;
pub(crate) mod indexed;
mod inference;
pub(crate) mod layout;
mod matmul;
pub(crate) mod reduce;
mod reference;
mod registry;
mod select;
mod setup;
mod softmax;

pub(crate) use assemble::Assembler;
#[cfg(test)]
pub(crate) use attributes::AttributeRule;
pub(crate) use attributes::Attributes;
#[cfg(any(test, feature = "onnx"))]
pub(crate) use attributes::Kind;
pub use builder::{GraphBuilder, ValueHandle};
pub use custom::CustomOp;
pub use definition::OpDefinition;
pub use indexed::{Ties, builder::ScatterReduce};
pub use inference::Inference;
pub use registry::register_op;
pub(crate) use setup::resolve;
#[cfg(feature = "onnx")]
pub(crate) use {definition::DTypes, registry::is_built_in};
