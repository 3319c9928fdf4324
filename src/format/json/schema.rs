//! Generates `schemas/` and `docs/ops.md`, and checks that the files are up to date. With the environment
//! variable `UPDATE_GENERATED` set, the tests rewrite them instead.

use serde_json::{Value, json};

use crate::error::Code;
use crate::opset::{AttributeRule, Kind, OpDefinition};
use crate::program::Reduction;
use crate::tensor::DType;

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn map(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

fn of_type(name: &str) -> Value {
    json!({"type": name})
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

fn count() -> Value {
    json!({"type": "integer", "minimum": 0})
}

/// The `enum` is for completion, and the pattern admits the other spellings and letter cases.
fn choice<'a>(spellings: impl IntoIterator<Item = &'a [&'a str]>) -> Value {
    let spellings: Vec<&[&str]> = spellings.into_iter().collect();
    let either_case =
        |c: char| if c.is_alphabetic() { format!("[{c}{}]", c.to_uppercase()) } else { c.to_string() };
    let patterns: Vec<String> =
        spellings.concat().iter().map(|name| name.chars().map(either_case).collect()).collect();
    let names: Vec<&str> = spellings.iter().map(|names| names[0]).collect();
    json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": format!("^({})$", patterns.join("|"))}]})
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
    };
    let names: Vec<[&str; 1]> = rule.choices.iter().map(|name| [name.as_str()]).collect();
    let with_aliases = names
        .iter()
        .map(|name| name[0].parse().map_or(&name[..], |reduction: Reduction| reduction.spellings()));
    options.extend((!names.is_empty()).then(|| choice(with_aliases)));
    let mut schema = json!({"description": rule.doc, "anyOf": options});
    rule.default.iter().for_each(|default| schema["default"] = default.clone());
    schema
}

fn node() -> Value {
    let ops = OpDefinition::all();
    let rules = ops.iter().map(|op| {
        let attributes: serde_json::Map<_, _> = op.attributes.iter().map(|(name, rule)| (name.clone(), attribute(rule))).collect();
        let required: Vec<&str> = op.attributes.iter().filter(|(_, rule)| rule.required).map(|(name, _)| name.as_str()).collect();
        let mut then = json!({"description": op.doc, "properties": {"attributes": object(attributes.into(), &required)}});
        then["required"] = if required.is_empty() { json!([]) } else { json!(["attributes"]) };
        for (side, ports) in [("inputs", &op.inputs), ("outputs", &op.outputs)] {
            let least = if side == "inputs" { ports.iter().filter(|port| !port.optional).count() } else { 1 };
            let names: Vec<&str> = ports.iter().map(|port| port.name.as_str()).collect();
            then["properties"][side] = json!({"description": names.join(", "), "minItems": least});
            if !ports.iter().any(|port| port.variadic) {
                then["properties"][side]["maxItems"] = ports.len().into();
            }
        }
        json!({"if": {"properties": {"op": {"const": op.name}}, "required": ["op"]}, "then": then})
    });
    let names = array(json!({"type": ["string", "null"]}));
    let op = json!({"enum": ops.iter().map(|op| &op.name).collect::<Vec<_>>()});
    let fields = json!({"op": op, "name": of_type("string"), "description": of_type("string"), "inputs": names, "outputs": names, "attributes": of_type("object")});
    let mut node = object(fields, &["op", "outputs"]);
    node["allOf"] = rules.collect();
    node
}

/// What the schemas refer to. Each takes as many of these, from the first on, as it needs.
fn definitions() -> Vec<(&'static str, Value)> {
    let text = of_type("string");
    let names = array(of_type("string"));
    let tensors = map(reference("tensor"));
    let input = object(
        json!({"dtype": reference("dtype"), "shape": reference("shape"), "default": reference("value")}),
        &["dtype", "shape"],
    );
    let graph = json!({
        "$schema": text, "version": {"const": super::graph::VERSION}, "description": text, "inputs": map(input), "constants": tensors,
        "nodes": array(reference("node")), "outputs": names, "types": map(reference("type")),
    });
    let body = json!({"description": text, "left": names, "right": names, "constants": tensors, "nodes": array(reference("node")), "outputs": names});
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
        ("shape", array(json!({"anyOf": [count(), {"type": "string", "minLength": 1}]}))),
        (
            "type",
            object(json!({"dtype": reference("dtype"), "shape": reference("shape")}), &["dtype", "shape"]),
        ),
        ("body", object(body, &["left", "right", "nodes", "outputs"])),
        ("node", node()),
        ("graph", object(graph, &["nodes", "outputs"])),
    ]
}

