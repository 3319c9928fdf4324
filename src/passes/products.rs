//! Moves matrix products off the edges of a graph and onto its nodes, where there are fewer rows to multiply.
//!
//! ```text
//! concat(x[s], x[t], e) W        becomes    (x A)[s] + (x B)[t] + e C,  where A, B and C are the bands of W
//! scatter_sum(h W + b, t)        becomes    scatter_sum(h, t) W + count b
//! ```
//!
//! Both change how the result is rounded, and nothing else. So only plain gathers are moved: a product of a difference
//! of gathered rows stays, since the difference of two large products could cancel.

use std::sync::Arc;

use super::gathered_rows::{GatheredRows, has_updates_per_slot};
use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::error::Result;
use crate::ir::{Op, ValueId};
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::indexed::{Access, Gather, Initial, Scatter};
use crate::ops::layout::Concat;
use crate::ops::matmul::MatMul;
use crate::opset::BuiltIn;
use crate::program::{Record, Reduction};
use crate::size::{Condition, Dim};
use crate::tensor::{DType, Scalar, Tensor};

/// With fewer edges for each node, the passes that a move adds cost what it saves.
const LEAST_EDGES_PER_NODE: usize = 2;

pub(super) fn before_gather(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    if candidate.node.operator_as::<MatMul>().is_none() || candidate.node.checks.may_fail() {
        return Ok(None);
    }
    let (rows, weights) = (candidate.input(0), candidate.input(1));
    if !are_float_matrices(rewriter, rows, weights) {
        return Ok(None);
    }
    let parts = match rewriter.producer::<Concat>(rows) {
        Some((node, Concat { axis: 1 | -1 })) if !node.checks.may_fail() => node.present_inputs().collect(),
        _ => vec![rows],
    };
    let moves: Vec<Option<GatheredRows>> = parts.iter().map(|&part| worth_moving(rewriter, part)).collect();
    if moves.iter().all(Option::is_none) || !parts.iter().all(|&part| has_known_sizes(rewriter, part)) {
        return Ok(None);
    }

    let mut b = Builder { rewriter, name: candidate.node.name.clone() };
    let mut start = Dim::ZERO;
    let mut total = None;
    for (&part, gathered) in parts.iter().zip(moves) {
        let end = &start + &b.shape(part)[1];
        let bounds = [b.sizes([start])?, b.sizes([end.clone()])?];
        let band = b.add(BuiltIn::Slice, [weights, bounds[0], bounds[1]])?;
        let term = match gathered {
            Some(GatheredRows { name, access, table, indices }) => {
                let named_rows = b.named_rows(&name, access, table, indices)?;
                let products = b.product(named_rows, band)?;
                b.rewriter.release(part);
                b.rewriter.add(&name, Gather(access).op(), [products, indices])?
            }
            None => b.product(part, band)?,
        };
        total = Some(total.map_or(Ok(term), |total| b.add(BuiltIn::Add, [total, term]))?);
        start = end;
    }
    Ok(total.map(|total| Rewrite { values: vec![total], absorbed: parts }))
}

fn worth_moving(rewriter: &mut Rewriter, rows: ValueId) -> Option<GatheredRows> {
    let gathered = GatheredRows::of(rewriter, rows)?;
    let graph = &rewriter.graph;
    let fewer = has_few_nodes(&graph.ty(gathered.table).shape, &graph.ty(rows).shape);
    rewriter.may_move_product(fewer).then_some(gathered)
}

