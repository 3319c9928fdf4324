//! The command line, and the examples of it in the docs.

use std::fs;
use std::path::PathBuf;

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::command::*;
use crate::support::sorted_entries;

/// A `$ strew` or `$ cargo run` line of a `console` block, and what follows it.
struct Example {
    arguments: String,
    printed: String,
}

fn examples_in(page: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    for rest in page.split("```console").skip(1) {
        let (block, _) = rest.split_once("```").unwrap();
        for example in block.split("\n$ ").skip(1) {
            let (command, printed) = example.split_once('\n').unwrap_or((example, ""));
            let arguments =
                command.strip_prefix("strew ").or(command.strip_prefix("cargo run --release -- "));
            if let Some(arguments) = arguments {
                examples.push(Example { arguments: arguments.to_owned(), printed: printed.to_owned() });
            }
        }
    }
    examples
}

#[test]
fn the_commands_in_the_docs_print_what_they_show() {
    let mut pages = sorted_entries("docs");
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push(PathBuf::from("README.md"));
    let mut count = 0;
    for page in pages {
        let text = fs::read_to_string(&page).unwrap().replace("\r\n", "\n");
        for Example { arguments, printed } in examples_in(&text) {
            let ended = strew(&Vec::from_iter(arguments.split(' ')));
            let found = ended.out + &ended.err;
            assert_eq!(found.trim_end(), printed.trim_end(), "{}: {arguments}", page.display());
            count += 1;
        }
    }
    assert!(count >= 4);
}

#[test]
fn faults_exit_with_1_and_wrong_calls_with_2() {
    let missing =
        strew(&["run", GRAPH]).said(1, &["error[input]: input `messages` (f32[edges, 2]) is missing"]);
    assert_eq!(missing.out, "");
    strew(&["check", "no such file.json"]).said(1, &["error[io]"]);
    strew(&["test", "schemas/plan.json"]).said(1, &[]);
    strew(&["run"]).said(2, &["<GRAPH>"]);
    strew(&["run", GRAPH, "--threads", "0"]).said(2, &["--threads"]);
    strew(&["run", GRAPH, "-o", "out.csv"]).said(2, &["out.csv", ".npz"]);
    strew(&["plan", GRAPH, "--target", "tpu"]).said(2, &["ipu-mk2"]);
    strew(&["check", GRAPH, "--dim", "edges"]).said(2, &["`=`"]);
}

#[test]
fn check_reports_json() {
    let report = strew(&["check", GRAPH, "--dim", "edges=5", "--json"]).succeeded().json();
    assert_eq!(report["types"]["messages"], json!({"dtype": "f32", "shape": [5, 2]}));
    let node = &report["nodes"][0];
    assert_eq!([&node["name"], &node["op"], &node["index_form"]], ["aggregate", "ScatterReduce", "vector"]);
    assert_eq!(node["setup"]["backward_shape"], json!([5, 2]));
    assert_eq!(node["grad_ops"][0]["input_mapper"][0], json!({"kind": "output_grad", "index": 0}));
    assert_eq!(report["errors"], json!([]));
    let strict = strew(&["check", GRAPH, "--dim", "edges=1", "--strict", "--json"]).said(1, &[]).json();
    assert_eq!(strict["errors"][0]["code"], "unsupported");
    assert_eq!(strict["errors"][0]["node"], "aggregate");
}

#[test]
fn bench_reports_json() {
    let times = strew(&["bench", GRAPH, "-i", INPUTS, "--runs", "3", "--json"]).succeeded().json();
    assert_eq!(times["runs"], 3);
    assert!(times["min_s"].as_f64().unwrap() <= times["median_s"].as_f64().unwrap());
    assert_eq!(times["steps"][0]["kind"], "scatter");
}

#[test]
fn graphs_and_tensors_pass_through_files() {
    let scratch = Scratch::new();
    let seed = scratch.path("a = b.npy");
    let model = scratch.path("grad.onnx");
    let graph = scratch.path("grad.json");
    let results = scratch.path("out.npz");
    let text = scratch.path("out.json");
    let commands = [
        &["run", GRAPH, "-i", INPUTS, "-o", &seed][..],
        &["grad", GRAPH, "--wrt", "messages", "-o", &model],
        &["convert", &model, &graph],
        &["convert", &graph, &graph],
        &["run", &graph, "-i", INPUTS, "-i", &format!("nodes.grad={seed}"), "-o", &results],
        &["convert", &results, &text],
        &["convert", &text, &text],
    ];
    for arguments in commands {
        assert_eq!(strew(arguments).succeeded().out, "");
    }
    let outputs = strew(&["convert", &text, "-"]).succeeded().json();
    assert_eq!(outputs["messages.grad"]["data"], json!([3.0, 30.0, 3.0, 30.0, 3.0, 30.0, 4.0, 40.0]));
}

#[test]
fn grad_takes_outputs_to_differentiate_and_goes_forward_or_twice() {
    let square_and_negation = br#"{"inputs": {"x": {"dtype": "f64", "shape": []}}, "outputs": ["y", "z"], "nodes": [
        {"op": "Mul", "inputs": ["x", "x"], "outputs": ["y"]}, {"op": "Neg", "inputs": ["x"], "outputs": ["z"]}]}"#;
    let scratch = Scratch::new();
    let inputs = scratch.file("inputs.json", r#"{"x": 3, "x.tangent": 2}"#);
    let run = |graph: &[u8]| piped(graph, &["run", "-", "-i", &inputs]).succeeded().json();
    let first = piped(square_and_negation, &["grad", "-", "--of", "y"]).succeeded().bytes;
    assert_eq!(run(&first)["x.grad"]["data"], json!([6.0]));
    let second = piped(&first, &["grad", "-", "--of", "x.grad", "--wrt", "x"]).succeeded().bytes;
    assert_eq!(run(&second)["x.grad2"]["data"], json!([2.0]));
    let forward = run(&piped(square_and_negation, &["grad", "-", "--forward"]).succeeded().bytes);
    assert_eq!(forward["y.tangent"]["data"], json!([12.0]));
    assert_eq!(forward["z.tangent"]["data"], json!([-2.0]));

    let case = json!({
        "graph": serde_json::from_slice::<serde_json::Value>(&first).unwrap(),
        "inputs": {"x": 3}, "grad": {"seeds": {"x.grad": 1}, "expected": {"x": 2}},
    });
    piped(case.to_string().as_bytes(), &["test", "-"]).succeeded();
}

