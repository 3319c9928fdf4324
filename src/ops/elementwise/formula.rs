//! What each elementwise primitive computes.

use super::Function;
use crate::program::{Binary, ExprBuilder, Term};
use crate::tensor::{DType, Scalar};

impl Function {
    /// `operands` has `None` for an optional input that is left out.
    pub fn formula(self, e: &mut ExprBuilder, operands: &[Option<Term>]) -> Term {
        let terms: Vec<Term> = operands.iter().copied().flatten().collect();
        let a = terms[0];
        let mut chain = |op: Binary| terms[1..].iter().fold(a, |left, &right| e.binary(op, left, right));
        match self {
            Function::Identity => a,
            Function::Add => chain(Binary::Add),
            Function::Sub => chain(Binary::Sub),
            Function::Mul => chain(Binary::Mul),
            Function::AbsorbingMul => chain(Binary::AbsorbingMul),
            Function::Div => chain(Binary::Div),
            Function::Mod => chain(Binary::Mod),
            Function::Rem => chain(Binary::Rem),
            Function::Max | Function::Or => chain(Binary::Max),
            Function::Min | Function::And => chain(Binary::Min),
            Function::Equal => chain(Binary::Equal),
            Function::Less => chain(Binary::Less),
            Function::LessOrEqual => chain(Binary::LessOrEqual),
            Function::Greater => e.binary(Binary::Less, terms[1], a),
            Function::GreaterOrEqual => e.binary(Binary::LessOrEqual, terms[1], a),
            Function::Cast(to) => e.cast(a, to),
            Function::Where => e.choose(a, terms[1], terms[2]),
            Function::Unary(function) => e.unary(function, a),
            Function::Not => with_zero(e, Binary::Equal, a),
            Function::Relu => with_zero(e, Binary::Max, a),
            Function::Clip => clip(e, a, &operands[1..]),
            Function::Pow => power(e, a, terms[1]),
            Function::Sum => sum(e, a, &terms[1..]),
        }
    }

    /// Of one element of a result of this dtype.
    pub fn effort(self, dtype: DType) -> f64 {
        match self {
            Function::Identity => 0.0,
            Function::Unary(function) => function.effort(dtype),
            Function::Div => Binary::Div.effort(dtype),
            Function::Pow => Binary::Pow.effort(dtype),
            Function::Mod | Function::Rem => Binary::Mod.effort(dtype),
            _ => Binary::Add.effort(dtype),
        }
    }
}

fn with_zero(e: &mut ExprBuilder, op: Binary, x: Term) -> Term {
    let zero = e.number(0.0, x);
    e.binary(op, x, zero)
}

/// A bound that is left out is the dtype's least or greatest finite number.
fn clip(e: &mut ExprBuilder, x: Term, bounds: &[Option<Term>]) -> Term {
    let dtype = e.dtype(x);
    let (least, greatest) = Scalar::finite_range(dtype);
    let mut bound = |position: usize, default: Scalar| match bounds.get(position) {
        Some(&Some(bound)) => bound,
        _ => e.constant(default, dtype),
    };
    let lower = bound(0, least);
    let upper = bound(1, greatest);
    let raised = e.binary(Binary::Max, x, lower);
    e.binary(Binary::Min, raised, upper)
}

fn power(e: &mut ExprBuilder, base: Term, exponent: Term) -> Term {
    let dtype = e.dtype(base);
    if dtype.accumulator() == DType::F32
        && let Some(power) = small_power(e, base, exponent)
    {
        return power;
    }
    let common = match (dtype.is_float(), e.dtype(exponent)) {
        (true, other) if other == dtype => dtype,
        (false, DType::U64) => DType::U64,
        (false, other) if other.is_integer() => DType::I64,
        _ => DType::F64,
    };
    let base = e.cast(base, common);
    let exponent = e.cast(exponent, common);
    let power = e.binary(Binary::Pow, base, exponent);
    e.cast(power, dtype)
}

/// A few multiplications, if the exponent is a small whole constant. Beyond a cube they round too often for `f32`.
fn small_power(e: &mut ExprBuilder, base: Term, exponent: Term) -> Option<Term> {
    const GREATEST: f64 = 16.0;
    let exponent = e.as_constant(exponent)?.to_f64();
    if exponent.fract() != 0.0 || !(1.0..=GREATEST).contains(&exponent.abs()) {
        return None;
    }
    let count = exponent.abs() as u32;
    let factor = e.cast(base, if (-1.0..=3.0).contains(&exponent) { DType::F32 } else { DType::F64 });
    let mut power = factor;
    for bit in (0..count.ilog2()).rev() {
        power = e.binary(Binary::Mul, power, power);
        if count >> bit & 1 == 1 {
            power = e.binary(Binary::Mul, power, factor);
        }
    }
    if exponent < 0.0 {
        let one = e.number(1.0, power);
        power = e.binary(Binary::Div, one, power);
    }
    Some(e.cast(power, e.dtype(base)))
}

/// In the accumulator dtype, and so rounded once.
fn sum(e: &mut ExprBuilder, first: Term, others: &[Term]) -> Term {
    let mut total = e.widen(first);
    for &term in others {
        let term = e.widen(term);
        total = e.binary(Binary::Add, total, term);
    }
    e.cast(total, e.dtype(first))
}
