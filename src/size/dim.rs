//! Sizes that may be unknown until a run, in a normal form: equal polynomials are equal values.

use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use super::Sizes;

/// The size of a dimension: a number, a name, an expression such as `2*edges + nodes // 4`, or unknown.
///
/// `Dim::from(4)` is a number and `Dim::from("edges")` a name; `"2*edges".parse()` reads an expression.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    /// Negative only as a stride, or as an element of a small integer tensor.
    Fixed(i128),
    /// Sorted by their factors, none of them 0, and not just a number.
    Sum(Arc<[Term]>),
    /// Absorbs all arithmetic. A graph gives it a fresh name where it reaches a shape.
    Unknown,
}

/// One addend of a [`Dim`]: a number times some factors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Term {
    /// Sorted, and empty in the constant term.
    pub factors: Vec<Factor>,
    /// Never 0.
    pub coefficient: i128,
}

/// What the terms of a [`Dim`] are products of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Factor {
    /// A named size.
    #[non_exhaustive]
    Name {
        /// The name.
        name: Arc<str>,
        /// The least value that it can have.
        least: u8,
    },
    /// `a // b`, rounded toward negative infinity.
    Quotient(Dim, Dim),
    /// `min(a, b)`
    Min(Dim, Dim),
    /// `max(a, b)`
    Max(Dim, Dim),
}

impl Dim {
    /// A size of which nothing is known, shown as `?`. In a graph, each is a size of its own.
    pub const UNKNOWN: Dim = Dim(Repr::Unknown);
    pub(crate) const ZERO: Dim = Dim(Repr::Fixed(0));
    pub(crate) const ONE: Dim = Dim(Repr::Fixed(1));
    /// An expression with more factors than this is not worth carrying, and becomes unknown.
    const MOST_FACTORS: usize = 64;

    /// The size, if it is a number.
    pub fn size(&self) -> Option<usize> {
        usize::try_from(self.integer()?).ok()
    }

    /// The name, if the dimension is just that.
    pub fn name(&self) -> Option<&str> {
        self.shared_name().map(|name| &**name)
    }

    /// Whether this is [`Dim::UNKNOWN`].
    pub fn is_unknown(&self) -> bool {
        self.0 == Repr::Unknown
    }

    /// The addends, or `None` if it is unknown.
    pub fn terms(&self) -> Option<Vec<Term>> {
        match &self.0 {
            Repr::Fixed(0) => Some(Vec::new()),
            Repr::Fixed(value) => Some(vec![Term { factors: Vec::new(), coefficient: *value }]),
            Repr::Sum(terms) => Some(terms.to_vec()),
            Repr::Unknown => None,
        }
    }

    /// The size when its names have these sizes, unless one is missing or the result is no size.
    pub fn at(&self, sizes: &[(&str, usize)]) -> Option<usize> {
        let sizes = sizes.iter().map(|&(name, size)| (name.into(), size.into())).collect();
        usize::try_from(self.evaluate(&sizes)?).ok()
    }

    /// `self // divisor`, rounded toward negative infinity.
    pub fn quotient(&self, divisor: &Dim) -> Dim {
        match (self.integer(), divisor.integer()) {
            (Some(a), Some(b)) => floor_div(a, b).map_or(Dim::UNKNOWN, Dim::fixed),
            (None, Some(scale @ 1..)) => self.quotient_by_number(scale),
            (_, Some(0)) => Dim::UNKNOWN,
            _ => match self.divide_exactly(divisor) {
                Some(exact) if divisor.surely_at_least(1) => exact,
                _ => Dim::of_two(Factor::Quotient, self, divisor),
            },
        }
    }

    /// `min(self, other)`
    pub fn minimum(&self, other: &Dim) -> Dim {
        if self.surely_at_least(other) {
            other.clone()
        } else if other.surely_at_least(self) {
            self.clone()
        } else {
            Dim::of_two(Factor::Min, self.max(other), self.min(other))
        }
    }

