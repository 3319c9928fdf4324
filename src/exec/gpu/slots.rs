//! Indices of any width, checked and turned into slots of one word.

use wgpu::Buffer;

use super::context::Context;
use super::device::{Device, DeviceId};
use super::memory;
use super::shader::Shader;
use crate::error::Result;
use crate::limits;
use crate::program::{IndexRange, Indices, SKIPPED};
use crate::tensor::{DType, Tensor};

/// All that slots depend on, beside the indices in whose memo they are kept.
#[derive(PartialEq)]
pub(super) struct SlotsKey {
    device: DeviceId,
    bounds: Vec<usize>,
    range: IndexRange,
    count: usize,
}

impl SlotsKey {
    pub fn new(device: &Device, indices: &Indices) -> SlotsKey {
        SlotsKey {
            device: device.id,
            bounds: indices.bounds.clone(),
            range: indices.range,
            count: indices.count,
        }
    }
}

pub(super) fn slots(context: &Context, indices: &Indices) -> Result<Buffer> {
    let value = context.registers.value(indices.tensor);
    let key = SlotsKey::new(context.device, indices);
    value.memo.get_or(key, || match context.inputs.get(&indices.tensor) {
        Some(given) => on_device(context, indices, given),
        None => on_host(context.device, indices, value.tensor()),
    })
}

fn on_host(device: &Device, indices: &Indices, given: &Tensor) -> Result<Buffer> {
    let buffer = device.zeroed(indices.count)?;
    let mut slots = Vec::with_capacity(indices.count);
    for position in 0..indices.count {
        slots.push(indices.slot(given, position)?.map_or(SKIPPED, |slot| slot as u32));
    }
    device.write(&buffer, bytemuck::cast_slice(&slots));
    Ok(buffer)
}

fn on_device(context: &Context, indices: &Indices, given: &Buffer) -> Result<Buffer> {
    let device = context.device;
    let slots = device.zeroed(indices.count)?;
    let fault = device.zeroed(1)?;
    let dtype = context.registers.storage[indices.tensor.0].dtype;

    let mut shader = Shader::default();
    let given = shader.reads(given);
    let members: String =
        (0..indices.bounds.len()).map(|at| add_member(&mut shader, indices, at, &given, dtype)).collect();
    let out = shader.writes(&slots);
    let raised = shader.raises(&fault);
    let body = format!(
        "var slot = 0u;
        var valid = true;
        {members}
        {out}[i] = select(SKIPPED, slot, valid);
        if !valid {{ atomicMax({raised}, 1u); }}"
    );
    device.dispatch(shader, indices.count, &body)?;

    if !indices.range.skips && device.is_raised(&fault)? {
        // The host finds the first, so that the error is the same as on the CPU.
        let value = context.registers.value(indices.tensor);
        match &value.host {
            Some(tensor) => indices.check(tensor)?,
            None => indices.check(&memory::download(device, value)?)?,
        }
    }
    Ok(slots)
}

/// Checks one member of tuple `i` at its full width, and adds it to `slot`.
fn add_member(shader: &mut Shader, indices: &Indices, member: usize, given: &str, dtype: DType) -> String {
    let is_signed = dtype.integer_range().0 < 0;
    let may_wrap = is_signed && indices.range.wraps;
    let at = format!("(i * {}u + {member}u)", indices.bounds.len());
    let words = if dtype.size() == 8 {
        format!("let low = {given}[2u * {at}]; let high = {given}[2u * {at} + 1u];")
    } else {
        format!("let low = {given}[{at}]; let high = select(0u, ALL_ONES, {is_signed} && low >= SIGN);")
    };
    let bound = shader.size(indices.bounds[member].min(limits::SLOTS));
    format!(
        "{{
            {words}
            let wraps = {may_wrap} && high == ALL_ONES && low >= SIGN;
            let index = select(low, low + {bound}, wraps);
            valid = valid && (wraps || high == 0u) && index < {bound};
            slot = slot * {bound} + index;
        }}"
    )
}
