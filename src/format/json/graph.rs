//! Reads graphs from JSON.

use super::document::read;
use super::tensor::{read_dtype, read_tensor};
use super::value::{Json, Kind, Object};
use crate::error::{Faults, Result, ensure, list};
use crate::ir::{Attribute, Body, Branch, Dim, Graph, NamedNode, Op, Type};
use crate::lowered::needs_graph;
use crate::opset::{Assembler, Registry};
use crate::tensor::Tensor;

pub(super) const VERSION: usize = 2;

impl Graph {
    /// Reads and checks a graph. The error holds every independent fault.
    pub fn from_json(text: &str) -> Result<Graph> {
        Registry::new().graph_from_json(text)
    }
}

impl Registry {
    /// [`Graph::from_json`], where nodes may also have this registry's ops.
    pub fn graph_from_json(&self, text: &str) -> Result<Graph> {
        read(text, |json| read_graph(json, self))
    }
}

pub(crate) fn read_graph(json: Json, registry: &Registry) -> Result<Graph> {
    const KEYS: &[&str] = &[
        "$schema",
        "version",
        "description",
        "metadata",
        "inputs",
        "sizes",
        "constants",
        "nodes",
        "outputs",
        "types",
    ];
    let graph = json.object()?;
    if graph.has("program_version") {
        return Err(needs_graph("the call"));
    }
    let version = graph.optional("version", |version| read_version(version, VERSION))?.unwrap_or(VERSION);

    let mut assembler = Assembler::default();
    assembler.registry = registry.clone();
    let mut malformed = Faults::default();
    malformed.keep(graph.check_keys(KEYS));
    assembler.graph.about.description = malformed.keep(graph.optional("description", Json::string)).flatten();
    let read_entry = |key: &str, value: Json| Ok((key.to_owned(), value.string()?));
    let metadata = malformed.keep(graph.or_default("metadata", |metadata| metadata.fields(read_entry)));
    assembler.graph.about.metadata.extend(metadata.into_iter().flatten());
    let sizes = malformed.keep(graph.or_default("sizes", |sizes| sizes.items(read_size_name)));
    for name in sizes.into_iter().flatten() {
        assembler.graph.declare_size(name.into());
    }
    let inputs = malformed.keep(graph.or_default("inputs", |inputs| inputs.fields(read_input)));
    add_inputs(&mut assembler, inputs.unwrap_or_default());
    let constants = malformed.keep(graph.or_default("constants", read_constants));
    add_constants(&mut assembler, constants.unwrap_or_default());
    malformed.keep(graph.required("nodes", |nodes| add_nodes(&mut assembler, nodes, version)));
    let outputs = malformed.keep(graph.required("outputs", |outputs| outputs.items(Json::string)));
    let types = malformed.keep(graph.or_default("types", read_types));
    // What is malformed could make anything else look wrong, so it is reported alone.
    malformed.finish()?;

    for (position, name) in outputs.iter().flatten().enumerate() {
        assembler.add_output(name, |error| error.under(position).under("outputs"));
    }
    for (name, ty) in types.into_iter().flatten() {
        assembler.assert_type(&name, ty, |error| error.under(name.as_str()).under("types"));
    }
    assembler.finish()
}

/// An input.
pub(super) struct Declaration {
    pub name: String,
    pub ty: Type,
    pub default: Option<Tensor<'static>>,
}

fn add_inputs(assembler: &mut Assembler, inputs: Vec<Declaration>) {
    assembler.graph.declare_sizes(inputs.iter().map(|input| &input.ty));
    for Declaration { name, ty, default } in inputs {
        let added = assembler.graph.add_input(&name, ty, default);
        assembler.defined(&name, added.map_err(|error| error.under(name.as_str()).under("inputs")));
    }
}

