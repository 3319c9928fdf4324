//! The reverse sweep: from the last node to the first, it adds each node's grad ops to the graph.

use std::collections::HashMap;

use crate::error::{Result, fault};
use crate::ir::Operand::{Absent, Input, Output, OutputGrad};
use crate::ir::{
    Dim, Fact, Fragment, Graph, MappedOp, Node, Op, Operand, Origin, Splice, ValueId, check_assertion,
};
use crate::limits;
use crate::ops::generate::{Shape, Size};
use crate::opset::BuiltIn;
use crate::tensor::{Scalar, Tensor};

/// The most terms of one sum, which bounds the size of a fused expression.
const MOST_TERMS: usize = 16;

pub(super) struct Sweep<'g> {
    graph: &'g mut Graph,
    /// How many nodes there were before the sweep.
    forward_nodes: usize,
    /// For each forward value, whether it is a float that depends on a target.
    varies: Vec<bool>,
    /// For each forward value, the terms of its gradient so far.
    terms: Vec<Vec<ValueId>>,
    /// The values whose shapes are read in place of any other's of the same shape.
    shape_sources: HashMap<Vec<Dim>, ValueId>,
    /// How many derived gradients this sweep lies inside.
    depth: usize,
}

impl<'g> Sweep<'g> {
    pub fn new(graph: &'g mut Graph, targets: impl IntoIterator<Item = ValueId>) -> Sweep<'g> {
        let varies = graph.varying(targets);
        let terms = vec![Vec::new(); graph.values.len()];
        Sweep {
            forward_nodes: graph.nodes.len(),
            graph,
            varies,
            terms,
            shape_sources: HashMap::new(),
            depth: 0,
        }
    }

    /// Reads shapes from the values of `earlier`, which this graph extends, so that no later value is
    /// computed for its shape alone.
    pub fn take_shapes_from(&mut self, earlier: &Graph) {
        let inputs = self.graph.inputs.iter().map(|input| input.value);
        let computed = earlier.nodes.iter().flat_map(Node::wanted_outputs);
        for value in inputs.chain(earlier.constants().map(|(value, _)| value)).chain(computed) {
            self.shape_sources.entry(self.graph.ty(value).shape.clone()).or_insert(value);
        }
    }

    /// `seeds` are values, each with a gradient that flows into it.
    pub fn run(&mut self, seeds: &[(ValueId, ValueId)]) -> Result<()> {
        for &(value, seed) in seeds {
            self.terms[value.0].push(seed);
        }
        (0..self.forward_nodes).rev().try_for_each(|position| self.pull_back(position))
    }

    /// The sum of a value's terms, which then stands in for them.
    pub fn total_or_zeros(&mut self, value: ValueId) -> Result<ValueId> {
        let total = match std::mem::take(&mut self.terms[value.0])[..] {
            [] => self.zeros_like(value)?,
            [total] => total,
            ref terms => self.sum(value, terms)?,
        };
        self.terms[value.0] = vec![total];
        Ok(total)
    }

    pub fn zeros_like(&mut self, value: ValueId) -> Result<ValueId> {
        let stem = format!("{}/total", self.graph.name(value));
        let zero = Tensor::from_scalar(self.graph.ty(value).dtype, Scalar::Int(0));
        let zero = self.add_one(&stem, BuiltIn::Constant.with("value", zero), [])?;
        self.graph.want(value);
        let shape = self.add_one(&stem, BuiltIn::Shape.into(), [value])?;
        self.add_one(&stem, BuiltIn::Expand.into(), [zero, shape])
    }

    fn sum(&mut self, value: ValueId, terms: &[ValueId]) -> Result<ValueId> {
        let stem = format!("{}/total", self.graph.name(value));
        let (first, later) = terms.split_at(terms.len().min(MOST_TERMS));
        let mut total = self.add_one(&stem, BuiltIn::Sum.into(), first.iter().copied())?;
        for chunk in later.chunks(MOST_TERMS) {
            total = self.add_one(&stem, BuiltIn::Sum.into(), [total].iter().chain(chunk).copied())?;
        }
        Ok(total)
    }

    fn pull_back(&mut self, position: usize) -> Result<()> {
        let node = &self.graph.nodes[position];
        let needed: Vec<bool> =
            node.inputs.iter().map(|input| input.is_some_and(|input| self.varies[input.0])).collect();
        let seeded: Vec<bool> = node.outputs.iter().map(|output| !self.terms[output.0].is_empty()).collect();
        let name = node.name.clone();
        let ops = grad_ops(self.graph, node, &seeded, &needed, self.depth);
        ops.and_then(|ops| self.wire(position, &ops, &needed)).map_err(|error| error.in_node(&name))
    }

    fn wire(&mut self, node: usize, ops: &[MappedOp], needed: &[bool]) -> Result<()> {
        if ops.is_empty() {
            return Ok(());
        }
        let stem = format!("{}/grad", self.graph.nodes[node].name);
        let gradients = Wiring { sweep: self, node, stem }
            .splice(ops, &|position| needed.get(position) == Some(&true))?;
        for (position, gradient) in gradients {
            let Some(input) = self.graph.nodes[node].input(position) else { continue };
            let what = format_args!("the gradient of input {position}");
            check_assertion(what, self.graph.ty(gradient), self.graph.ty(input))?;
            self.terms[input.0].push(gradient);
        }
        Ok(())
    }

    fn add_one(&mut self, stem: &str, op: Op, inputs: impl IntoIterator<Item = ValueId>) -> Result<ValueId> {
        Ok(self.add(stem, &op, inputs.into_iter().map(Some).collect(), vec![true])?[0])
    }

    fn add(
        &mut self,
        stem: &str,
        op: &Op,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<Vec<ValueId>> {
        let (mut node, facts) = self.graph.set_up(self.graph.fresh_name(stem), op, None, inputs, wanted)?;
        if node.operator_as::<Shape>().is_some() || node.operator_as::<Size>().is_some() {
            let source = node.input(0).and_then(|input| self.shape_sources.get(&self.graph.ty(input).shape));
            node.inputs[0] = source.copied().or(node.inputs[0]);
        }
        self.graph.push_named_after(stem, node, facts)
    }
}

/// The forward values around one node's grad ops.
struct Wiring<'a, 'g> {
    sweep: &'a mut Sweep<'g>,
    node: usize,
    stem: String,
}

impl Splice for Wiring<'_, '_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        let node = &self.sweep.graph.nodes[self.node];
        match operand {
            Input(position) => Ok(node.input(position)),
            Output(position) if position < node.outputs.len() => {
                let output = node.outputs[position];
                self.sweep.graph.want(output);
                Ok(Some(output))
            }
            OutputGrad(position) if position < node.outputs.len() => {
                let output = node.outputs[position];
                self.sweep.total_or_zeros(output).map(Some)
            }
            _ => Err(fault!(Graph, "a mapper takes {operand:?}, which the node does not have")),
        }
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        self.sweep.add(&self.stem, op, inputs, wanted)
    }
}

