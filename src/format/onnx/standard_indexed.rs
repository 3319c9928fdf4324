//! Every scatter as ScatterElements, and every gather as GatherElements.

use crate::ir::Operand::Input;
use crate::ir::{Fragment, Op, Operand, Site};
use crate::ops::indexed::{Access, Addressing, Initial, Scatter, index_axes};
use crate::program::{Record, Reduction};
use crate::tensor::{DType, Scalar};

/// An access with one index for each element, along one axis. Skipped indices go to one more slot.
struct Elements<'a> {
    f: &'a Fragment,
    axis: usize,
    rank: usize,
    skips: bool,
    /// In the shape that the updates have in this form.
    indices: Operand,
    /// The shapes of the table in this form and as given, where they differ.
    reshaped: Option<[Operand; 2]>,
    /// Whether the updates have another shape in this form.
    merges_updates: bool,
}

impl<'a> Elements<'a> {
    /// The indices are input 1. The `table` and the `updates` are each a shape and its rank.
    fn new(
        f: &'a Fragment,
        access: Access,
        site: &Site,
        table: (Operand, usize),
        updates: (Operand, usize),
    ) -> Elements<'a> {
        let part = |shape: Operand, axes: std::ops::Range<usize>| {
            f.slice(shape, 0, axes.start as i64, axes.end as i64)
        };
        let product = |shape: Operand, axes: std::ops::Range<usize>| {
            axes.fold(f.axes([1]), |product, at| f.add("Mul", [product, part(shape, at..at + 1)]))
        };
        let index_rank = site.rank(1);
        let axes = access.update_axes(site.rank(1));
        let axis = axes.start;
        let rank = updates.1 + 1 - axes.len();
        let addressed = axis..axis + table.1 + 1 - rank;
        let given = f.convert(Input(1), site.dtype(1), DType::I64);
        let slots = product(table.0, addressed.clone());

        let coordinate = |at: usize| match access.addressing {
            Addressing::Tuples { .. } => {
                f.add(Op::new("Gather").with("axis", index_rank - 1), [given, f.integer((at - axis) as i64)])
            }
            _ => given,
        };
        let scalar = |vector: Operand| f.add("Squeeze", [vector, f.axes([0])]);
        let mut linear = f.integer(0);
        let mut in_range = f.number(1.0, DType::Bool);
        for at in addressed.clone() {
            let index = coordinate(at);
            let size = scalar(part(table.0, at..at + 1));
            let wrapped =
                f.add("Where", [f.add("Less", [index, f.integer(0)]), f.add("Add", [index, size]), index]);
            let index = if access.range.wraps { wrapped } else { index };
            let within =
                f.add("And", [f.add("GreaterOrEqual", [index, f.integer(0)]), f.add("Less", [index, size])]);
            (linear, in_range) = match at == axis {
                true => (index, within),
                false => {
                    (f.add("Add", [f.add("Mul", [linear, size]), index]), f.add("And", [in_range, within]))
                }
            };
        }
        // Without that slot, the runtime reports the index.
        let linear = f.add("Where", [in_range, linear, scalar(slots)]);

        let with_axis = |(shape, rank): (Operand, usize), merged: std::ops::Range<usize>| {
            f.concat(0, [part(shape, 0..axis), product(shape, merged.clone()), part(shape, merged.end..rank)])
        };
        let rows = if axes.len() == 1 { updates.0 } else { with_axis(updates, axes.clone()) };
        let laid_out = match access.addressing {
            Addressing::Elements { .. } => linear,
            Addressing::Broadcast { grouped, .. } => {
                let given = index_axes(index_rank, axis, grouped);
                f.unsqueeze(linear, (0..rank).filter(|at| !given.contains(at)))
            }
            Addressing::Take { .. } => f.along(f.reshape(linear, part(rows, axis..axis + 1)), axis, rank),
            Addressing::Tuples { .. } => {
                let each = f.add("Expand", [linear, part(updates.0, 0..axes.end)]);
                f.unsqueeze(f.reshape(each, part(rows, 0..axis + 1)), axis + 1..rank)
            }
        };
        let reshaped = (addressed.len() != 1).then(|| [with_axis(table, addressed), table.0]);
        Elements {
            f,
            axis,
            rank,
            skips: access.range.skips,
            indices: f.add("Expand", [laid_out, rows]),
            reshaped,
            merges_updates: axes.len() != 1,
        }
    }

    fn enter(&self, table: Operand, dtype: DType) -> Operand {
        let f = self.f;
        let axis = self.axis;
        let table = self.reshaped.map_or(table, |[shape, _]| f.reshape(table, shape));
        let spare =
            f.add("Expand", [f.number(0.0, dtype), f.shape_with(table, self.rank, axis, f.axes([1]))]);
        if self.skips { f.concat(axis, [table, spare]) } else { table }
    }

    fn leave(&self, table: Operand) -> Operand {
        let table = if self.skips { self.f.slice(table, self.axis, 0, -1) } else { table };
        self.reshaped.map_or(table, |[_, shape]| self.f.reshape(table, shape))
    }

    fn scatter(&self, reduction: Reduction, table: Operand, updates: Operand) -> Operand {
        self.f.add(
            Op::new("ScatterElements").with("axis", self.axis).with("reduction", reduction),
            [table, self.indices, updates],
        )
    }

    fn gather(&self, table: Operand) -> Operand {
        self.f.add(Op::new("GatherElements").with("axis", self.axis), [table, self.indices])
    }

    fn each(&self, value: Operand) -> Operand {
        self.f.expand_like(value, self.indices)
    }
}

