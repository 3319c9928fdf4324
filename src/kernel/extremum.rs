//! The pullback of a maximum or minimum, in two passes over dense tensors.

use bytemuck::Pod;

use super::arithmetic::Arithmetic;
use super::slots::Slots;
use super::{Cpu, in_pieces, piece, piece_mut};
use crate::error::Result;
use crate::machine::{Span, rows_ahead, vectorized};
use crate::program::{Extent, IndexLayout, SKIPPED, Ties};
use crate::workers::Workers;

/// A scatter's values, of which `output` and `output_grad` have the table's shape.
pub(crate) struct Extremum<'a, T> {
    pub slots: Slots<'a>,
    pub ties: Ties,
    pub updates: &'a [T],
    pub output: &'a [T],
    pub output_grad: &'a [T],
    /// The initial value at a position of the table, if those take part.
    pub initial: Option<&'a (dyn Fn(usize) -> T + Sync)>,
}

impl<T: Arithmetic> Extremum<'_, T> {
    /// `ties` must not be `First`, which winners decide.
    pub fn pull_back(&self, cpu: &Cpu, to_updates: &mut [T]) -> Result<()> {
        let mut checked = cpu.memory.scratch::<u32>(self.slots.reader.count)?;
        self.slots.reader.read(0, checked.as_mut_slice())?;
        let pairs =
            Pairs { slots: checked.as_mut_slice(), extent: self.slots.extent, layout: self.slots.layout };
        if self.ties == Ties::All {
            return self.pass_shares(cpu, &pairs, self.output_grad, to_updates);
        }
        let mut shares = cpu.memory.scratch::<T>(self.output.len())?;
        // Each part looks at every index, which only rows of some width repay.
        let is_wide = pairs.width() >= 8 && self.updates.len() > 2 * Workers::GRAIN;
        let parts = if is_wide { cpu.workers.threads() } else { 1 };
        in_parts(cpu, shares.as_mut_slice(), pairs.width(), parts, &|first, shares| {
            self.share(&pairs, first, shares)
        })?;
        self.pass_shares(cpu, &pairs, shares.as_mut_slice(), to_updates)
    }

    /// For the part of the table from `first` on: the gradient over the number of candidates that attain the output.
    fn share(&self, pairs: &Pairs, first: usize, shares: &mut [T]) {
        let width = pairs.width();
        let output = &self.output[first..][..shares.len()];
        // Counted as integers, in the same memory.
        let counts: &mut [u32] = bytemuck::cast_slice_mut(shares);
        let words = size_of::<T>() / size_of::<u32>();
        counts.fill(0);
        vectorized!(pairs.for_each(
            0..self.updates.len() / width,
            #[inline(always)]
            |entry, place, later| {
                if let Some(later) =
                    later.and_then(|later| later.checked_sub(first)).filter(|&later| later < output.len())
                {
                    Span::from(output).prefetch_row(later, width);
                    Span::from(&*counts).prefetch_row(later * words, width * words);
                }
                let Some(place) =
                    place.and_then(|place| place.checked_sub(first)).filter(|&place| place < output.len())
                else {
                    return;
                };
                let candidates = &self.updates[entry * width..][..width];
                let best = &output[place..][..width];
                let counts = &mut counts[place * words..][..width * words];
                in_pieces!(width, |at, N| {
                    let hits = hits::<T, N>(piece(candidates, at), piece(best, at));
                    let counts = &mut counts[at * words..][..N * words];
                    (0..N).for_each(|lane| counts[lane * words] += u32::from(hits[lane]));
                });
            }
        ));
        if let Some(initial) = self.initial {
            for (at, &best) in output.iter().enumerate() {
                counts[at * words] += u32::from(attains(initial(first + at), best));
            }
        }
        vectorized!(for (share, &g) in shares.iter_mut().zip(&self.output_grad[first..]) {
            let count: u32 = bytemuck::cast_slice(std::slice::from_ref(share))[0];
            *share = g.mean(count.max(1));
        });
    }

    fn pass_shares(&self, cpu: &Cpu, pairs: &Pairs, shares: &[T], to_updates: &mut [T]) -> Result<()> {
        let width = pairs.width();
        in_parts(cpu, to_updates, width, self.updates.len().div_ceil(2 * Workers::GRAIN), &|first, out| {
            let entries = first / width..(first + out.len()) / width;
            vectorized!(pairs.for_each(
                entries,
                #[inline(always)]
                |entry, place, later| {
                    if let Some(later) = later {
                        Span::from(self.output).prefetch_row(later, width);
                        Span::from(shares).prefetch_row(later, width);
                    }
                    let out = &mut out[entry * width - first..][..width];
                    let Some(place) = place else { return out.fill(T::zeroed()) };
                    let candidates = &self.updates[entry * width..][..width];
                    let best = &self.output[place..][..width];
                    let shares = &shares[place..][..width];
                    in_pieces!(width, |at, N| {
                        let hits = hits::<T, N>(piece(candidates, at), piece(best, at));
                        let shares: [T; N] = *piece(shares, at);
                        *piece_mut::<_, N>(out, at) =
                            std::array::from_fn(|lane| if hits[lane] { shares[lane] } else { T::zeroed() });
                    });
                }
            ));
        })
    }
}

