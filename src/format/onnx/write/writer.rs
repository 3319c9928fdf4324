//! Writes nodes. One that the opset lacks is spelled in simpler ones, until the opset has them all.

use indexmap::IndexSet;

use super::kernels::{self, Opset, unwritable};
use super::node::{Message, is_plain};
use super::{popart, sizes, spell, widen};
use crate::error::Result;
use crate::format::onnx::proto;
use crate::ir::{Dim, Fragment, Graph, Node, Op, Operand, Site, Splice, ValueId};
use crate::limits;
use crate::ops::generate::Sizes;
use crate::opset::{BuiltIn, Wires};

pub(super) struct Writer {
    pub nodes: Vec<proto::Node>,
    pub warnings: IndexSet<String>,
    /// The source, and every node that it is spelled in, for the sake of their types.
    graph: Graph,
    opset: Opset,
    is_for_popart: bool,
    depth: usize,
}

/// What becomes of a node.
enum Treatment {
    AsItIs(BuiltIn),
    /// As it is, though ONNX Runtime has no kernel for it.
    Unrunnable(BuiltIn),
    /// The nodes of the fragment.
    Spelled,
}

impl Writer {
    pub fn new(graph: &Graph, opset: Opset, is_for_popart: bool) -> Writer {
        Writer {
            nodes: Vec::new(),
            warnings: IndexSet::new(),
            graph: graph.clone(),
            opset,
            is_for_popart,
            depth: 0,
        }
    }

    pub fn write(&mut self, node: &Node) -> Result<()> {
        limits::check_expansion_depth(node.op.name(), self.depth)?;
        if let Some(op) = node.operator_as::<Sizes>() {
            return self.write_sizes(node, op);
        }
        if self.is_for_popart && BuiltIn::of(&node.op) == Some(BuiltIn::ScatterReduce) {
            match popart::message(&mut self.graph, node) {
                Ok(message) => {
                    self.emit(&message);
                    return Ok(());
                }
                Err(error) => self.warn(node, &format!("is written in standard ops: {}", error.message())),
            }
        }

        let fragment = Fragment::default();
        let op = match self.form(node, &fragment)? {
            Treatment::Spelled => return self.write_fragment(node, &node.inputs, fragment),
            Treatment::AsItIs(op) => op,
            Treatment::Unrunnable(op) => {
                let dtype = self.graph.ty(node.outputs[0]).dtype;
                self.warn(node, &format!("is valid ONNX, but ONNX Runtime has no {} of {dtype}", op.name()));
                op
            }
        };
        self.emit(&Message::standard(&self.graph, node, op, self.opset)?);
        Ok(())
    }

    fn form(&self, node: &Node, fragment: &Fragment) -> Result<Treatment> {
        let site = self.graph.site(node);
        let w = Wires::new(&site, fragment);
        if spell::spell(w, node, self.opset)? {
            return Ok(Treatment::Spelled);
        }
        let expanded = || node.operator.expand(&site, fragment).map(|()| Treatment::Spelled);
        let plain_op = BuiltIn::of(&node.op).filter(|&op| is_plain(op, node, &site, self.opset));
        let Some((op, dtypes)) = plain_op.and_then(|op| Some((op, kernels::dtypes(op, self.opset)?))) else {
            return expanded();
        };
        if spell::with_plain_integers(w, node, op) {
            return Ok(Treatment::Spelled);
        }
        let Some(dtype) = widen::data_dtype(op, &site).filter(|dtype| !dtypes.contains(dtype)) else {
            return Ok(Treatment::AsItIs(op));
        };
        if !op.definition().formula.is_empty() {
            return expanded();
        }
        let Some(wide) = widen::exact_dtype(op, dtype) else { return Ok(Treatment::Unrunnable(op)) };
        widen::widen(w, node, op, dtype, wide);
        Ok(Treatment::Spelled)
    }

    /// Writes the nodes of a fragment whose inputs are `inputs`, and whose results are the node's outputs.
    fn write_fragment(&mut self, node: &Node, inputs: &[Option<ValueId>], fragment: Fragment) -> Result<()> {
        let ops = fragment.finish();
        if ops.is_empty() {
            return Err(unwritable(node.op.name()));
        }
        self.depth += 1;
        let results =
            Spelling { writer: self, owner: node, inputs }.splice(&ops, &|output| node.wants(output))?;
        self.depth -= 1;
        for (position, result) in results {
            self.emit(&Message::new(BuiltIn::Identity, vec![Some(result)], vec![node.outputs[position]]));
        }
        Ok(())
    }

    fn write_sizes(&mut self, node: &Node, op: &Sizes) -> Result<()> {
        let inputs = Vec::from_iter(self.graph.inputs.iter().map(|input| Some(input.value)));
        let site = Site::new(&node.op, self.graph.facts(&inputs), &node.wanted, &self.graph.sizes);
        let resolved: Vec<Dim> = op.sizes.iter().map(|size| site.resolve(size)).collect::<Result<_>>()?;
        let fragment = Fragment::default();
        sizes::spell(Wires::new(&site, &fragment), &resolved, op.is_scalar)?;
        self.write_fragment(node, &inputs, fragment)
    }

    fn add(
        &mut self,
        owner: &Node,
        op: &Op,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<Vec<ValueId>> {
        let (node, facts) = self.graph.set_up(owner.name.clone(), op, None, inputs, wanted)?;
        let outputs = self.graph.push_named_after(&owner.name, node, facts)?;
        self.write(&self.graph.nodes[self.graph.nodes.len() - 1].clone())?;
        Ok(outputs)
    }

    fn emit(&mut self, message: &Message) {
        self.nodes.push(message.encode(&self.graph));
    }

    fn warn(&mut self, node: &Node, text: &str) {
        self.warnings.insert(format!("node `{}` {text}", node.name));
    }
}

struct Spelling<'a> {
    writer: &'a mut Writer,
    owner: &'a Node,
    inputs: &'a [Option<ValueId>],
}

impl Splice for Spelling<'_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        operand.as_input().map(|position| self.inputs.get(position).copied().flatten())
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        self.writer.add(self.owner, op, inputs, wanted)
    }
}
