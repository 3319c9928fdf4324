//! Derivatives of higher orders, and forward mode.

use fastrand::Rng;
use serde_json::{Value, json};
use strew::{DType, Graph, Op, Options, Reduction, ScatterReduce, Tensor, Ties};

use crate::combinators::random_combinator;
use crate::gradients::random_network;
use crate::scatters::Recipe;
use crate::support::*;

/// A problem in f64, and directions in which its float inputs and outputs are probed.
struct Probe<'a> {
    problem: &'a Problem,
    /// The elements of the float outputs.
    outputs: Vec<f64>,
    /// The problem's tangent graph, whose last inputs are the direction.
    tangent: Problem,
    /// `J u`
    slopes: Vec<f64>,
}

impl Probe<'_> {
    fn new<'a>(problem: &'a Problem, random: &mut Rng) -> Probe<'a> {
        let tangent = tangent(problem, random);
        let mut results = float_outputs(&tangent);
        let slopes = results.split_off(results.len() / 2);
        Probe { problem, outputs: results, tangent, slopes }
    }

    /// `<v, J u>` equals `<J' v, u>`, at ties and zeros too. Returns the gradient graph.
    #[track_caller]
    fn check_transpose(&self, random: &mut Rng) -> Problem {
        let gradient = self.problem.gradient(random);
        let pulled_back = &float_outputs(&gradient)[self.outputs.len()..];
        let forward = dot(&self.added_inputs(&gradient), &self.slopes);
        let reverse = dot(pulled_back, &self.added_inputs(&self.tangent));
        assert_near(&[forward], &[reverse], 1e-9, self.problem);
        gradient
    }

    #[track_caller]
    fn check_differences(&self) {
        const STEP: f64 = 1e-6;
        let above = float_outputs(&self.moved(STEP));
        let below = float_outputs(&self.moved(-STEP));
        let slope =
            |(above, below): (f64, f64)| if above == below { 0.0 } else { (above - below) / (2.0 * STEP) };
        let measured = Vec::from_iter(above.into_iter().zip(below).map(slope));
        assert_near(&self.slopes, &measured, 1e-5, self.problem);
    }

    fn moved(&self, step: f64) -> Problem {
        let mut moved = self.problem.clone();
        let mut direction = self.added_inputs(&self.tangent).into_iter();
        for (_, input) in moved.inputs.iter_mut().filter(|(_, input)| input.dtype().is_float()) {
            let elements = values(input).into_iter().zip(&mut direction).map(|(x, u)| x + step * u);
            *input = Tensor::new(input.shape(), elements.collect()).unwrap();
        }
        moved
    }

    fn added_inputs(&self, derived: &Problem) -> Vec<f64> {
        derived.inputs[self.problem.inputs.len()..].iter().flat_map(|(_, input)| values(input)).collect()
    }
}

/// The graph of forward mode, with a direction.
fn tangent(problem: &Problem, random: &mut Rng) -> Problem {
    let graph = problem.graph.tangent(&[], &[]).unwrap();
    let names = graph.inputs().skip(problem.inputs.len()).map(|(name, _)| name.to_owned());
    let floats = problem.inputs.iter().map(|(_, input)| input).filter(|input| input.dtype().is_float());
    let directions = floats.map(|input| tensor(input.dtype(), input.shape(), || random.f64() - 0.5));
    Problem { inputs: problem.inputs.iter().cloned().chain(names.zip(directions)).collect(), graph }
}

fn float_outputs(problem: &Problem) -> Vec<f64> {
    let outputs = problem.run(&Options::default().threads(1));
    let outputs = outputs.unwrap_or_else(|error| panic!("{error}\n{}", problem.graph.to_json()));
    outputs
        .iter()
        .filter(|(_, output)| output.dtype().is_float())
        .flat_map(|(_, output)| values(output))
        .collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Within `tolerance` of the greatest magnitude.
#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64, problem: &Problem) {
    let scale = expected.iter().fold(1f64, |scale, value| scale.max(value.abs()));
    let is_near = found.len() == expected.len()
        && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * scale);
    assert!(is_near, "{found:?} is not {expected:?}\n{:?}\n{}", problem.inputs, problem.graph.to_json());
}

/// Checks both modes at each order, and goes on from either of them.
#[track_caller]
fn check_orders(problem: &Problem, orders: usize, random: &mut Rng) {
    let mut problem = problem.clone();
    for _ in 0..orders {
        let probe = Probe::new(&problem, random);
        probe.check_differences();
        let gradient = probe.check_transpose(random);
        problem = if one_in(3, random) { probe.tangent } else { gradient };
    }
}

