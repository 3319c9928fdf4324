//! The judge accepts what any order could give, and refuses what none could.

use fastrand::Rng;
use strew::half::{bf16, f16};
use strew::{
    Accumulation, Code, DType, LegalOrder, Op, Options, Order, Reduction, ScatterReduce, Tensor, Verdict,
};

use crate::scatters::Recipe;
use crate::support::*;

fn judge(problem: &Problem, found: &[Tensor], order: LegalOrder, options: &Options) -> Verdict {
    let names = problem.graph.outputs().map(|(name, _)| name);
    problem.graph.compile(options).unwrap().judge(problem.borrowed(), names.zip(found), order).unwrap()
}

fn is_legal(problem: &Problem, found: &[Tensor]) -> bool {
    judge(problem, found, LegalOrder::Any, &Options::default()).is_legal()
}

fn rounded(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_f64(value).into(),
        DType::BF16 => bf16::from_f64(value).into(),
        DType::F32 => f64::from(value as f32),
        _ => value,
    }
}

fn from_values(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor<'static> {
    let mut values = values.iter();
    tensor(dtype, shape, || *values.next().unwrap())
}

/// Combines two operands at a time, drawn at random. Each is flagged if it is to be subtracted or divided by.
fn in_any_grouping(mut operands: Vec<(f64, bool)>, multiplies: bool, dtype: DType, random: &mut Rng) -> f64 {
    while operands.len() > 1 {
        let mut pair = [(); 2].map(|()| operands.swap_remove(random.usize(..operands.len())));
        pair.sort_by_key(|&(_, is_inverse)| is_inverse);
        let [(left, is_inverse), (right, is_right_inverse)] = pair;
        let result = match (multiplies, is_inverse == is_right_inverse) {
            (false, true) => left + right,
            (false, false) => left - right,
            (true, true) => left * right,
            (true, false) => left / right,
        };
        operands.push((rounded(result, dtype), is_inverse));
    }
    operands[0].0
}

#[test]
fn every_order_and_grouping_of_floats_is_legal() {
    use Reduction::*;
    for_seeds(1500, |random| {
        let dtype = pick(random, &[DType::F16, DType::BF16, DType::F32, DType::F64]);
        let accumulation = pick(random, &[Accumulation::Wide, Accumulation::Dtype]);
        let accumulator =
            if accumulation == Accumulation::Wide && dtype.size() == 2 { DType::F32 } else { dtype };
        let reduction = pick(random, &[Sum, Sub, Mul, Div, Mean, AddMean]);
        let (slots, count) = (random.usize(1..4), pick(random, &[1, 3, 12, 200]));
        let spread = pick(random, &[0, 4, 14, 120, 1000]);
        let is_awkward = one_in(4, random);
        let mut draw = |shape: &[usize]| match is_awkward {
            true => awkward(random, dtype, shape),
            false => {
                tensor(dtype, shape, || (4.0 * random.f64() - 2.0) * 2f64.powi(random.i32(-spread..=spread)))
            }
        };
        let (data, initial) = (draw(&[count]), draw(&[slots]));
        let index = indices(random, DType::I32, &[count], 0, slots);

        let mut found = values(&initial);
        for (slot, found) in found.iter_mut().enumerate() {
            let own =
                values(&data).into_iter().zip(values(&index)).filter(|&(_, target)| target == slot as f64);
            let mut operands: Vec<(f64, bool)> =
                own.map(|(update, _)| (update, matches!(reduction, Sub | Div))).collect();
            if operands.is_empty() {
                continue;
            }
            operands.extend((reduction != AddMean).then_some((*found, false)));
            let len = operands.len() as f64;
            let total = in_any_grouping(operands, matches!(reduction, Mul | Div), accumulator, random);
            *found = match reduction {
                Mean => rounded(total / len, accumulator),
                AddMean => rounded(
                    *found + rounded(total * rounded(1.0 / len, accumulator), accumulator),
                    accumulator,
                ),
                _ => total,
            };
        }
        let problem = Problem::of(ScatterReduce::new(reduction), [data, index, initial]);
        let verdict = judge(
            &problem,
            &[from_values(dtype, &[slots], &found)],
            LegalOrder::Any,
            &Options::default().accumulate(accumulation),
        );
        assert!(verdict.is_legal(), "{reduction} of {dtype}: {verdict}");
    });
}

