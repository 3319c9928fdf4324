//! The steps that need one invocation for each element and no more.

use std::collections::HashMap;

use wgpu::Buffer;

use super::shader::Shader;
use super::{Gpu, scatter, source, word};
use crate::error::{Result, ensure, fault};
use crate::exec::{Registers, division_by_zero};
use crate::limits;
use crate::program::{Assemble, Binary, Gather, IndexLayout, Indexing, Indices, Reg, Source, Step, StepKind};
use crate::tensor::DType;

/// A step's inputs, on the device.
pub(super) struct Context<'a> {
    pub gpu: &'a Gpu,
    pub registers: &'a Registers<'a>,
    pub inputs: HashMap<Reg, Buffer>,
}

impl Context<'_> {
    pub fn run(&self, step: &Step, outputs: &[Buffer]) -> Result<()> {
        let device = &self.gpu.device;
        let out = &outputs[0];
        let storage = step.outputs[0].1;
        let mut shader = Shader::default();
        match &step.kind {
            StepKind::Map(source) => self.computing(source, |fault| {
                source::define(&mut shader, self, source, fault);
                let body = format!("{}[i] = element(i);", shader.writes(out));
                device.dispatch(shader, storage.len, &body)
            }),
            StepKind::Slots(indices) => self.slots(indices).map(|slots| device.copy(&slots, out)),
            StepKind::Gather(gather) => self.gather(gather, out, storage.len),
            StepKind::Scatter(step) => {
                self.computing(&step.updates, |fault| scatter::scatter(self, step, outputs, fault))
            }
            StepKind::Assemble(step) => self.assemble(step, out),
            StepKind::Range { start, delta } => {
                let start = shader.word(word(*start));
                let delta = shader.word(word(*delta));
                let dtype = storage.dtype;
                let distance =
                    source::binary(Binary::Mul, &source::cast("i", DType::U32, dtype), &delta, dtype);
                let body = format!(
                    "{}[i] = {};",
                    shader.writes(out),
                    source::binary(Binary::Add, &start, &distance, dtype)
                );
                device.dispatch(shader, storage.len, &body)
            }
            other => Err(fault!(Unsupported, "the GPU back end has no {} step", other.name())),
        }
    }

    /// The slots of indices of any width, each checked whole.
    pub fn slots(&self, indices: &Indices) -> Result<Buffer> {
        let device = &self.gpu.device;
        let value = self.registers.value(indices.tensor);
        value.memo.get_or((indices.bounds.clone(), indices.range, indices.count), || {
            let slots = device.zeroed(indices.count)?;
            let fault = device.zeroed(1)?;
            let mut shader = Shader::default();
            let dtype = self.registers.storage[indices.tensor.0].dtype;
            let given = shader.reads(&self.inputs[&indices.tensor]);
            let signed = dtype.integer_range().0 < 0;
            let mut body = "var slot = 0u; var valid = true;".to_owned();
            for (member, &bound) in indices.bounds.iter().enumerate() {
                let at = format!("(i * {}u + {member}u)", indices.bounds.len());
                let bound = shader.size(bound.min(limits::SLOTS));
                let (low, high) = match dtype.size() {
                    8 => (format!("{given}[2u * {at}]"), format!("{given}[2u * {at} + 1u]")),
                    _ => (format!("{given}[{at}]"), format!("select(0u, SKIPPED, {signed} && low >= SIGN)")),
                };
                body += &format!(
                    "{{
                        let low = {low};
                        let wraps = {} && {high} == SKIPPED && low >= SIGN;
                        let index = select(low, low + {bound}, wraps);
                        valid = valid && (wraps || {high} == 0u) && index < {bound};
                        slot = slot * {bound} + index;
                    }}",
                    signed && indices.range.wraps,
                );
            }
            body += &format!(
                "{}[i] = select(SKIPPED, slot, valid); if !valid {{ atomicMax({}, 1u); }}",
                shader.writes(&slots),
                shader.raises(&fault)
            );
            device.dispatch(shader, indices.count, &body)?;
            if !indices.range.skips && device.read(&fault, 1)? != [0] {
                // The host finds the first, so that the error is the same as on the CPU.
                indices.check(
                    &value
                        .host
                        .clone()
                        .map_or_else(|| self.gpu.download(value, &mut Default::default()), Ok)?,
                )?;
            }
            Ok(slots)
        })
    }

    /// Runs `work`, which computes elements of `source` and may raise the fault that it is given.
    fn computing(&self, source: &Source, work: impl FnOnce(&Buffer) -> Result<()>) -> Result<()> {
        ensure!(
            source.len() <= limits::SLOTS,
            Limit,
            "a step has {} elements, and on a GPU at most 2^31 - 1",
            source.len()
        );
        let fault = self.gpu.device.zeroed(1)?;
        work(&fault)?;
        if source.expr.divides_integers() && self.gpu.device.read(&fault, 1)? != [0] {
            Err(division_by_zero())
        } else {
            Ok(())
        }
    }

    fn gather(&self, Gather { indexing, table }: &Gather, out: &Buffer, len: usize) -> Result<()> {
        let Indexing { extent, layout, .. } = indexing;
        let mut shader = Shader::default();
        let [slots, columns, updates] =
            [extent.slots, extent.columns, extent.updates].map(|size| shader.size(size));
        let position = match layout {
            IndexLayout::Shared => format!("i / {columns} % {updates}"),
            IndexLayout::PerRow => format!("i / {columns}"),
            IndexLayout::PerElement => "i".to_owned(),
        };
        let given = shader.reads(&self.slots(&indexing.indices)?);
        let table = shader.reads(&self.inputs[table]);
        let out = shader.writes(out);
        let body = format!(
            "let slot = {given}[{position}];
            if slot != SKIPPED {{ {out}[i] = {table}[(i / {columns} / {updates} * {slots} + slot) * {columns} + i % {columns}]; }}"
        );
        self.gpu.device.dispatch(shader, len, &body)
    }

    fn assemble(&self, step: &Assemble, out: &Buffer) -> Result<()> {
        step.base.iter().for_each(|base| self.gpu.device.copy(&self.inputs[base], out));
        step.pieces.iter().try_for_each(|(piece, place)| {
            let mut shader = Shader::default();
            let out = shader.writes(out);
            let at = source::offset(&mut shader, place, 0);
            let piece = shader.reads(&self.inputs[piece]);
            self.gpu.device.dispatch(shader, place.len(), &format!("{out}[{at}] = {piece}[i];"))
        })
    }
}
