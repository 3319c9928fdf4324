//! The loops in which exporters spell EmbeddingBag and `repeat_interleave`.
//!
//! No iteration of those needs an earlier one: they carry only counters, and lists that they append to. So all
//! iterations are computed at once. A slice becomes a gather, its reduction a scatter, and an `If` a `Where`.

mod fork;
mod header;
mod invariant;
mod iterations;
mod rules;

use std::collections::HashMap;

use self::fork::Fork;
use self::header::{CONTROLS, Carried, Header, carries_state, ends_on_data};
use self::iterations::{
    Iterations, Offset, Origin, Piece, Rows, Varying, both, elementwise, kept, places_within, refusal,
    repeated_positions, spread,
};
use self::rules::VaryingCall;
use crate::error::Result;
use crate::format::onnx::read::builder::Builder;
use crate::format::onnx::read::sequences::{Datum, Sequence, SequenceOp, Sequences, unstack};
use crate::format::onnx::read::unpack::{Block, Node};
use crate::format::onnx::read::{branches, upgrade};
use crate::ir::ValueId;
use crate::opset::BuiltIn;
use crate::tensor::Tensor;

/// The outputs of a loop that lies in no other.
pub(super) fn read(b: &mut Builder, node: &Node, sequences: &Sequences) -> Result<Vec<Datum>> {
    let outside = Iterations::outermost(b.constant(Tensor::scalar(1i64))?);
    let header = Header::new(b, node, &outside, sequences)?;
    let trips = header.trip_counts(b, &outside)?;
    let count = b.wire([trips], |_, [trips]| trips.squeeze([0]))?;
    let places = b.wire([count], |_, [count]| count.iota())?;
    let mut iterations = Iterations::outermost(count);
    let outcomes = LoopReader { b, sequences, lists: 0 }.run(&header, &mut iterations, places)?;
    outcomes.into_iter().map(|outcome| outermost_output(b, &iterations, outcome)).collect()
}

fn outermost_output(b: &mut Builder, iterations: &Iterations, outcome: Outcome) -> Result<Datum> {
    match outcome {
        Outcome::Counter { start: Varying::Same(start) } => b
            .wire([start, iterations.count], |_, [start, count]| start + count.cast(start.dtype))
            .map(Datum::Tensor),
        Outcome::Scanned(value) => iterations.each(b, value).map(Datum::Tensor),
        Outcome::Sequence(Piece::Joined { value, axis }) => {
            Ok(Datum::Sequence(Sequence::Joined { value, axis }))
        }
        Outcome::Sequence(Piece::Each { value, mask }) => {
            Ok(Datum::Sequence(Sequence::Stacked(kept(b, value, mask)?)))
        }
        Outcome::Vector(Piece::Each { value, mask }) => {
            let pieces = kept(b, value, mask)?;
            unstack(b, pieces, 0, false).map(Datum::Tensor)
        }
        Outcome::Counter { .. } | Outcome::Vector(Piece::Joined { .. }) => Err(carries_state()),
    }
}

/// What an output of a loop is made of.
enum Outcome {
    Counter { start: Varying },
    Sequence(Piece),
    Vector(Piece),
    Scanned(Varying),
}

struct LoopReader<'r, 'g> {
    b: &'r mut Builder<'g>,
    sequences: &'r Sequences,
    /// How many carried lists it has met.
    lists: usize,
}

impl LoopReader<'_, '_> {
    /// `places` has the number of each iteration within its own run of the loop.
    fn run(&mut self, header: &Header, iterations: &mut Iterations, places: ValueId) -> Result<Vec<Outcome>> {
        let body = header.body;
        let mut given = vec![Varying::Each(places), Varying::Same(self.b.constant(Tensor::scalar(true))?)];
        for &carried in &header.carried {
            given.push(self.entering(carried, iterations, places)?);
        }
        iterations.values.extend(body.inputs.iter().cloned().zip(given.iter().copied()));
        let results = self.block(body, iterations)?;

        let goes_on = match results[0] {
            Varying::Same(condition) => branches::decide(self.b.graph, condition)? == Some(true),
            _ => header.bound.is_some(),
        };
        if !goes_on && header.has_condition() {
            return Err(ends_on_data());
        }
        let (leaving, scanned) = results[1..].split_at(header.carried.len());
        let mut outcomes = Vec::new();
        for (position, &carried) in header.carried.iter().enumerate() {
            outcomes.push(self.outcome(carried, given[CONTROLS + position], leaving[position])?);
        }
        outcomes.extend(scanned.iter().copied().map(Outcome::Scanned));
        Ok(outcomes)
    }

    fn entering(&mut self, carried: Carried, iterations: &Iterations, places: ValueId) -> Result<Varying> {
        let Carried::Counter { mut start } = carried else {
            self.lists += 1;
            return Ok(Varying::List { id: self.lists, appended: None });
        };
        if let Some((_, owners)) = iterations.outer {
            start = spread(self.b, start, owners)?;
        }
        elementwise(self.b, &[Varying::Each(places), start], |b, inputs| {
            b.wire([inputs[0], inputs[1]], |_, [places, start]| places.cast(start.dtype) + start)
        })
    }

    fn outcome(&self, carried: Carried, entering: Varying, leaving: Varying) -> Result<Outcome> {
        let offset = |value: ValueId| Offset::of(self.b.graph, value);
        let appended = match (entering, leaving) {
            (Varying::List { id: before, .. }, Varying::List { id, appended }) if id == before => appended,
            _ => None,
        };
        let has_counted = match (entering, leaving) {
            (Varying::Each(before), Varying::Each(after)) => offset(before).next() == offset(after),
            _ => false,
        };
        let outcome = match carried {
            Carried::Counter { start } => has_counted.then_some(Outcome::Counter { start }),
            Carried::EmptySequence => appended.map(Outcome::Sequence),
            Carried::EmptyVector => appended.map(Outcome::Vector),
        };
        outcome.ok_or_else(carries_state)
    }

