//! What a step's shaders work with.

use std::collections::HashMap;

use wgpu::Buffer;

use super::device::Device;
use super::memory;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{Reg, Step};

pub(super) struct Context<'a> {
    pub device: &'a Device,
    pub registers: &'a Registers<'a>,
    /// The step's inputs. Indices that are too large to bind stay on the host, since their slots may fit.
    pub inputs: HashMap<Reg, Buffer>,
}

impl<'a> Context<'a> {
    pub fn upload(device: &'a Device, step: &Step, registers: &'a Registers<'a>) -> Result<Context<'a>> {
        let mut needed = step.kind.inputs();
        if let Some(indices) = step.kind.indices()
            && !device.can_bind(memory::words(registers.storage[indices.tensor.0]))
            && let Some(position) = needed.iter().position(|&input| input == indices.tensor)
        {
            needed.remove(position);
        }
        let mut inputs = HashMap::new();
        for input in needed {
            inputs.insert(input, memory::upload(device, registers.value(input))?);
        }
        Ok(Context { device, registers, inputs })
    }
}
