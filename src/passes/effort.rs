//! How much work one element of a value takes. That decides whether it is stored, or computed wherever it is needed.

use crate::ir::{Graph, Node, Streams, ValueId};
use crate::ops::elementwise::Elementwise;
use crate::ops::matmul::MatMul;
use crate::program::effort::{FETCH_ROW, LOAD, SIMPLE};
use crate::size::Dim;

/// Above this, storing a value and loading it again costs less than computing it a second and a third time.
pub(crate) const WORTH_STORING: f64 = 32.0;
/// What a size with a name is taken to be.
const USUAL_WIDTH: f64 = 64.0;
/// An op that is a formula of others, such as an activation.
const USUAL_FORMULA: f64 = 14.0;

/// For each value, the effort of one element, counted from the nearest values that are stored. Those are the graph's
/// inputs, and each that `is_stored` at its effort.
pub(crate) fn efforts(graph: &Graph, is_stored: impl Fn(&Node, ValueId, f64) -> bool) -> Vec<f64> {
    let mut efforts = vec![0.0; graph.values.len()];
    let mut to_get = vec![LOAD; graph.values.len()];
    for node in &graph.nodes {
        let effort = effort_of(graph, node, &to_get);
        for output in node.wanted_outputs() {
            efforts[output.0] = effort;
            to_get[output.0] = if is_stored(node, output, effort) { LOAD } else { effort };
        }
    }
    efforts
}

/// `to_get` has the effort of an element of each earlier value.
fn effort_of(graph: &Graph, node: &Node, to_get: &[f64]) -> f64 {
    let output = graph.ty(node.outputs[0]);
    let width = row_len(&output.shape);
    if node.operator_as::<MatMul>().is_some() {
        return f64::INFINITY;
    }
    if let Streams::Rows { .. } = node.operator.streams(&graph.site(node)) {
        return FETCH_ROW / width + 2.0 * SIMPLE;
    }
    // An operand without rows, such as a bias or a list of sizes, stays in the nearest cache.
    let has_rows = |input: &ValueId| graph.ty(*input).shape.first() == output.shape.first();
    let inputs = || node.present_inputs().filter(has_rows);
    let share = |input: ValueId| row_len(&graph.ty(input).shape) / width;
    let own = match (node.operator_as::<Elementwise>(), node.operator.streams(&graph.site(node))) {
        (Some(Elementwise(function)), _) => function.effort(output.dtype),
        (None, Streams::View) => 0.0,
        (None, _) if is_free(node) => 0.0,
        (None, _) => USUAL_FORMULA * inputs().map(share).fold(1.0, f64::max),
    };
    own + node
        .inputs_but(crate::ir::Role::GradientOnly)
        .filter(has_rows)
        .map(|input| to_get[input.0] * share(input))
        .sum::<f64>()
}

fn is_free(node: &Node) -> bool {
    node.operator_as::<crate::ops::layout::Reshape>().is_some()
        || node.operator_as::<crate::ops::control::WithGradient>().is_some()
}

fn row_len(shape: &[Dim]) -> f64 {
    shape.iter().skip(1).map(|dim| dim.size().map_or(USUAL_WIDTH, |size| size.max(1) as f64)).product()
}
