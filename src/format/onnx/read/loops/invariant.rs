//! A node of a loop's body that is the same in every iteration, and so runs once.

use super::iterations::Iterations;
use crate::error::Result;
use crate::format::onnx::read::branches::{self, Added};
use crate::format::onnx::read::builder::Builder;
use crate::format::onnx::read::upgrade::Call;
use crate::ir::{Dim, Type, ValueId};
use crate::opset::BuiltIn;
use crate::tensor::DType;

/// One that data can make fail must not run at all if no iteration reaches it. It goes into an `If`, whose other
/// branch gives zeros that nothing reads.
pub(super) fn add(
    b: &mut Builder,
    iterations: &Iterations,
    call: Call,
    outputs: usize,
) -> Result<Vec<ValueId>> {
    let wanted = vec![true; outputs];
    let (node, facts) = b.graph.set_up("invariant", &call.op, None, call.inputs.clone(), wanted.clone())?;
    let is_surely_reached =
        iterations.active.is_none() && b.integers(iterations.count).is_some_and(|count| count[0] > 0);
    if !node.checks.reads_data || is_surely_reached {
        return b.nodes(&call.op, call.inputs, wanted);
    }
    let is_reached = match iterations.active {
        Some(active) => b.wire([active], |_, [active]| {
            active.cast(DType::I64).sum([0]).reshape(active.wires().axes([])).greater(0.0)
        })?,
        None => b.wire([iterations.count], |_, [count]| count.greater(0.0))?,
    };
    let first = b.graph.nodes.len();
    let results = b.nodes(&call.op, call.inputs, wanted.clone())?;
    let then = Added { outputs: results[..outputs].to_vec(), nodes: first..b.graph.nodes.len() };
    let stand_ins = facts[..outputs].iter().map(|fact| zeros(b, &fact.ty)).collect::<Result<_>>()?;
    let otherwise = Added { outputs: stand_ins, nodes: then.nodes.end..b.graph.nodes.len() };
    let guarded = branches::cut(b.graph, is_reached, &then, &otherwise)?;
    b.nodes(&guarded.op, guarded.inputs, wanted)
}

/// A size that data decides is 0 here.
fn zeros(b: &mut Builder, ty: &Type) -> Result<ValueId> {
    let known = |dim: &Dim| if dim.is_within(&b.graph.sizes) { dim.clone() } else { Dim::ZERO };
    let shape = b.node(BuiltIn::Sizes.with("sizes", Vec::from_iter(ty.shape.iter().map(known))), [])?;
    b.wire([shape], |w, [shape]| w.number(0.0, ty.dtype).expand(shape))
}
