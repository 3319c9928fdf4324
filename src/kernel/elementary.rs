//! Elementary functions of `f32`, without branches, so that loops over them vectorise.
//!
//! Each is computed by plain additions and multiplications, so the bits are the same at every SIMD width. All but
//! `tanh` work in `f64` and round once. Their error is below 0.52 units in the last place, and that of `tanh` below
//! 2.5, which a test holds.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

/// Adding this rounds to an integer, and leaves it in the low bits.
const ROUND: f64 = (3u64 << 51) as f64;

#[inline(always)]
fn polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    // The even and the odd terms are two chains that run side by side.
    let square = x * x;
    let mut even = coefficients[N - 2];
    let mut odd = coefficients[N - 1];
    for pair in (0..N / 2 - 1).rev() {
        even = even * square + coefficients[2 * pair];
        odd = odd * square + coefficients[2 * pair + 1];
    }
    even + odd * x
}

/// `sign^k / (first + k step)!` for each `k`.
const fn inverse_factorials<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let mut coefficients = [0.0; N];
    let mut value = 1.0;
    let mut n = 1;
    let mut k = 0;
    while k < N {
        while n <= first + k * step {
            value /= n as f64;
            n += 1;
        }
        coefficients[k] = value;
        value *= sign;
        k += 1;
    }
    coefficients
}

/// `e^x` as `scale (1 + excess)`, where the scale is a power of 2.
#[inline(always)]
fn exponential(x: f64) -> (f64, f64) {
    let shifted = x * LOG2_E + ROUND;
    let rest = x - (shifted - ROUND) * LN_2;
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (scale, rest * polynomial(rest, const { inverse_factorials::<8>(1, 1, 1.0) }))
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let (scale, excess) = exponential(x.clamp(-110.0, 90.0).into());
    (scale * (1.0 + excess)) as f32
}

#[inline(always)]
pub(super) fn expm1(x: f32) -> f32 {
    let (scale, excess) = exponential(x.clamp(-110.0, 90.0).into());
    ((scale * excess + (scale - 1.0)) as f32).copysign(x)
}

/// `g / (g + 2)` with `g = e^(2x) - 1`. It is the one function that stays in `f32`, for twice the lanes.
#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    const ROUND: f32 = (3 << 22) as f32;
    // Ln 2 in two parts. The first has so few bits that its multiples are exact.
    const HIGH: f32 = 355.0 / 512.0;
    const LOW: f32 = (LN_2 - HIGH as f64) as f32;
    const SERIES: [f64; 6] = inverse_factorials(2, 1, 1.0);
    let doubled = 2.0 * x.abs().clamp(0.0, 10.0);
    let shifted = doubled * LOG2_E as f32 + ROUND;
    let twos = shifted - ROUND;
    let rest = doubled - twos * HIGH - twos * LOW;
    let mut tail = SERIES[5] as f32;
    for term in (0..5).rev() {
        tail = tail * rest + SERIES[term] as f32;
    }
    let excess = rest + rest * rest * tail;
    let scale = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let growth = scale * excess + (scale - 1.0);
    (growth / (growth + 2.0)).copysign(x)
}

