//! Learns where an op moves each element, by running its parts on tensors whose elements are their own numbers.
//!
//! So the judge has no rule of addressing of its own, and knows every op that expands into the one scatter.

use std::sync::Arc;

use super::bounds::Rounding;
use crate::error::Result;
use crate::exec::Accumulation;
use crate::ir::{Graph, Node, Op, ValueId};
use crate::ops::indexed::{Access, Gather, Scatter};
use crate::opset::BuiltIn;
use crate::runtime::runner::Runner;
use crate::runtime::schedule::specialize;
use crate::runtime::{Call, Context, Options, Outputs, Program, Purpose};
use crate::size::Sizes;
use crate::tensor::{DType, Scalar, Tensor};
use crate::tile::{Order, Target};

/// A graph at the sizes of a call, with the inputs of that call.
pub(super) struct Probe<'a> {
    pub graph: Graph,
    inputs: Vec<Tensor<'a>>,
    options: Options,
}

/// A graph of numbers for sizes, in which each op is replaced by those that it expands into.
pub(crate) struct Expansion(pub Graph);

impl Expansion {
    pub fn of(graph: &Graph) -> Result<Expansion> {
        let context = Context::new(&Options::default().optimize(false))?;
        Ok(Expansion(specialize(graph, &graph.sizes, None, &context, true)?.graph))
    }

    /// How the first scatter or gather addresses its table, and the shape of that.
    #[cfg(feature = "cli")]
    pub fn first_access(&self) -> Option<(Access, Vec<usize>)> {
        self.0.nodes.iter().find_map(|node| {
            let (access, table) = match (node.operator_as::<Scatter>(), node.operator_as::<Gather>()) {
                (Some(scatter), _) => (scatter.access, node.outputs[0]),
                (_, Some(gather)) => (gather.0, node.input(0)?),
                _ => return None,
            };
            Some((access, self.0.ty(table).sizes()?))
        })
    }

    /// How many neighbouring elements share an index in the first gather.
    pub(super) fn gathered_row_len(&self) -> Option<usize> {
        let (node, gather) =
            self.0.nodes.iter().find_map(|node| Some((node, node.operator_as::<Gather>()?)))?;
        let sizes = |value: ValueId| self.0.ty(value).sizes();
        Some(super::scatter::row_len(gather.0, &sizes(node.input(1)?)?, &sizes(node.outputs[0])?))
    }

    pub(super) fn scatter(&self) -> Option<(&Node, &Scatter)> {
        self.0.nodes.iter().rev().find_map(|node| Some((node, node.operator_as::<Scatter>()?)))
    }

    /// The nodes that only move the elements of their first input and lead to `value`, from the first. Also the
    /// value that they start from.
    pub(super) fn moves_to(&self, mut value: ValueId) -> (ValueId, Vec<&Node>) {
        use BuiltIn::*;
        let is_move = |node: &&Node| {
            [Transpose, Reshape, Squeeze, Unsqueeze, Slice, Identity]
                .iter()
                .any(|op| op.name() == node.op.name())
        };
        let mut moves = Vec::new();
        while let Some((node, source)) =
            self.0.producer(value).filter(is_move).and_then(|node| Some((node, node.input(0)?)))
        {
            moves.push(node);
            value = source;
        }
        moves.reverse();
        (value, moves)
    }
}

impl<'a> Probe<'a> {
    pub fn new(program: &Program, call: Call<'a>) -> Result<Probe<'a>> {
        program.with_bound(call, Purpose::Run, |bound, sizing, context| {
            let mut options = context.options.clone().target(Target::host()).order(Order::Exact);
            options.tiles = None;
            let graph = program.graph().with_sizes(&numbers(&sizing.sizes))?;
            let mut runner = Runner::new(context);
            let mut inputs = Vec::new();
            for (held, (_, ty)) in bound.inputs.into_iter().flatten().zip(graph.inputs()) {
                inputs.push(runner.export(held, &ty.sizes().unwrap_or_default())?);
            }
            Ok(Probe { graph, inputs, options })
        })
    }

    /// The outputs in the order `exact`.
    pub fn run(&self) -> Result<Outputs> {
        self.run_graph(self.graph.clone())
    }

    /// Some values of the graph or of its expansion, which has the same inputs.
    pub fn values(
        &self,
        graph: &Graph,
        values: impl IntoIterator<Item = ValueId>,
    ) -> Result<Vec<Tensor<'static>>> {
        let graph = Graph { outputs: values.into_iter().collect(), ..graph.clone() };
        let names: Vec<String> = graph.outputs().map(|(name, _)| name.to_owned()).collect();
        let outputs = self.run_graph(graph)?;
        names.iter().map(|name| outputs.get(name).cloned()).collect()
    }

