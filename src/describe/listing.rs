//! A graph as text.

use std::fmt;

use crate::error::printable;
use crate::ir::{Graph, NodeRef, Op};

/// One line for each input, constant and node, with attributes and types, and one for the outputs.
///
/// ```
/// let listing = strew::Graph::load("examples/neighbours/graph.json")?.to_string();
/// assert!(listing.contains("nodes: f32[4, 2] = ScatterReduce(messages, targets, axis=0, axis_size=4"));
/// # Ok::<(), strew::Error>(())
/// ```
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut print = |line: String| writeln!(f, "{}", printable(&line));
        for (name, ty) in self.inputs() {
            print(format!("input {name}: {ty}"))?;
        }
        for (value, _) in self.constants() {
            print(format!("constant {}: {}", self.name(value), self.ty(value)))?;
        }
        for node in self.nodes() {
            let inputs = node.inputs().into_iter().map(|name| name.unwrap_or("_").to_owned());
            let arguments: Vec<String> = inputs.chain(attributes(node.op())).collect();
            print(format!(
                "{} = {}({})",
                typed_outputs(node).join(", "),
                node.op().name(),
                arguments.join(", ")
            ))?;
        }
        let outputs: Vec<&str> = self.outputs().map(|(name, _)| name).collect();
        print(format!("return {}", outputs.join(", ")))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Each as `name=value`.
pub(super) fn attributes(op: &Op) -> impl Iterator<Item = String> {
    op.attributes().map(|(name, value)| match value.as_tensor() {
        Some(tensor) if tensor.len() == 1 => format!("{name}={}", tensor.get(0)),
        _ => format!("{name}={}", value.to_string().replace('`', "")),
    })
}

pub(super) fn typed_outputs(NodeRef { graph, node }: NodeRef) -> Vec<String> {
    node.wanted_outputs().map(|value| format!("{}: {}", graph.name(value), graph.ty(value))).collect()
}
