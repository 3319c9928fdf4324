//! The tuned executor: tiles on threads, and loops that the compiler vectorises for the SIMD found at run time.

mod assemble;
mod fold;
mod indexed;
mod map;
mod matmul;
mod positions;
mod radix;
mod select;

pub(super) use indexed::check as check_indices;
pub(crate) use indexed::{reaches_more_than, softmax, sorted_slots};

use super::Registers;
use crate::error::{Result, fault};
use crate::kernel::Cpu;
use crate::program::{Reg, Step, StepKind, Storage};
use crate::tensor::{Buffer, Tensor};
use crate::tile::Tiling;

/// `base` is the memory of the first output, if that already holds what the step starts from.
pub(super) fn run(
    cpu: &Cpu,
    step: &Step,
    tiling: Option<&Tiling>,
    registers: &Registers,
    base: Option<Buffer>,
) -> Result<Vec<Tensor<'static>>> {
    match &step.kind {
        StepKind::Slots(indices) => return Ok(vec![indexed::slots(cpu, indices, registers)?]),
        StepKind::NonZero { input, shape } => {
            return Ok(vec![positions::non_zero(cpu, &registers[*input], shape)?]);
        }
        _ => {}
    }
    let in_place = base.is_some();
    let mut buffers = Vec::from_iter(base);
    for (_, storage) in &step.outputs[buffers.len()..] {
        buffers.push(cpu.memory.take(storage.dtype, storage.len)?);
    }
    let outputs = buffers.iter_mut().map(Buffer::as_mut_slice).collect();
    run_into(cpu, step, tiling, registers, outputs, in_place)?;
    Ok(tensors(buffers, step.outputs.iter()))
}

/// The first of the `outputs` already holds what the step starts from if `in_place`.
pub(super) fn run_into(
    cpu: &Cpu,
    step: &Step,
    tiling: Option<&Tiling>,
    registers: &Registers,
    mut outputs: Vec<&mut [u8]>,
    in_place: bool,
) -> Result<()> {
    let dtype = step.outputs[0].1.dtype;
    let tiling = || tiling.ok_or_else(|| fault!(Unsupported, "a {} needs a plan", step.kind.name()));
    match &step.kind {
        StepKind::Map(source) => map::map(cpu, source, registers, outputs[0])?,
        StepKind::Assemble(step) => assemble::assemble(cpu, step, dtype, registers, outputs[0], in_place)?,
        StepKind::Scatter(step) => indexed::scatter(cpu, step, tiling()?, registers, outputs, in_place)?,
        StepKind::Gather(step) => indexed::gather(cpu, step, tiling()?, registers, outputs[0])?,
        StepKind::TreeFold(step) => fold::fold(cpu, step, registers, outputs)?,
        StepKind::MatMul(step) => matmul::matmul(cpu, step, registers, outputs[0])?,
        StepKind::Select(step) => select::select(cpu, step, &registers[step.input], outputs[0])?,
        StepKind::Sort(indices) => {
            positions::sort(cpu, &indexed::slots(cpu, indices, registers)?, outputs[0])?
        }
        StepKind::Range { start, delta } => map::range(*start, *delta, dtype, outputs[0]),
        // These make their own outputs.
        StepKind::Slots(_) | StepKind::NonZero { .. } | StepKind::Sizes(_) | StepKind::Opaque(_) => {}
    }
    Ok(())
}

/// Runs joined scatters, and gives the outputs of all.
pub(super) fn run_joined(
    cpu: &Cpu,
    steps: &[Step],
    tiling: &Tiling,
    registers: &Registers,
) -> Result<Vec<Tensor<'static>>> {
    let mut buffers = Vec::new();
    for step in steps {
        for (_, storage) in &step.outputs {
            buffers.push(
                cpu.memory.take(storage.dtype, storage.len).map_err(|error| error.in_node(&step.node))?,
            );
        }
    }
    let outputs = buffers.iter_mut().map(Buffer::as_mut_slice).collect();
    indexed::scatter_joined(cpu, steps, tiling, registers, outputs)?;
    Ok(tensors(buffers, steps.iter().flat_map(|step| &step.outputs)))
}

fn tensors<'s>(
    buffers: Vec<Buffer>,
    outputs: impl Iterator<Item = &'s (Reg, Storage)>,
) -> Vec<Tensor<'static>> {
    let stored = buffers.into_iter().zip(outputs);
    stored.map(|(buffer, (_, storage))| Tensor::from_buffer(storage.dtype, &[storage.len], buffer)).collect()
}
