//! Reverse-mode differentiation, from graph to graph. The sweep knows no op by name: it asks each node for
//! its grad ops, and wires them as their mappers say.

use indexmap::IndexSet;

use crate::error::{Result, ensure, fault};
use crate::ir::Operand::{Input, Output, OutputGrad};
use crate::ir::{Fragment, Graph, MappedOp, Node, NodeRef, Op, Operand, Splice, ValueId, check_assertion};
use crate::ops::Ties;
use crate::opset::{OpDefinition, resolve};
use crate::tensor::{Scalar, Tensor};

impl Graph {
    /// The gradient graph, with respect to the values named in `wrt`, or if it is empty to every float input.
    ///
    /// It keeps this graph's inputs and outputs. It adds an input `Y.grad` for each float output `Y`
    /// (`Y.seed` if `Y` is in `wrt`), and an output `X.grad` for each `X` in `wrt`. If the only float
    /// output is a scalar, its seed is 1 by default.
    pub fn grad(&self, wrt: &[&str]) -> Result<Graph> {
        let targets = self.targets(wrt)?;
        let mut varies = vec![false; self.values.len()];
        targets.iter().for_each(|target| varies[target.0] = true);
        for node in &self.nodes {
            if node.present_inputs().any(|input| varies[input.0]) {
                node.outputs.iter().for_each(|&output| varies[output.0] |= self.ty(output).dtype.is_float());
            }
        }

        let mut sweep = Sweep { graph: self.clone(), terms: vec![Vec::new(); self.values.len()], varies };
        sweep.graph.assert_guessed_ranks();
        sweep.add_seeds(&targets)?;
        for node in self.nodes.iter().rev() {
            sweep.pull_back(self, node).map_err(|error| error.in_node(&node.name))?;
        }
        for target in targets {
            let gradient = sweep.total_or_zeros(target)?;
            let name = format!("{}.grad", self.name(target));
            let named = sweep.graph.add_node(&name, &Op::new("Identity"), vec![Some(gradient)], &[&name])?;
            sweep.graph.add_output(named[0]);
        }
        Ok(sweep.graph)
    }

    /// The same graph with this tie rule in every node that has the attribute `ties`.
    pub fn with_ties(&self, ties: Ties) -> Result<Graph> {
        let mut graph = self.clone();
        for node in &mut graph.nodes {
            if OpDefinition::find(node.op.name())
                .is_ok_and(|definition| definition.attributes.contains_key("ties"))
            {
                node.op = node.op.clone().with("ties", ties.name());
                node.operator = resolve(
                    &node.op,
                    &Vec::from_iter(node.inputs.iter().map(Option::is_some)),
                    &node.wanted,
                )?;
            }
        }
        Ok(graph)
    }

    fn targets(&self, wrt: &[&str]) -> Result<IndexSet<ValueId>> {
        let is_float = |value: &ValueId| self.ty(*value).dtype.is_float();
        let find = |name: &&str| {
            let value = self.find(name)?;
            ensure!(
                is_float(&value),
                NotDifferentiable,
                "`{name}` is {}, and only floats have gradients",
                self.ty(value)
            );
            Ok(value)
        };
        let targets: IndexSet<ValueId> = match wrt {
            [] => self.inputs.iter().map(|input| input.value).filter(is_float).collect(),
            _ => wrt.iter().map(find).collect::<Result<_>>()?,
        };
        if targets.is_empty() {
            return Err(fault!(NotDifferentiable, "the graph has no float input")
                .with_help("name a float constant instead"));
        }
        Ok(targets)
    }
}

impl NodeRef<'_> {
    /// The node's grad ops, with their mappers, for a gradient through each of its float outputs. The
    /// operands of the mappers are the forward tensors that must stay alive.
    pub fn grad_ops(&self) -> Result<Vec<MappedOp>> {
        let graph = self.graph;
        let node = self.node;
        let seeded = node
            .outputs
            .iter()
            .zip(&node.wanted)
            .map(|(&output, &wanted)| wanted && graph.ty(output).dtype.is_float());
        grad_ops(graph, node, &seeded.collect::<Vec<_>>()).map_err(|error| error.in_node(&node.name))
    }
}

fn grad_ops(graph: &Graph, node: &Node, seeded: &[bool]) -> Result<Vec<MappedOp>> {
    let mut site = graph.site(node);
    let fragment = Fragment::default();
    site.seeded = seeded;
    if seeded.contains(&true) && site.inputs.iter().flatten().any(|input| input.ty.dtype.is_float()) {
        node.operator.gradient(&site, &fragment)?;
    }
    Ok(fragment.finish())
}

