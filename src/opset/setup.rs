//! Setup: checks an op against its definition and its inputs, and adds it to a graph.

use std::sync::Arc;

use super::{Assembler, registry};
use crate::error::{Result, ensure};
use crate::ir::{Dim, Fact, Graph, Node, Op, Operator, Origin, Site, ValueId};

/// The checks that need no types. They give the op's rules.
pub(crate) fn resolve(op: &Op, inputs: &[bool], outputs: &[bool]) -> Result<Arc<dyn Operator>> {
    if let Some(operator) = &op.internal {
        return Ok(operator.clone());
    }
    let entry = registry::find(op.name()).map_err(|error| error.under("op"))?;
    let arity = entry.definition.check_arity(inputs, outputs);
    let operator = entry.construct(op);
    crate::error::Error::gather(arity.err().into_iter().chain(operator.as_ref().err().cloned()).collect())?;
    operator
}

impl Graph {
    /// The same graph with sizes for some of its inputs' named dimensions, checked again.
    pub fn with_sizes(&self, sizes: &[(&str, usize)]) -> Result<Graph> {
        let sizes = self.sizes.clone().into_iter().chain(self.named_sizes(sizes)?).collect();
        let graph = Graph { description: self.description.clone(), sizes, ..Graph::default() };
        let mut assembler = Assembler::extending(graph);
        for input in &self.inputs {
            let name = self.name(input.value);
            let ty = self.ty(input.value).bound(&assembler.graph.sizes);
            let added = assembler.graph.add_input(name, ty, input.default.clone());
            assembler.defined(name, added);
        }
        for (value, tensor) in self.constants() {
            assembler.graph.add_constant(self.name(value), tensor.clone())?;
        }
        assembler.add_nodes(&self.nodes().map(|node| node.named()).collect::<Vec<_>>());
        self.outputs().for_each(|(name, _)| assembler.add_output(name, |error| error));
        for (value, asserted) in &self.assertions {
            assembler.assert_type(self.name(*value), asserted.bound(&assembler.graph.sizes), |error| error);
        }
        assembler.finish()
    }

    /// Adds a node. An empty name skips an output.
    pub(crate) fn add_node(
        &mut self,
        name: &str,
        op: &Op,
        inputs: Vec<Option<ValueId>>,
        outputs: &[impl AsRef<str>],
    ) -> Result<Vec<ValueId>> {
        let wanted = outputs.iter().map(|output| !output.as_ref().is_empty()).collect();
        let (node, facts) = self.set_up(name, op, None, inputs, wanted)?;
        for (position, output) in outputs.iter().enumerate().filter(|(position, _)| node.wanted[*position]) {
            self.check_free(output.as_ref())
                .map_err(|error| error.in_node(name).under(position).under("outputs"))?;
        }
        self.push(node, facts, |_, position| outputs[position].as_ref().into())
    }

    /// Adds a node whose outputs are named after `stem`.
    pub(crate) fn push_named_after(
        &mut self,
        stem: &str,
        node: Node,
        facts: Vec<Fact>,
    ) -> Result<Vec<ValueId>> {
        self.push(node, facts, |graph, _| graph.fresh_name(stem))
    }

    /// A node that is not yet in the graph, and what inference says of its outputs.
    pub(crate) fn set_up(
        &self,
        name: &str,
        op: &Op,
        resolved: Option<Arc<dyn Operator>>,
        inputs: Vec<Option<ValueId>>,
        mut wanted: Vec<bool>,
    ) -> Result<(Node, Vec<Fact>)> {
        let site = Site::new(op, self.facts(&inputs), &wanted, &self.sizes);
        let infer = || {
            let present: Vec<bool> = inputs.iter().map(Option::is_some).collect();
            let operator = resolved.map_or_else(|| resolve(op, &present, &wanted), Ok)?;
            if op.internal.is_none() {
                registry::find(op.name())?.definition.check_dtypes(&site.inputs)?;
            }
            let facts = operator.infer(&site)?;
            let given = facts.len();
            let named = wanted.len();
            let surplus = wanted.iter().skip(given).any(|&wanted| wanted);
            ensure!(!surplus, Arity, "{} gives {given} outputs here, but the node names {named}", op.name());
            facts.iter().try_for_each(|fact| fact.ty.check_limits())?;
            Ok((operator, facts))
        };
        let (operator, facts) = infer().map_err(|error| error.in_node(name))?;
        let may_fail = site.is_deferred();
        let guesses_rank = site.guesses_rank.get();
        wanted.resize(facts.len().max(wanted.len()), false);
        Ok((
            Node {
                name: name.into(),
                op: op.clone(),
                operator,
                inputs,
                outputs: Vec::new(),
                wanted,
                may_fail,
                guesses_rank,
            },
            facts,
        ))
    }

    fn push(
        &mut self,
        mut node: Node,
        facts: Vec<Fact>,
        name_output: impl Fn(&Graph, usize) -> Arc<str>,
    ) -> Result<Vec<ValueId>> {
        let origin = Origin::Node(self.nodes.len());
        let defined = self.values.len();
        node.wanted.truncate(facts.len());
        for (position, mut fact) in facts.into_iter().enumerate() {
            let name = match node.wanted[position] {
                true => name_output(self, position),
                false => self.fresh_name(&format!("{} (output {position})", node.name)),
            };
            for (axis, dim) in fact.ty.shape.iter_mut().enumerate().filter(|(_, dim)| dim.is_unknown()) {
                let mut fresh = format!("{name}#{axis}");
                while self.sizes.contains_key(&fresh) {
                    fresh.push('\'');
                }
                *dim = Dim::from(fresh.as_str());
            }
            match self.define(name, fact, origin) {
                Ok(value) => node.outputs.push(value),
                Err(error) => {
                    self.values.drain(defined..).for_each(|value| _ = self.names.remove(&value.name));
                    return Err(error.in_node(&node.name));
                }
            }
        }
        self.nodes.push(node);
        Ok(self.nodes[self.nodes.len() - 1].outputs.clone())
    }
}
