//! The model of one IPU tile's memory and cycles. `docs/planning.md` states it in formulas.

use super::{Cycles, Ipu, Work};
use crate::program::{Extent, IndexLayout};

/// What a tile loads, computes and stores at once, and so the grain of its columns.
pub(super) const WORD_BYTES: usize = 8;
const INDEX_BYTES: u128 = 4;
const COUNT_BYTES: u128 = 4;
const SYNC_CYCLES: u128 = 200;
const CYCLES_PER_INDEX: u128 = 2;
/// A load, an operation and a store.
const CYCLES_PER_WORD: u128 = 3;

/// A tile of a given size, in a plan with `runs` parts of the updates.
pub(super) struct TileModel<'a> {
    pub work: &'a Work,
    pub size: Extent,
    pub runs: usize,
}

impl TileModel<'_> {
    /// Its block of the output.
    pub fn owned_bytes(&self) -> u128 {
        self.block() * self.work.output_bytes as u128
    }

    /// The temporaries that do not shrink with more passes.
    pub fn fixed_bytes(&self) -> u128 {
        let state = self.block() * self.work.accumulator_bytes as u128 + self.count_bytes();
        // To merge, it receives one other run's results at a time.
        if self.merges() { state + self.partial_bytes() } else { state }
    }

    /// What it receives for each update.
    pub fn bytes_per_update(&self) -> u128 {
        self.indices_per_update() * INDEX_BYTES
            + wide(self.size.groups) * wide(self.size.columns) * wide(self.work.element_bytes)
    }

    pub fn temporary_bytes(&self, passes: usize) -> u128 {
        self.fixed_bytes() + wide(self.size.updates.div_ceil(passes)) * self.bytes_per_update()
    }

    /// The fewest passes with which the temporaries fit `room`.
    pub fn passes_within(&self, room: u128) -> Option<usize> {
        let left = room.checked_sub(self.fixed_bytes())?;
        if self.size.updates == 0 || self.bytes_per_update() == 0 {
            return Some(1);
        }
        let at_once = left / self.bytes_per_update();
        (at_once > 0).then(|| wide(self.size.updates).div_ceil(at_once) as usize)
    }

    /// With the indices spread evenly over the slots.
    pub fn cycles(&self, ipu: &Ipu, passes: usize) -> Cycles {
        let rows_seen = wide(self.size.groups) * wide(self.size.updates);
        let own_rows = (rows_seen * wide(self.size.slots)).div_ceil(wide(self.work.extent.slots.max(1)));
        self.cycles_with(ipu, passes, own_rows * self.indices_per_row())
    }

    /// With this many indices naming one of its slots.
    pub fn cycles_with(&self, ipu: &Ipu, passes: usize, own_indices: u128) -> Cycles {
        Cycles {
            exchange: narrow(self.exchange_cycles(ipu, passes)),
            compute: narrow(self.compute_cycles(ipu, own_indices)),
            merge: narrow(self.merge_cycles(ipu)),
        }
    }

    fn exchange_cycles(&self, ipu: &Ipu, passes: usize) -> u128 {
        let received = wide(self.size.updates) * self.bytes_per_update();
        received.div_ceil(wide(ipu.exchange_bytes_per_cycle)) + wide(passes) * SYNC_CYCLES
    }

    fn compute_cycles(&self, ipu: &Ipu, own_indices: u128) -> u128 {
        let words_per_index = match self.work.layout {
            IndexLayout::PerElement => 1,
            IndexLayout::Shared | IndexLayout::PerRow => {
                words(wide(self.size.columns) * wide(self.work.element_bytes))
            }
        };
        let picking = wide(self.size.updates) * self.indices_per_update() * CYCLES_PER_INDEX;
        let folding = own_indices * words_per_index * CYCLES_PER_WORD;
        let starting = words(self.owned_bytes());
        (picking + folding + starting).next_multiple_of(wide(ipu.workers))
    }

    fn merge_cycles(&self, ipu: &Ipu) -> u128 {
        if !self.merges() {
            return 0;
        }
        let receiving = self.partial_bytes().div_ceil(wide(ipu.exchange_bytes_per_cycle));
        let folding = words(self.owned_bytes()) * CYCLES_PER_WORD;
        wide(self.runs - 1) * (receiving + folding) + SYNC_CYCLES
    }

    fn merges(&self) -> bool {
        self.runs > 1 && !self.work.gathers
    }

    fn block(&self) -> u128 {
        let rows = if self.work.gathers { self.size.updates } else { self.size.slots };
        wide(self.size.groups) * wide(rows) * wide(self.size.columns)
    }

    fn count_bytes(&self) -> u128 {
        if !self.work.counts {
            return 0;
        }
        wide(self.size.groups) * wide(self.size.slots) * self.indices_per_row() * COUNT_BYTES
    }

    fn partial_bytes(&self) -> u128 {
        self.block() * wide(self.work.accumulator_bytes.max(self.work.output_bytes)) + self.count_bytes()
    }

    fn indices_per_row(&self) -> u128 {
        if self.work.layout == IndexLayout::PerElement { wide(self.size.columns) } else { 1 }
    }

    fn indices_per_update(&self) -> u128 {
        match self.work.layout {
            IndexLayout::Shared => 1,
            IndexLayout::PerRow => wide(self.size.groups),
            IndexLayout::PerElement => wide(self.size.groups) * wide(self.size.columns),
        }
    }
}

fn wide(number: usize) -> u128 {
    number as u128
}

pub(super) fn narrow(number: u128) -> u64 {
    number.try_into().unwrap_or(u64::MAX)
}

fn words(bytes: u128) -> u128 {
    bytes.div_ceil(wide(WORD_BYTES))
}
