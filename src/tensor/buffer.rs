//! The memory behind tensors, and the pool through which a program reuses it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytemuck::{Pod, cast_slice, cast_slice_mut, cast_vec};

use super::{DType, with_word};
use crate::error::{Result, fault};
use crate::limits;
use crate::machine::{self, CACHE_LINE};

/// A `Vec` of the element's own alignment, so that it can pass to and from a user's `Vec` without a copy.
enum Words {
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

    fn bytes(&self) -> &[u8] {
        with_vec!(self, words => cast_slice(words))
    }

    fn width(&self) -> usize {
        with_vec!(self, words => size_of_val(&words[..1]))
    }
}

/// Owned elements of one size.
pub(crate) struct Buffer {
    words: Words,
    bytes: Range<usize>,
    home: Weak<Pool>,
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
        Buffer { words: Words::new(words), bytes, home: Weak::new() }
    }

    /// The whole allocation, and where the elements lie in it.
    pub fn into_vec<W: Pod>(mut self) -> (Vec<W>, Range<usize>) {
        self.home = Weak::new();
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

    fn aligned(words: Words, bytes: usize) -> Buffer {
        let start = words.bytes().as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Buffer { words, bytes: start..start + bytes, home: Weak::new() }
    }

    fn take_words(&mut self) -> Words {
        std::mem::replace(&mut self.words, Words::One(Vec::new()))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.home.upgrade() {
            pool.keep(self.take_words());
        }
    }
}

/// Free buffers. Reusing one spares the page faults of a fresh one, which can cost more than a kernel.
pub(crate) struct Pool {
    free: Mutex<VecDeque<Words>>,
    most_bytes: usize,
}

impl Pool {
    const MOST_BUFFERS: usize = 32;
    /// The allocator recycles anything smaller just as well.
    const LEAST_BYTES: usize = 32 << 10;

    pub fn new(most_bytes: usize) -> Arc<Pool> {
        Arc::new(Pool { free: Mutex::default(), most_bytes })
    }

    /// A buffer with arbitrary contents, which comes back when it is dropped.
    pub fn take(self: &Arc<Self>, dtype: DType, len: usize) -> Result<Buffer> {
        let bytes = len.saturating_mul(dtype.size());
        if bytes < Self::LEAST_BYTES {
            return Buffer::zeroed(dtype, len);
        }
        let suits = |words: &Words| {
            let room = words.bytes().len() - CACHE_LINE;
            words.width() == dtype.size() && bytes <= room && room - bytes <= bytes / 4
        };
        // The latest is the likeliest to be in cache.
        let reused = {
            let mut free = self.free();
            free.iter().rposition(suits).and_then(|position| free.remove(position))
        };
        let mut buffer = match reused {
            Some(words) => Buffer::aligned(words, bytes),
            None => Buffer::zeroed(dtype, len).or_else(|_| {
                self.free().clear();
                Buffer::zeroed(dtype, len)
            })?,
        };
        buffer.home = Arc::downgrade(self);
        Ok(buffer)
    }

    fn keep(&self, words: Words) {
        let mut free = self.free();
        free.push_back(words);
        while free.len() > Self::MOST_BUFFERS
            || free.iter().map(|words| words.bytes().len()).sum::<usize>() > self.most_bytes
        {
            free.pop_front();
        }
    }

    fn free(&self) -> MutexGuard<'_, VecDeque<Words>> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
