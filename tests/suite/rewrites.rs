//! Each rewrite fires where it should, and changes no result and no error.

use fastrand::Rng;
use strew::{Code, DType, LoweredProgram, Op, Options, Reduction, ScatterReduce, Tensor, ValueHandle};

use crate::scatters::{random_cut_in, random_order};
use crate::support::*;

#[track_caller]
fn assert_rewritten(problem: &Problem, rules: &[&str]) {
    let plan = problem.graph.compile(&Options::default()).unwrap().plan(&[]).unwrap();
    for rule in rules {
        assert!(plan.rewrites.iter().any(|rewrite| rewrite.rule == *rule), "{rule} did not fire:\n{plan}");
    }
    problem.assert_same_or_fails(&Options::default(), &reference(), Code::IndexOutOfRange);
}

/// Now and then one is out of range.
fn risky_indices(random: &mut Rng, shape: &[usize], size: usize) -> Tensor<'static> {
    let beyond = usize::from(random.u8(..5) == 0);
    indices(random, DType::I64, shape, -(size as i64), size + beyond)
}

fn expand(sketch: &mut Sketch, value: ValueHandle, shape: &[i64]) -> ValueHandle {
    let shape = sketch.constant(integers(shape));
    sketch.node("Expand", &[value, shape])
}

fn scatter_elements(reduction: &str) -> Op {
    Op::new("ScatterElements").with("reduction", reduction)
}

#[test]
fn an_exported_row_sum_becomes_one_scatter() {
    for_seeds(30, |random| {
        let mut sketch = Sketch::default();
        let updates = sketch.input(awkward(random, DType::F32, &[30, 8]));
        let index = sketch.input(risky_indices(random, &[30, 1], 20));
        let index = expand(&mut sketch, index, &[30, 8]);
        let shape = sketch.constant(integers(&[20, 8]));
        let zeros = sketch.node("ConstantOfShape", &[shape]);
        let starts = sketch.constant(integers(&[0, 0]));
        let ends = sketch.node("Shape", &[index]);
        let sliced = sketch.node("Slice", &[updates, starts, ends]);
        let output = sketch.node(scatter_elements("add"), &[zeros, index, sliced]);
        let problem = sketch.finish(&[output]);
        assert_rewritten(
            &problem,
            &["expand-to-vector-index", "constant-fill", "slice-changes-nothing", "shape-folding"],
        );
        assert_eq!(problem.step_kinds(&Options::default()), ["scatter"]);
    });
}

#[test]
fn a_reset_and_a_reduction_merge_even_with_infinities_and_nan() {
    for_seeds(200, |random| {
        let idioms = [
            ("min", f32::MIN, "max"),
            ("max", f32::MAX, "min"),
            ("none", 0.0, "add"),
            ("none", 1.0, "mul"),
            ("none", 0.5, "max"),
        ];
        let (first, value, second) = pick(random, &idioms);
        let mut sketch = Sketch::default();
        let data = sketch.input(awkward(random, DType::F32, &[20, 4]));
        let index = sketch.input(risky_indices(random, &[25, 4], 20));
        let updates = sketch.input(awkward(random, DType::F32, &[25, 4]));
        let value = sketch.constant(Tensor::scalar(value));
        let constants = expand(&mut sketch, value, &[25, 4]);
        let reset = sketch.node(scatter_elements(first), &[data, index, constants]);
        let output = sketch.node(scatter_elements(second), &[reset, index, updates]);
        let problem = sketch.finish(&[output]);
        assert_rewritten(&problem, &["reset-then-reduce"]);
        let order = random_order(random);
        problem.assert_same_or_fails(
            &random_cut_in(order, random),
            &reference().order(order),
            Code::IndexOutOfRange,
        );
        assert_eq!(problem.step_kinds(&Options::default()), ["scatter"]);
    });
}

#[test]
fn updates_that_are_the_same_in_every_column_are_scattered_once() {
    for_seeds(100, |random| {
        let axis = random.usize(..3);
        let mut shape = [3, 4, 5];
        shape[axis] = 30;
        let mut short = shape.map(|size| if random.bool() { 1 } else { size });
        short[(axis + 1) % 3] = 1;
        let mut sketch = Sketch::default();
        let source = sketch.input(awkward(random, DType::F32, &short));
        let updates = expand(&mut sketch, source, &shape.map(|size| size as i64));
        let beyond = usize::from(one_in(5, random));
        let index = sketch.input(indices(random, DType::I64, &[30], 0, 20 + beyond));
        let op = ScatterReduce::new(pick(random, Reduction::ALL)).axis(axis as i64).axis_size(20);
        let output = sketch.node(op, &[updates, index]);
        assert_rewritten(&sketch.finish(&[output]), &["uniform-columns"]);
    });
}

