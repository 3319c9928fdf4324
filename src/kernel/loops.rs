//! One vectorised loop for each instruction of an expression.

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::{bf16, f16};

use super::arithmetic::{Arithmetic, Widen, with_arithmetic};
use super::elementary::{self, LANES};
use super::turns::{Curve, Shape};
use crate::error::Result;
use crate::machine::vectorized;
use crate::program::{Binary, Instruction, Unary, division_by_zero};
use crate::tensor::{DType, Number, Scalar, with_number, with_word};

/// `from` is the dtype of the first operand, and `to` that of the result.
#[inline(always)]
pub(super) fn compute(
    instruction: Instruction,
    from: DType,
    to: DType,
    [a, b, c]: [&[u8]; 3],
    out: &mut [u8],
) -> Result<()> {
    match instruction {
        Instruction::Input(_) | Instruction::Constant(_) => {}
        Instruction::Cast(_) => cast(a, from, out, to),
        Instruction::Unary(op, _) => unary(op, a, out, to),
        Instruction::Binary(Binary::Pow, ..) if to == DType::F32 => power(a, b, out),
        Instruction::Binary(op, ..) => with_arithmetic!(from, T => binary::<T>(op, a, b, out)?),
        Instruction::Where(..) => with_word!(to, W => choose::<W>(a, b, c, out)),
    }
    Ok(())
}

/// One instruction on `f32` numbers. These loops define the bits of the elementary functions for the reference too.
pub(crate) fn compute_one(instruction: Instruction, a: f32, b: f32) -> Result<f32> {
    let mut result = 0f32;
    let operands = [bytes_of(&a), bytes_of(&b), &[]];
    compute(instruction, DType::F32, DType::F32, operands, bytes_of_mut(&mut result))?;
    Ok(result)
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

/// Applies a function of vectors of `f32` to some operands.
macro_rules! in_vectors {
    ($function:path, [$($operand:ident),+], $out:expr $(, $setting:expr)?) => {
        with_padded_end([$($operand),+], $out, &|[$($operand),+], out| {
            $(let $operand = &$operand[..out.len()];)+
            vectorized!(simd => for at in 0..out.len() {
                out[at] = $function($(f32x16::simd_from(simd, $operand[at])),+ $(, $setting)?).into();
            })
        })
    };
}

type Vector = [f32; LANES];
type VectorLoop<'a, const N: usize> = &'a dyn Fn([&[Vector]; N], &mut [Vector]);

/// Runs a loop on the whole vectors, and then once more on what is left, padded to a vector.
fn with_padded_end<const N: usize>(operands: [&[u8]; N], out: &mut [u8], run: VectorLoop<N>) {
    let operands = operands.map(|operand| cast_slice::<_, f32>(operand).as_chunks::<LANES>());
    let (whole, end) = cast_slice_mut::<_, f32>(out).as_chunks_mut::<LANES>();
    run(operands.map(|(whole, _)| whole), whole);
    if !end.is_empty() {
        let padded =
            operands.map(|(_, end)| [std::array::from_fn(|lane| end.get(lane).copied().unwrap_or(1.0))]);
        let mut results = [[0.0; LANES]];
        run(padded.each_ref().map(|vector| &vector[..]), &mut results);
        end.copy_from_slice(&results[0][..end.len()]);
    }
}

pub(super) fn unary(op: Unary, a: &[u8], out: &mut [u8], dtype: DType) {
    let function: fn(f64) -> f64 = match (op, dtype) {
        (Unary::Neg, _) => return with_arithmetic!(dtype, T => each::<T, T>(a, out, Arithmetic::neg)),
        (Unary::Abs, _) => return with_arithmetic!(dtype, T => each::<T, T>(a, out, Arithmetic::abs)),
        (Unary::Sqrt, DType::F32) => return each(a, out, f32::sqrt),
        (Unary::Sqrt, _) => return each(a, out, f64::sqrt),
        (Unary::Floor, DType::F32) => return each(a, out, f32::floor),
        (Unary::Ceil, DType::F32) => return each(a, out, f32::ceil),
        (Unary::Round, DType::F32) => return each(a, out, f32::round_ties_even),
        (Unary::Exp, DType::F32) => return in_vectors!(elementary::exp, [a], out),
        (Unary::Expm1, DType::F32) => return in_vectors!(elementary::expm1, [a], out),
        (Unary::Tanh, DType::F32) => return in_vectors!(elementary::tanh, [a], out),
        (Unary::Log, DType::F32) => return in_vectors!(elementary::log, [a], out),
        (Unary::Log1p, DType::F32) => return in_vectors!(elementary::log1p, [a], out),
        (Unary::Erf, DType::F32) => return in_vectors!(elementary::erf, [a], out),
        (Unary::Sin, DType::F32) => {
            in_vectors!(elementary::sin, [a], out);
            return redo_large_angles(op, a, out);
        }
        (Unary::Cos, DType::F32) => {
            in_vectors!(elementary::cos, [a], out);
            return redo_large_angles(op, a, out);
        }
        _ => op.on_f64(),
    };
    if dtype == DType::F32 {
        each(a, out, |a: f32| function(a.into()) as f32)
    } else {
        each(a, out, function)
    }
}

/// With `factors`, each result is multiplied by one.
pub(super) fn curve(curve: Curve, x: &[u8], factors: Option<&[u8]>, out: &mut [u8]) {
    match (curve.shape, factors) {
        (Shape::Logistic, None) => in_vectors!(logistic, [x], out, curve),
        (Shape::Normal, None) => in_vectors!(normal, [x], out, curve),
        (Shape::Logistic, Some(factors)) => in_vectors!(scaled_logistic, [x, factors], out, curve),
        (Shape::Normal, Some(factors)) => in_vectors!(scaled_normal, [x, factors], out, curve),
    }
}

#[inline(always)]
fn logistic<S: Simd>(x: f32x16<S>, curve: Curve) -> f32x16<S> {
    f32x16::splat(x.simd, curve.height) / (elementary::exp(x * curve.slope) + curve.offset)
}

#[inline(always)]
fn normal<S: Simd>(x: f32x16<S>, curve: Curve) -> f32x16<S> {
    (elementary::erf(x * curve.slope) + curve.offset) * curve.height
}

#[inline(always)]
fn scaled_logistic<S: Simd>(x: f32x16<S>, factor: f32x16<S>, curve: Curve) -> f32x16<S> {
    logistic(x, curve) * factor
}

#[inline(always)]
fn scaled_normal<S: Simd>(x: f32x16<S>, factor: f32x16<S>, curve: Curve) -> f32x16<S> {
    normal(x, curve) * factor
}

/// The few angles that are too large for the vectors are done again, one at a time.
fn redo_large_angles(op: Unary, angles: &[u8], out: &mut [u8]) {
    let angles = cast_slice::<_, f32>(angles);
    if !vectorized!(angles.iter().fold(false, |any, angle| any | (angle.abs() > elementary::LARGEST_ANGLE))) {
        return;
    }
    for (out, &angle) in cast_slice_mut::<_, f32>(out).iter_mut().zip(angles) {
        if angle.abs() > elementary::LARGEST_ANGLE {
            *out = op.on_f64()(angle.into()) as f32;
        }
    }
}

fn power(base: &[u8], exponent: &[u8], out: &mut [u8]) {
    in_vectors!(elementary::pow, [base, exponent], out);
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
