//! StableHLO's scatter and gather, against its specification read element by element.

use fastrand::Rng;
use serde_json::json;
use strew::{Code, DType, Graph, Op, Options, Tensor, Type};

use crate::support::*;

/// Valid dimension numbers, with the shapes that they are for.
struct Drawn {
    operand: Vec<usize>,
    indices: Vec<usize>,
    windows: Vec<usize>,
    slice_sizes: Vec<usize>,
    window: Vec<usize>,
    collapsed: Vec<usize>,
    operand_batching: Vec<usize>,
    index_batching: Vec<usize>,
    start_map: Vec<usize>,
    index_vector: usize,
}

fn some_of(count: usize, mut all: Vec<usize>, random: &mut Rng) -> Vec<usize> {
    random.shuffle(&mut all);
    all.truncate(count);
    all
}

fn draw(random: &mut Rng) -> Drawn {
    let operand: Vec<usize> = (0..random.usize(..5)).map(|_| random.usize(1..5)).collect();
    let roles: Vec<u8> = operand.iter().map(|_| random.u8(..5)).collect();
    let with =
        |wanted: &[u8]| Vec::from_iter((0..operand.len()).filter(|&axis| wanted.contains(&roles[axis])));
    let (operand_batching, collapsed, windowed) = (with(&[0]), with(&[1, 2]), with(&[3, 4]));
    let size = |axis: usize| match roles[axis] {
        3 => operand[axis],
        4 => random.usize(0..=operand[axis]),
        _ => 1,
    };
    let slice_sizes: Vec<usize> = (0..operand.len()).map(size).collect();
    let start_map = some_of(random.usize(..5), with(&[1, 2, 3, 4]), random);

    let mut counts: Vec<usize> =
        (0..operand_batching.len() + random.usize(..3)).map(|_| random.usize(1..4)).collect();
    let batch_counts = some_of(operand_batching.len(), (0..counts.len()).collect(), random);
    batch_counts.iter().zip(&operand_batching).for_each(|(&count, &axis)| counts[count] = operand[axis]);
    let mut indices = counts.clone();
    let mut index_vector = counts.len();
    if start_map.len() != 1 || random.bool() {
        index_vector = random.usize(..=counts.len());
        indices.insert(index_vector, start_map.len());
    }
    let index_batching =
        batch_counts.iter().map(|&count| count + usize::from(count >= index_vector)).collect();
    let rank = counts.len() + windowed.len();
    let mut window = some_of(windowed.len(), (0..rank).collect(), random);
    window.sort_unstable();
    let (mut counts, mut sizes) = (counts.into_iter(), windowed.iter().map(|&axis| slice_sizes[axis]));
    let windows = (0..rank)
        .filter_map(|axis| if window.contains(&axis) { sizes.next() } else { counts.next() })
        .collect();
    Drawn {
        operand,
        indices,
        windows,
        slice_sizes,
        window,
        collapsed,
        operand_batching,
        index_batching,
        start_map,
        index_vector,
    }
}

fn flat(at: &[usize], shape: &[usize]) -> usize {
    at.iter().zip(shape).fold(0, |position, (at, size)| position * size + at)
}

impl Drawn {
    fn gather(&self) -> Op {
        Op::new("StableHloGather")
            .with("offset_dims", self.window.clone())
            .with("collapsed_slice_dims", self.collapsed.clone())
            .with("operand_batching_dims", self.operand_batching.clone())
            .with("start_indices_batching_dims", self.index_batching.clone())
            .with("start_index_map", self.start_map.clone())
            .with("index_vector_dim", self.index_vector)
            .with("slice_sizes", self.slice_sizes.clone())
    }

    fn scatter(&self) -> Op {
        Op::new("StableHloScatter")
            .with("update_window_dims", self.window.clone())
            .with("inserted_window_dims", self.collapsed.clone())
            .with("input_batching_dims", self.operand_batching.clone())
            .with("scatter_indices_batching_dims", self.index_batching.clone())
            .with("scatter_dims_to_operand_dims", self.start_map.clone())
            .with("index_vector_dim", self.index_vector)
    }

    /// For each element of the windows, its position in the operand. `edge` is `clamp`, or a rule of `drop`.
    fn places(&self, indices: &[f64], edge: &str) -> Vec<Option<usize>> {
        let place = |mut position: usize| {
            let mut at = vec![0; self.windows.len()];
            for (at, size) in at.iter_mut().zip(&self.windows).rev() {
                (*at, position) = (position % size, position / size);
            }
            let mut index_at: Vec<usize> =
                (0..at.len()).filter(|axis| !self.window.contains(axis)).map(|axis| at[axis]).collect();
            let has_vector_axis = self.index_vector < self.indices.len();
            index_at.insert(self.index_vector, 0);
            let mut offsets = self.window.iter().map(|&axis| at[axis]);
            let mut found = Vec::new();
            for (axis, &size) in self.operand.iter().enumerate() {
                if let Some(pair) = self.operand_batching.iter().position(|&own| own == axis) {
                    found.push(index_at[self.index_batching[pair]]);
                    continue;
                }
                let mut start = 0;
                if let Some(member) = self.start_map.iter().position(|&own| own == axis) {
                    index_at[self.index_vector] = if has_vector_axis { member } else { 0 };
                    start = indices[flat(&index_at, &self.indices)] as i64;
                }
                let clamped = start.clamp(0, (size - self.slice_sizes[axis]) as i64);
                match edge {
                    "clamp" => start = clamped,
                    "window" if start != clamped => return None,
                    _ => {}
                }
                let offset = if self.collapsed.contains(&axis) { 0 } else { offsets.next()? };
                found.push(usize::try_from(start + offset as i64).ok().filter(|&at| at < size)?);
            }
            Some(flat(&found, &self.operand))
        };
        (0..self.windows.iter().product()).map(place).collect()
    }
}

