//! The loops in which exporters spell EmbeddingBag and `repeat_interleave`.
//!
//! No iteration of those needs an earlier one: they carry only counters, and lists that they append to. So all
//! iterations are computed at once. A slice becomes a gather, its reduction a scatter, and an `If` a `Where`.

mod iterations;
mod rules;

use std::collections::HashMap;

use self::iterations::{
    Iterations, Offset, Origin, Piece, Rows, Varying, elementwise, places_within, refusal,
    repeated_positions, spread,
};
use self::rules::VaryingCall;
use crate::error::{Code, Error, Result, ensure};
use crate::format::onnx::read::builder::Builder;
use crate::format::onnx::read::sequences::{Datum, Sequence, SequenceOp, Sequences, unstack};
use crate::format::onnx::read::unpack::{Block, Node};
use crate::format::onnx::read::{branches, upgrade};
use crate::ir::ValueId;
use crate::opset::BuiltIn;
use crate::tensor::{DType, Tensor};

/// The inputs of a Loop, and of its body, before the carried values.
const CONTROLS: usize = 2;

/// The outputs of a loop that lies in no other.
pub(super) fn read(b: &mut Builder, node: &Node, sequences: &Sequences) -> Result<Vec<Datum>> {
    let once = b.constant(Tensor::scalar(1i64))?;
    let outside = Iterations { count: once, active: None, outer: None, values: HashMap::new() };
    let mut reader = LoopReader { b, sequences, lists: 0 };
    let parts = reader.parts(node, &outside)?;
    let trips = reader.trip_count(&parts, &outside)?;
    let count = outside.each(reader.b, trips)?;
    let count = reader.b.wire([count], |_, [count]| count.squeeze([0]))?;
    let places = reader.b.wire([count], |_, [count]| count.iota())?;
    let mut iterations = Iterations { count, active: None, outer: None, values: HashMap::new() };
    let outcomes = reader.run(&parts, &mut iterations, places)?;

    let mut outputs = Vec::new();
    for outcome in outcomes {
        outputs.push(match outcome {
            Outcome::Counter { start } => {
                let start = outside.each(b, start)?;
                Datum::Tensor(
                    b.wire([start, count], |_, [start, count]| start.squeeze([0]) + count.cast(start.dtype))?,
                )
            }
            Outcome::Scanned(value) => Datum::Tensor(iterations.each(b, value)?),
            Outcome::Sequence(Piece::Joined { value, axis }) => {
                Datum::Sequence(Sequence::Joined { value, axis })
            }
            Outcome::Sequence(Piece::Each { value, mask }) => {
                Datum::Sequence(Sequence::Stacked(kept(b, value, mask)?))
            }
            Outcome::Vector(Piece::Each { value, mask }) => {
                let pieces = kept(b, value, mask)?;
                Datum::Tensor(unstack(b, pieces, 0, false)?)
            }
            Outcome::Vector(Piece::Joined { .. }) => {
                return Err(refusal("concatenates pieces whose sizes vary"));
            }
        });
    }
    Ok(outputs)
}

fn kept(b: &mut Builder, each: ValueId, mask: Option<ValueId>) -> Result<ValueId> {
    mask.map_or(Ok(each), |mask| b.node(BuiltIn::Compress.with("axis", 0), [each, mask]))
}

/// A loop, taken apart.
struct Parts<'n, 'm> {
    node: &'n Node<'m>,
    body: &'n Block<'m>,
    carried: Vec<Carried>,
    /// If the loop goes on while a counter is below a limit: which one, and the limit's name.
    bound: Option<(usize, &'n str)>,
}

#[derive(Clone, Copy)]
enum Carried {
    /// It must grow by 1 in each iteration.
    Counter { start: Varying },
    /// It starts empty.
    Sequence,
    /// It starts empty.
    Vector,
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
    fn parts<'n, 'm>(&mut self, node: &'n Node<'m>, outside: &Iterations) -> Result<Parts<'n, 'm>> {
        let body = node.block("body")?;
        let count = node.inputs.len().saturating_sub(CONTROLS);
        ensure!(
            body.inputs.len() == CONTROLS + count && body.outputs.len() > count,
            Arity,
            "the Loop carries {count} values, but its body has {} inputs and {} outputs",
            body.inputs.len(),
            body.outputs.len()
        );
        let mut carried = Vec::new();
        for name in node.inputs.iter().skip(CONTROLS) {
            carried.push(self.carried(name, outside)?);
        }
        let test = producer(body, &body.outputs[0]).filter(|test| test.is("Less") && test.inputs.len() == 2);
        let bound = test.and_then(|test| {
            let tested = original_name(body, &test.inputs[0]);
            let counter =
                body.outputs[1..=count].iter().position(|output| original_name(body, output) == tested)?;
            Some((counter, test.inputs[1].as_str()))
        });
        Ok(Parts { node, body, carried, bound })
    }