/// For a finite `x` above 0.
#[inline(always)]
fn wide_log(x: f64) -> f64 {
    // x = 2^exponent mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    let moved = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent = f64::from_bits(ROUND.to_bits() | moved >> 52) - (ROUND + 1023.0);
    let mantissa = f64::from_bits((moved & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0];
    exponent * LN_2 + ratio * polynomial(ratio * ratio, series)
}

/// The logarithm of `x`, which is `regular` unless `x` is 0, negative, infinite or NaN.
#[inline(always)]
fn at_the_ends(x: f32, regular: f32) -> f32 {
    let below = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    let above = if x < f32::INFINITY { regular } else { x };
    if x <= 0.0 { below } else { above }
}

#[inline(always)]
pub(super) fn log(x: f32) -> f32 {
    at_the_ends(x, wide_log(x.into()) as f32)
}

#[inline(always)]
pub(super) fn log1p(x: f32) -> f32 {
    // Above this, 1 + x is exact in f64.
    let is_tiny = x.abs() < 1.0 / (1 << 28) as f32;
    at_the_ends(1.0 + x, if is_tiny { x } else { wide_log(1.0 + f64::from(x)) as f32 })
}

/// Up to here, [`sin`] and [`cos`] take multiples of pi off exactly enough.
pub(super) const LARGEST_ANGLE: f32 = (1 << 20) as f32;

/// `sin(x + lead pi)`, for a `lead` of 0 or a half.
#[inline(always)]
fn sine(x: f32, lead: f64) -> f32 {
    // Pi in two parts. The first has so few bits that its multiples are exact.
    const HIGH: f64 = 3.141_592_651_605_606;
    const LOW: f64 = 1.984_187_159_361_081e-9;
    let x = f64::from(x);
    let shifted = x * FRAC_1_PI + lead + ROUND;
    let turns = shifted - ROUND - lead;
    let rest = x - turns * HIGH - turns * LOW;
    let value = rest * polynomial(rest * rest, const { inverse_factorials::<10>(1, 2, -1.0) });
    f64::from_bits(value.to_bits() ^ shifted.to_bits() << 63) as f32
}

#[inline(always)]
pub(super) fn sin(x: f32) -> f32 {
    if x == 0.0 { x } else { sine(x, 0.0) }
}

#[inline(always)]
pub(super) fn cos(x: f32) -> f32 {
    sine(x, 0.5)
}

/// By the series of `erf(x) exp(x^2)`, all of whose terms are positive. From 4 on it rounds to 1.
#[inline(always)]
pub(super) fn erf(x: f32) -> f32 {
    const SERIES: [f64; 52] = {
        let mut coefficients = [FRAC_2_SQRT_PI; 52];
        let mut k = 1;
        while k < coefficients.len() {
            coefficients[k] = coefficients[k - 1] * 2.0 / (2 * k + 1) as f64;
            k += 1;
        }
        coefficients
    };
    let x = f64::from(x.clamp(-4.0, 4.0));
    let (scale, excess) = exponential(-(x * x));
    (x * polynomial(x * x, SERIES) * (scale * (1.0 + excess))) as f32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::Unary;

    #[test]
    fn every_function_is_within_its_bound_on_a_sweep() {
        type Function = fn(f32) -> f32;
        let functions: [(Unary, Function); 8] = [
            (Unary::Exp, exp),
            (Unary::Expm1, expm1),
            (Unary::Tanh, tanh),
            (Unary::Log, log),
            (Unary::Log1p, log1p),
            (Unary::Sin, sin),
            (Unary::Cos, cos),
            (Unary::Erf, erf),
        ];
        let ends = [f32::INFINITY, f32::NEG_INFINITY, -0.0, -1.0, 1.0];
        for (name, function) in functions {
            let bound = if name == Unary::Tanh { 2.5 } else { 0.52 };
            let is_covered = |x: &f32| !matches!(name, Unary::Sin | Unary::Cos) || x.abs() <= LARGEST_ANGLE;
            for x in (0..u32::MAX).step_by(19_997).map(f32::from_bits).chain(ends).filter(is_covered) {
                let found = function(x);
                let exact = name.on_f64()(x.into());
                let rounded = exact as f32;
                let unit = f64::from(rounded.abs().next_up()) - f64::from(rounded.abs());
                let is_near = found != rounded && (f64::from(found) - exact).abs() < bound * unit;
                let is_same = found.to_bits() == rounded.to_bits() || (found.is_nan() && exact.is_nan());
                assert!(is_same || is_near, "{name:?}({x:e}) is {found:e}, not {exact:e}");
            }
        }
    }
}
