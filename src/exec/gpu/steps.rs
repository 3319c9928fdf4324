//! Runs one step.

use wgpu::Buffer;

use super::context::Context;
use super::memory::word;
use super::shader::Shader;
use super::slots::slots;
use super::{arithmetic, scatter, source};
use crate::error::{Result, ensure, fault};
use crate::limits;
use crate::program::division_by_zero;
use crate::program::{Assemble, Binary, Gather, IndexLayout, Source, Step, StepKind, Storage};
use crate::tensor::{DType, Scalar};

/// An accurate sum has a number of `sections`.
pub(super) fn run(context: &Context, step: &Step, sections: Option<usize>, outputs: &[Buffer]) -> Result<()> {
    let out = &outputs[0];
    let storage = step.outputs[0].1;
    match &step.kind {
        StepKind::Map(source) => computing(context, source, |fault| map(context, source, out, fault)),
        StepKind::Scatter(step) => computing(context, &step.updates, |fault| {
            scatter::scatter(context, step, sections, outputs, fault)
        }),
        StepKind::Slots(indices) => {
            context.device.copy(&slots(context, indices)?, out);
            Ok(())
        }
        StepKind::Gather(step) => gather(context, step, out, storage.len),
        StepKind::Assemble(step) => assemble(context, step, out),
        StepKind::Range { start, delta } => range(context, *start, *delta, out, storage),
        other => Err(fault!(Unsupported, "the GPU back end has no {} step", other.name())),
    }
}

/// Runs `work`, which computes elements of `source` and may raise the fault that it is given.
fn computing(context: &Context, source: &Source, work: impl FnOnce(&Buffer) -> Result<()>) -> Result<()> {
    let len = source.len();
    ensure!(len <= limits::SLOTS, Limit, "a step has {len} elements, and on a GPU at most 2^31 - 1");
    let fault = context.device.zeroed(1)?;
    work(&fault)?;
    if source.expr.divides_integers() && context.device.is_raised(&fault)? {
        return Err(division_by_zero());
    }
    Ok(())
}

fn map(context: &Context, source: &Source, out: &Buffer, fault: &Buffer) -> Result<()> {
    let mut shader = Shader::default();
    source::define(&mut shader, context, source, fault);
    let out = shader.writes(out);
    context.device.dispatch(shader, source.len(), &format!("{out}[i] = element(i);"))
}

fn gather(context: &Context, step: &Gather, out: &Buffer, len: usize) -> Result<()> {
    let indexing = &step.indexing;
    let mut shader = Shader::default();
    let columns = shader.size(indexing.extent.columns);
    let updates = shader.size(indexing.extent.updates);
    let position = match indexing.layout {
        IndexLayout::Shared => format!("i / {columns} % {updates}"),
        IndexLayout::PerRow => format!("i / {columns}"),
        IndexLayout::PerElement => "i".to_owned(),
    };
    let slots = shader.reads(&slots(context, &indexing.indices)?);
    let (table, view) = &step.table;
    let table = shader.reads(&context.inputs[table]);
    let offset = shader.size(view.offset);
    // Words wrap, so a negative stride works too.
    let [group_stride, slot_stride, column_stride] =
        [0, 1, 2].map(|axis| shader.word(view.strides[axis] as u32));
    let out = shader.writes(out);
    let body = format!(
        "let slot = {slots}[{position}];
        let row = {offset} + i / {columns} / {updates} * {group_stride} + slot * {slot_stride};
        if slot != SKIPPED {{ {out}[i] = {table}[row + i % {columns} * {column_stride}]; }}"
    );
    context.device.dispatch(shader, len, &body)
}

fn assemble(context: &Context, step: &Assemble, out: &Buffer) -> Result<()> {
    if let Some(base) = step.base {
        context.device.copy(&context.inputs[&base], out);
    }
    for (piece, place) in &step.pieces {
        let mut shader = Shader::default();
        let out = shader.writes(out);
        let at = source::offset(&mut shader, place);
        let piece = shader.reads(&context.inputs[piece]);
        context.device.dispatch(shader, place.len(), &format!("{out}[{at}] = {piece}[i];"))?;
    }
    Ok(())
}

fn range(context: &Context, start: Scalar, delta: Scalar, out: &Buffer, storage: Storage) -> Result<()> {
    let dtype = storage.dtype;
    let mut shader = Shader::default();
    let start = shader.word(word(start));
    let delta = shader.word(word(delta));
    let position = arithmetic::cast("i", DType::U32, dtype);
    let distance = arithmetic::binary(Binary::Mul, &position, &delta, dtype);
    let element = arithmetic::binary(Binary::Add, &start, &distance, dtype);
    let out = shader.writes(out);
    context.device.dispatch(shader, storage.len, &format!("{out}[i] = {element};"))
}
