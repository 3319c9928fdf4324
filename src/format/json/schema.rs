//! Generates `schemas/` and `docs/ops.md`, and checks that the files are up to date. With the environment
//! variable `UPDATE_GENERATED` set, the tests rewrite them instead.

use serde_json::{Value, json};

use crate::error::Code;
use crate::opset::{AttributeRule, Kind, OpDefinition};
use crate::program::Reduction;
use crate::tensor::DType;

pub(super) fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub(super) fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub(super) fn map(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

pub(super) fn of_type(name: &str) -> Value {
    json!({"type": name})
}

pub(super) fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

pub(super) fn count() -> Value {
    json!({"type": "integer", "minimum": 0})
}

/// The `enum` is for completion, and the pattern admits the other spellings and letter cases.
fn choice<'a>(spellings: impl IntoIterator<Item = &'a [&'a str]>) -> Value {
    let mut names = Vec::new();
    let mut patterns = Vec::new();
    for spellings in spellings {
        names.push(spellings[0]);
        patterns.extend(spellings.iter().map(|spelling| in_any_case(spelling)));
    }
    let pattern = format!("^({})$", patterns.join("|"));
    json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": pattern}]})
}

fn in_any_case(word: &str) -> String {
    let pattern = |character: char| match character {
        'a'..='z' => format!("[{character}{}]", character.to_ascii_uppercase()),
        _ => character.to_string(),
    };
    word.chars().map(pattern).collect()
}

fn attribute(rule: &AttributeRule) -> Value {
    let integer = rule.min.map_or(of_type("integer"), |min| json!({"type": "integer", "minimum": min}));
    let mut options = match rule.kind {
        Kind::Int => vec![integer],
        Kind::Ints => vec![array(integer)],
        Kind::Flag => vec![json!({"enum": [true, false, 1, 0]})],
        Kind::Number => vec![reference("number")],
        Kind::Numbers => vec![array(reference("number")), reference("number")],
        Kind::Proportion => vec![json!({"type": "number", "exclusiveMinimum": 0, "maximum": 1})],
        Kind::Text => vec![of_type("string")],
        Kind::Choice => vec![],
        Kind::Reduction => vec![reference("reduction")],
        Kind::Dtype => vec![
            reference("dtype"),
            json!({"enum": DType::ALL.iter().map(|dtype| dtype.onnx()).collect::<Vec<_>>()}),
        ],
        Kind::Size => vec![integer, of_type("string")],
        Kind::Shape => vec![reference("shape")],
        Kind::Tensor => vec![reference("tensor")],
        Kind::Operator => vec![reference("body")],
        Kind::Branch => vec![reference("branch")],
    };
    if !rule.choices.is_empty() {
        let names: Vec<&str> = rule.choices.iter().map(String::as_str).collect();
        options.push(choice(names.iter().map(with_aliases)));
    }
    let mut schema = json!({"description": rule.doc, "anyOf": options});
    if let Some(default) = &rule.default {
        schema["default"] = default.clone();
    }
    schema
}

fn with_aliases<'a>(name: &'a &'a str) -> &'a [&'a str] {
    match name.parse::<Reduction>() {
        Ok(reduction) => reduction.spellings(),
        Err(_) => std::slice::from_ref(name),
    }
}

fn node() -> Value {
    let ops = OpDefinition::all();
    let names = array(json!({"type": ["string", "null"]}));
    let fields = json!({
        "op": {"enum": Vec::from_iter(ops.iter().map(|op| &op.name))},
        "name": of_type("string"),
        "description": of_type("string"),
        "inputs": names,
        "outputs": names,
        "attributes": of_type("object"),
    });
    let mut node = object(fields, &["op", "outputs"]);
    node["allOf"] = ops.into_iter().map(rule_of).collect();
    node
}

/// What a node must have if it has this op.
fn rule_of(op: &OpDefinition) -> Value {
    let mut attributes = serde_json::Map::new();
    let mut required = Vec::new();
    for (name, rule) in &op.attributes {
        attributes.insert(name.clone(), attribute(rule));
        if rule.required {
            required.push(name.as_str());
        }
    }
    let required_inputs = op.inputs.iter().filter(|port| !port.optional).count();
    let [inputs, outputs] = [(&op.inputs, required_inputs), (&op.outputs, 1)].map(|(ports, least)| {
        let names = ports.iter().map(|port| port.name.as_str()).collect();
        named_values(names, least, ports.iter().any(|port| port.variadic))
    });
    let then = json!({
        "description": op.doc,
        "properties": {
            "attributes": object(attributes.into(), &required),
            "inputs": inputs,
            "outputs": outputs,
        },
        "required": if required.is_empty() { json!([]) } else { json!(["attributes"]) },
    });
    json!({"if": {"properties": {"op": {"const": op.name}}, "required": ["op"]}, "then": then})
}

fn named_values(names: Vec<&str>, least: usize, is_variadic: bool) -> Value {
    let mut schema = json!({"description": names.join(", "), "minItems": least});
    if !is_variadic {
        schema["maxItems"] = names.len().into();
    }
    schema
}

/// What the schemas refer to.
fn definitions() -> Vec<(&'static str, Value)> {
    let text = of_type("string");
    let names = array(of_type("string"));
    let tensors = map(reference("tensor"));
    let input = object(
        json!({"dtype": reference("dtype"), "shape": reference("shape"), "default": reference("value")}),
        &["dtype", "shape"],
    );
    let graph = json!({
        "$schema": text, "version": {"enum": Vec::from_iter(1..=super::graph::VERSION)}, "description": text,
        "metadata": map(text.clone()), "inputs": map(json!({"anyOf": [input, text]})), "sizes": array(text.clone()), "constants": tensors,
        "nodes": array(reference("node")), "outputs": names, "types": map(reference("type")),
    });
    let body = json!({"description": text, "left": names, "right": names, "constants": tensors, "nodes": array(reference("node")), "outputs": names});
    let branch = json!({"inputs": names, "nodes": array(reference("node")), "outputs": names});
    let tensor = json!({"$schema": text, "description": text, "dtype": reference("dtype"), "shape": array(count()), "data": reference("data")});
    vec![
        ("dtype", choice(DType::ALL.iter().map(|dtype| dtype.spellings()))),
        (
            "number",
            json!({"anyOf": [{"type": ["number", "boolean"]}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}),
        ),
        ("data", json!({"anyOf": [reference("number"), array(reference("data"))]})),
        ("tensor", object(tensor, &["dtype", "data"])),
        ("value", json!({"anyOf": [reference("tensor"), reference("data")]})),
        ("reduction", choice(Reduction::ALL.iter().map(|reduction| reduction.spellings()))),
        (
            "shape",
            array(json!({"anyOf": [count(), {"type": "string", "minLength": 1}, {"enum": [null, -1]}]})),
        ),
        (
            "type",
            json!({"anyOf": [object(json!({"dtype": reference("dtype"), "shape": reference("shape")}), &["dtype", "shape"]), text]}),
        ),
        ("body", object(body, &["left", "right", "nodes", "outputs"])),
        ("branch", object(branch, &["inputs", "nodes", "outputs"])),
        ("node", node()),
        ("graph", object(graph, &["nodes", "outputs"])),
    ]
}

fn cases() -> Value {
    let text = of_type("string");
    let values = json!({"description": "Tensors by name, or the path of a file of them.", "anyOf": [map(reference("value")), text]});
    let tolerance = object(
        json!({"rtol": {"type": "number", "minimum": 0}, "atol": {"type": "number", "minimum": 0}}),
        &[],
    );
    let case = json!({
        "$schema": text, "name": text, "description": text, "graph": {"description": "Inline, as graph.json or program.json has it, or a path.", "type": ["object", "string"]},
        "inputs": values, "outputs": values, "types": map(reference("type")),
        "index_forms": map(json!({"enum": ["full", "vector", "partial", "sliced"]})),
        "error": {"enum": Vec::from_iter(Code::ALL.iter().map(|code| code.name()))}, "strict": of_type("boolean"), "tolerance": tolerance,
        "grad": object(json!({"seeds": values, "expected": values, "tolerance": tolerance}), &[]),
    });
    json!({"anyOf": [object(case.clone(), &["graph"]), array(object(case, &["graph"]))]})
}

fn op() -> Value {
    let text = of_type("string");
    let flag = of_type("boolean");
    let dtypes = json!({"enum": ["any", "numeric", "float", "integer", "bool"]});
    let ports = array(object(
        json!({"name": text, "dtypes": dtypes, "like": text, "optional": flag, "variadic": flag}),
        &["name"],
    ));
    let kinds = [
        "int",
        "ints",
        "flag",
        "number",
        "numbers",
        "proportion",
        "text",
        "choice",
        "reduction",
        "dtype",
        "size",
        "shape",
        "tensor",
        "operator",
        "branch",
    ];
    let rule = json!({"type": {"enum": kinds}, "doc": text, "default": {}, "required": flag, "min": of_type("integer"), "choices": array(text.clone())});
    let example = json!({"attributes": of_type("object"), "inputs": map(reference("tensor")), "outputs": map(reference("tensor"))});
    let fields = json!({
        "$schema": text, "name": text, "doc": text, "inputs": ports, "outputs": ports,
        "own": flag, "formula": array(text.clone()), "gradient": array(text.clone()),
        "attributes": map(object(rule, &["type", "doc"])), "example": object(example, &["inputs", "outputs"]),
    });
    object(fields, &["name", "doc", "inputs", "outputs"])
}

pub(super) fn target() -> Value {
    let text = of_type("string");
    let positive = json!({"type": "integer", "minimum": 1});
    let rate = json!({"type": "number", "exclusiveMinimum": 0});
    let fields = json!({
        "$schema": text, "description": text, "name": text, "tiles": positive, "tile_bytes": positive, "clock_hz": rate, "clock_ghz": rate,
        "workers": positive, "exchange_bytes_per_cycle": positive, "available_memory_proportion": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    });
    object(fields, &["tiles", "tile_bytes"])
}

/// An object to which more keys may be added.
fn open(properties: Value, optional: &[&str]) -> Value {
    let mut required: Vec<&String> = properties.as_object().unwrap().keys().collect();
    required.retain(|key| !optional.contains(&key.as_str()));
    json!({"type": "object", "properties": properties, "required": required})
}

fn plan() -> Value {
    let text = of_type("string");
    let names = array(of_type("string"));
    let n = count();
    let range = json!({"type": "array", "items": n, "minItems": 2, "maxItems": 2});
    let extent = open(json!({"groups": n, "slots": n, "columns": n, "updates": n}), &[]);
    let tile = json!({"tile": n, "groups": range, "slots": range, "columns": range, "updates": range, "bytes": n, "temporary_bytes": n, "real_updates": n});
    let step = json!({
        "kind": text, "backend": {"enum": ["cpu", "reference", "gpu"]}, "nodes": names, "output_bytes": n, "extent": extent, "split": extent, "indices": n,
        "strategy": text, "reason": text, "routing": {"enum": ["direct", "rescan", "buckets", "sorted"]}, "joined": of_type("boolean"),
        "passes": n, "worst_tile_bytes": n, "tiled_cycles": n, "estimated_cycles": {"description": "From a model, never measured on an IPU.", "type": "integer"},
        "cycles": open(json!({"exchange": n, "compute": n, "merge": n}), &[]), "tiles": array(open(tile, &["real_updates"])),
    });
    open(
        json!({
            "target": open(json!({"name": text, "tiles": n, "tile_bytes": n, "clock_hz": of_type("number")}), &["clock_hz"]),
            "rewrites": array(open(json!({"rule": text, "nodes": names}), &[])),
            "steps": array(open(step, &["extent", "split", "indices", "strategy", "reason", "routing", "joined", "tiled_cycles"])),
            "warnings": names,
        }),
        &[],
    )
}

fn check_generated(path: &str, expected: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    let found = std::fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
    assert!(
        found == expected,
        "{} is out of date: run `UPDATE_GENERATED=1 cargo test --lib`",
        path.display()
    );
}

#[test]
fn the_schemas_are_up_to_date() {
    let tensors = json!({"anyOf": [reference("value"), {"type": "object", "properties": {"$schema": of_type("string")}, "additionalProperties": reference("value")}]});
    let schemas = [
        ("graph", reference("graph")),
        ("tensor", tensors),
        ("case", cases()),
        ("op", op()),
        ("target", target()),
        ("plan", plan()),
        ("program", super::program::schema::program()),
    ];
    for (name, body) in schemas {
        let mut schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": format!("strew {name}")});
        for (key, value) in body.as_object().unwrap() {
            schema[key] = value.clone();
        }
        schema["$defs"] = definitions_for(&body);
        check_generated(&format!("schemas/{name}.json"), &format!("{schema:#}\n"));
    }
}

/// Those that `body` refers to, directly or through others.
fn definitions_for(body: &Value) -> Value {
    let mut definitions = definitions();
    definitions.extend(super::program::schema::definitions());
    let mut text = body.to_string();
    let mut needed = Vec::new();
    let is_in = |text: &str, name: &str| text.contains(&reference(name)["$ref"].to_string());
    while let Some((name, definition)) =
        definitions.iter().find(|(name, _)| !needed.contains(name) && is_in(&text, name))
    {
        text += &definition.to_string();
        needed.push(*name);
    }
    definitions.retain(|(name, _)| needed.contains(name));
    definitions.into_iter().collect()
}

#[test]
fn the_op_reference_is_up_to_date() {
    let sections: Vec<String> = OpDefinition::all().iter().map(ToString::to_string).collect();
    let title = "# Op reference\n\nGenerated from `ops/`. [semantics.md](semantics.md) has the rules that the scatters and combinators share.\n";
    check_generated("docs/ops.md", &format!("{title}\n{}", sections.join("\n")));
}
