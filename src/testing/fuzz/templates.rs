//! Draws an op, its attributes and its dtypes. Its sizes are `slots`, `updates` and `columns`.

use fastrand::Rng;

use crate::error::Result;
use crate::ir::{Graph, Op};
use crate::opset::{BuiltIn, GraphBuilder};
use crate::program::Reduction;
use crate::tensor::DType;

/// The name of an input, and its shape.
type Input = (&'static str, &'static str);

pub(super) fn draw(random: &mut Rng) -> Result<Graph> {
    use DType::*;
    use Reduction::{AddMean, Div, Max, Mean, Min, Mul, Sub, Sum};
    // The usual ones come more often, since a kernel may support no others.
    let dtype =
        pick(random, &[F32, F32, F32, F32, F32, F32, F64, F64, F16, I32, I32, I64, I8, U8, U32, Bool]);
    let index_dtype = pick(random, &[I64, I64, I64, I32, I32, U32]);
    let reduction = pick(
        random,
        &[Sum, Sum, Sum, Sum, Max, Max, Max, Min, Mul, Reduction::None, Mean, Sub, Div, AddMean],
    );
    let reduction = if reduction.check_dtype(dtype).is_ok() { reduction } else { Sum };
    let (op, inputs) = match random.usize(..10) {
        0..6 => scatter_reduce(reduction, random),
        6..8 => other_scatter(reduction, random),
        _ => gather(random),
    };
    let mut builder = GraphBuilder::new();
    if op.attribute("axis_size").is_some() {
        builder.size("slots");
    }
    let mut operands = Vec::new();
    for (name, shape) in inputs {
        let dtype = if name.ends_with("indices") || name == "offsets" { index_dtype } else { dtype };
        operands.push(builder.input(name, format!("{dtype}[{shape}]").parse()?)?);
    }
    let output = builder.node("output", op, operands)?;
    builder.finish([output])
}

fn scatter_reduce(reduction: Reduction, random: &mut Rng) -> (Op, Vec<Input>) {
    let (axis, data, indices, table) = match random.usize(..8) {
        0..2 => (0, "updates", "updates", "slots"),
        2..6 => (0, "updates, columns", "updates", "slots, columns"),
        6 => (0, "updates, columns", "updates, columns", "slots, columns"),
        _ => (1, "columns, updates", "updates", "columns, slots"),
    };
    let mut op =
        BuiltIn::ScatterReduce.with("axis", axis).with("axis_size", "slots").with("reduction", reduction);
    let mut inputs = vec![("data", data), ("indices", indices)];
    if random.usize(..3) == 0 {
        inputs.push(("initial_values", table));
        if random.usize(..4) == 0 {
            op = op.with("include_initial", false);
        }
    }
    if random.usize(..8) == 0 {
        op = op.with("out_of_range", "skip");
    }
    (op, inputs)
}

fn other_scatter(reduction: Reduction, random: &mut Rng) -> (Op, Vec<Input>) {
    const TABLE: Input = ("data", "slots, columns");
    const ROWS: Input = ("updates", "updates, columns");
    let (op, inputs) = match random.usize(..6) {
        0 => (BuiltIn::ScatterElements.with("axis", 0), vec![TABLE, ("indices", "updates, columns"), ROWS]),
        1 => (BuiltIn::ScatterND.into(), vec![TABLE, ("indices", "updates, 1"), ROWS]),
        2 => (BuiltIn::ScatterND.into(), vec![TABLE, ("indices", "updates, 2"), ("updates", "updates")]),
        3 => (
            BuiltIn::SegmentReduce.with("axis", 0),
            vec![("data", "updates, columns"), ("offsets", "slots + 1")],
        ),
        form => {
            let op = BuiltIn::StableHloScatter
                .with("scatter_dims_to_operand_dims", [0])
                .with("index_vector_dim", 1);
            let op = op.with("drop", pick(random, &["element", "window"]));
            let (op, updates) = match form {
                4 => (op.with("update_window_dims", [1]).with("inserted_window_dims", [0]), ROWS),
                _ => (op.with("update_window_dims", [1, 2]), ("updates", "updates, 2, columns")),
            };
            (op, vec![("input", "slots, columns"), ("scatter_indices", "updates, 1"), updates])
        }
    };
    (op.with("reduction", reduction), inputs)
}

fn gather(random: &mut Rng) -> (Op, Vec<Input>) {
    const TABLE: Input = ("data", "slots, columns");
    match random.usize(..5) {
        0 | 1 => (BuiltIn::Gather.with("axis", 0), vec![TABLE, ("indices", "updates")]),
        2 => (BuiltIn::GatherElements.with("axis", 0), vec![TABLE, ("indices", "updates, columns")]),
        3 => (BuiltIn::GatherND.into(), vec![TABLE, ("indices", "updates, 2")]),
        _ => {
            let op = BuiltIn::StableHloGather
                .with("offset_dims", [1, 2])
                .with("start_index_map", [0])
                .with("index_vector_dim", 1);
            let sizes: Vec<crate::ir::Attribute> = vec![2.into(), "columns".into()];
            (
                op.with("slice_sizes", sizes),
                vec![("operand", "slots, columns"), ("start_indices", "updates, 1")],
            )
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}
