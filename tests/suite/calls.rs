//! Calls with strided inputs, sizes, outputs of the caller's and threads of the caller's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use strew::ndarray::{Array1, Array2, array, s};
use strew::{Call, Code, Graph, Options, Reduction, ThreadPool, gather, scatter};

use crate::support::{assert_fails, for_seeds, pick};

const POOL: &str = r#"{
    "sizes": ["slots"],
    "inputs": {"x": {"dtype": "f32", "shape": ["n", "w"]}, "index": {"dtype": "i64", "shape": ["n"]}},
    "nodes": [
        {"op": "Neg", "inputs": ["x"], "outputs": ["negated"]},
        {"op": "ScatterReduce", "inputs": ["negated", "index"], "outputs": ["y"], "attributes": {"axis": 0, "axis_size": "slots"}}
    ],
    "outputs": ["y"]
}"#;

#[test]
fn a_call_gives_the_sizes_that_no_input_has() {
    let graph = Graph::from_json(&Graph::from_json(POOL).unwrap().to_json()).unwrap();
    let program = graph.compile(&Options::default()).unwrap();
    let (x, index) = (array![[1f32], [2.0]], array![1i64, 1]);
    let call = || Call::new().input(&x).input(&index);
    let outputs = program.run(call().sizes(&[("slots", 3)])).unwrap();
    assert_eq!(outputs.get("y").unwrap().as_slice::<f32>().unwrap(), [0.0, -3.0, 0.0]);
    assert_fails(program.run(call()), Code::Input, &["slots"]);
    assert_fails(program.run(call().sizes(&[("slots", 3), ("n", 5)])), Code::Input, &["`n`", "5"]);
}

#[test]
fn a_destination_of_any_strides_gets_the_result_or_stays_as_it_was() {
    let program = Graph::from_json(POOL).unwrap().compile(&Options::default()).unwrap();
    for_seeds(60, |random| {
        let (count, slots, width) = (random.usize(1..50), random.usize(1..300), random.usize(1..20));
        let memory = Array2::from_shape_simple_fn((2 * count, 2 * width), || random.f32());
        let step = pick(random, &[1, 2, -1]);
        let x = memory.slice(s![..;2, ..;step]).slice_move(s![.., ..width]);
        let mut index = Array1::from_shape_simple_fn(count, || random.i64(0..slots as i64));
        let expected = scatter(Reduction::Sum, &-&x, &index).size(slots).run().unwrap();

        let step = pick(random, &[1, 2]);
        let mut table = Array2::<f32>::ones((slots, width * step));
        let mut out = table.slice_mut(s![.., ..;step]);
        program
            .run(Call::new().input(&x).input(&index).sizes(&[("slots", slots)]).write(0, &mut out))
            .unwrap();
        assert_eq!(out.view().into_dyn(), expected);

        index[count - 1] = slots as i64;
        out.fill(7.0);
        let call = Call::new().input(&x).input(&index).sizes(&[("slots", slots)]).write(0, &mut out);
        assert_fails(program.run(call), Code::IndexOutOfRange, &[]);
        assert!(out.iter().all(|&value| value == 7.0));
    });
}

/// The limit would refuse any copy of the table.
#[test]
fn few_rows_of_a_large_table_cost_only_those_rows() {
    let options = Options::default().memory_limit(1 << 16);
    let mut memory = Array2::<f32>::zeros((100_000, 16));
    let rows = array![5, 99_999, 5];
    let updates = Array2::<f32>::ones((3, 8));
    for reduction in [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::None] {
        memory.fill(0.0);
        let mut table = memory.slice_mut(s![.., ..;2]);
        scatter(reduction, &updates, &rows).options(&options).run_into(&mut table).unwrap();
        let expected = scatter(reduction, &updates, &array![0, 1, 0]).init(0.0).run().unwrap();
        assert_eq!(gather(&table, &array![5, 99_999]).options(&options).run().unwrap(), expected);
    }
}

/// It starts new threads each time, and counts how often.
#[derive(Default)]
struct Spawner(AtomicUsize);

impl ThreadPool for Spawner {
    fn threads(&self) -> usize {
        3
    }

    fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        self.0.fetch_add(1, Ordering::Relaxed);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    }
}

/// It breaks its promise, and calls nothing.
struct Idler;

impl ThreadPool for Idler {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _: usize, _: &(dyn Fn() + Sync)) {}
}

#[test]
fn a_pool_of_the_callers_does_the_work_and_changes_no_bit() {
    let random = &mut fastrand::Rng::with_seed(0);
    let updates = Array2::from_shape_simple_fn((20_000, 32), || random.f32());
    let index = Array1::from_shape_simple_fn(20_000, || random.u32(0..5000));
    let run = |options: Options| scatter(Reduction::Sum, &updates, &index).options(&options).run().unwrap();
    let expected = run(Options::default().threads(1));
    let spawner = Arc::new(Spawner::default());
    assert_eq!(run(Options::default().pool(spawner.clone())), expected);
    assert!(spawner.0.load(Ordering::Relaxed) > 0);
    assert_eq!(run(Options::default().pool(Arc::new(Idler))), expected);
}

#[test]
fn an_input_that_overflows_its_dtype_is_an_error() {
    let program = Graph::from_json(POOL).unwrap().compile(&Options::default()).unwrap();
    let index = array![0];
    let run =
        |value: f64| program.run(Call::new().input(&array![[value]]).input(&index).sizes(&[("slots", 1)]));
    assert_fails(run(1e300), Code::Input, &["`x`", "f32"]);
    assert!(run(f64::INFINITY).is_ok());
}
