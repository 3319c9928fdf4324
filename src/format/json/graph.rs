//! Reads graphs from JSON.

use super::tensor::read_tensor;
use super::tree::{Json, Kind, read};
use crate::error::{Error, Result, ensure, list};
use crate::ir::{Attribute, Body, Dim, Graph, NamedNode, Op, Type};
use crate::opset::Assembler;
use crate::tensor::Tensor;

pub(super) const VERSION: usize = 1;

impl Graph {
    /// Reads and checks a graph. The error holds every independent fault.
    pub fn from_json(text: &str) -> Result<Graph> {
        read(text, read_graph)
    }
}

pub(crate) fn read_graph(json: &Json) -> Result<Graph> {
    json.optional("version", |version| {
        let version = version.size()?;
        ensure!(
            version == VERSION,
            Parse,
            "the format version is {version}, but this strew reads version {VERSION}"
        );
        Ok(())
    })?;
    let keys = json.check_keys(&[
        "$schema",
        "version",
        "description",
        "inputs",
        "constants",
        "nodes",
        "outputs",
        "types",
    ]);
    let description = json.optional("description", Json::text);
    let inputs =
        json.optional("inputs", |inputs| inputs.fields(|name, input| Ok((name, read_input(input)?))));
    let constants = read_constants(json);
    let nodes = json.required("nodes", |nodes| nodes.items(read_node));
    let outputs = json.required("outputs", |outputs| outputs.items(Json::text));
    let types = json.optional("types", |types| types.fields(|name, ty| Ok((name, read_type(ty)?))));
    // What is malformed could make anything else look wrong, so it is reported alone.
    let faults =
        [keys.as_ref().err(), description.as_ref().err(), inputs.as_ref().err(), constants.as_ref().err()];
    let faults =
        faults.into_iter().chain([nodes.as_ref().err(), outputs.as_ref().err(), types.as_ref().err()]);
    Error::gather(faults.flatten().cloned().collect())?;

    let mut assembler = Assembler::default();
    assembler.graph.description = description?.map(str::to_owned);
    for (name, (ty, default)) in inputs?.unwrap_or_default() {
        let added = assembler.graph.add_input(name, ty, default);
        assembler.defined(name, added.map_err(|error| error.under(name).under("inputs")));
    }
    for (name, tensor) in constants? {
        let added = assembler.graph.add_constant(&name, tensor);
        assembler.defined(&name, added.map_err(|error| error.under(name.as_str()).under("constants")));
    }
    assembler.add_nodes(&nodes?);
    for (position, name) in outputs?.into_iter().enumerate() {
        assembler.add_output(name, |error| error.under(position).under("outputs"));
    }
    for (name, ty) in types?.unwrap_or_default() {
        assembler.assert_type(name, ty, |error| error.under(name).under("types"));
    }
    assembler.finish()
}

pub(crate) fn read_type(json: &Json) -> Result<Type> {
    json.check_keys(&["dtype", "shape"])?;
    type_fields(json)
}

fn type_fields(json: &Json) -> Result<Type> {
    let dim = |dim: &Json| match &dim.kind {
        Kind::Text(name) if !name.is_empty() => Ok(Dim::from(name.as_str())),
        Kind::Number(_) => dim.size().map(Dim::from),
        _ => Err(dim.unexpected("a size or a name")),
    };
    Ok(Type::new(
        json.required("dtype", |dtype| dtype.text()?.parse())?,
        json.required("shape", |shape| shape.items(dim))?,
    ))
}

fn read_input(json: &Json) -> Result<(Type, Option<Tensor<'static>>)> {
    json.check_keys(&["dtype", "shape", "default"])?;
    let ty = type_fields(json)?;
    let default = json.optional("default", |default| {
        let tensor = read_tensor(default, Some(&ty))?;
        let shape = tensor.shape();
        let fits = |(dim, &size): (&Dim, &usize)| dim.size().is_none_or(|declared| declared == size);
        let fits =
            shape.is_empty() || (shape.len() == ty.shape.len() && ty.shape.iter().zip(shape).all(fits));
        ensure!(
            tensor.dtype() == ty.dtype,
            Dtype,
            "the default is {}, but the input is {ty}",
            tensor.dtype()
        );
        ensure!(fits, Shape, "the default has shape {}, but the input is {ty}", list(shape));
        Ok(tensor)
    })?;
    Ok((ty, default))
}

fn read_constants(json: &Json) -> Result<Vec<(String, Tensor<'static>)>> {
    let read = |name: &str, tensor: &Json| Ok((name.to_owned(), read_tensor(tensor, None)?));
    json.optional("constants", |constants| constants.fields(read)).map(Option::unwrap_or_default)
}

fn read_names(json: &Json) -> Result<Vec<String>> {
    json.items(|name| {
        if matches!(name.kind, Kind::Null) { Ok(String::new()) } else { name.text().map(str::to_owned) }
    })
}

fn read_node(json: &Json) -> Result<NamedNode> {
    json.check_keys(&["op", "name", "description", "inputs", "outputs", "attributes"])?;
    let mut op = Op::new(json.required("op", Json::text)?);
    let attribute = |name: &str, value: &Json| match value.kind {
        Kind::Null => Ok(None),
        _ => Ok(Some((name.to_owned(), read_attribute(value)?))),
    };
    op.attributes.extend(
        json.optional("attributes", |attributes| attributes.fields(attribute))?
            .into_iter()
            .flatten()
            .flatten(),
    );
    Ok(NamedNode {
        op,
        name: json.optional("name", Json::text)?.filter(|name| !name.is_empty()).map(str::to_owned),
        inputs: json.optional("inputs", read_names)?.unwrap_or_default(),
        outputs: json.required("outputs", read_names)?,
    })
}

fn read_attribute(json: &Json) -> Result<Attribute> {
    Ok(match &json.kind {
        Kind::Flag(flag) => (*flag).into(),
        Kind::Text(text) => text.as_str().into(),
        Kind::List(_) => json.items(read_attribute)?.into(),
        Kind::Object(_) if json.get("dtype").or(json.get("data")).is_some() => {
            read_tensor(json, None)?.into()
        }
        Kind::Object(_) => read_body(json)?.into(),
        Kind::Number(_) | Kind::Null => json.number()?.into(),
    })
}

fn read_body(json: &Json) -> Result<Body> {
    json.check_keys(&["description", "left", "right", "constants", "nodes", "outputs"])?;
    Ok(Body {
        left: json.required("left", read_names)?,
        right: json.required("right", read_names)?,
        constants: read_constants(json)?,
        nodes: json.required("nodes", |nodes| nodes.items(read_node))?,
        outputs: json.required("outputs", read_names)?,
    })
}
