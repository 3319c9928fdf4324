//! Steps whose results are positions: of sorted indices, and of what is not zero.

use bytemuck::cast_slice_mut;

use crate::kernel::Cpu;

use crate::error::Result;
use crate::tensor::{DType, Tensor};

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
