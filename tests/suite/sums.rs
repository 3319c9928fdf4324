//! The order `accurate`, and the kernels that fold by slot.

use fastrand::Rng;
use strew::ndarray::{Array1, Array2, Axis, array};
use strew::{
    Code, DType, Graph, Index, Op, Options, Order, Reduction, ScatterReduce, Target, Tensor, gather_dot,
    propagate, scatter,
};

use crate::support::*;

/// Indices of which a drawn share goes to one slot, now and then sorted.
fn skewed(random: &mut Rng, count: usize, slots: usize) -> Array1<i64> {
    let hot = random.i64(0..slots as i64);
    let share = pick(random, &[0.0, 0.3, 1.0]);
    let mut index = Vec::from_iter(
        (0..count).map(|_| if random.f64() < share { hot } else { random.i64(0..slots as i64) }),
    );
    if one_in(3, random) {
        index.sort();
    }
    index.into()
}

fn bits<D: strew::ndarray::Dimension>(array: strew::ndarray::Array<f32, D>) -> Vec<u32> {
    array.iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect()
}

/// The rule as the manual states it, for one column.
fn by_the_manual(updates: &[f32], index: &[i64], slots: usize) -> Vec<f32> {
    let kahan = |terms: &[f32]| {
        let (mut total, mut excess) = (terms[0], 0.0);
        for term in &terms[1..] {
            let term = term - excess;
            let next = total + term;
            excess = Some((next - total) - term).filter(|excess| excess.is_finite()).unwrap_or(0.0);
            total = next;
        }
        total
    };
    let count = updates.len();
    let most = 64.min(count / 32_768).min(count / (64 * slots));
    let sections = if count > 256 * slots { 1 << most.max(1).ilog2() } else { 1 };
    let mut own = vec![vec![Vec::new(); sections]; slots];
    for (position, (&slot, &update)) in index.iter().zip(updates).enumerate() {
        own[slot as usize][position * sections / count].push(update);
    }
    let section_total = |updates: &Vec<f32>| {
        let run =
            |number: usize| updates.iter().skip(256 * number).take(256).fold(0.0, |sum, update| sum + update);
        kahan(&Vec::from_iter((0..=updates.len() / 256).map(run)))
    };
    own.iter().map(|sections| kahan(&Vec::from_iter(sections.iter().map(section_total)))).collect()
}

#[test]
fn long_sums_are_accurate_and_follow_the_manual_on_any_plan() {
    for_seeds(24, |random| {
        let slots = pick(random, &[1, 3, 100, 2000, 1_000_000]);
        let count = pick(random, &[256, 512, 9000, 70_001, 300_000]);
        let index = skewed(random, count, slots);
        let center = pick(random, &[0.0, 285.0]);
        let spread = pick(random, &[0.0, 30.0]);
        let updates = Array1::from_shape_simple_fn(count, || center + 0.1 + spread * (random.f32() - 0.5));
        let expected = by_the_manual(updates.as_slice().unwrap(), index.as_slice().unwrap(), slots);

        let wide = updates.mapv(f64::from);
        let sum = |terms: &Array1<f64>| scatter(Reduction::Sum, terms, &index).size(slots).run().unwrap();
        for ((&found, truth), magnitude) in expected.iter().zip(sum(&wide)).zip(sum(&wide.abs())) {
            assert!((f64::from(found) - truth).abs() <= 2e-5 * magnitude, "{found} for {truth}");
        }

        let prepared = Index::new(&index).unwrap();
        let expected = bits(Array1::from(expected));
        for threads in 1..5 {
            let options = Options::default().threads(threads);
            let options = if threads == 3 { options.tiles(random.usize(1..40)) } else { options };
            assert_eq!(
                bits(
                    scatter(Reduction::Sum, &updates, &prepared).size(slots).options(&options).run().unwrap()
                ),
                expected
            );
        }
    });
}

