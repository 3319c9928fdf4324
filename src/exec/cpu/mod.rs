//! The tuned executor: tiles on threads, and loops that the compiler vectorises for the SIMD found at run time.

mod arithmetic;
mod blocks;
mod evaluate;
mod fold;
mod gather;
mod lanes;
mod load;
mod map;
mod matmul;
mod positions;
mod scatter;
mod slots;
mod walk;
mod workers;

use std::ops::Range;

pub(crate) use workers::Workers;

use super::Registers;
use crate::error::{Result, fault};
use crate::program::{Step, StepKind};
use crate::tensor::{Buffer, Memory, Tensor};
use crate::tile::Tiling;

pub(crate) struct Cpu {
    pub workers: Workers,
    pub memory: Memory,
}

impl Cpu {
    pub(super) fn run(
        &self,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &Registers,
        base: Option<Buffer>,
    ) -> Result<Vec<Tensor<'static>>> {
        let dtype = step.outputs[0].1.dtype;
        let len = step.outputs[0].1.len;
        match &step.kind {
            StepKind::Slots(indices) => return Ok(vec![slots::check(self, indices, registers)?]),
            StepKind::NonZero { input, shape } => {
                return Ok(vec![positions::non_zero(self, &registers[*input], shape)?]);
            }
            _ => {}
        }
        let in_place = base.is_some();
        let fresh = step.outputs[usize::from(in_place)..]
            .iter()
            .map(|(_, storage)| self.memory.take(storage.dtype, storage.len));
        let mut buffers: Vec<Buffer> = base.map(Ok).into_iter().chain(fresh).collect::<Result<_>>()?;
        let mut outputs: Vec<&mut [u8]> = buffers.iter_mut().map(Buffer::as_mut_slice).collect();
        let tiling = || tiling.ok_or_else(|| fault!(Unsupported, "a {} needs a plan", step.kind.name()));
        match &step.kind {
            StepKind::Map(source) => map::map(self, source, registers, outputs[0])?,
            StepKind::Assemble(step) => map::assemble(self, step, dtype, registers, outputs[0], in_place)?,
            StepKind::Scatter(step) => {
                scatter::scatter(self, step, tiling()?, registers, &mut outputs, in_place)?
            }
            StepKind::Gather(step) => gather::gather(self, step, tiling()?, registers, outputs[0])?,
            StepKind::Fold(step) => fold::fold(self, step, registers, outputs)?,
            StepKind::MatMul(step) => matmul::matmul(self, step, registers, outputs[0])?,
            StepKind::Select(step) => positions::select(self, step, &registers[step.input], outputs[0])?,
            StepKind::Sort(indices) => {
                positions::sort(self, &slots::check(self, indices, registers)?, outputs[0])?
            }
            StepKind::Range { start, delta } => map::range(*start, *delta, dtype, len, outputs[0]),
            StepKind::Slots(_) | StepKind::NonZero { .. } | StepKind::Sizes(_) | StepKind::Call(_) => {}
        }
        let tensor = |(buffer, (_, storage)): (Buffer, &(_, crate::program::Storage))| {
            Tensor::from_buffer(storage.dtype, &[storage.len], buffer)
        };
        Ok(buffers.into_iter().zip(&step.outputs).map(tensor).collect())
    }
}

/// Cuts a range into pieces of `most`, and what is left.
fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(most).map(move |first| first..end.min(first + most))
}
