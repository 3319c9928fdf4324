//! The derivative of each elementwise op. Graphs and bodies both use these rules.

use super::Function;
use crate::ir::{Fragment, Operand};
use crate::tensor::DType;

/// Who gets the gradient of `Max` or `Min` at a tie.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TieRule {
    Split,
    Leftmost,
}

/// A function with its operands and its result.
pub(crate) struct Application {
    pub function: Function,
    pub operands: Vec<(Operand, DType)>,
    pub result: (Operand, DType),
}

impl Application {
    /// The gradient of each float operand, by position, before any broadcast is undone.
    pub fn pull_back(&self, f: &Fragment, g: Operand, ties: TieRule) -> Vec<(usize, Operand)> {
        let gradients = match self.function {
            _ if !self.result.1.is_float() => Vec::new(),
            Function::Max | Function::Min => self.through_extremum(f, g, ties),
            Function::Clip => self.through_clip(f, g),
            _ => self.through_formula(f, g),
        };
        let is_float =
            |position: usize| self.operands.get(position).is_some_and(|operand| operand.1.is_float());
        gradients.into_iter().enumerate().filter(|(position, _)| is_float(*position)).collect()
    }

    fn through_formula(&self, f: &Fragment, g: Operand) -> Vec<Operand> {
        let (y, dtype) = self.result;
        let a = self.operands[0].0;
        let (b, b_dtype) = self.operands[self.operands.len() - 1];
        let number = |value: f64| f.number(value, dtype);
        let times = |left: Operand, right: Operand| f.add("Mul", [left, right]);
        let positive = || f.add("Greater", [a, number(0.0)]);
        let negated = |value: Operand| f.add("Neg", [value]);
        match self.function {
            Function::Identity | Function::Add | Function::Sum => vec![g; self.operands.len()],
            Function::Cast(_) => vec![f.convert(g, dtype, b_dtype)],
            Function::Sub => vec![g, negated(g)],
            Function::Neg => vec![negated(g)],
            Function::Mul => vec![times(g, b), times(g, a)],
            Function::Div => {
                let share = f.add("Div", [g, b]);
                vec![share, negated(times(share, y))]
            }
            Function::Pow => {
                // b a^(b - 1) and y log a, each with its limit 0 where it reads 0 * inf.
                let exponent = f.convert(b, b_dtype, dtype);
                let slope = times(exponent, f.add("Pow", [a, f.add("Sub", [exponent, number(1.0)])]));
                let unless_zero =
                    |test, value| f.add("Where", [f.add("Equal", [test, number(0.0)]), number(0.0), value]);
                let growth = times(g, times(y, unless_zero(a, f.add("Log", [a]))));
                vec![times(g, unless_zero(exponent, slope)), f.convert(growth, dtype, b_dtype)]
            }
            Function::Abs => {
                let below = f.keep(f.add("Less", [a, number(0.0)]), negated(g), dtype);
                vec![f.add("Where", [positive(), g, below])]
            }
            Function::Exp => vec![times(g, y)],
            Function::Log => vec![f.add("Div", [g, a])],
            Function::Sqrt => vec![f.add("Div", [g, times(number(2.0), y)])],
            Function::Tanh => vec![times(g, f.add("Sub", [number(1.0), times(y, y)]))],
            Function::Sigmoid => vec![times(g, times(y, f.add("Sub", [number(1.0), y])))],
            Function::Relu => vec![f.keep(f.add("Greater", [y, number(0.0)]), g, dtype)],
            Function::LeakyRelu(alpha) => {
                vec![f.add("Where", [positive(), g, times(g, number(alpha.to_f64()))])]
            }
            Function::Elu(alpha) => {
                vec![f.add("Where", [positive(), g, times(g, f.add("Add", [y, number(alpha.to_f64())]))])]
            }
            Function::Where => {
                vec![Operand::Absent, f.keep(a, g, dtype), f.add("Where", [a, number(0.0), g])]
            }
            // These give no float, or have their own method.
            Function::Max | Function::Min | Function::Clip | Function::Mod => Vec::new(),
            Function::Equal | Function::Less | Function::LessOrEqual | Function::Greater => Vec::new(),
            Function::GreaterOrEqual | Function::And | Function::Or | Function::Not => Vec::new(),
        }
    }

    fn through_extremum(&self, f: &Fragment, g: Operand, ties: TieRule) -> Vec<Operand> {
        let (y, dtype) = self.result;
        let hits = self.operands.iter().map(|&(operand, _)| f.attains(operand, y));
        if ties == TieRule::Split {
            let hits: Vec<Operand> = hits.collect();
            let count = f.add("Sum", hits.iter().map(|&hit| f.cast(hit, dtype)));
            let share = f.add("Div", [g, count]);
            return hits.into_iter().map(|hit| f.keep(hit, share, dtype)).collect();
        }
        let mut unclaimed = g;
        let claim = |hit: Operand| {
            let claimed = f.keep(hit, unclaimed, dtype);
            unclaimed = f.add("Where", [hit, f.number(0.0, dtype), unclaimed]);
            claimed
        };
        hits.map(claim).collect()
    }

    /// The input keeps the gradient on a bound, and the upper bound wins where they cross.
    fn through_clip(&self, f: &Fragment, g: Operand) -> Vec<Operand> {
        let dtype = self.result.1;
        let x = self.operands[0].0;
        let bound = |position: usize| {
            self.operands.get(position).map(|bound| bound.0).filter(|&bound| bound != Operand::Absent)
        };
        let divide = |g: Operand, clipped: Option<Operand>| match clipped {
            Some(clipped) => (f.add("Where", [clipped, f.number(0.0, dtype), g]), f.keep(clipped, g, dtype)),
            None => (g, Operand::Absent),
        };
        let raised = bound(1).map_or(x, |low| f.add("Max", [x, low]));
        let (g, to_high) = divide(g, bound(2).map(|high| f.add("Greater", [raised, high])));
        let (g, to_low) = divide(g, bound(1).map(|low| f.add("Less", [x, low])));
        vec![g, to_low, to_high]
    }
}
