//! Unpacks a model's messages: calls of its own functions are replaced with their nodes, and every value in
//! a nested graph gets a name that no other has.

use std::collections::HashMap;
use std::path::Path;

use prost::Message;

use crate::error::{Result, ensure, fault};
use crate::format::onnx::history::NEWEST_OPSET;
use crate::format::onnx::proto;
use crate::format::onnx::tensor::read_tensor;
use crate::ir::{Attribute, Op};
use crate::opset::Registry;

const DEEPEST_NESTING: usize = 64;
/// Functions that call each other twice would otherwise grow without bound.
const MOST_CALLED_NODES: usize = 1 << 18;
const MOST_CALLED_BYTES: usize = 1 << 31;

/// What a model may refer to beyond its own bytes.
#[derive(Clone, Copy)]
pub(super) struct Provenance<'m> {
    /// Where the bytes come from, unless that is memory.
    pub file: Option<&'m Path>,
    pub registry: &'m Registry,
}

/// The model's graph, or one inside a node.
pub(super) struct Block<'m> {
    pub inputs: Vec<String>,
    pub initializers: Vec<(String, &'m proto::Tensor)>,
    pub nodes: Vec<Node<'m>>,
    pub outputs: Vec<String>,
}

/// An empty name skips an optional input or output.
pub(super) struct Node<'m> {
    pub name: String,
    pub op_type: &'m str,
    /// Empty for ONNX's own.
    pub domain: &'m str,
    pub opset: i64,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    attributes: Vec<(&'m str, &'m proto::Attribute)>,
    blocks: Vec<(&'m str, Block<'m>)>,
    provenance: Provenance<'m>,
}

impl<'m> Block<'m> {
    /// This block and all inside it.
    pub fn with_nested(&self) -> Vec<&Block<'m>> {
        [self].into_iter().chain(self.nodes.iter().flat_map(Node::nested_blocks)).collect()
    }

    /// The names that its own nodes and its outputs read.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs).filter(|name| !name.is_empty())
    }
}

impl<'m> Node<'m> {
    /// Whether it is ONNX's own op of that name.
    pub fn is(&self, op_type: &str) -> bool {
        self.domain.is_empty() && self.op_type == op_type
    }

    /// The user's op of that name, which shadows any other in every domain.
    pub fn custom_op(&self) -> Option<Op> {
        self.provenance.registry.custom_op(self.op_type)
    }

    pub fn input(&self, position: usize) -> Option<&str> {
        self.inputs.get(position).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn required_input(&self, position: usize) -> Result<&str> {
        let lacking = || fault!(Arity, "{} needs input {position}, which the node lacks", self.op_type);
        self.input(position).ok_or_else(lacking)
    }

    pub fn block(&self, name: &str) -> Result<&Block<'m>> {
        let found = self.blocks.iter().find(|(own, _)| *own == name);
        found
            .map(|(_, block)| block)
            .ok_or_else(|| fault!(Attribute, "{} needs the graph `{name}`", self.op_type))
    }

    /// The branch of an `If` for a condition.
    pub fn branch(&self, condition: bool) -> Result<&Block<'m>> {
        let name = if condition { "then_branch" } else { "else_branch" };
        let branch = self.block(name)?;
        let given = branch.outputs.len();
        let named = self.outputs.len();
        ensure!(given == named, Arity, "its `{name}` has {given} outputs, but the node names {named}");
        Ok(branch)
    }

    /// Its blocks, and all inside them.
    pub fn nested_blocks(&self) -> Vec<&Block<'m>> {
        self.blocks.iter().flat_map(|(_, block)| block.with_nested()).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'m proto::Attribute> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, attribute)| attribute)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(proto::Attribute::i)
    }

    /// `op` with the node's attributes, except for the `__` hints that are meant for other runtimes.
    pub fn with_attributes(&self, mut op: Op) -> Result<Op> {
        for &(name, attribute) in self.attributes.iter().filter(|(name, _)| !name.starts_with("__")) {
            op = op.with(name, self.read_attribute(name, attribute)?);
        }
        Ok(op)
    }

    fn read_attribute(&self, name: &str, proto: &proto::Attribute) -> Result<Attribute> {
        Ok(match (proto.kind, &proto.t) {
            (proto::Attribute::FLOAT, _) => proto.f().into(),
            (proto::Attribute::INT, _) => proto.i().into(),
            (proto::Attribute::STRING, _) => (&*String::from_utf8_lossy(proto.s())).into(),
            (proto::Attribute::TENSOR, Some(tensor)) => read_tensor(tensor, self.provenance.file)?.into(),
            (proto::Attribute::FLOATS, _) => proto.floats.clone().into(),
            (proto::Attribute::INTS, _) => proto.ints.clone().into(),
            (kind, _) => {
                return Err(fault!(Unsupported, "attribute `{name}` has ONNX's attribute type {kind}"));
            }
        })
    }
}

