//! Every scatter as ScatterElements, and every gather as GatherElements. None of them overwrites a slot twice,
//! which ONNX forbids.

use std::ops::Range;

use super::widen::Halves;
use crate::ir::Node;
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter, index_axes};
use crate::ops::product::{OtherFactors, OtherFactorsGrad};
use crate::opset::{BuiltIn, Wire, Wires};
use crate::program::{Record, Reduction};
use crate::tensor::{DType, Scalar};

/// Gives the node's outputs to `w` and returns true, if it is one of the ops that all indexed ones expand to.
pub(super) fn spell(w: Wires, node: &Node) -> bool {
    if let Some(op) = node.operator_as::<Scatter>() {
        scatter(w, op);
    } else if let Some(&Gather(access)) = node.operator_as() {
        w.give(0, gather(w, access));
    } else if let Some(&OtherFactors(access)) = node.operator_as() {
        w.give(0, other_factors(w, access));
    } else if let Some(&OtherFactorsGrad(access)) = node.operator_as() {
        w.give(0, other_factors_grad(w, access));
    } else {
        return false;
    }
    true
}

/// A shape that only the run knows.
#[derive(Clone, Copy)]
struct Shape<'a> {
    sizes: Wire<'a>,
    rank: usize,
}

impl<'a> Shape<'a> {
    fn part(self, axes: Range<usize>) -> Wire<'a> {
        self.sizes.slice(0, axes.start as i64, axes.end as i64)
    }

    /// As a vector of one element.
    fn product(self, w: Wires<'a>, axes: Range<usize>) -> Wire<'a> {
        axes.map(|axis| self.part(axis..axis + 1))
            .reduce(|product, size| product * size)
            .unwrap_or(w.axes([1]))
    }

    /// With `axes` as one axis.
    fn merged(self, w: Wires<'a>, axes: Range<usize>) -> Wire<'a> {
        w.concat(0, [self.part(0..axes.start), self.product(w, axes.clone()), self.part(axes.end..self.rank)])
    }
}

/// An access with one index for each element, along one axis. Skipped indices go to one more slot.
struct Elements<'a> {
    w: Wires<'a>,
    axis: usize,
    rank: usize,
    skips: bool,
    /// In the shape that the updates have in this form.
    indices: Wire<'a>,
    table: Shape<'a>,
    /// The table's axes that the indices address, which are one axis in this form.
    addressed: Range<usize>,
    /// Whether the updates have another shape in this form.
    merges_updates: bool,
}

