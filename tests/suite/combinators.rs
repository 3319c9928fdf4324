//! Reduce, AssociativeScan and ReduceByIndex.

use fastrand::Rng;
use strew::{Body, Code, DType, Op, Options, Tensor, Type};

use crate::gradients::check;
use crate::scatters::{random_cut, random_cut_in, random_order};
use crate::support::*;

/// Composes the maps `h -> a h + b`. It is associative, exactly so on integers, and not commutative.
fn affine(op: &str) -> Op {
    let body = Body::new(&["a1", "b1"], &["a2", "b2"], &["a", "b"])
        .node("Mul", &["a1", "a2"], "a")
        .node("Mul", &["b1", "a2"], "c")
        .node("Add", &["c", "b2"], "b");
    Op::new(op).with("operator", body).with("neutral", [1, 0])
}

/// The map `h -> gain h + offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Map {
    gain: i64,
    offset: i64,
}

impl Map {
    const IDENTITY: Map = Map { gain: 1, offset: 0 };

    fn then(self, next: Map) -> Map {
        let offset = self.offset.wrapping_mul(next.gain).wrapping_add(next.offset);
        Map { gain: self.gain.wrapping_mul(next.gain), offset }
    }
}

fn pair_problem(op: Op, tensors: impl IntoIterator<Item = Tensor<'static>>) -> Problem {
    let mut sketch = Sketch::default();
    let inputs: Vec<_> = tensors.into_iter().map(|tensor| sketch.input(tensor)).collect();
    let outputs: [_; 2] = sketch.nodes(op, &inputs);
    sketch.finish(&outputs)
}

fn run_on_maps(op: Op, index: Option<Tensor<'static>>, maps: &[Map], random: &mut Rng) -> Vec<Map> {
    let gains = Vec::from_iter(maps.iter().map(|map| map.gain));
    let offsets = Vec::from_iter(maps.iter().map(|map| map.offset));
    let problem = pair_problem(op, index.into_iter().chain([gains.into(), offsets.into()]));
    let outputs = problem.run(&random_cut(random)).unwrap();
    let columns: Vec<&[i64]> = outputs.iter().map(|(_, output)| output.as_slice().unwrap()).collect();
    let [gains, offsets] = columns[..] else { panic!("there should be two outputs") };
    gains.iter().zip(offsets).map(|(&gain, &offset)| Map { gain, offset }).collect()
}

/// Their gains are odd, or the product would soon wrap to 0 and hide the order.
fn random_maps(random: &mut Rng) -> Vec<Map> {
    let len = pick(random, &[0, 1, 15, 16, 17, 256, 257, 4099, 100_000]);
    (0..len).map(|_| Map { gain: random.i64(..) | 1, offset: random.i64(..) }).collect()
}

#[test]
fn a_reduction_by_a_non_commutative_body_equals_a_left_fold() {
    for_seeds(40, |random| {
        let maps = random_maps(random);
        let total = maps.iter().copied().fold(Map::IDENTITY, Map::then);
        assert_eq!(run_on_maps(affine("Reduce"), None, &maps, random), [total]);
    });
}

#[test]
fn a_scan_by_a_non_commutative_body_equals_a_running_fold() {
    for_seeds(40, |random| {
        let maps = random_maps(random);
        let exclusive = random.bool();
        let reverse = random.bool();
        let mut order = Vec::from_iter(0..maps.len());
        if reverse {
            order.reverse();
        }
        let mut carry = Map::IDENTITY;
        let mut expected = maps.clone();
        for at in order {
            let next = if reverse { maps[at].then(carry) } else { carry.then(maps[at]) };
            expected[at] = if exclusive { carry } else { next };
            carry = next;
        }
        let op = affine("AssociativeScan").with("exclusive", exclusive).with("reverse", reverse);
        assert!(run_on_maps(op, None, &maps, random) == expected);
    });
}

#[test]
fn a_reduction_by_index_equals_a_left_fold_of_each_slot() {
    for_seeds(40, |random| {
        let maps = random_maps(random);
        let slots = pick(random, &[1, 7, 5000]);
        let index = indices(random, DType::I64, &[maps.len()], -1, slots);
        let mut expected = vec![Map::IDENTITY; slots];
        for (&slot, &map) in index.as_slice::<i64>().unwrap().iter().zip(&maps) {
            if let Ok(slot) = usize::try_from(slot) {
                expected[slot] = expected[slot].then(map);
            }
        }
        let op = affine("ReduceByIndex").with("axis_size", slots).with("out_of_range", "skip");
        assert!(run_on_maps(op, Some(index), &maps, random) == expected);
    });
}

