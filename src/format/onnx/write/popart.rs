//! ScatterReduce as the op of PopART's domain.

use super::node::Message;
use crate::error::Result;
use crate::format::onnx::history::{GRAPHCORE_DOMAIN, GRAPHCORE_MEMORY};
use crate::ir::{Graph, Node, Op};
use crate::opset::{Attributes, BuiltIn};

/// An `unsupported` error if PopART would refuse the node, or would ignore an attribute that matters.
pub(super) fn message(graph: &mut Graph, node: &Node) -> Result<Message> {
    let op = explicit(graph, node)?;
    let (checked, facts) =
        graph.set_up(node.name.clone(), &op, None, node.inputs.clone(), node.wanted.clone())?;
    checked.operator.check_strict(&graph.site_with(&checked, &facts))?;

    let mut message = Message::new(BuiltIn::ScatterReduce, node.inputs.clone(), node.outputs[..1].to_vec());
    message.domain = GRAPHCORE_DOMAIN;
    message.attributes = op.attributes;
    message.attributes.shift_remove("ties");
    if let Some(share) = message.attributes.shift_remove("available_memory_proportion") {
        message.attributes.insert(GRAPHCORE_MEMORY.to_owned(), share);
    }
    Ok(message)
}

/// The op with its attributes in their first spellings, without those that have their defaults, and with the
/// `axis_size` that PopART needs even beside initial values.
fn explicit(graph: &Graph, node: &Node) -> Result<Op> {
    let definition = BuiltIn::ScatterReduce.definition();
    let given = Attributes::check(&node.op, definition)?;
    let defaults = Attributes::check(&BuiltIn::ScatterReduce.into(), definition)?;
    let mut op = Op::from(BuiltIn::ScatterReduce);
    for (name, value) in &given.0 {
        // PopART has one rule for ties. A node that does not name one takes it, and one that names another is refused.
        let is_named_rule = name == "ties" && node.op.attribute(name).is_some();
        if defaults.get(name) != Some(value)
            || is_named_rule
            || ["axis", "reduction"].contains(&name.as_str())
        {
            op = op.with(name, value.clone());
        }
    }
    let site = graph.site(node);
    let size = &site.outputs[0].ty.shape[site.axis(given.required("axis")?, 0)?];
    Ok(match size.size() {
        Some(size @ 1..) => op.with("axis_size", size),
        _ => op,
    })
}
