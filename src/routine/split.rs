//! Splits a graph into a forward and a backward pass, and chooses what the first keeps for the second.
//!
//! Take `y = tanh(scatter(x[source] * w, target))`, with the gradient of `w` wanted. Its backward pass reads the
//! scatter's result, the gathered rows and the targets. The result is *kept*, since making it again would take
//! another scatter: it becomes a second output of the forward pass. The rows are gathered again, unless they are
//! fewer than those of `x`. So `x`, `source`, `target` and the kept result are *saved*.
//!
//! A kept value is an output like any other, so the caller's autograd knows how it depends on the inputs, and a
//! backward pass that reads it can be differentiated in turn.

use std::sync::Arc;

use super::extract::{extract, reads};
use super::{Flags, Routine};
use crate::cache::Cache;
use crate::error::{Result, ensure};
use crate::ir::{Graph, Node, Origin, Streams, ValueId};
use crate::ops::control::WithGradient;
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::indexed::{Gather, OnnxGather};
use crate::ops::layout::Reshape;
use crate::passes::effort::{WORTH_STORING, efforts};
use crate::size::Dim;

/// A forward pass that also gives what is worth keeping, and the derivatives that go on from there.
pub struct Split {
    forward: Arc<Routine>,
    saved: Vec<usize>,
    varies: Vec<bool>,
    influences: Vec<bool>,
    derivatives: Cache<(Mode, Flags, Flags), Derivative, 64>,
}

/// A linear map between gradients or between tangents.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Derivative {
    /// It takes the [saved](Split::saved) tensors, and then the seeds or tangents that are there.
    pub routine: Arc<Routine>,
    /// For each of its outputs, the position of the input whose gradient that is, or of the output whose tangent.
    /// What is not among these does not depend on the seeds or tangents.
    pub positions: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mode {
    Reverse,
    Forward,
}

/// The splits of one routine.
#[derive(Default)]
pub(super) struct Splits {
    /// By the inputs whose gradients are wanted.
    needs: Cache<Flags, Arc<Needs>, 64>,
    /// By those, and by the tables whose rows are kept.
    made: Cache<(Flags, Flags), Arc<Split>, 64>,
}

/// What the backward pass for some inputs needs, whatever the sizes.
struct Needs {
    /// The forward graph, followed by its gradient.
    whole: Graph,
    gradients: Vec<ValueId>,
    /// For each forward value.
    is_differentiable: Vec<bool>,
    is_worth_keeping: Vec<bool>,
    tables: Vec<Table>,
}

/// An input of which the backward pass reads only gathered rows.
struct Table {
    value: ValueId,
    rows: Vec<ValueId>,
}

impl Routine {
    /// The passes for the gradients of the inputs that are `wanted`, a flag for each.
    ///
    /// Of a table and the rows that are gathered from it, the smaller at these `sizes` is saved. Without sizes,
    /// the table is.
    pub fn split(&self, wanted: &[bool], sizes: Option<&[usize]>) -> Result<Arc<Split>> {
        let graph = self.graph();
        check_flags(wanted, graph.inputs.len(), "inputs")?;
        let needs =
            self.splits.needs.get_or(wanted.into(), |wanted| Needs::new(graph, wanted).map(Arc::new))?;
        let keeps_rows =
            needs.tables.iter().map(|table| sizes.is_some_and(|sizes| self.has_few_rows(table, sizes)));
        let key = (wanted.into(), keeps_rows.collect());
        self.splits.made.get_or(key, |(_, keeps_rows)| Split::new(self, &needs, keeps_rows).map(Arc::new))
    }

    fn has_few_rows(&self, table: &Table, sizes: &[usize]) -> bool {
        let number = |dim: &Dim| {
            let mut named = self.sizes.iter().zip(sizes);
            dim.size()
                .or_else(|| named.find(|(size, _)| dim.name() == Some(&size.name)).map(|(_, &number)| number))
        };
        let len = |value: &ValueId| {
            let shape = &self.graph().ty(*value).shape;
            shape.iter().map(|dim| number(dim).map_or(f64::NAN, |size| size as f64)).product::<f64>()
        };
        table.rows.iter().map(len).sum::<f64>() < len(&table.value)
    }
}

