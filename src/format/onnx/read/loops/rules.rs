//! For each op that may take a varying value, what it does to all iterations at once.

use super::iterations::{
    Iterations, Offset, Origin, Piece, Rows, Varying, elementwise, places_within, refusal, repeated_positions,
};
use crate::error::{Code, Error, Result};
use crate::format::onnx::read::builder::Builder;
use crate::format::onnx::read::sequences::Split;
use crate::ir::{Attribute, Op, ValueId, normalize_axis};
use crate::opset::{BuiltIn, Wire};
use crate::program::Reduction;
use crate::tensor::DType;

/// An op, and inputs of which at least one varies.
pub(super) struct VaryingCall<'i> {
    pub iterations: &'i Iterations<'i>,
    pub op: Op,
    pub inputs: Vec<Option<Varying>>,
}

impl VaryingCall<'_> {
    pub fn apply(&self, b: &mut Builder) -> Result<Varying> {
        use BuiltIn::*;
        use Varying::{Each, Expanded, List, Same};
        let Some((op, first)) = BuiltIn::of(&self.op).zip(self.input(0)) else { return Err(self.refusal()) };
        match (op, first, self.input(1)) {
            (Identity, _, None) => Ok(first),
            (CastLike, _, Some(Same(model) | Each(model) | Varying::Rows(Rows { value: model, .. }))) => {
                let cast = Cast.with("to", b.ty(model).dtype);
                elementwise(b, &[first], |b, inputs| b.node(cast, inputs))
            }
            (Div, _, Some(divisor)) => {
                let divisor = self.iterations.masked(b, divisor, 1.0)?;
                elementwise(b, &[first, divisor], |b, inputs| b.node(Div, inputs))
            }
            (Add | Sub | Mul | Neg | Max | Min | Cast | Where | Not | And | Or, ..)
            | (Equal | Less | LessOrEqual | Greater | GreaterOrEqual, ..) => {
                elementwise(b, &self.all_inputs()?, |b, inputs| b.node(self.op.clone(), inputs))
            }

            (Shape, Each(each), None) if self.op.attributes.is_empty() => {
                b.node(Shape.with("start", 1), [each]).map(Same)
            }
            (Size, Varying::Rows(rows), None) if b.rank(rows.value) == 1 => self.counts(b, rows).map(Each),
            (Unsqueeze, _, Some(Same(axes))) => self.unsqueeze(b, first, axes),
            (Reshape, Each(each), Some(Same(shape))) => self.reshape_number(b, each, shape),
            (Reshape, Expanded { source, shape }, Some(Same(target))) => {
                self.repeat(b, source, shape, target)
            }
            (Expand, Each(source), Some(Each(shape))) => Ok(Expanded { source, shape }),
            (Concat, List { .. }, Some(item)) if self.inputs.len() == 2 && self.is_along_rows() => {
                append(b, self.iterations, first, item)
            }
            (Concat, ..) if self.is_along_rows() => self.concat(b),

            (Gather, Same(data), Some(indices)) if self.is_along_rows() => self.gather(b, data, indices),
            (Slice, Same(data), Some(start)) => self.slice(b, data, start),
            (ReduceSum, Varying::Rows(rows), _) => self.reduce(b, rows, Reduction::Sum),
            (ReduceMean, Varying::Rows(rows), _) => self.reduce(b, rows, Reduction::Mean),
            (ReduceMax, Varying::Rows(rows), _) => self.reduce(b, rows, Reduction::Max),
            (ReduceMin, Varying::Rows(rows), _) => self.reduce(b, rows, Reduction::Min),
            _ => Err(self.refusal()),
        }
    }

    fn refusal(&self) -> Error {
        refusal(&format!("applies {} to a value that varies, in another way than they do", self.op.name()))
    }

    fn input(&self, position: usize) -> Option<Varying> {
        self.inputs.get(position).copied().flatten()
    }

    fn all_inputs(&self) -> Result<Vec<Varying>> {
        self.inputs.iter().map(|input| input.ok_or_else(|| self.refusal())).collect()
    }

    fn int(&self, name: &str) -> Option<i64> {
        self.op.attribute(name).and_then(Attribute::as_i64)
    }

    fn is_along_rows(&self) -> bool {
        self.int("axis").is_none_or(|axis| axis == 0)
    }

    /// Whether an input is a constant with this one number.
    fn input_is(&self, b: &Builder, position: usize, number: i128) -> bool {
        matches!(self.input(position), Some(Varying::Same(value)) if b.integers(value) == Some(vec![number]))
    }

    fn unsqueeze(&self, b: &mut Builder, input: Varying, axes: ValueId) -> Result<Varying> {
        let given = b.integers(axes).ok_or_else(|| self.refusal())?;
        match input {
            Varying::Each(each) => {
                let rank = b.rank(each) - 1 + given.len();
                let axes: Vec<usize> =
                    given.iter().map(|&axis| normalize_axis(axis, rank)).collect::<Result<_>>()?;
                b.wire([each], |_, [each]| each.unsqueeze(axes.iter().map(|axis| axis + 1)))
                    .map(Varying::Each)
            }
            Varying::Rows(rows) if given.iter().all(|&axis| axis > 0) => {
                Ok(Varying::Rows(Rows { value: b.node(BuiltIn::Unsqueeze, [rows.value, axes])?, ..rows }))
            }
            _ => Err(self.refusal()),
        }
    }

    /// Makes a vector of one number.
    fn reshape_number(&self, b: &mut Builder, each: ValueId, shape: ValueId) -> Result<Varying> {
        let is_number = b.ty(each).shape[1..].iter().all(|size| size.is(1));
        if !is_number || !matches!(b.integers(shape).as_deref(), Some([-1 | 1])) {
            return Err(self.refusal());
        }
        let numbers = self.iterations.numbers(b, Varying::Each(each))?;
        b.wire([numbers], |_, [numbers]| numbers.unsqueeze([1])).map(Varying::Each)
    }

    fn concat(&self, b: &mut Builder) -> Result<Varying> {
        let pieces = self.all_inputs()?.into_iter().map(|piece| self.iterations.each(b, piece));
        let pieces: Vec<ValueId> = pieces.collect::<Result<_>>()?;
        b.node(BuiltIn::Concat.with("axis", 1), pieces).map(Varying::Each)
    }

    fn gather(&self, b: &mut Builder, data: ValueId, indices: Varying) -> Result<Varying> {
        match self.iterations.masked(b, indices, 0.0)? {
            Varying::Each(each) => b.node(BuiltIn::Gather, [data, each]).map(Varying::Each),
            Varying::Rows(rows) => {
                Ok(Varying::Rows(Rows { value: b.node(BuiltIn::Gather, [data, rows.value])?, ..rows }))
            }
            _ => Err(self.refusal()),
        }
    }

    /// The rows of `data` from a start to an end.
    fn slice(&self, b: &mut Builder, data: ValueId, start: Varying) -> Result<Varying> {
        let is_on_rows = self.input(3).is_none() || self.input_is(b, 3, 0);
        let has_unit_step = self.input(4).is_none() || self.input_is(b, 4, 1);
        let Some(end) = self.input(2).filter(|_| is_on_rows && has_unit_step) else {
            return Err(self.refusal());
        };
        let iterations = self.iterations;
        let starts = iterations.numbers(b, start)?;
        let ends = iterations.numbers(b, end)?;
        let start_offset = Offset::of(b.graph, starts);
        let end_offset = Offset::of(b.graph, ends);
        let counts_up = b.graph.producer(start_offset.base).and_then(|node| BuiltIn::of(&node.op))
            == Some(BuiltIn::Range);
        if counts_up && start_offset.added >= 0 && start_offset.next() == end_offset {
            let starts = b.wire([starts], |_, [starts]| starts.unsqueeze([1]))?;
            return self.gather(b, data, Varying::Each(starts));
        }

        let first = b.wire([starts, data], |_, [starts, data]| clamped(starts, data))?;
        let counts =
            b.wire([first, ends, data], |_, [first, ends, data]| (clamped(ends, data) - first).max(0.0))?;
        let counts = iterations.masked_each(b, counts, 0.0)?;
        let owners = b.wire([counts], |_, [counts]| repeated_positions(counts))?;
        let value = b.wire([data, first, counts, owners], |_, [data, first, counts, owners]| {
            data.take(0, first.take(0, owners) + places_within(counts, owners))
        })?;
        let origin = Origin::Slice { starts: start_offset, ends: end_offset, active: iterations.active };
        Ok(Varying::Rows(Rows { value, owners, origin }))
    }

    /// How many rows each iteration has.
    fn counts(&self, b: &mut Builder, rows: Rows) -> Result<ValueId> {
        b.wire([rows.owners, self.iterations.count], |_, [owners, count]| {
            let zeros = count.like(0.0).expand(count.unsqueeze([0]));
            owners.filled(1.0).apply(segment_reduce(Reduction::Sum), [owners, zeros])
        })
    }

    /// A mean of no rows is 0, as in PyTorch.
    fn reduce(&self, b: &mut Builder, rows: Rows, reduction: Reduction) -> Result<Varying> {
        if !self.input_is(b, 1, 0) {
            return Err(self.refusal());
        }
        let keeps_axis = self.int("keepdims") != Some(0);
        let rank = b.rank(rows.value);
        let counts = self.counts(b, rows)?;
        let reduced = b.wire([rows.value, rows.owners, counts], |w, [rows, owners, counts]| {
            let wide = rows.widen();
            let fold = if reduction == Reduction::Mean { Reduction::Sum } else { reduction };
            let initial = w.scalar(fold.identity(wide.dtype), wide.dtype).expand(rows.shape_with(
                rank,
                0,
                counts.shape(),
            ));
            let mut result = wide.apply(segment_reduce(fold), [owners, initial]);
            if reduction == Reduction::Mean {
                result = result / counts.max(1.0).cast(wide.dtype).along(0, rank);
            }
            result.cast(rows.dtype).unsqueeze(keeps_axis.then_some(1))
        })?;
        Ok(Varying::Each(reduced))
    }

    /// One slice `[.., 1, 1, ..]`, expanded along the second of those axes, which `target` merges with the first.
    fn repeat(&self, b: &mut Builder, source: ValueId, shape: ValueId, target: ValueId) -> Result<Varying> {
        let sizes = b.integers(target).ok_or_else(|| self.refusal())?;
        let axis = sizes.iter().position(|&size| size == -1).ok_or_else(|| self.refusal())?;
        let slice_shape = &b.ty(source).shape[1..];
        let rank = sizes.len();
        let is_slice =
            slice_shape.len() == rank + 1 && slice_shape[axis].is(1) && slice_shape[axis + 1].is(1);
        if !is_slice || self.iterations.active.is_some() || self.iterations.outer.is_some() {
            return Err(self.refusal());
        }
        let value = b.wire([source, shape, target], |w, [source, shape, target]| {
            let counts = shape.take(1, w.integer(axis as i64 + 1));
            let is_count = w.axes(0..=rank).equals(w.integer(axis as i64 + 1));
            let stays = shape.equals(1.0) | shape.equals(source.dims(1..rank + 2));
            let is_repeat = is_count.choose(shape.at_least(0.0), stays).all();
            let counts = counts.require(is_repeat, Code::Shape, "a count of repeat_interleave is negative");
            let slices = source.squeeze([axis + 1, axis + 2]).take(0, repeated_positions(counts));
            let joined = slices.transpose((1..=axis).chain([0]).chain(axis + 1..rank).collect());
            joined.apply(BuiltIn::Reshape, [target.less(0.0).choose(joined.shape(), target)])
        })?;
        Ok(Varying::Joined { value, axis })
    }
}

