//! The reference back end: each step as the plainest loop that defines it, one [`Scalar`] at a time.

mod arithmetic;
mod fold;
mod output;
mod scatter;

use self::arithmetic::{binary, evaluate};
use self::output::Output;
use self::scatter::Grouping;
use super::Registers;
use crate::error::Result;
use crate::exec::Accumulation;
use crate::program::{
    Assemble, Binary, Gather, Indices, MatMul, Picks, Read, SKIPPED, Select, Source, Step, StepKind, View,
};
use crate::tensor::Scalar::{Float, Int};
use crate::tensor::{DType, Memory, Scalar, Tensor, coordinates};
use crate::tile::{Order, Tiling};

/// Of the `tiling`, only the cuts of the updates count, and only where the order lets them.
pub(super) fn run(
    memory: &Memory,
    step: &Step,
    order: Order,
    accumulation: Accumulation,
    tiling: Option<&Tiling>,
    registers: &Registers,
) -> Result<Vec<Tensor<'static>>> {
    if let StepKind::NonZero { input, shape } = &step.kind {
        return Ok(vec![non_zero(memory, &registers[*input], shape)?.finish()]);
    }
    let mut outputs = Vec::new();
    for (_, storage) in &step.outputs {
        outputs.push(Output::zeros(memory, storage.dtype, storage.len)?);
    }
    let dtype = step.outputs[0].1.dtype;
    let first = &mut outputs[0];
    match &step.kind {
        StepKind::Map(source) => first.fill(|at| element(source, registers, at))?,
        StepKind::Assemble(step) => assemble(step, registers, first)?,
        StepKind::Slots(indices) => first.fill(|at| Ok(Int(slot(indices, registers, at)?.into())))?,
        StepKind::Scatter(scatter) => {
            let is_wide = accumulation == Accumulation::Wide;
            let grouping = match tiling {
                Some(tiling) if is_wide && order.sums_accurately(step) => Grouping::Sections(&tiling.updates),
                Some(tiling) if order == Order::Tiled => Grouping::Parts(&tiling.updates),
                _ => Grouping::Parts(&[0, usize::MAX]),
            };
            let accumulator = if is_wide { dtype.accumulator() } else { dtype };
            scatter::scatter(memory, scatter, grouping, accumulator, registers, &mut outputs)?
        }
        StepKind::Gather(step) => first.fill(|at| gathered(step, registers, at))?,
        StepKind::TreeFold(step) => fold::fold(step, registers, &mut outputs)?,
        StepKind::MatMul(step) => first.fill(|at| Ok(product(step, registers, at)))?,
        StepKind::Select(step) => select(memory, step, &registers[step.input], first)?,
        StepKind::Sort(indices) => sort(memory, indices, registers, first)?,
        StepKind::Range { start, delta } => first.fill(|at| {
            let distance = binary(Binary::Mul, Int(at as i128).cast(dtype), *delta, dtype)?;
            binary(Binary::Add, *start, distance, dtype)
        })?,
        // These have returned above, or are the same under every back end.
        StepKind::NonZero { .. } | StepKind::Sizes(_) | StepKind::Opaque(_) => {}
    }
    Ok(outputs.into_iter().map(Output::finish).collect())
}

fn slot(indices: &Indices, registers: &Registers, position: usize) -> Result<u32> {
    Ok(indices.slot(&registers[indices.tensor], position)?.map_or(SKIPPED, |slot| slot as u32))
}

fn offset(view: &View, coordinates: &[usize]) -> usize {
    let steps =
        coordinates.iter().zip(&view.strides).map(|(&coordinate, &stride)| coordinate as isize * stride);
    view.offset.wrapping_add_signed(steps.sum())
}

/// The element of a source at a row-major position.
fn element(source: &Source, registers: &Registers, position: usize) -> Result<Scalar> {
    let read = |Read { tensor, dtype, view, rows }: &Read| {
        let mut at = coordinates(position, &source.shape);
        if let Some(Picks { slots, axis, .. }) = *rows {
            match registers[slots].numbers::<u32>()[at[axis]] {
                SKIPPED => return Scalar::zero(*dtype),
                slot => at[axis] = slot as usize,
            }
        }
        registers[*tensor].get(offset(view, &at))
    };
    Ok(evaluate(&source.expr, &source.reads.iter().map(read).collect::<Vec<_>>())?[0])
}

