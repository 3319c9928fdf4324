//! What a sum or a product of floats can come to, in any order and grouping.
//!
//! Let u be half the distance from 1 to the next number. However m additions are arranged, they err by at most
//! m u times the sum of the magnitudes (Jeannerod and Rump, 2013). However m multiplications are arranged, they are off
//! by a factor between (1 - u)^m and (1 + u)^m. Both hold until a partial result leaves the range of normal numbers, so
//! the rest of this module is about which orders can overflow or underflow.

use std::ops::RangeInclusive;

use super::verdict::show;
use crate::tensor::{DType, Scalar};

/// The format in which partial results are rounded.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    unit: f64,
    least_normal: f64,
    greatest: f64,
}

/// A set of results.
#[derive(Clone, Default)]
pub(super) struct Allowed {
    range: Option<RangeInclusive<f64>>,
    /// Infinities and NaN.
    others: Vec<f64>,
}

impl Rounding {
    pub fn of(dtype: DType) -> Rounding {
        let (epsilon, least_normal) = match dtype {
            DType::F16 => (half::f16::EPSILON.into(), half::f16::MIN_POSITIVE.into()),
            DType::BF16 => (half::bf16::EPSILON.into(), half::bf16::MIN_POSITIVE.into()),
            DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE),
        };
        Rounding { unit: epsilon / 2.0, least_normal, greatest: Scalar::finite_range(dtype).1.to_f64() }
    }

    pub fn sum(self, terms: &[f64]) -> Allowed {
        self.scaled_sum(terms, 1.0, terms.len().saturating_sub(1))
    }

    /// A kernel may divide the sum or each term, and may multiply by a rounded reciprocal instead.
    pub fn mean(self, terms: &[f64]) -> Allowed {
        let count = terms.len() as f64;
        self.scaled_sum(terms, count, terms.len() + 1).widened(count * self.least())
    }

    /// A mean that is added to `start`. A kernel may add each share to it in turn.
    pub fn mean_onto(self, start: f64, terms: &[f64]) -> Allowed {
        let count = terms.len() as f64;
        let mean = self.scaled_sum(terms, count, terms.len() + 2).widened(count * self.least());
        let mut others: Vec<f64> = mean.others.iter().map(|other| other + start).collect();
        if !start.is_finite() {
            others.extend(mean.range.map(|_| start));
            return Allowed { range: None, others };
        }
        let error = count * self.unit * start.abs();
        for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
            let toward = |value: f64| (value * infinity.signum()).max(0.0);
            let shares: f64 = terms.iter().map(|&term| toward(term) / count).sum();
            let may_reach = (toward(start) + shares) * (1.0 + (count + 2.0) * self.unit) > self.greatest;
            others.extend((may_reach && mean.range.is_some()).then_some(infinity));
        }
        let range = mean.range.map(|ends| ends.start() + start..=ends.end() + start);
        Allowed { range, others }.widened(error)
    }

    /// The product of the `factors`, divided by that of the `divisors`, with `extra` roundings besides their own.
    pub fn product(self, factors: &[f64], divisors: &[f64], extra: usize) -> Allowed {
        let all = || factors.iter().chain(divisors);
        let has_zero = factors.contains(&0.0) || divisors.iter().any(|divisor| divisor.is_infinite());
        let has_infinity = divisors.contains(&0.0) || factors.iter().any(|factor| factor.is_infinite());
        if all().any(|value| value.is_nan()) || (has_zero && has_infinity) {
            return Allowed::one_of(f64::NAN);
        }
        let sign: f64 = all().map(|value| value.signum()).product();
        let roundings = (all().count() + extra).saturating_sub(1) as f64;
        // The judge's own product rounds too, in f64.
        let growth = (roundings * (self.unit + f64::EPSILON / 2.0)).exp();
        let Reach { up, down } = Reach::of(factors, divisors);
        // A kernel may multiply the divisors first, which overflows where their reciprocals would underflow.
        let ceiling = if divisors.is_empty() { self.greatest } else { self.least_normal.recip() };
        let may_overflow = up + growth.log2() >= ceiling.log2();
        let may_underflow = down - growth.log2() <= self.least_normal.log2();
        let may_be_zero = has_zero || may_underflow;
        let may_be_infinite = has_infinity || may_overflow;

        let mut allowed = match (has_zero, has_infinity) {
            (true, _) => Allowed::between(0.0, 0.0),
            (_, true) => Allowed::default(),
            _ if !divisors.is_empty() && (may_overflow || may_underflow) => {
                Allowed::between(0.0, sign * f64::MAX)
            }
            _ => {
                let size = magnitude(factors, divisors);
                // What an underflow loses is then multiplied by the other factors.
                let lost =
                    if may_underflow { roundings * (self.least().log2() + up).exp2() * growth } else { 0.0 };
                let shrinkage = (1.0 - self.unit - f64::EPSILON / 2.0).powf(roundings);
                let least = if lost.is_finite() { (size * shrinkage - lost).max(0.0) } else { 0.0 };
                let most = if size == 0.0 { lost } else { size * growth + lost };
                Allowed::between(sign * least, sign * most)
            }
        };
        allowed.others.extend((may_be_infinite && !has_zero).then_some(sign * f64::INFINITY));
        allowed.others.extend((may_be_infinite && may_be_zero).then_some(f64::NAN));
        allowed
    }

    /// What is within so many roundings of a value.
    pub fn near(self, value: f64, roundings: usize) -> Allowed {
        if !value.is_finite() {
            return Allowed::one_of(value);
        }
        let error = (roundings as f64 * self.unit).exp_m1() * value.abs();
        Allowed::between(value, value).widened(error + roundings as f64 * self.least())
    }

    /// Whether every product of some of the `factors`, divided by some of the `divisors`, is a normal number, and so is
    /// its reciprocal.
    pub fn keeps_products_normal(self, factors: &[f64], divisors: &[f64]) -> bool {
        let Reach { up, down } = Reach::of(factors, divisors);
        up.max(-down) < -self.least_normal.log2() - 1.0
    }

    fn scaled_sum(self, terms: &[f64], divisor: f64, roundings: usize) -> Allowed {
        let finite = || terms.iter().copied().filter(|term| term.is_finite());
        // In these units, the judge's own sums cannot overflow.
        let scale = if finite().any(|term| term.abs() > 1e280) { 2f64.powi(64) } else { 1.0 };
        let rising: f64 = finite().map(|term| term.max(0.0) / scale).sum();
        let falling: f64 = finite().map(|term| (-term).max(0.0) / scale).sum();
        let error = roundings as f64 * self.unit * (rising + falling);
        let may_reach =
            |infinity: f64, total: f64| terms.contains(&infinity) || total + error > self.greatest / scale;
        let may_rise = may_reach(f64::INFINITY, rising);
        let may_fall = may_reach(f64::NEG_INFINITY, falling);

        let mut allowed = Allowed::default();
        if terms.iter().any(|term| term.is_nan()) {
            return Allowed::one_of(f64::NAN);
        }
        if terms.iter().all(|term| term.is_finite()) {
            let (total, rest) = exact_sum(finite().map(|term| term / scale));
            let end = |error: f64| (total + (rest + error)) / divisor * scale;
            // Rounding keeps order, so no sum is below that of its negative terms, or above that of its positive ones.
            let at_most =
                |total: f64| total * (1.0 + 2.0 * (roundings as f64 + 1.0) * self.unit) / divisor * scale;
            allowed = Allowed::between(end(-error).max(-at_most(falling)), end(error).min(at_most(rising)));
        }
        allowed.others.extend((may_rise && !terms.contains(&f64::NEG_INFINITY)).then_some(f64::INFINITY));
        allowed.others.extend((may_fall && !terms.contains(&f64::INFINITY)).then_some(f64::NEG_INFINITY));
        allowed.others.extend((may_rise && may_fall).then_some(f64::NAN));
        allowed
    }

    /// The least number above zero.
    fn least(self) -> f64 {
        self.least_normal * (2.0 * self.unit)
    }
}

