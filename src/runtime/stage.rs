//! The units of a graph in order, each lowered, with what it reads and leaves.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::unit::{LoweredUnit, Merging, Pattern, Sequence, Unit};
use super::{Context, grouping};
use crate::error::Result;
use crate::ir::{Graph, ValueId};
use crate::passes::{self, Chains, Positions};
use crate::program::{Liveness, Step, StepKind};
use crate::size::{Condition, Dim, Sizes};
use crate::tile::Rewrite;

/// A unit and its place in a run.
pub(crate) struct Stage {
    chains: Chains,
    /// Those of all the chains, in the order of the unit.
    nodes: Positions,
    merging: Merging,
    pub inputs: Box<[StageInput]>,
    pub outputs: Box<[StageOutput]>,
    /// `None` if data decides its sizes or axes, so that each run must lower it.
    pub lowered: Option<Arc<LoweredUnit>>,
}

#[derive(Clone, Copy)]
pub(crate) struct StageInput {
    pub value: ValueId,
    pub is_last_use: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct StageOutput {
    pub value: ValueId,
    pub is_read: bool,
}

#[derive(Default)]
pub(super) struct Stages {
    pub in_order: Vec<Stage>,
    /// What the sizes of the inputs must satisfy.
    pub guards: IndexSet<Condition>,
    /// The bytes that single steps are sure to need, each with the node of one.
    pub step_bytes: IndexMap<Dim, Arc<str>>,
}

impl Stages {
    pub fn lower(graph: &Graph, context: &Context) -> Result<Stages> {
        let options = &context.options;
        let mut stages = Stages::default();
        let mut by_pattern: FxHashMap<Pattern, Option<Arc<LoweredUnit>>> = FxHashMap::default();
        let chains = passes::fuse(graph, options.fusing());
        let units = match options.optimize && options.joins() {
            true => passes::join(graph, chains),
            false => chains.into_iter().map(|chain| smallvec![chain]).collect(),
        };
        for chains in units {
            let mut stage = Stage::new(graph, chains, Merging::Join);
            let inputs: Vec<ValueId> = stage.inputs.iter().map(|input| input.value).collect();
            stage.lowered = match by_pattern.entry(stage.unit(graph).pattern(&inputs)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    new.insert(stage.lower(graph)?.map(|unit| stages.adopt(unit, graph))).clone()
                }
            };
            stages.in_order.push(stage);
        }
        if options.groups() {
            stages.in_order = grouping::group(graph, std::mem::take(&mut stages.in_order), context);
        }
        stages.mark_uses(graph);
        stages.in_order.retain(|stage| !stage.is_idle());
        Ok(stages)
    }

    /// Takes over the guards that the sizes of the inputs settle, and notes the memory that the steps need.
    fn adopt(&mut self, mut lowered: LoweredUnit, graph: &Graph) -> Arc<LoweredUnit> {
        self.guards.extend(lowered.guards.extract_if(.., |guard| guard.is_within(&graph.sizes)));
        for step in &lowered.steps {
            self.step_bytes.insert(step.least_fresh_bytes(), step.node.clone());
        }
        Arc::new(lowered)
    }

    fn mark_uses(&mut self, graph: &Graph) {
        let touched = self.in_order.iter().map(|stage| stage.touched(graph).map(|value| value.0));
        let liveness = Liveness::new(graph.values.len(), touched, graph.results().map(|result| result.0));
        for (position, stage) in self.in_order.iter_mut().enumerate() {
            let is_dying = |value: ValueId| liveness.ends_at(value.0, position);
            stage.inputs.iter_mut().for_each(|input| input.is_last_use = is_dying(input.value));
            stage.outputs.iter_mut().for_each(|output| output.is_read = !is_dying(output.value));
        }
    }
}

impl Stage {
    /// It is not lowered yet.
    fn new(graph: &Graph, chains: Chains, merging: Merging) -> Stage {
        let nodes = in_order(&chains);
        let mut stage =
            Stage { chains, nodes, merging, inputs: [].into(), outputs: [].into(), lowered: None };
        let unit = stage.unit(graph);
        stage.inputs =
            unit.inputs().into_iter().map(|value| StageInput { value, is_last_use: false }).collect();
        stage.outputs = unit.outputs().map(|value| StageOutput { value, is_read: false }).collect();
        stage
    }

