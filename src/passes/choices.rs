//! Rewrites that pay at some sizes only. What is compiled keeps its choices, and serves every run that would make the same.

use crate::cache::Cache;
use crate::error::Result;
use crate::size::{Condition, Sizes};

/// What a run's choices follow from.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    /// Without these, only what pays at all sizes is done.
    pub sizes: Option<&'a Sizes>,
    /// Whether a rewrite may change how floats are rounded.
    pub may_round: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    pub pays: Condition,
    pub changes_rounding: bool,
    pub is_taken: bool,
}

impl Situation<'_> {
    pub fn takes(self, pays: &Condition, changes_rounding: bool) -> bool {
        let holds = pays.decide().or_else(|| pays.holds(self.sizes?));
        holds == Some(true) && (self.may_round || !changes_rounding)
    }

    fn agrees_with(self, choices: &[Choice]) -> bool {
        choices.iter().all(|choice| choice.is_taken == self.takes(&choice.pays, choice.changes_rounding))
    }
}

/// What has been compiled from one graph, each with its choices.
pub(crate) struct Variants<T>(Cache<Vec<Choice>, T, 32>);

pub(crate) struct Variant<T> {
    pub choices: Vec<Choice>,
    pub compiled: T,
}

impl<T> Default for Variants<T> {
    fn default() -> Self {
        Variants(Cache::default())
    }
}

impl<T: Clone> Variants<T> {
    pub fn get_or(&self, situation: Situation, make: impl FnOnce() -> Result<Variant<T>>) -> Result<T> {
        let keyed = || make().map(|Variant { choices, compiled }| (choices, compiled));
        self.0.find_or(|choices| situation.agrees_with(choices), keyed)
    }
}
