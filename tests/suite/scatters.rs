//! The tuned executor gives the bits of the reference, whatever the shapes, cuts and threads.

use fastrand::Rng;
use strew::{Code, DType, Op, Options, Order, Reduction, ScatterReduce, Target, Tensor};

use crate::support::*;

/// What a random scatter is made of.
pub struct Recipe<'a> {
    pub dtypes: &'a [DType],
    /// About how many elements the updates have.
    pub elements: usize,
    pub values: fn(&mut Rng, DType, &[usize]) -> Tensor<'static>,
}

/// An op with the attributes that every scatter has.
struct Basis {
    op: Op,
    dtype: DType,
    reduction: Reduction,
    skips: bool,
}

/// The updates and the table differ along the axis alone.
struct Shapes {
    updates: Vec<usize>,
    table: Vec<usize>,
    axis: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum IndexStyle {
    Full,
    Partial,
    Grouped,
    Vector,
}

impl Recipe<'_> {
    fn basis(&self, random: &mut Rng, name: &str) -> Basis {
        let dtype = pick(random, self.dtypes);
        let mut reductions = Reduction::ALL.to_vec();
        reductions.retain(|reduction| match reduction {
            Reduction::Div => dtype.is_float(),
            Reduction::Sub | Reduction::Mean | Reduction::AddMean => dtype != DType::Bool,
            _ => true,
        });
        let reduction = pick(random, &reductions);
        let skips = one_in(4, random);
        let op = Op::new(name)
            .with("reduction", reduction)
            .with("include_initial", !one_in(3, random))
            .with("out_of_range", if skips { "skip" } else { "error" })
            .with("ties", pick(random, &["all", "split", "first"]));
        Basis { op, dtype, reduction, skips }
    }

    fn shapes(&self, random: &mut Rng) -> Shapes {
        let is_tiny = self.elements < 100;
        let group_counts: &[usize] = if is_tiny { &[1, 1, 2, 3] } else { &[1, 2, 3, 16] };
        let widths: &[usize] =
            if is_tiny { &[1, 2, 3] } else { &[1, 1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 39, 64, 300, 1100] };
        let axis = pick(random, &[0, 0, 1, 2]);
        let mut outer: Vec<usize> = (0..axis).map(|_| pick(random, group_counts)).collect();
        let mut inner = match pick(random, &[0, 1, 1, 1, 2]) {
            0 => vec![],
            1 => vec![pick(random, widths)],
            _ => vec![pick(random, widths), pick(random, &[1, 2])],
        };
        let per_update: usize = outer.iter().chain(&inner).product();
        let mut count = self.elements / per_update + random.usize(..3);
        if count > 100 && !outer.is_empty() && one_in(3, random) {
            // Many small groups.
            let few = pick(random, &[1, 3, 20, 90]);
            outer[0] *= count / few;
            count = few;
        }
        let slots = pick(random, &[1, 5, count / 9 + 1, count + 1, 3 * count + 1]);
        if one_in(40, random) && !inner.is_empty() {
            inner[0] = 0;
        }
        let along_axis = |size: usize| [&outer[..], &[size], &inner].concat();
        Shapes { updates: along_axis(count), table: along_axis(slots), axis }
    }

