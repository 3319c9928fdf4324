//! An op as a user writes it: a name and attributes.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Dim, Operator};
use crate::error::list;
use crate::program::Reduction;
use crate::tensor::{DType, Scalar, Tensor};

/// An op's name and attributes, not yet checked.
///
/// ```
/// let op = strew::Op::new("ScatterElements").with("axis", 1).with("reduction", strew::Reduction::Max);
/// assert_eq!(op.attribute("axis").and_then(|axis| axis.as_i64()), Some(1));
/// ```
#[derive(Clone, Debug)]
pub struct Op {
    pub(crate) name: Arc<str>,
    pub(crate) attributes: IndexMap<String, Attribute>,
    /// Set for the ops that only strew's own expansions make, which have no definition.
    pub(crate) internal: Option<Arc<dyn Operator>>,
}

impl Op {
    /// The op of this name, with every attribute at its default.
    pub fn new(name: &str) -> Op {
        Op { name: name.into(), attributes: IndexMap::new(), internal: None }
    }

    /// Sets an attribute.
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Op {
        self.attributes.insert(name.to_owned(), value.into());
        self
    }

    /// The name, such as `ScatterReduce`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// An attribute, if it was set.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.get(name)
    }

    pub(crate) fn internal(name: &str, operator: impl Operator) -> Op {
        Op { internal: Some(Arc::new(operator)), ..Op::new(name) }
    }

    /// Another op with the same attributes.
    pub(crate) fn renamed(&self, name: &str) -> Op {
        Op { name: name.into(), ..self.clone() }
    }
}

impl From<&str> for Op {
    fn from(name: &str) -> Op {
        Op::new(name)
    }
}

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

/// A node whose values go by name, as in a file. An empty name skips an optional value.
#[derive(Clone, Debug)]
pub(crate) struct NamedNode {
    pub op: Op,
    pub name: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl NamedNode {
    pub fn name(&self) -> &str {
        let first_output = || self.outputs.iter().map(String::as_str).find(|name| !name.is_empty());
        self.name.as_deref().or_else(first_output).unwrap_or(self.op.name())
    }
}

impl PartialEq for NamedNode {
    fn eq(&self, other: &Self) -> bool {
        (&self.op.name, &self.op.attributes, &self.inputs, &self.outputs)
            == (&other.op.name, &other.op.attributes, &other.inputs, &other.outputs)
    }
}

/// The `operator` of `Reduce`, `AssociativeScan` or `ReduceByIndex`: an associative function of two
/// tuples of scalars, made of elementwise ops. It is checked when its node is.
///
/// ```
/// // Composes the maps h -> a h + b.
/// let affine = strew::Body::new(&["a1", "b1"], &["a2", "b2"], &["a", "b"])
///     .node("Mul", &["a1", "a2"], "a")
///     .node("Mul", &["b1", "a2"], "carried")
///     .node("Add", &["carried", "b2"], "b");
/// let scan = strew::Op::new("AssociativeScan").with("operator", affine).with("neutral", [1, 0]);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub(crate) left: Vec<String>,
    pub(crate) right: Vec<String>,
    pub(crate) constants: Vec<(String, Tensor<'static>)>,
    pub(crate) nodes: Vec<NamedNode>,
    pub(crate) outputs: Vec<String>,
}

impl Body {
    /// A body with these names for its operands and results, and no nodes yet.
    pub fn new(left: &[&str], right: &[&str], outputs: &[&str]) -> Body {
        Body {
            left: owned(left),
            right: owned(right),
            constants: vec![],
            nodes: vec![],
            outputs: owned(outputs),
        }
    }

    /// Adds a scalar constant.
    pub fn constant(mut self, name: &str, value: impl crate::tensor::Element) -> Body {
        self.constants.push((name.to_owned(), Tensor::scalar(value)));
        self
    }

    /// Adds an elementwise node.
    pub fn node(mut self, op: impl Into<Op>, inputs: &[&str], output: &str) -> Body {
        self.nodes.push(NamedNode {
            op: op.into(),
            name: None,
            inputs: owned(inputs),
            outputs: owned(&[output]),
        });
        self
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}
