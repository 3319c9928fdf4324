//! Lowered programs: written, read back, cut anew, traced and damaged.

use std::cell::Cell;

use fastrand::Rng;
use serde_json::{Value, json};
use strew::{
    Backend, Code, DType, Graph, LoweredProgram, Op, Options, Order, PlannedExtent, Reduction, ScatterReduce,
    Target, Tensor, TileRanges,
};

use crate::conformance::schema;
use crate::fuzz::{mutate, random_graph};
use crate::gradients::random_network;
use crate::plans::small_ipu;
use crate::scatters::{Recipe, random_cut};
use crate::support::*;

pub fn lower(problem: &Problem, options: &Options) -> strew::Result<LoweredProgram> {
    problem.graph.compile(options)?.lower(&[])
}

pub fn json_of(program: &LoweredProgram) -> Value {
    serde_json::from_str(&program.to_json()).unwrap()
}

pub fn read(file: &Value) -> strew::Result<LoweredProgram> {
    LoweredProgram::from_json(&file.to_string())
}

fn random_problem(random: &mut Rng) -> Problem {
    let recipe = |dtypes| Recipe { dtypes, elements: 60, values: awkward };
    match random.u8(..4) {
        0 => random_graph(random),
        1 => random_network(random).gradient(random),
        2 => recipe(&[DType::F32, DType::F64, DType::F16]).any(random).gradient(random),
        _ => recipe(DType::ALL).any(random),
    }
}

#[test]
fn a_program_that_is_written_and_read_gives_the_bits_of_its_graph() {
    let programs = schema("program");
    let compared = Cell::new(0);
    for_seeds(100, |random| {
        let problem = random_problem(random);
        let options = random_cut(random).memory_limit(1 << 24);
        let Ok(expected) = problem.run(&options) else { return };
        let file = json_of(&lower(&problem, &options).unwrap());
        programs.validate(&file).unwrap();
        let program = read(&file).unwrap_or_else(|error| panic!("{error}\n{file}"));
        assert_same(program.run(problem.borrowed()), Ok(expected), &file.to_string());
        compared.update(|count| count + 1);
    });
    assert!(compared.get() > 70, "{}", compared.get());
}

#[test]
fn a_value_that_follows_from_sizes_has_its_dtype() {
    let graph = json!({
        "inputs": {"x": {"dtype": "i32", "shape": ["n", 0]}},
        "nodes": [
            {"op": "Neg", "inputs": ["x"], "outputs": ["negated"]},
            {"op": "Equal", "inputs": ["x", "x"], "outputs": ["equal"]},
            {"op": "Shape", "inputs": ["x"], "outputs": ["shape"]},
            {"op": "Cast", "inputs": ["shape"], "outputs": ["narrow"], "attributes": {"to": "i32"}},
        ],
        "outputs": ["negated", "equal", "narrow"],
    });
    let program = Graph::from_json(&graph.to_string()).unwrap().compile(&Options::default()).unwrap();
    let lowered = read(&json_of(&program.lower(&[("n", 3)]).unwrap())).unwrap();
    let inputs = || [("x", Tensor::new(&[3, 0], Vec::<i32>::new()).unwrap())];
    for outputs in [program.run(inputs()).unwrap(), lowered.run(inputs()).unwrap()] {
        assert_eq!(outputs.get("negated").unwrap().dtype(), DType::I32);
        assert_eq!(outputs.get("equal").unwrap().dtype(), DType::Bool);
        assert_eq!(outputs.get("narrow").unwrap().as_slice::<i32>().unwrap(), [3, 0]);
    }
}

