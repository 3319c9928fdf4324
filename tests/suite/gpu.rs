//! The GPU back end. These tests fail where there is no adapter.

use strew::{Backend, Code, DType, Op, Options, Reduction, ScatterReduce, check_cases};

use crate::scatters::Recipe;
use crate::support::*;

fn gpu() -> Options {
    Options::default().backend(Backend::Gpu)
}

#[test]
fn the_cases_pass() {
    check_cases("tests/cases", &gpu()).unwrap();
    check_cases("tests/models/gat_dynamo", &gpu()).unwrap();
}

#[test]
fn scatters_gathers_and_their_gradients_stay_on_the_gpu_and_equal_the_reference() {
    for_seeds(150, |random| {
        let recipe = Recipe {
            dtypes: &[DType::F32, DType::I32, DType::U32, DType::F16],
            elements: pick(random, &[0, 20, 1000]),
            values: awkward,
        };
        let problem = recipe.any(random);
        let dtype = problem.graph.outputs().next().unwrap().1.dtype();
        let op = problem.graph.nodes().next().unwrap().op().clone();
        let rounds = dtype.is_float()
            && op
                .attribute("reduction")
                .is_some_and(|name| !["max", "min", "none"].contains(&name.as_str().unwrap()));
        if !rounds {
            problem.assert_same(&gpu(), &reference());
        }
        let problem = if dtype.is_float() { problem.gradient(random) } else { problem };
        let found = problem.run(&gpu()).unwrap();
        let tolerance = if dtype == DType::F16 { 2e-3 } else { 1e-4 };
        assert_close(&found, &problem.run(&reference()).unwrap(), tolerance, &problem.graph.to_json());
        assert_eq!(found, problem.run(&gpu()).unwrap());
        let plan = problem.graph.compile(&gpu()).unwrap().plan(&[]).unwrap();
        // TensorScatter checks its positions with a gather of `i64`.
        let kinds: &[&str] = if op.name() == "TensorScatter" { &["scatter"] } else { &["scatter", "gather"] };
        let mut indexed = plan.steps.iter().filter(|step| kinds.contains(&step.kind.as_str()));
        assert!(indexed.all(|step| step.backend == "gpu"), "{plan}");
    });
}

#[test]
fn elementwise_ops_equal_the_reference() {
    let unary = [
        "Neg", "Abs", "Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Relu", "Elu", "Floor", "Ceil", "Round", "Sin",
    ]
    .map(|op| (Op::new(op), 1));
    let binary = [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Mod",
        "AbsorbingMul",
        "Pow",
        "Max",
        "Min",
        "Equal",
        "Less",
        "GreaterOrEqual",
    ]
    .map(|op| (Op::new(op), 2));
    let dtypes = [DType::F32, DType::F16, DType::I32, DType::U32];
    let casts = [DType::F32, DType::F16, DType::I32, DType::U32, DType::Bool]
        .map(|to| (Op::new("Cast").with("to", to), 1));
    let mut random = fastrand::Rng::with_seed(0);
    for ((op, arity), dtype) in
        unary.into_iter().chain(binary).chain(casts).flat_map(|op| dtypes.map(|dtype| (op.clone(), dtype)))
    {
        if op.infer(&vec![strew::Type::new(dtype, [1]); arity]).is_err() {
            continue;
        }
        let special = [
            0.0,
            -0.0,
            1.0,
            -1.0,
            2.0,
            -3.0,
            0.3,
            3e-6,
            7e4,
            5e9,
            f64::INFINITY,
            f64::NEG_INFINITY,
            f64::NAN,
        ];
        let choices =
            if dtype.is_float() { &special[..] } else { &[1.0, -1.0, 2.0, -3.0, 7.0, 2147483648.0][..] };
        let problem =
            Problem::of(op, (0..arity).map(|_| tensor(dtype, &[500], || pick(&mut random, choices))));
        let tolerance = if dtype == DType::F16 { 1e-3 } else { 1e-5 };
        assert_close(
            &problem.run(&gpu()).unwrap(),
            &problem.run(&reference()).unwrap(),
            tolerance,
            &problem.graph.to_json(),
        );
    }
    assert_fails(
        Problem::of("Div", [vec![1i32].into(), vec![0i32].into()]).run(&gpu()),
        Code::DivisionByZero,
        &[],
    );
}