pub(super) fn unpack<'m>(
    model: &'m proto::Model,
    graph: &'m proto::Graph,
    provenance: Provenance<'m>,
) -> Result<Block<'m>> {
    let key = |function: &'m proto::Function| FunctionKey {
        domain: plain_domain(&function.domain),
        name: &function.name,
        overload: &function.overload,
    };
    let functions = model.functions.iter().map(|function| (key(function), function)).collect();
    let mut unpacker = Unpacker { functions, provenance, scopes: 0, called_nodes: 0, called_bytes: 0 };
    let scope = Scope {
        suffix: String::new(),
        names: HashMap::new(),
        outer: None,
        arguments: &HashMap::new(),
        opset: default_opset(&model.opset_import, NEWEST_OPSET)?,
        depth: 0,
    };
    unpacker.block(graph, scope)
}

fn plain_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn default_opset(imports: &[proto::OperatorSet], otherwise: i64) -> Result<i64> {
    let import = imports.iter().find(|import| plain_domain(&import.domain).is_empty());
    let opset = import.map_or(otherwise, |import| import.version);
    ensure!(
        (1..=NEWEST_OPSET).contains(&opset),
        Unsupported,
        "the model has opset {opset}, and strew reads 1 to {NEWEST_OPSET}"
    );
    Ok(opset)
}

#[derive(PartialEq, Eq, Hash)]
struct FunctionKey<'m> {
    domain: &'m str,
    name: &'m str,
    overload: &'m str,
}

/// The names of one graph, or of one call of a function.
struct Scope<'s, 'm> {
    /// What sets its names apart. The model's own graph has none.
    suffix: String,
    names: HashMap<&'m str, String>,
    /// A graph sees the names around it. A function does not.
    outer: Option<&'s Scope<'s, 'm>>,
    /// The attributes of the call.
    arguments: &'s HashMap<&'m str, &'m proto::Attribute>,
    opset: i64,
    depth: usize,
}

impl<'m> Scope<'_, 'm> {
    fn lookup(&self, name: &str) -> String {
        match (self.names.get(name), self.outer) {
            (Some(known), _) => known.clone(),
            (None, Some(outer)) => outer.lookup(name),
            (None, None) => self.own(name),
        }
    }

    fn define(&mut self, name: &'m str) -> String {
        let own = self.own(name);
        self.names.insert(name, own.clone());
        own
    }

    fn own(&self, name: &str) -> String {
        if name.is_empty() { String::new() } else { format!("{name}{}", self.suffix) }
    }

    /// With those of the call in the place of references to them.
    fn attributes(&self, node: &'m proto::Node) -> Vec<(&'m str, &'m proto::Attribute)> {
        let resolve = |attribute: &'m proto::Attribute| match attribute.ref_attr_name.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => Some((attribute.name.as_str(), *self.arguments.get(reference)?)),
        };
        node.attribute.iter().filter_map(resolve).collect()
    }
}

struct Unpacker<'m> {
    functions: HashMap<FunctionKey<'m>, &'m proto::Function>,
    provenance: Provenance<'m>,
    scopes: usize,
    called_nodes: usize,
    called_bytes: usize,
}

