//! Tensors that are described, not stored. Fusion is handing one to the step that consumes it.

use super::{Expr, ExprBuilder, Instruction, Reg, Term};
use crate::tensor::{DType, Scalar};

/// Where the elements of a shape lie in a flat tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: usize,
}

impl View {
    pub fn dense(shape: &[usize]) -> View {
        let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize);
        View { shape: shape.to_vec(), strides: strides.collect(), offset: 0 }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie one after another, from `offset` on.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.merged(0..self.shape.len())[..], [] | [(_, 1)])
    }

    /// The sizes and strides of `axes`, with neighbours that step as one merged and singletons left out.
    pub fn merged(&self, axes: std::ops::Range<usize>) -> Vec<(usize, isize)> {
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for (size, stride) in axes.map(|axis| (self.shape[axis], self.strides[axis])) {
            match merged.last_mut() {
                _ if size == 1 => {}
                Some(last) if last.1 == stride * size as isize => *last = (last.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        merged
    }

    pub fn broadcast(&self, shape: &[usize]) -> View {
        let kept =
            self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(kept).collect();
        View { shape: shape.to_vec(), strides, offset: self.offset }
    }

    pub fn permute(&self, order: &[usize]) -> View {
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        View { shape, strides, offset: self.offset }
    }

    /// Keeps `len` elements of `axis`, `step` apart from `start` on.
    pub fn slice(mut self, axis: usize, start: usize, len: usize, step: isize) -> View {
        self.shape[axis] = len;
        if self.len() > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        self.strides[axis] *= if len > 1 { step } else { 1 };
        self
    }

    /// The leading corner of the given shape.
    pub fn corner(&self, shape: &[usize]) -> View {
        View { shape: shape.to_vec(), ..self.clone() }
    }
}

/// One input of a [`Source`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Read {
    pub tensor: Reg,
    pub dtype: DType,
    pub view: View,
    /// A fused gather: the slots that stand in for the coordinate on axis 0. A skipped one reads zeros.
    pub rows: Option<Reg>,
}

/// A tensor whose every element is `expr` of the elements of `reads` at the same coordinates.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub shape: Vec<usize>,
    pub reads: Vec<Read>,
    pub expr: Expr,
}

impl Source {
    pub fn from_read(read: Read) -> Source {
        let expr = Expr { instructions: vec![(Instruction::Input(0), read.dtype)], results: vec![0] };
        Source { shape: read.view.shape.clone(), reads: vec![read], expr }
    }

    pub fn viewing(tensor: Reg, dtype: DType, view: View) -> Source {
        Source::from_read(Read { tensor, dtype, view, rows: None })
    }

    pub fn fill(value: Scalar, dtype: DType, shape: &[usize]) -> Source {
        let instructions = vec![(Instruction::Constant(value.cast(dtype)), dtype)];
        Source { shape: shape.to_vec(), reads: Vec::new(), expr: Expr { instructions, results: vec![0] } }
    }

    /// Applies `formula` to sources that all have `shape`.
    pub fn combine(
        shape: &[usize],
        operands: &[Source],
        formula: impl FnOnce(&mut ExprBuilder, &[Term]) -> Term,
    ) -> Source {
        let mut reads = indexmap::IndexSet::new();
        let mut builder = ExprBuilder::default();
        let mut inline = |operand: &Source| {
            let input = |read: &Read| builder.input(reads.insert_full(read.clone()).0, read.dtype);
            let inputs: Vec<Term> = operand.reads.iter().map(input).collect();
            builder.inline(&operand.expr, &inputs)[0]
        };
        let terms: Vec<Term> = operands.iter().map(&mut inline).collect();
        let result = formula(&mut builder, &terms);
        Source {
            shape: shape.to_vec(),
            reads: reads.into_iter().collect(),
            expr: builder.finish(vec![result]),
        }
    }

    pub fn cast(&self, dtype: DType) -> Source {
        Source::combine(&self.shape, std::slice::from_ref(self), |builder, terms| {
            builder.cast(terms[0], dtype)
        })
    }

    /// The same rows in another shape, if every read steps through its rows evenly.
    pub fn with_rows_reshaped(&self, shape: &[usize]) -> Option<Source> {
        (self.shape.first()? == shape.first()?).then_some(())?;
        let mut source = Source { shape: shape.to_vec(), ..self.clone() };
        for Read { view, .. } in &mut source.reads {
            let step = match view.merged(1..view.shape.len())[..] {
                [] => 1,
                [(_, step)] => step,
                _ => return None,
            };
            let row = View::dense(&shape[1..]).strides.into_iter().map(|stride| stride * step);
            *view = View {
                shape: shape.to_vec(),
                strides: [view.strides[0]].into_iter().chain(row).collect(),
                ..*view
            };
        }
        Some(source)
    }

    pub fn dtype(&self) -> DType {
        self.expr.dtype(self.expr.results[0])
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn gathers(&self) -> bool {
        self.reads.iter().any(|read| read.rows.is_some())
    }

    pub fn registers(&self) -> impl Iterator<Item = Reg> {
        self.reads.iter().flat_map(|read| std::iter::once(read.tensor).chain(read.rows))
    }

    /// The one read, if nothing is computed from it.
    pub fn as_read(&self) -> Option<&Read> {
        let plain = matches!(self.expr.instructions[..], [(Instruction::Input(0), _)]);
        plain.then(|| &self.reads[0])
    }

    /// The tensor and view, if the source is no more than that.
    pub fn as_view(&self) -> Option<(Reg, &View)> {
        self.as_read().filter(|read| read.rows.is_none()).map(|read| (read.tensor, &read.view))
    }
}
