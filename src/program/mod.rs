//! The few kinds of step that every op lowers to and every back end runs.
//!
//! A step is generic over its sizes: [`Dim`]s when it is lowered, once, and numbers in each run.

pub(crate) mod effort;
mod expr;
mod grouping;
mod indexed;
mod liveness;
mod lowering;
mod reduction;
mod sized;
mod source;
mod summation;
mod view;

use std::any::Any;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

pub(crate) use expr::{Binary, Expr, ExprBuilder, Instruction, Kernel, Term, Unary, division_by_zero};
pub(crate) use grouping::Likeness;
pub(crate) use indexed::{
    Encoding, Extent, Gather, IndexLayout, IndexRange, Indexing, Indices, Initial, Record, SKIPPED, Scatter,
    check_offsets, out_of_range,
};
pub(crate) use liveness::{LastUse, Liveness};
pub(crate) use lowering::{Lowered, Lowering, Symbolic};
pub(crate) use reduction::{Folding, Reset};
pub use reduction::{Reduction, Ties};
pub(crate) use sized::Numbers;
use smallvec::{SmallVec, smallvec};
pub(crate) use source::{Picks, Read, Source};
pub(crate) use summation::{RUN, has_runs};
pub(crate) use view::View;

use crate::error::Result;
use crate::size::Dim;
use crate::tensor::{DType, Scalar, Tensor};

/// What a step counts in.
pub(crate) trait Size: Clone + Debug + Eq + Hash {
    /// The same with a sign.
    type Stride: Clone + Debug + Eq + Hash;
}

impl Size for usize {
    type Stride = isize;
}

impl Size for Dim {
    type Stride = Dim;
}

/// A flat tensor that steps read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg(pub usize);

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Storage<S = usize> {
    pub dtype: DType,
    pub len: S,
}