#[cfg(feature = "onnx")]
#[test]
fn the_exported_models_and_their_gradients_lower() {
    let mut unplanned = 0;
    for folder in sorted_entries("tests/models").into_iter().filter(|folder| folder.is_dir()) {
        let graph = Graph::load(folder.join("model.onnx")).unwrap();
        let mut inputs = Vec::new();
        for (number, (name, _)) in graph.inputs().enumerate() {
            let file = folder.join(format!("test_data_set_0/input_{number}.pb"));
            inputs.push((name.to_owned(), strew::load_tensors(file).unwrap().remove(0).1));
        }
        let forward = Problem { graph, inputs };
        let gradient = forward.graph.grad(&[]).is_ok().then(|| forward.gradient(&mut Rng::with_seed(0)));
        for problem in gradient.into_iter().chain([forward]) {
            let program = problem.graph.compile(&Options::default()).unwrap();
            let text = program.lower(problem.borrowed()).unwrap().to_json();
            let lowered = LoweredProgram::from_json(&text).unwrap();
            assert_same(lowered.run(problem.borrowed()), program.run(problem.borrowed()), &text);
            assert_same(
                lowered.trace(problem.borrowed()).map(|(outputs, _)| outputs),
                program.run(problem.borrowed()),
                &text,
            );
            unplanned += usize::from(text.contains(r#""kind":"unplanned""#));
        }
    }
    assert!(unplanned > 0);
}

#[test]
fn a_program_has_the_steps_and_tiles_of_its_plan() {
    for_seeds(40, |random| {
        let problem = random_network(random).gradient(random);
        let options = Options::default().target(pick(random, &[Target::host(), Target::ipu_mk1()])).tiles(6);
        let planned = problem.graph.compile(&options).unwrap().plan(problem.borrowed()).unwrap();
        let program = read(&json_of(&lower(&problem, &options).unwrap())).unwrap();
        let steps = program.plan(problem.borrowed()).unwrap().steps;
        assert_eq!(steps.len(), planned.steps.len());
        for (step, planned) in steps.iter().zip(&planned.steps) {
            assert_eq!(
                (&step.kind, step.extent, &step.tiles),
                (&planned.kind, planned.extent, &planned.tiles)
            );
        }
    });
}

fn whole(extent: PlannedExtent) -> TileRanges {
    TileRanges {
        groups: 0..extent.groups,
        slots: 0..extent.slots,
        columns: 0..extent.columns,
        updates: 0..extent.updates,
    }
}

type Axis = fn(&mut TileRanges) -> &mut std::ops::Range<usize>;

pub const GROUPS: Axis = |tile| &mut tile.groups;
pub const SLOTS: Axis = |tile| &mut tile.slots;
pub const COLUMNS: Axis = |tile| &mut tile.columns;
pub const UPDATES: Axis = |tile| &mut tile.updates;

/// Cuts tiles in two at random, which seldom gives a grid, and now and then an empty tile.
pub fn random_cover(extent: PlannedExtent, axes: &[Axis], random: &mut Rng) -> Vec<TileRanges> {
    let mut tiles = vec![whole(extent)];
    for _ in 0..random.usize(1..12) {
        let axis = pick(random, axes);
        let mut upper = tiles.swap_remove(random.usize(..tiles.len()));
        let mut lower = upper.clone();
        let range = axis(&mut upper);
        range.start = random.usize(range.start..=range.end);
        axis(&mut lower).end = range.start;
        tiles.extend([lower, upper]);
    }
    random.shuffle(&mut tiles);
    tiles
}

#[test]
fn any_exact_cover_gives_the_same_bits() {
    let split_updates = Cell::new(0);
    for_seeds(400, |random| {
        let recipe = Recipe { dtypes: DType::ALL, elements: pick(random, &[0, 20, 300]), values: awkward };
        let mut problem = recipe.any(random);
        if problem.graph.outputs().all(|(_, ty)| ty.dtype().is_float()) {
            problem = problem.gradient(random);
        }
        let mut program = lower(&problem, &Options::default()).unwrap();
        for (position, step) in program.plan(&[]).unwrap().steps.iter().enumerate() {
            let Some(extent) = step.extent else { continue };
            let recut = |axes: &[Axis], random: &mut Rng| {
                program.with_tiles(position, random_cover(extent, axes, random))
            };
            program = if step.kind == "gather" {
                recut(&[GROUPS, SLOTS, COLUMNS, UPDATES], random).unwrap()
            } else {
                match recut(&[GROUPS, SLOTS, COLUMNS, UPDATES], random) {
                    Ok(program) => program,
                    refused => {
                        assert_fails(refused, Code::Program, &["splits the updates"]);
                        recut(&[GROUPS, SLOTS, COLUMNS], random).unwrap()
                    }
                }
            };
            let tiles = &program.plan(&[]).unwrap().steps[position].tiles;
            if step.kind == "scatter" && tiles.iter().any(|tile| tile.updates != [0, extent.updates]) {
                split_updates.update(|count| count + 1);
            }
        }
        let backend = pick(random, &[Backend::Cpu, Backend::Cpu, Backend::Reference]);
        let file = json_of(&program);
        let program =
            read(&file).unwrap().with_options(&Options::default().backend(backend).threads(3)).unwrap();
        assert_same(program.run(problem.borrowed()), problem.run(&reference()), &file.to_string());
        assert_same(
            program.trace(problem.borrowed()).map(|(outputs, _)| outputs),
            problem.run(&reference()),
            "",
        );
    });
    assert!(split_updates.get() > 30, "{}", split_updates.get());
}

/// Sums `updates`, a matrix of two columns, into two slots.
fn row_sum(updates: Vec<f32>, index: &[i64]) -> Problem {
    let updates = Tensor::new(&[index.len(), 2], updates).unwrap();
    Problem::of(ScatterReduce::new(Reduction::Sum).axis(0).axis_size(2), [updates, integers(index)])
}

#[test]
fn the_tiled_order_rounds_as_each_elements_own_tiles_say_and_a_trace_has_their_parts() {
    const BIG: f32 = 16_777_216.0;
    let problem = row_sum(vec![BIG, BIG, 1.0, 1.0, 1.0, 1.0, 5.0, 6.0], &[0, 0, 0, 1]);
    let tile = |columns, updates| TileRanges { groups: 0..1, slots: 0..2, columns, updates };
    // Only the first column adds its two ones to each other before they meet the large number.
    let tiles = [tile(0..1, 0..1), tile(0..1, 1..4), tile(1..2, 0..4)];
    let exact = lower(&problem, &Options::default().order(Order::Exact)).unwrap();
    assert_fails(
        exact.with_tiles(0, tiles.clone()),
        Code::Program,
        &["tile 0 splits the updates", "`exact`"],
    );

    let tiled = lower(&problem, &Options::default().order(Order::Tiled)).unwrap();
    let program = read(&json_of(&tiled.with_tiles(0, tiles).unwrap())).unwrap();
    let (outputs, trace) = program.trace(problem.borrowed()).unwrap();
    assert_eq!(outputs.get("v3").unwrap().as_slice::<f32>().unwrap(), [BIG + 2.0, BIG, 5.0, 6.0]);
    assert_eq!(trace.get("v3").unwrap(), outputs.get("v3").unwrap());
    for (name, part) in [("v3/tile0", [BIG, 0.0]), ("v3/tile1", [2.0, 5.0]), ("v3/tile2", [BIG, 6.0])] {
        assert_eq!(trace.get(name).unwrap().shape(), [1, 2, 1]);
        assert_eq!(trace.get(name).unwrap().as_slice::<f32>().unwrap(), part);
    }
}

#[test]
fn tiles_that_no_straight_cut_separates_are_legal() {
    let updates = awkward(&mut Rng::with_seed(0), DType::F32, &[9, 3]);
    let op = ScatterReduce::new(Reduction::Mean).axis(0).axis_size(3);
    let problem = Problem::of(op, [updates, integers(&[0, 1, 2, 2, 1, 0, 0, 0, 2])]);
    let pinwheel = [(0..1, 0..2), (0..2, 2..3), (2..3, 1..3), (1..3, 0..1), (1..2, 1..2)];
    let tiles = pinwheel.map(|(slots, columns)| TileRanges { groups: 0..1, slots, columns, updates: 0..9 });
    let program = lower(&problem, &Options::default()).unwrap().with_tiles(0, tiles).unwrap();
    assert_same(program.run(problem.borrowed()), problem.run(&reference()), "");
    assert_eq!(program.plan(&[]).unwrap().steps[0].split, None);
}

#[test]
fn the_host_takes_more_tiles_than_a_planner_would_make() {
    const SLOTS: usize = 70_000;
    let index: Vec<i64> = (0..SLOTS as i64).rev().collect();
    let problem = Problem::of(
        ScatterReduce::new(Reduction::Sum).axis_size(SLOTS),
        [index.clone().into(), index.into()],
    );
    let tile =
        |slot: usize| TileRanges { groups: 0..1, slots: slot..slot + 1, columns: 0..1, updates: 0..SLOTS };
    let program = lower(&problem, &Options::default()).unwrap().with_tiles(0, (0..SLOTS).map(tile)).unwrap();
    assert_same(program.run(problem.borrowed()), problem.run(&Options::default()), "");
}

fn tile(number: usize, slots: [i64; 2], columns: [i64; 2]) -> Value {
    json!({"tile": number, "groups": [0, 1], "slots": slots, "columns": columns, "updates": [0, 3]})
}

#[test]
fn each_kind_of_fault_is_named() {
    let problem = row_sum(vec![1.0; 6], &[0, 1, 1]);
    let sound = json_of(&lower(&problem, &Options::default()).unwrap());
    let with = |pointer: &str, value: Value| {
        let mut file = sound.clone();
        *file.pointer_mut(pointer).unwrap() = value;
        read(&file)
    };
    let refused = |pointer: &str, value: Value, words: &[&str]| {
        assert_fails(with(pointer, value), Code::Program, words)
    };
    let tiles = "/steps/0/tiles";
    let overlapping = json!([tile(4, [0, 2], [0, 2]), tile(7, [1, 2], [1, 2])]);
    refused(
        tiles,
        overlapping,
        &["tile 4 and tile 7 overlap at group 0, slot 1, column 1, update 0", "$.steps[0].tiles[1]"],
    );
    refused(
        tiles,
        json!([tile(0, [0, 1], [0, 2])]),
        &["gap at group 0, slot 1, column 0, update 0, beside tile 0"],
    );
    refused(tiles, json!([]), &["gap"]);
    refused(tiles, json!([tile(0, [0, 3], [0, 2])]), &["tile 0 has the slots [0, 3)", "[0, 2)"]);
    refused(tiles, json!([tile(0, [-1, 2], [0, 2])]), &["tile 0", "outside the extent"]);
    refused(
        tiles,
        json!([tile(0, [0, 1], [0, 2]), tile(0, [1, 2], [0, 2])]),
        &["two tiles have the number 0"],
    );
    refused("/steps/0/updates", json!("v11"), &["`v11` is undefined", "did you mean `v1`"]);
    refused("/steps/0/updates", json!("v3"), &["`v3` is undefined"]);
    refused("/inputs/v2/dtype", json!("f32"), &["`v2` is f32[3], but indices must be integers"]);
    refused("/inputs/v1/dtype", json!("f64"), &["`v3` is f32[2, 2], but the step gives 4 elements of f64"]);
    refused("/inputs/v1/shape", json!([2, 2]), &["`v1` is f32[2, 2]"]);
    refused("/outputs/v3/shape", json!([5]), &["the output `v3` is f32[5]"]);
    let beyond = json!({"shape": [3, 2], "code": [{"op": "read", "value": "v1", "offset": 1}]});
    refused("/steps/0/updates", beyond, &["reads its element 6"]);
    let unchecked = json!({"shape": [3, 2], "code": [{"op": "read", "value": "v1", "rows": "v2"}]});
    refused("/steps/0/updates", unchecked, &["`check_indices`"]);
    let misspelt = json!({"shape": [3, 2], "code": [{"op": "raed", "value": "v1"}]});
    refused("/steps/0/updates", misspelt, &["unknown instruction `raed`", "did you mean `read`"]);
    assert_fails(with("/target", json!({})), Code::Parse, &["`name`"]);
    assert_fails(with("/program_version", json!(3)), Code::Parse, &["version is 3"]);

    let program = read(&sound).unwrap();
    assert_fails(program.run(row_sum(vec![1.0; 4], &[0, 1]).inputs), Code::Input, &["[2, 2]", "f32[3, 2]"]);
    assert_fails(
        program.run(row_sum(vec![1.0; 6], &[0, 1, 2]).inputs),
        Code::IndexOutOfRange,
        &["index 2 at position [2]"],
    );
    assert_fails(Graph::from_json(&sound.to_string()), Code::Unsupported, &["lowered program"]);
}

#[test]
fn every_fault_is_reported_at_once() {
    let mut file = json_of(&lower(&row_sum(vec![1.0; 6], &[0, 1, 1]), &Options::default()).unwrap());
    file["steps"][0]["updates"] = json!("lost");
    file["steps"][0]["indices"]["value"] = json!("gone");
    file["steps"][0]["tiles"] = json!([tile(0, [0, 1], [0, 2]), tile(1, [0, 1], [1, 3])]);
    file["outputs"]["v3"]["dtype"] = json!("i8");
    let words = ["`lost`", "`gone`", "tile 1 has the columns [1, 3)", "overlap", "gap", "the output `v3`"];
    assert_fails(read(&file), Code::Program, &words);
}

#[test]
fn a_tile_must_fit_the_memory_of_its_target() {
    let op = ScatterReduce::new(Reduction::Sum).axis(0).axis_size(1000);
    let problem = Problem::of(op, [tensor(DType::F32, &[3, 2], || 1.0), integers(&[0, 1, 999])]);
    let program = lower(&problem, &Options::default().target(small_ipu(4, 5000))).unwrap();
    let cut_at = |ends: &[usize]| {
        let tile = |ends: &[usize]| TileRanges {
            groups: 0..1,
            slots: ends[0]..ends[1],
            columns: 0..2,
            updates: 0..3,
        };
        program.with_tiles(0, ends.windows(2).map(tile))
    };
    cut_at(&[0, 500, 1000]).unwrap();
    assert_fails(cut_at(&[0, 100, 1000]), Code::TileMemory, &["tile 1 needs", "small has 5000"]);
    assert_fails(cut_at(&[0, 200, 400, 600, 800, 1000]), Code::Program, &["no tile 4"]);
}

#[test]
fn only_the_steps_whose_sizes_the_data_decides_are_unplanned() {
    let problem = |flags: &[i64]| {
        let mut sketch = Sketch::default();
        let flags = sketch.input(integers(flags));
        let values = sketch.input(vec![1f32, 2.0, 4.0].into());
        let slots = sketch.input(integers(&[1, 0, 1]));
        let sum = ScatterReduce::new(Reduction::Sum).axis_size(2);
        let found = sketch.node("NonZero", &[flags]);
        let flat = sketch.constant(integers(&[-1]));
        let kept = sketch.node("Reshape", &[found, flat]);
        let kept_values = sketch.node("Gather", &[values, kept]);
        let kept_slots = sketch.node("Gather", &[slots, kept]);
        let sums = sketch.node(sum.clone(), &[kept_values, kept_slots]);
        let swap = sketch.constant(integers(&[1, 0]));
        let swapped = sketch.node(sum, &[sums, swap]);
        let negated = sketch.node(Op::new("Neg"), &[kept_values]);
        sketch.finish(&[swapped, negated])
    };
    let program = read(&json_of(&lower(&problem(&[0, 0, 0]), &Options::default()).unwrap())).unwrap();
    let steps = program.plan(&[]).unwrap().steps;
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| (&*step.kind, step.tiles.len()))),
        [("unplanned", 0), ("scatter", 1)]
    );
    for flags in [[0, 0, 0], [1, 0, 1], [1, 1, 1]] {
        let problem = problem(&flags);
        assert_same(program.run(problem.borrowed()), problem.run(&reference()), "");
    }
    let (_, trace) = program.trace(problem(&[1, 0, 1]).inputs).unwrap();
    let parts: Vec<Vec<f64>> =
        trace.iter().filter(|(name, _)| name.ends_with("/tile0")).map(|(_, part)| values(part)).collect();
    assert_eq!(parts, [[1.0, 4.0], [1.0, 1.0], [0.0, 5.0], [5.0, 0.0]]);
    assert!(trace.iter().any(|(_, tensor)| *tensor == Tensor::new(&[1, 2], vec![0i64, 2]).unwrap()));
}

