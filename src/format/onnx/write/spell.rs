//! Our own ops, and our own uses of ONNX's, in ops that the opset has.

use super::indexed;
use super::kernels::Opset;
use super::kernels::unwritable;
use super::widen::Halves;
use crate::error::Result;
use crate::ir::{Attribute, Node, Op, Site};
use crate::ops::combinator::{AssociativeScan, Combine, Reduce, ReduceByIndex};
use crate::ops::layout::Transpose;
use crate::opset::{BuiltIn, DTypes, Wire, Wires};
use crate::program::Reduction;
use crate::tensor::{DType, Scalar};

/// Gives the node's outputs to `w` and returns true, if the node needs a spelling other than its expansion.
pub(super) fn spell(w: Wires, node: &Node, opset: Opset) -> Result<bool> {
    if indexed::spell(w, node) || combinator(w, node)? {
        return Ok(true);
    }
    let Some(op) = BuiltIn::of(&node.op).filter(|_| w.site.has(0)) else { return Ok(false) };
    let spelled = match arithmetic(w, node, op, opset)? {
        Some(result) => Some(result),
        None => reduction(w, node, op).or(layout(w, node, op, opset)?),
    };
    spelled.inspect(|&result| w.give(0, result));
    Ok(spelled.is_some())
}

/// Gives the node again and returns true, if it has indices, sizes or axes in a form that only strew takes.
pub(super) fn with_plain_integers(w: Wires, node: &Node, op: BuiltIn) -> bool {
    let given = w.inputs_from(0);
    let mut inputs = given.clone();
    for (position, input) in inputs.iter_mut().enumerate() {
        let port = op.definition().input(position).filter(|port| port.dtypes == DTypes::Integer);
        let Some((port, wire)) = port.zip(input.as_mut()) else { continue };
        *wire = wire.cast(DType::I64);
        *wire = match (port.name.as_str(), w.site.rank(position)) {
            ("axis", 1) => wire.squeeze([0]),
            ("axis" | "indices", _) => *wire,
            (_, 0) => wire.unsqueeze([0]),
            _ => *wire,
        };
    }
    if inputs == given {
        return false;
    }
    let dtypes = Vec::from_iter(w.site.outputs.iter().map(|output| output.ty.dtype));
    for (position, output) in w.nodes(node.op.clone(), inputs, &dtypes).into_iter().enumerate() {
        w.give(position, output);
    }
    true
}

fn flag(node: &Node, name: &str) -> bool {
    node.op.attribute(name).and_then(Attribute::as_i64) == Some(1)
}

fn combinator(w: Wires, node: &Node) -> Result<bool> {
    let each_input = |spelling: &dyn for<'a> Fn(Wires<'a>, Wire<'a>) -> Result<Wire<'a>>| {
        for position in 0..w.site.inputs.len() {
            w.give(position, spelling(w, w.input(position))?);
        }
        Ok(true)
    };
    if let Some(reduce) = node.operator_as::<Reduce>() {
        let Combine::Named(reduction) = reduce.combiner.operator else { return Err(unwritable("a body")) };
        return each_input(&|w, input| {
            let op = match reduction.on(input.dtype) {
                Reduction::Max => BuiltIn::ReduceMax,
                Reduction::Min => BuiltIn::ReduceMin,
                Reduction::Mul => BuiltIn::ReduceProd,
                _ => BuiltIn::ReduceSum,
            };
            Ok(input.apply(op.with("keepdims", reduce.keep_dims), [w.integers([reduce.combiner.axis])]))
        });
    }
    if let Some(AssociativeScan { combiner, scan, .. }) = node.operator_as() {
        if combiner.operator != Combine::Named(Reduction::Sum) {
            return Err(unwritable("a scan other than a sum"));
        }
        return each_input(&|w, input| {
            let op = BuiltIn::CumSum.with("exclusive", scan.exclusive).with("reverse", scan.reverse);
            let numbers = if input.dtype == DType::Bool { input.cast(DType::I64) } else { input };
            Ok(numbers.apply(op, [w.integer(combiner.axis)]).cast(input.dtype))
        });
    }
    match node.operator_as::<ReduceByIndex>().map(|op| &op.combiner.operator) {
        Some(Combine::Body(_)) => Err(unwritable("a body")),
        _ => Ok(false),
    }
}