impl<'a> Elements<'a> {
    /// The indices are input 1.
    fn new(w: Wires<'a>, access: Access, table: Shape<'a>, updates: Shape<'a>) -> Elements<'a> {
        let index_rank = w.site.rank(1);
        let update_axes = access.update_axes(index_rank);
        let axis = update_axes.start;
        let rank = updates.rank + 1 - update_axes.len();
        let addressed = axis..axis + table.rank + 1 - rank;
        let merges_updates = update_axes.len() != 1;
        let sizes = if merges_updates { updates.merged(w, update_axes.clone()) } else { updates.sizes };
        let rows = Shape { sizes, rank };

        let given = w.input(1).cast(DType::I64);
        let given = match access.addressing {
            Addressing::Segments { .. } => segment_of_each(given, updates.sizes.element(axis)),
            _ => given,
        };
        let slots = slots(w, access, given, table, addressed.clone());
        let laid_out = match access.addressing {
            Addressing::Elements { .. } => slots,
            Addressing::Broadcast { grouped, .. } => {
                let given = index_axes(index_rank, axis, grouped);
                slots.unsqueeze((0..rank).filter(|at| !given.contains(at)))
            }
            Addressing::Take { .. } | Addressing::Segments { .. } => {
                slots.reshape(rows.part(axis..axis + 1)).along(axis, rank)
            }
            Addressing::Tuples { .. } => {
                let each = slots.expand(updates.part(0..update_axes.end));
                each.reshape(rows.part(0..axis + 1)).unsqueeze(axis + 1..rank)
            }
        };
        let indices = laid_out.expand(rows.sizes);
        Elements { w, axis, rank, skips: access.range.skips, indices, table, addressed, merges_updates }
    }

    /// Brings a table into this form.
    fn enter(&self, mut table: Wire<'a>) -> Wire<'a> {
        if self.addressed.len() != 1 {
            table = table.reshape(self.table.merged(self.w, self.addressed.clone()));
        }
        if self.skips {
            let spare = table.like(0.0).expand(table.shape_with(self.rank, self.axis, self.w.axes([1])));
            table = self.w.concat(self.axis, [table, spare]);
        }
        table
    }

    fn leave(&self, mut table: Wire<'a>) -> Wire<'a> {
        if self.skips {
            table = table.slice(self.axis, 0, -1);
        }
        if self.addressed.len() != 1 {
            table = table.reshape(self.table.sizes);
        }
        table
    }

    fn scatter(&self, reduction: Reduction, table: Wire<'a>, updates: Wire<'a>) -> Wire<'a> {
        let op = BuiltIn::ScatterElements.with("axis", self.axis).with("reduction", reduction);
        table.apply(op, [self.indices, updates])
    }

    fn gather(&self, table: Wire<'a>) -> Wire<'a> {
        table.apply(BuiltIn::GatherElements.with("axis", self.axis), [self.indices])
    }

    /// For each slot of `table`, how many updates reach it.
    fn counts(&self, table: Wire<'a>) -> Wire<'a> {
        self.scatter(Reduction::Sum, self.w.integer(0).expand_like(table), self.indices.filled(1.0))
    }

    /// For each slot of `table`, the greatest of its updates' `numbers`, or -1.
    fn greatest(&self, table: Wire<'a>, numbers: Wire<'a>) -> Wire<'a> {
        self.scatter(Reduction::Max, self.w.integer(-1).expand_like(table), numbers)
    }

    /// Finds each slot's last update, and reads it.
    fn overwrite(&self, table: Wire<'a>, updates: Wire<'a>) -> Wire<'a> {
        let last = self.greatest(table, updates.count().iota().reshape(updates.shape()));
        // The index -1 needs something to read, even where there are no updates.
        let padded = self.w.concat(0, [updates.flatten(), updates.like(0.0).unsqueeze([0])]);
        last.less(0.0).choose(table, padded.take(0, last))
    }

    /// The mean of each slot's `start` and updates, where `counts` says how many those are.
    fn mean(&self, start: Wire<'a>, updates: Wire<'a>, counts: Wire<'a>) -> Wire<'a> {
        let divisor = counts.max(1.0);
        if updates.dtype.is_float() {
            return self.scatter(Reduction::Sum, start, updates) / divisor.cast(updates.dtype);
        }
        let first = Halves::of(start);
        let others = Halves::of(updates);
        let high = self.scatter(Reduction::Sum, first.high, others.high);
        let low = self.scatter(Reduction::Sum, first.low, others.low);
        Halves { high, low }.divided(divisor).joined(updates.dtype)
    }
}

/// For each of `len` updates, the last of the `offsets` that is not beyond it, or -1.
fn segment_of_each<'a>(offsets: Wire<'a>, len: Wire<'a>) -> Wire<'a> {
    let zeros = len.like(0.0).expand((len + 1.0).unsqueeze([0]));
    let op = BuiltIn::ScatterElements.with("reduction", Reduction::Sum);
    zeros.apply(op, [offsets, offsets.filled(1.0)]).running_sum().slice(0, 0, -1) - 1.0
}

/// The row-major position of each index among the `addressed` axes. One that is out of range gives the slot
/// after the last, so that the runtime reports it unless the table has been given that slot.
fn slots<'a>(
    w: Wires<'a>,
    access: Access,
    given: Wire<'a>,
    table: Shape<'a>,
    addressed: Range<usize>,
) -> Wire<'a> {
    let wraps = access.range.wraps && w.site.dtype(1).integer_range().0 < 0;
    let mut slot = w.integer(0);
    let mut in_range = w.number(1.0, DType::Bool);
    for (member, axis) in addressed.clone().enumerate() {
        let size = table.sizes.element(axis);
        let mut index = match access.addressing {
            Addressing::Tuples { .. } => given.take(w.site.rank(1) - 1, w.integer(member as i64)),
            _ => given,
        };
        if wraps {
            index = index.less(0.0).choose(index + size, index);
        }
        let is_within = !index.less(0.0) & index.less(size);
        slot = if member == 0 { index } else { slot * size + index };
        in_range = if member == 0 { is_within } else { in_range & is_within };
    }
    in_range.choose(slot, table.product(w, addressed).squeeze([0]))
}

fn gather(w: Wires, access: Access) -> Wire {
    let table = w.input(0);
    let indices = w.input(1);
    let table_rank = w.site.rank(0);
    let rank = w.site.outputs[0].ty.shape.len();
    let axes = access.update_axes(w.site.rank(1));
    let inner = table.dims(table_rank - (rank - axes.end)..table_rank);
    let sizes = match (w.optional(2), access.addressing) {
        (Some(sizes), _) => sizes.cast(DType::I64).flatten(),
        (None, Addressing::Take { axis }) => w.concat(0, [table.dims(0..axis), indices.shape(), inner]),
        (None, Addressing::Tuples { .. }) => w.concat(0, [indices.dims(0..axes.end), inner]),
        (None, _) => indices.shape(),
    };
    let rows = Shape { sizes, rank };
    let form = Elements::new(w, access, Shape { sizes: table.shape(), rank: table_rank }, rows);
    let gathered = form.gather(form.enter(table));
    if form.merges_updates { gathered.reshape(sizes) } else { gathered }
}

fn scatter(w: Wires, op: &Scatter) {
    let own_dtype = w.site.dtype(0);
    let dtype = if own_dtype == DType::Bool { DType::I32 } else { own_dtype.accumulator() };
    let reduction = op.reduction.on(own_dtype);
    let filled = |value: Scalar| w.scalar(value, dtype).expand(w.input(2));
    let initial = match op.initial {
        Initial::Tensor => w.input(2).cast(dtype),
        Initial::Fill(value) => filled(value),
        Initial::Absent => filled(op.reduction.empty(own_dtype)),
    };
    let mut updates = w.input(0).cast(dtype);
    let table = Shape { sizes: initial.shape(), rank: w.site.outputs[0].ty.shape.len() };
    let form = Elements::new(w, op.access, table, Shape { sizes: updates.shape(), rank: w.site.rank(0) });
    if form.merges_updates {
        updates = updates.reshape(form.indices.shape());
    }

    let initial = form.enter(initial);
    let counts = form.counts(initial);
    let takes_part = op.initial != Initial::Absent && op.reset.is_none();
    let started = match op.reset {
        Some(reset) => {
            let value = w.scalar(reset.value.cast(own_dtype), dtype);
            Some(match reset.by {
                Reduction::Max => initial.max(value),
                Reduction::Min => initial.min(value),
                _ => value,
            })
        }
        None if !takes_part && reduction.selects() => Some(w.scalar(reduction.identity(own_dtype), dtype)),
        None => None,
    };
    let start = started.map_or(initial, |started| counts.greater(0.0).choose(started, initial));
    let output = match reduction {
        Reduction::None => form.overwrite(initial, updates),
        Reduction::Sum | Reduction::Mul | Reduction::Max | Reduction::Min => {
            form.scatter(reduction, start, updates)
        }
        Reduction::Sub => form.scatter(Reduction::Sum, start, -updates),
        Reduction::Div => start / form.scatter(Reduction::Mul, start.filled(1.0), updates),
        Reduction::Mean if takes_part => form.mean(start, updates, counts + 1.0),
        Reduction::AddMean if takes_part => start + form.mean(start.filled(0.0), updates, counts),
        Reduction::Mean | Reduction::AddMean => form.mean(start, updates, counts),
    };
    w.give(0, form.leave(output).cast(own_dtype));

    if op.record == Record::Winners {
        let len = form.indices.size(form.axis);
        let positions = len.iota().along(form.axis, form.rank).expand_like(form.indices);
        let winners = if reduction == Reduction::None {
            form.greatest(initial, positions)
        } else {
            let hits = updates.attains(form.gather(output)).choose(positions, len);
            let first = form.scatter(Reduction::Min, len.expand_like(initial), hits);
            let is_lost =
                if takes_part { first.equals(len) | initial.attains(output) } else { first.equals(len) };
            is_lost.choose(w.integer(-1), first)
        };
        w.give(1, form.leave(winners));
    }
}

/// For each update, the total of its slot's `values` and of `initial`.
fn slot_totals<'a>(
    access: Access,
    reduction: Reduction,
    values: Wire<'a>,
    indices: Wire<'a>,
    initial: Wire<'a>,
) -> Wire<'a> {
    let table = Scatter::new(access, reduction, Initial::Tensor).apply(values, indices, initial);
    table.apply(Gather(access).op(), [indices, values.shape()])
}