pub fn random_combinator(
    random: &mut Rng,
    shape: [usize; 3],
    values: impl Fn(&mut Rng, &[usize]) -> Tensor<'static>,
) -> Problem {
    let name = pick(random, &["Reduce", "AssociativeScan", "ReduceByIndex"]);
    let is_body = random.bool();
    let op = if is_body {
        affine(name)
    } else {
        Op::new(name).with("operator", pick(random, &["sum", "mul", "max", "min"]))
    };
    let op = op.with("axis", 1);
    let mut tensors = vec![values(random, &shape), values(random, &shape)];
    let op = match name {
        "Reduce" => op.with("keepdims", random.bool()).with("ties", pick(random, &["first", "split", "all"])),
        "AssociativeScan" => op.with("exclusive", random.bool()).with("reverse", random.bool()),
        _ => {
            tensors.insert(0, indices(random, DType::I32, &shape[1..2], -1, 3));
            if random.bool() {
                tensors.extend([(); 2].map(|()| values(random, &[shape[0], 3, shape[2]])));
            }
            op.with("axis_size", 3).with("out_of_range", "skip")
        }
    };
    pair_problem(op, tensors)
}

#[test]
fn floats_round_alike_on_any_threads_and_back_end() {
    for_seeds(20, |random| {
        let shape = pick(
            random,
            &[[1, 0, 2], [3, 5, 1], [1, 70_000, 1], [40, 33, 3], [2, 300, 20], [1, 20, 700], [5000, 4, 1]],
        );
        let dtype = pick(random, &[DType::F32, DType::F64, DType::F16]);
        let problem = random_combinator(random, shape, |random, shape| awkward(random, dtype, shape));
        let problem = if shape[1] < 1000 { problem.gradient(random) } else { problem };
        let order = random_order(random);
        problem.assert_same(&random_cut_in(order, random), &reference().order(order));
    });
}

#[test]
fn gradients_agree_with_finite_differences() {
    for_seeds(100, |random| {
        let shape = pick(random, &[[1, 0, 1], [1, 1, 1], [2, 5, 2], [1, 19, 1]]);
        check(&random_combinator(random, shape, smooth));
    });
}

#[test]
fn gradients_of_long_sequences_agree_with_finite_differences() {
    let mut random = Rng::with_seed(0);
    let gains = tensor(DType::F64, &[20_000], || 1.0 + (random.f64() - 0.5) / 1000.0);
    let tensors = [gains, tensor(DType::F64, &[20_000], || (random.f64() - 0.5) / 1000.0)];
    let hot = indices(&mut random, DType::I64, &[20_000], 0, 2);
    check(&pair_problem(affine("Reduce"), tensors.clone()));
    check(&pair_problem(affine("AssociativeScan"), tensors.clone()));
    check(&pair_problem(affine("ReduceByIndex").with("axis_size", 2), [hot].into_iter().chain(tensors)));
}

/// Composes the maps `h -> h A + b` on row vectors of 2.
fn matrix_affine(op: &str) -> Op {
    let body = Body::new(&["A1", "b1"], &["A2", "b2"], &["A", "b"])
        .node("MatMul", &["A1", "A2"], "A")
        .node("MatMul", &["b1", "A2"], "carried")
        .node("Add", &["carried", "b2"], "b");
    Op::new(op).with("operator", body).with("element_ranks", [2, 1])
}

/// The same on six scalars, written out.
fn unrolled_affine(op: &str) -> Op {
    let names = |side: &str| Vec::from_iter((0..6).map(|at| format!("{side}{at}")));
    let [left, right, result] = ["l", "r", "y"].map(names);
    let [l, r, y] = [&left, &right, &result].map(|names| Vec::from_iter(names.iter().map(String::as_str)));
    let mut body = Body::new(&l, &r, &y);
    for at in 0..6 {
        let [first, second] = [0, 1].map(|via| format!("term{at}{via}"));
        body = body.node("Mul", &[l[at / 2 * 2], r[at % 2]], &first);
        body = body.node("Mul", &[l[at / 2 * 2 + 1], r[2 + at % 2]], &second);
        let terms = [first.as_str(), &second, r[at]];
        body = body.node("Sum", &terms[..2 + at / 4], y[at]);
    }
    Op::new(op).with("operator", body).with("neutral", [1, 0, 0, 1, 0, 0])
}

