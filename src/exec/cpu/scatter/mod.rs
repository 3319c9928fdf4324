//! The scatter. Each tile owns a block of the output, streams the updates that fall in it, in order, and
//! folds them in. No two tiles write one element, so the bits cannot depend on the threads.

mod buckets;
mod feed;
mod kernel;
mod state;
mod stream;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytemuck::cast_slice_mut;
use half::{bf16, f16};
use ndarray::s;

use self::buckets::Buckets;
use self::feed::Feeder;
use self::state::{Fold, Partial, State};
use self::stream::Stream;
use super::arithmetic::{Arithmetic, Widen, with_arithmetic};
use super::blocks::{self, Block};
use super::lanes::fill;
use super::slots::{BLOCK, SlotReader};
use super::{Cpu, pieces};
use crate::error::Result;
use crate::exec::Registers;
use crate::machine;
use crate::program::{IndexLayout, Record, Reduction, Scatter, Start};
use crate::tensor::{Buffer, DType, Number, with_number, with_word};
use crate::tile::{Tile, Tiling};

/// Up to this many parts of the slots, each tile picking out its own indices is cheaper than bucketing them.
const MOST_RESCANS: usize = 4;

/// `outputs[0]` already holds the initial values if `in_place`.
pub(super) fn scatter(
    cpu: &Cpu,
    step: &Scatter,
    tiling: &Tiling,
    registers: &Registers,
    outputs: &mut [&mut [u8]],
    in_place: bool,
) -> Result<()> {
    let indices = &step.indexing.indices;
    let dtype = step.updates.dtype();
    let reader = SlotReader::new(indices, &registers[indices.tensor]);
    if outputs[0].is_empty() {
        // There is no slot, so any trail is of skipped updates.
        outputs.iter_mut().for_each(|output| output.fill(0));
        return reader.check();
    }
    let memo = &registers.value(indices.tensor).memo;
    let bucketed = tiling.parts().slots > if memo.lasting { 1 } else { MOST_RESCANS };
    let buckets = bucketed.then(|| Buckets::shared(cpu, memo, reader, &step.indexing, tiling)).transpose()?;

    let (table, second) =
        outputs.split_first_mut().map(|(table, rest)| (&mut **table, rest.first_mut())).unwrap_or_default();
    let (winners, trail): (&mut [i64], &[AtomicU32]) = match (step.record, second) {
        (Record::Winners, Some(winners)) => (cast_slice_mut(winners), &[]),
        (Record::Trail, Some(trail)) => {
            if indices.range.skips {
                trail.fill(0);
            }
            (&mut [], machine::as_atomics(cast_slice_mut(trail)))
        }
        _ => (&mut [], &[]),
    };
    let job = Job { cpu, step, tiling, registers, reader, buckets, trail, in_place };
    match dtype {
        _ if step.reduction == Reduction::None => with_word!(dtype, W => job.run::<W, W>(table, winners)),
        DType::F16 => job.run::<f16, f32>(table, winners),
        DType::BF16 => job.run::<bf16, f32>(table, winners),
        _ if dtype.is_integer() && step.reduction.averages() => with_number!(
            @match dtype, T, job.run::<T, i128>(table, winners), Bool: u8, U8: u8, U16: u16, U32: u32, U64: u64,
            I8: i8, I16: i16, I32: i32, I64: i64, F16: i64, BF16: i64, F32: i64, F64: i64
        ),
        _ => with_arithmetic!(dtype, T => job.run::<T, T>(table, winners)),
    }
}

struct Job<'a> {
    cpu: &'a Cpu,
    step: &'a Scatter,
    tiling: &'a Tiling,
    registers: &'a Registers<'a>,
    reader: SlotReader<'a>,
    buckets: Option<Arc<Buckets>>,
    trail: &'a [AtomicU32],
    in_place: bool,
}

/// A block of the outputs, and the tiles that compute it: one for each run of the updates.
struct Owner<'a, T> {
    tiles: &'a [Tile],
    table: Block<'a, T>,
    winners: Option<Block<'a, i64>>,
}

