//! The GPU back end. It has no float atomics and no races: one invocation owns each output element.

mod arithmetic;
mod context;
mod device;
mod memory;
mod scatter;
mod shader;
mod slots;
mod sort;
mod source;
mod steps;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use self::context::Context;
use self::device::Device;
use crate::error::Result;
use crate::exec::{Held, Registers};
use crate::program::{Encoding, Reg, Source, Step, StepKind};
use crate::tensor::Tensor;

/// The most buffers that a shader binds beside those of its source.
const OTHER_BINDINGS: usize = 6;
/// Drivers take very long over longer shaders.
const MOST_INSTRUCTIONS: usize = 1000;

pub(super) struct Gpu {
    name: String,
    most_bindings: usize,
    /// Replaced when it is lost, so that a reset of the driver costs one run and no more.
    device: Mutex<Arc<Device>>,
}

impl Gpu {
    /// Opening a device is slow, so all programs share one.
    pub fn shared() -> Result<&'static Gpu> {
        static GPU: OnceLock<Gpu> = OnceLock::new();
        static OPENING: Mutex<()> = Mutex::new(());
        let _opening = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = GPU.get() {
            return Ok(gpu);
        }
        let opened = Gpu::open()?;
        Ok(GPU.get_or_init(|| opened))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn supports(&self, step: &Step) -> bool {
        match &step.kind {
            kind if kind.indices().is_some_and(|indices| indices.encoding == Encoding::Offsets) => false,
            StepKind::Map(source) => self.can_compute(source),
            StepKind::Scatter(scatter) => self.can_compute(&scatter.updates),
            StepKind::Slots(_) | StepKind::Gather(_) | StepKind::Assemble(_) | StepKind::Range { .. } => {
                arithmetic::has_dtype(step.outputs[0].1.dtype)
            }
            _ => false,
        }
    }

    pub fn run<'a>(
        &self,
        step: &Step,
        sections: Option<usize>,
        registers: &Registers,
        transfers: &mut Duration,
    ) -> Result<Vec<Held<'a>>> {
        let device = self.device()?;
        device.guarded(|| {
            let start = Instant::now();
            let context = Context::upload(&device, step, registers)?;
            device.finish()?;
            *transfers += start.elapsed();

            let mut buffers = Vec::new();
            let mut values = Vec::new();
            for &(_, storage) in &step.outputs {
                let buffer = device.zeroed(memory::words(storage))?;
                values.push(memory::resident(&device, buffer.clone(), storage)?);
                buffers.push(buffer);
            }
            steps::run(&context, step, sections, &buffers)?;
            device.finish()?;
            Ok(values)
        })
    }

    pub fn download(&self, value: &Held, transfers: &mut Duration) -> Result<Tensor<'static>> {
        let start = Instant::now();
        let device = self.device()?;
        let tensor = device.guarded(|| memory::download(&device, value));
        *transfers += start.elapsed();
        tensor
    }

    fn open() -> Result<Gpu> {
        let device = Device::open()?;
        Ok(Gpu {
            name: device.name.clone(),
            most_bindings: device.most_bindings,
            device: Mutex::new(Arc::new(device)),
        })
    }

    fn device(&self) -> Result<Arc<Device>> {
        let mut device = self.device.lock().unwrap_or_else(PoisonError::into_inner);
        if device.is_lost() {
            *device = Arc::new(Device::open()?);
        }
        Ok(device.clone())
    }

    fn can_compute(&self, source: &Source) -> bool {
        let instructions = &source.expr.instructions;
        let buffers: HashSet<Reg> = source.registers().collect();
        instructions.len() <= MOST_INSTRUCTIONS
            && buffers.len() + OTHER_BINDINGS <= self.most_bindings
            && instructions
                .iter()
                .all(|&(instruction, dtype)| arithmetic::has_instruction(instruction, dtype))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_device_is_replaced_and_takes_its_copies_with_it() {
        let gpu = Gpu::open().unwrap();
        let constant = Held::new(vec![1f32, 2.0].into());
        let first = gpu.device().unwrap();
        memory::upload(&first, &constant).unwrap();
        first.lose();

        let second = gpu.device().unwrap();
        assert!(!second.is_lost());
        memory::upload(&second, &constant).unwrap();
        assert_eq!(&gpu.download(&constant, &mut Duration::default()).unwrap(), constant.tensor());
    }
}