fn with_random_attributes(op: Op, random: &mut Rng) -> Op {
    match op.name() {
        "Reduce" => op.with("keepdims", random.bool()),
        "AssociativeScan" => op.with("exclusive", random.bool()).with("reverse", random.bool()),
        _ => op.with("axis_size", 3),
    }
}

#[test]
fn a_body_on_arrays_equals_the_one_on_their_scalars() {
    for_seeds(24, |random| {
        let name = pick(random, &["Reduce", "AssociativeScan", "ReduceByIndex"]);
        let len = pick(random, &[0, 1, 7, 300]);
        let scalars = Vec::from_iter((0..6 * len).map(|_| random.i64(-9..9)));
        let columns = |columns: std::ops::Range<usize>, shape: &[usize]| {
            let picked = scalars.chunks(6).flat_map(|row| row[columns.clone()].to_vec());
            Tensor::new(shape, picked.collect()).unwrap()
        };
        let index = (name == "ReduceByIndex").then(|| indices(random, DType::I64, &[len], 0, 3));

        let mut sketch = Sketch::default();
        let tensors = index.clone().into_iter().chain((0..6).map(|at| columns(at..at + 1, &[len])));
        let inputs = Vec::from_iter(tensors.map(|tensor| sketch.input(tensor)));
        let op = with_random_attributes(unrolled_affine(name), &mut random.clone());
        let outputs: [_; 6] = sketch.nodes(op, &inputs);
        let expected = sketch.finish(&outputs).run(&reference()).unwrap();
        let expected = Vec::from_iter(expected.iter().map(|(_, output)| output.as_slice::<i64>().unwrap()));

        let mut op = with_random_attributes(matrix_affine(name), random);
        let mut tensors = Vec::from_iter(index);
        tensors.extend([columns(0..4, &[len, 2, 2]), columns(4..6, &[len, 2])]);
        if random.bool() {
            op = op.with("neutral_inputs", true);
            tensors.extend([Tensor::new(&[2, 2], vec![1i64, 0, 0, 1]).unwrap(), integers(&[0, 0])]);
        } else {
            op = op.with("neutral", [1, 0, 0, 1, 0, 0]);
        }
        let found = pair_problem(op, tensors).run(&random_cut(random)).unwrap();
        for ((_, found), scalars) in found.iter().zip([&expected[..4], &expected[4..]]) {
            let interleaved =
                (0..scalars[0].len()).flat_map(|at| scalars.iter().map(move |scalar| scalar[at]));
            assert_eq!(found.as_slice::<i64>().unwrap(), Vec::from_iter(interleaved));
        }
    });
}

#[test]
fn arrays_and_neutral_inputs_have_true_gradients() {
    for_seeds(9, |random| {
        let name = pick(random, &["Reduce", "AssociativeScan", "ReduceByIndex"]);
        let len = pick(random, &[0, 2, 4]);
        let mut tensors =
            Vec::from_iter((name == "ReduceByIndex").then(|| indices(random, DType::I64, &[len], 0, 2)));
        tensors.extend([&[len, 2, 2][..], &[len, 2], &[2, 2], &[2]].map(|shape| smooth(random, shape)));
        let op = with_random_attributes(matrix_affine(name), random).with("neutral_inputs", true);
        check(&pair_problem(op, tensors));
    });
}

#[test]
fn a_neutral_input_leaves_the_gradient_beside_an_infinity_as_it_is() {
    let body = Body::new(&["a"], &["b"], &["c"]).node("Mul", &["a", "b"], "c");
    let op = Op::new("Reduce").with("operator", body).with("neutral_inputs", true);
    let problem = Problem::of(op, [vec![2.0, f32::INFINITY].into(), Tensor::scalar(1f32)]);
    let (factors, _) = problem.graph.inputs().next().unwrap();
    let program = problem.graph.grad(&[factors]).unwrap().compile(&Options::default()).unwrap();
    let outputs = program.run(problem.borrowed()).unwrap();
    let gradient = outputs.get(&format!("{factors}.grad")).unwrap();
    assert_eq!(gradient.as_slice::<f32>().unwrap(), [f32::INFINITY, 2.0]);
}