#[test]
fn the_updates_of_every_reduction_and_dtype_may_be_shuffled() {
    for_seeds(500, |random| {
        let (dtype, reduction) = (pick(random, DType::ALL), pick(random, Reduction::ALL));
        let [count, columns, slots] = [30, 4, 5].map(|most| random.usize(1..most));
        let data = awkward(random, dtype, &[count, columns]);
        let index = indices(random, DType::I64, &[count], 0, slots);
        let op = ScatterReduce::new(reduction).axis(0).axis_size(slots);
        let types = [strew::Type::new(dtype, [count, columns]), strew::Type::new(DType::I64, [count])];
        if Op::from(op.clone()).infer(&types).is_err() {
            return;
        }
        let mut order: Vec<i64> = (0..count as i64).collect();
        random.shuffle(&mut order);
        let mut sketch = Sketch::default();
        let order = sketch.constant(integers(&order));
        let shuffled = [data.clone(), index.clone()].map(|tensor| {
            let input = sketch.input(tensor);
            sketch.node(Op::new("Gather"), &[input, order])
        });
        let output = sketch.node(op.clone(), &shuffled);
        let found = sketch.finish(&[output]).run(&Options::default()).unwrap().take_at(0).unwrap();
        let verdict = judge(&Problem::of(op, [data, index]), &[found], LegalOrder::Any, &Options::default());
        assert!(verdict.is_legal(), "{reduction} of {dtype}: {verdict}");
    });
}

#[test]
fn a_lost_or_doubled_update_is_refused_if_it_moves_its_slot_by_twice_the_bound() {
    let refused = std::cell::Cell::new(0);
    for_seeds(400, |random| {
        let (dtype, unit) =
            pick(random, &[(DType::F32, 2f64.powi(-24)), (DType::F64, 2f64.powi(-53)), (DType::I32, 0.0)]);
        let reduction = pick(random, &[Reduction::Sum, Reduction::Sub, Reduction::Mul]);
        let multiplies = reduction == Reduction::Mul;
        let count = random.usize(2..if multiplies { 20 } else { 2000 });
        let data = tensor(dtype, &[count], || match (multiplies, dtype) {
            (true, DType::I32) => pick(random, &[-1.0, 1.0, 2.0]),
            (true, _) => 1.0 + 2f64.powi(-random.i32(1..30)),
            (false, _) => (random.f64() - 0.5) * 2f64.powi(random.i32(-20..16)),
        });
        let scatter = |updates: &[f64]| {
            let inputs = [from_values(dtype, &[updates.len()], updates), integers(&vec![1; updates.len()])];
            Problem::of(ScatterReduce::new(reduction).axis_size(2), inputs)
        };
        let right = values(&data);
        let mut faulty = right.clone();
        let update = faulty.swap_remove(random.usize(..count));
        faulty.extend(if random.bool() { vec![update; 2] } else { vec![] });
        let [expected, found] = [&right, &faulty]
            .map(|updates| scatter(updates).run(&Options::default()).unwrap().take_at(0).unwrap());
        let size = if multiplies {
            values(&expected)[1].abs()
        } else {
            right.iter().map(|update| update.abs()).sum()
        };
        let factor = if multiplies && dtype == DType::F64 { 2.0 } else { 1.0 };
        if (values(&found)[1] - values(&expected)[1]).abs() > 2.0 * factor * count as f64 * unit * size {
            let verdict = judge(&scatter(&right), &[found], LegalOrder::Any, &Options::default());
            assert_eq!(
                (verdict.wrong, &verdict.findings[0].position[..], verdict.findings[0].update_count),
                (1, &[1][..], count)
            );
            refused.update(|count| count + 1);
        }
    });
    assert!(refused.get() > 150, "{}", refused.get());
}

#[test]
fn strews_own_results_are_legal_for_every_op_and_its_grad_op_and_a_changed_one_is_not() {
    for_seeds(300, |random| {
        let problem = Recipe { dtypes: DType::ALL, elements: 60, values: awkward }.any(random);
        let Ok(outputs) = problem.run(&Options::default().order(Order::Exact)) else { return };
        let mut found: Vec<Tensor> = outputs.into_tensors().collect();
        for order in [LegalOrder::Any, LegalOrder::Exact] {
            let verdict = judge(&problem, &found, order, &Options::default());
            assert!(verdict.is_legal(), "{}{verdict}", problem.graph);
        }
        let mut changed = values(&found[0]);
        if let Some(first) = changed.first_mut() {
            *first = if *first == 0.0 { 1.0 } else { 0.0 };
            found[0] = from_values(found[0].dtype(), found[0].shape(), &changed);
            assert!(!judge(&problem, &found, LegalOrder::Exact, &Options::default()).is_legal());
        }
    });
}