/// The ops that take the gradients of the `seeded` outputs to those of the `needed` inputs.
pub(super) fn grad_ops(
    graph: &Graph,
    node: &Node,
    seeded: &[bool],
    needed: &[bool],
    depth: usize,
) -> Result<Vec<MappedOp>> {
    if !seeded.contains(&true) || !needed.contains(&true) {
        return Ok(Vec::new());
    }
    let mut site = graph.site(node);
    site.seeded = seeded;
    let fragment = Fragment::default();
    if node.operator.derives_gradient() {
        limits::check_expansion_depth(node.op.name(), depth)?;
        if node.checks.awaits_condition {
            return super::branches::grad_ops(graph, node, seeded, needed, depth);
        }
        node.operator.expand(&site, &fragment)?;
        return Derivation::new(graph, node)?.grad_ops(&fragment.finish(), seeded, needed, depth);
    }
    node.operator.gradient(&site, &fragment)?;
    Ok(fragment.finish())
}

/// One node's expansion as a graph of its own, in which a sweep finds the node's grad ops.
pub(super) struct Derivation<'a> {
    node: &'a Node,
    graph: Graph,
    inputs: Vec<Option<ValueId>>,
    /// What the values of that graph are to a mapper.
    operands: HashMap<ValueId, Operand>,
}

