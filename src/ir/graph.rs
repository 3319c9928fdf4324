//! Checked graphs.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Assertion, Fact, IndexForm, Input, NamedNode, Node, Op, RecentSetups, Role, ScatterSetup, Site, Type,
};
use crate::error::{Error, Result, ensure, fault};
use crate::size::Sizes;
use crate::tensor::Tensor;

/// The position of a value in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    Input,
    Constant,
    /// The position of the node.
    Node(usize),
    /// Dead code was here.
    Removed,
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub name: Arc<str>,
    pub fact: Arc<Fact>,
    pub origin: Origin,
}

/// A checked graph, in which every value has a type.
///
/// Get one from [`Graph::from_json`], [`Graph::load`] or a [`GraphBuilder`](crate::GraphBuilder).
#[derive(Clone, Default)]
pub struct Graph {
    pub(crate) about: About,
    pub(crate) values: Vec<Value>,
    pub(crate) names: FxHashMap<Arc<str>, ValueId>,
    /// Each comes after those that it reads.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<ValueId>,
    pub(crate) assertions: Vec<Assertion>,
    /// The names that the inputs give to sizes, and what each stands for.
    pub(crate) sizes: Sizes,
    /// The names that only assertions use.
    pub(crate) asserted_sizes: Sizes,
    /// The names made up for sizes that inference cannot tell.
    pub(crate) fresh_sizes: FxHashSet<Arc<str>>,
    pub(crate) recent_setups: RecentSetups,
}

/// What a graph says of itself, which changes no result.
#[derive(Clone, Default)]
pub(crate) struct About {
    pub description: Option<String>,
    /// As ONNX's `metadata_props`.
    pub metadata: IndexMap<String, String>,
}

/// A node of a [`Graph`].
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) node: &'a Node,
}

impl<'a> NodeRef<'a> {
    /// The name that errors and plans use.
    pub fn name(&self) -> &'a str {
        &self.node.name
    }

    /// The op, with the attributes that were given.
    pub fn op(&self) -> &'a Op {
        &self.node.op
    }

    /// The names of the inputs, with `None` for one that is left out.
    pub fn inputs(&self) -> Vec<Option<&'a str>> {
        self.node.inputs.iter().map(|input| input.map(|value| self.graph.name(value))).collect()
    }

    /// The names of the outputs, with `None` for one that is left out.
    pub fn outputs(&self) -> Vec<Option<&'a str>> {
        let outputs = self.node.outputs.iter().zip(&self.node.wanted);
        outputs.map(|(&value, wanted)| wanted.then(|| self.graph.name(value))).collect()
    }

    pub(crate) fn named(&self) -> NamedNode {
        let names = |names: Vec<Option<&str>>| {
            names.into_iter().map(|name| name.unwrap_or_default().to_owned()).collect()
        };
        NamedNode {
            op: self.op().clone(),
            name: Some(self.name().to_owned()),
            inputs: names(self.inputs()),
            outputs: names(self.outputs()),
        }
    }

    /// The index form, if the node is a `ScatterReduce`.
    pub fn index_form(&self) -> Option<IndexForm> {
        self.scatter_setup().map(|setup| setup.index_form)
    }

    /// The attributes as typed, normalised values, if the node is a `ScatterReduce`.
    pub fn scatter_setup(&self) -> Option<ScatterSetup> {
        self.node.operator.scatter_setup(&self.graph.site(self.node))
    }
}

impl Graph {
    /// The type of a value. It is a `graph` error if there is none of that name.
    pub fn type_of(&self, name: &str) -> Result<&Type> {
        self.find(name).map(|value| self.ty(value))
    }

