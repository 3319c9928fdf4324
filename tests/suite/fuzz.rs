//! Seeded fuzzing. No input may panic, and whatever runs must equal the reference.
//! `FUZZ_ROUNDS=20 cargo test fuzz` runs twenty times as many.

use fastrand::Rng;
use serde_json::{Value, json};
use strew::{DType, Graph, Op, Options, Tensor, ValueHandle};

use crate::scatters::random_cut;
use crate::support::*;

fn rounds(count: u64) -> u64 {
    count * std::env::var("FUZZ_ROUNDS").map_or(1, |factor| factor.parse().unwrap())
}

/// Takes a graph through everything that it can be given to, on small made-up inputs.
fn exercise(graph: &Graph, random: &mut Rng) {
    let size = random.usize(..4);
    let input = |(name, ty): (&str, &strew::Type)| {
        let shape: Vec<usize> = ty.shape().iter().map(|dim| dim.size().unwrap_or(size)).collect();
        let small = shape.iter().all(|&size| size < 100)
            && shape.iter().map(|&size| size as f64).product::<f64>() < 1e4;
        small.then(|| (name.to_owned(), tensor(ty.dtype(), &shape, || random.u8(..2).into())))
    };
    let inputs: Vec<(String, Tensor)> = graph.inputs().filter_map(input).collect();
    let _ = (graph.check_strict(), graph.grad(&[]).map(|gradient| gradient.to_json()));
    assert!(Graph::from_json(&graph.to_json()).is_ok(), "{}", graph.to_json());
    if let Ok(program) = graph.compile(&random_cut(random).memory_limit(1 << 24)) {
        let _ =
            (program.plan_with_inputs(&[], inputs.clone()).map(|plan| plan.to_svg()), program.run(inputs));
    }
}

fn mutate(value: &mut Value, random: &mut Rng) {
    let odd = json!([
        0,
        1,
        -1,
        2,
        3,
        -3,
        33,
        4294967296u64,
        i64::MAX,
        i64::MIN,
        0.5,
        null,
        true,
        "",
        "n",
        "f16",
        "bool",
        "i64",
        "mean",
        "data",
        [],
        [0],
        [1, 1],
        {}
    ]);
    let deeper = random.u8(..12) > 0;
    match value {
        Value::Array(items) if deeper && !items.is_empty() => {
            let at = random.usize(..items.len());
            match random.u8(..8) {
                0 => drop(items.remove(at)),
                1 => items.push(items[at].clone()),
                _ => mutate(&mut items[at], random),
            }
        }
        Value::Object(fields) if deeper && !fields.is_empty() => {
            let key = fields.keys().nth(random.usize(..fields.len())).unwrap().clone();
            match key.as_str() {
                "op" => fields[&key] = pick(random, built_in_ops()).into(),
                _ if random.u8(..10) == 0 => drop(fields.remove(&key)),
                _ => mutate(&mut fields[&key], random),
            }
        }
        _ => *value = pick(random, odd.as_array().unwrap()),
    }
}

#[test]
fn mutated_json_graphs() {
    let read = |file: std::io::Result<std::fs::DirEntry>| {
        serde_json::from_slice::<Vec<Value>>(&std::fs::read(file.unwrap().path()).unwrap()).unwrap()
    };
    let mut graphs: Vec<String> = std::fs::read_dir("tests/cases")
        .unwrap()
        .flat_map(read)
        .map(|case| case["graph"].to_string())
        .collect();
    graphs.sort();
    graphs.extend(
        graphs
            .iter()
            .filter_map(|graph| Some(Graph::from_json(graph).ok()?.grad(&[]).ok()?.to_json()))
            .collect::<Vec<_>>(),
    );
    let survivors = std::cell::Cell::new(0);
    for_seeds(rounds(20_000), |random| {
        let mut graph: Value = serde_json::from_str(&graphs[random.usize(..graphs.len())]).unwrap();
        let part = pick(random, &["nodes", "nodes", "inputs"]);
        (0..random.usize(1..3)).for_each(|_| mutate(&mut graph[part], random));
        if let Ok(graph) = Graph::from_json(&graph.to_string()) {
            exercise(&graph, random);
            survivors.set(survivors.get() + 1);
        }
    });
    assert!(survivors.get() > 500);
}

