//! Scatters of the same rows run in one walk over their indices, and give what they give apart.

use fastrand::Rng;
use strew::{Code, DType, Op, Options, Plan, Reduction, ScatterReduce, Target, ValueHandle};

use crate::scatters::{random_cut_in, random_order};
use crate::support::*;

fn plan(problem: &Problem, options: &Options) -> Plan {
    problem.graph.compile(options).unwrap().plan(&[]).unwrap()
}

fn count_joined(problem: &Problem, options: &Options) -> usize {
    plan(problem, options).steps.iter().filter(|step| step.joined).count()
}

fn reduce(reduction: Reduction, slots: usize) -> ScatterReduce {
    ScatterReduce::new(reduction).axis(0).axis_size(slots)
}

/// Several reductions of messages `[groups, edges, columns]`, or of what follows from them.
fn aggregations(random: &mut Rng, edges: usize) -> Problem {
    let dtype = pick(random, &[DType::F32, DType::F32, DType::F64, DType::F16, DType::BF16]);
    let groups = pick(random, &[1, 1, 3]);
    let columns = pick(random, &[3, 64, 70, 128, 200]);
    let nodes = edges / pick(random, &[1, 10]) + 1;
    let mut sketch = Sketch::default();
    let messages = if random.bool() {
        let x = sketch.input(awkward(random, dtype, &[groups, nodes, columns]));
        let sources = sketch.input(indices(random, DType::I64, &[edges], 0, nodes));
        sketch.node(Op::new("Gather").with("axis", 1), &[x, sources])
    } else {
        sketch.input(awkward(random, dtype, &[groups, edges, columns]))
    };
    let index_shape =
        pick(random, &[vec![edges], vec![edges], vec![groups, edges, 1], vec![groups, edges, columns]]);
    let skips = one_in(4, random);
    let beyond = usize::from(skips || one_in(8, random));
    let targets = indices(random, DType::I64, &index_shape, 0, nodes + beyond);
    let targets = if one_in(4, random) { sketch.constant(targets) } else { sketch.input(targets) };
    let mut outputs = Vec::new();
    for _ in 0..random.usize(2..5) {
        let updates = match random.u8(..4) {
            0 => sketch.node("Mul", &[messages, messages]),
            _ => messages,
        };
        let reductions = [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min, Reduction::Mul];
        let reduction = pick(random, &reductions);
        let mut op = ScatterReduce::new(reduction).axis(1).axis_size(nodes);
        if skips {
            op = op.skip_out_of_range();
        }
        if one_in(3, random) {
            op = op.init(random.i64(-3..3));
        }
        if matches!(reduction, Reduction::Max | Reduction::Min) && random.bool() {
            outputs.extend(sketch.nodes::<2>(op, &[updates, targets]));
        } else {
            outputs.push(sketch.node(op, &[updates, targets]));
        }
    }
    sketch.finish(&outputs)
}

#[test]
fn joined_scatters_equal_the_reference() {
    let joined = std::cell::Cell::new(0);
    for_seeds(150, |random| {
        let edges = pick(random, &[0, 1, 40, 40, 40, 300, 1100]);
        let problem = aggregations(random, edges);
        let order = random_order(random);
        let options = random_cut_in(order, random).optimize(true);
        problem.assert_same_or_fails(&options, &reference().order(order), Code::IndexOutOfRange);
        // A plan fails where constant indices are out of range.
        let plan = problem.graph.compile(&options).unwrap().plan(&[]);
        joined.set(
            joined.get() + usize::from(plan.is_ok_and(|plan| plan.steps.iter().any(|step| step.joined))),
        );
    });
    assert!(joined.get() > 25, "only {} problems had joined scatters", joined.get());
}

/// A sum, a maximum and a sum of squares of gathered rows. `between` may put nodes before the last.
fn three_reductions(
    random: &mut Rng,
    between: fn(&mut Sketch, ValueHandle, ValueHandle) -> ValueHandle,
) -> Problem {
    let mut sketch = Sketch::default();
    let x = sketch.input(smooth(random, &[50, 64]));
    let sources = sketch.input(indices(random, DType::I64, &[50], 0, 50));
    let targets = sketch.input(indices(random, DType::I64, &[50], 0, 50));
    let messages = sketch.node("Gather", &[x, sources]);
    let sum = sketch.node(reduce(Reduction::Sum, 50), &[messages, targets]);
    let greatest = sketch.node(reduce(Reduction::Max, 50), &[messages, targets]);
    let messages = between(&mut sketch, messages, sum);
    let squares = sketch.node("Mul", &[messages, messages]);
    let squares = sketch.node(reduce(Reduction::Sum, 50), &[squares, targets]);
    sketch.finish(&[sum, greatest, squares])
}