impl Needs {
    fn new(graph: &Graph, wanted: &[bool]) -> Result<Needs> {
        let inputs: Vec<ValueId> = graph.inputs.iter().map(|input| input.value).collect();
        let varies = graph.varying(chosen(&inputs, wanted));
        let influences = graph.influencing(graph.outputs.iter().copied());
        let is_differentiable: Vec<bool> = varies.iter().zip(&influences).map(|(a, b)| a & b).collect();
        let differentiable = |values: &[ValueId]| {
            Vec::from_iter(values.iter().copied().filter(|value| is_differentiable[value.0]))
        };
        let linear =
            Linear::new(graph, Mode::Reverse, &differentiable(&graph.outputs), &differentiable(&inputs))?;

        let is_computed = graph.nodes_to_compute(graph.outputs.iter().copied());
        let storable = graph
            .nodes
            .iter()
            .zip(is_computed)
            .filter(|(node, is_computed)| *is_computed && has_plain_shapes(graph, node));
        let mut is_worth_keeping = vec![false; linear.graph.values.len()];
        let efforts = efforts(graph, |node, output, effort| costs_more_to_make(graph, node, output, effort));
        let mut gathers: Vec<(ValueId, ValueId)> = Vec::new();
        for (node, _) in storable {
            for output in node.wanted_outputs() {
                is_worth_keeping[output.0] = costs_more_to_make(graph, node, output, efforts[output.0]);
            }
            let table = match node.operator_as::<WithGradient>() {
                Some(_) => {
                    gathers.iter().find(|&&(_, rows)| Some(rows) == node.input(0)).map(|&(table, _)| table)
                }
                None => node
                    .input(0)
                    .filter(|table| is_gather(node) && graph.values[table.0].origin == Origin::Input),
            };
            gathers.extend(table.map(|table| (table, node.outputs[0])));
        }
        let is_gathered = |value: ValueId| gathers.iter().any(|&(_, rows)| rows == value);
        let is_read =
            reads(&linear.graph, &linear.results, |value| is_worth_keeping[value.0] || is_gathered(value));
        let table_of = |&value: &ValueId| {
            let rows = gathers
                .iter()
                .filter(|&&(table, rows)| table == value && is_read[rows.0])
                .map(|&(_, rows)| rows);
            Some(Table { value, rows: rows.collect() })
                .filter(|table| !table.rows.is_empty() && !is_read[value.0])
        };
        let tables = inputs.iter().filter_map(table_of).collect();
        Ok(Needs {
            whole: linear.graph,
            gradients: linear.results,
            is_differentiable,
            is_worth_keeping,
            tables,
        })
    }
}

impl Split {
    fn new(routine: &Routine, needs: &Needs, keeps_rows: &[bool]) -> Result<Split> {
        let graph = routine.graph();
        let mut may_keep = needs.is_worth_keeping.clone();
        for (table, _) in needs.tables.iter().zip(keeps_rows).filter(|(_, keeps)| **keeps) {
            table.rows.iter().for_each(|rows| may_keep[rows.0] = true);
        }
        let is_read = reads(&needs.whole, &needs.gradients, |value| may_keep[value.0]);
        let is_kept = |value: &ValueId| may_keep[value.0] && is_read[value.0];
        let further = graph
            .nodes
            .iter()
            .flat_map(Node::wanted_outputs)
            .filter(|value| is_kept(value) && !graph.outputs.contains(value));
        let mut forward = graph.clone();
        forward.outputs.extend(further);

        let saved_inputs = graph.inputs.iter().map(|input| is_read[input.value.0]);
        let is_first = |position: usize| !forward.outputs[..position].contains(&forward.outputs[position]);
        let saved_outputs = forward
            .outputs
            .iter()
            .enumerate()
            .map(|(position, output)| is_kept(output) && is_first(position));
        let saved = saved_inputs
            .chain(saved_outputs)
            .enumerate()
            .filter(|(_, is_saved)| *is_saved)
            .map(|(position, _)| position);
        Ok(Split {
            saved: saved.collect(),
            varies: forward.outputs.iter().map(|output| needs.is_differentiable[output.0]).collect(),
            influences: graph.inputs.iter().map(|input| needs.is_differentiable[input.value.0]).collect(),
            forward: Arc::new(routine.with_graph(forward)?),
            derivatives: Cache::default(),
        })
    }

    /// It takes the routine's inputs, and gives its outputs followed by the values that are kept.
    pub fn forward(&self) -> &Arc<Routine> {
        &self.forward
    }

    /// The tensors that a derivative takes first, as positions among the forward pass's inputs followed by its outputs.
    pub fn saved(&self) -> &[usize] {
        &self.saved
    }

    /// For each output of the forward pass, whether it has a derivative.
    pub fn varies(&self) -> &[bool] {
        &self.varies
    }

    /// For each input, whether its gradient is wanted and some output has a derivative by it.
    pub fn influences(&self) -> &[bool] {
        &self.influences
    }

    /// From the gradients of the forward pass's outputs that are `seeded` to those of the inputs that are `wanted`.
    pub fn backward(&self, seeded: &[bool], wanted: &[bool]) -> Result<Derivative> {
        self.derivative(Mode::Reverse, wanted, seeded)
    }

    /// From the tangents of the inputs that have `moved` to those of the forward pass's outputs.
    pub fn tangent(&self, moved: &[bool]) -> Result<Derivative> {
        self.derivative(Mode::Forward, moved, &self.varies)
    }

