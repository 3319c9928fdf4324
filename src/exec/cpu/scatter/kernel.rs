//! The inner loops of every scatter: `values[target] = f(values[target], update)`, a row at a time.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU32, Ordering};

use fearless_simd::Simd;

use super::feed::Feed;
use super::state::{Fold, State};
use super::stream::Batch;
use crate::exec::cpu::arithmetic::{Arithmetic, Widen};
use crate::exec::cpu::load::Rows;
use crate::exec::cpu::slots::BLOCK;
use crate::machine::{core_cache, prefetch, prefetch_row, rows_ahead, vectorized};
use crate::program::{Indexing, Reduction};

pub(super) fn fold<T: Widen<A>, A: Arithmetic>(
    reduction: Reduction,
    values: &mut [A],
    width: usize,
    batch: &Batch,
    feed: &Feed<T>,
) {
    // The guards are constants, which keep loops that no dtype rule allows from being compiled.
    let averages_only = const { size_of::<A>() > 8 };
    let call = Call::new(values, width, batch, feed);
    match reduction {
        _ if const { A::FLOAT && size_of::<T>() == size_of::<A>() } && !feed.scales.is_empty() => {
            call.add_scaled()
        }
        Reduction::Sum | Reduction::Mean | Reduction::AddMean => call.fold(A::add),
        _ if averages_only => {}
        Reduction::Sub => call.fold(A::sub),
        Reduction::Mul => call.fold(A::mul),
        Reduction::Max => call.fold(A::greatest),
        Reduction::Min => call.fold(A::least),
        Reduction::Div if const { A::FLOAT } => call.fold(A::div),
        Reduction::None if const { !A::FLOAT } => call.fold_by_width::<true>(|_, update| update),
        Reduction::Div | Reduction::None => {}
    }
}

struct Call<'a, T, A> {
    values: &'a mut [A],
    width: usize,
    targets: &'a [u32],
    upcoming: &'a [u8],
    feed: &'a Feed<'a, T>,
}

impl<'a, T: Widen<A>, A: Arithmetic> Call<'a, T, A> {
    fn new(values: &'a mut [A], width: usize, batch: &Batch<'a>, feed: &'a Feed<T>) -> Self {
        Call { values, width, targets: batch.targets, upcoming: batch.upcoming, feed }
    }

    /// Only floats are tuned for short rows, since each tuned dtype costs six more kernels for each reduction.
    #[inline(always)]
    fn fold(self, f: impl Fn(A, A) -> A + Copy) {
        if const { A::FLOAT } { self.fold_by_width::<true>(f) } else { self.fold_by_width::<false>(f) }
    }

    /// Where a loop over the columns would cost more than they do, a `TUNED` fold has none.
    #[inline(always)]
    fn fold_by_width<const TUNED: bool>(self, f: impl Fn(A, A) -> A + Copy) {
        match self.width {
            1 => self.fold_narrow::<1>(f),
            2 if const { TUNED } => self.fold_narrow::<2>(f),
            3 if const { TUNED } => self.fold_narrow::<3>(f),
            4 if const { TUNED } => self.fold_narrow::<4>(f),
            5..=8 if const { TUNED } => self.fold_short::<4>(f),
            9..=16 if const { TUNED } => self.fold_short::<8>(f),
            17..=32 if const { TUNED } => self.fold_short::<16>(f),
            _ => self.fold_wide(f),
        }
    }

