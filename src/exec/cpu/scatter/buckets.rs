//! Sorts the indices by the tile that owns their slot, once, so that work does not grow with the tiles.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::exec::Memo;
use crate::exec::cpu::Cpu;
use crate::exec::cpu::slots::SlotReader;
use crate::program::{Indexing, SKIPPED};
use crate::tensor::{Buffer, DType};
use crate::tile::{Tile, Tiling};

/// Each chunk of the indices is sorted on its own, in cache and by one thread.
const CHUNK: usize = 1 << 16;

pub(super) struct Buckets {
    /// A slot and a position in the chunk, for each index that is not skipped.
    entries: Buffer,
    /// For each chunk, where each bucket's entries start, and where the last one's end.
    starts: Vec<u32>,
    buckets: usize,
    /// With an index for each element, each part of the columns has buckets of its own.
    column_parts: usize,
}

impl Buckets {
    /// Steps that cut the same indices in the same way share their buckets.
    pub fn shared(
        cpu: &Cpu,
        memo: &Memo,
        reader: SlotReader,
        indexing: &Indexing,
        tiling: &Tiling,
    ) -> Result<Arc<Buckets>> {
        let columns = if indexing.indices_per_update() == 1 { vec![0, 1] } else { tiling.columns.clone() };
        let key = (
            reader.indices.bounds.clone(),
            reader.indices.range,
            reader.indices.count,
            tiling.slots.clone(),
            columns.clone(),
        );
        memo.get_or(key, || Buckets::new(cpu, reader, &tiling.slots, &columns).map(Arc::new))
    }

    fn new(cpu: &Cpu, reader: SlotReader, slot_cuts: &[usize], column_cuts: &[usize]) -> Result<Buckets> {
        let count = reader.indices.count;
        let column_parts = column_cuts.len() - 1;
        let columns = column_cuts[column_cuts.len() - 1];
        let buckets = (slot_cuts.len() - 1) * column_parts;
        let parts = PartFinder::new(slot_cuts);
        let mut entries = cpu.memory.take(DType::U64, count)?;
        let mut starts = vec![0; count.div_ceil(CHUNK) * (buckets + 1)];
        let chunks = entries
            .as_mut_slice::<[u32; 2]>()
            .chunks_mut(CHUNK)
            .zip(starts.chunks_mut(buckets + 1))
            .enumerate()
            .collect();
        let prepare = || Ok((vec![0; CHUNK.min(count)], Vec::new()));
        cpu.workers.for_each_with(
            chunks,
            prepare,
            |(slots, keys): &mut (Vec<u32>, Vec<u32>),
             (chunk, (entries, starts)): (usize, (&mut [[u32; 2]], &mut [u32]))| {
                let slots = &mut slots[..entries.len()];
                reader.read(chunk * CHUNK, slots)?;
                let key = |(position, &slot): (usize, &u32)| match slot {
                    SKIPPED => buckets as u32,
                    _ if column_parts == 1 => parts.find(slot) as u32,
                    _ => {
                        (parts.find(slot) * column_parts + Tiling::part_of(column_cuts, position % columns))
                            as u32
                    }
                };
                keys.clear();
                keys.extend((chunk * CHUNK..).zip(&*slots).map(key));
                // A counting sort, filled from the back so that the ends turn into the starts.
                keys.iter().for_each(|&key| starts[key as usize] += 1);
                (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
                for (position, (&key, &slot)) in keys.iter().zip(&*slots).enumerate().rev() {
                    starts[key as usize] -= 1;
                    entries[starts[key as usize] as usize] = [slot, position as u32];
                }
                Ok(())
            },
        )?;
        Ok(Buckets { entries, starts, buckets, column_parts })
    }

    pub fn bucket_of(&self, tiling: &Tiling, tile: &Tile) -> usize {
        let columns =
            if self.column_parts == 1 { 0 } else { Tiling::part_of(&tiling.columns, tile.columns.start) };
        Tiling::part_of(&tiling.slots, tile.slots.start) * self.column_parts + columns
    }

    pub fn is_idle(&self, tiling: &Tiling, tile: &Tile) -> bool {
        let bucket = self.bucket_of(tiling, tile);
        self.starts.chunks(self.buckets + 1).all(|starts| starts[bucket] == starts[bucket + 1])
    }

    /// A bucket's entries among `positions`, in order: for each chunk, its first position and its entries.
    pub fn entries(
        &self,
        bucket: usize,
        positions: Range<usize>,
    ) -> impl Iterator<Item = (usize, &[[u32; 2]])> {
        (positions.start / CHUNK..positions.end.div_ceil(CHUNK)).map(move |chunk| {
            let first = chunk * CHUNK;
            let starts = &self.starts[chunk * (self.buckets + 1) + bucket..];
            let entries =
                &self.entries.as_slice::<[u32; 2]>()[first..][starts[0] as usize..starts[1] as usize];
            let before = |end: usize| entries.partition_point(|entry| first + (entry[1] as usize) < end);
            (first, &entries[before(positions.start)..before(positions.end)])
        })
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
