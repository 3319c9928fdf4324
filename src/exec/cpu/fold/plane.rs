//! A bundle of chunks, transposed. Row `i` holds element `i` of every chunk, so one run of the body takes all the
//! chunks one element further.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::u32x4;

use super::layout::Strips;
use crate::error::Result;
use crate::kernel::lanes::{Lanes, register_starts};
use crate::kernel::loops::fill;
use crate::machine::{Span, vectorized};
use crate::program::TreeFold;
use crate::tensor::{Buffer, DType, with_word};

/// The row of a chunk's first element. Running totals follow two rows behind the elements and overwrite
/// those that are done, so there are two spare rows at either end.
pub(super) const FIRST_ELEMENT: usize = 2;
const ROWS: usize = TreeFold::CHUNK + 2 * FIRST_ELEMENT;

pub(super) struct Plane<'a> {
    step: &'a TreeFold,
    dtypes: &'a [DType],
    body: Lanes<'a>,
    memory: Buffer,
    /// Where in a row each operand starts, and then the length of a row, in bytes.
    starts: Vec<usize>,
}

impl<'a> Plane<'a> {
    pub fn new(step: &'a TreeFold, dtypes: &'a [DType], lanes: usize) -> Result<Plane<'a>> {
        let starts = register_starts(dtypes.iter().copied(), lanes);
        let memory = Buffer::zeroed(DType::U64, ROWS * starts[dtypes.len()] / 8)?;
        Ok(Plane { step, dtypes, body: Lanes::new(&step.body, lanes)?, memory, starts })
    }

    pub fn set_neutral(&mut self, row: usize, lanes: usize) {
        for (at, &dtype) in self.dtypes.iter().enumerate() {
            let start = self.start(row, at);
            fill(
                &mut self.memory.as_mut_slice()[start..][..lanes * dtype.size()],
                dtype,
                self.step.neutral[at],
            );
        }
    }

    pub fn copy(&mut self, from: usize, to: usize, lanes: Range<usize>) {
        for (at, size) in self.dtypes.iter().map(|dtype| dtype.size()).enumerate() {
            let [from, to] = [from, to].map(|row| self.start(row, at) + lanes.start * size);
            self.memory.as_mut_slice::<u8>().copy_within(from..from + lanes.len() * size, to);
        }
    }

    /// Writes `left . right` to the row between them.
    pub fn combine(&mut self, left: usize, right: usize, lanes: usize) -> Result<()> {
        let count = self.dtypes.len();
        let starts = &self.starts;
        let row_bytes = self.row_bytes();
        let (before, rest) =
            self.memory.as_mut_slice::<u8>()[left.min(right) * row_bytes..].split_at_mut(row_bytes);
        let (result, after) = rest.split_at_mut(row_bytes);
        let (left, right) = if left < right { (&*before, &*after) } else { (&*after, &*before) };
        let input = |at: usize| if at < count { &left[starts[at]..] } else { &right[starts[at - count]..] };
        self.body.run(lanes, input, result, starts)
    }

    /// Fills a row for each step of `strips`, from `row` on.
    pub fn load(&mut self, row: usize, inputs: &[&[u8]], strips: &Strips) {
        for (at, (&dtype, input)) in self.dtypes.iter().zip(inputs).enumerate() {
            let start = self.start(row, at);
            let row_len = self.row_bytes() / dtype.size();
            let rows = &mut self.memory.as_mut_slice::<u8>()[start..];
            with_word!(dtype, W => load::<W>(cast_slice(input), strips, cast_slice_mut(rows), row_len));
        }
    }

    /// The mirror of [`Plane::load`], into outputs that begin at element `base`. An empty one is left out.
    pub fn store(&self, row: usize, outputs: &mut [&mut [u8]], strips: &Strips, base: usize) {
        for (at, (&dtype, out)) in
            self.dtypes.iter().zip(outputs).enumerate().filter(|(_, (_, out))| !out.is_empty())
        {
            let rows = &self.memory.as_slice::<u8>()[self.start(row, at)..];
            let row_len = self.row_bytes() / dtype.size();
            with_word!(dtype, W => store::<W>(cast_slice(rows), row_len, strips, base, cast_slice_mut(out)));
        }
    }

    fn start(&self, row: usize, operand: usize) -> usize {
        row * self.row_bytes() + self.starts[operand]
    }

    fn row_bytes(&self) -> usize {
        self.starts[self.dtypes.len()]
    }
}

type Quad = [u32; 4];

/// How many words ahead a transposition prefetches. It asks for one line with each that it moves, since the
/// processor drops requests that come in a burst.
const AHEAD: usize = 2048;

