//! Checks indices of any dtype and strides, and narrows them to `u32` slots, a cache-sized block at a time.
//! This is why no kernel is compiled for each index type.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{Cpu, pieces};
use crate::error::Result;
use crate::machine::{Span, vectorized};
use crate::program::{Encoding, Extent, IndexLayout, IndexRange, SKIPPED, check_offsets, out_of_range};
use crate::tensor::{DType, Memo, Tensor, TensorView, with_integer};
use crate::workers::Workers;

/// The indices that are read at once.
pub(super) const BLOCK: usize = 1024;

/// Indices, and the rule by which they name slots.
#[derive(Clone, Copy)]
pub(crate) struct SlotReader<'a> {
    /// In row-major order, the members of one tuple after another.
    pub indices: &'a TensorView<'a>,
    /// The number of tuples, or of the updates that offsets cut.
    pub count: usize,
    pub bounds: &'a [usize],
    pub range: IndexRange,
    pub encoding: Encoding,
}

/// The slots of a scatter or gather in the lowered form.
#[derive(Clone, Copy)]
pub(crate) struct Slots<'a> {
    pub reader: SlotReader<'a>,
    pub extent: Extent,
    pub layout: IndexLayout,
}

impl Slots<'_> {
    /// How many indices each update has.
    pub fn per_update(&self) -> usize {
        if self.layout == IndexLayout::PerElement { self.extent.columns } else { 1 }
    }

    /// Which of an update's indices these columns have.
    pub fn of_columns(&self, columns: &Range<usize>) -> Range<usize> {
        if self.layout == IndexLayout::PerElement { columns.clone() } else { 0..1 }
    }

    /// The position of a group's first index.
    pub fn first_of(&self, group: usize) -> usize {
        if self.layout == IndexLayout::Shared { 0 } else { group * self.extent.updates * self.per_update() }
    }
}

impl<'a> SlotReader<'a> {
    /// Whether a slot can be [`SKIPPED`].
    pub fn may_skip(&self) -> bool {
        self.range.skips
    }

    /// The slots from position `start` on. Whichever bad index it meets, the error is for the first of all.
    /// Offsets must have been checked.
    pub fn read(&self, start: usize, slots: &mut [u32]) -> Result<()> {
        if self.read_unchecked(start, slots) || self.range.skips {
            return Ok(());
        }
        self.find_fault()
    }

    pub fn check(&self) -> Result<()> {
        if self.encoding == Encoding::Offsets {
            let bytes = self.indices.dense_bytes().unwrap_or_default();
            return with_integer!(self.indices.dtype, I => {
                check_offsets(cast_slice::<u8, I>(bytes).iter().map(|&offset| offset.into()), self.count)
            });
        }
        if self.range.skips || self.bounds.is_empty() {
            return Ok(());
        }
        let mut slots = [0; BLOCK / 4];
        pieces(0..self.count, slots.len())
            .try_for_each(|block| self.read(block.start, &mut slots[..block.len()]))
    }

