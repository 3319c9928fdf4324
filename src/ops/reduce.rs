//! ONNX's reductions over axes, and the sum that undoes a broadcast.

use std::ops::Range;

use super::layout::Transpose;
use crate::error::{Result, ensure, fault, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, known, normalize_axes};
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{Binary, ExprBuilder, Lowering, Reduction, Scan, Source, StepKind, Symbolic, TreeFold};
use crate::size::Dim;
use crate::tensor::DType;

/// Lowers a sum, product, maximum or minimum over `axes`, or with `scan` the running one along a single
/// axis. The result has `shape`, and is still in the accumulator dtype.
pub(crate) fn fold_named(
    lowering: &mut Lowering,
    source: &Symbolic,
    axes: &[usize],
    reduction: Reduction,
    scan: Option<Scan>,
    shape: &[Dim],
) -> Symbolic {
    let source = source.cast(source.dtype().accumulator());
    let folded = fold(lowering, &source, axes, reduction, scan, shape);
    if reduction != Reduction::Mul || !source.dtype().is_float() {
        return folded;
    }
    // The tree may multiply a zero by other factors that have overflowed together. Where all are finite, so
    // that their sum times 0 is a number, that is the only way to a NaN.
    let zeros = Source::combine(&source.shape, std::slice::from_ref(&source), |e, terms| {
        e.binary(Binary::Sub, terms[0], terms[0])
    });
    let zero_if_finite = fold(lowering, &zeros, axes, Reduction::Sum, scan, shape);
    Source::combine(shape, &[folded, zero_if_finite], |e, terms| {
        let is_number = e.binary(Binary::Equal, terms[0], terms[0]);
        e.choose(is_number, terms[0], terms[1])
    })
}

fn fold(
    lowering: &mut Lowering,
    source: &Symbolic,
    axes: &[usize],
    reduction: Reduction,
    scan: Option<Scan>,
    shape: &[Dim],
) -> Symbolic {
    let dtype = source.dtype();
    let rank = source.shape.len();
    let mut source = source.clone();
    let mut span = axes.iter().min().map_or(rank..rank, |&first| first..first + axes.len());
    if !axes.iter().all(|axis| span.contains(axis)) {
        source = lowering.rearrange(&source, |view| view.permute(&moved_last(axes, rank)));
        span = rank - axes.len()..rank;
    }
    let outer = Dim::product(&source.shape[..span.start]);
    let len = Dim::product(&source.shape[span.clone()]);
    let inner = Dim::product(&source.shape[span.end..]);
    if scan.is_some() || !inner.is(1) || !can_stay_unstored(&source, &span, &len) {
        source = lowering.contiguous(&source);
    }
    let op = match reduction.on(dtype) {
        Reduction::Max => Binary::Max,
        Reduction::Min => Binary::Min,
        Reduction::Mul => Binary::Mul,
        _ => Binary::Add,
    };
    let mut body = ExprBuilder::default();
    let left = body.input(0, dtype);
    let right = body.input(1, dtype);
    let result = body.binary(op, left, right);
    let fold = TreeFold {
        inputs: vec![source],
        outer,
        len,
        inner,
        body: body.finish(vec![result]),
        neutral: vec![reduction.identity(dtype)],
        seeded: op == Binary::Add,
        scan,
        kept: vec![0],
    };
    lowering.step(StepKind::TreeFold(fold), dtype, shape)
}

/// Whether the sequences along the last axes, `span`, are cheap to compute as they are reduced.
fn can_stay_unstored(source: &Symbolic, span: &Range<usize>, len: &Dim) -> bool {
    const LONGEST_UNEVEN_ROW: usize = 4096;
    let is_short_row = span.start > 0 && !len.surely_at_least(LONGEST_UNEVEN_ROW + 1);
    let steps_evenly = source.reads.iter().all(|read| read.view.even_step(span.clone()).is_some());
    let cuts_gathered_rows = span.start < source.gathered_axes();
    (is_short_row || steps_evenly) && !cuts_gathered_rows
}

/// The order of `rank` axes in which `axes` come last.
fn moved_last(axes: &[usize], rank: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    order.sort_by_key(|axis| axes.contains(axis));
    order
}

#[derive(Debug, PartialEq)]
pub(crate) struct ReduceAxes {
    pub reduction: Reduction,
    keep_dims: bool,
    empty_means_none: bool,
}

impl ReduceAxes {
    pub fn new(reduction: Reduction, attributes: &Attributes) -> Result<ReduceAxes> {
        let keep_dims = attributes.required("keepdims")?;
        Ok(ReduceAxes {
            reduction,
            keep_dims,
            empty_means_none: attributes.required("noop_with_empty_axes")?,
        })
    }

    /// The axes, if they are known yet.
    pub fn axes(&self, site: &Site, checks: &mut Checks) -> Result<Option<Vec<usize>>> {
        let has_open_length = site.has(1) && site.rank(1) == 1 && site.shape(1)[0].size().is_none();
        if self.keep_dims && has_open_length {
            checks.awaits_elements = true;
            return Ok(None);
        }
        let given = if site.has(1) { checks.integers(site, 1)? } else { Some(Vec::new()) };
        match given {
            Some(axes) if axes.is_empty() && !self.empty_means_none => Ok(Some((0..site.rank(0)).collect())),
            Some(axes) => normalize_axes(&axes, site.rank(0)).map(Some),
            None => Ok(None),
        }
    }
}

