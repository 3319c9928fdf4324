//! Gives the nodes of an older graph file the meaning that they had.

use crate::ir::{Attribute, Branch, Datum, NamedNode};
use crate::opset::BuiltIn;
use crate::program::{Reduction, Ties};

/// In version 1, the default of `ties` was `all` for ScatterReduce and its grad op.
pub(super) fn from_version_1(mut node: NamedNode) -> NamedNode {
    for attribute in node.op.attributes.values_mut() {
        if let Datum::Branch(branch) = &attribute.0 {
            let nodes = branch.nodes.iter().cloned().map(from_version_1).collect();
            *attribute =
                Branch { nodes, inputs: branch.inputs.clone(), outputs: branch.outputs.clone() }.into();
        }
    }
    let has_changed =
        [BuiltIn::ScatterReduce, BuiltIn::ScatterReduceGrad].iter().any(|op| op.name() == node.op.name());
    let reduction =
        node.op.attribute("reduction").and_then(Attribute::as_str).and_then(|name| name.parse().ok());
    if has_changed
        && matches!(reduction, Some(Reduction::Max | Reduction::Min))
        && node.op.attribute("ties").is_none()
    {
        node.op = node.op.with("ties", Ties::All.name());
    }
    node
}
