//! Runs all the steps of a softmax over slots in one turn, if its indices prove to be sorted.

use super::observer::{Labels, Observer, Turn};
use super::runner::Runner;
use super::unit::Sequence;
use crate::error::Result;
use crate::exec::{self, Held, Registers};
use crate::program::{Indexing, Softmax, Step};
use crate::tile::{Routing, Tiling};

/// Returns false if the steps must take their own turns.
pub(super) fn run_in_one_pass(
    runner: &mut Runner,
    softmax: Softmax,
    sequence: &Sequence,
    registers: &mut Registers,
    labels: &dyn Labels,
    observer: &mut dyn Observer,
) -> Result<bool> {
    let steps = &sequence.steps[..];
    let (Some(first), Some(last)) = (steps[0].kind.as_scatter(), steps.last()) else { return Ok(false) };
    let Some(indices) = &mut registers.values[first.indexing.indices.tensor.0] else { return Ok(false) };
    runner.fetch(indices)?;
    let Some(grid) = grid_of_whole_slots(runner, &steps[0], registers)? else { return Ok(false) };
    let turn = Turn { steps, first: 0, grid: Some(&grid), given: None, labels };
    let Some(segments) = exec::segments(&runner.cpu, first, &grid, registers)? else { return Ok(false) };
    if observer.before(&turn, runner, registers)? {
        for operand in steps[0].kind.inputs() {
            registers.values[operand.0].as_mut().map(|value| runner.fetch(value)).transpose()?;
        }
        let result = exec::softmax(&runner.cpu, softmax, first, &segments, registers)?;
        registers.values[last.outputs[0].0.0] = Some(Held::new(result));
        observer.after(&turn, runner, registers)?;
    }
    Ok(true)
}

/// The plan of the first scatter, if it folds by slot, and no tile or section has only part of a slot.
fn grid_of_whole_slots(runner: &Runner, first: &Step, registers: &Registers) -> Result<Option<Tiling>> {
    let is_plain = |indexing: &Indexing| indexing.extent.columns > 0 && indexing.extent.sections() == 1;
    if !runner.context.options.joins() || !first.kind.indexing().is_some_and(is_plain) {
        return Ok(None);
    }
    let has_whole_slots = |grid: &Tiling| grid.parts().columns == 1 && grid.parts().updates == 1;
    let grid = runner.plan(std::slice::from_ref(first), registers)?;
    Ok(grid.filter(|grid| grid.routing == Routing::Sorted && has_whole_slots(grid)))
}
