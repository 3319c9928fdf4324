//! Tensors on the device, and their way there and back.
//!
//! Every element of up to 32 bits is one word. An `f16` is held as the `f32` of its value, so it needs
//! nothing of the adapter.

use super::device::{Device, DeviceId};
use crate::error::{Result, fault};
use crate::exec::Held;
use crate::program::Storage;
use crate::tensor::{Buffer, DType, Scalar, Tensor};

/// The key under which a value's memo holds its [`Resident`] copy.
#[derive(PartialEq)]
struct CopyOn(DeviceId);

#[derive(Clone)]
struct Resident {
    buffer: wgpu::Buffer,
    storage: Storage,
}

pub(super) fn words(storage: Storage) -> usize {
    storage.len.saturating_mul(storage.dtype.size().div_ceil(4))
}

/// A number as the device holds it.
pub(super) fn word(value: Scalar) -> u32 {
    match value {
        Scalar::Int(value) => value as u32,
        Scalar::Float(value) => (value as f32).to_bits(),
    }
}

/// A value whose only copy is `buffer`.
pub(super) fn resident<'a>(device: &Device, buffer: wgpu::Buffer, storage: Storage) -> Result<Held<'a>> {
    let value = Held { host: None, strided: None, memo: Default::default() };
    value.memo.get_or(CopyOn(device.id), || Ok(Resident { buffer, storage }))?;
    Ok(value)
}

pub(super) fn upload(device: &Device, value: &Held) -> Result<wgpu::Buffer> {
    Ok(copy_on(device, value)?.buffer)
}

pub(super) fn download(device: &Device, value: &Held) -> Result<Tensor<'static>> {
    let Resident { buffer, storage } = copy_on(device, value)?;
    let Storage { dtype, len } = storage;
    let words = device.read(&buffer, words(storage))?;
    match dtype {
        DType::F16 => {
            let numbers = words.into_iter().map(|word| Scalar::Float(f32::from_bits(word).into()));
            Tensor::from_scalars(dtype, &[len], numbers)
        }
        DType::Bool => {
            let flags = words.into_iter().map(|word| Scalar::Int(word.into()));
            Tensor::from_scalars(dtype, &[len], flags)
        }
        DType::I64 => Tensor::new(&[len], bytemuck::pod_collect_to_vec::<u32, i64>(&words)),
        _ => Ok(Tensor::from_buffer(dtype, &[len], Buffer::from_vec(words, 0..len))),
    }
}

fn copy_on(device: &Device, value: &Held) -> Result<Resident> {
    value.memo.get_or(CopyOn(device.id), || {
        let Some(tensor) = &value.host else {
            return Err(fault!(Unsupported, "{} was lost during the run", device.name).with_help("run again"));
        };
        let storage = Storage { dtype: tensor.dtype(), len: tensor.len() };
        let buffer = device.zeroed(words(storage))?;
        if storage.dtype.size() >= 4 {
            device.write(&buffer, tensor.bytes());
        } else {
            let widened: Vec<u32> = tensor.scalars().map(word).collect();
            device.write(&buffer, bytemuck::cast_slice(&widened));
        }
        Ok(Resident { buffer, storage })
    })
}