fn cases() -> Value {
    let text = of_type("string");
    let values = map(reference("value"));
    let tolerance = object(
        json!({"rtol": {"type": "number", "minimum": 0}, "atol": {"type": "number", "minimum": 0}}),
        &[],
    );
    let case = json!({
        "$schema": text, "name": text, "description": text, "graph": {"description": "Inline, as graph.json has it, or a path.", "type": ["object", "string"]},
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
        "choice",
        "reduction",
        "dtype",
        "size",
        "shape",
        "tensor",
        "operator",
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

fn target() -> Value {
    let text = of_type("string");
    let positive = json!({"type": "integer", "minimum": 1});
    let rate = json!({"type": "number", "exclusiveMinimum": 0});
    let fields = json!({
        "$schema": text, "description": text, "name": text, "tiles": positive, "tile_bytes": positive, "clock_hz": rate, "clock_ghz": rate,
        "workers": positive, "exchange_bytes_per_cycle": positive, "available_memory_proportion": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    });
    object(fields, &["tiles", "tile_bytes"])
}

/// More keys may be added, so no object is closed.
fn plan() -> Value {
    let open = |properties: Value, optional: &[&str]| {
        let required: Vec<String> = properties
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys().cloned())
            .filter(|key| !optional.contains(&key.as_str()))
            .collect();
        json!({"type": "object", "properties": properties, "required": required})
    };
    let text = of_type("string");
    let names = array(of_type("string"));
    let n = count();
    let range = json!({"type": "array", "items": n, "minItems": 2, "maxItems": 2});
    let extent = open(json!({"groups": n, "slots": n, "columns": n, "updates": n}), &[]);
    let tile = json!({"tile": n, "groups": range, "slots": range, "columns": range, "updates": range, "bytes": n, "temporary_bytes": n, "real_updates": n});
    let step = json!({
        "kind": text, "backend": {"enum": ["cpu", "reference", "gpu"]}, "nodes": names, "output_bytes": n, "extent": extent, "split": extent, "indices": n,
        "passes": n, "worst_tile_bytes": n, "estimated_cycles": {"description": "From a model, never measured on an IPU.", "type": "integer"},
        "cycles": open(json!({"exchange": n, "compute": n, "merge": n}), &[]), "tiles": array(open(tile, &["real_updates"])),
    });
    open(
        json!({
            "target": open(json!({"name": text, "tiles": n, "tile_bytes": n, "clock_hz": of_type("number")}), &["clock_hz"]),
            "rewrites": array(open(json!({"rule": text, "nodes": names}), &[])),
            "steps": array(open(step, &["extent", "split", "indices"])),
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
        ("graph", reference("graph"), 11),
        ("tensor", tensors, 5),
        ("case", cases(), 8),
        ("op", op(), 4),
        ("target", target(), 0),
        ("plan", plan(), 0),
    ];
    for (name, body, needed) in schemas {
        let mut schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": format!("strew {name}")});
        body.as_object().unwrap().iter().for_each(|(key, value)| schema[key] = value.clone());
        schema["$defs"] = definitions().into_iter().take(needed).collect();
        check_generated(&format!("schemas/{name}.json"), &format!("{schema:#}\n"));
    }
}

#[test]
fn the_op_reference_is_up_to_date() {
    let sections: Vec<String> = OpDefinition::all().iter().map(ToString::to_string).collect();
    let title = "# Op reference\n\nGenerated from `ops/`. [semantics.md](semantics.md) has the rules that the scatters and combinators share.\n";
    check_generated("docs/ops.md", &format!("{title}\n{}", sections.join("\n")));
}