#[test]
fn long_sums_of_any_layout_equal_the_reference() {
    for_seeds(16, |random| {
        let dtype = pick(random, &[DType::F32, DType::F32, DType::F16, DType::F64]);
        let (groups, width) = pick(random, &[(1, 1), (2, 1), (1, 3)]);
        let shape = [groups, pick(random, &[700, 66_000]), width];
        let slots = pick(random, &[1, 2, 40]);
        let least = pick(random, &[0, -(slots as i64)]);
        let index_shape = [pick(random, &[1, groups]), shape[1], pick(random, &[1, width])];
        let op = ScatterReduce::new(pick(
            random,
            &[Reduction::Sum, Reduction::Sub, Reduction::Mean, Reduction::AddMean],
        ));
        let op = Op::from(op.axis(1)).with("include_initial", one_in(2, random));
        let op = op.with("out_of_range", if least < 0 { "skip" } else { "error" });
        let updates = tensor(dtype, &shape, || random.f64() - 0.3);
        let inputs = [
            updates,
            indices(random, DType::I32, &index_shape, least, slots),
            awkward(random, dtype, &[groups, slots, width]),
        ];
        let problem = Problem::of(op, inputs);
        let options = Options::default().threads(2).tiles(random.usize(1..9));
        problem.assert_same(&options, &reference());
        #[cfg(feature = "gpu")]
        problem.assert_same(&Options::default().backend(strew::Backend::Gpu), &options);
    });
}

#[test]
fn short_slots_and_special_values_have_the_bits_of_a_plain_fold() {
    let exact = Options::default().order(Order::Exact);
    let random = &mut Rng::with_seed(0);
    let mut updates = Array1::from_shape_simple_fn(200_000, || random.f32());
    let assert_plain = |updates: &Array1<f32>, index: &Array1<i64>, slots: usize| {
        let sum = scatter(Reduction::Sum, updates, index).size(slots).padding(-1);
        assert_eq!(bits(sum.run().unwrap()), bits(sum.options(&exact).run().unwrap()));
    };
    // The sizes alone would ask for sections, but most indices are padding.
    let padded = Array1::from_iter((0..200_000).map(|at| if at % 400 == 0 && at < 102_400 { 0 } else { -1 }));
    assert_plain(&updates, &padded, 1);
    assert_plain(&updates, &Array1::from_iter((0..200_000).map(|at| at % 782)), 782);
    for (position, special) in [(1000, f32::INFINITY), (150_000, f32::NEG_INFINITY), (7, f32::NAN)] {
        updates[position] = special;
        assert_plain(&updates, &Array1::zeros(200_000), 1);
    }
}

#[test]
fn long_slots_are_shared_among_all_threads() {
    for slots in [1, 100, 10_000] {
        let text = format!(
            r#"{{"inputs": {{"x": {{"dtype": "f32", "shape": [16000000]}}, "i": {{"dtype": "i32", "shape": [16000000]}}}},
                "nodes": [{{"op": "ScatterReduce", "inputs": ["x", "i"], "outputs": ["y"], "attributes": {{"axis_size": {slots}}}}}],
                "outputs": ["y"]}}"#
        );
        let graph = Graph::from_json(&text).unwrap();
        let plan = graph.compile(&Options::default().threads(16)).unwrap().plan(&[]).unwrap();
        let tiles = &plan.steps[0].tiles;
        assert!(tiles.len().is_multiple_of(16));
        assert!(tiles.iter().all(|tile| tile.updates[1] - tile.updates[0] == 16_000_000 / tiles.len()));
        let on_an_ipu = Options::default().target(Target::ipu_mk2()).order(Order::Accurate);
        assert_fails(graph.compile(&on_an_ipu), Code::Unsupported, &["accurate", "tiled"]);
    }
}