    /// What some nodes that only move elements make of `tensor`.
    pub fn moved(
        &self,
        graph: &Graph,
        moves: &[&Node],
        mut tensor: Tensor<'static>,
    ) -> Result<Tensor<'static>> {
        for node in moves {
            let mut others = self.values(graph, node.present_inputs().skip(1))?.into_iter();
            let mut operands = vec![Some(tensor)];
            operands.extend(node.inputs[1..].iter().map(|input| input.and_then(|_| others.next())));
            tensor = self.apply(&node.op, operands, 1)?.remove(0);
        }
        Ok(tensor)
    }

    /// For each update, 1 more than the position of its element in the table, and 0 if it is skipped.
    pub fn targets(
        &self,
        access: Access,
        table: &[usize],
        indices: &Tensor<'static>,
        updates: &[usize],
    ) -> Result<Tensor<'static>> {
        let shape: Tensor = Vec::from_iter(updates.iter().map(|&size| size as i64)).into();
        let operands = vec![Some(numbered(DType::I64, table)?), Some(indices.clone()), Some(shape)];
        Ok(self.apply(&Gather(access).op(), operands, 1)?.remove(0))
    }

    /// The first `count` outputs of one op.
    pub fn apply(
        &self,
        op: &Op,
        operands: Vec<Option<Tensor<'static>>>,
        count: usize,
    ) -> Result<Vec<Tensor<'static>>> {
        let mut graph = Graph::default();
        let mut inputs = Vec::new();
        for (position, operand) in operands.into_iter().enumerate() {
            inputs.push(
                operand.map(|tensor| graph.add_constant(&format!("input{position}"), tensor)).transpose()?,
            );
        }
        let names: Vec<String> = (0..count).map(|position| format!("output{position}")).collect();
        graph.outputs = graph.add_node(op.name(), op, inputs, &names)?[..count].to_vec();
        let program = Program::new(Arc::new(graph), &self.options.clone().optimize(false))?;
        Ok(program.run(Call::new())?.into_tensors().collect())
    }

    /// The format in which a kernel may round the partial results of this dtype.
    pub fn rounding(&self, dtype: DType) -> Rounding {
        match self.options.accumulation {
            Accumulation::Wide => Rounding::of(dtype.accumulator()),
            Accumulation::Dtype => Rounding::of(dtype),
        }
    }

    fn run_graph(&self, graph: Graph) -> Result<Outputs> {
        let names = self.graph.inputs().map(|(name, _)| name);
        let inputs: Vec<(&str, Tensor)> = names.zip(self.inputs.iter().map(Tensor::borrowed)).collect();
        Program::new(Arc::new(graph), &self.options)?.run(inputs)
    }
}

fn numbers(sizes: &Sizes) -> Vec<(&str, usize)> {
    sizes.iter().filter_map(|(name, size)| Some((&**name, size.size()?))).collect()
}

/// Each element is 1 more than its position, which leaves 0 for "none".
pub(super) fn numbered(dtype: DType, shape: &[usize]) -> Result<Tensor<'static>> {
    Tensor::from_scalars(dtype, shape, (1..).map(|number| Scalar::Int(number).cast(dtype)))
}

/// For each element of a table, the positions of the updates that reach it, in their order.
pub(super) struct Reaching {
    ends: Vec<usize>,
    updates: Vec<usize>,
}

impl Reaching {
    /// `targets` are as [`Probe::targets`] gives them.
    pub fn new(targets: &Tensor, table_len: usize) -> Reaching {
        let targets = || targets.scalars().map(|target| target.to_f64() as usize);
        let mut ends = vec![0; table_len + 1];
        targets().filter(|&target| target > 0).for_each(|target| ends[target] += 1);
        for target in 1..ends.len() {
            ends[target] += ends[target - 1];
        }
        let mut next = ends.clone();
        let mut updates = vec![0; ends[table_len]];
        for (update, target) in targets().enumerate().filter(|&(_, target)| target > 0) {
            updates[next[target - 1]] = update;
            next[target - 1] += 1;
        }
        Reaching { ends, updates }
    }

    pub fn of(&self, element: usize) -> &[usize] {
        &self.updates[self.ends[element]..self.ends[element + 1]]
    }
}
