//! A node that the opset has, as a message.

use indexmap::IndexMap;

use super::kernels::{Opset, unwritable};
use crate::error::Result;
use crate::format::onnx::history::former_attributes;
use crate::format::onnx::proto;
use crate::format::onnx::tensor::write_tensor;
use crate::ir::{Attribute, Datum, Dim, Graph, Node, Site, ValueId};
use crate::ops::indexed::OnnxScatter;
use crate::opset::{Attributes, BuiltIn, Kind};
use crate::program::Reduction;
use crate::tensor::{DType, Scalar};

/// What strew adds to ONNX's ops. A node is written as it is only where they change no result.
const OWN_ATTRIBUTES: [&str; 4] = ["include_initial", "out_of_range", "ties", "negative_indices"];

/// Whether a node of one of ONNX's ops uses nothing that strew or a later opset has added to it.
pub(super) fn is_plain(op: BuiltIn, node: &Node, site: &Site, opset: Opset) -> bool {
    if let Some(OnnxScatter { rule, .. }) = node.operator_as() {
        let dtype = site.dtype(0);
        let reduces =
            matches!(rule.reduction, Reduction::Sum | Reduction::Mul | Reduction::Max | Reduction::Min);
        let in_own_dtype = dtype == dtype.accumulator() && dtype != DType::Bool;
        return rule.include_initial
            && !rule.skips
            && (rule.reduction == Reduction::None || (reduces && in_own_dtype));
    }
    match op {
        BuiltIn::Gemm => site.rank(0) == 2,
        BuiltIn::Softmax | BuiltIn::LogSoftmax if opset == Opset::Eleven => {
            let axis = node.op.attribute("axis").and_then(Attribute::as_i64);
            axis.is_none_or(|axis| axis == -1 || axis + 1 == site.rank(0) as i64)
        }
        _ => true,
    }
}

pub(super) struct Message {
    pub op: BuiltIn,
    pub domain: &'static str,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    pub attributes: IndexMap<String, Attribute>,
}

impl Message {
    pub fn new(op: BuiltIn, inputs: Vec<Option<ValueId>>, outputs: Vec<ValueId>) -> Message {
        Message { op, domain: "", inputs, outputs, attributes: IndexMap::new() }
    }

    pub fn standard(graph: &Graph, node: &Node, op: BuiltIn, opset: Opset) -> Result<Message> {
        let given = node.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let mut message = Message::new(op, node.inputs[..given].to_vec(), node.outputs.to_vec());
        if op == BuiltIn::Constant {
            let value = graph.fact(node.outputs[0]).constant.clone();
            message.attributes.extend(value.map(|value| ("value".to_owned(), value.into())));
            return Ok(message);
        }
        let definition = op.definition();
        for (name, value) in Attributes::check(&node.op, definition)?.0 {
            let value = match (definition.attributes[&name].kind, &value.0) {
                _ if OWN_ATTRIBUTES.contains(&name.as_str()) => continue,
                (Kind::Dtype, Datum::Text(dtype)) => dtype.parse::<DType>()?.onnx().into(),
                (Kind::Reduction, Datum::Text(reduction)) if reduction == "sum" => "add".into(),
                (Kind::Number, Datum::Number(number)) => number.to_f64().into(),
                _ => value,
            };
            message.attributes.insert(name, value);
        }
        if op == BuiltIn::Split && node.input(1).is_none() {
            message.attributes.insert("num_outputs".to_owned(), node.outputs.len().into());
        } else {
            message.attributes.shift_remove("num_outputs");
        }
        if opset == Opset::Eleven {
            message.downgrade(&graph.site(node))?;
        }
        Ok(message)
    }

    /// From opset 18 to 11.
    fn downgrade(&mut self, site: &Site) -> Result<()> {
        let name = self.op.name();
        let dtypes = site.inputs.iter().flatten().chain(&site.outputs).map(|fact| fact.ty.dtype);
        if dtypes.into_iter().any(|dtype| dtype == DType::BF16) {
            return Err(unwritable("bf16"));
        }
        for (position, &attribute) in (1..).zip(former_attributes(self.op, Opset::Eleven.number())) {
            let Some(fact) = site.optional(position) else { continue };
            let numbers = fact
                .integers()
                .ok_or_else(|| unwritable(&format!("{name} with `{attribute}` that the run decides")))?;
            if !numbers.is_empty() {
                self.attributes.insert(
                    attribute.to_owned(),
                    Vec::from_iter(numbers.into_iter().map(Scalar::Int)).into(),
                );
            }
            self.inputs.truncate(position);
        }

        let is_set =
            |value: Attribute| value.as_i64().map_or(value.as_str() != Some("none"), |number| number != 0);
        for later in ["reduction", "select_last_index", "batch_dims"] {
            if self.attributes.shift_remove(later).is_some_and(is_set) {
                return Err(unwritable(&format!("{name} with `{later}`")));
            }
        }
        if self.attributes.shift_remove("allowzero").is_some_and(is_set) && may_copy_a_dimension(site) {
            return Err(unwritable("a Reshape to sizes that may be 0"));
        }
        let is_even = |a: &&crate::ir::Fact| a.ty.shape == site.outputs[0].ty.shape;
        if self.attributes.shift_remove("num_outputs").is_some() && !site.outputs.iter().all(is_even) {
            return Err(unwritable("a Split into parts that may be uneven"));
        }
        self.attributes.shift_remove("noop_with_empty_axes");
        self.attributes.shift_remove("start");
        Ok(())
    }

    pub fn encode(&self, graph: &Graph) -> proto::Node {
        let name = |value: ValueId| graph.name(value).to_owned();
        proto::Node {
            op_type: self.op.name().to_owned(),
            // ONNX wants node names to be unique, and a value's name is.
            name: name(self.outputs[0]),
            input: self.inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect(),
            output: self.outputs.iter().copied().map(name).collect(),
            attribute: self.attributes.iter().map(|(name, value)| encode_attribute(name, value)).collect(),
            domain: self.domain.to_owned(),
            ..Default::default()
        }
    }
}

/// Whether a Reshape has a size that may be 0 where its input's may not.
fn may_copy_a_dimension(site: &Site) -> bool {
    let is_safe =
        |(axis, size): (usize, &Dim)| size.surely_at_least(1) || site.shape(0).get(axis) == Some(size);
    !site.outputs[0].ty.shape.iter().enumerate().all(is_safe)
}

fn encode_attribute(name: &str, value: &Attribute) -> proto::Attribute {
    let mut proto = proto::Attribute { name: name.to_owned(), ..Default::default() };
    match &value.0 {
        Datum::Text(text) => {
            proto.kind = proto::Attribute::STRING;
            proto.s = Some(text.clone().into_bytes());
        }
        Datum::Tensor(tensor) => {
            proto.kind = proto::Attribute::TENSOR;
            proto.t = Some(write_tensor("", tensor));
        }
        Datum::List(items) => {
            proto.kind = proto::Attribute::INTS;
            proto.ints = items.iter().filter_map(Attribute::as_i64).collect();
        }
        Datum::Number(Scalar::Float(number)) => {
            proto.kind = proto::Attribute::FLOAT;
            proto.f = Some(*number as f32);
        }
        _ => {
            proto.kind = proto::Attribute::INT;
            proto.i = value.as_i64();
        }
    }
    proto
}