#[test]
fn fused_arithmetic_is_neither_regrouped_nor_simplified() {
    let mut sketch = Sketch::default();
    let a = sketch.input(vec![1f32, f32::INFINITY, f32::NAN, 0.0, 1.000_000_1, -0.0].into());
    let b = sketch.input(vec![1e10f32, 1.0, 2.0, 3e38, 1.000_000_2, 0.0].into());
    let mut chain = |first: &str, second: &str| {
        let between = sketch.node(first, &[a, b]);
        sketch.node(second, &[between, b])
    };
    let mut outputs = vec![chain("Add", "Sub"), chain("Sub", "Add"), chain("Mul", "Sub")];
    outputs.extend(["Sub", "Div"].map(|op| sketch.node(op, &[a, a])));
    let problem = sketch.finish(&outputs);
    for output in problem.graph.outputs().map(|(name, _)| name) {
        let alone = |options: &Options| values(problem.run(options).unwrap().get(output).unwrap());
        assert_eq!(format!("{:?}", alone(&gpu())), format!("{:?}", alone(&reference())), "{output}");
    }
}

#[test]
fn functions_that_vanish_at_zero_keep_their_digits_near_it() {
    let magnitudes = (0..400).map(|step| 20.0 * 0.9f32.powi(step));
    let x: Vec<f32> = magnitudes.flat_map(|magnitude| [magnitude, -magnitude]).collect();
    for op in ["Tanh", "Elu"] {
        let problem = Problem::of(op, [x.clone().into()]);
        let result = |options: &Options| values(problem.run(options).unwrap().iter().next().unwrap().1);
        for (found, expected) in result(&gpu()).into_iter().zip(result(&reference())) {
            assert!((found - expected).abs() <= 1e-6 * expected.abs(), "{op}: {found} is not {expected}");
        }
    }
}

#[test]
fn a_fused_gather_picks_along_any_axis() {
    let mut random = fastrand::Rng::with_seed(0);
    for axis in 0..3 {
        let mut sketch = Sketch::default();
        let table = sketch.input(tensor(DType::F32, &[3, 4, 5, 8], || random.f64()));
        let index = sketch.input(integers(&[2, 0, 2, 1, 1, 0]));
        let rows = sketch.node(Op::new("Gather").with("axis", axis), &[table, index]);
        let negated = sketch.node("Neg", &[rows]);
        sketch.finish(&[negated]).assert_same(&gpu(), &reference());
    }
}

#[test]
fn a_gather_reads_a_strided_table() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut sketch = Sketch::default();
    let table = sketch.input(tensor(DType::F32, &[5, 7], || random.f64()));
    let bounds = [[3, 1], [0, 7], [0, 1], [-1, 2]].map(|bound| sketch.constant(integers(&bound)));
    let sliced = sketch.node("Slice", &[&[table], &bounds[..]].concat());
    let turned = sketch.node("Transpose", &[sliced]);
    let index = sketch.input(integers(&[2, 0, 2, 1]));
    let outputs = [0, 1].map(|axis| sketch.node(Op::new("Gather").with("axis", axis), &[turned, index]));
    sketch.finish(&outputs).assert_same(&gpu(), &reference());
}

#[test]
fn a_slot_with_200_000_updates_comes_out_right() {
    let mut random = fastrand::Rng::with_seed(0);
    for (reduction, dtype) in [
        (Reduction::Sum, DType::F32),
        (Reduction::Mean, DType::I32),
        (Reduction::None, DType::U32),
        (Reduction::Sum, DType::F16),
    ] {
        let updates = tensor(dtype, &[200_000], || {
            if dtype.is_float() { random.i8(-8..9).into() } else { random.i32(..).into() }
        });
        Problem::of(ScatterReduce::new(reduction).axis_size(3), [updates, vec![1i64; 200_000].into()])
            .assert_same(&gpu(), &reference());
    }
}

#[test]
fn more_elements_than_one_row_of_workgroups_are_all_computed() {
    let problem = Problem::of("Neg", [Vec::from_iter(0..5_000_000).into()]);
    problem.assert_same(&gpu(), &Options::default());
}

#[test]
fn bad_indices_give_the_error_of_the_cpu() {
    for bad in [1 << 32, -4, 3, i64::MIN, -(1 << 32) - 1] {
        let problem = Problem::of("Gather", [vec![1f32, 2.0, 3.0].into(), integers(&[-3, bad, 5])]);
        assert_fails(problem.run(&gpu()), Code::IndexOutOfRange, &[&format!("index {bad} at position [1]")]);
    }
}

#[test]
fn a_step_that_leaves_the_gpu_is_reported() {
    let problem = Problem::of("MatMul", [vec![1f32].into(), vec![2f32].into()]);
    let program = problem.graph.compile(&gpu()).unwrap();
    let (_, profile) = program.profile(problem.borrowed()).unwrap();
    assert!(
        profile.adapter.is_some()
            && profile.steps[0].backend == Backend::Cpu
            && program.warnings()[0].contains("run on the CPU")
    );
}

#[test]
fn a_tensor_beyond_any_binding_is_refused() {
    let problem = Problem::of(
        ScatterReduce::new(Reduction::Sum).axis_size(1 << 30),
        [vec![1f32].into(), integers(&[0])],
    );
    assert_fails(problem.run(&gpu()), Code::Limit, &[]);
}
