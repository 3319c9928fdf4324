//! The eager API, and arrays passing to and from tensors.

use fastrand::Rng;
use strew::ndarray::{Array, Array1, Array2, Array3, ArrayD, array, s};
use strew::{
    Code, Index, Op, Options, Reduction, Tensor, Ties, gather, propagate, scatter, scatter_with, softmax,
};

use crate::support::{Problem, assert_fails, for_seeds, one_in, pick, reference};

#[test]
fn index_arrays_may_have_any_rank_and_stand_on_any_axis() {
    let updates = array![[1, 2], [3, 4]];
    let index = array![[2u8, 0], [2, 2]];
    assert_eq!(scatter(Reduction::Sum, &updates, &index).run().unwrap(), array![2, 0, 8].into_dyn());
    assert_eq!(
        scatter(Reduction::Sub, &updates, &array![1, 1]).axis(1).size(2).init(10).run().unwrap(),
        array![[10, 7], [10, 3]].into_dyn()
    );
    assert_eq!(gather(&array![5, 6, 7], &index).run().unwrap(), array![[7, 5], [7, 7]].into_dyn());
}

#[test]
fn tuples_infer_a_size_for_each_coordinate() {
    let updates = array![1.0, 2.0, 4.0];
    let pairs = array![[1, 0], [0, 2], [1, 0]];
    let mean = scatter(Reduction::Mean, &updates, &pairs).tuples();
    assert_eq!(mean.run().unwrap(), array![[0.0, 0.0, 2.0], [2.5, 0.0, 0.0]].into_dyn());
    assert_eq!(mean.pullback(&Array2::ones((2, 3))).unwrap(), array![0.5, 1.0, 0.5].into_dyn());
}

#[test]
fn in_place_calls_take_strided_arrays_and_leave_them_alone_when_they_fail() {
    let mut table = Array2::<f32>::ones((2, 4));
    scatter(Reduction::AddMean, &array![[2.0, 4.0], [4.0, 8.0]].t(), &array![1, 1])
        .run_into(&mut table.slice_mut(s![.., ..;2]))
        .unwrap();
    assert_eq!(table, array![[1.0, 1.0, 1.0, 1.0], [4.0, 1.0, 7.0, 1.0]]);

    let mut large = Array2::<f32>::zeros((1000, 16));
    let mut index = Array::from_iter((0..100_000).map(|at| at % 1000));
    index[99_999] = -1;
    assert_fails(
        scatter(Reduction::Sum, &Array2::ones((100_000, 16)), &index).run_into(&mut large),
        Code::IndexOutOfRange,
        &["-1", "[99999]"],
    );
    assert!(large.iter().all(|&value| value == 0.0));
}

#[test]
fn pullbacks_include_the_initial_values() {
    let updates = array![3.0, 3.0, 1.0];
    let index = array![0, 0, 1];
    let initial = array![3.0, 2.0, 5.0];
    let call = scatter(Reduction::Max, &updates, &index).initial(&initial);
    let to_updates = call.pullback(&array![3.0, 1.0, 1.0]).unwrap();
    let to_initial = call.pullback_to_initial(&array![3.0, 1.0, 1.0]).unwrap();
    assert_eq!(
        (to_updates, to_initial),
        (array![1.0, 1.0, 0.0].into_dyn(), array![1.0, 1.0, 1.0].into_dyn())
    );
}

#[test]
fn bad_calls_are_errors() {
    let updates = array![[1.0, 2.0]];
    let index = array![0];
    let sum = || scatter(Reduction::Sum, &updates, &index);
    assert_fails(sum().axis(2).run(), Code::Attribute, &["`axis` is 2"]);
    assert_fails(sum().axis(usize::MAX).run(), Code::Attribute, &["within"]);
    assert_fails(sum().size(1 << 62).run(), Code::Limit, &[]);
    assert_fails(sum().run_into(&mut array![0.0, 0.0]), Code::Shape, &[]);
    assert_fails(sum().initial(&array![[0.0]]).pullback(&array![[0.0]]), Code::Shape, &[]);
    assert_fails(scatter(Reduction::Sum, &updates, &array![0.5]).run(), Code::Dtype, &["f64"]);
    assert_fails(gather(&array![1, 2], &index).pullback(&array![1]), Code::NotDifferentiable, &[]);
}

