//! Writes a model. An op that ONNX lacks is spelled in simpler ones until ONNX has them all.

use prost::Message;

use super::tensor::write_tensor;
use super::{GRAPHCORE_DOMAIN, GRAPHCORE_MEMORY, is_standard, proto, standard};
use crate::error::{Result, ensure, fault};
use crate::ir::{Attribute, Datum, Fragment, Graph, Node, Op, Operand, Splice, ValueId};
use crate::ops::combinator::{AssociativeScan, Combine, Combiner, Reduce, ReduceByIndex};
use crate::ops::generate::NamedSize;
use crate::opset::{Attributes, DTypes, Kind, OpDefinition};
use crate::program::Reduction;
use crate::tensor::{DType, Scalar, Tensor};

const OPSET: i64 = 18;
const IR_VERSION: i64 = 8;
const DEEPEST: usize = 64;

/// How `ScatterReduce` is written in ONNX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnnxDialect {
    /// In standard ops, which any runtime has.
    #[default]
    Standard,
    /// As the op of the domain `ai.graphcore`, which PopART has.
    Graphcore,
}

pub(in crate::format) fn write_model(graph: &Graph, dialect: OnnxDialect) -> Result<Vec<u8>> {
    let mut writer = Writer { graph: graph.clone(), dialect, nodes: Vec::new(), depth: 0 };
    for node in &graph.nodes {
        writer.write(node).map_err(|error| error.in_node(&node.name))?;
    }
    let declare = |value: ValueId| {
        let ty = graph.ty(value);
        let dim = |dim: &crate::ir::Dim| proto::Dimension {
            dim_value: dim.size().map(|size| size as i64),
            dim_param: dim.size().is_none().then(|| dim.to_string()),
        };
        let tensor_type = proto::TensorType {
            elem_type: ty.dtype.onnx(),
            shape: Some(proto::Shape { dim: ty.shape.iter().map(dim).collect() }),
        };
        proto::ValueInfo {
            name: graph.name(value).to_owned(),
            ty: Some(proto::Type { tensor_type: Some(tensor_type) }),
        }
    };
    let mut initializer: Vec<_> =
        graph.constants().map(|(value, tensor)| write_tensor(graph.name(value), tensor)).collect();
    for (input, default) in
        graph.inputs.iter().filter_map(|input| Some((input.value, input.default.as_ref()?)))
    {
        let name = graph.name(input);
        let ty = graph.ty(input);
        let whole = default.filled_to(
            ty.sizes().as_deref().filter(|_| default.shape().is_empty()).unwrap_or(default.shape()),
        )?;
        ensure!(
            whole.shape().len() == ty.shape.len(),
            Unsupported,
            "ONNX cannot fill `{name}`, which is {ty}, with a default number"
        );
        initializer.push(write_tensor(name, &whole));
    }
    let graphcore =
        writer.nodes.iter().any(|node| node.domain == GRAPHCORE_DOMAIN).then_some((GRAPHCORE_DOMAIN, 1));
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "strew".into(),
        opset_import: [("", OPSET)]
            .into_iter()
            .chain(graphcore)
            .map(|(domain, version)| proto::OperatorSet { domain: domain.into(), version })
            .collect(),
        graph: Some(proto::Graph {
            name: "strew".into(),
            node: writer.nodes,
            initializer,
            input: graph.inputs.iter().map(|input| declare(input.value)).collect(),
            output: graph.outputs.iter().map(|&output| declare(output)).collect(),
            sparse_initializer: Vec::new(),
        }),
    };
    let size = model.encoded_len();
    ensure!(size <= i32::MAX as usize, Limit, "the model has {size} bytes, above protobuf's limit of 2 GiB");
    Ok(model.encode_to_vec())
}

struct Writer {
    /// The source, and every node that it is spelled in, for the sake of their types.
    graph: Graph,
    dialect: OnnxDialect,
    nodes: Vec<proto::Node>,
    depth: usize,
}

