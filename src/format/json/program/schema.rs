//! The schema of a program file.

use serde_json::{Value, json};

use super::VERSION;
use super::names::Named;
use crate::format::json::schema::{array, count, map, object, of_type, reference, target};
use crate::program::{Binary, Encoding, IndexLayout, Record, Unary};
use crate::tile::Order;

fn one_of<T: Named>() -> Value {
    json!({"enum": Vec::from_iter(T::names())})
}

fn name() -> Value {
    of_type("string")
}

fn flag() -> Value {
    of_type("boolean")
}

fn kernel() -> Value {
    json!({"enum": ["interpreter", "pair"]})
}

fn strides() -> Value {
    array(of_type("integer"))
}

pub(in crate::format::json) fn program() -> Value {
    let input = json!({"dtype": reference("dtype"), "shape": array(count()), "default": reference("value")});
    let output = json!({"dtype": reference("dtype"), "shape": reference("shape"), "value": name()});
    let known = json!({"enum": ["host", "ipu-mk1", "ipu-mk2"]});
    let fields = json!({
        "$schema": name(),
        "description": name(),
        "program_version": {"enum": Vec::from_iter(1..=VERSION)},
        "target": {"anyOf": [known, object(json!({"name": known}), &["name"]), target()]},
        "order": one_of::<Order>(),
        "inputs": map(object(input, &["dtype", "shape"])),
        "constants": map(reference("tensor")),
        "steps": array(json!({"anyOf": steps()})),
        "outputs": map(object(output, &["dtype", "shape"])),
    });
    object(fields, &["program_version", "steps", "outputs"])
}

/// The parts that several kinds of step have.
pub(in crate::format::json) fn definitions() -> Vec<(&'static str, Value)> {
    let view = json!({"value": name(), "shape": array(count()), "strides": strides(), "offset": count()});
    let source = json!({"shape": array(count()), "code": reference("code"), "kernel": kernel()});
    let indices = json!({
        "value": name(),
        "shape": array(count()),
        "count": count(),
        "bounds": array(count()),
        "wraps": flag(),
        "skips": flag(),
        "encoding": one_of::<Encoding>(),
    });
    let extent = json!({"groups": count(), "slots": count(), "columns": count(), "updates": count()});
    let range = json!({"type": "array", "items": count(), "minItems": 2, "maxItems": 2});
    let tile = json!({
        "tile": count(),
        "groups": range,
        "slots": range,
        "columns": range,
        "updates": range,
        "bytes": count(),
        "temporary_bytes": count(),
        "real_updates": count(),
    });
    vec![
        ("view", json!({"anyOf": [name(), object(view, &["value", "shape"])]})),
        ("source", json!({"anyOf": [name(), object(source, &["shape", "code"])]})),
        ("code", array(json!({"anyOf": instructions()}))),
        ("indices", object(indices, &["value", "bounds"])),
        ("extent", object(extent, &["groups", "slots", "columns", "updates"])),
        ("tiles", array(object(tile, &["tile", "groups", "slots", "columns", "updates"]))),
    ]
}

fn instructions() -> Vec<Value> {
    let computed: Vec<&str> = Unary::names().chain(Binary::names()).chain(["where"]).collect();
    let read = json!({"op": {"const": "read"}, "value": name(), "strides": strides(), "offset": count(), "rows": name(), "axis": count()});
    let constant =
        json!({"op": {"const": "constant"}, "dtype": reference("dtype"), "value": reference("number")});
    let cast = json!({"op": {"const": "cast"}, "dtype": reference("dtype"), "of": array(count())});
    vec![
        object(read, &["op", "value"]),
        object(json!({"op": {"enum": ["left", "right"]}, "operand": count()}), &["op"]),
        object(constant, &["op", "dtype", "value"]),
        object(cast, &["op", "dtype", "of"]),
        object(json!({"op": {"enum": computed}, "of": array(count())}), &["op", "of"]),
    ]
}

fn step(kinds: &[&str], own_fields: Value, required: &[&str]) -> Value {
    let mut fields = json!({
        "kind": {"enum": kinds},
        "description": name(),
        "nodes": array(name()),
        "node": name(),
        "outputs": map(reference("type")),
        "extent": reference("extent"),
        "tiles": reference("tiles"),
    });
    for (key, schema) in own_fields.as_object().unwrap() {
        fields[key] = schema.clone();
    }
    object(fields, &[&["kind", "outputs"], required].concat())
}

fn steps() -> Vec<Value> {
    let number = reference("number");
    let scatter = json!({
        "reduction": reference("reduction"),
        "updates": reference("source"),
        "indices": reference("indices"),
        "layout": one_of::<IndexLayout>(),
        "initial": name(),
        "fill": number,
        "start_takes_part": flag(),
        "joined": flag(),
        "reset": object(json!({"by": reference("reduction"), "value": number}), &["by", "value"]),
        "record": one_of::<Record>(),
        "available_memory_proportion": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    });
    let gather = json!({"table": reference("view"), "indices": reference("indices"), "layout": one_of::<IndexLayout>()});
    let fold = json!({
        "operands": array(reference("source")),
        "outer": count(),
        "len": count(),
        "inner": count(),
        "body": object(json!({"code": reference("code"), "results": array(count()), "kernel": kernel()}), &["code", "results"]),
        "neutral": array(number.clone()),
        "seeded": flag(),
        "kept": array(count()),
        "exclusive": flag(),
        "reverse": flag(),
    });
    let select = json!({
        "operand": name(),
        "outer": count(),
        "len": count(),
        "inner": count(),
        "k": count(),
        "largest": flag(),
        "nan_best": flag(),
    });
    let unplanned = json!({"operands": array(name()), "graph": {"description": "As graph.json has it.", "type": "object"}});
    vec![
        step(&["scatter"], scatter, &["reduction", "updates", "indices", "layout", "extent", "tiles"]),
        step(&["gather"], gather, &["table", "indices", "layout", "extent", "tiles"]),
        step(&["elementwise", "copy"], json!({"source": reference("source")}), &["source"]),
        step(&["copy"], json!({"base": name(), "pieces": array(reference("view"))}), &["pieces"]),
        step(&["check_indices", "sort"], json!({"indices": reference("indices")}), &["indices"]),
        step(&["reduce", "scan"], fold, &["operands", "outer", "len", "inner", "body", "neutral"]),
        step(&["matmul"], json!({"left": reference("view"), "right": reference("view")}), &["left", "right"]),
        step(&["select"], select, &["operand", "outer", "len", "inner", "k"]),
        step(&["range"], json!({"start": number, "delta": number}), &["start", "delta"]),
        step(&["sizes"], json!({"sizes": strides()}), &["sizes"]),
        step(&["unplanned"], unplanned, &["operands", "graph"]),
    ]
}
