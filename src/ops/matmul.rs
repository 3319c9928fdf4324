//! MatMul.

use super::reduce::fold_named;
use crate::error::{Result, fault, list};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Operator, Site};
use crate::program::{self, Binary, Lowering, Reduction, Source, StepKind, View};

#[derive(Debug, PartialEq)]
pub(crate) struct MatMul;

fn product_shape(site: &Site, left: &[Dim], right: &[Dim]) -> Result<Vec<Dim>> {
    let mismatch = || fault!(Shape, "shapes {} and {} cannot be multiplied", list(left), list(right));
    let (left_batch, left_matrix) = left.split_at(left.len().saturating_sub(2));
    let (right_batch, right_matrix) = right.split_at(right.len().saturating_sub(2));
    let (left_k, rows) = left_matrix.split_last().ok_or_else(mismatch)?;
    let (right_k, columns) = right_matrix.split_first().ok_or_else(mismatch)?;
    site.unify(left_k, right_k).ok_or_else(mismatch)?;
    Ok([&site.broadcast(left_batch, right_batch)?, rows, columns].concat())
}

/// Adds an axis of size 1.
fn with_axis(mut view: View, axis: usize) -> View {
    view.shape.insert(axis, 1);
    view.strides.insert(axis, 0);
    view
}

impl Operator for MatMul {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(site.dtype(0), product_shape(site, site.shape(0), site.shape(1))?)])
    }

    /// g b' and a' g, with a vector as a matrix of one row on the left and of one column on the right.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let [row, column] = [0, 1].map(|input| site.rank(input) == 1);
        let rank = site.rank(0).max(site.rank(1)).max(2);
        let matrices = [f.unsqueeze(Input(0), row.then_some(0)), f.unsqueeze(Input(1), column.then_some(1))];
        let g = f.unsqueeze(
            OutputGrad(0),
            [row.then_some(rank - 2), column.then_some(rank - 1)].into_iter().flatten(),
        );
        let transposed = |input: usize| {
            let rank = site.rank(input).max(2);
            f.transpose(matrices[input], (0..rank - 2).chain([rank - 1, rank - 2]).collect())
        };
        for (input, factors) in [(0, [g, transposed(1)]), (1, [transposed(0), g])] {
            let mut gradient = f.add("MatMul", factors);
            if rank > 2 {
                gradient = f.add("SumToShape", [gradient, f.shape(matrices[input])]);
            }
            f.result(
                input,
                if site.rank(input) == 1 { f.reshape(gradient, f.shape(Input(input))) } else { gradient },
            );
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let dtype = site.dtype(0);
        let shape = site.output_sizes(0)?;
        let batch = &shape[..site.rank(0).max(site.rank(1)).max(2) - 2];
        let [left, right] = [0, 1].map(|input| {
            let mut source = inputs[input].cast(dtype.accumulator());
            if source.as_view().is_none_or(|(_, view)| view.strides.iter().any(|&stride| stride < 0)) {
                source = lowering.reshape(&source, &source.shape);
            }
            lowering.rearrange(&source, |view| {
                let view = if view.shape.len() == 1 { with_axis(view, input) } else { view };
                view.broadcast(&[batch, &view.shape[view.shape.len() - 2..]].concat())
            })
        });
        if dtype.is_float() {
            let step = program::MatMul { left: lowering.view(&left), right: lowering.view(&right) };
            return Ok(vec![lowering.step(StepKind::MatMul(step), dtype.accumulator(), &shape).cast(dtype)]);
        }
        // Integers are rare enough to be products over [batch.., m, n, k], summed.
        let at = batch.len();
        let space = [batch, &[left.shape[at], right.shape[at + 1], left.shape[at + 1]]].concat();
        crate::limits::element_count(&space)?;
        let left = lowering.rearrange(&left, |view| with_axis(view, at + 1));
        let order: Vec<usize> = (0..at).chain([at + 1, at]).collect();
        let right = lowering.rearrange(&right, |view| with_axis(view.permute(&order), at));
        let products =
            lowering.map(&space, &[&left, &right], |e, terms| e.binary(Binary::Mul, terms[0], terms[1]));
        Ok(vec![fold_named(lowering, &products, &[at + 2], Reduction::Sum, None, &shape)])
    }

    fn absorbs(&self, _: &Site, _: usize) -> bool {
        true
    }
}
