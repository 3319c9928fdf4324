//! The inner loops of a scatter with a second output: its winners, or the trail of a product.

use std::hint::{black_box, select_unpredictable};
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};

use super::batch::{Batch, Feed};
use super::by_update::{Pass, fold_row};
use super::state::{FoldRule, State};
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::divisor::Divisor;
use crate::kernel::load::Rows;
use crate::kernel::slots::Slots;
use crate::kernel::{in_pieces, piece, piece_mut, pieces};
use crate::machine::{Span, core_cache, is_far, rows_ahead, vectorized};
use crate::program::{IndexLayout, Reduction};

/// What a second output needs to know of a batch's place in the whole.
pub(super) struct Ledger<'a> {
    pub slots: Slots<'a>,
    pub numbering: Numbering,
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
    if const { A::IS_WIDE_SUM } {
        unreachable!("a mean has no second output");
    }
    let pass = Pass::<T>::new(rule.width, per_group, batch, feed);
    if !ledger.trail.is_empty() {
        if const { A::FLOAT && T::IS_OWN_ACCUMULATOR } {
            for group in feed.groups.clone() {
                let (pass, values) = pass.of_group(state.values, group);
                pass.multiply_with_trail(values, ledger, group);
            }
        }
        return;
    }
    for group in feed.groups.clone() {
        let (pass, values) = pass.of_group(state.values, group);
        let winners = &mut state.winners[group * per_group..][..values.len()];
        let numbering = ledger.numbering;
        match rule.reduction {
            Reduction::Max => pass.choose(values, winners, numbering, |update, value, winner| {
                FoldRule::wins(Reduction::Max, update, value, winner)
            }),
            Reduction::Min => pass.choose(values, winners, numbering, |update, value, winner| {
                FoldRule::wins(Reduction::Min, update, value, winner)
            }),
            Reduction::None if const { !A::FLOAT && !A::SIGNED } => {
                pass.choose(values, winners, numbering, |_, _, _| true)
            }
            reduction => unreachable!("{reduction} has no winners"),
        }
    }
}

/// Gives each entry its place along the axis.
#[derive(Clone, Copy)]
pub(super) struct Numbering {
    per_group: Divisor,
    per_update: Divisor,
}

impl Numbering {
    pub fn new(slots: &Slots) -> Numbering {
        let per_group = Divisor::new((slots.extent.updates * slots.per_update()).max(1));
        Numbering { per_group, per_update: Divisor::new(slots.per_update()) }
    }

    #[inline(always)]
    fn of(self, entry: usize) -> u32 {
        self.per_update.quotient(self.per_group.remainder(entry as u32))
    }

    #[inline(never)]
    fn of_all(self, entries: Rows, numbers: &mut [u32]) {
        vectorized!(match entries {
            Rows::Range(entries) =>
                numbers.iter_mut().zip(entries).for_each(|(out, entry)| *out = self.of(entry)),
            Rows::List { base, rows } => {
                numbers.iter_mut().zip(rows).for_each(|(out, &entry)| *out = self.of(base + entry as usize))
            }
        });
    }
}

impl<T: bytemuck::Pod> Pass<'_, T> {
    #[inline(always)]
    fn choose<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbering: Numbering,
        wins: impl Fn(A, A, u32) -> bool + Copy,
    ) where
        T: Widen<A>,
    {
        match self.width {
            1 => self.choose_elements(values, winners, numbering, wins),
            _ => self.choose_rows(values, winners, numbering, wins),
        }
    }

    #[inline(never)]
    fn choose_elements<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbering: Numbering,
        wins: impl Fn(A, A, u32) -> bool,
    ) where
        T: Widen<A>,
    {
        const STAGED: usize = 128;
        let winners = &mut winners[..values.len()];
        let is_far = size_of_val(values) + size_of_val(winners) > core_cache();
        let Pass { targets, batch: Batch { entries, .. }, .. } = self;
        let mut gathered = [T::zeroed(); STAGED];
        let mut widened = [A::zeroed(); STAGED];
        let mut numbers = [0; STAGED];
        for part in pieces(0..targets.len(), STAGED) {
            for &later in targets[part.end..].iter().take(if is_far { STAGED } else { 0 }) {
                Span::from(&*values).prefetch(later as usize);
                Span::from(&*winners).prefetch(later as usize);
            }
            numbering.of_all(entries.part(part.clone()), &mut numbers);
            let narrow = self.dense_updates(part.clone(), &mut gathered);
            let updates: &[A] = if T::IS_OWN_ACCUMULATOR {
                cast_slice(narrow)
            } else {
                T::widen_all(narrow, &mut widened[..part.len()]);
                &widened
            };
            for ((&target, update), &number) in targets[part].iter().zip(updates).zip(&numbers) {
                let value = &mut values[target as usize];
                let winner = &mut winners[target as usize];
                let is_better = wins(*update, *value, *winner);
                *winner = select_unpredictable(is_better, number, *winner);
                // A choice of two floats would become a branch, which one of their addresses does not.
                *value = *black_box(select_unpredictable(is_better, update, &*value));
            }
        }
    }

    #[inline(never)]
    fn choose_rows<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbering: Numbering,
        wins: impl Fn(A, A, u32) -> bool + Copy,
    ) where
        T: Widen<A>,
    {
        let Pass { width, targets, batch: Batch { entries, .. }, .. } = self;
        let ahead = rows_ahead(width * size_of::<A>());
        let is_far = is_far(size_of_val(values) + size_of_val(winners));
        vectorized!(simd => {
            let winners = &mut *winners;
            self.for_each_row(values, #[inline(always)] move |entry, row, update| {
                if is_far && let Some(&later) = targets.get(entry + ahead) {
                    Span::from(&*winners).prefetch_row(later as usize * width, width);
                }
                let winners = &mut winners[targets[entry] as usize * width..][..width];
                let number = numbering.of(entries.get(entry));
                in_pieces!(width, |at, N| {
                    let updates = T::widen_vector(simd, *piece::<_, N>(update, at));
                    let mut values = *piece::<_, N>(row, at);
                    let mut held = *piece::<_, N>(winners, at);
                    for lane in 0..N {
                        let is_better = wins(updates[lane], values[lane], held[lane]);
                        values[lane] = select_unpredictable(is_better, updates[lane], values[lane]);
                        held[lane] = select_unpredictable(is_better, number, held[lane]);
                    }
                    // Or the compiler would store under a mask, which some processors do very slowly.
                    black_box(());
                    *piece_mut(row, at) = values;
                    *piece_mut(winners, at) = held;
                });
            })
        });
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
            for (entry, &target) in self.targets.iter().enumerate() {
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
