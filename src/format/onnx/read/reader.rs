//! Adds the nodes of blocks to a graph, and gathers every independent fault.

use std::collections::HashSet;
use std::path::Path;

use super::branches::{self, Added};
use super::builder::Builder;
use super::lacking::Lacking;
use super::loops;
use super::sequences::{Datum, SequenceOp, Sequences};
use super::unpack::{Block, Node};
use super::upgrade::{Call, upgrade};
use crate::error::{Error, Result, ensure};
use crate::format::onnx::tensor::{read_dtype, read_tensor};
use crate::ir::{Graph, ValueId};
use crate::opset::{Assembler, BuiltIn};

pub(super) struct Reader<'m> {
    pub assembler: Assembler,
    /// Whether it has made an `If` node.
    pub has_open_branches: bool,
    /// The condition that such a node expects.
    expected: bool,
    file: Option<&'m Path>,
    /// The names that anything in the model reads.
    read_names: HashSet<&'m str>,
    sequences: Sequences,
    lacking: Lacking,
}

/// What became of a node that is not at fault itself.
#[derive(PartialEq)]
enum Outcome {
    Added,
    /// It needs an op that is lacking, or a value whose fault has been reported.
    Abandoned,
}

impl<'m> Reader<'m> {
    pub fn new(model: &'m Block, file: Option<&'m Path>, expected: bool) -> Reader<'m> {
        Reader {
            assembler: Assembler::default(),
            has_open_branches: false,
            expected,
            file,
            read_names: model.with_nested().into_iter().flat_map(Block::reads).map(String::as_str).collect(),
            sequences: Sequences::new(),
            lacking: Lacking::default(),
        }
    }

    /// Whether an initializer has a dtype that strew lacks, and nothing would miss it.
    pub fn can_skip(&self, name: &str, data_type: i32) -> bool {
        !self.read_names.contains(name) && read_dtype(data_type).is_err()
    }

    /// Adds those that are not an input's default.
    pub fn add_initializers(&mut self, block: &Block, defaults: &HashSet<&str>) {
        for (name, tensor) in &block.initializers {
            if !defaults.contains(name.as_str()) && !self.can_skip(name, tensor.data_type) {
                let tensor = read_tensor(tensor, self.file);
                let added = tensor.and_then(|tensor| self.assembler.graph.add_constant(name, tensor));
                self.assembler.defined(name, added);
            }
        }
    }

    pub fn add_nodes(&mut self, block: &Block) {
        for node in &block.nodes {
            let outcome = self.add_node(node).unwrap_or_else(|error| {
                self.assembler.report(error.in_node(&node.name));
                Outcome::Abandoned
            });
            if outcome == Outcome::Abandoned {
                self.assembler.give_up(node.outputs.iter().map(String::as_str));
            }
        }
    }

    pub fn finish(mut self, outputs: &[String]) -> Result<Graph> {
        for name in outputs {
            match self.check_tensor(name) {
                Ok(()) => self.assembler.add_output(name, |error| error),
                Err(error) => self.assembler.report(error),
            }
        }
        let graph = self.assembler.finish();
        Error::gather(self.lacking.into_error().into_iter().chain(graph.as_ref().err().cloned()).collect())?;
        graph
    }

    fn add_node(&mut self, node: &Node) -> Result<Outcome> {
        if self.lacking.note(node) || node.inputs.iter().any(|name| self.is_broken(name)) {
            self.lacking.note_inside(node);
            return Ok(Outcome::Abandoned);
        }
        if node.is("If") {
            return self.add_if(node);
        }
        if node.is("Loop") {
            return self.add_loop(node);
        }
        if node.is("Identity") && self.sequences.contains_key(node.required_input(0)?) {
            return self.alias(node, &node.inputs);
        }
        if let Some(op) = SequenceOp::of(node) {
            let result =
                op.apply(&mut Builder::new(&mut self.assembler.graph, &node.name), node, &self.sequences)?;
            return self.define(node, vec![result]);
        }
        let input = |name: &String| (!name.is_empty()).then(|| self.tensor(name)).transpose();
        let inputs = Error::collect(node.inputs.iter().map(input))?;
        let call = upgrade(&mut Builder::new(&mut self.assembler.graph, &node.name), node, inputs)?;
        self.add_call(node, call)
    }

    fn add_call(&mut self, node: &Node, call: Call) -> Result<Outcome> {
        self.assembler.graph.add_node(&node.name, &call.op, call.inputs, &node.outputs)?;
        Ok(Outcome::Added)
    }

    fn add_if(&mut self, node: &Node) -> Result<Outcome> {
        ensure!(node.inputs.len() == 1, Arity, "If has one input, but the node gives {}", node.inputs.len());
        let condition = self.tensor(node.required_input(0)?)?;
        if let Some(holds) = branches::decide(&self.assembler.graph, condition)? {
            self.assembler.graph.assert_guessed_ranks();
            let branch = node.branch(holds)?;
            self.add_initializers(branch, &HashSet::new());
            self.add_nodes(branch);
            return self.alias(node, &branch.outputs);
        }
        let then = self.add_branch(node.branch(true)?)?;
        let otherwise = self.add_branch(node.branch(false)?)?;
        let Some((then, otherwise)) = then.zip(otherwise) else { return Ok(Outcome::Abandoned) };
        let mut call = branches::cut(&mut self.assembler.graph, condition, &then, &otherwise)?;
        call.op = call.op.with("expected", self.expected);
        self.has_open_branches = true;
        self.add_call(node, call)
    }

    /// `None` if an output is faulty.
    fn add_branch(&mut self, branch: &Block) -> Result<Option<Added>> {
        let first = self.assembler.graph.nodes.len();
        self.add_initializers(branch, &HashSet::new());
        self.add_nodes(branch);
        if branch.outputs.iter().any(|name| self.is_broken(name)) {
            return Ok(None);
        }
        let outputs = branch.outputs.iter().map(|name| self.tensor(name)).collect::<Result<_>>()?;
        Ok(Some(Added { nodes: first..self.assembler.graph.nodes.len(), outputs }))
    }

    fn add_loop(&mut self, node: &Node) -> Result<Outcome> {
        let blocks = node.nested_blocks();
        for block in &blocks {
            self.add_initializers(block, &HashSet::new());
        }
        if self.lacking.note_inside(node)
            || blocks.into_iter().flat_map(Block::reads).any(|name| self.is_broken(name))
        {
            return Ok(Outcome::Abandoned);
        }
        self.assembler.graph.assert_guessed_ranks();
        let results =
            loops::read(&mut Builder::new(&mut self.assembler.graph, &node.name), node, &self.sequences)?;
        self.define(node, results)
    }

    /// Makes the node's outputs other names for `sources`.
    fn alias(&mut self, node: &Node, sources: &[String]) -> Result<Outcome> {
        if sources.iter().any(|name| self.is_broken(name)) {
            return Ok(Outcome::Abandoned);
        }
        let datum = |name: &String| match self.sequences.get(name) {
            Some(sequence) => Ok(Datum::Sequence(sequence.clone())),
            None => self.tensor(name).map(Datum::Tensor),
        };
        self.define(node, sources.iter().map(datum).collect::<Result<_>>()?)
    }

    fn define(&mut self, node: &Node, results: Vec<Datum>) -> Result<Outcome> {
        let given = results.len();
        let named = node.outputs.len();
        ensure!(named <= given, Arity, "{} gives {given} outputs, but the node names {named}", node.op_type);
        for (name, result) in node.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            match result {
                Datum::Sequence(sequence) => _ = self.sequences.insert(name.clone(), sequence),
                Datum::Tensor(value) => {
                    self.assembler.graph.add_node(
                        name,
                        &BuiltIn::Identity.into(),
                        vec![Some(value)],
                        &[name],
                    )?;
                }
            }
        }
        Ok(Outcome::Added)
    }

    fn is_broken(&self, name: &str) -> bool {
        !name.is_empty() && self.assembler.is_broken(name)
    }

    fn tensor(&self, name: &str) -> Result<ValueId> {
        self.check_tensor(name)?;
        self.assembler.graph.find(name)
    }

    fn check_tensor(&self, name: &str) -> Result<()> {
        ensure!(
            !self.sequences.contains_key(name),
            Unsupported,
            "`{name}` is a sequence, where strew needs a tensor"
        );
        Ok(())
    }
}
