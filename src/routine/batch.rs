//! Rewrites a graph so that one run serves a batch of calls.
//!
//! Each value that differs from member to member gets a first axis for the members. A scatter of `[updates, 4]`
//! along axis 0 becomes one of `[batch, updates, 4]` along axis 1, whose groups are the members. The result only
//! runs and is never differentiated, so the rules are those of the few ops that are left after the passes.

use super::extract::as_sizes;
use crate::ir::{Graph, Node, Op, Type, ValueId};
use crate::ops::elementwise::Elementwise;
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter, expand_index};
use crate::ops::layout::{Concat, Expand, Reshape};
use crate::ops::reduce::{ReduceAxes, SumToShape};
use crate::opset::BuiltIn;
use crate::size::Dim;

/// The inputs that `differ`, and all outputs, get the axis. `None` if an op has no rule.
pub(super) fn batched(graph: &Graph, differ: &[bool]) -> Option<Graph> {
    let source = graph.optimized().ok()?;
    let mut target = Graph { sizes: source.sizes.clone(), ..Graph::default() };
    let name = target.fresh_size("batch", 0);
    let batch = target.declare_size(name);
    let mut batcher = Batcher { source: &source, target, batch, copies: vec![None; source.values.len()] };
    for (input, &is_batched) in source.inputs.iter().zip(differ) {
        let own = source.ty(input.value);
        let ty = if is_batched { Type::new(own.dtype, batcher.in_batch(&own.shape)) } else { own.clone() };
        let value = batcher.target.push_input(source.name(input.value), ty, None).ok()?;
        batcher.copies[input.value.0] = Some(Copied { value, is_batched });
    }
    for (constant, tensor) in source.constants() {
        let value = batcher.target.add_constant(source.name(constant), tensor.clone()).ok()?;
        batcher.copies[constant.0] = Some(Copied { value, is_batched: false });
    }
    source.nodes.iter().try_for_each(|node| batcher.copy(node))?;
    batcher.target.outputs =
        source.outputs.iter().map(|&output| batcher.lifted(output)).collect::<Option<_>>()?;
    source.assertions.is_empty().then_some(batcher.target)
}

#[derive(Clone, Copy)]
struct Copied {
    value: ValueId,
    is_batched: bool,
}

struct Batcher<'g> {
    source: &'g Graph,
    target: Graph,
    batch: Dim,
    /// For each value of the source.
    copies: Vec<Option<Copied>>,
}