#[test]
fn a_plan_tells_which_scatters_are_joined_and_what_each_computes() {
    let problem = three_reductions(&mut Rng::with_seed(0), |_, messages, _| messages);
    let plan = plan(&problem, &Options::default());
    let steps: Vec<_> =
        plan.steps.iter().map(|step| (&*step.kind, step.nodes.join(" "), step.joined)).collect();
    let expected = [
        ("check_indices", "v4", false),
        ("scatter", "v4 v5", false),
        ("scatter", "v4 v6", true),
        ("scatter", "v4 v7 v8", true),
    ];
    assert_eq!(steps, expected.map(|(kind, nodes, joined)| (kind, nodes.to_owned(), joined)));
    assert!(plan.to_string().contains("rewrite join-scatters: v5, v6, v8"), "{plan}");
    assert_eq!(plan.to_json().matches(r#""joined":true"#).count(), 2);
    assert_eq!(count_joined(&problem, &Options::default().optimize(false)), 0);
    assert_eq!(count_joined(&problem, &Options::default().target(Target::ipu_mk2())), 0);
    assert_eq!(count_joined(&problem, &reference().optimize(true)), 0);

    let program = problem.graph.compile(&Options::default()).unwrap();
    let (_, profile) = program.profile(problem.borrowed()).unwrap();
    let timed: Vec<&str> = profile.steps.iter().map(|step| &*step.node).collect();
    assert_eq!(timed, ["v4", "v5", "v6", "v8"]);
}

#[test]
fn a_scatter_that_reads_another_waits_for_it() {
    let problem = three_reductions(&mut Rng::with_seed(0), |sketch, messages, sum| {
        sketch.node("Sub", &[messages, sum])
    });
    assert_eq!(count_joined(&problem, &Options::default()), 1);
    problem.assert_same(&Options::default(), &reference());
}

#[test]
fn large_joined_tables_are_cut_until_their_parts_fit_in_cache_together() {
    let random = &mut Rng::with_seed(0);
    let slots = 50_000;
    let mut sketch = Sketch::default();
    let messages = sketch.input(awkward(random, DType::F32, &[slots, 64]));
    let targets = sketch.input(indices(random, DType::I64, &[slots], 0, slots));
    let reductions = [Reduction::Sum, Reduction::Max, Reduction::Min];
    let outputs = reductions.map(|reduction| sketch.node(reduce(reduction, slots), &[messages, targets]));
    let problem = sketch.finish(&outputs);
    for threads in [1, 3] {
        let options = Options::default().threads(threads);
        let plan = plan(&problem, &options);
        assert_eq!(plan.steps.iter().map(|step| step.joined).collect::<Vec<_>>(), [false, true, true]);
        for tile in plan.steps.iter().flat_map(|step| &step.tiles) {
            let elements = (tile.slots[1] - tile.slots[0]) * (tile.columns[1] - tile.columns[0]);
            assert!(3 * 4 * elements <= plan.target.tile_bytes, "{plan}");
        }
        problem.assert_same(&options, &options.clone().optimize(false));
    }
}

#[test]
fn scatters_are_joined_only_if_their_tables_would_be_in_memory_at_once_anyway() {
    let problem = |consumer: &str| {
        let random = &mut Rng::with_seed(0);
        let mut sketch = Sketch::default();
        let messages = sketch.input(smooth(random, &[10, 128]));
        let targets = sketch.input(indices(random, DType::I64, &[10], 0, 100));
        let outputs = [Reduction::Sum, Reduction::Mul, Reduction::Max, Reduction::Min].map(|reduction| {
            let table = sketch.node(reduce(reduction, 100), &[messages, targets]);
            sketch.node(consumer, &[table])
        });
        sketch.finish(&outputs)
    };
    let options = Options::default().threads(1);
    assert_eq!(count_joined(&problem("Neg"), &options), 3);
    assert_eq!(count_joined(&problem("ReduceMax"), &options), 0);
    let table_bytes = 100 * 128 * size_of::<f64>();
    problem("ReduceMax").assert_same(&options.memory_limit(3 * table_bytes), &reference());
}
