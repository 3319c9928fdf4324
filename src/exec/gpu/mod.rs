//! The GPU back end. It has no float atomics and no races: one invocation owns each output element.
//!
//! On the device every element of up to 32 bits is one word. An `f16` is held as the `f32` of its value, so
//! it needs nothing of the adapter.

mod device;
mod scatter;
mod shader;
mod source;
mod steps;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use self::device::Device;
use super::{Registers, Value};
use crate::error::{Result, fault};
use crate::program::{Binary, Instruction, Reg, Source, Step, StepKind, Storage};
use crate::tensor::{DType, Scalar, Tensor};

pub(super) struct Gpu {
    device: Device,
}

/// The key under which a value's memo holds its [`Resident`] copy.
#[derive(PartialEq)]
struct OnDevice;

#[derive(Clone)]
struct Resident {
    buffer: wgpu::Buffer,
    storage: Storage,
}

impl Gpu {
    /// Opening a device is slow, so all programs share one.
    pub fn shared() -> Result<&'static Gpu> {
        static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
        GPU.get_or_init(|| Device::open().map(|device| Gpu { device })).as_ref().map_err(Clone::clone)
    }

    pub fn name(&self) -> &str {
        &self.device.name
    }

    pub fn supports(&self, step: &Step) -> bool {
        /// The most buffers that a shader binds beside those of its source.
        const OTHER_BINDINGS: usize = 6;
        /// Drivers take very long over longer shaders.
        const MOST_INSTRUCTIONS: usize = 1000;
        let has =
            |dtype: DType| matches!(dtype, DType::F32 | DType::F16 | DType::I32 | DType::U32 | DType::Bool);
        let computes = |source: &Source| {
            let instructions = &source.expr.instructions;
            let buffers: std::collections::HashSet<Reg> = source.registers().collect();
            instructions.iter().all(|&(instruction, dtype)| {
                has(dtype)
                    && (dtype.is_float() || !matches!(instruction, Instruction::Binary(Binary::Pow, ..)))
            }) && instructions.len() <= MOST_INSTRUCTIONS
                && buffers.len() + OTHER_BINDINGS <= self.device.most_bindings
        };
        match &step.kind {
            StepKind::Map(source) => computes(source),
            StepKind::Scatter(scatter) => computes(&scatter.updates),
            StepKind::Slots(_) | StepKind::Gather(_) | StepKind::Assemble(_) | StepKind::Range { .. } => {
                has(step.outputs[0].1.dtype)
            }
            _ => false,
        }
    }

    pub fn run<'a>(
        &self,
        step: &Step,
        registers: &Registers,
        transfers: &mut Duration,
    ) -> Result<Vec<Value<'a>>> {
        let buffers = self.device.guarded(|| {
            let start = Instant::now();
            let upload = |input: Reg| Ok((input, self.upload(registers.value(input))?.buffer));
            let inputs = step.kind.inputs().into_iter().map(upload).collect::<Result<_>>()?;
            self.device.finish()?;
            *transfers += start.elapsed();
            let outputs = step
                .outputs
                .iter()
                .map(|(_, storage)| self.device.zeroed(words(*storage)))
                .collect::<Result<Vec<_>>>()?;
            steps::Context { gpu: self, registers, inputs }.run(step, &outputs)?;
            self.device.finish().map(|()| outputs)
        })?;
        let resident = |(buffer, &(_, storage)): (wgpu::Buffer, &(Reg, Storage))| {
            let value = Value { host: None, memo: Default::default() };
            value.memo.get_or(OnDevice, || Ok(Resident { buffer, storage })).map(|_| value)
        };
        buffers.into_iter().zip(&step.outputs).map(resident).collect()
    }

    pub fn download(&self, value: &Value, transfers: &mut Duration) -> Result<Tensor<'static>> {
        let start = Instant::now();
        let Resident { buffer, storage } = value
            .memo
            .get_or(OnDevice, || Err(fault!(Graph, "a value is on neither the host nor the GPU")))?;
        let words = self.device.guarded(|| self.device.read(&buffer, words(storage)))?;
        let Storage { dtype, len } = storage;
        let tensor = match dtype {
            DType::F16 => Tensor::from_scalars(
                dtype,
                &[len],
                words.into_iter().map(|word| Scalar::Float(f32::from_bits(word).into())),
            ),
            DType::Bool => {
                Tensor::from_scalars(dtype, &[len], words.into_iter().map(|word| Scalar::Int(word.into())))
            }
            DType::I64 => Tensor::new(&[len], bytemuck::pod_collect_to_vec::<u32, i64>(&words)),
            _ => Ok(Tensor::from_buffer(dtype, &[len], crate::tensor::Buffer::from_vec(words, 0..len))),
        };
        *transfers += start.elapsed();
        tensor
    }

    fn upload(&self, value: &Value) -> Result<Resident> {
        value.memo.get_or(OnDevice, || {
            let tensor = value.tensor();
            let storage = Storage { dtype: tensor.dtype(), len: tensor.len() };
            let buffer = self.device.zeroed(words(storage))?;
            match storage.dtype.size() {
                4.. => self.device.write(&buffer, tensor.bytes()),
                _ => self
                    .device
                    .write(&buffer, bytemuck::cast_slice(&tensor.scalars().map(word).collect::<Vec<_>>())),
            }
            Ok(Resident { buffer, storage })
        })
    }
}

fn words(storage: Storage) -> usize {
    storage.len.saturating_mul(storage.dtype.size().div_ceil(4))
}

/// A value as the device holds it.
fn word(value: Scalar) -> u32 {
    match value {
        Scalar::Int(value) => value as u32,
        Scalar::Float(value) => (value as f32).to_bits(),
    }
}
