//! Checking graphs and binding their inputs.

use pretty_assertions::assert_eq;
use strew::{Code, Graph, GraphBuilder, Op, Options, Tensor};

use crate::support::*;

#[test]
fn every_independent_fault_is_reported_with_its_place() {
    let text = r#"{
  "inputs": {"x": {"dtype": "f32", "shape": [6, 2]}, "i": {"dtype": "i64", "shape": [6]}},
  "nodes": [
    {"op": "Neg", "inputs": ["a"], "outputs": ["after"]},
    {"op": "ScatterReduce", "inputs": ["x", "i"], "outputs": ["a"], "attributes": {"axis": 3, "axis_size": 4}},
    {"op": "ScaterND", "inputs": ["x", "i", "x"], "outputs": ["b"]},
    {"op": "Softmax", "inputs": ["after"], "outputs": ["c"], "attributes": {"axsi": 0}}
  ],
  "outputs": ["c"],
  "types": {"x": {"dtype": "f32", "shape": [6, 3]}}
}"#;
    let expected = "\
error[attribute]: node `a`: axis 3 is outside [-2, 1] for data of shape [6, 2]
  at line 5, column 92 ($.nodes[1].attributes.axis)
error[unknown_op]: node `b`: unknown op `ScaterND`
  at line 6, column 12 ($.nodes[2].op)
  help: did you mean `ScatterND`?
error[attribute]: node `c`: Softmax has no attribute `axsi`
  at line 7, column 85 ($.nodes[3].attributes.axsi)
  help: did you mean `axis`?
error[shape]: `x` is f32[6, 2], but should be f32[6, 3]
  at line 10, column 18 ($.types.x)";
    assert_eq!(Graph::from_json(text).unwrap_err().to_string(), expected);
}

