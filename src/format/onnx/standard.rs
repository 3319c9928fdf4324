//! Our own ops, and our own uses of ONNX's, in the standard ops of opset 18.

use super::standard_indexed;
use crate::error::Result;
use crate::ir::Operand::{Absent, Input};
use crate::ir::{Attribute, Fragment, Node, Op, Operand, Site};
use crate::ops::combinator::ProductOfOthers;
use crate::ops::indexed::{Gather, InRange, Initial, OnnxScatter, OtherFactors, Scatter};
use crate::ops::layout::Transpose;
use crate::program::Reduction;
use crate::tensor::{DType, Scalar};

/// Whether a node of one of ONNX's ops uses nothing that strew or a later opset has added to it.
pub(super) fn is_plain(node: &Node, site: &Site) -> bool {
    let Some(OnnxScatter { rule, .. }) = node.operator_as() else { return node.op.name() != "TensorScatter" };
    let reduces = matches!(rule.reduction, Reduction::Sum | Reduction::Mul | Reduction::Max | Reduction::Min);
    let in_own_dtype = site.dtype(0) == site.dtype(0).accumulator() && site.dtype(0) != DType::Bool;
    node.op.name() != "Scatter"
        && rule.include_initial
        && !rule.skips
        && (rule.reduction == Reduction::None || (reduces && in_own_dtype))
}

/// Adds to `f` the standard form of an op that has no expansion, or none that can be written.
pub(super) fn respell(node: &Node, site: &Site, f: &Fragment) -> Result<bool> {
    let inputs = |from: usize| {
        (from..site.inputs.len()).map(|position| if site.has(position) { Input(position) } else { Absent })
    };
    let is_bool = site.input(0).is_some_and(|ty| ty.dtype == DType::Bool);
    let chain = |op: &str| inputs(1).fold(Input(0), |left, right| f.add(op, [left, right]));
    if let Some(scatter) = node.operator_as::<Scatter>() {
        standard_indexed::scatter(scatter, site, f);
        return Ok(true);
    }
    let result = match node.op.name() {
        "SumToShape" => sum_to_shape(site, f),
        "AbsorbingMul" => chain("Mul"),
        "SliceGrad" => {
            // Slices the positions of the elements, and writes to those.
            let flat = |value: Operand| f.add("Reshape", [value, f.integers([-1])]);
            let zeros = f.add("Expand", [f.number(0.0, site.dtype(0)), Input(1)]);
            let positions = f.reshape(f.iota(f.add("Size", [zeros])), Input(1));
            let kept = f.add("Slice", [positions].into_iter().chain(inputs(2)));
            f.reshape(f.add("ScatterElements", [flat(zeros), flat(kept), flat(Input(0))]), Input(1))
        }
        "Transpose" if node.op.attribute("perm").is_some_and(has_negatives) => {
            let order = node.operator_as::<Transpose>().map(|op| op.order(site.rank(0))).transpose()?;
            f.transpose(Input(0), order.unwrap_or_default())
        }
        "Relu" if site.dtype(0).is_integer() => f.add("Max", [Input(0), f.number(0.0, site.dtype(0))]),
        "Squeeze" if site.input(1).is_some_and(|axes| axes.element_count() == Some(0)) => Input(0),
        "Clip" if site.inputs[1..].iter().flatten().any(|bound| !bound.ty.shape.is_empty()) => {
            let scalar = |bound| if bound == Absent { bound } else { f.reshape(bound, f.axes([])) };
            f.add("Clip", [Input(0)].into_iter().chain(inputs(1).map(scalar)))
        }
        name if needs_i64(name, site) => {
            let is_data = |position: usize| position == 0 || matches!(name, "MatMul" | "Gemm");
            let widen = |(position, input)| {
                if is_data(position) && input != Absent { f.cast(input, DType::I64) } else { input }
            };
            f.cast(f.add(node.op.clone(), inputs(0).enumerate().map(widen)), site.dtype(0))
        }
        "Max" if is_bool => chain("Or"),
        "Min" if is_bool => chain("And"),
        "Sum" if site.dtype(0).is_integer() => chain("Add"),
        "ReduceMax" | "ReduceMin" if is_bool => {
            let reduced = f.add(node.op.clone(), [f.cast(Input(0), DType::I32)].into_iter().chain(inputs(1)));
            f.add("Greater", [reduced, f.number(0.0, DType::I32)])
        }
        _ => match internal(node, site, f) {
            Some(result) => result,
            None => return Ok(false),
        },
    };
    f.result(0, result);
    Ok(true)
}

