//! Past a limit strew refuses at once, and below it large graphs need no deep recursion.

use strew::{Code, DType, Graph, Op, Options, Reduction, ScatterReduce, Tensor, Type};

use crate::support::*;

#[test]
fn what_is_past_a_limit_is_refused_before_it_is_allocated() {
    assert_fails(Graph::from_json(&"[".repeat(1_000_000)), Code::Limit, &["128"]);
    assert_fails(Op::new("Neg").infer(&[Type::new(DType::F32, [1; 33])]), Code::Limit, &["rank 33"]);
    let huge = Problem::of(
        ScatterReduce::new(Reduction::Sum).axis_size(1 << 50),
        [vec![1f32].into(), integers(&[0])],
    );
    assert_fails(huge.run(&Options::default()), Code::Limit, &[&format!("{} bytes", 4u64 << 50)]);
    let large = Problem::of(
        ScatterReduce::new(Reduction::Sum).axis_size(1 << 20),
        [vec![1f32].into(), integers(&[0])],
    );
    assert_fails(large.run(&Options::default().memory_limit(1 << 20)), Code::Limit, &["4194304", "1048576"]);
    assert!(large.run(&Options::default().memory_limit(1 << 22)).is_ok());
    assert_fails(large.run(&Options::default().threads(0)), Code::Limit, &["threads"]);
}

#[test]
fn constant_folding_does_not_explode() {
    let mut sketch = Sketch::default();
    let mut value = sketch.constant(vec![1f32].into());
    for _ in 0..50 {
        value = sketch.node(Op::new("Concat").with("axis", 0), &[value, value]);
    }
    let program = sketch.finish(&[value]).graph.compile(&Options::default()).unwrap();
    assert_fails(program.run(Vec::<(&str, Tensor)>::new()), Code::Limit, &["bytes of memory"]);
}

#[test]
fn an_empty_tensor_with_huge_dimensions_takes_no_time() {
    let empty = || Tensor::new(&[1 << 40, 0, 1 << 10], Vec::<f32>::new()).unwrap();
    for op in [
        Op::new("Transpose"),
        Op::new("Softmax"),
        Op::new("AssociativeScan").with("operator", "sum"),
        Op::new("ArgMax"),
    ] {
        let outputs = Problem::of(op, [empty()]).run(&Options::default()).unwrap();
        assert!(outputs.iter().all(|(_, output)| output.is_empty()));
    }
    // The maxima and sums of these rows would not be empty, but nothing needs them.
    for op in ["Softmax", "LogSoftmax"] {
        let rows = Tensor::new(&[1 << 40, 0], Vec::<f32>::new()).unwrap();
        assert!(Problem::of(op, [rows]).run(&Options::default()).is_ok());
    }
    let scatter =
        Problem::of(ScatterReduce::new(Reduction::Sum).axis(1).axis_size(1), [empty(), integers(&[])]);
    assert_fails(scatter.run(&Options::default()), Code::Limit, &[]);
}

#[test]
fn a_chain_of_100_000_nodes_in_any_order_loads_differentiates_and_runs() {
    const LENGTH: usize = 100_000;
    let node =
        |at: usize| format!(r#"{{"op": "Add", "inputs": ["v{at}", "v0"], "outputs": ["v{}"]}}"#, at + 1);
    let mut nodes: Vec<String> = (0..LENGTH).map(node).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut nodes);
    let text = format!(
        r#"{{"inputs": {{"v0": {{"dtype": "f32", "shape": []}}}}, "nodes": [{}], "outputs": ["v{LENGTH}"]}}"#,
        nodes.join(",")
    );
    let program = Graph::from_json(&text).unwrap().grad(&[]).unwrap().compile(&Options::default()).unwrap();
    let outputs = program.run([("v0", Tensor::scalar(2f32))]).unwrap();
    assert_eq!(
        outputs.iter().map(|(_, output)| values(output)[0]).collect::<Vec<_>>(),
        [200_002.0, 100_001.0]
    );
}
