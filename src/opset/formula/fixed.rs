//! The part of a formula that is computed before the run.

use super::meaning::{Meaning, misuse};
use crate::error::{Code, Error, Result, ensure, fault, list};
use crate::ir::{Attribute, Type, normalize_axis};
use crate::opset::BuiltIn;
use crate::tensor::Scalar;

pub(super) fn holds(condition: &Attribute) -> bool {
    condition.as_f64() != Some(0.0)
}

/// An operator whose operands are all fixed. `+` also joins lists, and `*` repeats one.
pub(super) fn compute(op: BuiltIn, inputs: &[Meaning]) -> Option<Attribute> {
    match inputs {
        [Meaning::Fixed(operand)] => unary(op, operand),
        [Meaning::Fixed(left), Meaning::Fixed(right)] => binary(op, left, right),
        _ => None,
    }
}

fn unary(op: BuiltIn, operand: &Attribute) -> Option<Attribute> {
    match (op, operand.as_scalar()?) {
        (BuiltIn::Neg, Scalar::Int(value)) => Some(Scalar::Int(-value).into()),
        (BuiltIn::Neg, Scalar::Float(value)) => Some((-value).into()),
        (BuiltIn::Not, _) => Some((!holds(operand)).into()),
        _ => None,
    }
}

fn binary(op: BuiltIn, left: &Attribute, right: &Attribute) -> Option<Attribute> {
    if let (BuiltIn::Add, Some(left), Some(right)) = (op, left.as_list(), right.as_list()) {
        return Some([left, right].concat().into());
    }
    if let (BuiltIn::Mul, Some(items), Some(times)) = (op, left.as_list(), right.as_i64()) {
        return Some(Vec::from_iter((0..times).flat_map(|_| items.iter().cloned())).into());
    }
    let Some((a, b)) = left.as_scalar().zip(right.as_scalar()) else {
        return (op == BuiltIn::Equal).then(|| (left == right).into());
    };
    let x = a.to_f64();
    let y = b.to_f64();
    Some(match (op, a, b) {
        (BuiltIn::Add, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a.saturating_add(b)).into(),
        (BuiltIn::Sub, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a.saturating_sub(b)).into(),
        (BuiltIn::Mul, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a.saturating_mul(b)).into(),
        (BuiltIn::Add, ..) => (x + y).into(),
        (BuiltIn::Sub, ..) => (x - y).into(),
        (BuiltIn::Mul, ..) => (x * y).into(),
        (BuiltIn::Div, ..) => (x / y).into(),
        (BuiltIn::Equal, ..) => a.same_number(b).into(),
        (BuiltIn::Less, ..) => (x < y).into(),
        (BuiltIn::LessOrEqual, ..) => (x <= y).into(),
        (BuiltIn::Greater, ..) => (x > y).into(),
        (BuiltIn::GreaterOrEqual, ..) => (x >= y).into(),
        (BuiltIn::And, ..) => (holds(left) && holds(right)).into(),
        (BuiltIn::Or, ..) => (holds(left) || holds(right)).into(),
        _ => return None,
    })
}

pub(super) fn axis_of(axis: &Attribute, ty: &Type) -> Result<Attribute> {
    match normalize_axis(integer(axis)?.into(), ty.shape.len()) {
        Ok(position) => Ok(position.into()),
        Err(error) => {
            let error = fault!(Attribute, "{} for an input of shape {}", error.message(), list(&ty.shape));
            Err(error.in_attribute("axis"))
        }
    }
}

/// A tensor of one element, without its axes.
pub(super) fn scalar(value: &Attribute) -> Result<Attribute> {
    let tensor = value.as_tensor().ok_or_else(|| misuse(format!("{value} is no tensor")))?;
    ensure!(tensor.len() == 1, Attribute, "its tensor must have one element, not {}", tensor.len());
    Ok(tensor.clone().reshaped(&[]).into())
}

pub(super) fn range(start: &Attribute, end: &Attribute) -> Result<Attribute> {
    Ok(Vec::from_iter(integer(start)?..integer(end)?).into())
}

pub(super) fn require(condition: &Attribute, code: &Attribute, message: &Attribute) -> Result<()> {
    let code = match code.as_str() {
        Some("attribute") => Code::Attribute,
        Some("dtype") => Code::Dtype,
        Some("shape") => Code::Shape,
        Some("unsupported") => Code::Unsupported,
        _ => return Err(misuse(format!("{code} is no code"))),
    };
    if holds(condition) { Ok(()) } else { Err(Error::new(code, message.as_str().unwrap_or_default())) }
}

fn integer(value: &Attribute) -> Result<i64> {
    value.as_i64().ok_or_else(|| misuse(format!("{value} is no integer")))
}