pub(super) fn after_scatter(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(scatter) = candidate.node.operator_as::<Scatter>() else { return Ok(None) };
    let (updates, indices) = (candidate.input(0), candidate.input(1));
    let table = &candidate.outputs[0].ty;
    let Some(layer) = Linear::of(rewriter, updates) else { return Ok(None) };
    let graph = &rewriter.graph;
    let is_plain = scatter.record == Record::Nothing
        && scatter.access.has_one_index_a_row(&graph.ty(indices).shape)
        && table.shape[1] == graph.ty(updates).shape[1]
        && table.shape.iter().all(|dim| dim.is_within(&graph.sizes))
        && has_known_sizes(rewriter, layer.rows);
    let fewer = has_few_nodes(&table.shape, &graph.ty(updates).shape);
    if !(is_linear(scatter, table.dtype) && is_plain && rewriter.may_move_product(fewer)) {
        return Ok(None);
    }

    let mut b = Builder { rewriter, name: candidate.node.name.clone() };
    let (slots, [edges, width]) = (table.shape[0].clone(), b.shape(layer.rows));
    let shape = b.sizes([slots.clone(), width])?;
    let reduce = Scatter {
        memory_proportion: scatter.memory_proportion,
        ..Scatter::new(scatter.access, scatter.reduction, Initial::Absent)
    };
    let reduced = b.add(reduce.op(), [layer.rows, indices, shape])?;
    let mut result = b.product(reduced, layer.weights)?;
    let counts = b.counts(scatter.access, indices, edges, slots)?;
    if let Some(mut bias) = layer.bias {
        if scatter.reduction == Reduction::Sum {
            let counts = b.add(BuiltIn::Cast.with("to", table.dtype), [counts])?;
            bias = b.add(BuiltIn::Mul, [counts, bias])?;
        }
        result = b.add(BuiltIn::Add, [result, bias])?;
    }
    // An empty slot gets no bias, and no NaN from the weights.
    result = b.where_counted(counts, result)?;
    if scatter.initial == Initial::Tensor {
        result = b.add(BuiltIn::Add, [candidate.input(2), result])?;
    }
    Ok(Some(Rewrite { values: vec![result; candidate.outputs.len()], absorbed: vec![updates] }))
}

/// Whether each slot gets just the sum or the mean of its updates. A sum may also be added to initial values.
fn is_linear(scatter: &Scatter, dtype: DType) -> bool {
    let forgets = scatter.reset.is_some_and(|reset| reset.forgets(scatter.reduction, dtype));
    let is_sum = scatter.reduction == Reduction::Sum;
    if !(is_sum || scatter.reduction == Reduction::Mean) || (scatter.reset.is_some() && !forgets) {
        return false;
    }
    match scatter.initial {
        Initial::Absent => true,
        // A mean would count the zero, unless it forgets it.
        Initial::Fill(value) => value == Scalar::zero(dtype) && (is_sum || forgets),
        Initial::Tensor => is_sum && !forgets,
    }
}

/// `rows weights + bias`, which nothing else reads.
struct Linear {
    rows: ValueId,
    weights: ValueId,
    bias: Option<ValueId>,
}

impl Linear {
    fn of(rewriter: &Rewriter, value: ValueId) -> Option<Linear> {
        let unbiased = |value: ValueId| {
            let (node, MatMul) = rewriter.producer(value).filter(|_| !rewriter.is_shared(value))?;
            let (rows, weights) = (node.input(0)?, node.input(1)?);
            (are_float_matrices(rewriter, rows, weights) && !node.checks.may_fail()).then_some(Linear {
                rows,
                weights,
                bias: None,
            })
        };
        let Some((node, Elementwise(Function::Add))) = rewriter.producer(value) else {
            return unbiased(value);
        };
        let graph = &rewriter.graph;
        let biased = |(product, bias): (ValueId, ValueId)| {
            let is_one_row = graph.ty(bias).shape.iter().rev().skip(1).all(|dim| dim.is(1));
            let layer = unbiased(product).filter(|_| is_one_row && graph.ty(product) == graph.ty(value))?;
            Some(Linear { bias: Some(bias), ..layer })
        };
        let (left, right) = (node.input(0)?, node.input(1)?);
        [(left, right), (right, left)]
            .into_iter()
            .find_map(biased)
            .filter(|_| !rewriter.is_shared(value) && !node.checks.may_fail())
    }
}

