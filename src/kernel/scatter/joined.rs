//! Runs several scatters of the same indices in one walk over them. They take turns at a few updates at a
//! time, so that the rows which the first one fetches are still in cache for the others. Updates that are computed are
//! computed together, so that their common terms are worked out once.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::accumulator::{Accumulator, Owned};
use super::feed::{Computed, Feeder, Ready};
use super::job::ScatterJob;
use super::state::FoldRule;
use super::stream::Route;
use super::tiles::{Folder, Tiles};
use crate::error::Result;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::evaluate::Evaluator;
use crate::kernel::{Cpu, pieces};
use crate::machine::core_cache;
use crate::program::{IndexLayout, Source};
use crate::tensor::{DType, Number};
use crate::tile::{Tile, Tiling};

/// One of the scatters, and its outputs. `winners` is empty if it has none.
pub(crate) struct Joined<'a> {
    pub job: ScatterJob<'a>,
    pub table: &'a mut [u8],
    pub winners: &'a mut [i64],
}

/// The scatters reduce floats of one dtype from a fill, and the tiling leaves the updates whole.
pub(crate) fn scatter_joined(cpu: &Cpu, scatters: &mut [Joined], tiling: &Tiling) -> Result<()> {
    match scatters[0].job.dtype {
        DType::F16 => run::<f16, f32>(cpu, scatters, tiling),
        DType::BF16 => run::<bf16, f32>(cpu, scatters, tiling),
        DType::F32 => run::<f32, f32>(cpu, scatters, tiling),
        DType::F64 => run::<f64, f64>(cpu, scatters, tiling),
        dtype => unreachable!("scatters of {dtype} run alone"),
    }
}

fn run<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
    cpu: &Cpu,
    scatters: &mut [Joined],
    tiling: &Tiling,
) -> Result<()> {
    let route = Route::new(cpu, &scatters[0].job.slots, tiling)?;
    let tiles = tiling.tiles();
    let per_tile = size_of::<Tile>() + 2 * scatters.len() * size_of::<Owned<T>>();
    let _lists = cpu.memory.charge_scratch(tiles.len() as u128 * per_tile as u128)?;
    let mut members = Vec::new();
    let mut blocks_by_tile: Vec<Vec<Owned<T>>> = tiles.iter().map(|_| Vec::new()).collect();
    for Joined { job, table, winners } in scatters {
        members.push(Tiles::new(cpu, job, tiling, route.clone(), !winners.is_empty())?);
        let blocks = Owned::split(cast_slice_mut(table), winners, tiling);
        blocks_by_tile.iter_mut().zip(blocks).for_each(|(blocks, block)| blocks.push(block));
    }
    let tasks = tiles.iter().zip(blocks_by_tile).collect();
    let common = Common::of(&members);
    cpu.workers.for_each(tasks, |(tile, blocks)| run_tile::<T, A>(&members, common.as_ref(), tile, blocks))
}

/// The updates of those members that compute theirs, as one source.
struct Common<'a> {
    source: Source,
    first: Computed<'a>,
    /// For each member, which of the source's results it folds.
    results: Vec<Option<usize>>,
}

impl<'a> Common<'a> {
    /// `None` unless there are several, of one shape.
    fn of(members: &[Tiles<'a>]) -> Option<Common<'a>> {
        let first = members.iter().find_map(|member| member.job.updates.only_computed())?;
        let is_alike =
            |own: &Computed| own.row_axes == first.row_axes && own.source.shape == first.source.shape;
        let mut sources = Vec::new();
        let mut results = Vec::new();
        for member in members {
            let own = member.job.updates.only_computed().filter(is_alike);
            results.push(own.map(|_| sources.len()));
            sources.extend(own.map(|own| own.source.clone()));
        }
        let has_one_group = members[0].job.slots.extent.groups == 1;
        (has_one_group && sources.len() > 1).then(|| Common {
            source: Source::side_by_side(&sources),
            first,
            results,
        })
    }
}

/// `blocks` has the tile's block of each of the `members`.
fn run_tile<T: Number + Widen<A>, A: Arithmetic + Widen<A>>(
    members: &[Tiles],
    common: Option<&Common>,
    tile: &Tile,
    mut blocks: Vec<Owned<T>>,
) -> Result<()> {
    if blocks[0].table.len() == 0 {
        return Ok(());
    }
    let first = &members[0];
    let mut rules = Vec::new();
    let mut feeders = Vec::new();
    for member in members {
        rules.push(FoldRule::<A>::first_part::<T>(member.job, tile, member.has_winners));
        feeders.push(member.feeder());
    }
    let width = tile.columns.len();
    let evaluator =
        common.map(|common| Evaluator::new(&common.source, common.first.row_axes, common.first.operands));
    let mut evaluator = evaluator.transpose()?.filter(|evaluator| width <= evaluator.batch);
    let results = common.filter(|_| evaluator.is_some()).map_or(&[][..], |common| &common.results);
    let result_count = results.iter().flatten().count();
    let mut computed = first.cpu.memory.scratch::<T>(result_count * Feeder::STAGED)?;
    first.with_stream(tile, &mut |stream| {
        for groups in first.spans(tile) {
            let own = groups.start - tile.groups.start..groups.end - tile.groups.start;
            let mut accumulators = Vec::new();
            for (rule, block) in rules.iter().zip(&mut blocks) {
                accumulators.push(Accumulator::begin(first.cpu, rule, block.groups(own.clone()))?);
            }
            let span = Tile { groups, ..tile.clone() };
            let turn =
                if evaluator.is_some() { Feeder::STAGED / width } else { entries_per_turn(first.job, &span) };
            let parts = members.iter().zip(&rules).zip(&mut feeders);
            let folders = parts.map(|((member, rule), feeder)| Folder::new(member, &span, rule, feeder));
            let mut folders = folders.collect::<Result<Vec<_>>>()?;
            stream.for_each_batch(&span, &mut |batch| {
                for part in pieces(0..batch.entries.len(), turn) {
                    let len = part.len() * width;
                    let computed = &mut computed.as_mut_slice()[..result_count * len];
                    if let Some(evaluator) = &mut evaluator {
                        let from_here = batch.entries.part(part.start..batch.entries.len());
                        evaluator.evaluate_all(&from_here, span.columns.clone(), cast_slice_mut(computed))?;
                    }
                    let part = batch.part(part);
                    for (member, (folder, accumulator)) in
                        folders.iter_mut().zip(&mut accumulators).enumerate()
                    {
                        let ready = |result: usize| Ready {
                            entries: &part.entries,
                            bytes: cast_slice(&computed[result * len..][..len]),
                        };
                        let ready = results.get(member).copied().flatten().map(ready);
                        folder.fold::<T>(&part, ready, &mut accumulator.state())?;
                    }
                }
                Ok(())
            })?;
            for (folder, mut accumulator) in folders.into_iter().zip(accumulators) {
                folder.finish::<T>(&mut accumulator.state());
                accumulator.finish();
            }
        }
        Ok(())
    })
}

/// The rows of a turn leave most of the cache to the slots that they are folded into.
fn entries_per_turn(job: &ScatterJob, span: &Tile) -> usize {
    let sharing = if job.slots.layout == IndexLayout::Shared { span.groups.len() } else { 1 };
    let entry_bytes = sharing * span.columns.len() * job.dtype.size();
    (core_cache() / 8 / entry_bytes).max(1)
}
