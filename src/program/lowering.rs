//! What ops lower themselves with.

use std::sync::Arc;

use super::{ExprBuilder, Instruction, Reg, Softmax, Source, Step, StepKind, Storage, Term, View};
use crate::size::{Condition, Dim};
use crate::tensor::{DType, Tensor};

/// A source while it is being lowered: its sizes may be names.
pub(crate) type Symbolic = Source<Dim>;

/// The steps of a few nodes. Their inputs are the first registers.
#[derive(Debug, Default)]
pub(crate) struct Lowered {
    pub registers: Vec<Storage<Dim>>,
    pub constants: Vec<(Reg, Tensor<'static>)>,
    pub steps: Vec<Step<Dim>>,
    /// The steps are right only where these hold.
    pub guards: Vec<Condition>,
    /// What all the steps amount to, if one pass can take their place. The first then scatters by its indices, and the
    /// last gives its result.
    pub softmax: Option<Softmax>,
}

/// Collects steps. Ops pass [`Source`]s along, and only what some step needs in memory is stored.
#[derive(Default)]
pub(crate) struct Lowering {
    pub(super) lowered: Lowered,
    /// The node being lowered.
    pub node: Arc<str>,
    /// Whether that node's result goes straight to a consumer that can do without storing it.
    pub streaming: bool,
}

impl Lowering {
    pub fn input(&mut self, dtype: DType, shape: &[Dim]) -> Symbolic {
        self.lowered.registers.push(Storage { dtype, len: Dim::product(shape) });
        Source::viewing(Reg(self.lowered.registers.len() - 1), dtype, View::row_major(shape))
    }

    pub fn constant(&mut self, tensor: Tensor<'static>) -> Symbolic {
        let shape: Vec<Dim> = tensor.shape().iter().map(|&size| size.into()).collect();
        let source = self.input(tensor.dtype(), &shape);
        self.lowered.constants.push((source.reads[0].tensor, tensor));
        source
    }

    /// One size as an `i64`, repeated to `shape`.
    pub fn size(&mut self, size: &Dim, shape: &[Dim]) -> Symbolic {
        if let Some(number) = size.integer() {
            return Source::fill(crate::tensor::Scalar::Int(number), DType::I64, shape);
        }
        let stored = self.step(StepKind::Sizes(vec![size.clone()]), DType::I64, &[]);
        self.broadcast(&stored, shape)
    }

    /// Whether the condition may hold. If it also may not, the steps are used only where it does.
    pub fn guard(&mut self, condition: Condition) -> bool {
        let verdict = condition.decide();
        if verdict.is_none() {
            self.lowered.guards.push(condition);
        }
        verdict != Some(false)
    }

    pub fn step(&mut self, kind: StepKind<Dim>, dtype: DType, shape: &[Dim]) -> Symbolic {
        self.step_with_outputs(kind, &[(dtype, shape)]).remove(0)
    }

    pub fn step_with_outputs(&mut self, kind: StepKind<Dim>, outputs: &[(DType, &[Dim])]) -> Vec<Symbolic> {
        let first = self.lowered.registers.len();
        let sources = outputs.iter().map(|&(dtype, shape)| self.input(dtype, shape)).collect();
        let outputs = (first..).map(Reg).zip(self.lowered.registers[first..].iter().cloned()).collect();
        self.lowered.steps.push(Step { node: self.node.clone(), kind, outputs });
        sources
    }

    /// A register with the source's elements in row-major order.
    pub fn store(&mut self, source: &Symbolic) -> Reg {
        let stored = match (source.as_view(), &source.expr.instructions[..]) {
            (Some((tensor, view)), _) if self.is_whole(tensor, view) => return tensor,
            (_, &[(Instruction::Constant(value), dtype)]) if source.len().is(1) => {
                self.constant(Tensor::from_scalar(dtype, value))
            }
            _ => self.step(StepKind::Map(source.clone()), source.dtype(), &source.shape),
        };
        stored.reads[0].tensor
    }

    pub fn reshape(&mut self, source: &Symbolic, shape: &[Dim]) -> Symbolic {
        Source::viewing(self.store(source), source.dtype(), View::row_major(shape))
    }

    /// The source with its elements one after another, anywhere in a register.
    pub fn contiguous(&mut self, source: &Symbolic) -> Symbolic {
        match source.as_view() {
            Some((_, view)) if view.is_contiguous() => source.clone(),
            _ => self.reshape(source, &source.shape),
        }
    }

    /// The source as a strided view of a register.
    pub fn view(&mut self, source: &Symbolic) -> (Reg, View<Dim>) {
        match source.as_view() {
            Some((tensor, view)) => (tensor, view.clone()),
            None => (self.store(source), View::row_major(&source.shape)),
        }
    }

    /// Rearranges the source's elements, by making the same change to the view of each of its reads.
    pub fn rearrange(&mut self, source: &Symbolic, change: impl Fn(View<Dim>) -> View<Dim>) -> Symbolic {
        let mut source =
            if source.gathered_axes() > 0 { self.reshape(source, &source.shape) } else { source.clone() };
        source.shape = change(View::row_major(&source.shape)).shape;
        for read in &mut source.reads {
            read.view = change(read.view.clone());
        }
        source
    }

    pub fn broadcast(&mut self, source: &Symbolic, shape: &[Dim]) -> Symbolic {
        if source.shape == shape {
            return source.clone();
        }
        self.rearrange(source, |view| view.broadcast(shape))
    }

    /// Applies `formula` to operands that are broadcast to `shape`.
    pub fn map(
        &mut self,
        shape: &[Dim],
        operands: &[&Symbolic],
        formula: impl FnOnce(&mut ExprBuilder, &[Term]) -> Term,
    ) -> Symbolic {
        let operands: Vec<Symbolic> = operands.iter().map(|operand| self.broadcast(operand, shape)).collect();
        Source::combine(shape, &operands, formula)
    }

    pub fn step_count(&self) -> usize {
        self.lowered.steps.len()
    }

    /// The node of each step.
    pub fn step_nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.lowered.steps.iter().map(|step| &step.node)
    }

    /// Joins each scatter that can be joined with those before it. Rows that prove to be narrow at the sizes of a
    /// run part them again.
    pub fn join_scatters(&mut self) {
        let steps = &mut self.lowered.steps;
        let mut first = 0;
        for position in 1..steps.len() {
            let can_join = steps[position].can_join(&steps[first..position]);
            match &mut steps[position].kind {
                StepKind::Scatter(scatter) if can_join => scatter.is_joined = true,
                _ => first = position,
            }
        }
    }

    /// See [`Lowered::softmax`].
    pub fn mark_as(&mut self, softmax: Softmax) {
        self.lowered.softmax = Some(softmax);
    }

    pub fn finish(self) -> Lowered {
        self.lowered
    }

    fn is_whole(&self, tensor: Reg, view: &View<Dim>) -> bool {
        view.offset.is(0) && view.is_contiguous() && view.len().same(&self.lowered.registers[tensor.0].len)
    }
}