    fn block(&mut self, block: &Block, iterations: &mut Iterations) -> Result<Vec<Varying>> {
        for node in &block.nodes {
            let results = self.node(node, iterations)?;
            iterations.values.extend(node.outputs.iter().cloned().zip(results));
        }
        block.outputs.iter().map(|name| iterations.lookup(self.b, name)).collect()
    }

    fn node(&mut self, node: &Node, iterations: &mut Iterations) -> Result<Vec<Varying>> {
        if node.is("If") {
            return self.branches(node, iterations);
        }
        if node.is("Loop") {
            return self.inner_loop(node, iterations);
        }
        if let Some(op) = SequenceOp::of(node) {
            return Ok(vec![self.sequence_op(op, node, iterations)?]);
        }
        let b = &mut *self.b;
        let input = |position: usize| node.input(position).map(|name| iterations.lookup(b, name)).transpose();
        let inputs: Vec<Option<Varying>> = (0..node.inputs.len()).map(input).collect::<Result<_>>()?;
        let same = |input: &Option<Varying>| {
            if let Some(Varying::Same(value)) = input { Some(*value) } else { None }
        };
        let same_inputs: Vec<Option<ValueId>> = inputs.iter().map(same).collect();
        if same_inputs.iter().flatten().count() == inputs.iter().flatten().count() {
            let call = upgrade::upgrade(b, node, same_inputs)?;
            let outputs = invariant::add(b, iterations, call, node.outputs.len())?;
            return Ok(outputs.into_iter().map(Varying::Same).collect());
        }
        let call = upgrade::with_moved_attributes(b, node, same_inputs)?;
        let input =
            |position: usize| call.input(position).map(Varying::Same).or_else(|| *inputs.get(position)?);
        let inputs = (0..call.inputs.len()).map(input).collect();
        Ok(vec![VaryingCall { iterations, op: call.op, inputs }.apply(b)?])
    }

    fn sequence_op(&mut self, op: SequenceOp, node: &Node, iterations: &Iterations) -> Result<Varying> {
        let b = &mut *self.b;
        let unreadable = || refusal(&format!("uses {} in another way than they do", node.op_type));
        let sequence = node.input(0).ok_or_else(unreadable)?;
        let operand = iterations.lookup(b, node.input(1).ok_or_else(unreadable)?)?;
        match (op, self.sequences.get(sequence)) {
            (SequenceOp::At, Some(&Sequence::Split(split))) => rules::piece_of(b, iterations, split, operand),
            (SequenceOp::Insert, None) if node.input(2).is_none() => {
                let list = iterations.lookup(b, sequence)?;
                rules::append(b, iterations, list, operand)
            }
            _ => Err(unreadable()),
        }
    }

    fn branches(&mut self, node: &Node, iterations: &mut Iterations) -> Result<Vec<Varying>> {
        let condition = iterations.lookup(self.b, node.required_input(0)?)?;
        if let Varying::Same(condition) = condition
            && let Some(holds) = branches::decide(self.b.graph, condition)?
        {
            return self.block(node.branch(holds)?, iterations);
        }
        let takes_then = iterations.numbers(self.b, condition)?;
        let fork = Fork { takes_then, takes_else: self.b.node(BuiltIn::Not, [takes_then])? };
        let around = iterations.active;
        iterations.active = Some(both(self.b, around, fork.takes_then)?);
        let then_results = self.block(node.branch(true)?, iterations)?;
        iterations.active = Some(both(self.b, around, fork.takes_else)?);
        let else_results = self.block(node.branch(false)?, iterations)?;
        iterations.active = around;
        let results = then_results.into_iter().zip(else_results);
        results.map(|(then, otherwise)| fork.merge(self.b, iterations, then, otherwise)).collect()
    }

    /// An inner loop may count, and gather numbers in a vector.
    fn inner_loop(&mut self, node: &Node, outer: &Iterations) -> Result<Vec<Varying>> {
        let header = Header::new(self.b, node, outer, self.sequences)?;
        let counts = header.trip_counts(self.b, outer)?;
        let owners = self.b.wire([counts], |_, [counts]| repeated_positions(counts))?;
        let places = self.b.wire([counts, owners], |_, [counts, owners]| places_within(counts, owners))?;
        let count = self.b.node(BuiltIn::Size, [owners])?;
        let mut iterations =
            Iterations { count, active: None, outer: Some((outer, owners)), values: HashMap::new() };
        let outcomes = self.run(&header, &mut iterations, places)?;

        let b = &mut *self.b;
        let output = |outcome: Outcome| match outcome {
            Outcome::Counter { start } => elementwise(b, &[start, Varying::Each(counts)], |b, inputs| {
                b.wire([inputs[0], inputs[1]], |_, [start, trips]| start + trips.cast(start.dtype))
            }),
            Outcome::Vector(Piece::Each { value, mask }) if b.rank(value) == 2 => {
                let numbers = iterations.numbers(b, Varying::Each(value))?;
                let owners = kept(b, owners, mask)?;
                Ok(Varying::Rows(Rows {
                    value: kept(b, numbers, mask)?,
                    owners,
                    origin: Origin::Owners(owners),
                }))
            }
            _ => Err(refusal("has an inner loop that gathers more than numbers")),
        };
        outcomes.into_iter().map(output).collect()
    }
}
