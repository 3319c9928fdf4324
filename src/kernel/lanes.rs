//! Runs an [`Expr`] on many lanes at once: each instruction is one vectorised loop.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::arithmetic::{Arithmetic, Widen, with_arithmetic};
use super::elementary;
use crate::error::Result;
use crate::machine::{CACHE_LINE, vectorized};
use crate::program::{Binary, Expr, Instruction, Term, Unary, division_by_zero};
use crate::tensor::{Buffer, DType, Number, Scalar, with_number, with_word};

/// One register for each instruction.
pub(crate) struct Lanes<'a> {
    expr: &'a Expr,
    memory: Buffer,
    /// Where each register starts, and where the last one ends.
    starts: Vec<usize>,
    /// For each instruction, the result that it can write straight to the output, since nothing reads it.
    direct: Vec<Option<usize>>,
}

impl<'a> Lanes<'a> {
    /// As many lanes as keep the registers of `expr` in the nearest cache, within reason.
    pub fn best_count(expr: &Expr) -> usize {
        const BYTES: usize = 32 << 10;
        let bytes: usize = expr.instructions.iter().map(|(_, dtype)| dtype.size()).sum();
        1 << (BYTES / bytes).clamp(64, 2048).ilog2()
    }

    pub fn new(expr: &'a Expr, lanes: usize) -> Result<Lanes<'a>> {
        let starts = register_starts(expr.instructions.iter().map(|&(_, dtype)| dtype), lanes);
        let mut uses = vec![0; expr.instructions.len()];
        let operands = expr.instructions.iter().flat_map(|(instruction, _)| instruction.operands());
        operands.chain(expr.results.iter().copied()).for_each(|term| uses[term] += 1);
        let mut direct = vec![None; uses.len()];
        for (result, &term) in expr.results.iter().enumerate() {
            let is_computed = expr.instructions[term].0.operands().next().is_some();
            direct[term] = (is_computed && uses[term] == 1).then_some(result);
        }
        let mut this =
            Lanes { expr, memory: Buffer::zeroed(DType::U64, starts[starts.len() - 1] / 8)?, starts, direct };
        for (term, &(instruction, dtype)) in expr.instructions.iter().enumerate() {
            if let Instruction::Constant(value) = instruction {
                fill(this.register_mut(term, lanes), dtype, value);
            }
        }
        Ok(this)
    }

    pub fn register_mut(&mut self, term: Term, count: usize) -> &mut [u8] {
        &mut self.memory.as_mut_slice()[self.starts[term]..][..count * self.expr.dtype(term).size()]
    }

    /// Computes `count` lanes, and writes each result to `output` from its place in `output_starts` on. An
    /// input that `borrowed` does not give is already in its register.
    pub fn run<'i>(
        &mut self,
        count: usize,
        borrowed: &dyn Fn(usize) -> Option<&'i [u8]>,
        output: &mut [u8],
        output_starts: &[usize],
    ) -> Result<()> {
        let Lanes { expr, memory, starts, direct } = self;
        let memory = memory.as_mut_slice::<u8>();
        let elsewhere = |term: Term| match expr.instructions[term].0 {
            Instruction::Input(position) => borrowed(position),
            _ => None,
        };
        for (term, &(instruction, dtype)) in expr.instructions.iter().enumerate() {
            if matches!(instruction, Instruction::Input(_) | Instruction::Constant(_)) {
                continue;
            }
            let (earlier, own) = memory.split_at_mut(starts[term]);
            let operand = |term: Term| {
                &elsewhere(term).unwrap_or_else(|| &earlier[starts[term]..])
                    [..count * expr.dtype(term).size()]
            };
            let out = &mut direct[term].map_or(own, |result| &mut output[output_starts[result]..])
                [..count * dtype.size()];
            match instruction {
                Instruction::Input(_) | Instruction::Constant(_) => {}
                Instruction::Cast(a) => cast(operand(a), expr.dtype(a), out, dtype),
                Instruction::Unary(op, a) => unary(op, operand(a), out, dtype),
                Instruction::Binary(op, a, b) => {
                    with_arithmetic!(expr.dtype(a), T => binary::<T>(op, operand(a), operand(b), out)?)
                }
                Instruction::Where(condition, a, b) => {
                    with_word!(dtype, W => choose::<W>(operand(condition), operand(a), operand(b), out))
                }
            }
        }
        for (&term, &start) in
            expr.results.iter().zip(output_starts).filter(|(term, _)| direct[**term].is_none())
        {
            let bytes = count * expr.dtype(term).size();
            output[start..][..bytes]
                .copy_from_slice(&elsewhere(term).unwrap_or(&memory[starts[term]..])[..bytes]);
        }
        Ok(())
    }
}

