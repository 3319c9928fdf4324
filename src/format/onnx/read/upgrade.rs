//! Finds the op that a node of any opset means, and brings the node into the form that the op has here.

use super::builder::Builder;
use super::unpack::Node;
use crate::error::{Result, ensure};
use crate::format::onnx::history::{GRAPHCORE_DOMAIN, GRAPHCORE_MEMORY, former_attributes};
use crate::ir::{Attribute, Op, ValueId, normalize_axis};
use crate::opset::BuiltIn;
use crate::program::Ties;
use crate::tensor::{DType, Scalar, Tensor};

/// Attributes that change nothing here, unless the op defines them: hints, and choices for dtypes that strew
/// lacks.
const IGNORED: [&str; 4] = ["consumed_inputs", "saturate", "round_mode", "stash_type"];

/// An op, and what it is applied to.
pub(super) struct Call {
    pub op: Op,
    pub inputs: Vec<Option<ValueId>>,
}

impl Call {
    pub fn input(&self, position: usize) -> Option<ValueId> {
        self.inputs.get(position).copied().flatten()
    }

    fn set_input(&mut self, position: usize, value: ValueId) {
        self.inputs.resize(self.inputs.len().max(position + 1), None);
        self.inputs[position] = Some(value);
    }

    fn take_attribute(&mut self, name: &str) -> Option<Attribute> {
        self.op.attributes.shift_remove(name)
    }

    fn take_int(&mut self, name: &str) -> Option<i64> {
        self.take_attribute(name)?.as_i64()
    }

    fn default_to(&mut self, name: &str, value: impl Into<Attribute>) {
        self.op.attributes.entry(name.to_owned()).or_insert(value.into());
    }
}

/// The built-in op that a node means, if strew has it in the node's opset and no custom op shadows it.
pub(super) fn built_in(node: &Node) -> Option<BuiltIn> {
    let op = BuiltIn::named(node.op_type).filter(|_| node.custom_op().is_none())?;
    let is_meant = match node.domain {
        GRAPHCORE_DOMAIN => op == BuiltIn::ScatterReduce,
        "" => !op.definition().own && node.opset >= oldest_opset(op),
        _ => false,
    };
    is_meant.then_some(op)
}

/// The first opset in which an op has a form that can be upgraded.
pub(super) fn oldest_opset(op: BuiltIn) -> i64 {
    match op {
        BuiltIn::Tile => 6,
        BuiltIn::Split | BuiltIn::Pad => 2,
        _ => 1,
    }
}

/// The node with the attributes that have become inputs moved there. This needs no input's type.
pub(super) fn with_moved_attributes(
    b: &mut Builder,
    node: &Node,
    inputs: Vec<Option<ValueId>>,
) -> Result<Call> {
    let Some(op) = built_in(node) else {
        let op = node.custom_op().unwrap_or_else(|| Op::new(node.op_type));
        return Ok(Call { op: node.with_attributes(op)?, inputs });
    };
    let mut call = Call { op: node.with_attributes(op.into())?, inputs };
    for name in IGNORED.into_iter().filter(|&name| !op.definition().attributes.contains_key(name)) {
        call.take_attribute(name);
    }
    for (position, name) in (1..).zip(former_attributes(op, node.opset)) {
        if let Some(value) = call.take_attribute(name) {
            call.set_input(position, b.constant(as_tensor(&value)?)?);
        }
    }
    Ok(call)
}

/// A float is a scalar, and integers are a vector.
fn as_tensor(value: &Attribute) -> Result<Tensor<'static>> {
    if let Some(number @ Scalar::Float(_)) = value.as_scalar() {
        return Ok(Tensor::from_scalar(DType::F32, number));
    }
    let items = value.as_list().unwrap_or(std::slice::from_ref(value));
    let numbers: Vec<Scalar> = items.iter().filter_map(Attribute::as_scalar).collect();
    Tensor::from_scalars(DType::I64, &[numbers.len()], numbers)
}