impl Operator for ReduceAxes {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let from = site.shape(0);
        // The count of an integer mean may be 0.
        checks.reads_data = self.reduction == Reduction::Mean && site.dtype(0).is_integer();
        let Some(axes) = self.axes(site, checks)? else {
            let removed = if self.keep_dims { 0 } else { site.vector(1)?.len() };
            ensure!(removed <= from.len(), Shape, "{removed} axes are given for shape {}", list(from));
            return Ok(vec![Fact::new(site.dtype(0), vec![Dim::UNKNOWN; from.len() - removed])]);
        };
        let mut shape = Vec::new();
        for (axis, size) in from.iter().enumerate() {
            if !axes.contains(&axis) {
                shape.push(size.clone());
            } else if self.keep_dims {
                shape.push(Dim::ONE);
            }
        }
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let x = w.input(0);
        let axes = w.optional(1);
        let restore = |value| match axes {
            Some(axes) if !self.keep_dims => Wire::apply(value, BuiltIn::Unsqueeze, [axes]),
            _ => value,
        };
        let g = restore(w.output_grad(0));
        let share = |count| (g.widen() / Wire::cast(count, x.dtype.accumulator())).cast(x.dtype);
        let gradient = match self.reduction {
            Reduction::Sum => g.expand_like(x),
            Reduction::Mean => share(x.count() / g.count().max(1.0)).expand_like(x),
            Reduction::Mul => {
                let axes = self.axes(site, &mut Checks::default())?;
                let axes =
                    axes.ok_or_else(|| fault!(Unsupported, "the gradient of a product needs constant axes"))?;
                g.widen().absorbing_mul(product_of_others(x.widen(), site.rank(0), &axes)).cast(x.dtype)
            }
            _ => {
                let hit = x.attains(restore(w.output(0)));
                let count = BuiltIn::ReduceSum.with_attributes_of(site.op).with("keepdims", true);
                share(hit.cast(DType::I64).apply(count, axes)).only_where(hit)
            }
        };
        w.give(0, gradient);
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let dtype = site.dtype(0);
        let shape = site.output_shape(0);
        let axes = known(self.axes(site, &mut Checks::default())?)?;
        if axes.is_empty() {
            return Ok(vec![inputs[0].clone()]);
        }
        // Neither the sum nor the count of a mean need fit a narrow integer.
        let widens = self.reduction == Reduction::Mean && dtype.is_integer() && dtype.size() < 8;
        let source = inputs[0].cast(if widens { DType::I64 } else { dtype });
        let mut result = fold_named(lowering, &source, &axes, self.reduction, None, shape);
        if self.reduction == Reduction::Mean {
            let count = Dim::product(axes.iter().map(|&axis| &source.shape[axis]));
            let count = lowering.size(&count, shape).cast(result.dtype());
            result = Source::combine(shape, &[result, count], |e, terms| {
                e.binary(Binary::Div, terms[0], terms[1])
            });
        }
        Ok(vec![result.cast(dtype)])
    }

    fn absorbs(&self, site: &Site, input: usize) -> bool {
        let axes = self.axes(site, &mut Checks::default()).ok().flatten();
        input == 0 && axes.is_none_or(|axes| ends_rows(site.shape(0), &axes))
    }
}

/// For each element of `x`, the product of the others along `axes`, which are first made one last axis.
fn product_of_others<'a>(x: Wire<'a>, rank: usize, axes: &[usize]) -> Wire<'a> {
    if let [axis] = *axes {
        return x.apply(BuiltIn::ProductOfOthers.with("axis", axis), []);
    }
    let order = moved_last(axes, rank);
    let moved = x.transpose(order.clone());
    let rows = moved.apply(BuiltIn::Flatten.with("axis", rank - axes.len()), []);
    let others = rows.apply(BuiltIn::ProductOfOthers.with("axis", 1), []);
    others.reshape(moved.shape()).transpose(Transpose::inverse(&order))
}

#[derive(Debug, PartialEq)]
pub(crate) struct SumToShape;

impl Operator for SumToShape {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let from = site.shape(0);
        let to = checks.sizes_in(site, 1)?;
        ensure!(
            checks.broadcasts_to(&to, from),
            Shape,
            "shape {} does not broadcast to {}",
            list(&to),
            list(from)
        );
        Ok(vec![Fact::new(site.dtype(0), to)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.output_grad(0).expand_like(w.input(0)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let to = site.output_shape(0);
        let axes = summed_axes(site);
        if axes.is_empty() {
            return Ok(vec![lowering.reshape(&inputs[0], to)]);
        }
        Ok(vec![fold_named(lowering, &inputs[0], &axes, Reduction::Sum, None, to).cast(site.dtype(0))])
    }

    fn absorbs(&self, site: &Site, input: usize) -> bool {
        input == 0 && ends_rows(site.shape(0), &summed_axes(site))
    }
}

fn summed_axes(site: &Site) -> Vec<usize> {
    let from = site.shape(0);
    let to = site.output_shape(0);
    let added = from.len() - to.len();
    let is_summed = |&axis: &usize| !from[axis].is(1) && (axis < added || to[axis - added].is(1));
    (0..from.len()).filter(is_summed).collect()
}

/// Whether no axis of several elements follows the `axes`. Any other reduction stores its input, and so its other
/// readers should not compute that again.
fn ends_rows(shape: &[Dim], axes: &[usize]) -> bool {
    axes.iter().max().is_none_or(|last| shape[last + 1..].iter().all(|size| size.is(1)))
}
