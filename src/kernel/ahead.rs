//! Fetches the next batch a little at a time, while this one is computed. Asked for all at once, the processor would
//! wait for most of the lines, and compute nothing meanwhile.

use crate::machine::{CACHE_LINE, Span};

/// The most bytes that are asked for together.
const PIECE: usize = 4 * CACHE_LINE;

#[derive(Default)]
pub(crate) struct Ahead {
    /// Each is the start of a piece, which may lie beyond its tensor, and a length.
    pieces: Vec<(Span<'static, u8>, usize)>,
    fetched: usize,
}

impl Ahead {
    pub fn clear(&mut self) {
        self.pieces.clear();
        self.fetched = 0;
    }

    #[inline(always)]
    pub fn add(&mut self, data: Span<u8>, start: usize, len: usize) {
        for first in (0..len).step_by(PIECE) {
            self.pieces.push((data.address_of(start.wrapping_add(first)), PIECE.min(len - first)));
        }
    }

    /// What is due by this one of `all` turns.
    #[inline(always)]
    pub fn fetch(&mut self, turn: usize, all: usize) {
        // Without a division, which would take longer than the fetching.
        while self.fetched * all < self.pieces.len() * (turn + 1) {
            let (piece, len) = self.pieces[self.fetched];
            (0..PIECE).step_by(CACHE_LINE).for_each(|at| piece.prefetch(at.min(len - 1)));
            self.fetched += 1;
        }
    }
}