    /// `max(self, other)`
    pub fn maximum(&self, other: &Dim) -> Dim {
        if self.surely_at_least(other) {
            self.clone()
        } else if other.surely_at_least(self) {
            other.clone()
        } else {
            Dim::of_two(Factor::Max, self.max(other), self.min(other))
        }
    }

    pub(crate) fn fixed(value: i128) -> Dim {
        Dim(Repr::Fixed(value))
    }

    /// A name that stands for at least `least`.
    pub(crate) fn named(name: Arc<str>, least: u8) -> Dim {
        Dim::of(Factor::Name { name, least })
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        if let Repr::Fixed(value) = self.0 { Some(value) } else { None }
    }

    pub(crate) fn is(&self, value: i128) -> bool {
        self.integer() == Some(value)
    }

    pub(crate) fn shared_name(&self) -> Option<&Arc<str>> {
        match self.sum() {
            [term] if term.coefficient == 1 => term.name(),
            _ => None,
        }
    }

    /// Whether the two are equal whatever the names stand for.
    pub(crate) fn same(&self, other: &Dim) -> bool {
        self == other && !self.is_unknown()
    }

    /// Whether it is at least `other` whatever the names stand for.
    pub(crate) fn surely_at_least(&self, other: impl Into<Dim>) -> bool {
        (self - &other.into()).lower_bound().is_some_and(|least| least >= 0)
    }

    /// Whether no values of the names make it 0, since its constant is no multiple of what the rest is.
    pub(super) fn skips_zero(&self) -> bool {
        let mut divisor = 0;
        let mut constant = 0;
        for term in self.sum() {
            match term.factors.is_empty() {
                true => constant = term.coefficient,
                false => divisor = gcd(divisor, term.coefficient.abs()),
            }
        }
        divisor != 0 && constant % divisor != 0
    }

    /// The quotient by a number or a single product, if nothing remains.
    pub(crate) fn divide_exactly(&self, divisor: &Dim) -> Option<Dim> {
        if self.same(divisor) && !divisor.is(0) {
            return Some(Dim::ONE);
        }
        let [divisor] = &divisor.terms()?[..] else { return None };
        let mut terms = self.terms()?;
        for term in &mut terms {
            for factor in &divisor.factors {
                let position = term.factors.iter().position(|own| own == factor)?;
                term.factors.remove(position);
            }
            if term.coefficient.checked_rem(divisor.coefficient)? != 0 {
                return None;
            }
            term.coefficient /= divisor.coefficient;
        }
        Some(Dim::from_terms(terms))
    }