    /// One stage for all the `members`, whose scatters or gathers are its groups.
    pub(super) fn grouping<'s>(graph: &Graph, members: impl Iterator<Item = &'s Stage>) -> Option<Stage> {
        let chains = members.flat_map(|member| member.chains.iter().cloned()).collect();
        let mut stage = Stage::new(graph, chains, Merging::Group);
        stage.lowered = Some(Arc::new(stage.lower(graph).ok()??));
        Some(stage)
    }

    fn lower(&self, graph: &Graph) -> Result<Option<LoweredUnit>> {
        let facts = self.inputs.iter().map(|input| (input.value, graph.fact(input.value).clone())).collect();
        self.unit(graph).lower(facts, &graph.sizes)
    }

    pub fn unit<'g>(&self, graph: &'g Graph) -> Unit<'g> {
        let nodes = self.nodes.iter().map(|&node| &graph.nodes[node]).collect();
        Unit { graph, nodes, storing: self.chains.len(), merging: self.merging }
    }

    /// Its steps at these sizes. `None` if it has to be lowered for them.
    pub fn sized(&self, graph: &Graph, sizes: &Sizes) -> Option<Cow<'_, Sequence>> {
        self.lowered.as_ref()?.sized_for(sizes, |position| &graph.nodes[self.nodes[position]].name)
    }

    /// The nodes of the user's graph that it computes.
    pub fn names(&self, graph: &Graph) -> Vec<String> {
        names_of(graph, &self.nodes)
    }

    /// Those that one of its steps computes.
    pub fn names_in(&self, graph: &Graph, step: &Step) -> Vec<String> {
        if let StepKind::Slots(_) = step.kind {
            return vec![step.node.to_string()];
        }
        if self.merging == Merging::Group
            && (step.kind.indexing().is_some() || matches!(step.kind, StepKind::Assemble(_)))
        {
            return self.names(graph);
        }
        let serves = |chain: &&Positions| chain.iter().any(|&node| graph.nodes[node].name == step.node);
        names_of(graph, self.chains.iter().filter(serves).flatten())
    }

    /// The names in each chain of more than one node.
    pub fn fused(&self, graph: &Graph) -> impl Iterator<Item = Vec<String>> {
        self.chains.iter().filter(|chain| chain.len() > 1).map(|chain| names_of(graph, chain))
    }

    /// How it has merged its chains, if it has several.
    pub fn rewrite(&self, graph: &Graph) -> Option<Rewrite> {
        let merged = &self.nodes[self.nodes.len() - self.chains.len()..];
        let rule = match self.merging {
            Merging::Join => "join-scatters",
            Merging::Group => "group-scatters",
        };
        (merged.len() > 1).then(|| Rewrite { rule: rule.to_owned(), nodes: names_of(graph, merged) })
    }

    /// The values that it reads or writes. A list of sizes that is only read as such need never be a tensor.
    fn touched(&self, graph: &Graph) -> impl Iterator<Item = ValueId> {
        let is_read = |(position, input): &(usize, &StageInput)| {
            !graph.fact(input.value).is_known()
                || self.lowered.as_ref().is_some_and(|lowered| lowered.reads(*position))
        };
        let inputs = self.inputs.iter().enumerate().filter(is_read).map(|(_, input)| input.value);
        inputs.chain(self.outputs.iter().map(|output| output.value))
    }

    /// Whether it only lists sizes, which no step reads.
    fn is_idle(&self) -> bool {
        let Some(lowered) = &self.lowered else { return false };
        let only_lists = matches!(&lowered.steps[..], [step] if matches!(step.kind, StepKind::Sizes(_)));
        only_lists && lowered.guards.is_empty() && self.outputs.iter().all(|output| !output.is_read)
    }
}

/// The nodes that store come last, so that no other's step comes between theirs.
fn in_order(chains: &Chains) -> Positions {
    let mut nodes: Positions = chains.iter().flat_map(|chain| &chain[..chain.len() - 1]).copied().collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes.extend(chains.iter().map(|chain| chain[chain.len() - 1]));
    nodes
}

fn names_of<'n>(graph: &Graph, nodes: impl IntoIterator<Item = &'n usize>) -> Vec<String> {
    let names: IndexSet<&Arc<str>> = nodes.into_iter().map(|&node| &graph.nodes[node].name).collect();
    names.into_iter().map(|name| name.to_string()).collect()
}
