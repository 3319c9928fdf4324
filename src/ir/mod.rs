//! Graphs, their types, and the interface through which ops take part in them.

mod assertion;
mod attribute;
mod body;
mod branch;
mod checks;
mod fragment;
mod graph;
mod inputs;
mod node;
mod op;
mod operator;
mod order;
mod recent;
mod setup;
mod site;
mod splice;
mod types;

pub use crate::size::Dim;
pub use assertion::Assumption;
pub(crate) use assertion::{Assertion, check_assertion};
pub use attribute::Attribute;
pub(crate) use attribute::{Datum, non_finite};
pub use body::Body;
pub(crate) use branch::Branch;
pub(crate) use checks::Checks;
pub use fragment::{Fragment, MappedOp, Operand};
#[cfg(feature = "onnx")]
pub(crate) use graph::About;
pub use graph::{Graph, NodeRef};
pub(crate) use graph::{Origin, ValueId};
pub(crate) use inputs::Input;
pub(crate) use node::{CheckedOp, Node};
pub(crate) use op::NamedNode;
pub use op::Op;
pub(crate) use operator::{Inputs, OpClass, Operator, Role, Streams, no_gradient};
pub(crate) use order::topological_order;
pub(crate) use recent::{Outcome, RecentSetups, Signature};
pub use setup::{IndexForm, ScatterSetup};
pub use site::Site;
pub(crate) use site::{known, normalize_axes, normalize_axis};
pub(crate) use splice::Splice;
pub(crate) use types::Fact;
pub use types::Type;