impl Writer {
    fn write(&mut self, node: &Node) -> Result<()> {
        let is_body = |combiner: &Combiner| matches!(combiner.operator, Combine::Body(_));
        if let Some(reduce) = node.operator_as::<Reduce>() {
            return self.write_reduce(node, reduce);
        } else if let Some(scan) = node.operator_as::<AssociativeScan>() {
            return self.write_scan(node, scan);
        } else if node.operator_as::<ReduceByIndex>().is_some_and(|op| is_body(&op.combiner)) {
            return Err(unwritable("a body"));
        } else if let Some(NamedSize(name)) = node.operator_as() {
            return self.write_named_size(node, name);
        } else if node.op.name() == "ScatterReduce" && self.dialect == OnnxDialect::Graphcore {
            return self.write_as_is(node, GRAPHCORE_DOMAIN);
        }

        let site = self.graph.site(node);
        let fragment = Fragment::default();
        if !standard::respell(node, &site, &fragment)? {
            if is_standard(node.op.name()) && standard::is_plain(node, &site) {
                return self.write_as_is(node, "");
            }
            node.operator.expand(&site, &fragment)?;
        }
        let ops = fragment.finish();
        if ops.is_empty() || self.depth == DEEPEST {
            return Err(unwritable(node.op.name()));
        }
        self.depth += 1;
        let results =
            Spelling { writer: self, node }.splice(&ops, &|output| node.wanted.get(output) == Some(&true))?;
        self.depth -= 1;
        results.into_iter().for_each(|(position, result)| {
            self.emit("Identity", &[Some(result)], &[node.outputs[position]], &[])
        });
        Ok(())
    }

    fn write_as_is(&mut self, node: &Node, domain: &str) -> Result<()> {
        let op = node.op.name();
        let definition = OpDefinition::find(node.op.name())?;
        let mut attributes = Vec::new();
        for (name, value) in Attributes::check(&node.op, definition)?.0 {
            let value = match (definition.attributes[&name].kind, &value.0) {
                _ if domain.is_empty()
                    && ["include_initial", "out_of_range", "ties"].contains(&name.as_str()) =>
                {
                    continue;
                }
                _ if node.op.attribute(&name).is_none() => continue,
                (Kind::Dtype, Datum::Text(dtype)) => dtype.parse::<DType>()?.onnx().into(),
                (Kind::Reduction, Datum::Text(reduction)) if domain.is_empty() && reduction == "sum" => {
                    "add".into()
                }
                (Kind::Number | Kind::Proportion, Datum::Number(number)) if name != "init" => {
                    number.to_f64().into()
                }
                (Kind::Tensor, Datum::Tensor(value)) if op == "ConstantOfShape" => {
                    value.clone().reshaped(&[1]).into()
                }
                _ => value,
            };
            attributes.push((
                if name == "available_memory_proportion" { GRAPHCORE_MEMORY.to_owned() } else { name },
                value,
            ));
        }
        if let Some(value) = self.graph.fact(node.outputs[0]).constant.clone() {
            attributes = vec![("value".into(), value.into())];
        } else if op == "Split"
            && node.input(1).is_none()
            && attributes.iter().all(|(name, _)| name != "num_outputs")
        {
            attributes.push(("num_outputs".into(), node.outputs.len().into()));
        }

        // ONNX wants sizes, axes and most indices as i64, and the first two as vectors.
        let mut inputs = node.inputs.clone();
        for (input, port) in inputs.iter_mut().zip(&definition.inputs) {
            let is_integers = port.dtypes == DTypes::Integer && op != "Mod" && domain.is_empty();
            let Some(ty) = input.filter(|_| is_integers).map(|input| self.graph.ty(input).clone()) else {
                continue;
            };
            if ty.dtype != DType::I64 {
                *input = Some(
                    self.add(node, &Op::new("Cast").with("to", DType::I64), vec![*input], vec![true])?[0],
                );
            }
            if ty.shape.is_empty() && port.name != "indices" {
                let axes = self.constant(node, vec![0i64].into())?;
                *input = Some(self.add(node, &Op::new("Unsqueeze"), vec![*input, axes], vec![true])?[0]);
            }
        }
        let outputs = if domain.is_empty() || node.wanted.last() == Some(&true) {
            &node.outputs[..]
        } else {
            &node.outputs[..1]
        };
        self.emit(
            op,
            &inputs,
            outputs,
            &attributes.iter().map(|(name, value)| (name.as_str(), value.clone())).collect::<Vec<_>>(),
        );
        self.nodes.last_mut().into_iter().for_each(|written| written.domain = domain.to_owned());
        Ok(())
    }

    fn write_reduce(&mut self, node: &Node, reduce: &Reduce) -> Result<()> {
        let Combine::Named(reduction) = reduce.combiner.operator else { return Err(unwritable("a body")) };
        let axes = self.constant(node, vec![reduce.combiner.axis].into())?;
        for (input, &output) in node.inputs.iter().zip(&node.outputs) {
            let name = match reduction.on(self.graph.ty(output).dtype) {
                Reduction::Max => "ReduceMax",
                Reduction::Min => "ReduceMin",
                Reduction::Sum => "ReduceSum",
                _ => {
                    self.emit(
                        "ReduceProd",
                        &[*input, axes],
                        &[output],
                        &[("keepdims", reduce.keep_dims.into())],
                    );
                    continue;
                }
            };
            let reduced = self.add(
                node,
                &Op::new(name).with("keepdims", reduce.keep_dims),
                vec![*input, axes],
                vec![true],
            )?;
            self.emit("Identity", &[Some(reduced[0])], &[output], &[]);
        }
        Ok(())
    }