fn matrix(rows: &[[f32; 2]]) -> Tensor<'static> {
    Tensor::new(&[rows.len(), 2], rows.concat()).unwrap()
}

#[test]
fn an_overwrite_holds_a_whole_row_of_one_writer() {
    let op = ScatterReduce::new(Reduction::None).axis(0).axis_size(1);
    let rows = matrix(&[[1.0, 2.0], [3.0, 4.0]]);
    let by_row = Problem::of(op.clone(), [rows.clone(), integers(&[0, 0])]);
    assert!(is_legal(&by_row, &[matrix(&[[1.0, 2.0]])]) && is_legal(&by_row, &[matrix(&[[3.0, 4.0]])]));
    assert!(!is_legal(&by_row, &[matrix(&[[1.0, 4.0]])]));
    assert!(!judge(&by_row, &[matrix(&[[1.0, 2.0]])], LegalOrder::Exact, &Options::default()).is_legal());
    let by_element = Problem::of(op, [rows, Tensor::new(&[2, 2], vec![0i64; 4]).unwrap()]);
    assert!(
        is_legal(&by_element, &[matrix(&[[1.0, 4.0]])]) && !is_legal(&by_element, &[matrix(&[[2.0, 4.0]])])
    );
}

#[test]
fn a_winner_is_any_of_the_tied_and_a_maximum_either_zero() {
    let mut sketch = Sketch::default();
    let inputs = [vec![-0f32, -1.0, 0.0].into(), integers(&[0, 0, 0])].map(|tensor| sketch.input(tensor));
    let outputs: [_; 2] = sketch.nodes(ScatterReduce::new(Reduction::Max).axis_size(2), &inputs);
    let problem = sketch.finish(&outputs);
    let found = |best: f32, winners: [i64; 2]| [vec![best, 0.0].into(), integers(&winners)];
    assert!(is_legal(&problem, &found(0.0, [2, -1])) && is_legal(&problem, &found(-0.0, [0, -1])));
    for wrong in [found(0.0, [1, -1]), found(0.0, [-1, -1]), found(0.0, [0, 0]), found(-1.0, [0, -1])] {
        assert!(!is_legal(&problem, &wrong));
    }
    let verdict = judge(&problem, &found(0.0, [0, -1]), LegalOrder::Exact, &Options::default());
    assert!(
        verdict.to_string().contains("[0] is 0.0, but must be -0.0\n  its updates: -0.0 at [0], -1.0 at [1]"),
        "{verdict}"
    );
}

#[test]
fn the_seed_of_an_overwrite_or_a_first_tie_may_go_to_any_one_candidate() {
    let vector = |values: &[f32]| Tensor::from(values.to_vec());
    let op =
        |reduction| Op::new("ScatterReduceGrad").with("reduction", reduction).with("backward_shape", [3]);
    let operands = [vector(&[5.0]), integers(&[0, 0, 0]), vector(&[2.0, 1.0, 2.0]), vector(&[2.0])];
    let overwrite = Problem::of(op("none"), operands[..3].to_vec());
    let first = Problem::of(op("max").with("ties", "first"), operands.clone());
    for (found, under_overwrite, under_first) in [
        ([5.0, 0.0, 0.0], true, true),
        ([0.0, 0.0, 5.0], true, true),
        ([0.0, 5.0, 0.0], true, false),
        ([5.0, 0.0, 5.0], false, false),
        ([0.0, 0.0, 0.0], false, false),
    ] {
        assert_eq!(
            [is_legal(&overwrite, &[vector(&found)]), is_legal(&first, &[vector(&found)])],
            [under_overwrite, under_first]
        );
    }
    let mean = Problem::of(op("mean"), operands[..2].to_vec());
    assert!(is_legal(&mean, &[vector(&[5.0 * (1.0 / 3.0); 3])]) && !is_legal(&mean, &[vector(&[1.666; 3])]));
    let product = Problem::of(op("mul"), operands);
    assert!(
        is_legal(&product, &[vector(&[10.000001, 20.0, 10.0])])
            && !is_legal(&product, &[vector(&[10.001, 20.0, 10.0])])
    );
}

