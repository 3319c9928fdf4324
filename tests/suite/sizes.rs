//! Inferred sizes against real ones, their text, and what a graph assumes of them.

use std::cell::Cell;
use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value, json};
use strew::{Code, DType, Dim, Graph, LoweredProgram, Op, Options, Outputs, Tensor, Type};

use crate::fuzz::attribute_variants;
use crate::support::*;

/// Numbers for the names of sizes.
type Numbers = Vec<(String, usize)>;

fn at(dim: &Dim, numbers: &Numbers) -> Option<usize> {
    dim.at(&Vec::from_iter(numbers.iter().map(|(name, size)| (name.as_str(), *size))))
}

/// Each output has its inferred type. A name that the data decides takes the first size that it is seen to have.
fn assert_sound(graph: &Graph, outputs: &Outputs, numbers: &Numbers) {
    let context = || format!("at {numbers:?}\n{}", graph.to_json());
    let mut numbers = numbers.clone();
    for (name, ty) in graph.outputs() {
        let real = outputs.get(name).unwrap();
        assert_eq!(
            (ty.dtype(), ty.shape().len()),
            (real.dtype(), real.shape().len()),
            "`{name}` {}",
            context()
        );
        for (dim, &size) in ty.shape().iter().zip(real.shape()) {
            match (at(dim, &numbers), dim.name()) {
                (Some(inferred), _) => assert_eq!(inferred, size, "`{name}` is {ty} {}", context()),
                (None, Some(fresh)) => numbers.push((fresh.to_owned(), size)),
                (None, None) => panic!("`{name}` is {ty}, which is no size {}", context()),
            }
        }
    }
}

/// Zeros and ones, which are in range as indices of any dimension above 1.
fn inputs_at(graph: &Graph, numbers: &Numbers, random: &mut Rng) -> Option<Vec<(String, Tensor<'static>)>> {
    let mut inputs = Vec::new();
    for (name, ty) in graph.inputs() {
        let shape: Vec<usize> = ty.shape().iter().map(|dim| at(dim, numbers)).collect::<Option<_>>()?;
        let most = pick(random, &[0, 1, 1]);
        inputs.push((name.to_owned(), tensor(ty.dtype(), &shape, || random.u8(..=most).into())));
    }
    Some(inputs)
}

/// Runs a graph at drawn sizes in every way that there is, and counts the runs that succeed. Its outputs must
/// come in the order of their nodes.
fn try_sizes(graph: &Graph, names: &[String], random: &mut Rng) -> usize {
    let options = Options::default().memory_limit(1 << 24);
    let general = graph.compile(&options);
    let optimized = graph.optimized().map(|optimized| {
        let text = optimized.to_json();
        Graph::from_json(&text).unwrap_or_else(|error| panic!("{error}\n{text}\n{}", graph.to_json()))
    });
    let mut successes = 0;
    for _ in 0..4 {
        let common = random.usize(..5);
        let draw = |name: &String| (name.clone(), if random.bool() { common } else { random.usize(..5) });
        let numbers: Numbers = names.iter().map(draw).collect();
        let Some(inputs) = inputs_at(graph, &numbers, random) else { continue };
        let run = |graph: &Graph, options: &Options| graph.compile(options)?.run(inputs.clone());
        let context = format!("at {numbers:?} with {inputs:?}\n{}", graph.to_json());

        // The oracle never sees a name.
        let sizes: Vec<(&str, usize)> = numbers.iter().map(|(name, size)| (name.as_str(), *size)).collect();
        let fixed = graph.with_sizes(&sizes);
        let expected = fixed.and_then(|fixed| run(&fixed, &options.clone().optimize(false)));
        let general = general.as_ref().map_err(Clone::clone);
        let by_general = general.clone().and_then(|program| program.run(inputs.clone()));
        let file = general.and_then(|program| program.lower(&sizes)).map(|lowered| lowered.to_json());
        let by_file = file.and_then(|file| LoweredProgram::from_json(&file)?.run(inputs.clone()));
        let outputs = match expected {
            Ok(outputs) => outputs,
            Err(error) => {
                assert!(by_general.is_err(), "the program should fail with {error}\n{context}");
                assert!(by_file.is_err(), "the file should fail with {error}\n{context}");
                continue;
            }
        };
        assert_same(by_general, Ok(outputs.clone()), &format!("in the program {context}"));
        assert_same(by_file, Ok(outputs.clone()), &format!("in the file {context}"));
        match &optimized {
            Ok(optimized) => {
                assert_same(run(optimized, &options), Ok(outputs.clone()), &format!("optimised {context}"))
            }
            Err(error) => {
                assert!(error.message().contains("once every size is a number"), "{error}\n{context}")
            }
        }
        assert_sound(graph, &outputs, &numbers);
        successes += 1;
    }
    successes
}

