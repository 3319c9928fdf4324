//! All iterations of a loop at once, and what a value is in them.

use std::collections::HashMap;

use crate::error::{Error, Result, fault};
use crate::format::onnx::read::builder::Builder;
use crate::ir::{Graph, ValueId};
use crate::opset::{BuiltIn, Wire};
use crate::program::Reduction;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Varying {
    /// The same in every iteration.
    Same(ValueId),
    /// One for each iteration, along a new first axis.
    Each(ValueId),
    Rows(Rows),
    /// An `Each` that is expanded to an `Each` shape. Nothing holds it, so only a reshape can follow.
    Expanded {
        source: ValueId,
        shape: ValueId,
    },
    /// Those of all iterations, concatenated along an axis.
    Joined {
        value: ValueId,
        axis: usize,
    },
    /// A list that the loop carries, with what this iteration has appended to it.
    List {
        id: usize,
        appended: Option<Piece>,
    },
}

/// A number of rows that varies. One tensor has those of all iterations.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rows {
    pub value: ValueId,
    /// For each row, its iteration.
    pub owners: ValueId,
    pub origin: Origin,
}

/// The rows of two values correspond if they have one origin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Slice { starts: Offset, ends: Offset, active: Option<ValueId> },
    Owners(ValueId),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Piece {
    /// An `Each`, and for which iterations it counts if not for all.
    Each {
        value: ValueId,
        mask: Option<ValueId>,
    },
    Joined {
        value: ValueId,
        axis: usize,
    },
}

pub(super) struct Iterations<'o> {
    /// A scalar.
    pub count: ValueId,
    /// Inside a branch, for each iteration whether it takes that branch.
    pub active: Option<ValueId>,
    /// The loop around this one, and for each iteration here the one there that it belongs to.
    pub outer: Option<(&'o Iterations<'o>, ValueId)>,
    pub values: HashMap<String, Varying>,
}

pub(super) fn refusal(reason: &str) -> Error {
    fault!(
        Unsupported,
        "strew reads a Loop only where it is EmbeddingBag or repeat_interleave, but this one {reason}"
    )
    .with_help("write the loop as a scatter, a gather or a scan before exporting")
}

impl Iterations<'_> {
    pub fn outermost(count: ValueId) -> Self {
        Iterations { count, active: None, outer: None, values: HashMap::new() }
    }

    pub fn lookup(&self, b: &mut Builder, name: &str) -> Result<Varying> {
        if let Some(&value) = self.values.get(name) {
            return Ok(value);
        }
        let Some((outer, owners)) = self.outer else { return b.graph.find(name).map(Varying::Same) };
        let value = outer.lookup(b, name)?;
        spread(b, value, owners)
    }

    /// The value along a new first axis.
    pub fn each(&self, b: &mut Builder, value: Varying) -> Result<ValueId> {
        match value {
            Varying::Each(each) => Ok(each),
            Varying::Same(same) => b.wire([same, self.count], |w, [same, count]| {
                same.expand(w.concat(0, [count.unsqueeze([0]), same.shape()]))
            }),
            _ => Err(refusal("uses a value whose size varies where it must not")),
        }
    }

    /// A value of one element, as a vector with one for each iteration.
    pub fn numbers(&self, b: &mut Builder, value: Varying) -> Result<ValueId> {
        let each = self.each(b, value)?;
        b.wire([each, self.count], |_, [each, count]| each.reshape(count.unsqueeze([0])))
    }

    /// The value, with `filler` in the iterations that do not take the present branch.
    pub fn masked(&self, b: &mut Builder, value: Varying, filler: f64) -> Result<Varying> {
        match value {
            Varying::Each(each) => self.masked_each(b, each, filler).map(Varying::Each),
            _ => Ok(value),
        }
    }

    pub fn masked_each(&self, b: &mut Builder, each: ValueId, filler: f64) -> Result<ValueId> {
        let Some(active) = self.active else { return Ok(each) };
        let rank = b.rank(each);
        b.wire([active, each], |_, [active, each]| active.along(0, rank).choose(each, filler))
    }
}

/// The part of a value's first axis for which `mask` holds.
pub(super) fn kept(b: &mut Builder, value: ValueId, mask: Option<ValueId>) -> Result<ValueId> {
    mask.map_or(Ok(value), |mask| b.node(BuiltIn::Compress.with("axis", 0), [value, mask]))
}

