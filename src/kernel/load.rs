//! Copies chosen rows and columns of a strided or gathered tensor into dense memory.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};

use super::ahead::Ahead;
use super::{Operands, piece};
use crate::machine::{CACHE_LINE, Span, is_far, rows_ahead, vectorized};
use crate::program::{Picks, Read, SKIPPED};
use crate::tensor::{DType, with_word};

/// The most rows that [`Rows::as_list`] takes.
pub(crate) const LONGEST_LIST: usize = 8192;

/// Some rows of a source.
#[derive(Clone)]
pub(crate) enum Rows<'a> {
    Range(Range<usize>),
    /// Counted from `base`.
    List {
        base: usize,
        rows: &'a [u32],
    },
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Rows::Range(rows) => rows.len(),
            Rows::List { rows, .. } => rows.len(),
        }
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> usize {
        match self {
            Rows::Range(rows) => rows.start + at,
            Rows::List { base, rows } => base + rows[at] as usize,
        }
    }

    #[inline(always)]
    pub fn get_many<const N: usize>(&self, first: usize) -> [usize; N] {
        let mut many = [0; N];
        match self {
            Rows::Range(rows) => many.iter_mut().zip(rows.start + first..).for_each(|(out, row)| *out = row),
            Rows::List { base, rows } => {
                many.iter_mut().zip(&rows[first..][..N]).for_each(|(out, &row)| *out = base + row as usize)
            }
        }
        many
    }

    /// A base, and the rows counted from that. So a loop need not tell a range from a list.
    #[inline(always)]
    pub fn as_list(&self) -> (usize, &[u32]) {
        static COUNTING: [u32; LONGEST_LIST] = {
            let mut numbers = [0; LONGEST_LIST];
            let mut at = 0;
            while at < LONGEST_LIST {
                numbers[at] = at as u32;
                at += 1;
            }
            numbers
        };
        match *self {
            Rows::Range(ref rows) => (rows.start, &COUNTING[..rows.len()]),
            Rows::List { base, rows } => (base, rows),
        }
    }

    /// The same rows, counted from `first`.
    pub fn moved_by(&self, first: usize) -> Self {
        match *self {
            Rows::Range(ref rows) => Rows::Range(first + rows.start..first + rows.end),
            Rows::List { base, rows } => Rows::List { base: first + base, rows },
        }
    }

    pub fn part(&self, part: Range<usize>) -> Self {
        match self {
            Rows::Range(rows) => Rows::Range(rows.start + part.start..rows.start + part.end),
            Rows::List { base, rows } => Rows::List { base: *base, rows: &rows[part] },
        }
    }

    /// Where these rows begin among `whole`, if they were taken from it by [`Rows::part`].
    pub fn start_in(&self, whole: &Rows) -> Option<usize> {
        let start = match (self, whole) {
            (Rows::Range(own), Rows::Range(all)) => own.start.checked_sub(all.start)?,
            (Rows::List { base, rows: own }, Rows::List { base: first, rows: all }) if base == first => {
                own.as_ptr().addr().checked_sub(all.as_ptr().addr())? / size_of::<u32>()
            }
            _ => return None,
        };
        (start + self.len() <= whole.len()).then_some(start)
    }

    #[inline(always)]
    pub fn map_into<T>(&self, out: &mut Vec<T>, f: impl Fn(usize) -> T) {
        out.clear();
        match self {
            Rows::Range(rows) => out.extend(rows.clone().map(f)),
            Rows::List { base, rows } => out.extend(rows.iter().map(|&row| f(base + row as usize))),
        }
    }
}

/// The offset of a row that a skipped index stands for.
const ZEROS: usize = usize::MAX;

/// A [`Read`] as a matrix.
pub(crate) struct Loader<'a> {
    pub data: Span<'a, u8>,
    dtype: DType,
    pub offset: usize,
    /// Sizes and strides.
    pub row_axes: Vec<(usize, isize)>,
    pub column_axes: Vec<(usize, isize)>,
    pub slots: Option<&'a [u32]>,
    /// The one of the `row_axes` whose coordinate the slots stand in for.
    picked: usize,
    /// Where each row of the batch starts.
    starts: Vec<usize>,
    /// The offsets and lengths of the evenly strided pieces of `columns`.
    runs: Vec<(isize, usize)>,
    columns: Range<usize>,
}

