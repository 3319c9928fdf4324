//! Straight-line scalar programs: elementwise ops, fused chains of them, and the bodies of folds.

use indexmap::IndexSet;

use crate::error::{Error, fault};
use crate::tensor::{DType, Scalar};

/// The result of an earlier instruction.
pub(crate) type Term = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Neg,
    Abs,
    Floor,
    Ceil,
    /// A half goes to the even neighbour.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Erf,
}

impl Unary {
    /// The function on `f64`. An `f32` gets this result, rounded.
    pub fn on_f64(self) -> fn(f64) -> f64 {
        match self {
            Unary::Neg => std::ops::Neg::neg,
            Unary::Abs => f64::abs,
            Unary::Floor => f64::floor,
            Unary::Ceil => f64::ceil,
            Unary::Round => f64::round_ties_even,
            Unary::Sqrt => f64::sqrt,
            Unary::Exp => f64::exp,
            Unary::Expm1 => f64::exp_m1,
            Unary::Log => f64::ln,
            Unary::Log1p => f64::ln_1p,
            Unary::Sin => f64::sin,
            Unary::Cos => f64::cos,
            Unary::Tan => f64::tan,
            Unary::Asin => f64::asin,
            Unary::Acos => f64::acos,
            Unary::Atan => f64::atan,
            Unary::Sinh => f64::sinh,
            Unary::Cosh => f64::cosh,
            Unary::Tanh => f64::tanh,
            Unary::Erf => libm::erf,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// As `Mul`, except that 0 times anything is 0.
    AbsorbingMul,
    /// Integers round toward zero.
    Div,
    /// The remainder with the sign of the divisor.
    Mod,
    /// The remainder with the sign of the dividend.
    Rem,
    Pow,
    /// The left operand, unless the right one is greater or is the only NaN.
    Max,
    Min,
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Binary::Equal | Binary::Less | Binary::LessOrEqual)
    }
}

/// Arithmetic never sees `f16` or `bf16`: the builder puts casts around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    Input(usize),
    Constant(Scalar),
    Cast(Term),
    Unary(Unary, Term),
    Binary(Binary, Term, Term),
    /// Condition, then, else.
    Where(Term, Term, Term),
}

impl Instruction {
    pub fn operands(self) -> impl Iterator<Item = Term> {
        let (terms, count) = match self {
            Instruction::Input(_) | Instruction::Constant(_) => ([0; 3], 0),
            Instruction::Cast(a) | Instruction::Unary(_, a) => ([a; 3], 1),
            Instruction::Binary(_, a, b) => ([a, b, b], 2),
            Instruction::Where(condition, a, b) => ([condition, a, b], 3),
        };
        terms.into_iter().take(count)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    /// Each with the dtype of its result.
    pub instructions: Vec<(Instruction, DType)>,
    pub results: Vec<Term>,
    pub kernel: Kernel,
}

/// What computes an expression. It is chosen when the expression is made, so that no kernel looks at
/// instructions while it runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kernel {
    /// Runs any expression, one instruction at a time over a block of elements.
    Interpreter,
    /// The expression is one operation on two of its inputs, which may be the same. Compiled loops read those
    /// where they lie, and leave to the interpreter any dtype and strides that they lack.
    Pair { op: Binary, inputs: [usize; 2] },
}

impl Kernel {
    /// The name that a program file has for it.
    pub fn name(self) -> &'static str {
        match self {
            Kernel::Interpreter => "interpreter",
            Kernel::Pair { .. } => "pair",
        }
    }

    fn pair(instructions: &[(Instruction, DType)], results: &[Term]) -> Option<Kernel> {
        let (&(Instruction::Binary(op, left, right), _), earlier) = instructions.split_last()? else {
            return None;
        };
        let input = |term: Term| match earlier[term].0 {
            Instruction::Input(position) => Some(position),
            _ => None,
        };
        let only_reads = (0..earlier.len()).all(|term| input(term).is_some());
        let inputs = [input(left)?, input(right)?];
        (only_reads && results == [earlier.len()]).then_some(Kernel::Pair { op, inputs })
    }
}