/// The op's own example, with names for the sizes of its first inputs. The others stay constants.
fn example_with_names(op: &str, random: &mut Rng) -> Option<(Graph, Vec<String>)> {
    let definition: Value =
        serde_json::from_slice(&std::fs::read(format!("ops/{op}.json")).unwrap()).unwrap();
    let example = &definition["example"];
    let tensors = example["inputs"].as_object().unwrap();
    let mut names = HashMap::new();
    let mut inputs = json!({});
    let mut constants = json!({});
    for (position, (input, given)) in tensors.iter().enumerate() {
        let tensor = Tensor::from_json(&given.to_string()).unwrap();
        if position > 0 && !tensor.dtype().is_float() && random.bool() {
            constants[input] = given.clone();
            continue;
        }
        let dim = |&size: &usize| match random.u8(..6) {
            0 => json!(size),
            1 => json!(names.entry(format!("other{size}")).or_insert_with_key(String::clone)),
            _ => json!(names.entry(format!("size{size}")).or_insert_with_key(String::clone)),
        };
        let shape: Vec<Value> = tensor.shape().iter().map(dim).collect();
        inputs[input] = json!({"dtype": tensor.dtype().name(), "shape": shape});
    }
    let outputs = Vec::from_iter(example["outputs"].as_object().unwrap().keys());
    let node = json!({"op": op, "inputs": Vec::from_iter(tensors.keys()), "outputs": outputs, "attributes": example["attributes"]});
    let graph = json!({"inputs": inputs, "constants": constants, "nodes": [node], "outputs": outputs});
    let mut names: Vec<String> = names.into_keys().collect();
    names.sort();
    Some((Graph::from_json(&graph.to_string()).ok()?, names))
}

#[test]
fn every_ops_inferred_types_are_the_real_ones_at_any_sizes() {
    let mut untried = Vec::new();
    for op in built_in_ops() {
        let successes = Cell::new(0);
        for_seeds(25, |random| {
            if let Some((graph, names)) = example_with_names(op, random) {
                successes.update(|count| count + try_sizes(&graph, &names, random));
            }
        });
        if successes.get() == 0 {
            untried.push(op);
        }
    }
    assert!(untried.is_empty(), "{untried:?}");
}

/// Tries ops on operands whose sizes are names and expressions, and keeps those that pass their checks.
fn random_graph_with_names(random: &mut Rng) -> Graph {
    const SHAPES: [&str; 9] =
        ["[N, M]", "[N]", "[M]", "[N, 1]", "[2*N, M]", "[N + M]", "[M, N]", "[N + 1, 2]", "[2, N, M]"];
    const LISTS: [&[i64]; 10] =
        [&[0], &[1], &[-1], &[2], &[-2], &[0, -1], &[-1, 2], &[1, 0], &[i64::MAX], &[1, 0, 0, 2]];
    let mut builder = strew::GraphBuilder::new();
    let mut values = vec![builder.input("x", "f32[N, M]".parse().unwrap()).unwrap()];
    for number in 0..3 {
        let ty = format!("{}{}", pick(random, &["f32", "f32", "i64"]), pick(random, &SHAPES));
        values.push(builder.input(&format!("x{number}"), ty.parse().unwrap()).unwrap());
    }
    let shapers = [
        "Shape", "Slice", "Reshape", "Concat", "NonZero", "Expand", "Tile", "Pad", "Gather", "Flatten",
        "Range", "Size",
    ];
    let mut made = Vec::new();
    for attempt in 0..200 {
        let name =
            if random.bool() { pick(random, &shapers).to_owned() } else { pick(random, built_in_ops()) };
        let mut inputs = vec![pick(random, &values)];
        for position in 1..random.usize(1..5) {
            inputs.push(if random.bool() {
                pick(random, &values)
            } else {
                builder.constant(&format!("c{attempt}_{position}"), integers(pick(random, &LISTS))).unwrap()
            });
        }
        // A squeeze of whichever sizes are 1 has a rank that depends on them, which the graph lists as assumed.
        if name == "Squeeze" && inputs.len() == 1 {
            continue;
        }
        let mut variants = attribute_variants(&name, random).into_iter();
        let added =
            variants.find_map(|op| builder.node(&format!("v{attempt}"), op, inputs.iter().copied()).ok());
        values.extend(added);
        made.extend(added);
        if made.len() == 4 {
            break;
        }
    }
    builder.finish(made).unwrap()
}