impl<'a> Loader<'a> {
    pub fn new(read: &Read, row_axes: usize, operands: &'a dyn Operands) -> Loader<'a> {
        let view = &read.view;
        let mut rows = view.merged(0..read.rows.map_or(row_axes, |picks| picks.axis));
        let picked = rows.len();
        if let Some(Picks { axis, .. }) = read.rows {
            rows.push((view.shape[axis], view.strides[axis]));
            rows.extend(view.merged(axis + 1..row_axes));
        }
        Loader {
            data: operands.bytes(read.tensor),
            dtype: read.dtype,
            offset: view.offset,
            row_axes: rows,
            column_axes: view.merged(row_axes..view.shape.len()),
            slots: read
                .rows
                .map(|picks| operands.bytes(picks.slots).cast())
                // SAFETY: slots are a dense tensor of the run's own.
                .map(|slots| unsafe { slots.row(0, slots.len()) }),
            picked,
            starts: Vec::new(),
            runs: Vec::new(),
            columns: 0..0,
        }
    }

    /// The elements where they lie, if they are one after another.
    pub fn in_place(&self, rows: &Rows, columns: &Range<usize>) -> Option<&'a [u8]> {
        let Rows::Range(rows) = rows else { return None };
        let dense_rows = match self.row_axes[..] {
            _ if rows.len() == 1 => true,
            [(_, stride)] => self.slots.is_none() && stride == columns.len() as isize,
            _ => false,
        };
        let start = Some(self.start_of(rows.start))
            .filter(|&start| start != ZEROS && dense_rows && self.has_dense_columns())?;
        let size = self.dtype.size();
        let start = (start + columns.start) * size;
        let len = rows.len() * columns.len() * size;
        // SAFETY: the rows and their columns are dense.
        Some(unsafe { self.data.row(start, len) })
    }

    pub fn has_dense_columns(&self) -> bool {
        matches!(self.column_axes[..], [] | [(_, 1)])
    }

    /// Copies as many of `rows` as fill `out`, and starts fetching the next ones.
    pub fn load(&mut self, rows: &Rows, columns: &Range<usize>, out: &mut [u8]) {
        self.find(rows, out.len() / (columns.len() * self.dtype.size()), columns, None);
        self.copy_found(out);
    }

    /// Prepares to copy the first `count` of `rows`. The next ones are fetched by `ahead` if they are wide, and else
    /// by the copy.
    pub fn find(&mut self, rows: &Rows, count: usize, columns: &Range<usize>, ahead: Option<&mut Ahead>) {
        let size = self.dtype.size();
        let row_bytes = columns.len() * size;
        self.find_runs(columns);
        let is_one_row = self.slots.is_none() && self.row_axes.iter().all(|&(_, stride)| stride == 0);
        if is_one_row {
            self.starts.clear();
            return self.starts.resize(count, self.offset);
        }
        let is_wide = row_bytes >= CACHE_LINE && self.has_dense_columns();
        if let Some(ahead) = ahead.filter(|_| is_wide) {
            let later = if is_far(self.data.len()) { count } else { 0 };
            if let (Rows::List { .. }, Some(slots), 0) = (rows, self.slots, self.picked) {
                // The slots of a list lie apart, and the next batch will ask for these.
                let slots = Span::from(slots);
                (count + later..rows.len().min(2 * count + later))
                    .for_each(|at| slots.prefetch_nearest(rows.get(at)));
            }
            self.find_rows(&rows.part(0..rows.len().min(count + later)));
            for start in self.starts.drain(count..).filter(|&start| start != ZEROS) {
                ahead.add(self.data, (start + columns.start) * size, row_bytes);
            }
            return;
        }
        let fetches = row_bytes >= CACHE_LINE || is_far(self.data.len());
        let later = if fetches { rows_ahead(row_bytes).min(count) } else { 0 };
        self.find_rows(&rows.part(0..rows.len().min(count + later)));
    }

    /// Copies the rows that were last [found](Loader::find).
    pub fn copy_found(&self, out: &mut [u8]) {
        let stride = self.column_axes.last().map_or(1, |axis| axis.1);
        with_word!(self.dtype, W => copy::<W>(self.data.cast(), &self.starts, &self.runs, stride, cast_slice_mut(out)));
    }

    /// Where the rows that were last found start, unless one stands for a skipped index.
    pub fn found_rows(&self) -> Option<&[usize]> {
        (!self.starts.contains(&ZEROS)).then_some(&self.starts)
    }