/// The logarithms to base 2 of the greatest and the least product that some of the factors make.
struct Reach {
    up: f64,
    down: f64,
}

impl Reach {
    fn of(factors: &[f64], divisors: &[f64]) -> Reach {
        let exponents = || {
            let all = factors
                .iter()
                .map(|factor| factor.abs().log2())
                .chain(divisors.iter().map(|divisor| -divisor.abs().log2()));
            all.filter(|exponent| exponent.is_finite())
        };
        Reach {
            up: exponents().map(|exponent| exponent.max(0.0)).sum(),
            down: exponents().map(|exponent| exponent.min(0.0)).sum(),
        }
    }
}

/// The rounded sum, and what rounding has left out of it.
fn exact_sum(terms: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut total = 0.0;
    let mut rest = 0.0;
    for term in terms {
        let next = total + term;
        let taken = next - total;
        rest += (total - (next - taken)) + (term - taken);
        total = next;
    }
    (total, rest)
}

/// The exponents are kept apart, so that only the result can overflow.
fn magnitude(factors: &[f64], divisors: &[f64]) -> f64 {
    let mut fraction = 1.0;
    let mut exponent = 0i64;
    let operands =
        factors.iter().map(|&factor| (factor, false)).chain(divisors.iter().map(|&divisor| (divisor, true)));
    for (value, divides) in operands {
        let (own_fraction, own_exponent) = libm::frexp(value.abs());
        let (next, carry) =
            libm::frexp(if divides { fraction / own_fraction } else { fraction * own_fraction });
        fraction = next;
        exponent += i64::from(carry) + i64::from(if divides { -own_exponent } else { own_exponent });
    }
    libm::ldexp(fraction, exponent.clamp(-4000, 4000) as i32)
}

