//! What a tile accumulates, and how that begins, merges and ends.

use std::marker::PhantomData;
use std::ops::Range;

use crate::error::Result;
use crate::exec::cpu::Cpu;
use crate::exec::cpu::arithmetic::{Arithmetic, Widen};
use crate::exec::cpu::blocks::{self, Block};
use crate::machine::vectorized;
use crate::program::{IndexLayout, Record, Reduction, Scatter};
use crate::tensor::{Buffer, DType};
use crate::tile::Tile;

/// How one tile folds.
pub(super) struct Fold<A> {
    pub reduction: Reduction,
    /// The elements that one index stands for.
    pub width: usize,
    pub start_takes_part: bool,
    reset: Option<(Reduction, A)>,
    counts: bool,
    winners: bool,
}

impl<A: Arithmetic> Fold<A> {
    pub fn first_run<T: Widen<A>>(step: &Scatter, tile: &Tile) -> Fold<A> {
        Fold {
            reduction: step.reduction,
            width: if step.indexing.layout == IndexLayout::PerElement { 1 } else { tile.columns.len() },
            start_takes_part: step.start_takes_part,
            reset: step.reset.map(|reset| (reset.by, T::from_scalar(reset.value).widen())),
            counts: step.counts(),
            winners: step.record == Record::Winners,
        }
    }

    /// With the value that its slots start from.
    pub fn later_run<T: Widen<A>>(step: &Scatter, tile: &Tile) -> (Fold<A>, A) {
        let (reduction, identity) = step.reduction.later_run(step.updates.dtype());
        let fold =
            Fold { reduction, start_takes_part: false, reset: None, ..Fold::first_run::<T>(step, tile) };
        (fold, T::from_scalar(identity).widen())
    }

    /// The counts for `len` values, if this fold keeps any.
    pub fn zeroed_counts(&self, cpu: &Cpu, len: usize) -> Result<Option<Buffer>> {
        let mut counts = self.counts.then(|| cpu.memory.take(DType::U32, len / self.width)).transpose()?;
        counts.iter_mut().for_each(|counts| counts.as_mut_slice::<u32>().fill(0));
        Ok(counts)
    }

    /// Whether an update takes the place of a slot's value and its winner.
    #[inline(always)]
    pub fn wins(&self, update: A, value: A, winner: i64) -> bool {
        // Without branches, which random updates would mispredict.
        let is_max = self.reduction == Reduction::Max;
        let is_min = self.reduction == Reduction::Min;
        let is_first = (winner < 0) & !self.start_takes_part;
        is_first | (!is_max | update.above(value)) & (!is_min | update.below(value))
    }

    #[inline(always)]
    fn reset(&self, row: &mut [A]) {
        match self.reset {
            Some((Reduction::None, value)) => row.fill(value),
            Some((by, value)) => row.iter_mut().for_each(|slot| *slot = combine(by, *slot, value)),
            None => {}
        }
    }
}

fn combine<A: Arithmetic>(reduction: Reduction, value: A, update: A) -> A {
    match reduction {
        Reduction::Sum | Reduction::Mean | Reduction::AddMean => value.add(update),
        Reduction::Sub => value.sub(update),
        Reduction::Mul => value.mul(update),
        Reduction::Div => value.div(update),
        Reduction::Max => value.greatest(update),
        Reduction::Min => value.least(update),
        Reduction::None => update,
    }
}

/// Dense, in the order of the tile's block. `counts` and `winners` are empty where they are not needed.
pub(super) struct State<'a, A> {
    pub values: &'a mut [A],
    /// One for each `width` values.
    pub counts: &'a mut [u32],
    pub winners: &'a mut [i64],
}