fn add_constants(assembler: &mut Assembler, constants: Vec<(String, Tensor<'static>)>) {
    for (name, tensor) in constants {
        let added = assembler.graph.add_constant(&name, tensor);
        assembler.defined(&name, added.map_err(|error| error.under(name.as_str()).under("constants")));
    }
}

/// Each node is added as it is read. The error holds those that are malformed.
fn add_nodes(assembler: &mut Assembler, nodes: Json, version: usize) -> Result<()> {
    let mut malformed = Faults::default();
    let read = |(position, node): (usize, Json)| {
        let node = malformed.keep(read_node(node).map_err(|error| error.under(position)))?;
        Some(if version == 1 { super::migrate::from_version_1(node) } else { node })
    };
    assembler.add_nodes(nodes.list()?.enumerate().filter_map(read));
    malformed.finish()
}

pub(super) fn read_version(json: Json, latest: usize) -> Result<usize> {
    let version = json.size()?;
    let known = if latest == 1 { "version 1".to_owned() } else { format!("versions 1 to {latest}") };
    ensure!(
        (1..=latest).contains(&version),
        Parse,
        "the format version is {version}, but this strew reads {known}"
    );
    Ok(version)
}

fn read_size_name(json: Json) -> Result<String> {
    let name = json.string()?;
    if name.is_empty() { Err(json.unexpected("the name of a size")) } else { Ok(name) }
}

/// An object of named types.
pub(crate) fn read_types(json: Json) -> Result<Vec<(String, Type)>> {
    json.fields(|name, json| {
        let ty = match json.kind() {
            Kind::Text => read_printed_type(json)?,
            _ => read_type(&json.object_with(&["dtype", "shape"])?)?,
        };
        Ok((name.to_owned(), ty))
    })
}

pub(super) fn read_type(fields: &Object) -> Result<Type> {
    let dtype = fields.required("dtype", read_dtype)?;
    let shape = fields.required("shape", |shape| shape.items(read_dim))?;
    Ok(Type::new(dtype, shape))
}

/// Such as `"f32[E, 4]"`.
fn read_printed_type(json: Json) -> Result<Type> {
    json.text()?.parse()
}

fn read_dim(json: Json) -> Result<Dim> {
    match json.kind() {
        Kind::Null => Ok(Dim::UNKNOWN),
        Kind::Number if json.number()?.to_integer() == Some(-1) => Ok(Dim::UNKNOWN),
        Kind::Number => json.size().map(Dim::from),
        Kind::Text if !json.text()?.is_empty() => Ok(Dim::from(&*json.text()?)),
        _ => Err(json.unexpected("a size, a name, an expression or null")),
    }
}

pub(super) fn read_input(name: &str, json: Json) -> Result<Declaration> {
    if json.kind() == Kind::Text {
        return Ok(Declaration { name: name.to_owned(), ty: read_printed_type(json)?, default: None });
    }
    let input = json.object_with(&["dtype", "shape", "default"])?;
    let ty = read_type(&input)?;
    let default = input.optional("default", |default| read_default(default, &ty))?;
    Ok(Declaration { name: name.to_owned(), ty, default })
}

fn read_default(json: Json, ty: &Type) -> Result<Tensor<'static>> {
    let default = read_tensor(json, Some(ty))?;
    let dtype = default.dtype();
    ensure!(dtype == ty.dtype, Dtype, "the default is {dtype}, but the input is {ty}");
    let shape = default.shape();
    let admits = |(dim, &size): (&Dim, &usize)| dim.size().is_none_or(|declared| declared == size);
    let fits = shape.len() == ty.shape.len() && ty.shape.iter().zip(shape).all(admits);
    // A single number fills any shape.
    ensure!(fits || shape.is_empty(), Shape, "the default has shape {}, but the input is {ty}", list(shape));
    Ok(default)
}

pub(super) fn read_constants(json: Json) -> Result<Vec<(String, Tensor<'static>)>> {
    json.fields(|name, tensor| Ok((name.to_owned(), read_tensor(tensor, None)?)))
}

fn read_names(json: Json) -> Result<Vec<String>> {
    let mut names = json.items(|name| match name.kind() {
        Kind::Null => Ok(String::new()),
        _ => name.string(),
    })?;
    names.shrink_to_fit();
    Ok(names)
}

pub(super) fn read_node(json: Json) -> Result<NamedNode> {
    let node = json.object_with(&["op", "name", "description", "inputs", "outputs", "attributes"])?;
    let mut op = Op::new(&node.required("op", Json::text)?);
    op.attributes.extend(node.or_default("attributes", read_attributes)?);
    Ok(NamedNode {
        op,
        name: node.optional("name", Json::string)?.filter(|name| !name.is_empty()),
        inputs: node.or_default("inputs", read_names)?,
        outputs: node.required("outputs", read_names)?,
    })
}

/// Those that are not null.
fn read_attributes(json: Json) -> Result<Vec<(String, Attribute)>> {
    let attributes = json.fields(|name, value| match value.kind() {
        Kind::Null => Ok(None),
        _ => Ok(Some((name.to_owned(), read_attribute(value)?))),
    })?;
    Ok(attributes.into_iter().flatten().collect())
}

fn read_attribute(json: Json) -> Result<Attribute> {
    match json.kind() {
        Kind::Flag => Ok(json.flag()?.into()),
        Kind::Text => Ok(json.text()?.as_ref().into()),
        Kind::List => Ok(json.items(read_attribute)?.into()),
        Kind::Number | Kind::Null => Ok(json.number()?.into()),
        Kind::Object => {
            let object = json.object()?;
            if object.has("dtype") || object.has("data") {
                Ok(read_tensor(json, None)?.into())
            } else if object.has("inputs") {
                Ok(read_branch(&object)?.into())
            } else {
                Ok(read_body(&object)?.into())
            }
        }
    }
}

fn read_branch(branch: &Object) -> Result<Branch> {
    branch.check_keys(&["inputs", "nodes", "outputs"])?;
    Ok(Branch {
        inputs: branch.required("inputs", read_names)?,
        nodes: branch.required("nodes", |nodes| nodes.items(read_node))?,
        outputs: branch.required("outputs", read_names)?,
    })
}

fn read_body(body: &Object) -> Result<Body> {
    body.check_keys(&["description", "left", "right", "constants", "nodes", "outputs"])?;
    Ok(Body {
        left: body.required("left", read_names)?,
        right: body.required("right", read_names)?,
        constants: body.or_default("constants", read_constants)?,
        nodes: body.required("nodes", |nodes| nodes.items(read_node))?,
        outputs: body.required("outputs", read_names)?,
    })
}
