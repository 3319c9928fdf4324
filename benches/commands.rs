//! Times each command, from start to exit, at a usual size and at ten times that. A ratio far above 10 is a fault.
//!
//! `cargo bench --bench commands`

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

const REPEATS: usize = 3;

/// Files of some size, and the commands to time on them.
struct Workload {
    name: &'static str,
    usual_size: usize,
    write: fn(&Path, usize),
    commands: &'static [&'static str],
}

const WORKLOADS: &[Workload] = &[
    Workload {
        name: "nodes",
        usual_size: 10_000,
        write: write_chain,
        commands: &[
            "check graph.json",
            "check graph.json --json",
            "run graph.json -i inputs.json",
            "grad graph.json",
            "optimize graph.json",
            "plan graph.json",
            "lower graph.json --no-optimize -o program.json",
            "run program.json -i inputs.json",
            "bench graph.json -i inputs.json --runs 1",
            "convert graph.json graph.onnx",
            "check graph.onnx",
        ],
    },
    Workload {
        name: "inputs",
        usual_size: 4_000,
        write: write_many_inputs,
        commands: &["run graph.json -i inputs.json", "grad graph.json"],
    },
    Workload {
        name: "elements",
        usual_size: 1_000_000,
        write: write_long_tensor,
        commands: &["convert x.json x.npz", "convert x.npz x.safetensors", "convert x.safetensors x.json"],
    },
    Workload { name: "cases", usual_size: 500, write: write_cases, commands: &["test cases.json"] },
];

fn main() {
    println!("{:46} {:>16} {:>9} {:>10} {:>6}", "command", "usual size", "ms", "ms at 10x", "ratio");
    for workload in WORKLOADS {
        let usual = measure(workload, workload.usual_size);
        let tenfold = measure(workload, 10 * workload.usual_size);
        let size = format!("{} {}", workload.usual_size, workload.name);
        for ((command, usual), tenfold) in workload.commands.iter().zip(usual).zip(tenfold) {
            let usual = usual.as_secs_f64() * 1e3;
            let tenfold = tenfold.as_secs_f64() * 1e3;
            println!("{command:46} {size:>16} {usual:9.1} {tenfold:10.1} {:6.1}", tenfold / usual);
        }
    }
}

/// The least time of each command.
fn measure(workload: &Workload, size: usize) -> Vec<Duration> {
    let folder = tempfile::tempdir().unwrap();
    (workload.write)(folder.path(), size);
    let least_time = |command: &&str| (0..REPEATS).map(|_| time(command, folder.path())).min().unwrap();
    workload.commands.iter().map(least_time).collect()
}

fn time(arguments: &str, folder: &Path) -> Duration {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strew"));
    command.args(arguments.split(' ')).current_dir(folder).stdout(Stdio::null());
    let start = Instant::now();
    assert!(command.status().unwrap().success(), "`strew {arguments}` failed");
    start.elapsed()
}

fn save(folder: &Path, name: &str, content: Value) {
    fs::write(folder.join(name), content.to_string()).unwrap();
}

fn vector_type() -> Value {
    json!({"dtype": "f32", "shape": [4]})
}

fn chain(length: usize) -> Value {
    let node =
        |at: usize| json!({"op": "Relu", "inputs": [format!("v{at}")], "outputs": [format!("v{}", at + 1)]});
    let nodes: Vec<Value> = (0..length).map(node).collect();
    json!({"inputs": {"v0": vector_type()}, "nodes": nodes, "outputs": [format!("v{length}")]})
}

fn write_chain(folder: &Path, length: usize) {
    save(folder, "graph.json", chain(length));
    save(folder, "inputs.json", json!({"v0": [1, -2, 3, -4]}));
}

/// Each input is negated into an output of its own.
fn write_many_inputs(folder: &Path, count: usize) {
    let mut declarations = Map::new();
    let mut tensors = Map::new();
    let mut nodes = Vec::new();
    let mut outputs = Vec::new();
    for number in 0..count {
        let input = format!("x{number}");
        let output = format!("y{number}");
        nodes.push(json!({"op": "Neg", "inputs": [input], "outputs": [output]}));
        declarations.insert(input.clone(), vector_type());
        tensors.insert(input, json!([1, -2, 3, -4]));
        outputs.push(output);
    }
    save(folder, "graph.json", json!({"inputs": declarations, "nodes": nodes, "outputs": outputs}));
    save(folder, "inputs.json", tensors.into());
}

fn write_long_tensor(folder: &Path, len: usize) {
    let mut random = fastrand::Rng::with_seed(0);
    let elements: Vec<f32> = (0..len).map(|_| random.f32()).collect();
    strew::save_tensors(folder.join("x.json"), [("x", &elements.into())]).unwrap();
}

fn write_cases(folder: &Path, count: usize) {
    let case = json!({"graph": chain(3), "inputs": {"v0": [1, -2, 3, -4]}, "outputs": {"v3": [1, 0, 3, 0]}});
    save(folder, "cases.json", vec![case; count].into());
}
