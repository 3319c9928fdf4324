//! What each elementwise op computes.

use super::Function;
use crate::program::{Binary, ExprBuilder, Term, Unary};
use crate::tensor::{DType, Scalar};

impl Function {
    /// `operands` has `None` for an optional input that is left out.
    pub fn formula(self, e: &mut ExprBuilder, operands: &[Option<Term>]) -> Term {
        let terms: Vec<Term> = operands.iter().copied().flatten().collect();
        let a = terms[0];
        let dtype = e.dtype(terms[0]);
        let mut fold = |op: Binary| terms[1..].iter().fold(a, |left, &right| e.binary(op, left, right));
        match self {
            Function::Identity => a,
            Function::Add => fold(Binary::Add),
            Function::Sub => fold(Binary::Sub),
            Function::Mul => fold(Binary::Mul),
            Function::Div => fold(Binary::Div),
            Function::Mod => fold(Binary::Mod),
            Function::Max | Function::Or => fold(Binary::Max),
            Function::Min | Function::And => fold(Binary::Min),
            Function::Equal => fold(Binary::Equal),
            Function::Less => fold(Binary::Less),
            Function::LessOrEqual => fold(Binary::LessOrEqual),
            Function::Greater => e.binary(Binary::Less, terms[1], a),
            Function::GreaterOrEqual => e.binary(Binary::LessOrEqual, terms[1], a),
            Function::Cast(to) => e.cast(a, to),
            Function::Where => e.choose(a, terms[1], terms[2]),
            Function::Neg => e.unary(Unary::Neg, a),
            Function::Abs => e.unary(Unary::Abs, a),
            Function::Exp => e.unary(Unary::Exp, a),
            Function::Log => e.unary(Unary::Log, a),
            Function::Sqrt => e.unary(Unary::Sqrt, a),
            Function::Tanh => e.unary(Unary::Tanh, a),
            Function::Not | Function::Relu => {
                let zero = e.number(0.0, a);
                e.binary(if self == Function::Not { Binary::Equal } else { Binary::Max }, a, zero)
            }
            Function::Clip => {
                let bounds = [Binary::Max, Binary::Min].into_iter().zip(&operands[1..]);
                bounds.fold(a, |value, (op, bound)| bound.map_or(value, |bound| e.binary(op, value, bound)))
            }
            Function::Pow => {
                let common = match (dtype.is_float(), e.dtype(terms[1])) {
                    (true, exponent) if exponent == dtype => dtype,
                    (false, DType::U64) => DType::U64,
                    (false, exponent) if exponent.is_integer() => DType::I64,
                    _ => DType::F64,
                };
                let base = e.cast(a, common);
                let exponent = e.cast(terms[1], common);
                let power = e.binary(Binary::Pow, base, exponent);
                e.cast(power, dtype)
            }
            Function::Sum => rounded_once(e, a, |e, first| {
                terms[1..].iter().fold(first, |sum, &term| {
                    let term = e.widen(term);
                    e.binary(Binary::Add, sum, term)
                })
            }),
            Function::Sigmoid => rounded_once(e, a, |e, x| {
                let one = e.number(1.0, x);
                let negated = e.unary(Unary::Neg, x);
                let decay = e.unary(Unary::Exp, negated);
                let denominator = e.binary(Binary::Add, one, decay);
                e.binary(Binary::Div, one, denominator)
            }),
            Function::LeakyRelu(alpha) => rounded_once(e, a, |e, x| scale_negatives(e, x, alpha, x)),
            Function::Elu(alpha) => rounded_once(e, a, |e, x| {
                let curve = e.unary(Unary::Expm1, x);
                scale_negatives(e, x, alpha, curve)
            }),
        }
    }
}

/// Evaluates `formula` in the accumulator dtype of `x`.
fn rounded_once(e: &mut ExprBuilder, x: Term, formula: impl FnOnce(&mut ExprBuilder, Term) -> Term) -> Term {
    let wide = e.widen(x);
    let result = formula(e, wide);
    e.cast(result, e.dtype(x))
}

/// `alpha * below` where `x` is negative, else `x`.
fn scale_negatives(e: &mut ExprBuilder, x: Term, alpha: Scalar, below: Term) -> Term {
    let zero = e.number(0.0, x);
    let alpha = e.number(alpha.to_f64(), x);
    let negative = e.binary(Binary::Less, x, zero);
    let scaled = e.binary(Binary::Mul, alpha, below);
    e.choose(negative, scaled, x)
}
