//! Checks indices of any dtype and narrows them to `u32` slots, a cache-sized block at a time. This is why
//! no kernel is compiled for each index type.

use std::ops::Range;

use super::{Cpu, Workers};
use crate::error::Result;
use crate::exec::Registers;
use crate::machine::vectorized;
use crate::program::{Indices, SKIPPED};
use crate::tensor::{DType, Number, Tensor};

/// The indices that are read at once.
pub(super) const BLOCK: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct SlotReader<'a> {
    pub indices: &'a Indices,
    tensor: &'a Tensor<'a>,
}

impl<'a> SlotReader<'a> {
    pub fn new(indices: &'a Indices, tensor: &'a Tensor) -> SlotReader<'a> {
        SlotReader { indices, tensor }
    }

    /// The slots from position `start` on. Whichever bad index it meets, the error is for the first of all.
    pub fn read(&self, start: usize, slots: &mut [u32]) -> Result<()> {
        let Indices { bounds, range, .. } = self.indices;
        if self.indices.encoding == crate::program::Encoding::Offsets {
            for (slot, position) in slots.iter_mut().zip(start..) {
                *slot = self.indices.slot(self.tensor, position)?.map_or(SKIPPED, |slot| slot as u32);
            }
            return Ok(());
        }
        let tuples = start * bounds.len()..(start + slots.len()) * bounds.len();
        macro_rules! narrow_as {
            ($($name:ident: $type:ty),*) => {
                match self.tensor.dtype() {
                    $(DType::$name => narrow(&self.tensor.numbers::<$type>()[tuples], bounds, range.wraps, slots),)*
                    _ => false,
                }
            };
        }
        let all_in_range =
            narrow_as!(U8: u8, U16: u16, U32: u32, U64: u64, I8: i8, I16: i16, I32: i32, I64: i64);
        if all_in_range || range.skips { Ok(()) } else { self.indices.check(self.tensor) }
    }

    /// The memory of the indices at these positions, as far as there are any.
    pub fn bytes(&self, positions: Range<usize>) -> &'a [u8] {
        if self.indices.encoding == crate::program::Encoding::Offsets {
            return &[];
        }
        let size = self.indices.bounds.len() * self.tensor.dtype().size();
        let count = self.indices.count;
        &self.tensor.bytes()[positions.start.min(count) * size..positions.end.min(count) * size]
    }

    pub fn check(&self) -> Result<()> {
        let count = self.indices.count;
        let mut slots = [0; BLOCK];
        (0..count)
            .step_by(BLOCK)
            .try_for_each(|start| self.read(start, &mut slots[..BLOCK.min(count - start)]))
    }
}

/// Returns whether every index is in range. The slot of one that is not is [`SKIPPED`].
#[inline(never)]
fn narrow<I: Number + Into<i128>>(indices: &[I], bounds: &[usize], wraps: bool, slots: &mut [u32]) -> bool {
    // Whatever is still negative after wrapping becomes a huge unsigned number.
    let unsigned = |index: I, bound: usize| {
        let index: i128 = index.into();
        (index as u64).wrapping_add(if index < 0 && wraps { bound as u64 } else { 0 })
    };
    let mut greatest = 0;
    if let [bound] = *bounds {
        if copy_if_plain(indices, bound, slots) {
            return true;
        }
        vectorized!(for (slot, &index) in slots.iter_mut().zip(indices) {
            let index = unsigned(index, bound);
            *slot = if index < bound as u64 { index as u32 } else { SKIPPED };
            greatest = greatest.max(*slot);
        });
        return greatest != SKIPPED;
    }
    // A member at a time, which makes each loop a simple one.
    slots.fill(0);
    for (member, &bound) in bounds.iter().enumerate() {
        for (slot, tuple) in slots.iter_mut().zip(indices.chunks_exact(bounds.len())) {
            let index = unsigned(tuple[member], bound);
            let is_valid = (index < bound as u64) & (*slot != SKIPPED);
            *slot =
                if is_valid { slot.wrapping_mul(bound as u32).wrapping_add(index as u32) } else { SKIPPED };
            greatest = greatest.max(*slot);
        }
    }
    greatest != SKIPPED
}

/// The usual case, in a few instructions: returns whether all indices lie in `[0, bound)`.
#[inline(always)]
fn copy_if_plain<I: Number + Into<i128>>(indices: &[I], bound: usize, slots: &mut [u32]) -> bool {
    vectorized!({
        let mut bits = 0;
        let mut greatest = 0;
        for (slot, &index) in slots.iter_mut().zip(indices) {
            let index = index.into() as u64;
            *slot = index as u32;
            (bits, greatest) = (bits | if size_of::<I>() > 4 { index } else { 0 }, greatest.max(*slot));
        }
        // A bound is below 2^31, where no negative index of up to 32 bits lands.
        bits >> 32 == 0 && (greatest as usize) < bound
    })
}

/// All the slots. Steps that read the same indices in the same way share them.
pub(super) fn check(cpu: &Cpu, indices: &Indices, registers: &Registers) -> Result<Tensor<'static>> {
    registers.value(indices.tensor).memo.get_or(
        (indices.bounds.clone(), indices.range, indices.count),
        || {
            let reader = SlotReader::new(indices, &registers[indices.tensor]);
            let mut slots = cpu.memory.take(DType::U32, indices.count)?;
            let parts = slots.as_mut_slice().chunks_mut(2 * Workers::GRAIN).enumerate().collect();
            cpu.workers.for_each(parts, |(part, slots)| reader.read(part * 2 * Workers::GRAIN, slots))?;
            Ok(Tensor::from_buffer(DType::U32, &[indices.count], slots))
        },
    )
}
