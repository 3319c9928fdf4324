//! Arithmetic without branches, so that loops over it vectorise. None of it fuses a multiply and an add.

use bytemuck::Pod;
use fearless_simd::Simd;
use half::{bf16, f16};

use crate::machine::{self, vectorized};

/// What is computed in. Integers wrap.
pub(crate) trait Arithmetic: Pod + PartialOrd + Send + Sync {
    const FLOAT: bool;
    const SIGNED: bool;
    /// Whether it has 32 or 64 bits. Such types are common enough to earn loops of their own.
    const IS_WORD: bool = matches!(size_of::<Self>(), 4 | 8);
    /// Whether it is the 128-bit integer in which a mean's sum cannot overflow. That serves no other reduction.
    const IS_WIDE_SUM: bool = size_of::<Self>() > 8;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// An integer divided by zero is 0: callers look for that first.
    fn div(self, other: Self) -> Self;
    /// With the sign of `other`.
    fn modulo(self, other: Self) -> Self;
    /// With the sign of `self`.
    fn rem(self, other: Self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn neg(self) -> Self;
    fn abs(self) -> Self;
    /// Integers round toward negative infinity.
    fn mean(self, count: u32) -> Self;

    /// Adding this changes no number, not even the sign of a zero.
    #[inline(always)]
    fn nothing() -> Self {
        Self::zeroed().neg()
    }

    /// As `greatest`, in fewer instructions, since it need not keep the first of several NaNs. Doubling leaves
    /// a NaN one, and keeps the compiler from joining both choices into a branch or a slow masked store.
    #[inline(always)]
    fn greatest_unordered(self, other: Self) -> Self {
        let greater = if other > self { other } else { self };
        if other.is_nan() { other.add(other) } else { greater }
    }

    #[inline(always)]
    fn least_unordered(self, other: Self) -> Self {
        let less = if other < self { other } else { self };
        if other.is_nan() { other.add(other) } else { less }
    }

    /// As `greatest_unordered`, for a loop that has no vectors. There a branch that is rarely taken costs less.
    #[inline(always)]
    fn greatest_of_scalars(self, other: Self) -> Self {
        if other.is_nan() {
            return rarely(other);
        }
        if other > self { other } else { self }
    }

    #[inline(always)]
    fn least_of_scalars(self, other: Self) -> Self {
        if other.is_nan() {
            return rarely(other);
        }
        if other < self { other } else { self }
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// As `mul`, except that 0 times anything is 0.
    #[inline(always)]
    fn absorbing_mul(self, other: Self) -> Self {
        let product = self.mul(other);
        let has_zero = (self == Self::zeroed()) | (other == Self::zeroed());
        if product.is_nan() & has_zero { Self::zeroed() } else { product }
    }

    /// Whether `self` replaces `best` in a maximum: it is greater, or the first NaN.
    #[inline(always)]
    fn above(self, best: Self) -> bool {
        let at_most = self <= best;
        !at_most & !best.is_nan()
    }

    #[inline(always)]
    fn below(self, best: Self) -> bool {
        let at_least = self >= best;
        !at_least & !best.is_nan()
    }

    #[inline(always)]
    fn greatest(self, other: Self) -> Self {
        if other.above(self) { other } else { self }
    }

    #[inline(always)]
    fn least(self, other: Self) -> Self {
        if other.below(self) { other } else { self }
    }
}

/// Keeps the compiler from turning the branch that leads here into a choice between values.
#[inline(always)]
fn rarely<T>(value: T) -> T {
    machine::mark_cold();
    std::hint::black_box(value)
}

macro_rules! implement {
    ($($type:ty),* => $float:literal, $methods:tt) => {$(implement!(@one $type, $float, $methods);)*};
    (@one $type:ty, $float:literal, {$($name:ident($a:ident $(, $b:ident: $other:ty)?) $body:block)*}) => {
        impl Arithmetic for $type {
            const FLOAT: bool = $float;
            const SIGNED: bool = <$type>::MIN != 0 as $type;
            $(
                #[inline(always)]
                fn $name(self $(, $b: $other)?) -> Self {
                    let $a = self;
                    $body
                }
            )*
        }
    };
}

implement!(f32, f64 => true, {
    add(a, b: Self) { a + b }
    sub(a, b: Self) { a - b }
    mul(a, b: Self) { a * b }
    div(a, b: Self) { a / b }
    modulo(a, b: Self) {
        let rest = a % b;
        if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest.copysign(b) }
    }
    rem(a, b: Self) { a % b }
    pow(a, b: Self) { (a as f64).powf(b as f64) as Self }
    neg(a) { -a }
    abs(a) { Self::abs(a) }
    mean(a, count: u32) { a / count as Self }
});

implement!(u8, u16, u32, u64, i8, i16, i32, i64, i128 => false, {
    add(a, b: Self) { a.wrapping_add(b) }
    sub(a, b: Self) { a.wrapping_sub(b) }
    mul(a, b: Self) { a.wrapping_mul(b) }
    div(a, b: Self) { if b == 0 { 0 } else { a.wrapping_div(b) } }
    rem(a, b: Self) { a.checked_rem(b).unwrap_or(0) }
    modulo(a, b: Self) {
        let rest = a.checked_rem(b).unwrap_or(0);
        if rest != 0 && (rest > 0) != (b > 0) { rest + b } else { rest }
    }
    pow(a, b: Self) { integer_power(a as i128, b as i128) as Self }
    neg(a) { a.wrapping_neg() }
    abs(a) { if a > 0 { a } else { a.wrapping_neg() } }
    mean(a, count: u32) { (a as i128).div_euclid(count.into()) as Self }
});

fn integer_power(mut base: i128, exponent: i128) -> i128 {
    let mut result = i128::from(exponent >= 0 || base.abs() == 1);
    let mut left = exponent.unsigned_abs();
    while left > 0 {
        result = if left % 2 == 1 { result.wrapping_mul(base) } else { result };
        (base, left) = (base.wrapping_mul(base), left / 2);
    }
    result
}

/// An element that is accumulated in `A`.
pub(crate) trait Widen<A: Pod>: Pod + Send + Sync {
    const IS_OWN_ACCUMULATOR: bool = size_of::<Self>() == size_of::<A>();

