//! Folds whose body is one addition, multiplication, maximum or minimum along short strides, or a sum of rows. They are compiled,
//! not interpreted, and the processor overlaps the chains of neighbouring chunks by itself.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;

use super::layout::Layout;
use crate::kernel::arithmetic::Arithmetic;
use crate::kernel::{in_pieces, piece, piece_mut, transpose};
use crate::machine::vectorized;
use crate::program::{Binary, Kernel, Scan, TreeFold};
use crate::tensor::{DType, Number};

const CHUNK: usize = TreeFold::CHUNK;
/// From this width on, a sum of rows fills vectors where the rows lie.
const LEAST_WIDE_ROW: usize = 16;

/// One task's share of a level of the tree: some chunks, and their outputs alone.
pub(super) struct Part<'a> {
    pub step: &'a TreeFold,
    pub layout: Layout,
    pub chunks: std::ops::Range<usize>,
    pub input: &'a [u8],
    pub out: &'a mut [u8],
    pub kind: Level<'a>,
}

pub(super) enum Level<'a> {
    Totals {
        is_seeded: bool,
    },
    /// `carries` has the fold of all that lies before each chunk, unless the sequences have just one.
    Scan {
        scan: Scan,
        carries: &'a [u8],
    },
}

/// The compiled loop for this fold, if there is one.
pub(super) fn find(step: &TreeFold) -> Option<fn(Part)> {
    let (Kernel::Pair { op, inputs: [0, 1] }, [input]) = (step.body.kernel, &step.inputs[..]) else {
        return None;
    };
    let sums_rows = op == Binary::Add && step.scan.is_none() && step.inner >= LEAST_WIDE_ROW;
    match input.dtype() {
        DType::F32 if sums_rows => Some(|part| part.add_rows::<f32>()),
        DType::F64 if sums_rows => Some(|part| part.add_rows::<f64>()),
        // A float's extremum is a slow link in a chain, and cheap in the interpreter's vectors.
        DType::F32
            if matches!(op, Binary::Max | Binary::Min) && step.scan.is_some() && transposes_well(step) =>
        {
            None
        }
        DType::F32 => by_width::<f32>(op, step.inner),
        DType::F64 => by_width::<f64>(op, step.inner),
        DType::I64 => by_width::<i64>(op, step.inner),
        _ => None,
    }
}

/// Whether the interpreter would move nearly all chunks in squares, and enough of them to repay its set-up.
fn transposes_well(step: &TreeFold) -> bool {
    const FEWEST_ELEMENTS: usize = 8192;
    let has_mostly_whole_chunks = step.len.is_multiple_of(CHUNK) || step.len >= CHUNK * CHUNK;
    step.inner == 1 && has_mostly_whole_chunks && step.outer * step.len >= FEWEST_ELEMENTS
}

/// Wider rows fill the interpreter's vectors well enough.
fn by_width<T: Arithmetic + Number>(op: Binary, width: usize) -> Option<fn(Part)> {
    match width {
        1 => by_op::<T, 1>(op),
        2 => by_op::<T, 2>(op),
        3 => by_op::<T, 3>(op),
        4 => by_op::<T, 4>(op),
        _ => None,
    }
}

fn by_op<T: Arithmetic + Number, const WIDTH: usize>(op: Binary) -> Option<fn(Part)> {
    match op {
        Binary::Add => Some(|part| part.run::<T, WIDTH>(T::add)),
        Binary::Mul => Some(|part| part.run::<T, WIDTH>(T::mul)),
        Binary::AbsorbingMul => Some(|part| part.run::<T, WIDTH>(T::absorbing_mul)),
        Binary::Max => Some(|part| part.run::<T, WIDTH>(T::greatest_unordered)),
        Binary::Min => Some(|part| part.run::<T, WIDTH>(T::least_unordered)),
        _ => None,
    }
}

