//! The inner loops of every scatter: `values[target] = f(values[target], update)`, a row at a time.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::Simd;

use super::batch::{Batch, Feed};
use super::state::{FoldRule, State};
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::load::Rows;
use crate::kernel::slots::{BLOCK, Slots};
use crate::kernel::{in_pieces, piece, piece_mut, pieces};
use crate::machine::{Span, core_cache, rows_ahead, vectorized};
use crate::program::{IndexLayout, Reduction};

/// Groups of single elements that share their indices are folded this many at once. A slot that comes twice in
/// a row makes its second update wait for the first, and meanwhile the other groups go on.
pub(super) const SIDE_BY_SIDE: usize = 4;
/// The widest rows that have a loop of their own.
const NARROW: usize = 4;

/// `values` has `per_group` for each of the groups.
pub(super) fn fold<T: Widen<A>, A: Arithmetic + Widen<A>>(
    rule: &FoldRule<A>,
    values: &mut [A],
    per_group: usize,
    batch: &Batch,
    feed: &Feed,
) {
    let pass = Pass::<T> { width: rule.width, per_group, batch, feed, data: feed.bytes.cast() };
    // The guards are constants, which keep loops that no dtype rule allows from being compiled.
    let is_own_accumulator = const { size_of::<T>() == size_of::<A>() };
    match rule.reduction {
        _ if !is_own_accumulator && rule.width < 2 * NARROW => pass.fold_widened(rule, values),
        _ if const { A::FLOAT && size_of::<T>() == size_of::<A>() } && !feed.scales.is_empty() => {
            pass.add_scaled(values)
        }
        Reduction::Sum | Reduction::Mean | Reduction::AddMean
            if const { A::FLOAT || !A::SIGNED || size_of::<A>() > 8 } =>
        {
            pass.fold(values, A::add)
        }
        _ if const { size_of::<A>() > 8 } => {}
        Reduction::Sub if const { A::FLOAT || !A::SIGNED } => pass.fold(values, A::sub),
        Reduction::Mul if const { A::FLOAT || !A::SIGNED } => pass.fold(values, A::mul),
        Reduction::Max => pass.fold(values, A::greatest_unordered),
        Reduction::Min => pass.fold(values, A::least_unordered),
        Reduction::Div if const { A::FLOAT } => pass.fold(values, A::div),
        Reduction::None if const { !A::FLOAT && !A::SIGNED } => pass.fold(values, |_, update| update),
        reduction => unreachable!("{reduction} runs on other types"),
    }
}

#[derive(Clone, Copy)]
struct Pass<'a, T> {
    width: usize,
    per_group: usize,
    batch: &'a Batch<'a>,
    feed: &'a Feed<'a>,
    /// The updates of the first group.
    data: Span<'a, T>,
}

impl<'a, T: Copy> Pass<'a, T> {
    /// The pass for one group alone, and its part of `values`.
    fn of_group<A>(self, values: &mut [A], group: usize) -> (Self, &mut [A]) {
        let data = self.data.skip((group - self.feed.groups.start) * self.feed.group_stride);
        let values = &mut values[group * self.per_group..];
        // Groups that have indices of their own come as one, with targets that reach into all.
        let len = if self.feed.groups.len() > 1 { self.per_group } else { values.len() };
        (Pass { data, ..self }, &mut values[..len])
    }

    /// Where a loop over the columns would cost more than they do, there is none.
    #[inline(always)]
    fn fold<A: Arithmetic>(self, values: &mut [A], f: impl Fn(A, A) -> A + Copy)
    where
        T: Widen<A>,
    {
        let is_tuned = const { size_of::<T>() == size_of::<A>() && size_of::<A>() <= 8 };
        let mut groups = self.feed.groups.clone();
        while is_tuned
            && self.width == 1
            && groups.len() >= SIDE_BY_SIDE
            && self.fold_side_by_side(values, groups.start, f)
        {
            groups.start += SIDE_BY_SIDE;
        }
        for group in groups {
            let (pass, values) = self.of_group(values, group);
            match self.width {
                1 if const { size_of::<T>() == size_of::<A>() } => pass.fold_narrow::<A, 1>(values, f),
                2 if const { size_of::<T>() == size_of::<A>() && matches!(size_of::<A>(), 4 | 8) } => {
                    pass.fold_narrow::<A, 2>(values, f)
                }
                3 if const { size_of::<T>() == size_of::<A>() && matches!(size_of::<A>(), 4 | 8) } => {
                    pass.fold_narrow::<A, 3>(values, f)
                }
                4 if const { size_of::<T>() == size_of::<A>() && matches!(size_of::<A>(), 4 | 8) } => {
                    pass.fold_narrow::<A, 4>(values, f)
                }
                _ => pass.fold_wide(values, f),
            }
        }
    }

