//! An output of a step, written one scalar at a time.

use crate::error::Result;
use crate::tensor::{Buffer, DType, Memory, Number, Scalar, Tensor, with_number};

pub(super) struct Output {
    dtype: DType,
    len: usize,
    buffer: Buffer,
}

impl Output {
    pub fn zeros(memory: &Memory, dtype: DType, len: usize) -> Result<Output> {
        let mut buffer = memory.take(dtype, len)?;
        buffer.as_mut_slice::<u8>().fill(0);
        Ok(Output { dtype, len, buffer })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn set(&mut self, position: usize, value: Scalar) {
        let value = if self.dtype == DType::Bool { value.cast(DType::Bool) } else { value };
        with_number!(self.dtype, T => self.buffer.as_mut_slice::<T>()[position] = T::from_scalar(value));
    }

    /// Sets every element, from its position.
    pub fn fill(&mut self, element: impl Fn(usize) -> Result<Scalar>) -> Result<()> {
        for position in 0..self.len {
            self.set(position, element(position)?);
        }
        Ok(())
    }

    pub fn finish(self) -> Tensor<'static> {
        Tensor::from_buffer(self.dtype, &[self.len], self.buffer)
    }
}
