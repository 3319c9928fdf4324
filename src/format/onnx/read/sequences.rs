//! Sequences of tensors. A graph has none, so the reader follows each to the tensors that are taken from it.

use std::collections::HashMap;

use super::builder::Builder;
use super::unpack::Node;
use crate::error::{Code, Result, ensure, fault};
use crate::ir::{ValueId, normalize_axis};
use crate::opset::BuiltIn;
use crate::tensor::{DType, Tensor};

/// By name.
pub(super) type Sequences = HashMap<String, Sequence>;

#[derive(Clone)]
pub(super) enum Sequence {
    Items(Vec<ValueId>),
    Split(Split),
    /// Items of one shape, along a new first axis.
    Stacked(ValueId),
    /// Items of which only their concatenation along an axis is known.
    Joined {
        value: ValueId,
        axis: usize,
    },
}

/// The pieces of a tensor along an axis.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub whole: ValueId,
    pub axis: usize,
    /// An `i64` vector.
    pub lengths: ValueId,
    /// If not, each piece has length 1.
    pub keeps_axis: bool,
}

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Datum {
    Tensor(ValueId),
    Sequence(Sequence),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SequenceOp {
    Empty,
    Construct,
    Insert,
    At,
    Length,
    Split,
    Concat,
}

impl SequenceOp {
    pub fn of(node: &Node) -> Option<SequenceOp> {
        match (node.domain, node.op_type) {
            ("", "SequenceEmpty") => Some(SequenceOp::Empty),
            ("", "SequenceConstruct") => Some(SequenceOp::Construct),
            ("", "SequenceInsert") => Some(SequenceOp::Insert),
            ("", "SequenceAt") => Some(SequenceOp::At),
            ("", "SequenceLength") => Some(SequenceOp::Length),
            ("", "SplitToSequence") => Some(SequenceOp::Split),
            ("", "ConcatFromSequence") => Some(SequenceOp::Concat),
            _ => None,
        }
    }

    pub fn apply(self, b: &mut Builder, node: &Node, sequences: &Sequences) -> Result<Datum> {
        b.graph.assert_guessed_ranks();
        let tensor = |position: usize| b.graph.find(node.required_input(position)?);
        let optional = |position: usize| node.input(position).map(|name| b.graph.find(name)).transpose();
        let sequence = || {
            let name = node.required_input(0)?;
            sequences.get(name).ok_or_else(|| fault!(Dtype, "`{name}` must be a sequence"))
        };
        Ok(match self {
            SequenceOp::Empty => Datum::Sequence(Sequence::Items(Vec::new())),
            SequenceOp::Construct => {
                Datum::Sequence(Sequence::Items((0..node.inputs.len()).map(tensor).collect::<Result<_>>()?))
            }
            SequenceOp::Insert => Datum::Sequence(sequence()?.inserted(b, tensor(1)?, optional(2)?)?),
            SequenceOp::At => {
                let position = tensor(1)?;
                Datum::Tensor(sequence()?.item(b, position)?)
            }
            SequenceOp::Length => Datum::Tensor(sequence()?.len(b)?),
            SequenceOp::Split => {
                let whole = tensor(0)?;
                let lengths = optional(1)?;
                Datum::Sequence(Sequence::Split(split(b, node, whole, lengths)?))
            }
            SequenceOp::Concat => {
                let axis =
                    node.int("axis").ok_or_else(|| fault!(Attribute, "ConcatFromSequence needs `axis`"))?;
                Datum::Tensor(sequence()?.concatenated(b, axis, node.int("new_axis") == Some(1))?)
            }
        })
    }
}

fn split(b: &mut Builder, node: &Node, whole: ValueId, given: Option<ValueId>) -> Result<Split> {
    let axis = normalize_axis(node.int("axis").unwrap_or(0).into(), b.rank(whole))?;
    let keeps_axis = given.is_some() || node.int("keepdims") != Some(0);
    let given = given.map_or_else(|| b.constant(Tensor::scalar(1i64)), Ok)?;
    let is_one_length = b.rank(given) == 0;
    let lengths = b.wire([whole, given], |w, [whole, given]| {
        let size = whole.size(axis);
        let given = given.cast(DType::I64);
        let lengths = match is_one_length {
            true => (size - w.integer(0).apply(BuiltIn::Range, [size, given])).min(given),
            false => given,
        };
        let covers = lengths.sum([0]).equals(size) & lengths.at_least(0.0).all();
        lengths.require(covers, Code::Shape, "the lengths of SplitToSequence must add up to the axis's size")
    })?;
    Ok(Split { whole, axis, lengths, keeps_axis })
}

impl Sequence {
    fn inserted(&self, b: &Builder, item: ValueId, position: Option<ValueId>) -> Result<Sequence> {
        let Sequence::Items(items) = self else { return Err(unreadable("inserts into")) };
        let position = position.map(|position| constant_position(b, position, items.len(), items.len() + 1));
        let mut items = items.clone();
        items.insert(position.unwrap_or(Ok(items.len()))?, item);
        Ok(Sequence::Items(items))
    }

    fn item(&self, b: &mut Builder, position: ValueId) -> Result<ValueId> {
        match *self {
            Sequence::Items(ref items) => {
                Ok(items[constant_position(b, position, items.len(), items.len())?])
            }
            Sequence::Stacked(items) => {
                b.wire([items, position], |w, [items, position]| items.take(0, position.reshape(w.axes([]))))
            }
            Sequence::Split(Split { whole, axis, lengths, keeps_axis }) => {
                b.wire([whole, lengths, position], |w, [whole, lengths, position]| {
                    let position = position.flatten();
                    let end = lengths.running_sum().take(0, position);
                    let piece =
                        whole.apply(BuiltIn::Slice, [end - lengths.take(0, position), end, w.axes([axis])]);
                    if keeps_axis { piece } else { piece.squeeze([axis]) }
                })
            }
            Sequence::Joined { .. } => Err(unreadable("takes an item from")),
        }
    }

    fn len(&self, b: &mut Builder) -> Result<ValueId> {
        match *self {
            Sequence::Items(ref items) => b.constant(Tensor::scalar(items.len() as i64)),
            Sequence::Split(Split { lengths: items, .. }) | Sequence::Stacked(items) => {
                b.wire([items], |_, [items]| items.size(0))
            }
            Sequence::Joined { .. } => Err(unreadable("counts")),
        }
    }

    fn concatenated(&self, b: &mut Builder, axis: i64, is_new_axis: bool) -> Result<ValueId> {
        let is_axis = |value: ValueId, own: usize| {
            !is_new_axis && normalize_axis(axis.into(), b.rank(value)).ok() == Some(own)
        };
        match *self {
            Sequence::Joined { value, axis: own } if is_axis(value, own) => Ok(value),
            Sequence::Split(split) if split.keeps_axis && is_axis(split.whole, split.axis) => Ok(split.whole),
            Sequence::Joined { .. } | Sequence::Split(_) => Err(unreadable("joins along another axis")),
            Sequence::Stacked(items) => unstack(b, items, axis, is_new_axis),
            Sequence::Items(ref items) => {
                let mut pieces = items.clone();
                for piece in pieces.iter_mut().filter(|_| is_new_axis) {
                    *piece =
                        b.wire([*piece], |w, [piece]| piece.apply(BuiltIn::Unsqueeze, [w.integers([axis])]))?;
                }
                b.node(BuiltIn::Concat.with("axis", axis), pieces)
            }
        }
    }
}

/// Joins the items along the first axis of `items` along one of their own axes, or a new one.
pub(super) fn unstack(b: &mut Builder, items: ValueId, axis: i64, is_new_axis: bool) -> Result<ValueId> {
    let rank = b.rank(items);
    let axis = normalize_axis(axis.into(), if is_new_axis { rank } else { rank - 1 })?;
    b.wire([items], |w, [items]| {
        let moved = items.transpose((1..=axis).chain([0]).chain(axis + 1..rank).collect());
        if is_new_axis {
            return moved;
        }
        moved.reshape(
            w.concat(
                0,
                [moved.dims(0..axis), moved.dims_product(axis..axis + 2), moved.dims(axis + 2..rank)],
            ),
        )
    })
}

/// A position below `bound` in a sequence of `len` items. A negative one counts from the end.
fn constant_position(b: &Builder, position: ValueId, len: usize, bound: usize) -> Result<usize> {
    let Some(&[given]) = b.integers(position).as_deref() else {
        return Err(fault!(Unsupported, "a position in a list of tensors must be a constant"));
    };
    let least = -(len as i128);
    ensure!(
        (least..bound as i128).contains(&given),
        IndexOutOfRange,
        "position {given} is outside [{least}, {bound})"
    );
    Ok(if given < 0 { given - least } else { given } as usize)
}

fn unreadable(action: &str) -> crate::error::Error {
    fault!(Unsupported, "the node {action} a sequence of which strew knows only the whole")
}
