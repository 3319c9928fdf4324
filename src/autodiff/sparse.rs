//! Keeps the gradient of a table sparse: as the distinct rows that were gathered from it, and their sums.
//!
//! The dense gradient is a scatter of seeds into zeros, or a sum of such scatters. Numbering the distinct rows from 0
//! turns each into a scatter into a table of just those rows. A row's updates keep their order, and so its sum keeps
//! its bits.

use indexmap::IndexMap;

use crate::error::{Result, fault};
use crate::ir::{Graph, Node, Op, ValueId};
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::indexed::{Access, Addressing, Initial, OnnxGather, OnnxGatherGrad, Scatter};
use crate::opset::BuiltIn;
use crate::program::{IndexRange, RUN, Reduction};
use crate::tensor::{DType, Tensor};

/// The two outputs that stand for one gradient.
pub(crate) struct Sparse {
    pub rows: ValueId,
    pub sums: ValueId,
}

/// The gradient of one gather of rows.
#[derive(Clone, Copy)]
struct Term {
    access: Access,
    seeds: ValueId,
    indices: ValueId,
    shape: ValueId,
}

impl Graph {
    /// Adds the sparse form of a gradient, under names that begin with `stem`.
    pub(crate) fn add_sparse(&mut self, dense: ValueId, stem: &str) -> Result<Sparse> {
        let (terms, sums) = self.parts_of(dense)?;
        let mut b = Adder { graph: self, stem };
        let first = terms[0];
        let (zero, one) = (b.integer(0)?, b.integer(1)?);
        let size = b.add(BuiltIn::Slice, &[first.shape, zero, one])?;
        let Distinct { slots, places, count, lens } = b.distinct(terms.values(), size)?;

        // A long sum is cut into sections by its number of slots. With this many, it is cut as the dense one is.
        let updates = b.add(BuiltIn::Shape, &[places])?;
        let per_slot = b.integer(RUN as i64)?;
        let crowded = b.add(BuiltIn::Div, &[updates, per_slot])?;
        let uncrowded = b.add(BuiltIn::Add, &[crowded, one])?;
        let least = b.add(BuiltIn::Min, &[uncrowded, size])?;
        let room = b.add(BuiltIn::Max, &[least, count])?;
        let rank = b.integer(b.graph.ty(dense).shape.len() as i64)?;
        let row_shape = b.add(BuiltIn::Slice, &[first.shape, one, rank])?;
        let shape = b.add(BuiltIn::Concat.with("axis", 0), &[room, row_shape])?;

        let mut compact = IndexMap::new();
        let mut start = zero;
        for ((&value, term), len) in terms.iter().zip(lens) {
            let end = b.add(BuiltIn::Add, &[start, len])?;
            let own = b.add(BuiltIn::Slice, &[places, start, end])?;
            let index_shape = b.add(BuiltIn::Shape, &[term.indices])?;
            let own = b.add(BuiltIn::Reshape.with("allowzero", true), &[own, index_shape])?;
            let access = Access::plain(term.access.addressing, term.access.range.skips);
            compact.insert(
                value,
                b.add(Scatter::new(access, Reduction::Sum, Initial::Absent).op(), &[term.seeds, own, shape])?,
            );
            start = end;
        }
        for sum in sums {
            let operands: Vec<ValueId> = sum.present_inputs().map(|input| compact[&input]).collect();
            compact.insert(sum.outputs[0], b.add(sum.op.clone(), &operands)?);
        }
        let rows = b.add(BuiltIn::Slice, &[slots, zero, count])?;
        Ok(Sparse { rows, sums: b.add(BuiltIn::Slice, &[compact[&dense], zero, count])? })
    }