    /// Such rows take so few instructions that the loop has to fetch the next batch's indices itself, or
    /// the processor would be idle while they load, and the memory while it folds.
    #[inline(never)]
    fn fold_narrow<const WIDTH: usize>(self, f: impl Fn(A, A) -> A) {
        const ROUND: usize = 8;
        let Call { values, targets, upcoming, feed: &Feed { data, stride, ref rows, .. }, .. } = self;
        let values = values.as_chunks_mut::<WIDTH>().0;
        let ahead = rows_ahead(size_of::<[A; WIDTH]>());
        let fold_row = |row: &mut [A; WIDTH], update: &[T]| {
            *row = std::array::from_fn(|at| f(row[at], update[at].widen()))
        };
        let rounds = targets.as_chunks::<ROUND>().0;
        let is_cached = size_of_val(values) <= core_cache() / 2;
        let upcoming_step = upcoming.len() / rounds.len().max(1);
        let fetch_values = |values: &[[A; WIDTH]], round: usize| {
            if let (false, Some(later)) = (is_cached, rounds.get(round + ahead / ROUND)) {
                later.iter().for_each(|&target| prefetch(values, target as usize));
            }
        };
        match rows {
            Rows::Run(rows) if stride == WIDTH => {
                let updates = data[rows.start * WIDTH..].as_chunks::<WIDTH>().0.as_chunks::<ROUND>().0;
                for (round, (&own, updates)) in rounds.iter().zip(updates).enumerate() {
                    prefetch(upcoming, round * upcoming_step);
                    prefetch_row(updates.as_flattened(), BLOCK * WIDTH, ROUND * WIDTH);
                    fetch_values(values, round);
                    for at in 0..ROUND {
                        fold_row(&mut values[own[at] as usize], &updates[at]);
                    }
                }
            }
            _ => {
                for (round, &own) in rounds.iter().enumerate() {
                    let starts: [usize; ROUND] = rows.get_many(round * ROUND);
                    prefetch_row(upcoming, round * upcoming_step, upcoming_step);
                    fetch_values(values, round);
                    for at in 0..ROUND {
                        prefetch(data, (starts[at] + BLOCK) * stride);
                        fold_row(&mut values[own[at] as usize], &data[starts[at] * stride..][..WIDTH]);
                    }
                }
            }
        }
        for (at, &target) in targets.iter().enumerate().skip(rounds.len() * ROUND) {
            fold_row(&mut values[target as usize], &data[rows.get(at) * stride..][..WIDTH]);
        }
    }

    /// Rows that two vectors of `N` cover, one from each end. Both are read before either is written, so
    /// they agree where they overlap.
    #[inline(never)]
    fn fold_short<const N: usize>(self, f: impl Fn(A, A) -> A + Copy) {
        // The clamp changes nothing, but lets the compiler drop the loops and checks that depend on the width.
        vectorized!(simd => Call { width: self.width.clamp(N + 1, 2 * N), ..self }.for_each_row(
            #[inline(always)]
            |_, row, update| {
                let last = row.len() - N;
                let head = folded::<T, A, N>(simd, row, update, f);
                let tail = folded::<T, A, N>(simd, &row[last..], &update[last..], f);
                row[..N].copy_from_slice(&head);
                row[last..].copy_from_slice(&tail);
            }
        ));
    }

    #[inline(never)]
    fn fold_wide(self, f: impl Fn(A, A) -> A + Copy) {
        vectorized!(simd => self.for_each_row(
            #[inline(always)]
            |_, row, update| fold_row(simd, row, update, f)
        ));
    }

    fn add_scaled(self) {
        match self.width / (self.feed.scales.len() / self.targets.len()) {
            8 => self.add_scaled_pieces::<8>(),
            16 => self.add_scaled_pieces::<16>(),
            _ => self.add_scaled_pieces::<0>(),
        }
    }