impl Batcher<'_> {
    fn copy(&mut self, node: &Node) -> Option<()> {
        let sizes = as_sizes(self.source, node);
        let is_batched = sizes.is_none() && node.present_inputs().any(|input| self.is_batched(input));
        let (op, inputs) = match sizes {
            Some(sizes) => (sizes, Vec::new()),
            None if is_batched => self.rule(node)?,
            None => (
                node.op.clone(),
                node.inputs.iter().map(|input| Some(self.copies[(*input)?.0]?.value)).collect(),
            ),
        };
        let (copy, facts) =
            self.target.set_up(node.name.clone(), &op, None, inputs, node.wanted.clone()).ok()?;
        let made = self.target.push_named_after(&node.name, copy, facts).ok()?;
        for (&output, mut value) in node.outputs.iter().zip(made) {
            if is_batched {
                value = self.reshaped(value, self.in_batch(&self.source.ty(output).shape))?;
            }
            self.copies[output.0] = Some(Copied { value, is_batched });
        }
        Some(())
    }

    /// The op and its inputs for a node that reads a batch. Its outputs need only have their elements in order.
    fn rule(&mut self, node: &Node) -> Option<(Op, Vec<Option<ValueId>>)> {
        let source = self.source;
        let shape = &source.ty(node.outputs[0]).shape;
        let first = node.input(0)?;
        if node.operator_as::<Elementwise>().is_some() {
            let mut inputs = Vec::new();
            for input in &node.inputs {
                inputs.push(match *input {
                    Some(input) => Some(self.aligned(input, shape.len())?),
                    None => None,
                });
            }
            return Some((node.op.clone(), inputs));
        }
        let (op, inputs) = if node.operator_as::<Reshape>().is_some() {
            (BuiltIn::Identity.into(), vec![self.lifted(first)?])
        } else if node.operator_as::<Expand>().is_some() {
            (node.op.clone(), vec![self.aligned(first, shape.len())?, self.sizes(self.in_batch(shape))?])
        } else if node.operator_as::<SumToShape>().is_some() {
            let padded = self.in_batch(&padded(shape, source.ty(first).shape.len()));
            (node.op.clone(), vec![self.lifted(first)?, self.sizes(padded)?])
        } else if node.operator_as::<ReduceAxes>().is_some() {
            let axes = source.fact(node.input(1)?).integers().filter(|axes| !axes.is_empty())?;
            let axes: Vec<i64> = axes.into_iter().map(|axis| shifted(axis as i64)).collect();
            let axes = self.target.add_constant(&self.target.fresh_name("axes"), axes.into()).ok()?;
            (node.op.clone(), vec![self.lifted(first)?, axes])
        } else if let Some(Concat { axis }) = node.operator_as() {
            let pieces = node.present_inputs().map(|piece| self.lifted(piece)).collect::<Option<_>>()?;
            (node.op.clone().with("axis", shifted(*axis)), pieces)
        } else if let Some(Gather(access)) = node.operator_as() {
            let (access, indices) = self.grouped(*access, node.input(1)?, shape.len())?;
            (Gather(access).op(), vec![self.lifted(first)?, indices, self.sizes(self.in_batch(shape))?])
        } else {
            let scatter: &Scatter = node.operator_as()?;
            let (access, indices) =
                self.grouped(scatter.access, node.input(1)?, source.ty(first).shape.len())?;
            let table = match scatter.initial {
                Initial::Tensor => self.lifted(node.input(2)?)?,
                Initial::Fill(_) | Initial::Absent => self.sizes(self.in_batch(shape))?,
            };
            (Scatter { access, ..scatter.clone() }.op(), vec![self.lifted(first)?, indices, table])
        };
        Some((op, inputs.into_iter().map(Some).collect()))
    }

    /// The access and the indices of a scatter or gather whose updates have this rank, and get the batch's axis.
    fn grouped(&mut self, access: Access, indices: ValueId, rank: usize) -> Option<(Access, ValueId)> {
        let Copied { value, is_batched } = self.copies[indices.0]?;
        let shape = &self.source.ty(indices).shape;
        let axis = access.axis() + 1;
        let expanded = match access.addressing {
            Addressing::Take { .. } if !is_batched => {
                return Some((Access { addressing: Addressing::Take { axis }, ..access }, value));
            }
            Addressing::Segments { .. } if !is_batched => {
                return Some((Access { addressing: Addressing::Segments { axis }, ..access }, value));
            }
            Addressing::Take { axis } if shape.len() == 1 => expand_index(shape, rank, axis, false),
            Addressing::Broadcast { axis, grouped } => expand_index(shape, rank, axis, grouped),
            Addressing::Elements { .. } => shape.clone(),
            Addressing::Take { .. } | Addressing::Segments { .. } | Addressing::Tuples { .. } => return None,
        };
        let members = if is_batched { self.batch.clone() } else { Dim::ONE };
        let indices = self.reshaped(value, [&[members], &expanded[..]].concat())?;
        Some((Access { addressing: Addressing::Broadcast { axis, grouped: false }, ..access }, indices))
    }

    fn is_batched(&self, value: ValueId) -> bool {
        self.copies[value.0].is_some_and(|copy| copy.is_batched)
    }

    /// The value with the batch's axis, repeated if the members share it.
    fn lifted(&mut self, value: ValueId) -> Option<ValueId> {
        let copy = self.copies[value.0]?;
        if copy.is_batched {
            return Some(copy.value);
        }
        let shape = self.sizes(self.in_batch(&self.source.ty(value).shape))?;
        self.add(BuiltIn::Expand.into(), &[copy.value, shape])
    }

    /// The value in a shape that broadcasts against a batch of this rank.
    fn aligned(&mut self, value: ValueId, rank: usize) -> Option<ValueId> {
        let copy = self.copies[value.0]?;
        let shape = self.in_batch(&padded(&self.source.ty(value).shape, rank));
        if copy.is_batched { self.reshaped(copy.value, shape) } else { Some(copy.value) }
    }

    fn reshaped(&mut self, value: ValueId, shape: Vec<Dim>) -> Option<ValueId> {
        if self.target.ty(value).shape == shape {
            return Some(value);
        }
        let shape = self.sizes(shape)?;
        self.add(BuiltIn::Reshape.with("allowzero", true), &[value, shape])
    }

    fn sizes(&mut self, shape: Vec<Dim>) -> Option<ValueId> {
        self.add(BuiltIn::Sizes.with("sizes", shape), &[])
    }

    fn add(&mut self, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        self.target.add_named_after("batch", &op, inputs).ok()
    }

    fn in_batch(&self, shape: &[Dim]) -> Vec<Dim> {
        [std::slice::from_ref(&self.batch), shape].concat()
    }
}

/// An axis after the batch's has come in front.
fn shifted(axis: i64) -> i64 {
    if axis < 0 { axis } else { axis + 1 }
}

/// The shape with sizes of 1 in front, up to `rank`.
fn padded(shape: &[Dim], rank: usize) -> Vec<Dim> {
    [&vec![Dim::ONE; rank.saturating_sub(shape.len())][..], shape].concat()
}
