//! The inner loops for updates that come in their own order: `values[target] = f(values[target], update)`, a row at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::Simd;

use super::batch::{Batch, Feed, Targets};
use super::state::FoldRule;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::load::Rows;
use crate::kernel::slots::BLOCK;
use crate::kernel::{in_pieces, piece, piece_mut, pieces};
use crate::machine::{CACHE_LINE, Span, core_cache, inlined, is_far, rows_ahead, vectorized};
use crate::program::Reduction;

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
    let pass = Pass::<T>::new(rule.width, per_group, batch, feed);
    // The guards are constants, which keep loops that no dtype rule allows from being compiled.
    match rule.reduction {
        _ if !T::IS_OWN_ACCUMULATOR && rule.width < 2 * NARROW => pass.fold_widened(rule, values),
        _ if const { A::FLOAT && T::IS_OWN_ACCUMULATOR } && !feed.scales.is_empty() => {
            pass.add_scaled(values)
        }
        Reduction::Sum | Reduction::Mean | Reduction::AddMean
            if const { A::FLOAT || !A::SIGNED || A::IS_WIDE_SUM } =>
        {
            pass.fold(values, A::add)
        }
        _ if A::IS_WIDE_SUM => unreachable!("128-bit accumulators serve only sums"),
        Reduction::Sub if const { A::FLOAT || !A::SIGNED } => pass.fold(values, A::sub),
        Reduction::Mul if const { A::FLOAT || !A::SIGNED } => pass.fold(values, A::mul),
        Reduction::Max => pass.fold_with(values, A::greatest_unordered, A::greatest_of_scalars),
        Reduction::Min => pass.fold_with(values, A::least_unordered, A::least_of_scalars),
        Reduction::Div if const { A::FLOAT } => pass.fold(values, A::div),
        Reduction::None if const { !A::FLOAT && !A::SIGNED } => pass.fold(values, |_, update| update),
        reduction => unreachable!("{reduction} runs on other types"),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pass<'a, T> {
    pub width: usize,
    pub per_group: usize,
    pub batch: &'a Batch<'a>,
    pub targets: &'a [u32],
    pub feed: &'a Feed<'a>,
    /// The updates of the first group.
    pub data: Span<'a, T>,
}

impl<'a, T: bytemuck::Pod> Pass<'a, T> {
    pub fn new(width: usize, per_group: usize, batch: &'a Batch, feed: &'a Feed) -> Self {
        let Targets::Each(targets) = batch.targets else { unreachable!("sorted entries are folded by slot") };
        Pass { width, per_group, batch, targets, feed, data: feed.bytes.cast() }
    }

    /// Whether a target often follows itself.
    fn has_repeats(self) -> bool {
        const SAMPLE: usize = 32;
        let repeats = self.targets.windows(2).take(SAMPLE).filter(|pair| pair[0] == pair[1]).count();
        repeats > SAMPLE / 2
    }

    /// The pass for one group alone, and its part of `values`.
    pub fn of_group<A>(self, values: &mut [A], group: usize) -> (Self, &mut [A]) {
        let data = self.data.skip((group - self.feed.groups.start) * self.feed.group_stride);
        let values = &mut values[group * self.per_group..];
        // Groups that have indices of their own come as one, with targets that reach into all.
        let len = if self.feed.groups.len() > 1 { self.per_group } else { values.len() };
        (Pass { data, ..self }, &mut values[..len])
    }

    #[inline(always)]
    fn fold<A: Arithmetic>(self, values: &mut [A], f: impl Fn(A, A) -> A + Copy)
    where
        T: Widen<A>,
    {
        self.fold_with(values, f, f);
    }

