//! Where a run's buffers come from: a budget that each is charged to, and a pool that the process shares.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::DType;
use super::buffer::{Buffer, Words};
use crate::error::Result;
use crate::{limits, machine};

/// The memory of one run or call. Every buffer whose size an input decides comes from here.
pub(crate) struct Memory {
    limit: usize,
    /// `None` where the limit is the machine's, which the system enforces for all runs together.
    used: Option<Arc<AtomicUsize>>,
}

/// Gives its bytes back to a budget when it is dropped.
pub(crate) struct Charge {
    used: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Memory {
    /// A budget of `limit` bytes, which counts what is in use.
    pub fn limited(limit: usize) -> Memory {
        Memory { limit, used: Some(Arc::default()) }
    }

    /// Refuses only what is larger than the machine.
    pub fn unlimited() -> Memory {
        Memory { limit: machine::memory(), used: None }
    }

    /// Reserves memory that something other than a buffer takes.
    pub fn charge(&self, bytes: u128) -> Result<Option<Charge>> {
        self.charge_with_grace(bytes, 0)
    }

    /// The same for what a step needs only while it runs.
    pub fn charge_scratch(&self, bytes: u128) -> Result<Option<Charge>> {
        self.charge_with_grace(bytes, SCRATCH_GRACE)
    }

    fn charge_with_grace(&self, bytes: u128, grace: usize) -> Result<Option<Charge>> {
        let check = |before: usize| {
            let needed = before as u128 + bytes;
            if needed <= self.limit.saturating_add(grace) as u128 {
                return Ok(());
            }
            limits::check_memory(needed, self.limit)
        };
        check(self.used.as_ref().map_or(0, |used| used.load(Ordering::Relaxed)))?;
        let Some(used) = &self.used else { return Ok(None) };
        let charge = Charge { used: used.clone(), bytes: bytes as usize };
        // Another thread may have taken some meanwhile.
        check(used.fetch_add(charge.bytes, Ordering::Relaxed))?;
        Ok(Some(charge))
    }

    /// A buffer with arbitrary contents.
    pub fn take(&self, dtype: DType, len: usize) -> Result<Buffer> {
        let charge = self.charge(len as u128 * dtype.size() as u128)?;
        self.allocate(dtype, len, charge)
    }

    fn allocate(&self, dtype: DType, len: usize, charge: Option<Charge>) -> Result<Buffer> {
        let bytes = len * dtype.size();
        if bytes < Pool::LEAST_BYTES {
            return Ok(Buffer::zeroed(dtype, len)?.lent(charge, false));
        }
        let used = self.used.as_ref().map_or(0, |used| used.load(Ordering::Relaxed));
        let room = self.limit.saturating_sub(used);
        let buffer = match Pool::with(|pool| pool.lend(dtype.size(), bytes, room)).flatten() {
            Some(words) => Buffer::aligned(words, bytes),
            None => Buffer::zeroed(dtype, len).or_else(|_| {
                Pool::with(|pool| pool.shrink_to(0));
                Buffer::zeroed(dtype, len)
            })?,
        };
        Ok(buffer.lent(charge, true))
    }

    /// Room for `len` elements with arbitrary contents. A little comes without an allocation.
    #[inline]
    pub fn scratch<T: Pod>(&self, len: usize) -> Result<Scratch<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let mut buffer = None;
        if bytes > INLINE_BYTES {
            let charge = self.charge_scratch(bytes as u128)?;
            // A buffer starts on a cache line, so bytes will do for any type.
            buffer = Some(self.allocate(DType::U8, bytes, charge)?);
        }
        Ok(Scratch { inline: [0; INLINE_BYTES / 16], buffer, len, element: PhantomData })
    }
}

/// How far scratch may pass the limit, so that a limit which just holds a run's tensors is enough for a plain one.
const SCRATCH_GRACE: usize = 256 << 10;
const INLINE_BYTES: usize = 96;

pub(crate) struct Scratch<T> {
    inline: [u128; INLINE_BYTES / 16],
    buffer: Option<Buffer>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        match &mut self.buffer {
            Some(buffer) => buffer.as_mut_slice(),
            None => &mut bytemuck::cast_slice_mut(&mut self.inline)[..self.len],
        }
    }
}

/// Free buffers. Reusing one spares the page faults of a fresh one, which can cost more than a kernel.
pub(super) struct Pool {
    /// The latest comes last.
    free: VecDeque<Words>,
    free_bytes: usize,
}

static LENT_BYTES: AtomicUsize = AtomicUsize::new(0);
static MOST_LENT_BYTES: AtomicUsize = AtomicUsize::new(0);

impl Pool {
    const MOST_BUFFERS: usize = 64;
    const MOST_BYTES: usize = 4 << 30;
    /// The allocator recycles anything smaller just as well.
    const LEAST_BYTES: usize = 32 << 10;

    /// It never waits for the lock, which in a forked child a thread that is gone may hold.
    fn with<T>(work: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        const TRIES: usize = 64;
        static POOL: Mutex<Pool> = Mutex::new(Pool { free: VecDeque::new(), free_bytes: 0 });
        let mut pool = (0..TRIES).find_map(|_| POOL.try_lock().ok())?;
        Some(work(&mut pool))
    }

    pub fn note_lent(bytes: usize) {
        let lent = LENT_BYTES.fetch_add(bytes, Ordering::Relaxed) + bytes;
        MOST_LENT_BYTES.fetch_max(lent, Ordering::Relaxed);
    }

    /// Takes note that `bytes` are no longer lent, and keeps their memory if it comes back.
    pub fn note_returned(bytes: usize, words: Option<Words>) {
        LENT_BYTES.fetch_sub(bytes, Ordering::Relaxed);
        let Some(words) = words else { return };
        Pool::with(|pool| {
            pool.free_bytes += words.bytes().len();
            pool.free.push_back(words);
            pool.shrink_to(Self::MOST_BYTES.min(machine::memory() / 4));
        });
    }

    /// Where no buffer suits, it frees some: the process then holds at most half as much again as it has ever
    /// needed at once, and the free buffers fit the `room` that the run's limit leaves.
    fn lend(&mut self, width: usize, bytes: usize, room: usize) -> Option<Words> {
        let suits =
            |words: &Words| words.width() == width && (bytes..=bytes + bytes / 4).contains(&words.room());
        // The latest is the likeliest to be in cache.
        if let Some(words) = self.free.iter().rposition(suits).and_then(|position| self.free.remove(position))
        {
            self.free_bytes -= words.bytes().len();
            return Some(words);
        }
        let lent = LENT_BYTES.load(Ordering::Relaxed) + bytes;
        let most = MOST_LENT_BYTES.load(Ordering::Relaxed).max(lent);
        self.shrink_to((most + most / 2 - lent).min(room));
        None
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.free_bytes > bytes || self.free.len() > Self::MOST_BUFFERS {
            let Some(oldest) = self.free.pop_front() else { return };
            self.free_bytes -= oldest.bytes().len();
        }
    }
}
