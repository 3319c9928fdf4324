//! Observes a run with whatever data there is, and reports its steps.

use indexmap::IndexSet;

use super::observer::{Observer, Turn};
use super::run::Run;
use super::runner::{Runner, request};
use super::{Call, Context, Program, Purpose};
use crate::error::Result;
use crate::exec::Registers;
use crate::program::StepKind;
use crate::tile::{Plan, PlannedStep, Rewrite};

impl Program {
    /// Plans every step. The call gives each named size, or an input that has it, as in `&[("edges", 1000)]`.
    ///
    /// What follows from its inputs is computed, so that the plan has real sizes, and the updates that each tile
    /// really gets. Without them, `NonZero` is taken to keep every element, and a step whose sizes depend on data in
    /// any other way has the kind `unplanned`.
    pub fn plan<'a>(&self, call: impl Into<Call<'a>>) -> Result<Plan> {
        self.with_bound(call.into(), Purpose::Plan, |bound, sizing, context| {
            let mut describer = Describer::new(bound.has_data);
            Run::new(self, sizing, Runner::new(context), bound.inputs).stages(None, &mut describer)?;
            Ok(describer.finish(context, sizing.schedule.rewrites()))
        })
    }
}

pub(crate) struct Describer {
    /// Whether steps run, where their operands are there.
    computes: bool,
    steps: Vec<PlannedStep>,
    warnings: IndexSet<&'static str>,
}

impl Describer {
    pub fn new(computes: bool) -> Describer {
        Describer { computes, steps: Vec::new(), warnings: IndexSet::new() }
    }

    pub fn finish(self, context: &Context, rewrites: Vec<Rewrite>) -> Plan {
        let mut warnings = context.warnings();
        warnings.extend(self.warnings.into_iter().map(str::to_owned));
        Plan { target: context.planner.describe_target(), rewrites, warnings, steps: self.steps }
    }
}

impl Observer for Describer {
    fn before(&mut self, turn: &Turn, runner: &mut Runner, registers: &mut Registers) -> Result<bool> {
        let Context { engine, planner, .. } = runner.context;
        let runs = self.computes && turn.can_run(registers);
        for (position, step) in (turn.first..).zip(turn.steps) {
            if let Some(indices) =
                step.kind.indices().and_then(|indices| registers.values[indices.tensor.0].as_mut())
            {
                runner.fetch(indices)?;
            }
            let request = request(step, registers);
            let described = match turn.given {
                Some(cut) => planner.describe_given(&request, &cut.tiles, cut.passes, turn.grid),
                None => planner.describe(&request, turn.grid),
            };
            self.steps.push(PlannedStep {
                backend: engine.backend_for(step).to_string(),
                nodes: turn.labels.nodes(position, step),
                joined: position > turn.first,
                ..described.map_err(|error| error.in_node(&step.node))?
            });
            if !runs && matches!(step.kind, StepKind::NonZero { .. }) {
                self.warnings.insert(
                    "NonZero is taken to keep every element; give the inputs to plan with its real size",
                );
            }
        }
        Ok(runs)
    }

    fn unplanned(&mut self, nodes: Vec<String>, runner: &Runner) -> Result<()> {
        self.warnings
            .insert("some sizes depend on data, so their steps are unplanned; give the inputs to plan them");
        let backend = runner.context.options.backend.to_string();
        self.steps.push(PlannedStep {
            kind: "unplanned".into(),
            backend,
            nodes,
            passes: 1,
            ..PlannedStep::default()
        });
        Ok(())
    }
}
