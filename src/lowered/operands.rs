//! Lets a step be moved to other registers.

use crate::program::{Reg, Source, Start, StepKind};

/// The registers that it reads, once for each use.
pub(super) fn operands_mut(kind: &mut StepKind) -> Vec<&mut Reg> {
    fn of_source(source: &mut Source) -> impl Iterator<Item = &mut Reg> {
        source.reads.iter_mut().flat_map(|read| {
            std::iter::once(&mut read.tensor).chain(read.rows.as_mut().map(|picks| &mut picks.slots))
        })
    }
    match kind {
        StepKind::Map(source) => of_source(source).collect(),
        StepKind::Assemble(step) => {
            step.pieces.iter_mut().map(|(piece, _)| piece).chain(&mut step.base).collect()
        }
        StepKind::Slots(indices) | StepKind::Sort(indices) => vec![&mut indices.tensor],
        StepKind::Scatter(step) => {
            let mut operands: Vec<&mut Reg> = of_source(&mut step.updates).collect();
            operands.push(&mut step.indexing.indices.tensor);
            if let Start::Tensor(initial) = &mut step.start {
                operands.push(initial);
            }
            operands
        }
        StepKind::Gather(step) => vec![&mut step.table.0, &mut step.indexing.indices.tensor],
        StepKind::TreeFold(step) => step.inputs.iter_mut().flat_map(of_source).collect(),
        StepKind::MatMul(step) => vec![&mut step.left.0, &mut step.right.0],
        StepKind::Select(step) => vec![&mut step.input],
        StepKind::NonZero { input, .. } => vec![input],
        StepKind::Call(step) => step.inputs.iter_mut().map(|(input, _)| input).collect(),
        StepKind::Range { .. } | StepKind::Sizes(_) => Vec::new(),
    }
}