/// A product in a narrower float rounds each of its terms, so that more terms would err more.
fn are_float_matrices(rewriter: &Rewriter, rows: ValueId, weights: ValueId) -> bool {
    let is_matrix = |value: ValueId| rewriter.graph.ty(value).shape.len() == 2;
    is_matrix(rows) && is_matrix(weights) && matches!(rewriter.graph.ty(rows).dtype, DType::F32 | DType::F64)
}

fn has_known_sizes(rewriter: &Rewriter, value: ValueId) -> bool {
    rewriter.graph.ty(value).shape.iter().all(|dim| dim.is_within(&rewriter.graph.sizes))
}

fn has_few_nodes(nodes: &[Dim], edges: &[Dim]) -> Condition {
    has_updates_per_slot(LEAST_EDGES_PER_NODE, &nodes[0], &edges[0])
}

struct Builder<'a, 'b> {
    rewriter: &'a mut Rewriter<'b>,
    name: Arc<str>,
}

impl Builder<'_, '_> {
    fn add<const N: usize>(&mut self, op: impl Into<Op>, inputs: [ValueId; N]) -> Result<ValueId> {
        self.rewriter.add(&self.name, op, inputs)
    }

    fn shape(&self, matrix: ValueId) -> [Dim; 2] {
        let shape = &self.rewriter.graph.ty(matrix).shape;
        [shape[0].clone(), shape[1].clone()]
    }

    fn sizes<const N: usize>(&mut self, sizes: [Dim; N]) -> Result<ValueId> {
        self.add(BuiltIn::Sizes.with("sizes", sizes), [])
    }

    fn number(&mut self, value: i128, dtype: DType) -> Result<ValueId> {
        self.rewriter.constant("number", Tensor::from_scalar(dtype, Scalar::Int(value).cast(dtype)))
    }

    /// A single column needs no sum, and is then fused with what reads it.
    fn product(&mut self, rows: ValueId, weights: ValueId) -> Result<ValueId> {
        let op = if self.shape(rows)[1].is(1) { BuiltIn::Mul } else { BuiltIn::MatMul };
        self.add(op, [rows, weights])
    }

    /// How many of the indices name each slot, as a column.
    fn counts(&mut self, access: Access, indices: ValueId, edges: Dim, slots: Dim) -> Result<ValueId> {
        let (one, column) = (self.number(1, DType::I32)?, self.sizes([edges, Dim::ONE])?);
        let ones = self.add(BuiltIn::Expand, [one, column])?;
        let shape = self.sizes([slots, Dim::ONE])?;
        self.add(Scatter::new(access, Reduction::Sum, Initial::Absent).op(), [ones, indices, shape])
    }

    fn where_counted(&mut self, counts: ValueId, rows: ValueId) -> Result<ValueId> {
        let none = self.number(0, DType::I32)?;
        let is_counted = self.add(BuiltIn::Greater, [counts, none])?;
        let zero = self.number(0, self.rewriter.graph.ty(rows).dtype)?;
        self.add(BuiltIn::Where, [is_counted, rows, zero])
    }

    /// The table with zeros in the rows that no index names. The gradient of the weights multiplies every row by its
    /// seed, and a seed of 0 would not stop a NaN there. A graph that is only to be run needs none of that.
    fn named_rows(
        &mut self,
        gather: &Arc<str>,
        access: Access,
        table: ValueId,
        indices: ValueId,
    ) -> Result<ValueId> {
        if self.rewriter.settings.is_only_to_be_run {
            return Ok(table);
        }
        let edges = self.rewriter.graph.ty(indices).shape[0].clone();
        let [slots, _] = self.shape(table);
        let counts = Builder { rewriter: self.rewriter, name: gather.clone() }
            .counts(access, indices, edges, slots)?;
        self.where_counted(counts, table)
    }
}
