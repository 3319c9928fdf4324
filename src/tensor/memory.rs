//! Where a run's buffers come from: a budget that each is charged to, and a pool that the process shares.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Pod;

use super::DType;
use super::buffer::Buffer;
use super::pool::Pool;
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
const INLINE_BYTES: usize = 256;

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
