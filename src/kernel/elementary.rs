//! Elementary functions of `f32`, on explicit vectors and without branches.
//!
//! Each reduces its argument to a short interval, and evaluates a polynomial there whose coefficients minimise the
//! greatest relative error. Every multiply-add rounds once, by emulation where the processor has no such instruction,
//! so the bits are the same at every SIMD width. A test holds the error below 2 units in the last place.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, i32x16, u64x8};

/// The elements of one vector.
pub(super) const LANES: usize = 16;

type Floats<S> = f32x16<S>;

/// Adding this rounds to an integer, and leaves that in the low bits.
const ROUND: f32 = (3 << 22) as f32;
/// What the `f32` of ln 2 lacks.
const LN_2_REST: f32 = -1.904_654_2e-9;
const FRACTION_BITS: u32 = 23;

#[inline(always)]
fn all<S: Simd>(like: Floats<S>, value: f32) -> Floats<S> {
    Floats::splat(like.simd, value)
}

#[inline(always)]
fn bits<S: Simd>(x: Floats<S>) -> i32x16<S> {
    x.bitcast()
}

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Floats<S>, coefficients: [f32; N]) -> Floats<S> {
    let mut value = all(x, coefficients[N - 1]);
    for term in (0..N - 1).rev() {
        value = value.mul_add_precise(x, coefficients[term]);
    }
    value
}

/// NaN stays NaN.
#[inline(always)]
fn at_most<S: Simd>(x: Floats<S>, most: f32) -> Floats<S> {
    x.simd_gt(most).select(all(x, most), x)
}

/// For an exponent of a normal number.
#[inline(always)]
fn power_of_two<S: Simd>(exponent: i32x16<S>) -> Floats<S> {
    ((exponent + 127) << FRACTION_BITS).bitcast()
}

/// `e^x` as `2^twos (1 + rest + curve)`.
struct Exponential<S: Simd> {
    twos: i32x16<S>,
    rest: Floats<S>,
    curve: Floats<S>,
}

impl<S: Simd> Exponential<S> {
    #[inline(always)]
    fn of(x: Floats<S>) -> Exponential<S> {
        let shifted = x.mul_add_precise(LOG2_E, ROUND);
        let twos = shifted - ROUND;
        let rest = twos.mul_add_precise(-LN_2_REST, twos.mul_add_precise(-LN_2, x));
        let tail =
            polynomial(rest, [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_259, 0.001_387_064_6]);
        Exponential { twos: bits(shifted) - ROUND.to_bits() as i32, rest, curve: rest * rest * tail }
    }

    /// For a result that is a normal number.
    #[inline(always)]
    fn value(self) -> Floats<S> {
        let scale = power_of_two(self.twos);
        scale.mul_add_precise(self.rest + self.curve, scale)
    }
}

#[inline(always)]
pub(super) fn exp<S: Simd>(x: Floats<S>) -> Floats<S> {
    // A product that underflows is slow, so these are not computed.
    let vanishes = x.simd_lt(-104.0);
    let parts = Exponential::of(vanishes.select(all(x, 0.0), at_most(x, 89.0)));
    // The scale is applied in two halves, since it may be no normal number.
    let half = parts.twos >> 1;
    let other_half = power_of_two(parts.twos - half);
    vanishes.select(all(x, 0.0), Exponential { twos: half, ..parts }.value() * other_half)
}

