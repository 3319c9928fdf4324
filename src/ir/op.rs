//! An op as a user writes it: a name and attributes.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Attribute, OpClass};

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
    /// The definition that the name stands for, once that is settled. No op registered later can shadow it.
    pub(crate) class: Option<Arc<dyn OpClass>>,
}

impl Op {
    /// The op of this name, with every attribute at its default.
    pub fn new(name: &str) -> Op {
        Op { name: name.into(), attributes: IndexMap::new(), class: None }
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

    /// The attributes that were set, in that order.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.attributes.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn of_class(self, class: Arc<dyn OpClass>) -> Op {
        Op { class: Some(class), ..self }
    }
}

impl From<&str> for Op {
    fn from(name: &str) -> Op {
        Op::new(name)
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
