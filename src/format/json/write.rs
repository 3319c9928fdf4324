//! Writes graphs and tensors as strict JSON, from which every value reads back exactly.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::graph::VERSION;
use crate::ir::{Attribute, Body, Datum, Dim, Graph, NamedNode, Type};
use crate::runtime::Outputs;
use crate::tensor::{DType, Scalar, Tensor};

impl Graph {
    /// The graph in the JSON format, with a line for each input, constant and node.
    pub fn to_json(&self) -> String {
        let input = |input: &crate::ir::Input| {
            field(self.name(input.value), &Declaration(self.ty(input.value), input.default.as_ref()))
        };
        let assertions: indexmap::IndexMap<&str, &Type> =
            self.assertions.iter().map(|(value, ty)| (self.name(*value), ty)).collect();
        let section = |name: &str, brackets: [char; 2], lines: Vec<String>| {
            (name == "nodes" || !lines.is_empty())
                .then(|| format!("\"{name}\": {}", block(brackets, lines, "  ")))
        };
        let sections = [
            Some(field("version", &VERSION)),
            self.description.as_ref().map(|description| field("description", description)),
            section("inputs", ['{', '}'], self.inputs.iter().map(input).collect()),
            section(
                "constants",
                ['{', '}'],
                self.constants().map(|(value, tensor)| field(self.name(value), tensor)).collect(),
            ),
            section("nodes", ['[', ']'], self.nodes().map(|node| compact(&node.named())).collect()),
            Some(field("outputs", &self.outputs().map(|(name, _)| name).collect::<Vec<_>>())),
            section("types", ['{', '}'], assertions.into_iter().map(|(name, ty)| field(name, ty)).collect()),
        ];
        block(['{', '}'], sections.into_iter().flatten().collect(), "") + "\n"
    }
}

impl Tensor<'_> {
    /// The tensor as `{"dtype", "shape", "data"}`, with flat data. NaN and the infinities are strings.
    pub fn to_json(&self) -> String {
        compact(self)
    }
}

impl Outputs {
    /// Writes the outputs as a JSON object of named tensors.
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        write_tensors(&mut out, &self.iter().collect::<Vec<_>>())
    }
}

pub(in crate::format) fn write_tensors(out: &mut dyn Write, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    write!(out, "{{")?;
    for (position, (name, tensor)) in tensors.iter().enumerate() {
        write!(out, "{}\n  {}: ", if position == 0 { "" } else { "," }, compact(name))?;
        serde_json::to_writer(&mut *out, tensor)?;
    }
    writeln!(out, "\n}}")
}

fn compact(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all keys are strings")
}

fn field(name: &str, value: &impl Serialize) -> String {
    format!("{}: {}", compact(&name), compact(value))
}

fn block([open, close]: [char; 2], lines: Vec<String>, indent: &str) -> String {
    let lines: Vec<String> = lines.into_iter().map(|line| format!("\n{indent}  {line}")).collect();
    format!("{open}{}\n{indent}{close}", lines.join(","))
}

struct Element(Scalar, DType);

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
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
        serializer.collect_seq(self.0.scalars().map(|value| Element(value, self.0.dtype())))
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
        Declaration(self, None).serialize(serializer)
    }
}

/// A type, and an input's default.
struct Declaration<'a>(&'a Type, Option<&'a Tensor<'a>>);

impl Serialize for Declaration<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("dtype", self.0.dtype.name())?;
        map.serialize_entry("shape", &self.0.shape)?;
        match self.1 {
            Some(default) if default.shape().is_empty() => {
                map.serialize_entry("default", &Element(default.get(0), default.dtype()))?
            }
            Some(default) => map.serialize_entry("default", default)?,
            None => {}
        }
        map.end()
    }
}

impl Serialize for NamedNode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("op", self.op.name())?;
        if self.outputs.first().map(String::as_str) != Some(self.name()) {
            map.serialize_entry("name", self.name())?;
        }
        map.serialize_entry("inputs", &self.inputs)?;
        map.serialize_entry("outputs", &self.outputs)?;
        if !self.op.attributes.is_empty() {
            map.serialize_entry("attributes", &self.op.attributes)?;
        }
        map.end()
    }
}

/// As in a graph's JSON.
impl Serialize for Attribute {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Datum::Flag(flag) => flag.serialize(serializer),
            Datum::Number(number) => Element(*number, DType::F64).serialize(serializer),
            Datum::Text(text) => text.serialize(serializer),
            Datum::List(items) => items.serialize(serializer),
            Datum::Tensor(tensor) => tensor.serialize(serializer),
            Datum::Body(body) => {
                let Body { left, right, constants, nodes, outputs } = &**body;
                let mut map = serializer.serialize_map(None)?;
                map.serialize_entry("left", left)?;
                map.serialize_entry("right", right)?;
                if !constants.is_empty() {
                    map.serialize_entry(
                        "constants",
                        &constants.iter().cloned().collect::<indexmap::IndexMap<_, _>>(),
                    )?;
                }
                map.serialize_entry("nodes", nodes)?;
                map.serialize_entry("outputs", outputs)?;
                map.end()
            }
        }
    }
}
