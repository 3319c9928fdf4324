//! Tile plans and their reports.

use std::ops::Range;

use strew::{
    Code, DType, Graph, GraphBuilder, Options, Order, Plan, PlannedStep, PlannedTile, Reduction,
    ScatterReduce, Target, Type,
};

use crate::conformance::schema;
use crate::scatters::Recipe;
use crate::support::*;

pub fn small_ipu(tiles: usize, tile_bytes: usize) -> Target {
    let file = tempfile::NamedTempFile::new().unwrap();
    let json = serde_json::json!({"name": "small", "tiles": tiles, "tile_bytes": tile_bytes});
    schema("target").validate(&json).unwrap();
    std::fs::write(file.path(), json.to_string()).unwrap();
    Target::load(file.path()).unwrap()
}

/// The tiles lie inside the step, do not overlap, and add up to it.
fn assert_covered_once(step: &PlannedStep) {
    let Some(extent) = step.extent else { return };
    let whole = [extent.groups, extent.slots, extent.columns, extent.updates];
    let mut volume = 0;
    for (position, tile) in step.tiles.iter().enumerate() {
        for (range, size) in ranges(tile).iter().zip(whole) {
            assert!(range.start <= range.end && range.end <= size);
        }
        assert!(step.tiles[..position].iter().all(|earlier| are_apart(earlier, tile)));
        volume += ranges(tile).iter().map(Range::len).product::<usize>();
    }
    assert_eq!(volume, whole.iter().product::<usize>());
}

fn ranges(tile: &PlannedTile) -> [Range<usize>; 4] {
    [tile.groups, tile.slots, tile.columns, tile.updates].map(|[start, end]| start..end)
}

fn are_apart(one: &PlannedTile, other: &PlannedTile) -> bool {
    let mut pairs = ranges(one).into_iter().zip(ranges(other));
    pairs.any(|(one, other)| one.end <= other.start || other.end <= one.start)
}

#[test]
fn plans_cover_their_steps_once_and_respect_both_memory_limits() {
    let plans = schema("plan");
    let planned = std::cell::Cell::new(0);
    for_seeds(100, |random| {
        let problem = Recipe { dtypes: &[DType::F32, DType::F16], elements: 3000, values: awkward }
            .any(random)
            .gradient(random);
        let tiles = random.usize(1..60);
        let tile_bytes = pick(random, &[2000, 20_000, 200_000]);
        let options = Options::default()
            .target(small_ipu(tiles, tile_bytes))
            .order(pick(random, &[Order::Exact, Order::Tiled]));
        let plan = match problem.graph.compile(&options).unwrap().plan(problem.borrowed()) {
            Ok(plan) => plan,
            refused => {
                return assert_fails(
                    refused,
                    Code::TileMemory,
                    &["node `", "bytes on a tile", &format!("small has {tile_bytes}"), "help:"],
                );
            }
        };
        let allowed = if plan.warnings.is_empty() { 0.6 } else { 1.0 } * tile_bytes as f64;
        for step in &plan.steps {
            assert_covered_once(step);
            assert!(step.tiles.len() <= tiles);
            assert!(step.worst_tile_bytes <= tile_bytes as u64);
            for tile in &step.tiles {
                assert!(tile.temporary_bytes as f64 <= allowed);
                assert!(tile.bytes <= tile_bytes as u64);
            }
        }
        plans.validate(&serde_json::from_str(&plan.to_json()).unwrap()).unwrap();
        problem.assert_same(&options.order(Order::Exact), &reference().order(Order::Exact));
        planned.update(|count| count + 1);
    });
    assert!(planned.get() > 50);
}

fn row_sum(name: &str, [updates, columns, slots]: [usize; 3], proportion: f64) -> Graph {
    let mut builder = GraphBuilder::new();
    let data = builder.input("data", Type::new(DType::F32, [updates, columns])).unwrap();
    let index = builder.input("index", Type::new(DType::I32, [updates])).unwrap();
    let op =
        ScatterReduce::new(Reduction::Sum).axis(0).axis_size(slots).available_memory_proportion(proportion);
    let output = builder.node(name, op, [data, index]).unwrap();
    builder.finish([output]).unwrap()
}

fn plan(graph: &Graph, options: &Options) -> Plan {
    graph.compile(options).unwrap().plan(&[]).unwrap()
}

#[test]
fn a_lower_proportion_takes_more_passes_and_gives_the_same_result() {
    for_seeds(20, |random| {
        let updates = random.usize(5000..20_000);
        let columns = random.usize(1..40);
        let slots = random.usize(1..3000);
        let shape = [updates, columns, slots];
        let exact = Options::default().order(Order::Exact);
        let options = exact.clone().target(Target::ipu_mk1());
        let inputs = [
            ("data", awkward(random, DType::F32, &[updates, columns])),
            ("index", indices(random, DType::I32, &[updates], 0, slots)),
        ];
        let run = |graph: &Graph, options: &Options| graph.compile(options).unwrap().run(inputs.clone());
        let graphs = [0.9, 0.1, 0.02, 0.001].map(|proportion| row_sum("sum", shape, proportion));
        let passes = graphs.each_ref().map(|graph| plan(graph, &options).steps[0].passes);
        assert!(passes.is_sorted_by(|more, less| more < less), "{passes:?}");
        for graph in &graphs {
            assert_same(run(graph, &options), run(graph, &exact), "");
        }
    });
}

