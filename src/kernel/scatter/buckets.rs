//! Sorts the indices by the tile that owns their slot, once, so that work does not grow with the tiles.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::kernel::Cpu;
use crate::kernel::slots::{SlotReader, Slots};
use crate::program::SKIPPED;
use crate::tensor::{Buffer, DType};
use crate::tile::{Tile, Tiling};

/// An index that is not skipped: its slot, and its position in its chunk.
type Routed = [u32; 2];

/// Each chunk of the indices is sorted on its own, in cache and by one thread.
pub(super) struct Buckets {
    cuts: Cuts,
    chunk: usize,
    routed: Buffer,
    /// For each chunk, where each bucket starts, and where the last one ends.
    starts: Buffer,
}

#[derive(Clone, PartialEq)]
struct Cuts {
    slots: Vec<usize>,
    /// With an index for each element, each part of the columns has buckets of its own.
    columns: Vec<usize>,
}

impl Cuts {
    fn column_parts(&self) -> usize {
        self.columns.len() - 1
    }

    fn buckets(&self) -> usize {
        (self.slots.len() - 1) * self.column_parts()
    }

    fn bucket_of(&self, tile: &Tile) -> usize {
        let columns =
            if self.column_parts() == 1 { 0 } else { Tiling::part_of(&self.columns, tile.columns.start) };
        Tiling::part_of(&self.slots, tile.slots.start) * self.column_parts() + columns
    }
}

impl Buckets {
    /// Steps that cut the same indices in the same way share their buckets.
    pub fn shared(cpu: &Cpu, slots: &Slots, tiling: &Tiling) -> Result<Arc<Buckets>> {
        let columns = if slots.per_update() == 1 { vec![0, 1] } else { tiling.columns.to_vec() };
        let cuts = Cuts { slots: tiling.slots.to_vec(), columns };
        slots.reader.remembered(cuts.clone(), || Buckets::new(cpu, slots.reader, cuts).map(Arc::new))
    }

    fn new(cpu: &Cpu, reader: SlotReader, cuts: Cuts) -> Result<Buckets> {
        // A chunk for each thread at least, unless its list of starts would then outweigh it.
        let least = (4 * cuts.buckets()).max(1 << 12);
        let chunk = reader.count.div_ceil(cpu.workers.threads()).min(1 << 16).max(least);
        let per_chunk = cuts.buckets() + 1;
        let mut routed = cpu.memory.take(DType::U64, reader.count)?;
        let mut starts = cpu.memory.take(DType::U32, reader.count.div_ceil(chunk) * per_chunk)?;
        let finder = PartFinder::new(&cuts.slots);
        let chunks = routed.as_mut_slice().chunks_mut(chunk).zip(starts.as_mut_slice().chunks_mut(per_chunk));
        let prepare = || cpu.memory.scratch::<u32>(2 * chunk.min(reader.count));
        cpu.workers.for_each_with(
            chunks.enumerate().collect(),
            prepare,
            |room, (number, (routed, starts)): (usize, (&mut [Routed], _))| {
                let (slots, keys) = room.as_mut_slice()[..2 * routed.len()].split_at_mut(routed.len());
                reader.read(number * chunk, slots)?;
                find_buckets(&cuts, &finder, number * chunk, slots, keys);
                sort(slots, keys, routed, starts);
                Ok(())
            },
        )?;
        Ok(Buckets { cuts, chunk, routed, starts })
    }

    pub fn is_idle(&self, tile: &Tile) -> bool {
        let bucket = self.cuts.bucket_of(tile);
        self.starts
            .as_slice::<u32>()
            .chunks(self.cuts.buckets() + 1)
            .all(|starts| starts[bucket] == starts[bucket + 1])
    }

    /// A tile's indices among `positions`, in order: for each chunk, its first position and the tile's.
    pub fn routed_to(
        &self,
        tile: &Tile,
        positions: Range<usize>,
    ) -> impl Iterator<Item = (usize, &[Routed])> {
        let bucket = self.cuts.bucket_of(tile);
        (positions.start / self.chunk..positions.end.div_ceil(self.chunk)).map(move |chunk| {
            let first = chunk * self.chunk;
            let starts = &self.starts.as_slice::<u32>()[chunk * (self.cuts.buckets() + 1) + bucket..];
            let routed = &self.routed.as_slice::<Routed>()[first..][starts[0] as usize..starts[1] as usize];
            let before =
                |end: usize| routed.partition_point(|&[_, position]| first + (position as usize) < end);
            (first, &routed[before(positions.start)..before(positions.end)])
        })
    }
}

/// A skipped index gets the bucket after the last.
fn find_buckets(cuts: &Cuts, finder: &PartFinder, first: usize, slots: &[u32], keys: &mut [u32]) {
    let column_parts = cuts.column_parts();
    let columns = cuts.columns[column_parts];
    for ((position, &slot), key) in (first..).zip(slots).zip(keys) {
        *key = match slot {
            SKIPPED => cuts.buckets(),
            _ if column_parts == 1 => finder.find(slot),
            _ => finder.find(slot) * column_parts + Tiling::part_of(&cuts.columns, position % columns),
        } as u32;
    }
}

/// A counting sort, filled from the back so that the ends turn into the starts.
fn sort(slots: &[u32], keys: &[u32], routed: &mut [Routed], starts: &mut [u32]) {
    starts.fill(0);
    keys.iter().for_each(|&key| starts[key as usize] += 1);
    (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
    for (position, (&key, &slot)) in keys.iter().zip(slots).enumerate().rev() {
        starts[key as usize] -= 1;
        routed[starts[key as usize] as usize] = [slot, position as u32];
    }
}

/// Finds a slot's part by a table lookup and, near a cut, a step or two.
struct PartFinder<'a> {
    cuts: &'a [usize],
    shift: u32,
    first_parts: Vec<u32>,
}

impl<'a> PartFinder<'a> {
    fn new(cuts: &'a [usize]) -> PartFinder<'a> {
        let slots = cuts[cuts.len() - 1];
        let shift = (slots / (16 * cuts.len())).max(1).ilog2();
        let first_parts =
            (0..slots).step_by(1 << shift).map(|slot| Tiling::part_of(cuts, slot) as u32).collect();
        PartFinder { cuts, shift, first_parts }
    }

    #[inline(always)]
    fn find(&self, slot: u32) -> usize {
        let mut part = self.first_parts[(slot >> self.shift) as usize] as usize;
        while self.cuts[part + 1] <= slot as usize {
            part += 1;
        }
        part
    }
}