pub(super) fn upgrade(b: &mut Builder, node: &Node, inputs: Vec<Option<ValueId>>) -> Result<Call> {
    use BuiltIn::*;
    let mut call = with_moved_attributes(b, node, inputs)?;
    let Some((op, first)) = built_in(node).zip(call.input(0)) else { return Ok(call) };
    match (op, node.opset) {
        (ScatterReduce, _) => {
            call.default_to("ties", Ties::All.name());
            // To PopART a share of 0 asks for the least memory, which is a wish that changes no result.
            if let Some(share) = node.attribute(GRAPHCORE_MEMORY).filter(|share| share.f() != 0.0) {
                call.default_to("available_memory_proportion", share.f());
            }
        }
        (Add | Sub | Mul | Div | Pow | Equal | Less | Greater | And | Or | Xor, ..7) => {
            call.take_attribute("broadcast");
            if let Some(axis) = call.take_int("axis") {
                lay_second_from(b, &mut call, first, axis)?;
            }
        }
        (PRelu, ..7) if b.rank(first) > 1 && call.input(1).is_some_and(|slope| b.rank(slope) == 1) => {
            lay_second_from(b, &mut call, first, 1)?;
        }
        (Gemm, ..7) => _ = call.take_attribute("broadcast"),
        (Concat, ..4) => call.default_to("axis", 1),
        (Selu, ..6) => {
            call.default_to("alpha", 1.6732f32);
            call.default_to("gamma", 1.0507f32);
        }
        (Clip, ..11) => {
            for (position, default) in [(1, f32::MIN), (2, f32::MAX)] {
                if call.input(position).is_none() && b.ty(first).dtype == DType::F64 {
                    call.set_input(position, b.constant(Tensor::scalar(default))?);
                }
                cast_like(b, &mut call, position, first)?;
            }
        }
        (Pad, ..11) => cast_like(b, &mut call, 2, first)?,
        (OneHot, ..11) => {
            // A negative index did not yet count from the end.
            let beyond = b.wire([first], |w, [indices]| {
                let indices = indices.cast(DType::I64);
                indices.less(0.0).choose(w.integer(i64::MAX), indices)
            })?;
            call.set_input(0, beyond);
        }
        (Dropout, ..10) => {
            let has_mask = node.outputs.get(1).is_some_and(|mask| !mask.is_empty());
            ensure!(!has_mask, Unsupported, "the mask of Dropout is supported from opset 10 on");
            check_testing(&mut call, node)?;
        }
        (BatchNormalization, ..14) => {
            let has_statistics = node.outputs.iter().skip(1).any(|output| !output.is_empty());
            ensure!(
                !has_statistics,
                Unsupported,
                "BatchNormalization in training is supported from opset 14 on"
            );
            let is_spatial = call.take_int("spatial").is_none_or(|flag| flag == 1);
            ensure!(is_spatial, Unsupported, "BatchNormalization is supported with `spatial` 1 only");
            check_testing(&mut call, node)?;
        }
        (Softmax | LogSoftmax, ..13) => return flattened_softmax(b, call, first),
        _ => {}
    }
    Ok(call)
}

/// Before opset 7, a node is in training unless it says otherwise.
fn check_testing(call: &mut Call, node: &Node) -> Result<()> {
    let is_test = call.take_int("is_test").map_or(node.opset >= 7, |flag| flag != 0);
    ensure!(
        is_test,
        Unsupported,
        "{} of opset {} is supported with `is_test` only",
        node.op_type,
        node.opset
    );
    Ok(())
}

fn cast_like(b: &mut Builder, call: &mut Call, position: usize, model: ValueId) -> Result<()> {
    if let Some(input) = call.input(position) {
        call.set_input(position, b.wire([input, model], |_, [input, model]| input.cast(model.dtype))?);
    }
    Ok(())
}

/// Makes the second input's axes meet those of `first` from `axis` on.
fn lay_second_from(b: &mut Builder, call: &mut Call, first: ValueId, axis: i64) -> Result<()> {
    let Some(second) = call.input(1) else { return Ok(()) };
    b.graph.assert_guessed_ranks();
    let laid_rank = b.rank(first) - normalize_axis(axis.into(), b.rank(first))?;
    let added = b.rank(second)..laid_rank;
    call.set_input(1, b.wire([second], |_, [second]| second.unsqueeze(added))?);
    Ok(())
}

/// It used to work on all axes from `axis` on together.
fn flattened_softmax(b: &mut Builder, mut call: Call, input: ValueId) -> Result<Call> {
    let axis = call.take_int("axis").unwrap_or(1);
    if axis == -1 {
        return Ok(call);
    }
    let result = b.wire([input], |_, [input]| {
        input.apply(BuiltIn::Flatten.with("axis", axis), []).apply(call.op, [])
    })?;
    let shape = b.node(BuiltIn::Shape, [input])?;
    Ok(Call { op: BuiltIn::Reshape.with("allowzero", true), inputs: vec![Some(result), Some(shape)] })
}
