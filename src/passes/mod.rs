//! Turns a graph into the one that runs: of ops that lower to steps, and simplified.
//!
//! A rewrite keeps the result for every input, except that those in [`products`] may round differently. It also keeps
//! the errors of every node that an output needs. So a node that may still fail is never dropped, unless what replaces
//! it makes the same checks.

mod choices;
mod constants;
mod dead_code;
mod duplicates;
pub(crate) mod effort;
mod fuse;
mod gathered_rows;
mod hoist;
mod join;
mod no_ops;
mod products;
mod readers;
mod rewriter;
mod scatter_idioms;
mod slice_assignment;
mod softmax;
mod uniform_columns;

pub(crate) use choices::{Choice, Situation, Variant, Variants};
pub(crate) use fuse::{Fusing, Positions, fuse};
pub(crate) use join::{Chains, join};
pub(crate) use rewriter::{LateCheck, Log, Settings, Specialized};
use rewriter::{Rewriter, Rule};

use crate::error::{Result, fault};
use crate::ir::Graph;
use crate::size::Sizes;

/// Tried in this order on each node, and on each node that one of them makes.
const RULES: &[Rule] = &[
    Rule::quiet("shape-folding", constants::known_outputs),
    Rule::new("shape-from-source", constants::shape_from_source),
    Rule::new("slice-changes-nothing", no_ops::whole_slice),
    Rule::new("no-op", no_ops::identity),
    Rule::new("constant-folding", constants::constant_inputs),
    Rule::new("expand-to-vector-index", scatter_idioms::expanded_index),
    Rule::new("grid-to-slice", slice_assignment::grid_of_coordinates),
    Rule::new("constant-fill", scatter_idioms::constant_fill),
    Rule::new("reset-then-reduce", scatter_idioms::reset_then_reduce),
    Rule::new("uniform-columns", uniform_columns::scatter_once),
    Rule::new("transposes-around-scatter", scatter_idioms::transposes_around_scatter),
    Rule::new("common-subexpression", duplicates::computed_before),
    Rule::new("hoist", hoist::onto_the_table),
    PRODUCT_RULES[0],
    PRODUCT_RULES[1],
];

const PRODUCT_RULES: &[Rule] = &[
    Rule::new("product-before-gather", products::before_gather),
    Rule::new("product-after-scatter", products::after_scatter),
];

/// Moves the products that pay at these sizes, and changes nothing else. No op is expanded, so each keeps its own
/// rule for its gradient.
pub(crate) fn move_products(source: &Graph, sizes: &Sizes) -> Result<Specialized> {
    let settings = Settings {
        optimize: true,
        expands: false,
        unique_indices: false,
        is_only_to_be_run: false,
        keeps_softmax: false,
        situation: Situation { sizes: Some(sizes), may_round: true },
        evaluate: &|_, _, _| Err(fault!(Unsupported, "no constant is folded here")),
    };
    let rewriter = Rewriter::new(source.sizes.clone(), &settings, PRODUCT_RULES);
    let mut moved = rewriter.copy(source, &source.needed_nodes(source.results()))?;
    dead_code::remove(&mut moved.graph);
    Ok(moved)
}

/// `sizes` says what each name in the inputs' types stands for. The inputs and outputs keep their positions.
pub(crate) fn specialize(source: &Graph, sizes: Sizes, settings: &Settings) -> Result<Specialized> {
    if !settings.optimize {
        return Rewriter::new(sizes, settings, &[]).copy(source, &vec![true; source.nodes.len()]);
    }
    let mut rewriter = Rewriter::new(sizes, settings, RULES);
    let needed = source.nodes_to_compute(source.results());
    let dead = source.nodes.iter().zip(&needed).filter(|(_, needed)| !**needed);
    let dead: Vec<_> = dead.map(|(node, _)| node.name.clone()).collect();
    if !dead.is_empty() {
        rewriter.log.insert(("dead-code", dead));
    }
    let mut specialized = rewriter.copy(source, &needed)?;
    dead_code::remove(&mut specialized.graph);
    Ok(specialized)
}