    pub fn scatter_reduce(&self, random: &mut Rng) -> Problem {
        use IndexStyle::{Full, Grouped, Partial, Vector};
        let Basis { mut op, dtype, reduction, skips } = self.basis(random, "ScatterReduce");
        let Shapes { updates, mut table, axis } = self.shapes(random);
        let style = pick(random, &[Full, Full, Partial, Grouped, Vector, Vector]);
        let mut index_shape = match style {
            Full => updates.clone(),
            Partial => updates.iter().map(|&size| pick(random, &[size, 1])).collect(),
            Grouped if axis > 0 && updates[0] > 1 => {
                op = op.with("group_size", updates[0]);
                vec![updates[0], updates[axis]]
            }
            Grouped | Vector => vec![updates[axis]],
        };
        if index_shape == updates && style != Grouped && one_in(4, random) {
            op = op.with("enable_index_broadcast", false);
            for size in &mut index_shape {
                if *size > 1 && random.bool() {
                    *size -= 1;
                }
            }
        }
        let mut sketch = Sketch::default();
        let index_dtype = pick(random, &INDEX_DTYPES);
        let beyond = usize::from(skips);
        let index = indices(random, index_dtype, &index_shape, -(beyond as i64), table[axis] + beyond);
        // Constant indices are bucketed where others are scanned.
        let index = if one_in(4, random) { sketch.constant(index) } else { sketch.input(index) };
        let mut inputs = vec![sketch.input((self.values)(random, dtype, &updates)), index];
        op = op.with("axis", axis).with("axis_size", table[axis]);
        if one_in(4, random) {
            op = op.with("init", 1);
        } else if one_in(3, random) {
            // Initial values may be larger than what the updates reach.
            *table.last_mut().unwrap() += usize::from(one_in(4, random));
            inputs.push(sketch.input((self.values)(random, dtype, &table)));
        }
        let has_winners = matches!(reduction, Reduction::Max | Reduction::Min | Reduction::None);
        if has_winners && random.bool() {
            let outputs: [_; 2] = sketch.nodes(op, &inputs);
            return sketch.finish(&outputs);
        }
        let output = sketch.node(op, &inputs);
        sketch.finish(&[output])
    }

    pub fn onnx_family(&self, random: &mut Rng) -> Problem {
        let kinds = [
            Self::scatter_elements,
            Self::scatter_nd,
            Self::scatter_nd,
            Self::gather,
            Self::gather_elements,
            Self::gather_nd,
            Self::tensor_scatter,
        ];
        pick(random, &kinds)(self, random)
    }

    fn scatter_elements(&self, random: &mut Rng) -> Problem {
        let Basis { op, dtype, skips, .. } = self.basis(random, "ScatterElements");
        let Shapes { updates, table, axis } = self.shapes(random);
        let index = wrapping_indices(random, &updates, table[axis], skips);
        let table = (self.values)(random, dtype, &table);
        let updates = (self.values)(random, dtype, &updates);
        Problem::of(op.with("axis", axis), [table, index, updates])
    }

    fn scatter_nd(&self, random: &mut Rng) -> Problem {
        let Basis { op, dtype, skips, .. } = self.basis(random, "ScatterND");
        let Shapes { updates, axis, .. } = self.shapes(random);
        let (leading, row) = updates.split_at(axis + 1);
        let count = leading.iter().product();
        let size = pick(random, &[1, 3, 11]);
        let index = wrapping_indices(random, &[count, leading.len()], size, skips);
        let table = (self.values)(random, dtype, &[&vec![size; leading.len()], row].concat());
        let updates = (self.values)(random, dtype, &[&[count], row].concat());
        Problem::of(op, [table, index, updates])
    }

    fn gather(&self, random: &mut Rng) -> Problem {
        let shapes = self.shapes(random);
        let index_shape = [shapes.updates[shapes.axis] / 2, 2];
        self.gather_with(random, Op::new("Gather").with("axis", shapes.axis), &shapes, &index_shape)
    }

    fn gather_elements(&self, random: &mut Rng) -> Problem {
        let shapes = self.shapes(random);
        self.gather_with(
            random,
            Op::new("GatherElements").with("axis", shapes.axis),
            &shapes,
            &shapes.updates,
        )
    }

    fn gather_nd(&self, random: &mut Rng) -> Problem {
        let shapes = self.shapes(random);
        let index_shape = [&shapes.updates[..=shapes.axis], &[1]].concat();
        self.gather_with(random, Op::new("GatherND").with("batch_dims", shapes.axis), &shapes, &index_shape)
    }

    fn gather_with(&self, random: &mut Rng, op: Op, shapes: &Shapes, index_shape: &[usize]) -> Problem {
        let dtype = pick(random, self.dtypes);
        let table = (self.values)(random, dtype, &shapes.table);
        let index = wrapping_indices(random, index_shape, shapes.table[shapes.axis], false);
        Problem::of(op, [table, index])
    }

