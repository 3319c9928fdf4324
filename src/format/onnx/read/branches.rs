//! `If`: its condition is decided now where that can be done, and else its branches go into one node.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexSet;

use super::upgrade::Call;
use crate::error::{Result, ensure};
use crate::ir::{Branch, Graph, NodeRef, Origin, ValueId};
use crate::opset::BuiltIn;
use crate::runtime::Options;
use crate::tensor::{Scalar, Tensor};

/// A branch that has been read into the graph.
pub(super) struct Added {
    pub nodes: std::ops::Range<usize>,
    pub outputs: Vec<ValueId>,
}

/// Takes the branches, which are the graph's last nodes, out of it.
pub(super) fn cut(graph: &mut Graph, condition: ValueId, then: &Added, otherwise: &Added) -> Result<Call> {
    let first = then.nodes.start;
    let is_inside =
        |value: &ValueId| matches!(graph.values[value.0].origin, Origin::Node(node) if node >= first);
    ensure!(
        !graph.assertions.iter().any(|assertion| is_inside(&assertion.value)),
        Unsupported,
        "a branch relies on a rank that only a run can tell"
    );
    let inputs = graph.nodes[first..].iter().flat_map(|node| node.present_inputs());
    let read = inputs.chain(then.outputs.iter().chain(&otherwise.outputs).copied());
    let mut operands: IndexSet<ValueId> = read.filter(|value| !is_inside(value)).collect();
    if operands.is_empty() {
        operands.insert(condition);
    }

    let name = |value: &ValueId| graph.name(*value).to_owned();
    let branch = |added: &Added| Branch {
        inputs: operands.iter().map(name).collect(),
        nodes: graph.nodes[added.nodes.clone()].iter().map(|node| NodeRef { graph, node }.named()).collect(),
        outputs: added.outputs.iter().map(name).collect(),
    };
    let op = BuiltIn::If.with("then_branch", branch(then)).with("else_branch", branch(otherwise));
    graph.retain_nodes(&Vec::from_iter((0..graph.nodes.len()).map(|node| node < first)));
    Ok(Call { op, inputs: [condition].into_iter().chain(operands).map(Some).collect() })
}

/// The value of a condition, if it follows from constants, ranks and fixed sizes.
pub(super) fn decide(graph: &Graph, condition: ValueId) -> Result<Option<bool>> {
    if graph.ty(condition).element_count() != Some(1) {
        return Ok(None);
    }
    Ok(compute(graph, condition)?.map(|value| !value.get(0).same_number(Scalar::Int(0))))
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
        let (copy, facts) = closed.set_up(node.name.clone(), &node.op, None, inputs, node.wanted.clone())?;
        let outputs = closed.push_named_after(&node.name, copy, facts)?;
        copies.extend(node.outputs.iter().copied().zip(outputs));
    }
    let result = copies[&value];
    closed.add_output(result);
    let mut outputs = closed.compile(&Options::default())?.run(Vec::<(&str, _)>::new())?;
    outputs.take(closed.name(result)).map(Some)
}
