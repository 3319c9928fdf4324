//! Makes one step of several scatters, or gathers, that are alike: each becomes some of its groups.
//!
//! Their operands are stacked, and their results are copied out of the one output. Each member still checks its
//! own indices, so an error names the node and the position that it would have named before.

use std::collections::HashSet;

use super::{
    Assemble, Extent, Folding, Gather, IndexLayout, Indexing, Initial, Lowering, Record, Reg, Scatter,
    Source, Step, StepKind, Symbolic, View,
};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

/// What the members of one step must agree in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    extent: Extent,
    is_per_element: bool,
    skips: bool,
    dtype: DType,
    /// `None` for a gather.
    scatter: Option<ScatterLikeness>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ScatterLikeness {
    folding: Folding,
    /// `None` if the initial values are a tensor.
    fill: Option<Scalar>,
    record: Record,
    /// The bits of an `f64`.
    memory_proportion: Option<u64>,
}

impl Likeness {
    /// Only a scatter or a gather has one.
    pub fn of(step: &Step) -> Option<Likeness> {
        let indexing = step.kind.indexing()?;
        let scatter = step.kind.as_scatter().map(|scatter| ScatterLikeness {
            folding: scatter.folding(),
            fill: if let Initial::Fill(value) = scatter.initial { Some(value) } else { None },
            record: scatter.record,
            memory_proportion: scatter.memory_proportion.map(f64::to_bits),
        });
        Some(Likeness {
            extent: indexing.extent,
            is_per_element: indexing.layout == IndexLayout::PerElement,
            skips: indexing.indices.range.skips,
            dtype: step.outputs[0].1.dtype,
            scatter,
        })
    }
}

impl Lowering {
    /// Its scatters or gathers must all have one [`Likeness`], and none may depend on another.
    pub fn group_indexed_steps(&mut self) {
        let mut members = Vec::new();
        let mut later = Vec::new();
        let mut pending: HashSet<Reg> = HashSet::new();
        for step in std::mem::take(&mut self.lowered.steps) {
            let is_member = step.kind.indexing().is_some();
            if !is_member && !step.kind.inputs().iter().any(|input| pending.contains(input)) {
                self.lowered.steps.push(step);
                continue;
            }
            pending.extend(step.outputs.iter().map(|(register, _)| *register));
            if is_member { members.push(step) } else { later.push(step) }
        }
        let results = self.grouped_step(&members);
        for (position, member) in members.into_iter().enumerate() {
            for ((register, storage), &result) in member.outputs.into_iter().zip(&results) {
                let place = piece(&storage.len, position);
                let kind = StepKind::Map(Source::viewing(result, storage.dtype, place));
                self.lowered.steps.push(Step {
                    node: member.node.clone(),
                    kind,
                    outputs: vec![(register, storage)],
                });
            }
        }
        self.lowered.steps.extend(later);
    }

    /// Gives the register of each of its outputs.
    fn grouped_step(&mut self, members: &[Step<Dim>]) -> Vec<Reg> {
        let first = &members[0];
        let count = Dim::from(members.len());
        let indexing = self.stacked_indexing(members);
        let Extent { groups, slots, columns, updates } = indexing.extent.clone();
        let dtype = first.outputs[0].1.dtype;
        let kind = match first.kind.as_scatter() {
            Some(scatter) => {
                let scatters = members.iter().filter_map(|member| member.kind.as_scatter());
                let rows: Vec<Reg> = scatters.map(|scatter| self.store(&scatter.updates)).collect();
                let tables: Vec<Reg> = members.iter().filter_map(|member| member.kind.base()).collect();
                StepKind::Scatter(Box::new(Scatter {
                    indexing,
                    updates: Source::viewing(
                        self.stack(&rows),
                        dtype,
                        View::row_major(&[groups, updates, columns]),
                    ),
                    row_axes: 2,
                    initial: if tables.is_empty() {
                        scatter.initial
                    } else {
                        Initial::Tensor(self.stack(&tables))
                    },
                    ..scatter.clone()
                }))
            }
            None => {
                let mut tables = Vec::new();
                for member in members {
                    if let StepKind::Gather(Gather { table: (table, view), .. }) = &member.kind {
                        tables.push(self.store(&Source::viewing(*table, dtype, view.clone())));
                    }
                }
                let table = (self.stack(&tables), View::row_major(&[groups, slots, columns]));
                StepKind::Gather(Gather { indexing, table })
            }
        };
        let shapes: Vec<[Dim; 1]> =
            first.outputs.iter().map(|(_, storage)| [&storage.len * &count]).collect();
        let outputs: Vec<(DType, &[Dim])> = first
            .outputs
            .iter()
            .zip(&shapes)
            .map(|((_, storage), shape)| (storage.dtype, &shape[..]))
            .collect();
        self.step_with_outputs(kind, &outputs).iter().map(|output| output.reads[0].tensor).collect()
    }

    fn stacked_indexing(&mut self, members: &[Step<Dim>]) -> Indexing<Dim> {
        let mut slots = Vec::new();
        let mut indexings = Vec::new();
        for member in members {
            let Some(indexing) = member.kind.indexing() else { continue };
            self.node = member.node.clone();
            let checked = self.slots_of_every_group(indexing);
            slots.push(self.store(&checked));
            indexings.push(indexing);
        }
        let first = indexings[0];
        let stacked = self.stack(&slots);
        let len = self.lowered.registers[stacked.0].len.clone();
        Indexing {
            indices: first.indices.of_slots(stacked, &[len]),
            extent: Extent {
                groups: &first.extent.groups * &Dim::from(members.len()),
                ..first.extent.clone()
            },
            layout: if first.layout == IndexLayout::Shared { IndexLayout::PerRow } else { first.layout },
        }
    }

    fn slots_of_every_group(&mut self, indexing: &Indexing<Dim>) -> Symbolic {
        let count = indexing.indices.count.clone();
        let slots =
            self.step(StepKind::Slots(indexing.indices.clone()), DType::U32, std::slice::from_ref(&count));
        match indexing.layout {
            IndexLayout::Shared => self.broadcast(&slots, &[indexing.extent.groups.clone(), count]),
            IndexLayout::PerRow | IndexLayout::PerElement => slots,
        }
    }

    /// The elements of registers of one length, one after another.
    fn stack(&mut self, pieces: &[Reg]) -> Reg {
        let storage = self.lowered.registers[pieces[0].0].clone();
        let placed =
            pieces.iter().enumerate().map(|(position, &register)| (register, piece(&storage.len, position)));
        let kind = StepKind::Assemble(Assemble { base: None, pieces: placed.collect() });
        self.step(kind, storage.dtype, &[&storage.len * &Dim::from(pieces.len())]).reads[0].tensor
    }
}

/// The place of one member in a stack.
fn piece(len: &Dim, position: usize) -> View<Dim> {
    View { offset: len * &Dim::from(position), ..View::row_major(std::slice::from_ref(len)) }
}