#[inline(always)]
fn attains<T: Arithmetic>(candidate: T, best: T) -> bool {
    (candidate == best) | candidate.is_nan()
}

#[inline(always)]
fn hits<T: Arithmetic, const N: usize>(candidates: &[T; N], best: &[T; N]) -> [bool; N] {
    let mut hits = [false; N];
    (0..N).for_each(|lane| hits[lane] = attains(candidates[lane], best[lane]));
    hits
}

/// Cuts `out` into parts of whole rows, and gives `work` each with the position of its first element.
fn in_parts<T: Pod + Send>(
    cpu: &Cpu,
    out: &mut [T],
    width: usize,
    parts: usize,
    work: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Result<()> {
    if parts <= 1 || out.is_empty() {
        work(0, out);
        return Ok(());
    }
    let len = (out.len() / width).div_ceil(parts) * width;
    cpu.workers.for_each(out.chunks_mut(len).enumerate().collect(), |(part, out)| {
        work(part * len, out);
        Ok(())
    })
}

/// Each entry of the updates, a row or an element, with its place in the table.
struct Pairs<'a> {
    slots: &'a [u32],
    extent: Extent,
    layout: IndexLayout,
}

impl Pairs<'_> {
    fn width(&self) -> usize {
        if self.layout == IndexLayout::PerElement { 1 } else { self.extent.columns }
    }

    /// `visit` gets an entry, its place unless it is skipped, and a place that is worth fetching for a later one.
    #[inline(always)]
    fn for_each(
        &self,
        entries: std::ops::Range<usize>,
        mut visit: impl FnMut(usize, Option<usize>, Option<usize>),
    ) {
        let Extent { slots, columns, updates, .. } = self.extent;
        let per_update = columns / self.width();
        let per_group = updates * per_update;
        let ahead = if self.width() >= 8 { rows_ahead(self.width() * 8) } else { per_group };
        let mut group = entries.start / per_group;
        let mut within = entries.start % per_group;
        let mut column = within % per_update;
        for entry in entries {
            let position = if self.layout == IndexLayout::Shared { within } else { entry };
            let place =
                |slot: u32| (slot != SKIPPED).then(|| (group * slots + slot as usize) * columns + column);
            let later = if within + ahead < per_group { place(self.slots[position + ahead]) } else { None };
            visit(entry, place(self.slots[position]), later);
            column = if column + 1 == per_update { 0 } else { column + 1 };
            within += 1;
            if within == per_group {
                within = 0;
                group += 1;
            }
        }
    }
}