impl Expr {
    pub fn new(instructions: Vec<(Instruction, DType)>, results: Vec<Term>) -> Expr {
        let kernel = Kernel::pair(&instructions, &results).unwrap_or(Kernel::Interpreter);
        Expr { instructions, results, kernel }
    }

    pub fn dtype(&self, term: Term) -> DType {
        self.instructions[term].1
    }

    /// Whether an input can make it fail.
    pub fn divides_integers(&self) -> bool {
        self.instructions.iter().any(|(instruction, dtype)| {
            matches!(
                instruction,
                Instruction::Binary(Binary::Div | Binary::Mod | Binary::Rem | Binary::Pow, ..)
            ) && dtype.is_integer()
        })
    }
}

/// Builds an [`Expr`] in which nothing is computed twice.
#[derive(Default)]
pub(crate) struct ExprBuilder(IndexSet<(Instruction, DType)>);

impl ExprBuilder {
    pub fn dtype(&self, term: Term) -> DType {
        self.0[term].1
    }

    /// The number that a term is, if it is a constant or a cast of one.
    pub fn as_constant(&self, term: Term) -> Option<Scalar> {
        match self.0[term] {
            (Instruction::Constant(value), _) => Some(value),
            (Instruction::Cast(operand), dtype) => self.as_constant(operand).map(|value| value.cast(dtype)),
            _ => None,
        }
    }

    pub fn input(&mut self, position: usize, dtype: DType) -> Term {
        self.push(Instruction::Input(position), dtype)
    }

    pub fn constant(&mut self, value: Scalar, dtype: DType) -> Term {
        self.push(Instruction::Constant(value.cast(dtype)), dtype)
    }

    /// `value` in the dtype of `like`.
    pub fn number(&mut self, value: f64, like: Term) -> Term {
        self.constant(Scalar::Float(value), self.dtype(like))
    }

    pub fn cast(&mut self, term: Term, dtype: DType) -> Term {
        if self.dtype(term) == dtype { term } else { self.push(Instruction::Cast(term), dtype) }
    }

    pub fn widen(&mut self, term: Term) -> Term {
        self.cast(term, self.dtype(term).accumulator())
    }

    pub fn unary(&mut self, op: Unary, term: Term) -> Term {
        let dtype = self.dtype(term);
        let wide = self.widen(term);
        let result = self.push(Instruction::Unary(op, wide), dtype.accumulator());
        self.cast(result, dtype)
    }

    pub fn binary(&mut self, op: Binary, left: Term, right: Term) -> Term {
        let dtype = if op.compares() { DType::Bool } else { self.dtype(left) };
        let instruction = Instruction::Binary(op, self.widen(left), self.widen(right));
        let result = self.push(instruction, dtype.accumulator());
        self.cast(result, dtype)
    }

    pub fn choose(&mut self, condition: Term, then: Term, otherwise: Term) -> Term {
        self.push(Instruction::Where(condition, then, otherwise), self.dtype(then))
    }

    /// Copies `expr` with `inputs` for its inputs, and returns its results.
    pub fn inline(&mut self, expr: &Expr, inputs: &[Term]) -> Vec<Term> {
        let mut terms: Vec<Term> = Vec::with_capacity(expr.instructions.len());
        for &(instruction, dtype) in &expr.instructions {
            terms.push(match instruction {
                Instruction::Input(position) => inputs[position],
                Instruction::Constant(_) => self.push(instruction, dtype),
                Instruction::Cast(a) => self.push(Instruction::Cast(terms[a]), dtype),
                Instruction::Unary(op, a) => self.push(Instruction::Unary(op, terms[a]), dtype),
                Instruction::Binary(op, a, b) => {
                    self.push(Instruction::Binary(op, terms[a], terms[b]), dtype)
                }
                Instruction::Where(c, a, b) => self.choose(terms[c], terms[a], terms[b]),
            });
        }
        expr.results.iter().map(|&result| terms[result]).collect()
    }

    pub fn finish(self, results: Vec<Term>) -> Expr {
        Expr::new(self.0.into_iter().collect(), results)
    }

    fn push(&mut self, instruction: Instruction, dtype: DType) -> Term {
        self.0.insert_full((instruction, dtype)).0
    }
}

pub(crate) fn division_by_zero() -> Error {
    fault!(DivisionByZero, "an integer is divided by 0")
}
