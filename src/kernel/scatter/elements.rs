//! A group-by: single elements, each with an index, in a tile that has all the slots.
//!
//! An update then takes so few instructions that a pass which checks or counts a batch would take as long as its fold.
//! So there are no batches here. One loop reads an index where it lies, checks it, folds the update, and counts it.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::job::ScatterJob;
use super::runs::Runs;
use super::state::{FoldRule, State};
use crate::error::Result;
use crate::kernel::arithmetic::Arithmetic;
use crate::kernel::slots::SlotReader;
use crate::kernel::{Cpu, pieces};
use crate::machine::{Span, is_far, vectorized};
use crate::program::{Encoding, Extent, IndexLayout, Reduction};
use crate::tensor::DType;
use crate::tile::Tile;

/// Shorter groups are walked faster in batches, which take several at once.
const FEWEST_UPDATES: usize = 256;
/// The updates between two prefetches: at most a line of them.
const ROUND: usize = 8;
/// How far ahead the updates and their indices are fetched.
const UPDATES_AHEAD: usize = 256;
/// How many updates ahead the slots of a large table are fetched.
const SLOTS_AHEAD: usize = 32;

/// Some `updates` of some `groups`. The `indices` and the `data` are dense, and have all the updates of all groups.
pub(super) struct Elements<'a, A> {
    reader: SlotReader<'a>,
    extent: Extent,
    indices: &'a [u8],
    data: &'a [A],
    groups: Range<usize>,
    updates: Range<usize>,
}

impl<'a, A: Arithmetic> Elements<'a, A> {
    /// `None` unless the span is such a tile. The job's elements must be `A`.
    pub fn of(job: &'a ScatterJob, span: &Tile) -> Option<Self> {
        let reader = job.slots.reader;
        let extent = job.slots.extent;
        let has_index_for_each =
            extent.columns == 1 && (extent.groups == 1 || job.slots.layout == IndexLayout::PerRow);
        let has_plain_indices = reader.encoding == Encoding::Tuples
            && reader.bounds.len() == 1
            && !reader.may_skip()
            && matches!(reader.indices.dtype, DType::I32 | DType::I64);
        let is_whole = span.slots.len() == extent.slots && span.updates.len() >= FEWEST_UPDATES;
        if !(has_index_for_each && has_plain_indices && is_whole) {
            return None;
        }
        let direct = job.updates.stored().filter(|direct| direct.stride == 1)?;
        // SAFETY: the entries are single elements with a stride of 1, so they have no gaps.
        let data = unsafe { direct.bytes.cast::<A>().row(0, reader.count) };
        let indices = reader.indices.dense_bytes()?;
        Some(Elements {
            reader,
            extent,
            indices,
            data,
            groups: span.groups.clone(),
            updates: span.updates.clone(),
        })
    }

