//! Trains Kipf and Welling's two-layer GCN on Cora, with strew's own gradient graph.
//!
//! `cargo run --release --example cora_gcn -- cora.npz [SEEDS] [THREADS]`
//!
//! `docs/onnx.md` says how to make the data file.

use std::collections::HashMap;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};

use indicatif::ProgressBar;
use strew::ndarray::{Array1, Array2, ArrayD, ArrayView1, Axis, Ix2, concatenate};
use strew::{DType, Graph, GraphBuilder, Op, Options, Program, Reduction, ScatterReduce, Tensor, Type};

const HIDDEN: usize = 16;
const EPOCHS: i32 = 200;
const LEARNING_RATE: f32 = 0.01;
/// An L2 term in the gradient of the first layer only.
const WEIGHT_DECAY: [f32; 2] = [5e-4, 0.0];
const WEIGHTS: [&str; 2] = ["w1", "w2"];

struct Cora {
    /// Each row sums to 1.
    features: Array2<f32>,
    /// With a self loop for each node.
    sources: Array1<i64>,
    targets: Array1<i64>,
    labels: Array1<i64>,
    train: Array1<i64>,
    test: Array1<i64>,
}

impl Cora {
    fn load(path: &str) -> Result<Cora, Box<dyn Error>> {
        let mut tensors: HashMap<String, Tensor> = strew::load_tensors(path)?.into_iter().collect();
        let mut take = |name: &str| tensors.remove(name).ok_or(format!("{path} has no array `{name}`"));
        let words = take("x")?.into_array::<f32>()?.into_dimensionality::<Ix2>()?;
        let edges = take("edge_index")?.into_array::<i64>()?.into_dimensionality::<Ix2>()?;
        let loops = Array1::from_iter(0..words.nrows() as i64);
        Ok(Cora {
            features: &words / &words.sum_axis(Axis(1)).insert_axis(Axis(1)),
            sources: concatenate![Axis(0), edges.row(0), loops],
            targets: concatenate![Axis(0), edges.row(1), loops],
            labels: take("y")?.into_array()?.into_dimensionality()?,
            train: take("train")?.into_array()?.into_dimensionality()?,
            test: take("test")?.into_array()?.into_dimensionality()?,
        })
    }

    fn classes(&self) -> usize {
        self.labels.iter().max().map_or(0, |&last| last as usize + 1)
    }
}

/// From the features, the weights and a dropout mask for the hidden layer, to the `loss` and the `guesses`.
fn model(cora: &Cora) -> strew::Result<Graph> {
    let (nodes, words) = cora.features.dim();
    let mut b = GraphBuilder::new();
    let x = b.input("x", Type::new(DType::F32, [nodes, words]))?;
    let w1 = b.input("w1", Type::new(DType::F32, [words, HIDDEN]))?;
    let w2 = b.input("w2", Type::new(DType::F32, [HIDDEN, cora.classes()]))?;
    let mask = b.input("mask", Type::new(DType::F32, [nodes, HIDDEN]))?;
    let sources = b.constant("sources", cora.sources.clone().into())?;
    let targets = b.constant("targets", cora.targets.clone().into())?;
    let sum = ScatterReduce::new(Reduction::Sum).axis(0).axis_size(nodes);

    // An edge weighs 1 / sqrt(degree(source) * degree(target)). All of this is folded at compile time.
    let ones = b.constant("ones", Array2::<f32>::ones((cora.sources.len(), 1)).into())?;
    let degree = b.node("degree", sum.clone(), [ones, targets])?;
    let ends = [
        b.node("source degree", "Gather", [degree, sources])?,
        b.node("target degree", "Gather", [degree, targets])?,
    ];
    let product = b.node("degree product", "Mul", ends)?;
    let root = b.node("root", "Sqrt", [product])?;
    let norm = b.node("norm", "Div", [ones, root])?;

    let layer = |b: &mut GraphBuilder, name: &str, input, weights| {
        let projected = b.node(&format!("{name} projected"), "MatMul", [input, weights])?;
        let sent = b.node(&format!("{name} sent"), "Gather", [projected, sources])?;
        let weighed = b.node(&format!("{name} weighed"), "Mul", [sent, norm])?;
        b.node(name, sum.clone(), [weighed, targets])
    };
    let hidden = layer(&mut b, "hidden", x, w1)?;
    let active = b.node("active", "Relu", [hidden])?;
    let dropped = b.node("dropped", "Mul", [active, mask])?;
    let logits = layer(&mut b, "logits", dropped, w2)?;

    let answer =
        |(at, coordinate): (usize, usize)| [cora.train[at], cora.labels[cora.train[at] as usize]][coordinate];
    let answers = b.constant("answers", Array2::from_shape_fn((cora.train.len(), 2), answer).into())?;
    let scores = b.node("scores", "LogSoftmax", [logits])?;
    let right = b.node("right", "GatherND", [scores, answers])?;
    let mean = b.node("mean", Op::new("ReduceMean").with("keepdims", false), [right])?;
    let loss = b.node("loss", "Neg", [mean])?;
    let guesses = b.node("guesses", Op::new("ArgMax").with("axis", 1).with("keepdims", false), [logits])?;
    b.finish([loss, guesses])
}