/// The strips that can be moved in squares of 4 x 4 words: whole chunks of neighbours, four at a time.
fn in_squares<W>(strips: &Strips) -> &[[usize; 4]] {
    if size_of::<W>() == 4 && strips.stride == 1 && strips.steps == TreeFold::CHUNK {
        strips.starts.as_chunks().0
    } else {
        &[]
    }
}

fn load<W: Pod>(input: &[W], strips: &Strips, rows: &mut [W], row_len: usize) {
    if let Some(piece) = strips.as_one_piece() {
        return rows[..piece.len()].copy_from_slice(&input[piece]);
    }
    let squares = in_squares::<W>(strips);
    if !squares.is_empty() {
        let input = cast_slice::<_, u32>(input);
        let mut rows = cast_slice_mut::<_, Quad>(rows).chunks_mut(row_len / 4);
        let rows: [&mut [Quad]; TreeFold::CHUNK] =
            std::array::from_fn(|_| &mut rows.next().unwrap_or_default()[..squares.len()]);
        vectorized!(simd => for (column, starts) in squares.iter().enumerate() {
            starts.iter().for_each(|start| Span::from(input).prefetch(start + AHEAD));
            let chunk = |lane: usize| input[starts[lane]..][..TreeFold::CHUNK].as_chunks::<4>().0;
            let a = chunk(0);
            let b = chunk(1);
            let c = chunk(2);
            let d = chunk(3);
            for quad in 0..TreeFold::CHUNK / 4 {
                let square = transpose(simd, [a[quad], b[quad], c[quad], d[quad]]);
                (0..4).for_each(|step| rows[4 * quad + step][column] = square[step]);
            }
        });
    }
    let done = 4 * squares.len();
    let width = strips.width;
    let steps = if done == strips.starts.len() { 0 } else { strips.steps };
    for (step, row) in rows.chunks_mut(row_len).take(steps).enumerate() {
        let input = &input[step * strips.stride..];
        let starts = &strips.starts[done..];
        match width {
            1 => row[done..].iter_mut().zip(starts).for_each(|(lane, &start)| *lane = input[start]),
            _ => row
                .chunks_exact_mut(width)
                .zip(starts)
                .for_each(|(strip, &start)| strip.copy_from_slice(&input[start..][..width])),
        }
    }
}

fn store<W: Pod>(rows: &[W], row_len: usize, strips: &Strips, base: usize, out: &mut [W]) {
    if let Some(piece) = strips.as_one_piece() {
        return out[piece.start - base..piece.end - base].copy_from_slice(&rows[..piece.len()]);
    }
    let squares = in_squares::<W>(strips);
    if !squares.is_empty() {
        let out = cast_slice_mut::<_, u32>(out);
        let rows = cast_slice::<_, Quad>(rows);
        let rows: [&[Quad]; TreeFold::CHUNK] =
            std::array::from_fn(|step| &rows[step * row_len / 4..][..squares.len()]);
        vectorized!(simd => for (column, starts) in squares.iter().enumerate() {
            starts.iter().for_each(|start| Span::from(&*out).prefetch(start - base + AHEAD));
            let mut chunks = [[[0; 4]; TreeFold::CHUNK / 4]; 4];
            for quad in 0..TreeFold::CHUNK / 4 {
                let row = |step: usize| rows[4 * quad + step][column];
                let square = transpose(simd, [row(0), row(1), row(2), row(3)]);
                (0..4).for_each(|lane| chunks[lane][quad] = square[lane]);
            }
            (0..4).for_each(|lane| out[starts[lane] - base..][..TreeFold::CHUNK].copy_from_slice(chunks[lane].as_flattened()));
        });
    }
    let done = 4 * squares.len();
    let width = strips.width;
    let steps = if done == strips.starts.len() { 0 } else { strips.steps };
    for (step, row) in rows.chunks(row_len).take(steps).enumerate() {
        let starts = strips.starts[done..].iter().map(|start| start - base + step * strips.stride);
        match width {
            1 => row[done..].iter().zip(starts).for_each(|(&lane, start)| out[start] = lane),
            _ => row
                .chunks_exact(width)
                .zip(starts)
                .for_each(|(strip, start)| out[start..][..width].copy_from_slice(strip)),
        }
    }
}

#[inline(always)]
fn transpose<S: Simd>(simd: S, [a, b, c, d]: [Quad; 4]) -> [Quad; 4] {
    let mut square = [
        u32x4::simd_from(simd, a),
        u32x4::simd_from(simd, b),
        u32x4::simd_from(simd, c),
        u32x4::simd_from(simd, d),
    ];
    crate::kernel::transpose(&mut square);
    let [a, b, c, d] = square;
    [a.into(), b.into(), c.into(), d.into()]
}