    /// Returns false if the updates of a group do not lie side by side.
    #[inline(never)]
    fn fold_side_by_side<A: Arithmetic>(self, values: &mut [A], first: usize, f: impl Fn(A, A) -> A) -> bool
    where
        T: Widen<A>,
    {
        let Feed { rows: Rows::Range(rows), stride: 1, groups, group_stride, .. } = self.feed else {
            return false;
        };
        let targets = self.batch.targets;
        let updates: [&[T]; SIDE_BY_SIDE] = std::array::from_fn(|at| {
            self.data.row((first + at - groups.start) * group_stride + rows.start, targets.len())
        });
        let mut rest = &mut values[first * self.per_group..];
        let mut tables: [&mut [A]; SIDE_BY_SIDE] = std::array::from_fn(|_| {
            let table;
            (table, rest) = std::mem::take(&mut rest).split_at_mut(self.per_group);
            table
        });
        for (entry, &target) in targets.iter().enumerate() {
            let target = target as usize;
            for (table, updates) in tables.iter_mut().zip(updates) {
                table[target] = f(table[target], updates[entry].widen());
            }
        }
        true
    }

    /// Such rows take so few instructions that the loop has to fetch the next batch's indices itself, or
    /// the processor would be idle while they load, and the memory while it folds.
    #[inline(never)]
    fn fold_narrow<A: Arithmetic, const WIDTH: usize>(self, values: &mut [A], f: impl Fn(A, A) -> A)
    where
        T: Widen<A>,
    {
        const ROUND: usize = 8;
        let Batch { targets, upcoming, .. } = *self.batch;
        let Feed { stride, ref rows, .. } = *self.feed;
        let data = self.data;
        let values = values.as_chunks_mut::<WIDTH>().0;
        let rounds = targets.as_chunks::<ROUND>().0;
        let is_cached = size_of_val(values) <= core_cache() / 2;
        let rounds_ahead = if is_cached { rounds.len() } else { rows_ahead(size_of::<[A; WIDTH]>()) / ROUND };
        let fold_row = |row: &mut [A; WIDTH], update: &[T]| {
            *row = std::array::from_fn(|at| f(row[at], update[at].widen()))
        };
        let fetch = |values: &[[A; WIDTH]], round: usize| {
            upcoming.bytes.prefetch(round * ROUND * upcoming.per_entry);
            if let Some(later) = rounds.get(round + rounds_ahead) {
                later.iter().for_each(|&target| Span::from(values).prefetch(target as usize));
            }
        };
        match rows {
            Rows::Range(rows) if stride == WIDTH => {
                let updates = data.row(rows.start * WIDTH, targets.len() * WIDTH);
                for (round, (own, updates)) in
                    rounds.iter().zip(updates.as_chunks::<WIDTH>().0.as_chunks::<ROUND>().0).enumerate()
                {
                    fetch(values, round);
                    Span::from(updates.as_flattened()).prefetch_row(BLOCK * WIDTH, ROUND * WIDTH);
                    for at in 0..ROUND {
                        fold_row(&mut values[own[at] as usize], &updates[at]);
                    }
                }
            }
            _ => {
                for (round, own) in rounds.iter().enumerate() {
                    let starts: [usize; ROUND] = rows.get_many(round * ROUND);
                    fetch(values, round);
                    upcoming
                        .bytes
                        .prefetch(round * ROUND * upcoming.per_entry + ROUND * upcoming.per_entry / 2);
                    data.prefetch_row((starts[0] + 2 * BLOCK) * stride, 2 * ROUND * WIDTH);
                    for at in 0..ROUND {
                        fold_row(&mut values[own[at] as usize], data.row(starts[at] * stride, WIDTH));
                    }
                }
            }
        }
        for (at, &target) in targets.iter().enumerate().skip(rounds.len() * ROUND) {
            fold_row(&mut values[target as usize], data.row(rows.get(at) * stride, WIDTH));
        }
    }

