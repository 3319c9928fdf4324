//! Dot products of rows that are read where they lie. No term is stored.
//!
//! The sums are those of a tree fold, so each chunk is added from the left, and no vector can work along it. Instead
//! eight rows are taken abreast. A square of their products is transposed, which gives each row a lane. A row may
//! hold several sequences, such as heads.
//!
//! The first two levels of the tree stay in registers. For a sequence of up to 256 elements, those are all.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8};

use super::arithmetic::Arithmetic;
use super::evaluate::Evaluator;
use super::load::Rows;
use super::pairs::{Abreast, RowPairs};
use super::{pieces, transpose};
use crate::machine::{CACHE_LINE, vectorized};
use crate::program::{Binary, Kernel, TreeFold};
use crate::tensor::DType;

const CHUNK: usize = TreeFold::CHUNK;
/// The elements that make up a total of the second level.
const BRANCH: usize = CHUNK * CHUNK;
/// The rows and the columns of a square.
const SIDE: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Dots {
    dtype: DType,
    /// The elements of a row.
    width: usize,
    /// The elements of each sequence in a row.
    len: usize,
}

impl Dots {
    /// How many rows it takes at once.
    pub const ROWS: usize = SIDE;

    /// `None` unless the step sums products from 0, and its `rows` of `width` fill much of each square.
    pub fn of(step: &TreeFold, rows: usize, width: usize) -> Option<Dots> {
        let source = &step.inputs[0];
        let dtype = source.dtype();
        let sums = matches!(step.body.kernel, Kernel::Pair { op: Binary::Add, inputs: [0, 1] })
            && step.seeded
            && step.neutral[0].to_f64().to_bits() == 0;
        let multiplies = matches!(source.expr.kernel, Kernel::Pair { op: Binary::Mul, .. });
        let fills_squares = width >= SIDE && step.len >= SIDE / 2 && rows >= SIDE / 2;
        let is_served = sums && multiplies && fills_squares && matches!(dtype, DType::F32 | DType::F64);
        is_served.then_some(Dots { dtype, width, len: step.len })
    }

    /// How many totals it gives for each sequence. If that is one, it is the result.
    pub fn totals_per_sequence(self) -> usize {
        self.len.div_ceil(BRANCH)
    }

    /// Writes the totals of as many of `rows` as fill `out`. Returns false if they are strided, or one is missing.
    pub fn write_totals(self, evaluator: &mut Evaluator, rows: &Rows, out: &mut [u8]) -> bool {
        let count = out.len() / self.dtype.size() / self.totals_per_row();
        let Some(pairs) = evaluator.row_pairs(rows, count, &(0..self.width)) else { return false };
        match self.dtype {
            DType::F32 => {
                vectorized!(simd => self.sum::<_, f32, f32x8<_>>(simd, pairs.cast(), cast_slice_mut(out)))
            }
            _ => vectorized!(simd => self.sum::<_, f64, f64x8<_>>(simd, pairs.cast(), cast_slice_mut(out))),
        }
        true
    }

    fn totals_per_row(self) -> usize {
        self.width / self.len * self.totals_per_sequence()
    }

    #[inline(always)]
    fn sum<S: Simd, T: Arithmetic, V: SimdFloat<S, Element = T>>(
        self,
        simd: S,
        pairs: RowPairs<T>,
        out: &mut [T],
    ) {
        let per_row = self.totals_per_row();
        // Only the last level of a tree starts from 0.
        let start = V::splat(simd, if self.len <= BRANCH { T::zeroed() } else { T::nothing() });
        for (first, out) in (0..).step_by(SIDE).zip(out.chunks_mut(SIDE * per_row)) {
            let operands = pairs.abreast::<SIDE>(first);
            operands.iter().for_each(|operand| operand.fetch(0));
            let mut position = 0;
            for sequence in pieces(0..self.width, self.len) {
                for branch in pieces(sequence, BRANCH) {
                    let mut totals = start;
                    for chunk in pieces(branch, CHUNK) {
                        totals += self.sum_chunk::<S, T, V>(simd, &operands, chunk);
                    }
                    let places = out[position..].iter_mut().step_by(per_row);
                    places.zip(totals.as_slice()).for_each(|(place, &total)| *place = total);
                    position += 1;
                }
            }
        }
    }

    /// For each row, the sum of its products in these columns.
    #[inline(always)]
    fn sum_chunk<S: Simd, T: Arithmetic, V: SimdFloat<S, Element = T>>(
        self,
        simd: S,
        [left, right]: &[Abreast<T, SIDE>; 2],
        chunk: Range<usize>,
    ) -> V {
        for back in (0..CHUNK).step_by(CACHE_LINE / size_of::<T>()) {
            let column = (chunk.end - 1).saturating_sub(back);
            left.fetch(column);
            right.fetch(column);
        }
        let mut sums = V::splat(simd, T::nothing());
        for own in pieces(chunk, SIDE) {
            // A square is always whole. At the end of a row it reaches back.
            let first = own.start.min(self.width - SIDE);
            let mut square = [sums; SIDE];
            for (row, products) in square.iter_mut().enumerate() {
                *products = V::from_slice(simd, left.piece(row, first))
                    * V::from_slice(simd, right.piece(row, first));
            }
            transpose(&mut square);
            for (column, products) in (first..).zip(square) {
                if own.len() == SIDE || own.contains(&column) {
                    sums += products;
                }
            }
        }
        sums
    }
}
