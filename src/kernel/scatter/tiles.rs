//! Runs a scatter's tiles: each from its initial values, through its updates, to its block of the output.

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::accumulator::{Accumulator, Owned};
use super::batch::{Batch, Feed, Targets};
use super::by_slot::Unfilled;
use super::elements::Elements;
use super::feed::{Feeder, InSortedOrder, Ready};
use super::job::{InitialValues, ScatterJob, Side};
use super::record::{self, Ledger, Numbering};
use super::runs::{Runs, StateShape};
use super::state::{FoldRule, Partial, State};
use super::stream::{Route, Stream};
use super::{by_slot, by_update};
use crate::error::Result;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::blocks::Block;
use crate::kernel::{Cpu, pieces};
use crate::machine::{self, core_cache};
use crate::program::{Extent, IndexLayout, RUN, Reduction, has_runs};
use crate::tensor::{DType, Number, with_integer, with_word};
use crate::tile::{Tile, Tiling};

pub(crate) fn scatter(
    cpu: &Cpu,
    job: &ScatterJob,
    tiling: &Tiling,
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
    let route = Route::new(cpu, &job.slots, tiling)?;
    let tiles = Tiles { trail, ..Tiles::new(cpu, job, tiling, route, !winners.is_empty())? };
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

/// What the tiles of one scatter have in common.
pub(super) struct Tiles<'a> {
    pub cpu: &'a Cpu,
    pub job: &'a ScatterJob<'a>,
    tiling: &'a Tiling,
    route: Route,
    sorted: InSortedOrder,
    trail: &'a [AtomicU32],
    pub has_winners: bool,
}

/// One scatter's work on a few groups of a tile.
pub(super) struct Folder<'a, 'f, A> {
    tiles: &'a Tiles<'a>,
    span: &'a Tile,
    rule: &'a FoldRule<A>,
    feeder: &'a mut Feeder<'f>,
    runs: Option<Runs<A>>,
    unfilled: Option<Unfilled<A>>,
}

impl<'a> Tiles<'a> {
    pub fn new(
        cpu: &'a Cpu,
        job: &'a ScatterJob,
        tiling: &'a Tiling,
        route: Route,
        has_winners: bool,
    ) -> Result<Self> {
        let sorted = match &route {
            Route::Sorted(sorted) => job.updates.in_sorted_order(cpu, sorted)?,
            _ => InSortedOrder::default(),
        };
        Ok(Tiles { cpu, job, tiling, route, sorted, trail: &[], has_winners })
    }

