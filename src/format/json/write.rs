//! Writes graphs and tensors as strict JSON, from which every value reads back exactly.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::graph::VERSION;
use super::lines::{self, Lines};
use crate::ir::{Attribute, Body, Branch, Datum, Dim, Graph, NamedNode, NodeRef, Op, Type};
use crate::runtime::Outputs;
use crate::tensor::{DType, Scalar, Tensor};

impl Graph {
    /// The graph in the JSON format, with a line for each input, constant and node.
    pub fn to_json(&self) -> String {
        lines::to_string(|out| write_graph(out, self))
    }
}

impl Tensor<'_> {
    /// The tensor as `{"dtype", "shape", "data"}`, with flat data. NaN and the infinities are strings.
    pub fn to_json(&self) -> String {
        lines::to_string(|out| Ok(serde_json::to_writer(out, self)?))
    }
}

impl Outputs {
    /// Writes the outputs as a JSON object of named tensors.
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        write_tensors(&mut out, &Vec::from_iter(self.iter()))
    }
}

pub(in crate::format) fn write_graph(out: &mut dyn Write, graph: &Graph) -> io::Result<()> {
    let constants = graph.constants().map(|(value, tensor)| (graph.name(value), tensor));
    let outputs: Vec<&str> = graph.outputs().map(|(name, _)| name).collect();
    let types: IndexMap<&str, &Type> =
        graph.assertions.iter().map(|assertion| (graph.name(assertion.value), &assertion.ty)).collect();

    let mut lines = Lines::begin(out)?;
    lines.field("version", &VERSION)?;
    if let Some(description) = &graph.about.description {
        lines.field("description", description)?;
    }
    lines.object("metadata", graph.metadata())?;
    write_inputs(&mut lines, graph)?;
    let sizes = graph.free_sizes();
    if !sizes.is_empty() {
        lines.field("sizes", &sizes)?;
    }
    lines.object("constants", constants)?;
    lines.list("nodes", graph.nodes().map(WrittenNode::from))?;
    lines.field("outputs", &outputs)?;
    lines.object("types", types)?;
    lines.end()
}

/// For a graph inside another document.
pub(crate) fn graph_to_value(graph: &Graph) -> serde_json::Value {
    serde_json::from_str(&graph.to_json()).expect("a graph is written as strict JSON")
}

pub(super) fn write_inputs(lines: &mut Lines, graph: &Graph) -> io::Result<()> {
    let inputs = graph.inputs.iter().map(|input| {
        let declaration = Declaration { ty: graph.ty(input.value), default: input.default.as_ref() };
        (graph.name(input.value), declaration)
    });
    lines.object("inputs", inputs)
}

pub(in crate::format) fn write_tensors(out: &mut dyn Write, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    let mut lines = Lines::begin(out)?;
    for (name, tensor) in tensors {
        lines.field(name, tensor)?;
    }
    lines.end()
}

/// A number, in as few digits as its dtype needs.
pub(super) struct Element {
    pub value: Scalar,
    pub dtype: DType,
}

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.value, self.dtype) {
            (Scalar::Int(value), DType::Bool) => serializer.serialize_bool(value != 0),
            (Scalar::Int(value), _) => serializer.serialize_i128(value),
            (Scalar::Float(value), _) if value.is_nan() => serializer.serialize_str("NaN"),
            (Scalar::Float(f64::INFINITY), _) => serializer.serialize_str("Infinity"),
            (Scalar::Float(f64::NEG_INFINITY), _) => serializer.serialize_str("-Infinity"),
            (Scalar::Float(value), DType::F64) => serializer.serialize_f64(value),
            (Scalar::Float(value), _) => serializer.serialize_f32(value as f32),
        }
    }
}

struct Elements<'a>(&'a Tensor<'a>);

impl Serialize for Elements<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let dtype = self.0.dtype();
        serializer.collect_seq(self.0.scalars().map(|value| Element { value, dtype }))
    }
}

/// As [`Tensor::to_json`].
impl Serialize for Tensor<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("dtype", self.dtype().name())?;
        map.serialize_entry("shape", self.shape())?;
        map.serialize_entry("data", &Elements(self))?;
        map.end()
    }
}