#[test]
fn malformed_graphs_name_the_cause() {
    let cycle = r#"{"nodes": [{"op": "Neg", "inputs": ["b"], "outputs": ["a"]}, {"op": "Neg", "inputs": ["a"], "outputs": ["b"]}], "outputs": ["a"]}"#;
    assert_fails(Graph::from_json(cycle), Code::Graph, &["cycle `a`, `b`"]);
    assert_fails(
        Graph::from_json(r#"{"nodes": [], "nodes": [], "outputs": []}"#),
        Code::Parse,
        &["`nodes` is repeated"],
    );
    assert_fails(
        Graph::from_json(r#"{"nodes": [], "output": []}"#),
        Code::Parse,
        &["did you mean `outputs`"],
    );
    assert_fails(
        Graph::from_json(r#"{"version": 3, "nodes": [], "outputs": []}"#),
        Code::Parse,
        &["version is 3"],
    );
    assert_fails(Graph::from_json("{\n  \"nodes\": [,]}"), Code::Parse, &["line 2, column 13"]);
}

const NAMED: &str = r#"{
    "inputs": {"a": {"dtype": "f32", "shape": ["n"]}, "b": {"dtype": "i64", "shape": ["m"], "default": [1, 2]},
               "c": {"dtype": "f32", "shape": ["n"], "default": 0.5}},
    "nodes": [{"op": "Concat", "inputs": ["a", "c"], "outputs": ["both"], "attributes": {"axis": 0.0}},
              {"op": "NonZero", "inputs": ["a"], "outputs": ["found"]}],
    "outputs": ["both", "b"],
    "types": {"found": {"dtype": "INT64", "shape": [1, "m"]}}}"#;

#[test]
fn what_names_leave_open_is_checked_by_the_run() {
    let graph = Graph::from_json(NAMED).unwrap();
    assert_eq!(graph.type_of("both").unwrap().to_string(), "f32[2*n]");
    assert_eq!(graph.with_sizes(&[("n", 3)]).unwrap().type_of("both").unwrap().to_string(), "f32[6]");
    for options in [Options::default(), reference()] {
        let program = graph.compile(&options).unwrap();
        let outputs = program.run([("a", vec![1f32, 0.0, 2.0].into())]).unwrap();
        assert_eq!(values(outputs.get("both").unwrap()), [1.0, 0.0, 2.0, 0.5, 0.5, 0.5]);
        assert_fails(program.run([("a", vec![1f32].into())]), Code::Shape, &["i64[1, 1]", "i64[1, 2]"]);
    }
}

#[test]
fn inputs_convert_only_if_nothing_but_rounding_is_lost() {
    let program = Graph::from_json(NAMED).unwrap().compile(&Options::default()).unwrap();
    let run = |a: Tensor, b: Tensor| program.run([("a", a), ("b", b)]);
    run(vec![1f64, 2.0].into(), vec![1u8, 2].into()).unwrap();
    assert!(program.warnings().is_empty());
    run(vec![0.1f64, 2.0].into(), vec![1f32, 2.0].into()).unwrap();
    assert_eq!(program.warnings(), ["input `a` is rounded from f64 to f32"]);
    assert_fails(
        run(vec![1f32, 2.0].into(), vec![1f32, 2.5].into()),
        Code::Input,
        &["f32", "i64", "2.5 at [1]"],
    );
    assert_fails(run(vec![1i32, (1 << 24) + 1].into(), integers(&[1, 2])), Code::Input, &["16777217"]);
    assert_fails(program.run([("aa", integers(&[]))]), Code::Input, &["`aa`"]);
}

#[test]
fn json_keeps_every_value_exactly() {
    for_seeds(100, |random| {
        let dtype = pick(random, strew::DType::ALL);
        let scale = pick(random, &[1.0, 1e-7, 1e-42, 1e19]);
        let tensors = [
            awkward(random, dtype, &[2, 9]),
            tensor(dtype, &[0, 3], || 0.0),
            tensor(dtype, &[], || random.f64() * scale),
        ];
        for tensor in tensors {
            let back = Tensor::from_json(&tensor.to_json()).unwrap();
            assert!(
                back == tensor || (back.to_json() == tensor.to_json() && tensor.to_json().contains("NaN")),
                "{tensor:?}"
            );
        }
    });
    let read =
        |dtype: &str, data: &str| Tensor::from_json(&format!(r#"{{"dtype": "{dtype}", "data": {data}}}"#));
    assert_eq!(
        read("u64", "[18446744073709551615, 9007199254740993.0, 1e3]").unwrap().as_slice::<u64>().unwrap(),
        [u64::MAX, (1 << 53) + 1, 1000]
    );
    // Just above a tie of f32, by less than f64 can hold.
    assert_eq!(
        read("f32", "[1.00000005960464477539062500001]").unwrap().as_slice::<f32>().unwrap(),
        [1f32.next_up()]
    );
    assert_fails(read("u8", "[1, 256]"), Code::Parse, &["256", "$.data[1]"]);
    assert_fails(read("f32", "[[1, 2], [3]]"), Code::Parse, &["$.data[1]"]);
}

#[test]
fn integer_division_by_zero_is_an_error() {
    let problem = Problem::of("Div", [integers(&[1, i64::MIN]), integers(&[0, -1])]);
    for options in [Options::default(), reference()] {
        assert_fails(problem.run(&options), Code::DivisionByZero, &["node `v3`"]);
    }
    assert_fails(
        Op::new("Div").infer(&["bool[]".parse().unwrap(), "bool[]".parse().unwrap()]),
        Code::Dtype,
        &["bool"],
    );
}

#[test]
fn a_builder_refuses_the_values_of_another() {
    let mut own = GraphBuilder::new();
    own.input("x", "f32[2]".parse().unwrap()).unwrap();
    let foreign = GraphBuilder::new().input("x", "f32[2]".parse().unwrap()).unwrap();
    assert_fails(own.node("y", "Neg", [foreign]), Code::Graph, &["another builder"]);
}

#[test]
fn a_size_that_data_decides_never_takes_an_input_s_name() {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", "f32[found#1]".parse().unwrap()).unwrap();
    let found = builder.node("found", "NonZero", [x]).unwrap();
    assert_ne!(builder.type_of(found).unwrap().shape()[1], builder.type_of(x).unwrap().shape()[0]);
}

#[test]
fn another_frameworks_name_for_a_scatter_leads_to_its_reduction() {
    for (name, reduction) in
        [("ScatterAdd", "`sum`"), ("scatter_max", "`max`"), ("UnsortedSegmentProd", "`mul`")]
    {
        assert_fails(strew::OpDefinition::find(name), Code::UnknownOp, &["`ScatterReduce`", reduction]);
    }
    assert_fails(strew::OpDefinition::find("ScatterElement"), Code::UnknownOp, &["`ScatterElements`"]);
}

#[test]
fn nodes_that_are_alike_keep_their_own_names_in_a_run() {
    for ty in ["i64[2]", "i64[n]"] {
        let mut builder = GraphBuilder::new();
        let x = builder.input("x", ty.parse().unwrap()).unwrap();
        let mut divisor = x;
        for name in ["first", "second", "third", "fourth"] {
            let quotient = builder.node(name, "Div", [x, divisor]).unwrap();
            divisor = builder.node(&format!("after {name}"), "Sub", [divisor, quotient]).unwrap();
        }
        let program = builder.finish([divisor]).unwrap().compile(&Options::default()).unwrap();
        // The divisors are 4, 3, 2 and 0.
        assert_fails(program.run([("x", integers(&[4, 4]))]), Code::DivisionByZero, &["node `fourth`"]);
    }
}

#[test]
fn a_fault_after_nodes_that_came_in_order_has_its_own_place() {
    let text = r#"{"inputs": {"x": {"dtype": "f32", "shape": []}}, "outputs": ["a"], "nodes": [
        {"op": "Neg", "inputs": ["x"], "outputs": ["a"]},
        {"op": "Neg", "inputs": ["c"], "outputs": ["b"]},
        {"op": "Neg", "inputs": ["b"], "outputs": ["c"]}]}"#;
    assert_fails(Graph::from_json(text), Code::Graph, &["cycle", "line 3"]);
}

#[test]
fn a_file_of_version_1_keeps_its_rule_for_ties() {
    let gradient = |version: &str| {
        let text = format!(
            r#"{{{version} "inputs": {{"x": {{"dtype": "f32", "shape": [2]}}}},
                "constants": {{"index": {{"dtype": "i64", "data": [0, 0]}}}},
                "nodes": [{{"op": "ScatterReduce", "inputs": ["x", "index"], "outputs": ["y"],
                            "attributes": {{"axis_size": 1, "reduction": "max"}}}}],
                "outputs": ["y"]}}"#
        );
        let saved_again = Graph::from_json(&Graph::from_json(&text).unwrap().to_json()).unwrap();
        let program = saved_again.grad(&["x"]).unwrap().compile(&Options::default()).unwrap();
        let outputs = program.run([("x", vec![3f32, 3.0].into()), ("y.grad", vec![1f32].into())]).unwrap();
        values(outputs.get("x.grad").unwrap())
    };
    assert_eq!(gradient(r#""version": 1,"#), [1.0, 1.0]);
    assert_eq!(gradient(r#""version": 2,"#), [0.5, 0.5]);
    assert_eq!(gradient(""), [0.5, 0.5]);
}

#[test]
fn an_optimized_graph_keeps_the_checks_of_the_original() {
    let text = r#"{
        "inputs": {"a": {"dtype": "f32", "shape": ["N", "K"]}, "b": {"dtype": "f32", "shape": ["M", "L"]}},
        "nodes": [
            {"op": "Concat", "inputs": ["a", "b"], "outputs": ["c"], "attributes": {"axis": 0}},
            {"op": "Shape", "inputs": ["c"], "outputs": ["n"]}
        ],
        "outputs": ["n"]
    }"#;
    let optimized =
        Graph::from_json(&Graph::from_json(text).unwrap().optimized().unwrap().to_json()).unwrap();
    let program = optimized.compile(&Options::default()).unwrap();
    let row = |len: usize| Tensor::new(&[1, len], vec![0f32; len]).unwrap();
    assert_eq!(values(program.run([("a", row(2)), ("b", row(2))]).unwrap().get("n").unwrap()), [2.0, 2.0]);
    assert!(program.run([("a", row(2)), ("b", row(5))]).is_err());
}