struct Sweep {
    graph: Graph,
    /// For each forward value, whether it is a float that depends on a target.
    varies: Vec<bool>,
    /// For each forward value, the terms of its gradient so far.
    terms: Vec<Vec<ValueId>>,
}

impl Sweep {
    fn add_seeds(&mut self, targets: &IndexSet<ValueId>) -> Result<()> {
        let graph = &mut self.graph;
        let outputs: IndexSet<ValueId> =
            graph.outputs.iter().copied().filter(|&output| graph.ty(output).dtype.is_float()).collect();
        for &output in &outputs {
            let ty = graph.ty(output).clone();
            let name =
                format!("{}.{}", graph.name(output), if targets.contains(&output) { "seed" } else { "grad" });
            let default = (outputs.len() == 1 && ty.shape.is_empty())
                .then(|| Tensor::from_scalar(ty.dtype, Scalar::Int(1)));
            let computed = ty.shape.iter().any(|dim| {
                dim.size().is_none() && dim.name().is_none_or(|name| !graph.sizes.contains_key(name))
            });
            let seed = graph.add_input(&name, ty, default).map_err(|error| {
                error.with_help(
                    "the gradient graph needs this name for a seed, so rename the graph's own value",
                )
            })?;
            if computed {
                // Or a seed of another shape might broadcast unnoticed.
                graph.assert_type(output, graph.ty(seed).clone())?;
            }
            self.terms[output.0].push(seed);
        }
        Ok(())
    }

    fn pull_back(&mut self, forward: &Graph, node: &Node) -> Result<()> {
        let needed: Vec<bool> =
            node.inputs.iter().map(|input| input.is_some_and(|input| self.varies[input.0])).collect();
        if !needed.contains(&true) {
            return Ok(());
        }
        let seeded: Vec<bool> = node.outputs.iter().map(|output| !self.terms[output.0].is_empty()).collect();
        let ops = grad_ops(forward, node, &seeded)?;
        let mut wiring = Wiring {
            sweep: self,
            inputs: &node.inputs,
            outputs: &node.outputs,
            stem: format!("{}/grad", node.name),
        };
        for (position, gradient) in wiring.splice(&ops, &|position| needed.get(position) == Some(&true))? {
            let Some(input) = node.input(position) else { continue };
            check_assertion(
                &format!("the gradient of input {position}"),
                self.graph.ty(gradient),
                self.graph.ty(input),
            )?;
            self.terms[input.0].push(gradient);
        }
        Ok(())
    }

    /// The sum of a value's terms, which then stands in for them.
    fn total_or_zeros(&mut self, value: ValueId) -> Result<ValueId> {
        const MOST_TERMS: usize = 16;
        let terms: Vec<Option<ValueId>> = match self.terms[value.0][..] {
            [total] => return Ok(total),
            ref terms => terms.iter().copied().map(Some).collect(),
        };
        let f = Fragment::default();
        let operands = Vec::from_iter((0..terms.len()).map(Input));
        let add = |total: Option<Operand>, terms: &[Operand]| {
            Some(f.add("Sum", total.into_iter().chain(terms.iter().copied())))
        };
        let total = operands.chunks(MOST_TERMS).fold(None, add);
        f.result(0, total.unwrap_or_else(|| f.zeros_like(Output(0), self.graph.ty(value).dtype)));
        let stem = format!("{}/total", self.graph.name(value));
        let total = Wiring { sweep: self, inputs: &terms, outputs: &[value], stem }
            .splice(&f.finish(), &|_| true)?[0]
            .1;
        self.terms[value.0] = vec![total];
        Ok(total)
    }
}

/// The forward values around one fragment.
struct Wiring<'a> {
    sweep: &'a mut Sweep,
    inputs: &'a [Option<ValueId>],
    outputs: &'a [ValueId],
    stem: String,
}

impl Splice for Wiring<'_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        match operand {
            Input(position) => Ok(self.inputs.get(position).copied().flatten()),
            Output(position) | OutputGrad(position) if position < self.outputs.len() => {
                let output = self.outputs[position];
                if operand == OutputGrad(position) {
                    return self.sweep.total_or_zeros(output).map(Some);
                }
                self.sweep.graph.want(output);
                Ok(Some(output))
            }
            _ => Err(fault!(Graph, "a mapper takes {operand:?}, which the node does not have")),
        }
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        let graph = &mut self.sweep.graph;
        let (node, facts) = graph.set_up(&graph.fresh_name(&self.stem), op, None, inputs, wanted)?;
        graph.push_named_after(&self.stem, node, facts)
    }
}
