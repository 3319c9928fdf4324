//! A case that has been drawn, and the graph that it was drawn for.

use std::io::Write;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Result, ensure, fault};
use crate::format::OutputFile;
use crate::ir::{Graph, Node, Op, ValueId};
use crate::judge::{Expansion, Subject};
use crate::ops::indexed::Addressing;
use crate::opset::BuiltIn;
use crate::runtime::{Options, Outputs};
use crate::tensor::Tensor;

/// The second input of most ops that the judge knows.
const INDEX_INPUTS: &[&str] = &["indices", "scatter_indices", "start_indices", "offsets", "write_indices"];

pub(super) type Sizes = IndexMap<String, usize>;

/// A graph of one node, whose sizes may have names.
#[derive(Clone)]
pub(super) struct Template {
    pub graph: Arc<Graph>,
    /// The position of the input that holds the indices, unless they are a constant.
    pub index_input: Option<usize>,
}

/// What indices may be.
#[derive(Clone)]
pub(super) struct IndexRule {
    /// For each member of a tuple, one more than the greatest that is in range.
    pub bounds: Vec<usize>,
    /// How many elements lie between two members of a tuple.
    pub step: usize,
    pub may_be_negative: bool,
    pub may_be_outside: bool,
    pub are_offsets: bool,
}

/// A graph with numbers for sizes, and inputs on which it runs.
#[derive(Clone)]
pub(crate) struct Sample {
    pub(super) template: Template,
    pub(super) sizes: Sizes,
    pub graph: Graph,
    pub inputs: Vec<Tensor<'static>>,
}

impl Template {
    pub fn new(graph: Graph) -> Result<Template> {
        let (_, node) = Subject::of(&graph).map_err(|error| {
            fault!(Unsupported, "cases can be drawn only for a graph of one scatter, gather or grad op")
                .with_help(error.message())
        })?;
        let definition = crate::opset::OpDefinition::find(node.op.name())?;
        let slot = definition.inputs.iter().position(|port| INDEX_INPUTS.contains(&port.name.as_str()));
        let index_input = slot.and_then(|slot| input_position(&graph, node.input(slot)?));
        for (name, ty) in graph.inputs().chain(graph.outputs()) {
            let is_storable = ty.dtype != crate::tensor::DType::BF16;
            ensure!(is_storable, Unsupported, "`{name}` is bf16, which an .npz file cannot hold");
        }
        Ok(Template { graph: Arc::new(graph), index_input })
    }

    pub fn size_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.graph.sizes.keys().map(|name| name.to_string()).collect();
        names.sort_unstable();
        names
    }

    pub fn at(&self, sizes: &Sizes) -> Result<Graph> {
        self.graph.with_sizes(&Vec::from_iter(sizes.iter().map(|(name, &size)| (name.as_str(), size))))
    }
}

impl IndexRule {
    /// For a graph with numbers for sizes.
    pub fn of(graph: &Graph) -> Result<IndexRule> {
        let (_, node) = Subject::of(graph)?;
        let shape =
            |slot: usize| node.input(slot).and_then(|value| graph.ty(value).sizes()).unwrap_or_default();
        if let Some(rule) = IndexRule::of_windows(&node.op, &shape(0), &shape(1)) {
            return Ok(rule);
        }
        let (access, table) = Expansion::of(graph)?
            .first_access()
            .ok_or_else(|| fault!(Unsupported, "its sizes must not depend on data"))?;
        let axis = access.axis();
        let are_offsets = matches!(access.addressing, Addressing::Segments { .. });
        let bounds = match access.addressing {
            Addressing::Tuples { .. } => table[axis..][..shape(1).last().copied().unwrap_or(0)].to_vec(),
            Addressing::Segments { .. } => vec![shape(0).get(axis).map_or(1, |updates| updates + 1)],
            _ => vec![table[axis]],
        };
        let may_be_outside = access.range.skips && !are_offsets;
        Ok(IndexRule { bounds, step: 1, may_be_negative: access.range.wraps, may_be_outside, are_offsets })
    }

