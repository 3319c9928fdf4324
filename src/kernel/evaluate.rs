//! Computes chosen rows and columns of a [`Source`], a cache-sized batch at a time.

use std::ops::Range;

use smallvec::SmallVec;

use super::ahead::Ahead;
use super::lanes::{Lanes, Supply};
use super::load::{Loader, Rows};
use super::pairs::{Pair, RowPairs};
use super::{Operands, pieces};
use crate::error::Result;
use crate::machine::Span;
use crate::program::Source;

/// A source as a matrix.
pub(crate) struct Evaluator<'a> {
    source: &'a Source,
    loaders: Vec<Loader<'a>>,
    borrowed: Vec<Option<&'a [u8]>>,
    ahead: Ahead,
    lanes: Lanes<'a>,
    is_one_loop: bool,
    pair: Option<Pair>,
    /// The most elements of one batch.
    pub batch: usize,
}

impl<'a> Evaluator<'a> {
    /// The first `row_axes` axes are the rows. They must include the gathered ones.
    pub fn new(source: &'a Source, row_axes: usize, operands: &'a dyn Operands) -> Result<Evaluator<'a>> {
        let batch = Lanes::best_count(&source.expr).min(source.len().max(1));
        let loaders = source.reads.iter().map(|read| Loader::new(read, row_axes, operands)).collect();
        let is_read = source.expr.results.len() == 1 && source.as_read().is_some();
        let lanes = Lanes::new(&source.expr, if is_read { 0 } else { batch })?;
        let pair = Pair::of(&source.expr);
        let borrowed = vec![None; source.reads.len()];
        Ok(Evaluator {
            source,
            loaders,
            borrowed,
            ahead: Ahead::default(),
            is_one_loop: lanes.is_one_loop(),
            lanes,
            pair,
            batch,
        })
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

    /// The operands of the first `count` of `rows`, if the source is a pair that can be read where it lies.
    pub(super) fn row_pairs(
        &mut self,
        rows: &Rows,
        count: usize,
        columns: &Range<usize>,
    ) -> Option<RowPairs<'_, u8>> {
        self.pair?.find(&mut self.loaders, rows, count, columns)
    }

    /// For an expression with several results, of which each gets an equal part of `out`. A row must fit a batch.
    pub fn evaluate_all(&mut self, rows: &Rows, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        let row_bytes = columns.len() * self.source.dtype().size();
        let part_bytes = out.len() / self.source.expr.results.len();
        for own in pieces(0..part_bytes / row_bytes, self.batch / columns.len()) {
            let starts: SmallVec<[usize; 6]> =
                (0..out.len()).step_by(part_bytes).map(|part| part + own.start * row_bytes).collect();
            self.interpret(
                &rows.part(own.start..rows.len()),
                columns.clone(),
                own.len() * columns.len(),
                out,
                &starts,
            )?;
        }
        Ok(())
    }

    fn evaluate_batch(&mut self, rows: &Rows, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        if self.source.as_read().is_some() {
            self.loaders[0].load(rows, &columns, out);
            return Ok(());
        }
        self.interpret(rows, columns, out.len() / self.source.dtype().size(), out, &[0])
    }

    /// Writes `count` elements of each result, from its place in `starts` on.
    fn interpret(
        &mut self,
        rows: &Rows,
        columns: Range<usize>,
        count: usize,
        out: &mut [u8],
        starts: &[usize],
    ) -> Result<()> {
        let own = rows.part(0..count / columns.len());
        let Evaluator { source, loaders, borrowed, ahead, lanes, is_one_loop, .. } = self;
        ahead.clear();
        // The next batch is most likely what follows this one in memory.
        let fetches_next = !*is_one_loop && (rows.len() > own.len() || own.len() == 1);
        for (loader, borrowed) in loaders.iter_mut().zip(&mut *borrowed) {
            *borrowed = loader.in_place(&own, &columns);
            match *borrowed {
                Some(bytes) if fetches_next => ahead.add(Span::from(bytes), bytes.len(), bytes.len()),
                Some(_) => {}
                None => loader.find(rows, own.len(), &columns, Some(ahead)),
            }
        }
        if fetches_next && starts.len() == 1 {
            let bytes = count * source.dtype().size();
            ahead.add(Span::from(&*out), bytes, bytes);
        }
        lanes.run(count, Batch { loaders, borrowed, ahead }, out, starts)
    }
}

/// The inputs of one batch, whose rows have been found.
struct Batch<'b, 'a> {
    loaders: &'b [Loader<'a>],
    borrowed: &'b [Option<&'a [u8]>],
    ahead: &'b mut Ahead,
}

impl<'a> Supply<'a> for Batch<'_, 'a> {
    #[inline(always)]
    fn input(&mut self, read: usize, register: &mut [u8]) -> Option<&'a [u8]> {
        if self.borrowed[read].is_none() {
            self.loaders[read].copy_found(register);
        }
        self.borrowed[read]
    }

    #[inline(always)]
    fn meanwhile(&mut self, turn: usize, all: usize) {
        self.ahead.fetch(turn, all);
    }
}