/// The bounds of a slice, as positions among the rows of `data`.
fn clamped<'a>(bounds: Wire<'a>, data: Wire<'a>) -> Wire<'a> {
    let size = data.size(0);
    let bounds = bounds.cast(DType::I64);
    bounds.less(0.0).choose(bounds + size, bounds).max(0.0).min(size)
}

fn segment_reduce(reduction: Reduction) -> Op {
    let op = BuiltIn::ScatterReduce.with("axis", 0).with("reduction", reduction);
    if reduction.selects() { op.with("ties", "split") } else { op }
}

pub(super) fn append(
    b: &mut Builder,
    iterations: &Iterations,
    list: Varying,
    item: Varying,
) -> Result<Varying> {
    let Varying::List { id, appended: None } = list else {
        return Err(refusal("appends to a list more than once in an iteration"));
    };
    let piece = match item {
        Varying::Joined { value, axis } => Piece::Joined { value, axis },
        _ => Piece::Each { value: iterations.each(b, item)?, mask: None },
    };
    Ok(Varying::List { id, appended: Some(piece) })
}

/// The piece of a split into single slices that each iteration takes.
pub(super) fn piece_of(
    b: &mut Builder,
    iterations: &Iterations,
    split: Split,
    position: Varying,
) -> Result<Varying> {
    let positions = iterations.numbers(b, position)?;
    let positions = iterations.masked_each(b, positions, 0.0)?;
    let axis = split.axis;
    let rank = b.rank(split.whole);
    let pieces = b.wire([split.whole, split.lengths, positions], |_, [whole, lengths, positions]| {
        let message = "a Loop is supported over the pieces of a split only where each has length 1";
        let positions = positions.require(lengths.equals(1.0).all(), Code::Unsupported, message);
        let slices =
            whole.transpose([axis].into_iter().chain((0..rank).filter(|&other| other != axis)).collect());
        slices.take(0, positions).unsqueeze(split.keeps_axis.then_some(axis + 1))
    })?;
    Ok(Varying::Each(pieces))
}