    pub(crate) fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::ONE, |product, dim| &product * dim)
    }

    /// Whether every name in it passes `test`.
    pub(crate) fn all_names(&self, test: &mut dyn FnMut(&Arc<str>) -> bool) -> bool {
        self.sum().iter().flat_map(|term| &term.factors).all(|factor| match factor {
            Factor::Name { name, .. } => test(name),
            Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
                a.all_names(test) && b.all_names(test)
            }
        })
    }

    /// Whether it is known, and `sizes` has all its names.
    pub(crate) fn is_within(&self, sizes: &Sizes) -> bool {
        !self.is_unknown() && self.all_names(&mut |name| sizes.contains_key(name))
    }

    /// With what `sizes` says in place of those names.
    pub(crate) fn substitute(&self, sizes: &Sizes) -> Dim {
        let Repr::Sum(terms) = &self.0 else { return self.clone() };
        let substitute = |factor: &Factor| match factor {
            Factor::Name { name, .. } => sizes.get(name).cloned().unwrap_or_else(|| Dim::of(factor.clone())),
            Factor::Quotient(a, b) => a.substitute(sizes).quotient(&b.substitute(sizes)),
            Factor::Min(a, b) => a.substitute(sizes).minimum(&b.substitute(sizes)),
            Factor::Max(a, b) => a.substitute(sizes).maximum(&b.substitute(sizes)),
        };
        let mut sum = Dim::ZERO;
        for term in terms.iter() {
            let factors = term.factors.iter().map(substitute);
            sum = &sum + &factors.fold(Dim::fixed(term.coefficient), |product, factor| &product * &factor);
        }
        sum
    }

    /// The value, if `sizes` has a number for every name. It allocates nothing, since each run calls it.
    pub(crate) fn evaluate(&self, sizes: &Sizes) -> Option<i128> {
        let terms = match &self.0 {
            Repr::Fixed(value) => return Some(*value),
            Repr::Sum(terms) => terms,
            Repr::Unknown => return None,
        };
        let mut sum = 0i128;
        for term in terms.iter() {
            let mut product = term.coefficient;
            for factor in &term.factors {
                product = product.checked_mul(factor.evaluate(sizes)?)?;
            }
            sum = sum.checked_add(product)?;
        }
        Some(sum)
    }

    /// The name in a size of the form `a*name + b`, which a real size of that form decides.
    pub(crate) fn linear_name(&self) -> Option<&Arc<str>> {
        match self.sum() {
            [term] => term.name(),
            [constant, term] if constant.factors.is_empty() => term.name(),
            _ => None,
        }
    }

    /// The size of [`Dim::linear_name`] that makes this `size`, if there is one.
    pub(crate) fn solve(&self, size: &Dim) -> Option<Dim> {
        let (term, before) = self.sum().split_last()?;
        let constant = before.first().map_or(0, |constant| constant.coefficient);
        let solution = (size - &Dim::fixed(constant)).divide_exactly(&Dim::fixed(term.coefficient))?;
        solution.surely_at_least(0).then_some(solution)
    }

    fn sum(&self) -> &[Term] {
        if let Repr::Sum(terms) = &self.0 { terms } else { &[] }
    }

    fn lower_bound(&self) -> Option<i128> {
        match &self.0 {
            Repr::Fixed(value) => Some(*value),
            Repr::Sum(terms) => {
                terms.iter().try_fold(0i128, |sum, term| sum.checked_add(term.lower_bound()?))
            }
            Repr::Unknown => None,
        }
    }

    /// Multiples of `scale` come out of the quotient, so that `(2*n + 3) // 2` is `n + 1`.
    fn quotient_by_number(&self, scale: i128) -> Dim {
        let Some(terms) = self.terms() else { return Dim::UNKNOWN };
        let (mut multiples, rest): (Vec<Term>, Vec<Term>) =
            terms.into_iter().partition(|term| term.coefficient % scale == 0);
        multiples.iter_mut().for_each(|term| term.coefficient /= scale);
        let rest = Dim::from_terms(rest);
        let rounded = match rest.integer() {
            Some(number) => Dim::fixed(number.div_euclid(scale)),
            None => Dim::of_two(Factor::Quotient, &rest, &Dim::fixed(scale)),
        };
        &Dim::from_terms(multiples) + &rounded
    }

    fn of(factor: Factor) -> Dim {
        Dim::from_terms(vec![Term { factors: vec![factor], coefficient: 1 }])
    }

    fn of_two(factor: fn(Dim, Dim) -> Factor, a: &Dim, b: &Dim) -> Dim {
        if a.is_unknown() || b.is_unknown() { Dim::UNKNOWN } else { Dim::of(factor(a.clone(), b.clone())) }
    }

    fn from_terms(mut terms: Vec<Term>) -> Dim {
        terms.sort();
        terms.dedup_by(|later, earlier| {
            let is_alike = later.factors == earlier.factors;
            if is_alike {
                earlier.coefficient = earlier.coefficient.saturating_add(later.coefficient);
            }
            is_alike
        });
        terms.retain(|term| term.coefficient != 0);
        if terms.iter().all(|term| term.factors.is_empty()) {
            return Dim::fixed(terms.first().map_or(0, |term| term.coefficient));
        }
        let overflows = terms.iter().any(|term| i64::try_from(term.coefficient).is_err());
        let sum = Dim(Repr::Sum(terms.into()));
        if overflows || sum.factor_count() > Self::MOST_FACTORS { Dim::UNKNOWN } else { sum }
    }

    fn factor_count(&self) -> usize {
        let count = |factor: &Factor| match factor {
            Factor::Name { .. } => 1,
            Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
                1 + a.factor_count() + b.factor_count()
            }
        };
        self.sum().iter().flat_map(|term| &term.factors).map(count).sum()
    }
}

