//! Tensors that are described, not stored. Fusion is handing one to the step that consumes it.

use std::sync::Arc;

use super::{Expr, ExprBuilder, Instruction, Reg, Size, Term, View};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

/// One input of a [`Source`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Read<S: Size = usize> {
    pub tensor: Reg,
    pub dtype: DType,
    pub view: View<S>,
    pub rows: Option<Picks>,
}

/// A fused gather: the slots stand in for the coordinate on an axis. A skipped one reads zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Picks {
    pub slots: Reg,
    pub axis: usize,
    /// False if no slot can be a skipped one.
    pub may_skip: bool,
}

/// A tensor whose every element is `expr` of the elements of `reads` at the same coordinates.
#[derive(Clone, Debug)]
pub(crate) struct Source<S: Size = usize> {
    pub shape: Vec<S>,
    pub reads: Vec<Read<S>>,
    pub expr: Arc<Expr>,
}

impl<S: Size> Source<S> {
    pub fn from_read(read: Read<S>) -> Source<S> {
        let expr = Expr::new(vec![(Instruction::Input(0), read.dtype)], vec![0]);
        Source { shape: read.view.shape.clone(), reads: vec![read], expr: Arc::new(expr) }
    }

    pub fn viewing(tensor: Reg, dtype: DType, view: View<S>) -> Source<S> {
        Source::from_read(Read { tensor, dtype, view, rows: None })
    }

    pub fn fill(value: Scalar, dtype: DType, shape: &[S]) -> Source<S> {
        let expr = Expr::new(vec![(Instruction::Constant(value.cast(dtype)), dtype)], vec![0]);
        Source { shape: shape.to_vec(), reads: Vec::new(), expr: Arc::new(expr) }
    }

    /// Applies `formula` to sources that all have `shape`.
    pub fn combine(
        shape: &[S],
        operands: &[Source<S>],
        formula: impl FnOnce(&mut ExprBuilder, &[Term]) -> Term,
    ) -> Source<S> {
        Source::combine_into_many(shape, operands, |builder, terms| vec![formula(builder, terms)])
    }

    /// One whose expression has a result for each of the `operands`, and computes their common terms once.
    pub fn side_by_side(operands: &[Source<S>]) -> Source<S> {
        Source::combine_into_many(&operands[0].shape, operands, |_, terms| terms.to_vec())
    }

    fn combine_into_many(
        shape: &[S],
        operands: &[Source<S>],
        formula: impl FnOnce(&mut ExprBuilder, &[Term]) -> Vec<Term>,
    ) -> Source<S> {
        let mut reads = indexmap::IndexSet::new();
        let mut builder = ExprBuilder::default();
        let mut terms = Vec::new();
        for operand in operands {
            let input = |read: &Read<S>| builder.input(reads.insert_full(read.clone()).0, read.dtype);
            let inputs: Vec<Term> = operand.reads.iter().map(input).collect();
            terms.push(builder.inline(&operand.expr, &inputs)[0]);
        }
        let results = formula(&mut builder, &terms);
        Source {
            shape: shape.to_vec(),
            reads: reads.into_iter().collect(),
            expr: Arc::new(builder.finish(results)),
        }
    }

    pub fn cast(&self, dtype: DType) -> Source<S> {
        if dtype == self.dtype() {
            return self.clone();
        }
        Source::combine(&self.shape, std::slice::from_ref(self), |builder, terms| {
            builder.cast(terms[0], dtype)
        })
    }

    pub fn dtype(&self) -> DType {
        self.expr.dtype(self.expr.results[0])
    }

    /// How many leading axes reach up to the last one that is gathered along.
    pub fn gathered_axes(&self) -> usize {
        self.reads.iter().filter_map(|read| read.rows).map(|picks| picks.axis + 1).max().unwrap_or(0)
    }

    pub fn registers(&self) -> impl Iterator<Item = Reg> {
        self.reads
            .iter()
            .flat_map(|read| std::iter::once(read.tensor).chain(read.rows.map(|picks| picks.slots)))
    }

    pub fn registers_mut(&mut self) -> impl Iterator<Item = &mut Reg> {
        self.reads.iter_mut().flat_map(|read| {
            std::iter::once(&mut read.tensor).chain(read.rows.as_mut().map(|picks| &mut picks.slots))
        })
    }

    /// The one read, if nothing is computed from it.
    pub fn as_read(&self) -> Option<&Read<S>> {
        let plain = matches!(self.expr.instructions[..], [(Instruction::Input(0), _)]);
        plain.then(|| &self.reads[0])
    }

    /// The tensor and view, if the source is no more than that.
    pub fn as_view(&self) -> Option<(Reg, &View<S>)> {
        self.as_read().filter(|read| read.rows.is_none()).map(|read| (read.tensor, &read.view))
    }
}

impl Source {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Source<Dim> {
    pub fn len(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// The same rows in another shape, if every read steps through its rows evenly.
    pub fn with_rows_reshaped(&self, shape: &[Dim]) -> Option<Source<Dim>> {
        let kept = self.gathered_axes().max(1);
        if self.shape.get(..kept)? != shape.get(..kept)? {
            return None;
        }
        let row = View::row_major(&shape[kept..]);
        let mut source = Source { shape: shape.to_vec(), ..self.clone() };
        for Read { view, .. } in &mut source.reads {
            let step = view.even_step(kept..view.shape.len())?;
            view.shape = shape.to_vec();
            view.strides.truncate(kept);
            view.strides.extend(row.strides.iter().map(|stride| stride * &step));
        }
        Some(source)
    }
}