    pub fn find_rows(&mut self, rows: &Rows) {
        let mut starts = std::mem::take(&mut self.starts);
        let offset = self.offset;
        match (&self.row_axes[..], self.slots) {
            (&[(_, stride)], None) => {
                vectorized!(
                    rows.map_into(&mut starts, move |row| offset.wrapping_add_signed(row as isize * stride))
                )
            }
            (&[(_, stride)], Some(slots)) => {
                let start_of = move |slot: u32| match slot {
                    SKIPPED => ZEROS,
                    slot => offset.wrapping_add_signed(slot as isize * stride),
                };
                match rows {
                    // Slots that lie side by side need no check of bounds each, and so fill vectors.
                    Rows::Range(rows) => {
                        starts.resize(rows.len(), 0);
                        let pairs = starts.iter_mut().zip(&slots[rows.clone()]);
                        vectorized!(pairs.for_each(|(start, &slot)| *start = start_of(slot)));
                    }
                    Rows::List { .. } => rows.map_into(&mut starts, |row| start_of(slots[row])),
                }
            }
            _ => rows.map_into(&mut starts, |row| self.start_of(row)),
        }
        self.starts = starts;
    }

    fn start_of(&self, row: usize) -> usize {
        let mut left = row;
        let mut start = self.offset;
        for (axis, &(size, stride)) in self.row_axes.iter().enumerate().rev() {
            let mut coordinate = left;
            if axis > 0 {
                (left, coordinate) = (left / size, left % size);
            }
            if let Some(slots) = self.slots.filter(|_| axis == self.picked) {
                match slots[coordinate] {
                    SKIPPED => return ZEROS,
                    slot => coordinate = slot as usize,
                }
            }
            start = start.wrapping_add_signed(coordinate as isize * stride);
        }
        start
    }

    fn find_runs(&mut self, columns: &Range<usize>) {
        if self.columns == *columns {
            return;
        }
        self.runs.clear();
        let longest = self.column_axes.last().map_or(1, |axis| axis.0);
        let mut column = columns.start;
        while column < columns.end {
            let len = (longest - column % longest).min(columns.end - column);
            self.runs.push((locate(column, &self.column_axes).1, len));
            column += len;
        }
        self.columns = columns.clone();
    }
}

/// Splits a row-major position over `axes` into what is left of it and the offset that they give.
pub(crate) fn locate(position: usize, axes: &[(usize, isize)]) -> (usize, isize) {
    axes.iter().rev().fold((position, 0), |(left, offset), &(size, stride)| {
        (left / size, offset + (left % size) as isize * stride)
    })
}