fn arithmetic<'a>(w: Wires<'a>, node: &Node, op: BuiltIn, opset: Opset) -> Result<Option<Wire<'a>>> {
    use BuiltIn::*;
    let x = w.input(0);
    let is_float = x.dtype.is_float();
    let is_old = opset == Opset::Eleven;
    let chain =
        |combine: fn(Wire<'a>, Wire<'a>) -> Wire<'a>| w.inputs_from(1).into_iter().flatten().fold(x, combine);
    Ok(Some(match op {
        Max if x.dtype == DType::Bool => chain(|a, b| a | b),
        Min if x.dtype == DType::Bool => chain(|a, b| a & b),
        Max if is_old && !is_float => chain(|a, b| a.less(b).choose(b, a)),
        Min if is_old && !is_float => chain(|a, b| b.less(a).choose(b, a)),
        LessOrEqual if is_old => x.less(w.input(1)) | x.equals(w.input(1)),
        GreaterOrEqual if is_old => x.greater(w.input(1)) | x.equals(w.input(1)),
        Sum if !is_float => chain(|a, b| a + b),
        Relu if !is_float => x.max(0.0),
        Clip => return Ok(clip(w, is_old)),
        Pow => return power(w, is_old),
        Mod if is_float && !flag(node, "fmod") => {
            let divisor = w.input(1);
            let rest = x.apply(Mod.with("fmod", true), [divisor]);
            let has_wrong_sign =
                (rest.less(0.0) & divisor.greater(0.0)) | (rest.greater(0.0) & divisor.less(0.0));
            has_wrong_sign.choose(rest + divisor, rest)
        }
        Mod if !is_float && flag(node, "fmod") => x - x / w.input(1) * w.input(1),
        AbsorbingMul => {
            let other = w.input(1);
            let product = x * other;
            product.except_where(product.is_nan() & (x.equals(0.0) | other.equals(0.0)))
        }
        Expm1 => {
            let wide = x.widen();
            ((wide * 0.5).apply(Tanh, []) * (wide.apply(Exp, []) + 1.0)).cast(x.dtype)
        }
        Log1p => {
            // The quotient makes up for what the sum has rounded away.
            let wide = x.widen();
            let sum = wide + 1.0;
            let is_own_result = sum.equals(1.0) | sum.equals(f64::INFINITY);
            let added = is_own_result.choose(wide.like(1.0), sum - 1.0);
            is_own_result.choose(wide, sum.apply(Log, []) * (wide / added)).cast(x.dtype)
        }
        Range if x.dtype == DType::U64 => {
            let delta = w.input(2);
            let span = w.input(1).max(x) - x;
            let count = span / delta + span.modulo(delta).min(1.0);
            x + count.cast(DType::I64).iota().cast(x.dtype) * delta
        }
        NonZero if x.dtype != DType::Bool => w.node(NonZero, [!x.equals(0.0)], DType::I64),
        Require => {
            // Where the condition fails, this index is out of range.
            let index = (!w.input(1)).cast(DType::I64).reshape(w.axes([]));
            x.unsqueeze([0]).take(0, index)
        }
        _ => return Ok(None),
    }))
}

fn clip(w: Wires, is_old: bool) -> Option<Wire> {
    let x = w.input(0);
    let bounds = [1, 2].map(|position| w.optional(position));
    if w.site.inputs[1..].iter().flatten().any(|bound| !bound.ty.shape.is_empty()) {
        let [lower, upper] = bounds.map(|bound| bound.map(|bound| bound.reshape(w.axes([]))));
        return Some(w.node(BuiltIn::Clip, [Some(x), lower, upper], x.dtype));
    }
    // A Clip that is widened would take its default bounds from the wide dtype.
    let is_lacking = x.dtype == DType::BF16 || (is_old && x.dtype != DType::F32);
    let (least, greatest) = Scalar::finite_range(x.dtype);
    let lower = bounds[0].unwrap_or(w.scalar(least, x.dtype));
    let upper = bounds[1].unwrap_or(w.scalar(greatest, x.dtype));
    is_lacking.then(|| x.max(lower).min(upper))
}

fn power(w: Wires, is_old: bool) -> Result<Option<Wire>> {
    let base = w.input(0);
    let mut exponent = w.input(1);
    if base.dtype.is_integer() && exponent.dtype == DType::U64 {
        // This fits an `i64`, and powers that wrap repeat with this period.
        let period = exponent.like(2f64.powi(62));
        exponent = exponent.less(period).choose(exponent, exponent.modulo(period) + period);
    }
    let common = match (base.dtype.is_float(), exponent.dtype.is_float()) {
        (true, true) if base.dtype == exponent.dtype => base.dtype.accumulator(),
        (false, false) if is_old => return Err(unwritable("a power of integers")),
        (false, false) => DType::I64,
        _ => DType::F64,
    };
    if base.dtype == common && exponent.dtype == common {
        return Ok(None);
    }
    Ok(Some(base.cast(common).pow(exponent.cast(common)).cast(base.dtype)))
}

