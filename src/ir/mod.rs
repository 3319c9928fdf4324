//! Graphs, their types, and the interface through which ops take part in them.

mod assertion;
mod attribute;
mod body;
mod branch;
mod dim;
mod fragment;
mod graph;
mod op;
mod operator;
mod order;
mod shorthand;
mod site;
mod splice;
mod types;

pub(crate) use assertion::{FreeSizes, check_assertion};
pub use attribute::Attribute;
pub(crate) use attribute::{Datum, non_finite};
pub use body::Body;
pub(crate) use branch::Branch;
pub use dim::Dim;
pub use fragment::{Fragment, MappedOp, Operand};
pub use graph::{Graph, NodeRef};
pub(crate) use graph::{Input, Node, Origin, Value, ValueId};
pub(crate) use op::NamedNode;
pub use op::Op;
pub use operator::IndexForm;
pub(crate) use operator::{Inputs, OpClass, Operator, Streams, no_gradient};
pub(crate) use order::topological_order;
pub use site::Site;
pub(crate) use site::{Sizes, known, normalize_axes, normalize_axis};
pub(crate) use splice::Splice;
pub(crate) use types::Fact;
pub use types::Type;
