//! Takes the part of a graph that lies between some values and others.

use crate::error::{Result, fault};
use crate::ir::{Graph, Node, Op, Origin, ValueId};
use crate::ops::generate::{Shape, Size};
use crate::opset::BuiltIn;

/// For each value, whether `outputs` are made from it, if those that are `at_hand` need not be made again.
pub(super) fn reads(graph: &Graph, outputs: &[ValueId], at_hand: impl Fn(ValueId) -> bool) -> Vec<bool> {
    let mut is_read = vec![false; graph.values.len()];
    outputs.iter().for_each(|output| is_read[output.0] = true);
    for node in graph.nodes.iter().rev() {
        let is_needed = node.outputs.iter().any(|&output| is_read[output.0] && !at_hand(output));
        if is_needed && as_sizes(graph, node).is_none() {
            node.present_inputs().for_each(|input| is_read[input.0] = true);
        }
    }
    is_read
}

/// The graph from `inputs` to `outputs`. It has all the sizes of the whole.
pub(super) fn extract(whole: &Graph, inputs: &[ValueId], outputs: &[ValueId]) -> Result<Graph> {
    let mut part = Graph { sizes: whole.sizes.clone(), ..Graph::default() };
    let mut copies = vec![None; whole.values.len()];
    for &input in inputs {
        copies[input.0] = Some(part.push_input(whole.name(input), whole.ty(input).clone(), None)?);
    }
    let is_read = reads(whole, outputs, |value| copies[value.0].is_some());
    for (value, tensor) in whole.constants().filter(|(value, _)| is_read[value.0]) {
        copies[value.0] = Some(part.add_constant(whole.name(value), tensor.clone())?);
    }
    let copy_of = |copies: &[Option<ValueId>], value: ValueId| {
        copies[value.0].ok_or_else(|| fault!(Graph, "`{}` is needed, but was not saved", whole.name(value)))
    };
    for node in &whole.nodes {
        if !node.outputs.iter().any(|output| is_read[output.0] && copies[output.0].is_none()) {
            continue;
        }
        let (op, operands) = match as_sizes(whole, node) {
            Some(sizes) => (sizes, Vec::new()),
            None => {
                let operands =
                    node.inputs.iter().map(|input| input.map(|input| copy_of(&copies, input)).transpose());
                (node.op.clone(), operands.collect::<Result<_>>()?)
            }
        };
        let (copy, facts) = part.set_up(node.name.clone(), &op, None, operands, node.wanted.clone())?;
        let made = part.push_named_after(whole.name(node.outputs[0]), copy, facts)?;
        for (output, copy) in node.outputs.iter().zip(made) {
            copies[output.0].get_or_insert(copy);
        }
    }
    for &output in outputs {
        let copy = copy_of(&copies, output)?;
        let is_own = matches!(part.values[copy.0].origin, Origin::Node(_)) && !part.outputs.contains(&copy);
        let output = if is_own { copy } else { part.add_copy(copy)? };
        part.add_output(output);
    }
    Ok(part)
}

/// A node that reads only the shape of its operand would keep that alive, or have it computed, for nothing. This
/// gives the same from the graph's sizes.
pub(super) fn as_sizes(graph: &Graph, node: &Node) -> Option<Op> {
    let is_scalar = node.operator_as::<Size>().is_some();
    if !is_scalar && node.operator_as::<Shape>().is_none() {
        return None;
    }
    let sizes = graph.fact(node.outputs[0]).elements()?;
    let are_known = sizes.iter().all(|size| size.is_within(&graph.sizes));
    are_known.then(|| BuiltIn::Sizes.with("sizes", sizes).with("scalar", is_scalar))
}
