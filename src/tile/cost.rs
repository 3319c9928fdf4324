//! The memory and the cycles of one IPU tile, after PopLibs' estimators. `docs/planning.md` states the model.
//!
//! An IPU's exchange is fixed when a program is compiled, so no tile can fetch a row by an index. Instead a tile
//! holds a block of the table, looks at a run of the indices, and acts on those that name its own slots.
//!
//! Take 1,000 indices into 300 slots, with the slots cut into 3 parts and the indices into 2. Each of the 6 tiles
//! holds 100 slots and looks at 500 indices. In a scatter, the 2 tiles that hold the same slots then merge their
//! partial results. In a gather, the 3 tiles that saw the same indices exchange their candidates, and each picks
//! 167 of the 500 rows.
//!
//! The model counts in `f64`, which is exact far beyond what fits an IPU, and cannot overflow.

use std::ops::Range;

use super::loops::{self, Loop, MERGED_BYTES, Row, Scan, VECTOR_BYTES, WORD_BYTES};
use super::{Cycles, Ipu, Tile, Work};
use crate::program::{Extent, IndexLayout, Reduction};

const INDEX_BYTES: f64 = 4.0;
const COUNT_BYTES: f64 = 4.0;
/// A tensor is not spread thinner than this.
const LEAST_SHARE: f64 = 128.0;

/// Into how many parts a plan cuts the two dimensions whose tiles must work together.
#[derive(Clone, Copy)]
pub(super) struct Sharing {
    pub slots: usize,
    pub updates: usize,
}

pub(super) struct TileModel<'a> {
    ipu: &'a Ipu,
    work: &'a Work,
    /// With its columns padded to a whole grain, where they end the row.
    size: Extent<f64>,
    slot_parts: f64,
    update_parts: f64,
    /// Whether a cut of the columns runs through one of its words.
    cuts_a_word: bool,
}

/// The most that one tile holds of a tensor that is spread evenly.
pub(super) fn share(ipu: &Ipu, bytes: u128) -> f64 {
    (bytes as f64 / ipu.tiles as f64).ceil().max(LEAST_SHARE.min(bytes as f64))
}

/// The columns that the planner keeps together.
pub(super) fn grain(work: &Work) -> usize {
    work.grain(VECTOR_BYTES).min(work.extent.columns).max(1)
}

