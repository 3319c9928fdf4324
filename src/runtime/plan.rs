//! Walks a program as a run would, with whatever data there is, and reports its steps.

use super::run::{Steps, completed, request};
use super::schedule::Schedule;
use super::unit::LoweredUnit;
use super::{Program, inputs};
use crate::error::{Code, Result, fault};
use crate::exec::Value;
use crate::ir::{Fact, Sizes};
use crate::program::StepKind;
use crate::tensor::Tensor;
use crate::tile::{Plan, PlannedStep, Rewrite};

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
        let mut sizes = self.graph.named_sizes(sizes)?;
        let inputs: Vec<_> = inputs.into_iter().collect();
        let computes = !inputs.is_empty();
        let inputs = inputs::bind(&self.graph, inputs, &mut sizes, &self.context)?;
        self.check_all_named(&sizes)?;
        let schedule = self.schedule(sizes)?;
        let mut walk = Walk::new(self, &schedule, inputs, computes);
        walk.all_stages()?;
        Ok(Plan {
            target: self.context.planner.describe_target(),
            rewrites: schedule
                .log
                .iter()
                .map(|(rule, nodes)| Rewrite { rule: rule.to_string(), nodes: nodes.clone() })
                .collect(),
            warnings: self.warnings().into_iter().chain(walk.warnings).collect(),
            steps: walk.planned,
        })
    }

    fn check_all_named(&self, sizes: &Sizes) -> Result<()> {
        let mut missing: Vec<&str> =
            self.graph.sizes.keys().filter(|name| !sizes.contains_key(*name)).map(String::as_str).collect();
        missing.sort_unstable();
        let Some(first) = missing.first() else { return Ok(()) };
        let error = fault!(Input, "a plan needs the size of `{}`", missing.join("`, `"));
        Err(error.with_help(format!("give each, as in `--dim {first}=1000`, or give the inputs")))
    }
}

struct Walk<'p, 'a> {
    program: &'p Program,
    schedule: &'p Schedule,
    steps: Steps<'p>,
    computes: bool,
    facts: Vec<Fact>,
    values: Vec<Option<Value<'a>>>,
    planned: Vec<PlannedStep>,
    warnings: Vec<String>,
}

impl<'p, 'a> Walk<'p, 'a> {
    fn new(
        program: &'p Program,
        schedule: &'p Schedule,
        inputs: Vec<Option<Tensor<'a>>>,
        computes: bool,
    ) -> Self {
        let facts = schedule.graph.values.iter().map(|value| value.fact.clone()).collect();
        let steps = Steps::new(&program.context, None);
        let values = schedule.initial_values(inputs);
        Walk { program, schedule, steps, computes, facts, values, planned: Vec::new(), warnings: Vec::new() }
    }

    fn all_stages(&mut self) -> Result<()> {
        let graph = &self.schedule.graph;
        for stage in &self.schedule.stages {
            let take = |&(input, last): &(crate::ir::ValueId, bool)| {
                if last { self.values[input.0].take() } else { self.values[input.0].clone() }
            };
            let inputs: Vec<Option<Value>> = stage.inputs.iter().map(take).collect();
            let mut facts = Vec::new();
            for (&(input, _), value) in stage.inputs.iter().zip(&inputs) {
                let known = &self.facts[input.0];
                facts.push((
                    input,
                    if value.is_some() && stage.lowered.is_none() {
                        self.steps.fact(known.ty.clone(), value.clone())?
                    } else {
                        known.clone()
                    },
                ));
            }
            let nodes = stage.names(graph);
            match stage.unit(graph).lower(facts) {
                Ok(lowered) => {
                    let results = self.unit(&lowered, inputs, &nodes)?;
                    for (&(output, _), (fact, value)) in stage.outputs.iter().zip(results) {
                        (self.facts[output.0], self.values[output.0]) = (fact, value);
                    }
                }
                Err(error) if error.code() == Code::Input => {
                    let backend = self.program.context.options.backend.to_string();
                    self.warn("some sizes depend on data, so their steps are unplanned; give the inputs to plan them");
                    self.planned.push(PlannedStep {
                        kind: "unplanned".into(),
                        backend,
                        nodes,
                        passes: 1,
                        ..PlannedStep::default()
                    });
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn unit(
        &mut self,
        lowered: &LoweredUnit,
        inputs: Vec<Option<Value<'a>>>,
        nodes: &[String],
    ) -> Result<Vec<(Fact, Option<Value<'a>>)>> {
        let context = &self.program.context;
        let mut registers = Steps::registers(lowered, inputs);
        for step in &lowered.steps {
            if let Some(indices) =
                step.kind.indices().and_then(|indices| registers.values[indices.tensor.0].as_mut())
            {
                context.engine.fetch(indices, &mut Default::default())?;
            }
            let tiling = self.steps.plan(step, &registers)?;
            let described = context.planner.describe(&request(step, &registers), tiling.as_ref());
            self.planned.push(PlannedStep {
                backend: context.engine.backend_for(step).to_string(),
                nodes: if matches!(step.kind, StepKind::Slots(_)) {
                    vec![step.node.to_string()]
                } else {
                    nodes.to_vec()
                },
                ..described.map_err(|error| error.in_node(&step.node))?
            });
            if self.computes && step.kind.inputs().iter().all(|input| registers.values[input.0].is_some()) {
                self.steps.step(step, tiling.as_ref(), &mut registers, &[], 0)?;
            }
        }
        let mut results = Vec::new();
        for (register, fact) in &lowered.outputs {
            let mut fact = fact.clone();
            let value = registers.values[register.0].clone();
            if fact.ty.sizes().is_none() {
                if value.is_none() {
                    self.warn(
                        "NonZero is taken to keep every element; give the inputs to plan with its real size",
                    );
                }
                let len =
                    value.as_ref().map_or(lowered.storage[register.0].len, |value| value.tensor().len());
                fact = completed(&fact.ty, || len).into();
            }
            results.push((fact, value));
        }
        Ok(results)
    }

    fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|earlier| earlier == warning) {
            self.warnings.push(warning.to_owned());
        }
    }
}
