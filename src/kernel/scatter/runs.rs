//! Keeps long sums accurate. A tile's state holds each slot's current run. When that has its 256 updates, its total
//! moves to a compensated sum here, and the next run begins. Only slots that long take any memory beyond a byte.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::batch::{Batch, Targets};
use super::state::State;
use crate::error::Result;
use crate::kernel::Cpu;
use crate::kernel::arithmetic::Arithmetic;
use crate::program::RUN;
use crate::tensor::Scratch;

/// Kahan's sum.
#[derive(Clone, Copy)]
pub(super) struct Compensated<A> {
    pub total: A,
    /// By how much rounding has made the total too large.
    excess: A,
}

impl<A: Arithmetic> Compensated<A> {
    #[inline(always)]
    pub fn new(first: A) -> Self {
        Compensated { total: first, excess: A::zeroed() }
    }

    #[inline(always)]
    pub fn add(&mut self, term: A) {
        let term = term.sub(self.excess);
        let total = self.total.add(term);
        let excess = total.sub(self.total).sub(term);
        // An infinite total has no excess to speak of, and must not turn into NaN.
        let is_finite = excess.sub(excess) == A::zeroed();
        *self = Compensated { total, excess: if is_finite { excess } else { A::zeroed() } };
    }
}

/// Where a target's values lie in the state: a row of `width` in each of the `groups` that share it.
#[derive(Clone, Copy)]
pub(super) struct StateShape {
    pub groups: usize,
    pub targets: usize,
    pub width: usize,
}

impl StateShape {
    fn rows_of(self, target: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.groups).map(move |group| (group * self.targets + target) * self.width);
        starts.map(move |start| start..start + self.width)
    }
}

pub(super) struct Runs<A> {
    shape: StateShape,
    /// For each target, the length of its current run. It is empty if the batches come by slot, and so tell that.
    lengths: Scratch<u8>,
    long: FxHashMap<usize, Long>,
    sums: Vec<Compensated<A>>,
}

/// A target that has finished a run.
struct Long {
    first_sum: usize,
    runs: u32,
}

impl<A: Arithmetic> Runs<A> {
    pub fn new(cpu: &Cpu, shape: StateShape, comes_by_slot: bool) -> Result<Runs<A>> {
        let mut lengths = cpu.memory.scratch(if comes_by_slot { 0 } else { shape.targets })?;
        lengths.as_mut_slice().fill(0);
        Ok(Runs { shape, lengths, long: FxHashMap::default(), sums: Vec::new() })
    }

    /// Has `fold` take the batch in parts, each of which ends where a run does.
    pub fn fold(
        &mut self,
        batch: &Batch,
        state: &mut State<A>,
        fold: &mut dyn FnMut(&Batch, &mut State<A>) -> Result<()>,
    ) -> Result<()> {
        let mut rest = batch.clone();
        while let Some(end) = self.next_end(&rest.targets) {
            fold(&rest.part(0..end.entries), state)?;
            self.close(end.target, state.values);
            rest = rest.part(end.entries..rest.entries.len());
        }
        if rest.entries.len() == 0 { Ok(()) } else { fold(&rest, state) }
    }

    /// Adds each long slot's last run to its others. If it has counted the entries, it gives the state the counts.
    pub fn finish(mut self, state: &mut State<A>) {
        let lengths = self.lengths.as_mut_slice();
        let counts = if lengths.is_empty() { &mut [] } else { &mut *state.counts };
        counts.iter_mut().zip(lengths).for_each(|(count, length)| *count = (*length).into());
        for (&target, long) in &self.long {
            let mut sums = self.sums[long.first_sum..].iter_mut();
            for row in self.shape.rows_of(target) {
                for (value, sum) in state.values[row].iter_mut().zip(&mut sums) {
                    sum.add(*value);
                    *value = sum.total;
                }
            }
            if let Some(count) = counts.get_mut(target) {
                *count += long.runs * RUN as u32;
            }
        }
    }

    fn next_end(&mut self, targets: &Targets) -> Option<End> {
        match targets {
            Targets::Each(targets) => {
                let last = count_until_full(self.lengths.as_mut_slice(), targets)?;
                Some(End { entries: last + 1, target: targets[last] as usize })
            }
            Targets::BySlot(slots) => slots.offsets.windows(2).enumerate().find_map(|(slot, ends)| {
                let start = ends[0] as usize;
                let done = slots.entries.start.saturating_sub(start);
                let end = start + (done / RUN + 1) * RUN;
                let is_reached = end <= slots.entries.end.min(ends[1] as usize);
                is_reached
                    .then(|| End { entries: end - slots.entries.start, target: slots.first_target + slot })
            }),
        }
    }

    fn close(&mut self, target: usize, values: &mut [A]) {
        let Runs { shape, long, sums, .. } = self;
        let long = long.entry(target).or_insert_with(|| {
            let first_sum = sums.len();
            sums.resize(first_sum + shape.groups * shape.width, Compensated::new(A::nothing()));
            Long { first_sum, runs: 0 }
        });
        long.runs += 1;
        for (row, sums) in shape.rows_of(target).zip(sums[long.first_sum..].chunks_mut(shape.width)) {
            for (value, sum) in values[row].iter_mut().zip(sums) {
                sum.add(std::mem::replace(value, A::nothing()));
            }
        }
    }
}

/// After so many entries of a batch, the run of this target is full.
struct End {
    entries: usize,
    target: usize,
}

/// The position of the first target whose length comes round to 0.
#[inline(never)]
fn count_until_full(lengths: &mut [u8], targets: &[u32]) -> Option<usize> {
    const { assert!(RUN == 1 << u8::BITS) };
    const ROUND: usize = 4;
    let mut is_full = |&target: &u32| {
        let length = &mut lengths[target as usize];
        *length = length.wrapping_add(1);
        *length == 0
    };
    let (rounds, rest) = targets.as_chunks::<ROUND>();
    for (number, round) in rounds.iter().enumerate() {
        if let Some(at) = round.iter().position(&mut is_full) {
            return Some(number * ROUND + at);
        }
    }
    rest.iter().position(is_full).map(|at| rounds.len() * ROUND + at)
}
