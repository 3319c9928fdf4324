//! A softmax over slots, or its gradient, in one pass over rows that lie in the order of their slots.
//!
//! A tile takes a *block* of whole slots at a time, which stays in cache while it is worked through. Say that a block
//! has the data `[1, 3, 2]` in the slots `[0, 0, 1]`. Folding gives a *table* of the maxima, `[3, 2]`. *Spreading*
//! that gives `[3, 3, 2]`, so the differences and their exponentials are plain loops over vectors. Their sums are
//! folded and spread in the same way. Each operation and each order is that of the op's formula, and so are the bits.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use super::batch::BySlot;
use super::runs::Compensated;
use super::sorted::Sorted;
use crate::error::Result;
use crate::kernel::arithmetic::Arithmetic;
use crate::kernel::slots::SlotReader;
use crate::kernel::{Cpu, in_pieces, loops, piece, piece_mut, pieces};
use crate::machine::vectorized;
use crate::program::{RUN, Softmax, Unary, has_runs};
use crate::tensor::{DType, Number, Scalar};
use crate::tile::{Order, Tiling};

/// The elements of a block, unless one slot has more.
const BLOCK: usize = 2048;
/// A single element is spread this many at a time, so that most slots need no loop.
const STRIDE: usize = 32;

/// Indices that are sorted as they come, with the tiles of their slots.
pub(crate) struct SortedSlots<'a> {
    sorted: Arc<Sorted>,
    tiling: &'a Tiling,
}

pub(crate) struct SoftmaxJob<'a> {
    /// Dense rows of `width`, of `f32` or `f64`.
    pub operands: Softmax<&'a [u8]>,
    pub dtype: DType,
    pub width: usize,
}

impl<'a> SortedSlots<'a> {
    /// `None` if the indices are not sorted. They must skip nothing, and the tiling must cut only the slots.
    pub fn find(cpu: &Cpu, reader: SlotReader, tiling: &'a Tiling) -> Result<Option<SortedSlots<'a>>> {
        let sorted = Sorted::shared(cpu, reader, tiling)?;
        Ok(sorted.positions().is_none().then_some(SortedSlots { sorted, tiling }))
    }

    pub fn softmax(&self, cpu: &Cpu, job: &SoftmaxJob, out: &mut [u8]) -> Result<()> {
        match job.dtype {
            DType::F32 => self.run::<f32>(cpu, job, cast_slice_mut(out)),
            _ => self.run::<f64>(cpu, job, cast_slice_mut(out)),
        }
    }

    fn run<T: Arithmetic + Number>(&self, cpu: &Cpu, job: &SoftmaxJob, mut out: &mut [T]) -> Result<()> {
        let SoftmaxJob { dtype, width, .. } = *job;
        let rows_at_once = (BLOCK / width).max(1);
        let has_runs = cpu.order == Order::Accurate && has_runs(dtype);
        let mut tasks = Vec::new();
        for tile in self.tiling.tiles() {
            let slots = self.sorted.of_tile(&tile);
            let own = out.split_off_mut(..slots.entries.len() * width).unwrap_or_default();
            tasks.push((slots, own));
        }
        let prepare = || cpu.memory.scratch::<T>(2 * rows_at_once * width + STRIDE);
        cpu.workers.for_each_with(tasks, prepare, |room, (all, mut out)| {
            let (table, spread) = room.as_mut_slice().split_at_mut(rows_at_once * width);
            for slots in blocks(&all, rows_at_once) {
                let elements = slots.entries.start * width..slots.entries.end * width;
                let out = out.split_off_mut(..elements.len()).unwrap_or_default();
                let table = &mut table[..(slots.offsets.len() - 1) * width];
                let mut block = Block { slots, dtype, width, rows_at_once, has_runs, table, spread };
                match job.operands.map(|bytes| &cast_slice(bytes)[elements.clone()]) {
                    Softmax::Forward { data } => block.forward(data, out),
                    Softmax::Backward { shares, seed } => block.backward(shares, seed, out),
                }
            }
            Ok(())
        })
    }
}

/// Cuts a tile into blocks. Each has one slot, or else at most `most` slots and `most` entries.
fn blocks<'a>(all: &BySlot<'a>, most: usize) -> impl Iterator<Item = BySlot<'a>> + use<'a> {
    let mut rest = all.offsets;
    std::iter::from_fn(move || {
        let start = rest[0] as usize;
        let ends = &rest[1..rest.len().min(most + 1)];
        let count = ends.partition_point(|&end| end as usize - start <= most).max(1);
        let offsets = rest.get(..=count)?;
        rest = &rest[count..];
        Some(BySlot { first_target: 0, offsets, entries: start..offsets[count] as usize })
    })
}

/// A few whole slots, and room to work on them. Positions of elements count from the block's first.
struct Block<'a, T> {
    slots: BySlot<'a>,
    dtype: DType,
    width: usize,
    rows_at_once: usize,
    has_runs: bool,
    /// A row for each slot.
    table: &'a mut [T],
    spread: &'a mut [T],
}

