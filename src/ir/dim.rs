//! Sizes that may be unknown until a run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

/// The size of a dimension: a number, a name, or a sum of products of names such as `edges + nodes`.
///
/// Make one with `Dim::from(4)` or `Dim::from("edges")`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Dim(Repr);

/// Sorted products of names, each with a coefficient other than 0.
type Terms = BTreeMap<Vec<Arc<str>>, i128>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    /// Negative only as an element of a small integer tensor.
    Fixed(i128),
    Symbolic(Arc<Terms>),
    /// Absorbs all arithmetic. A graph gives it a fresh name where it reaches a shape.
    Unknown,
}

impl Dim {
    pub(crate) const UNKNOWN: Dim = Dim(Repr::Unknown);
    /// More terms or factors than this are not worth carrying.
    const MOST_TERMS: usize = 8;

    /// The size, if it is a number.
    pub fn size(&self) -> Option<usize> {
        self.integer().and_then(|value| usize::try_from(value).ok())
    }

    pub(crate) fn fixed(value: i128) -> Dim {
        Dim(Repr::Fixed(value))
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        if let Repr::Fixed(value) = self.0 { Some(value) } else { None }
    }

    pub(crate) fn is(&self, value: i128) -> bool {
        self.integer() == Some(value)
    }

    /// The name, if the dimension is just that.
    pub fn name(&self) -> Option<&str> {
        let Repr::Symbolic(terms) = &self.0 else { return None };
        match terms.first_key_value()? {
            (names, 1) if names.len() == 1 && terms.len() == 1 => Some(&names[0]),
            _ => None,
        }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.0 == Repr::Unknown
    }

    /// Whether the two are equal whatever the names stand for.
    pub(crate) fn same(&self, other: &Dim) -> bool {
        self == other && !self.is_unknown()
    }

    /// Whether it is at least `other` whatever sizes the names stand for.
    pub(crate) fn surely_at_least(&self, other: impl Into<Dim>) -> bool {
        match (self - &other.into()).0 {
            Repr::Fixed(value) => value >= 0,
            Repr::Symbolic(terms) => terms.values().all(|&coefficient| coefficient > 0),
            Repr::Unknown => false,
        }
    }

    /// The quotient by a number or a single product, if nothing remains.
    pub(crate) fn divide_exactly(&self, divisor: &Dim) -> Option<Dim> {
        let divisor = divisor.terms().filter(|terms| terms.len() == 1)?;
        let (factors, &scale) = divisor.first_key_value()?;
        let divide = |(mut names, coefficient): (Vec<Arc<str>>, i128)| {
            for factor in factors {
                names.remove(names.iter().position(|name| name == factor)?);
            }
            (coefficient.checked_rem(scale)? == 0).then(|| (names, coefficient / scale))
        };
        self.terms()?.into_iter().map(divide).collect::<Option<Vec<_>>>().map(Dim::from_terms)
    }

    pub(crate) fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::from(1), |product, dim| &product * dim)
    }

    fn terms(&self) -> Option<Terms> {
        match &self.0 {
            Repr::Fixed(0) => Some(Terms::new()),
            Repr::Fixed(value) => Some(Terms::from([(Vec::new(), *value)])),
            Repr::Symbolic(terms) => Some(Terms::clone(terms)),
            Repr::Unknown => None,
        }
    }

    fn from_terms(addends: impl IntoIterator<Item = (Vec<Arc<str>>, i128)>) -> Dim {
        let mut terms = Terms::new();
        for (names, coefficient) in addends {
            let sum = terms.entry(names).or_default();
            *sum = sum.saturating_add(coefficient);
        }
        terms.retain(|_, coefficient| *coefficient != 0);
        let unwieldy = |(names, coefficient): (&Vec<_>, &i128)| {
            names.len() > Self::MOST_TERMS || i64::try_from(*coefficient).is_err()
        };
        if terms.keys().all(Vec::is_empty) {
            Dim::fixed(terms.values().sum())
        } else if terms.len() > Self::MOST_TERMS || terms.iter().any(unwieldy) {
            Dim::UNKNOWN
        } else {
            Dim(Repr::Symbolic(Arc::new(terms)))
        }
    }
}

// Numbers saturate far above the limit on elements, which then refuses them.
impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: &Dim) -> Dim {
        if let Some((a, b)) = self.integer().zip(other.integer()) {
            return Dim::fixed(a.saturating_add(b));
        }
        self.terms().zip(other.terms()).map_or(Dim::UNKNOWN, |(a, b)| Dim::from_terms(a.into_iter().chain(b)))
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: &Dim) -> Dim {
        self.add(&other.mul(&Dim::fixed(-1)))
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: &Dim) -> Dim {
        if let Some((a, b)) = self.integer().zip(other.integer()) {
            return Dim::fixed(a.saturating_mul(b));
        }
        let Some((left, right)) = self.terms().zip(other.terms()) else { return Dim::UNKNOWN };
        let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
        Dim::from_terms(pairs.map(|(a, b)| {
            let mut names = [&a.0[..], &b.0[..]].concat();
            names.sort();
            (names, a.1.saturating_mul(*b.1))
        }))
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Dim::fixed(size as i128)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Dim::from_terms([(vec![name.into()], 1)])
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let terms = match &self.0 {
            Repr::Fixed(value) => return write!(f, "{value}"),
            Repr::Unknown => return f.write_str("?"),
            Repr::Symbolic(terms) => terms,
        };
        let mut terms: Vec<_> = terms.iter().collect();
        terms.sort_by_key(|(names, _)| names.is_empty());
        for (position, (names, &coefficient)) in terms.into_iter().enumerate() {
            f.write_str(
                [["", "-"], [" + ", " - "]][usize::from(position > 0)][usize::from(coefficient < 0)],
            )?;
            match coefficient.unsigned_abs() {
                scale if names.is_empty() => write!(f, "{scale}")?,
                1 => f.write_str(&names.join("*"))?,
                scale => write!(f, "{scale}*{}", names.join("*"))?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
