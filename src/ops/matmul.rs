//! MatMul.

use super::reduce::fold_named;
use crate::error::{Result, fault, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::opset::{Wire, Wires};
use crate::program::{self, Binary, Lowering, Reduction, StepKind, Symbolic};
use crate::size::Dim;

#[derive(Debug, PartialEq)]
pub(crate) struct MatMul;

impl Operator for MatMul {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let left = site.shape(0);
        let right = site.shape(1);
        let mismatch = || fault!(Shape, "shapes {} and {} cannot be multiplied", list(left), list(right));
        let (left_batch, left_matrix) = left.split_at(left.len().saturating_sub(2));
        let (right_batch, right_matrix) = right.split_at(right.len().saturating_sub(2));
        let (left_depth, rows) = left_matrix.split_last().ok_or_else(mismatch)?;
        let (right_depth, columns) = right_matrix.split_first().ok_or_else(mismatch)?;
        checks.unify(left_depth, right_depth).ok_or_else(mismatch)?;
        Ok(vec![Fact::new(
            site.dtype(0),
            [&checks.broadcast(left_batch, right_batch)?, rows, columns].concat(),
        )])
    }

    /// g b' and a' g, with a vector as a matrix of one row on the left and of one column on the right.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let is_row = site.rank(0) == 1;
        let is_column = site.rank(1) == 1;
        let rank = site.rank(0).max(site.rank(1)).max(2);
        let a = w.input(0).unsqueeze(is_row.then_some(0));
        let b = w.input(1).unsqueeze(is_column.then_some(1));
        let g = w
            .output_grad(0)
            .unsqueeze(is_row.then_some(rank - 2).into_iter().chain(is_column.then_some(rank - 1)));
        let to_a = g.matmul(transposed(b, site.rank(1)));
        let to_b = transposed(a, site.rank(0)).matmul(g);
        for (input, matrix, mut gradient) in [(0, a, to_a), (1, b, to_b)] {
            if rank > 2 {
                gradient = gradient.sum_like(matrix);
            }
            if site.rank(input) == 1 {
                gradient = gradient.reshape(w.input(input).shape());
            }
            w.give(input, gradient);
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let dtype = site.dtype(0);
        let shape = site.output_shape(0);
        let batch = &shape[..site.rank(0).max(site.rank(1)).max(2) - 2];
        let left = matrices(lowering, &inputs[0], batch, 0);
        let right = matrices(lowering, &inputs[1], batch, 1);
        if !dtype.is_float() {
            return Ok(vec![sum_of_products(lowering, &left, &right, shape)?]);
        }
        let step = program::MatMul { left: lowering.view(&left), right: lowering.view(&right) };
        Ok(vec![lowering.step(StepKind::MatMul(step), dtype.accumulator(), shape).cast(dtype)])
    }

    fn reads_in_place(&self, _: usize) -> bool {
        true
    }
}

/// `matrix` is an input of `rank` axes, or of two if that was a vector.
fn transposed(matrix: Wire<'_>, rank: usize) -> Wire<'_> {
    let rank = rank.max(2);
    matrix.transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect())
}

/// An operand as stored matrices, one for each entry of `batch`. A vector gets a new axis at `vector_axis`.
fn matrices(lowering: &mut Lowering, operand: &Symbolic, batch: &[Dim], vector_axis: usize) -> Symbolic {
    let mut source = operand.cast(operand.dtype().accumulator());
    let steps_forward =
        source.as_view().is_some_and(|(_, view)| view.strides.iter().all(|stride| stride.surely_at_least(0)));
    if !steps_forward {
        source = lowering.reshape(&source, &source.shape);
    }
    lowering.rearrange(&source, |view| {
        let view = if view.shape.len() == 1 { view.with_axis(vector_axis) } else { view };
        view.broadcast(&[batch, &view.shape[view.shape.len() - 2..]].concat())
    })
}

/// Integers are rare enough to be products over `[batch.., m, n, k]`, summed.
fn sum_of_products(
    lowering: &mut Lowering,
    left: &Symbolic,
    right: &Symbolic,
    shape: &[Dim],
) -> Result<Symbolic> {
    let rows = left.shape.len() - 2;
    let columns = rows + 1;
    let mut space = left.shape.clone();
    space.insert(columns, right.shape[columns].clone());
    Fact::new(left.dtype(), space.clone()).ty.check_limits()?;
    let order: Vec<usize> = (0..rows).chain([columns, rows]).collect();
    let left = lowering.rearrange(left, |view| view.with_axis(columns));
    let right = lowering.rearrange(right, |view| view.permute(&order).with_axis(rows));
    let products =
        lowering.map(&space, &[&left, &right], |e, terms| e.binary(Binary::Mul, terms[0], terms[1]));
    Ok(fold_named(lowering, &products, &[columns + 1], Reduction::Sum, None, shape))
}
