//! Products that move off the edges, and terms that move onto the slots, change nothing but rounding.

use fastrand::Rng;
use strew::{Code, DType, Op, Options, Order, Reduction, ScatterReduce, Tensor};

use crate::support::*;

struct Sizes {
    sources: usize,
    targets: usize,
    edges: usize,
}

/// `scatter(tanh(concat(x[s], y[t], e) W) V + b, t)`. No edge names the last row of either table, and that of `x` is NaN.
fn layer(random: &mut Rng, Sizes { sources, targets, edges }: Sizes, reduction: Reduction) -> Problem {
    let mut sketch = Sketch::default();
    let [x_width, y_width, e_width, hidden] = [(); 4].map(|()| random.usize(1..4));
    let mut position = 0;
    let x = sketch.input(tensor(DType::F64, &[sources, x_width], || {
        position += 1;
        if position > (sources - 1) * x_width { f64::NAN } else { random.f64() }
    }));
    let shapes = [
        &[targets, y_width][..],
        &[edges, e_width],
        &[x_width + y_width + e_width, hidden],
        &[hidden, 2],
        &[2],
    ];
    let [y, e, first, last, bias] = shapes.map(|shape| sketch.input(smooth(random, shape)));
    let [source, target] =
        [sources, targets].map(|size| sketch.input(indices(random, DType::I64, &[edges], 0, size - 1)));
    let parts =
        [sketch.node(Op::new("Gather"), &[x, source]), sketch.node(Op::new("Gather"), &[y, target]), e];
    let joined = sketch.node(Op::new("Concat").with("axis", 1), &parts);
    let product = sketch.node(Op::new("MatMul"), &[joined, first]);
    let activation = sketch.node(Op::new("Tanh"), &[product]);
    let product = sketch.node(Op::new("MatMul"), &[activation, last]);
    let messages = sketch.node(Op::new("Add"), &[product, bias]);
    let nodes = sketch.node(ScatterReduce::new(reduction).axis(0).axis_size(targets), &[messages, target]);
    sketch.finish(&[nodes])
}

fn passes(problem: &Problem, options: &Options) -> Vec<String> {
    let plan = problem.graph.compile(options).unwrap().plan(&[]).unwrap();
    plan.rewrites
        .iter()
        .map(|rewrite| rewrite.rule.clone())
        .filter(|pass| pass.starts_with("product"))
        .collect()
}

#[test]
fn a_rewritten_layer_and_its_derivatives_equal_the_original() {
    for_seeds(60, |random| {
        let sizes = Sizes {
            sources: random.usize(2..9),
            targets: random.usize(2..9),
            edges: pick(random, &[0, 5, 12, 40]),
        };
        let reduction = pick(random, &[Reduction::Sum, Reduction::Mean, Reduction::Max]);
        let mut problem = layer(random, sizes, reduction);
        for _ in 0..3 {
            let found = problem.run(&Options::default()).unwrap();
            assert_close(&found, &problem.run(&reference()).unwrap(), 1e-10, &problem.graph.to_json());
            assert!(found.iter().all(|(_, output)| values(output).iter().all(|value| value.is_finite())));
            problem = problem.gradient(random);
        }
    });
}

#[test]
fn products_move_only_where_there_are_more_edges_than_nodes_and_rounding_may_change() {
    let random = &mut Rng::with_seed(0);
    let dense = layer(random, Sizes { sources: 5, targets: 6, edges: 40 }, Reduction::Sum);
    let sparse = layer(random, Sizes { sources: 50, targets: 60, edges: 40 }, Reduction::Sum);
    assert_eq!(passes(&dense, &Options::default()), ["product-before-gather", "product-after-scatter"]);
    assert!(passes(&sparse, &Options::default()).is_empty());
    assert!(passes(&dense, &Options::default().order(Order::Exact)).is_empty());
}

#[test]
fn a_bad_index_is_still_an_error() {
    let mut problem =
        layer(&mut Rng::with_seed(0), Sizes { sources: 5, targets: 6, edges: 40 }, Reduction::Sum);
    problem.inputs[6].1 = integers(&[5; 40]);
    assert_fails(problem.run(&Options::default()), Code::IndexOutOfRange, &["index 5"]);
}

#[test]
fn what_depends_on_the_slot_alone_is_computed_once_for_each() {
    let random = &mut Rng::with_seed(0);
    let mut sketch = Sketch::default();
    let table: Tensor = awkward(random, DType::F32, &[6, 8]);
    let inputs = [sketch.input(table), sketch.input(indices(random, DType::I64, &[100], 0, 6))];
    let rows = sketch.node(Op::new("Gather"), &inputs);
    let curved = sketch.node(Op::new("Exp"), &[rows]);
    let problem = sketch.finish(&[curved]);
    problem.assert_same(&Options::default(), &reference());
    assert!(
        problem
            .graph
            .compile(&Options::default())
            .unwrap()
            .plan(&[])
            .unwrap()
            .to_string()
            .contains("rewrite hoist")
    );
}

#[test]
fn an_optimised_graph_gives_no_gradient_to_a_row_that_no_index_names() {
    let mut sketch = Sketch::default();
    let inputs = [sketch.input(vec![2.0, 0.0].into()), sketch.input(integers(&[0; 8]))];
    let rows = sketch.node(Op::new("Gather"), &inputs);
    let logarithms = sketch.node(Op::new("Log"), &[rows]);
    let mut problem = sketch.finish(&[logarithms]);
    problem.graph = problem.graph.optimized().unwrap();
    let outputs = problem.gradient(&mut Rng::with_seed(0)).run(&reference()).unwrap();
    let (_, gradient) = outputs.iter().last().unwrap();
    assert_eq!(values(gradient)[1], 0.0);
}
