//! Keeps long sums accurate. A tile's state holds each slot's current run. When that has its 256 updates, its total
//! moves to a compensated sum here, and the next run begins. Only slots that long take any memory beyond a byte.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::batch::{Batch, Targets};
use super::state::State;
use crate::error::Result;
use crate::kernel::Cpu;
use crate::kernel::arithmetic::Arithmetic;
use crate::machine::{inlined, mark_cold};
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
    finished: Finished<A>,
}

/// The sums of the runs that are full.
struct Finished<A> {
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
        Ok(Runs { shape, lengths, finished: Finished { long: FxHashMap::default(), sums: Vec::new() } })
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

    /// For single elements. What it gives must be called with a target and its value after each update of that.
    #[inline(always)]
    pub fn counter(&mut self) -> impl FnMut(usize, &mut A) {
        let lengths = self.lengths.as_mut_slice();
        let finished = &mut self.finished;
        inlined(
            #[inline(always)]
            move |target: usize, value: &mut A| {
                if lengthen(&mut lengths[target]) {
                    mark_cold();
                    finished.next_run(target, 1)[0].add(std::mem::replace(value, A::nothing()));
                }
            },
        )
    }

    /// Adds each long slot's last run to its others. If it has counted the entries, it gives the state the counts.
    pub fn finish(mut self, state: &mut State<A>) {
        let lengths = self.lengths.as_mut_slice();
        let counts = if lengths.is_empty() { &mut [] } else { &mut *state.counts };
        counts.iter_mut().zip(lengths).for_each(|(count, length)| *count = (*length).into());
        for (&target, long) in &self.finished.long {
            let mut sums = self.finished.sums[long.first_sum..].iter_mut();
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
        let shape = self.shape;
        let sums = self.finished.next_run(target, shape.groups * shape.width);
        for (row, sums) in shape.rows_of(target).zip(sums.chunks_mut(shape.width)) {
            for (value, sum) in values[row].iter_mut().zip(sums) {
                sum.add(std::mem::replace(value, A::nothing()));
            }
        }
    }
}

impl<A: Arithmetic> Finished<A> {
    /// Counts a run of a target that has `len` values, and gives the sums to add them to.
    #[inline(never)]
    fn next_run(&mut self, target: usize, len: usize) -> &mut [Compensated<A>] {
        let long = self.long.entry(target).or_insert_with(|| {
            let first_sum = self.sums.len();
            self.sums.resize(first_sum + len, Compensated::new(A::nothing()));
            Long { first_sum, runs: 0 }
        });
        long.runs += 1;
        &mut self.sums[long.first_sum..][..len]
    }
}

/// Adds 1 to the length of a run. Returns whether that is now full, and its length has come round to 0.
#[inline(always)]
fn lengthen(length: &mut u8) -> bool {
    const { assert!(RUN == 1 << u8::BITS) };
    *length = length.wrapping_add(1);
    *length == 0
}

/// After so many entries of a batch, the run of this target is full.
struct End {
    entries: usize,
    target: usize,
}

/// The position of the first target whose length comes round to 0.
#[inline(never)]
fn count_until_full(lengths: &mut [u8], targets: &[u32]) -> Option<usize> {
    const ROUND: usize = 4;
    let mut is_full = |&target: &u32| lengthen(&mut lengths[target as usize]);
    let (rounds, rest) = targets.as_chunks::<ROUND>();
    for (number, round) in rounds.iter().enumerate() {
        if let Some(at) = round.iter().position(&mut is_full) {
            return Some(number * ROUND + at);
        }
    }
    rest.iter().position(is_full).map(|at| rounds.len() * ROUND + at)
}
