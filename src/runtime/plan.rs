//! Walks a program as a run would, with whatever data there is, and reports its steps.

use indexmap::IndexSet;

use super::run::Run;
use super::runner::{Next, Runner, request};
use super::stage::Stage;
use super::unit::{LoweredUnit, SizedUnit};
use super::{Context, Program, inputs};
use crate::error::{Result, fault};
use crate::exec::Registers;
use crate::program::{Step, StepKind};
use crate::size::Sizes;
use crate::tensor::Tensor;
use crate::tile::{Plan, PlannedStep, Tiling};

impl Program {
    /// Plans every step, with no data. `sizes` has a size for each named dimension of the inputs.
    ///
    /// `NonZero` is taken to keep every element. A step whose sizes depend on data in any other way has the
    /// kind `unplanned`.
    pub fn plan(&self, sizes: &[(&str, usize)]) -> Result<Plan> {
        self.plan_with_inputs(sizes, Vec::<(&str, _)>::new())
    }

    /// As [`Program::plan`], with some or all of the inputs. Their shapes bind dimensions too. What follows
    /// from them is computed, so that the plan has real sizes, and the updates that each tile really gets.
    pub fn plan_with_inputs<'a>(
        &self,
        sizes: &[(&str, usize)],
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Plan> {
        let context = &self.context;
        let mut sizes = self.graph.named_sizes(sizes)?;
        let inputs: Vec<_> = inputs.into_iter().collect();
        let computes = !inputs.is_empty();
        let inputs = inputs::bind(&self.graph, inputs, &mut sizes, context)?;
        self.check_all_named(&sizes)?;
        let schedule = self.schedule(&sizes)?;
        let run = Run::new(&schedule, Runner::new(context, None), sizes, inputs);
        let mut walk = Walk { context, run, computes, planned: Vec::new(), warnings: IndexSet::new() };
        schedule.stages.iter().try_for_each(|stage| walk.visit_stage(stage))?;
        Ok(Plan {
            target: context.planner.describe_target(),
            rewrites: schedule.rewrites(),
            warnings: self
                .warnings()
                .into_iter()
                .chain(walk.warnings.into_iter().map(str::to_owned))
                .collect(),
            steps: walk.planned,
        })
    }

    pub(crate) fn check_all_named(&self, sizes: &Sizes) -> Result<()> {
        let is_missing = |name: &&str| !sizes.contains_key(*name);
        let mut missing: Vec<&str> =
            self.graph.sizes.values().filter_map(|size| size.name()).filter(is_missing).collect();
        missing.sort_unstable();
        let Some(first) = missing.first() else { return Ok(()) };
        let error = fault!(Input, "a plan needs the size of `{}`", missing.join("`, `"));
        Err(error.with_help(format!("give each, as in `--dim {first}=1000`, or give the inputs")))
    }
}

struct Walk<'p, 'a> {
    context: &'p Context,
    run: Run<'p, 'a>,
    /// Whether steps run, where their operands are there.
    computes: bool,
    planned: Vec<PlannedStep>,
    warnings: IndexSet<&'static str>,
}

impl Walk<'_, '_> {
    fn visit_stage(&mut self, stage: &Stage) -> Result<()> {
        if let Some(lowered) = &stage.lowered
            && let Some(sized) = stage.sized(&self.run.schedule.graph, &self.run.sizes)
        {
            return self.visit_unit(stage, lowered, &sized);
        }
        if let Some(lowered) = self.run.lower(stage)? {
            return self.visit_unit(stage, &lowered, lowered.checked()?);
        }
        self.warnings
            .insert("some sizes depend on data, so their steps are unplanned; give the inputs to plan them");
        self.planned.push(PlannedStep {
            kind: "unplanned".into(),
            backend: self.context.options.backend.to_string(),
            nodes: stage.names(&self.run.schedule.graph),
            passes: 1,
            ..PlannedStep::default()
        });
        Ok(())
    }

    fn visit_unit(&mut self, stage: &Stage, lowered: &LoweredUnit, sized: &SizedUnit) -> Result<()> {
        let inputs = self.run.take_inputs(stage, sized.storage.len());
        let mut registers = Runner::registers(lowered, sized, inputs);
        let mut steps = &sized.steps[..];
        while let Some(first) = steps.first() {
            self.fetch_indices(first, &mut registers)?;
            let Next { count, tiling } = self.run.runner.plan_next(steps, &registers)?;
            for (position, step) in steps[..count].iter().enumerate() {
                let described = self.describe(stage, step, tiling.as_ref(), &registers)?;
                self.planned.push(PlannedStep { joined: position > 0, ..described });
                self.compute(step, tiling.as_ref(), &mut registers)?;
            }
            steps = &steps[count..];
        }
        let results = lowered.outputs.iter().map(|register| registers.values[register.0].clone());
        self.run.keep_outputs(stage, lowered, sized, results);
        Ok(())
    }

    fn fetch_indices(&self, step: &Step, registers: &mut Registers) -> Result<()> {
        if let Some(indices) =
            step.kind.indices().and_then(|indices| registers.values[indices.tensor.0].as_mut())
        {
            self.context.engine.fetch(indices, &mut Default::default())?;
        }
        Ok(())
    }

    fn describe(
        &self,
        stage: &Stage,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &Registers,
    ) -> Result<PlannedStep> {
        let Context { engine, planner, .. } = self.context;
        let described =
            planner.describe(&request(step, registers), tiling).map_err(|error| error.in_node(&step.node))?;
        let nodes = stage.names_in(&self.run.schedule.graph, step);
        Ok(PlannedStep { backend: engine.backend_for(step).to_string(), nodes, ..described })
    }

    fn compute(&mut self, step: &Step, tiling: Option<&Tiling>, registers: &mut Registers) -> Result<()> {
        if self.computes && step.kind.inputs().iter().all(|input| registers.values[input.0].is_some()) {
            self.run.runner.run_step(step, tiling, registers, &[])?;
        } else if matches!(step.kind, StepKind::NonZero { .. }) {
            self.warnings
                .insert("NonZero is taken to keep every element; give the inputs to plan with its real size");
        }
        Ok(())
    }
}