    fn widen(self) -> A;
    fn narrow(wide: A) -> Self;

    #[inline(never)]
    fn widen_all(elements: &[Self], out: &mut [A]) {
        let (vectors, rest) = elements.as_chunks::<16>();
        let (wide_vectors, wide_rest) = out.as_chunks_mut::<16>();
        vectorized!(simd => for (out, &vector) in wide_vectors.iter_mut().zip(vectors) {
            *out = Self::widen_vector(simd, vector);
            // Or the compiler would vectorise across the vectors, with gathers.
            std::hint::black_box(());
        });
        wide_rest.iter_mut().zip(rest).for_each(|(out, element)| *out = element.widen());
    }

    #[inline(never)]
    fn narrow_all(wide: &[A], out: &mut [Self]) {
        vectorized!(out.iter_mut().zip(wide).for_each(|(out, &wide)| *out = Self::narrow(wide)));
    }

    #[inline(always)]
    fn widen_vector<S: Simd, const N: usize>(_: S, elements: [Self; N]) -> [A; N] {
        widen_each(elements)
    }
}

#[inline(always)]
fn widen_each<T: Widen<A>, A: Pod, const N: usize>(elements: [T; N]) -> [A; N] {
    let mut wide = [A::zeroed(); N];
    for (wide, element) in wide.iter_mut().zip(elements) {
        *wide = element.widen();
    }
    wide
}

macro_rules! widen {
    ($($type:ty),* => $wide:ty, |$a:ident| $widen:expr, $narrow:expr) => {$(
        impl Widen<$wide> for $type {
            #[inline(always)]
            fn widen(self) -> $wide {
                let $a = self;
                $widen
            }

            #[inline(always)]
            fn narrow($a: $wide) -> Self {
                $narrow
            }
        }
    )*};
}

widen!(u8, u16, u32, u64, i8, i16, i32, i64 => i128, |a| a.into(), a as Self);
widen!(bf16 => f32, |a| f32::from_bits(u32::from(a.to_bits()) << 16), bf16::from_f32(a));

impl Widen<f32> for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        widen_half(self)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> f16 {
        narrow_half(wide)
    }