    fn derivative(&self, mode: Mode, by: &[bool], of: &[bool]) -> Result<Derivative> {
        self.derivatives.get_or((mode, by.into(), of.into()), |_| {
            let graph = self.forward.graph();
            check_flags(by, graph.inputs.len(), "inputs")?;
            check_flags(of, graph.outputs.len(), "outputs")?;
            let inputs: Vec<ValueId> = graph.inputs.iter().map(|input| input.value).collect();
            let mut of = Vec::from_iter(chosen(&graph.outputs, of));
            let mut targets = Vec::from_iter(chosen(&inputs, by));
            let positions;
            if mode == Mode::Reverse {
                let influences = graph.influencing(of.iter().copied());
                positions =
                    Vec::from_iter((0..inputs.len()).filter(|&at| by[at] && influences[inputs[at].0]));
                targets = positions.iter().map(|&at| inputs[at]).collect();
            } else {
                positions = Vec::from_iter((0..self.varies.len()).filter(|&at| self.varies[at]));
                of = positions.iter().map(|&at| graph.outputs[at]).collect();
            }
            let linear = Linear::new(graph, mode, &of, &targets)?;
            let forward_values = [&inputs[..], &graph.outputs].concat();
            let taken = Vec::from_iter(
                self.saved.iter().map(|&position| forward_values[position]).chain(linear.arguments),
            );
            let routine = self.forward.with_graph(extract(&linear.graph, &taken, &linear.results)?)?;
            Ok(Derivative { routine: Arc::new(routine), positions })
        })
    }
}

/// A graph followed by a derivative of it. The graph's own values keep their positions.
struct Linear {
    graph: Graph,
    /// The seeds, or the tangents of the inputs.
    arguments: Vec<ValueId>,
    results: Vec<ValueId>,
}

impl Linear {
    fn new(forward: &Graph, mode: Mode, of: &[ValueId], by: &[ValueId]) -> Result<Linear> {
        let mut graph = forward.clone();
        if of.is_empty() || by.is_empty() {
            return Ok(Linear { graph, arguments: Vec::new(), results: Vec::new() });
        }
        // Each gets a seed of its own, even if it is an input, or stands twice.
        graph.outputs = of.iter().map(|&output| graph.add_copy(output)).collect::<Result<_>>()?;
        let names: Vec<&str> = by.iter().map(|&input| forward.name(input)).collect();
        let graph = if mode == Mode::Reverse { graph.grad(&names)? } else { graph.tangent(&[], &names)? };
        let arguments = graph.inputs[forward.inputs.len()..].iter().map(|input| input.value).collect();
        Ok(Linear { arguments, results: graph.outputs[of.len()..].to_vec(), graph })
    }
}

pub(super) fn check_flags(flags: &[bool], count: usize, what: &str) -> Result<()> {
    ensure!(flags.len() == count, Input, "{} flags are given, but the graph has {count} {what}", flags.len());
    Ok(())
}

fn chosen<'v>(values: &'v [ValueId], flags: &'v [bool]) -> impl Iterator<Item = ValueId> + 'v {
    values.iter().zip(flags).filter(|(_, is_chosen)| **is_chosen).map(|(value, _)| *value)
}

/// Whether a caller can tell the shapes of its outputs from the sizes alone.
fn has_plain_shapes(graph: &Graph, node: &Node) -> bool {
    let is_plain = |dim: &Dim| dim.size().is_some() || (dim.name().is_some() && dim.is_within(&graph.sizes));
    node.wanted_outputs().all(|output| graph.ty(output).shape.iter().all(is_plain))
}

fn is_gather(node: &Node) -> bool {
    node.operator_as::<Gather>().is_some() || node.operator_as::<OnnxGather>().is_some()
}

/// Whether making one of the node's outputs again would cost more than keeping it.
fn costs_more_to_make(graph: &Graph, node: &Node, output: ValueId, effort: f64) -> bool {
    let only_copies = is_gather(node)
        || node.operator.streams(&graph.site(node)) == Streams::View
        || node.operator_as::<Reshape>().is_some()
        || node.operator_as::<WithGradient>().is_some()
        || matches!(node.operator_as(), Some(Elementwise(Function::Identity | Function::Cast(_))));
    if only_copies || node.inputs.is_empty() {
        return false;
    }
    let scatters = node.checks.reads_data && node.operator_as::<Elementwise>().is_none();
    // An output is the caller's to overwrite, so it is saved only where that spares a scatter.
    scatters
        || (graph.ty(output).dtype.is_float() && effort > WORTH_STORING && !graph.outputs.contains(&output))
}

impl std::fmt::Debug for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Split")
            .field("forward", &self.forward)
            .field("saved", &self.saved)
            .finish_non_exhaustive()
    }
}
