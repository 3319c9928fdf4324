//! The inner loops for updates that come sorted by slot. A block of the slot's row stays in registers while all its
//! updates are folded into it, and is stored once.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::Simd;

use super::batch::{BySlot, Feed};
use super::feed::Feeder;
use super::state::FoldRule;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::load::Rows;
use crate::kernel::{piece, piece_mut};
use crate::machine::{CACHE_LINE, ROWS_AHEAD_NEAREST, Span, inlined, vectorized};
use crate::program::Reduction;

/// A row with several scales is folded in pieces of this many elements, each of which has one scale.
pub(super) const SCALED_PIECE: usize = 8;

/// How many rows of the table are fetched ahead of the one that is being folded.
const TARGETS_AHEAD: usize = 4;

/// The targets from `first` on, whose rows have not been written yet. They start from `fill`.
///
/// A walk by slot meets the rows in order, so it can spare a large table the pass that would fill it.
#[derive(Clone, Copy)]
pub(super) struct Unfilled<A> {
    pub first: usize,
    pub fill: A,
}

impl<A: Copy> Unfilled<A> {
    /// Moves past a batch, and fills the rows that lie before it. Gives what is unfilled of the batch's own targets.
    fn advance(&mut self, values: &mut [A], width: usize, slots: &BySlot) -> Unfilled<A> {
        self.fill_up_to(slots.first_target, values, width);
        let own = Unfilled { first: self.first - slots.first_target, fill: self.fill };
        self.first = self.first.max(slots.first_target + slots.offsets.len() - 1);
        own
    }

    pub fn fill_up_to(&mut self, target: usize, values: &mut [A], width: usize) {
        if self.first < target {
            values[self.first * width..target * width].fill(self.fill);
            self.first = target;
        }
    }
}

/// The rows of a batch's targets.
struct Values<'a, A> {
    rows: &'a mut [A],
    unfilled: Option<Unfilled<A>>,
}

/// The reduction and the dtype must be among those that `Scatter::can_fold_by_slot` allows.
pub(super) fn fold<T: Widen<A>, A: Arithmetic>(
    rule: &FoldRule<A>,
    values: &mut [A],
    unfilled: Option<&mut Unfilled<A>>,
    slots: &BySlot,
    feed: &Feed,
) {
    if const { !A::FLOAT } {
        unreachable!("only floats are folded by slot");
    }
    let (first, rows) = feed.rows.as_list();
    let data = feed.bytes.cast::<T>().skip(first * feed.stride);
    let unfilled = unfilled.map(|unfilled| unfilled.advance(values, rule.width, slots));
    let values = Values { rows: &mut values[slots.first_target * rule.width..], unfilled };
    // The processor fetches short rows that lie side by side by itself, and those that were just computed are at hand.
    let is_at_hand = feed.bytes.len() <= Feeder::STAGED * size_of::<T>();
    let is_streamed =
        is_at_hand || (matches!(feed.rows, Rows::Range(_)) && feed.stride * size_of::<T>() < CACHE_LINE);
    let later = rows.get(ROWS_AHEAD_NEAREST..).filter(|_| !is_streamed).unwrap_or_default();
    let walk = Walk { width: rule.width, slots, data, stride: feed.stride, rows, later };
    if const { T::IS_OWN_ACCUMULATOR } && !feed.scales.is_empty() {
        return walk.add_scaled(values, cast_slice(feed.scales));
    }
    match rule.reduction {
        Reduction::Sum | Reduction::Mean | Reduction::AddMean => {
            walk.fold(values, |_, _, _| {}, |sum: A, term, _| sum.add(term))
        }
        Reduction::Max => walk.fold(values, |_, _, _| {}, |best: A, rival, _| best.greatest_unordered(rival)),
        Reduction::Min => walk.fold(values, |_, _, _| {}, |best: A, rival, _| best.least_unordered(rival)),
        Reduction::Sub => walk.fold(values, |_, _, _| {}, |sum: A, term, _| sum.sub(term)),
        Reduction::Mul => walk.fold(values, |_, _, _| {}, |product: A, factor, _| product.mul(factor)),
        Reduction::Div | Reduction::None => unreachable!("{} is not folded by slot", rule.reduction),
    }
}

#[derive(Clone, Copy)]
struct Walk<'a, T> {
    width: usize,
    slots: &'a BySlot<'a>,
    data: Span<'a, T>,
    stride: usize,
    /// The row of the data for each entry.
    rows: &'a [u32],
    /// For each entry, the row to fetch meanwhile.
    later: &'a [u32],
}