    /// The scatters that a gradient adds up, and in their order the nodes that add them.
    fn parts_of(&self, dense: ValueId) -> Result<(IndexMap<ValueId, Term>, Vec<Node>)> {
        let mut terms = IndexMap::new();
        let mut sums = Vec::new();
        let mut is_part = vec![false; self.values.len()];
        is_part[dense.0] = true;
        let refusal = || {
            let error = fault!(
                Unsupported,
                "a sparse gradient needs outputs that depend on the table, and only through whole rows gathered along axis 0"
            );
            error.with_help("ask for its dense gradient")
        };
        for node in self.nodes.iter().rev() {
            if !node.outputs.iter().any(|output| std::mem::take(&mut is_part[output.0])) {
                continue;
            }
            if let Some(Elementwise(Function::Sum | Function::Identity | Function::Cast(_))) =
                node.operator_as()
            {
                node.present_inputs().for_each(|input| is_part[input.0] = true);
                sums.push(node.clone());
            } else {
                terms.insert(node.outputs[0], self.as_term(node).ok_or_else(refusal)?);
            }
        }
        sums.reverse();
        if is_part.contains(&true) { Err(refusal()) } else { Ok((terms, sums)) }
    }

    fn as_term(&self, node: &Node) -> Option<Term> {
        let (seeds, indices, shape) = (node.input(0)?, node.input(1)?, node.input(2)?);
        let rank = self.ty(node.outputs[0]).shape.len() as i64;
        let access = match (node.operator_as::<Scatter>(), node.operator_as::<OnnxGatherGrad>()) {
            (Some(scatter), _)
                if *scatter == Scatter::new(scatter.access, Reduction::Sum, Initial::Absent) =>
            {
                scatter.access
            }
            (_, Some(OnnxGatherGrad(OnnxGather::Take(axis)))) if axis % rank == 0 => {
                Access::onnx(Addressing::Take { axis: 0 })
            }
            _ => return None,
        };
        let takes_rows = access.addressing == Addressing::Take { axis: 0 }
            || access.has_one_index_a_row(&self.ty(indices).shape);
        takes_rows.then_some(Term { access, seeds, indices, shape })
    }
}

struct Adder<'a> {
    graph: &'a mut Graph,
    stem: &'a str,
}

/// The outputs of `DistinctSlots` for the indices of all terms, and how many of those each term has.
struct Distinct {
    slots: ValueId,
    places: ValueId,
    count: ValueId,
    lens: Vec<ValueId>,
}

impl Adder<'_> {
    fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        self.graph.add_named_after(&format!("{}/sparse", self.stem), &op.into(), inputs)
    }

    /// As a vector of one element.
    fn integer(&mut self, value: i64) -> Result<ValueId> {
        self.add(BuiltIn::Constant.with("value", Tensor::from(vec![value])), &[])
    }

    fn distinct<'t>(
        &mut self,
        terms: impl Iterator<Item = &'t Term> + Clone,
        size: ValueId,
    ) -> Result<Distinct> {
        let range = IndexRange {
            wraps: terms.clone().any(|term| term.access.range.wraps),
            skips: terms.clone().any(|term| term.access.range.skips),
        };
        let mut vectors = Vec::new();
        let mut lens = Vec::new();
        for term in terms {
            let count = self.add(BuiltIn::Size, &[term.indices])?;
            let zero = self.integer(0)?;
            let len = self.add(BuiltIn::Unsqueeze, &[count, zero])?;
            let wide = self.add(BuiltIn::Cast.with("to", DType::I64), &[term.indices])?;
            let mut vector = self.add(BuiltIn::Reshape.with("allowzero", true), &[wide, len])?;
            // Another term counts negative indices from the end, where this one skips them.
            if range.wraps && !term.access.range.wraps {
                let is_negative = self.add(BuiltIn::Less, &[vector, zero])?;
                vector = self.add(BuiltIn::Where, &[is_negative, size, vector])?;
            }
            vectors.push(vector);
            lens.push(len);
        }
        let indices = self.add(BuiltIn::Concat.with("axis", 0), &vectors)?;
        let op = BuiltIn::DistinctSlots
            .with("negative_indices", if range.wraps { "wrap" } else { "error" })
            .with("out_of_range", if range.skips { "skip" } else { "error" });
        let names = ["slots", "places", "count"]
            .map(|part| self.graph.fresh_name(&format!("{}/{part}", self.stem)).into_owned());
        let outputs = self.graph.add_node(&names[0], &op, vec![Some(indices), Some(size)], &names)?;
        Ok(Distinct { slots: outputs[0], places: outputs[1], count: outputs[2], lens })
    }
}
