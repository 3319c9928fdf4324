//! A mean of single elements keeps each slot's count beside its sum. An update then touches one line of the cache, and
//! changes both with one addition. That is needed for `f64` alone, since the runs of an `f32` count its updates.

use bytemuck::{cast_slice, cast_slice_mut};

use super::batch::{Batch, Feed};
use super::by_update::Pass;
use super::job::ScatterJob;
use super::state::{FoldRule, State};
use crate::error::Result;
use crate::kernel::Cpu;
use crate::kernel::arithmetic::Arithmetic;
use crate::tensor::{DType, Scratch};
use crate::tile::Tile;

/// With fewer updates for each slot, copying the sums there and back would cost more than is saved.
const LEAST_UPDATES_PER_SLOT: usize = 4;

pub(super) struct Tallies(Scratch<[f64; 2]>);

impl Tallies {
    /// Takes over the sums of a state that is folded by update, if that pays.
    pub fn of<A: Arithmetic>(
        cpu: &Cpu,
        job: &ScatterJob,
        rule: &FoldRule<A>,
        span: &Tile,
        state: &State<A>,
    ) -> Result<Option<Tallies>> {
        let extent = job.slots.extent;
        let has_single_elements = job.dtype == DType::F64 && extent.columns == job.slots.per_update();
        let has_count_for_each = state.counts.len() == state.values.len();
        let is_crowded = span.updates.len() >= LEAST_UPDATES_PER_SLOT * extent.slots;
        if !(rule.averages && has_single_elements && has_count_for_each && is_crowded) {
            return Ok(None);
        }
        let mut tallies = cpu.memory.scratch(state.values.len())?;
        for (tally, &sum) in tallies.as_mut_slice().iter_mut().zip(cast_slice(state.values)) {
            *tally = [sum, 0.0];
        }
        Ok(Some(Tallies(tallies)))
    }

    pub fn fold(&mut self, batch: &Batch, feed: &Feed) {
        Pass::<f64>::new(1, 0, batch, feed).for_each_narrow_row::<_, 1>(
            self.0.as_mut_slice(),
            #[inline(always)]
            |tally, update| *tally = [tally[0] + update[0], tally[1] + 1.0],
        );
    }

    /// Gives the sums back, and the counts.
    pub fn finish<A: Arithmetic>(mut self, state: &mut State<A>) {
        let slots = cast_slice_mut::<A, f64>(state.values).iter_mut().zip(&mut *state.counts);
        for ((sum, count), tally) in slots.zip(self.0.as_mut_slice()) {
            *sum = tally[0];
            *count = tally[1] as u32;
        }
    }
}
