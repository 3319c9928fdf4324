//! The sum, difference or product of two wide rows, as in an edge's message. It is computed from the rows where they
//! lie, since copying them into registers would take as long as all the rest.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};

use super::arithmetic::Arithmetic;
use super::load::{Loader, Rows};
use super::{in_pieces, piece, piece_mut};
use crate::machine::{CACHE_LINE, ROWS_AHEAD_NEAREST, Span, rows_ahead, vectorized};
use crate::program::{Binary, Expr, Kernel};
use crate::tensor::DType;

type Combine = fn(RowPairs<u8>, &mut [u8]);

#[derive(Clone, Copy)]
pub(super) struct Pair {
    /// Which reads the operands are. They may be the same one.
    reads: [usize; 2],
    size: usize,
    combine: Combine,
}

/// Some rows of two operands, where they lie.
#[derive(Clone, Copy)]
pub(super) struct RowPairs<'a, T> {
    left: Operand<'a, T>,
    right: Operand<'a, T>,
    width: usize,
    /// How many rows ahead are fetched.
    ahead: usize,
}

#[derive(Clone, Copy)]
struct Operand<'a, T> {
    /// From the first of the columns on.
    data: Span<'a, T>,
    /// Where each row starts, and a few that are needed next.
    starts: &'a [usize],
}

impl Pair {
    /// The loop for an expression whose kernel is a pair, if there is one for its operation and dtype.
    pub fn of(expr: &Expr) -> Option<Pair> {
        let Kernel::Pair { op, inputs } = expr.kernel else { return None };
        let dtype = expr.dtype(expr.results[0]);
        let combine = match dtype {
            DType::F32 => by_op::<f32>(op)?,
            DType::F64 => by_op::<f64>(op)?,
            _ => return None,
        };
        Some(Pair { reads: inputs, size: dtype.size(), combine })
    }

    /// Writes as many of `rows` as fill `out`. Returns false if they are narrow or strided, if one is missing, or
    /// if they lie one after another, which the interpreter reads in place too.
    pub fn evaluate(
        self,
        loaders: &mut [Loader],
        rows: &Rows,
        columns: &Range<usize>,
        out: &mut [u8],
    ) -> bool {
        let row_bytes = columns.len() * self.size;
        let are_apart =
            matches!(rows, Rows::List { .. }) || loaders.iter().any(|loader| loader.slots.is_some());
        if row_bytes < CACHE_LINE || !are_apart {
            return false;
        }
        let Some(pairs) = self.find(loaders, rows, out.len() / row_bytes, columns) else { return false };
        (self.combine)(pairs, out);
        true
    }

    /// The first `count` of `rows`. `None` if they are strided, or if one is missing.
    pub fn find<'l>(
        self,
        loaders: &'l mut [Loader],
        rows: &Rows,
        count: usize,
        columns: &Range<usize>,
    ) -> Option<RowPairs<'l, u8>> {
        if !loaders.iter().all(Loader::has_dense_columns) {
            return None;
        }
        let ahead = rows_ahead(columns.len() * self.size).min(ROWS_AHEAD_NEAREST);
        let wanted = rows.part(0..rows.len().min(count + ahead));
        loaders.iter_mut().for_each(|loader| loader.find_rows(&wanted));
        let operand = |read: usize| {
            let loader = &loaders[read];
            Some(Operand { data: loader.data.skip(columns.start * self.size), starts: loader.found_rows()? })
        };
        let [left, right] = self.reads.map(operand);
        Some(RowPairs { left: left?, right: right?, width: columns.len(), ahead })
    }
}

impl<'a> RowPairs<'a, u8> {
    pub fn cast<T: Pod>(self) -> RowPairs<'a, T> {
        let cast = |Operand { data, starts }: Operand<'a, u8>| Operand { data: data.cast(), starts };
        RowPairs { left: cast(self.left), right: cast(self.right), width: self.width, ahead: self.ahead }
    }
}

impl<'a, T: Copy> RowPairs<'a, T> {
    /// Both rows at this position. It starts fetching later ones.
    #[inline(always)]
    fn get(self, row: usize) -> [&'a [T]; 2] {
        let RowPairs { left, right, width, ahead } = self;
        if let Some((&on_left, &on_right)) = left.starts.get(row + ahead).zip(right.starts.get(row + ahead)) {
            left.data.prefetch_row_nearest(on_left, width);
            right.data.prefetch_row_nearest(on_right, width);
        }
        [left.row(row, width), right.row(row, width)]
    }

    /// Of each operand, `N` rows from `first` on. The last row stands in for any beyond it.
    #[inline(always)]
    pub fn abreast<const N: usize>(self, first: usize) -> [Abreast<'a, T, N>; 2] {
        [self.left.abreast(first, self.width, self.ahead), self.right.abreast(first, self.width, self.ahead)]
    }
}

impl<'a, T: Copy> Operand<'a, T> {
    #[inline(always)]
    fn row(self, row: usize, width: usize) -> &'a [T] {
        // SAFETY: a loader gave the starts, of rows whose columns are dense.
        unsafe { self.data.row(self.starts[row], width) }
    }

    #[inline(always)]
    fn abreast<const N: usize>(self, first: usize, width: usize, ahead: usize) -> Abreast<'a, T, N> {
        let last = self.starts.len() - 1;
        let mut rows: [&[T]; N] = [&[]; N];
        for (at, row) in (first..).zip(&mut rows) {
            *row = self.row(at.min(last), width);
        }
        let later = self.starts.get(first + ahead..).and_then(<[usize]>::first_chunk);
        Abreast { rows, width, data: self.data, later }
    }
}

/// Rows of one `width`.
pub(super) struct Abreast<'a, T, const N: usize> {
    rows: [&'a [T]; N],
    width: usize,
    data: Span<'a, T>,
    /// Where the rows start that are to be fetched meanwhile.
    later: Option<&'a [usize; N]>,
}

impl<'a, T: Copy, const N: usize> Abreast<'a, T, N> {
    /// `N` elements of a row, from a column on.
    #[inline(always)]
    pub fn piece(&self, row: usize, column: usize) -> &'a [T] {
        assert!(N <= self.width && column <= self.width - N);
        // SAFETY: every row has that width. One test for all of them takes much less time than one for each.
        unsafe { self.rows[row].get_unchecked(column..column + N) }
    }

    /// Starts fetching a column of the later rows. Asked for together, their pages are looked up side by side.
    #[inline(always)]
    pub fn fetch(&self, column: usize) {
        if let Some(later) = self.later {
            later.iter().for_each(|&start| self.data.prefetch_nearest(start + column));
        }
    }
}

fn by_op<T: Arithmetic>(op: Binary) -> Option<Combine> {
    match op {
        Binary::Add => Some(|pairs, out| combine(pairs.cast(), out, T::add)),
        Binary::Sub => Some(|pairs, out| combine(pairs.cast(), out, T::sub)),
        Binary::Mul => Some(|pairs, out| combine(pairs.cast(), out, T::mul)),
        _ => None,
    }
}

fn combine<T: Arithmetic>(pairs: RowPairs<T>, out: &mut [u8], f: impl Fn(T, T) -> T) {
    let width = pairs.width;
    let out = cast_slice_mut::<_, T>(out);
    vectorized!(for (row, out) in out.chunks_exact_mut(width).enumerate() {
        let [left, right] = pairs.get(row);
        in_pieces!(width, |at, N| {
            let mut results = *piece::<_, N>(left, at);
            let others = *piece::<_, N>(right, at);
            (0..N).for_each(|lane| results[lane] = f(results[lane], others[lane]));
            *piece_mut(out, at) = results;
        });
    });
}