/// The graph with f64 in the place of f32.
fn in_f64(graph: &Value) -> Graph {
    let mut graph: Value = serde_json::from_str(&graph.to_string().replace(r#""f32""#, r#""f64""#)).unwrap();
    for node in graph["nodes"].as_array_mut().unwrap() {
        let op = node["op"].as_str().unwrap().to_owned();
        let attributes = &mut node["attributes"];
        match op.as_str() {
            "Cast" if attributes["to"] == 1 => attributes["to"] = json!("f64"),
            "LayerNormalization" => attributes["stash_type"] = json!("f64"),
            "ConstantOfShape" if attributes["value"].is_null() => {
                attributes["value"] = json!({"dtype": "f64", "data": [0]})
            }
            _ => {}
        }
    }
    Graph::from_json(&graph.to_string()).unwrap()
}

/// Away from the ties and the ends of domains that examples like to show.
fn shaken(input: &Tensor, random: &mut Rng) -> Tensor<'static> {
    let shake = |value: f64| if value.is_finite() { 0.9 * value + 0.01 + 0.02 * random.f64() } else { 1.5 };
    Tensor::new(input.shape(), values(input).into_iter().map(shake).collect()).unwrap()
}

/// An op's example, with its floats as inputs.
fn example(op: &str, random: &mut Rng) -> Problem {
    let definition: Value =
        serde_json::from_str(&std::fs::read_to_string(format!("ops/{op}.json")).unwrap()).unwrap();
    let example = &definition["example"];
    let names = |side: &str| Vec::from_iter(example[side].as_object().unwrap().keys().cloned());
    let node = json!({"op": op, "inputs": names("inputs"), "outputs": names("outputs"), "attributes": example["attributes"]});
    let mut graph =
        json!({"inputs": {}, "constants": example["inputs"], "nodes": [node], "outputs": names("outputs")});
    let constants = in_f64(&graph);
    let mut inputs = Vec::new();
    for name in names("inputs") {
        let value = constants.constant(&name).unwrap();
        if value.dtype().is_float() {
            graph["constants"].as_object_mut().unwrap().remove(&name);
            graph["inputs"][&name] = json!({"dtype": "f64", "shape": value.shape()});
            inputs.push((name, shaken(value, random)));
        }
    }
    Problem { graph: in_f64(&graph), inputs }
}

/// So no op can leave a hole in the set that is closed under differentiation.
#[test]
fn every_op_can_be_differentiated_three_times() {
    let mut differentiated = 0;
    for op in built_in_ops() {
        let random = &mut Rng::with_seed(0);
        let problem = example(op, random);
        // WithGradient is there to have another's derivative.
        if !problem.inputs.is_empty() && op != "WithGradient" {
            println!("{op}");
            check_orders(&problem, 3, random);
            differentiated += 1;
        }
    }
    assert!(differentiated > 100);
}

#[test]
fn networks_have_true_derivatives_up_to_the_third() {
    for_seeds(16, |random| check_orders(&random_network(random), 3, random));
}

#[test]
fn scatters_and_gathers_have_true_derivatives_up_to_the_third() {
    let recipe =
        Recipe { dtypes: &[DType::F64], elements: 8, values: |random, _, shape| smooth(random, shape) };
    for_seeds(50, |random| check_orders(&recipe.any(random), 3, random));
}

#[test]
fn combinators_have_true_derivatives_up_to_the_third() {
    for_seeds(20, |random| {
        let shape = pick(random, &[[1, 0, 1], [1, 1, 1], [2, 5, 2], [1, 19, 1]]);
        check_orders(&random_combinator(random, shape, smooth), 3, random);
    });
}

#[test]
fn segments_and_scatter_softmaxes_have_true_derivatives_up_to_the_third() {
    for_seeds(12, |random| {
        let axis = random.usize(..2);
        let data = smooth(random, &[6, 6]);
        let problem = if random.bool() {
            let op =
                Op::new("SegmentReduce").with("axis", axis).with("reduction", pick(random, Reduction::ALL));
            Problem::of(op, [data, integers(&[1, 4, 4, 5])])
        } else {
            let name = pick(random, &["ScatterSoftmax", "ScatterLogSoftmax", "ScatterLogSumExp"]);
            let index_shape = pick(random, &[&[6][..], &[6, 6]]);
            let index = indices(random, DType::I64, index_shape, 0, 3);
            Problem::of(Op::new(name).with("axis", axis).with("axis_size", 4), [data, index])
        };
        check_orders(&problem, 3, random);
    });
}

#[cfg(feature = "onnx")]
#[test]
fn exported_models_have_true_second_derivatives() {
    let folders = [sorted_entries("tests/models"), sorted_entries("tests/loops")].concat();
    for folder in folders.into_iter().filter(|folder| folder.join("grad_0").exists()) {
        println!("{}", folder.display());
        let model = Graph::load(folder.join("model.onnx")).unwrap();
        let model = model.with_parameters_as_inputs().unwrap();
        let graph = in_f64(&serde_json::from_str(&model.to_json()).unwrap());
        let mut inputs = Vec::new();
        let random = &mut Rng::with_seed(0);
        for (position, (name, ty)) in graph.inputs().enumerate() {
            let file = folder.join(format!("test_data_set_0/input_{position}.pb"));
            let input = match file.exists() {
                true => strew::load_tensors(file).unwrap().remove(0).1,
                false => smooth(random, &Vec::from_iter(ty.shape().iter().map(|dim| dim.size().unwrap()))),
            };
            inputs
                .push((name.to_owned(), if ty.dtype().is_float() { shaken(&input, random) } else { input }));
        }
        check_orders(&Problem { graph, inputs }, 2, random);
    }
}

/// Each way to multiply the elements of a vector.
fn products(factors: &[f64]) -> Vec<Problem> {
    let x = || Tensor::from(factors.to_vec());
    let one_slot = || integers(&vec![0; factors.len()]);
    let with_mul = |op: &str| Op::new(op).with("operator", "mul");
    vec![
        Problem::of("ReduceProd", [x()]),
        Problem::of(with_mul("Reduce"), [x()]),
        Problem::of(with_mul("ReduceByIndex").with("axis_size", 1), [one_slot(), x()]),
        Problem::of(ScatterReduce::new(Reduction::Mul).axis_size(1), [x(), one_slot()]),
        Problem::of(
            Op::new("SegmentReduce").with("reduction", "mul"),
            [x(), integers(&[0, factors.len() as i64])],
        ),
    ]
}

#[test]
fn products_have_true_derivatives_with_any_number_of_zeros() {
    let random = &mut Rng::with_seed(0);
    for zeros in 0..=4 {
        let mut factors = [1.5, -2.0, 0.5, 3.0, -1.25];
        factors[..zeros].fill(0.0);
        random.shuffle(&mut factors);
        let running =
            Problem::of(Op::new("AssociativeScan").with("operator", "mul"), [factors.to_vec().into()]);
        for problem in products(&factors).into_iter().chain([running]) {
            check_orders(&problem, 3, random);
        }
    }
}

#[test]
fn zeros_keep_the_derivatives_of_a_product_zero_where_other_factors_overflow() {
    for_seeds(4, |random| {
        // Two derivatives leave one of the three zeros in every term.
        let mut factors = [vec![0.0; 3], vec![1e200; pick(random, &[3, 40])]].concat();
        random.shuffle(&mut factors[1..]);
        for problem in products(&factors) {
            let gradient = problem.gradient(random);
            for derived in [tangent(&problem, random), tangent(&gradient, random), gradient.gradient(random)]
            {
                let results = float_outputs(&derived);
                assert!(
                    results.iter().all(|&value| value == 0.0),
                    "{results:?}\n{}",
                    problem.graph.to_json()
                );
            }
        }
    });
}

fn coarse(random: &mut Rng, shape: &[usize]) -> Tensor<'static> {
    tensor(DType::F64, shape, || pick(random, &[1.0, 2.0, 2.0]))
}

#[test]
fn forward_mode_is_the_transpose_of_reverse_mode_at_ties() {
    let recipe =
        Recipe { dtypes: &[DType::F64], elements: 12, values: |random, _, shape| coarse(random, shape) };
    for_seeds(40, |random| {
        let mut problem = match random.u8(..3) {
            0 => recipe.any(random),
            1 => random_combinator(random, [2, 5, 1], coarse),
            _ => {
                let op = ScatterReduce::new(pick(random, &[Reduction::Max, Reduction::Min])).axis(0);
                Problem::of(
                    op,
                    [
                        coarse(random, &[8, 2]),
                        indices(random, DType::I64, &[8], 0, 3),
                        coarse(random, &[3, 2]),
                    ],
                )
            }
        };
        problem.graph =
            problem.graph.with_ties(pick(random, &[Ties::All, Ties::Split, Ties::First])).unwrap();
        for _ in 0..2 {
            problem = Probe::new(&problem, random).check_transpose(random);
        }
    });
}