fn only_output(problem: &Problem, options: &Options) -> Vec<f64> {
    values(problem.run(options).unwrap().iter().next().unwrap().1)
}

#[test]
fn any_dimension_numbers_give_what_the_specification_says() {
    for_seeds(600, |random| {
        let drawn = draw(random);
        let options = pick(random, &[Options::default(), Options::default().optimize(false), reference()]);
        let operand = smooth(random, &drawn.operand);
        let indices =
            tensor(pick(random, &[DType::I64, DType::I8]), &drawn.indices, || random.i32(-2..6).into());
        let (table, starts) = (values(&operand), values(&indices));

        let gathered: Vec<f64> =
            drawn.places(&starts, "clamp").iter().map(|place| table[place.unwrap()]).collect();
        assert_eq!(
            only_output(&Problem::of(drawn.gather(), [operand.clone(), indices.clone()]), &options),
            gathered
        );

        let updates = smooth(random, &drawn.windows);
        let (rule, reduction) = (pick(random, &["element", "window"]), pick(random, &["sum", "none"]));
        let mut scattered = table.clone();
        for (place, update) in drawn.places(&starts, rule).into_iter().zip(values(&updates)) {
            place.into_iter().for_each(|place| {
                scattered[place] = update + if reduction == "sum" { scattered[place] } else { 0.0 }
            });
        }
        let op = drawn.scatter().with("drop", rule).with("reduction", reduction);
        assert_eq!(only_output(&Problem::of(op, [operand, indices, updates]), &options), scattered);
    });
}

#[test]
fn both_ops_have_gradients_of_the_first_and_second_order() {
    for_seeds(40, |random| {
        let drawn = draw(random);
        let indices = tensor(DType::I32, &drawn.indices, || random.i32(-1..4).into());
        let operand = smooth(random, &drawn.operand);
        let problem = match random.bool() {
            true => Problem::of(drawn.gather(), [operand, indices]),
            false => {
                let op = drawn.scatter().with("reduction", pick(random, &["sum", "mul", "max", "none"]));
                Problem::of(
                    op.with("drop", pick(random, &["element", "window"])),
                    [operand, indices, smooth(random, &drawn.windows)],
                )
            }
        };
        for problem in [problem.gradient(random), problem] {
            problem.graph.check_gradients(&problem.borrowed(), 1e-5).unwrap();
        }
    });
}

#[test]
fn an_index_beyond_i64_is_dropped_or_clamped() {
    let indices: Tensor = vec![u64::MAX].into();
    let table: Tensor = vec![1f64, 2.0, 3.0].into();
    let scatter =
        Op::new("StableHloScatter").with("update_window_dims", [0]).with("scatter_dims_to_operand_dims", [0]);
    let problem = Problem::of(scatter, [table.clone(), indices.clone(), vec![10f64, 20.0].into()]);
    assert_eq!(only_output(&problem, &Options::default()), [1.0, 2.0, 3.0]);
    let gather = Op::new("StableHloGather")
        .with("offset_dims", [0])
        .with("start_index_map", [0])
        .with("slice_sizes", [2]);
    assert_eq!(only_output(&Problem::of(gather, [table, indices]), &Options::default()), [2.0, 3.0]);
}

fn infer(op: &Op, inputs: &[&str]) -> strew::Result<strew::Inference> {
    op.infer(&inputs.iter().map(|text| text.parse().unwrap()).collect::<Vec<Type>>())
}

fn assert_breaks(found: strew::Result<strew::Inference>, number: u8) {
    let text = found.expect_err("it is refused").to_string();
    assert!(text.contains(&format!("(C{number})")), "C{number}: {text}");
}

