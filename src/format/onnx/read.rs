//! Reads a model. Declared shapes are trusted only for the inputs, since exporters get the others wrong.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use indexmap::IndexMap;
use prost::Message;

use super::tensor::{read_dtype, read_tensor};
use super::upgrade::{self, NEWEST_OPSET};
use super::{GRAPHCORE_DOMAIN, is_standard, proto};
use crate::error::{Result, ensure, fault};
use crate::ir::{Attribute, Dim, Graph, NamedNode, Op, Origin, Type, ValueId};
use crate::opset::{Assembler, is_built_in};
use crate::runtime::Options;
use crate::tensor::{Scalar, Tensor};

pub(in crate::format) fn read_model(bytes: &[u8], file: Option<&Path>) -> Result<Graph> {
    let model = proto::Model::decode(bytes).map_err(|cause| fault!(Parse, "not an ONNX model: {cause}"))?;
    let graph = model.graph.as_ref().ok_or_else(|| fault!(Parse, "not an ONNX model: it has no graph"))?;
    let opset = model
        .opset_import
        .iter()
        .find(|set| is_default_domain(&set.domain))
        .map_or(NEWEST_OPSET, |set| set.version);
    ensure!(
        (1..=NEWEST_OPSET).contains(&opset),
        Unsupported,
        "the model has opset {opset}, and strew reads 1 to {NEWEST_OPSET}"
    );
    let mut reader = Reader { assembler: Assembler::default(), file, opset, unsupported: IndexMap::new() };

    // From IR version 4 on, an initializer that is also an input is that input's default.
    let initializers: HashMap<&str, &proto::Tensor> =
        graph.initializer.iter().map(|tensor| (&*tensor.name, tensor)).collect();
    let inputs =
        graph.input.iter().filter(|input| model.ir_version >= 4 || !initializers.contains_key(&*input.name));
    let mut defaults = HashSet::new();
    for input in inputs {
        let default = initializers.get(&*input.name).map(|tensor| read_tensor(tensor, file)).transpose()?;
        let ty = read_type(input).or_else(|error| default.as_ref().map(Type::of).ok_or(error));
        let added = ty.and_then(|ty| reader.assembler.graph.add_input(&input.name, ty, default));
        reader
            .assembler
            .defined(&input.name, added.map_err(|error| error.context(format!("input `{}`", input.name))));
        defaults.insert(&*input.name);
    }
    reader.add_graph(graph, &defaults, &mut Scope::default())?;
    graph.output.iter().for_each(|output| reader.assembler.add_output(&output.name, |error| error));

    if !reader.unsupported.is_empty() {
        let ops: Vec<String> = reader
            .unsupported
            .iter()
            .map(|(op, (count, first))| format!("{op} ({count} in all, first at `{first}`)"))
            .collect();
        return Err(fault!(Unsupported, "the model has ops that strew lacks: {}", ops.join(", "))
            .with_help("`strew ops` lists those that it has"));
    }
    reader.assembler.finish()
}

fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn read_type(input: &proto::ValueInfo) -> Result<Type> {
    let tensor = input
        .ty
        .as_ref()
        .and_then(|ty| ty.tensor_type.as_ref())
        .ok_or_else(|| fault!(Unsupported, "it is not a tensor"))?;
    let shape = tensor.shape.as_ref().ok_or_else(|| fault!(Unsupported, "it must declare its rank"))?;
    let dim = |(axis, dim): (usize, &proto::Dimension)| match (dim.dim_value, dim.dim_param.as_deref()) {
        (Some(size @ 0..), _) => Dim::fixed(size.into()),
        (_, Some(name)) if !matches!(name, "" | "?" | "None") => name.into(),
        _ => format!("{}#{axis}", input.name).as_str().into(),
    };
    Ok(Type::new(read_dtype(tensor.elem_type)?, shape.dim.iter().enumerate().map(dim)))
}

/// The names inside a branch, which other branches may use again.
#[derive(Default)]
struct Scope<'a> {
    /// `None` outside any branch.
    outer: Option<(&'a Scope<'a>, String)>,
    renamed: HashMap<String, String>,
}