fn reduction<'a>(w: Wires<'a>, node: &Node, op: BuiltIn) -> Option<Wire<'a>> {
    use BuiltIn::*;
    let x = w.input(0);
    let sum = |value: Wire<'a>| {
        value.apply(Op { attributes: node.op.attributes.clone(), ..ReduceSum.into() }, w.optional(1))
    };
    Some(match op {
        ReduceSum | ReduceMean | ReduceProd | ReduceMax | ReduceMin
            if flag(node, "noop_with_empty_axes") && has_no_axes(w.site) =>
        {
            x
        }
        // ONNX Runtime adds integers as floats, which hold the sums of their halves exactly.
        ReduceSum if x.dtype == DType::U64 => {
            let Halves { high, low } = Halves::of(x);
            Halves { high: sum(high), low: sum(low) }.joined(x.dtype)
        }
        ReduceMean if x.dtype.is_integer() => {
            let total = sum(if x.dtype == DType::U64 { x } else { x.cast(DType::I64) });
            let count = x.count() / total.count().max(1.0);
            (total / count.cast(total.dtype)).cast(x.dtype)
        }
        SumToShape => sum_to_shape(w),
        ProductOfOthers => {
            let axis = node.op.attribute("axis").and_then(Attribute::as_i64).unwrap_or(0);
            let along_axis = |op: BuiltIn, value: Wire<'a>| value.apply(op, [w.integers([axis])]);
            indexed::product_of_others(
                x,
                |factors| along_axis(ReduceProd, factors),
                |flags| along_axis(ReduceSum, flags),
            )
        }
        _ => return None,
    })
}

fn has_no_axes(site: &Site) -> bool {
    site.input(1).is_none_or(|axes| axes.element_count() == Some(0))
}

fn sum_to_shape(w: Wires) -> Wire {
    let from = w.site.shape(0);
    let to = &w.site.outputs[0].ty.shape;
    let added = from.len() - to.len();
    let shape = w.input(1).cast(DType::I64);
    let axes_are_known = to.iter().zip(&from[added..]).all(|(to, from)| to.size().is_some() || to == from);
    if axes_are_known {
        let is_stretched = |axis: &usize| *axis >= added && to[axis - added].is(1);
        let summed = w.input(0).sum((0..from.len()).filter(|axis| *axis < added || is_stretched(axis)));
        return summed.squeeze(0..added);
    }
    let is_one = w.concat(0, [w.axes(vec![1; added]), shape.flatten()]).equals(1.0);
    let axes = w.node(BuiltIn::NonZero, [is_one], DType::I64).squeeze([0]);
    w.input(0).apply(BuiltIn::ReduceSum.with("noop_with_empty_axes", true), [axes]).reshape(shape)
}

fn layout<'a>(w: Wires<'a>, node: &Node, op: BuiltIn, opset: Opset) -> Result<Option<Wire<'a>>> {
    use BuiltIn::*;
    let x = w.input(0);
    let rank = w.site.rank(0);
    let int = |name: &str| node.op.attribute(name).and_then(Attribute::as_i64);
    Ok(Some(match op {
        Squeeze | Unsqueeze if w.site.has(1) && has_no_axes(w.site) => x,
        Shape if opset == Opset::Eleven && !node.op.attributes.is_empty() => {
            x.shape().slice(0, int("start").unwrap_or(0), int("end").unwrap_or(i64::MAX))
        }
        Transpose if rank < 2 => x,
        Transpose if node.op.attribute("perm").is_some_and(has_negatives) => {
            let order = node.operator_as::<self::Transpose>().map(|op| op.order(rank)).transpose()?;
            x.transpose(order.unwrap_or_default())
        }
        SliceGrad => write_slice(w, x.like(0.0).expand(w.input(1)), x),
        SliceAssign => write_slice(w, x, w.input(1)),
        _ => return Ok(None),
    }))
}

/// Slices the positions of the elements, and writes to those.
fn write_slice<'a>(w: Wires<'a>, base: Wire<'a>, piece: Wire<'a>) -> Wire<'a> {
    let positions = base.count().iota().reshape(base.shape());
    let kept = w.node(BuiltIn::Slice, [Some(positions)].into_iter().chain(w.inputs_from(2)), DType::I64);
    base.flatten().apply(BuiltIn::ScatterElements, [kept.flatten(), piece.flatten()]).reshape(base.shape())
}

fn has_negatives(list: &Attribute) -> bool {
    list.as_list().unwrap_or_default().iter().any(|item| item.as_i64().is_some_and(i64::is_negative))
}