impl Part<'_> {
    /// The totals of chunks of wide rows, as in the gradient of a bias.
    fn add_rows<T: Arithmetic + Number>(self) {
        let Layout { len, inner, .. } = self.layout;
        let seed = matches!(self.kind, Level::Totals { is_seeded: true })
            .then(|| T::from_scalar(self.step.neutral[0]));
        let input = cast_slice::<_, T>(self.input);
        let totals = cast_slice_mut::<_, T>(self.out).chunks_exact_mut(inner);
        vectorized!(for (chunk, total) in self.chunks.clone().zip(totals) {
            let count = CHUNK.min(len - chunk % self.layout.chunks() * CHUNK);
            let rows = &input[self.layout.start(chunk)..][..count * inner];
            in_pieces!(inner, |at, N| {
                let mut sums = *piece::<_, N>(rows, at);
                if let Some(seed) = seed {
                    (0..N).for_each(|lane| sums[lane] = seed.add(sums[lane]));
                }
                for row in 1..count {
                    let terms = piece::<_, N>(rows, row * inner + at);
                    (0..N).for_each(|lane| sums[lane] = sums[lane].add(terms[lane]));
                }
                *piece_mut(total, at) = sums;
            });
        });
    }

    fn run<T: Arithmetic + Number, const WIDTH: usize>(self, f: impl Fn(T, T) -> T + Copy) {
        let len = self.layout.len;
        let per_sequence = self.layout.chunks();
        let neutral = T::from_scalar(self.step.neutral[0]);
        let mut input: &[[T; WIDTH]] =
            cast_slice(self.input)[self.layout.start(self.chunks.start)..].as_chunks().0;
        let mut out: &mut [[T; WIDTH]] = cast_slice_mut(self.out).as_chunks_mut().0;
        let mut place = self.chunks.start % per_sequence;
        let mut chunks = self.chunks;
        while !chunks.is_empty() {
            // A short chunk alone, or as many whole ones as follow each other.
            let chunk_len = CHUNK.min(len - place * CHUNK);
            let count = match per_sequence == 1 || len.is_multiple_of(CHUNK) {
                true => chunks.len(),
                false => (len / CHUNK - place).clamp(1, chunks.len()),
            };
            let rows = input.split_off(..count * chunk_len).unwrap_or_default();
            match self.kind {
                Level::Totals { is_seeded } => {
                    let own = out.split_off_mut(..count).unwrap_or_default();
                    let seed = is_seeded.then_some(neutral);
                    let mut done = 0;
                    if const { WIDTH == 1 && size_of::<T>() == 4 } && chunk_len == CHUNK {
                        let chunks = rows.as_flattened().as_chunks().0;
                        done = totals_side_by_side(chunks, seed, own.as_flattened_mut(), f);
                    }
                    totals(&rows[done * CHUNK..], chunk_len, seed, &mut own[done..], f);
                }
                Level::Scan { scan, carries } => {
                    let own = out.split_off_mut(..rows.len()).unwrap_or_default();
                    let carries: &[[T; WIDTH]] =
                        if carries.is_empty() { &[] } else { cast_slice(carries).as_chunks().0 };
                    let neutrals = [neutral; WIDTH];
                    let first_place = if scan.reverse { per_sequence - 1 } else { 0 };
                    let mut place = place;
                    for ((chunk, own), number) in
                        rows.chunks(chunk_len).zip(own.chunks_mut(chunk_len)).zip(chunks.clone())
                    {
                        let carry = match place == first_place {
                            true => self.step.seeded.then_some(&neutrals),
                            false => Some(&carries[number]),
                        };
                        running(chunk, carry, neutral, scan, own, f);
                        place = if place + 1 == per_sequence { 0 } else { place + 1 };
                    }
                }
            }
            chunks.start += count;
            place = (place + count) % per_sequence;
        }
    }
}

