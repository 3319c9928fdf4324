//! Setup: checks an op against its definition and its inputs, and adds it to a graph.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Assembler, BuiltIn, registry};
use crate::error::{Result, ensure};
use crate::ir::{
    CheckedOp, Checks, Fact, Graph, NamedNode, Node, Op, OpClass, Operator, Origin, Outcome, Signature, Site,
    ValueId,
};
use crate::size::{Dim, Sizes};

/// The checks that need no types. They give the op's rules.
pub(crate) fn resolve(op: &Op, inputs: &[bool], outputs: &[bool]) -> Result<Arc<dyn Operator>> {
    class_of(op)?.instantiate(op, inputs, outputs)
}

fn class_of(op: &Op) -> Result<Arc<dyn OpClass>> {
    match &op.class {
        Some(class) => Ok(class.clone()),
        None => Ok(registry::find(op.name()).map_err(|error| error.under("op"))?.clone()),
    }
}

/// What setup finds of one op.
pub(super) struct Inferred {
    pub operator: Arc<dyn Operator>,
    pub outputs: Vec<Fact>,
    pub checks: Checks,
}

/// Checks an op against its definition and its inputs. `resolved` is its rules, if they are at hand.
pub(super) fn infer(
    op: &Op,
    resolved: Option<Arc<dyn Operator>>,
    inputs: Vec<Option<&Fact>>,
    wanted: &[bool],
    sizes: &Sizes,
) -> Result<Inferred> {
    let present: Vec<bool> = inputs.iter().map(Option::is_some).collect();
    let operator = match resolved {
        Some(operator) => operator,
        None => resolve(op, &present, wanted)?,
    };
    class_of(op)?.check_dtypes(&inputs)?;
    let site = Site::new(op, inputs, wanted, sizes);
    let mut checks = Checks::default();
    let outputs = operator.infer(&site, &mut checks)?;
    let names_too_many = wanted.iter().skip(outputs.len()).any(|&wanted| wanted);
    ensure!(
        !names_too_many,
        Arity,
        "{} gives {} outputs here, but the node names {}",
        op.name(),
        outputs.len(),
        wanted.len()
    );
    outputs.iter().try_for_each(|fact| fact.ty.check_limits())?;
    Ok(Inferred { operator, outputs, checks })
}