#[test]
fn each_constraint_of_the_scatter_is_named_by_its_number() {
    let op = Op::new("StableHloScatter")
        .with("update_window_dims", [3, 4])
        .with("inserted_window_dims", [2, 3])
        .with("input_batching_dims", [0, 1])
        .with("scatter_indices_batching_dims", [1, 0])
        .with("scatter_dims_to_operand_dims", [3, 2])
        .with("index_vector_dim", 3);
    let sound = ["f32[B, 3, 4, 5, N, 2]", "i32[3, B, E, 2]", "f32[3, B, E, N, 2]"];
    assert!(infer(&op, &sound).unwrap().assumptions.is_empty());
    let attributes: [(u8, &str, &[i64]); 14] = [
        (2, "inserted_window_dims", &[2]),
        (7, "update_window_dims", &[4, 3]),
        (8, "update_window_dims", &[3, 5]),
        (9, "inserted_window_dims", &[1, 3]),
        (10, "inserted_window_dims", &[3, 2]),
        (11, "inserted_window_dims", &[-1, 2]),
        (12, "input_batching_dims", &[1, 0]),
        (13, "input_batching_dims", &[0, 6]),
        (14, "scatter_indices_batching_dims", &[1, 1]),
        (15, "scatter_indices_batching_dims", &[1, 4]),
        (16, "scatter_indices_batching_dims", &[1, 3]),
        (17, "scatter_indices_batching_dims", &[1]),
        (20, "scatter_dims_to_operand_dims", &[3, 0]),
        (21, "scatter_dims_to_operand_dims", &[3, 6]),
    ];
    for (number, name, axes) in attributes {
        assert_breaks(infer(&op.clone().with(name, axes.to_vec()), &sound), number);
    }
    assert_breaks(infer(&op.clone().with("index_vector_dim", 5), &sound), 22);
    let operands = [
        (4, 2, "f32[3, B, E, N + 1, 2]"),
        (4, 2, "f32[3, B, E + 1, N, 2]"),
        (6, 2, "f64[3, B, E, N, 2]"),
        (18, 1, "i32[3, B + 1, E, 2]"),
        (19, 1, "i32[3, B, E, 3]"),
    ];
    for (number, position, ty) in operands {
        let mut inputs = sound;
        inputs[position] = ty;
        assert_breaks(infer(&op, &inputs), number);
    }
}

#[test]
fn each_constraint_of_the_gather_is_named_by_its_number() {
    let op = Op::new("StableHloGather")
        .with("offset_dims", [3, 4])
        .with("collapsed_slice_dims", [2, 3])
        .with("operand_batching_dims", [0, 1])
        .with("start_indices_batching_dims", [1, 0])
        .with("start_index_map", [3, 2])
        .with("index_vector_dim", 3)
        .with("slice_sizes", [1, 1, 1, 1, 3, 2]);
    let sound = ["f32[2, 3, 4, 5, 6, 2]", "i32[3, 2, E, 2]"];
    assert_eq!(infer(&op, &sound).unwrap().outputs[0].to_string(), "f32[3, 2, E, 3, 2]");
    let attributes: [(u8, &str, &[i64]); 21] = [
        (1, "offset_dims", &[3]),
        (3, "start_index_map", &[3]),
        (4, "offset_dims", &[3, 3]),
        (5, "offset_dims", &[3, 5]),
        (6, "collapsed_slice_dims", &[1, 3]),
        (7, "collapsed_slice_dims", &[3, 2]),
        (8, "collapsed_slice_dims", &[2, 6]),
        (9, "slice_sizes", &[1, 1, 2, 1, 3, 2]),
        (10, "operand_batching_dims", &[1, 0]),
        (11, "operand_batching_dims", &[-1, 1]),
        (12, "slice_sizes", &[2, 1, 1, 1, 3, 2]),
        (13, "start_indices_batching_dims", &[1, 1]),
        (14, "start_indices_batching_dims", &[1, 4]),
        (15, "start_indices_batching_dims", &[3, 0]),
        (16, "start_indices_batching_dims", &[1]),
        (17, "start_indices_batching_dims", &[0, 1]),
        (18, "start_index_map", &[3, 3]),
        (19, "start_index_map", &[3, 6]),
        (20, "slice_sizes", &[1, 1, 1, 1, 3]),
        (21, "slice_sizes", &[1, 1, 1, 1, 7, 2]),
        (21, "slice_sizes", &[1, 1, 1, 1, -1, 2]),
    ];
    for (number, name, axes) in attributes {
        assert_breaks(infer(&op.clone().with(name, axes.to_vec()), &sound), number);
    }
    assert_breaks(infer(&op.with("index_vector_dim", -1), &sound), 2);
}

#[test]
fn whole_slices_get_no_coordinates_and_a_run_checks_what_names_leave_open() {
    let graph = json!({
        "inputs": {"x": "f32[B, N, D]", "i": "i32[B, E, 1]", "u": "f32[B, F, D]"},
        "nodes": [{"op": "StableHloScatter", "inputs": ["x", "i", "u"], "outputs": ["y"], "attributes": {
            "update_window_dims": [2], "inserted_window_dims": [1], "input_batching_dims": [0],
            "scatter_indices_batching_dims": [0], "scatter_dims_to_operand_dims": [1], "index_vector_dim": 2,
        }}],
        "outputs": ["y"],
    });
    let program = Graph::from_json(&graph.to_string()).unwrap().compile(&Options::default()).unwrap();
    let sizes = |updates| [("B", 4), ("N", 50), ("D", 64), ("E", 100), ("F", updates)];
    let steps = program.plan(&sizes(100)).unwrap().steps;
    assert_eq!((steps.len(), steps[0].indices), (1, Some(400)));
    assert_fails(program.plan(&sizes(99)), Code::Shape, &["(C4)"]);
}
