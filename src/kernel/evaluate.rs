//! Computes chosen rows and columns of a [`Source`], a cache-sized batch at a time.

use std::ops::Range;

use super::Operands;
use super::lanes::Lanes;
use super::load::{Loader, Rows};
use super::pairs::Pair;
use crate::error::Result;
use crate::program::{Instruction, Source};

/// A source as a matrix.
pub(crate) struct Evaluator<'a> {
    source: &'a Source,
    loaders: Vec<Loader<'a>>,
    borrowed: Vec<Option<&'a [u8]>>,
    lanes: Lanes<'a>,
    pair: Option<Pair>,
    /// The most elements of one batch.
    pub batch: usize,
}

impl<'a> Evaluator<'a> {
    /// The first `row_axes` axes are the rows. They must include the gathered ones.
    pub fn new(source: &'a Source, row_axes: usize, operands: &'a dyn Operands) -> Result<Evaluator<'a>> {
        let batch = Lanes::best_count(&source.expr).min(source.len().max(1));
        let loaders = source.reads.iter().map(|read| Loader::new(read, row_axes, operands)).collect();
        let lanes = Lanes::new(&source.expr, if source.as_read().is_some() { 0 } else { batch })?;
        let pair = Pair::of(&source.expr);
        Ok(Evaluator { source, loaders, borrowed: vec![None; source.reads.len()], lanes, pair, batch })
    }

    /// Writes as many of `rows` as fill `out`, one after another. The rest are taken to be needed next.
    pub fn evaluate(&mut self, rows: &Rows, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        if self.source.as_read().is_some() && columns.len() <= self.batch {
            self.loaders[0].load(rows, &columns, out);
            return Ok(());
        }
        if self.pair.is_some_and(|pair| pair.evaluate(&mut self.loaders, rows, &columns, out)) {
            return Ok(());
        }
        let size = self.source.dtype().size();
        let rows_at_once = (self.batch / columns.len()).max(1);
        for (first, out) in
            (0..).step_by(rows_at_once).zip(out.chunks_mut(rows_at_once * columns.len() * size))
        {
            let rows = rows.part(first..rows.len());
            for (first, out) in columns.clone().step_by(self.batch).zip(out.chunks_mut(self.batch * size)) {
                self.evaluate_batch(&rows, first..columns.end.min(first + self.batch), out)?;
            }
        }
        Ok(())
    }

    fn evaluate_batch(&mut self, rows: &Rows, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        if self.source.as_read().is_some() {
            self.loaders[0].load(rows, &columns, out);
            return Ok(());
        }
        let count = out.len() / self.source.dtype().size();
        let own = rows.part(0..count / columns.len());
        for (term, &(instruction, _)) in self.source.expr.instructions.iter().enumerate() {
            if let Instruction::Input(read) = instruction {
                self.borrowed[read] = self.loaders[read].borrow(&own, &columns);
                if self.borrowed[read].is_none() {
                    self.loaders[read].load(rows, &columns, self.lanes.register_mut(term, count));
                }
            }
        }
        self.lanes.run(count, &|read| self.borrowed[read], out, &[0])
    }
}