pub(super) fn gather(access: Access, site: &Site, f: &Fragment) -> Operand {
    let rank = site.outputs[0].ty.shape.len();
    // Only ONNX's own gathers leave the shape out, and those are written as they are.
    let shape = if site.has(2) { Input(2) } else { f.shape(Input(1)) };
    let form = Elements::new(f, access, site, (f.shape(Input(0)), site.rank(0)), (shape, rank));
    let gathered = form.gather(form.enter(Input(0), site.dtype(0)));
    if form.merges_updates { f.reshape(gathered, shape) } else { gathered }
}

pub(super) fn scatter(op: &Scatter, site: &Site, f: &Fragment) {
    let narrow = site.dtype(0);
    let reduction = op.reduction.on(site.dtype(0));
    let dtype = match narrow {
        DType::Bool => DType::I32,
        _ if narrow.is_integer() && reduction.averages() => DType::I64,
        _ => narrow.accumulator(),
    };
    let filled = |value: Scalar| (f.add("Expand", [f.scalar(value, dtype), Input(2)]), Input(2));
    let (initial, shape) = match op.initial {
        Initial::Tensor => (f.convert(Input(2), narrow, dtype), f.shape(Input(2))),
        Initial::Fill(value) => filled(value),
        Initial::Absent => filled(op.reduction.empty(narrow)),
    };
    let form = Elements::new(
        f,
        op.access,
        site,
        (shape, site.outputs[0].ty.shape.len()),
        (f.shape(Input(0)), site.rank(0)),
    );
    let updates = f.convert(Input(0), narrow, dtype);
    let updates = if form.merges_updates { f.reshape(updates, f.shape(form.indices)) } else { updates };

    let initial = form.enter(initial, dtype);
    let takes_part = op.initial != Initial::Absent && op.reset.is_none();
    let forgets =
        reduction != Reduction::None && (op.reset.is_some() || (!takes_part && reduction.selects()));
    let identity = form.each(f.scalar(reduction.identity(narrow), dtype));
    let start = if forgets { form.scatter(Reduction::None, initial, identity) } else { initial };
    let all = |value: f64, dtype: DType| f.expand_like(f.number(value, dtype), initial);
    let mean = |sum: Operand, counted: bool| {
        let count = form.scatter(Reduction::Sum, all(counted.into(), DType::I64), form.each(f.integer(1)));
        let count = f.convert(f.add("Max", [count, f.integer(1)]), DType::I64, dtype);
        f.add(
            "Div",
            [if dtype.is_float() { sum } else { f.add("Sub", [sum, f.add("Mod", [sum, count])]) }, count],
        )
    };
    let output = match reduction {
        Reduction::Sub => form.scatter(Reduction::Sum, start, f.add("Sub", [f.number(0.0, dtype), updates])),
        Reduction::Div => f.add("Div", [start, form.scatter(Reduction::Mul, all(1.0, dtype), updates)]),
        Reduction::AddMean if takes_part => {
            f.add("Add", [start, mean(form.scatter(Reduction::Sum, all(0.0, dtype), updates), false)])
        }
        Reduction::Mean | Reduction::AddMean => {
            mean(form.scatter(Reduction::Sum, start, updates), takes_part)
        }
        _ => form.scatter(reduction, start, updates),
    };
    f.result(0, f.convert(form.leave(output), dtype, narrow));

    if op.record == Record::Winners {
        let count = f.size(form.indices, form.axis);
        let none = f.integer(-1);
        let positions = form.each(f.along(f.iota(count), form.axis, form.rank));
        let hits = f.add("Where", [f.attains(updates, form.gather(output)), positions, count]);
        let first = form.scatter(Reduction::Min, f.expand_like(count, initial), hits);
        let lost = f.add("Equal", [first, count]);
        let lost = if takes_part { f.add("Or", [lost, f.attains(initial, output)]) } else { lost };
        let last = form.scatter(Reduction::Max, f.expand_like(none, initial), positions);
        f.result(
            1,
            form.leave(if reduction == Reduction::None { last } else { f.add("Where", [lost, none, first]) }),
        );
    }
}
