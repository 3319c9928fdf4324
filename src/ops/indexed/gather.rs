//! IndexedGather: the one gather, and the mirror of the one scatter.

use super::access::expand_index;
use super::{Access, Addressed, Addressing, Initial, Scatter};
use crate::error::Result;
use crate::ir::{Checks, Fact, Fragment, Inputs, Op, Operator, Site, Streams};
use crate::opset::{BuiltIn, Wires};
use crate::program::{
    self, IndexLayout, Lowering, Picks, Read, Reduction, Reg, Source, StepKind, Symbolic, View,
};
use crate::size::Dim;
use crate::tensor::DType;

/// About a cache line.
const LEAST_WIDE_ROW: usize = 8;

/// Inputs: the table, the indices, and the shape of the result, which some addressings can do without.
/// A skipped index reads zeros.
#[derive(Debug, PartialEq)]
pub(crate) struct Gather(pub Access);

impl Gather {
    pub fn op(self) -> Op {
        self.0.op(BuiltIn::IndexedGather)
    }

    /// The result. A few known indices cannot be out of range, and may pick from a shape.
    pub fn result(&self, site: &Site, checks: &mut Checks, shape: Option<&[Dim]>) -> Result<Fact> {
        let shape = self.0.updates_shape(checks, site.shape(0), site.shape(1), shape)?;
        let fact = Fact::new(site.dtype(0), shape);
        let Some(slots) = self.known_slots(site) else {
            checks.reads_data = true;
            return Ok(fact);
        };
        let table = site.fact(0).elements().filter(|_| site.rank(0) == 1);
        Ok(fact.with_elements(table.map(|table| slots.iter().map(|&slot| table[slot].clone()).collect())))
    }

    /// If `streaming` and it takes whole rows, they are left for the consumer to read.
    pub fn emit(
        &self,
        lowering: &mut Lowering,
        table: &Symbolic,
        index: &Symbolic,
        shape: &[Dim],
        streaming: bool,
    ) -> Symbolic {
        let addressed = self.0.lower(lowering, &table.shape, index, shape);
        let dtype = table.dtype();
        let (tensor, view) = three_axes(lowering, table, &addressed);
        let Addressed { indexing, .. } = addressed;
        let axis = self.0.axis();
        let has_one_list = match indexing.layout {
            IndexLayout::Shared => true,
            IndexLayout::PerRow => indexing.extent.groups.is(1),
            IndexLayout::PerElement => false,
        };
        let takes_rows = has_one_list && shape.get(axis) == Some(&indexing.extent.updates);
        if !(streaming && takes_rows) {
            return lowering.step(
                StepKind::Gather(program::Gather { indexing, table: (tensor, view) }),
                dtype,
                shape,
            );
        }
        let slots = lowering.step(StepKind::Slots(indexing.indices), DType::U32, &shape[axis..=axis]);
        let steps = |sizes: &[Dim], step: &Dim| -> Vec<Dim> {
            View::row_major(sizes).strides.iter().map(|stride| stride * step).collect()
        };
        let mut strides = steps(&shape[..axis], &view.strides[0]);
        strides.push(view.strides[1].clone());
        strides.extend(steps(&shape[axis + 1..], &view.strides[2]));
        let view = View { shape: shape.to_vec(), strides, offset: view.offset };
        let picks = Picks { slots: lowering.store(&slots), axis, may_skip: self.0.range.skips };
        Source::from_read(Read { tensor, dtype, view, rows: Some(picks) })
    }

    fn known_slots(&self, site: &Site) -> Option<Vec<usize>> {
        let Addressing::Take { axis } = self.0.addressing else { return None };
        let size = site.shape(0)[axis].integer()?;
        let allowed = if self.0.range.wraps { -size..size } else { 0..size };
        let slot = |index: &Dim| {
            let index = index.integer().filter(|index| allowed.contains(index))?;
            Some(index.rem_euclid(size) as usize)
        };
        site.fact(1).elements()?.iter().map(slot).collect()
    }
}

/// The table as `[groups, slots, columns]`: where it lies, if its strides allow that, and else a copy.
fn three_axes(lowering: &mut Lowering, table: &Symbolic, addressed: &Addressed) -> (Reg, View<Dim>) {
    let extent = &addressed.indexing.extent;
    let shape = vec![extent.groups.clone(), extent.slots.clone(), extent.columns.clone()];
    let reached = lowering.rearrange(table, |view| view.corner(&addressed.corner));
    if let Some((tensor, view)) = reached.as_view() {
        let spans = [
            0..addressed.slot_axes.start,
            addressed.slot_axes.clone(),
            addressed.slot_axes.end..view.shape.len(),
        ];
        if let Some(strides) = spans.into_iter().map(|axes| view.even_step(axes)).collect() {
            return (tensor, View { shape, strides, offset: view.offset.clone() });
        }
    }
    (lowering.store(&reached), View::row_major(&shape))
}

impl Operator for Gather {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let shape = site.has(2).then(|| checks.sizes_in(site, 2)).transpose()?;
        Ok(vec![self.result(site, checks, shape.as_deref())?])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let sum = Scatter::new(self.0, Reduction::Sum, Initial::Absent);
        w.give(0, sum.apply(w.output_grad(0), w.input(1), w.input(0).shape()));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let streaming = lowering.streaming;
        Ok(vec![self.emit(lowering, &inputs[0], &inputs[1], site.output_shape(0), streaming)])
    }

    fn streams(&self, site: &Site) -> Streams {
        let index = site.shape(1);
        let is_single = |dims: &[Dim]| dims.iter().all(|dim| dim.is(1));
        let axis = self.0.axis();
        let shape = site.output_shape(0);
        let takes_rows = match self.0.addressing {
            Addressing::Take { .. } => !index.is_empty() && is_single(&index[1..]),
            Addressing::Elements { .. } => axis == 0 && is_single(&index[1..]),
            Addressing::Tuples { .. } => axis == 0 && index.len() == 2,
            Addressing::Segments { .. } => true,
            Addressing::Broadcast { grouped, .. } => {
                let expanded = expand_index(index, shape.len(), axis, grouped);
                is_single(&expanded[..axis]) && is_single(&expanded[axis + 1..])
            }
        };
        if !takes_rows {
            return Streams::Never;
        }
        let are_wide = Dim::product(&shape[axis + 1..]).size().is_none_or(|width| width >= LEAST_WIDE_ROW);
        // Off the first axis, each row takes a division to find.
        if axis == 0 || are_wide { Streams::Rows { are_wide } } else { Streams::Never }
    }

    fn index_input(&self) -> Option<usize> {
        Some(1)
    }

    /// So that a transposed or sliced table is read where it lies.
    fn reads_in_place(&self, input: usize) -> bool {
        input == 0
    }
}
