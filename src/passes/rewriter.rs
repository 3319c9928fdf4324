//! Copies a graph node by node. Each node is inferred afresh, offered to the rules, and expanded.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Log, RULES, SHAPE_FOLDING, Settings};
use crate::error::{Result, fault};
use crate::ir::{
    Dim, Fact, Fragment, FreeSizes, Graph, Node, Op, Operand, Operator, Site, Sizes, Splice, Type, ValueId,
    check_assertion,
};
use crate::tensor::{Scalar, Tensor};

/// A node that has been checked, and is not yet in the new graph.
pub(super) struct Candidate {
    pub node: Node,
    pub outputs: Vec<Fact>,
}

impl Candidate {
    /// An input that the op requires.
    pub fn input(&self, position: usize) -> ValueId {
        self.node.input(position).expect("arity is checked before any rule runs")
    }
}

/// What a rule puts in a node's place.
pub(super) type Replacement = Result<Option<Rewrite>>;

pub(super) struct Rewrite {
    /// A value for each output. That of an unwanted one is never read.
    pub values: Vec<ValueId>,
    /// The producers of these were part of the pattern.
    pub absorbed: Vec<ValueId>,
}

impl Rewrite {
    pub fn to(values: Vec<ValueId>) -> Replacement {
        Ok(Some(Rewrite { values, absorbed: Vec::new() }))
    }
}

pub(super) struct Rewriter<'a> {
    pub graph: Graph,
    pub settings: &'a Settings<'a>,
    pub log: Log,
    /// The positions of the nodes, by their inputs.
    pub readers: HashMap<Vec<Option<ValueId>>, Vec<usize>>,
    /// For each size that data decides, the first value and axis that have it.
    pub witnesses: HashMap<Dim, (ValueId, usize)>,
    pub folded_bytes: usize,
    small_constants: HashMap<(Type, Vec<u8>), ValueId>,
    depth: usize,
}