#[inline(always)]
fn totals<T: Copy, const WIDTH: usize>(
    rows: &[[T; WIDTH]],
    chunk_len: usize,
    seed: Option<T>,
    out: &mut [[T; WIDTH]],
    f: impl Fn(T, T) -> T,
) {
    let write_total = |(out, chunk): (&mut [T; WIDTH], &[[T; WIDTH]])| {
        for lane in 0..WIDTH {
            let first = seed.map_or(chunk[0][lane], |seed| f(seed, chunk[0][lane]));
            out[lane] = chunk[1..].iter().fold(first, |total, row| f(total, row[lane]));
        }
    };
    // A length that the compiler knows unrolls the fold.
    match chunk_len {
        CHUNK => out.iter_mut().zip(rows.chunks_exact(CHUNK)).for_each(write_total),
        _ => out.iter_mut().zip(rows.chunks_exact(chunk_len)).for_each(write_total),
    }
}

/// Transposes chunks of 32-bit elements so that each has a lane of a vector. Returns how many it has done.
#[inline(never)]
fn totals_side_by_side<T: Arithmetic>(
    chunks: &[[T; CHUNK]],
    seed: Option<T>,
    out: &mut [T],
    f: impl Fn(T, T) -> T + Copy,
) -> usize {
    vectorized!(simd => totals_in_vectors(simd, chunks, seed, out, f))
}

#[inline(always)]
fn totals_in_vectors<S: Simd, T: Arithmetic>(
    simd: S,
    chunks: &[[T; CHUNK]],
    seed: Option<T>,
    out: &mut [T],
    f: impl Fn(T, T) -> T,
) -> usize {
    let lanes = S::u32s::LEN;
    for (chunks, out) in chunks.chunks_exact(lanes).zip(out.chunks_exact_mut(lanes)) {
        let mut totals = [seed.unwrap_or(T::zeroed()); CHUNK];
        for first in (0..CHUNK).step_by(lanes) {
            let mut square = [S::u32s::splat(simd, 0); CHUNK];
            for lane in 0..lanes {
                square[lane] = S::u32s::from_slice(simd, cast_slice(&chunks[lane][first..][..lanes]));
            }
            transpose(&mut square);
            for (step, vector) in square[..lanes].iter().enumerate() {
                let mut elements = [T::zeroed(); CHUNK];
                vector.store_slice(cast_slice_mut(&mut elements[..lanes]));
                if first + step == 0 && seed.is_none() {
                    totals = elements;
                } else {
                    (0..lanes).for_each(|lane| totals[lane] = f(totals[lane], elements[lane]));
                }
            }
        }
        out.copy_from_slice(&totals[..lanes]);
    }
    chunks.len() / lanes * lanes
}

/// A sequence's first row has nothing before it, not even `neutral`.
#[inline(always)]
fn running<T: Copy, const WIDTH: usize>(
    chunk: &[[T; WIDTH]],
    carry: Option<&[T; WIDTH]>,
    neutral: T,
    scan: Scan,
    out: &mut [[T; WIDTH]],
    f: impl Fn(T, T) -> T + Copy,
) {
    for lane in 0..WIDTH {
        let pairs = chunk.iter().zip(&mut *out).map(|(row, out)| (row[lane], &mut out[lane]));
        let carry = carry.map(|carry| carry[lane]);
        match scan.reverse {
            false => run_through(pairs, carry, neutral, scan.exclusive, f),
            true => {
                run_through(pairs.rev(), carry, neutral, scan.exclusive, |total, element| f(element, total))
            }
        }
    }
}

#[inline(always)]
fn run_through<'a, T: Copy + 'a>(
    mut pairs: impl Iterator<Item = (T, &'a mut T)>,
    carry: Option<T>,
    neutral: T,
    is_exclusive: bool,
    f: impl Fn(T, T) -> T,
) {
    let mut total = match carry {
        Some(carry) => carry,
        None => {
            let Some((first, out)) = pairs.next() else { return };
            *out = if is_exclusive { neutral } else { first };
            first
        }
    };
    if is_exclusive {
        for (element, out) in pairs {
            *out = total;
            total = f(total, element);
        }
    } else {
        for (element, out) in pairs {
            total = f(total, element);
            *out = total;
        }
    }
}