    /// StableHLO's ops take any index, and say on which axis each member starts.
    fn of_windows(op: &Op, operand: &[usize], indices: &[usize]) -> Option<IndexRule> {
        let name = match op.name() {
            name if name == BuiltIn::StableHloScatter.name() => "scatter_dims_to_operand_dims",
            name if name == BuiltIn::StableHloGather.name() => "start_index_map",
            _ => return None,
        };
        let axes = op.attribute(name).and_then(|axes| axes.as_list()).unwrap_or_default();
        let vector_axis = op.attribute("index_vector_dim").and_then(|axis| axis.as_i64()).unwrap_or(0);
        Some(IndexRule {
            bounds: axes.iter().filter_map(|axis| Some(operand[axis.as_i64()? as usize])).collect(),
            step: indices.iter().skip(vector_axis as usize + 1).product(),
            may_be_negative: false,
            may_be_outside: true,
            are_offsets: false,
        })
    }

    pub fn bound_at(&self, position: usize) -> usize {
        self.bounds[position / self.step % self.bounds.len()]
    }
}

impl Sample {
    /// Fails if the graph does not run on these inputs.
    pub(super) fn new(
        template: &Template,
        sizes: Sizes,
        graph: Graph,
        inputs: Vec<Tensor<'static>>,
    ) -> Result<Sample> {
        let mut sample = Sample { template: template.clone(), sizes, graph, inputs };
        sample.put_in_forward_output()?;
        sample.run()?;
        Ok(sample)
    }

    pub fn named_inputs(&self) -> Vec<(&str, Tensor<'_>)> {
        self.graph.inputs().map(|(name, _)| name).zip(self.inputs.iter().map(Tensor::borrowed)).collect()
    }

    pub fn elements(&self) -> usize {
        self.inputs.iter().map(Tensor::len).sum()
    }

    /// As a case file, with strew's outputs as the expected ones.
    pub fn save(&self, file: &OutputFile, description: &str) -> Result<()> {
        let outputs = self.run()?;
        let case = serde_json::json!({
            "description": description,
            "graph": crate::format::json::graph_to_value(&self.graph),
            "inputs": IndexMap::<_, _>::from_iter(self.named_inputs()),
            "outputs": IndexMap::<_, _>::from_iter(outputs.iter()),
        });
        file.write(|out: &mut dyn Write| writeln!(out, "{case}"))
    }

    fn run(&self) -> Result<Outputs> {
        self.graph.compile(&Options::default())?.run(self.named_inputs())
    }

    /// A grad op that reads the output of its scatter may count on getting the true one.
    fn put_in_forward_output(&mut self) -> Result<()> {
        const OUTPUT: usize = 3;
        let (subject, node) = Subject::of(&self.graph)?;
        let position = node.input(OUTPUT).and_then(|value| input_position(&self.graph, value));
        let Some((position, (op, slots))) =
            position.zip(forward_of(node)).filter(|_| subject == Subject::ScatterGradient)
        else {
            return Ok(());
        };
        let mut graph = self.graph.clone();
        let operands: Vec<Option<ValueId>> = slots.iter().map(|&slot| node.input(slot)).collect();
        let name = graph.fresh_name("forward").into_owned();
        graph.outputs = graph.add_node(&name, &op, operands, &[&name])?[..1].to_vec();
        self.inputs[position] = graph.compile(&Options::default())?.run(self.named_inputs())?.take_at(0)?;
        Ok(())
    }
}

/// The scatter that a grad op belongs to, and the slots of the grad op that hold its inputs.
fn forward_of(node: &Node) -> Option<(Op, [usize; 3])> {
    let forwards = [
        (BuiltIn::ScatterReduce, [2, 1, 4]),
        (BuiltIn::ScatterElements, [4, 1, 2]),
        (BuiltIn::ScatterND, [4, 1, 2]),
    ];
    let (forward, slots) =
        forwards.into_iter().find(|(op, _)| node.op.name().strip_suffix("Grad") == Some(op.name()))?;
    let mut op = forward.with_attributes_of(&node.op);
    op.attributes.retain(|name, _| forward.definition().attributes.contains_key(name));
    Some((op, slots))
}

fn input_position(graph: &Graph, value: ValueId) -> Option<usize> {
    graph.inputs.iter().position(|input| input.value == value)
}