impl<'a> Rewriter<'a> {
    pub fn new(sizes: Sizes, settings: &'a Settings) -> Rewriter<'a> {
        Rewriter {
            graph: Graph { sizes, ..Graph::default() },
            settings,
            log: Log::new(),
            readers: HashMap::new(),
            witnesses: HashMap::new(),
            folded_bytes: 0,
            small_constants: HashMap::new(),
            depth: 0,
        }
    }

    pub fn copy(&mut self, source: &Graph, needed: &[bool]) -> Result<()> {
        let mut copies: Vec<Option<ValueId>> = vec![None; source.values.len()];
        for input in &source.inputs {
            let ty = source.ty(input.value).bound(&self.graph.sizes);
            copies[input.value.0] = Some(self.graph.add_input(source.name(input.value), ty, None)?);
        }
        for (value, tensor) in source.constants() {
            copies[value.0] = Some(self.constant(source.name(value), tensor.clone())?);
        }
        for (node, _) in source.nodes.iter().zip(needed).filter(|(_, needed)| **needed) {
            let inputs = node.inputs.iter().map(|input| input.and_then(|input| copies[input.0])).collect();
            let outputs =
                self.emit(&node.name, &node.op, Some(node.operator.clone()), inputs, node.wanted.clone())?;
            node.outputs.iter().zip(outputs).for_each(|(old, new)| copies[old.0] = Some(new));
        }
        self.graph.outputs = source.outputs.iter().filter_map(|output| copies[output.0]).collect();

        let mut free = FreeSizes::default();
        for (value, asserted) in &source.assertions {
            let Some(copy) = copies[value.0] else { continue };
            let actual = self.graph.ty(copy);
            let asserted = asserted.bound(&self.graph.sizes);
            free.check(source.name(*value), actual, &asserted)?;
            if actual.sizes().is_none() {
                self.graph.assertions.push((copy, asserted.bound(&free.0)));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> (Graph, Log) {
        (self.graph, self.log)
    }

    /// Adds `op`, or whatever it becomes, under the name of the node that it serves.
    pub fn add(
        &mut self,
        name: &str,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = ValueId>,
    ) -> Result<ValueId> {
        Ok(self.emit(name, &op.into(), None, inputs.into_iter().map(Some).collect(), vec![true])?[0])
    }

    pub fn emit(
        &mut self,
        name: &str,
        op: &Op,
        operator: Option<Arc<dyn Operator>>,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<Vec<ValueId>> {
        crate::limits::check_expansion_depth(op.name(), self.depth)?;
        let (node, outputs) = self.graph.set_up(name, op, operator, inputs, wanted)?;
        self.depth += 1;
        let placed = self.place(Candidate { node, outputs });
        self.depth -= 1;
        placed.map_err(|error| error.in_node(name))
    }

    /// Equal small constants become one value, so that nodes that read them can be seen to be equal.
    pub fn constant(&mut self, stem: &str, tensor: Tensor<'static>) -> Result<ValueId> {
        let key = (tensor.len() <= Fact::SMALL).then(|| (Type::of(&tensor), tensor.bytes().to_vec()));
        if let Some(&known) = key.as_ref().and_then(|key| self.small_constants.get(key)) {
            return Ok(known);
        }
        let value = self.graph.add_constant(&self.graph.fresh_name(stem), tensor)?;
        self.small_constants.extend(key.map(|key| (key, value)));
        Ok(value)
    }

    pub fn integers(&mut self, values: impl IntoIterator<Item = usize>) -> Result<ValueId> {
        self.constant("sizes", values.into_iter().map(|value| value as i64).collect::<Vec<_>>().into())
    }

    pub fn site<'b>(&'b self, candidate: &'b Candidate) -> Site<'b> {
        let Candidate { node, outputs } = candidate;
        let mut site = Site::new(&node.op, self.graph.facts(&node.inputs), &node.wanted, &self.graph.sizes);
        site.outputs = outputs.iter().collect();
        site
    }

    /// The node that gives `value`, if its op is a `T`.
    pub fn producer<T: Operator>(&self, value: ValueId) -> Option<(&Node, &T)> {
        let node = self.graph.producer(value).filter(|node| node.outputs[0] == value)?;
        Some((node, node.operator_as()?))
    }

    /// The one number that all elements of `value` are known to be.
    pub fn splat(&self, value: ValueId) -> Option<Scalar> {
        let expanded = self.producer::<crate::ops::layout::Expand>(value).and_then(|(node, _)| node.input(0));
        let tensor = self.graph.fact(expanded.unwrap_or(value)).constant.as_ref()?;
        let first = tensor.scalars().next()?;
        tensor.scalars().all(|element| element == first).then_some(first)
    }

    /// Lets dead code take the producer of `value`, whose checks another node now makes.
    pub fn release(&mut self, value: ValueId) {
        if let crate::ir::Origin::Node(node) = self.graph.values[value.0].origin {
            self.graph.nodes[node].may_fail = false;
        }
    }

    fn place(&mut self, candidate: Candidate) -> Result<Vec<ValueId>> {
        let node = &candidate.node;
        if let (true, [Fact { constant: Some(tensor), .. }]) =
            (node.inputs.is_empty(), &candidate.outputs[..])
        {
            return Ok(vec![self.constant(&node.name, tensor.clone())?]);
        }
        let fragment = Fragment::default();
        node.operator.expand(&self.site(&candidate), &fragment)?;
        let ops = fragment.finish();
        if !ops.is_empty() {
            let mut expansion = Expansion { rewriter: self, node };
            let results = expansion.splice(&ops, &|output| node.wanted.get(output) == Some(&true))?;
            return self.check_expansion(&candidate, &results);
        }

        for (rule, apply) in RULES.iter().filter(|_| self.settings.optimize) {
            if let Some(Rewrite { values, absorbed }) = apply(self, &candidate)? {
                let absorbed = absorbed.into_iter().filter_map(|value| self.graph.producer(value));
                let mut names: Vec<String> =
                    absorbed.chain([node]).map(|node| node.name.to_string()).collect();
                names.dedup();
                // An op's own expansion asks for its sizes, which is no news about the user's graph.
                if self.depth == 1 || *rule != SHAPE_FOLDING {
                    self.log.insert((rule, names));
                }
                return Ok(values);
            }
        }

        let Candidate { node, outputs } = candidate;
        self.readers.entry(node.inputs.clone()).or_default().push(self.graph.nodes.len());
        let name = node.name.clone();
        let wanted = node.wanted.clone();
        let values = self.graph.push_named_after(&name, node, outputs)?;
        for (&value, _) in values.iter().zip(wanted).filter(|(_, wanted)| *wanted) {
            for (axis, dim) in
                self.graph.ty(value).shape.iter().enumerate().filter(|(_, dim)| dim.size().is_none())
            {
                self.witnesses.entry(dim.clone()).or_insert((value, axis));
            }
        }
        Ok(values)
    }

    /// The results by position, if they are what inference has promised.
    fn check_expansion(&self, candidate: &Candidate, results: &[(usize, ValueId)]) -> Result<Vec<ValueId>> {
        let result = |(position, fact): (usize, &Fact)| {
            let found = results.iter().find(|(at, _)| *at == position || !candidate.node.wanted[position]);
            let &(at, value) =
                found.ok_or_else(|| fault!(Graph, "its lowering does not give output {position}"))?;
            if at == position {
                check_assertion(&format!("its lowered output {position}"), self.graph.ty(value), &fact.ty)?;
            }
            Ok(value)
        };
        candidate.outputs.iter().enumerate().map(result).collect()
    }
}

struct Expansion<'a, 'b> {
    rewriter: &'a mut Rewriter<'b>,
    node: &'a Node,
}

impl Splice for Expansion<'_, '_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        operand.as_input().map(|position| self.node.input(position))
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        self.rewriter.emit(&self.node.name, op, None, inputs, wanted)
    }
}
