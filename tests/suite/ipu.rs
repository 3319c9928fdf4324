//! What is particular to an IPU: PopLibs' estimates, gathers in two stages, grouped steps, and older programs.

use serde_json::Value;
use strew::{
    Backend, Code, DType, Graph, LoweredProgram, Op, Options, Order, Plan, PlannedExtent, Reduction,
    ScatterReduce, Target, Tensor, TileRanges,
};

use crate::lowered::{COLUMNS, GROUPS, SLOTS, UPDATES, json_of, lower, random_cover, read};
use crate::plans::small_ipu;
use crate::scatters::Recipe;
use crate::support::*;

fn mk2() -> Options {
    Options::default().target(Target::ipu_mk2())
}

/// A gather or a scatter of groups, slots, columns and updates.
fn graph_of(op: &str, dtype: &str, [groups, slots, columns, updates]: [usize; 4]) -> Graph {
    let tensor = |dtype: &str, shape: &[usize]| serde_json::json!({"dtype": dtype, "shape": shape});
    let (inputs, node) = match op {
        "gather" => (
            serde_json::json!({"table": tensor(dtype, &[slots, columns]), "indices": tensor("u32", &[updates])}),
            serde_json::json!({"op": "Gather", "inputs": ["table", "indices"], "outputs": ["y"]}),
        ),
        reduction => (
            serde_json::json!({
                "data": tensor(dtype, &[groups, updates, columns]), "indices": tensor("u32", &[groups, updates, 1]),
                "table": tensor(dtype, &[groups, slots, columns]),
            }),
            serde_json::json!({
                "op": "ScatterReduce", "attributes": {"axis": 1, "axis_size": slots, "reduction": reduction},
                "inputs": ["data", "indices", "table"], "outputs": ["y"],
            }),
        ),
    };
    Graph::from_json(&serde_json::json!({"inputs": inputs, "nodes": [node], "outputs": ["y"]}).to_string())
        .unwrap()
}

/// Equal parts, with the columns in multiples of `grain`.
fn grid(extent: [usize; 4], parts: [usize; 4], grain: usize) -> Vec<TileRanges> {
    let ranges = |axis: usize, grain: usize| {
        let len = extent[axis].div_ceil(parts[axis] * grain) * grain;
        (0..extent[axis]).step_by(len).map(move |start| start..(start + len).min(extent[axis]))
    };
    let mut tiles = Vec::new();
    for groups in ranges(0, 1) {
        for slots in ranges(1, 1) {
            for columns in ranges(2, grain) {
                let tile = |updates| TileRanges {
                    groups: groups.clone(),
                    slots: slots.clone(),
                    columns: columns.clone(),
                    updates,
                };
                tiles.extend(ranges(3, 1).map(tile));
            }
        }
    }
    tiles
}

fn cycles(program: &LoweredProgram) -> f64 {
    program.plan(&[]).unwrap().steps[0].estimated_cycles as f64
}

#[test]
fn the_model_and_the_planner_agree_with_the_estimates_of_poplibs() {
    let problems: Vec<Value> = serde_json::from_str(include_str!("../ipu/figures.json")).unwrap();
    let numbers = |json: &Value| -> [usize; 4] { serde_json::from_value(json.clone()).unwrap() };
    for problem in problems {
        let extent = numbers(&problem["extent"]);
        let graph = graph_of(problem["op"].as_str().unwrap(), "f32", extent);
        let program = graph.compile(&mk2()).unwrap().lower(&[]).unwrap();
        let assert_near = |program: &LoweredProgram, known: &Value| {
            let ratio = cycles(program) / known["cycles"].as_f64().unwrap();
            assert!((0.97..1.03).contains(&ratio), "{ratio} for {known} of {extent:?}");
        };
        assert_near(&program, &problem["best"]);
        for known in problem["others"].as_array().unwrap() {
            assert_near(&program.with_tiles(0, grid(extent, numbers(&known["split"]), 2)).unwrap(), known);
        }
    }
}

#[test]
fn a_cut_through_a_word_is_legal_and_slow() {
    for op in ["sum", "none", "gather"] {
        let extent = [1, 64, 12, 600];
        let program = graph_of(op, "f16", extent).compile(&mk2()).unwrap().lower(&[]).unwrap();
        let in_parts = |parts| cycles(&program.with_tiles(0, grid(extent, [1, 1, parts, 1], 1)).unwrap());
        assert!(in_parts(4) > 1.5 * in_parts(3), "{op}");
    }
}

