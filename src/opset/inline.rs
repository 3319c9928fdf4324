//! Replaces nodes with their expansions.

use crate::error::{Result, ensure};
use crate::ir::{Fragment, Graph, Input, Node, Op, Operand, Origin, Splice, ValueId};
use crate::limits;

impl Graph {
    /// The graph with each node that is `chosen` expanded, and each such node of an expansion in its turn.
    pub(crate) fn inlined(&self, chosen: &dyn Fn(&Node) -> bool) -> Result<Graph> {
        let mut graph = Graph { sizes: self.sizes.clone(), ..Graph::default() };
        let mut copies: Vec<Option<ValueId>> = vec![None; self.values.len()];
        for (value, copy) in self.values.iter().zip(&mut copies) {
            if matches!(value.origin, Origin::Input | Origin::Constant) {
                *copy = Some(graph.define(value.name.clone(), value.fact.clone(), value.origin)?);
            }
        }
        for node in &self.nodes {
            let inputs = node.inputs.iter().map(|input| input.and_then(|input| copies[input.0])).collect();
            let mut inliner = Inliner { graph: &mut graph, name: &node.name, inputs: &[], chosen, depth: 0 };
            let outputs = inliner.add(&node.op, inputs, node.wanted.clone())?;
            for (output, copy) in node.outputs.iter().zip(outputs) {
                copies[output.0] = Some(copy);
            }
        }
        let copy_input = |input: &Input| Some(Input { value: copies[input.value.0]?, default: None });
        graph.inputs = self.inputs.iter().filter_map(copy_input).collect();
        graph.outputs = self.outputs.iter().filter_map(|output| copies[output.0]).collect();
        Ok(graph)
    }
}

struct Inliner<'a> {
    graph: &'a mut Graph,
    name: &'a str,
    /// Those of the node that is being expanded.
    inputs: &'a [Option<ValueId>],
    chosen: &'a dyn Fn(&Node) -> bool,
    depth: usize,
}

impl Splice for Inliner<'_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        Ok(self.inputs.get(operand.as_input()?).copied().flatten())
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        limits::check_expansion_depth(op.name(), self.depth)?;
        let (node, facts) = self.graph.set_up(self.name, op, None, inputs, wanted)?;
        let fragment = Fragment::default();
        if (self.chosen)(&node) {
            node.operator.expand(&self.graph.site_with(&node, &facts), &fragment)?;
        }
        let ops = fragment.finish();
        if ops.is_empty() {
            return self.graph.push_named_after(self.name, node, facts);
        }
        let mut inner = Inliner { graph: self.graph, inputs: &node.inputs, depth: self.depth + 1, ..*self };
        let results = inner.splice(&ops, &|output| node.wants(output))?;
        ensure!(!results.is_empty(), Graph, "its lowering gives no output");
        // The value of an output that nobody wants is never read.
        let mut outputs = vec![results[0].1; facts.len()];
        for (position, value) in results {
            outputs[position] = value;
        }
        Ok(outputs)
    }
}
