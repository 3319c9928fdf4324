//! Gradients against finite differences, and the mappers that wire them.

use fastrand::Rng;
use strew::Operand::{Input, Output, OutputGrad};
use strew::{
    Code, CustomOp, DType, Fragment, Graph, Op, Options, Reduction, ScatterReduce, Site, Tensor, Ties, Type,
    ValueHandle,
};

use crate::scatters::Recipe;
use crate::support::*;

#[track_caller]
pub fn check(problem: &Problem) {
    if let Err(failure) = problem.graph.check_gradients(&problem.borrowed(), 1e-5) {
        panic!("{failure}\n{}", problem.graph.to_json());
    }
}

#[test]
fn every_scatter_and_gather_has_the_true_gradient() {
    for_seeds(600, |random| {
        check(
            &Recipe { dtypes: &[DType::F64], elements: 8, values: |random, _, shape| smooth(random, shape) }
                .any(random),
        )
    });
}

#[test]
fn a_product_has_the_true_gradient_at_zeros() {
    for_seeds(100, |random| {
        let mut sparse = |len: usize| tensor(DType::F64, &[len], || pick(random, &[0.0, 1.5, -2.0]));
        let data = sparse(9);
        let initial = sparse(4);
        check(&Problem::of(
            ScatterReduce::new(Reduction::Mul),
            [data, indices(random, DType::I64, &[9], 0, 4), initial],
        ));
    });
}

