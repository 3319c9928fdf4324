//! The machinery behind the ops: definitions, the registry, setup, and the builders of graphs.

mod assemble;
mod attributes;
mod builder;
mod custom;
mod definition;
mod inference;
mod reference;
mod registry;
mod setup;

pub(crate) use assemble::Assembler;
#[cfg(test)]
pub(crate) use attributes::AttributeRule;
pub(crate) use attributes::Attributes;
#[cfg(any(test, feature = "onnx"))]
pub(crate) use attributes::Kind;
pub use builder::{GraphBuilder, ValueHandle};
pub use custom::CustomOp;
pub use definition::OpDefinition;
pub use inference::Inference;
pub use registry::register_op;
pub(crate) use setup::resolve;
#[cfg(feature = "onnx")]
pub(crate) use {definition::DTypes, registry::is_built_in};