#[test]
fn no_tile_of_a_gather_can_see_a_table_that_it_has_no_room_for() {
    let extent = [1, 30_522, 768, 2048];
    let program = graph_of("gather", "f32", extent).compile(&mk2()).unwrap().lower(&[]).unwrap();
    assert_fails(program.with_tiles(0, grid(extent, [1, 1, 5, 290], 2)), Code::TileMemory, &["tile 0 needs"]);
    let plan = program.plan(&[]).unwrap();
    for shown in [plan.to_string(), plan.to_svg().to_lowercase()] {
        assert!(shown.contains("stage 1") && shown.contains("stage 2"), "{shown}");
    }
}

#[test]
fn every_plan_passes_the_verifier_and_gives_the_bits_of_the_reference() {
    for_seeds(150, |random| {
        let recipe = Recipe { dtypes: DType::ALL, elements: pick(random, &[0, 40, 2000]), values: awkward };
        let mut problem = recipe.any(random);
        if problem.graph.outputs().all(|(_, ty)| ty.dtype().is_float()) {
            problem = problem.gradient(random);
        }
        let target = small_ipu(random.usize(1..40), pick(random, &[4000, 1 << 20]));
        let options = Options::default().target(target).order(Order::Exact);
        let program = match lower(&problem, &options) {
            Ok(program) => program,
            refused => return assert_fails(refused, Code::TileMemory, &[]),
        };
        let reread = read(&json_of(&program)).unwrap();
        let passes = |program: &LoweredProgram| {
            Vec::from_iter(program.plan(&[]).unwrap().steps.iter().map(|step| step.passes))
        };
        assert_eq!(passes(&reread), passes(&program));
        assert_same(reread.run(problem.borrowed()), problem.run(&reference().order(Order::Exact)), "");
    });
}

#[test]
fn any_tiling_of_a_gather_gives_its_rows_and_a_trace_has_the_candidates() {
    for_seeds(200, |random| {
        let [groups, slots, columns, updates] = [3, 9, 7, 20].map(|most| random.usize(1..=most));
        let dtype = pick(random, DType::ALL);
        let table = awkward(random, dtype, &[groups, slots, columns]);
        let (op, shape) = match random.bool() {
            true => (Op::new("Gather"), vec![updates]),
            false => (Op::new("GatherElements"), vec![groups, updates, columns]),
        };
        let problem = Problem::of(
            op.with("axis", 1),
            [table, indices(random, DType::I64, &shape, -(slots as i64), slots)],
        );
        let program = lower(&problem, &mk2()).unwrap();
        let extent: PlannedExtent = program.plan(&[]).unwrap().steps[0].extent.unwrap();
        let tiles = random_cover(extent, &[GROUPS, SLOTS, SLOTS, COLUMNS, UPDATES], random);
        let backend = pick(random, &[Backend::Cpu, Backend::Reference]);
        let program =
            program.with_tiles(0, tiles).unwrap().with_options(&Options::default().backend(backend)).unwrap();
        assert_same(program.run(problem.borrowed()), problem.run(&reference()), "");
    });

    let problem = Problem::of(Op::new("Gather"), [vec![1f32, 2.0, 3.0, 4.0].into(), integers(&[3, 0, 2])]);
    let program =
        lower(&problem, &mk2()).unwrap().with_tiles(0, grid([1, 4, 1, 3], [1, 2, 1, 1], 1)).unwrap();
    let (_, trace) = program.trace(problem.borrowed()).unwrap();
    assert_eq!(values(trace.get("v3/tile0").unwrap()), [0.0, 1.0, 0.0]);
    assert_eq!(values(trace.get("v3/tile1").unwrap()), [4.0, 0.0, 3.0]);
}

#[test]
fn a_gather_is_never_fused() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut sketch = Sketch::default();
    let table = sketch.input(smooth(&mut random, &[30, 16]));
    let index = sketch.input(indices(&mut random, DType::I64, &[200], 0, 30));
    let rows = sketch.node(Op::new("Gather"), &[table, index]);
    let sums = sketch.node(ScatterReduce::new(Reduction::Sum).axis(0).axis_size(30), &[rows, index]);
    let problem = sketch.finish(&[sums]);
    assert_eq!(problem.step_kinds(&mk2()), ["gather", "scatter"]);

    let mut fused = json_of(&lower(&problem, &Options::default().order(Order::Exact)).unwrap());
    fused["target"] = "ipu-mk2".into();
    assert_fails(read(&fused), Code::Program, &["`rows`", "`gather` step"]);
}