#[test]
fn a_reduction_computes_its_input_in_pieces_with_the_bits_of_a_stored_one() {
    for_seeds(40, |random| {
        let heads = pick(random, &[1, 3, 4]);
        let len = pick(random, &[1, 5, 16, 48, 100, 9000]);
        let edges = if len > 100 { 3 } else { 150 };
        let mut sketch = Sketch::default();
        let table = sketch.input(smooth(random, &[7, heads, len]));
        let table =
            sketch.node(Op::new("Cast").with("to", pick(random, &[DType::F32, DType::F64])), &[table]);
        let rows = [(); 2].map(|()| {
            let index = sketch.input(indices(random, DType::I64, &[edges], 0, 7));
            sketch.node("Gather", &[table, index])
        });
        let is_gathered = random.bool();
        let product = sketch.node("Mul", &if is_gathered { rows } else { [table; 2] });
        let axes = sketch.constant(integers(&[0, 1, 2][random.usize(..3)..]));
        let output = sketch.node(pick(random, &["ReduceSum", "ReduceMax", "ReduceProd"]), &[product, axes]);
        let problem = sketch.finish(&[output]);
        problem.assert_same_or_fails(&Options::default().threads(2), &reference(), Code::IndexOutOfRange);
    });
}

#[test]
fn two_wide_rows_are_combined_where_they_lie_with_the_bits_of_stored_ones() {
    for_seeds(150, |random| {
        let dtype = pick(random, &[DType::F32, DType::F64]);
        let width = pick(random, &[8, 16, 23, 64, 301]);
        let edges = pick(random, &[1, 70, 500]);
        let mut sketch = Sketch::default();
        let mut operand = |random: &mut Rng| {
            let skips = one_in(4, random);
            let table = sketch.input(awkward(random, dtype, &[9, width]));
            let index = sketch.input(indices(random, DType::I64, &[edges], 0, 9 + usize::from(skips)));
            let gather = Op::new("IndexedGather").with("axis", 0).with("out_of_range", "skip");
            match random.u8(..6) {
                0 => sketch.input(awkward(random, dtype, &[edges, width])),
                1 => sketch.input(awkward(random, dtype, &[width])),
                _ => sketch.node(gather, &[table, index]),
            }
        };
        let left = operand(random);
        let right = if one_in(5, random) { left } else { operand(random) };
        let combined = sketch.node(pick(random, &["Add", "Sub", "Mul"]), &[left, right]);
        let combined = expand(&mut sketch, combined, &[edges as i64, width as i64]);
        let output = match random.u8(..3) {
            0 => combined,
            1 => {
                let axes = sketch.constant(integers(&[1]));
                sketch.node("ReduceSum", &[combined, axes])
            }
            _ => {
                let targets = sketch.input(indices(random, DType::I64, &[edges], 0, 20));
                sketch.node(ScatterReduce::new(Reduction::Sum).axis(0).axis_size(20), &[combined, targets])
            }
        };
        let order = random_order(random);
        sketch
            .finish(&[output])
            .assert_same(&random_cut_in(order, random).optimize(true), &reference().order(order));
    });
}

#[test]
fn a_gather_on_any_axis_fuses_into_what_reads_it() {
    for_seeds(150, |random| {
        let axis = random.usize(..3);
        let edges = pick(random, &[1, 9, 300]);
        let mut shape = [pick(random, &[1, 3]), 2, pick(random, &[1, 4]), 8];
        shape[axis] = 6;
        let mut sketch = Sketch::default();
        let table = sketch.input(smooth(random, &shape));
        let source = sketch.input(risky_indices(random, &[edges], 6));
        let gathered = sketch.node(Op::new("Gather").with("axis", axis), &[table, source]);
        shape[axis] = edges;
        let weights = shape.map(|size| if random.bool() { 1 } else { size });
        let weights = sketch.input(smooth(random, &weights));
        let messages = sketch.node("Mul", &[gathered, weights]);
        let along = random.usize(..4);
        let output = if random.bool() {
            let target = sketch.input(indices(random, DType::I64, &[shape[along]], 0, 5));
            sketch
                .node(ScatterReduce::new(Reduction::Sum).axis(along as i64).axis_size(5), &[messages, target])
        } else {
            let axes = sketch.constant(integers(&[0, 1, 2, 3][along..]));
            sketch.node("ReduceSum", &[messages, axes])
        };
        let problem = sketch.finish(&[output]);
        assert!(!problem.step_kinds(&Options::default()).iter().any(|kind| kind == "gather"));
        let order = random_order(random);
        problem.assert_same_or_fails(
            &random_cut_in(order, random),
            &reference().order(order),
            Code::IndexOutOfRange,
        );

        let program = problem.graph.compile(&Options::default()).unwrap();
        let written = program.lower(&[]).unwrap().to_json();
        if let Ok(expected) = problem.run(&reference()) {
            let reread = LoweredProgram::from_json(&written).unwrap();
            assert_same(reread.run(problem.borrowed()), Ok(expected), &written);
        }
    });
}

