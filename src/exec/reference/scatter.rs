//! A scatter, one output element at a time.

use super::arithmetic::{binary, replaces};
use super::element;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{Binary, IndexLayout, Indexing, Record, Reduction, Scatter, Start};
use crate::tensor::Scalar::{self, Float, Int};
use crate::tensor::{DType, coordinates};
use crate::tile::Tiling;

pub(super) fn slot(
    indexing: &Indexing,
    registers: &Registers,
    [group, update, column]: [usize; 3],
) -> Result<Option<usize>> {
    let extent = indexing.extent;
    let position = match indexing.layout {
        IndexLayout::Shared => update,
        IndexLayout::PerRow => group * extent.updates + update,
        IndexLayout::PerElement => (group * extent.updates + update) * extent.columns + column,
    };
    indexing.indices.slot(&registers[indexing.indices.tensor], position)
}

struct Update {
    /// Its place along the axis.
    number: usize,
    /// Its place among all updates.
    position: usize,
    value: Scalar,
}

pub(super) fn scatter(
    step: &Scatter,
    runs: Option<&Tiling>,
    registers: &Registers,
) -> Result<Vec<Vec<Scalar>>> {
    let extent = step.indexing.extent;
    let dtype = step.updates.dtype().accumulator();
    let mut reaching: Vec<Vec<Update>> =
        (0..extent.groups * extent.slots * extent.columns).map(|_| Vec::new()).collect();
    for position in 0..step.updates.len() {
        let at = coordinates(position, &[extent.groups, extent.updates, extent.columns]);
        if let Some(slot) = slot(&step.indexing, registers, [at[0], at[1], at[2]])? {
            let update =
                Update { number: at[1], position, value: element(&step.updates, registers, position)? };
            reaching[(at[0] * extent.slots + slot) * extent.columns + at[2]].push(update);
        }
    }

    let mut output = Vec::new();
    let mut winners = Vec::new();
    let mut trail = vec![Int(0); if step.record == Record::Trail { step.updates.len() } else { 0 }];
    for (position, updates) in reaching.iter().enumerate() {
        let initial = match step.start {
            Start::Fill(value) => value,
            Start::Tensor(initial) => registers[initial].get(position),
        };
        let start = match step.reset {
            _ if step.reduction == Reduction::AddMean => Scalar::zero(dtype),
            Some(reset) => combine(reset.by, initial, reset.value, dtype)?,
            None => initial,
        };
        let total = fold(step, runs, start, updates, &mut trail)?;
        output.push(if updates.is_empty() { initial } else { finish(step, initial, total, updates.len())? });
        winners.push(Int(winner(step, start, updates).map_or(-1, |number| number as i128)));
    }
    Ok(vec![output, if step.record == Record::Trail { trail } else { winners }])
}

fn fold(
    step: &Scatter,
    runs: Option<&Tiling>,
    start: Scalar,
    updates: &[Update],
    trail: &mut [Scalar],
) -> Result<Scalar> {
    let dtype = step.updates.dtype().accumulator();
    let run_of = |update: &Update| runs.map_or(0, |tiling| Tiling::part_of(&tiling.updates, update.number));
    let mut total = start;
    for run in updates.chunk_by(|a, b| run_of(a) == run_of(b)) {
        if run_of(&run[0]) > 0 {
            let (reduction, identity) = step.reduction.later_run(dtype);
            let partial = run
                .iter()
                .try_fold(identity, |partial, update| combine(reduction, partial, update.value, dtype))?;
            total = combine(step.reduction, total, partial, dtype)?;
            continue;
        }
        for update in run {
            if let Some(before) = trail.get_mut(update.position) {
                *before = total;
                total = binary(Binary::AbsorbingMul, total, update.value, dtype)?;
                continue;
            }
            total = combine(step.reduction, total, update.value, dtype)?;
        }
    }
    Ok(total)
}

fn combine(reduction: Reduction, total: Scalar, update: Scalar, dtype: DType) -> Result<Scalar> {
    let op = match (reduction, total, update) {
        (Reduction::None, ..) => return Ok(update),
        (Reduction::Mean | Reduction::AddMean, Int(total), Int(update)) => return Ok(Int(total + update)),
        (Reduction::Sum | Reduction::Mean | Reduction::AddMean, ..) => Binary::Add,
        (Reduction::Sub, ..) => Binary::Sub,
        (Reduction::Mul, ..) => Binary::Mul,
        (Reduction::Div, ..) => Binary::Div,
        (Reduction::Max, ..) => Binary::Max,
        (Reduction::Min, ..) => Binary::Min,
    };
    binary(op, total, update, dtype)
}

fn finish(step: &Scatter, initial: Scalar, total: Scalar, count: usize) -> Result<Scalar> {
    let dtype = step.updates.dtype().accumulator();
    let mean = |count: usize| match total {
        Int(total) => Int(total.div_euclid(count as i128)),
        Float(total) => Float(total / Int(count as i128).cast(dtype).to_f64()).cast(dtype),
    };
    match step.reduction {
        Reduction::Mean => Ok(mean(count + usize::from(step.start_takes_part))),
        Reduction::AddMean => binary(Binary::Add, initial, mean(count), dtype),
        _ => Ok(total),
    }
}

fn winner(step: &Scatter, start: Scalar, updates: &[Update]) -> Option<usize> {
    let op = match step.reduction {
        Reduction::Max => Binary::Max,
        Reduction::Min => Binary::Min,
        _ => return updates.last().map(|last| last.number),
    };
    let mut best = step.start_takes_part.then_some(start);
    let mut winner = None;
    for update in updates {
        if best.is_none_or(|best| replaces(op, best, update.value)) {
            (best, winner) = (Some(update.value), Some(update.number));
        }
    }
    winner
}
