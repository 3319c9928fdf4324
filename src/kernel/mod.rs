//! The kernels: plain functions on strided views of any dtype, a tiling and some threads. They see no graph
//! and no op.

mod ahead;
pub(crate) mod arithmetic;
mod blocks;
mod divisor;
pub(crate) mod dots;
mod elementary;
pub(crate) mod evaluate;
mod gather;
pub(crate) mod lanes;
pub(crate) mod load;
pub(crate) mod loops;
mod pairs;
mod scatter;
mod slots;
mod turns;
mod walk;

use std::ops::Range;
use std::sync::Weak;

use fearless_simd::{Simd, SimdBase};
pub(crate) use gather::{Table, gather};
pub(crate) use scatter::{
    Computed, InitialValues, Joined, ScatterJob, Side, SoftmaxJob, SortedSlots, Updates, scatter,
    scatter_joined,
};
pub(crate) use slots::{SlotReader, Slots};

use crate::machine::Span;
use crate::program::Reg;
use crate::tensor::{Buffer, Memory};
use crate::tile::Order;
use crate::workers::Workers;

/// What a kernel may use.
pub(crate) struct Cpu {
    pub workers: Workers,
    pub memory: Memory,
    pub order: Order,
}

/// The tensors that the reads of a [`Source`](crate::program::Source) name.
pub(crate) trait Operands: Sync {
    fn bytes(&self, register: Reg) -> Span<'_, u8>;

    /// What tells a tensor that a step has made from all others, for as long as it lives.
    fn identity(&self, register: Reg) -> Option<Weak<Buffer>>;
}

/// Cuts a range into pieces of `most`, and what is left.
pub(crate) fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let mut rest = range;
    std::iter::from_fn(move || {
        let piece = rest.start..rest.end.min(rest.start.saturating_add(most));
        rest.start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// Covers `width` columns with pieces whose length `$N` is a constant, so that each is a few SIMD instructions.
/// The branches are the same for every row, and so cost next to nothing.
macro_rules! in_pieces {
    ($width:expr, |$at:ident, $N:ident| $body:expr) => {{
        let mut $at = 0;
        while $at + 16 <= $width {
            const $N: usize = 16;
            $body;
            $at += 16;
            // Or the compiler would vectorise across the pieces, with gathers, instead of within them.
            std::hint::black_box(());
        }
        if $at < $width {
            $crate::kernel::in_pieces!(@rest $width, $at, $N, $body, 8 4 2 1);
        }
    }};
    (@rest $width:expr, $at:ident, $N:ident, $body:expr, $($len:literal)*) => {$(
        if $width & $len != 0 {
            const $N: usize = $len;
            let $at = $width & !(2 * $len - 1);
            $body;
        }
    )*};
}
pub(crate) use in_pieces;

/// The `N` elements from `at` on.
#[inline(always)]
pub(crate) fn piece<T, const N: usize>(row: &[T], at: usize) -> &[T; N] {
    &row[at..][..N].as_chunks().0[0]
}

#[inline(always)]
pub(crate) fn piece_mut<T, const N: usize>(row: &mut [T], at: usize) -> &mut [T; N] {
    &mut row[at..][..N].as_chunks_mut().0[0]
}

/// Transposes a square of vectors. If there are more vectors than each has lanes, the last ones are left alone.
#[inline(always)]
pub(crate) fn transpose<S: Simd, V: SimdBase<S>, const N: usize>(square: &mut [V; N]) {
    let half = V::LEN / 2;
    for _ in 0..V::LEN.ilog2() {
        let before = *square;
        for row in 0..half {
            (square[2 * row], square[2 * row + 1]) = before[row].interleave(before[row + half]);
        }
    }
}
