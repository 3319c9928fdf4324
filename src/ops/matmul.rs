//! MatMul and Gemm.

use super::reduce::fold_named;
use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operand, Operator, Site};
use crate::opset::Attributes;
use crate::program::{self, Binary, Lowering, Reduction, Source, StepKind, View};
use crate::tensor::{DType, Scalar};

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

#[derive(Debug, PartialEq)]
pub(crate) struct Gemm {
    alpha: f64,
    beta: f64,
    transposed: [bool; 2],
}

impl Gemm {
    pub fn new(attributes: &Attributes) -> Gemm {
        let transposed = [attributes.flag("transA"), attributes.flag("transB")];
        Gemm { alpha: attributes.float("alpha"), beta: attributes.float("beta"), transposed }
    }

    /// The dtype to compute in, so that nothing but the result is rounded.
    fn working_dtype(&self, dtype: DType) -> DType {
        let fits = [self.alpha, self.beta].iter().all(|&scale| Scalar::Float(scale).fit(dtype).is_some());
        if dtype.is_integer() && !fits { DType::F64 } else { dtype.accumulator() }
    }
}

fn scaled(f: &Fragment, value: Operand, scale: f64, dtype: DType) -> Operand {
    if scale == 1.0 { value } else { f.add("Mul", [value, f.number(scale, dtype)]) }
}

impl Operator for Gemm {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let mut matrices = [site.shape(0).to_vec(), site.shape(1).to_vec()];
        for (shape, transposed) in matrices.iter_mut().zip(self.transposed) {
            ensure!(shape.len() == 2, Shape, "Gemm takes matrices, not shape {}", list(&*shape));
            shape.rotate_left(transposed.into());
        }
        let shape = product_shape(site, &matrices[0], &matrices[1])?;
        if let Some(bias) = site.input(2) {
            let fits = site.unify_shapes(&site.broadcast(&shape, &bias.shape)?, &shape).is_some();
            ensure!(fits, Shape, "`C` of shape {} does not broadcast to {}", list(&bias.shape), list(&shape));
        }
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let gemm = |(left, transpose_left), (right, transpose_right)| {
            let op = Op::new("Gemm")
                .with("alpha", self.alpha)
                .with("transA", transpose_left)
                .with("transB", transpose_right);
            f.add(op, [left, right])
        };
        let a = Input(0);
        let b = Input(1);
        let g = OutputGrad(0);
        let [ta, tb] = self.transposed;
        f.result(0, if ta { gemm((b, tb), (g, true)) } else { gemm((g, false), (b, !tb)) });
        f.result(1, if tb { gemm((g, true), (a, ta)) } else { gemm((a, !ta), (g, false)) });
        if site.has(2) {
            let dtype = site.dtype(0);
            let wide = self.working_dtype(site.dtype(0));
            let sum = f.add("SumToShape", [f.convert(g, dtype, wide), f.shape(Input(2))]);
            f.result(2, f.convert(scaled(f, sum, self.beta, wide), wide, dtype));
        }
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let dtype = site.dtype(0);
        let wide = self.working_dtype(site.dtype(0));
        let widened = |input: usize| f.convert(Input(input), dtype, wide);
        let matrix = |input: usize| {
            if self.transposed[input] { f.add("Transpose", [widened(input)]) } else { widened(input) }
        };
        let product = scaled(f, f.add("MatMul", [matrix(0), matrix(1)]), self.alpha, wide);
        let biased = || f.add("Add", [product, scaled(f, widened(2), self.beta, wide)]);
        f.result(0, f.convert(if site.has(2) && self.beta != 0.0 { biased() } else { product }, wide, dtype));
        Ok(())
    }
}