#[cfg(feature = "cli")]
#[test]
fn damaged_files() {
    let folder = tempfile::tempdir().unwrap();
    let sample = awkward(&mut Rng::with_seed(0), DType::F32, &[2, 3]);
    let save = |extension: &str| {
        let path = folder.path().join(format!("sample.{extension}"));
        strew::save_tensors(&path, [("x", &sample)]).map(|()| path).unwrap()
    };
    let mut models: Vec<_> = std::fs::read_dir("tests/models")
        .unwrap()
        .map(|entry| entry.unwrap().path().join("model.onnx"))
        .filter(|path| path.exists())
        .collect();
    models.sort();
    let tensors = ["npy", "npz", "safetensors", "pb", "json"].map(save);
    let loaded = std::cell::Cell::new(0);
    for_seeds(rounds(10_000), |random| {
        let original = if random.bool() { pick(random, &models) } else { pick(random, &tensors) };
        let mut bytes = std::fs::read(&original).unwrap();
        let path = folder.path().join("damaged").with_extension(original.extension().unwrap());
        let at = random.usize(..bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1..4 => bytes[at] = random.u8(..),
            _ => bytes[at] ^= 1 << random.u8(..3),
        }
        std::fs::write(&path, bytes).unwrap();
        let outcome = if models.contains(&original) {
            Graph::load(&path).map(|graph| exercise(&graph, random))
        } else {
            strew::load_tensors(&path).map(drop)
        };
        loaded.set(loaded.get() + usize::from(outcome.is_ok()));
    });
    assert!(loaded.get() > 500);
}

/// Tries ops on random operands, and keeps those that pass their checks.
fn random_graph(random: &mut Rng) -> Problem {
    let mut sketch = Sketch::default();
    let dtype = pick(random, DType::ALL);
    let sizes = [pick(random, &[0, 1, 2, 2, 5, 40]), pick(random, &[1, 3, 17, 70])];
    let mut tensors: Vec<ValueHandle> = Vec::new();
    for _ in 0..3 {
        let shape: Vec<usize> =
            (0..random.usize(..4)).map(|_| pick(random, &[sizes[0], sizes[1], 1])).collect();
        tensors.push(sketch.input(awkward(random, dtype, &shape)));
    }
    // The reference sums a matrix product in another order.
    let mut ops: Vec<&str> = built_in_ops().iter().map(String::as_str).collect();
    ops.retain(|op| !["MatMul", "Gemm"].contains(op));
    for _ in 0..150 {
        let name = pick(random, &ops);
        let mut inputs = Vec::new();
        for position in 0..random.usize(1..6) {
            let shape = pick(random, &[vec![1], vec![1], vec![2], vec![], vec![sizes[0]], vec![sizes[0], 1]]);
            let list = tensor(DType::I64, &shape, || {
                pick(random, &[0, 0, 1, 1, -1, 2, sizes[0] as i32, sizes[1] as i32]).into()
            });
            inputs.push(match random.u8(..if position == 0 { 2 } else { 5 }) {
                0 => tensors[tensors.len() - 1],
                1 | 2 => pick(random, &tensors),
                3 => sketch.constant(list),
                _ => sketch.input(list),
            });
        }
        let axis = random.i32(-2..2);
        let plain = Op::new(name);
        let along = Op::new(name).with("axis", axis);
        let folding = along.clone().with("operator", pick(random, &["sum", "mul", "max"]));
        let scattering =
            along.clone().with("reduction", pick(random, strew::Reduction::ALL)).with("out_of_range", "skip");
        let mut variants = [
            plain.clone().with("to", pick(random, DType::ALL)),
            plain.clone().with("keepdims", false),
            scattering.clone().with("axis_size", 3),
            scattering,
            folding,
            along,
            plain,
        ];
        random.shuffle(&mut variants);
        let added = variants.into_iter().find_map(|op| sketch.try_node(op, &inputs).ok());
        let is_small = |value: &ValueHandle| {
            sketch
                .builder
                .type_of(*value)
                .unwrap()
                .shape()
                .iter()
                .map(|dim| dim.size().unwrap_or(70) as f64)
                .product::<f64>()
                < 1e5
        };
        tensors.extend(added.filter(is_small));
    }
    let outputs = [tensors[tensors.len() - 1], pick(random, &tensors), pick(random, &tensors)];
    sketch.finish(&outputs)
}

#[test]
fn random_graphs_equal_the_reference() {
    let compared = std::cell::Cell::new(0);
    for_seeds(rounds(1500), |random| {
        let problem = random_graph(random);
        let limited = |options: Options| options.memory_limit(1 << 24);
        // Without dead code, whose errors need not be kept.
        let plain = problem.run(&limited(reference()));
        let tuned = problem.run(&limited(random_cut(random).optimize(true)));
        let same_steps = problem.run(&limited(reference().optimize(true)));
        if plain.is_ok() && !tuned.as_ref().is_err_and(|error| error.code() == strew::Code::TileMemory) {
            assert_same(tuned, plain, &problem.graph.to_json());
            compared.set(compared.get() + 1);
        } else if same_steps.is_ok() {
            assert_same(problem.run(&Options::default()), same_steps, &problem.graph.to_json());
        }
        if let Ok(gradient) = problem.graph.grad(&[]) {
            exercise(&gradient, random);
        }
    });
    assert!(compared.get() > 300, "{}", compared.get());
}