    fn carried(&mut self, name: &str, outside: &Iterations) -> Result<Carried> {
        if let Some(sequence) = self.sequences.get(name) {
            let is_empty = matches!(sequence, Sequence::Items(items) if items.is_empty());
            return if is_empty { Ok(Carried::Sequence) } else { Err(carries_state()) };
        }
        let start = outside.lookup(self.b, name)?;
        let is_counter =
            |value: ValueId, rank: usize| self.b.ty(value).dtype.is_integer() && self.b.rank(value) == rank;
        match start {
            Varying::Same(value) if self.b.rank(value) == 1 && self.b.ty(value).shape[0].is(0) => {
                Ok(Carried::Vector)
            }
            Varying::Same(value) if is_counter(value, 0) => Ok(Carried::Counter { start }),
            Varying::Each(value) if is_counter(value, 1) => Ok(Carried::Counter { start }),
            _ => Err(carries_state()),
        }
    }

    /// How often the loop runs in each iteration around it.
    fn trip_count(&mut self, parts: &Parts, outside: &Iterations) -> Result<Varying> {
        let b = &mut *self.b;
        let mut numbers = |name: &str| {
            let value = outside.lookup(b, name)?;
            outside.numbers(b, value)
        };
        let most = parts.node.input(0).map(&mut numbers).transpose()?;
        let starts = parts.node.input(1).map(&mut numbers).transpose()?;
        let until_limit = match parts.bound {
            // Without a first condition, ONNX ignores the later ones.
            Some((counter, limit)) if starts.is_some() => {
                let limit = numbers(limit).map_err(|_| ends_on_data())?;
                let Carried::Counter { start } = parts.carried[counter] else { return Err(ends_on_data()) };
                let start = outside.numbers(b, start)?;
                Some(b.wire([limit, start], |_, [limit, start]| (limit - start).cast(DType::I64).max(1.0))?)
            }
            _ => None,
        };
        let limits: Vec<ValueId> = most.into_iter().chain(until_limit).collect();
        if limits.is_empty() {
            return Err(ends_on_data());
        }
        let least = b.node(BuiltIn::Min, limits)?;
        let mut trips = b.wire([least], |_, [least]| least.max(0.0))?;
        if let Some(starts) = starts {
            trips = b.wire([trips, starts], |_, [trips, starts]| trips.only_where(starts))?;
        }
        outside.masked(b, Varying::Each(trips), 0.0)
    }