/// Changes one number, flag or word of the file a little, which most often leaves it well formed.
fn nudge(value: &mut Value, random: &mut Rng) {
    fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, found)),
            Value::Object(fields) => fields.values_mut().for_each(|field| leaves(field, found)),
            Value::Number(_) | Value::Bool(_) | Value::String(_) => found.push(value),
            Value::Null => {}
        }
    }
    let mut found = Vec::new();
    leaves(value, &mut found);
    if found.is_empty() {
        return;
    }
    let words: Vec<Value> =
        found.iter().filter(|leaf| leaf.is_string()).map(|leaf| (**leaf).clone()).collect();
    let choices = [
        "mul", "none", "add_mean", "max", "trail", "winners", "per_row", "shared", "offsets", "bool", "f16",
        "u8",
    ];
    let leaf = found.swap_remove(random.usize(..found.len()));
    *leaf = match &*leaf {
        Value::Bool(flag) => json!(!*flag),
        Value::String(_) if random.bool() => pick(random, &words),
        Value::String(_) => json!(pick(random, &choices)),
        number => {
            let old = number.as_i64().unwrap_or(0);
            json!(pick(
                random,
                &[old.saturating_add(1), old.saturating_sub(1), old.saturating_neg(), 0, 1, i64::MAX]
            ))
        }
    };
}