#[inline(always)]
pub(super) fn expm1<S: Simd>(x: Floats<S>) -> Floats<S> {
    let parts = Exponential::of(-at_most(-at_most(x, 89.0), 20.0));
    // Half of it is computed, so that the scale cannot overflow.
    let scale = power_of_two(parts.twos - 1);
    let half = scale.mul_add_precise(parts.curve, scale.mul_add_precise(parts.rest, scale - 0.5));
    x.abs().simd_lt(f32::EPSILON / 4.0).select(x, half + half)
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(x: Floats<S>) -> Floats<S> {
    let size = at_most(x.abs(), 10.0);
    let square = size * size;
    let tail =
        polynomial(square, [-0.333_332_8, 0.133_314_06, -0.053_736_515, 0.020_628_167, -0.005_692_296]);
    let near = (square * tail).mul_add_precise(size, size);
    let far = 1.0 - 2.0 / (Exponential::of(size + size).value() + 1.0);
    size.simd_lt(0.625).select(near, far).copysign(x)
}

#[inline(always)]
pub(super) fn erf<S: Simd>(x: Floats<S>) -> Floats<S> {
    // From here on it rounds to 1.
    let size = at_most(x.abs(), 4.0);
    let slope = [0.128_379_15, -0.376_125_07, 0.112_819_605, -0.026_772_043, 0.005_001_376, -0.000_603_366];
    let near = polynomial(size * size, slope).mul_add_precise(size, size);
    let decay = [
        -0.128_622_9,
        -0.635_256_9,
        -0.106_059_65,
        0.023_607_247,
        -0.003_568_294_2,
        0.000_304_339_98,
        -9.365_67e-6,
    ];
    let far = 1.0 - Exponential::of(polynomial(size, decay).mul_add_precise(size, -size)).value();
    size.simd_lt(0.875).select(near, far).copysign(x)
}

/// The power of 2 that brings a normal number to between 2/3 and 4/3.
#[inline(always)]
fn nearest_exponent<S: Simd>(x: Floats<S>) -> i32x16<S> {
    (bits(x) - (2f32 / 3.0).to_bits() as i32) >> FRACTION_BITS
}

/// The logarithm of `2^twos (1 + excess)`, which is `argument`. That decides at 0, at infinity and below 0.
#[inline(always)]
fn logarithm<S: Simd>(argument: Floats<S>, twos: Floats<S>, excess: Floats<S>) -> Floats<S> {
    let tail = [
        -0.5,
        0.333_332_15,
        -0.249_998_03,
        0.200_104_37,
        -0.166_802_88,
        0.140_055_02,
        -0.121_865_49,
        0.139_858_56,
        -0.128_830_98,
    ];
    let regular =
        twos.mul_add_precise(LN_2, (excess * excess).mul_add_precise(polynomial(excess, tail), excess));
    let above = argument.simd_lt(f32::INFINITY).select(regular, argument);
    let below = argument.simd_eq(0.0).select(all(argument, f32::NEG_INFINITY), all(argument, f32::NAN));
    argument.simd_le(0.0).select(below, above)
}

/// Brings a number from the ends of the range into its middle.
const FAR: f32 = (1u64 << 32) as f32;

#[inline(always)]
pub(super) fn log<S: Simd>(x: Floats<S>) -> Floats<S> {
    let is_subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let normal = is_subnormal.select(x * FAR, x);
    let twos = nearest_exponent(normal);
    let fraction: Floats<S> = (bits(normal) - (twos << FRACTION_BITS)).bitcast();
    let twos = twos.to_float::<Floats<S>>() - is_subnormal.select(all(x, 32.0), all(x, 0.0));
    logarithm(x, twos, fraction - 1.0)
}

#[inline(always)]
pub(super) fn log1p<S: Simd>(x: Floats<S>) -> Floats<S> {
    let is_huge = x.simd_gt(FAR * FAR);
    let moderate = x * is_huge.select(all(x, 1.0 / FAR), all(x, 1.0));
    let twos = nearest_exponent(moderate + 1.0);
    // 1 + x would have lost the low bits of x.
    let scale = power_of_two(-twos);
    let excess = moderate.mul_add_precise(scale, scale - 1.0);
    let twos = twos.to_float::<Floats<S>>() + is_huge.select(all(x, 32.0), all(x, 0.0));
    logarithm(x + 1.0, twos, excess).copysign(x)
}

/// Up to here, [`sin`] and [`cos`] take multiples of pi off exactly enough.
pub(super) const LARGEST_ANGLE: f32 = (1 << 16) as f32;

/// The sine of `x` and so many right angles.
#[inline(always)]
fn sine<S: Simd>(x: Floats<S>, lead: i32) -> Floats<S> {
    // What the `f32` of a right angle lacks, in two parts.
    const MIDDLE: f32 = -4.371_139e-8;
    const LOW: f32 = -1.715_124_5e-15;
    let shifted = x.mul_add_precise(FRAC_2_PI, ROUND);
    let turns = shifted - ROUND;
    let rest = turns.mul_add_precise(-MIDDLE, turns.mul_add_precise(-FRAC_PI_2, x));
    let square = rest * rest;
    let odd_tail = polynomial(square, [-0.166_666_54, 0.008_332_095, -0.000_195_055_4]);
    let odd = rest + (rest * square).mul_add_precise(odd_tail, turns * -LOW);
    let even =
        square.mul_add_precise(polynomial(square, [-0.5, 0.041_666_64, -0.001_388_713, 2.441_208e-5]), 1.0);
    let quadrant = bits(shifted) + lead;
    let size = (quadrant & 1).simd_eq(0).select(odd, even);
    (bits(size) ^ ((quadrant & 2) << 30)).bitcast()
}

#[inline(always)]
pub(super) fn sin<S: Simd>(x: Floats<S>) -> Floats<S> {
    x.simd_eq(0.0).select(x, sine(x, 0))
}

#[inline(always)]
pub(super) fn cos<S: Simd>(x: Floats<S>) -> Floats<S> {
    sine(x, 1)
}

/// With C's rules at zeros, infinities and negative bases.
#[inline(always)]
pub(super) fn pow<S: Simd>(base: Floats<S>, exponent: Floats<S>) -> Floats<S> {
    let one = all(base, 1.0);
    let (low_base, high_base) = base.abs().widen();
    let (low_exponent, high_exponent) = exponent.widen();
    let size = wide_power(low_base, low_exponent).narrow(wide_power(high_base, high_exponent));

    let is_whole = exponent.floor().simd_eq(exponent);
    let is_odd = is_whole & !(exponent * 0.5).floor().simd_eq(exponent * 0.5);
    let has_no_root = base.simd_lt(0.0) & base.simd_gt(f32::NEG_INFINITY) & !is_whole;
    let is_one = exponent.simd_eq(0.0)
        | base.simd_eq(1.0)
        | (base.simd_eq(-1.0) & exponent.abs().simd_eq(f32::INFINITY));
    is_one.select(one, has_no_root.select(all(base, f32::NAN), is_odd.select(size.copysign(base), size)))
}

/// For a base that is not negative. The exponent magnifies the logarithm's error, so this alone needs `f64`.
#[inline(always)]
fn wide_power<S: Simd>(base: f64x8<S>, exponent: f64x8<S>) -> f64x8<S> {
    use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
    const ROUND: f64 = (3u64 << 51) as f64;
    let all = |value: f64| f64x8::splat(base.simd, value);

    let moved = base.bitcast::<u64x8<S>>() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let twos = ((moved >> 52) | ROUND.to_bits()).bitcast::<f64x8<S>>() - (ROUND + 1023.0);
    let fraction: f64x8<S> = ((moved & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits()).bitcast();
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let square = ratio * ratio;
    let mut series = all(2.0 * LOG2_E / 11.0);
    for odd in [9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * square + 2.0 * LOG2_E / odd;
    }
    let logarithm = base.simd_lt(f64::INFINITY).select(twos + ratio * series, base);
    let scaled = base.simd_eq(0.0).select(all(f64::NEG_INFINITY), logarithm) * exponent;

    let scaled = scaled.simd_gt(200.0).select(all(200.0), scaled.simd_lt(-200.0).select(all(-200.0), scaled));
    let shifted = scaled + ROUND;
    let rest = (scaled - (shifted - ROUND)) * LN_2;
    let mut growth = all(1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        growth = growth * rest + 1.0 / factorial;
    }
    growth * ((shifted.bitcast::<u64x8<S>>() + 1023) << 52).bitcast::<f64x8<S>>()
}

#[cfg(test)]
mod tests {
    use fearless_simd::Level;

    use super::*;
    use crate::machine::vectorized;
    use crate::program::Unary;

    #[inline(always)]
    fn apply<S: Simd>(simd: S, name: Option<Unary>, x: [f32; LANES], exponent: f32) -> [f32; LANES] {
        let x = Floats::from_slice(simd, &x);
        let y = match name {
            Some(Unary::Exp) => exp(x),
            Some(Unary::Expm1) => expm1(x),
            Some(Unary::Tanh) => tanh(x),
            Some(Unary::Log) => log(x),
            Some(Unary::Log1p) => log1p(x),
            Some(Unary::Sin) => sin(x),
            Some(Unary::Cos) => cos(x),
            Some(_) => erf(x),
            None => pow(x, all(x, exponent)),
        };
        y.into()
    }

    fn assert_near(name: Option<Unary>, exponent: f32, step: usize) {
        let ends = [f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, -1.0, 1.0, f32::MAX, f32::NAN];
        let is_covered = |x: &f32| !matches!(name, Some(Unary::Sin | Unary::Cos)) || x.abs() <= LARGEST_ANGLE;
        let arguments: Vec<f32> = ends
            .into_iter()
            .chain((0..u32::MAX).step_by(step).map(f32::from_bits))
            .filter(is_covered)
            .collect();
        for &x in arguments.as_chunks::<LANES>().0 {
            let widest = vectorized!(simd => apply(simd, name, x, exponent));
            let plainest =
                fearless_simd::dispatch!(Level::baseline(), simd => apply(simd, name, x, exponent));
            for ((x, found), other) in x.into_iter().zip(widest).zip(plainest) {
                let exact =
                    name.map_or_else(|| f64::from(x).powf(exponent.into()), |name| name.on_f64()(x.into()));
                let is_same = |one: f32, other: f32| {
                    one.to_bits() == other.to_bits() || (one.is_nan() && other.is_nan())
                };
                let rounded = exact as f32;
                let unit = f64::from(rounded.abs().next_up()) - f64::from(rounded.abs());
                let is_near = found != rounded && (f64::from(found) - exact).abs() < 2.0 * unit;
                assert!(
                    is_same(found, rounded) || is_near,
                    "{name:?} of {x:e} and {exponent} is {found:e}, not {exact:e}"
                );
                assert!(is_same(found, other), "{name:?} of {x:e} differs between SIMD levels");
            }
        }
    }

    #[test]
    fn every_function_is_within_two_units_and_the_same_at_every_width() {
        use Unary::*;
        for name in [Exp, Expm1, Tanh, Log, Log1p, Sin, Cos, Erf] {
            assert_near(Some(name), 0.0, 9973);
        }
        for exponent in
            [0.0, 1.5, -0.3, 7.0, -6.0, 1e-9, 3e7, 100.25, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]
        {
            assert_near(None, exponent, 199_999);
        }
    }
}
