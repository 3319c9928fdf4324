//! Constants that are replaced, or trained.

use serde_json::json;
use strew::{Code, Graph, Options, Tensor};

use crate::command::*;
use crate::support::*;

const LINE: &str = r#"{
    "inputs": {"x": {"dtype": "f32", "shape": ["n"]}},
    "constants": {"w": {"dtype": "f32", "data": [2]}, "b": {"dtype": "f32", "data": 1}, "shape": {"dtype": "i64", "data": [-1]}},
    "nodes": [
        {"op": "Mul", "inputs": ["x", "w"], "outputs": ["scaled"]},
        {"op": "Add", "inputs": ["scaled", "b"], "outputs": ["sum"]},
        {"op": "Reshape", "inputs": ["sum", "shape"], "outputs": ["y"]}
    ],
    "outputs": ["y"]}"#;

fn line() -> Graph {
    Graph::from_json(LINE).unwrap()
}

fn y_at_3(graph: &Graph) -> Vec<f64> {
    let outputs = graph.compile(&Options::default()).unwrap().run([("x", vec![3f32].into())]).unwrap();
    values(outputs.get("y").unwrap())
}

#[test]
fn weights_replace_constants_and_defaults_of_the_same_type() {
    for graph in [line(), line().with_parameters_as_inputs().unwrap()] {
        assert_eq!(y_at_3(&graph), [7.0]);
        assert_eq!(y_at_3(&graph.with_weights([("w", vec![5f32].into())]).unwrap()), [16.0]);
        let with = |name: &str, tensor: Tensor<'static>| graph.with_weights([(name, tensor)]);
        assert_fails(with("w", vec![5f64].into()), Code::Input, &["`w` is f64[1]", "f32[1]"]);
        assert_fails(with("w", vec![5f32; 2].into()), Code::Input, &["`w` is f32[2]"]);
        assert_fails(with("shap", integers(&[1])), Code::Input, &["did you mean `shape`"]);
        assert_fails(with("x", vec![5f32].into()), Code::Input, &["no constant `x`"]);
        assert_fails(with("scaled", vec![5f32].into()), Code::Input, &["no constant `scaled`"]);
    }
}

#[test]
fn types_follow_a_replaced_constant() {
    let fixed = line().with_weights([("shape", integers(&[4]))]).unwrap();
    assert_eq!(fixed.type_of("y").unwrap().to_string(), "f32[4]");
}

#[test]
fn a_model_is_trained_by_one_program_and_saved_with_its_new_weights() {
    let model = line();
    assert_eq!(model.parameters(), ["w", "b"]);
    let gradient = model.with_parameters_as_inputs().unwrap().grad(&model.parameters()).unwrap();
    let program = gradient.compile(&Options::default()).unwrap();
    let x = [-1f32, 0.0, 1.0];
    let mut w = 2f32;
    let mut b = 1f32;
    for _ in 0..60 {
        let errors = x.map(|x| (w * x + b) - (-3.0 * x + 0.5));
        let inputs = [
            ("x", x[..].into()),
            ("y.grad", errors[..].into()),
            ("w", vec![w].into()),
            ("b", Tensor::scalar(b)),
        ];
        let outputs = program.run(inputs).unwrap();
        w -= 0.2 * values(outputs.get("w.grad").unwrap())[0] as f32;
        b -= 0.2 * values(outputs.get("b.grad").unwrap())[0] as f32;
    }
    let scratch = Scratch::new();
    let trained = model.with_weights([("w", vec![w].into()), ("b", Tensor::scalar(b))]).unwrap();
    trained.save(scratch.path("trained.onnx")).unwrap();
    let y = y_at_3(&Graph::load(scratch.path("trained.onnx")).unwrap())[0];
    assert!((y + 8.5).abs() < 1e-4, "{y}");
}

#[test]
fn every_command_takes_weights_and_a_later_file_counts() {
    let scratch = Scratch::new();
    let graph = scratch.file("line.json", LINE);
    let x = scratch.file("x.json", "[3]");
    let first = scratch.file("first.json", r#"{"w": [4], "b": 10}"#);
    let second = scratch.path("second.npz");
    strew::save_tensors(&second, [("w", &vec![5f32].into())]).unwrap();
    let run = strew(&["run", &graph, "-i", &x, "--weights", &first, "--weights", &second]);
    assert_eq!(run.succeeded().json()["y"]["data"], json!([25.0]));

    let model = scratch.path("trained.onnx");
    strew(&["convert", &graph, &model, "--weights", &first]).succeeded();
    assert_eq!(y_at_3(&Graph::load(&model).unwrap()), [22.0]);
    strew(&["convert", &second, "-", "--weights", &first]).said(2, &["needs a graph"]);

    let gradient = strew(&["grad", &graph, "--parameters", "--weights", &second]).succeeded().json();
    assert_eq!(gradient["inputs"]["w"]["default"]["data"], json!([5.0]));
    assert_eq!(gradient["outputs"], json!(["y", "w.grad", "b.grad"]));

    let wrong = scratch.file("wrong.json", r#"{"v": {"dtype": "f32", "data": [4]}}"#);
    for command in ["run", "bench", "plan", "grad"] {
        strew(&[command, &graph, "--weights", &wrong]).said(1, &["error[input]", "`v`", "wrong.json"]);
    }
}

#[test]
fn weights_among_the_inputs_are_ignored_with_a_warning() {
    let scratch = Scratch::new();
    let graph = scratch.file("line.json", LINE);
    let x = scratch.file("x.json", "[3]");
    let same = scratch.file("same.json", r#"{"x": [3], "w": {"dtype": "f64", "data": [2]}}"#);
    strew(&["run", &graph, "-i", &same]).succeeded();
    for other in [r#"{"x": [3], "w": [9]}"#, r#"{"w": [9]}"#, r#"{"w": "damaged", "b": 1}"#] {
        let other = scratch.file("other.json", other);
        let ended = strew(&["run", &graph, "-i", &x, "-i", &other]).said(0, &["warning", "`w`", "--weights"]);
        assert_eq!(ended.json()["y"]["data"], json!([7.0]));
    }
}

#[test]
fn folded_weights_earn_a_notice_with_the_recipe() {
    let scratch = Scratch::new();
    let folded = scratch.file("folded.json", LINE.replace(r#""w""#, r#""onnx::MatMul_38""#));
    strew(&["grad", &folded, "--parameters"]).said(0, &["onnx::MatMul_38", "do_constant_folding=False"]);
    let weights = scratch.file("w.json", r#"{"lin.weight": {"dtype": "f32", "data": [4]}}"#);
    strew(&["run", &folded, "--weights", &weights]).said(1, &["`lin.weight`", "do_constant_folding=False"]);
    strew(&["grad", GRAPH, "--parameters"]).said(1, &["error[not_differentiable]", "no float constant"]);
}