/// As exporters spell `canvas[rows, columns] = patch`.
fn assignment(random: &mut Rng, rows: &[i64], columns: &[i64]) -> Problem {
    let grid = [rows.len(), columns.len()];
    let mut sketch = Sketch::default();
    let canvas = sketch.input(awkward(random, DType::F32, &[40, 40, 3]));
    let patch = sketch.input(awkward(random, DType::F32, &[grid[0], grid[1], 3]));
    let last = sketch.constant(integers(&[-1]));
    let rows = sketch.constant(integers(rows));
    let rows = sketch.node("Unsqueeze", &[rows, last]);
    let columns = sketch.constant(integers(columns));
    let members = [rows, columns].map(|coordinates| {
        let expanded = expand(&mut sketch, coordinates, &grid.map(|size| size as i64));
        sketch.node("Unsqueeze", &[expanded, last])
    });
    let tuples = sketch.node(Op::new("Concat").with("axis", -1), &members);
    let output = sketch.node("ScatterND", &[canvas, tuples, patch]);
    sketch.finish(&[output])
}

#[test]
fn only_an_even_grid_within_the_table_becomes_a_slice() {
    for_seeds(60, |random| {
        let mut progression = || {
            let start = random.i64(0..5);
            let step = random.i64(1..4);
            // A grid of up to 64 coordinates is folded into a constant instead.
            (0..random.i64(9..13)).map(|at| start + at * step).collect::<Vec<i64>>()
        };
        let rows = progression();
        let mut columns = progression();
        assert_rewritten(&assignment(random, &rows, &columns), &["grid-to-slice"]);

        match random.u8(..4) {
            0 => columns.reverse(),
            1 => columns[2] = columns[1],
            2 => columns.iter_mut().for_each(|column| *column -= 5),
            _ => columns.iter_mut().for_each(|column| *column += 32),
        }
        let uneven = assignment(random, &rows, &columns);
        assert!(uneven.step_kinds(&Options::default()).iter().any(|kind| kind == "scatter"));
        assert_rewritten(&uneven, &[]);
    });
}

#[test]
fn transposes_around_scatter_nd_go() {
    for_seeds(30, |random| {
        let mut sketch = Sketch::default();
        let cache = sketch.input(awkward(random, DType::F32, &[2, 3, 9, 4]));
        let index = sketch.input(risky_indices(random, &[5, 1], 9));
        let updates = sketch.input(awkward(random, DType::F32, &[5, 2, 3, 4]));
        let moved = sketch.node(Op::new("Transpose").with("perm", [2, 0, 1, 3]), &[cache]);
        let written = sketch.node(
            Op::new("ScatterND").with("reduction", pick(random, &["none", "add"])),
            &[moved, index, updates],
        );
        let output = sketch.node(Op::new("Transpose").with("perm", [1, 2, 0, 3]), &[written]);
        assert_rewritten(&sketch.finish(&[output]), &["transposes-around-scatter"]);
    });
}

#[test]
fn sizes_and_axes_from_data_are_checked_even_where_they_cannot_change_the_shape() {
    for (op, shape, good, bad) in [
        ("Expand", [3, 3], 1, 5),
        ("Expand", [3, 3], 3, -2),
        ("ReduceSum", [1, 1], 1, 2),
        ("Squeeze", [1, 1], 0, 7),
    ] {
        let problem = |number: i64| {
            Problem::of(Op::new(op), [smooth(&mut Rng::with_seed(0), &shape), vec![number].into()])
        };
        for options in [Options::default(), reference()] {
            assert!(problem(good).run(&options).is_ok(), "{op} with {good}");
            assert!(problem(bad).run(&options).is_err(), "{op} with {bad}");
        }
    }
}

