//! Lists a program's steps at given sizes, over one set of named values. They have no tiles yet.

use std::collections::HashMap;
use std::sync::Arc;

use super::listing::{Action, ListedStep, Listing, Output, Unplanned};
use super::segments::{self, Segment};
use crate::error::{Result, fault};
use crate::ir::{Graph, Type, ValueId};
use crate::program::{Extent, Reg, Step, StepKind, Storage};
use crate::runtime::schedule::Schedule;
use crate::runtime::stage::Stage;
use crate::runtime::unit::Sequence;
use crate::runtime::{Context, Program};
use crate::size::Sizes;
use crate::tensor::Tensor;
use crate::verify::Values;

/// `sizes` has a number for every name of the inputs.
pub(super) fn flatten(program: &Program, sizes: &Sizes, context: &Context) -> Result<Listing> {
    let graph = program.graph();
    let mut flattener = Flattener::default();
    let mut signature = Graph::default();
    let mut inputs = Vec::new();
    for input in &graph.inputs {
        let name = graph.name(input.value);
        let ty = graph.ty(input.value).substitute(sizes);
        let shape = ty.sizes().ok_or_else(|| fault!(Input, "input `{name}` cannot be {ty}"))?;
        let default =
            input.default.clone().filter(|default| default.shape().is_empty() || default.shape() == shape);
        signature.add_input(name, ty.clone(), default)?;
        inputs.push(flattener.values.define(name, ty)?);
    }
    let results = match flattener.add_planned(program, sizes, &inputs, context)? {
        Some(results) => results,
        None => flattener.add_segments(program, sizes, &inputs)?,
    };
    let outputs = program.output_names.iter().map(|(name, &position)| {
        let Typed { value, ty } = results[position].clone();
        (name.clone(), Output { ty, value })
    });
    Ok(Listing {
        target: program.context.planner.target()?,
        order: context.options.chosen_order(),
        signature,
        outputs: outputs.collect(),
        values: flattener.values,
        constants: flattener.constants,
        steps: flattener.steps,
        warnings: Vec::new(),
    })
}

/// A value of the listing, and the type that a graph sees its elements in.
#[derive(Clone)]
struct Typed {
    value: Reg,
    ty: Type,
}

#[derive(Default)]
struct Flattener {
    values: Values,
    constants: Vec<(Reg, Tensor<'static>)>,
    steps: Vec<ListedStep>,
    /// For each stem of a name, the last number that was tried after it.
    numbers: HashMap<String, usize>,
}

/// A stage's steps at numbers. Its inputs are the first registers.
struct FixedStage<'s> {
    stage: &'s Stage,
    unit: Sequence,
    constants: Vec<(Reg, Tensor<'static>)>,
    outputs: Vec<Reg>,
}

/// A schedule that is being listed.
struct Scope<'s> {
    graph: &'s Graph,
    sizes: &'s Sizes,
    listed: HashMap<ValueId, Reg>,
    /// What the user's graph calls its outputs.
    output_names: HashMap<ValueId, &'s str>,
}

impl Flattener {
    /// Adds the program's steps, and gives its outputs. `None`, with nothing added, if the data decides any size.
    fn add_planned(
        &mut self,
        program: &Program,
        sizes: &Sizes,
        inputs: &[Reg],
        context: &Context,
    ) -> Result<Option<Vec<Typed>>> {
        let schedule = program.schedule(sizes, context)?;
        let Some(stages) = fixed_stages(&schedule, sizes) else { return Ok(None) };
        let graph = &schedule.graph;
        let names = program.graph().outputs().map(|(name, _)| name);
        let mut scope = Scope {
            graph,
            sizes,
            listed: graph.inputs.iter().map(|input| input.value).zip(inputs.iter().copied()).collect(),
            output_names: graph.outputs.iter().copied().zip(names).collect(),
        };
        for stage in stages {
            self.add_stage(stage, &mut scope)?;
        }
        let mut results = Vec::new();
        for &output in &graph.outputs {
            results.push(Typed { value: self.listed(output, &mut scope)?, ty: scope.ty(output) });
        }
        Ok(Some(results))
    }

