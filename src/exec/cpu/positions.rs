//! Steps whose results are positions: of the best elements, of sorted indices, and of what is not zero.

use bytemuck::cast_slice_mut;

use super::{Cpu, Workers};
use crate::error::Result;
use crate::program::Select;
use crate::tensor::{DType, Number, Tensor, with_number};

pub(super) fn select(cpu: &Cpu, step: &Select, input: &Tensor, out: &mut [u8]) -> Result<()> {
    with_number!(input.dtype(), T => select_among::<T>(cpu, step, input.numbers(), cast_slice_mut(out)))
}

fn select_among<T: Number>(cpu: &Cpu, step: &Select, input: &[T], out: &mut [i64]) -> Result<()> {
    let &Select { len, inner, k, largest, nan_best, .. } = step;
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let beats = |a: T, b: T| match (is_nan(a), is_nan(b)) {
        (false, false) => {
            if largest {
                a > b
            } else {
                a < b
            }
        }
        (a_nan, b_nan) => a_nan != b_nan && a_nan == nan_best,
    };
    let outer_at_once = (Workers::GRAIN / (len * inner)).max(1);
    let tasks =
        input.chunks(outer_at_once * len * inner).zip(out.chunks_mut(outer_at_once * k * inner)).collect();
    cpu.workers.for_each_with(
        tasks,
        || Ok(Vec::new()),
        |order: &mut Vec<usize>, (input, out)| {
            for (input, out) in input.chunks_exact(len * inner).zip(out.chunks_exact_mut(k * inner)) {
                if k == 1 {
                    first_best(input, out, largest, beats);
                    continue;
                }
                for lane in 0..inner {
                    let value = |at: usize| input[at * inner + lane];
                    let rank = |a: &usize, b: &usize| {
                        beats(value(*b), value(*a)).cmp(&beats(value(*a), value(*b))).then(a.cmp(b))
                    };
                    order.splice(.., 0..len);
                    order.select_nth_unstable_by(k - 1, rank);
                    order[..k].sort_unstable_by(rank);
                    out[lane..]
                        .iter_mut()
                        .step_by(inner)
                        .zip(&*order)
                        .for_each(|(out, &at)| *out = at as i64);
                }
            }
            Ok(())
        },
    )
}

/// For each column of `input`, the row of its best element.
fn first_best<T: Number>(input: &[T], rows: &mut [i64], largest: bool, beats: impl Fn(T, T) -> bool) {
    const RUN: usize = 256;
    let mut best = input[..rows.len()].to_vec();
    rows.fill(0);
    if let ([best], [row]) = (&mut best[..], &mut *rows) {
        for (first, run) in (0..).step_by(RUN).zip(input.chunks(RUN)) {
            // Most runs of a long column hold nothing better, which a vectorised loop can tell.
            let bar = *best;
            if !run.iter().fold(true, |all, &value| all & if largest { value <= bar } else { value >= bar }) {
                (first..).zip(run).for_each(|(at, &value)| {
                    if beats(value, *best) {
                        (*best, *row) = (value, at)
                    }
                });
            }
        }
        return;
    }
    for (at, values) in (0..).zip(input.chunks_exact(best.len())) {
        for ((best, row), &value) in best.iter_mut().zip(&mut *rows).zip(values) {
            if beats(value, *best) {
                (*best, *row) = (value, at);
            }
        }
    }
}

/// A radix sort, from the lowest digit, which is stable and linear.
pub(super) fn sort(cpu: &Cpu, slots: &Tensor, out: &mut [u8]) -> Result<()> {
    const DIGIT_BITS: usize = 11;
    let mut spare = cpu.memory.take(DType::U64, slots.len())?;
    let slots = slots.numbers::<u32>();
    // A skipped index sorts as one past the greatest slot.
    let last = slots.iter().map(|slot| slot.wrapping_add(1)).max().unwrap_or(0);
    let shifts = (32..64 - last.leading_zeros() as usize).step_by(DIGIT_BITS);
    let mut from = cast_slice_mut::<_, u64>(out);
    let mut to = spare.as_mut_slice::<u64>();
    if shifts.len() % 2 == 1 {
        (from, to) = (to, from);
    }
    (0..)
        .zip(slots)
        .zip(&mut *from)
        .for_each(|((at, &slot), entry)| *entry = u64::from(slot.min(last)) << 32 | at);
    for shift in shifts {
        let digit = |entry: u64| (entry >> shift) as usize % (1 << DIGIT_BITS);
        let mut next = [0; 1 << DIGIT_BITS];
        from.iter().for_each(|&entry| next[digit(entry)] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &entry in &*from {
            to[next[digit(entry)]] = entry;
            next[digit(entry)] += 1;
        }
        (from, to) = (to, from);
    }
    from.iter_mut().for_each(|entry| *entry &= u64::from(u32::MAX));
    Ok(())
}

pub(super) fn non_zero(cpu: &Cpu, flags: &Tensor, shape: &[usize]) -> Result<Tensor<'static>> {
    let flags = flags.bytes();
    let count = flags.iter().filter(|&&flag| flag != 0).count();
    let mut buffer = cpu.memory.take(DType::I64, shape.len() * count)?;
    let out = buffer.as_mut_slice::<i64>();
    let found = (0..).zip(flags).filter(|(_, flag)| **flag != 0);
    found.enumerate().for_each(|(column, (position, _))| out[column] = position);
    // The first row holds the positions, and gives up one coordinate after another.
    for axis in (1..shape.len()).rev() {
        let (positions, row) = out.split_at_mut(axis * count);
        for (position, coordinate) in positions[..count].iter_mut().zip(row) {
            (*position, *coordinate) = (*position / shape[axis] as i64, *position % shape[axis] as i64);
        }
    }
    Ok(Tensor::from_buffer(DType::I64, &[shape.len() * count], buffer))
}