/// A matrix of weights, and Adam's moments for it.
struct Parameter {
    values: ArrayD<f32>,
    moments: Vec<(f32, f32)>,
}

impl Parameter {
    fn glorot(rows: usize, columns: usize, random: &mut fastrand::Rng) -> Parameter {
        let bound = (6.0 / (rows + columns) as f32).sqrt();
        let values = ArrayD::from_shape_simple_fn(vec![rows, columns], || bound * (2.0 * random.f32() - 1.0));
        Parameter { values, moments: vec![(0.0, 0.0); rows * columns] }
    }

    fn step(&mut self, gradient: &[f32], decay: f32, epoch: i32) {
        let corrections = [1.0 - 0.9f32.powi(epoch), 1.0 - 0.999f32.powi(epoch)];
        for ((value, (mean, square)), gradient) in self.values.iter_mut().zip(&mut self.moments).zip(gradient)
        {
            let gradient = gradient + decay * *value;
            (*mean, *square) = (0.9 * *mean + 0.1 * gradient, 0.999 * *square + 0.001 * gradient * gradient);
            *value -= LEARNING_RATE * (*mean / corrections[0]) / ((*square / corrections[1]).sqrt() + 1e-8);
        }
    }
}

/// Returns the test accuracy, and a hash of the weights' bits.
fn train(cora: &Cora, program: &Program, seed: u64, progress: &ProgressBar) -> strew::Result<(f64, u64)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (nodes, words) = cora.features.dim();
    let mut weights = [(words, HIDDEN), (HIDDEN, cora.classes())]
        .map(|(rows, columns)| Parameter::glorot(rows, columns, &mut random));
    let run = |weights: &[Parameter; 2], x: Array2<f32>, mask: Array2<f32>| {
        let weights = WEIGHTS.into_iter().zip(weights.iter().map(|parameter| parameter.values.view().into()));
        program.run(weights.chain([("x", x.into()), ("mask", mask.into())]))
    };
    let ones = Array2::ones((nodes, HIDDEN));
    for epoch in 1..=EPOCHS {
        let mut dropout = |value: f32| if value != 0.0 && random.bool() { 2.0 * value } else { 0.0 };
        let outputs = run(&weights, cora.features.mapv(&mut dropout), ones.mapv(&mut dropout))?;
        for ((parameter, name), decay) in weights.iter_mut().zip(WEIGHTS).zip(WEIGHT_DECAY) {
            parameter.step(outputs.get(&format!("{name}.grad"))?.as_slice()?, decay, epoch);
        }
        progress.inc(1);
    }

    let outputs = run(&weights, cora.features.clone(), ones)?;
    let guesses = ArrayView1::from(outputs.get("guesses")?.as_slice::<i64>()?);
    let right =
        cora.test.iter().filter(|&&node| guesses[node as usize] == cora.labels[node as usize]).count();
    let mut hasher = DefaultHasher::new();
    weights
        .iter()
        .flat_map(|parameter| &parameter.values)
        .for_each(|value| value.to_bits().hash(&mut hasher));
    Ok((right as f64 / cora.test.len() as f64, hasher.finish()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let cora = Cora::load(&arguments.next().ok_or("usage: cora_gcn cora.npz [SEEDS] [THREADS]")?)?;
    let seeds: u64 = arguments.next().map_or(Ok(5), |count| count.parse())?;
    let threads = arguments.next().map(|count| count.parse()).transpose()?;
    let options = threads.into_iter().fold(Options::default(), Options::threads);
    let program = model(&cora)?.grad(&WEIGHTS)?.compile(&options)?;

    let progress = ProgressBar::new(seeds * EPOCHS as u64);
    let mut total = 0.0;
    for seed in 0..seeds {
        let (accuracy, hash) = train(&cora, &program, seed, &progress)?;
        progress
            .suspend(|| println!("seed {seed}: test accuracy {:.1}%, weights {hash:016x}", 100.0 * accuracy));
        total += accuracy;
    }
    progress.finish_and_clear();
    println!("mean test accuracy {:.2}%", 100.0 * total / seeds as f64);
    Ok(())
}
