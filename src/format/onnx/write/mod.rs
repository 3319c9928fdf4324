//! Writes a model.

mod indexed;
mod kernels;
mod node;
mod popart;
mod sizes;
mod spell;
mod widen;
mod writer;

use std::collections::HashSet;

use prost::Message;

use self::kernels::Opset;
use self::writer::Writer;
use crate::error::{Code, Result, ensure, fault};
use crate::format::onnx::history::GRAPHCORE_DOMAIN;
use crate::format::onnx::proto;
use crate::format::onnx::tensor::write_tensor;
use crate::ir::{Dim, Graph, ValueId};

/// Which runtime an ONNX model is written for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnnxDialect {
    /// Standard ops of opset 18, which any runtime has.
    #[default]
    Standard,
    /// For PopART: opset 11 where the graph allows it, and `ScatterReduce` as the op of the domain
    /// `ai.graphcore` where PopART can run it.
    Graphcore,
}

/// A graph as ONNX, from [`Graph::to_onnx`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnnxModel {
    /// What an `.onnx` file holds.
    pub bytes: Vec<u8>,
    /// What in it is valid and right, but more than its runtime can run.
    pub warnings: Vec<String>,
}

pub(in crate::format) fn write_model(graph: &Graph, dialect: OnnxDialect) -> Result<OnnxModel> {
    if let Some(name) = graph.free_sizes().first() {
        let error =
            fault!(Unsupported, "ONNX has no size but those of its inputs, and no input has `{name}`");
        return Err(error.with_help(format!("give it a number, as in `--dim {name}=1000`")));
    }
    if dialect == OnnxDialect::Standard {
        return write(graph, dialect, Opset::Eighteen);
    }
    match write(graph, dialect, Opset::Eleven) {
        Err(error) if error.code() == Code::Unsupported => {
            let mut model = write(graph, dialect, Opset::Eighteen)?;
            let node = error.node().unwrap_or_default();
            let reason = error.message();
            model.warnings.push(format!(
                "the model has opset 18, and PopART reads 6 to 11. For node `{node}`, {reason}"
            ));
            Ok(model)
        }
        written => written,
    }
}

fn write(graph: &Graph, dialect: OnnxDialect, opset: Opset) -> Result<OnnxModel> {
    let mut writer = Writer::new(graph, opset, dialect == OnnxDialect::Graphcore);
    for node in &graph.nodes {
        writer.write(node).map_err(|error| error.in_node(&node.name))?;
    }
    let mut imports = vec![proto::OperatorSet { domain: String::new(), version: opset.number() }];
    if writer.nodes.iter().any(|node| node.domain == GRAPHCORE_DOMAIN) {
        imports.push(proto::OperatorSet { domain: GRAPHCORE_DOMAIN.into(), version: 1 });
    }
    let mut written = proto::Graph {
        name: "strew".into(),
        node: writer.nodes,
        initializer: initializers(graph)?,
        input: graph.inputs.iter().map(|input| declare(graph, input.value)).collect(),
        output: graph.outputs.iter().map(|&output| declare(graph, output)).collect(),
        sparse_initializer: Vec::new(),
    };
    drop_unread_constants(&mut written);
    let model = proto::Model {
        ir_version: opset.ir_version(),
        producer_name: "strew".into(),
        doc_string: graph.about.description.clone().unwrap_or_default(),
        metadata_props: graph
            .metadata()
            .map(|(key, value)| proto::KeyValue { key: key.into(), value: value.into() })
            .collect(),
        opset_import: imports,
        graph: Some(written),
        functions: Vec::new(),
    };
    let size = model.encoded_len();
    ensure!(size <= i32::MAX as usize, Limit, "the model has {size} bytes, above protobuf's limit of 2 GiB");
    Ok(OnnxModel { bytes: model.encode_to_vec(), warnings: writer.warnings.into_iter().collect() })
}

/// Such as the axes that have become attributes.
fn drop_unread_constants(graph: &mut proto::Graph) {
    let inputs = graph.node.iter().flat_map(|node| &node.input);
    let read: HashSet<String> =
        inputs.chain(graph.output.iter().map(|output| &output.name)).cloned().collect();
    graph.node.retain(|node| !node.input.is_empty() || read.contains(&node.output[0]));
}

/// The constants, and the inputs' defaults.
fn initializers(graph: &Graph) -> Result<Vec<proto::Tensor>> {
    let mut tensors =
        Vec::from_iter(graph.constants().map(|(value, tensor)| write_tensor(graph.name(value), tensor)));
    for input in &graph.inputs {
        let Some(default) = &input.default else { continue };
        let name = graph.name(input.value);
        let ty = graph.ty(input.value);
        let whole = match ty.sizes() {
            Some(sizes) if default.shape().is_empty() => default.filled_to(&sizes)?,
            _ => default.clone(),
        };
        ensure!(
            whole.shape().len() == ty.shape.len(),
            Unsupported,
            "ONNX cannot fill `{name}`, which is {ty}, with a default number"
        );
        tensors.push(write_tensor(name, &whole));
    }
    Ok(tensors)
}

fn declare(graph: &Graph, value: ValueId) -> proto::ValueInfo {
    let ty = graph.ty(value);
    let dimension = |dim: &Dim| match dim.size() {
        Some(size) => proto::Dimension { dim_value: Some(size as i64), dim_param: None },
        None => proto::Dimension { dim_value: None, dim_param: Some(dim.to_string()) },
    };
    let shape = proto::Shape { dim: ty.shape.iter().map(dimension).collect() };
    let tensor_type = proto::TensorType { elem_type: ty.dtype.onnx(), shape: Some(shape) };
    proto::ValueInfo {
        name: graph.name(value).to_owned(),
        ty: Some(proto::Type { tensor_type: Some(tensor_type) }),
    }
}
