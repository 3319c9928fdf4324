//! Statements about sizes. Each is proved, refuted, or left for a run to decide.

use std::fmt;

use super::{Dim, Sizes};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Condition {
    pub left: Dim,
    pub relation: Relation,
    pub right: Dim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Equal,
    AtMost,
    /// The left size is 1 or the right one.
    BroadcastsTo,
    /// They are equal, or either is 1.
    BroadcastsWith,
}

impl Condition {
    pub fn equal(left: &Dim, right: &Dim) -> Condition {
        Condition::new(left, Relation::Equal, right)
    }

    pub fn at_most(left: &Dim, right: &Dim) -> Condition {
        Condition::new(left, Relation::AtMost, right)
    }

    pub fn broadcasts_to(left: &Dim, right: &Dim) -> Condition {
        Condition::new(left, Relation::BroadcastsTo, right)
    }

    pub fn broadcasts_with(left: &Dim, right: &Dim) -> Condition {
        Condition::new(left, Relation::BroadcastsWith, right)
    }

    /// Whether it holds for all sizes or for none. `None` if that depends on them.
    pub fn decide(&self) -> Option<bool> {
        let Condition { left, relation, right } = self;
        match relation {
            Relation::Equal => are_equal(left, right),
            Relation::AtMost if right.surely_at_least(left) => Some(true),
            Relation::AtMost => left.surely_at_least(right + &Dim::ONE).then_some(false),
            Relation::BroadcastsTo => any([are_equal(left, right), are_equal(left, &Dim::ONE)]),
            Relation::BroadcastsWith => {
                any([are_equal(left, right), are_equal(left, &Dim::ONE), are_equal(right, &Dim::ONE)])
            }
        }
    }

    /// Whether it holds at these sizes. `None` if they do not decide it.
    pub fn holds(&self, sizes: &Sizes) -> Option<bool> {
        let left = self.left.evaluate(sizes)?;
        let right = self.right.evaluate(sizes)?;
        Some(match self.relation {
            Relation::Equal => left == right,
            Relation::AtMost => left <= right,
            Relation::BroadcastsTo => left == right || left == 1,
            Relation::BroadcastsWith => left == right || left == 1 || right == 1,
        })
    }

    /// What lowering takes for granted where this is open: that nothing is stretched by a broadcast.
    pub fn without_broadcast(self) -> Condition {
        match self.relation {
            Relation::Equal | Relation::AtMost => self,
            Relation::BroadcastsTo | Relation::BroadcastsWith => {
                Condition { relation: Relation::Equal, ..self }
            }
        }
    }

    pub fn is_equality(&self) -> bool {
        self.relation == Relation::Equal
    }

    pub fn is_within(&self, sizes: &Sizes) -> bool {
        self.left.is_within(sizes) && self.right.is_within(sizes)
    }

    pub fn substitute(&self, sizes: &Sizes) -> Condition {
        Condition::new(&self.left.substitute(sizes), self.relation, &self.right.substitute(sizes))
    }

    fn new(left: &Dim, relation: Relation, right: &Dim) -> Condition {
        Condition { left: left.clone(), relation, right: right.clone() }
    }
}

fn are_equal(a: &Dim, b: &Dim) -> Option<bool> {
    if let (Some(a), Some(b)) = (a.integer(), b.integer()) {
        return Some(a == b);
    }
    if a.same(b) {
        return Some(true);
    }
    let difference = a - b;
    let differs = difference.surely_at_least(1) || (b - a).surely_at_least(1) || difference.skips_zero();
    differs.then_some(false)
}

fn any<const N: usize>(verdicts: [Option<bool>; N]) -> Option<bool> {
    if verdicts.contains(&Some(true)) { Some(true) } else { (!verdicts.contains(&None)).then_some(false) }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Condition { left, relation, right } = self;
        match relation {
            Relation::Equal => write!(f, "{left} == {right}"),
            Relation::AtMost => write!(f, "{left} <= {right}"),
            Relation::BroadcastsTo => write!(f, "{left} == {right}, or {left} == 1"),
            Relation::BroadcastsWith => write!(f, "{left} == {right}, or one of them is 1"),
        }
    }
}