#[test]
fn a_plan_in_the_exact_order_tells_its_price() {
    let graph = graph_of("sum", "f32", [1, 256, 1, 1_000_000]);
    let plan = |order| graph.compile(&mk2().order(order)).unwrap().plan(&[]).unwrap();
    let (exact, tiled) = (plan(Order::Exact), plan(Order::Tiled));
    assert_eq!(exact.steps[0].tiled_cycles, Some(tiled.steps[0].estimated_cycles));
    let factor = exact.steps[0].estimated_cycles as f64 / tiled.steps[0].estimated_cycles as f64;
    assert!(exact.to_string().contains(&format!("{factor:.1} times the cycles of `tiled`")));
    assert!(!tiled.to_string().contains("times the cycles"));
}

fn count(plan: &Plan, kind: &str) -> usize {
    plan.steps.iter().filter(|step| step.kind == kind).count()
}

/// Each gathers rows and scatters them, with operands of its own.
fn layers(count: usize, scatter: &ScatterReduce, has_initial: bool, random: &mut fastrand::Rng) -> Problem {
    let mut sketch = Sketch::default();
    let mut outputs = Vec::new();
    for _ in 0..count {
        let table = sketch.input(awkward(random, DType::F32, &[64, 16]));
        let [sources, targets] =
            [DType::I64, DType::I32].map(|dtype| sketch.input(indices(random, dtype, &[256], 0, 64)));
        let mut operands = vec![sketch.node(Op::new("Gather"), &[table, sources]), targets];
        operands.extend(has_initial.then_some(table));
        outputs.push(sketch.node(scatter.clone().axis(0).axis_size(64), &operands));
    }
    sketch.finish(&outputs)
}

#[test]
fn like_scatters_and_gathers_become_the_groups_of_one_step() {
    let sums = layers(8, &ScatterReduce::new(Reduction::Sum), false, &mut fastrand::Rng::with_seed(0));
    let plan = sums.graph.compile(&mk2()).unwrap().plan(&[]).unwrap();
    assert_eq!([count(&plan, "gather"), count(&plan, "scatter")], [1, 1]);
    assert!(plan.rewrites.iter().any(|rewrite| rewrite.rule == "group-scatters" && rewrite.nodes.len() == 8));
    for options in [Options::default(), mk2().optimize(false)] {
        assert_eq!(count(&sums.graph.compile(&options).unwrap().plan(&[]).unwrap(), "scatter"), 8);
    }

    for_seeds(30, |random| {
        let reduction =
            pick(random, &[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Mul, Reduction::None]);
        let scatter = ScatterReduce::new(reduction).include_initial(random.bool());
        let mut problem = layers(random.usize(2..6), &scatter, random.bool(), random);
        if random.bool() {
            problem = problem.gradient(random);
        }
        let options =
            Options::default().target(small_ipu(pick(random, &[8, 200]), 30_000)).order(Order::Exact);
        problem.assert_same(&options, &reference().order(Order::Exact));
        read(&json_of(&lower(&problem, &options).unwrap())).unwrap();
    });
}

#[test]
fn a_grouped_scatter_names_its_own_node_and_position_in_an_error() {
    let mut problem = layers(3, &ScatterReduce::new(Reduction::Sum), false, &mut fastrand::Rng::with_seed(0));
    let mut targets = vec![0i32; 256];
    targets[5] = 64;
    problem.inputs[5].1 = targets.into();
    assert_eq!(
        problem.run(&mk2()).unwrap_err().to_string(),
        problem.run(&Options::default()).unwrap_err().to_string()
    );
}

#[test]
fn programs_of_version_1_open_and_give_their_results() {
    let table = Tensor::new(&[400, 4], (0..1600).map(|element| element as f32).collect()).unwrap();
    let rows = values(&table);
    let picked: Vec<i64> = (0..12).map(|update| update * 33).collect();
    let inputs = [("table", table.clone()), ("indices", integers(&picked))];
    let row = |slot: usize| &rows[4 * slot..][..4];
    for (name, target, warning) in [
        ("scatter", "small", None),
        ("gather", "small", Some("new ones")),
        ("fused", "host", Some("now the host")),
    ] {
        let program = LoweredProgram::load(format!("tests/ipu/{name}.v1.json")).unwrap();
        let plan = program.plan(&[]).unwrap();
        assert_eq!(plan.target.name, target);
        assert!(
            plan.warnings.len() == warning.iter().len()
                && warning.is_none_or(|words| plan.warnings[0].contains(words))
        );
        let found =
            values(read(&json_of(&program)).unwrap().run(inputs.clone()).unwrap().iter().next().unwrap().1);
        for (update, &slot) in picked.iter().enumerate() {
            let (from, to) = match name {
                "scatter" => (update, slot as usize),
                "gather" => (slot as usize, update),
                _ => (slot as usize, slot as usize),
            };
            assert_eq!(&found[4 * to..][..4], row(from), "{name}");
        }
    }
}
