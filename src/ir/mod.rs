//! Graphs, their types, and the interface through which ops take part in them.

mod assertion;
mod attribute;
mod body;
mod branch;

mod checks;
mod fragment;
mod graph;
mod inputs;
mod op;
mod operator;
mod order;
mod setup;

mod site;
mod splice;
mod types;

pub use assertion::Assumption;
pub(crate) use assertion::{Assertion, check_assertion};
pub use attribute::Attribute;
pub(crate) use attribute::{Datum, non_finite};
pub use body::Body;
pub(crate) use branch::Branch;

pub use crate::size::Dim;
pub(crate) use checks::Checks;
pub use fragment::{Fragment, MappedOp, Operand};
pub use graph::{Graph, NodeRef};
pub(crate) use graph::{Node, Origin, ValueId};
pub(crate) use inputs::Input;
pub(crate) use op::NamedNode;
pub use op::Op;
pub(crate) use operator::{Inputs, OpClass, Operator, Streams, no_gradient};
pub(crate) use order::topological_order;
pub use setup::{IndexForm, ScatterSetup};
pub use site::Site;
pub(crate) use site::{known, normalize_axes, normalize_axis};
pub(crate) use splice::Splice;
pub(crate) use types::Fact;
pub use types::Type;
