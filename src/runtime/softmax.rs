//! Runs all the steps of a softmax over slots in one turn, if its indices prove to be sorted.

use super::observer::{Labels, Observer, Turn};
use super::runner::{Runner, request};
use super::unit::Sequence;
use crate::error::{Error, Result};
use crate::exec::{self, Held, Registers};
use crate::program::{Extent, Indexing, Softmax, Step};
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
    let in_node = |error: Error| error.in_node(&last.node);
    runner.fetch(indices).map_err(in_node)?;
    let Some(grid) = grid_of_whole_slots(runner, &steps[0], registers).map_err(in_node)? else {
        return Ok(false);
    };
    let Some(sorted_slots) = exec::sorted_slots(&runner.cpu, first, &grid, registers).map_err(in_node)?
    else {
        return Ok(false);
    };
    runner.check_interrupt()?;
    let turn = Turn { steps, first: 0, grid: Some(&grid), given: None, labels };
    if observer.before(&turn, runner, registers)? {
        // The first step reads all the operands.
        for operand in steps[0].kind.inputs() {
            if let Some(value) = &mut registers.values[operand.0] {
                runner.fetch(value).map_err(in_node)?;
            }
        }
        let result = exec::softmax(&runner.cpu, softmax, first, &sorted_slots, registers).map_err(in_node)?;
        let (output, _) = last.outputs[0];
        registers.values[output.0] = Some(Held::new(result));
        observer.after(&turn, runner, registers)?;
    }
    Ok(true)
}

/// A plan of the first scatter, if it folds by slot, and no tile or section has only part of a slot.
fn grid_of_whole_slots(runner: &Runner, first: &Step, registers: &Registers) -> Result<Option<Tiling>> {
    let is_plain = |indexing: &Indexing| indexing.extent.columns > 0 && indexing.extent.sections() == 1;
    if !runner.context.options.joins() || !first.kind.indexing().is_some_and(is_plain) {
        return Ok(None);
    }
    // A plan for joined steps leaves the updates whole.
    let grid = runner.context.planner.plan_joined(&request(first, registers), std::slice::from_ref(first))?;
    let has_whole_slots = |parts: Extent| parts.columns == 1 && parts.updates == 1;
    Ok(grid.filter(|grid| grid.routing == Routing::Sorted && has_whole_slots(grid.parts())))
}
