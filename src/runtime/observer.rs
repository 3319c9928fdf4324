//! What a plan, a profile and a trace see of a run.

use super::runner::Runner;
use crate::error::{Result, fault};
use crate::exec::Registers;
use crate::ir::Type;
use crate::program::{Reg, Step};
use crate::tile::{Cut, Tiling};

/// Lowering may depend on the elements of a vector that is no longer than this.
pub(super) const LONGEST_SIZE_LIST: usize = 4096;

/// What runs at once: one step, several joined scatters, or all the steps of a softmax.
pub(crate) struct Turn<'t> {
    pub steps: &'t [Step],
    /// The position of the first in its sequence.
    pub first: usize,
    /// The tiles of a scatter or gather, if they form a grid.
    pub grid: Option<&'t Tiling>,
    /// Its tiles, if a program file gives them.
    pub given: Option<&'t Cut>,
    pub labels: &'t dyn Labels,
}

/// What the steps and registers of a sequence are to the user.
pub(crate) trait Labels {
    /// The nodes that the step at this position computes.
    fn nodes(&self, position: usize, step: &Step) -> Vec<String>;

    /// `None` if the register holds no value of the graph.
    fn value(&self, register: Reg) -> Option<(&str, Type)>;
}

pub(crate) trait Observer {
    /// Returns whether the steps are to run.
    fn before(&mut self, _turn: &Turn, _runner: &mut Runner, _registers: &mut Registers) -> Result<bool> {
        Ok(true)
    }

    fn after(&mut self, _turn: &Turn, _runner: &mut Runner, _registers: &Registers) -> Result<()> {
        Ok(())
    }

    /// The outputs are in host memory.
    fn finished(&mut self, _runner: &Runner) {}

    /// These nodes cannot be lowered, since what decides their sizes is not at hand.
    fn unplanned(&mut self, nodes: Vec<String>, _runner: &Runner) -> Result<()> {
        let error = fault!(Unsupported, "its sizes or axes come from more than {LONGEST_SIZE_LIST} elements");
        Err(error.in_node(&nodes[0]))
    }
}

/// A plain run.
pub(crate) struct Unobserved;

impl Observer for Unobserved {}

impl Turn<'_> {
    /// Whether all that the steps read is there, which in a plan it need not be.
    pub fn can_run(&self, registers: &Registers) -> bool {
        let is_own =
            |register: Reg| self.steps.iter().flat_map(|step| &step.outputs).any(|(own, _)| *own == register);
        let mut inputs = self.steps.iter().flat_map(|step| step.kind.inputs());
        inputs.all(|input| registers.values[input.0].is_some() || is_own(input))
    }
}
