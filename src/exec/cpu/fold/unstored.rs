//! Reductions of an input that is computed as it is read, such as the dot product of two gathered rows.

use super::Folder;
use super::layout::Layout;
use crate::error::Result;
use crate::exec::Registers;
use crate::kernel::dots::Dots;
use crate::kernel::evaluate::Evaluator;
use crate::kernel::lanes::Lanes;
use crate::kernel::load::Rows;
use crate::kernel::pieces;
use crate::program::TreeFold;
use crate::tensor::Buffer;

/// The most elements that are computed at once: whole chunks.
const STAGED: usize = 512 * TreeFold::CHUNK;
/// Nothing has fetched a task's first rows ahead of it. So a task stages several times, if enough tasks remain.
const MOST_STAGINGS: usize = 16;
const FEWEST_TASKS: usize = 64;

/// One thread's means to compute them.
struct Staging<'a> {
    evaluator: Evaluator<'a>,
    elements: Buffer,
}

impl Folder<'_> {
    /// Computes a little of the input at a time, and reduces that while it is in cache.
    pub(super) fn reduce_unstored(&self, registers: &Registers, out: &mut [u8]) -> Result<()> {
        let TreeFold { outer, len, .. } = *self.step;
        if len <= STAGED {
            return self.reduce_short_rows(registers, out);
        }
        let layout = Layout { outer, len, inner: 1 };
        let mut totals = self.buffers(layout.totals())?;
        self.write_totals_of_long_rows(registers, totals[0].as_mut_slice())?;
        self.reduce(layout.totals(), &[totals[0].as_slice()], vec![out])
    }

    fn reduce_short_rows(&self, registers: &Registers, out: &mut [u8]) -> Result<()> {
        let source = &self.step.inputs[0];
        let len = self.step.len;
        let size = self.dtypes[0].size();
        // Several sequences, such as the heads of one gathered row, are found at the cost of one.
        let columns_from = |axis: usize| source.shape[axis..].iter().product::<usize>();
        let longest = len.max(Lanes::best_count(&source.expr));
        let row_axes = (source.gathered_axes()..=self.outer_axes())
            .find(|&axis| columns_from(axis) <= longest)
            .unwrap_or(self.outer_axes());
        let columns = columns_from(row_axes);
        let rows_at_once = (STAGED / columns).max(1);
        let bytes_per_row = columns / len * size;
        let rows = source.len() / columns;
        let dots = Dots::of(self.step, rows, columns);
        let stagings = (rows / rows_at_once / FEWEST_TASKS).clamp(1, MOST_STAGINGS);
        let rows_per_task = (rows_at_once * stagings).next_multiple_of(dots.map_or(1, |_| Dots::ROWS));
        let tasks = (0..).step_by(rows_per_task).zip(out.chunks_mut(rows_per_task * bytes_per_row)).collect();
        let prepare = || self.stage(registers, row_axes);
        self.cpu.workers.for_each_with(tasks, prepare, |stage, (first, out): (usize, &mut [u8])| {
            if let Some(dots) = dots
                && self.reduce_dots(dots, &mut stage.evaluator, &Rows::Range(first..rows), out)?
            {
                return Ok(());
            }
            for (first, out) in
                (first..).step_by(rows_at_once).zip(out.chunks_mut(rows_at_once * bytes_per_row))
            {
                let elements = &mut stage.elements.as_mut_slice()[..out.len() * len];
                stage.evaluator.evaluate(&Rows::Range(first..rows), 0..columns, elements)?;
                self.reduce(Layout { outer: out.len() / size, len, inner: 1 }, &[elements], vec![out])?;
            }
            Ok(())
        })
    }

    /// Reduces as many of `rows` as fill `out`, and stages no term. Returns false if `dots` cannot read them.
    fn reduce_dots(
        &self,
        dots: Dots,
        evaluator: &mut Evaluator,
        rows: &Rows,
        out: &mut [u8],
    ) -> Result<bool> {
        let outer = out.len() / self.dtypes[0].size();
        let layout = Layout { outer, len: dots.totals_per_sequence(), inner: 1 };
        if layout.len == 1 {
            return Ok(dots.write_totals(evaluator, rows, out));
        }
        let mut totals = self.buffers(layout)?.remove(0);
        if !dots.write_totals(evaluator, rows, totals.as_mut_slice()) {
            return Ok(false);
        }
        self.reduce(layout, &[totals.as_slice()], vec![out])?;
        Ok(true)
    }

    fn write_totals_of_long_rows(&self, registers: &Registers, totals: &mut [u8]) -> Result<()> {
        let len = self.step.len;
        let size = self.dtypes[0].size();
        let mut tasks = Vec::new();
        for (row, totals) in totals.chunks_mut(len.div_ceil(TreeFold::CHUNK) * size).enumerate() {
            let parts = totals.chunks_mut(STAGED / TreeFold::CHUNK * size);
            tasks.extend(pieces(0..len, STAGED).zip(parts).map(|(columns, out)| (row, columns, out)));
        }
        let prepare = || self.stage(registers, self.outer_axes());
        self.cpu.workers.for_each_with(tasks, prepare, |stage, (row, columns, out)| {
            let layout = Layout { outer: 1, len: columns.len(), inner: 1 };
            let elements = &mut stage.elements.as_mut_slice()[..columns.len() * size];
            stage.evaluator.evaluate(&Rows::Range(row..row + 1), columns, elements)?;
            self.write_totals(layout, &[elements], false, vec![out])
        })
    }

    /// How many leading axes of an unstored input count its sequences.
    fn outer_axes(&self) -> usize {
        let shape = &self.step.inputs[0].shape;
        (0..=shape.len()).rfind(|&axis| shape[axis..].iter().product::<usize>() == self.step.len).unwrap_or(0)
    }

    fn stage<'r>(&'r self, registers: &'r Registers, row_axes: usize) -> Result<Staging<'r>> {
        let source = &self.step.inputs[0];
        Ok(Staging {
            evaluator: Evaluator::new(source, row_axes, registers)?,
            elements: self.cpu.memory.take(self.dtypes[0], STAGED.min(source.len()))?,
        })
    }
}