#[test]
fn a_proportion_that_nothing_fits_warns_and_uses_all_memory() {
    let plan = plan(&row_sum("sum", [1000, 8, 100], 1e-6), &Options::default().target(Target::ipu_mk2()));
    assert!(
        plan.warnings[0].contains("available_memory_proportion") && plan.steps[0].passes == 1,
        "{:?}",
        plan.warnings
    );
}

#[test]
fn the_host_cuts_as_near_to_the_forced_count_as_the_shape_allows() {
    for (shape, asked, expected) in [([100, 64, 100], 7, 7), ([100, 64, 100], 64, 64), ([100, 32, 3], 64, 6)]
    {
        let plan = plan(&row_sum("sum", shape, 0.6), &Options::default().tiles(asked));
        assert_covered_once(&plan.steps[0]);
        assert_eq!(plan.steps[0].tiles.len(), expected);
    }
}

#[test]
fn the_host_balances_tiles_by_their_real_updates() {
    let mut random = fastrand::Rng::with_seed(0);
    let index = tensor(DType::I32, &[400_000], || (random.f64().powi(3) * 50_000.0).floor());
    let program = row_sum("sum", [400_000, 64, 50_000], 0.6).compile(&Options::default().threads(8)).unwrap();
    let plan = program.plan([("index", index)]).unwrap();
    let real: Vec<usize> = plan.steps[0].tiles.iter().filter_map(|tile| tile.real_updates).collect();
    assert_covered_once(&plan.steps[0]);
    assert!(
        real.iter().sum::<usize>() == 400_000 && real.iter().all(|&count| count < 400_000 / 8 * 5 / 4),
        "{real:?}"
    );
}

#[test]
fn reports_carry_the_caveat_and_keep_names_as_text() {
    let plan =
        plan(&row_sum("<script>&\u{1}", [1000, 8, 100], 0.6), &Options::default().target(Target::ipu_mk2()));
    let svg = plan.to_svg();
    assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script") && !svg.contains('\u{1}'));
    assert!(
        svg.contains("never measured")
            && plan.to_string().contains("never measured")
            && plan.to_string().lines().count() < 24
    );
}

#[test]
fn a_plan_needs_every_named_size() {
    let program =
        Graph::load("examples/neighbours/graph.json").unwrap().compile(&Options::default()).unwrap();
    assert_fails(program.plan(&[]), Code::Input, &["--dim edges="]);
    assert_fails(program.plan(&[("edge", 1)]), Code::Input, &["did you mean `edges`"]);
}

#[test]
fn skewed_indices_raise_the_cycles_of_the_text_and_leave_those_of_the_json() {
    let options = Options::default().target(Target::ipu_mk2()).order(Order::Exact);
    let program = row_sum("sum", [20_000, 64, 4096], 0.6).compile(&options).unwrap();
    let even = program.plan(&[]).unwrap();
    let skewed = program.plan([("index", vec![7i32; 20_000].into())]).unwrap();
    let step = &skewed.steps[0];
    assert_eq!(step.cycles, even.steps[0].cycles);
    // One worker folds every update, and the five others wait for it.
    let cycles = step.real_cycles.unwrap();
    assert_eq!(cycles.compute, 6 * (37 + 20_000 * 8));
    let text = skewed.to_string();
    assert!(
        text.contains(&format!("total: estimated cycles {} ", cycles.exchange + cycles.compute)),
        "{text}"
    );
    assert!(text.contains("4096 slots in 46 parts") && !text.contains("cpu"), "{text}");
}

#[test]
fn every_index_counts_for_the_tiles_that_own_its_slot() {
    for_seeds(60, |random| {
        let [groups, updates, columns, slots] = [3, 40, 20, 11];
        let is_per_element = random.bool();
        let shape = if is_per_element { vec![groups, updates, columns] } else { vec![updates] };
        let index = indices(random, DType::I64, &shape, 0, slots);
        let op = ScatterReduce::new(Reduction::Max).axis(1).axis_size(slots);
        let problem =
            Problem::of(op, [awkward(random, DType::F64, &[groups, updates, columns]), index.clone()]);
        let program = problem.graph.compile(&Options::default().tiles(random.usize(1..50))).unwrap();
        let plan = program.plan(problem.borrowed()).unwrap();
        let index = index.as_slice::<i64>().unwrap();
        for tile in &plan.steps[0].tiles {
            let range = |[start, end]: [usize; 2]| start..end;
            let mut seen = Vec::new();
            for group in range(tile.groups) {
                for update in range(tile.updates) {
                    if is_per_element {
                        seen.extend(&index[(group * updates + update) * columns..][range(tile.columns)]);
                    } else {
                        seen.push(index[update]);
                    }
                }
            }
            seen.retain(|&slot| range(tile.slots).contains(&(slot as usize)));
            assert_eq!(tile.real_updates, Some(seen.len()));
        }
    });
}

#[test]
fn the_picture_of_several_steps_begins_with_an_overview() {
    let options = Options::default().target(Target::ipu_mk1()).optimize(false);
    let graph = row_sum("sum", [100, 8, 10], 0.6);
    assert!(!plan(&graph, &options).to_svg().contains("Overview"));
    let plan = plan(&graph.grad(&[]).unwrap(), &options);
    let svg = plan.to_svg();
    assert!(svg.contains(&format!("Overview of {} steps", plan.steps.len())));
    for (number, step) in plan.steps.iter().enumerate() {
        assert!(svg.contains(&format!(">{number} {}: ", step.kind)));
    }
}
