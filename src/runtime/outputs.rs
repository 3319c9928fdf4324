//! What a run gives back.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Error, Result, fault};
use crate::tensor::Tensor;

/// Each name of an output, with its position among the graph's outputs. All runs of a program share one.
pub(crate) type OutputNames = IndexMap<String, usize>;

/// The outputs of a run, by name.
#[derive(Clone)]
pub struct Outputs {
    names: Arc<OutputNames>,
    /// `None` once it is taken, or if it went to a destination.
    tensors: Vec<Option<Tensor<'static>>>,
}

impl Outputs {
    pub(crate) fn new(names: Arc<OutputNames>, tensors: Vec<Option<Tensor<'static>>>) -> Outputs {
        Outputs { names, tensors }
    }

    /// Takes out the output at this position among the graph's.
    pub fn take_at(&mut self, position: usize) -> Result<Tensor<'static>> {
        let count = self.tensors.len();
        let tensor = self.tensors.get_mut(position).and_then(Option::take);
        tensor.ok_or_else(|| {
            fault!(Graph, "there is no output {position} among the {count}, or it has been taken")
        })
    }

    /// The outputs in the graph's order, without their names.
    pub fn into_tensors(self) -> impl Iterator<Item = Tensor<'static>> {
        self.tensors.into_iter().flatten()
    }

    /// An output. It is a `graph` error if there is none of that name.
    pub fn get(&self, name: &str) -> Result<&Tensor<'static>> {
        let tensor = self.names.get(name).and_then(|&position| self.tensors[position].as_ref());
        tensor.ok_or_else(|| self.missing(name))
    }

    /// Takes an output out, so that it can become an array or the next run's input without a copy.
    pub fn take(&mut self, name: &str) -> Result<Tensor<'static>> {
        let tensor = self.names.get(name).and_then(|&position| self.tensors[position].take());
        tensor.ok_or_else(|| self.missing(name))
    }

    /// All outputs, in the graph's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor<'static>)> {
        self.names
            .iter()
            .filter_map(|(name, &position)| Some((name.as_str(), self.tensors[position].as_ref()?)))
    }

    fn missing(&self, name: &str) -> Error {
        fault!(Graph, "no output is called `{name}`").suggest(name, self.iter().map(|(name, _)| name))
    }
}

impl IntoIterator for Outputs {
    type Item = (String, Tensor<'static>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(mut self) -> Self::IntoIter {
        let take =
            |(name, &position): (&String, &usize)| Some((name.clone(), self.tensors[position].take()?));
        Vec::from_iter(self.names.iter().filter_map(take)).into_iter()
    }
}

/// The order of the outputs does not count.
impl PartialEq for Outputs {
    fn eq(&self, other: &Outputs) -> bool {
        let is_shared = |(name, tensor): (&str, &Tensor)| other.get(name).is_ok_and(|other| other == tensor);
        self.iter().count() == other.iter().count() && self.iter().all(is_shared)
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
