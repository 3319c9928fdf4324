//! The few kinds of step that every op lowers to and every back end runs. All sizes here are numbers.

mod expr;
mod indexed;
mod lowering;
mod source;

use std::sync::Arc;

pub(crate) use expr::{Binary, Expr, ExprBuilder, Instruction, Term, Unary};
pub use indexed::Reduction;
pub(crate) use indexed::{
    Extent, Gather, IndexLayout, IndexRange, Indexing, Indices, Record, Reset, SKIPPED, Scatter, Start,
};
pub(crate) use lowering::Lowering;
pub(crate) use source::{Read, Source, View};

use crate::tensor::{DType, Scalar};

/// A flat tensor that steps read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg(pub usize);

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Storage {
    pub dtype: DType,
    pub len: usize,
}

impl Storage {
    pub fn bytes(self) -> u128 {
        self.len as u128 * self.dtype.size() as u128
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// The node that errors name.
    pub node: Arc<str>,
    pub kind: StepKind,
    pub outputs: Vec<(Reg, Storage)>,
}

impl Step {
    /// The memory that its outputs are sure to take. The size of NonZero's is only a bound.
    pub fn fresh_bytes(&self, in_place: bool) -> u128 {
        let fresh = self.outputs.iter().skip(in_place.into()).map(|(_, storage)| storage.bytes());
        if matches!(self.kind, StepKind::NonZero { .. }) { 0 } else { fresh.sum() }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum StepKind {
    /// Stores a source: elementwise work, a strided copy, or both.
    Map(Source),
    Assemble(Assemble),
    /// Checks indices, and gives their slots as `u32`.
    Slots(Indices),
    Scatter(Box<Scatter>),
    Gather(Gather),
    Fold(Fold),
    MatMul(MatMul),
    Select(Select),
    /// The positions of the indices, stably ordered by slot with the skipped ones last, as `i64`.
    Sort(Indices),
    /// The coordinates of the elements that are not zero. The output's `len` is only an upper bound.
    NonZero {
        input: Reg,
        shape: Vec<usize>,
    },
    /// `start + i * delta`.
    Range {
        start: Scalar,
        delta: Scalar,
    },
}

/// Writes dense pieces to strided places of the output.
#[derive(Clone, Debug)]
pub(crate) struct Assemble {
    /// What lies under the pieces. Without it they cover the output.
    pub base: Option<Reg>,
    pub pieces: Vec<(Reg, View)>,
}

/// Reduces or scans tensors of shape `[outer, len, inner]` along their middle axis.
///
/// The grouping depends on `len` alone. Each [`Fold::CHUNK`] elements are folded from the left, and the
/// chunks' totals are reduced in the same way. A scan folds each chunk onto the scanned totals before it.
#[derive(Clone, Debug)]
pub(crate) struct Fold {
    /// One per operand of the body. Only a lone input of a reduction with `inner` 1 may be unstored.
    pub inputs: Vec<Source>,
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    /// From the left operands and then the right ones to the results.
    pub body: Expr,
    pub neutral: Vec<Scalar>,
    /// Whether the first element is combined with `neutral`, as a sum starts from +0.
    pub seeded: bool,
    pub scan: Option<Scan>,
    /// The operands whose results are the step's outputs.
    pub kept: Vec<usize>,
}

impl Fold {
    pub const CHUNK: usize = 16;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scan {
    pub exclusive: bool,
    pub reverse: bool,
}

/// Multiplies `[batch.., m, k]` by `[batch.., k, n]`.
#[derive(Clone, Debug)]
pub(crate) struct MatMul {
    pub left: (Reg, View),
    pub right: (Reg, View),
}

/// The positions, as `i64`, of the `k` best elements along the middle axis of `[outer, len, inner]`: the
/// best first, and the earlier of equal ones.
#[derive(Clone, Debug)]
pub(crate) struct Select {
    pub input: Reg,
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub k: usize,
    pub largest: bool,
    /// Whether NaN is better or worse than any number.
    pub nan_best: bool,
}

impl StepKind {
    /// The name that plans and benchmarks show.
    pub fn name(&self) -> &'static str {
        match self {
            StepKind::Map(source) if source.as_view().is_some() => "copy",
            StepKind::Map(_) => "elementwise",
            StepKind::Assemble(_) => "copy",
            StepKind::Slots(_) => "check_indices",
            StepKind::Scatter(_) => "scatter",
            StepKind::Gather(_) => "gather",
            StepKind::Fold(Fold { scan: None, .. }) => "reduce",
            StepKind::Fold(_) => "scan",
            StepKind::MatMul(_) => "matmul",
            StepKind::Select(_) => "select",
            StepKind::Sort(_) => "sort",
            StepKind::NonZero { .. } => "nonzero",
            StepKind::Range { .. } => "range",
        }
    }

    /// The registers read, once for each use.
    pub fn inputs(&self) -> Vec<Reg> {
        match self {
            StepKind::Map(source) => source.registers().collect(),
            StepKind::Assemble(step) => step.pieces.iter().map(|piece| piece.0).chain(step.base).collect(),
            StepKind::Slots(indices) | StepKind::Sort(indices) => vec![indices.tensor],
            StepKind::Scatter(step) => {
                step.updates.registers().chain([step.indexing.indices.tensor]).chain(self.base()).collect()
            }
            StepKind::Gather(step) => vec![step.table, step.indexing.indices.tensor],
            StepKind::Fold(step) => step.inputs.iter().flat_map(Source::registers).collect(),
            StepKind::MatMul(step) => vec![step.left.0, step.right.0],
            StepKind::Select(Select { input, .. }) | StepKind::NonZero { input, .. } => vec![*input],
            StepKind::Range { .. } => Vec::new(),
        }
    }

    /// The input that the first output starts as, and so may take the place of.
    pub fn base(&self) -> Option<Reg> {
        match self {
            StepKind::Assemble(step) => step.base,
            StepKind::Scatter(step) => match step.start {
                Start::Tensor(initial) => Some(initial),
                Start::Fill(_) => None,
            },
            _ => None,
        }
    }

    /// The indices that the step must check, even if it has nothing to compute.
    pub fn indices(&self) -> Option<&Indices> {
        match self {
            StepKind::Slots(indices) | StepKind::Sort(indices) => Some(indices),
            StepKind::Scatter(step) => Some(&step.indexing.indices),
            StepKind::Gather(step) => Some(&step.indexing.indices),
            _ => None,
        }
    }
}
