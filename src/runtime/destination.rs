//! Runs the last step of a run into memory of the caller's, which an error must leave unchanged.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::blocks::run_apart;
use super::call::Destination;
use super::runner::Runner;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{
    Encoding, Extent, IndexLayout, IndexRange, Indexing, Indices, Initial, SKIPPED, Scatter, Step, StepKind,
    Storage,
};
use crate::tensor::{DType, Tensor, TensorViewMut};
use crate::tile::Tiling;

/// Updates are few if the table has this many times as many rows.
const SPARSENESS: usize = 8;

/// The step has one output. If the destination holds an input, the step is a scatter onto that.
pub(super) fn deliver(
    runner: &mut Runner,
    step: &Step,
    grid: Option<&Tiling>,
    registers: &mut Registers,
    destination: &mut Destination,
) -> Result<()> {
    let in_place = destination.input.is_some();
    let view = &mut destination.view;
    let has_one_stage = !grid.is_some_and(|grid| grid.has_two_stages(step));
    if let Some(out) = view.dense_bytes().filter(|_| has_one_stage && cannot_fail_halfway(step)) {
        return runner.context.engine.run_into(&runner.cpu, step, grid, registers, out, in_place);
    }
    let mut base = None;
    if let Some(scatter) = step.kind.as_scatter().filter(|_| in_place) {
        if has_few_updates(&scatter.indexing) {
            return update_reached_rows(runner, step, scatter, registers, view);
        }
        base = view.view().to_owned_in(runner.memory())?.into_buffer().ok();
    }
    let outputs = runner.run_step(step, grid, registers, base)?;
    view.copy_in(0, outputs[0].tensor().bytes());
    Ok(())
}

/// Once its indices are checked. A scatter that keeps more than its output may be refused the memory for that.
fn cannot_fail_halfway(step: &Step) -> bool {
    match &step.kind {
        StepKind::Gather(_) => true,
        StepKind::Map(source) => !source.expr.divides_integers(),
        StepKind::Scatter(scatter) => {
            let folding = scatter.folding();
            let keeps_more =
                folding.counts() || folding.separate_accumulator(scatter.updates.dtype()).is_some();
            !keeps_more && !scatter.updates.expr.divides_integers()
        }
        _ => false,
    }
}

fn has_few_updates(indexing: &Indexing) -> bool {
    let Extent { groups, slots, columns, updates } = indexing.extent;
    let entries = groups * updates * indexing.indices_per_update();
    columns > 0 && updates.saturating_mul(SPARSENESS) <= slots && entries <= crate::limits::SLOTS
}

/// Copies the rows that the updates reach into a small table, scatters there, and copies them back. With an index
/// for each element, a row is one element.
fn update_reached_rows(
    runner: &mut Runner,
    step: &Step,
    scatter: &Scatter,
    registers: &mut Registers,
    table: &mut TensorViewMut,
) -> Result<()> {
    let indexing = &scatter.indexing;
    let Extent { groups, slots, columns, updates } = indexing.extent;
    let per_update = indexing.indices_per_update();
    let width = if indexing.layout == IndexLayout::PerElement { 1 } else { columns };
    let entries = groups * updates * per_update;
    let check = StepKind::Slots(indexing.indices.clone());
    let checked = run_apart(
        step,
        check,
        Storage { dtype: DType::U32, len: indexing.indices.count },
        runner,
        registers,
    )?;

    // Where in the table each row starts, in the order of the small table.
    let mut starts: IndexSet<usize, FxBuildHasher> = IndexSet::default();
    let mut small_slots = runner.memory().take(DType::U32, entries)?;
    for (entry, small_slot) in small_slots.as_mut_slice::<u32>().iter_mut().enumerate() {
        let group = entry / (updates * per_update);
        let slot = checked.numbers::<u32>()[indexing.first_index(group) + entry % (updates * per_update)];
        let start = (group * slots + slot as usize) * columns + entry % per_update;
        *small_slot = if slot == SKIPPED { SKIPPED } else { starts.insert_full(start).0 as u32 };
    }
    let dtype = scatter.updates.dtype();
    let len = starts.len() * width;
    if len == 0 {
        return Ok(());
    }
    let row_bytes = width * dtype.size();
    let mut small = runner.memory().take(dtype, len)?;
    for (&start, row) in starts.iter().zip(small.as_mut_slice().chunks_mut(row_bytes)) {
        table.view().copy_out(start, row);
    }

    let indices = Indices {
        tensor: registers.push(Tensor::from_buffer(DType::U32, &[entries], small_slots)),
        shape: vec![entries],
        count: entries,
        bounds: vec![starts.len()],
        range: IndexRange { wraps: false, skips: true },
        encoding: Encoding::Tuples,
    };
    let extent = Extent { groups: 1, slots: starts.len(), columns: width, updates: entries };
    let is_per_element = indexing.layout == IndexLayout::PerElement;
    let onto_small = Scatter {
        indexing: Indexing { indices, extent, layout: IndexLayout::Shared },
        row_axes: if is_per_element { scatter.updates.shape.len() } else { scatter.row_axes },
        initial: Initial::Tensor(registers.push(Tensor::from_buffer(dtype, &[len], small))),
        ..scatter.clone()
    };
    let step = Step {
        node: step.node.clone(),
        kind: StepKind::Scatter(Box::new(onto_small)),
        outputs: vec![(step.outputs[0].0, Storage { dtype, len })],
    };
    let mut grid = runner.plan(std::slice::from_ref(&step), registers)?;
    // The small table may seem to have long slots, but the bits must be those of the large one.
    grid.iter_mut().for_each(|grid| grid.updates = Tiling::even_cuts(entries, 1, 1));
    let outputs = runner.run_step(&step, grid.as_ref(), registers, None)?;
    for (&start, row) in starts.iter().zip(outputs[0].tensor().bytes().chunks(row_bytes)) {
        table.copy_in(start, row);
    }
    Ok(())
}