#[test]
fn graphs_of_several_nodes_have_their_inferred_types_and_run_alike_however_they_are_compiled() {
    let successes = Cell::new(0);
    for_seeds(150, |random| {
        let graph = random_graph_with_names(random);
        successes.update(|count| count + try_sizes(&graph, &["N".into(), "M".into()], random));
    });
    assert!(successes.get() > 100, "{}", successes.get());
}

/// Its text, and its value if that is defined, where `a` is 7 and `b` is 3.
fn random_expression(depth: usize, random: &mut Rng) -> (String, Option<i128>) {
    if depth == 0 || one_in(4, random) {
        let (text, value) = pick(random, &[("a", 7), ("b", 3), ("0", 0), ("1", 1), ("2", 2), ("12", 12)]);
        return (text.to_owned(), Some(value));
    }
    let (left, a) = random_expression(depth - 1, random);
    let (right, b) = random_expression(depth - 1, random);
    let both = a.zip(b);
    match random.u8(..6) {
        0 => (format!("({left} + {right})"), both.map(|(a, b)| a + b)),
        1 => (format!("({left} - {right})"), both.map(|(a, b)| a - b)),
        2 => (format!("({left} * {right})"), both.map(|(a, b)| a * b)),
        3 => (
            format!("({left} // {right})"),
            both.filter(|(_, b)| *b != 0).map(|(a, b)| (a as f64 / b as f64).floor() as i128),
        ),
        4 => (format!("min({left}, {right})"), both.map(|(a, b)| a.min(b))),
        _ => (format!("max({left}, {right})"), both.map(|(a, b)| a.max(b))),
    }
}

#[test]
fn an_expression_keeps_its_value_and_reads_back_as_it_prints() {
    for_seeds(3000, |random| {
        let (text, Some(value)) = random_expression(3, random) else { return };
        let Ok(size) = usize::try_from(value) else { return };
        let ty: Type = format!("f32[{text}, 2]").parse().unwrap();
        assert_eq!(ty.shape()[0].at(&[("a", 7), ("b", 3)]), Some(size), "{text} is read as {ty}");
        assert_eq!(ty.to_string().parse::<Type>().unwrap(), ty, "{text}");
    });
    for name in ["batch size", "batch-size", "a, b", "a]", "x\"y", "名前", "3d"] {
        let ty = Type::new(DType::F32, [Dim::from(name), Dim::UNKNOWN]);
        assert_eq!(ty.to_string().parse::<Type>().unwrap(), ty);
    }
    assert_eq!("f32[N + N]".parse::<Type>().unwrap(), "f32[2*N]".parse::<Type>().unwrap());
    assert_fails("f32[3 4]".parse::<Type>(), Code::Parse, &["3 4"]);
}

/// The product of two vectors, whose sizes must be equal.
fn dot(left: Value, right: Value, types: Value) -> strew::Result<Graph> {
    let inputs = json!({"a": {"dtype": "f32", "shape": [left]}, "b": {"dtype": "f32", "shape": [right]}});
    let nodes = json!([{"op": "MatMul", "inputs": ["a", "b"], "outputs": ["y"]}]);
    Graph::from_json(&json!({"inputs": inputs, "nodes": nodes, "outputs": ["y"], "types": types}).to_string())
}

