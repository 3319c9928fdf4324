//! The inner loops of a scatter with a second output: its winners, or the trail of a product.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::cast_slice_mut;

use super::batch::{Batch, Feed};
use super::rows::{Pass, fold_row};
use super::state::{FoldRule, State};
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::divisor::Divisor;
use crate::kernel::load::Rows;
use crate::kernel::slots::{BLOCK, Slots};
use crate::kernel::{in_pieces, piece, piece_mut, pieces};
use crate::machine::{Span, core_cache, rows_ahead, vectorized};
use crate::program::{IndexLayout, Reduction};

/// What a second output needs to know of a batch's place in the whole.
pub(super) struct Ledger<'a> {
    pub slots: Slots<'a>,
    pub first_group: usize,
    pub first_column: usize,
    /// As 32-bit words. It is empty if the second output is the winners.
    pub trail: &'a [AtomicU32],
}

pub(super) fn fold_and_record<T: Widen<A>, A: Arithmetic>(
    rule: &FoldRule<A>,
    state: &mut State<A>,
    per_group: usize,
    batch: &Batch,
    feed: &Feed,
    ledger: &Ledger,
) {
    if const { size_of::<A>() > 8 } {
        return;
    }
    let pass = Pass::<T> { width: rule.width, per_group, batch, feed, data: feed.bytes.cast() };
    if !ledger.trail.is_empty() {
        if const { A::FLOAT && size_of::<T>() == size_of::<A>() } {
            for group in feed.groups.clone() {
                let (pass, values) = pass.of_group(state.values, group);
                pass.multiply_with_trail(values, ledger, group);
            }
        }
        return;
    }
    let mut numbers = [0; 2 * BLOCK];
    let numbers = ledger.numbers(&batch.entries, &mut numbers);
    for group in feed.groups.clone() {
        let (pass, values) = pass.of_group(state.values, group);
        let winners = &mut state.winners[group * per_group..][..values.len()];
        match rule.reduction {
            Reduction::Max => {
                pass.choose(values, winners, numbers, A::greatest_unordered, |update, value, winner| {
                    FoldRule::wins(Reduction::Max, update, value, winner)
                })
            }
            Reduction::Min => {
                pass.choose(values, winners, numbers, A::least_unordered, |update, value, winner| {
                    FoldRule::wins(Reduction::Min, update, value, winner)
                })
            }
            _ if const { !A::FLOAT && !A::SIGNED } => {
                pass.choose(values, winners, numbers, |_, update| update, |_, _, _| true)
            }
            reduction => unreachable!("{reduction} has no winners"),
        }
    }
}

impl Ledger<'_> {
    /// The place of each entry along the axis.
    fn numbers<'n>(&self, entries: &Rows, room: &'n mut [u32]) -> &'n [u32] {
        let numbers = &mut room[..entries.len()];
        let per_update = Divisor::new(self.slots.per_update());
        let per_group = Divisor::new(self.slots.extent.updates * self.slots.per_update());
        match *entries {
            Rows::Range(ref entries) => {
                vectorized!(for (out, entry) in numbers.iter_mut().zip(entries.clone()) {
                    *out = per_update.quotient(per_group.remainder(entry as u32));
                })
            }
            Rows::List { base, rows } => vectorized!(for (out, &entry) in numbers.iter_mut().zip(rows) {
                *out = per_update.quotient(per_group.remainder(base as u32 + entry));
            }),
        }
        numbers
    }
}

