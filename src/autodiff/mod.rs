//! Differentiation, from graph to graph. It knows no op by name: it asks each node for its grad ops, and
//! wires them as their mappers say. Forward mode is the transpose of that, so it has no rules of its own.

mod branches;
mod forward;
mod sparse;
mod sweep;

use indexmap::IndexSet;

use self::sweep::Sweep;
use crate::error::{Result, ensure, fault};
use crate::ir::{Graph, MappedOp, NodeRef, ValueId};
use crate::ops::Ties;
use crate::opset::{BuiltIn, resolve};
use crate::tensor::{Scalar, Tensor};

/// The values that a gradient is taken with respect to. A list of names converts into one.
#[derive(Clone, Copy, Debug)]
pub struct Wrt<'a> {
    values: &'a [&'a str],
    outputs: &'a [&'a str],
    sparse: &'a [&'a str],
}

impl<'a> Wrt<'a> {
    /// The values of these names, or if there are none every float input.
    pub fn new(values: &'a [&'a str]) -> Wrt<'a> {
        Wrt { values, outputs: &[], sparse: &[] }
    }

    /// Tables among the values whose gradients stay sparse. In place of `X.grad`, each gets the outputs `X.grad.rows`,
    /// the distinct rows that were gathered from it in rising order, and `X.grad.values`, which are those rows of the
    /// dense gradient. They have its bits, unless a pass moves a matrix product. The graph may only gather whole rows of such a table, along axis 0.
    pub fn sparse(self, sparse: &'a [&'a str]) -> Wrt<'a> {
        Wrt { sparse, ..self }
    }

    /// Takes the gradient of these outputs alone, and not of every float output.
    pub fn of(self, outputs: &'a [&'a str]) -> Wrt<'a> {
        Wrt { outputs, ..self }
    }
}

impl<'a> From<&'a [&'a str]> for Wrt<'a> {
    fn from(values: &'a [&'a str]) -> Wrt<'a> {
        Wrt::new(values)
    }
}

impl<'a, const N: usize> From<&'a [&'a str; N]> for Wrt<'a> {
    fn from(values: &'a [&'a str; N]) -> Wrt<'a> {
        Wrt::new(values)
    }
}

impl<'a> From<&'a Vec<&'a str>> for Wrt<'a> {
    fn from(values: &'a Vec<&'a str>) -> Wrt<'a> {
        Wrt::new(values)
    }
}