/// A number or a string.
impl Serialize for Dim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.size() {
            Some(size) => size.serialize(serializer),
            None => serializer.collect_str(self),
        }
    }
}

/// As `{"dtype", "shape"}`.
impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Declaration { ty: self, default: None }.serialize(serializer)
    }
}

struct Declaration<'a> {
    ty: &'a Type,
    default: Option<&'a Tensor<'a>>,
}

impl Serialize for Declaration<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("dtype", self.ty.dtype.name())?;
        map.serialize_entry("shape", &self.ty.shape)?;
        match self.default {
            Some(number) if number.shape().is_empty() => {
                map.serialize_entry("default", &Element { value: number.get(0), dtype: number.dtype() })?
            }
            Some(tensor) => map.serialize_entry("default", tensor)?,
            None => {}
        }
        map.end()
    }
}

/// A node of a graph or of a body. An empty name skips a value.
pub(super) struct WrittenNode<'a> {
    op: &'a Op,
    name: &'a str,
    inputs: Vec<&'a str>,
    outputs: Vec<&'a str>,
}

impl<'a> From<NodeRef<'a>> for WrittenNode<'a> {
    fn from(node: NodeRef<'a>) -> Self {
        WrittenNode {
            op: node.op(),
            name: node.name(),
            inputs: node.inputs().into_iter().map(Option::unwrap_or_default).collect(),
            outputs: node.outputs().into_iter().map(Option::unwrap_or_default).collect(),
        }
    }
}

impl<'a> From<&'a NamedNode> for WrittenNode<'a> {
    fn from(node: &'a NamedNode) -> Self {
        WrittenNode {
            op: &node.op,
            name: node.name(),
            inputs: node.inputs.iter().map(String::as_str).collect(),
            outputs: node.outputs.iter().map(String::as_str).collect(),
        }
    }
}

impl Serialize for WrittenNode<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("op", self.op.name())?;
        if self.outputs.first() != Some(&self.name) {
            map.serialize_entry("name", self.name)?;
        }
        map.serialize_entry("inputs", &self.inputs)?;
        map.serialize_entry("outputs", &self.outputs)?;
        if !self.op.attributes.is_empty() {
            map.serialize_entry("attributes", &self.op.attributes)?;
        }
        map.end()
    }
}

#[derive(Serialize)]
struct WrittenBody<'a> {
    left: &'a [String],
    right: &'a [String],
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    constants: IndexMap<&'a str, &'a Tensor<'a>>,
    nodes: Vec<WrittenNode<'a>>,
    outputs: &'a [String],
}

impl<'a> From<&'a Body> for WrittenBody<'a> {
    fn from(body: &'a Body) -> Self {
        WrittenBody {
            left: &body.left,
            right: &body.right,
            constants: body.constants.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect(),
            nodes: body.nodes.iter().map(WrittenNode::from).collect(),
            outputs: &body.outputs,
        }
    }
}

#[derive(Serialize)]
struct WrittenBranch<'a> {
    inputs: &'a [String],
    nodes: Vec<WrittenNode<'a>>,
    outputs: &'a [String],
}

impl<'a> From<&'a Branch> for WrittenBranch<'a> {
    fn from(branch: &'a Branch) -> Self {
        let nodes = branch.nodes.iter().map(WrittenNode::from).collect();
        WrittenBranch { inputs: &branch.inputs, nodes, outputs: &branch.outputs }
    }
}

/// As in a graph's JSON.
impl Serialize for Attribute {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Datum::Flag(flag) => flag.serialize(serializer),
            Datum::Number(number) => Element { value: *number, dtype: DType::F64 }.serialize(serializer),
            Datum::Text(text) => text.serialize(serializer),
            Datum::List(items) => items.serialize(serializer),
            Datum::Tensor(tensor) => tensor.serialize(serializer),
            Datum::Branch(branch) => WrittenBranch::from(&**branch).serialize(serializer),
            Datum::Body(body) => WrittenBody::from(&**body).serialize(serializer),
        }
    }
}