    /// Returns false, with nothing done, if it has no loop for this rule.
    pub fn fold(
        &self,
        cpu: &Cpu,
        rule: &FoldRule<A>,
        runs: Option<&mut Runs<A>>,
        state: &mut State<A>,
    ) -> Result<bool> {
        let sums = rule.reduction == Reduction::Sum || rule.reduction.averages();
        let counts = !state.counts.is_empty();
        // The constant guards keep loops that no dtype rule allows from being compiled.
        match (rule.reduction, runs) {
            (_, Some(runs)) if const { A::FLOAT && size_of::<A>() == 4 } && sums => {
                self.add_in_runs(runs, state)?
            }
            (_, Some(_)) => return Ok(false),
            _ if const { A::FLOAT || !A::SIGNED } && sums && !counts => self.add(state)?,
            _ if const { A::FLOAT && size_of::<A>() == 8 } && sums && self.is_crowded() => {
                self.add_and_count(cpu, state)?
            }
            (Reduction::Max, _) => return self.select(rule, state, A::greatest_of_scalars),
            (Reduction::Min, _) => return self.select(rule, state, A::least_of_scalars),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add(&self, state: &mut State<A>) -> Result<()> {
        self.for_each(state.values, |sum, _, update| *sum = sum.add(update))
    }

    fn add_in_runs(&self, runs: &mut Runs<A>, state: &mut State<A>) -> Result<()> {
        let mut count = runs.counter();
        self.for_each(
            state.values,
            #[inline(always)]
            move |sum, target, update| {
                *sum = sum.add(update);
                count(target, sum);
            },
        )
    }

    /// Whether the slots have enough updates to repay a copy of their sums, there and back.
    fn is_crowded(&self) -> bool {
        const LEAST_PER_SLOT: usize = 4;
        self.updates.len() >= LEAST_PER_SLOT * self.extent.slots
    }

    /// For `f64`. Each count lies beside its sum, so that an update touches one line, and one addition changes both.
    fn add_and_count(&self, cpu: &Cpu, state: &mut State<A>) -> Result<()> {
        let sums: &mut [f64] = cast_slice_mut(state.values);
        let mut room = cpu.memory.scratch::<[f64; 2]>(sums.len())?;
        let tallies = room.as_mut_slice();
        tallies.iter_mut().zip(&*sums).for_each(|(tally, &sum)| *tally = [sum, 0.0]);
        self.for_each(tallies, |tally, _, update| {
            *tally = [tally[0] + bytemuck::cast::<A, f64>(update), tally[1] + 1.0];
        })?;
        for ((sum, count), tally) in sums.iter_mut().zip(&mut *state.counts).zip(tallies) {
            *sum = tally[0];
            *count = tally[1] as u32;
        }
        Ok(())
    }

    /// A slot that no longer holds the rule's worst value has been reached. So only those parts of the updates need be
    /// counted that have this value.
    fn select(&self, rule: &FoldRule<A>, state: &mut State<A>, better: impl Fn(A, A) -> A) -> Result<bool> {
        /// The updates of a part, which stays in the nearest cache between its fold and its search.
        const PART: usize = 1024;
        let fold = |best: &mut A, _, update: A| *best = better(*best, update);
        if state.counts.is_empty() {
            return self.for_each(state.values, fold).map(|()| true);
        }
        let Some(worst) = rule.worst else { return Ok(false) };
        for updates in pieces(self.updates.clone(), PART) {
            let part = Elements { updates, groups: self.groups.clone(), ..*self };
            part.for_each(state.values, fold)?;
            if part.has(worst) {
                part.for_each(state.counts, |count, _, _| *count = 1)?;
            }
        }
        let slots = state.counts.iter_mut().zip(&*state.values);
        vectorized!(slots.for_each(|(count, &value)| *count |= u32::from(value != worst)));
        Ok(true)
    }

    fn has(&self, value: A) -> bool {
        self.entries().any(|entries| {
            vectorized!(self.data[entries].iter().fold(false, |any, &update| any | (update == value)))
        })
    }

    /// For each group, where its updates lie in the data.
    fn entries(&self) -> impl Iterator<Item = Range<usize>> {
        let firsts = self.groups.clone().map(|group| group * self.extent.updates);
        firsts.map(|first| first + self.updates.start..first + self.updates.end)
    }

    /// Visits each update, with its slot's cell and the position of that. There is a cell for each slot of each group.
    #[inline(always)]
    fn for_each<C: Copy>(&self, cells: &mut [C], visit: impl FnMut(&mut C, usize, A)) -> Result<()> {
        match self.reader.indices.dtype {
            DType::I32 => self.walk::<i32, C>(cells, visit),
            _ => self.walk::<i64, C>(cells, visit),
        }
    }

    #[inline(never)]
    fn walk<I: Pod + Into<i64>, C: Copy>(
        &self,
        cells: &mut [C],
        mut visit: impl FnMut(&mut C, usize, A),
    ) -> Result<()> {
        let slots = self.extent.slots;
        let turn = if self.reader.range.wraps { slots as i64 } else { 0 };
        let tables = (0..).step_by(slots).zip(cells.chunks_exact_mut(slots));
        for (entries, (first_cell, cells)) in self.entries().zip(tables) {
            let indices = &cast_slice::<u8, I>(self.indices)[entries.start..];
            let data = &self.data[entries.start..];
            let done = walk_plain_indices(
                indices,
                data,
                entries.len(),
                cells,
                #[inline(always)]
                |cell, slot, update| visit(cell, first_cell + slot, update),
            );
            for at in done..entries.len() {
                let index: i64 = indices[at].into();
                let slot = position(if index < 0 { index + turn } else { index });
                let Some(cell) = cells.get_mut(slot) else { return self.reader.find_fault() };
                visit(cell, first_cell + slot, data[at]);
            }
        }
        Ok(())
    }
}

/// Visits up to `count` updates while it fetches later ones, and returns how many. It stops at an index that is
/// negative or too large. It also stops short of the end of the slices, since a prefetch beyond the mapped memory would
/// walk the page tables every time.
#[inline(always)]
fn walk_plain_indices<I: Copy + Into<i64>, A: Copy, C: Copy>(
    indices: &[I],
    data: &[A],
    count: usize,
    cells: &mut [C],
    mut visit: impl FnMut(&mut C, usize, A),
) -> usize {
    let fetches_slots = is_far(size_of_val(cells));
    let count = count.min(indices.len().saturating_sub(UPDATES_AHEAD)) / ROUND * ROUND;
    let rounds = indices[..count].as_chunks::<ROUND>().0.iter().zip(data.as_chunks::<ROUND>().0);
    for (round, (own_indices, own_data)) in rounds.enumerate() {
        let first = round * ROUND;
        Span::from(indices).prefetch_nearest(first + UPDATES_AHEAD);
        Span::from(data).prefetch_nearest(first + UPDATES_AHEAD);
        if fetches_slots {
            for &later in &indices[first + SLOTS_AHEAD..][..ROUND] {
                Span::from(&*cells).prefetch_nearest(position(later.into()));
            }
        }
        for at in 0..ROUND {
            let slot = position(own_indices[at].into());
            let Some(cell) = cells.get_mut(slot) else { return first + at };
            visit(cell, slot, own_data[at]);
        }
    }
    count
}

/// An index as a position in a table. A negative one lands beyond any table.
#[inline(always)]
fn position(index: i64) -> usize {
    usize::try_from(index as u64).unwrap_or(usize::MAX)
}