fn other_factors<'a>(w: Wires<'a>, access: Access) -> Wire<'a> {
    let [updates, indices, before, after] = [0, 1, 2, 3].map(|position| w.input(position));
    product_of_others(
        updates,
        |factors| slot_totals(access, Reduction::Mul, factors, indices, before * after),
        |flags| slot_totals(access, Reduction::Sum, flags, indices, flags.like(0.0).expand_like(before)),
    )
}

/// Where none of an update's others is 0, each of them adds a term. Where one is, only that one does.
fn other_factors_grad<'a>(w: Wires<'a>, access: Access) -> Wire<'a> {
    let [weights, updates, indices, table] = [0, 1, 2, 3].map(|position| w.input(position));
    let weights = weights.widen();
    let sum_of_others = |values: Wire<'a>| {
        slot_totals(access, Reduction::Sum, values, indices, values.like(0.0).expand(table)) - values
    };
    let is_zero = updates.equals(0.0);
    let factors = is_zero.choose(weights.like(1.0), updates.widen());
    let product =
        slot_totals(access, Reduction::Mul, factors, indices, factors.like(1.0).expand(table)) / factors;
    let zeros = sum_of_others(is_zero.cast(DType::I64));
    let of_nonzeros = sum_of_others((weights / factors).except_where(is_zero));
    let of_zero = sum_of_others(weights.only_where(is_zero));
    product
        .absorbing_mul(zeros.equals(0.0).choose(of_nonzeros, of_zero.only_where(zeros.equals(1.0))))
        .cast(updates.dtype)
}

/// The opset has no running product, so this counts the zeros and divides the product of the rest.
pub(super) fn product_of_others<'a>(
    x: Wire<'a>,
    product: impl Fn(Wire<'a>) -> Wire<'a>,
    sum: impl Fn(Wire<'a>) -> Wire<'a>,
) -> Wire<'a> {
    let is_zero = x.equals(0.0);
    let factors = is_zero.choose(x.like(1.0), x);
    let own_zeros = is_zero.cast(DType::I64);
    (product(factors) / factors).only_where(sum(own_zeros).equals(own_zeros))
}
