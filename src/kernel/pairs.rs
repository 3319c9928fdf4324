//! The sum, difference or product of two wide rows, as in a dot product or an edge's message. It is computed from
//! the rows where they lie, since copying them into registers would take as long as all the rest.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::arithmetic::Arithmetic;
use super::load::{Loader, Rows};
use super::{in_pieces, piece, piece_mut};
use crate::machine::{CACHE_LINE, ROWS_AHEAD_NEAREST, Span, rows_ahead, vectorized};
use crate::program::{Binary, Expr, Kernel};
use crate::tensor::DType;

/// Takes the operands, the width of a row, and the output.
type Combine = fn([Operand; 2], usize, &mut [u8]);

#[derive(Clone, Copy)]
pub(super) struct Pair {
    /// Which reads the operands are. They may be the same one.
    reads: [usize; 2],
    size: usize,
    combine: Combine,
}

#[derive(Clone, Copy)]
struct Operand<'a> {
    /// From the first of the columns on.
    data: Span<'a, u8>,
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
        if row_bytes < CACHE_LINE || !are_apart || !loaders.iter().all(Loader::has_dense_columns) {
            return false;
        }
        let wanted = rows.part(0..rows.len().min(out.len() / row_bytes + rows_ahead(row_bytes)));
        loaders.iter_mut().for_each(|loader| loader.find_rows(&wanted));
        let operand = |read: usize| {
            let loader = &loaders[read];
            Some(Operand { data: loader.data.skip(columns.start * self.size), starts: loader.found_rows()? })
        };
        let Some((left, right)) = operand(self.reads[0]).zip(operand(self.reads[1])) else { return false };
        (self.combine)([left, right], columns.len(), out);
        true
    }
}

fn by_op<T: Arithmetic>(op: Binary) -> Option<Combine> {
    match op {
        Binary::Add => Some(|operands, width, out| combine(operands, width, out, T::add)),
        Binary::Sub => Some(|operands, width, out| combine(operands, width, out, T::sub)),
        Binary::Mul => Some(|operands, width, out| combine(operands, width, out, T::mul)),
        _ => None,
    }
}

fn combine<T: Arithmetic>([left, right]: [Operand; 2], width: usize, out: &mut [u8], f: impl Fn(T, T) -> T) {
    let ahead = rows_ahead(width * size_of::<T>()).min(ROWS_AHEAD_NEAREST);
    let left_data = left.data.cast::<T>();
    let right_data = right.data.cast::<T>();
    let out = cast_slice_mut::<_, T>(out);
    vectorized!(for (row, out) in out.chunks_exact_mut(width).enumerate() {
        if let Some((&left, &right)) = left.starts.get(row + ahead).zip(right.starts.get(row + ahead)) {
            left_data.prefetch_row_nearest(left, width);
            right_data.prefetch_row_nearest(right, width);
        }
        // SAFETY: a loader gave the starts, of rows whose columns are dense.
        let left = unsafe { left_data.row(left.starts[row], width) };
        // SAFETY: the same.
        let right = unsafe { right_data.row(right.starts[row], width) };
        in_pieces!(width, |at, N| {
            let mut results = *piece::<_, N>(left, at);
            let others = *piece::<_, N>(right, at);
            (0..N).for_each(|lane| results[lane] = f(results[lane], others[lane]));
            *piece_mut(out, at) = results;
        });
    });
}