    #[inline(always)]
    fn widen_vector<S: Simd, const N: usize>(simd: S, elements: [f16; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        for (wide, &eight) in wide.as_chunks_mut().0.iter_mut().zip(elements.as_chunks().0) {
            *wide = machine::widen_halves(simd, eight).unwrap_or_else(|| widen_each(eight));
        }
        if N == 4 {
            let eight = std::array::from_fn(|lane| elements[lane % N]);
            wide.copy_from_slice(
                &machine::widen_halves(simd, eight).unwrap_or_else(|| widen_each(eight))[..N],
            );
        }
        if N.is_multiple_of(4) { wide } else { widen_each(elements) }
    }
}

impl<T: Arithmetic> Widen<T> for T {
    #[inline(always)]
    fn widen(self) -> T {
        self
    }

    #[inline(always)]
    fn narrow(wide: T) -> T {
        wide
    }
}

// The conversions of `half` detect the processor at each call, which stops a loop from vectorising.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL_HALF: u32 = REBIAS + (1 << 23);

#[inline(always)]
fn widen_half(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let shifted = (bits & 0x7fff) << 13;
    let subnormal = f32::from_bits(shifted + LEAST_NORMAL_HALF) - f32::from_bits(LEAST_NORMAL_HALF);
    let normal = shifted + if shifted >= 0x7c00 << 13 { 2 * REBIAS } else { REBIAS };
    f32::from_bits(if shifted < 0x400 << 13 { subnormal.to_bits() } else { normal } | (bits & 0x8000) << 16)
}

#[inline(always)]
fn narrow_half(value: f32) -> f16 {
    let magnitude = value.to_bits() & 0x7fff_ffff;
    // Adding a half puts the last bit of a subnormal at the end of the sum, rounded.
    let subnormal = (f32::from_bits(magnitude) + 0.5).to_bits() - 0.5f32.to_bits();
    let normal =
        (magnitude.wrapping_sub(REBIAS).wrapping_add(0xfff + (magnitude >> 13 & 1)) >> 13).min(0x7c00);
    let number = if magnitude < LEAST_NORMAL_HALF { subnormal } else { normal };
    f16::from_bits((if value.is_nan() { 0x7e00 } else { number } | (value.to_bits() >> 16 & 0x8000)) as u16)
}

/// Evaluates `$body` with `$T` as the [`Arithmetic`] type of a dtype that is its own accumulator.
macro_rules! with_arithmetic {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_number!(@match $dtype, $T, $body, Bool: u8, U8: u8, U16: u16, U32: u32, U64: u64,
            I8: i8, I16: i16, I32: i32, I64: i64, F16: f32, BF16: f32, F32: f32, F64: f64)
    };
}
pub(crate) use with_arithmetic;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_conversions_equal_the_half_crate() {
        for half in (0..=u16::MAX).map(f16::from_bits).filter(|half| !half.is_nan()) {
            let wide = half.to_f32();
            assert_eq!(widen_half(half).to_bits(), wide.to_bits());
            let next = f16::from_bits(half.to_bits() + 1).to_f32();
            let tie = if next.is_finite() { (wide + next) / 2.0 } else { 65520f32.copysign(wide) };
            for value in [wide, tie, tie.next_up(), tie.next_down(), wide * 1e5] {
                assert_eq!(narrow_half(value).to_bits(), f16::from_f32(value).to_bits(), "{value}");
            }
        }
        assert!(widen_half(f16::NAN).is_nan() && narrow_half(f32::NAN).is_nan());
    }
}
