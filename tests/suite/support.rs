//! Random tensors, graphs built from them, and comparisons.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::Value;
use strew::half::{bf16, f16};
use strew::{Code, DType, Graph, GraphBuilder, Op, Options, Outputs, Result, Tensor, Type, ValueHandle};

/// Calls `test` with each seed, and says which one failed. `FUZZ_ROUNDS=20` runs twenty times as many.
pub fn for_seeds(count: u64, test: impl Fn(&mut Rng)) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..count * rounds {
        let mut random = Rng::with_seed(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&mut random)));
        assert!(outcome.is_ok(), "failed with seed {seed}");
    }
}

pub fn pick<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}

pub fn one_in(odds: u32, random: &mut Rng) -> bool {
    random.u32(..odds) == 0
}

pub const INDEX_DTYPES: [DType; 8] =
    [DType::I64, DType::I32, DType::U32, DType::U64, DType::I16, DType::U16, DType::I8, DType::U8];

pub fn tensor(dtype: DType, shape: &[usize], mut value: impl FnMut() -> f64) -> Tensor<'static> {
    let values = (0..shape.iter().product()).map(|_| value());
    macro_rules! integers {
        ($type:ty) => {
            Tensor::new(shape, values.map(|value| value as i128 as $type).collect())
        };
    }
    let made = match dtype {
        DType::Bool => Tensor::new(shape, values.map(|value| value > 0.0).collect()),
        DType::U8 => integers!(u8),
        DType::U16 => integers!(u16),
        DType::U32 => integers!(u32),
        DType::U64 => integers!(u64),
        DType::I8 => integers!(i8),
        DType::I16 => integers!(i16),
        DType::I32 => integers!(i32),
        DType::I64 => integers!(i64),
        DType::F16 => Tensor::new(shape, values.map(f16::from_f64).collect()),
        DType::BF16 => Tensor::new(shape, values.map(bf16::from_f64).collect()),
        DType::F32 => Tensor::new(shape, values.map(|value| value as f32).collect()),
        _ => Tensor::new(shape, values.collect()),
    };
    made.unwrap()
}

/// Floats whose sums round, with ties, zeros of both signs and now and then a NaN; integers that overflow.
pub fn awkward(random: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor<'static> {
    let rare = pick(random, &[4, 50, 5000]);
    tensor(dtype, shape, || match (random.u32(..rare), dtype.is_float()) {
        (0, true) => pick(random, &[0.0, -0.0, 1.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]),
        (0, false) => random.i64(..) as f64,
        (_, true) => (0.5 + random.f64()) * pick(random, &[1.0, -1.0]),
        (_, false) => random.i8(-3..4).into(),
    })
}

/// Floats that are far from 0 and from each other.
pub fn smooth(random: &mut Rng, shape: &[usize]) -> Tensor<'static> {
    tensor(DType::F64, shape, || (0.5 + random.f64()) * pick(random, &[1.0, -1.0]))
}

/// Indices below `size`: even, sorted or skewed. With `least` below 0, some are negative.
pub fn indices(random: &mut Rng, dtype: DType, shape: &[usize], least: i64, size: usize) -> Tensor<'static> {
    let size = match dtype.size() {
        1 => size.min(i8::MAX as usize),
        2 => size.min(i16::MAX as usize),
        _ => size,
    } as f64;
    let is_unsigned = dtype.name().starts_with('u');
    let least = if is_unsigned { 0.0 } else { (least as f64).max(-size) };
    let spread = pick(random, &[Spread::Even, Spread::Even, Spread::Sorted, Spread::Skewed]);
    let count = shape.iter().product::<usize>() as f64;
    let mut drawn = 0.0;
    tensor(dtype, shape, || {
        let share = match spread {
            Spread::Even => random.f64(),
            Spread::Sorted => drawn / count,
            Spread::Skewed => random.f64().powi(12),
        };
        drawn += 1.0;
        (least + share * (size - least)).floor()
    })
}

#[derive(Clone, Copy)]
enum Spread {
    Even,
    Sorted,
    Skewed,
}

pub fn integers(values: &[i64]) -> Tensor<'static> {
    values.to_vec().into()
}

/// A graph under construction, with a tensor for each input.
#[derive(Default)]
pub struct Sketch {
    pub builder: GraphBuilder,
    inputs: Vec<(String, Tensor<'static>)>,
    count: usize,
}

impl Sketch {
    pub fn input(&mut self, tensor: Tensor<'static>) -> ValueHandle {
        let name = self.name();
        let ty = Type::new(tensor.dtype(), tensor.shape().iter().copied());
        let value = self.builder.input(&name, ty).unwrap();
        self.inputs.push((name, tensor));
        value
    }

    pub fn constant(&mut self, tensor: Tensor<'static>) -> ValueHandle {
        let name = self.name();
        self.builder.constant(&name, tensor).unwrap()
    }

    pub fn try_node(&mut self, op: impl Into<Op>, inputs: &[ValueHandle]) -> Result<ValueHandle> {
        let name = self.name();
        self.builder.node(&name, op, inputs.iter().copied())
    }

    pub fn node(&mut self, op: impl Into<Op>, inputs: &[ValueHandle]) -> ValueHandle {
        self.try_node(op, inputs).unwrap()
    }

