//! A scatter, one output element at a time.

use super::arithmetic::{binary, replaces};
use super::element;
use super::output::Output;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{Binary, IndexLayout, Indexing, Initial, RUN, Record, Reduction, Scatter, has_runs};
use crate::tensor::Scalar::{self, Float, Int};
use crate::tensor::{DType, Memory, coordinates};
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Update {
    /// The element of the output that it reaches.
    target: usize,
    /// Its place among all updates.
    position: usize,
}

/// How a slot's updates are grouped, by the positions at which they are cut.
#[derive(Clone, Copy)]
pub(super) enum Grouping<'a> {
    /// Each is folded plainly, and so are their results.
    Parts(&'a [usize]),
    /// Those of an accurate sum.
    Sections(&'a [usize]),
}

/// Partial results are rounded to `dtype`.
pub(super) fn scatter(
    memory: &Memory,
    step: &Scatter,
    grouping: Grouping,
    dtype: DType,
    registers: &Registers,
    outputs: &mut [Output],
) -> Result<()> {
    let mut room = memory.scratch::<Update>(step.updates.len())?;
    let mut waiting = sorted_updates(step, registers, room.as_mut_slice())?;
    let Some((output, side)) = outputs.split_first_mut() else { return Ok(()) };
    for target in 0..output.len() {
        let updates;
        (updates, waiting) =
            waiting.split_at(waiting.iter().take_while(|update| update.target == target).count());
        let initial = match step.initial {
            Initial::Fill(value) => value,
            Initial::Tensor(initial) => registers[initial].get(target),
        };
        let start = match step.reset {
            _ if step.reduction == Reduction::AddMean => Scalar::zero(dtype),
            Some(reset) => combine(reset.by, initial, reset.value, dtype)?,
            None => initial,
        };
        let reaching = Reaching { step, dtype, registers, updates };
        let total = match grouping {
            Grouping::Parts(cuts) => {
                reaching.fold(cuts, start, side.first_mut().filter(|_| step.record == Record::Trail))?
            }
            Grouping::Sections(cuts) => reaching.sum_accurately(cuts, start)?,
        };
        output.set(
            target,
            if updates.is_empty() { initial } else { finish(step, initial, total, updates.len())? },
        );
        if let (Record::Winners, [winners]) = (step.record, &mut *side) {
            winners.set(target, Int(reaching.winner(start)?.map_or(-1, |number| number as i128)));
        }
    }
    Ok(())
}

/// The updates that are not skipped, by target and then in their order.
fn sorted_updates<'a>(step: &Scatter, registers: &Registers, room: &'a mut [Update]) -> Result<&'a [Update]> {
    let extent = step.indexing.extent;
    let mut count = 0;
    for position in 0..step.updates.len() {
        let at = coordinates(position, &[extent.groups, extent.updates, extent.columns]);
        if let Some(slot) = slot(&step.indexing, registers, [at[0], at[1], at[2]])? {
            room[count] = Update { target: (at[0] * extent.slots + slot) * extent.columns + at[2], position };
            count += 1;
        }
    }
    room[..count].sort_unstable();
    Ok(&room[..count])
}

/// The updates of one element of the output.
struct Reaching<'a> {
    step: &'a Scatter,
    dtype: DType,
    registers: &'a Registers<'a>,
    updates: &'a [Update],
}

impl Reaching<'_> {
    fn value(&self, update: &Update) -> Result<Scalar> {
        element(&self.step.updates, self.registers, update.position)
    }

    /// Its place along the axis.
    fn number(&self, update: &Update) -> usize {
        let extent = self.step.indexing.extent;
        update.position / extent.columns % extent.updates
    }

    fn sum_accurately(&self, cuts: &[usize], start: Scalar) -> Result<Scalar> {
        let dtype = self.dtype;
        let nothing = Float(-0.0);
        let run_len = if has_runs(dtype) { RUN } else { usize::MAX };
        let mut run = start;
        let mut rest = self.updates;
        let mut sections = Vec::new();
        for &end in &cuts[1..] {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|update| self.number(update) < end));
            let mut runs = Vec::new();
            for (count, update) in (1..).zip(own) {
                run = combine(self.step.reduction, run, self.value(update)?, dtype)?;
                if count % run_len == 0 {
                    runs.push(std::mem::replace(&mut run, nothing));
                }
            }
            runs.push(std::mem::replace(&mut run, nothing));
            sections.push(compensated_sum(&runs, dtype)?);
        }
        compensated_sum(&sections, dtype)
    }

    fn fold(&self, cuts: &[usize], start: Scalar, mut trail: Option<&mut Output>) -> Result<Scalar> {
        let Reaching { step, dtype, .. } = *self;
        let run_of = |update: &Update| Tiling::part_of(cuts, self.number(update));
        let mut total = start;
        for run in self.updates.chunk_by(|a, b| run_of(a) == run_of(b)) {
            if run_of(&run[0]) > 0 {
                let (reduction, mut partial) = step.reduction.later_part(dtype);
                for update in run {
                    partial = combine(reduction, partial, self.value(update)?, dtype)?;
                }
                total = combine(step.reduction, total, partial, dtype)?;
                continue;
            }
            for update in run {
                total = match &mut trail {
                    Some(trail) => {
                        trail.set(update.position, total);
                        binary(Binary::AbsorbingMul, total, self.value(update)?, dtype)?
                    }
                    None => combine(step.reduction, total, self.value(update)?, dtype)?,
                };
            }
        }
        Ok(total)
    }

    fn winner(&self, start: Scalar) -> Result<Option<usize>> {
        let op = match self.step.reduction {
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
            _ => return Ok(self.updates.last().map(|last| self.number(last))),
        };
        let mut best = self.step.initial_takes_part.then_some(start);
        let mut winner = None;
        for update in self.updates {
            let value = self.value(update)?;
            if best.is_none_or(|best| replaces(op, best, value)) {
                best = Some(value);
                winner = Some(self.number(update));
            }
        }
        Ok(winner)
    }
}

fn compensated_sum(terms: &[Scalar], dtype: DType) -> Result<Scalar> {
    let minus = |a, b| binary(Binary::Sub, a, b, dtype);
    let mut total = terms[0];
    let mut excess = Float(0.0);
    for &term in &terms[1..] {
        let term = minus(term, excess)?;
        let next = binary(Binary::Add, total, term, dtype)?;
        excess = minus(minus(next, total)?, term)?;
        if !excess.to_f64().is_finite() {
            excess = Float(0.0);
        }
        total = next;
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
        Reduction::Mean => Ok(mean(count + usize::from(step.initial_takes_part))),
        Reduction::AddMean => binary(Binary::Add, initial, mean(count), dtype),
        _ => Ok(total),
    }
}
