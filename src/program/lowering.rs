//! What ops lower themselves with.

use std::sync::Arc;

use super::{ExprBuilder, Instruction, Reg, Source, Step, StepKind, Storage, Term, View};
use crate::tensor::{DType, Tensor};

/// The steps of a few nodes. Their inputs are the first registers.
#[derive(Debug, Default)]
pub(crate) struct Lowered {
    pub registers: Vec<Storage>,
    pub constants: Vec<(Reg, Tensor<'static>)>,
    pub steps: Vec<Step>,
}

/// Collects steps. Ops pass [`Source`]s along, and only what some step needs in memory is stored.
#[derive(Default)]
pub(crate) struct Lowering {
    lowered: Lowered,
    /// The node being lowered.
    pub node: Arc<str>,
    /// Whether that node's result goes straight to a consumer that can do without storing it.
    pub streaming: bool,
}

impl Lowering {
    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Source {
        Source::viewing(self.register(dtype, shape), dtype, View::dense(shape))
    }

    pub fn constant(&mut self, tensor: Tensor<'static>) -> Source {
        let register = self.register(tensor.dtype(), tensor.shape());
        let source = Source::viewing(register, tensor.dtype(), View::dense(tensor.shape()));
        self.lowered.constants.push((register, tensor));
        source
    }

    pub fn step(&mut self, kind: StepKind, dtype: DType, shape: &[usize]) -> Source {
        self.step_with_outputs(kind, &[(dtype, shape)]).remove(0)
    }

    pub fn step_with_outputs(&mut self, kind: StepKind, outputs: &[(DType, &[usize])]) -> Vec<Source> {
        let first = self.lowered.registers.len();
        let sources = outputs.iter().map(|&(dtype, shape)| self.input(dtype, shape)).collect();
        let outputs = (first..).map(Reg).zip(self.lowered.registers[first..].iter().copied()).collect();
        self.lowered.steps.push(Step { node: self.node.clone(), kind, outputs });
        sources
    }

    /// A register with the source's elements in row-major order.
    pub fn store(&mut self, source: &Source) -> Reg {
        match (source.as_view(), &source.expr.instructions[..]) {
            (Some((tensor, view)), _) if self.is_whole(tensor, view) => tensor,
            (_, &[(Instruction::Constant(value), dtype)]) if source.len() == 1 => {
                self.constant(Tensor::from_scalar(dtype, value)).reads[0].tensor
            }
            _ => self.step(StepKind::Map(source.clone()), source.dtype(), &source.shape).reads[0].tensor,
        }
    }

    pub fn reshape(&mut self, source: &Source, shape: &[usize]) -> Source {
        Source::viewing(self.store(source), source.dtype(), View::dense(shape))
    }

    /// The source with its elements one after another, anywhere in a register.
    pub fn contiguous(&mut self, source: &Source) -> Source {
        match source.as_view() {
            Some((_, view)) if view.is_contiguous() && view.len() > 0 => source.clone(),
            _ => self.reshape(source, &source.shape),
        }
    }

    /// The source as a strided view of a register.
    pub fn view(&mut self, source: &Source) -> (Reg, View) {
        match source.as_view() {
            Some((tensor, view)) => (tensor, view.clone()),
            None => (self.store(source), View::dense(&source.shape)),
        }
    }

    /// Rearranges the source's elements, by making the same change to the view of each of its reads.
    pub fn rearrange(&mut self, source: &Source, change: impl Fn(View) -> View) -> Source {
        let source = if source.gathers() { self.reshape(source, &source.shape) } else { source.clone() };
        rearranged(source, change)
    }

    pub fn broadcast(&mut self, source: &Source, shape: &[usize]) -> Source {
        if source.shape.len() == shape.len() && source.shape.first() == shape.first() {
            // Axis 0 stays as it is, so a fused gather can stay too.
            return if source.shape == shape {
                source.clone()
            } else {
                rearranged(source.clone(), |view| view.broadcast(shape))
            };
        }
        self.rearrange(source, |view| view.broadcast(shape))
    }

    /// Applies `formula` to operands that are broadcast to `shape`.
    pub fn map(
        &mut self,
        shape: &[usize],
        operands: &[&Source],
        formula: impl FnOnce(&mut ExprBuilder, &[Term]) -> Term,
    ) -> Source {
        let operands: Vec<Source> = operands.iter().map(|operand| self.broadcast(operand, shape)).collect();
        Source::combine(shape, &operands, formula)
    }

    pub fn finish(self) -> Lowered {
        self.lowered
    }

    fn is_whole(&self, tensor: Reg, view: &View) -> bool {
        view.offset == 0 && view.is_contiguous() && view.len() == self.lowered.registers[tensor.0].len
    }

    fn register(&mut self, dtype: DType, shape: &[usize]) -> Reg {
        self.lowered.registers.push(Storage { dtype, len: shape.iter().product() });
        Reg(self.lowered.registers.len() - 1)
    }
}

fn rearranged(mut source: Source, change: impl Fn(View) -> View) -> Source {
    source.shape = change(View::dense(&source.shape)).shape;
    for read in &mut source.reads {
        read.view = change(read.view.clone());
    }
    source
}