#[test]
fn messages_folded_by_slot_have_the_bits_of_those_folded_by_update() {
    for_seeds(60, |random| {
        let reduction = pick(
            random,
            &[
                Reduction::Sum,
                Reduction::Sum,
                Reduction::Mean,
                Reduction::Max,
                Reduction::Min,
                Reduction::Sub,
            ],
        );
        let (heads, len) =
            pick(random, &[(1, 1), (1, 3), (1, 7), (1, 16), (1, 40), (1, 100), (2, 8), (3, 24), (4, 5)]);
        let (nodes, edges) = (random.usize(1..300), random.usize(1024..12_000));
        let x = awkward(random, DType::F32, &[nodes, heads, len]).into_array::<f32>().unwrap();
        let weights = Array2::from_shape_simple_fn((edges, heads), || random.f32());
        let source = Array1::from_shape_simple_fn(edges, || random.u32(0..nodes as u32));
        let target = skewed(random, edges, nodes);

        // With an index for each element, no kernel folds by slot.
        let rows = x.select(Axis(0), &Vec::from_iter(source.iter().map(|&row| row as usize)));
        let messages = rows * weights.view().insert_axis(Axis(2));
        let each = target
            .view()
            .into_shape_with_order(&[edges, 1, 1][..])
            .unwrap()
            .broadcast(messages.shape())
            .unwrap()
            .to_owned();
        let expected = bits(scatter(reduction, &messages, &each).per_element(0).size(nodes).run().unwrap());

        let prepared = [Index::new(&source).unwrap(), Index::new(&target).unwrap()];
        for _ in 0..4 {
            let options = Options::default().threads(random.usize(1..4));
            let options = if one_in(3, random) { options.tiles(random.usize(1..20)) } else { options };
            let call =
                propagate(reduction, &x, &prepared[0], &prepared[1]).weights(&weights).options(&options);
            assert_eq!(bits(call.run().unwrap()), expected);
        }
        if target.iter().is_sorted() {
            let offsets = Array1::from_iter(
                (0..=nodes as i64).map(|slot| target.iter().filter(|&&own| own < slot).count() as u32),
            );
            assert_eq!(
                bits(propagate(reduction, &x, &source, &offsets).offsets().weights(&weights).run().unwrap()),
                expected
            );
        }
    });
}

#[test]
fn sorted_indices_are_folded_by_slot_and_others_once_they_have_paid_for_a_sort() {
    let graph = Graph::load("examples/neighbours/graph.json").unwrap();
    let program = graph.compile(&Options::default()).unwrap();
    let messages = Tensor::new(&[4000, 2], vec![1f32; 8000]).unwrap();
    let routing = |slot: fn(i64) -> i64| {
        let targets = Tensor::from(Vec::from_iter((0..4000).map(slot)));
        program.plan([("messages", messages.clone()), ("targets", targets)]).unwrap().steps[0]
            .routing
            .clone()
            .unwrap()
    };
    assert_eq!(routing(|at| at / 1000), "sorted");
    assert_eq!(routing(|at| 3 - at % 4), "direct");

    let wide = Graph::from_json(&graph.to_json().replace(",2]", ",16]"))
        .unwrap()
        .compile(&Options::default())
        .unwrap();
    let messages = Array2::<f32>::ones((4000, 16));
    let targets = Index::new(&Array1::from_iter((0..4000i64).map(|at| 3 - at % 4))).unwrap();
    let call = || strew::Call::new().input(&messages).input(&targets);
    assert_ne!(wide.plan(call()).unwrap().steps[0].routing.as_deref(), Some("sorted"));
    (0..3).for_each(|_| drop(wide.run(call()).unwrap()));
    assert_eq!(wide.plan(call()).unwrap().steps[0].routing.as_deref(), Some("sorted"));
}

#[test]
fn dot_products_keep_their_heads_and_refuse_what_does_not_fit() {
    let a = array![[[1.0, 2.0], [3.0, 4.0]]];
    let b = array![[[0.0, 0.0], [0.0, 0.0]], [[10.0, 1.0], [100.0, 1.0]]];
    assert_eq!(gather_dot(&a, &b, &array![0], &array![1]).run().unwrap(), array![[12.0, 304.0]].into_dyn());
    assert_fails(gather_dot(&a, &b, &array![0], &array![1, 1]).run(), Code::Shape, &["`b_indices`"]);
    assert_fails(gather_dot(&a, &b, &array![1], &array![1]).run(), Code::IndexOutOfRange, &["1"]);
}

#[test]
fn dot_products_of_any_length_equal_the_reference() {
    for_seeds(80, |random| {
        let dtype = pick(random, &[DType::F32, DType::F64]);
        let len = pick(random, &[3, 4, 7, 8, 9, 16, 17, 40, 64, 256, 257, 600, 4100]);
        let heads = pick(random, &[1, 1, 2, 5]);
        let pairs = random.usize(1..if len > 64 { 30 } else { 300 });
        let mut sketch = Sketch::default();
        let mut operand = |random: &mut Rng| match random.u32(..5) {
            0 => sketch.input(awkward(random, dtype, &[pairs, heads, len])),
            1 => sketch.input(awkward(random, dtype, &[1, heads, len])),
            kind => {
                let table = sketch.input(awkward(random, dtype, &[6, heads, len]));
                let skips = kind == 2;
                let rows = sketch.input(indices(random, DType::I32, &[pairs], 0, 6 + usize::from(skips)));
                let gather =
                    Op::new("IndexedGather").with("out_of_range", if skips { "skip" } else { "error" });
                sketch.node(gather, &[table, rows])
            }
        };
        let operands = [operand(random), operand(random)];
        let terms = sketch.node(Op::new("Mul"), &operands);
        let last_axis = sketch.constant(integers(&[-1]));
        let dots = sketch.node(Op::new("ReduceSum"), &[terms, last_axis]);
        sketch.finish(&[dots]).assert_same(&Options::default().threads(random.usize(1..4)), &reference());
    });
}