#[test]
fn a_node_whose_shape_alone_is_needed_still_fails() {
    for_seeds(20, |random| {
        let mut sketch = Sketch::default();
        let data = sketch.input(smooth(random, &[3]));
        let index = sketch.input(risky_indices(random, &[9], 3));
        let gathered = sketch.node("Gather", &[data, index]);
        let again = sketch.node("Gather", &[data, index]);
        let _dead = sketch.node("Neg", &[data]);
        let shape = sketch.node("Shape", &[gathered]);
        let other = sketch.node("Size", &[again]);
        let two = sketch.constant(Tensor::scalar(2f32));
        let root = sketch.node("Sqrt", &[two]);
        assert_rewritten(
            &sketch.finish(&[shape, other, root]),
            &["shape-folding", "common-subexpression", "dead-code", "constant-folding"],
        );
    });
}

fn message_passing(
    random: &mut Rng,
    edges: usize,
    row: &[usize],
    dtype: DType,
    reduction: Reduction,
) -> Problem {
    let mut sketch = Sketch::default();
    let nodes = edges / 10 + 1;
    let x = sketch.input(awkward(random, dtype, &[&[nodes], row].concat()));
    let sources = sketch.input(indices(random, DType::I64, &[edges], 0, nodes));
    let targets = sketch.input(indices(random, DType::I64, &[edges], 0, nodes));
    let mut messages = sketch.node("Gather", &[x, sources]);
    if random.u8(..3) == 0 {
        let own = sketch.node("Gather", &[x, targets]);
        let difference = sketch.node("Sub", &[messages, own]);
        messages = sketch.node("Relu", &[difference]);
    }
    if random.u8(..4) > 0 {
        let weights = sketch.input(awkward(random, dtype, &[&[edges], &row[..row.len() - 1], &[1]].concat()));
        let factors = pick(random, &[[weights, messages], [messages, weights]]);
        messages = sketch.node("Mul", &factors);
    }
    let output = sketch.node(ScatterReduce::new(reduction).axis(0).axis_size(nodes), &[messages, targets]);
    sketch.finish(&[output])
}

#[test]
fn fused_message_passing_equals_the_unfused_graph() {
    for_seeds(40, |random| {
        let (edges, row) = pick(
            random,
            &[
                (0, &[8][..]),
                (50, &[1]),
                (50, &[3]),
                (3000, &[16]),
                (1500, &[70]),
                (2000, &[4, 16]),
                (300, &[3, 2]),
                (900, &[2, 8]),
                (400, &[2, 5]),
                (5, &[5000]),
            ],
        );
        let dtype = pick(random, &[DType::F32, DType::F32, DType::F64, DType::F16]);
        let reduction = pick(random, &[Reduction::Sum, Reduction::Sum, Reduction::Mean, Reduction::Max]);
        let problem = message_passing(random, edges, row, dtype, reduction);
        let order = random_order(random);
        let unfused = Options::default().order(order).optimize(false);
        problem.gradient(random).assert_same(&random_cut_in(order, random).optimize(true), &unfused);
        problem.assert_same(&random_cut_in(order, random).optimize(true), &reference().order(order));
    });
}

#[test]
fn message_passing_stores_no_edges_by_features_tensor_forward_or_backward() {
    for_seeds(30, |random| {
        let reduction = pick(random, &[Reduction::Sum, Reduction::Mean, Reduction::Max]);
        let problem = message_passing(random, 1000, &[32], DType::F32, reduction).gradient(random);
        let plan = problem.graph.compile(&Options::default()).unwrap().plan(&[]).unwrap();
        assert!(plan.steps.iter().all(|step| step.output_bytes < 1000 * 32), "{plan}");
    });
}

#[cfg(feature = "onnx")]
#[test]
fn the_benchmark_models_keep_no_expanded_index() {
    for model in ["gcn", "sage", "gat"] {
        let graph = strew::Graph::load(format!("benches/models/{model}.onnx")).unwrap();
        let plan =
            graph.compile(&Options::default()).unwrap().plan(&[("nodes", 100), ("edges", 1000)]).unwrap();
        assert!(
            plan.steps.iter().all(|step| step.indices.unwrap_or(0) <= 1100 && step.output_bytes < 1000 * 64),
            "{plan}"
        );
        assert!(
            plan.steps.iter().all(|step| step.kind != "unplanned")
                && plan.steps.iter().any(|step| step.kind == "scatter"),
            "{plan}"
        );
    }
}
