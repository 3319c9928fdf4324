//! The machinery behind the ops: definitions, the registry, setup, and the builders of graphs.

mod assemble;
mod attributes;
mod builder;
mod built_in;
mod custom;
mod definition;
mod formula;
mod inference;
mod inline;
mod reference;
mod registry;
mod setup;
mod synonyms;
mod wire;

pub(crate) use assemble::Assembler;
#[cfg(test)]
pub(crate) use attributes::AttributeRule;
pub(crate) use attributes::Attributes;
pub(crate) use attributes::Kind;
pub use builder::{GraphBuilder, ValueHandle};
pub(crate) use built_in::BuiltIn;
pub use custom::CustomOp;
#[cfg(feature = "onnx")]
pub(crate) use definition::DTypes;
pub use definition::OpDefinition;
pub(crate) use formula::{Derived, RustFormula, infer_results};
pub use inference::{Argument, Arguments, Inference};
pub(crate) use registry::Constructor;
#[cfg(feature = "cli")]
pub(crate) use registry::OfferedSizes;
pub use registry::{Registry, register_op};
pub(crate) use setup::resolve;
pub(crate) use wire::{Wire, Wires};