#[test]
fn arrays_pass_to_and_from_tensors_without_a_copy() {
    let array = array![[1f32, 2.0], [3.0, 4.0]];
    let address = array.as_ptr();
    assert_eq!(Tensor::from(array.view()).view::<f32>().unwrap().as_ptr(), address);
    assert_eq!(Tensor::from(array.t()).as_slice::<f32>().unwrap(), [1.0, 3.0, 2.0, 4.0]);
    let back = Tensor::from(array.slice_move(s![1.., ..])).into_array::<f32>().unwrap();
    assert_eq!((back.as_ptr(), back.shape()), (address.wrapping_add(2), &[1, 2][..]));
    assert_fails(Tensor::scalar(1u8).into_array::<bool>(), Code::Dtype, &["u8", "bool"]);
}

const REDUCTIONS: [Reduction; 8] = [
    Reduction::Sum,
    Reduction::Sub,
    Reduction::Mean,
    Reduction::AddMean,
    Reduction::Max,
    Reduction::Min,
    Reduction::Mul,
    Reduction::None,
];

/// Few distinct values, so that there are ties.
fn drawn(random: &mut Rng, shape: [usize; 3]) -> Array3<f64> {
    Array3::from_shape_simple_fn(shape, || f64::from(random.i32(-4..=4)) / 2.0)
}

/// The same elements, laid out densely, transposed, backwards or with gaps.
fn relaid<T: Clone + Default>(random: &mut Rng, array: &Array3<T>) -> Array3<T> {
    let (a, b, c) = array.dim();
    let mut other = match random.usize(0..4) {
        0 => Array3::default((a, b, c)),
        1 => Array3::default((c, b, a)).reversed_axes(),
        2 => Array3::default((a, b, c)).slice_move(s![.., ..;-1, ..;-1]),
        _ => Array3::default((a, 2 * b, c + 3)).slice_move(s![.., ..;2, 3..]),
    };
    other.assign(array);
    other
}

/// A scatter along axis 1 as a graph, with an index for each element.
fn as_graph(
    reduction: Reduction,
    updates: &Array3<f64>,
    index: &Array3<i64>,
    initial: &Array3<f64>,
) -> Problem {
    let op = Op::new("IndexedScatter")
        .with("addressing", "elements")
        .with("axis", 1)
        .with("reduction", reduction.name())
        .with("initial", "tensor")
        .with("out_of_range", "skip")
        .with("ties", "all");
    let index = index.broadcast(updates.dim()).unwrap().to_owned();
    Problem::of(op, [updates.clone().into(), index.into(), initial.clone().into()])
}

#[test]
fn drawn_scatters_and_pullbacks_match_the_reference_in_any_layout() {
    for_seeds(300, |random| {
        let large = one_in(30, random);
        let shape =
            [random.usize(0..4), random.usize(0..if large { 9000 } else { 12 }), pick(random, &[1, 3, 17])];
        let table_shape = [shape[0], random.usize(1..7), shape[2]];
        let index_shape = [pick(random, &[1, shape[0]]), shape[1], pick(random, &[1, shape[2]])];
        let index = Array3::from_shape_simple_fn(index_shape, || random.i64(-1..table_shape[1] as i64));
        let reduction = pick(random, &REDUCTIONS[..if large { 6 } else { 8 }]);
        let updates = drawn(random, shape);
        let initial = Array3::from_elem(table_shape, 0.5);
        let problem = as_graph(reduction, &updates, &index, &initial);
        let expected = problem.run(&reference()).unwrap().into_iter().next().unwrap().1;
        let expected = expected.into_array::<f64>().unwrap();

        let updates = relaid(random, &updates);
        let index = relaid(random, &index);
        let options = Options::default().threads(random.usize(1..5));
        let call = scatter(reduction, &updates, &index).per_element(1).padding(-1).options(&options);
        let call = call.size(table_shape[1]).init(0.5);
        assert_eq!(call.run().unwrap(), expected, "{reduction}");
        let mut destination = relaid(random, &initial);
        call.run_into(&mut destination).unwrap();
        assert_eq!(destination.into_dyn(), expected, "{reduction}");

        // With initial values, the gradient comes from the op's own rule.
        let seed = drawn(random, table_shape);
        let seed = relaid(random, &seed);
        let call = call.ties(pick(random, &[Ties::All, Ties::Split, Ties::First]));
        assert_eq!(
            call.pullback(&seed).unwrap(),
            call.clone().initial(&initial).pullback(&seed).unwrap(),
            "{reduction}"
        );
    });
}