#[test]
fn the_seeds_of_an_overwritten_row_go_to_one_writer() {
    let op =
        Op::new("ScatterReduceGrad").with("reduction", "none").with("axis", 0).with("backward_shape", [2, 2]);
    let problem = Problem::of(op, [matrix(&[[1.0, 2.0]]), integers(&[0, 0])]);
    assert!(
        is_legal(&problem, &[matrix(&[[1.0, 2.0], [0.0, 0.0]])])
            && is_legal(&problem, &[matrix(&[[0.0, 0.0], [1.0, 2.0]])])
    );
    assert!(!is_legal(&problem, &[matrix(&[[1.0, 0.0], [0.0, 2.0]])]));
}

#[test]
fn the_gradient_of_a_product_is_judged_unless_some_order_leaves_the_normal_numbers() {
    let verdict = |reduction: &str, data: [f32; 2], output: f32, found: [f32; 2]| {
        let op = Op::new("ScatterReduceGrad").with("reduction", reduction).with("backward_shape", [2]);
        let problem = Problem::of(
            op,
            [vec![1f32].into(), integers(&[0, 0]), data.to_vec().into(), vec![output].into()],
        );
        let verdict = judge(&problem, &[found.to_vec().into()], LegalOrder::Any, &Options::default());
        (verdict.wrong, verdict.unjudged)
    };
    assert_eq!(verdict("mul", [1e19, 1e-19], 1.0, [f32::NAN, -5.0]), (2, 0));
    assert_eq!(verdict("mul", [1e30, 1e30], f32::INFINITY, [f32::INFINITY; 2]), (0, 2));
    assert_eq!(verdict("div", [1e20, 1.0], 1e-20, [-0.0, -1e-20]), (0, 2));
}

#[test]
fn each_share_of_a_mean_may_be_added_to_the_initial_value() {
    let op = ScatterReduce::new(Reduction::AddMean).axis_size(1);
    let problem = Problem::of(op, [vec![1f32; 100].into(), integers(&[0; 100]), vec![1e6f32].into()]);
    assert!(is_legal(&problem, &[vec![1e6f32].into()]) && !is_legal(&problem, &[vec![1e6f32 + 20.0].into()]));
}

#[test]
fn no_sum_of_positive_terms_is_negative() {
    let ones = tensor(DType::F16, &[4200], || 1.0);
    let problem = Problem::of(ScatterReduce::new(Reduction::Sum).axis_size(1), [ones, integers(&[0; 4200])]);
    let narrow = Options::default().accumulate(Accumulation::Dtype);
    assert!(!judge(&problem, &[tensor(DType::F16, &[1], || -1.0)], LegalOrder::Any, &narrow).is_legal());
}

#[test]
fn a_narrow_sum_can_round_at_every_update() {
    let ones = tensor(DType::F16, &[3000], || 1.0);
    let problem = Problem::of(ScatterReduce::new(Reduction::Sum).axis_size(1), [ones, integers(&[0; 3000])]);
    let narrow = Options::default().accumulate(Accumulation::Dtype);
    let [wide_sum, narrow_sum] =
        [&Options::default(), &narrow].map(|options| [problem.run(options).unwrap().take_at(0).unwrap()]);
    assert_eq!([values(&wide_sum[0]), values(&narrow_sum[0])], [[3000.0], [2048.0]]);
    assert!(
        !is_legal(&problem, &narrow_sum)
            && judge(&problem, &narrow_sum, LegalOrder::Exact, &narrow).is_legal()
    );
}

#[test]
fn a_wrong_type_is_a_finding_and_a_longer_graph_needs_the_exact_order() {
    let problem =
        Problem::of(ScatterReduce::new(Reduction::Sum).axis_size(2), [vec![1f32].into(), integers(&[0])]);
    let report = |found: &[Tensor]| judge(&problem, found, LegalOrder::Any, &Options::default()).to_string();
    assert!(
        report(&[vec![1f64, 0.0].into()]).contains("is f64[2], but must be f32[2]")
            && report(&[]).contains("is missing")
    );

    let longer = problem.gradient(&mut Rng::with_seed(0));
    let program = longer.graph.compile(&Options::default()).unwrap();
    let outputs = program.run(longer.borrowed()).unwrap();
    assert_fails(
        program.judge(longer.borrowed(), outputs.iter(), LegalOrder::Any),
        Code::Unsupported,
        &["nodes", "`exact`"],
    );
    assert!(program.judge(longer.borrowed(), outputs.iter(), LegalOrder::Exact).unwrap().is_legal());
}
