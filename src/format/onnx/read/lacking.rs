//! The ops of a model that strew lacks, which one error lists.

use indexmap::IndexMap;

use super::sequences::SequenceOp;
use super::unpack::Node;
use super::upgrade;
use crate::error::{Error, fault};
use crate::opset::BuiltIn;

#[derive(Default)]
pub(super) struct Lacking(IndexMap<String, Uses>);

struct Uses {
    count: usize,
    first_node: String,
}

impl Lacking {
    /// Returns whether strew lacks the node's op.
    pub fn note(&mut self, node: &Node) -> bool {
        let is_control = node.is("If") || node.is("Loop") || SequenceOp::of(node).is_some();
        if is_control || node.custom_op().is_some() || upgrade::built_in(node).is_some() {
            return false;
        }
        let op = node.op_type;
        let name = match BuiltIn::named(op) {
            _ if !node.domain.is_empty() => format!("{}.{op}", node.domain),
            Some(known) if node.opset < upgrade::oldest_opset(known) => {
                format!("{op} of opset {}", node.opset)
            }
            _ => op.to_owned(),
        };
        self.0.entry(name).or_insert_with(|| Uses { count: 0, first_node: node.name.clone() }).count += 1;
        true
    }

    /// Returns whether strew lacks an op anywhere inside the node.
    pub fn note_inside(&mut self, node: &Node) -> bool {
        let mut lacks_any = false;
        for inner in node.nested_blocks().into_iter().flat_map(|block| &block.nodes) {
            lacks_any |= self.note(inner);
        }
        lacks_any
    }

    pub fn into_error(self) -> Option<Error> {
        let describe = |(op, uses): (&String, &Uses)| {
            format!("{op} ({} in all, first at `{}`)", uses.count, uses.first_node)
        };
        let ops: Vec<String> = self.0.iter().map(describe).collect();
        let error = fault!(Unsupported, "the model has ops that strew lacks: {}", ops.join(", "));
        (!ops.is_empty()).then(|| error.with_help("`strew ops` lists those that it has"))
    }
}
