//! Rewrites that pay at some sizes only. What is compiled keeps its choices, and serves every run that would make the same.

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

    pub fn agrees_with(self, choices: &[Choice]) -> bool {
        choices.iter().all(|choice| choice.is_taken == self.takes(&choice.pays, choice.changes_rounding))
    }
}

/// What has been compiled from one graph, each with its choices.
pub(crate) struct Variants<T>(std::sync::Mutex<Vec<Variant<T>>>);

pub(crate) struct Variant<T> {
    pub choices: Vec<Choice>,
    pub compiled: T,
}

impl<T> Default for Variants<T> {
    fn default() -> Self {
        Variants(Default::default())
    }
}

impl<T: Clone> Variants<T> {
    const MOST: usize = 32;

    pub fn get_or(
        &self,
        situation: Situation,
        make: impl FnOnce() -> crate::Result<Variant<T>>,
    ) -> crate::Result<T> {
        let variants = || self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(known) = variants().iter().find(|variant| situation.agrees_with(&variant.choices)) {
            return Ok(known.compiled.clone());
        }
        let made = make()?;
        let compiled = made.compiled.clone();
        let mut variants = variants();
        if variants.len() == Self::MOST {
            variants.remove(0);
        }
        variants.push(made);
        Ok(compiled)
    }
}