    /// The name and type of every value.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Type)> {
        let is_given =
            |value: &ValueId| matches!(self.values[value.0].origin, Origin::Input | Origin::Constant);
        let given = (0..self.values.len()).map(ValueId).filter(is_given);
        given.chain(self.nodes.iter().flat_map(Node::wanted_outputs)).map(|value| self.describe(value))
    }

    /// The names and types of the inputs.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.inputs.iter().map(|input| self.describe(input.value))
    }

    /// The names and types of the outputs.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.outputs.iter().map(|&value| self.describe(value))
    }

    /// The model's own keys and values, such as its labels or its licence.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.about.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The tensor of a constant, if there is one of that name.
    pub fn constant(&self, name: &str) -> Option<&Tensor<'static>> {
        self.fact(*self.names.get(name)?).constant.as_ref()
    }

    /// The nodes, each after those that it reads.
    pub fn nodes(&self) -> impl Iterator<Item = NodeRef<'_>> {
        self.nodes.iter().map(|node| NodeRef { graph: self, node })
    }

    /// Refuses, as `unsupported`, every `ScatterReduce` that PopART could not run.
    pub fn check_strict(&self) -> Result<()> {
        let check =
            |node: &Node| node.operator.check_strict(&self.site(node)).map_err(|e| e.in_node(&node.name));
        Error::gather(self.nodes.iter().filter_map(|node| check(node).err()).collect())
    }

    /// What is legal in the graph, but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let warning =
            |node: &Node| Some(format!("node `{}`: {}", node.name, node.operator.warning(&self.site(node))?));
        self.nodes.iter().filter_map(warning).collect()
    }

    pub(crate) fn find(&self, name: &str) -> Result<ValueId> {
        self.names.get(name).copied().ok_or_else(|| {
            let known = self.values.iter().map(|value| &*value.name);
            fault!(Graph, "no value is called `{name}`").suggest(name, known)
        })
    }

    pub(crate) fn name(&self, value: ValueId) -> &str {
        &self.values[value.0].name
    }

    pub(crate) fn fact(&self, value: ValueId) -> &Fact {
        &self.values[value.0].fact
    }

    pub(crate) fn ty(&self, value: ValueId) -> &Type {
        &self.fact(value).ty
    }

    pub(crate) fn producer(&self, value: ValueId) -> Option<&Node> {
        if let Origin::Node(node) = self.values[value.0].origin { Some(&self.nodes[node]) } else { None }
    }

    /// Makes the node that can give `value` give it.
    pub(crate) fn want(&mut self, value: ValueId) {
        if let Origin::Node(node) = self.values[value.0].origin {
            let node = &mut self.nodes[node];
            let position = value.0 - node.outputs[0].0;
            if !node.wants(position) {
                node.checked_mut().wanted[position] = true;
            }
        }
    }

    pub(crate) fn constants(&self) -> impl Iterator<Item = (ValueId, &Tensor<'static>)> {
        let constants = self.values.iter().enumerate().filter(|(_, value)| value.origin == Origin::Constant);
        constants.filter_map(|(id, value)| Some((ValueId(id), value.fact.constant.as_ref()?)))
    }

    pub(crate) fn site<'a>(&'a self, node: &'a Node) -> Site<'a> {
        let mut site = Site::new(&node.op, self.facts(&node.inputs), &node.wanted, &self.sizes);
        site.outputs = node.outputs.iter().map(|&value| self.fact(value)).collect();
        site
    }

    /// The site of a node that is not yet in the graph, whose outputs are `facts`.
    pub(crate) fn site_with<'a>(&'a self, node: &'a Node, facts: &'a [Arc<Fact>]) -> Site<'a> {
        let mut site = Site::new(&node.op, self.facts(&node.inputs), &node.wanted, &self.sizes);
        site.outputs = facts.iter().map(Arc::as_ref).collect();
        site
    }

    /// Removes the nodes that are not `kept`, whose outputs nothing may read.
    pub(crate) fn retain_nodes(&mut self, kept: &[bool]) {
        let mut position = 0;
        for (node, &is_kept) in self.nodes.iter().zip(kept) {
            for output in &node.outputs {
                let value = &mut self.values[output.0];
                if is_kept {
                    value.origin = Origin::Node(position);
                } else {
                    value.origin = Origin::Removed;
                    self.names.remove(&value.name);
                }
            }
            position += usize::from(is_kept);
        }
        let mut kept = kept.iter();
        self.nodes.retain(|_| kept.next() == Some(&true));
    }

    /// For each node, whether one of `results`, or a derivative of it, needs it.
    pub(crate) fn needed_nodes(&self, results: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        self.nodes_behind(results, Node::present_inputs)
    }

    /// For each node, whether a run must compute it for `results`.
    pub(crate) fn nodes_to_compute(&self, results: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        self.nodes_behind(results, |node| node.inputs_but(Role::GradientOnly))
    }

    fn nodes_behind<'g, Inputs: Iterator<Item = ValueId>>(
        &'g self,
        results: impl IntoIterator<Item = ValueId>,
        inputs_of: impl Fn(&'g Node) -> Inputs,
    ) -> Vec<bool> {
        let mut read = vec![false; self.values.len()];
        results.into_iter().for_each(|result| read[result.0] = true);
        let mut needed = vec![false; self.nodes.len()];
        for (node, needed) in self.nodes.iter().zip(&mut needed).rev() {
            *needed = node.outputs.iter().any(|output| read[output.0]);
            if *needed {
                inputs_of(node).for_each(|input| read[input.0] = true);
            }
        }
        needed
    }

    /// For each value, whether it is a float that may have a derivative by one of the `targets`.
    pub(crate) fn varying(&self, targets: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        let is_float = |value: ValueId| self.ty(value).dtype.is_float();
        let mut varies = vec![false; self.values.len()];
        targets.into_iter().for_each(|target| varies[target.0] = is_float(target));
        for node in &self.nodes {
            if node.inputs_but(Role::ValueOnly).any(|input| varies[input.0]) {
                node.outputs.iter().for_each(|&output| varies[output.0] |= is_float(output));
            }
        }
        varies
    }

    /// For each value, whether it is a float by which one of the `results` may have a derivative.
    pub(crate) fn influencing(&self, results: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        let is_float = |value: ValueId| self.ty(value).dtype.is_float();
        let mut influences = vec![false; self.values.len()];
        results.into_iter().for_each(|result| influences[result.0] = is_float(result));
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| influences[output.0]) {
                node.inputs_but(Role::ValueOnly).for_each(|input| influences[input.0] |= is_float(input));
            }
        }
        influences
    }

    pub(crate) fn facts(&self, values: &[Option<ValueId>]) -> Vec<Option<&Fact>> {
        values.iter().map(|value| value.map(|value| self.fact(value))).collect()
    }

    /// `stem`, or a variation of it, that no value has yet.
    pub(crate) fn fresh_name<'a>(&self, stem: &'a str) -> Cow<'a, str> {
        let mut name = Cow::from(stem);
        while self.names.contains_key(&*name) {
            name = format!("{name}_{}", self.values.len()).into();
        }
        name
    }

    pub(crate) fn define(
        &mut self,
        name: impl Into<Arc<str>>,
        fact: impl Into<Arc<Fact>>,
        origin: Origin,
    ) -> Result<ValueId> {
        let name: Arc<str> = name.into();
        let fact: Arc<Fact> = fact.into();
        self.check_free(&name)?;
        fact.ty.check_limits()?;
        let value = ValueId(self.values.len());
        self.names.insert(name.clone(), value);
        self.values.push(Value { name, fact, origin });
        Ok(value)
    }

    pub(crate) fn check_free(&self, name: &str) -> Result<()> {
        ensure!(!name.is_empty(), Graph, "a value needs a name");
        ensure!(!self.names.contains_key(name), Graph, "value `{name}` is defined twice");
        Ok(())
    }

    pub(crate) fn rename(&mut self, value: ValueId, name: Arc<str>) {
        self.names.remove(&self.values[value.0].name);
        self.names.insert(name.clone(), value);
        self.values[value.0].name = name;
    }

    pub(crate) fn add_constant(&mut self, name: &str, tensor: Tensor<'static>) -> Result<ValueId> {
        self.define(name, Fact::constant(tensor), Origin::Constant)
    }

    pub(crate) fn add_output(&mut self, value: ValueId) {
        self.outputs.push(value);
    }

    fn describe(&self, value: ValueId) -> (&str, &Type) {
        (self.name(value), self.ty(value))
    }
}
