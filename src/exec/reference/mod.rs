//! The reference back end: each step as the plainest loop that defines it, one [`Scalar`] at a time.

mod arithmetic;
mod fold;
mod scatter;

use self::arithmetic::{binary, evaluate};
use super::Registers;
use crate::error::Result;
use crate::program::{Assemble, Binary, Gather, MatMul, Read, SKIPPED, Select, Source, Step, StepKind, View};
use crate::tensor::Scalar::{Float, Int};
use crate::tensor::{DType, Scalar, Tensor, coordinates};
use crate::tile::Tiling;

/// `runs` is the plan whose parts of the updates a scatter folds apart.
pub(super) fn run(step: &Step, runs: Option<&Tiling>, registers: &Registers) -> Result<Vec<Tensor<'static>>> {
    let dtype = step.outputs[0].1.dtype;
    let len = step.outputs[0].1.len;
    // A scalar is far larger than an element.
    let scalars =
        step.outputs.iter().map(|(_, storage)| storage.len as u128 * size_of::<Scalar>() as u128).sum();
    if !matches!(step.kind, StepKind::NonZero { .. }) {
        crate::limits::check_memory(scalars, crate::machine::memory())?;
    }
    let slots = |indices: &crate::program::Indices| -> Result<Vec<i128>> {
        let slot = |at| {
            Ok(indices.slot(&registers[indices.tensor], at)?.map_or(SKIPPED.into(), |slot| slot as i128))
        };
        (0..indices.count).map(slot).collect()
    };
    let outputs = match &step.kind {
        StepKind::Map(source) => {
            vec![(0..len).map(|at| element(source, registers, at)).collect::<Result<_>>()?]
        }
        StepKind::Assemble(step) => vec![assemble(step, registers, len)],
        StepKind::Slots(indices) => vec![slots(indices)?.into_iter().map(Int).collect()],
        StepKind::Scatter(step) => scatter::scatter(step, runs, registers)?,
        StepKind::Gather(step) => vec![gather(step, registers, len)?],
        StepKind::Fold(step) => fold::fold(step, registers)?,
        StepKind::MatMul(step) => vec![matmul(step, registers, len)],
        StepKind::Select(step) => vec![select(step, &registers[step.input])],
        StepKind::Sort(indices) => {
            let slots = slots(indices)?;
            let mut order = Vec::from_iter(0..len);
            order.sort_by_key(|&at| slots[at]);
            vec![order.into_iter().map(|at| Int(at as i128)).collect()]
        }
        StepKind::NonZero { input, shape } => {
            let found = || registers[*input].scalars().enumerate().filter(|(_, value)| *value != Int(0));
            let on_axis = |axis: usize| found().map(move |(at, _)| Int(coordinates(at, shape)[axis] as i128));
            vec![(0..shape.len()).flat_map(on_axis).collect()]
        }
        StepKind::Sizes(_) | StepKind::Call(_) => Vec::new(),
        StepKind::Range { start, delta } => {
            let at = |at: usize| {
                binary(
                    Binary::Add,
                    *start,
                    binary(Binary::Mul, Int(at as i128).cast(dtype), *delta, dtype)?,
                    dtype,
                )
            };
            vec![(0..len).map(at).collect::<Result<_>>()?]
        }
    };
    let tensor = |(values, output): (Vec<Scalar>, &(_, crate::program::Storage))| {
        Tensor::from_scalars(output.1.dtype, &[values.len()], values)
    };
    outputs.into_iter().zip(&step.outputs).map(tensor).collect()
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
        if let Some(rows) = rows {
            match registers[*rows].numbers::<u32>()[at[0]] {
                SKIPPED => return Scalar::zero(*dtype),
                slot => at[0] = slot as usize,
            }
        }
        registers[*tensor].get(offset(view, &at))
    };
    Ok(evaluate(&source.expr, &source.reads.iter().map(read).collect::<Vec<_>>())?[0])
}

fn assemble(step: &Assemble, registers: &Registers, len: usize) -> Vec<Scalar> {
    let mut output = step.base.map_or_else(|| vec![Int(0); len], |base| registers[base].scalars().collect());
    for (piece, place) in &step.pieces {
        for (position, value) in registers[*piece].scalars().enumerate() {
            output[offset(place, &coordinates(position, &place.shape))] = value;
        }
    }
    output
}

fn gather(Gather { indexing, table }: &Gather, registers: &Registers, len: usize) -> Result<Vec<Scalar>> {
    let extent = indexing.extent;
    let element = |position: usize| {
        let at = coordinates(position, &[extent.groups, extent.updates, extent.columns]);
        let slot = scatter::slot(indexing, registers, [at[0], at[1], at[2]])?;
        Ok(slot.map_or(Int(0), |slot| registers[table.0].get(offset(&table.1, &[at[0], slot, at[2]]))))
    };
    (0..len).map(element).collect()
}

/// Sums in `f64`, so unlike every other step it need not give the bits of the tuned one.
fn matmul(MatMul { left, right }: &MatMul, registers: &Registers, len: usize) -> Vec<Scalar> {
    let rank = left.1.shape.len();
    let shape = [&left.1.shape[..rank - 1], &right.1.shape[rank - 1..]].concat();
    let element = |position: usize| {
        let factor = |(tensor, view): &(_, View), summed_axis: usize, k: usize| {
            let mut at = coordinates(position, &shape);
            at[summed_axis] = k;
            registers[*tensor].get(offset(view, &at)).to_f64()
        };
        Float(
            (0..left.1.shape[rank - 1])
                .fold(0.0, |sum, k| sum + factor(left, rank - 1, k) * factor(right, rank - 2, k)),
        )
    };
    (0..len).map(element).collect()
}

fn select(step: &Select, input: &Tensor) -> Vec<Scalar> {
    let mut output = vec![Int(0); step.outer * step.k * step.inner];
    for (outer, inner) in (0..step.outer).flat_map(|outer| (0..step.inner).map(move |inner| (outer, inner))) {
        let value = |at: usize| input.get((outer * step.len + at) * step.inner + inner);
        let beats = |a: Scalar, b: Scalar| match (a.is_nan(), b.is_nan()) {
            (false, false) if step.largest => {
                binary(Binary::Less, b, a, DType::Bool).is_ok_and(|less| less == Int(1))
            }
            (false, false) => binary(Binary::Less, a, b, DType::Bool).is_ok_and(|less| less == Int(1)),
            (a_nan, b_nan) => a_nan != b_nan && a_nan == step.nan_best,
        };
        let mut order: Vec<usize> = (0..step.len).collect();
        order.sort_by(|&a, &b| beats(value(b), value(a)).cmp(&beats(value(a), value(b))));
        for (rank, &at) in order[..step.k].iter().enumerate() {
            output[(outer * step.k + rank) * step.inner + inner] = Int(at as i128);
        }
    }
    output
}
