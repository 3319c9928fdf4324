//! A softmax over sorted slots takes one pass, and has the bits of its formula.

use fastrand::Rng;
use strew::ndarray::{Array1, Array2};
use strew::{Code, DType, Op, Options, Order, Tensor};

use crate::support::*;

/// Sorted, with empty slots and with some whose length is near a multiple of a run's.
fn sorted_slots(random: &mut Rng, slots: usize) -> Vec<i64> {
    let mut indices = Vec::new();
    for slot in 0..slots as i64 {
        let len = match random.u32(..30) {
            0 => pick(random, &[255, 256, 257, 512, 700, 2500]),
            1..4 => 0,
            _ => random.usize(10..40),
        };
        indices.extend(std::iter::repeat_n(slot, len));
    }
    indices
}

fn softmax(data: Tensor<'static>, indices: &[i64], slots: usize) -> Problem {
    Problem::of(Op::new("ScatterSoftmax").with("axis_size", slots), [data, integers(indices)])
}

/// How many turns of several steps a run takes.
fn passes(problem: &Problem, options: &Options) -> usize {
    let plan = problem.graph.compile(options).unwrap().plan(problem.borrowed()).unwrap();
    plan.steps.windows(2).filter(|steps| !steps[0].joined && steps[1].joined).count()
}

#[test]
fn one_pass_gives_the_bits_of_the_formula() {
    for_seeds(40, |random| {
        let slots = random.usize(60..200);
        let mut indices = sorted_slots(random, slots);
        if one_in(4, random) {
            // A sample of these still seems sorted.
            let middle = indices.len() / 2;
            indices[middle] = 0;
        }
        let row: &[usize] = pick(random, &[&[][..], &[], &[1], &[3], &[8], &[2, 11]]);
        let dtype = pick(random, &[DType::F32, DType::F32, DType::F64]);
        let mut problem = softmax(awkward(random, dtype, &[&[indices.len()], row].concat()), &indices, slots);
        let order = pick(random, &[Order::Accurate, Order::Accurate, Order::Exact]);
        for _ in 0..2 {
            let options = Options::default().order(order).threads(random.usize(1..5));
            let options = if one_in(4, random) { options.tiles(random.usize(1..9)) } else { options };
            problem.assert_same(&options, &reference().order(order));
            problem = problem.gradient(random);
        }
    });
}

#[test]
fn sorted_indices_take_one_pass_each_way_and_others_take_the_steps() {
    let random = &mut Rng::with_seed(0);
    let mut indices = Vec::from_iter((0..40_000).map(|at| at / 200));
    let data = tensor(DType::F32, &[40_000, 2], || random.f64());
    let sorted = softmax(data.clone(), &indices, 200);
    assert_eq!(passes(&sorted, &Options::default()), 1);
    assert_eq!(passes(&sorted.gradient(random), &Options::default()), 2);
    assert_eq!(passes(&sorted, &Options::default().threads(16)), 1);
    assert_fails(sorted.run(&Options::default().interrupt(|| true)), Code::Limit, &["interrupted"]);
    indices.swap(1500, 2500);
    assert_eq!(passes(&softmax(data, &indices, 200), &Options::default()), 0);
}

#[test]
fn a_slot_of_minus_infinity_gives_zeros_and_a_bad_index_an_error() {
    let mut indices = Array1::from_iter((0..4000i64).map(|at| at / 20));
    let score = |(_, row): (usize, usize)| if row < 20 { f32::NEG_INFINITY } else { 1000.0 };
    let across = Array2::from_shape_fn((3, 4000), score);
    let shares = strew::softmax(&across.t(), &indices).run().unwrap();
    for (row, shares) in shares.rows().into_iter().enumerate() {
        assert_eq!(shares.to_vec(), [if row < 20 { 0.0 } else { 0.05 }; 3]);
    }
    indices[3999] = 200;
    let refused = strew::softmax(&across.t(), &indices).size(200).run();
    assert_fails(refused, Code::IndexOutOfRange, &["index 200 at position [3999]"]);
}
