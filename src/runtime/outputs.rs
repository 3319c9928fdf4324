//! What a run gives back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::error::{Error, Result, fault};
use crate::exec::Backend;
use crate::tensor::Tensor;

/// Each name of an output, with its position among the graph's outputs. All runs of a program share one.
pub(crate) type OutputNames = IndexMap<String, usize>;

/// The outputs of a run, by name.
#[derive(Clone)]
pub struct Outputs {
    names: Arc<OutputNames>,
    /// `None` once it is taken.
    tensors: Vec<Option<Tensor<'static>>>,
}

impl Outputs {
    pub(crate) fn new(names: Arc<OutputNames>, tensors: Vec<Tensor<'static>>) -> Outputs {
        Outputs { names, tensors: tensors.into_iter().map(Some).collect() }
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

/// Where the time of one run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they ran.
    pub steps: Vec<StepTime>,
    /// The time spent copying to and from a GPU, which no step's time includes.
    pub transfers: Duration,
    /// The name of that GPU.
    pub adapter: Option<String>,
}

/// The time of one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepTime {
    /// Such as `scatter`.
    pub kind: &'static str,
    /// The node that it belongs to.
    pub node: String,
    /// Where it ran.
    pub backend: Backend,
    /// How long it took. Joined scatters have equal shares of their time.
    pub time: Duration,
}