fn run_at(graph: &Graph, left: usize, right: usize) -> strew::Result<Outputs> {
    graph.compile(&Options::default())?.run([("a", vec![1f32; left].into()), ("b", vec![1f32; right].into())])
}

#[test]
fn a_shape_rule_is_proved_refuted_or_assumed() {
    let rule = |left: Value, right: Value| dot(left, right, json!({}));
    assert!(rule(json!("N + N"), json!("2*N")).unwrap().assumptions().is_empty());
    assert_fails(rule(json!("N + 1"), json!("N")), Code::Shape, &["N + 1"]);
    for (left, right) in [
        (json!("N"), json!("M")),
        (json!("2*N"), json!("3*N")),
        (json!(null), json!(null)),
        (json!(-1), json!("?")),
    ] {
        let graph = rule(left, right).unwrap();
        assert_eq!(graph.assumptions()[0].node.as_deref(), Some("y"));
        run_at(&graph, 0, 0).unwrap();
        assert_fails(run_at(&graph, 2, 3), Code::Shape, &["node `y`"]);
    }
}

#[test]
fn an_assertion_is_proved_refuted_or_assumed() {
    let asserting =
        |size: &str| dot(json!("2*N"), json!("2*N"), json!({"a": {"dtype": "f32", "shape": [size]}}));
    assert!(asserting("N + N").unwrap().assumptions().is_empty());
    assert_fails(asserting("2*N + 1"), Code::Shape, &["`a`"]);
    let graph = asserting("N + 3").unwrap();
    assert_eq!(graph.assumptions()[0].value.as_deref(), Some("a"));
    run_at(&graph, 6, 6).unwrap();
    assert_fails(run_at(&graph, 4, 4), Code::Shape, &["`a`"]);
}

#[test]
fn inputs_bind_names_through_linear_sizes_and_other_text_is_a_name() {
    let graph = |left: &str, right: &str| dot(json!(left), json!(right), json!({})).unwrap();
    run_at(&graph("2*N", "N + 3"), 6, 6).unwrap();
    assert_fails(run_at(&graph("2*N", "2*N"), 5, 5), Code::Input, &["`a`", "2*N"]);
    assert_fails(run_at(&graph("N*N", "N + 2"), 5, 5), Code::Input, &["`a`"]);
    for name in ["batch size", "batch-size", "nodes + u0"] {
        let graph = graph(name, name);
        assert!(graph.assumptions().is_empty());
        run_at(&Graph::from_json(&graph.to_json()).unwrap(), 3, 3).unwrap();
        assert_fails(run_at(&graph, 3, 4), Code::Input, &["`b`"]);
    }
}

#[test]
fn sizes_that_data_decides_differ_from_call_to_call() {
    let found = || Op::new("NonZero").infer(&["bool[5]".parse().unwrap()]).unwrap().outputs.remove(0);
    let both = [found(), found()];
    assert_ne!(both[0], both[1]);
    assert_eq!(Op::new("Concat").with("axis", 0).infer(&both).unwrap().assumptions.len(), 1);
}

/// The table of index forms in the manual.
#[test]
fn each_index_form_has_its_output() {
    for (indices, broadcasts, form, output) in [
        ("i64[6, 4, 2]", true, "full", "f32[3, 4, 2]"),
        ("i64[6]", true, "vector", "f32[3, 4, 2]"),
        ("i64[6, 1, 1]", true, "vector", "f32[3, 4, 2]"),
        ("i64[6, 4, 1]", true, "partial", "f32[3, 4, 2]"),
        ("i64[5, 3, 2]", false, "sliced", "f32[3, 3, 2]"),
    ] {
        let op = Op::new("ScatterReduce")
            .with("axis", 0)
            .with("axis_size", 3)
            .with("enable_index_broadcast", broadcasts);
        let found = op.infer(&["f32[6, 4, 2]".parse().unwrap(), indices.parse().unwrap()]).unwrap();
        assert_eq!(found.setup.unwrap().index_form.to_string(), form);
        assert_eq!(found.outputs[0].to_string(), output);
    }
}