impl<'a> Derivation<'a> {
    pub fn new(outer: &Graph, node: &'a Node) -> Result<Derivation<'a>> {
        let graph = Graph { sizes: outer.sizes.clone(), ..Graph::default() };
        let mut derivation = Derivation { node, graph, inputs: Vec::new(), operands: HashMap::new() };
        for (position, input) in node.inputs.iter().enumerate() {
            let copy = input
                .map(|input| derivation.define(outer.fact(input).clone(), Input(position)))
                .transpose()?;
            derivation.inputs.push(copy);
        }
        Ok(derivation)
    }

    pub fn grad_ops(
        mut self,
        expansion: &[MappedOp],
        seeded: &[bool],
        needed: &[bool],
        depth: usize,
    ) -> Result<Vec<MappedOp>> {
        let mut seeds = Vec::new();
        for (position, result) in self.splice(expansion, &|output| seeded.get(output) == Some(&true))? {
            self.operands.insert(result, Output(position));
            seeds.push((result, self.define(self.graph.ty(result).clone().into(), OutputGrad(position))?));
        }
        let is_needed = |(position, input): (usize, &Option<ValueId>)| {
            Some((position, input.filter(|_| needed[position])?))
        };
        let targets: Vec<(usize, ValueId)> = self.inputs.iter().enumerate().filter_map(is_needed).collect();
        let mut sweep = Sweep::new(&mut self.graph, targets.iter().map(|&(_, input)| input));
        sweep.depth = depth + 1;
        sweep.run(&seeds)?;
        let mut gradients = Vec::new();
        for (position, input) in targets {
            if !sweep.terms[input.0].is_empty() {
                gradients.push((position, sweep.total_or_zeros(input)?));
            }
        }
        Ok(self.into_fragment(&gradients))
    }

    /// The nodes that the gradients need, back to the values that a mapper can take.
    fn into_fragment(mut self, gradients: &[(usize, ValueId)]) -> Vec<MappedOp> {
        let mut missing = vec![false; self.graph.values.len()];
        let require =
            |missing: &mut [bool], value: ValueId| missing[value.0] = !self.operands.contains_key(&value);
        gradients.iter().for_each(|&(_, gradient)| require(&mut missing, gradient));
        let mut nodes = Vec::new();
        for node in self.graph.nodes.iter().rev() {
            if node.outputs.iter().any(|output| missing[output.0]) {
                node.present_inputs().for_each(|input| require(&mut missing, input));
                nodes.push(node);
            }
        }
        let fragment = Fragment::default();
        for node in nodes.into_iter().rev() {
            let inputs = node.inputs.iter().map(|input| input.map_or(Absent, |input| self.operands[&input]));
            let added = fragment.add_with_outputs(node.op.clone(), inputs, node.outputs.len());
            for (&output, local) in node.outputs.iter().zip(added) {
                self.operands.entry(output).or_insert(local);
            }
        }
        for (position, gradient) in gradients {
            fragment.result(*position, self.operands[gradient]);
        }
        fragment.finish()
    }

    fn define(&mut self, fact: Fact, operand: Operand) -> Result<ValueId> {
        let value = self.graph.define(self.graph.fresh_name("operand"), fact, Origin::Input)?;
        self.operands.insert(value, operand);
        Ok(value)
    }
}

impl Splice for Derivation<'_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        Ok(self.inputs.get(operand.as_input()?).copied().flatten())
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        let (node, facts) = self.graph.set_up(self.node.name.clone(), op, None, inputs, wanted)?;
        self.graph.push_named_after(&self.node.name, node, facts)
    }
}