fn has_negatives(list: &Attribute) -> bool {
    list.as_list().unwrap_or_default().iter().any(|item| item.as_i64().is_some_and(i64::is_negative))
}

/// Whether ONNX has the op for wide or signed integers only, or would let a mean's sum wrap.
fn needs_i64(op: &str, site: &Site) -> bool {
    let Some(dtype) = site.input(0).map(|ty| ty.dtype).filter(|dtype| dtype.is_integer()) else {
        return false;
    };
    match op {
        "Neg" => dtype.integer_range().0 == 0,
        "Pow" => !matches!(dtype, DType::I32 | DType::I64),
        "MatMul" | "Gemm" | "ReduceSum" => dtype.size() < 4,
        "ReduceMean" => dtype.size() < 8,
        _ => false,
    }
}

fn internal(node: &Node, site: &Site, f: &Fragment) -> Option<Operand> {
    if let Some(&Gather(access)) = node.operator_as() {
        Some(standard_indexed::gather(access, site, f))
    } else if let Some(&OtherFactors(access)) = node.operator_as() {
        let spread = |table: Operand| f.add(Gather(access).op(), [table, Input(1), f.shape(Input(0))]);
        let product = |factors| {
            Scatter::new(access, Reduction::Mul, Initial::Tensor).add(
                f,
                factors,
                Input(1),
                f.add("Mul", [Input(2), Input(3)]),
            )
        };
        let count = |flags| {
            Scatter::new(access, Reduction::Sum, Initial::Fill(Scalar::Int(0))).add(
                f,
                flags,
                Input(1),
                f.shape(Input(2)),
            )
        };
        Some(product_of_others(
            f,
            site.dtype(0),
            |factors| spread(product(factors)),
            |flags| spread(count(flags)),
        ))
    } else if let Some(&ProductOfOthers { axis }) = node.operator_as() {
        let reduce = |operator: &str, x| {
            f.add(Op::new("Reduce").with("operator", operator).with("axis", axis).with("keepdims", true), [x])
        };
        Some(product_of_others(
            f,
            site.dtype(0),
            |factors| reduce("mul", factors),
            |flags| reduce("sum", flags),
        ))
    } else {
        node.operator_as::<InRange>().map(|_| Input(0))
    }
}

/// ONNX has no running product, so this counts the zeros and divides the product of the rest.
fn product_of_others(
    f: &Fragment,
    dtype: DType,
    product: impl Fn(Operand) -> Operand,
    count: impl Fn(Operand) -> Operand,
) -> Operand {
    let is_zero = f.add("Equal", [Input(0), f.number(0.0, dtype)]);
    let factors = f.add("Where", [is_zero, f.number(1.0, dtype), Input(0)]);
    let own_zero = f.cast(is_zero, DType::I32);
    f.keep(f.add("Equal", [count(own_zero), own_zero]), f.add("Div", [product(factors), factors]), dtype)
}

fn sum_to_shape(site: &Site, f: &Fragment) -> Operand {
    let from = site.shape(0);
    let to = &site.outputs[0].ty.shape;
    let added = from.len() - to.len();
    let axes = match to.iter().zip(&from[added..]).all(|(to, from)| to.size().is_some() || to == from) {
        true => f.axes((0..from.len()).filter(|&axis| axis < added || to[axis - added].is(1))),
        false => {
            let padded = f.concat(0, [f.axes(vec![1; added]), f.cast(Input(1), DType::I64)]);
            f.add("Reshape", [f.add("NonZero", [f.add("Equal", [padded, f.integer(1)])]), f.integers([-1])])
        }
    };
    f.reshape(f.add(Op::new("ReduceSum").with("noop_with_empty_axes", true), [Input(0), axes]), Input(1))
}