    pub fn nodes<const N: usize>(&mut self, op: impl Into<Op>, inputs: &[ValueHandle]) -> [ValueHandle; N] {
        let names: [String; N] = std::array::from_fn(|_| self.name());
        let names = names.each_ref().map(String::as_str);
        self.builder.node_with_outputs(names, op, inputs.iter().copied().map(Some)).unwrap()
    }

    pub fn finish(self, outputs: &[ValueHandle]) -> Problem {
        Problem { graph: self.builder.finish(outputs.iter().copied()).unwrap(), inputs: self.inputs }
    }

    fn name(&mut self) -> String {
        self.count += 1;
        format!("v{}", self.count)
    }
}

#[derive(Clone)]
pub struct Problem {
    pub graph: Graph,
    pub inputs: Vec<(String, Tensor<'static>)>,
}

impl Problem {
    /// One node on these inputs.
    pub fn of(op: impl Into<Op>, inputs: impl IntoIterator<Item = Tensor<'static>>) -> Problem {
        let mut sketch = Sketch::default();
        let inputs: Vec<ValueHandle> = inputs.into_iter().map(|tensor| sketch.input(tensor)).collect();
        let output = sketch.node(op, &inputs);
        sketch.finish(&[output])
    }

    pub fn borrowed(&self) -> Vec<(&str, Tensor<'_>)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.borrowed())).collect()
    }

    pub fn run(&self, options: &Options) -> Result<Outputs> {
        self.graph.compile(options)?.run(self.borrowed())
    }

    /// The gradient graph, with seeds.
    pub fn gradient(&self, random: &mut Rng) -> Problem {
        let graph = self.graph.grad(&[]).unwrap();
        let outputs = self.run(&Options::default()).unwrap();
        let floats = outputs.iter().filter(|(_, output)| output.dtype().is_float());
        let seed_names = graph.inputs().skip(self.inputs.len()).map(|(name, _)| name.to_owned());
        let mut inputs = self.inputs.clone();
        for (name, (_, output)) in seed_names.zip(floats) {
            inputs.push((name, tensor(output.dtype(), output.shape(), || random.f64() + 0.5)));
        }
        Problem { graph, inputs }
    }

    /// Both runs succeed, and give the same bits.
    #[track_caller]
    pub fn assert_same(&self, found: &Options, expected: &Options) {
        assert_same(self.run(found), self.run(expected), &self.describe(found));
    }

    /// Both runs give the same bits, or both fail with the same error of this `code`.
    #[track_caller]
    pub fn assert_same_or_fails(&self, found: &Options, expected: &Options, code: Code) {
        let context = self.describe(found);
        match (self.run(found), self.run(expected)) {
            (Err(found), Err(expected)) => {
                assert_eq!(found.to_string(), expected.to_string(), "{context}");
                assert_eq!(found.code(), code, "{found}\n{context}");
            }
            (found, expected) => assert_same(found, expected, &context),
        }
    }

    fn describe(&self, options: &Options) -> String {
        format!("{options:?}\n{}", self.graph.to_json())
    }

    pub fn step_kinds(&self, options: &Options) -> Vec<String> {
        let plan = self.graph.compile(options).unwrap().plan(&[]).unwrap();
        plan.steps.into_iter().map(|step| step.kind).collect()
    }
}

/// Both succeeded, and gave the same bits. NaN payloads are unspecified, and JSON has just one NaN.
#[track_caller]
pub fn assert_same(found: Result<Outputs>, expected: Result<Outputs>, context: &str) {
    let expected =
        expected.unwrap_or_else(|error| panic!("the run to compare with failed: {error}\n{context}"));
    let found = found.unwrap_or_else(|error| panic!("the run failed: {error}\n{context}"));
    assert_eq!(found.iter().count(), expected.iter().count());
    for ((name, found), (_, expected)) in found.iter().zip(expected.iter()) {
        let is_same = found == expected || found.to_json() == expected.to_json();
        assert!(is_same, "`{name}` is {found:?}, expected {expected:?}\n{context}");
    }
}

/// In order of name. The registry would not do, since other tests add to it while they run.
pub fn built_in_ops() -> &'static [String] {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let files = sorted_entries("ops");
        files.iter().map(|file| file.file_stem().unwrap().to_str().unwrap().to_owned()).collect()
    });
    &NAMES
}

pub fn sorted_entries(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The elements of a tensor of any dtype.
pub fn values(tensor: &Tensor) -> Vec<f64> {
    let json = serde_json::to_value(tensor).unwrap();
    let value = |item: &Value| match item {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(non_finite) => non_finite.parse().unwrap(),
        number => number.as_f64().unwrap(),
    };
    json["data"].as_array().unwrap().iter().map(value).collect()
}

#[track_caller]
pub fn assert_close(found: &Outputs, expected: &Outputs, tolerance: f64, context: &str) {
    assert_eq!(found.iter().count(), expected.iter().count(), "{context}");
    for ((name, found), (_, expected)) in found.iter().zip(expected.iter()) {
        assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{context}");
        let allowed = if found.dtype().is_float() { tolerance } else { 0.0 };
        let close = |(a, b): (f64, f64)| {
            a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= allowed * b.abs().max(1.0)
        };
        assert!(
            values(found).into_iter().zip(values(expected)).all(close),
            "`{name}` is {found:?}, expected {expected:?}\n{context}"
        );
    }
}

pub fn reference() -> Options {
    Options::default().backend(strew::Backend::Reference).optimize(false)
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, code: Code, words: &[&str]) {
    let error = result.map(drop).expect_err("it should fail");
    assert_eq!(error.code(), code, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
}
