//! The memory behind tensors.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut, cast_vec};

use super::memory::Charge;
use super::pool::Pool;
use super::{DType, with_word};
use crate::error::{Result, fault};
use crate::limits;
use crate::machine::{self, CACHE_LINE};

/// A `Vec` of the element's own alignment, so that it can pass to and from a user's `Vec` without a copy.
pub(super) enum Words {
    One(Vec<u8>),
    Two(Vec<u16>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
}

macro_rules! with_vec {
    ($words:expr, $vec:ident => $body:expr) => {
        match $words {
            Words::One($vec) => $body,
            Words::Two($vec) => $body,
            Words::Four($vec) => $body,
            Words::Eight($vec) => $body,
        }
    };
}

impl Words {
    fn new<W: Pod>(words: Vec<W>) -> Words {
        match size_of::<W>() {
            1 => Words::One(cast_vec(words)),
            2 => Words::Two(cast_vec(words)),
            4 => Words::Four(cast_vec(words)),
            _ => Words::Eight(cast_vec(words)),
        }
    }

    /// The most bytes that can start on a cache line.
    pub fn room(&self) -> usize {
        self.bytes().len().saturating_sub(CACHE_LINE)
    }

    pub fn bytes(&self) -> &[u8] {
        with_vec!(self, words => cast_slice(words))
    }

    pub fn width(&self) -> usize {
        with_vec!(self, words => size_of_val(&words[..1]))
    }
}

/// Owned elements of one size.
pub(crate) struct Buffer {
    words: Words,
    bytes: Range<usize>,
    /// Whether its memory goes back to the pool.
    is_pooled: bool,
    _charge: Option<Charge>,
}

impl Buffer {
    /// Zeros that start on a cache line.
    pub fn zeroed(dtype: DType, len: usize) -> Result<Buffer> {
        limits::check_memory(len as u128 * dtype.size() as u128, machine::memory())?;
        let bytes = len * dtype.size();
        let padded = len + CACHE_LINE / dtype.size();
        let words = with_word!(dtype, W => bytemuck::try_zeroed_vec::<W>(padded).map(Words::new));
        let words = words.map_err(|()| fault!(Limit, "the system refuses {bytes} bytes of memory"))?;
        let mut buffer = Buffer::aligned(words, bytes);
        machine::advise_huge_pages(buffer.as_mut_slice());
        Ok(buffer)
    }

    pub fn from_vec<W: Pod>(words: Vec<W>, elements: Range<usize>) -> Buffer {
        let bytes = elements.start * size_of::<W>()..elements.end * size_of::<W>();
        Buffer { words: Words::new(words), bytes, is_pooled: false, _charge: None }
    }

    /// The whole allocation, and where the elements lie in it.
    pub fn into_vec<W: Pod>(mut self) -> (Vec<W>, Range<usize>) {
        if std::mem::take(&mut self.is_pooled) {
            Pool::note_returned(self.bytes.len(), None);
        }
        let elements = self.bytes.start / size_of::<W>()..self.bytes.end / size_of::<W>();
        (with_vec!(self.take_words(), words => cast_vec(words)), elements)
    }

    pub fn as_slice<T: Pod>(&self) -> &[T] {
        cast_slice(&self.words.bytes()[self.bytes.clone()])
    }

    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        let all: &mut [u8] = with_vec!(&mut self.words, words => cast_slice_mut(words));
        cast_slice_mut(&mut all[self.bytes.clone()])
    }

    /// The buffer as a run lends it.
    pub(super) fn lent(mut self, charge: Option<Charge>, is_pooled: bool) -> Buffer {
        if is_pooled {
            Pool::note_lent(self.bytes.len());
        }
        self.is_pooled = is_pooled;
        self._charge = charge;
        self
    }

    pub(super) fn aligned(words: Words, bytes: usize) -> Buffer {
        let start = words.bytes().as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Buffer { words, bytes: start..start + bytes, is_pooled: false, _charge: None }
    }

    fn take_words(&mut self) -> Words {
        std::mem::replace(&mut self.words, Words::One(Vec::new()))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.is_pooled {
            Pool::note_returned(self.bytes.len(), Some(self.take_words()));
        }
    }
}