/// Adds a random op on `x`, which is `[4, 3]`, and `other`, which broadcasts to it. The result is `[4, 3]` too.
pub fn random_layer(
    random: &mut Rng,
    sketch: &mut Sketch,
    x: ValueHandle,
    other: ValueHandle,
) -> ValueHandle {
    let mut list = |values: &[i64]| sketch.constant(integers(values));
    let shape = list(&[4, 3]);
    let first = list(&[0]);
    let last = list(&[-1]);
    let ends = list(&[i64::MIN]);
    let back = list(&[2, 1]);
    let two = sketch.constant(Tensor::scalar(2f64));
    let with = |name: &str, attribute: &str, value: i64| Op::new(name).with(attribute, value);
    let result = match random.u8(..14) {
        0 => sketch.node(pick(random, &["Add", "Sub", "Mul", "Sum"]), &[x, other]),
        1 => sketch.node(
            pick(random, &["Neg", "Abs", "Tanh", "Sigmoid", "LeakyRelu", "Elu", "Softmax", "LogSoftmax"]),
            &[x],
        ),
        2 => {
            let squashed = sketch.node("Sigmoid", &[other]);
            let positive = sketch.node("Exp", &[squashed]);
            let shaped = sketch.node(pick(random, &["Log", "Sqrt"]), &[positive]);
            if random.bool() { sketch.node("Div", &[x, positive]) } else { sketch.node("Pow", &[shaped, x]) }
        }
        3 => {
            let fresh = sketch.input(smooth(random, &[3]));
            sketch.node(pick(random, &["Max", "Min"]), &[x, fresh, two])
        }
        4 => {
            let [low, high] = [-0.777, 0.888].map(|bound: f64| sketch.input(Tensor::scalar(bound)));
            let clipped = sketch.node("Clip", &[x, low, high]);
            let positive = sketch.node("Relu", &[x]);
            let below = sketch.node("Less", &[other, high]);
            sketch.node("Where", &[below, clipped, positive])
        }
        5 => {
            let axes = pick(random, &[first, last]);
            sketch.node(pick(random, &["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]), &[x, axes])
        }
        6 => {
            let weights = pick(random, &[&[3, 3][..], &[1, 3, 3]]);
            let weights = sketch.input(smooth(random, weights));
            let product = sketch.node("MatMul", &[x, weights]);
            sketch.node("Reshape", &[product, shape])
        }
        7 => {
            let weights = sketch.input(smooth(random, &[3, 3]));
            let turned = sketch.node("Transpose", &[x]);
            sketch.node(
                with("Gemm", "transA", 1).with("transB", random.bool()).with("alpha", 0.5).with("beta", 2.0),
                &[turned, weights, other],
            )
        }
        8 => sketch.node("Slice", &[x, last, ends, first, last]),
        9 => {
            let [left, right] = sketch.nodes(with("Split", "axis", 1), &[x, back]);
            sketch.node(with("Concat", "axis", 1), &[right, left])
        }
        10 => {
            let tiled = sketch.node("Tile", &[x, back]);
            let four = sketch.constant(integers(&[4]));
            let noise = sketch.input(smooth(random, &[8, 3]));
            let distinct = sketch.node("Add", &[tiled, noise]);
            sketch.nodes::<2>(with("TopK", "axis", 0).with("largest", random.bool()), &[distinct, four])[0]
        }
        11 => {
            let vector = sketch.input(smooth(random, &[3]));
            let product = sketch.node("MatMul", &[x, vector]);
            sketch.node("Unsqueeze", &[product, last])
        }
        _ => {
            let [sources, targets] = [(); 2].map(|()| sketch.input(indices(random, DType::I64, &[7], 0, 4)));
            let sent = sketch.node("Gather", &[x, sources]);
            let weights = sketch.input(smooth(random, &[7, 1]));
            let messages = sketch.node("Mul", &[sent, weights]);
            let reduction = pick(random, &[Reduction::Sum, Reduction::Mean, Reduction::Mul]);
            sketch.node(ScatterReduce::new(reduction).axis(0), &[messages, targets, x])
        }
    };
    let noise = sketch.input(smooth(random, &[4, 3]));
    // Noise keeps the next layer away from ties and kinks.
    sketch.node("Add", &[result, noise])
}

pub fn random_network(random: &mut Rng) -> Problem {
    let mut sketch = Sketch::default();
    let mut others =
        Vec::from([&[4, 3][..], &[3], &[4, 1], &[]].map(|shape| sketch.input(smooth(random, shape))));
    let mut x = others[0];
    for _ in 0..random.usize(1..4) {
        let other = pick(random, &others);
        x = random_layer(random, &mut sketch, x, other);
        others.push(x);
    }
    sketch.finish(&[x])
}

#[test]
fn graphs_of_several_nodes_have_the_true_gradient() {
    for_seeds(300, |random| check(&random_network(random)));
}

#[test]
fn scatter_reduce_grad_has_poparts_slots() {
    let all = [OutputGrad(0), Input(1), Input(0), Output(0), Input(2)];
    for (reduction, slots) in [
        (Reduction::Sum, 2),
        (Reduction::Mean, 2),
        (Reduction::None, 3),
        (Reduction::Max, 5),
        (Reduction::Div, 5),
    ] {
        let problem = Problem::of(
            ScatterReduce::new(reduction),
            [vec![1f32].into(), integers(&[0]), vec![1f32].into()],
        );
        let ops = problem.graph.nodes().next().unwrap().grad_ops().unwrap();
        assert_eq!((ops.len(), ops[0].op().name()), (1, "ScatterReduceGrad"));
        assert_eq!((ops[0].input_mapper(), ops[0].output_map()), (&all[..slots], &[Some(0), Some(2)][..]));
    }
}

#[test]
fn the_tie_rule_can_be_overridden() {
    let problem = Problem::of(
        ScatterReduce::new(Reduction::Max).axis_size(1),
        [vec![2f32, 1.0, 2.0].into(), integers(&[0, 0, 0])],
    );
    for (ties, expected) in
        [(Ties::All, [1.0, 0.0, 1.0]), (Ties::Split, [0.5, 0.0, 0.5]), (Ties::First, [1.0, 0.0, 0.0])]
    {
        let program =
            problem.graph.with_ties(ties).unwrap().grad(&[]).unwrap().compile(&Options::default()).unwrap();
        let outputs =
            program.run(problem.borrowed().into_iter().chain([("v3.grad", vec![1f32].into())])).unwrap();
        assert_eq!(values(outputs.get("v1.grad").unwrap()), expected);
    }
}

#[test]
fn seeds_and_results_are_named_after_their_values() {
    let text = r#"{"inputs": {"x": {"dtype": "f32", "shape": []}, "unused": {"dtype": "f32", "shape": [2]}, "i": {"dtype": "i8", "shape": []}},
        "nodes": [], "outputs": ["x"]}"#;
    let graph = Graph::from_json(text).unwrap();
    let derived = graph.grad(&[]).unwrap();
    assert_eq!(derived.inputs().map(|input| input.0).collect::<Vec<_>>(), ["x", "unused", "i", "x.seed"]);
    let inputs =
        [("x", Tensor::scalar(3f32)), ("unused", vec![1f32, 2.0].into()), ("i", Tensor::scalar(0i8))];
    let outputs = derived.compile(&Options::default()).unwrap().run(inputs).unwrap();
    assert_eq!(
        [values(outputs.get("x.grad").unwrap()), values(outputs.get("unused.grad").unwrap())],
        [vec![1.0], vec![0.0, 0.0]]
    );
    assert_fails(graph.grad(&["i"]), Code::NotDifferentiable, &["`i`", "i8"]);
}

/// Doubles its input. Its gradient rule is wrong, or missing.
struct Double(&'static str, bool);

impl CustomOp for Double {
    fn definition(&self) -> &str {
        self.0
    }

    fn infer(&self, site: &Site) -> strew::Result<Vec<Type>> {
        Ok(site.input(0).cloned().into_iter().collect())
    }

    fn lower(&self, _: &Site, f: &Fragment) -> strew::Result<()> {
        f.result(0, if self.1 { f.add("Add", [Input(0), Input(0)]) } else { f.add("Endless", [Input(0)]) });
        Ok(())
    }

    fn gradient(&self, _: &Site, f: &Fragment) -> strew::Result<()> {
        f.result(0, OutputGrad(0));
        Ok(())
    }
}

#[test]
fn faults_of_custom_ops_are_found() {
    const WRONG: &str =
        r#"{"name": "Wrong", "doc": "", "inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}"#;
    strew::register_op(Double(WRONG, true)).unwrap();
    assert_fails(strew::register_op(Double(WRONG, true)), Code::Graph, &["already registered"]);
    let problem = Problem::of("Wrong", [vec![1f64].into()]);
    assert!(
        problem
            .graph
            .check_gradients(&problem.borrowed(), 1e-5)
            .unwrap_err()
            .to_string()
            .contains("`v1` at [0]")
    );

    strew::register_op(Double(
        r#"{"name": "Endless", "doc": "", "inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}"#,
        false,
    ))
    .unwrap();
    assert_fails(
        Problem::of("Endless", [vec![1f64].into()]).run(&Options::default()),
        Code::Limit,
        &["levels"],
    );
}
