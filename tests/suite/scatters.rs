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

impl Recipe<'_> {
    fn common(&self, random: &mut Rng, name: &str) -> (Op, DType, Reduction, bool) {
        let dtype = pick(random, self.dtypes);
        let allowed = |reduction: &Reduction| match reduction {
            Reduction::Div => dtype.is_float(),
            Reduction::Sub | Reduction::Mean | Reduction::AddMean => dtype != DType::Bool,
            _ => true,
        };
        let reduction = pick(random, &Vec::from_iter(Reduction::ALL.iter().copied().filter(allowed)));
        let skips = random.u8(..4) == 0;
        let op = Op::new(name).with("reduction", reduction).with("include_initial", random.u8(..3) > 0);
        let op = op
            .with("out_of_range", if skips { "skip" } else { "error" })
            .with("ties", pick(random, &["all", "split", "first"]));
        (op, dtype, reduction, skips)
    }

    /// The shapes of the updates and of the table, and the axis.
    fn shapes(&self, random: &mut Rng) -> (Vec<usize>, Vec<usize>, usize) {
        let widths: &[usize] = if self.elements < 100 {
            &[1, 2, 3]
        } else {
            &[1, 1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 39, 64, 300, 1100]
        };
        let mut outer: Vec<usize> = (0..pick(random, &[0, 0, 1, 2]))
            .map(|_| pick(random, &[1, 2, 3, if self.elements < 100 { 1 } else { 16 }]))
            .collect();
        let inner: Vec<usize> = (0..pick(random, &[0, 1, 1, 1, 2]))
            .map(|at| pick(random, if at == 0 { widths } else { &[1, 2] }))
            .collect();
        let mut count = self.elements / outer.iter().chain(&inner).product::<usize>() + random.usize(..3);
        if count > 100 && !outer.is_empty() && random.u8(..3) == 0 {
            // Many small groups.
            let few = pick(random, &[1, 3, 20, 90]);
            (outer[0], count) = (outer[0] * (count / few), few);
        }
        let slots = pick(random, &[1, 5, count / 9 + 1, count + 1, 3 * count + 1]);
        let mut shapes = [count, slots].map(|size| [&outer[..], &[size], &inner].concat());
        if random.u8(..40) == 0 && !inner.is_empty() {
            shapes.iter_mut().for_each(|shape| shape[outer.len() + 1] = 0);
        }
        let [updates, table] = shapes;
        (updates, table, outer.len())
    }

    pub fn scatter_reduce(&self, random: &mut Rng) -> Problem {
        let (mut op, dtype, reduction, skips) = self.common(random, "ScatterReduce");
        let (data, mut table, axis) = self.shapes(random);
        let form = random.u8(..6);
        let mut index = match form {
            0 | 1 => data.clone(),
            2 => data.iter().map(|&size| pick(random, &[size, 1])).collect(),
            3 if axis > 0 && data[0] > 1 => {
                op = op.with("group_size", data[0]);
                vec![data[0], data[axis]]
            }
            _ => vec![data[axis]],
        };
        if index == data && form != 3 && random.u8(..4) == 0 {
            op = op.with("enable_index_broadcast", false);
            index.iter_mut().for_each(|size| *size -= usize::from(*size > 1 && random.bool()));
        }
        let mut sketch = Sketch::default();
        let index_dtype = pick(random, &INDEX_DTYPES);
        let index = indices(random, index_dtype, &index, -i64::from(skips), table[axis] + usize::from(skips));
        // Constant indices are bucketed where others are scanned.
        let index = if random.u8(..4) == 0 { sketch.constant(index) } else { sketch.input(index) };
        let mut inputs = vec![sketch.input((self.values)(random, dtype, &data)), index];
        op = op.with("axis", axis).with("axis_size", table[axis]);
        match random.u8(..4) {
            0 => op = op.with("init", 1),
            1 => {
                *table.last_mut().unwrap() += usize::from(random.u8(..4) == 0);
                inputs.push(sketch.input((self.values)(random, dtype, &table)));
            }
            _ => {}
        }
        if matches!(reduction, Reduction::Max | Reduction::Min | Reduction::None) && random.bool() {
            let outputs: [_; 2] = sketch.nodes(op, &inputs);
            return sketch.finish(&outputs);
        }
        let output = sketch.node(op, &inputs);
        sketch.finish(&[output])
    }

    pub fn onnx_family(&self, random: &mut Rng) -> Problem {
        let name = pick(
            random,
            &[
                "ScatterElements",
                "ScatterND",
                "ScatterND",
                "Gather",
                "GatherElements",
                "GatherND",
                "TensorScatter",
            ],
        );
        let (op, dtype, _, skips) = self.common(random, name);
        let (mut updates, mut table, axis) = self.shapes(random);
        let index_dtype = pick(random, &INDEX_DTYPES);
        let slots = table[axis];
        let index = |random: &mut Rng, shape: &[usize], size: usize| {
            indices(
                random,
                index_dtype,
                shape,
                -(size as i64),
                size + usize::from(skips && name.starts_with("Scatter")),
            )
        };
        let (op, index) = match name {
            "ScatterElements" => (op.with("axis", axis), index(random, &updates, slots)),
            "GatherElements" => (Op::new(name).with("axis", axis), index(random, &updates, slots)),
            "Gather" => (Op::new(name).with("axis", axis), index(random, &[updates[axis] / 2, 2], slots)),
            "GatherND" => (
                Op::new(name).with("batch_dims", axis),
                index(random, &[&updates[..=axis], &[1]].concat(), slots),
            ),
            "ScatterND" => {
                let count = updates[..=axis].iter().product::<usize>();
                let size = pick(random, &[1, 3, 11]);
                table.splice(..=axis, vec![size; axis + 1]);
                updates.splice(..=axis, [count]);
                (op, index(random, &[count, axis + 1], size))
            }
            _ => {
                let circular = random.bool();
                let op = Op::new(name)
                    .with("axis", axis + 1)
                    .with("mode", if circular { "circular" } else { "linear" });
                updates[axis] = updates[axis].min(slots);
                let starts = indices(
                    random,
                    DType::I64,
                    &[2],
                    0,
                    if circular { 3 * slots } else { slots - updates[axis] + 1 },
                );
                let [table, updates] =
                    [table, updates].map(|shape| (self.values)(random, dtype, &[&[2], &shape[..]].concat()));
                return Problem::of(op, [table, updates, starts]);
            }
        };
        let updates = name.starts_with("Scatter").then(|| (self.values)(random, dtype, &updates));
        Problem::of(op, [(self.values)(random, dtype, &table), index].into_iter().chain(updates))
    }

    pub fn any(&self, random: &mut Rng) -> Problem {
        if random.bool() { self.scatter_reduce(random) } else { self.onnx_family(random) }
    }
}

