//! The pass `group-scatters`: on an IPU, like scatters, or gathers, become the groups of one step.
//!
//! A small step leaves most tiles idle, so several together take little longer than one. To find steps that do not
//! depend on each other, all other work runs as early as it can. The scatters and gathers that are then ready are
//! independent, and those that are like the earliest of them run next.

use std::collections::{BTreeSet, HashMap};

use super::Context;
use super::stage::Stage;
use crate::ir::Graph;
use crate::program::{Likeness, Reduction};
use crate::tile::Request;

/// The stages in an order in which they can run. It is the given one if nothing is merged.
pub(super) fn group(graph: &Graph, stages: Vec<Stage>, context: &Context) -> Vec<Stage> {
    let likenesses: Vec<Option<Likeness>> =
        stages.iter().map(|stage| likeness(graph, stage, context)).collect();
    let merger = Merger { graph, context, stages: &stages };
    let mut turns = Vec::new();
    for batch in batches(graph, &stages, &likenesses) {
        merger.merge(&batch, &mut turns);
    }
    if turns.len() == stages.len() {
        return stages;
    }
    let mut stages: Vec<Option<Stage>> = stages.into_iter().map(Some).collect();
    let stage_of = |turn: Turn| match turn {
        Turn::Alone(position) => stages[position].take(),
        Turn::Grouped(stage) => Some(stage),
    };
    turns.into_iter().filter_map(stage_of).collect()
}

/// That of the stage's scatter or gather, if it has just one.
fn likeness(graph: &Graph, stage: &Stage, context: &Context) -> Option<Likeness> {
    let sequence = stage.sized(graph, &graph.sizes)?;
    let mut indexed = sequence.steps.iter().filter(|step| step.kind.indexing().is_some());
    let step = indexed.next().filter(|_| indexed.next().is_none())?;
    // An error about two writers gives their positions, which stacking would change.
    let overwrites = step.kind.as_scatter().is_some_and(|scatter| scatter.reduction == Reduction::None);
    Likeness::of(step).filter(|_| !(overwrites && context.options.unique_indices))
}

/// The positions of the stages, in batches that can run in turn. The stages of one batch are alike and independent.
fn batches(graph: &Graph, stages: &[Stage], likenesses: &[Option<Likeness>]) -> Vec<Vec<usize>> {
    let mut producers = vec![None; graph.values.len()];
    let mut readers = vec![Vec::new(); stages.len()];
    let mut waiting = vec![0; stages.len()];
    for (position, stage) in stages.iter().enumerate() {
        for producer in stage.inputs.iter().filter_map(|input| producers[input.value.0]) {
            let readers: &mut Vec<usize> = &mut readers[producer];
            readers.push(position);
            waiting[position] += 1;
        }
        stage.outputs.iter().for_each(|output| producers[output.value.0] = Some(position));
    }
    let mut ready =
        Ready { likenesses, plain: BTreeSet::new(), indexed: BTreeSet::new(), alike: HashMap::new() };
    (0..stages.len()).filter(|&position| waiting[position] == 0).for_each(|position| ready.add(position));
    let mut batches = Vec::new();
    while let Some(batch) = ready.take_batch() {
        for &reader in batch.iter().flat_map(|&position| &readers[position]) {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.add(reader);
            }
        }
        batches.push(batch);
    }
    batches
}

/// The positions of the stages whose inputs are all there.
struct Ready<'a> {
    likenesses: &'a [Option<Likeness>],
    plain: BTreeSet<usize>,
    indexed: BTreeSet<usize>,
    alike: HashMap<&'a Likeness, BTreeSet<usize>>,
}

impl Ready<'_> {
    fn add(&mut self, position: usize) {
        match &self.likenesses[position] {
            Some(likeness) => {
                self.indexed.insert(position);
                self.alike.entry(likeness).or_default().insert(position);
            }
            None => drop(self.plain.insert(position)),
        }
    }

    fn take_batch(&mut self) -> Option<Vec<usize>> {
        if let Some(position) = self.plain.pop_first() {
            return Some(vec![position]);
        }
        let likeness = self.likenesses[*self.indexed.first()?].as_ref()?;
        let batch = Vec::from_iter(self.alike.remove(likeness)?);
        for position in &batch {
            self.indexed.remove(position);
        }
        Some(batch)
    }
}

enum Turn {
    /// The position of a stage that stays as it is.
    Alone(usize),
    Grouped(Stage),
}

struct Merger<'a> {
    graph: &'a Graph,
    context: &'a Context,
    stages: &'a [Stage],
}

impl Merger<'_> {
    /// Merges the whole batch if that fits and is faster, and else tries each half.
    fn merge(&self, batch: &[usize], turns: &mut Vec<Turn>) {
        /// Bounds the time that lowering one stage takes.
        const MOST_MEMBERS: usize = 256;
        if let [position] = batch {
            return turns.push(Turn::Alone(*position));
        }
        if batch.len() <= MOST_MEMBERS
            && let Some(grouped) =
                Stage::grouping(self.graph, batch.iter().map(|&position| &self.stages[position]))
            && let Some(together) = self.cycles(&grouped)
            && let Some(alone) = self.cycles(&self.stages[batch[0]])
            && together < alone.saturating_mul(batch.len() as u64)
        {
            return turns.push(Turn::Grouped(grouped));
        }
        let (first, second) = batch.split_at(batch.len() / 2);
        self.merge(first, turns);
        self.merge(second, turns);
    }

    /// `None` if a step does not fit.
    fn cycles(&self, stage: &Stage) -> Option<u64> {
        let sequence = stage.sized(self.graph, &self.graph.sizes)?;
        let request =
            |step| Request { step, registers: &sequence.storage, indices: None, earlier_scatters: 0 };
        sequence.steps.iter().map(|step| self.context.planner.cycles(&request(step))).sum()
    }
}