#[test]
fn a_body_on_arrays_may_move_and_reduce_their_elements() {
    // The product of the (max, +) semiring, whose right operand is taken apart and put together on the way.
    let body = Body::new(&["a"], &["b"], &["c"])
        .constant_array("zero", integers(&[0]))
        .constant_array("one", integers(&[1]))
        .constant_array("two", integers(&[2]))
        .node("Slice", &["b", "zero", "one", "one"], "first")
        .node(Op::new("Gather").with("axis", 1), &["b", "one"], "second")
        .node(Op::new("Concat").with("axis", 1), &["first", "second"], "whole")
        .node("Transpose", &["whole"], "columns")
        .node("Unsqueeze", &["a", "one"], "rows")
        .node("Add", &["rows", "columns"], "paths")
        .node(Op::new("ReduceMax").with("keepdims", false), &["paths", "two"], "c");
    let op =
        Op::new("Reduce").with("operator", body).with("element_ranks", [2]).with("neutral", [0, -99, -99, 0]);
    let steps = Tensor::new(&[2, 2, 2], vec![1i64, 5, 2, 0, 10, 20, 7, 30]).unwrap();
    let outputs = Problem::of(op, [steps]).run(&Options::default()).unwrap();
    assert_eq!(outputs.iter().next().unwrap().1, &Tensor::new(&[2, 2], vec![12i64, 35, 12, 30]).unwrap());
}

#[test]
fn elements_that_do_not_fit_a_body_are_refused() {
    let infer = |op: Op, shapes: &[&[usize]]| {
        op.infer(&Vec::from_iter(shapes.iter().map(|shape| Type::new(DType::F32, shape.iter().copied()))))
    };
    let op = matrix_affine("Reduce").with("neutral_inputs", true);
    assert_fails(infer(op.clone(), &[&[5, 2, 2], &[5, 2]]), Code::Arity, &["4 inputs, not 2"]);
    assert_fails(infer(op.clone(), &[&[2, 2], &[5, 2], &[2, 2], &[2]]), Code::Shape, &["input 0", "an axis"]);
    assert_fails(
        infer(op.clone(), &[&[5, 2, 2], &[5, 2], &[2, 2], &[3]]),
        Code::Shape,
        &["input 3", "f32[2]"],
    );
    assert_fails(infer(op, &[&[5, 40, 40], &[5, 40], &[40, 40], &[40]]), Code::Limit, &["512"]);
    let named = Op::new("Reduce").with("operator", "sum").with("element_ranks", [1]);
    assert_fails(infer(named, &[&[5, 2]]), Code::Attribute, &["need a body"]);
}

#[test]
fn a_body_of_one_addition_gets_the_special_rule() {
    let body = Body::new(&["a"], &["b"], &["c"]).node("Add", &["b", "a"], "c");
    let problem =
        Problem::of(Op::new("Reduce").with("operator", body).with("neutral", [0]), [vec![1f32, 2.0].into()]);
    assert!(problem.graph.grad(&[]).unwrap().nodes().all(|node| node.op().name() != "AssociativeScan"));
}

#[test]
fn faults_point_inside_the_body() {
    let text = std::fs::read_to_string("examples/recurrence/graph.json")
        .unwrap()
        .replace(r#"["carried", "b2"]"#, r#"["caried", "b2"]"#);
    let words = [
        "node `gain`",
        "in its body, node `b`",
        "did you mean `carried`",
        "line 15",
        "$.nodes[0].attributes.operator.nodes[2].inputs[0]",
    ];
    assert_fails(strew::Graph::from_json(&text), Code::Graph, &words);
}

#[test]
fn a_long_sort_is_stable_on_any_threads() {
    for_seeds(6, |random| {
        let len = random.usize(70_000..100_000);
        let most = pick(random, &[0, 200, 70_000, i64::MAX]);
        let keys: Vec<i64> = (0..len).map(|_| random.i64(-most..=most)).collect();
        let mut expected: Vec<i64> = (0..len as i64).collect();
        expected.sort_by_key(|&position| keys[position as usize]);

        let mut sketch = Sketch::default();
        let inputs = [sketch.input(integers(&keys)), sketch.constant(integers(&[len as i64]))];
        let [_, positions] = sketch.nodes(Op::new("TopK").with("largest", false), &inputs);
        let outputs =
            sketch.finish(&[positions]).run(&Options::default().threads(random.usize(1..4))).unwrap();
        assert!(*outputs.iter().next().unwrap().1 == integers(&expected));
    });
}
