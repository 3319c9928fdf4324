//! Type assertions, and all else that a graph assumes of its sizes.

use std::fmt;

use super::{Graph, Type, ValueId};
use crate::error::{Result, ensure};
use crate::size::{Condition, Dim, Sizes};

/// Fails if `actual` cannot be the `asserted` type.
pub(crate) fn check_assertion(what: impl fmt::Display, actual: &Type, asserted: &Type) -> Result<()> {
    let may_be_equal = |(a, b): (&Dim, &Dim)| Condition::equal(a, b).decide() != Some(false);
    let same_rank = actual.shape.len() == asserted.shape.len();
    let fits = same_rank && actual.shape.iter().zip(&asserted.shape).all(may_be_equal);
    ensure!(actual.dtype == asserted.dtype, Dtype, "{what} is {actual}, but should be {asserted}");
    ensure!(fits, Shape, "{what} is {actual}, but should be {asserted}");
    Ok(())
}

/// A type that a value must have.
#[derive(Clone, Debug)]
pub(crate) struct Assertion {
    pub value: ValueId,
    /// What the user calls that value.
    pub name: std::sync::Arc<str>,
    /// As it was written.
    pub ty: Type,
    /// The same in the graph's own sizes.
    pub meaning: Type,
}

/// Something that a graph needs of its sizes, which holds for some and not for others. A run that breaks it
/// is an error.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Assumption {
    /// The node whose shape rule it is.
    pub node: Option<String>,
    /// The value whose asserted type it is.
    pub value: Option<String>,
    /// Such as `N == M`.
    pub text: String,
}

impl Graph {
    /// The shape rules and assertions that inference could neither prove nor refute.
    pub fn assumptions(&self) -> Vec<Assumption> {
        let mut assumptions = Vec::new();
        for node in &self.nodes {
            let mut texts: Vec<String> = node.checks.assumed.iter().map(Condition::to_string).collect();
            if node.checks.awaits_elements {
                texts.push("the sizes or axes that the run gives it fit its shapes".to_owned());
            }
            if node.checks.guesses_rank {
                texts.push(format!("its output has rank {}", self.ty(node.outputs[0]).shape.len()));
            }
            let name = || Some(node.name.to_string());
            assumptions.extend(texts.into_iter().map(|text| Assumption { node: name(), value: None, text }));
        }
        for assertion in &self.assertions {
            for condition in self.open_conditions(assertion) {
                let value = Some(self.name(assertion.value).to_owned());
                assumptions.push(Assumption { node: None, value, text: condition.to_string() });
            }
        }
        assumptions
    }

    /// Records a type that `value` must have, and checks as much of it as can be decided now.
    pub(crate) fn assert_type(&mut self, value: ValueId, ty: Type) -> Result<()> {
        self.assert_type_of(value, ty, self.values[value.0].name.clone())
    }

    /// The same for a value that the user knows as `name`.
    pub(crate) fn assert_type_of(
        &mut self,
        value: ValueId,
        ty: Type,
        name: std::sync::Arc<str>,
    ) -> Result<()> {
        let actual = self.ty(value).clone();
        let mut meaning = ty.clone();
        for (dim, size) in meaning.shape.iter_mut().zip(&actual.shape) {
            *dim = self.asserted_size(dim, size);
        }
        match (check_assertion(format_args!("`{name}`"), &actual, &meaning), self.producer(value)) {
            (Ok(()), _) => self.assertions.push(Assertion { value, name, ty, meaning }),
            (Err(error), Some(node)) => return Err(error.in_node(&node.name)),
            (Err(error), None) => return Err(error),
        }
        Ok(())
    }

    /// Asserts the ranks that inference has guessed, for whatever is about to be built on them.
    pub(crate) fn assert_guessed_ranks(&mut self) {
        let asserted: rustc_hash::FxHashSet<ValueId> =
            self.assertions.iter().map(|assertion| assertion.value).collect();
        for node in self.nodes.iter().filter(|node| node.checks.guesses_rank) {
            for value in node.wanted_outputs().filter(|value| !asserted.contains(value)) {
                let ty = self.values[value.0].fact.ty.clone();
                let name = self.values[value.0].name.clone();
                self.assertions.push(Assertion { value, name, meaning: ty.clone(), ty });
            }
        }
    }

    /// The values that a run must keep: the outputs, and those with an assertion that only it can check.
    pub(crate) fn results(&self) -> impl Iterator<Item = ValueId> {
        let is_open = |assertion: &&Assertion| {
            let is_guess = self.producer(assertion.value).is_some_and(|node| node.checks.guesses_rank);
            is_guess || *self.ty(assertion.value) != assertion.meaning
        };
        let asserted = self.assertions.iter().filter(is_open).map(|assertion| assertion.value);
        self.outputs.iter().copied().chain(asserted)
    }

    pub(crate) fn open_conditions(&self, assertion: &Assertion) -> Vec<Condition> {
        let pairs = self.ty(assertion.value).shape.iter().zip(&assertion.meaning.shape);
        pairs.filter(|(a, b)| a != b).map(|(a, b)| Condition::equal(a, b)).collect()
    }

    /// What a dimension of an assertion stands for. A name that only assertions use takes the first size that
    /// it meets, which here is `actual`.
    fn asserted_size(&mut self, written: &Dim, actual: &Dim) -> Dim {
        let mut known = Sizes::default();
        let mut look_up = |name: &std::sync::Arc<str>| {
            let meaning = self.sizes.get(name).or(self.asserted_sizes.get(name));
            known.extend(meaning.map(|meaning| (name.clone(), meaning.clone())));
            meaning.is_some()
        };
        let spelled = written.name().and_then(Dim::expression).unwrap_or_else(|| written.clone());
        if spelled.is_unknown() {
            return actual.clone();
        }
        if written.all_names(&mut look_up) {
            return written.substitute(&known);
        }
        if spelled.all_names(&mut look_up) {
            return spelled.substitute(&known);
        }
        let whole = || written.to_string().into();
        let spelled = spelled.substitute(&known);
        let solution = spelled.linear_name().cloned().zip(spelled.solve(actual));
        let (name, size) = solution.unwrap_or_else(|| (whole(), actual.clone()));
        self.asserted_sizes.insert(name, size);
        actual.clone()
    }
}