#[test]
fn a_misspelt_input_is_told_from_the_right_one() {
    let scratch = Scratch::new();
    let inputs = scratch.file("in.json", r#"{"mesages": [[1, 2]], "targets": [0]}"#);
    strew(&["run", GRAPH, "-i", &inputs]).said(1, &["`mesages` is no input", "did you mean `messages`?"]);
    strew(&["run", GRAPH, "-i", &format!("target={inputs}")]).said(1, &["did you mean `targets`?"]);
}

#[test]
fn ops_and_completions_are_listed() {
    assert!(strew(&["ops"]).succeeded().out.contains("ScatterReduce "));
    assert!(strew(&["ops", "Gather"]).succeeded().out.contains("-> output"));
    strew(&["ops", "gather"]).said(1, &["did you mean `Gather`"]);
    assert!(strew(&["completions", "bash"]).succeeded().out.contains("--no-optimize"));
}

#[test]
fn a_program_file_goes_wherever_a_graph_does() {
    let scratch = Scratch::new();
    let program = scratch.path("program.json");
    strew(&["lower", GRAPH, "-i", INPUTS, "--tiles", "2", "-o", &program]).succeeded();
    let expected = strew(&["run", GRAPH, "-i", INPUTS]).succeeded();
    assert_eq!(strew(&["run", &program, "-i", INPUTS]).succeeded().out, expected.out);
    assert_eq!(
        strew(&["run", &program, "-i", INPUTS, "--tiles", "3"]).said(0, &["runs as written"]).out,
        expected.out
    );
    assert_eq!(
        strew(&["check", &program, "--json"]).succeeded().json()["types"]["nodes"]["shape"],
        json!([4, 2])
    );
    let steps = |arguments: &[&str]| strew(arguments).succeeded().json()["steps"].take();
    let planned = steps(&["plan", GRAPH, "-i", INPUTS, "--tiles", "2", "--json"]);
    assert_eq!(steps(&["plan", &program, "-i", INPUTS, "--json"])[0]["tiles"], planned[0]["tiles"]);
    assert_eq!(steps(&["bench", &program, "-i", INPUTS, "--cold", "--json"])[0]["kind"], "scatter");

    let inputs: serde_json::Value = serde_json::from_slice(&fs::read(INPUTS).unwrap()).unwrap();
    let inputs = json!({"messages": inputs["messages"], "targets": inputs["targets"]});
    let case = json!({"graph": "program.json", "inputs": inputs, "outputs": expected.json()});
    scratch.file("case.json", case.to_string());
    assert_eq!(strew(&["test", &scratch.path("")]).succeeded().out, "1 passed, 0 failed\n");

    strew(&["grad", &program]).said(1, &["needs a graph"]);
    strew(&["run", &program, "--weights", INPUTS]).said(1, &["`--weights` needs a graph"]);
    strew(&["lower", GRAPH]).said(1, &["--dim edges="]);
}

#[test]
fn a_trace_has_each_step_and_each_tile() {
    let scratch = Scratch::new();
    let trace = scratch.path("trace.npz");
    strew(&["run", GRAPH, "-i", INPUTS, "--tiles", "2", "--trace", &trace]).succeeded();
    let tensors = strew::load_tensors(&trace).unwrap();
    assert_eq!(Vec::from_iter(tensors.iter().map(|(name, _)| name)), ["nodes", "nodes/tile0", "nodes/tile1"]);
    strew(&["run", GRAPH, "--trace", &trace]).said(1, &["input `messages`"]);
}

#[test]
fn check_lists_assumptions_and_optimize_keeps_the_results() {
    let graph = br#"{"inputs": {"a": {"dtype": "f32", "shape": ["N"]}, "b": {"dtype": "f32", "shape": ["M"]}},
        "nodes": [{"op": "Identity", "inputs": ["a"], "outputs": ["same"]}, {"op": "MatMul", "inputs": ["same", "b"], "outputs": ["y"]}],
        "outputs": ["y"], "types": {"b": {"dtype": "f32", "shape": [2]}}}"#;
    let report = piped(graph, &["check", "-", "--json"]).succeeded().json();
    assert_eq!(
        report["assumptions"],
        json!([{"node": "y", "text": "N == M"}, {"value": "b", "text": "M == 2"}])
    );
    assert!(piped(graph, &["check", "-"]).succeeded().out.contains("node `y` assumes N == M"));

    let optimized = piped(graph, &["optimize", "-"]).succeeded();
    assert!(!optimized.out.contains("Identity"), "{}", optimized.out);
    let scratch = Scratch::new();
    let inputs = scratch.file("inputs.json", r#"{"a": [1, 2], "b": [3, 4]}"#);
    assert_eq!(
        piped(&optimized.bytes, &["run", "-", "-i", &inputs]).succeeded().json()["y"]["data"],
        json!([11.0])
    );
}