#[test]
fn no_damaged_program_panics_and_any_that_loads_runs_alike_on_both_back_ends() {
    let survivors = Cell::new(0);
    for_seeds(60, |random| {
        let problem = random_problem(random);
        let Ok(program) = lower(&problem, &Options::default().tiles(pick(random, &[1, 4]))) else { return };
        let sound = json_of(&program);
        for _ in 0..25 {
            let mut file = sound.clone();
            let part = &mut file[pick(random, &["steps", "steps", "steps", "steps", "inputs", "outputs"])];
            if one_in(3, random) {
                mutate(part, random)
            } else {
                nudge(part, random)
            }
            let Ok(program) = read(&file) else { continue };
            survivors.update(|count| count + 1);
            let on = |backend| {
                program.with_options(&Options::default().backend(backend).memory_limit(1 << 24)).unwrap()
            };
            let tuned = on(Backend::Cpu).trace(problem.borrowed()).map(|(outputs, _)| outputs);
            let plain = on(Backend::Reference).run(problem.borrowed());
            if let Ok(plan) = program.plan(&[]) {
                plan.to_svg();
            }
            // The reference sums a matrix product in another order.
            if tuned.is_ok() && plain.is_ok() && !file.to_string().to_lowercase().contains("matmul") {
                assert_same(tuned, plain, &file.to_string());
            }
        }
    });
    assert!(survivors.get() > 100, "{}", survivors.get());
}
