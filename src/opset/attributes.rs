//! Checks a node's attributes against its op's definition.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use super::OpDefinition;
use super::synonyms;
use crate::error::{Error, Result, fault};
use crate::ir::{Attribute, Body, Branch, Datum, Dim, Op};
use crate::program::Reduction;
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AttributeRule {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub doc: String,
    pub default: Option<serde_json::Value>,
    #[serde(default)]
    pub required: bool,
    /// The least value of an `int` or a `size`.
    pub min: Option<i64>,
    /// The values of a `choice`, or the names that a `number` or an `operator` may be instead.
    #[serde(default)]
    pub choices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Int,
    Ints,
    Flag,
    Number,
    Numbers,
    Proportion,
    Text,
    Choice,
    Reduction,
    Dtype,
    Size,
    Shape,
    Tensor,
    Operator,
    Branch,
}

impl AttributeRule {
    /// What is allowed, in words.
    pub fn describe(&self) -> String {
        let least = self.min.map(|min| format!(" of at least {min}")).unwrap_or_default();
        let kind = match self.kind {
            Kind::Int => format!("an integer{least}"),
            Kind::Ints => format!("a list of integers{least}"),
            Kind::Flag => "true, false, 1 or 0".into(),
            Kind::Number => "a number".into(),
            Kind::Numbers => "a list of numbers".into(),
            Kind::Proportion => "a number in (0, 1]".into(),
            Kind::Text => "a text".into(),
            Kind::Choice | Kind::Reduction => String::new(),
            Kind::Dtype => "a dtype".into(),
            Kind::Size => {
                format!("an integer{least}, the name of an input's dimension, or an expression of those")
            }
            Kind::Shape => "a list of sizes and names".into(),
            Kind::Tensor => "a tensor".into(),
            Kind::Operator => "a body".into(),
            Kind::Branch => "a branch".into(),
        };
        let names = self.names().into_iter().map(|name| format!("`{name}`"));
        let mut options: Vec<String> = names.chain((!kind.is_empty()).then_some(kind)).collect();
        let last = options.pop().unwrap_or_default();
        if options.is_empty() { last } else { format!("{} or {last}", options.join(", ")) }
    }

    fn names(&self) -> Vec<&str> {
        match self.kind {
            Kind::Reduction => Reduction::ALL.iter().map(|reduction| reduction.name()).collect(),
            _ => self.choices.iter().map(String::as_str).collect(),
        }
    }

    /// The value in its one canonical spelling, if it is allowed.
    fn admit(&self, value: &Attribute) -> Option<Attribute> {
        let integer = |value: &Attribute| match value.0 {
            Datum::Number(_) => {
                value.as_i64().filter(|&value| self.min.is_none_or(|min| value >= min)).map(Attribute::from)
            }
            _ => None,
        };
        let number = |value: &Attribute| value.as_scalar().map(Attribute::from);
        let size = |value: &Attribute| match value.as_str() {
            Some(name) => (!name.is_empty()).then(|| value.clone()),
            None => integer(value).filter(|size| size.as_i64() >= Some(self.min.unwrap_or(0))),
        };
        let list = |item: &dyn Fn(&Attribute) -> Option<Attribute>| {
            value.as_list()?.iter().map(item).collect::<Option<Vec<_>>>().map(Attribute::from)
        };
        let choice = || {
            let text = value.as_str()?;
            let text = text.parse().map_or(text, |reduction: Reduction| reduction.name());
            self.names().into_iter().find(|name| name.eq_ignore_ascii_case(text)).map(Attribute::from)
        };
        choice().or_else(|| match self.kind {
            Kind::Int => integer(value),
            Kind::Ints => list(&integer),
            Kind::Flag => value.as_i64().filter(|flag| (0..=1).contains(flag)).map(|flag| (flag == 1).into()),
            Kind::Number => number(value),
            Kind::Numbers => list(&number).or_else(|| Some([number(value)?].into())),
            Kind::Proportion => {
                value.as_f64().filter(|&share| share > 0.0 && share <= 1.0).map(Attribute::from)
            }
            Kind::Text => value.as_str().map(Attribute::from),
            Kind::Choice | Kind::Reduction => None,
            Kind::Dtype => dtype_of(value).map(Attribute::from),
            Kind::Size => size(value),
            Kind::Shape => list(&size),
            Kind::Tensor => value.as_tensor().map(|_| value.clone()),
            Kind::Operator => matches!(value.0, Datum::Body(_)).then(|| value.clone()),
            Kind::Branch => matches!(value.0, Datum::Branch(_)).then(|| value.clone()),
        })
    }
}