impl Term {
    fn name(&self) -> Option<&Arc<str>> {
        match &self.factors[..] {
            [Factor::Name { name, .. }] => Some(name),
            _ => None,
        }
    }

    fn lower_bound(&self) -> Option<i128> {
        if self.coefficient < 0 && !self.factors.is_empty() {
            return None;
        }
        let mut product = self.coefficient;
        for factor in &self.factors {
            product = product.checked_mul(factor.lower_bound().filter(|&least| least >= 0)?)?;
        }
        Some(product)
    }
}

impl Factor {
    fn lower_bound(&self) -> Option<i128> {
        match self {
            Factor::Name { least, .. } => Some((*least).into()),
            Factor::Quotient(a, b) => match b.integer() {
                Some(scale @ 1..) => floor_div(a.lower_bound()?, scale),
                _ => (a.lower_bound()? >= 0 && b.lower_bound()? >= 0).then_some(0),
            },
            Factor::Min(a, b) => Some(a.lower_bound()?.min(b.lower_bound()?)),
            Factor::Max(a, b) => a.lower_bound().max(b.lower_bound()),
        }
    }

    fn evaluate(&self, sizes: &Sizes) -> Option<i128> {
        match self {
            Factor::Name { name, .. } => sizes.get(name)?.integer(),
            Factor::Quotient(a, b) => floor_div(a.evaluate(sizes)?, b.evaluate(sizes)?),
            Factor::Min(a, b) => Some(a.evaluate(sizes)?.min(b.evaluate(sizes)?)),
            Factor::Max(a, b) => Some(a.evaluate(sizes)?.max(b.evaluate(sizes)?)),
        }
    }
}

fn floor_div(a: i128, b: i128) -> Option<i128> {
    if b < 0 { a.checked_neg()?.checked_div_euclid(b.checked_neg()?) } else { a.checked_div_euclid(b) }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

// Numbers saturate far above the limit on elements, which then refuses them.
impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => Dim::fixed(a.saturating_add(*b)),
            (Repr::Fixed(0), _) => other.clone(),
            (_, Repr::Fixed(0)) => self.clone(),
            _ => match (self.terms(), other.terms()) {
                (Some(left), Some(right)) => Dim::from_terms([left, right].concat()),
                _ => Dim::UNKNOWN,
            },
        }
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: &Dim) -> Dim {
        if self.same(other) { Dim::ZERO } else { self.add(&other.mul(&Dim::fixed(-1))) }
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => Dim::fixed(a.saturating_mul(*b)),
            (Repr::Fixed(1), _) => other.clone(),
            (_, Repr::Fixed(1)) => self.clone(),
            _ => match (self.terms(), other.terms()) {
                (Some(left), Some(right)) => Dim::from_terms(products(&left, &right)),
                _ => Dim::UNKNOWN,
            },
        }
    }
}

fn products(left: &[Term], right: &[Term]) -> Vec<Term> {
    let mut terms = Vec::new();
    for a in left {
        for b in right {
            let mut factors = [&a.factors[..], &b.factors].concat();
            factors.sort();
            terms.push(Term { factors, coefficient: a.coefficient.saturating_mul(b.coefficient) });
        }
    }
    terms
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Dim::fixed(size as i128)
    }
}

/// A name, whatever its text. A graph reads one that spells an expression of its sizes as that expression.
impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Dim::named(name.into(), 0)
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}