    fn add_stage(&mut self, fixed: FixedStage, scope: &mut Scope) -> Result<()> {
        let FixedStage { stage, unit, constants, outputs } = fixed;
        let results: HashMap<Reg, ValueId> =
            outputs.iter().copied().zip(stage.outputs.iter().map(|output| output.value)).collect();
        let mut own = HashMap::new();
        for (register, tensor) in constants {
            let stem = results.get(&register).map_or("constant", |&result| scope.name(result));
            own.insert(register, self.add_constant(stem, tensor)?);
        }
        for mut step in unit.steps {
            for operand in step.kind.inputs_mut() {
                *operand = match own.get(operand) {
                    Some(&value) => value,
                    None => self.listed(stage.inputs[operand.0].value, scope)?,
                };
            }
            for position in 0..step.outputs.len() {
                let (register, storage) = step.outputs[position];
                let value = match results.get(&register) {
                    Some(&result) => self.define(scope.name(result), scope.ty(result))?,
                    None => self.define(
                        &format!("{}/{}", step.node, step.kind.name()),
                        natural_type(&step, storage),
                    )?,
                };
                own.insert(register, value);
                step.outputs[position] = (value, storage);
            }
            let nodes = stage.names_in(scope.graph, &step);
            self.steps.push(ListedStep { nodes, action: Action::Planned { step, cut: None } });
        }
        for (register, result) in outputs.into_iter().zip(&stage.outputs) {
            let value = match own.get(&register) {
                Some(&value) => value,
                None => self.listed(stage.inputs[register.0].value, scope)?,
            };
            scope.listed.insert(result.value, value);
        }
        Ok(())
    }

    /// A value that no step has made is a constant, which is listed when it is first read.
    fn listed(&mut self, value: ValueId, scope: &mut Scope) -> Result<Reg> {
        if let Some(&listed) = scope.listed.get(&value) {
            return Ok(listed);
        }
        let name = scope.name(value);
        let tensor = scope.graph.fact(value).substitute(scope.sizes).tensor();
        let tensor = tensor.ok_or_else(|| fault!(Graph, "no step gives `{name}`"))?;
        let listed = self.add_constant(name, tensor)?;
        scope.listed.insert(value, listed);
        Ok(listed)
    }

    /// Plans the parts of the graph whose sizes are fixed, and leaves the others to the run.
    fn add_segments(&mut self, program: &Program, sizes: &Sizes, inputs: &[Reg]) -> Result<Vec<Typed>> {
        let numbers: Vec<(&str, usize)> =
            sizes.iter().filter_map(|(name, size)| Some((&**name, size.size()?))).collect();
        // The passes also put numbers wherever an attribute has the name of a size.
        let context = Context::new(&program.context.options.clone().optimize(true))?;
        let graph = program.graph().with_sizes(&numbers)?.optimized_in(&context)?;
        let no_names = Sizes::default();
        let mut scope = Scope {
            graph: &graph,
            sizes: &no_names,
            listed: graph.inputs.iter().map(|input| input.value).zip(inputs.iter().copied()).collect(),
            output_names: HashMap::new(),
        };
        for segment in segments::split(&graph)? {
            let in_whole = |(name, _): (&str, &Type)| graph.find(name);
            let mut operands = Vec::new();
            for input in segment.graph.inputs().map(in_whole) {
                operands.push(self.listed(input?, &mut scope)?);
            }
            let outputs = segment.graph.outputs().map(in_whole).collect::<Result<Vec<ValueId>>>()?;
            let values = self.add_segment(segment, program, operands, &outputs, &scope)?;
            scope.listed.extend(outputs.into_iter().zip(values));
        }
        let mut results = Vec::new();
        for &output in &graph.outputs {
            results.push(Typed { value: self.listed(output, &mut scope)?, ty: scope.ty(output) });
        }
        Ok(results)
    }