    #[inline(never)]
    fn fold_wide<A: Arithmetic>(self, values: &mut [A], f: impl Fn(A, A) -> A + Copy)
    where
        T: Widen<A>,
    {
        vectorized!(simd => self.for_each_row(values, #[inline(always)] |_, row, update| fold_row(simd, row, update, f)));
    }

    /// Short rows are widened a few hundred elements at once, which is as fast as it is for long ones.
    #[inline(never)]
    fn fold_widened<A: Arithmetic + Widen<A>>(self, rule: &FoldRule<A>, values: &mut [A])
    where
        T: Widen<A>,
    {
        const STAGED: usize = 512;
        let Pass { width, feed, .. } = self;
        let mut gathered = [T::zeroed(); STAGED];
        let mut widened = [A::zeroed(); STAGED];
        for group in feed.groups.clone() {
            let data = self.of_group(values, group).0.data;
            for part in pieces(0..self.batch.targets.len(), STAGED / width) {
                let len = part.len() * width;
                let narrow = match feed.rows.part(part.clone()) {
                    Rows::Range(rows) if feed.stride == width => data.row(rows.start * width, len),
                    rows => {
                        for (at, out) in gathered[..len].chunks_exact_mut(width).enumerate() {
                            let row = data.row(rows.get(at) * feed.stride, width);
                            in_pieces!(width, |at, N| *piece_mut::<_, N>(out, at) = *piece(row, at));
                        }
                        &gathered[..len]
                    }
                };
                T::widen_all(narrow, &mut widened[..len]);
                let bytes = cast_slice::<A, u8>(&widened[..len]).into();
                let staged = Feed {
                    bytes,
                    stride: width,
                    rows: Rows::Range(0..part.len()),
                    scales: &[],
                    groups: group..group + 1,
                    group_stride: 0,
                };
                fold::<A, A>(rule, values, self.per_group, &self.batch.part(part), &staged);
            }
        }
    }

    /// Scaled updates come a group at a time.
    #[inline(never)]
    fn add_scaled<A: Arithmetic>(self, values: &mut [A])
    where
        T: Widen<A>,
    {
        let (pass, values) = self.of_group(values, self.feed.groups.start);
        let scales: &[T] = cast_slice(self.feed.scales);
        let per_row = scales.len() / self.batch.targets.len();
        let len = self.width / per_row;
        vectorized!(simd => pass.for_each_row(values, #[inline(always)] |entry, mut row, mut update| {
            for scale in &scales[entry * per_row..][..per_row] {
                let scale = scale.widen();
                let sums;
                let terms;
                (sums, row) = row.split_at_mut(len);
                (terms, update) = update.split_at(len);
                fold_row(simd, sums, terms, #[inline(always)] |sum, term| sum.add(term.mul(scale)));
            }
        }));
    }

    /// Visits each entry's row of the values and its update, while those of a later entry are being fetched.
    #[inline(always)]
    fn for_each_row<A: Copy>(self, values: &mut [A], mut visit: impl FnMut(usize, &mut [A], &[T])) {
        let Pass { width, data, batch: &Batch { targets, .. }, feed: &Feed { stride, ref rows, .. }, .. } =
            self;
        let fetches_values = size_of_val(values) > core_cache() / 2;
        let fetches_updates = data.len() * size_of::<T>() > core_cache()
            && (fetches_values || matches!(rows, Rows::List { .. }));
        let ahead = if fetches_values || fetches_updates {
            rows_ahead(width * size_of::<A>()).min(targets.len())
        } else {
            0
        };
        let fetch = |values: &[A], at: usize| {
            if fetches_values {
                Span::from(values).prefetch_row(targets[at] as usize * width, width);
            }
            if fetches_updates {
                data.prefetch_row(rows.get(at) * stride, width);
            }
        };
        (0..ahead).for_each(|at| fetch(values, at));
        let fetching = if ahead == 0 { 0 } else { targets.len() - ahead };
        for (at, &target) in targets.iter().enumerate() {
            if at < fetching {
                fetch(values, at + ahead);
            }
            visit(
                at,
                &mut values[target as usize * width..][..width],
                data.row(rows.get(at) * stride, width),
            );
        }
    }
}

#[inline(always)]
fn fold_row<T: Widen<A>, A: Arithmetic>(simd: impl Simd, row: &mut [A], update: &[T], f: impl Fn(A, A) -> A) {
    let update = &update[..row.len()];
    in_pieces!(row.len(), |at, N| {
        let values = piece_mut::<_, N>(row, at);
        let updates = T::widen_vector(simd, *piece::<_, N>(update, at));
        let mut folded = *values;
        (0..N).for_each(|lane| folded[lane] = f(folded[lane], updates[lane]));
        *values = folded;
    });
}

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
    for group in feed.groups.clone() {
        let (pass, values) = pass.of_group(state.values, group);
        if ledger.trail.is_empty() {
            let mut numbers = [0; 2 * BLOCK];
            let numbers = ledger.numbers(&batch.entries, &mut numbers);
            let winners = &mut state.winners[group * per_group..];
            match rule.reduction {
                Reduction::Max => pass.choose(values, winners, numbers, |update, value, winner| {
                    FoldRule::wins(Reduction::Max, update, value, winner)
                }),
                Reduction::Min => pass.choose(values, winners, numbers, |update, value, winner| {
                    FoldRule::wins(Reduction::Min, update, value, winner)
                }),
                _ if const { !A::FLOAT && !A::SIGNED } => {
                    pass.choose(values, winners, numbers, |_, _, _| true)
                }
                reduction => unreachable!("{reduction} has no winners"),
            }
        } else if const { A::FLOAT && size_of::<T>() == size_of::<A>() } {
            pass.multiply_with_trail(values, ledger, group);
        }
    }
}

impl Ledger<'_> {
    /// The place of each entry along the axis.
    fn numbers<'n>(&self, entries: &Rows, room: &'n mut [u32]) -> &'n [u32] {
        let numbers = &mut room[..entries.len()];
        let per_update = self.slots.per_update();
        let per_group = self.slots.extent.updates * per_update;
        // Entries come in order, so counting along spares all but one division.
        let first = entries.get(0);
        let mut group_start = first - first % per_group;
        let mut number = (first - group_start) / per_update;
        let mut row_end = group_start + (number + 1) * per_update;
        for (at, out) in numbers.iter_mut().enumerate() {
            let entry = entries.get(at);
            if entry >= group_start + per_group {
                group_start = entry - entry % per_group;
                number = 0;
                row_end = group_start + per_update;
            }
            if per_update == 1 {
                number = entry - group_start;
            }
            while per_update > 1 && entry >= row_end {
                number += 1;
                row_end += per_update;
            }
            *out = number as u32;
        }
        numbers
    }
}

impl<T: Copy> Pass<'_, T> {
    #[inline(never)]
    fn choose<A: Arithmetic>(
        self,
        values: &mut [A],
        winners: &mut [u32],
        numbers: &[u32],
        wins: impl Fn(A, A, u32) -> bool,
    ) where
        T: Widen<A>,
    {
        let Pass { width, batch: &Batch { targets, .. }, .. } = self;
        if width == 1 {
            for (at, (&target, &number)) in targets.iter().zip(numbers).enumerate() {
                let update = self.data.get(self.feed.rows.get(at) * self.feed.stride).widen();
                let value = &mut values[target as usize];
                let winner = &mut winners[target as usize];
                let is_better = wins(update, *value, *winner);
                *value = A::select(is_better, update, *value);
                *winner = select_unpredictable(is_better, number, *winner);
            }
            return;
        }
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
                    values[lane] = A::select(is_better, updates[lane], values[lane]);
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