    /// `T` is an element, and `A` its accumulator.
    fn run<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        table: &mut [u8],
        winners: &mut [i64],
    ) -> Result<()> {
        let table: &mut [T] = cast_slice_mut(table);
        let extent @ Extent { groups, slots, columns, .. } = self.job.slots.extent;
        let Some(tiling) = self.tiling.unless_whole() else {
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
            parts => self.run_split::<T, A>(&tiles, parts, blocks),
        }
    }

    /// A tile that sees all the updates.
    fn run_whole<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        tile: &Tile,
        mut owned: Owned<T>,
    ) -> Result<()> {
        let is_in_place = matches!(self.job.initial, InitialValues::InPlace);
        let is_idle = || matches!(&self.route, Route::Buckets(buckets) if buckets.is_idle(tile));
        if owned.table.len() == 0 || (is_in_place && !self.has_winners && is_idle()) {
            return Ok(());
        }
        let rule = FoldRule::first_part::<T>(self.job, tile, self.has_winners);
        let mut feeder = self.feeder();
        self.with_stream(tile, &mut |stream| {
            for groups in self.spans(tile) {
                let mut own = owned.groups(groups.start - tile.groups.start..groups.end - tile.groups.start);
                self.copy_initial(tile, groups.start, &mut own.table);
                let span = Tile { groups, ..tile.clone() };
                let mut folder = Folder::new(self, &span, &rule, &mut feeder)?;
                let mut accumulator = folder.begin(own)?;
                folder.fold_all::<T>(stream, &mut accumulator.state())?;
                accumulator.finish();
            }
            Ok(())
        })
    }

    /// Each block has a tile for each of the `parts` of the updates. They fold apart, and are merged in order.
    fn run_split<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        tiles: &[Tile],
        parts: usize,
        mut blocks: Vec<Owned<T>>,
    ) -> Result<()> {
        let mut partials: Vec<Option<Partial<A>>> = tiles.iter().map(|_| None).collect();
        let mut tasks = Vec::new();
        for (owned, (tiles, partials)) in
            blocks.iter_mut().zip(tiles.chunks(parts).zip(partials.chunks_mut(parts)))
        {
            let mut first = Some(&mut owned.table);
            tasks.extend(tiles.iter().zip(partials).map(|(tile, partial)| (tile, first.take(), partial)));
        }
        self.cpu.workers.for_each(tasks, |(tile, table, partial)| {
            *partial = Some(self.run_part(tile, table)?);
            Ok(())
        })?;
        let merges = blocks.into_iter().zip(tiles.chunks(parts)).zip(partials.chunks_mut(parts)).collect();
        self.cpu.workers.for_each(merges, |((mut owned, tiles), partials)| {
            let rule = FoldRule::first_part::<T>(self.job, &tiles[0], self.has_winners);
            let mut partials = partials.iter_mut().flatten();
            if let Some(first) = partials.next() {
                let mut state = first.state();
                match self.job.is_accurate {
                    true => state.add_sections(&Vec::from_iter(partials.map(Partial::state))),
                    false => partials.for_each(|later| state.merge(&later.state(), &rule)),
                }
                state.store(&rule, &mut owned.table, owned.winners.as_mut());
            }
            Ok(())
        })
    }

    /// A tile that sees one part of the updates. The first starts from the `table`.
    fn run_part<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
        &self,
        tile: &Tile,
        table: Option<&mut Block<T>>,
    ) -> Result<Partial<A>> {
        let rule = match table {
            Some(_) => FoldRule::first_part::<T>(self.job, tile, self.has_winners),
            None if self.job.is_accurate => FoldRule::later_section::<T>(self.job, tile),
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
                let span = Tile { groups, ..tile.clone() };
                Folder::new(self, &span, &rule, &mut feeder)?.fold_all::<T>(stream, &mut state)?;
            }
            Ok(())
        })?;
        Ok(partial)
    }

    pub fn with_stream(&self, tile: &Tile, work: &mut dyn FnMut(&mut Stream) -> Result<()>) -> Result<()> {
        let slots = self.job.slots;
        let mut room = self.cpu.memory.scratch::<u32>(Stream::room(&slots, tile))?;
        work(&mut Stream::new(slots, &self.route, self.tiling.passes, room.as_mut_slice()))
    }

    pub fn feeder(&self) -> Feeder<'_> {
        Feeder::new(&self.cpu.memory, &self.job.updates, self.job.slots, self.job.dtype, &self.sorted)
    }

    /// A tile with many groups is folded a few groups at a time, so that their slots stay in the nearest cache. This
    /// gives each of those few. Groups that share their indices come in fours, whose folds then run side by side.
    pub fn spans(&self, tile: &Tile) -> impl Iterator<Item = Range<usize>> + use<> {
        const MOST_SHARING: usize = 16;
        let slots = self.job.slots;
        let mut at_once = 1;
        if tile.groups.len() > 1 {
            let table_bytes = (tile.slots.len() * tile.columns.len() * self.job.dtype.size()).max(1);
            at_once = (core_cache() / 64 / table_bytes).max(1);
            if slots.layout == IndexLayout::Shared && by_update::SIDE_BY_SIDE * table_bytes <= core_cache() {
                // The indices are read and counted anew for each span, which is little beside so many groups.
                let sharing = (core_cache() / 8 / table_bytes).min(MOST_SHARING);
                at_once = at_once.max(sharing).next_multiple_of(by_update::SIDE_BY_SIDE);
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
}

impl<'a, 'f, A: Arithmetic + Widen<A>> Folder<'a, 'f, A> {
    /// `span` is a tile cut down to the few groups that are folded at once. See [`Tiles::spans`].
    pub fn new(
        tiles: &'a Tiles,
        span: &'a Tile,
        rule: &'a FoldRule<A>,
        feeder: &'a mut Feeder<'f>,
    ) -> Result<Self> {
        let Tiles { cpu, job, route, .. } = tiles;
        let longest = if let Route::Sorted(sorted) = route { sorted.longest } else { span.updates.len() };
        let mut runs = None;
        if job.is_accurate && has_runs(job.dtype) && longest >= RUN {
            let groups = if job.slots.layout == IndexLayout::Shared { span.groups.len() } else { 1 };
            let elements = span.groups.len() * span.slots.len() * span.columns.len();
            let shape = StateShape { groups, targets: elements / groups / rule.width, width: rule.width };
            runs = Some(Runs::new(cpu, shape, matches!(route, Route::Sorted(_)))?);
        }
        Ok(Folder { tiles, span, rule, feeder, runs, unfilled: None })
    }

    /// A walk by slot fills each row as it comes to it.
    fn begin<'o, T: Number + Widen<A>>(&mut self, owned: Owned<'o, T>) -> Result<Accumulator<'o, T, A>>
    where
        'a: 'o,
    {
        if !matches!(self.tiles.route, Route::Sorted(_)) {
            return Accumulator::begin(self.tiles.cpu, self.rule, owned);
        }
        self.unfilled = self.rule.start_of_all().map(|fill| Unfilled { first: 0, fill });
        Accumulator::begin_unfilled(self.tiles.cpu, self.rule, owned)
    }

    fn fold_all<T: Widen<A>>(mut self, stream: &mut Stream, state: &mut State<A>) -> Result<()> {
        if !self.fold_elements::<T>(state)? {
            stream.for_each_batch(self.span, &mut |batch| self.fold::<T>(batch, None, state))?;
        }
        self.finish::<T>(state);
        Ok(())
    }

    /// Returns false if the updates must come in batches.
    fn fold_elements<T: Widen<A>>(&mut self, state: &mut State<A>) -> Result<bool> {
        if const { !(T::IS_OWN_ACCUMULATOR && A::IS_WORD) } {
            return Ok(false);
        }
        let Tiles { cpu, job, route, trail, has_winners, .. } = self.tiles;
        let is_plain = matches!(route, Route::Scan) && trail.is_empty() && !has_winners;
        match is_plain.then(|| Elements::of(job, self.span)).flatten() {
            Some(elements) => elements.fold(cpu, self.rule, self.runs.as_mut(), state),
            None => Ok(false),
        }
    }

    pub fn fold<T: Widen<A>>(
        &mut self,
        batch: &Batch,
        ready: Option<Ready>,
        state: &mut State<A>,
    ) -> Result<()> {
        let Folder { tiles, span, rule, feeder, runs, unfilled } = self;
        let slots = tiles.job.slots;
        let per_group = span.slots.len() * span.columns.len();
        let ledger = (tiles.has_winners || !tiles.trail.is_empty()).then(|| Ledger {
            slots,
            numbering: Numbering::new(&slots),
            first_group: span.groups.start,
            first_column: span.columns.start,
            trail: tiles.trail,
        });
        let is_by_slot = matches!(batch.targets, Targets::BySlot(_));
        // Runs count the entries that come by update.
        if is_by_slot || runs.is_none() {
            state.count(rule, &batch.targets);
        }
        let mut fold = |batch: &Batch, state: &mut State<A>| {
            let mut visit = |batch: &Batch, feed: &Feed| match (&batch.targets, &ledger) {
                (Targets::BySlot(slots), _) => {
                    by_slot::fold::<T, A>(rule, state.values, unfilled.as_mut(), slots, feed)
                }
                (_, Some(ledger)) => {
                    record::fold_and_record::<T, A>(rule, state, per_group, batch, feed, ledger)
                }
                (_, None) => by_update::fold::<T, A>(rule, state.values, per_group, batch, feed),
            };
            let Some(feed) = ready.and_then(|ready| ready.feed(batch, span.columns.len())) else {
                return feeder.for_each_feed(batch, span.groups.clone(), &span.columns, &mut visit);
            };
            visit(batch, &feed);
            Ok(())
        };
        match runs {
            Some(runs) => runs.fold(batch, state, &mut fold),
            None => fold(batch, state),
        }
    }

    pub fn finish<T: Widen<A>>(self, state: &mut State<A>) {
        if let Some(mut unfilled) = self.unfilled {
            unfilled.fill_up_to(state.values.len() / self.rule.width, state.values, self.rule.width);
        }
        if let Some(runs) = self.runs {
            runs.finish(state);
        }
    }
}
