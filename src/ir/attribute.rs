//! The values of attributes.

use std::fmt;
use std::sync::Arc;

use super::{Body, Branch, Dim};
use crate::error::list;
use crate::program::Reduction;
use crate::tensor::{DType, Scalar, Tensor};

/// The value of an attribute: a number, a flag, a text, a list, a [`Tensor`] or a [`Body`].
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute(pub(crate) Datum);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Datum {
    Flag(bool),
    Number(Scalar),
    Text(String),
    List(Vec<Attribute>),
    Tensor(Tensor<'static>),
    Body(Arc<Body>),
    Branch(Arc<Branch>),
}

impl Attribute {
    /// The value of a whole number or a flag.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_scalar()?.to_integer()?.try_into().ok()
    }

    /// The value of a number.
    pub fn as_f64(&self) -> Option<f64> {
        self.as_scalar().map(Scalar::to_f64)
    }

    /// The value of a text.
    pub fn as_str(&self) -> Option<&str> {
        if let Datum::Text(text) = &self.0 { Some(text) } else { None }
    }

    /// The items of a list.
    pub fn as_list(&self) -> Option<&[Attribute]> {
        if let Datum::List(items) = &self.0 { Some(items) } else { None }
    }

    /// The value of a tensor.
    pub fn as_tensor(&self) -> Option<&Tensor<'static>> {
        if let Datum::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }

    pub(crate) fn as_scalar(&self) -> Option<Scalar> {
        match &self.0 {
            Datum::Flag(flag) => Some(Scalar::Int((*flag).into())),
            Datum::Number(number) => Some(*number),
            Datum::Text(text) => non_finite(text).map(Scalar::Float),
            _ => None,
        }
    }
}

/// The floats that strict JSON can only hold as strings.
pub(crate) fn non_finite(text: &str) -> Option<f64> {
    match text {
        "NaN" => Some(f64::NAN),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Datum::Flag(flag) => write!(f, "{flag}"),
            Datum::Number(number) => write!(f, "{number}"),
            Datum::Text(text) => write!(f, "`{text}`"),
            Datum::List(items) => f.write_str(&list(items)),
            Datum::Tensor(_) => f.write_str("a tensor"),
            Datum::Body(_) => f.write_str("a body"),
            Datum::Branch(_) => f.write_str("a branch"),
        }
    }
}

macro_rules! attribute_from {
    ($($type:ty: |$value:ident| $datum:expr;)*) => {$(
        impl From<$type> for Attribute {
            fn from($value: $type) -> Self {
                Attribute($datum)
            }
        }
    )*};
}

attribute_from! {
    bool: |flag| Datum::Flag(flag);
    i32: |number| Datum::Number(Scalar::Int(number.into()));
    i64: |number| Datum::Number(Scalar::Int(number.into()));
    u64: |number| Datum::Number(Scalar::Int(number.into()));
    usize: |number| Datum::Number(Scalar::Int(number as i128));
    f32: |number| Datum::Number(Scalar::Float(number.into()));
    f64: |number| Datum::Number(Scalar::Float(number));
    Scalar: |number| Datum::Number(number);
    &str: |text| Datum::Text(text.to_owned());
    DType: |dtype| Datum::Text(dtype.name().to_owned());
    Reduction: |reduction| Datum::Text(reduction.name().to_owned());
    Dim: |dim| dim.integer().map_or_else(|| Datum::Text(dim.to_string()), |size| Datum::Number(Scalar::Int(size)));
    Tensor<'static>: |tensor| Datum::Tensor(tensor);
    Body: |body| Datum::Body(Arc::new(body));
    Branch: |branch| Datum::Branch(Arc::new(branch));
}

impl<T: Into<Attribute>> From<Vec<T>> for Attribute {
    fn from(items: Vec<T>) -> Self {
        Attribute(Datum::List(items.into_iter().map(Into::into).collect()))
    }
}

impl<T: Into<Attribute>, const N: usize> From<[T; N]> for Attribute {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
