//! Turns a graph into the one that runs: for known input shapes, of ops that lower to steps, and simplified.
//!
//! A rewrite keeps the result for every input, and the errors of every node that an output needs. So a
//! node that may still fail is never dropped, unless what replaces it makes the same checks.

mod dead_code;
mod duplicates;
mod fold;
mod fuse;
mod no_ops;
mod rewriter;
mod scatter_idioms;

pub(crate) use fuse::fuse;
use rewriter::{Candidate, Replacement, Rewriter};

use crate::error::Result;
use crate::ir::{Fact, Graph, Node, Sizes};
use crate::tensor::Tensor;

type Rule = fn(&mut Rewriter, &Candidate) -> Replacement;

const SHAPE_FOLDING: &str = "shape-folding";

/// Tried in this order on each node, and on each node that one of them makes.
const RULES: &[(&str, Rule)] = &[
    (SHAPE_FOLDING, fold::known_outputs),
    ("shape-from-source", fold::shape_from_source),
    ("slice-changes-nothing", no_ops::whole_slice),
    ("no-op", no_ops::identity),
    ("constant-folding", fold::constant_inputs),
    ("expand-to-vector-index", scatter_idioms::expanded_index),
    ("constant-fill", scatter_idioms::constant_fill),
    ("reset-then-reduce", scatter_idioms::reset_then_reduce),
    ("transposes-around-scatter", scatter_idioms::transposes_around_scatter),
    ("common-subexpression", duplicates::computed_before),
];

/// Runs a node whose inputs are constants, and gives its wanted outputs.
pub(crate) type Evaluate<'a> = &'a dyn Fn(&Graph, &Node, &[Fact]) -> Result<Vec<Tensor<'static>>>;

pub(crate) struct Settings<'a> {
    pub optimize: bool,
    pub unique_indices: bool,
    pub evaluate: Evaluate<'a>,
}

/// Each rule that fired, with the nodes that it concerned.
pub(crate) type Log = indexmap::IndexSet<(&'static str, Vec<String>)>;

/// `sizes` has a number for each name in the inputs' types. The inputs and outputs keep their positions.
pub(crate) fn specialize(source: &Graph, sizes: Sizes, settings: &Settings) -> Result<(Graph, Log)> {
    let mut rewriter = Rewriter::new(sizes, settings);
    let needed =
        if settings.optimize { dead_code::live_nodes(source, false) } else { vec![true; source.nodes.len()] };
    let dead = source.nodes.iter().zip(&needed).filter(|(_, needed)| !**needed);
    let dead: Vec<String> = dead.map(|(node, _)| node.name.to_string()).collect();
    rewriter.log.extend((!dead.is_empty()).then_some(("dead-code", dead)));

    rewriter.copy(source, &needed)?;
    let (mut graph, log) = rewriter.finish();
    if settings.optimize {
        dead_code::remove(&mut graph);
    }
    Ok((graph, log))
}
