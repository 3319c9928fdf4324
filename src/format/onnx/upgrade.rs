//! Brings a node of any opset into the form of opset 18, which strew's ops have.

use super::GRAPHCORE_MEMORY;
use crate::error::{Result, ensure, fault};
use crate::ir::{Attribute, NamedNode};
use crate::opset::Assembler;
use crate::tensor::{DType, Scalar, Tensor};

pub(super) const NEWEST_OPSET: i64 = 29;

/// The first opset in which an op has a form that can be upgraded.
pub(super) fn oldest_opset(op: &str) -> i64 {
    match op {
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "Equal" | "Less" | "Greater" | "And" | "Or" | "Gemm" => 7,
        "Tile" | "Cast" => 6,
        "Concat" => 4,
        "Split" => 2,
        _ => 1,
    }
}

/// ONNX's ops that are one of our combinators.
pub(super) fn is_alias(op: &str) -> bool {
    matches!(op, "CumSum" | "ReduceProd")
}

/// The attributes that later became inputs, in order from input 1 on, and the opset in which they did.
fn former_attributes(op: &str) -> (&'static [&'static str], i64) {
    match op {
        "Reshape" => (&["shape"], 5),
        "Slice" => (&["starts", "ends", "axes"], 10),
        "TopK" => (&["k"], 10),
        "Clip" => (&["min", "max"], 11),
        "Squeeze" | "Unsqueeze" | "ReduceSum" => (&["axes"], 13),
        "Split" => (&["split"], 13),
        "ReduceMax" | "ReduceMin" | "ReduceMean" | "ReduceProd" => (&["axes"], 18),
        _ => (&[], 0),
    }
}

/// Returns false if an input that it needs is faulty.
pub(super) fn upgrade(node: &mut NamedNode, opset: i64, assembler: &mut Assembler) -> Result<bool> {
    let op = node.op.name.clone();
    let attributes = &mut node.op.attributes;
    if let Some(proportion) = attributes.shift_remove(GRAPHCORE_MEMORY) {
        attributes.insert("available_memory_proportion".into(), proportion);
    }
    // Hints for other runtimes, and choices that only matter for dtypes that strew lacks.
    attributes.retain(|name, _| {
        !name.starts_with("__")
            && !["consumed_inputs", "saturate", "round_mode", "stash_type"].contains(&name.as_str())
    });
    ensure!(
        attributes.shift_remove("fmod").is_none_or(|fmod| fmod.as_i64() == Some(0)),
        Unsupported,
        "Mod with `fmod` is not supported"
    );

    let (former, since) = former_attributes(&op);
    let changed = opset < since || is_alias(&op) || (op.ends_with("Softmax") && opset < 13);
    let Some(first) = node.inputs.first().filter(|_| changed) else { return Ok(true) };
    let Some(ty) = assembler.lookup(first)?.map(|first| assembler.graph.ty(first).clone()) else {
        return Ok(false);
    };
    for (position, name) in (1..).zip(former).filter(|_| opset < since) {
        let Some(value) = node.op.attributes.shift_remove(*name) else { continue };
        let numbers: Vec<Scalar> = value
            .as_list()
            .unwrap_or(std::slice::from_ref(&value))
            .iter()
            .filter_map(Attribute::as_scalar)
            .collect();
        let (dtype, shape) =
            if &*op == "Clip" { (ty.dtype, vec![]) } else { (DType::I64, vec![numbers.len()]) };
        let constant = assembler.graph.fresh_name(&format!("{} ({name})", node.name()));
        assembler.graph.add_constant(&constant, Tensor::from_scalars(dtype, &shape, numbers)?)?;
        node.inputs.resize(node.inputs.len().max(position + 1), String::new());
        node.inputs[position] = constant.to_string();
    }

    if op.ends_with("Softmax") {
        // It used to flatten everything from the axis on, which is the same only for the last one.
        let axis = node.op.attributes.entry("axis".into()).or_insert(1.into()).as_i64();
        ensure!(
            axis == Some(-1) || axis == Some(ty.shape.len() as i64 - 1),
            Unsupported,
            "{op} of opset {opset} is supported on the last axis only"
        );
    } else if is_alias(&op) {
        let reduces_all = node
            .op
            .attributes
            .shift_remove("noop_with_empty_axes")
            .is_none_or(|flag| flag.as_i64() == Some(0));
        let axes = match node.inputs.drain(1..).find(|axes| !axes.is_empty()) {
            Some(axes) => {
                assembler.graph.find(&axes).ok().and_then(|axes| assembler.graph.fact(axes).integers())
            }
            None => (&*op == "ReduceProd" && reduces_all).then(|| (0..ty.shape.len() as i128).collect()),
        };
        let Some(&[axis]) = axes.as_deref() else {
            return Err(fault!(Unsupported, "{op} is supported along one constant axis only"));
        };
        node.op = match &*op {
            "CumSum" => node.op.renamed("AssociativeScan").with("operator", "sum"),
            _ => node
                .op
                .renamed("Reduce")
                .with("operator", "mul")
                .with("keepdims", node.op.attribute("keepdims").cloned().unwrap_or(true.into())),
        }
        .with("axis", Scalar::Int(axis));
    }
    Ok(true)
}