impl<T: Copy> Walk<'_, T> {
    /// `f` takes a value, an update and its scale. `scale` writes those of a block, given an entry's position in the
    /// batch and the block's first column. The block is the widest that fits the row, up to what the registers of AVX2 hold.
    #[inline(always)]
    fn fold<A: Arithmetic>(
        self,
        values: Values<A>,
        scale: impl Fn(usize, usize, &mut [A]) + Copy,
        f: impl Fn(A, A, A) -> A + Copy,
    ) where
        T: Widen<A>,
    {
        match self.width {
            64.. if const { size_of::<[A; 64]>() <= 4 * CACHE_LINE } => {
                self.in_vectors::<A, 64>(values, scale, f)
            }
            32.. => self.in_vectors::<A, 32>(values, scale, f),
            16.. => self.in_vectors::<A, 16>(values, scale, f),
            8.. => self.in_vectors::<A, 8>(values, scale, f),
            4.. => self.in_vectors::<A, 4>(values, scale, f),
            2.. => self.in_vectors::<A, 2>(values, scale, f),
            _ => self.in_vectors::<A, 1>(values, scale, f),
        }
    }

    fn add_scaled<A: Arithmetic>(self, values: Values<A>, scales: &[A])
    where
        T: Widen<A>,
    {
        let add = |sum: A, term: A, scale: A| sum.add(term.mul(scale));
        let per_row = scales.len() / self.rows.len();
        if per_row == 1 {
            return self.fold(values, move |entry, _, block: &mut [A]| block.fill(scales[entry]), add);
        }
        let len = self.width / per_row;
        let scale_of_piece = Vec::from_iter((0..self.width).step_by(SCALED_PIECE).map(|column| column / len));
        let scale_of_piece = &scale_of_piece[..];
        let scale = inlined(
            #[inline(always)]
            move |entry: usize, column: usize, block: &mut [A]| {
                let own = &scales[entry * per_row..][..per_row];
                let pieces = block.as_chunks_mut::<SCALED_PIECE>().0;
                let chosen = &scale_of_piece[column / SCALED_PIECE..][..pieces.len()];
                // No branch may stand between the pieces, or the compiler would not keep them in vectors.
                for (piece, &chosen) in pieces.iter_mut().zip(chosen) {
                    *piece = [own[chosen.min(per_row - 1)]; SCALED_PIECE];
                }
            },
        );
        match self.width {
            64.. => self.in_vectors::<A, 64>(values, scale, add),
            32.. => self.in_vectors::<A, 32>(values, scale, add),
            _ => self.in_vectors::<A, 16>(values, scale, add),
        }
    }

    #[inline(never)]
    fn in_vectors<A: Arithmetic, const N: usize>(
        self,
        values: Values<A>,
        scale: impl Fn(usize, usize, &mut [A]) + Copy,
        f: impl Fn(A, A, A) -> A + Copy,
    ) where
        T: Widen<A>,
    {
        vectorized!(simd => self.in_blocks::<A, N>(simd, values, scale, f));
    }

    #[inline(always)]
    fn in_blocks<A: Arithmetic, const N: usize>(
        self,
        simd: impl Simd,
        values: Values<A>,
        scale: impl Fn(usize, usize, &mut [A]) + Copy,
        f: impl Fn(A, A, A) -> A + Copy,
    ) where
        T: Widen<A>,
    {
        let Walk { width, slots, .. } = self;
        for &row in self.rows.iter().take(ROWS_AHEAD_NEAREST) {
            self.data.prefetch_row(row as usize * self.stride, width);
        }
        let last = width - N;
        let mut start = 0;
        for (target, (row, &end)) in values.rows.chunks_exact_mut(width).zip(&slots.offsets[1..]).enumerate()
        {
            // A store that misses the cache holds up all that follows it.
            Span::from(&*row).prefetch_row_nearest(TARGETS_AHEAD * width, width);
            let unfilled = values.unfilled.filter(|unfilled| target >= unfilled.first);
            let before = inlined(
                #[inline(always)]
                |row: &[A], column: usize| match unfilled {
                    Some(unfilled) => [unfilled.fill; N],
                    None => *piece(row, column),
                },
            );
            let end = (end as usize - slots.entries.start).min(self.rows.len());
            // The last block may overlap the one before it. Both start from the same values, and so end alike.
            let tail = self.folded::<A, N>(simd, before(row, last), last, start..end, scale, f);
            for column in (0..last).step_by(N) {
                *piece_mut(row, column) =
                    self.folded::<A, N>(simd, before(row, column), column, start..end, scale, f);
            }
            *piece_mut(row, last) = tail;
            start = end;
        }
    }

    /// What the `values` from a column on become by these entries.
    #[inline(always)]
    fn folded<A: Arithmetic, const N: usize>(
        self,
        simd: impl Simd,
        mut values: [A; N],
        column: usize,
        entries: Range<usize>,
        scale: impl Fn(usize, usize, &mut [A]),
        f: impl Fn(A, A, A) -> A,
    ) -> [A; N]
    where
        T: Widen<A>,
    {
        let data = self.data.skip(column);
        for entry in entries {
            if let Some(&later) = self.later.get(entry) {
                data.prefetch_row_nearest(later as usize * self.stride, N);
            }
            // SAFETY: it lies within a row of the feed. A gather has checked its rows, and the feeder passes on none
            // that was skipped.
            let row = unsafe { data.row(self.rows[entry] as usize * self.stride, N) };
            let updates = T::widen_vector(simd, *piece::<_, N>(row, 0));
            let mut scales = [A::zeroed(); N];
            scale(entry, column, &mut scales);
            for lane in 0..N {
                values[lane] = f(values[lane], updates[lane], scales[lane]);
            }
        }
        values
    }
}