#[test]
fn drawn_gathers_and_closures_match_plain_loops() {
    for_seeds(200, |random| {
        let table_shape = [random.usize(0..4), random.usize(1..7), pick(random, &[1, 3, 17])];
        let shape = [table_shape[0], random.usize(0..12), table_shape[2]];
        let index_shape = [pick(random, &[1, shape[0]]), shape[1], pick(random, &[1, shape[2]])];
        let index = Array3::from_shape_simple_fn(index_shape, || random.i32(-1..table_shape[1] as i32));
        let index = index.broadcast(shape).unwrap();
        let table = drawn(random, table_shape);
        let table = relaid(random, &table);
        let seed = drawn(random, shape);

        let mut gathered = Array3::zeros(shape);
        let mut sums = Array3::<f64>::zeros(table_shape);
        for ((group, update, column), &slot) in index.indexed_iter().filter(|&(_, &slot)| slot >= 0) {
            gathered[(group, update, column)] = table[(group, slot as usize, column)];
            sums[(group, slot as usize, column)] += seed[(group, update, column)];
        }
        let call = gather(&table, &index).per_element(1).padding(-1);
        assert_eq!(call.run().unwrap(), gathered.into_dyn());
        assert_eq!(call.pullback(&seed).unwrap(), sums.clone().into_dyn());
        let mut folded = relaid(random, &Array3::<f64>::zeros(table_shape));
        scatter_with(&seed, &index)
            .per_element(1)
            .padding(-1)
            .run_into(&mut folded, |sum, x| sum + x)
            .unwrap();
        assert_eq!(folded, sums);
    });
}

#[test]
fn offsets_and_prepared_indices_give_what_plain_indices_give() {
    for_seeds(60, |random| {
        let slots = random.usize(1..40);
        let count = pick(random, &[0, 9, 5000]);
        let mut index: Vec<i64> = (0..count).map(|_| random.i64(0..slots as i64)).collect();
        index.sort();
        let offsets =
            Array::from_iter((0..=slots as i64).map(|slot| index.partition_point(|&at| at < slot) as u32));
        let index = Array::from(index);
        let prepared = Index::new(&index).unwrap();
        let updates = drawn(random, [count, 4, 8]);
        let seed = drawn(random, [slots, 4, 8]);
        let reduction = pick(random, &REDUCTIONS[..6]);
        let plain = scatter(reduction, &updates, &index).size(slots);
        let others = [
            scatter(reduction, &updates, &offsets).offsets(0),
            scatter(reduction, &updates, &prepared).size(slots),
        ];
        for other in others {
            assert_eq!(other.run().unwrap(), plain.run().unwrap());
            assert_eq!(other.pullback(&seed).unwrap(), plain.pullback(&seed).unwrap());
        }
    });
}

#[test]
fn winners_name_the_update_that_each_element_came_from() {
    let updates = array![[1.0, 9.0], [5.0, 2.0], [5.0, 0.0]];
    let (output, winners) =
        scatter(Reduction::Max, &updates, &array![0, 0, 0]).size(2).run_with_winners().unwrap();
    assert_eq!(output, array![[5.0, 9.0], [0.0, 0.0]].into_dyn());
    assert_eq!(winners, array![[1, 0], [-1, -1]].into_dyn());
}

#[test]
fn the_newer_forms_refuse_what_does_not_fit() {
    let values = array![1.0, 2.0, 3.0];
    assert!(scatter(Reduction::Sum, &values, &array![0, 2, 1]).offsets(0).run().is_err());
    assert!(scatter(Reduction::Sum, &values, &array![0, 4]).offsets(0).run().is_err());
    assert!(scatter(Reduction::Sum, &values, &array![0, 0, 0]).run_with_winners().is_err());
    let narrower = scatter(Reduction::Sum, &values, &array![0, 0, 0]).widen().run_into(&mut array![0f32]);
    assert_fails(narrower, Code::Dtype, &["f32", "f64"]);
    assert_fails(
        scatter(Reduction::Sum, &values, &array![0, 0]).per_element(0).run(),
        Code::Shape,
        &["[2]", "[3]"],
    );
    let edges = array![0, 1];
    assert_fails(
        propagate(Reduction::Sum, &values, &edges, &edges).weights(&values).run(),
        Code::Shape,
        &["[3]"],
    );
}

#[test]
fn a_softmax_has_its_gradient_and_its_logarithms() {
    let scores = array![0.0, 5.0, 0.0];
    let index = array![0, 1, 0];
    let call = softmax(&scores, &index);
    assert_eq!(call.pullback(&array![1.0, 1.0, 0.0]).unwrap(), array![0.25, 0.0, -0.25].into_dyn());
    let ln_2 = std::f64::consts::LN_2;
    let apart = |found: ArrayD<f64>, expected: Array1<f64>| (found - expected).abs().sum();
    assert!(apart(call.clone().log().run().unwrap(), array![-ln_2, 0.0, -ln_2]) < 1e-12);
    assert!(apart(call.log_sum_exp().run().unwrap(), array![ln_2, 5.0]) < 1e-12);
}