/// What each thread keeps from tile to tile.
struct Scratch<'a> {
    stream: Stream<'a>,
    feeder: Feeder<'a>,
}

impl<'a> Job<'a> {
    /// `T` is an element, and `A` its accumulator.
    fn run<T: Widen<A>, A: Arithmetic>(&'a self, table: &mut [u8], winners: &mut [i64]) -> Result<()> {
        let tiling = self.tiling;
        let tiles = self.tiling.tiles();
        let cuts = [&tiling.groups[..], &tiling.slots, &tiling.columns];
        let mut winners =
            if winners.is_empty() { Vec::new() } else { blocks::split(winners, cuts) }.into_iter();
        let blocks =
            tiles.chunks(tiling.parts().updates).zip(blocks::split(cast_slice_mut::<_, T>(table), cuts));
        let mut owners: Vec<Owner<T>> =
            blocks.map(|(tiles, table)| Owner { tiles, table, winners: winners.next() }).collect();
        let workers = &self.cpu.workers;
        let prepare = || self.scratch();
        if tiling.parts().updates == 1 {
            return workers
                .for_each_with(owners, prepare, |scratch, owner| self.run_whole::<T, A>(scratch, owner));
        }

        let mut partials: Vec<Option<Partial<A>>> = tiles.iter().map(|_| None).collect();
        let runs = owners.iter_mut().flat_map(|Owner { tiles, table, .. }| {
            let mut table = Some(table);
            tiles.iter().map(move |tile| (tile, table.take()))
        });
        workers.for_each_with(
            runs.zip(&mut partials).collect(),
            prepare,
            |scratch, ((tile, table), partial)| {
                *partial = Some(self.run_part(scratch, tile, table)?);
                Ok(())
            },
        )?;
        workers.for_each(
            owners.into_iter().zip(partials.chunks_mut(tiling.parts().updates)).collect(),
            |(mut owner, runs)| {
                let fold = Fold::first_run::<T>(self.step, &owner.tiles[0]);
                let mut runs = runs.iter_mut().flatten();
                if let Some(first) = runs.next() {
                    runs.for_each(|later| first.state().merge(&later.state(), &fold));
                    first.state().store(&fold, &mut owner.table, owner.winners.as_mut());
                }
                Ok(())
            },
        )
    }

    /// A tile that sees all the updates.
    fn run_whole<T: Widen<A>, A: Arithmetic>(
        &self,
        scratch: &mut Scratch,
        mut owner: Owner<T>,
    ) -> Result<()> {
        let tile = &owner.tiles[0];
        let is_idle = |buckets: &Arc<Buckets>| buckets.is_idle(self.tiling, tile);
        if self.in_place && owner.winners.is_none() && self.buckets.as_ref().is_some_and(is_idle) {
            return Ok(());
        }
        let fold = Fold::first_run::<T>(self.step, tile);
        for groups in self.spans(tile) {
            let part = s![groups.start - tile.groups.start..groups.end - tile.groups.start, .., ..];
            let mut table = owner.table.slice_mut(part);
            let mut winners = owner.winners.as_mut().map(|winners| winners.slice_mut(part));
            self.seed(tile, groups.start, &mut table);
            let is_accumulator = self.step.separate_accumulator().is_none() && winners.is_none();
            if let Some(values) = table.as_slice_mut().filter(|_| is_accumulator) {
                let mut counts = fold.zeroed_counts(self.cpu, values.len())?;
                let counts = counts.as_mut().map(Buffer::as_mut_slice).unwrap_or_default();
                let mut state = State { values: cast_slice_mut(values), counts, winners: &mut [] };
                self.fold::<T, A>(scratch, tile, groups, &fold, &mut state)?;
                state.finish_in_place(&fold);
            } else {
                let mut partial = Partial::load(self.cpu, &fold, &mut table)?;
                self.fold::<T, A>(scratch, tile, groups, &fold, &mut partial.state())?;
                partial.state().store(&fold, &mut table, winners.as_mut());
            }
        }
        Ok(())
    }