    fn tensor_scatter(&self, random: &mut Rng) -> Problem {
        const BATCH: usize = 2;
        let dtype = pick(random, self.dtypes);
        let Shapes { mut updates, table, axis } = self.shapes(random);
        let slots = table[axis];
        updates[axis] = updates[axis].min(slots);
        let is_circular = random.bool();
        let mode = if is_circular { "circular" } else { "linear" };
        let start_bound = if is_circular { 3 * slots } else { slots - updates[axis] + 1 };
        let starts = indices(random, DType::I64, &[BATCH], 0, start_bound);
        let table = (self.values)(random, dtype, &[&[BATCH], &table[..]].concat());
        let updates = (self.values)(random, dtype, &[&[BATCH], &updates[..]].concat());
        let op = Op::new("TensorScatter").with("axis", axis + 1).with("mode", mode);
        Problem::of(op, [table, updates, starts])
    }

    pub fn any(&self, random: &mut Rng) -> Problem {
        if random.bool() { self.scatter_reduce(random) } else { self.onnx_family(random) }
    }
}

/// As ONNX has them, where a negative one counts from the end.
fn wrapping_indices(random: &mut Rng, shape: &[usize], size: usize, goes_beyond: bool) -> Tensor<'static> {
    let dtype = pick(random, &INDEX_DTYPES);
    indices(random, dtype, shape, -(size as i64), size + usize::from(goes_beyond))
}

/// One of the orders whose bits no cut changes.
pub fn random_order(random: &mut Rng) -> Order {
    pick(random, &[Order::Accurate, Order::Exact])
}

pub fn random_cut(random: &mut Rng) -> Options {
    random_cut_in(random_order(random), random)
}

pub fn random_cut_in(order: Order, random: &mut Rng) -> Options {
    let threads = pick(random, &[1, 2, 3, 8]);
    let options = Options::default().order(order).threads(threads).optimize(!one_in(4, random));
    match random.u8(..4) {
        0 => options.tiles(pick(random, &[1, 2, 4, 7, 12, 64, 500])),
        1 | 2 if order == Order::Exact => {
            options.target(Target::ipu_mk2()).tiles(pick(random, &[24, 100, 1472]))
        }
        _ => options,
    }
}

#[test]
fn small_scatters_equal_the_reference() {
    for_seeds(1000, |random| {
        let recipe =
            Recipe { dtypes: DType::ALL, elements: pick(random, &[0, 20, 300, 3000]), values: awkward };
        let order = random_order(random);
        recipe.any(random).assert_same(&random_cut_in(order, random), &reference().order(order));
    });
}

/// Large enough for the host planner to use threads, samples and several chunks of buckets.
#[test]
fn large_scatters_equal_the_reference() {
    for_seeds(16, |random| {
        let recipe = Recipe {
            dtypes: &[DType::F32, DType::F32, DType::F64, DType::F16, DType::I32],
            elements: 400_000,
            values: awkward,
        };
        let options = Options::default().threads(pick(random, &[2, 3, 16]));
        recipe.any(random).assert_same(&options, &reference());
    });
}

#[test]
fn gradients_equal_the_reference() {
    for_seeds(250, |random| {
        let recipe = Recipe {
            dtypes: &[DType::F32, DType::F64, DType::F16, DType::BF16],
            elements: pick(random, &[0, 20, 2000]),
            values: awkward,
        };
        let order = random_order(random);
        recipe
            .any(random)
            .gradient(random)
            .assert_same(&random_cut_in(order, random), &reference().order(order));
    });
}

#[test]
fn the_tiled_order_equals_a_plain_simulation_of_the_plan() {
    let differing = std::cell::Cell::new(0);
    for_seeds(400, |random| {
        let problem =
            Recipe { dtypes: &[DType::F32, DType::F16, DType::I8], elements: 2000, values: awkward }
                .scatter_reduce(random);
        let target = pick(random, &[Target::host(), Target::ipu_mk1()]);
        let tiled = Options::default().order(Order::Tiled).target(target).tiles(pick(random, &[6, 40]));
        problem.assert_same(&tiled.clone().threads(3), &tiled.clone().backend(strew::Backend::Reference));
        if problem.run(&tiled).unwrap() != problem.run(&reference()).unwrap() {
            differing.update(|count| count + 1);
        }
    });
    assert!(differing.get() > 20, "splitting the updates should change the rounding");
}