/// These are too many for the cache, so they are brought into the order of their slots first.
#[test]
fn the_weights_of_many_shuffled_edges_stay_with_them() {
    let random = &mut Rng::with_seed(0);
    let (nodes, edges) = (40_000, 600_000);
    for heads in [1, 2] {
        let x = awkward(random, DType::F32, &[nodes, heads, 16]).into_array::<f32>().unwrap();
        let weights = Array2::from_shape_simple_fn((edges, heads), || random.f32());
        let ends = [(); 2].map(|()| Array1::from_shape_simple_fn(edges, || random.u32(0..nodes as u32)));
        let by_update = propagate(Reduction::Sum, &x, &ends[0], &ends[1]).weights(&weights).run().unwrap();
        let [source, target] = ends.map(|end| Index::new(&end).unwrap());
        let call = propagate(Reduction::Sum, &x, &source, &target).weights(&weights);
        // After a few calls, sorting the index has paid.
        (0..5).for_each(|_| drop(call.run().unwrap()));
        assert_eq!(bits(call.run().unwrap()), bits(by_update));
    }
}

#[test]
fn a_group_by_equals_plain_loops_whether_its_table_fits_the_cache_or_not() {
    let random = &mut Rng::with_seed(0);
    for (groups, count) in [(50, 10_000), (400_000, 1_600_000)] {
        let values = Array1::from_shape_simple_fn(count, || random.f64() - 0.5);
        let labels = Array1::from_shape_simple_fn(count, || random.u32(1..groups as u32));
        let mut members = vec![Vec::new(); groups];
        labels.iter().zip(&values).for_each(|(&label, &value)| members[label as usize].push(value));
        let mean = |own: &Vec<f64>| own.iter().fold(0.0, |sum, value| sum + value) / own.len().max(1) as f64;
        let greatest = |own: &Vec<f64>| own.iter().copied().reduce(f64::max).unwrap_or(0.0);
        let options = Options::default().threads(2);
        let found =
            |reduction| scatter(reduction, &values, &labels).size(groups).options(&options).run().unwrap();
        assert!(found(Reduction::Mean).into_iter().eq(members.iter().map(mean)));
        assert!(found(Reduction::Max).into_iter().eq(members.iter().map(greatest)));
    }
}

#[test]
fn single_elements_equal_the_reference_whatever_their_indices() {
    for_seeds(150, |random| {
        let dtype = pick(random, &[DType::F32, DType::F32, DType::F64, DType::F64, DType::I32, DType::U64]);
        let shape = [pick(random, &[1, 1, 3]), pick(random, &[256, 300, 2100, 9000])];
        let slots = pick(random, &[1, 7, 60, 3000]);
        let reduction = pick(random, &[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]);
        // ONNX's op counts a negative index from the end.
        let wraps = reduction != Reduction::Mean && one_in(3, random);
        let least = if wraps || one_in(10, random) { -1 } else { 0 };
        let bound = slots + usize::from(one_in(10, random));
        let index_dtype = pick(random, &[DType::I32, DType::I64]);
        let updates = awkward(random, dtype, &shape);
        let labels = indices(random, index_dtype, &shape, least, bound);
        let table = awkward(random, dtype, &[shape[0], slots]);
        let problem = if wraps {
            let op = Op::new("ScatterElements").with("axis", 1).with("reduction", reduction.name());
            Problem::of(op, [table, labels, updates])
        } else {
            let op = Op::from(ScatterReduce::new(reduction).axis(1));
            Problem::of(op.with("include_initial", one_in(2, random)), [updates, labels, table])
        };
        let options = Options::default().threads(2);
        let options = if one_in(2, random) { options.tiles(random.usize(1..5)) } else { options };
        problem.assert_same_or_fails(&options, &reference(), Code::IndexOutOfRange);
    });
}