impl Graph {
    /// The gradient graph, with respect to the values named in `wrt`, or if it is empty to every float input.
    ///
    /// It keeps this graph's inputs and outputs. It adds an input `Y.grad` for each float output `Y`
    /// (`Y.seed` if `Y` is in `wrt`), and an output `X.grad` for each `X` in `wrt`. If the only float
    /// output is a scalar, its seed is 1 by default.
    ///
    /// The result can be differentiated again, to any order. A name that is taken gets the lowest free
    /// number from 2, as in `X.grad2`.
    pub fn grad<'a>(&self, wrt: impl Into<Wrt<'a>>) -> Result<Graph> {
        let Wrt { values, outputs: of, sparse } = wrt.into();
        let sparse: IndexSet<ValueId> =
            sparse.iter().map(|name| self.find_float(name)).collect::<Result<_>>()?;
        let mut targets = self.targets(values)?;
        targets.extend(&sparse);
        let outputs = self.differentiated_outputs(of)?;
        let mut graph = self.clone();
        graph.assert_guessed_ranks();
        let mut seeds = Vec::new();
        for &output in &outputs {
            let ty = self.ty(output);
            let is_loss = outputs.len() == 1 && ty.shape.is_empty();
            let default = is_loss.then(|| Tensor::from_scalar(ty.dtype, Scalar::Int(1)));
            let suffix = if targets.contains(&output) { "seed" } else { "grad" };
            seeds.push((output, graph.add_input_like(output, suffix, default)?));
        }
        let mut sweep = Sweep::new(&mut graph, targets.iter().copied());
        sweep.run(&seeds)?;
        let gradients = targets.iter().map(|&target| sweep.total_or_zeros(target));
        let gradients: Vec<ValueId> = gradients.collect::<Result<_>>()?;
        for (&target, gradient) in targets.iter().zip(gradients) {
            if !sparse.contains(&target) {
                graph.add_output_named_after(target, "grad", gradient)?;
                continue;
            }
            let name = self.name(target);
            let parts =
                graph.add_sparse(gradient, name).map_err(|error| error.context(format_args!("`{name}`")))?;
            graph.add_output_named_after(target, "grad.rows", parts.rows)?;
            graph.add_output_named_after(target, "grad.values", parts.sums)?;
        }
        Ok(graph)
    }

    /// The same graph with this tie rule in every node that has the attribute `ties`.
    pub fn with_ties(&self, ties: Ties) -> Result<Graph> {
        let mut graph = self.clone();
        for node in &mut graph.nodes {
            if node.op.class.as_ref().is_some_and(|class| class.has_attribute("ties")) {
                let present: Vec<bool> = node.inputs.iter().map(Option::is_some).collect();
                let checked = node.checked_mut();
                checked.op = checked.op.clone().with("ties", ties.name());
                checked.operator = resolve(&checked.op, &present, &checked.wanted)?;
            }
        }
        Ok(graph)
    }

    fn targets(&self, wrt: &[&str]) -> Result<IndexSet<ValueId>> {
        if !wrt.is_empty() {
            return wrt.iter().map(|name| self.find_float(name)).collect();
        }
        let targets = self.floats_among(self.inputs.iter().map(|input| input.value));
        if targets.is_empty() {
            let error = fault!(NotDifferentiable, "the graph has no float input");
            return Err(error.with_help("name a float constant instead"));
        }
        Ok(targets)
    }

    fn differentiated_outputs(&self, of: &[&str]) -> Result<IndexSet<ValueId>> {
        if of.is_empty() {
            return Ok(self.floats_among(self.outputs.iter().copied()));
        }
        let outputs: IndexSet<&str> = self.outputs().map(|(name, _)| name).collect();
        let find = |name: &&str| match outputs.contains(name) {
            true => self.find_float(name),
            false => {
                Err(fault!(Graph, "no output is called `{name}`").suggest(name, outputs.iter().copied()))
            }
        };
        of.iter().map(find).collect()
    }

    fn floats_among(&self, values: impl Iterator<Item = ValueId>) -> IndexSet<ValueId> {
        values.filter(|&value| self.ty(value).dtype.is_float()).collect()
    }

    fn find_float(&self, name: &str) -> Result<ValueId> {
        let value = self.find(name)?;
        let ty = self.ty(value);
        ensure!(ty.dtype.is_float(), NotDifferentiable, "`{name}` is {ty}, and only floats have gradients");
        Ok(value)
    }

    /// `NAME.suffix`, with the lowest free number from 2 if that is taken.
    fn name_after(&self, value: ValueId, suffix: &str) -> String {
        let stem = format!("{}.{suffix}", self.name(value));
        let mut name = stem.clone();
        let mut number = 2;
        while self.names.contains_key(name.as_str()) {
            name = format!("{stem}{number}");
            number += 1;
        }
        name
    }

    /// Adds an input with the type of `model`.
    fn add_input_like(
        &mut self,
        model: ValueId,
        suffix: &str,
        default: Option<Tensor<'static>>,
    ) -> Result<ValueId> {
        let ty = self.ty(model).clone();
        let is_computed = !ty.shape.iter().all(|dim| dim.is_within(&self.sizes));
        let input = self.add_input(&self.name_after(model, suffix), ty, default)?;
        if is_computed {
            // Or an input of another shape might broadcast unnoticed.
            self.assert_type(model, self.ty(input).clone())?;
        }
        Ok(input)
    }

    fn add_output_named_after(&mut self, model: ValueId, suffix: &str, value: ValueId) -> Result<()> {
        let name = self.name_after(model, suffix);
        let named = self.add_node(&name, &BuiltIn::Identity.into(), vec![Some(value)], &[&name])?;
        self.add_output(named[0]);
        Ok(())
    }
}

impl NodeRef<'_> {
    /// The node's grad ops, with their mappers, for a gradient through each of its float outputs. The
    /// operands of the mappers are the forward tensors that must stay alive.
    pub fn grad_ops(&self) -> Result<Vec<MappedOp>> {
        let NodeRef { graph, node } = *self;
        let is_float = |value: ValueId| graph.ty(value).dtype.is_float();
        let outputs = node.outputs.iter().zip(&node.wanted);
        let seeded: Vec<bool> = outputs.map(|(&output, &wanted)| wanted && is_float(output)).collect();
        let needed: Vec<bool> = node.inputs.iter().map(|input| input.is_some_and(is_float)).collect();
        sweep::grad_ops(graph, node, &seeded, &needed, 0).map_err(|error| error.in_node(&node.name))
    }
}