impl Scope<'_> {
    fn lookup(&self, name: &str) -> String {
        let outer = || self.outer.as_ref().map_or_else(|| name.to_owned(), |(outer, _)| outer.lookup(name));
        self.renamed.get(name).cloned().unwrap_or_else(outer)
    }

    fn define(&mut self, name: &str) -> String {
        if let Some((_, prefix)) = self.outer.as_ref().filter(|_| !name.is_empty()) {
            self.renamed.insert(name.to_owned(), format!("{prefix}/{name}"));
        }
        self.lookup(name)
    }
}

struct Reader<'a> {
    assembler: Assembler,
    file: Option<&'a Path>,
    opset: i64,
    /// For each op, how often it occurs and where first.
    unsupported: IndexMap<String, (usize, String)>,
}

impl Reader<'_> {
    fn add_graph(&mut self, graph: &proto::Graph, defaults: &HashSet<&str>, scope: &mut Scope) -> Result<()> {
        ensure!(graph.sparse_initializer.is_empty(), Unsupported, "the model has sparse initializers");
        for tensor in graph.initializer.iter().filter(|tensor| !defaults.contains(&*tensor.name)) {
            let name = scope.define(&tensor.name);
            let added = read_tensor(tensor, self.file)
                .and_then(|tensor| self.assembler.graph.add_constant(&name, tensor));
            self.assembler.defined(&name, added);
        }
        for proto in &graph.node {
            let node = NamedNode {
                op: Op::new(&proto.op_type),
                name: Some(proto.name.clone()).filter(|name| !name.is_empty()),
                inputs: proto.input.iter().map(|name| scope.lookup(name)).collect(),
                outputs: proto.output.iter().map(|name| scope.define(name)).collect(),
            };
            let added = match (is_default_domain(&proto.domain), proto.op_type.as_str()) {
                (true, "If") => self.add_branch(proto, &node, scope),
                _ => self.add_node(proto, node.clone()),
            };
            if !matches!(added, Ok(true)) {
                self.assembler.give_up(node.outputs.iter().map(String::as_str));
            }
            added.err().into_iter().for_each(|error| self.assembler.report(error.in_node(node.name())));
        }
        Ok(())
    }

    /// Returns false if strew lacks the op.
    fn add_node(&mut self, proto: &proto::Node, mut node: NamedNode) -> Result<bool> {
        let domain = proto.domain.as_str();
        let op = proto.op_type.as_str();
        let lacking = match domain {
            _ if is_built_in(op) == Some(false) => None,
            GRAPHCORE_DOMAIN if op == "ScatterReduce" => None,
            _ if !is_default_domain(domain) => Some(format!("{domain}.{op}")),
            _ if !is_standard(op) && !upgrade::is_alias(op) => Some(op.to_owned()),
            _ => (self.opset < upgrade::oldest_opset(op)).then(|| format!("{op} of opset {}", self.opset)),
        };
        if let Some(lacking) = lacking {
            self.unsupported.entry(lacking).or_insert_with(|| (0, node.name().to_owned())).0 += 1;
            return Ok(false);
        }
        for attribute in &proto.attribute {
            node.op.attributes.insert(attribute.name.clone(), self.read_attribute(attribute)?);
        }
        if upgrade::upgrade(&mut node, self.opset, &mut self.assembler)? {
            self.assembler.add_node(&node)?;
            return Ok(true);
        }
        Ok(false)
    }

    fn read_attribute(&self, proto: &proto::Attribute) -> Result<Attribute> {
        Ok(match (proto.kind, &proto.t) {
            (proto::Attribute::FLOAT, _) => proto.f().into(),
            (proto::Attribute::INT, _) => proto.i().into(),
            (proto::Attribute::STRING, _) => (&*String::from_utf8_lossy(proto.s())).into(),
            (proto::Attribute::TENSOR, Some(tensor)) => read_tensor(tensor, self.file)?.into(),
            (proto::Attribute::FLOATS, _) => proto.floats.clone().into(),
            (proto::Attribute::INTS, _) => proto.ints.clone().into(),
            (kind, _) => {
                return Err(fault!(
                    Unsupported,
                    "attribute `{}` has ONNX's attribute type {kind}",
                    proto.name
                ));
            }
        })
    }

    /// Puts the branch that is taken in the place of an `If`.
    fn add_branch(&mut self, proto: &proto::Node, node: &NamedNode, scope: &Scope) -> Result<bool> {
        ensure!(node.inputs.len() == 1, Arity, "If has one input, but the node gives {}", node.inputs.len());
        let condition = self.assembler.lookup(&node.inputs[0])?;
        let holds = condition.map(|condition| decide(&self.assembler.graph, condition)).transpose()?;
        self.assembler.graph.assert_guessed_ranks();
        // Without a condition both are read, for the sake of the ops that they lack.
        for (name, _) in [("then_branch", true), ("else_branch", false)]
            .into_iter()
            .filter(|branch| holds.is_none_or(|holds| holds == branch.1))
        {
            let branch = proto
                .attribute
                .iter()
                .find(|attribute| attribute.name == name)
                .and_then(|attribute| attribute.g.as_ref());
            let branch = branch.ok_or_else(|| fault!(Attribute, "If needs the graph `{name}`"))?;
            let given = branch.output.len();
            let named = node.outputs.len();
            ensure!(given == named, Arity, "its `{name}` has {given} outputs, but the node names {named}");
            let prefix = format!("{}/{name}", node.outputs.first().map_or("", String::as_str));
            let mut inner = Scope { outer: Some((scope, prefix)), renamed: HashMap::new() };
            self.add_graph(branch, &HashSet::new(), &mut inner)?;
            for (result, output) in branch
                .output
                .iter()
                .zip(&node.outputs)
                .filter(|(_, output)| holds.is_some() && !output.is_empty())
            {
                let inputs = vec![inner.lookup(&result.name)];
                let outputs = vec![output.clone()];
                self.assembler.add_node(&NamedNode {
                    op: Op::new("Identity"),
                    name: None,
                    inputs,
                    outputs,
                })?;
            }
        }
        Ok(holds.is_some())
    }
}

