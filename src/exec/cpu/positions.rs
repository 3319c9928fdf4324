//! Steps whose results are positions: of sorted indices, and of what is not zero.

use bytemuck::cast_slice_mut;

use super::radix::{passes, sort_by_bits};
use crate::error::Result;
use crate::kernel::Cpu;
use crate::tensor::{DType, Tensor};

/// Each position shares a word with its slot, by which the words are sorted.
pub(super) fn sort(cpu: &Cpu, slots: &Tensor, out: &mut [u8]) -> Result<()> {
    let slots = slots.numbers::<u32>();
    // A skipped index sorts as one past the greatest slot.
    let last = slots.iter().map(|slot| slot.wrapping_add(1)).max().unwrap_or(0);
    let mut room = cpu.memory.take(DType::U64, slots.len())?;
    let out: &mut [u64] = cast_slice_mut(out);
    let bits = u32::BITS..u64::BITS - last.leading_zeros();
    // The last pass must write the output.
    let (mut words, mut spare) = match passes(&bits).is_multiple_of(2) {
        true => (out, room.as_mut_slice()),
        false => (room.as_mut_slice(), out),
    };
    cpu.workers.for_each_grain(words, |first, words| {
        for ((word, &slot), position) in words.iter_mut().zip(&slots[first..]).zip(first as u64..) {
            *word = u64::from(slot.min(last)) << u32::BITS | position;
        }
    })?;
    sort_by_bits(cpu, &mut words, &mut spare, bits)?;
    cpu.workers
        .for_each_grain(words, |_, words| words.iter_mut().for_each(|word| *word &= u64::from(u32::MAX)))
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