/// A call of `memcpy` costs more than copying a row of a few vectors.
#[inline(always)]
pub(crate) fn copy_row<W: Pod>(from: &[W], to: &mut [W]) {
    match (from.as_chunks::<16>(), to.as_chunks_mut::<16>()) {
        ((from, []), (to, [])) if from.len() <= 16 => from.iter().zip(to).for_each(|(from, to)| {
            *to = *from;
            // Or the compiler would turn the loop back into that call.
            std::hint::black_box(());
        }),
        _ if (4..=8).contains(&from.len()) => copy_ends::<W, 4>(from, to),
        _ if (9..16).contains(&from.len()) => copy_ends::<W, 8>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Copies `N` to `2 * N` elements as two pieces that may overlap.
#[inline(always)]
fn copy_ends<W: Pod, const N: usize>(from: &[W], to: &mut [W]) {
    for start in [0, from.len() - N] {
        to[start..][..N].copy_from_slice(&from[start..][..N]);
    }
}

/// Short runs get loops of a fixed length, which compile to a few moves.
fn copy<W: Pod>(data: Span<W>, starts: &[usize], runs: &[(isize, usize)], stride: isize, out: &mut [W]) {
    match (runs, stride) {
        (&[(offset, 1)], _) => return copy_short_rows::<W, 1>(data, starts, offset, out),
        (&[(offset, 2)], 1) => return copy_short_rows::<W, 2>(data, starts, offset, out),
        (&[(offset, 3)], 1) => return copy_short_rows::<W, 3>(data, starts, offset, out),
        (&[(offset, 4)], 1) => return copy_short_rows::<W, 4>(data, starts, offset, out),
        (&[(offset, 8)], 1) => return copy_short_rows::<W, 8>(data, starts, offset, out),
        _ => {}
    }
    if let (&[(offset, len)], 1) = (runs, stride)
        && len.is_multiple_of(16)
        && starts.len() * len == out.len()
    {
        return copy_whole_vectors(data, starts, offset, len, out);
    }
    match runs.first().map(|run| run.1).filter(|&len| runs.iter().all(|run| run.1 == len)) {
        Some(1) => copy_runs::<W, 1>(data, starts, runs, stride, out),
        Some(2) => copy_runs::<W, 2>(data, starts, runs, stride, out),
        Some(3) => copy_runs::<W, 3>(data, starts, runs, stride, out),
        Some(4) => copy_runs::<W, 4>(data, starts, runs, stride, out),
        Some(8) => copy_runs::<W, 8>(data, starts, runs, stride, out),
        Some(16) => copy_runs::<W, 16>(data, starts, runs, stride, out),
        _ => copy_runs::<W, 0>(data, starts, runs, stride, out),
    }
}

#[inline(never)]
fn copy_short_rows<W: Pod, const LEN: usize>(data: Span<W>, starts: &[usize], offset: isize, out: &mut [W]) {
    let row = |start: usize| match start {
        ZEROS => [W::zeroed(); LEN],
        // SAFETY: a run with a stride of 1 has no gaps.
        _ => *piece(unsafe { data.row(start.wrapping_add_signed(offset), LEN) }, 0),
    };
    let out = out.as_chunks_mut::<LEN>().0;
    let fetches = is_far(data.len() * size_of::<W>());
    let later = starts.get(rows_ahead(size_of::<[W; LEN]>())..).filter(|_| fetches).unwrap_or_default();
    let (fetching, rest) = out.split_at_mut(later.len().min(out.len()));
    for ((out, &start), &later) in fetching.iter_mut().zip(starts).zip(later) {
        data.prefetch(later.wrapping_add_signed(offset));
        *out = row(start);
    }
    for (out, &start) in rest.iter_mut().zip(&starts[fetching.len()..]) {
        *out = row(start);
    }
}

/// For rows of a multiple of 16 elements, when no later ones are to be fetched.
#[inline(never)]
fn copy_whole_vectors<W: Pod>(data: Span<W>, starts: &[usize], offset: isize, len: usize, out: &mut [W]) {
    let mut out = out.as_chunks_mut::<16>().0;
    vectorized!(for &start in starts {
        let own = out.split_off_mut(..len / 16).unwrap_or_default();
        if start == ZEROS {
            own.fill([W::zeroed(); 16]);
            continue;
        }
        // SAFETY: a run with a stride of 1 has no gaps.
        let row = unsafe { data.row(start.wrapping_add_signed(offset), len) };
        for (to, from) in own.iter_mut().zip(row.as_chunks().0) {
            *to = *from;
            // Or the compiler would turn the loop into a call of `memcpy`.
            std::hint::black_box(());
        }
    });
}

/// `LEN` is the length of every run, or 0.
#[inline(never)]
fn copy_runs<W: Pod, const LEN: usize>(
    data: Span<W>,
    starts: &[usize],
    runs: &[(isize, usize)],
    stride: isize,
    out: &mut [W],
) {
    let width: usize = runs.iter().map(|run| run.1).sum();
    let ahead = rows_ahead(width * size_of::<W>()).min(out.len() / width);
    vectorized!(for (row, (&start, mut out)) in starts.iter().zip(out.chunks_exact_mut(width)).enumerate() {
        if let (0 | 16, 1, Some(&later)) = (LEN, stride, starts.get(row + ahead)) {
            data.prefetch_row(later.wrapping_add_signed(runs[0].0), width);
        }
        if start == ZEROS {
            out.fill(W::zeroed());
            continue;
        }
        for &(offset, len) in runs {
            let len = if LEN == 0 { len } else { LEN };
            let first = start.wrapping_add_signed(offset);
            let run;
            (run, out) = out.split_at_mut(len);
            match stride {
                _ if LEN == 1 => run[0] = data.get(first),
                0 => run.fill(data.get(first)),
                // SAFETY: a run with a stride of 1 has no gaps.
                1 => copy_row(unsafe { data.row(first, len) }, run),
                _ => (0..)
                    .zip(run)
                    .for_each(|(at, out)| *out = data.get(first.wrapping_add_signed(at * stride))),
            }
        }
    });
}
