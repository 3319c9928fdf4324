//! A run keeps to its memory limit or is refused, as the allocator itself counts.

use std::process::Command;

use fastrand::Rng;
use peak_alloc::PeakAlloc;
use strew::{Backend, Code, DType, Graph, GraphBuilder, Op, Options, Reduction, ScatterReduce, Tensor};

use crate::combinators::random_combinator;
use crate::scatters::{Recipe, random_cut};
use crate::support::*;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// For the plans, and each thread's few blocks of scratch.
const SLACK: usize = 896 << 10;

/// The allocator counts for the whole process, so the cases get one of their own.
#[test]
fn a_run_keeps_to_its_limit_or_is_refused() {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--ignored", "--exact", "memory::counted_runs"]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

#[test]
#[ignore = "a_run_keeps_to_its_limit_or_is_refused runs it alone"]
fn counted_runs() {
    let mut refusals = 0;
    let mut results = 0;
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let backend = if one_in(5, random) { Backend::Reference } else { Backend::Cpu };
        let problem = random_problem(random, if backend == Backend::Cpu { 600_000 } else { 40_000 });
        let limit = 1 << random.u32(14..26);
        let options = random_cut(random).threads(pick(random, &[1, 2])).backend(backend).memory_limit(limit);
        match peak_of(&problem, &options) {
            (peak, _) if peak > limit + SLACK => {
                panic!("seed {seed} took {peak} bytes under {options:?}\n{:.2000}", problem.graph.to_json())
            }
            (_, Ok(())) => results += 1,
            (_, Err(Code::Limit)) => refusals += 1,
            (_, Err(code)) => panic!("seed {seed} failed with {code:?}"),
        }
    }
    assert!(refusals > 20 && results > 20, "{refusals} refusals and {results} results");

    // Few updates in many slots need little more than the output.
    let op = ScatterReduce::new(Reduction::Max).axis_size(1 << 20);
    let sparse = Problem::of(op, [vec![1f32; 3].into(), integers(&[0, 5, 7])]);
    for options in [reference(), Options::default(), Options::default().tiles(2)] {
        let limit = 9 << 20;
        let (peak, outcome) = peak_of(&sparse, &options.memory_limit(limit));
        assert!(outcome.is_ok() && peak <= limit + SLACK, "{outcome:?} after {peak} bytes");
    }

    a_long_graph_takes_little_for_each_node();
}

fn a_long_graph_takes_little_for_each_node() {
    const MOST_PER_NODE: usize = 700;
    let mut builder = GraphBuilder::new();
    let mut value = builder.input("x", "f32[n]".parse().unwrap()).unwrap();
    for number in 0..3000 {
        value = builder.node(&format!("v{number}"), "Relu", [value]).unwrap();
    }
    let text = builder.finish([value]).unwrap().grad(&["x"]).unwrap().to_json();

    let before = ALLOCATOR.current_usage();
    ALLOCATOR.reset_peak_usage();
    let program = Graph::from_json(&text).unwrap().compile(&Options::default()).unwrap();
    program.run(["x", "v2999.grad"].map(|name| (name, vec![1f32; 4].into()))).unwrap();
    let per_node = (ALLOCATOR.peak_usage() - before) / program.graph().nodes().count();
    assert!(per_node <= MOST_PER_NODE, "{per_node} bytes for each node");
}

fn peak_of(problem: &Problem, options: &Options) -> (usize, Result<(), Code>) {
    let program = problem.graph.compile(options);
    let before = ALLOCATOR.current_usage();
    ALLOCATOR.reset_peak_usage();
    let outcome = program.and_then(|program| program.run(problem.borrowed())).map(drop);
    (ALLOCATOR.peak_usage().saturating_sub(before), outcome.map_err(|error| error.code()))
}

fn random_problem(random: &mut Rng, elements: usize) -> Problem {
    let numbers = |random: &mut Rng, shape: &[usize]| -> Tensor<'static> { smooth(random, shape) };
    match random.u8(..8) {
        0 => {
            let width = pick(random, &[1, 3, 40]);
            random_combinator(random, [1, elements / 4 / width, width], numbers)
        }
        1 => {
            let k = pick(random, &[3, elements]);
            let mut sketch = Sketch::default();
            let inputs = [sketch.input(numbers(random, &[elements])), sketch.constant(integers(&[k as i64]))];
            let outputs: [_; 2] = sketch.nodes(Op::new("TopK"), &inputs);
            sketch.finish(&outputs)
        }
        _ => {
            let dtypes = &[DType::F32, DType::F64, DType::F16, DType::I32, DType::U8];
            Recipe { dtypes, elements, values: awkward }.any(random)
        }
    }
}