/// The value of a condition that follows from constants, ranks and fixed sizes.
fn decide(graph: &Graph, condition: ValueId) -> Result<bool> {
    let name = graph.name(condition);
    let ty = graph.ty(condition);
    ensure!(
        ty.element_count() == Some(1),
        Shape,
        "the condition `{name}` is {ty}, but must have one element"
    );
    let value = compute(graph, condition)?;
    let help = "export the model with the branch that you need, or with fixed sizes";
    let unknown = || {
        fault!(
            Unsupported,
            "the condition `{name}` depends on the inputs, and If is resolved at compile time"
        )
        .with_help(help)
    };
    Ok(!value.ok_or_else(unknown)?.get(0).same_number(Scalar::Int(0)))
}

/// Runs what `value` needs, back to the values that inference knows, unless that includes an input.
fn compute(graph: &Graph, value: ValueId) -> Result<Option<Tensor<'static>>> {
    if let Some(known) = graph.fact(value).tensor() {
        return Ok(Some(known));
    }
    let mut known = Vec::new();
    let mut nodes = BTreeSet::new();
    let mut seen = HashSet::from([value]);
    let mut waiting = vec![value];
    while let Some(next) = waiting.pop() {
        match (graph.fact(next).tensor(), graph.values[next.0].origin) {
            (Some(tensor), _) => known.push((next, tensor)),
            (None, Origin::Node(node)) => {
                nodes.insert(node);
                waiting.extend(graph.nodes[node].present_inputs().filter(|&input| seen.insert(input)));
            }
            (None, _) => return Ok(None),
        }
    }
    let mut closed = Graph::default();
    let mut copies = HashMap::new();
    for (value, tensor) in known {
        copies.insert(value, closed.add_constant(graph.name(value), tensor)?);
    }
    for node in nodes.into_iter().map(|node| &graph.nodes[node]) {
        let inputs = node.inputs.iter().map(|input| input.map(|input| copies[&input])).collect();
        let (copy, facts) = closed.set_up(&node.name, &node.op, None, inputs, node.wanted.clone())?;
        copies.extend(node.outputs.iter().copied().zip(closed.push_named_after(&node.name, copy, facts)?));
    }
    closed.add_output(copies[&value]);
    let mut outputs = closed.compile(&Options::default())?.run(Vec::<(&str, _)>::new())?;
    outputs.take(closed.name(copies[&value])).map(Some)
}
