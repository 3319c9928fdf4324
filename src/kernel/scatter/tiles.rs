//! Runs a scatter's tiles: each from its initial values, through its updates, to its block of the output.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::accumulator::{Accumulator, Owned};
use super::batch::Batch;
use super::buckets::Buckets;
use super::feed::Feeder;
use super::job::{InitialValues, ScatterJob, Side};
use super::record::{self, Ledger, Numbering};
use super::rows;
use super::state::{FoldRule, Partial, State};
use super::stream::Stream;
use crate::error::Result;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::blocks::Block;
use crate::kernel::slots::Slots;
use crate::kernel::{Cpu, pieces};
use crate::machine::{self, core_cache};
use crate::program::{Extent, IndexLayout, Reduction};
use crate::tensor::{DType, Number, with_integer, with_word};
use crate::tile::{Routing, Tile, Tiling};

/// Without a tiling, the whole is one tile.
pub(crate) fn scatter(
    cpu: &Cpu,
    job: &ScatterJob,
    tiling: Option<&Tiling>,
    table: &mut [u8],
    side: Side,
) -> Result<()> {
    let reader = job.slots.reader;
    let mut winners: &mut [i64] = &mut [];
    let mut trail: &[AtomicU32] = &[];
    match side {
        Side::Nothing => {}
        Side::Winners(out) => winners = out,
        Side::Trail([]) => {}
        Side::Trail(out) => {
            if reader.may_skip() {
                out.fill(0);
            }
            trail = machine::as_atomics(cast_slice_mut(out));
        }
    }
    if table.is_empty() {
        return reader.check();
    }
    let buckets = match tiling {
        Some(tiling) => route(cpu, &job.slots, tiling)?,
        None => None,
    };
    let tiles = Tiles { cpu, job, tiling, buckets, trail, has_winners: !winners.is_empty() };
    match (job.folding.reduction, job.dtype) {
        (Reduction::None, dtype) => with_word!(dtype, W => tiles.run::<W, W>(table, winners)),
        (_, DType::F16) => tiles.run::<f16, f32>(table, winners),
        (_, DType::BF16) => tiles.run::<bf16, f32>(table, winners),
        (_, DType::F32) => tiles.run::<f32, f32>(table, winners),
        (_, DType::F64) => tiles.run::<f64, f64>(table, winners),
        (Reduction::Mean | Reduction::AddMean, dtype) => {
            with_integer!(dtype, T => tiles.run::<T, i128>(table, winners))
        }
        (Reduction::Max | Reduction::Min, dtype) => {
            with_integer!(dtype, T => tiles.run::<T, T>(table, winners))
        }
        // Signed integers wrap to the same bits.
        (Reduction::Sum | Reduction::Sub | Reduction::Mul | Reduction::Div, dtype) => {
            with_word!(dtype, W => tiles.run::<W, W>(table, winners))
        }
    }
}

/// The buckets, if the tiles are to find their updates in those.
pub(super) fn route(cpu: &Cpu, slots: &Slots, tiling: &Tiling) -> Result<Option<Arc<Buckets>>> {
    let routing = tiling.routing(slots.reader.encoding, slots.reader.is_lasting());
    (routing == Routing::Buckets).then(|| Buckets::shared(cpu, slots, tiling)).transpose()
}

/// What the tiles of one scatter have in common.
pub(super) struct Tiles<'a> {
    pub cpu: &'a Cpu,
    pub job: &'a ScatterJob<'a>,
    pub tiling: Option<&'a Tiling>,
    pub buckets: Option<Arc<Buckets>>,
    pub trail: &'a [AtomicU32],
    pub has_winners: bool,
}