impl<'a, A: Arithmetic> State<'a, A> {
    pub fn part(self, elements: Range<usize>, fold: &Fold<A>) -> State<'a, A> {
        State {
            counts: self
                .counts
                .get_mut(elements.start / fold.width..elements.end / fold.width)
                .unwrap_or_default(),
            winners: self.winners.get_mut(elements.clone()).unwrap_or_default(),
            values: &mut self.values[elements],
        }
    }

    /// Counts updates before they are folded, and resets a slot at its first.
    pub fn count(&mut self, fold: &Fold<A>, targets: &[u32]) {
        if fold.reset.is_some() {
            vectorized!(for target in targets.iter().map(|&target| target as usize) {
                self.counts[target] += 1;
                if self.counts[target] == 1 {
                    fold.reset(&mut self.values[target * fold.width..][..fold.width]);
                }
            });
        } else if fold.counts {
            targets.iter().for_each(|&target| self.counts[target as usize] += 1);
        }
    }

    pub fn merge(&mut self, later: &State<A>, fold: &Fold<A>) {
        for ((count, &more), row) in
            self.counts.iter_mut().zip(&*later.counts).zip(self.values.chunks_mut(fold.width))
        {
            if *count == 0 && more > 0 {
                fold.reset(row);
            }
            *count += more;
        }
        for (at, (value, &partial)) in self.values.iter_mut().zip(&*later.values).enumerate() {
            if fold.winners && later.winners[at] >= 0 && fold.wins(partial, *value, self.winners[at]) {
                self.winners[at] = later.winners[at];
            }
            *value = combine(fold.reduction, *value, partial);
        }
    }

    /// Finishes a state whose values are the output itself.
    pub fn finish_in_place(&mut self, fold: &Fold<A>) {
        if fold.reduction == Reduction::Mean {
            vectorized!(for (row, &count) in
                self.values.chunks_exact_mut(fold.width).zip(&*self.counts).filter(|(_, count)| **count > 0)
            {
                row.iter_mut().for_each(|sum| *sum = sum.mean(count + u32::from(fold.start_takes_part)));
            });
        }
    }

    /// Finishes into `table`, which still holds the initial values.
    pub fn store<T: Widen<A>>(
        &mut self,
        fold: &Fold<A>,
        table: &mut Block<T>,
        winners: Option<&mut Block<i64>>,
    ) {
        self.finish_in_place(fold);
        let columns = table.shape()[2];
        blocks::for_each_piece(table, |row, piece| {
            let values = &self.values[row * columns..];
            if fold.reduction != Reduction::AddMean {
                return vectorized!(
                    piece.iter_mut().zip(values).for_each(|(out, &value)| *out = T::narrow(value))
                );
            }
            for (at, (out, sum)) in (row * columns..).zip(piece.iter_mut().zip(values)) {
                if let count @ 1.. = self.counts[at / fold.width] {
                    *out = T::narrow(out.widen().add(sum.mean(count)));
                }
            }
        });
        if let Some(winners) = winners {
            blocks::for_each_piece(winners, |row, piece| {
                piece.copy_from_slice(&self.winners[row * columns..][..piece.len()])
            });
        }
    }
}

/// A [`State`] in memory of its own.
pub(super) struct Partial<A> {
    values: Buffer,
    counts: Option<Buffer>,
    winners: Buffer,
    accumulator: PhantomData<A>,
}

impl<A: Arithmetic> Partial<A> {
    pub fn filled(cpu: &Cpu, fold: &Fold<A>, len: usize, value: A) -> Result<Partial<A>> {
        let mut partial = Partial::unset(cpu, fold, len)?;
        partial.state().values.fill(value);
        Ok(partial)
    }

    /// Starts from the initial values in `table`.
    pub fn load<T: Widen<A>>(cpu: &Cpu, fold: &Fold<A>, table: &mut Block<T>) -> Result<Partial<A>> {
        if fold.reduction == Reduction::AddMean {
            return Partial::filled(cpu, fold, table.len(), A::zeroed());
        }
        let mut partial = Partial::unset(cpu, fold, table.len())?;
        let columns = table.shape()[2];
        let values = partial.state().values;
        blocks::for_each_piece(table, |row, piece| {
            vectorized!(
                values[row * columns..]
                    .iter_mut()
                    .zip(&*piece)
                    .for_each(|(value, initial)| *value = initial.widen())
            );
        });
        Ok(partial)
    }

    pub fn state(&mut self) -> State<'_, A> {
        State {
            values: self.values.as_mut_slice(),
            counts: self.counts.as_mut().map(Buffer::as_mut_slice).unwrap_or_default(),
            winners: self.winners.as_mut_slice(),
        }
    }

    fn unset(cpu: &Cpu, fold: &Fold<A>, len: usize) -> Result<Partial<A>> {
        let mut winners = cpu.memory.take(DType::I64, if fold.winners { len } else { 0 })?;
        winners.as_mut_slice::<i64>().fill(-1);
        // A buffer starts on a cache line, so bytes will do for any accumulator.
        let values = cpu.memory.take(DType::U8, len * size_of::<A>())?;
        Ok(Partial { values, counts: fold.zeroed_counts(cpu, len)?, winners, accumulator: PhantomData })
    }
}