pub fn random_cut(random: &mut Rng) -> Options {
    let options = Options::default().threads(pick(random, &[1, 2, 3, 8])).optimize(random.u8(..4) > 0);
    match random.u8(..4) {
        0 => options.tiles(pick(random, &[1, 2, 4, 7, 12, 64, 500])),
        1 => options.target(Target::ipu_mk2()).tiles(pick(random, &[24, 100, 1472])),
        _ => options,
    }
}

#[test]
fn small_scatters_equal_the_reference() {
    for_seeds(2500, |random| {
        let recipe =
            Recipe { dtypes: DType::ALL, elements: pick(random, &[0, 20, 300, 3000]), values: awkward };
        recipe.any(random).assert_same(&random_cut(random), &reference());
    });
}

/// Large enough for the host planner to use threads, samples and several chunks of buckets.
#[test]
fn large_scatters_equal_the_reference() {
    for_seeds(100, |random| {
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
    for_seeds(800, |random| {
        let recipe = Recipe {
            dtypes: &[DType::F32, DType::F64, DType::F16, DType::BF16],
            elements: pick(random, &[0, 20, 2000]),
            values: awkward,
        };
        recipe.any(random).gradient(random).assert_same(&random_cut(random), &reference());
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
        differing.set(
            differing.get() + usize::from(problem.run(&tiled).unwrap() != problem.run(&reference()).unwrap()),
        );
    });
    assert!(differing.get() > 20, "splitting the updates should change the rounding");
}

#[test]
fn the_first_bad_index_is_reported_whatever_the_cut() {
    let mut index: Vec<i64> = (0..600_000).map(|at| at % 1000).collect();
    (index[400_001], index[599_000]) = (1 << 32, -1);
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
    assert!(
        overwrite(&[2, 0, 1]).run(&unique).is_ok() && overwrite(&[2, 0, -1]).run(&Options::default()).is_ok()
    );
}

#[test]
fn an_owned_cache_is_updated_in_place_and_a_shared_one_is_left_alone() {
    for_seeds(200, |random| {
        let recipe = Recipe { dtypes: DType::ALL, elements: 3000, values: awkward };
        let problem = recipe.onnx_family(random);
        let owned =
            problem.inputs.iter().map(|(name, tensor)| (name, tensor.borrowed().into_owned().unwrap()));
        assert_same(
            problem.graph.compile(&random_cut(random)).unwrap().run(owned),
            problem.run(&reference()),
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
    std::thread::scope(|scope| (0..8).for_each(|caller| _ = scope.spawn(move || serve(caller))));
}