/// A dtype by name, or by ONNX's number.
fn dtype_of(value: &Attribute) -> Option<DType> {
    match value.as_str() {
        Some(name) => name.parse().ok(),
        None => DType::from_onnx(value.as_i64()?),
    }
}

fn from_json(json: &serde_json::Value) -> Option<Attribute> {
    match json {
        serde_json::Value::Bool(flag) => Some((*flag).into()),
        serde_json::Value::Number(number) => {
            number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))
        }
        serde_json::Value::String(text) => Some(text.as_str().into()),
        serde_json::Value::Array(items) => {
            items.iter().map(from_json).collect::<Option<Vec<_>>>().map(Into::into)
        }
        _ => None,
    }
}

/// Attributes that have passed their definition's checks, with the defaults filled in.
#[derive(Debug, PartialEq)]
pub(crate) struct Attributes(pub IndexMap<String, Attribute>);

impl Attributes {
    pub fn check(op: &Op, definition: &OpDefinition) -> Result<Attributes> {
        let rules = &definition.attributes;
        let mut checked = IndexMap::new();
        let mut faults = Vec::new();
        for name in op.attributes.keys().filter(|name| !rules.contains_key(*name)) {
            let error = fault!(Attribute, "{} has no attribute `{name}`", op.name());
            let error = match synonyms::attribute_for(name).filter(|own| rules.contains_key(*own)) {
                Some(own) => error.with_help(format!("did you mean `{own}`?")),
                None => error.suggest(name, rules.keys().map(String::as_str)),
            };
            faults.push(error.in_attribute(name));
        }
        for (name, rule) in rules {
            let value = op.attribute(name).cloned().or_else(|| from_json(rule.default.as_ref()?));
            match value.map(|value| rule.admit(&value).ok_or(value)) {
                Some(Ok(value)) => _ = checked.insert(name.clone(), value),
                Some(Err(value)) => {
                    let error = fault!(Attribute, "`{name}` is {value}, but must be {}", rule.describe());
                    let suggested = value.as_str().map(|text| error.clone().suggest(text, rule.names()));
                    faults.push(suggested.unwrap_or(error).in_attribute(name));
                }
                None if rule.required => {
                    faults.push(fault!(Attribute, "{} needs `{name}`: {}", op.name(), rule.describe()));
                }
                None => {}
            }
        }
        Error::gather(faults).map(|()| Attributes(checked))
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.get(name)
    }

    /// The value, if the attribute is there and of that type.
    pub fn optional<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Option<T> {
        T::from_attribute(self.get(name)?)
    }

    pub fn required<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<T> {
        self.optional(name).ok_or_else(|| fault!(Attribute, "`{name}` is needed here"))
    }

    pub fn parsed<T: std::str::FromStr<Err = Error>>(&self, name: &str) -> Result<T> {
        self.required::<&str>(name)?.parse()
    }

    /// Whether the attribute is this choice.
    pub fn is(&self, name: &str, choice: &str) -> bool {
        self.optional(name) == Some(choice)
    }
}

/// A Rust type that the value of an attribute can be read as.
pub(crate) trait FromAttribute<'a>: Sized {
    fn from_attribute(value: &'a Attribute) -> Option<Self>;
}

macro_rules! from_attribute {
    ($($type:ty: |$value:ident| $read:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            fn from_attribute($value: &'a Attribute) -> Option<Self> {
                $read
            }
        }
    )*};
}

from_attribute! {
    bool: |value| Some(value.as_i64()? == 1);
    i64: |value| value.as_i64();
    i128: |value| value.as_scalar()?.to_integer();
    usize: |value| value.as_i64()?.try_into().ok();
    f64: |value| value.as_f64();
    Scalar: |value| value.as_scalar();
    &'a str: |value| value.as_str();
    Dim: |value| value.as_str().map(Dim::from).or_else(|| Some(Dim::fixed(value.as_i64()?.into())));
    Tensor<'static>: |value| value.as_tensor().cloned();
    Arc<Branch>: |value| if let Datum::Branch(branch) = &value.0 { Some(branch.clone()) } else { None };
    Arc<Body>: |value| if let Datum::Body(body) = &value.0 { Some(body.clone()) } else { None };
}

impl<'a, T: FromAttribute<'a>> FromAttribute<'a> for Vec<T> {
    fn from_attribute(value: &'a Attribute) -> Option<Self> {
        value.as_list()?.iter().map(T::from_attribute).collect()
    }
}
