//! IndexedGather: the one gather, and the mirror of the one scatter.

use super::access::expand_index;
use super::{Access, Addressing, Form, Initial, Scatter};
use crate::error::Result;
use crate::ir::{Checks, Fact, Fragment, Inputs, Op, Operator, Site, Streams};
use crate::opset::{BuiltIn, Wires};
use crate::program::{self, IndexLayout, Lowering, Read, Reduction, Reg, Source, StepKind, Symbolic, View};
use crate::size::Dim;
use crate::tensor::DType;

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
        let form = self.0.lower(lowering, &table.shape, index, shape);
        let dtype = table.dtype();
        let (tensor, view) = three_axes(lowering, table, &form);
        let Form { indexing, .. } = form;
        let extent = &indexing.extent;
        let takes_rows = extent.groups.is(1)
            && indexing.layout != IndexLayout::PerElement
            && shape.first() == Some(&extent.updates);
        if !(streaming && takes_rows) {
            return lowering.step(
                StepKind::Gather(program::Gather { indexing, table: (tensor, view) }),
                dtype,
                shape,
            );
        }
        let slots = lowering.step(StepKind::Slots(indexing.indices), DType::U32, &shape[..1]);
        let mut strides: Vec<Dim> =
            View::row_major(shape).strides.iter().map(|stride| stride * &view.strides[2]).collect();
        strides[0] = view.strides[1].clone();
        let view = View { shape: shape.to_vec(), strides, offset: view.offset };
        Source::from_read(Read { tensor, dtype, view, rows: Some(lowering.store(&slots)) })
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
fn three_axes(lowering: &mut Lowering, table: &Symbolic, form: &Form) -> (Reg, View<Dim>) {
    let extent = &form.indexing.extent;
    let shape = vec![extent.groups.clone(), extent.slots.clone(), extent.columns.clone()];
    let reached = lowering.rearrange(table, |view| view.corner(&form.corner));
    if let Some((tensor, view)) = reached.as_view() {
        let spans = [0..form.slot_axes.start, form.slot_axes.clone(), form.slot_axes.end..view.shape.len()];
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
        let takes_rows = match self.0.addressing {
            _ if self.0.axis() != 0 => false,
            Addressing::Take { .. } | Addressing::Elements { .. } => {
                !index.is_empty() && is_single(&index[1..])
            }
            Addressing::Tuples { .. } => index.len() == 2,
            Addressing::Segments { .. } => true,
            Addressing::Broadcast { grouped, .. } => {
                is_single(&expand_index(index, site.output_shape(0).len(), 0, grouped)[1..])
            }
        };
        if takes_rows { Streams::Rows } else { Streams::Never }
    }

    fn index_input(&self) -> Option<usize> {
        Some(1)
    }

    /// So that a transposed or sliced table is read where it lies.
    fn reads_in_place(&self, input: usize) -> bool {
        input == 0
    }
}
