//! One value of any dtype.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::{DType, Number, with_number};

/// Holds every value of every dtype exactly. A `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Int(i128),
    Float(f64),
}

use Scalar::{Float, Int};

impl Scalar {
    pub fn zero(dtype: DType) -> Scalar {
        Int(0).cast(dtype)
    }

    pub fn one(dtype: DType) -> Scalar {
        Int(1).cast(dtype)
    }

    pub fn lowest(dtype: DType) -> Scalar {
        if dtype.is_float() { Float(f64::NEG_INFINITY) } else { Int(dtype.integer_range().0) }
    }

    /// The least and the greatest number of a dtype that are not infinite.
    pub fn finite_range(dtype: DType) -> (Scalar, Scalar) {
        let greatest = match dtype {
            DType::F16 => half::f16::MAX.to_f64(),
            DType::BF16 => half::bf16::MAX.to_f64(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            _ => return (Scalar::lowest(dtype), Scalar::highest(dtype)),
        };
        (Float(-greatest), Float(greatest))
    }

    pub fn highest(dtype: DType) -> Scalar {
        if dtype.is_float() { Float(f64::INFINITY) } else { Int(dtype.integer_range().1) }
    }

    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        match self {
            Int(value) => value as f64,
            Float(value) => value,
        }
    }

    /// The value, if it is a whole number.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Int(value) => Some(value),
            Float(value) => (value.fract() == 0.0 && value.abs() < 1e38).then_some(value as i128),
        }
    }

    pub fn is_nan(self) -> bool {
        self.to_f64().is_nan()
    }

    /// Converts as the `Cast` op does: integers wrap, and floats round to nearest or, into integers,
    /// truncate and saturate.
    pub fn cast(self, dtype: DType) -> Scalar {
        match dtype {
            DType::Bool => Int((self.to_f64() != 0.0).into()),
            _ => with_number!(dtype, T => T::from_scalar(self).to_scalar()),
        }
    }

    /// The value in `dtype`, if that takes no more than rounding to a float of its magnitude.
    pub fn fit(self, dtype: DType) -> Option<Scalar> {
        if dtype.is_float() {
            let rounded = self.cast(dtype);
            return (rounded.to_f64().is_finite() == self.to_f64().is_finite()).then_some(rounded);
        }
        let (least, greatest) = dtype.integer_range();
        self.to_integer().filter(|value| (least..=greatest).contains(value)).map(Int)
    }

    /// Whether both are the same number, whatever their kinds. NaN is the same as NaN.
    pub fn same_number(self, other: Scalar) -> bool {
        match (self, other) {
            (Float(a), Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            _ => self.to_integer() == other.to_integer(),
        }
    }

    fn bits(self) -> (bool, i128) {
        match self {
            Int(value) => (false, value),
            Float(value) => (true, value.to_bits().into()),
        }
    }
}

/// By bits, so that the two zeros differ.
impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Int(value) => write!(f, "{value}"),
            Float(value) => write!(f, "{value:?}"),
        }
    }
}
