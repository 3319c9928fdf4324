//! The gradient of a node whose condition only a run can tell. It is an `If` on the same condition, between the
//! gradients of the two branches, so that the branch which is not taken does not run in the backward pass either.

use indexmap::IndexSet;

use super::sweep::Derivation;
use crate::error::Result;
use crate::ir::{Branch, Fragment, Graph, MappedOp, NamedNode, Node, Operand};
use crate::opset::{BuiltIn, Wires};

pub(super) fn grad_ops(
    graph: &Graph,
    node: &Node,
    seeded: &[bool],
    needed: &[bool],
    depth: usize,
) -> Result<Vec<MappedOp>> {
    let site = graph.site(node);
    let targets: Vec<usize> = (0..needed.len()).filter(|&input| needed[input]).collect();
    let gradient_of = |condition: bool| -> Result<Vec<MappedOp>> {
        let expansion = Fragment::default();
        node.operator.branch(&site, condition, &expansion)?;
        let ops = Derivation::new(graph, node)?.grad_ops(&expansion.finish(), seeded, needed, depth)?;
        let complete = Fragment::default();
        let found = complete.include(ops, |operand| operand);
        let w = Wires::new(&site, &complete);
        for (position, &input) in targets.iter().enumerate() {
            let gradient = found.iter().find(|(at, _)| *at == input).map(|(_, gradient)| *gradient);
            complete.result(position, gradient.unwrap_or_else(|| w.input(input).filled(0.0).operand));
        }
        Ok(complete.finish())
    };
    let branches = [gradient_of(true)?, gradient_of(false)?];
    let is_outside = |operand: &Operand| !matches!(operand, Operand::Local { .. } | Operand::Absent);
    let operands: IndexSet<Operand> =
        branches.iter().flatten().flat_map(|op| op.inputs.iter().copied()).filter(is_outside).collect();
    let [then_branch, else_branch] = branches.map(|ops| as_branch(ops, &operands, targets.len()));

    let fragment = Fragment::default();
    let op = BuiltIn::If.with("then_branch", then_branch).with("else_branch", else_branch);
    let gradients =
        fragment.add_with_outputs(op, [Operand::Input(0)].into_iter().chain(operands), targets.len());
    targets.into_iter().zip(gradients).for_each(|(input, gradient)| fragment.result(input, gradient));
    Ok(fragment.finish())
}

/// The ops of a fragment that has this many `results`, as a branch that takes these `operands`.
fn as_branch(ops: Vec<MappedOp>, operands: &IndexSet<Operand>, results: usize) -> Branch {
    let name = |operand: Operand| match operand {
        Operand::Absent => String::new(),
        Operand::Local { op, output } => format!("value{op}_{output}"),
        outside => format!("operand{}", operands.get_index_of(&outside).unwrap_or_default()),
    };
    let mut branch = Branch {
        inputs: operands.iter().copied().map(name).collect(),
        nodes: Vec::new(),
        outputs: vec![String::new(); results],
    };
    for (op, mapped) in ops.into_iter().enumerate() {
        let outputs: Vec<String> =
            (0..mapped.outputs.len()).map(|output| name(Operand::Local { op, output })).collect();
        for (result, output) in mapped.outputs.iter().zip(&outputs) {
            result.iter().for_each(|&position| branch.outputs[position] = output.clone());
        }
        let inputs = mapped.inputs.into_iter().map(name).collect();
        branch.nodes.push(NamedNode { op: mapped.op, name: None, inputs, outputs });
    }
    branch
}