impl<'m> Unpacker<'m> {
    fn block(&mut self, graph: &'m proto::Graph, mut scope: Scope<'_, 'm>) -> Result<Block<'m>> {
        ensure!(graph.sparse_initializer.is_empty(), Unsupported, "the model has sparse initializers");
        let inputs = graph.input.iter().map(|input| scope.define(&input.name)).collect();
        let initializers =
            graph.initializer.iter().map(|tensor| (scope.define(&tensor.name), tensor)).collect();
        let mut nodes = Vec::new();
        for node in &graph.node {
            self.add_node(node, &mut scope, &mut nodes)?;
        }
        let outputs = graph.output.iter().map(|output| scope.lookup(&output.name)).collect();
        Ok(Block { inputs, initializers, nodes, outputs })
    }

    fn add_node(
        &mut self,
        proto: &'m proto::Node,
        scope: &mut Scope<'_, 'm>,
        nodes: &mut Vec<Node<'m>>,
    ) -> Result<()> {
        ensure!(
            scope.depth <= DEEPEST_NESTING,
            Limit,
            "the model's functions and graphs nest more than {DEEPEST_NESTING} deep, or a function calls itself"
        );
        if scope.depth > 0 {
            self.count_called(1, 0)?;
        }
        let attributes = scope.attributes(proto);
        let mut blocks = Vec::new();
        for &(name, attribute) in &attributes {
            if let Some(graph) = &attribute.g {
                let suffix = self.fresh_suffix();
                let inner = Scope {
                    suffix,
                    names: HashMap::new(),
                    outer: Some(scope),
                    depth: scope.depth + 1,
                    ..*scope
                };
                blocks.push((name, self.block(graph, inner)?));
            }
        }
        let names = [&proto.name].into_iter().chain(&proto.output).chain([&proto.op_type]);
        let node = Node {
            name: names.map(|name| scope.own(name)).find(|name| !name.is_empty()).unwrap_or_default(),
            op_type: &proto.op_type,
            domain: plain_domain(&proto.domain),
            opset: scope.opset,
            inputs: proto.input.iter().map(|name| scope.lookup(name)).collect(),
            outputs: proto.output.iter().map(|name| scope.define(name)).collect(),
            attributes,
            blocks,
            provenance: self.provenance,
        };
        let key = FunctionKey { domain: node.domain, name: node.op_type, overload: &proto.overload };
        match self.functions.get(&key) {
            Some(function) => self.add_call(&node, function, scope.depth + 1, nodes)?,
            None => nodes.push(node),
        }
        Ok(())
    }

    fn add_call(
        &mut self,
        call: &Node<'m>,
        function: &'m proto::Function,
        depth: usize,
        nodes: &mut Vec<Node<'m>>,
    ) -> Result<()> {
        self.count_called(call.outputs.len(), function.encoded_len())?;
        if call.inputs.len() > function.input.len() || call.outputs.len() > function.output.len() {
            let error = fault!(
                Arity,
                "function {} has {} inputs and {} outputs, but the node gives {} and {}",
                function.name,
                function.input.len(),
                function.output.len(),
                call.inputs.len(),
                call.outputs.len()
            );
            return Err(error.in_node(&call.name));
        }
        let defaults = function.attribute_proto.iter().map(|default| (default.name.as_str(), default));
        let given_inputs = call.inputs.iter().cloned().chain(std::iter::repeat(String::new()));
        let mut scope = Scope {
            suffix: self.fresh_suffix(),
            names: function.input.iter().map(String::as_str).zip(given_inputs).collect(),
            outer: None,
            arguments: &defaults.chain(call.attributes.iter().copied()).collect(),
            opset: default_opset(&function.opset_import, call.opset)?,
            depth,
        };
        for node in &function.node {
            self.add_node(node, &mut scope, nodes)?;
        }
        for (result, output) in
            function.output.iter().zip(&call.outputs).filter(|(_, output)| !output.is_empty())
        {
            nodes.push(Node {
                name: output.clone(),
                op_type: "Identity",
                domain: "",
                opset: scope.opset,
                inputs: vec![scope.lookup(result)],
                outputs: vec![output.clone()],
                attributes: Vec::new(),
                blocks: Vec::new(),
                provenance: self.provenance,
            });
        }
        Ok(())
    }

    fn fresh_suffix(&mut self) -> String {
        self.scopes += 1;
        format!("@{}", self.scopes)
    }

    fn count_called(&mut self, nodes: usize, bytes: usize) -> Result<()> {
        self.called_nodes += nodes;
        self.called_bytes = self.called_bytes.saturating_add(bytes);
        ensure!(
            self.called_nodes <= MOST_CALLED_NODES && self.called_bytes <= MOST_CALLED_BYTES,
            Limit,
            "the model's functions and nested graphs come to more than {MOST_CALLED_NODES} nodes or 2 GiB"
        );
        Ok(())
    }
}
