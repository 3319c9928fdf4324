//! The order in which the interpreter works through an expression.

use smallvec::{SmallVec, smallvec};

use crate::program::{Binary, Expr, Instruction, Term, Unary};
use crate::tensor::DType;

/// One loop over the lanes, which gives one term.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub term: Term,
    pub work: Work,
    pub operands: [Option<Term>; 3],
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Plain(Instruction),
    /// Of the first operand. A second one multiplies the result.
    Curve(Curve),
}

/// An elementary function of `f32` with the constants around it, as in a sigmoid or a GELU. In one loop their
/// operations overlap, and round just as they would apart.
#[derive(Clone, Copy)]
pub(super) struct Curve {
    pub shape: Shape,
    pub slope: f32,
    pub offset: f32,
    pub height: f32,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// `height / (offset + exp(slope x))`
    Logistic,
    /// `height (offset + erf(slope x))`
    Normal,
}

/// Constants take no turn, and each input comes just before its first reader.
pub(super) fn turns_of(expr: &Expr) -> Vec<Turn> {
    let terms = Terms::new(expr);
    let mut is_needed: SmallVec<[bool; 64]> = smallvec![false; expr.instructions.len()];
    expr.results.iter().for_each(|&result| is_needed[result] = true);
    let mut computed: SmallVec<[Turn; 16]> = SmallVec::new();
    for (term, &(instruction, _)) in expr.instructions.iter().enumerate().rev() {
        if is_needed[term] && instruction.operands().next().is_some() {
            let turn =
                terms.scaled_curve(term).or_else(|| terms.curve(term)).unwrap_or_else(|| terms.plain(term));
            turn.operands.iter().flatten().for_each(|&operand| is_needed[operand] = true);
            computed.push(turn);
        }
    }

    let mut turns = Vec::with_capacity(expr.instructions.len());
    let mut first_need = |term: Term| {
        let is_input = matches!(expr.instructions[term].0, Instruction::Input(_));
        (is_input && std::mem::take(&mut is_needed[term])).then(|| terms.plain(term))
    };
    for turn in computed.into_iter().rev() {
        turns.extend(turn.operands.into_iter().flatten().filter_map(&mut first_need));
        turns.push(turn);
    }
    turns.extend(expr.results.iter().copied().filter_map(first_need));
    turns
}

struct Terms<'a> {
    expr: &'a Expr,
    readers: SmallVec<[usize; 32]>,
}

impl<'a> Terms<'a> {
    fn new(expr: &'a Expr) -> Terms<'a> {
        let mut readers: SmallVec<[usize; 32]> = smallvec![0; expr.instructions.len()];
        let operands = expr.instructions.iter().flat_map(|(instruction, _)| instruction.operands());
        operands.chain(expr.results.iter().copied()).for_each(|term| readers[term] += 1);
        Terms { expr, readers }
    }

    fn plain(&self, term: Term) -> Turn {
        let instruction = self.expr.instructions[term].0;
        let mut operands = instruction.operands();
        Turn { term, work: Work::Plain(instruction), operands: std::array::from_fn(|_| operands.next()) }
    }

    fn scaled_curve(&self, term: Term) -> Option<Turn> {
        let Instruction::Binary(Binary::Mul, left, right) = self.expr.instructions[term].0 else {
            return None;
        };
        [(left, right), (right, left)].into_iter().find_map(|(curve, factor)| {
            let turn = self.only_read_here(curve).and_then(|_| self.curve(curve))?;
            Some(Turn { term, operands: [turn.operands[0], Some(factor), None], ..turn })
        })
    }

    fn curve(&self, term: Term) -> Option<Turn> {
        let (shape, function, (height, sum)) = match self.expr.instructions[term] {
            (Instruction::Binary(Binary::Div, height, sum), DType::F32) => {
                (Shape::Logistic, Unary::Exp, (self.constant(height)?, sum))
            }
            (product, DType::F32) => (Shape::Normal, Unary::Erf, self.with_constant(Binary::Mul, product)?),
            _ => return None,
        };
        let (offset, value) = self.with_constant(Binary::Add, self.only_read_here(sum)?)?;
        let argument = match self.only_read_here(value)? {
            Instruction::Unary(op, argument) if op == function => argument,
            _ => return None,
        };
        let sloped = self.only_read_here(argument).and_then(|instruction| match instruction {
            Instruction::Unary(Unary::Neg, x) => Some((-1.0, x)),
            product => self.with_constant(Binary::Mul, product),
        });
        let (slope, x) = sloped.unwrap_or((1.0, argument));
        Some(Turn {
            term,
            work: Work::Curve(Curve { shape, slope, offset, height }),
            operands: [Some(x), None, None],
        })
    }

    fn only_read_here(&self, term: Term) -> Option<Instruction> {
        (self.readers[term] == 1).then(|| self.expr.instructions[term].0)
    }

    /// The constant operand of a sum or a product, and the other one.
    fn with_constant(&self, wanted: Binary, instruction: Instruction) -> Option<(f32, Term)> {
        match instruction {
            Instruction::Binary(op, left, right) if op == wanted => [(left, right), (right, left)]
                .into_iter()
                .find_map(|(constant, other)| Some((self.constant(constant)?, other))),
            _ => None,
        }
    }

    fn constant(&self, term: Term) -> Option<f32> {
        let Instruction::Constant(value) = self.expr.instructions[term].0 else { return None };
        Some(value.to_f64() as f32)
    }
}
