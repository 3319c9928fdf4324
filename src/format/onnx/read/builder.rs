//! Adds the nodes that the reader makes up for one of the model's.

use crate::error::Result;
use crate::ir::{Fragment, Graph, Op, Operand, Site, Splice, Type, ValueId};
use crate::opset::{BuiltIn, Wire, Wires};
use crate::tensor::Tensor;

pub(super) struct Builder<'g> {
    pub graph: &'g mut Graph,
    stem: String,
}

impl<'g> Builder<'g> {
    /// The new nodes are named after `owner`.
    pub fn new(graph: &'g mut Graph, owner: &str) -> Builder<'g> {
        Builder { graph, stem: format!("{owner} (part)") }
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        self.graph.ty(value)
    }

    pub fn rank(&self, value: ValueId) -> usize {
        self.ty(value).shape.len()
    }

    /// The elements of a small integer or bool tensor, if they are known.
    pub fn integers(&self, value: ValueId) -> Option<Vec<i128>> {
        self.graph.fact(value).integers()
    }

    /// A node, since the graph's constants are the model's weights.
    pub fn constant(&mut self, tensor: Tensor<'static>) -> Result<ValueId> {
        self.node(BuiltIn::Constant.with("value", tensor), [])
    }

    pub fn node(&mut self, op: impl Into<Op>, inputs: impl IntoIterator<Item = ValueId>) -> Result<ValueId> {
        Ok(self.nodes(&op.into(), inputs.into_iter().map(Some).collect(), vec![true])?[0])
    }

    pub fn nodes(
        &mut self,
        op: &Op,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<Vec<ValueId>> {
        let (node, facts) = self.graph.set_up(self.graph.fresh_name(&self.stem), op, None, inputs, wanted)?;
        self.graph.push_named_after(&self.stem, node, facts)
    }

    /// Adds the nodes with which `rule` computes a value from `inputs`.
    pub fn wire<const N: usize>(
        &mut self,
        inputs: [ValueId; N],
        rule: impl for<'a> FnOnce(Wires<'a>, [Wire<'a>; N]) -> Wire<'a>,
    ) -> Result<ValueId> {
        let inputs = inputs.map(Some);
        let fragment = Fragment::default();
        let op = BuiltIn::Identity.into();
        let site = Site::new(&op, self.graph.facts(&inputs), &[true], &self.graph.sizes);
        let w = Wires::new(&site, &fragment);
        w.give(0, rule(w, std::array::from_fn(|position| w.input(position))));
        let results = Wiring { builder: self, inputs: &inputs }.splice(&fragment.finish(), &|_| true)?;
        Ok(results[0].1)
    }
}

struct Wiring<'a, 'g> {
    builder: &'a mut Builder<'g>,
    inputs: &'a [Option<ValueId>],
}

impl Splice for Wiring<'_, '_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        Ok(self.inputs[operand.as_input()?])
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        self.builder.nodes(op, inputs, wanted)
    }
}