impl<T: Copy> Pass<'_, T> {
    /// `f` keeps the value that `wins`, in fewer instructions than a choice by its verdict.
    #[inline(always)]
    fn choose<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbers: &[u32],
        f: impl Fn(A, A) -> A,
        wins: impl Fn(A, A, u32) -> bool,
    ) where
        T: Widen<A>,
    {
        match self.width {
            1 => self.choose_elements(values, winners, numbers, f, wins),
            _ => self.choose_rows(values, winners, numbers, f, wins),
        }
    }

    #[inline(never)]
    fn choose_elements<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbers: &[u32],
        f: impl Fn(A, A) -> A,
        wins: impl Fn(A, A, u32) -> bool,
    ) where
        T: Widen<A>,
    {
        const STAGED: usize = 256;
        let winners = &mut winners[..values.len()];
        let is_far = size_of_val(values) > core_cache() / 2;
        let targets = self.batch.targets;
        let mut gathered = [T::zeroed(); STAGED];
        let mut updates = [A::zeroed(); STAGED];
        for part in pieces(0..targets.len(), STAGED) {
            let updates = &mut updates[..part.len()];
            T::widen_all(self.dense_updates(part.clone(), &mut gathered), updates);
            for ((at, &update), &number) in part.clone().zip(&*updates).zip(&numbers[part]) {
                if is_far && let Some(&later) = targets.get(at + rows_ahead(size_of::<A>())) {
                    Span::from(&*values).prefetch(later as usize);
                    Span::from(&*winners).prefetch(later as usize);
                }
                let value = &mut values[targets[at] as usize];
                let winner = &mut winners[targets[at] as usize];
                *winner = select_unpredictable(wins(update, *value, *winner), number, *winner);
                *value = f(*value, update);
            }
        }
    }

    #[inline(never)]
    fn choose_rows<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbers: &[u32],
        f: impl Fn(A, A) -> A,
        wins: impl Fn(A, A, u32) -> bool,
    ) where
        T: Widen<A>,
    {
        let Pass { width, batch: &Batch { targets, .. }, .. } = self;
        let ahead = if size_of_val(values) > core_cache() / 4 {
            rows_ahead(width * size_of::<A>())
        } else {
            targets.len()
        };
        vectorized!(simd => self.for_each_row(values, #[inline(always)] |entry, row, update| {
            if let Some(&later) = targets.get(entry + ahead) {
                Span::from(&*winners).prefetch_row(later as usize * width, width);
            }
            let winners = &mut winners[targets[entry] as usize * width..][..width];
            let number = numbers[entry];
            in_pieces!(width, |at, N| {
                let updates = T::widen_vector(simd, *piece::<_, N>(update, at));
                let mut values = *piece::<_, N>(row, at);
                let mut held = *piece::<_, N>(winners, at);
                for lane in 0..N {
                    let is_better = wins(updates[lane], values[lane], held[lane]);
                    values[lane] = f(values[lane], updates[lane]);
                    held[lane] = select_unpredictable(is_better, number, held[lane]);
                }
                *piece_mut(row, at) = values;
                *piece_mut(winners, at) = held;
            });
        }));
    }

    #[inline(never)]
    fn multiply_with_trail<A: Arithmetic>(self, values: &mut [A], ledger: &Ledger, group: usize)
    where
        T: Widen<A>,
    {
        let extent = ledger.slots.extent;
        let words = size_of::<A>() / size_of::<u32>();
        let is_per_element = ledger.slots.layout == IndexLayout::PerElement;
        let row_len = if is_per_element { 1 } else { extent.columns };
        let first = (ledger.first_group + group) * extent.updates * extent.columns
            + if is_per_element { 0 } else { ledger.first_column };
        let trail = &ledger.trail[first * words..];
        let record = |entry: usize, row: &mut [A]| {
            let row: &[u32] = cast_slice_mut(row);
            let before = &trail[self.batch.entries.get(entry) * row_len * words..][..row.len()];
            before.iter().zip(row).for_each(|(out, &word)| out.store(word, Ordering::Relaxed));
        };
        if self.width == 1 {
            for (entry, &target) in self.batch.targets.iter().enumerate() {
                let value = &mut values[target as usize];
                record(entry, std::slice::from_mut(value));
                *value =
                    value.absorbing_mul(self.data.get(self.feed.rows.get(entry) * self.feed.stride).widen());
            }
            return;
        }
        vectorized!(simd => self.for_each_row(values, #[inline(always)] |entry, row, update| {
            record(entry, row);
            fold_row(simd, row, update, A::absorbing_mul);
        }));
    }
}