    fn write_scan(&mut self, node: &Node, scan: &AssociativeScan) -> Result<()> {
        let on_bool = node.outputs.iter().any(|&output| self.graph.ty(output).dtype == DType::Bool);
        if scan.combiner.operator != Combine::Named(Reduction::Sum) || on_bool {
            return Err(unwritable("a scan other than a sum of numbers"));
        }
        let axis = self.constant(node, Tensor::scalar(scan.combiner.axis))?;
        let attributes = [("exclusive", scan.scan.exclusive.into()), ("reverse", scan.scan.reverse.into())];
        node.inputs
            .iter()
            .zip(&node.outputs)
            .for_each(|(&input, &output)| self.emit("CumSum", &[input, axis], &[output], &attributes));
        Ok(())
    }

    fn write_named_size(&mut self, node: &Node, name: &str) -> Result<()> {
        let graph = &self.graph;
        let axis_of = |value: ValueId| graph.ty(value).shape.iter().position(|dim| dim.name() == Some(name));
        match graph.inputs.iter().find_map(|input| Some((input.value, axis_of(input.value)?))) {
            Some((input, axis)) => self.emit(
                "Shape",
                &[Some(input)],
                &node.outputs,
                &[("start", axis.into()), ("end", (axis + 1).into())],
            ),
            None => {
                let size = graph
                    .fact(node.outputs[0])
                    .tensor()
                    .ok_or_else(|| unwritable("a size that no input has"))?;
                self.emit("Constant", &[], &node.outputs, &[("value", size.into())]);
            }
        }
        Ok(())
    }

    fn constant(&mut self, owner: &Node, tensor: Tensor<'static>) -> Result<Option<ValueId>> {
        Ok(Some(self.add(owner, &Op::new("Constant").with("value", tensor), Vec::new(), vec![true])?[0]))
    }

    fn add(
        &mut self,
        owner: &Node,
        op: &Op,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<Vec<ValueId>> {
        let (node, facts) = self.graph.set_up(&owner.name, op, None, inputs, wanted)?;
        let outputs = self.graph.push_named_after(&owner.name, node, facts)?;
        self.write(&self.graph.nodes[self.graph.nodes.len() - 1].clone())?;
        Ok(outputs)
    }

    /// ONNX wants node names to be unique, and a value's name is.
    fn emit(
        &mut self,
        op: &str,
        inputs: &[Option<ValueId>],
        outputs: &[ValueId],
        attributes: &[(&str, Attribute)],
    ) {
        let name = |value: ValueId| self.graph.name(value).to_owned();
        self.nodes.push(proto::Node {
            op_type: op.to_owned(),
            name: name(outputs[0]),
            input: inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect(),
            output: outputs.iter().copied().map(name).collect(),
            attribute: attributes.iter().map(|(name, value)| write_attribute(name, value)).collect(),
            domain: String::new(),
        });
    }
}

fn unwritable(what: &str) -> crate::error::Error {
    fault!(Unsupported, "ONNX's opset {OPSET} has no way to say {what}")
        .with_help("write the graph as .json instead")
}

fn write_attribute(name: &str, value: &Attribute) -> proto::Attribute {
    let empty = proto::Attribute { name: name.to_owned(), ..Default::default() };
    match &value.0 {
        Datum::Text(text) => {
            proto::Attribute { kind: proto::Attribute::STRING, s: Some(text.clone().into_bytes()), ..empty }
        }
        Datum::Tensor(tensor) => {
            proto::Attribute { kind: proto::Attribute::TENSOR, t: Some(write_tensor("", tensor)), ..empty }
        }
        Datum::List(items) => proto::Attribute {
            kind: proto::Attribute::INTS,
            ints: items.iter().filter_map(Attribute::as_i64).collect(),
            ..empty
        },
        Datum::Number(number) if matches!(number, Scalar::Float(_)) || value.as_i64().is_none() => {
            proto::Attribute { kind: proto::Attribute::FLOAT, f: Some(number.to_f64() as f32), ..empty }
        }
        _ => proto::Attribute { kind: proto::Attribute::INT, i: value.as_i64(), ..empty },
    }
}

struct Spelling<'a> {
    writer: &'a mut Writer,
    node: &'a Node,
}

impl Splice for Spelling<'_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        operand.as_input().map(|position| self.node.input(position))
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        self.writer.add(self.node, op, inputs, wanted)
    }
}
