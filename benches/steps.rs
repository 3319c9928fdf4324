//! Times scatters, combinators and derivatives: `cargo bench [FILTER]`.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use fastrand::Rng;
use strew::{Body, Graph, GraphBuilder, Op, Options, Reduction, ScatterReduce, Tensor, Type};

type Named = Vec<(String, Tensor<'static>)>;

/// So near 1 that a product of millions neither overflows nor turns subnormal.
fn floats(shape: &[usize], random: &mut Rng) -> Tensor<'static> {
    let values = (0..shape.iter().product()).map(|_| 1.0 + (random.f32() - 0.5) * 1e-3);
    Tensor::new(shape, values.collect()).unwrap()
}

/// The share `hot` of the indices goes to slot 0.
fn indices(count: usize, slots: usize, hot: f32, random: &mut Rng) -> Tensor<'static> {
    let index = |_| if random.f32() < hot { 0 } else { random.i64(0..slots as i64) };
    (0..count).map(index).collect::<Vec<_>>().into()
}

fn type_of(x: &Tensor) -> Type {
    Type::new(x.dtype(), x.shape().iter().copied())
}

fn one_node<const OUTPUTS: usize>(op: Op, tensors: Vec<Tensor<'static>>) -> (Graph, Named) {
    let named: Named = tensors.into_iter().enumerate().map(|(at, x)| (format!("x{at}"), x)).collect();
    let mut builder = GraphBuilder::new();
    let mut declare = |(name, x): &(String, Tensor)| builder.input(name, type_of(x)).ok();
    let inputs: Vec<_> = named.iter().map(&mut declare).collect();
    let names: [&str; OUTPUTS] = std::array::from_fn(|at| ["y0", "y1"][at]);
    let outputs = builder.node_with_outputs(names, op, inputs).unwrap();
    (builder.finish(outputs).unwrap(), named)
}

/// Times the graph, and then its gradient graph, which includes the forward pass.
fn time(criterion: &mut Criterion, name: &str, (graph, mut inputs): (Graph, Named)) {
    let elements = inputs.iter().map(|(_, x)| x.len()).max().unwrap();
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(elements as u64));
    for (pass, graph) in [("forward", &graph), ("both", &graph.grad(&[]).unwrap())] {
        let program = graph.compile(&Options::default()).unwrap();
        let run = || program.run(inputs.iter().map(|(name, x)| (&**name, x.borrowed()))).unwrap();
        group.bench_function(BenchmarkId::new(pass, elements), |bencher| bencher.iter(run));
        let seed =
            |(name, y): (&str, &Tensor)| (format!("{name}.grad"), floats(y.shape(), &mut Rng::with_seed(1)));
        inputs.extend(run().iter().map(seed).collect::<Named>());
    }
}

fn scatters(criterion: &mut Criterion) {
    let random = &mut Rng::with_seed(0);
    for reduction in [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Mul] {
        for (rows, columns) in [(10_000, 16), (250_000, 64), (2_000_000, 3)] {
            let op = ScatterReduce::new(reduction).axis(0).axis_size(rows / 10);
            let tensors = vec![floats(&[rows, columns], random), indices(rows, rows / 10, 0.0, random)];
            time(criterion, &format!("scatter-{reduction}-{columns}"), one_node::<1>(op.into(), tensors));
        }
    }
}

/// Composes the maps `h -> a h + b`.
fn affine(op: Op) -> Op {
    let body = Body::new(&["a1", "b1"], &["a2", "b2"], &["a", "b"])
        .node("Mul", &["a1", "a2"], "a")
        .node("Mul", &["b1", "a2"], "carried")
        .node("Add", &["carried", "b2"], "b");
    op.with("operator", body).with("neutral", [1, 0])
}

fn combinators(criterion: &mut Criterion) {
    let random = &mut Rng::with_seed(0);
    for len in [400_000, 4_000_000] {
        let by_index = Op::new("ReduceByIndex").with("axis_size", 1000);
        let variants = [
            ("reduce", Op::new("Reduce"), None),
            ("scan", Op::new("AssociativeScan"), None),
            ("by-index", by_index.clone(), Some(indices(len, 1000, 0.0, random))),
            ("by-hot-index", by_index, Some(indices(len, 1000, 0.9, random))),
        ];
        for (name, op, index) in variants {
            let mut tensors =
                |count| index.iter().cloned().chain((0..count).map(|_| floats(&[len], random))).collect();
            for operator in ["sum", "max", "mul"] {
                let graph = one_node::<1>(op.clone().with("operator", operator), tensors(1));
                time(criterion, &format!("{name}-{operator}"), graph);
            }
            time(criterion, &format!("{name}-body"), one_node::<2>(affine(op), tensors(2)));
        }
    }
}

/// One layer of message passing, whose output is a scalar.
fn network(nodes: usize, edges: usize, columns: usize, random: &mut Rng) -> strew::Result<(Graph, Named)> {
    let named: Named = vec![
        ("x".into(), floats(&[nodes, columns], random)),
        ("weights".into(), floats(&[edges, 1], random)),
        ("sources".into(), indices(edges, nodes, 0.0, random)),
        ("targets".into(), indices(edges, nodes, 0.0, random)),
    ];
    let mut b = GraphBuilder::new();
    let mut declare = |at: usize| b.input(&named[at].0, type_of(&named[at].1));
    let [x, weights, sources, targets] = [declare(0)?, declare(1)?, declare(2)?, declare(3)?];
    let sent = b.node("sent", "Gather", [x, sources])?;
    let messages = b.node("messages", "Mul", [sent, weights])?;
    let mean = ScatterReduce::new(Reduction::Mean).axis(0).axis_size(nodes);
    let received = b.node("received", mean, [messages, targets])?;
    let active = b.node("active", "Tanh", [received])?;
    let y = b.node("y", Op::new("ReduceSum").with("keepdims", false), [active])?;
    Ok((b.finish([y])?, named))
}

/// Forward mode is to be compared with the forward pass, and a Hessian-vector product with the gradient.
fn derivatives(criterion: &mut Criterion) {
    let random = &mut Rng::with_seed(0);
    let (forward, mut inputs) = network(20_000, 200_000, 32, random).unwrap();
    let gradient = forward.grad(&["x"]).unwrap();
    let tangent = forward.tangent(&[], &["x"]).unwrap();
    let product = gradient.tangent(&["x.grad"], &["x"]).unwrap();
    inputs.push(("x.tangent".into(), floats(inputs[0].1.shape(), random)));

    let mut group = criterion.benchmark_group("derivatives");
    for (name, graph) in
        [("forward", forward), ("tangent", tangent), ("gradient", gradient), ("hessian-vector", product)]
    {
        let program = graph.compile(&Options::default()).unwrap();
        let given = inputs.iter().filter(|(name, _)| graph.type_of(name).is_ok());
        let run = || program.run(given.clone().map(|(name, x)| (name, x.borrowed()))).unwrap();
        group.bench_function(name, |bencher| bencher.iter(run));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = scatters, combinators, derivatives
}
criterion_main!(benches);
