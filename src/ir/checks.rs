//! What inference leaves for a run to check.

use super::Site;
use crate::error::{Result, ensure, fault, list};
use crate::size::{Condition, Dim};

/// An op states each of its shape rules here. One that is proved leaves no trace, and one that is refuted is
/// the op's to report. Any other is assumed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checks {
    pub assumed: Vec<Condition>,
    /// Whether the elements of an input can make the node fail, as an index or a divisor can.
    pub reads_data: bool,
    /// Whether it takes sizes or axes from an input that only the run computes, and so is inferred again there.
    pub awaits_elements: bool,
    /// Whether it can be expanded or lowered only once the sizes of the graph's inputs are numbers.
    pub awaits_sizes: bool,
    /// Whether the value of its first input chooses what it expands to, so that only a run can expand it.
    pub awaits_condition: bool,
    /// Whether those may give its output another rank than inference has.
    pub guesses_rank: bool,
}

impl Checks {
    /// Whether the node can still fail when it runs, so that no rewrite may drop it.
    pub fn may_fail(&self) -> bool {
        !self.assumed.is_empty() || self.reads_data || self.awaits_elements || self.awaits_sizes
    }

    /// Takes on the checks of an op that this one expands to.
    pub fn include(&mut self, other: Checks) {
        other.assumed.into_iter().for_each(|condition| _ = self.assume(condition));
        self.reads_data |= other.reads_data;
        self.awaits_elements |= other.awaits_elements;
        self.awaits_sizes |= other.awaits_sizes;
        self.guesses_rank |= other.guesses_rank;
    }

    /// False only if the condition is refuted.
    pub fn assume(&mut self, condition: Condition) -> bool {
        if let Some(verdict) = condition.decide() {
            return verdict;
        }
        if condition.left.is_unknown() || condition.right.is_unknown() {
            self.awaits_elements = true;
        } else if !self.assumed.contains(&condition) {
            self.assumed.push(condition);
        }
        true
    }

    /// The common value of two dimensions that must be equal, or `None` if they cannot be.
    pub fn unify(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        let preferred = if b.integer().is_some() || a.is_unknown() { b } else { a };
        self.assume(Condition::equal(a, b)).then(|| preferred.clone())
    }

    pub fn unify_shapes(&mut self, a: &[Dim], b: &[Dim]) -> Option<Vec<Dim>> {
        if a.len() != b.len() {
            return None;
        }
        a.iter().zip(b).map(|(a, b)| self.unify(a, b)).collect()
    }

    /// False only if `a` is surely greater than `b`.
    pub fn at_most(&mut self, a: &Dim, b: &Dim) -> bool {
        self.assume(Condition::at_most(a, b))
    }

    /// False only if shape `from` surely does not broadcast to `to`.
    pub fn broadcasts_to(&mut self, from: &[Dim], to: &[Dim]) -> bool {
        let mut pairs = from.iter().rev().zip(to.iter().rev());
        from.len() <= to.len() && pairs.all(|(from, to)| self.assume(Condition::broadcasts_to(from, to)))
    }

    /// The shape that two shapes broadcast to, by NumPy's rule.
    pub fn broadcast(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut shape = long.to_vec();
        for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            let common = self.broadcast_dims(dim, other);
            *dim =
                common.ok_or_else(|| fault!(Shape, "shapes {} and {} do not broadcast", list(a), list(b)))?;
        }
        Ok(shape)
    }

    /// As [`Site::vector`].
    pub fn vector(&mut self, site: &Site, position: usize) -> Result<Vec<Dim>> {
        let elements = site.vector(position)?;
        self.awaits_elements |= elements.iter().any(Dim::is_unknown);
        Ok(elements)
    }

    /// The elements of an input that holds sizes, which cannot be negative.
    pub fn sizes_in(&mut self, site: &Site, position: usize) -> Result<Vec<Dim>> {
        let sizes = self.vector(site, position)?;
        let are_sizes = sizes.iter().all(|size| self.at_most(&Dim::ZERO, size));
        ensure!(are_sizes, Shape, "the sizes {} must not be negative", list(&sizes));
        Ok(sizes)
    }

    /// What a size in an attribute stands for, which cannot be negative.
    pub fn size(&mut self, site: &Site, written: &Dim) -> Result<Dim> {
        let size = site.resolve(written)?;
        ensure!(
            self.at_most(&Dim::ZERO, &size),
            Shape,
            "the size `{written}` is {size}, but must not be negative"
        );
        Ok(size)
    }

    /// As [`Site::integers`].
    pub fn integers(&mut self, site: &Site, position: usize) -> Result<Option<Vec<i128>>> {
        let integers = site.integers(position)?;
        self.awaits_elements |= integers.is_none();
        Ok(integers)
    }

    fn broadcast_dims(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        let is_never_one = |dim: &Dim| Condition::equal(dim, &Dim::ONE).decide() == Some(false);
        if b.is(1) || a.same(b) {
            Some(a.clone())
        } else if a.is(1) {
            Some(b.clone())
        } else if is_never_one(a) {
            self.assume(Condition::broadcasts_to(b, a)).then(|| a.clone())
        } else if is_never_one(b) {
            self.assume(Condition::broadcasts_to(a, b)).then(|| b.clone())
        } else {
            self.assume(Condition::broadcasts_with(a, b)).then_some(Dim::UNKNOWN)
        }
    }
}
