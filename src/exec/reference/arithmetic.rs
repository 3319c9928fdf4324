//! Scalar arithmetic: exact or in `f64`, then rounded to the dtype. For `f32`, that second rounding of a
//! sum, product, quotient or root gives what a single one would.

use crate::error::Result;
use crate::kernel::loops::compute_one;
use crate::program::division_by_zero;
use crate::program::{Binary, Expr, Instruction, Unary};
use crate::tensor::Scalar::{Float, Int};
use crate::tensor::{DType, Scalar};

pub(super) fn evaluate(expr: &Expr, inputs: &[Scalar]) -> Result<Vec<Scalar>> {
    let mut terms: Vec<Scalar> = Vec::with_capacity(expr.instructions.len());
    for &(instruction, dtype) in &expr.instructions {
        let approximated = |a: Scalar, b: Scalar| {
            compute_one(instruction, a.to_f64() as f32, b.to_f64() as f32).map(|result| Float(result.into()))
        };
        terms.push(match instruction {
            Instruction::Unary(op, a) if dtype == DType::F32 && is_approximated(op) => {
                approximated(terms[a], terms[a])?
            }
            Instruction::Binary(Binary::Pow, a, b) if dtype == DType::F32 => {
                approximated(terms[a], terms[b])?
            }
            Instruction::Input(position) => inputs[position],
            Instruction::Constant(value) => value,
            Instruction::Cast(a) => terms[a].cast(dtype),
            Instruction::Unary(op, a) => unary(op, terms[a]).cast(dtype),
            Instruction::Binary(op, a, b) => binary(op, terms[a], terms[b], dtype)?,
            Instruction::Where(condition, a, b) => terms[if terms[condition] == Int(0) { b } else { a }],
        });
    }
    Ok(expr.results.iter().map(|&result| terms[result]).collect())
}

/// Whether its `f32` may be off by a unit or two. The kernels' own test holds that to `f64`.
fn is_approximated(op: Unary) -> bool {
    use Unary::*;
    matches!(op, Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf)
}

fn unary(op: Unary, a: Scalar) -> Scalar {
    match (op, a) {
        (Unary::Neg, Int(a)) => Int(-a),
        (Unary::Abs, Int(a)) => Int(a.abs()),
        _ => Float(op.on_f64()(a.to_f64())),
    }
}

/// Whether `new` takes the place of `current` in a maximum or minimum.
pub(super) fn replaces(op: Binary, current: Scalar, new: Scalar) -> bool {
    let (low, high) = if op == Binary::Max { (current, new) } else { (new, current) };
    less(low, high) || (new.is_nan() && !current.is_nan())
}

fn less(a: Scalar, b: Scalar) -> bool {
    if let (Int(a), Int(b)) = (a, b) { a < b } else { a.to_f64() < b.to_f64() }
}

pub(super) fn binary(op: Binary, a: Scalar, b: Scalar, dtype: DType) -> Result<Scalar> {
    let equal = a.same_number(b) && !a.is_nan();
    let exact = match (op, a, b) {
        (Binary::Max | Binary::Min, ..) => {
            if replaces(op, a, b) {
                b
            } else {
                a
            }
        }
        (Binary::Equal, ..) => Int(equal.into()),
        (Binary::Less, ..) => Int(less(a, b).into()),
        (Binary::LessOrEqual, ..) => Int((less(a, b) || equal).into()),
        (Binary::Div | Binary::Mod | Binary::Rem, Int(_), Int(0)) | (Binary::Pow, Int(0), Int(..0)) => {
            return Err(division_by_zero());
        }
        (Binary::Add, Int(a), Int(b)) => Int(a + b),
        (Binary::Sub, Int(a), Int(b)) => Int(a - b),
        (Binary::Mul | Binary::AbsorbingMul, Int(a), Int(b)) => Int(a.wrapping_mul(b)),
        (Binary::Div, Int(a), Int(b)) => Int(a / b),
        (Binary::Mod, Int(a), Int(b)) => Int((a % b + b) % b),
        (Binary::Rem, Int(a), Int(b)) => Int(a % b),
        (Binary::Pow, Int(a), Int(b)) => Int(power(a, b)),
        (Binary::Add, ..) => Float(a.to_f64() + b.to_f64()),
        (Binary::Sub, ..) => Float(a.to_f64() - b.to_f64()),
        (Binary::Mul, ..) => Float(a.to_f64() * b.to_f64()),
        (Binary::Div, ..) => Float(a.to_f64() / b.to_f64()),
        (Binary::AbsorbingMul, ..) => Float(absorbing_product(a.to_f64(), b.to_f64())),
        (Binary::Mod, ..) => Float(floored_remainder(a.to_f64(), b.to_f64())),
        (Binary::Rem, ..) => Float(a.to_f64() % b.to_f64()),
        (Binary::Pow, ..) => Float(a.to_f64().powf(b.to_f64())),
    };
    Ok(exact.cast(dtype))
}

fn absorbing_product(a: f64, b: f64) -> f64 {
    let absorbs = (a == 0.0 || b == 0.0) && (a * b).is_nan();
    if absorbs { 0.0 } else { a * b }
}

fn floored_remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest == 0.0 {
        0f64.copysign(b)
    } else if (rest < 0.0) != (b < 0.0) {
        rest + b
    } else {
        rest
    }
}

fn power(base: i128, exponent: i128) -> i128 {
    match exponent {
        0 => 1,
        ..0 if base.abs() == 1 => power(base, -exponent),
        ..0 => 0,
        _ => power(base.wrapping_mul(base), exponent / 2).wrapping_mul(if exponent % 2 == 1 {
            base
        } else {
            1
        }),
    }
}