pub(super) fn both(b: &mut Builder, first: Option<ValueId>, second: ValueId) -> Result<ValueId> {
    first.map_or(Ok(second), |first| b.node(BuiltIn::And, [first, second]))
}

/// A value of an outer loop, in the iterations of an inner one.
pub(super) fn spread(b: &mut Builder, value: Varying, owners: ValueId) -> Result<Varying> {
    match value {
        Varying::Same(_) => Ok(value),
        Varying::Each(each) => b.node(BuiltIn::Gather, [each, owners]).map(Varying::Each),
        _ => Err(refusal("has an inner loop that uses a value whose size varies")),
    }
}

/// Applies an elementwise `rule` to values that it has first made to broadcast as they do in one iteration.
pub(super) fn elementwise(
    b: &mut Builder,
    operands: &[Varying],
    rule: impl FnOnce(&mut Builder, Vec<ValueId>) -> Result<ValueId>,
) -> Result<Varying> {
    let rank_of = |operand: &Varying| match *operand {
        Varying::Same(value) | Varying::Rows(Rows { value, .. }) => b.rank(value),
        Varying::Each(value) => b.rank(value) - 1,
        _ => 0,
    };
    let rank = operands.iter().map(rank_of).max().unwrap_or(0);
    let rows = operands
        .iter()
        .find_map(|operand| if let Varying::Rows(rows) = operand { Some(*rows) } else { None });
    let mut inputs = Vec::new();
    for &operand in operands {
        inputs.push(match (operand, rows) {
            (Varying::Same(value), None) => value,
            (Varying::Same(value), Some(_)) if b.rank(value) < rank || b.ty(value).shape[0].is(1) => value,
            (Varying::Each(value), None) => {
                let added = rank + 1 - b.rank(value);
                if added == 0 { value } else { b.wire([value], |_, [value]| value.unsqueeze(1..=added))? }
            }
            (Varying::Rows(own), Some(rows)) if own.origin == rows.origin && b.rank(own.value) == rank => {
                own.value
            }
            _ => return Err(refusal("combines values whose sizes vary in different ways")),
        });
    }
    let value = rule(b, inputs)?;
    Ok(match rows {
        Some(rows) => Varying::Rows(Rows { value, ..rows }),
        None if operands.iter().any(|operand| matches!(operand, Varying::Each(_))) => Varying::Each(value),
        None => Varying::Same(value),
    })
}

/// Each position of `counts`, as often as it says.
pub(super) fn repeated_positions(counts: Wire) -> Wire {
    let boundaries = counts.like(0.0).expand(counts.sum([0]) + 1.0);
    let crossed = boundaries.apply(
        BuiltIn::ScatterElements.with("reduction", Reduction::Sum),
        [counts.running_sum(), counts.filled(1.0)],
    );
    crossed.running_sum().slice(0, 0, -1)
}

/// For each of the `owners` that [`repeated_positions`] gives, how many equal ones come before it.
pub(super) fn places_within<'a>(counts: Wire<'a>, owners: Wire<'a>) -> Wire<'a> {
    owners.count().iota() - (counts.running_sum() - counts).take(0, owners)
}

/// An integer value as an earlier one, in whatever shape, plus a constant.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Offset {
    pub base: ValueId,
    pub added: i128,
}

impl Offset {
    pub fn of(graph: &Graph, value: ValueId) -> Offset {
        let mut offset = Offset { base: value, added: 0 };
        while let Some(node) = graph.producer(offset.base) {
            let constant = |position: usize| match graph.fact(node.input(position)?).integers()?[..] {
                [number] => Some(number),
                _ => None,
            };
            let step = match BuiltIn::of(&node.op) {
                Some(BuiltIn::Identity | BuiltIn::Reshape | BuiltIn::Unsqueeze) => node.input(0).zip(Some(0)),
                Some(BuiltIn::Add) => node.input(0).zip(constant(1)).or(node.input(1).zip(constant(0))),
                _ => None,
            };
            let Some((base, added)) = step else { break };
            offset = Offset { base, added: offset.added + added };
        }
        offset
    }

    pub fn next(self) -> Offset {
        Offset { added: self.added + 1, ..self }
    }
}
