//! What a loop carries, and how often it runs.

use super::iterations::{Iterations, Varying, refusal};
use crate::error::{Error, Result, ensure};
use crate::format::onnx::read::builder::Builder;
use crate::format::onnx::read::sequences::{Sequence, Sequences};
use crate::format::onnx::read::unpack::{Block, Node};
use crate::ir::ValueId;
use crate::opset::BuiltIn;
use crate::tensor::DType;

/// The inputs of a Loop, and of its body, before the carried values.
pub(super) const CONTROLS: usize = 2;

pub(super) struct Header<'n, 'm> {
    node: &'n Node<'m>,
    pub body: &'n Block<'m>,
    pub carried: Vec<Carried>,
    /// Set if the loop goes on while a counter is below a limit.
    pub bound: Option<Bound<'n>>,
}

#[derive(Clone, Copy)]
pub(super) enum Carried {
    /// It must grow by 1 in each iteration.
    Counter {
        start: Varying,
    },
    EmptySequence,
    EmptyVector,
}

#[derive(Clone, Copy)]
pub(super) struct Bound<'n> {
    /// A position among the carried values.
    counter: usize,
    limit: &'n str,
}

impl<'n, 'm> Header<'n, 'm> {
    pub fn new(
        b: &mut Builder,
        node: &'n Node<'m>,
        outside: &Iterations,
        sequences: &Sequences,
    ) -> Result<Header<'n, 'm>> {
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
            carried.push(match sequences.get(name) {
                Some(Sequence::Items(items)) if items.is_empty() => Carried::EmptySequence,
                Some(_) => return Err(carries_state()),
                None => carried_tensor(b, outside, name)?,
            });
        }
        Ok(Header { node, body, carried, bound: bound(body, count) })
    }

    /// Without a first condition, ONNX ignores those that the body gives.
    pub fn has_condition(&self) -> bool {
        self.node.input(1).is_some()
    }

    /// For each iteration around the loop, how often it runs.
    pub fn trip_counts(&self, b: &mut Builder, outside: &Iterations) -> Result<ValueId> {
        let mut limits = Vec::new();
        if let Some(most) = self.node.input(0) {
            limits.push(numbers_named(b, outside, most)?);
        }
        if let Some(bound) = self.bound.filter(|_| self.has_condition()) {
            let Carried::Counter { start } = self.carried[bound.counter] else { return Err(ends_on_data()) };
            let start = outside.numbers(b, start)?;
            let limit = numbers_named(b, outside, bound.limit).map_err(|_| ends_on_data())?;
            // The limit is tested after an iteration.
            limits
                .push(b.wire([limit, start], |_, [limit, start]| (limit - start).cast(DType::I64).max(1.0))?);
        }
        if limits.is_empty() {
            return Err(ends_on_data());
        }
        let least = b.node(BuiltIn::Min, limits)?;
        let mut trips = b.wire([least], |_, [least]| least.max(0.0))?;
        if let Some(condition) = self.node.input(1) {
            let starts = numbers_named(b, outside, condition)?;
            trips = b.wire([trips, starts], |_, [trips, starts]| trips.only_where(starts))?;
        }
        outside.masked_each(b, trips, 0.0)
    }
}

fn numbers_named(b: &mut Builder, outside: &Iterations, name: &str) -> Result<ValueId> {
    let value = outside.lookup(b, name)?;
    outside.numbers(b, value)
}

fn carried_tensor(b: &mut Builder, outside: &Iterations, name: &str) -> Result<Carried> {
    let start = outside.lookup(b, name)?;
    let is_integer = |value: ValueId| b.ty(value).dtype.is_integer();
    match start {
        Varying::Same(value) if b.rank(value) == 1 && b.ty(value).shape[0].is(0) => Ok(Carried::EmptyVector),
        Varying::Same(value) if b.rank(value) == 0 && is_integer(value) => Ok(Carried::Counter { start }),
        Varying::Each(value) if b.rank(value) == 1 && is_integer(value) => Ok(Carried::Counter { start }),
        _ => Err(carries_state()),
    }
}

/// Finds a condition of the form `counter < limit`.
fn bound<'n>(body: &'n Block, carried: usize) -> Option<Bound<'n>> {
    let condition = original_name(body, &body.outputs[0]);
    let test = body.nodes.iter().find(|node| node.is("Less") && node.outputs == [condition])?;
    let tested = original_name(body, test.input(0)?);
    let counter =
        body.outputs[1..=carried].iter().position(|output| original_name(body, output) == tested)?;
    Some(Bound { counter, limit: test.input(1)? })
}

/// The name of a value before any Identity.
fn original_name<'n>(body: &'n Block, mut name: &'n str) -> &'n str {
    for node in body.nodes.iter().rev() {
        if node.is("Identity") && node.outputs == [name] {
            name = node.input(0).unwrap_or(name);
        }
    }
    name
}

pub(super) fn carries_state() -> Error {
    refusal("carries a value from one iteration to the next")
}

pub(super) fn ends_on_data() -> Error {
    refusal("does not end after a count that is known before it starts")
}