impl Tiles<'_> {
    /// `T` is an element, and `A` its accumulator.
    fn run<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        table: &mut [u8],
        winners: &mut [i64],
    ) -> Result<()> {
        let table: &mut [T] = cast_slice_mut(table);
        let extent @ Extent { groups, slots, columns, .. } = self.job.slots.extent;
        let Some(tiling) = self.tiling else {
            let shape = [groups, slots, columns];
            let winners = self.has_winners.then_some(Block::Dense(winners, shape));
            return self.run_whole::<T, A>(
                &Tile::whole(extent),
                Owned { table: Block::Dense(table, shape), winners },
            );
        };
        let tiles = tiling.tiles();
        let partial = if tiling.parts().updates > 1 { size_of::<Partial<A>>() } else { 0 };
        let per_tile = size_of::<Tile>() + 2 * size_of::<Owned<T>>() + partial;
        let _lists = self.cpu.memory.charge_scratch(tiles.len() as u128 * per_tile as u128)?;
        let blocks = Owned::split(table, winners, tiling);
        match tiling.parts().updates {
            1 => self.cpu.workers.for_each(tiles.iter().zip(blocks).collect(), |(tile, owned)| {
                self.run_whole::<T, A>(tile, owned)
            }),
            runs => self.run_split::<T, A>(&tiles, runs, blocks),
        }
    }

    /// A tile that sees all the updates.
    fn run_whole<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        tile: &Tile,
        mut owned: Owned<T>,
    ) -> Result<()> {
        let is_in_place = matches!(self.job.initial, InitialValues::InPlace);
        let is_idle = || self.buckets.as_ref().is_some_and(|buckets| buckets.is_idle(tile));
        if owned.table.len() == 0 || (is_in_place && !self.has_winners && is_idle()) {
            return Ok(());
        }
        let rule = FoldRule::first_part::<T>(self.job, tile, self.has_winners);
        let mut feeder = self.feeder();
        self.with_stream(tile, &mut |stream| {
            for groups in self.spans(tile) {
                let mut own = owned.groups(groups.start - tile.groups.start..groups.end - tile.groups.start);
                self.copy_initial(tile, groups.start, &mut own.table);
                let mut accumulator = Accumulator::begin(self.cpu, &rule, own)?;
                let span = Tile { groups, ..tile.clone() };
                self.fold::<T, A>(stream, &mut feeder, &span, &rule, &mut accumulator.state())?;
                accumulator.finish();
            }
            Ok(())
        })
    }

    /// Each block has a tile for each of the `runs` of the updates. They fold apart, and are merged in order.
    fn run_split<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        tiles: &[Tile],
        runs: usize,
        mut blocks: Vec<Owned<T>>,
    ) -> Result<()> {
        let mut partials: Vec<Option<Partial<A>>> = tiles.iter().map(|_| None).collect();
        let mut tasks = Vec::new();
        for (owned, (tiles, partials)) in
            blocks.iter_mut().zip(tiles.chunks(runs).zip(partials.chunks_mut(runs)))
        {
            let mut first = Some(&mut owned.table);
            tasks.extend(tiles.iter().zip(partials).map(|(tile, partial)| (tile, first.take(), partial)));
        }
        self.cpu.workers.for_each(tasks, |(tile, table, partial)| {
            *partial = Some(self.run_part(tile, table)?);
            Ok(())
        })?;
        let merges = blocks.into_iter().zip(tiles.chunks(runs)).zip(partials.chunks_mut(runs)).collect();
        self.cpu.workers.for_each(merges, |((mut owned, tiles), partials)| {
            let rule = FoldRule::first_part::<T>(self.job, &tiles[0], self.has_winners);
            let mut partials = partials.iter_mut().flatten();
            if let Some(first) = partials.next() {
                let mut state = first.state();
                partials.for_each(|later| state.merge(&later.state(), &rule));
                state.store(&rule, &mut owned.table, owned.winners.as_mut());
            }
            Ok(())
        })
    }

    /// A tile that sees one run of the updates. The first starts from the `table`.
    fn run_part<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        tile: &Tile,
        table: Option<&mut Block<T>>,
    ) -> Result<Partial<A>> {
        let rule = match table {
            Some(_) => FoldRule::first_part::<T>(self.job, tile, self.has_winners),
            None => FoldRule::later_part::<T>(self.job, tile, self.has_winners),
        };
        let mut partial =
            Partial::new(self.cpu, &rule, [tile.groups.len(), tile.slots.len(), tile.columns.len()], true)?;
        let mut state = partial.state();
        match table {
            Some(table) => {
                self.copy_initial(tile, tile.groups.start, table);
                state.begin(&rule, table);
            }
            None => state.begin_with_fill(&rule),
        }
        if state.values.is_empty() {
            return Ok(partial);
        }
        let mut feeder = self.feeder();
        self.with_stream(tile, &mut |stream| {
            for groups in self.spans(tile) {
                let own = groups.start - tile.groups.start..groups.end - tile.groups.start;
                let mut state = state.groups(own, tile.groups.len(), &rule);
                self.fold::<T, A>(stream, &mut feeder, &Tile { groups, ..tile.clone() }, &rule, &mut state)?;
            }
            Ok(())
        })?;
        Ok(partial)
    }

    pub fn with_stream(&self, tile: &Tile, work: &mut dyn FnMut(&mut Stream) -> Result<()>) -> Result<()> {
        let slots = self.job.slots;
        let mut room = self.cpu.memory.scratch::<u32>(Stream::room(&slots, tile))?;
        let passes = self.tiling.map_or(1, |tiling| tiling.passes);
        work(&mut Stream::new(slots, self.buckets.as_deref(), passes, room.as_mut_slice()))
    }

    pub fn feeder(&self) -> Feeder<'_> {
        Feeder::new(&self.cpu.memory, &self.job.updates, self.job.slots, self.job.dtype)
    }

    /// A tile's groups, as many at once as stay in the nearest cache. Those that share their indices go a few
    /// at a time even if they do not, since their folds then run side by side.
    pub fn spans(&self, tile: &Tile) -> impl Iterator<Item = Range<usize>> + use<> {
        let slots = self.job.slots;
        let mut at_once = 1;
        if tile.groups.len() > 1 {
            let table_bytes = (tile.slots.len() * tile.columns.len() * self.job.dtype.size()).max(1);
            at_once = (core_cache() / 64 / table_bytes).max(1);
            if slots.layout == IndexLayout::Shared && rows::SIDE_BY_SIDE * table_bytes <= core_cache() {
                at_once = at_once.next_multiple_of(rows::SIDE_BY_SIDE);
            }
            // Entries are counted in 32 bits.
            at_once =
                at_once.min(crate::limits::SLOTS / (slots.extent.updates * slots.per_update()).max(1)).max(1);
        }
        pieces(tile.groups.clone(), at_once)
    }

    /// Copies a table of initial values to a tile's block, from `first_group` on.
    fn copy_initial<T: Number>(&self, tile: &Tile, first_group: usize, block: &mut Block<T>) {
        let InitialValues::Table(initial) = self.job.initial else { return };
        let initial: &[T] = cast_slice(initial);
        let Extent { slots, columns, .. } = self.job.slots.extent;
        let rows = tile.slots.len().max(1);
        block.for_each_piece(&mut |row, piece| {
            let row = (first_group + row / rows) * slots + tile.slots.start + row % rows;
            piece.copy_from_slice(&initial[row * columns + tile.columns.start..][..piece.len()]);
        });
    }

    /// `span` is the part of a tile that has one of its [`spans`](Tiles::spans) for its groups.
    fn fold<T: Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        stream: &mut Stream,
        feeder: &mut Feeder,
        span: &Tile,
        rule: &FoldRule<A>,
        state: &mut State<A>,
    ) -> Result<()> {
        stream.for_each_batch(span, &mut |batch| self.fold_batch::<T, A>(feeder, span, batch, rule, state))
    }

    pub fn fold_batch<T: Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        feeder: &mut Feeder,
        span: &Tile,
        batch: &Batch,
        rule: &FoldRule<A>,
        state: &mut State<A>,
    ) -> Result<()> {
        let slots = self.job.slots;
        let per_group = span.slots.len() * span.columns.len();
        let ledger = (self.has_winners || !self.trail.is_empty()).then(|| Ledger {
            slots,
            numbering: Numbering::new(&slots),
            first_group: span.groups.start,
            first_column: span.columns.start,
            trail: self.trail,
        });
        state.count(rule, batch.targets);
        feeder.for_each_feed(batch, span.groups.clone(), &span.columns, &mut |batch, feed| {
            if let Some(ledger) = &ledger {
                record::fold_and_record::<T, A>(rule, state, per_group, batch, feed, ledger);
            } else {
                rows::fold::<T, A>(rule, state.values, per_group, batch, feed);
            }
        })
    }
}