impl Storage {
    pub fn bytes(self) -> u128 {
        self.len as u128 * self.dtype.size() as u128
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Step<S: Size = usize> {
    /// The node that errors name.
    pub node: Arc<str>,
    pub kind: StepKind<S>,
    pub outputs: Vec<(Reg, Storage<S>)>,
}

impl<S: Size> Step<S> {
    /// Whether it runs in one walk over the indices with the step before it.
    pub fn is_joined(&self) -> bool {
        self.kind.as_scatter().is_some_and(|scatter| scatter.is_joined)
    }

    /// Whether it could so run with `earlier` steps, which are joined among themselves.
    pub fn can_join(&self, earlier: &[Step<S>]) -> bool {
        let first = earlier.first().and_then(|first| first.kind.as_scatter());
        let Some((own, first)) = self.kind.as_scatter().zip(first) else { return false };
        let inputs = self.kind.inputs();
        let mut earlier_outputs = earlier.iter().flat_map(|step| &step.outputs);
        own.can_join(first) && !earlier_outputs.any(|(output, _)| inputs.contains(output))
    }

    /// The registers that it reads or writes.
    pub fn registers(&self) -> impl Iterator<Item = Reg> {
        self.kind.inputs().into_iter().chain(self.outputs.iter().map(|(register, _)| *register))
    }
}

impl Step<Dim> {
    /// The memory that its outputs are sure to take. One may reuse its base, and NonZero's size is only a bound.
    pub fn least_fresh_bytes(&self) -> Dim {
        if matches!(self.kind, StepKind::NonZero { .. }) {
            return Dim::ZERO;
        }
        let fresh = self.outputs.iter().skip(self.kind.base().is_some().into());
        fresh.fold(Dim::ZERO, |sum, (_, storage)| &sum + &(&storage.len * &storage.dtype.size().into()))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum StepKind<S: Size = usize> {
    /// Stores a source: elementwise work, a strided copy, or both.
    Map(Source<S>),
    Assemble(Assemble<S>),
    /// Checks indices, and gives their slots as `u32`.
    Slots(Indices<S>),
    Scatter(Box<Scatter<S>>),
    Gather(Gather<S>),
    TreeFold(TreeFold<S>),
    MatMul(MatMul<S>),
    Select(Select<S>),
    /// The positions of the indices, stably ordered by slot with the skipped ones last, as `i64`.
    Sort(Indices<S>),
    /// The coordinates of the elements that are not zero. The output's `len` is only an upper bound.
    NonZero {
        input: Reg,
        shape: Vec<S>,
    },
    /// `start + i * delta`.
    Range {
        start: Scalar,
        delta: Scalar,
    },
    /// Stores sizes, as `i64`.
    Sizes(Vec<S::Stride>),
    Opaque(Opaque<S>),
}

/// A softmax over slots or its gradient, with what it reads beside its indices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Softmax<T = Reg> {
    Forward { data: T },
    Backward { shares: T, seed: T },
}

impl<T> Softmax<T> {
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Softmax<U> {
        match self {
            Softmax::Forward { data } => Softmax::Forward { data: f(data) },
            Softmax::Backward { shares, seed } => Softmax::Backward { shares: f(shares), seed: f(seed) },
        }
    }
}

/// Work that no back end sees into: the Rust code of a custom op, or a graph that is lowered during the run.
pub(crate) trait Procedure: Any + Debug + Send + Sync {
    /// The kind of step that plans and benchmarks show.
    fn kind(&self) -> &'static str;

    /// From the inputs that are present, to outputs that have been checked against their types.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor<'static>>>;
}

#[derive(Clone, Debug)]
pub(crate) struct Opaque<S = usize> {
    pub procedure: Arc<dyn Procedure>,
    pub inputs: Vec<OpaqueInput<S>>,
}

#[derive(Clone, Debug)]
pub(crate) struct OpaqueInput<S = usize> {
    pub register: Reg,
    /// `None` if data decides it. The tensor's own shape then holds.
    pub shape: Option<Vec<S>>,
}

/// Writes dense pieces to strided places of the output.
#[derive(Clone, Debug)]
pub(crate) struct Assemble<S: Size = usize> {
    /// What lies under the pieces. Without it they cover the output.
    pub base: Option<Reg>,
    pub pieces: Vec<(Reg, View<S>)>,
}

/// Reduces or scans tensors of shape `[outer, len, inner]` along their middle axis.
///
/// The grouping depends on `len` alone. Each [`TreeFold::CHUNK`] elements are folded from the left, and the
/// chunks' totals are reduced in the same way. A scan folds each chunk onto the scanned totals before it.
#[derive(Clone, Debug)]
pub(crate) struct TreeFold<S: Size = usize> {
    /// One per operand of the body. Only a lone input of a reduction with `inner` 1 may be unstored.
    pub inputs: Vec<Source<S>>,
    pub outer: S,
    pub len: S,
    pub inner: S,
    /// From the left operands and then the right ones to the results.
    pub body: Expr,
    pub neutral: Vec<Scalar>,
    /// Whether the first element is combined with `neutral`, as a sum starts from +0.
    pub seeded: bool,
    pub scan: Option<Scan>,
    /// The operands whose results are the step's outputs.
    pub kept: Vec<usize>,
}

impl TreeFold {
    pub const CHUNK: usize = 16;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scan {
    pub exclusive: bool,
    pub reverse: bool,
}

/// Multiplies `[batch.., m, k]` by `[batch.., k, n]`.
#[derive(Clone, Debug)]
pub(crate) struct MatMul<S: Size = usize> {
    pub left: (Reg, View<S>),
    pub right: (Reg, View<S>),
}

/// The positions, as `i64`, of the `k` best elements along the middle axis of `[outer, len, inner]`: the
/// best first, and the earlier of equal ones.
#[derive(Clone, Debug)]
pub(crate) struct Select<S = usize> {
    pub input: Reg,
    pub outer: S,
    pub len: S,
    pub inner: S,
    pub k: S,
    pub largest: bool,
    /// Whether NaN is better or worse than any number.
    pub nan_best: bool,
}

impl<S: Size> StepKind<S> {
    /// The name that plans and benchmarks show.
    pub fn name(&self) -> &'static str {
        match self {
            StepKind::Map(source) if source.as_view().is_some() => "copy",
            StepKind::Map(_) => "elementwise",
            StepKind::Assemble(_) => "copy",
            StepKind::Slots(_) => "check_indices",
            StepKind::Scatter(_) => "scatter",
            StepKind::Gather(_) => "gather",
            StepKind::TreeFold(TreeFold { scan: None, .. }) => "reduce",
            StepKind::TreeFold(_) => "scan",
            StepKind::MatMul(_) => "matmul",
            StepKind::Select(_) => "select",
            StepKind::Sort(_) => "sort",
            StepKind::NonZero { .. } => "nonzero",
            StepKind::Range { .. } => "range",
            StepKind::Sizes(_) => "sizes",
            StepKind::Opaque(step) => step.procedure.kind(),
        }
    }

    /// The registers read, once for each use.
    pub fn inputs(&self) -> SmallVec<[Reg; 6]> {
        match self {
            StepKind::Map(source) => source.registers().collect(),
            StepKind::Assemble(step) => step.pieces.iter().map(|piece| piece.0).chain(step.base).collect(),
            StepKind::Slots(indices) | StepKind::Sort(indices) => smallvec![indices.tensor],
            StepKind::Scatter(step) => {
                step.updates.registers().chain([step.indexing.indices.tensor]).chain(self.base()).collect()
            }
            StepKind::Gather(step) => smallvec![step.table.0, step.indexing.indices.tensor],
            StepKind::TreeFold(step) => step.inputs.iter().flat_map(Source::registers).collect(),
            StepKind::MatMul(step) => smallvec![step.left.0, step.right.0],
            StepKind::Select(Select { input, .. }) | StepKind::NonZero { input, .. } => smallvec![*input],
            StepKind::Range { .. } | StepKind::Sizes(_) => SmallVec::new(),
            StepKind::Opaque(step) => step.inputs.iter().map(|input| input.register).collect(),
        }
    }

    /// The same, so that the step can be moved to other registers.
    pub fn inputs_mut(&mut self) -> Vec<&mut Reg> {
        match self {
            StepKind::Map(source) => source.registers_mut().collect(),
            StepKind::Assemble(step) => {
                step.pieces.iter_mut().map(|(piece, _)| piece).chain(&mut step.base).collect()
            }
            StepKind::Slots(indices) | StepKind::Sort(indices) => vec![&mut indices.tensor],
            StepKind::Scatter(step) => {
                let mut inputs: Vec<&mut Reg> = step.updates.registers_mut().collect();
                inputs.push(&mut step.indexing.indices.tensor);
                if let Initial::Tensor(initial) = &mut step.initial {
                    inputs.push(initial);
                }
                inputs
            }
            StepKind::Gather(step) => vec![&mut step.table.0, &mut step.indexing.indices.tensor],
            StepKind::TreeFold(step) => step.inputs.iter_mut().flat_map(Source::registers_mut).collect(),
            StepKind::MatMul(step) => vec![&mut step.left.0, &mut step.right.0],
            StepKind::Select(step) => vec![&mut step.input],
            StepKind::NonZero { input, .. } => vec![input],
            StepKind::Opaque(step) => step.inputs.iter_mut().map(|input| &mut input.register).collect(),
            StepKind::Range { .. } | StepKind::Sizes(_) => Vec::new(),
        }
    }

    /// The input that the first output starts as, and so may take the place of.
    pub fn base(&self) -> Option<Reg> {
        match self {
            StepKind::Assemble(step) => step.base,
            StepKind::Scatter(step) => match step.initial {
                Initial::Tensor(initial) => Some(initial),
                Initial::Fill(_) => None,
            },
            _ => None,
        }
    }

    /// Whether it reads rows by their slots as it computes.
    pub fn fuses_a_gather(&self) -> bool {
        let sources = match self {
            StepKind::Map(source) => std::slice::from_ref(source),
            StepKind::Scatter(step) => std::slice::from_ref(&step.updates),
            StepKind::TreeFold(step) => &step.inputs,
            _ => &[],
        };
        sources.iter().any(|source| source.gathered_axes() > 0)
    }

    /// Only a scatter or a gather has one.
    pub fn indexing(&self) -> Option<&Indexing<S>> {
        match self {
            StepKind::Scatter(step) => Some(&step.indexing),
            StepKind::Gather(step) => Some(&step.indexing),
            _ => None,
        }
    }

    pub fn as_scatter(&self) -> Option<&Scatter<S>> {
        match self {
            StepKind::Scatter(step) => Some(step),
            _ => None,
        }
    }

    /// The indices that the step must check, even if it has nothing to compute.
    pub fn indices(&self) -> Option<&Indices<S>> {
        match self {
            StepKind::Slots(indices) | StepKind::Sort(indices) => Some(indices),
            StepKind::Scatter(step) => Some(&step.indexing.indices),
            StepKind::Gather(step) => Some(&step.indexing.indices),
            _ => None,
        }
    }
}