    /// `PIECE` is the length of the piece of a row that one scale applies to, or 0 for any.
    #[inline(never)]
    fn add_scaled_pieces<const PIECE: usize>(self) {
        let scales = self.feed.scales;
        let width = self.width;
        let pieces = scales.len() / self.targets.len();
        let piece = width / pieces;
        vectorized!(simd => self.for_each_row(
            #[inline(always)]
            |at, mut row, mut update| for scale in &scales[at * pieces..][..pieces] {
                let piece = if PIECE == 0 { piece } else { PIECE };
                let scale = scale.widen();
                let (sums, terms);
                ((sums, row), (terms, update)) = (row.split_at_mut(piece), update.split_at(piece));
                fold_row(simd, sums, terms, #[inline(always)] |sum, term| sum.add(term.mul(scale)));
            }
        ));
    }

    /// `WIDTH` is the width, or 0 for any.
    #[inline(never)]
    fn multiply_with_trail<const WIDTH: usize>(self, sources: &Rows, trail: &[AtomicU32], row_len: usize) {
        vectorized!(simd => Call { width: if WIDTH == 0 { self.width } else { WIDTH }, ..self }.for_each_row(
            #[inline(always)]
            |at, row, update| {
                let words: &[u32] = bytemuck::cast_slice(row);
                let before = &trail[sources.get(at) * row_len * size_of::<A>() / 4..][..words.len()];
                before.iter().zip(words).for_each(|(out, &word)| out.store(word, Ordering::Relaxed));
                fold_row(simd, row, update, A::absorbing_mul);
            }
        ));
    }

    /// Visits each entry's row of the values and its update, while those of a later entry are being fetched.
    #[inline(always)]
    fn for_each_row(self, mut visit: impl FnMut(usize, &mut [A], &[T])) {
        let Call { values, width, targets, feed: &Feed { data, stride, ref rows, .. }, .. } = self;
        let is_cached = size_of_val(values) + size_of_val(data) <= core_cache();
        let ahead = rows_ahead(width * size_of::<A>()).min(targets.len());
        let fetch = |values: &[A], at: usize| {
            prefetch_row(values, targets[at] as usize * width, width);
            prefetch_row(data, rows.get(at) * stride, width);
        };
        (0..if is_cached { 0 } else { ahead }).for_each(|at| fetch(values, at));
        for (at, &target) in targets.iter().enumerate() {
            if !is_cached && at + ahead < targets.len() {
                fetch(values, at + ahead);
            }
            visit(
                at,
                &mut values[target as usize * width..][..width],
                &data[rows.get(at) * stride..][..width],
            );
        }
    }
}

/// In pieces of fixed sizes, each of which is a vector or a few, whatever the width.
#[inline(always)]
fn fold_row<T: Widen<A>, A: Arithmetic>(
    simd: impl Simd,
    row: &mut [A],
    update: &[T],
    f: impl Fn(A, A) -> A + Copy,
) {
    let (row, update) = fold_pieces::<T, A, 16>(simd, row, update, f);
    if !row.is_empty() {
        let (row, update) = fold_pieces::<T, A, 4>(simd, row, update, f);
        row.iter_mut().zip(update).take(3).for_each(|(value, update)| *value = f(*value, update.widen()));
    }
}

/// Returns what is left over.
#[inline(always)]
fn fold_pieces<'a, T: Widen<A>, A: Arithmetic, const N: usize>(
    simd: impl Simd,
    row: &'a mut [A],
    update: &'a [T],
    f: impl Fn(A, A) -> A + Copy,
) -> (&'a mut [A], &'a [T]) {
    let (pieces, rest) = row.as_chunks_mut::<N>();
    let (updates, update_rest) = update.as_chunks::<N>();
    for (piece, update) in pieces.iter_mut().zip(updates) {
        *piece = folded(simd, piece, update, f);
        // Or the compiler would vectorise across the pieces, with gathers, instead of within them.
        std::hint::black_box(());
    }
    (rest, update_rest)
}

/// The first `N` values, with their updates folded in.
#[inline(always)]
fn folded<T: Widen<A>, A: Arithmetic, const N: usize>(
    simd: impl Simd,
    values: &[A],
    updates: &[T],
    f: impl Fn(A, A) -> A,
) -> [A; N] {
    let mut folded = values.as_chunks::<N>().0[0];
    let updates = updates.as_chunks::<N>().0[0];
    for (value, update) in folded.iter_mut().zip(T::widen_vector(simd, updates)) {
        *value = f(*value, update);
    }
    folded
}

pub(super) fn fold_with_winners<T: Widen<A>, A: Arithmetic>(
    fold: &Fold<A>,
    state: &mut State<A>,
    batch: &Batch,
    feed: &Feed<T>,
    indexing: &Indexing,
) {
    let width = fold.width;
    let per_update = indexing.indices_per_update();
    let updates = indexing.extent.updates;
    let winners = &mut *state.winners;
    vectorized!(Call::new(state.values, width, batch, feed).for_each_row(
        #[inline(always)]
        |at, row, update| {
            // Dividing is slow, and mostly needless.
            let source = batch.sources.get(at);
            let number =
                if per_update == 1 && source < updates { source } else { source / per_update % updates };
            let winners = &mut winners[batch.targets[at] as usize * width..][..width];
            for ((value, winner), update) in row.iter_mut().zip(winners).zip(update) {
                let wins = fold.wins(update.widen(), *value, *winner);
                *value = select_unpredictable(wins, update.widen(), *value);
                *winner = select_unpredictable(wins, number as i64, *winner);
            }
        }
    ));
}

/// `trail` has a row of `row_len` values for each entry, as 32-bit words.
pub(super) fn multiply_with_trail<T: Widen<A>, A: Arithmetic>(
    values: &mut [A],
    width: usize,
    batch: &Batch,
    feed: &Feed<T>,
    trail: &[AtomicU32],
    row_len: usize,
) {
    if const { A::FLOAT && size_of::<T>() == size_of::<A>() } {
        let call = Call::new(values, width, batch, feed);
        match width {
            1 => call.multiply_with_trail::<1>(&batch.sources, trail, row_len),
            _ => call.multiply_with_trail::<0>(&batch.sources, trail, row_len),
        }
    }
}
