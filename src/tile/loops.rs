//! The cycles of a tile's inner loops, as PopLibs estimates them for its own.
//!
//! A tile's workers take turns, so one cycle of a worker lasts as many cycles of the tile as there are workers.
//! Every function here gives cycles of the tile, for as long as its busiest worker runs.

/// A tile stores whole words of this size. To write part of one, it must read the word and mask it.
pub(super) const WORD_BYTES: usize = 4;
/// What a tile loads, computes or stores in one instruction, and so the grain of its columns.
pub(super) const VECTOR_BYTES: usize = 8;

/// What it costs to write one element that shares its word with another tile or worker.
const SLOW_WRITE: f64 = 20.0;
/// A merge works on `f32`, whatever the dtype.
pub(super) const MERGED_BYTES: f64 = 4.0;
const MERGED_LANES: f64 = 2.0;

/// A tile's part of a row.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub elements: f64,
    pub element_bytes: usize,
    pub is_written_slowly: bool,
}

/// The indices that the busiest worker looks at, in one call for each group.
#[derive(Clone, Copy)]
pub(super) struct Scan {
    pub calls: f64,
    pub indices: f64,
    /// Those that name a slot of its own.
    pub hits: f64,
}

/// The cycles of a worker in a loop over indices.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    call: f64,
    hit: f64,
    pub miss: f64,
}

impl Row {
    fn words(self) -> f64 {
        (self.elements * self.element_bytes as f64 / WORD_BYTES as f64).ceil()
    }

    fn slow_writes(self) -> f64 {
        if self.is_written_slowly { SLOW_WRITE * self.elements } else { 0.0 }
    }
}

impl Loop {
    /// Copies a row for each hit: out of the table in a gather, and into it in an overwrite.
    pub fn copying(row: Row) -> Loop {
        let moving = match row.element_bytes {
            1 => 3.0 * row.words(),
            2 => 2.0 * row.words(),
            _ => 2.0 * (row.words() / 2.0).ceil(),
        };
        Loop { call: 30.0, hit: 19.0 + moving + row.slow_writes(), miss: 8.0 }
    }

    /// Folds a row into its slot for each hit.
    pub fn folding(row: Row, is_sum: bool) -> Loop {
        const MISS: f64 = 5.0;
        let is_narrow = row.element_bytes < WORD_BYTES;
        let call = if is_narrow { 37.0 } else { 38.0 };
        let first_word = if is_narrow { 13.0 } else { 11.0 };
        if row.is_written_slowly {
            return Loop { call, hit: first_word + row.slow_writes(), miss: MISS };
        }
        // Sums of the shortest rows have loops of their own.
        let unrolled = match (row.element_bytes, row.elements) {
            (4, 2.0) => Some(8.0),
            (4, 4.0) => Some(16.0),
            (2, 4.0) => Some(9.0),
            _ => None,
        };
        match unrolled.filter(|_| is_sum) {
            Some(hit) => Loop { call: call - 1.0, hit, miss: MISS },
            None => Loop { call, hit: first_word + 3.0 * (row.words() - 1.0).max(0.0), miss: MISS },
        }
    }

    pub fn cycles(self, scan: Scan, workers: f64) -> f64 {
        let misses = scan.indices - scan.hits;
        workers * (scan.calls * self.call + scan.hits * self.hit + misses * self.miss)
    }
}

/// Sets the elements of a partial result to the identity.
pub(super) fn clearing(elements: f64, workers: f64) -> f64 {
    workers * (23.0 + vectors_of_a_worker(elements, workers))
}

/// Makes each of `outputs` elements from as many partial results as there are `parts`.
pub(super) fn reducing(outputs: f64, parts: f64, is_sum: bool, workers: f64) -> f64 {
    let vectors = vectors_of_a_worker(outputs, workers);
    // Partial results of an odd length are not aligned, and are read an element at a time.
    let rounds = if outputs % MERGED_LANES == 0.0 { vectors } else { (vectors * MERGED_LANES).min(outputs) };
    let overhead = if is_sum { 10.0 } else { 9.0 };
    workers * (16.0 + rounds * (parts + overhead))
}

/// Combines the merged elements with their initial values.
pub(super) fn finishing(elements: f64, element_bytes: usize, is_sum: bool, workers: f64) -> f64 {
    /// From this many vectors on, a worker's loop is pipelined.
    const LONG_LOOP: f64 = 16.0;
    if !is_sum {
        return (elements * element_bytes as f64 / VECTOR_BYTES as f64).ceil();
    }
    let vectors = (elements / MERGED_LANES / workers).floor();
    let per_vector = if vectors >= LONG_LOOP { 1.0 } else { 2.0 };
    63.0 + workers * (23.0 + per_vector * vectors)
}

fn vectors_of_a_worker(elements: f64, workers: f64) -> f64 {
    ((elements / MERGED_LANES).ceil() / workers).ceil()
}