    /// `places` has the number of each iteration within its own run of the loop.
    fn run(&mut self, parts: &Parts, iterations: &mut Iterations, places: ValueId) -> Result<Vec<Outcome>> {
        let body = parts.body;
        let mut given = vec![Varying::Each(places), Varying::Same(self.b.constant(Tensor::scalar(true))?)];
        for &carried in &parts.carried {
            given.push(self.entering(carried, iterations, places)?);
        }
        iterations.values.extend(body.inputs.iter().cloned().zip(given.iter().copied()));
        let results = self.block(body, iterations)?;

        let goes_on = match results[0] {
            Varying::Same(condition) => branches::decide(self.b.graph, condition)? == Some(true),
            _ => parts.bound.is_some(),
        };
        if !goes_on && parts.node.input(1).is_some() {
            return Err(ends_on_data());
        }
        let (leaving, scanned) = results[1..].split_at(parts.carried.len());
        let mut outcomes = Vec::new();
        for (position, &carried) in parts.carried.iter().enumerate() {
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
        let graph = &*self.b.graph;
        match (carried, entering, leaving) {
            (Carried::Counter { start }, Varying::Each(before), Varying::Each(after))
                if Offset::of(graph, before).next() == Offset::of(graph, after) =>
            {
                Ok(Outcome::Counter { start })
            }
            (_, Varying::List { id: before, .. }, Varying::List { id, appended: Some(piece) })
                if id == before =>
            {
                Ok(if matches!(carried, Carried::Sequence) {
                    Outcome::Sequence(piece)
                } else {
                    Outcome::Vector(piece)
                })
            }
            _ => Err(carries_state()),
        }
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
            let outputs = b.nodes(&call.op, call.inputs, vec![true; node.outputs.len()])?;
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
        let holds = iterations.numbers(self.b, condition)?;
        let fails = self.b.node(BuiltIn::Not, [holds])?;
        let around = iterations.active;
        iterations.active = Some(both(self.b, around, holds)?);
        let then_results = self.block(node.branch(true)?, iterations)?;
        iterations.active = Some(both(self.b, around, fails)?);
        let else_results = self.block(node.branch(false)?, iterations)?;
        iterations.active = around;
        let results = then_results.into_iter().zip(else_results);
        results.map(|(then, otherwise)| merge(self.b, iterations, holds, then, otherwise)).collect()
    }

    /// An inner loop may count, and gather numbers in a vector.
    fn inner_loop(&mut self, node: &Node, outer: &Iterations) -> Result<Vec<Varying>> {
        let parts = self.parts(node, outer)?;
        let trips = self.trip_count(&parts, outer)?;
        let counts = outer.each(self.b, trips)?;
        let owners = self.b.wire([counts], |_, [counts]| repeated_positions(counts))?;
        let places = self.b.wire([counts, owners], |_, [counts, owners]| places_within(counts, owners))?;
        let count = self.b.node(BuiltIn::Size, [owners])?;
        let mut iterations =
            Iterations { count, active: None, outer: Some((outer, owners)), values: HashMap::new() };
        let outcomes = self.run(&parts, &mut iterations, places)?;

        let b = &mut *self.b;
        let output = |outcome: Outcome| match outcome {
            Outcome::Counter { start } => elementwise(b, &[start, trips], |b, inputs| {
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

/// An output of an `If`, where `holds` has the condition for each iteration.
fn merge(
    b: &mut Builder,
    iterations: &Iterations,
    holds: ValueId,
    then: Varying,
    otherwise: Varying,
) -> Result<Varying> {
    if then == otherwise {
        return Ok(then);
    }
    let appended_where = |b: &mut Builder, id: usize, piece: Piece, taken: ValueId| match piece {
        Piece::Each { value, mask } => {
            Ok(Varying::List { id, appended: Some(Piece::Each { value, mask: Some(both(b, mask, taken)?) }) })
        }
        Piece::Joined { .. } => Err(refusal("repeats in a branch")),
    };
    match (then, otherwise) {
        (Varying::List { id, appended: Some(piece) }, other)
            if other == (Varying::List { id, appended: None }) =>
        {
            appended_where(b, id, piece, holds)
        }
        (other, Varying::List { id, appended: Some(piece) })
            if other == (Varying::List { id, appended: None }) =>
        {
            let fails = b.node(BuiltIn::Not, [holds])?;
            appended_where(b, id, piece, fails)
        }
        (Varying::Rows(then), Varying::Rows(otherwise)) => {
            let fails = b.node(BuiltIn::Not, [holds])?;
            let then = rows_where(b, then, holds)?;
            let otherwise = rows_where(b, otherwise, fails)?;
            let concat = BuiltIn::Concat.with("axis", 0);
            let value = b.node(concat.clone(), [then.value, otherwise.value])?;
            let owners = b.node(concat, [then.owners, otherwise.owners])?;
            Ok(Varying::Rows(Rows { value, owners, origin: Origin::Owners(owners) }))
        }
        _ => {
            let then = iterations.each(b, then)?;
            let otherwise = iterations.each(b, otherwise)?;
            let rank = b.rank(then);
            if b.rank(otherwise) != rank {
                return Err(refusal("has branches that differ in rank"));
            }
            let merged = b.wire([holds, then, otherwise], |_, [holds, then, otherwise]| {
                let is_alike = then.shape().equals(otherwise.shape()).all();
                let holds =
                    holds.require(is_alike, Code::Unsupported, "the branches in a Loop differ in shape");
                holds.along(0, rank).choose(then, otherwise)
            })?;
            Ok(Varying::Each(merged))
        }
    }
}

/// The rows of the iterations that `are_taken`.
fn rows_where(b: &mut Builder, rows: Rows, are_taken: ValueId) -> Result<Rows> {
    let mask = Some(b.node(BuiltIn::Gather, [are_taken, rows.owners])?);
    let owners = kept(b, rows.owners, mask)?;
    Ok(Rows { value: kept(b, rows.value, mask)?, owners, origin: Origin::Owners(owners) })
}

fn both(b: &mut Builder, first: Option<ValueId>, second: ValueId) -> Result<ValueId> {
    first.map_or(Ok(second), |first| b.node(BuiltIn::And, [first, second]))
}

/// The node of `body` that computes a value, past any Identity.
fn producer<'n, 'm>(body: &'n Block<'m>, name: &str) -> Option<&'n Node<'m>> {
    let name = original_name(body, name);
    body.nodes.iter().find(|node| node.outputs.iter().any(|output| output == name))
}

fn original_name<'n>(body: &'n Block, mut name: &'n str) -> &'n str {
    for node in body.nodes.iter().rev().filter(|node| node.is("Identity")) {
        if node.outputs.iter().any(|output| output == name) {
            name = node.input(0).unwrap_or(name);
        }
    }
    name
}

fn carries_state() -> Error {
    refusal("carries a value from one iteration to the next")
}

fn ends_on_data() -> Error {
    refusal("does not end after a count that is known before it starts")
}
