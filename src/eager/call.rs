//! Plans a call in the lowered form, and hands its views to a kernel.

use std::sync::Arc;

use super::indexer::Form;
use crate::error::Result;
use crate::kernel::{self, Beginning, Computed, Cpu, Direct, Operands, ScatterJob, Side, Table, Updates};
use crate::machine::Span;
use crate::program::{ExprBuilder, Folding, IndexLayout, Read, Record, Reg, Source, View};
use crate::runtime::Options;
use crate::tensor::{DType, Memory, TensorView};
use crate::tile::host::{self, Probe};
use crate::tile::{Order, Tiling, Work};
use crate::workers::Workers;

/// What a call may use.
pub(super) struct Caller {
    pub cpu: Cpu,
    order: Order,
}

/// What a scatter makes of its updates.
#[derive(Clone, Copy)]
pub(super) struct Reducing<'a> {
    /// Of the output.
    pub dtype: DType,
    pub folding: Folding,
    pub beginning: Beginning<'a>,
}

impl Caller {
    pub fn new(options: Option<&Options>) -> Result<Caller> {
        let Some(options) = options else {
            let cpu = Cpu { workers: Workers::Default, memory: Memory::unlimited() };
            return Ok(Caller { cpu, order: Order::default() });
        };
        options.check()?;
        Ok(Caller { cpu: options.cpu(), order: options.order })
    }

    pub fn scatter(
        &self,
        form: &Form,
        updates: &TensorView,
        reducing: Reducing,
        table: &mut [u8],
        side: Side,
    ) -> Result<()> {
        let Reducing { dtype, folding, beginning } = reducing;
        let record = if let Side::Winners(_) = side { Record::Winners } else { Record::Nothing };
        let work = Work::scatter(form.extent, form.layout, dtype, folding, record, self.order);
        let tiling = self.plan(form, &work);
        let source;
        let updates = match rows_in_place(form, updates) {
            Some(direct) if updates.dtype == dtype => Updates::from(direct),
            _ => {
                source = cast_source(updates, dtype);
                let computed = Computed { source: &source, row_axes: form.row_axes, operands: updates };
                Updates::of(computed, form.layout, false)
            }
        };
        let job = ScatterJob { slots: form.slots(), updates, dtype, folding, beginning };
        kernel::scatter(&self.cpu, &job, tiling.as_ref(), table, side)
    }

    pub fn gather(&self, form: &Form, table: &TensorView, out: &mut [u8]) -> Result<()> {
        let axes = &form.slot_axes;
        let steps =
            [0..axes.start, axes.clone(), axes.end..table.shape.len()].map(|axes| table.even_step(axes));
        let [Some(groups), Some(slots), Some(columns)] = steps else {
            let dense = table.to_tensor_in(&self.cpu.memory)?;
            return self.gather_dense(form, table.dtype, dense.bytes(), out);
        };
        let strides = [groups, slots, columns];
        self.gather_from(
            form,
            Table { dtype: table.dtype, bytes: table.span, offset: table.offset, strides },
            out,
        )
    }

    fn gather_dense(&self, form: &Form, dtype: DType, bytes: &[u8], out: &mut [u8]) -> Result<()> {
        let columns = form.extent.columns as isize;
        let strides = [form.extent.slots as isize * columns, columns, 1];
        self.gather_from(form, Table { dtype, bytes: bytes.into(), offset: 0, strides }, out)
    }

    fn gather_from(&self, form: &Form, table: Table, out: &mut [u8]) -> Result<()> {
        let tiling = self.plan(form, &Work::gather(form.extent, form.layout, table.dtype));
        kernel::gather(&self.cpu, form.slots(), table, tiling.as_ref(), out)
    }

    fn plan(&self, form: &Form, work: &Work) -> Option<Tiling> {
        let slot = |position: usize| form.slots().reader.slot(position);
        let probe = Probe { count: form.slots().reader.count, slot: &slot };
        host::plan(work, &|| self.cpu.workers.threads(), Some(probe))
    }
}

/// The updates where they lie, if their entries are evenly spaced and each is dense.
fn rows_in_place<'a>(form: &Form, updates: &TensorView<'a>) -> Option<Direct<'a>> {
    let rank = updates.shape.len();
    let row_axes = if form.layout == IndexLayout::PerElement { rank } else { form.row_axes };
    let stride = usize::try_from(updates.even_step(0..row_axes)?).ok()?;
    let bytes = updates.span.skip(updates.offset * updates.dtype.size());
    (updates.even_step(row_axes..rank)? == 1).then_some(Direct { bytes, stride, gathered: None })
}

/// Reads a view, the only operand, as `dtype`.
fn cast_source(updates: &TensorView, dtype: DType) -> Source {
    let view =
        View { shape: updates.shape.to_vec(), strides: updates.strides.to_vec(), offset: updates.offset };
    let mut builder = ExprBuilder::default();
    let input = builder.input(0, updates.dtype);
    let result = builder.cast(input, dtype);
    let read = Read { tensor: Reg(0), dtype: updates.dtype, view, rows: None };
    Source { expr: Arc::new(builder.finish(vec![result])), ..Source::from_read(read) }
}

impl Operands for TensorView<'_> {
    fn bytes(&self, _: Reg) -> Span<'_, u8> {
        self.span
    }
}