    /// All the slots, as `u32`. Steps that read the same indices in the same way share them.
    pub fn all(&self, cpu: &Cpu) -> Result<Tensor<'static>> {
        self.remembered((), || {
            let mut slots = cpu.memory.take(DType::U32, self.count)?;
            let parts = slots.as_mut_slice().chunks_mut(Workers::GRAIN).enumerate().collect();
            cpu.workers.for_each(parts, |(part, slots)| self.read(part * Workers::GRAIN, slots))?;
            Ok(Tensor::from_buffer(DType::U32, &[self.count], slots))
        })
    }

    /// Whether more than `count` of the indices are in range. It stops reading when it knows.
    pub fn reaches_more_than(&self, count: usize) -> bool {
        if self.encoding == Encoding::Offsets {
            return self.index(self.indices.len() - 1) - self.index(0) > count as i128;
        }
        let mut slots = [0; BLOCK];
        let mut reached = 0;
        pieces(0..self.count, BLOCK).any(|block| {
            let slots = &mut slots[..block.len()];
            self.read_unchecked(block.start, slots);
            reached += slots.iter().filter(|&&slot| slot != SKIPPED).count();
            reached > count
        })
    }

    /// The offsets, which must be dense and have been checked.
    pub(super) fn read_offsets(&self, out: &mut [u32]) {
        let bytes = self.indices.dense_bytes().unwrap_or_default();
        with_integer!(self.indices.dtype, I => {
            out.iter_mut().zip(cast_slice::<u8, I>(bytes)).for_each(|(out, &offset)| *out = i128::from(offset) as u32);
        });
    }

    /// What `derive` makes of these slots and `key`, from the indices' memo if they have one.
    pub(super) fn remembered<K, V>(&self, key: K, derive: impl FnOnce() -> Result<V>) -> Result<V>
    where
        K: PartialEq + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
    {
        match self.indices.memo {
            Some(memo) => {
                Memo::get_or(memo, (key, self.bounds.to_vec(), self.count, self.range, self.encoding), derive)
            }
            None => derive(),
        }
    }

    /// The updates that can reach these slots.
    pub fn updates_of(&self, slots: &Range<usize>) -> Range<usize> {
        match self.encoding {
            Encoding::Tuples => 0..usize::MAX,
            Encoding::Offsets => self.index(slots.start) as usize..self.index(slots.end) as usize,
        }
    }

    /// The memory of the indices from this position on, for prefetching.
    pub(super) fn upcoming(&self, position: usize) -> (Span<'a, u8>, usize) {
        let size = self.bounds.len() * self.indices.dtype.size();
        (self.indices.span.skip(position * size), size)
    }

    /// Returns whether every index is in range. The slot of any other is [`SKIPPED`].
    fn read_unchecked(&self, start: usize, slots: &mut [u32]) -> bool {
        if self.encoding == Encoding::Offsets {
            self.read_segments(start, slots);
            return true;
        }
        let members = self.bounds.len();
        let size = members * self.indices.dtype.size();
        if let Some(bytes) = self.indices.dense_bytes() {
            return self.narrow(&bytes[start * size..][..slots.len() * size], slots);
        }
        let mut staged = [0u64; BLOCK / 4];
        let staged: &mut [u8] = cast_slice_mut(&mut staged);
        let at_once = staged.len() / size;
        let mut are_valid = true;
        for (first, slots) in (start..).step_by(at_once).zip(slots.chunks_mut(at_once)) {
            let bytes = &mut staged[..slots.len() * size];
            self.indices.copy_out(first * members, bytes);
            are_valid &= self.narrow(bytes, slots);
        }
        are_valid
    }

    fn narrow(&self, bytes: &[u8], slots: &mut [u32]) -> bool {
        with_integer!(self.indices.dtype, I => self.narrow_as::<I>(if bytes.is_empty() { &[] } else { cast_slice(bytes) }, slots))
    }

    #[inline(never)]
    fn narrow_as<I: Pod + Into<i128>>(&self, indices: &[I], slots: &mut [u32]) -> bool {
        if let &[bound] = self.bounds
            && copy_if_plain(indices, bound, slots)
        {
            return true;
        }
        // A member at a time, which makes each loop a simple one.
        slots.fill(0);
        let mut are_valid = true;
        for (member, &bound) in self.bounds.iter().enumerate() {
            // Whatever is still negative after wrapping becomes a huge unsigned number.
            let turn = if self.range.wraps { bound as u64 } else { 0 };
            for (slot, tuple) in slots.iter_mut().zip(indices.chunks_exact(self.bounds.len())) {
                let index: i128 = tuple[member].into();
                let wrapped = (index as u64).wrapping_add(if index < 0 { turn } else { 0 });
                let is_in_range = wrapped < bound as u64;
                are_valid &= is_in_range;
                let combined = slot.wrapping_mul(bound as u32).wrapping_add(wrapped as u32);
                *slot = std::hint::select_unpredictable(is_in_range & (*slot != SKIPPED), combined, SKIPPED);
            }
        }
        are_valid
    }

    fn read_segments(&self, start: usize, slots: &mut [u32]) {
        with_integer!(self.indices.dtype, I => {
            let offsets = self.indices.span.cast::<I>();
            let step = self.indices.strides[0];
            let offset = |at: usize| i128::from(offsets.get(self.indices.offset.wrapping_add_signed(at as isize * step))) as usize;
            fill_segments(offset, self.indices.len(), start, slots);
        });
    }

    /// One index, of any tuple.
    fn index(&self, position: usize) -> i128 {
        with_integer!(self.indices.dtype, I => {
            let mut index: [I; 1] = [0];
            self.indices.copy_out(position, cast_slice_mut(&mut index));
            index[0].into()
        })
    }

    /// The error for the first index that is out of range, of which there must be one.
    pub(super) fn find_fault(&self) -> Result<()> {
        let members = self.bounds.len();
        let mut slots = [0; BLOCK];
        let faulty = pieces(0..self.count, BLOCK)
            .find(|block| !self.read_unchecked(block.start, &mut slots[..block.len()]));
        for position in faulty.map_or(0..0, |block| block.start * members..block.end * members) {
            let index = self.index(position);
            let size = self.bounds[position % members] as i128;
            let least = if self.range.wraps { -size } else { 0 };
            if !(least..size).contains(&index) {
                return Err(out_of_range(index, position, &self.indices.shape, least..size));
            }
        }
        Err(crate::error::fault!(IndexOutOfRange, "the indices were changed while they were read"))
    }
}

/// The usual case, in a few instructions: returns whether all indices lie in `[0, bound)`.
#[inline(always)]
fn copy_if_plain<I: Pod + Into<i128>>(indices: &[I], bound: usize, slots: &mut [u32]) -> bool {
    vectorized!({
        let mut high_bits = 0;
        let mut greatest = 0;
        for (slot, &index) in slots.iter_mut().zip(indices) {
            let index = index.into() as u64;
            *slot = index as u32;
            high_bits |= if size_of::<I>() > 4 { index } else { 0 };
            greatest = greatest.max(*slot);
        }
        // A bound is below 2^31, where no negative index of up to 32 bits lands.
        high_bits >> 32 == 0 && (greatest as usize) < bound
    })
}

/// The segment of each update from `start` on, among `count` offsets.
fn fill_segments(offset: impl Fn(usize) -> usize, count: usize, start: usize, slots: &mut [u32]) {
    // The first offset beyond the start ends its segment.
    let mut beyond = 0..count;
    while !beyond.is_empty() {
        let middle = beyond.start + beyond.len() / 2;
        if offset(middle) <= start { beyond.start = middle + 1 } else { beyond.end = middle }
    }
    let mut filled = 0;
    for end in beyond.start..count {
        if filled == slots.len() {
            return;
        }
        let until = offset(end).saturating_sub(start).clamp(filled, slots.len());
        // Before the first offset that is one less than 0, which is SKIPPED.
        slots[filled..until].fill((end as u32).wrapping_sub(1));
        filled = until;
    }
    slots[filled..].fill(SKIPPED);
}