#[test]
fn the_first_bad_index_is_reported_whatever_the_cut() {
    let mut index: Vec<i64> = (0..600_000).map(|at| at % 1000).collect();
    index[400_001] = 1 << 32;
    index[599_000] = -1;
    let problem = Problem::of(
        ScatterReduce::new(Reduction::Sum).axis(0).axis_size(1000),
        [tensor(DType::F32, &[600_000, 2], || 1.0), index.into()],
    );
    for_seeds(12, |random| {
        let words = ["node `v3`", "index 4294967296 at position [400001] is outside [0, 1000)"];
        assert_fails(problem.run(&random_cut(random)), Code::IndexOutOfRange, &words);
    });
}

#[test]
fn unique_indices_refuses_two_writers_of_one_slot() {
    let overwrite = |index: &[i64]| {
        Problem::of("ScatterElements", [integers(&[0, 0, 0]), integers(index), integers(&[1, 2, 3])])
    };
    let unique = Options::default().unique_indices(true);
    assert_fails(overwrite(&[2, 0, -1]).run(&unique), Code::DuplicateIndex, &["[0] and [2]", "slot 2"]);
    overwrite(&[2, 0, 1]).run(&unique).unwrap();
    overwrite(&[2, 0, -1]).run(&Options::default()).unwrap();
}

#[test]
fn an_owned_cache_is_updated_in_place_and_a_shared_one_is_left_alone() {
    for_seeds(200, |random| {
        let recipe = Recipe { dtypes: DType::ALL, elements: 3000, values: awkward };
        let problem = recipe.onnx_family(random);
        let owned =
            problem.inputs.iter().map(|(name, tensor)| (name, tensor.borrowed().into_owned().unwrap()));
        let order = random_order(random);
        assert_same(
            problem.graph.compile(&random_cut_in(order, random)).unwrap().run(owned),
            problem.run(&reference().order(order)),
            "",
        );
    });
    let problem = Problem::of(
        "TensorScatter",
        [tensor(DType::F32, &[1, 4096, 8], || 0.0), tensor(DType::F32, &[1, 1, 8], || 1.0), integers(&[7])],
    );
    let program = problem.graph.compile(&Options::default()).unwrap();
    let before = problem.inputs[0].1.borrowed().into_owned().unwrap();
    program.run(problem.inputs.clone()).unwrap();
    assert_eq!(problem.inputs[0].1, before);
    let address = problem.inputs[0].1.as_slice::<f32>().unwrap().as_ptr();
    assert_eq!(
        program.run(problem.inputs).unwrap().get("v4").unwrap().as_slice::<f32>().unwrap().as_ptr(),
        address
    );
}

#[test]
fn one_program_serves_many_threads_at_once() {
    let program = strew::Graph::load("examples/neighbours/graph.json")
        .unwrap()
        .compile(&Options::default().threads(2))
        .unwrap();
    let serve = |caller: usize| {
        for edges in (0..20).map(|round| 1 + (caller + round) % 12 * 20_000) {
            let inputs = [
                ("messages", tensor(DType::F32, &[edges, 2], || 1.0)),
                ("targets", vec![caller as i64 % 4; edges].into()),
            ];
            let outputs = program.run(inputs).unwrap();
            let expected: Vec<f32> =
                (0..8).map(|at| if at / 2 == caller % 4 { edges as f32 } else { 0.0 }).collect();
            assert_eq!(outputs.get("nodes").unwrap().as_slice::<f32>().unwrap(), expected);
        }
    };
    std::thread::scope(|scope| {
        for caller in 0..8 {
            scope.spawn(move || serve(caller));
        }
    });
}

#[test]
fn a_product_with_a_long_inner_dimension_is_right_on_any_number_of_threads() {
    for_seeds(4, |random| {
        let inner = random.usize(4096..20_000);
        let left = smooth(random, &[2, 3, inner]);
        let right = smooth(random, &[inner, 5]);
        let problem = Problem::of("MatMul", [left, right]);
        let one_thread = Options::default().threads(1);
        problem.assert_same(&Options::default().threads(3), &one_thread);
        assert_close(&problem.run(&one_thread).unwrap(), &problem.run(&reference()).unwrap(), 1e-9, "MatMul");
    });
}
