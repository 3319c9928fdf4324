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
        let Extent { groups, slots, columns, updates } = self.size;
        let rate = wide(ipu.exchange_bytes_per_cycle);
        let row_words = wide((columns * self.work.element_bytes).div_ceil(WORD_BYTES));
        let moves = if self.work.layout == IndexLayout::PerElement { wide(columns) } else { row_words };
        let rows = (wide(groups) * wide(updates) * wide(slots)).div_ceil(wide(self.work.extent.slots.max(1)));
        let block_words = self.owned_bytes().div_ceil(wide(WORD_BYTES));
        let instructions = wide(updates) * self.indices_per_update() * CYCLES_PER_INDEX
            + rows * moves * CYCLES_PER_WORD
            + block_words;
        let one_merge = self.partial_bytes().div_ceil(rate) + block_words * CYCLES_PER_WORD;
        let narrow = |cycles: u128| u64::try_from(cycles).unwrap_or(u64::MAX);
        Cycles {
            exchange: narrow(
                (wide(updates) * self.bytes_per_update()).div_ceil(rate) + wide(passes) * SYNC_CYCLES,
            ),
            compute: narrow(instructions.next_multiple_of(wide(ipu.workers))),
            merge: narrow(if self.merges() { wide(self.runs - 1) * one_merge + SYNC_CYCLES } else { 0 }),
        }
    }

    fn merges(&self) -> bool {
        self.runs > 1 && !self.work.gathers
    }

    fn block(&self) -> u128 {
        let rows = if self.work.gathers { self.size.updates } else { self.size.slots };
        wide(self.size.groups) * wide(rows) * wide(self.size.columns)
    }

    fn count_bytes(&self) -> u128 {
        let per_slot = if self.work.layout == IndexLayout::PerElement { self.size.columns } else { 1 };
        u128::from(self.work.counts)
            * wide(self.size.groups)
            * wide(self.size.slots)
            * wide(per_slot)
            * COUNT_BYTES
    }

    fn partial_bytes(&self) -> u128 {
        self.block() * wide(self.work.accumulator_bytes.max(self.work.output_bytes)) + self.count_bytes()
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
