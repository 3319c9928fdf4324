//! The command line, and the examples of it in the docs.

use std::process::{Command, Stdio};

use pretty_assertions::assert_eq;
use serde_json::{Value, json};

const GRAPH: &str = "examples/neighbours/graph.json";
const INPUTS: &str = "examples/neighbours/inputs.json";

/// The exit status, standard output and standard error.
fn strew(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_strew")).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn json_of(arguments: &[&str]) -> Value {
    serde_json::from_str(&strew(arguments).1).unwrap()
}

/// In a `console` block, each `$ strew` or `$ cargo run` line is followed by what it prints.
#[test]
fn the_commands_in_the_docs_print_what_they_show() {
    let pages = std::fs::read_dir("docs")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|page| page.extension().is_some_and(|end| end == "md"));
    let mut count = 0;
    for page in pages.chain(["README.md".into()]) {
        let text = std::fs::read_to_string(&page).unwrap().replace("\r\n", "\n");
        for example in text
            .split("```console")
            .skip(1)
            .flat_map(|block| block.split("```").next().unwrap().split("\n$ ").skip(1))
        {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            let Some(arguments) =
                command.strip_prefix("strew ").or(command.strip_prefix("cargo run --release -- "))
            else {
                continue;
            };
            let (_, out, err) = strew(&arguments.split(' ').collect::<Vec<_>>());
            assert_eq!((out + &err).trim_end(), shown.trim_end(), "{}: {command}", page.display());
            count += 1;
        }
    }
    assert!(count >= 4);
}

#[test]
fn faults_exit_with_1_and_wrong_calls_with_2() {
    let (status, out, err) = strew(&["run", GRAPH]);
    assert_eq!(
        (status, &*out, err.lines().next().unwrap()),
        (1, "", "error[input]: input `messages` (f32[edges, 2]) is missing")
    );
    assert_eq!(strew(&["check", "no such file.json"]).0, 1);
    assert_eq!(strew(&["test", "schemas/plan.json"]).0, 1);
    for wrong in [
        &["run"][..],
        &["run", GRAPH, "--threads", "0"],
        &["run", GRAPH, "-o", "out.csv"],
        &["plan", GRAPH, "--target", "tpu"],
        &["check", GRAPH, "--dim", "edges"],
    ] {
        assert_eq!(strew(wrong).0, 2, "{wrong:?}");
    }
}

#[test]
fn check_and_bench_report_json() {
    let report = json_of(&["check", GRAPH, "--dim", "edges=5", "--json"]);
    assert_eq!(report["types"]["messages"], json!({"dtype": "f32", "shape": [5, 2]}));
    assert_eq!(
        (&report["nodes"], &report["errors"]),
        (&json!([{"name": "aggregate", "op": "ScatterReduce", "index_form": "vector"}]), &json!([]))
    );
    let strict = json_of(&["check", GRAPH, "--dim", "edges=1", "--strict", "--json"]);
    assert_eq!(
        (&strict["errors"][0]["code"], &strict["errors"][0]["node"]),
        (&json!("unsupported"), &json!("aggregate"))
    );
    let times = json_of(&["bench", GRAPH, "-i", INPUTS, "--runs", "3", "--json"]);
    assert!(
        times["runs"] == 3
            && times["min_s"].as_f64() <= times["median_s"].as_f64()
            && times["steps"][0]["kind"] == "scatter"
    );
}

#[test]
fn graphs_and_tensors_pass_through_files() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let seed = path("a = b.npy");
    let model = path("grad.onnx");
    let graph = path("grad.json");
    let results = path("out.npz");
    let text = path("out.json");
    let commands = [
        &["run", GRAPH, "-i", INPUTS, "-o", &seed][..],
        &["grad", GRAPH, "--wrt", "messages", "-o", &model],
        &["convert", &model, &graph],
        &["convert", &graph, &graph],
        &["run", &graph, "-i", INPUTS, "-i", &format!("nodes.grad={seed}"), "-o", &results],
        &["convert", &results, &text],
        &["convert", &text, &text],
    ];
    commands.iter().for_each(|arguments| assert_eq!(strew(arguments), (0, String::new(), String::new())));
    let outputs: Value = serde_json::from_slice(&std::fs::read(&text).unwrap()).unwrap();
    assert_eq!(outputs["messages.grad"]["data"], json!([3.0, 30.0, 3.0, 30.0, 3.0, 30.0, 4.0, 40.0]));
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let arguments =
        ["plan", GRAPH, "--dim", "edges=100000", "--order", "tiled", "--target", "ipu-mk2", "--json"];
    let mut child = Command::new(env!("CARGO_BIN_EXE_strew"))
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn ops_and_completions_are_listed() {
    assert!(
        strew(&["ops"]).1.contains("ScatterReduce ") && strew(&["ops", "Gather"]).1.contains("-> output")
    );
    assert!(
        strew(&["ops", "gather"]).2.contains("did you mean `Gather`")
            && strew(&["completions", "bash"]).1.contains("--no-optimize")
    );
}