/// Where registers of `lanes` elements start, and where the last one ends, in bytes.
pub(crate) fn register_starts(dtypes: impl Iterator<Item = DType>, lanes: usize) -> Vec<usize> {
    let mut starts = vec![0];
    for dtype in dtypes {
        // An odd number of lines apart, so that registers do not compete for cache sets.
        starts
            .push(starts[starts.len() - 1] + ((lanes * dtype.size()).div_ceil(CACHE_LINE) | 1) * CACHE_LINE);
    }
    starts
}

pub(crate) fn fill(out: &mut [u8], dtype: DType, value: Scalar) {
    with_number!(dtype, T => cast_slice_mut(out).fill(T::from_scalar(value)));
}

#[inline(never)]
fn each<A: Pod, B: Pod>(a: &[u8], out: &mut [u8], f: impl Fn(A) -> B) {
    let a = cast_slice::<_, A>(a);
    let out = cast_slice_mut::<_, B>(out);
    vectorized!(for (out, &a) in out.iter_mut().zip(a) {
        *out = f(a);
    });
}

#[inline(never)]
fn each_pair<A: Pod, B: Pod>(a: &[u8], b: &[u8], out: &mut [u8], f: impl Fn(A, A) -> B) {
    let a = cast_slice::<_, A>(a);
    let b = cast_slice::<_, A>(b);
    let out = cast_slice_mut::<_, B>(out);
    vectorized!(for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b);
    });
}

fn choose<W: Pod>(condition: &[u8], a: &[u8], b: &[u8], out: &mut [u8]) {
    let a = cast_slice::<_, W>(a);
    let b = cast_slice::<_, W>(b);
    let out = cast_slice_mut::<_, W>(out);
    vectorized!(for (((out, &condition), &a), &b) in out.iter_mut().zip(condition).zip(a).zip(b) {
        *out = std::hint::select_unpredictable(condition != 0, a, b);
    });
}

/// The common casts are vectorised. The rest are compiled just once, for there are so many.
fn cast(a: &[u8], from: DType, out: &mut [u8], to: DType) {
    match (from, to) {
        (DType::F16, DType::F32) => f16::widen_all(cast_slice(a), cast_slice_mut::<_, f32>(out)),
        (DType::BF16, DType::F32) => each::<bf16, f32>(a, out, Widen::widen),
        (DType::F32, DType::F16) => each::<f32, f16>(a, out, Widen::narrow),
        (DType::F32, DType::BF16) => each::<f32, bf16>(a, out, Widen::narrow),
        (DType::Bool, DType::F32) => each::<u8, f32>(a, out, f32::from),
        (DType::I32, DType::F32) => each::<i32, f32>(a, out, |a| a as f32),
        (DType::Bool, DType::I32) => each::<u8, i32>(a, out, i32::from),
        (DType::Bool, DType::I64) => each::<u8, i64>(a, out, i64::from),
        (DType::I32, DType::F64) => each::<i32, f64>(a, out, f64::from),
        (DType::F32, DType::F64) => each::<f32, f64>(a, out, f64::from),
        (DType::F64, DType::F32) => each::<f64, f32>(a, out, |a| a as f32),
        (_, DType::Bool) => {
            with_number!(from, A => for (out, a) in out.iter_mut().zip(cast_slice::<_, A>(a)) {
                *out = (*a != A::from_scalar(Scalar::Int(0))).into();
            })
        }
        _ => with_number!(from, A => with_number!(to, B => {
            for (out, a) in cast_slice_mut::<_, B>(out).iter_mut().zip(cast_slice::<_, A>(a)) {
                *out = B::from_scalar(a.to_scalar());
            }
        })),
    }
}