impl<T: Arithmetic + Number> Block<'_, T> {
    fn forward(&mut self, data: &[T], out: &mut [T]) {
        let [zero, one, infinity] =
            [0.0, 1.0, f64::INFINITY].map(|number| T::from_scalar(Scalar::Float(number)));
        self.find_greatest(data);
        self.replace(|greatest| greatest.abs() == infinity, zero);
        let dtype = self.dtype;
        self.for_each_spread(|elements, shifts| {
            let pairs = shifts.iter_mut().zip(&data[elements.clone()]);
            vectorized!(pairs.for_each(|(shift, &element)| *shift = element.sub(*shift)));
            loops::unary(Unary::Exp, cast_slice(shifts), cast_slice_mut(&mut out[elements]), dtype);
        });
        self.find_sums(out);
        self.replace(|total| total == zero, one);
        self.for_each_spread(|elements, totals| {
            let pairs = out[elements].iter_mut().zip(&*totals);
            vectorized!(pairs.for_each(|(weight, &total)| *weight = weight.div(total)));
        });
    }

    fn backward(&mut self, shares: &[T], seed: &[T], out: &mut [T]) {
        vectorized!(for ((out, &share), &seed) in out.iter_mut().zip(shares).zip(seed) {
            *out = seed.mul(share);
        });
        self.find_sums(out);
        self.for_each_spread(|elements, means| {
            let operands = shares[elements.clone()].iter().zip(&seed[elements.clone()]).zip(&*means);
            vectorized!(for (out, ((&share, &seed), &mean)) in out[elements].iter_mut().zip(operands) {
                *out = share.mul(seed.sub(mean));
            });
        });
    }

    /// It passes over a NaN, which makes its slot's sum NaN in any case.
    fn find_greatest(&mut self, data: &[T]) {
        let lowest = T::from_scalar(Scalar::lowest(self.dtype));
        self.fold(data, lowest, |best, rival| if rival > best { rival } else { best });
    }

    fn find_sums(&mut self, terms: &[T]) {
        let is_long = self.has_runs && self.slots.lengths().any(|len| len as usize >= RUN);
        if !is_long {
            return self.fold(terms, T::zeroed(), T::add);
        }
        let width = self.width;
        let mut rest = terms;
        for (totals, len) in self.table.chunks_exact_mut(width).zip(self.slots.lengths()) {
            let rows = rest.split_off(..len as usize * width).unwrap_or_default();
            vectorized!(
                in_pieces!(width, |at, N| *piece_mut(totals, at) = sums_in_runs::<T, N>(rows, width, at))
            );
        }
    }

    /// Fills the table.
    #[inline(never)]
    fn fold(&mut self, mut rest: &[T], start: T, f: impl Fn(T, T) -> T + Copy) {
        let width = self.width;
        let lengths = self.slots.lengths();
        if width == 1 {
            for (total, len) in self.table.iter_mut().zip(lengths) {
                let own = rest.split_off(..len as usize).unwrap_or_default();
                *total = own.iter().fold(start, |total, &element| f(total, element));
            }
            return;
        }
        vectorized!(for (totals, len) in self.table.chunks_exact_mut(width).zip(lengths) {
            let rows = rest.split_off(..len as usize * width).unwrap_or_default();
            in_pieces!(width, |at, N| *piece_mut(totals, at) = folded::<T, N>(rows, width, at, start, f));
        });
    }

    /// Replaces the special values of the table.
    fn replace(&mut self, is_special: impl Fn(T) -> bool, replacement: T) {
        vectorized!(for value in self.table.iter_mut() {
            *value = if is_special(*value) { replacement } else { *value };
        });
    }

    /// Visits the block's elements in parts, each with the table's elements for them.
    fn for_each_spread(&mut self, mut visit: impl FnMut(Range<usize>, &mut [T])) {
        let width = self.width;
        for rows in pieces(0..self.slots.entries.len(), self.rows_at_once) {
            let part = self.slots.part(rows.clone());
            spread(&self.table[part.first_target * width..], &part, width, self.spread);
            visit(rows.start * width..rows.end * width, &mut self.spread[..rows.len() * width]);
        }
    }
}

/// Repeats each row of the table for each entry of its slot. It may write a [`STRIDE`] further.
#[inline(never)]
fn spread<T: Copy>(table: &[T], slots: &BySlot, width: usize, out: &mut [T]) {
    let mut start = 0;
    vectorized!(for (row, len) in table.chunks_exact(width).zip(slots.lengths()) {
        let end = start + len as usize * width;
        if width == 1 {
            // What this writes beyond its end, the next slots overwrite.
            for at in (start..end).step_by(STRIDE) {
                *piece_mut(out, at) = [row[0]; STRIDE];
                // Or the compiler would make a general fill of it.
                std::hint::black_box(());
            }
        } else {
            in_pieces!(width, |at, N| {
                let own = *piece::<_, N>(row, at);
                (start + at..end).step_by(width).for_each(|at| *piece_mut(out, at) = own);
            });
        }
        start = end;
    });
}

/// The folds of `N` columns of some rows, from the column `at` on.
#[inline(always)]
fn folded<T: Copy, const N: usize>(
    rows: &[T],
    width: usize,
    at: usize,
    start: T,
    f: impl Fn(T, T) -> T,
) -> [T; N] {
    let mut totals = [start; N];
    let mut first = at;
    while first < rows.len() {
        let row = piece::<_, N>(rows, first);
        (0..N).for_each(|lane| totals[lane] = f(totals[lane], row[lane]));
        first += width;
    }
    totals
}

/// The same for an accurate sum, as [`Runs`](super::runs::Runs) groups it.
#[inline(always)]
fn sums_in_runs<T: Arithmetic, const N: usize>(mut rows: &[T], width: usize, at: usize) -> [T; N] {
    if rows.len() < RUN * width {
        return folded(rows, width, at, T::zeroed(), T::add);
    }
    let mut sums = [Compensated::new(T::nothing()); N];
    let mut start = T::zeroed();
    // The last run is never a full one, and may be empty.
    for _ in 0..=rows.len() / (RUN * width) {
        let run = rows.split_off(..rows.len().min(RUN * width)).unwrap_or_default();
        let totals = folded::<T, N>(run, width, at, start, T::add);
        (0..N).for_each(|lane| sums[lane].add(totals[lane]));
        start = T::nothing();
    }
    sums.map(|sum| sum.total)
}