impl Graph {
    /// The same graph with sizes for some of its inputs' named dimensions, checked again.
    pub fn with_sizes(&self, sizes: &[(&str, usize)]) -> Result<Graph> {
        let given = self.named_sizes(sizes)?;
        let sizes =
            self.sizes.iter().map(|(name, meaning)| (name.clone(), meaning.substitute(&given))).collect();
        let graph = Graph { about: self.about.clone(), sizes, ..Graph::default() };
        let mut assembler = Assembler::extending(graph);
        for input in &self.inputs {
            let name = self.name(input.value);
            let added = assembler.graph.push_input(
                name,
                self.ty(input.value).substitute(&given),
                input.default.clone(),
            );
            assembler.defined(name, added);
        }
        for (value, tensor) in self.constants() {
            assembler.graph.add_constant(self.name(value), tensor.clone())?;
        }
        let nodes = self.nodes().map(|node| node.named());
        assembler.add_nodes(nodes.map(|node| NamedNode { op: node.op.with_sizes(&given), ..node }));
        self.outputs().for_each(|(name, _)| assembler.add_output(name, |error| error));
        for assertion in &self.assertions {
            assembler.assert_type(self.name(assertion.value), assertion.ty.substitute(&given), |error| error);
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
        for (position, output) in outputs.iter().enumerate().filter(|(position, _)| node.wants(*position)) {
            self.check_free(output.as_ref())
                .map_err(|error| error.in_node(name).under(position).under("outputs"))?;
        }
        self.push(node, facts, |_, position| outputs[position].as_ref().into())
    }

    /// Adds a node of one output, and names both after `stem`.
    pub(crate) fn add_named_after(&mut self, stem: &str, op: &Op, inputs: &[ValueId]) -> Result<ValueId> {
        let name = self.fresh_name(stem);
        Ok(self.add_node(&name, op, inputs.iter().copied().map(Some).collect(), &[&name])?[0])
    }

    /// Adds a value that equals this one.
    pub(crate) fn add_copy(&mut self, value: ValueId) -> Result<ValueId> {
        let stem = self.name(value).to_owned();
        self.add_named_after(&stem, &BuiltIn::Identity.into(), &[value])
    }

    /// Adds a node whose outputs are named after `stem`.
    pub(crate) fn push_named_after(
        &mut self,
        stem: &str,
        node: Node,
        facts: Vec<Arc<Fact>>,
    ) -> Result<Vec<ValueId>> {
        self.push(node, facts, |graph, _| graph.fresh_name(stem))
    }

    /// A node that is not yet in the graph, and what inference says of its outputs.
    pub(crate) fn set_up(
        &mut self,
        name: impl Into<Arc<str>>,
        op: &Op,
        resolved: Option<Arc<dyn Operator>>,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<(Node, Vec<Arc<Fact>>)> {
        let name: Arc<str> = name.into();
        let class = class_of(op).map_err(|error| error.in_node(&name))?;
        let facts = inputs.iter().map(|input| input.map(|input| self.values[input.0].fact.clone()));
        let signature = Signature { op, class, inputs: facts.collect(), wanted };
        let outcome = match self.recent_setups.get(&signature) {
            Some(known) => known.clone(),
            None => {
                let found = self.check_op(&signature, resolved).map_err(|error| error.in_node(&name))?;
                self.recent_setups.insert(signature, &found);
                found
            }
        };
        let node = Node { name, inputs, outputs: SmallVec::new(), checked: outcome.checked };
        Ok((node, outcome.outputs))
    }

    fn check_op(&self, signature: &Signature, resolved: Option<Arc<dyn Operator>>) -> Result<Outcome> {
        let inputs = signature.inputs.iter().map(Option::as_deref).collect();
        let Inferred { operator, outputs, checks } =
            infer(signature.op, resolved, inputs, &signature.wanted, &self.sizes)?;
        let op = signature.op.clone().of_class(signature.class.clone());
        let mut wanted = signature.wanted.clone();
        wanted.resize(outputs.len(), false);
        Ok(Outcome {
            checked: Arc::new(CheckedOp { op, operator, wanted, checks }),
            outputs: outputs.into_iter().map(Arc::new).collect(),
        })
    }

    fn push<'a>(
        &mut self,
        mut node: Node,
        facts: Vec<Arc<Fact>>,
        name_output: impl Fn(&Graph, usize) -> Cow<'a, str>,
    ) -> Result<Vec<ValueId>> {
        let origin = Origin::Node(self.nodes.len());
        let defined = self.values.len();
        for (position, mut fact) in facts.into_iter().enumerate() {
            let name = match node.wanted[position] {
                true => name_output(self, position),
                false => self.fresh_name(&format!("{} (output {position})", node.name)).into_owned().into(),
            };
            // A node is mostly named after its output, and then one text serves both.
            let name = if *node.name == *name { node.name.clone() } else { name.into() };
            while let Some(axis) = fact.ty.shape.iter().position(Dim::is_unknown) {
                Arc::make_mut(&mut fact).ty.shape[axis] = Dim::named(self.fresh_size(&name, axis), 0);
            }
            match self.define(name, fact, origin) {
                Ok(value) => node.outputs.push(value),
                Err(error) => {
                    self.values.drain(defined..).for_each(|value| _ = self.names.remove(&value.name));
                    return Err(error.in_node(&node.name));
                }
            }
        }
        let outputs = node.outputs.to_vec();
        self.nodes.push(node);
        Ok(outputs)
    }
}
