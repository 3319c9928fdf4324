//! How much work one element of a value takes. That decides whether it is stored, or computed wherever it is needed.

use smallvec::SmallVec;

use crate::ir::{Graph, Node, Role, Streams, ValueId};
use crate::ops::control::WithGradient;
use crate::ops::elementwise::Elementwise;
use crate::ops::layout::Reshape;
use crate::ops::matmul::MatMul;
use crate::program::effort::{FETCH_ROW, LOAD, SIMPLE};
use crate::size::Dim;

/// Above this, storing a value and loading it again costs less than computing it a second and a third time.
pub(crate) const WORTH_STORING: f64 = 32.0;
/// What a size with a name is taken to be.
const USUAL_WIDTH: f64 = 64.0;
/// An op that is a formula of others, such as an activation.
const USUAL_FORMULA: f64 = 14.0;

/// What it takes to have an element of a value at hand.
#[derive(Clone, Copy, Default)]
struct Cost {
    effort: f64,
    /// The costliest value on the way to it that several nodes read. Where two operands have the same, as in
    /// `y (1 - y)`, that is computed only once.
    shared: Option<ValueId>,
}

/// For each value, the effort of one element, counted from the nearest values that are stored. Those are the graph's
/// inputs, and each that `is_stored` at its effort.
pub(crate) fn efforts(graph: &Graph, is_stored: impl Fn(&Node, ValueId, f64) -> bool) -> Vec<f64> {
    let mut readers = vec![0u8; graph.values.len()];
    for input in graph.nodes.iter().flat_map(Node::present_inputs) {
        readers[input.0] = readers[input.0].saturating_add(1);
    }
    let loaded = Cost { effort: LOAD, shared: None };
    let mut efforts = vec![0.0; graph.values.len()];
    let mut costs = vec![loaded; graph.values.len()];
    for node in &graph.nodes {
        let cost = cost_of(graph, node, &costs);
        for output in node.wanted_outputs() {
            efforts[output.0] = cost.effort;
            costs[output.0] = if is_stored(node, output, cost.effort) { loaded } else { cost };
            if readers[output.0] > 1 {
                costs[output.0].shared = Some(output);
            }
        }
    }
    efforts
}

/// `costs` are those of the earlier values.
fn cost_of(graph: &Graph, node: &Node, costs: &[Cost]) -> Cost {
    let output = graph.ty(node.outputs[0]);
    let width = row_len(&output.shape);
    let streams = node.operator.streams(&graph.site(node));
    if node.operator_as::<MatMul>().is_some() {
        return Cost { effort: f64::INFINITY, shared: None };
    }
    if let Streams::Rows { .. } = streams {
        return Cost { effort: FETCH_ROW / width + 2.0 * SIMPLE, shared: None };
    }
    // An operand without rows, such as a bias or a list of sizes, stays in the nearest cache.
    let has_rows = |input: &ValueId| graph.ty(*input).shape.first() == output.shape.first();
    let share = |input: ValueId| row_len(&graph.ty(input).shape) / width;
    let is_free = streams == Streams::View
        || node.operator_as::<Reshape>().is_some()
        || node.operator_as::<WithGradient>().is_some();
    let mut effort = match node.operator_as::<Elementwise>() {
        Some(Elementwise(function)) => function.effort(output.dtype),
        None if is_free => 0.0,
        None => USUAL_FORMULA * node.present_inputs().filter(has_rows).map(share).fold(1.0, f64::max),
    };
    let mut counted: SmallVec<[ValueId; 3]> = SmallVec::new();
    for input in node.inputs_but(Role::GradientOnly).filter(has_rows) {
        let Cost { effort: own, shared } = costs[input.0];
        let again =
            shared.filter(|shared| counted.contains(shared)).map_or(0.0, |shared| costs[shared.0].effort);
        effort += (own - again).max(0.0) * share(input);
        counted.extend(shared.filter(|_| counted.len() < counted.inline_size()));
    }
    let shared =
        counted.into_iter().max_by(|one, other| costs[one.0].effort.total_cmp(&costs[other.0].effort));
    Cost { effort, shared }
}

fn row_len(shape: &[Dim]) -> f64 {
    shape.iter().skip(1).map(|dim| dim.size().map_or(USUAL_WIDTH, |size| size.max(1) as f64)).product()
}
