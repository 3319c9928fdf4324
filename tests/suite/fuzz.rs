//! Seeded fuzzing. No input may panic, and whatever runs must equal the reference.

use fastrand::Rng;
use serde_json::{Value, json};
use strew::{DType, Graph, Op, Options, Tensor, ValueHandle};

use crate::scatters::{random_cut, random_cut_in, random_order};
use crate::support::*;

/// Takes a graph through everything that it can be given to, on small made-up inputs.
fn exercise(graph: &Graph, random: &mut Rng) {
    let inputs = made_up_inputs(graph, random);
    assert!(Graph::from_json(&graph.to_json()).is_ok(), "{}", graph.to_json());
    // Any of what follows may be refused, but none of it may panic.
    let _ = graph.check_strict();
    if let Ok(gradient) = graph.grad(&[]) {
        gradient.to_json();
    }
    let Ok(program) = graph.compile(&random_cut(random).memory_limit(1 << 24)) else { return };
    if let Ok(plan) = program.plan(inputs.clone()) {
        plan.to_svg();
    }
    let _ = program.run(inputs);
}

/// Zeros and ones, for each input that is small.
fn made_up_inputs(graph: &Graph, random: &mut Rng) -> Vec<(String, Tensor<'static>)> {
    let named_size = random.usize(..4);
    let mut inputs = Vec::new();
    for (name, ty) in graph.inputs() {
        let shape: Vec<usize> = ty.shape().iter().map(|dim| dim.size().unwrap_or(named_size)).collect();
        if shape.iter().all(|&size| size < 100) && element_count(&shape) < 1e4 {
            inputs.push((name.to_owned(), tensor(ty.dtype(), &shape, || random.u8(..2).into())));
        }
    }
    inputs
}

/// As a float, which cannot overflow.
fn element_count(shape: &[usize]) -> f64 {
    shape.iter().map(|&size| size as f64).product()
}

/// Changes, repeats or removes one part of it.
pub fn mutate(value: &mut Value, random: &mut Rng) {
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
    let deeper = !one_in(12, random);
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
                _ if one_in(10, random) => drop(fields.remove(&key)),
                _ => mutate(&mut fields[&key], random),
            }
        }
        _ => *value = pick(random, odd.as_array().unwrap()),
    }
}

/// The graphs of the stored cases, and their gradient graphs.
fn stored_graphs() -> Vec<String> {
    let mut graphs = Vec::new();
    for file in sorted_entries("tests/cases") {
        let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        for case in cases {
            let text = case["graph"].to_string();
            if let Ok(gradient) = Graph::from_json(&text).and_then(|graph| graph.grad(&[])) {
                graphs.push(gradient.to_json());
            }
            graphs.push(text);
        }
    }
    graphs
}

#[test]
fn mutated_json_graphs() {
    let graphs = stored_graphs();
    let survivors = std::cell::Cell::new(0);
    for_seeds(4000, |random| {
        let mut graph: Value = serde_json::from_str(&graphs[random.usize(..graphs.len())]).unwrap();
        let part = pick(random, &["nodes", "nodes", "inputs"]);
        for _ in 0..random.usize(1..3) {
            mutate(&mut graph[part], random);
        }
        if let Ok(graph) = Graph::from_json(&graph.to_string()) {
            exercise(&graph, random);
            survivors.update(|count| count + 1);
        }
    });
    assert!(survivors.get() > 100);
}

#[cfg(feature = "cli")]
#[test]
fn damaged_files() {
    let folder = tempfile::tempdir().unwrap();
    let sample = awkward(&mut Rng::with_seed(0), DType::F32, &[2, 3]);
    let save = |extension: &str| {
        let path = folder.path().join(format!("sample.{extension}"));
        strew::save_tensors(&path, [("x", &sample)]).unwrap();
        path
    };
    let mut models: Vec<_> =
        sorted_entries("tests/models").iter().map(|folder| folder.join("model.onnx")).collect();
    models.retain(|model| model.exists());
    let tensors = ["npy", "npz", "safetensors", "pb", "json"].map(save);
    let loaded = std::cell::Cell::new(0);
    for_seeds(2000, |random| {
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
        if outcome.is_ok() {
            loaded.update(|count| count + 1);
        }
    });
    assert!(loaded.get() > 100);
}

/// The op with each usual set of attributes, in random order.
pub fn attribute_variants(name: &str, random: &mut Rng) -> Vec<Op> {
    let plain = Op::new(name);
    let along = Op::new(name).with("axis", random.i32(-2..2));
    let folding = along.clone().with("operator", pick(random, &["sum", "mul", "max"]));
    let reduction = pick(random, strew::Reduction::ALL);
    let scattering = along.clone().with("reduction", reduction).with("out_of_range", "skip");
    let mut variants = vec![
        plain.clone().with("to", pick(random, DType::ALL)),
        plain.clone().with("keepdims", false),
        scattering.clone().with("axis_size", 3),
        scattering,
        folding,
        along,
        plain,
    ];
    random.shuffle(&mut variants);
    variants
}

/// Tries ops on random operands, and keeps those that pass their checks.
pub fn random_graph(random: &mut Rng) -> Problem {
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
        let variants = attribute_variants(name, random);
        let Some(added) = variants.into_iter().find_map(|op| sketch.try_node(op, &inputs).ok()) else {
            continue;
        };
        let dims = sketch.builder.type_of(added).unwrap().shape();
        let largest_shape: Vec<usize> = dims.iter().map(|dim| dim.size().unwrap_or(70)).collect();
        if element_count(&largest_shape) < 1e5 {
            tensors.push(added);
        }
    }
    let outputs = [tensors[tensors.len() - 1], pick(random, &tensors), pick(random, &tensors)];
    sketch.finish(&outputs)
}

#[test]
fn random_graphs_equal_the_reference() {
    let compared = std::cell::Cell::new(0);
    for_seeds(120, |random| {
        let problem = random_graph(random);
        let limited = |options: Options| options.memory_limit(1 << 24);
        // Without dead code, whose errors need not be kept.
        let order = random_order(random);
        let plain = problem.run(&limited(reference().order(order)));
        let tuned = problem.run(&limited(random_cut_in(order, random).optimize(true)));
        let same_steps = problem.run(&limited(reference().optimize(true)));
        if plain.is_ok() && !tuned.as_ref().is_err_and(|error| error.code() == strew::Code::TileMemory) {
            assert_same(tuned, plain, &problem.graph.to_json());
            compared.update(|count| count + 1);
        } else if same_steps.is_ok() {
            assert_same(problem.run(&Options::default()), same_steps, &problem.graph.to_json());
        }
        if let Ok(gradient) = problem.graph.grad(&[]) {
            exercise(&gradient, random);
        }
    });
    assert!(compared.get() > 24, "{}", compared.get());
}
