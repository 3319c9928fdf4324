//! Tensors from the bytes of a file.

use super::{Buffer, DType, Tensor};
use crate::error::{Result, ensure, list};
use crate::limits;

impl Tensor<'static> {
    /// `read` fills in the elements. `available` is how many bytes there are for them, which is checked
    /// before anything is allocated.
    pub(crate) fn from_raw(
        dtype: DType,
        shape: &[usize],
        available: u64,
        little_endian: bool,
        read: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let len = limits::element_count(shape)?;
        let needed = len as u128 * dtype.size() as u128;
        limits::check_memory(needed, crate::machine::memory())?;
        ensure!(
            needed == available.into(),
            Parse,
            "{dtype}{} needs {needed} bytes, but there are {available}",
            list(shape)
        );
        let mut buffer = Buffer::zeroed(dtype, len)?;
        let bytes = buffer.as_mut_slice::<u8>();
        read(bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        } else if little_endian != cfg!(target_endian = "little") {
            bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        Ok(Tensor::from_buffer(dtype, shape, buffer))
    }

    #[cfg(any(feature = "onnx", feature = "safetensors"))]
    pub(crate) fn from_little_endian(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        Tensor::from_raw(dtype, shape, bytes.len() as u64, true, |elements| {
            elements.copy_from_slice(bytes);
            Ok(())
        })
    }
}

impl Tensor<'_> {
    pub(crate) fn little_endian_bytes(&self) -> std::borrow::Cow<'_, [u8]> {
        match cfg!(target_endian = "little") {
            true => self.bytes().into(),
            false => self
                .bytes()
                .chunks(self.dtype().size())
                .flat_map(|element| element.iter().rev().copied())
                .collect(),
        }
    }
}
