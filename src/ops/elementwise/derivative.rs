//! The derivative of each elementwise primitive. Graphs and bodies both use these rules.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::Function;
use crate::opset::{BuiltIn, Wire, Wires};
use crate::program::Unary;

/// Who gets the gradient of `Max` or `Min` at a tie.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TieRule {
    Split,
    Leftmost,
}

/// A function with its operands and its result.
pub(crate) struct Application<'a> {
    pub wires: Wires<'a>,
    pub function: Function,
    /// `None` for an optional one that is left out.
    pub operands: Vec<Option<Wire<'a>>>,
    pub result: Wire<'a>,
}

/// For each operand its gradient, or `None` if that is zero.
type Gradients<'a> = Vec<Option<Wire<'a>>>;

impl<'a> Application<'a> {
    /// The gradients before any broadcast is undone.
    pub fn pull_back(&self, g: Wire<'a>, ties: TieRule) -> Gradients<'a> {
        if !self.result.dtype.is_float() {
            return Vec::new();
        }
        let is_float = |operand: &Option<Wire>| operand.is_some_and(|operand| operand.dtype.is_float());
        let gradients = self.by_function(g, ties).into_iter().zip(&self.operands);
        gradients.map(|(gradient, operand)| gradient.filter(|_| is_float(operand))).collect()
    }

    fn by_function(&self, g: Wire<'a>, ties: TieRule) -> Gradients<'a> {
        let present: Vec<Wire> = self.operands.iter().copied().flatten().collect();
        let a = present[0];
        let b = present[present.len() - 1];
        let y = self.result;
        match self.function {
            Function::Identity | Function::Add | Function::Sum => vec![Some(g); present.len()],
            Function::Cast(_) => vec![Some(g.cast(a.dtype))],
            Function::Unary(function) => vec![through_unary(function, a, y, g)],
            Function::Sub => vec![Some(g), Some(-g)],
            Function::Mul => vec![Some(g * b), Some(g * a)],
            Function::AbsorbingMul => vec![Some(g.absorbing_mul(b)), Some(g.absorbing_mul(a))],
            Function::Div => {
                let share = g / b;
                vec![Some(share), Some(-(share * y))]
            }
            Function::Mod | Function::Rem => {
                let quotient = ((a - y) / b).apply(BuiltIn::Round, []);
                vec![Some(g), Some(-(g * quotient))]
            }
            Function::Pow => through_power(a, b, y, g),
            Function::Max | Function::Min => self.through_extremum(&present, g, ties),
            Function::Clip => self.through_clip(a, g),
            Function::Relu => vec![Some(g.except_where(y.equals(0.0)))],
            Function::Where => vec![None, Some(g.only_where(a)), Some(g.except_where(a))],
            Function::Equal
            | Function::Less
            | Function::LessOrEqual
            | Function::Greater
            | Function::GreaterOrEqual
            | Function::And
            | Function::Or
            | Function::Not => Vec::new(),
        }
    }

    fn through_extremum(&self, candidates: &[Wire<'a>], g: Wire<'a>, ties: TieRule) -> Gradients<'a> {
        let hits: Vec<Wire> = candidates.iter().map(|candidate| candidate.attains(self.result)).collect();
        match ties {
            TieRule::Split => {
                let share = g / self.wires.total(hits.iter().map(|hit| hit.cast(g.dtype)));
                hits.into_iter().map(|hit| Some(share.only_where(hit))).collect()
            }
            TieRule::Leftmost => {
                let mut gradients = Vec::new();
                let mut unclaimed = g;
                for hit in hits {
                    gradients.push(Some(unclaimed.only_where(hit)));
                    unclaimed = unclaimed.except_where(hit);
                }
                gradients
            }
        }
    }

    /// The input keeps the gradient on a bound, and the upper bound wins where they cross.
    fn through_clip(&self, x: Wire<'a>, mut g: Wire<'a>) -> Gradients<'a> {
        let low = self.operands.get(1).copied().flatten();
        let high = self.operands.get(2).copied().flatten();
        let raised = low.map_or(x, |low| x.max(low));
        let mut claim = |clipped: Wire<'a>| {
            let claimed = g.only_where(clipped);
            g = g.except_where(clipped);
            claimed
        };
        let to_high = high.map(|high| claim(raised.greater(high)));
        let to_low = low.map(|low| claim(x.less(low)));
        vec![Some(g), to_low, to_high]
    }
}

fn through_unary<'a>(function: Unary, x: Wire<'a>, y: Wire<'a>, g: Wire<'a>) -> Option<Wire<'a>> {
    let of_x = |op: BuiltIn| x.apply(op, []);
    let cosine_of_arc = || ((1.0 - x) * (1.0 + x)).apply(BuiltIn::Sqrt, []);
    Some(match function {
        Unary::Floor | Unary::Ceil | Unary::Round => return None,
        Unary::Neg => -g,
        Unary::Abs => g * x.greater(0.0).choose(x.like(1.0), x.like(-1.0).only_where(x.less(0.0))),
        Unary::Sqrt => g / (2.0 * y),
        Unary::Exp => g * y,
        Unary::Expm1 => g * of_x(BuiltIn::Exp),
        Unary::Log => g / x,
        Unary::Log1p => g / (1.0 + x),
        Unary::Sin => g * of_x(BuiltIn::Cos),
        Unary::Cos => -(g * of_x(BuiltIn::Sin)),
        Unary::Tan => g * (1.0 + y * y),
        Unary::Asin => g / cosine_of_arc(),
        Unary::Acos => -(g / cosine_of_arc()),
        Unary::Atan => g / (1.0 + x * x),
        Unary::Sinh => g * of_x(BuiltIn::Cosh),
        Unary::Cosh => g * of_x(BuiltIn::Sinh),
        Unary::Tanh => g * (1.0 - y * y),
        Unary::Erf => g * (FRAC_2_SQRT_PI * (-(x * x)).apply(BuiltIn::Exp, [])),
    })
}

/// b a^(b - 1) and y log a, each with its limit 0 where it reads 0 times infinity. The operands are replaced
/// there, not the results, so that no infinity reaches a derivative of these.
fn through_power<'a>(a: Wire<'a>, b: Wire<'a>, y: Wire<'a>, g: Wire<'a>) -> Gradients<'a> {
    let exponent = b.cast(a.dtype);
    let is_constant = exponent.equals(0.0) & a.equals(0.0);
    let slope = exponent.absorbing_mul(is_constant.choose(a.like(1.0), a).pow(exponent - 1.0));
    let logarithm = a.equals(0.0).choose(a.like(1.0), a).apply(BuiltIn::Log, []);
    vec![Some(g * slope), Some((g * (y * logarithm)).cast(b.dtype))]
}