    fn add_segment(
        &mut self,
        segment: Segment,
        whole: &Program,
        operands: Vec<Reg>,
        outputs: &[ValueId],
        scope: &Scope,
    ) -> Result<Vec<Reg>> {
        if segment.has_fixed_sizes {
            let program = segment.graph.compile(&whole.context.options)?;
            if let Some(results) =
                self.add_planned(&program, &Sizes::default(), &operands, &program.context)?
            {
                return Ok(results.into_iter().map(|result| result.value).collect());
            }
        }
        let outputs = outputs.iter().map(|&output| self.define(scope.name(output), scope.ty(output)));
        let outputs = outputs.collect::<Result<Vec<Reg>>>()?;
        let nodes: indexmap::IndexSet<String> =
            segment.graph.nodes().map(|node| node.name().to_owned()).collect();
        let unplanned = Unplanned { graph: Arc::new(segment.graph), operands, outputs: outputs.clone() };
        self.steps
            .push(ListedStep { nodes: nodes.into_iter().collect(), action: Action::Unplanned(unplanned) });
        Ok(outputs)
    }

    fn add_constant(&mut self, stem: &str, tensor: Tensor<'static>) -> Result<Reg> {
        let value = self.define(stem, Type::of(&tensor))?;
        self.constants.push((value, tensor));
        Ok(value)
    }

    /// Under the name `stem`, with a number if that is taken.
    fn define(&mut self, stem: &str, ty: Type) -> Result<Reg> {
        let mut name = stem.to_owned();
        while self.values.has(&name) {
            let number = self.numbers.entry(stem.to_owned()).or_insert(1);
            *number += 1;
            name = format!("{stem}_{number}");
        }
        self.values.define(&name, ty)
    }
}

impl<'s> Scope<'s> {
    fn name(&self, value: ValueId) -> &'s str {
        self.output_names.get(&value).copied().unwrap_or(self.graph.name(value))
    }

    fn ty(&self, value: ValueId) -> Type {
        self.graph.ty(value).substitute(self.sizes)
    }
}

/// `None` if a stage needs the data, or Rust code that no file can hold.
fn fixed_stages<'s>(schedule: &'s Schedule, sizes: &Sizes) -> Option<Vec<FixedStage<'s>>> {
    let graph = &schedule.graph;
    let is_fixed = |value: ValueId| graph.ty(value).substitute(sizes).sizes().is_some();
    let checks_hold = schedule.late_checks.iter().all(|check| check.condition.holds(sizes) == Some(true));
    let assertions_hold = graph.assertions.iter().all(|assertion| {
        graph.open_conditions(assertion).iter().all(|condition| condition.holds(sizes) == Some(true))
    });
    if !checks_hold || !assertions_hold || !graph.outputs.iter().all(|&output| is_fixed(output)) {
        return None;
    }
    let mut stages = Vec::new();
    for stage in &schedule.stages {
        let lowered = stage.lowered.as_ref()?;
        let unit = stage.sized(graph, sizes)?;
        let is_open = |step: &Step| matches!(step.kind, StepKind::NonZero { .. } | StepKind::Opaque(_));
        if unit.steps.iter().any(is_open) || !stage.outputs.iter().all(|output| is_fixed(output.value)) {
            return None;
        }
        let constants = lowered.constants.clone();
        stages.push(FixedStage {
            stage,
            unit: unit.into_owned(),
            constants,
            outputs: lowered.outputs.clone(),
        });
    }
    Some(stages)
}

/// For an output that is no value of the graph.
pub(super) fn natural_type(step: &Step, output: Storage) -> Type {
    let shapes = match &step.kind {
        StepKind::Map(source) => vec![source.shape.clone()],
        StepKind::Scatter(scatter) => {
            let Extent { groups, slots, columns, updates } = scatter.indexing.extent;
            vec![vec![groups, slots, columns], vec![groups, updates, columns]]
        }
        StepKind::Gather(gather) => {
            let Extent { groups, columns, updates, .. } = gather.indexing.extent;
            vec![vec![groups, updates, columns]]
        }
        _ => Vec::new(),
    };
    let shape = shapes.into_iter().find(|shape| shape.iter().product::<usize>() == output.len);
    Type::new(output.dtype, shape.unwrap_or(vec![output.len]))
}