impl Allowed {
    fn between(one: f64, other: f64) -> Allowed {
        Allowed { range: Some(one.min(other)..=one.max(other)), others: Vec::new() }
    }

    fn one_of(value: f64) -> Allowed {
        Allowed { range: None, others: vec![value] }
    }

    fn widened(self, by: f64) -> Allowed {
        Allowed { range: self.range.map(|ends| ends.start() - by..=ends.end() + by), ..self }
    }

    /// With room for one more rounding.
    pub fn loosened(self, rounding: Rounding) -> Allowed {
        let size = self.range.as_ref().map_or(0.0, |ends| ends.start().abs().max(ends.end().abs()));
        self.widened(size * rounding.unit + rounding.least() / 2.0)
    }

    /// What its results become when they are stored. Rounding keeps their order, so the ends stay the ends.
    pub fn rounded_to(self, dtype: DType) -> Allowed {
        let rounded = |end: &f64| Scalar::Float(*end).cast(dtype).to_f64();
        Allowed { range: self.range.map(|ends| rounded(ends.start())..=rounded(ends.end())), ..self }
    }

    pub fn contains(&self, value: f64) -> bool {
        let is_same = |other: &f64| *other == value || (other.is_nan() && value.is_nan());
        self.range.as_ref().is_some_and(|range| range.contains(&value)) || self.others.iter().any(is_same)
    }

    pub fn describe(&self, dtype: DType) -> String {
        let show = |value: &f64| show(Scalar::Float(*value), dtype);
        let range = self.range.iter().map(|ends| match ends.start() == ends.end() {
            true => show(ends.start()),
            false => format!("from {} to {}", show(ends.start()), show(ends.end())),
        });
        range.chain(self.others.iter().map(show)).collect::<Vec<_>>().join(" or ")
    }
}