fn unary(op: Unary, a: &[u8], out: &mut [u8], dtype: DType) {
    let function: fn(f64) -> f64 = match (op, dtype) {
        (Unary::Neg, _) => return with_arithmetic!(dtype, T => each::<T, T>(a, out, Arithmetic::neg)),
        (Unary::Abs, _) => return with_arithmetic!(dtype, T => each::<T, T>(a, out, Arithmetic::abs)),
        (Unary::Sqrt, DType::F32) => return each(a, out, f32::sqrt),
        (Unary::Sqrt, _) => return each(a, out, f64::sqrt),
        (Unary::Floor, DType::F32) => return each(a, out, f32::floor),
        (Unary::Ceil, DType::F32) => return each(a, out, f32::ceil),
        (Unary::Round, DType::F32) => return each(a, out, f32::round_ties_even),
        (Unary::Exp, DType::F32) => return each(a, out, elementary::exp),
        (Unary::Expm1, DType::F32) => return each(a, out, elementary::expm1),
        (Unary::Tanh, DType::F32) => return each(a, out, elementary::tanh),
        (Unary::Log, DType::F32) => return each(a, out, elementary::log),
        (Unary::Log1p, DType::F32) => return each(a, out, elementary::log1p),
        (Unary::Erf, DType::F32) => return each(a, out, elementary::erf),
        (Unary::Sin, DType::F32) => return of_angles(op, a, out, elementary::sin),
        (Unary::Cos, DType::F32) => return of_angles(op, a, out, elementary::cos),
        _ => op.on_f64(),
    };
    if dtype == DType::F32 {
        each(a, out, |a: f32| function(a.into()) as f32)
    } else {
        each(a, out, function)
    }
}

/// The few angles that are too large for `function` are done again, one at a time.
fn of_angles(op: Unary, angles: &[u8], out: &mut [u8], function: impl Fn(f32) -> f32) {
    each(angles, out, function);
    for (out, &angle) in cast_slice_mut::<_, f32>(out).iter_mut().zip(cast_slice::<_, f32>(angles)) {
        if angle.abs() > elementary::LARGEST_ANGLE {
            *out = op.on_f64()(angle.into()) as f32;
        }
    }
}

fn binary<T: Arithmetic>(op: Binary, a: &[u8], b: &[u8], out: &mut [u8]) -> Result<()> {
    let left = cast_slice::<_, T>(a);
    let right = cast_slice::<_, T>(b);
    let zero = T::zeroed();
    let divides_by_zero = match op {
        _ if T::FLOAT => false,
        Binary::Div | Binary::Mod | Binary::Rem => right.contains(&zero),
        Binary::Pow => left.iter().zip(right).any(|(&base, &exponent)| base == zero && exponent < zero),
        _ => false,
    };
    if divides_by_zero {
        return Err(division_by_zero());
    }
    match op {
        Binary::Add => each_pair(a, b, out, T::add),
        Binary::Sub => each_pair(a, b, out, T::sub),
        Binary::Mul => each_pair(a, b, out, T::mul),
        Binary::Div => each_pair(a, b, out, T::div),
        Binary::Max => each_pair(a, b, out, T::greatest),
        Binary::Min => each_pair(a, b, out, T::least),
        Binary::Equal => each_pair(a, b, out, |a: T, b: T| u8::from(a == b)),
        Binary::Less => each_pair(a, b, out, |a: T, b: T| u8::from(a < b)),
        Binary::LessOrEqual => each_pair(a, b, out, |a: T, b: T| u8::from(a <= b)),
        Binary::AbsorbingMul => each_pair(a, b, out, T::absorbing_mul),
        Binary::Mod => one_at_a_time(left, right, out, T::modulo),
        Binary::Rem => one_at_a_time(left, right, out, T::rem),
        Binary::Pow => one_at_a_time(left, right, out, T::pow),
    }
    Ok(())
}

/// For functions that no SIMD instruction has.
fn one_at_a_time<T: Pod>(left: &[T], right: &[T], out: &mut [u8], f: fn(T, T) -> T) {
    for ((out, &a), &b) in cast_slice_mut::<_, T>(out).iter_mut().zip(left).zip(right) {
        *out = f(a, b);
    }
}