    /// A tile that sees one run of the updates. The first starts from the `table`.
    fn run_part<T: Widen<A>, A: Arithmetic>(
        &self,
        scratch: &mut Scratch,
        tile: &Tile,
        table: Option<&mut Block<T>>,
    ) -> Result<Partial<A>> {
        let per_group = tile.slots.len() * tile.columns.len();
        let (fold, mut partial) = match table {
            Some(table) => {
                let fold = Fold::first_run::<T>(self.step, tile);
                self.seed(tile, tile.groups.start, table);
                let partial = Partial::load(self.cpu, &fold, table)?;
                (fold, partial)
            }
            None => {
                let (fold, identity) = Fold::later_run::<T>(self.step, tile);
                let partial = Partial::filled(self.cpu, &fold, tile.groups.len() * per_group, identity)?;
                (fold, partial)
            }
        };
        for groups in self.spans(tile) {
            let elements =
                (groups.start - tile.groups.start) * per_group..(groups.end - tile.groups.start) * per_group;
            self.fold::<T, A>(scratch, tile, groups, &fold, &mut partial.state().part(elements, &fold))?;
        }
        Ok(partial)
    }

    /// A tile's groups: one at a time, or as many small ones as fill a batch and stay in cache.
    fn spans(&self, tile: &Tile) -> impl Iterator<Item = Range<usize>> + use<> {
        const ELEMENTS: usize = 1 << 13;
        let extent = self.step.indexing.extent;
        let in_cache = ELEMENTS / (extent.slots.max(extent.updates) * extent.columns);
        let at_once = if 4 * extent.updates > BLOCK { 1 } else { in_cache.max(1) };
        pieces(tile.groups.clone(), at_once)
    }

    /// Writes the initial values of a tile's block, from `first_group` on.
    fn seed<T: Number>(&self, tile: &Tile, first_group: usize, table: &mut Block<T>) {
        let extent = self.step.indexing.extent;
        let rows = tile.slots.len();
        let dtype = self.step.updates.dtype();
        match self.step.start {
            _ if self.in_place => {}
            Start::Fill(value) => blocks::for_each_piece(table, |_, piece| {
                fill(cast_slice_mut(piece), dtype, value.cast(dtype))
            }),
            Start::Tensor(initial) => blocks::for_each_piece(table, |row, piece| {
                let row = (first_group + row / rows) * extent.slots + tile.slots.start + row % rows;
                piece.copy_from_slice(
                    &self.registers[initial].numbers()[row * extent.columns + tile.columns.start..]
                        [..piece.len()],
                );
            }),
        }
    }

    fn fold<T: Widen<A>, A: Arithmetic>(
        &self,
        Scratch { stream, feeder }: &mut Scratch,
        tile: &Tile,
        groups: Range<usize>,
        fold: &Fold<A>,
        state: &mut State<A>,
    ) -> Result<()> {
        let indexing = &self.step.indexing;
        let columns = if indexing.layout == IndexLayout::PerElement { 0..1 } else { tile.columns.clone() };
        let base = groups.start * indexing.extent.updates * indexing.indices_per_update();
        stream.for_each_batch(tile, groups, &mut |batch| {
            state.count(fold, batch.targets);
            feeder.for_each_feed(base, batch, columns.clone(), &mut |batch, feed| match self.step.record {
                Record::Nothing => {
                    kernel::fold::<T, A>(fold.reduction, state.values, fold.width, batch, &feed.cast())
                }
                Record::Winners => {
                    kernel::fold_with_winners::<T, A>(fold, state, batch, &feed.cast(), indexing)
                }
                Record::Trail => {
                    let row_len = indexing.extent.columns / indexing.indices_per_update();
                    let trail = &self.trail[(base * row_len + columns.start) * size_of::<T>() / 4..];
                    kernel::multiply_with_trail::<T, A>(
                        state.values,
                        fold.width,
                        batch,
                        &feed.cast(),
                        trail,
                        row_len,
                    );
                }
            })
        })
    }

    fn scratch(&'a self) -> Result<Scratch<'a>> {
        let stream = Stream::new(&self.step.indexing, self.tiling, self.reader, self.buckets.as_deref());
        Ok(Scratch { stream, feeder: Feeder::new(self.step, self.registers)? })
    }
}
