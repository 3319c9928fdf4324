//! The stored cases, the exported models and the ops' own examples.

use serde_json::{Value, json};
use strew::{Backend, Graph, Options, Target, check_cases};

use crate::support::{built_in_ops, sorted_entries};

fn every_way() -> Vec<Options> {
    let default = Options::default;
    vec![
        default(),
        default().backend(Backend::Reference),
        default().optimize(false),
        default().tiles(1),
        default().tiles(7),
        default().tiles(64),
        default().target(Target::ipu_mk1()),
        default().target(Target::ipu_mk2()),
    ]
}

#[test]
fn the_cases_pass_on_every_back_end_cut_and_target() {
    for options in every_way() {
        check_cases("tests/cases", &options).unwrap();
        check_cases("examples", &options).unwrap();
    }
}

/// Each folder's case has both of its data sets, and its gradients.
#[cfg(feature = "onnx")]
#[test]
fn the_exported_models_pass_on_every_back_end_cut_and_target() {
    for options in every_way() {
        assert_eq!(check_cases("tests/models", &options).unwrap(), 43);
    }
}

fn read_json(path: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn example_case(op: &str) -> Value {
    let example = read_json(format!("ops/{op}.json"))["example"].take();
    let names = |side: &str| example[side].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let attributes = example.get("attributes").cloned().unwrap_or(json!({}));
    let node =
        json!({"op": op, "inputs": names("inputs"), "outputs": names("outputs"), "attributes": attributes});
    let graph = json!({"constants": example["inputs"], "nodes": [node], "outputs": names("outputs")});
    json!({"name": op, "graph": graph, "outputs": example["outputs"]})
}

#[test]
fn the_example_of_every_op_is_right() {
    let cases: Vec<Value> = built_in_ops().iter().map(|op| example_case(op)).collect();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ops.json"), json!(cases).to_string()).unwrap();
    for options in every_way() {
        assert_eq!(check_cases(folder.path(), &options).unwrap(), cases.len());
    }
}

pub fn schema(name: &str) -> jsonschema::Validator {
    jsonschema::validator_for(&read_json(format!("schemas/{name}.json"))).unwrap()
}

#[test]
fn the_schemas_admit_what_strew_reads_and_writes() {
    let graphs = schema("graph");
    let cases = schema("case");
    let ops = schema("op");
    for file in sorted_entries("ops") {
        ops.validate(&read_json(file)).unwrap();
    }
    for file in sorted_entries("tests/cases") {
        let all = read_json(file);
        for case in all.as_array().unwrap().iter().filter(|case| case.get("error").is_none()) {
            cases.validate(case).unwrap();
            graphs.validate(&case["graph"]).unwrap();
            let graph = Graph::from_json(&case["graph"].to_string()).unwrap();
            let written = graph.grad(&[]).unwrap_or(graph).to_json();
            graphs.validate(&serde_json::from_str(&written).unwrap()).unwrap();
            // A whole number in an attribute is read as an integer.
            assert_eq!(
                Graph::from_json(&written).unwrap().to_json().replace(".0", ""),
                written.replace(".0", "")
            );
        }
    }
    schema("tensor").validate(&read_json("examples/neighbours/inputs.json")).unwrap();
}

#[test]
fn the_graph_schema_refuses_what_an_ops_definition_does() {
    let graphs = schema("graph");
    let valid = read_json("examples/neighbours/graph.json");
    assert!(graphs.is_valid(&valid));
    for (attribute, value) in [("axes", json!(0)), ("reduction", json!("median")), ("group_size", json!(0))] {
        let mut graph = valid.clone();
        graph["nodes"][0]["attributes"][attribute] = value;
        assert!(!graphs.is_valid(&graph), "{attribute}");
    }
}

#[test]
fn a_wrong_expectation_fails_and_says_where() {
    let folder = tempfile::tempdir().unwrap();
    let mut case = example_case("Add");
    case["outputs"]["C"]["data"][1] = json!(11);
    std::fs::write(folder.path().join("case.json"), case.to_string()).unwrap();
    let failure = check_cases(folder.path(), &Options::default()).unwrap_err().to_string();
    assert!(
        failure.contains("at [1]: 10.0, expected 11.0") && failure.contains("0 passed, 1 failed"),
        "{failure}"
    );
    assert!(check_cases("ops", &Options::default()).is_err(), "finding no case is a failure");
}

#[test]
fn modules_import_only_from_those_before_them() {
    let lib = std::fs::read_to_string("src/lib.rs").unwrap();
    let modules: Vec<&str> =
        lib.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    for (position, module) in modules.iter().enumerate() {
        let mut waiting: Vec<std::path::PathBuf> =
            vec![format!("src/{module}").into(), format!("src/{module}.rs").into()];
        while let Some(path) = waiting.pop() {
            waiting.extend(std::fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
            // The one way back: the registry reads the table of built-in ops.
            if path.ends_with("opset/registry.rs") {
                continue;
            }
            let text = std::fs::read_to_string(&path).unwrap_or_default();
            let later =
                modules[position + 1..].iter().find(|later| text.contains(&format!("crate::{later}::")));
            assert_eq!(later, None, "{} imports from a later module", path.display());
        }
    }
    assert!(modules.len() > 10);
}