    /// `on_scalars` is `f` for rows of one element. Where a loop over the columns would cost more than they do, there
    /// is none.
    #[inline(always)]
    fn fold_with<A: Arithmetic>(
        self,
        values: &mut [A],
        f: impl Fn(A, A) -> A + Copy,
        on_scalars: impl Fn(A, A) -> A + Copy,
    ) where
        T: Widen<A>,
    {
        let is_tuned = const { T::IS_OWN_ACCUMULATOR && !A::IS_WIDE_SUM };
        let mut groups = self.feed.groups.clone();
        while is_tuned
            && self.width == 1
            && groups.len() >= SIDE_BY_SIDE
            && self.fold_side_by_side(values, groups.start, on_scalars)
        {
            groups.start += SIDE_BY_SIDE;
        }
        for group in groups {
            let (pass, values) = self.of_group(values, group);
            match self.width {
                1 if const { T::IS_OWN_ACCUMULATOR } => pass.fold_narrow::<A, 1>(values, on_scalars),
                2 if const { T::IS_OWN_ACCUMULATOR && A::IS_WORD } => pass.fold_narrow::<A, 2>(values, f),
                3 if const { T::IS_OWN_ACCUMULATOR && A::IS_WORD } => pass.fold_narrow::<A, 3>(values, f),
                4 if const { T::IS_OWN_ACCUMULATOR && A::IS_WORD } => pass.fold_narrow::<A, 4>(values, f),
                // Pieces that overlap cannot be loaded until their stores are done, so a run of one slot would stall.
                5..=16 if !self.width.is_power_of_two() && self.has_repeats() => pass.fold_wide(values, f),
                5..=8 if const { A::IS_WORD } => pass.fold_short::<A, 4>(values, f),
                9..=16 if const { A::IS_WORD } => pass.fold_short::<A, 8>(values, f),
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
        let targets = self.targets;
        let updates: [&[T]; SIDE_BY_SIDE] = std::array::from_fn(|at| {
            // SAFETY: with a stride of 1, the feed's rows are neighbours.
            unsafe { self.data.row((first + at - groups.start) * group_stride + rows.start, targets.len()) }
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
        let targets = self.targets;
        let upcoming = self.batch.upcoming.or_else(targets);
        let Feed { stride, ref rows, .. } = *self.feed;
        let data = self.data;
        let values = values.as_chunks_mut::<WIDTH>().0;
        let rounds = targets.as_chunks::<ROUND>().0;
        let is_cached = !is_far(size_of_val(values));
        let rounds_ahead = if is_cached { rounds.len() } else { rows_ahead(size_of::<[A; WIDTH]>()) / ROUND };
        let fold_row = inlined(
            #[inline(always)]
            |row: &mut [A; WIDTH], update: &[T]| {
                *row = std::array::from_fn(|at| f(row[at], update[at].widen()))
            },
        );
        let fetch_values = |values: &[[A; WIDTH]], round: usize| {
            if let Some(later) = rounds.get(round + rounds_ahead) {
                later.iter().for_each(|&target| Span::from(values).prefetch(target as usize));
            }
        };
        let fetch_updates = |updates: Span<T>, first: usize, len: usize| {
            (0..len).step_by(CACHE_LINE / size_of::<T>()).for_each(|at| updates.prefetch(first + at));
        };
        match rows {
            Rows::Range(rows) if stride == WIDTH => {
                // SAFETY: the feed's rows have no gaps between them.
                let updates = unsafe { data.row(rows.start * WIDTH, targets.len() * WIDTH) };
                let later = data.skip((rows.start + BLOCK) * WIDTH);
                // A prefetch beyond the mapped memory walks the page tables every time.
                let later = if later.len() >= updates.len() { later } else { updates.into() };
                let updates = updates.as_chunks::<WIDTH>().0.as_chunks::<ROUND>().0;
                let fold_round = inlined(
                    #[inline(always)]
                    |values: &mut [[A; WIDTH]],
                     round: usize,
                     own: &[u32; ROUND],
                     updates: &[[T; WIDTH]; ROUND]| {
                        upcoming.fetch(round * ROUND);
                        fetch_updates(later, round * ROUND * WIDTH, ROUND * WIDTH);
                        for at in 0..ROUND {
                            fold_row(&mut values[own[at] as usize], &updates[at]);
                        }
                    },
                );
                let rounds = rounds.iter().zip(updates).enumerate();
                if is_cached {
                    // Without the other loop's work, all that this one needs stays in registers.
                    for (round, (own, updates)) in rounds {
                        fold_round(values, round, own, updates);
                    }
                } else {
                    for (round, (own, updates)) in rounds {
                        fetch_values(values, round);
                        fold_round(values, round, own, updates);
                    }
                }
            }
            _ => {
                for (round, own) in rounds.iter().enumerate() {
                    let starts: [usize; ROUND] = rows.get_many(round * ROUND);
                    fetch_values(values, round);
                    upcoming.fetch(round * ROUND);
                    upcoming.fetch(round * ROUND + ROUND / 2);
                    let later = (starts[0] + 2 * BLOCK) * stride;
                    if later < data.len() {
                        fetch_updates(data, later, 2 * ROUND * WIDTH);
                    }
                    for at in 0..ROUND {
                        // SAFETY: it is a row of the feed.
                        fold_row(&mut values[own[at] as usize], unsafe {
                            data.row(starts[at] * stride, WIDTH)
                        });
                    }
                }
            }
        }
        for (at, &target) in targets.iter().enumerate().skip(rounds.len() * ROUND) {
            // SAFETY: it is a row of the feed.
            fold_row(&mut values[target as usize], unsafe { data.row(rows.get(at) * stride, WIDTH) });
        }
    }

    /// A row is its first `N` elements and its last `N`, which may overlap, and needs no test of its width.
    #[inline(never)]
    fn fold_short<A: Arithmetic, const N: usize>(self, values: &mut [A], f: impl Fn(A, A) -> A + Copy)
    where
        T: Widen<A>,
    {
        vectorized!(simd => {
            // The clamp changes nothing, but lets the compiler drop the checks that depend on the width.
            let width = self.width.clamp(N, 2 * N);
            Pass { width, ..self }.for_each_row(values, #[inline(always)] move |_, row, update| {
                let head = folded_piece::<T, A, N>(simd, row, update, 0, f);
                let tail = folded_piece::<T, A, N>(simd, row, update, width - N, f);
                *piece_mut(row, 0) = head;
                *piece_mut(row, width - N) = tail;
            })
        });
    }

    #[inline(never)]
    fn fold_wide<A: Arithmetic>(self, values: &mut [A], f: impl Fn(A, A) -> A + Copy)
    where
        T: Widen<A>,
    {
        vectorized!(simd => self.for_each_row(values, #[inline(always)] move |_, row, update| fold_row(simd, row, update, f)));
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
            let pass = self.of_group(values, group).0;
            for part in pieces(0..self.targets.len(), STAGED / width) {
                let len = part.len() * width;
                let narrow = pass.dense_updates(part.clone(), &mut gathered);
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

    /// The updates of some entries, one after another: where they lie, or else copied into `room`.
    pub fn dense_updates<'r>(self, entries: Range<usize>, room: &'r mut [T]) -> &'r [T]
    where
        'a: 'r,
    {
        let Pass { width, data, feed: &Feed { stride, ref rows, .. }, .. } = self;
        let room = &mut room[..entries.len() * width];
        match rows.part(entries) {
            Rows::Range(rows) if stride == width => {
                // SAFETY: the feed's rows have no gaps between them.
                return unsafe { data.row(rows.start * width, room.len()) };
            }
            Rows::List { base, rows } if width == 1 => {
                for (out, &row) in room.iter_mut().zip(rows) {
                    *out = data.get((base + row as usize) * stride);
                }
            }
            rows => {
                for (at, out) in room.chunks_exact_mut(width).enumerate() {
                    // SAFETY: it is a row of the feed.
                    let row = unsafe { data.row(rows.get(at) * stride, width) };
                    in_pieces!(width, |at, N| *piece_mut::<_, N>(out, at) = *piece(row, at));
                }
            }
        }
        room
    }

    /// Scaled updates come a group at a time.
    #[inline(never)]
    fn add_scaled<A: Arithmetic>(self, values: &mut [A])
    where
        T: Widen<A>,
    {
        let (pass, values) = self.of_group(values, self.feed.groups.start);
        let scales: &[T] = cast_slice(self.feed.scales);
        let per_row = scales.len() / self.targets.len();
        if per_row == 1 {
            return vectorized!(simd => pass.for_each_row(values, #[inline(always)] move |entry, row, update| {
                let scale = scales[entry].widen();
                fold_row(simd, row, update, #[inline(always)] |sum, term| sum.add(term.mul(scale)));
            }));
        }
        let len = self.width / per_row;
        vectorized!(simd => pass.for_each_row(values, #[inline(always)] move |entry, mut row, mut update| {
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
    pub fn for_each_row<A: Copy>(self, values: &mut [A], mut visit: impl FnMut(usize, &mut [A], &[T])) {
        let Pass { width, targets, feed: &Feed { stride, .. }, .. } = self;
        let (first, rows) = self.feed.rows.as_list();
        let rows = &rows[..targets.len()];
        let is_scattered = matches!(self.feed.rows, Rows::List { .. });
        let data = self.data.skip(first * stride);
        let are_values_far = is_far(size_of_val(values));
        let are_updates_far = self.data.len() * size_of::<T>() > core_cache();
        let fetches = are_values_far || (are_updates_far && is_scattered);
        let ahead = if fetches { rows_ahead(width * size_of::<A>()).min(targets.len()) } else { 0 };
        for at in 0..ahead {
            fetch_rows(
                are_values_far.then_some(values),
                targets[at] as usize * width,
                data,
                rows[at] as usize * stride,
                width,
            );
        }
        let fetching = if fetches { targets.len() - ahead } else { 0 };
        for (at, (&target, &row)) in targets.iter().zip(rows).enumerate() {
            if at < fetching {
                let target = targets[at + ahead] as usize;
                let row = rows[at + ahead] as usize;
                fetch_rows(are_values_far.then_some(values), target * width, data, row * stride, width);
            }
            visit(
                at,
                &mut values[target as usize * width..][..width],
                // SAFETY: it is a row of the feed.
                unsafe { data.row(row as usize * stride, width) },
            );
        }
    }
}

#[inline(always)]
fn fetch_rows<A: Copy, T: Copy>(
    values: Option<&[A]>,
    first_value: usize,
    data: Span<T>,
    first: usize,
    width: usize,
) {
    if let Some(values) = values {
        Span::from(values).prefetch_row(first_value, width);
    }
    data.prefetch_row(first, width);
}

#[inline(always)]
pub(super) fn fold_row<T: Widen<A>, A: Arithmetic>(
    simd: impl Simd,
    row: &mut [A],
    update: &[T],
    f: impl Fn(A, A) -> A,
) {
    let update = &update[..row.len()];
    in_pieces!(row.len(), |at, N| *piece_mut(row, at) = folded_piece::<T, A, N>(simd, row, update, at, &f));
}

/// What the `N` elements of the row from `at` on become.
#[inline(always)]
fn folded_piece<T: Widen<A>, A: Arithmetic, const N: usize>(
    simd: impl Simd,
    row: &[A],
    update: &[T],
    at: usize,
    f: impl Fn(A, A) -> A,
) -> [A; N] {
    let updates = T::widen_vector(simd, *piece::<_, N>(update, at));
    let mut folded = *piece::<_, N>(row, at);
    (0..N).for_each(|lane| folded[lane] = f(folded[lane], updates[lane]));
    folded
}