fn assemble(step: &Assemble, registers: &Registers, output: &mut Output) -> Result<()> {
    if let Some(base) = step.base {
        output.fill(|at| Ok(registers[base].get(at)))?;
    }
    for (piece, place) in &step.pieces {
        for (position, value) in registers[*piece].scalars().enumerate() {
            output.set(offset(place, &coordinates(position, &place.shape)), value);
        }
    }
    Ok(())
}

fn gathered(Gather { indexing, table }: &Gather, registers: &Registers, position: usize) -> Result<Scalar> {
    let extent = indexing.extent;
    let at = coordinates(position, &[extent.groups, extent.updates, extent.columns]);
    let slot = scatter::slot(indexing, registers, [at[0], at[1], at[2]])?;
    Ok(slot.map_or(Int(0), |slot| registers[table.0].get(offset(&table.1, &[at[0], slot, at[2]]))))
}

/// Sums in `f64`, so unlike every other step it need not give the bits of the tuned one.
fn product(MatMul { left, right }: &MatMul, registers: &Registers, position: usize) -> Scalar {
    let rank = left.1.shape.len();
    let shape = [&left.1.shape[..rank - 1], &right.1.shape[rank - 1..]].concat();
    let factor = |(tensor, view): &(_, View), summed_axis: usize, k: usize| {
        let mut at = coordinates(position, &shape);
        at[summed_axis] = k;
        registers[*tensor].get(offset(view, &at)).to_f64()
    };
    let depth = left.1.shape[rank - 1];
    Float((0..depth).fold(0.0, |sum, k| sum + factor(left, rank - 1, k) * factor(right, rank - 2, k)))
}

fn sort(memory: &Memory, indices: &Indices, registers: &Registers, output: &mut Output) -> Result<()> {
    let mut room = memory.scratch::<[u64; 2]>(output.len())?;
    let order = room.as_mut_slice();
    for (position, entry) in order.iter_mut().enumerate() {
        *entry = [slot(indices, registers, position)?.into(), position as u64];
    }
    order.sort_unstable();
    output.fill(|at| Ok(Int(order[at][1].into())))
}

fn non_zero(memory: &Memory, input: &Tensor, shape: &[usize]) -> Result<Output> {
    let found = || input.scalars().enumerate().filter(|(_, value)| *value != Int(0));
    let count = found().count();
    let mut output = Output::zeros(memory, DType::I64, shape.len() * count)?;
    for (column, (position, _)) in found().enumerate() {
        for (axis, &coordinate) in coordinates(position, shape).iter().enumerate() {
            output.set(axis * count + column, Int(coordinate as i128));
        }
    }
    Ok(output)
}

fn select(memory: &Memory, step: &Select, input: &Tensor, output: &mut Output) -> Result<()> {
    let is_less =
        |a: Scalar, b: Scalar| binary(Binary::Less, a, b, DType::Bool).is_ok_and(|less| less == Int(1));
    let beats = |a: Scalar, b: Scalar| match (a.is_nan(), b.is_nan()) {
        (false, false) if step.largest => is_less(b, a),
        (false, false) => is_less(a, b),
        (a_nan, b_nan) => a_nan != b_nan && a_nan == step.nan_best,
    };
    let mut room = memory.scratch::<usize>(step.len)?;
    let order = room.as_mut_slice();
    for (outer, inner) in (0..step.outer).flat_map(|outer| (0..step.inner).map(move |inner| (outer, inner))) {
        let value = |at: usize| input.get((outer * step.len + at) * step.inner + inner);
        order.iter_mut().enumerate().for_each(|(at, entry)| *entry = at);
        order.sort_unstable_by(|&a, &b| {
            beats(value(b), value(a)).cmp(&beats(value(a), value(b))).then(a.cmp(&b))
        });
        for (rank, &at) in order[..step.k].iter().enumerate() {
            output.set((outer * step.k + rank) * step.inner + inner, Int(at as i128));
        }
    }
    Ok(())
}