impl<'a> TileModel<'a> {
    pub fn new(ipu: &'a Ipu, work: &'a Work, tile: &Tile, sharing: Sharing) -> TileModel<'a> {
        let extent = work.extent;
        let Range { start, end } = tile.columns;
        let is_padded = end == extent.columns && start.is_multiple_of(grain(work));
        let columns = if is_padded { (end - start).next_multiple_of(grain(work)) } else { end - start };
        let is_inside_a_word = |column: usize| {
            column < extent.columns && !column.wrapping_mul(work.element_bytes).is_multiple_of(WORD_BYTES)
        };
        let parts = |own: &Range<usize>, all: usize, parts: usize| if own.len() < all { parts } else { 1 };
        TileModel {
            ipu,
            work,
            size: Extent {
                groups: tile.groups.len() as f64,
                slots: tile.slots.len() as f64,
                columns: columns as f64,
                updates: tile.updates.len() as f64,
            },
            slot_parts: parts(&tile.slots, extent.slots, sharing.slots) as f64,
            update_parts: parts(&tile.updates, extent.updates, sharing.updates) as f64,
            cuts_a_word: is_inside_a_word(start) || is_inside_a_word(end),
        }
    }

    /// Its share of the step's tensors, and its temporaries.
    pub fn bytes(&self, passes: usize) -> f64 {
        // The plan places the rows: each lies on one of the tiles that see its index.
        let own_rows = self.row_bytes((self.updates_of_a_pass(passes) / self.slot_parts).ceil());
        let output = share(self.ipu, self.work.bytes_of_output(self.work.extent));
        let inputs = share(self.ipu, self.work.input_bytes);
        let resident =
            if self.work.gathers() { inputs + output.max(own_rows) } else { output + inputs.max(own_rows) };
        resident + self.temporary_bytes(passes)
    }

    pub fn temporary_bytes(&self, passes: usize) -> f64 {
        let updates = self.updates_of_a_pass(passes);
        let indices = self.size.groups * self.indices(updates) * INDEX_BYTES;
        let shared_rows = self.shared_row_bytes(updates);
        if !self.work.gathers() {
            let partial = if self.update_parts > 1.0 { self.block_bytes() } else { 0.0 };
            return self.moved_bytes() + (indices + shared_rows + partial).max(2.0 * partial);
        }
        let first_stage = self.moved_bytes() + indices + shared_rows;
        let kept_block = if passes > 1 { self.moved_bytes() } else { 0.0 };
        let second_stage =
            kept_block + indices / self.slot_parts + shared_rows + self.candidate_bytes(updates);
        first_stage.max(second_stage).ceil()
    }

    /// The fewest passes with which it fits the tile, and its temporaries fit `allowed`.
    pub fn passes_within(&self, allowed: f64) -> Option<usize> {
        let fits = |passes: usize| {
            self.temporary_bytes(passes) <= allowed && self.bytes(passes) <= self.ipu.tile_bytes as f64
        };
        if fits(1) {
            return Some(1);
        }
        let mut too_few = 1;
        let mut enough = Some(self.most_passes()).filter(|&most| fits(most))?;
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            if fits(middle) { enough = middle } else { too_few = middle }
        }
        Some(enough)
    }

    /// Each then takes one update.
    pub fn most_passes(&self) -> usize {
        (self.size.updates as usize).max(1)
    }

    /// With the indices spread evenly over the slots.
    pub fn cycles(&self, passes: usize) -> Cycles {
        self.cycles_of(self.even_scan(self.updates_of_a_pass(passes)), passes)
    }

    /// For a scatter in which this many indices fall to the busiest worker.
    pub fn cycles_with(&self, passes: usize, hits: usize) -> Cycles {
        let even = self.even_scan(self.updates_of_a_pass(passes));
        self.cycles_of(Scan { hits: hits as f64 / passes as f64, ..even }, passes)
    }

    /// What it costs to look at its indices, even if none is a hit. That only grows with its updates.
    pub fn least_cycles(&self) -> u64 {
        let scan = self.even_scan(self.size.updates);
        (self.workers() * scan.indices * self.first_loop().miss) as u64
    }

    fn cycles_of(&self, scan: Scan, passes: usize) -> Cycles {
        let updates = self.updates_of_a_pass(passes);
        let passes = passes as f64;
        let compute = self.first_loop().cycles(scan, self.workers());
        let (exchange, merge) = if self.work.gathers() {
            (self.exchanging(self.moved_bytes()), self.second_stage(updates))
        } else {
            let shared_rows = self.shared_row_bytes(updates);
            let there_and_back = 2.0 * self.exchanging(self.moved_bytes());
            (passes * (there_and_back + self.exchanging(shared_rows)), self.merge())
        };
        Cycles {
            exchange: exchange as u64,
            compute: (passes * compute) as u64,
            merge: (passes * merge) as u64,
        }
    }

    fn first_loop(&self) -> Loop {
        let row = self.row();
        match self.work.reduction {
            // The workers share the row of a lone index.
            None | Some(Reduction::None) if self.work.extent.updates == 1 => {
                Loop::copying(Row { elements: (row.elements / self.workers()).ceil(), ..row })
            }
            None | Some(Reduction::None) => Loop::copying(row),
            Some(_) => {
                let fills_words = (grain(self.work) * row.element_bytes).is_multiple_of(WORD_BYTES);
                let is_narrow = !fills_words || (self.is_per_element() && row.element_bytes < WORD_BYTES);
                Loop::folding(
                    Row { is_written_slowly: row.is_written_slowly || is_narrow, ..row },
                    self.is_sum(),
                )
            }
        }
    }

    /// In a gather the workers share the indices out. In a scatter they share the slots, and each looks at every index.
    fn even_scan(&self, updates: f64) -> Scan {
        let (indices, slots) = match self.work.gathers() {
            true => ((self.indices(updates) / self.workers()).ceil(), self.size.slots),
            false => (self.indices(updates), (self.size.slots / self.workers()).ceil()),
        };
        let hits = (indices * slots / self.work.extent.slots.max(1) as f64).ceil();
        let groups = self.size.groups;
        Scan { calls: groups, indices: groups * indices, hits: groups * hits }
    }

    /// The tiles that saw the same indices exchange their candidates, and each picks among them for its own rows.
    fn second_stage(&self, updates: f64) -> f64 {
        if self.slot_parts == 1.0 {
            return 0.0;
        }
        // PopLibs estimates this pick as if a grain were one element.
        let row = self.row();
        let picking = Loop::copying(Row { elements: (row.elements / grain(self.work) as f64).ceil(), ..row });
        let scan = self.even_scan((updates / self.slot_parts).ceil());
        self.exchanging(self.candidate_bytes(updates)) + picking.cycles(scan, self.workers())
    }

    /// The tiles that hold the same block exchange their partial results, and each reduces its share of them.
    fn merge(&self) -> f64 {
        if self.update_parts == 1.0 {
            return 0.0;
        }
        let Extent { groups, slots, columns, .. } = self.size;
        let elements = groups * slots * (columns + self.counts_of_a_row());
        let outputs = (elements / self.update_parts).ceil();
        let workers = self.workers();
        loops::clearing(elements, workers)
            + self.exchanging(outputs * self.update_parts * MERGED_BYTES)
            + loops::reducing(outputs, self.update_parts, self.is_sum(), workers)
            + loops::finishing(outputs, self.work.element_bytes, self.is_sum(), workers)
    }

    /// What it must fetch of its block of the table, which lies spread evenly over all tiles.
    fn moved_bytes(&self) -> f64 {
        let block = self.block_bytes();
        if self.work.gathers() && self.update_parts > 1.0 {
            return block;
        }
        let Extent { groups, slots, columns, .. } = self.work.extent;
        let grain = grain(self.work);
        let grains = groups as f64 * slots as f64 * columns.div_ceil(grain) as f64;
        let own_grains = (grains / self.ipu.tiles as f64).ceil();
        (block - own_grains * (grain * self.work.output_bytes) as f64).max(0.0)
    }

    fn block_bytes(&self) -> f64 {
        let row = self.size.columns * self.work.output_bytes as f64 + self.counts_of_a_row() * COUNT_BYTES;
        self.size.groups * self.size.slots * row
    }

    /// What it receives for the second stage of a gather.
    fn candidate_bytes(&self, updates: f64) -> f64 {
        match self.slot_parts {
            1.0 => 0.0,
            parts => parts * self.row_bytes((updates / parts).ceil()),
        }
    }

    /// What split slots add: candidates in a gather, and in a scatter the updates that all their parts must see.
    fn shared_row_bytes(&self, updates: f64) -> f64 {
        if self.slot_parts > 1.0 { self.row_bytes(updates) } else { 0.0 }
    }

    fn row_bytes(&self, updates: f64) -> f64 {
        self.size.groups * updates * self.size.columns * self.work.element_bytes as f64
    }

    /// What one index moves.
    fn row(&self) -> Row {
        Row {
            elements: if self.is_per_element() { 1.0 } else { self.size.columns },
            element_bytes: self.work.element_bytes,
            is_written_slowly: self.cuts_a_word,
        }
    }

    /// Of one group.
    fn indices(&self, updates: f64) -> f64 {
        if self.is_per_element() { updates * self.size.columns } else { updates }
    }

    fn counts_of_a_row(&self) -> f64 {
        if self.work.counts { self.indices(1.0) } else { 0.0 }
    }

    fn updates_of_a_pass(&self, passes: usize) -> f64 {
        (self.size.updates / passes as f64).ceil()
    }

    fn exchanging(&self, bytes: f64) -> f64 {
        (bytes / self.ipu.exchange_bytes_per_cycle as f64).ceil()
    }

    fn is_per_element(&self) -> bool {
        self.work.layout == IndexLayout::PerElement
    }

    fn is_sum(&self) -> bool {
        matches!(
            self.work.reduction,
            Some(Reduction::Sum | Reduction::Sub | Reduction::Mean | Reduction::AddMean)
        )
    }

    fn workers(&self) -> f64 {
        self.ipu.workers as f64
    }
}
