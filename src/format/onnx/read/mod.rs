//! Reads a model. Declared shapes are trusted only for the inputs, since exporters get the others wrong.

mod branches;
mod builder;
mod lacking;
mod loops;
mod reader;
mod sequences;
mod unpack;
mod upgrade;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use prost::Message;

use self::reader::Reader;
use self::unpack::{Block, Provenance};
use crate::error::{Result, fault};
use crate::format::onnx::proto;
use crate::format::onnx::tensor::{read_dtype, read_tensor};
use crate::ir::{About, Dim, Graph, Type, ValueId};
use crate::opset::Registry;

/// `file` is where the bytes come from, unless that is memory.
pub(in crate::format) fn read_model(bytes: &[u8], file: Option<&Path>, registry: &Registry) -> Result<Graph> {
    let model = proto::Model::decode(bytes).map_err(|cause| proto::undecodable("model", &cause))?;
    let graph = model.graph.as_ref().ok_or_else(|| fault!(Parse, "not an ONNX model: it has no graph"))?;
    let source = Source {
        ir_version: model.ir_version,
        graph,
        block: unpack::unpack(&model, graph, Provenance { file, registry })?,
        file,
    };

    let about = About {
        description: Some(model.doc_string.clone()).filter(|text| !text.is_empty()),
        metadata: model.metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect(),
    };
    Ok(Graph { about, ..source.read_as_it_was_meant()? })
}

struct Source<'m> {
    ir_version: i64,
    graph: &'m proto::Graph,
    block: Block<'m>,
    file: Option<&'m Path>,
}

struct Reading {
    graph: Result<Graph>,
    has_open_branches: bool,
}

impl Source<'_> {
    /// Where the branches of an `If` differ in rank, the rest of the model tells which of them it was made for.
    fn read_as_it_was_meant(&self) -> Result<Graph> {
        let first = self.read(true);
        if !first.has_open_branches || self.has_declared_ranks(&first.graph) {
            return first.graph;
        }
        let second = self.read(false);
        let is_better =
            self.has_declared_ranks(&second.graph) || (first.graph.is_err() && second.graph.is_ok());
        if is_better { second.graph } else { first.graph }
    }

    fn read(&self, expected_condition: bool) -> Reading {
        let mut reader = Reader::new(&self.block, self.file, expected_condition);
        let defaults = self.add_inputs(&mut reader);
        reader.add_initializers(&self.block, &defaults);
        reader.add_nodes(&self.block);
        Reading { has_open_branches: reader.has_open_branches, graph: reader.finish(&self.block.outputs) }
    }

    /// Returns their names. From IR version 4 on, an initializer that is also an input is its default.
    fn add_inputs(&self, reader: &mut Reader) -> HashSet<&str> {
        let initializers: HashMap<&str, &proto::Tensor> =
            self.graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let types: Vec<Type> = self.graph.input.iter().filter_map(|input| read_type(input).ok()).collect();
        reader.assembler.graph.declare_sizes(&types);
        let mut names = HashSet::new();
        for input in &self.graph.input {
            let name = input.name.as_str();
            let default = initializers.get(name).copied();
            if default.is_some_and(|default| self.ir_version < 4 || reader.can_skip(name, default.data_type))
            {
                continue;
            }
            let added = self.add_input(&mut reader.assembler.graph, input, default);
            reader.assembler.defined(name, added.map_err(|error| error.context(format!("input `{name}`"))));
            names.insert(name);
        }
        names
    }

    fn add_input(
        &self,
        graph: &mut Graph,
        input: &proto::ValueInfo,
        default: Option<&proto::Tensor>,
    ) -> Result<ValueId> {
        let default = default.map(|tensor| read_tensor(tensor, self.file)).transpose()?;
        let ty = read_type(input).or_else(|error| default.as_ref().map(Type::of).ok_or(error))?;
        graph.add_input(&input.name, ty, default)
    }

    fn has_declared_ranks(&self, graph: &Result<Graph>) -> bool {
        let Ok(graph) = graph else { return false };
        let mut outputs = graph.outputs().zip(&self.graph.output);
        outputs.all(|((_, found), declared)| {
            read_type(declared).ok().is_none_or(|declared| declared.shape.len() == found.shape.len())
        })
    }
}

fn read_type(value: &proto::ValueInfo) -> Result<Type> {
    let tensor = value.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let tensor = tensor.ok_or_else(|| fault!(Unsupported, "it is not a tensor"))?;
    let shape = tensor.shape.as_ref().ok_or_else(|| fault!(Unsupported, "it must declare its rank"))?;
    let dim = |(axis, dim): (usize, &proto::Dimension)| match (dim.dim_value, dim.dim_param.as_deref()) {
        (Some(size @ 0..), _) => Dim::fixed(size.into()),
        (_, Some(name)) if !matches!(name, "" | "?" | "None") => name.into(),
        _ => format!("{}#{axis}", value.name).as_str().into(),
    };
    Ok(Type::new(read_dtype(tensor.elem_type)?, shape.dim.iter().enumerate().map(dim)))
}
