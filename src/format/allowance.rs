//! The memory that reading files may take.

use crate::error::Result;
use crate::tensor::DType;
use crate::{limits, machine};

/// Counts what is held of the files and their tensors, and refuses what would pass the limit.
pub(crate) struct Allowance {
    limit: usize,
    taken: u128,
}

impl Allowance {
    pub fn new(limit: usize) -> Allowance {
        Allowance { limit, taken: 0 }
    }

    pub fn of_the_machine() -> Allowance {
        Allowance::new(machine::memory())
    }

    pub fn left(&self) -> usize {
        self.limit - self.taken as usize
    }

    pub fn take(&mut self, bytes: u128) -> Result<()> {
        limits::check_memory(self.taken + bytes, self.limit)?;
        self.taken += bytes;
        Ok(())
    }

    pub fn take_tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        let len = limits::element_count(shape)?;
        self.take(len as u128 * dtype.size() as u128)
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.taken = self.taken.saturating_sub(bytes as u128);
    }
}
