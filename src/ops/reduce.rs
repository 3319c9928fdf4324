//! ONNX's reductions over axes, and the sum that undoes a broadcast.

use super::layout::Transpose;
use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Absent, Input, Output, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Operand, Operator, Site, known, normalize_axes};
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{Binary, ExprBuilder, Fold, Lowering, Reduction, Scan, Source, StepKind};
use crate::tensor::{DType, Scalar};

/// The longest row that a reduction computes on the fly instead of reading it from memory.
const LONGEST_UNSTORED_ROW: usize = 4096;

/// Lowers a sum, product, maximum or minimum over `axes`, or with `scan` the running one along a single
/// axis. The result has `shape`, and is still in the accumulator dtype.
pub(crate) fn fold_named(
    lowering: &mut Lowering,
    source: &Source,
    axes: &[usize],
    reduction: Reduction,
    scan: Option<Scan>,
    shape: &[usize],
) -> Source {
    let dtype = source.dtype().accumulator();
    let mut source = source.cast(dtype);
    let rank = source.shape.len();
    let mut span = axes.iter().min().map_or(rank..rank, |&first| first..first + axes.len());
    if !axes.iter().all(|axis| span.contains(axis)) {
        let mut order: Vec<usize> = (0..rank).collect();
        order.sort_by_key(|axis| axes.contains(axis));
        source = lowering.rearrange(&source, |view| view.permute(&order));
        span = rank - axes.len()..rank;
    }
    let [outer, len, inner] =
        [0..span.start, span.clone(), span.end..rank].map(|axes| source.shape[axes].iter().product());
    if scan.is_some() || inner != 1 || len > LONGEST_UNSTORED_ROW || span.start == 0 {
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
    let body = body.finish(vec![result]);
    let neutral = vec![reduction.identity(dtype)];
    let fold = Fold {
        inputs: vec![source],
        outer,
        len,
        inner,
        body,
        neutral,
        seeded: op == Binary::Add,
        scan,
        kept: vec![0],
    };
    lowering.step(StepKind::Fold(fold), dtype, shape)
}

#[derive(Debug, PartialEq)]
pub(crate) struct ReduceAxes {
    reduction: Reduction,
    keep_dims: bool,
    empty_means_none: bool,
}

impl ReduceAxes {
    pub fn new(reduction: Reduction, attributes: &Attributes) -> ReduceAxes {
        let keep_dims = attributes.flag("keepdims");
        let empty_means_none = attributes.flag("noop_with_empty_axes");
        ReduceAxes { reduction, keep_dims, empty_means_none }
    }

    /// The axes, if they are known yet.
    fn axes(&self, site: &Site) -> Result<Option<Vec<usize>>> {
        if self.keep_dims && site.has(1) && site.rank(1) == 1 && site.shape(1)[0].size().is_none() {
            site.defer();
            return Ok(None);
        }
        match if site.has(1) { site.integers(1)? } else { Some(Vec::new()) } {
            Some(axes) if axes.is_empty() && !self.empty_means_none => Ok(Some((0..site.rank(0)).collect())),
            axes => axes.map(|axes| normalize_axes(&axes, site.rank(0))).transpose(),
        }
    }
}

impl Operator for ReduceAxes {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let from = site.shape(0);
        if self.reduction == Reduction::Mean && site.dtype(0).is_integer() {
            site.defer();
        }
        let shape = match self.axes(site)? {
            Some(axes) => {
                let reduced = |axis| {
                    if axes.contains(&axis) {
                        self.keep_dims.then(|| 1.into())
                    } else {
                        Some(from[axis].clone())
                    }
                };
                (0..from.len()).filter_map(reduced).collect()
            }
            None => {
                let removed = if self.keep_dims { 0 } else { site.vector(1)?.len() };
                ensure!(removed <= from.len(), Shape, "{removed} axes are given for shape {}", list(from));
                vec![Dim::UNKNOWN; from.len() - removed]
            }
        };
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let dtype = site.dtype(0);
        let wide = site.dtype(0).accumulator();
        let axes = if site.has(1) { Input(1) } else { Absent };
        let restore = |value: Operand| {
            if self.keep_dims || axes == Absent { value } else { f.add("Unsqueeze", [value, axes]) }
        };
        let g = restore(OutputGrad(0));
        let share = |count: Operand| {
            f.convert(f.add("Div", [f.convert(g, dtype, wide), f.cast(count, wide)]), wide, dtype)
        };
        let gradient = match self.reduction {
            Reduction::Sum => f.expand_like(g, Input(0)),
            Reduction::Mean => {
                let results = f.add("Max", [f.add("Size", [OutputGrad(0)]), f.integer(1)]);
                f.expand_like(share(f.add("Div", [f.add("Size", [Input(0)]), results])), Input(0))
            }
            Reduction::Mul => {
                let axes = self
                    .axes(site)?
                    .ok_or_else(|| fault!(Unsupported, "the gradient of a product needs constant axes"))?;
                let w = Wires::new(site, f);
                let others = product_of_others(w.input(0).widen(), site.rank(0), &axes);
                (w.wire(g, dtype).widen().absorbing_mul(others)).cast(dtype).operand
            }
            _ => {
                let hit = f.attains(Input(0), restore(Output(0)));
                let count = site.op.renamed("ReduceSum").with("keepdims", true);
                f.keep(hit, share(f.add(count, [f.cast(hit, DType::I64), axes])), dtype)
            }
        };
        f.result(0, gradient);
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let axes = known(self.axes(site)?)?;
        let shape = site.output_sizes(0)?;
        if axes.is_empty() {
            return Ok(vec![inputs[0].clone()]);
        }
        // Neither the sum nor the count of a mean need fit a narrow integer.
        let widens =
            self.reduction == Reduction::Mean && site.dtype(0).is_integer() && site.dtype(0).size() < 8;
        let source = inputs[0].cast(if widens { DType::I64 } else { site.dtype(0) });
        let mut result = fold_named(lowering, &source, &axes, self.reduction, None, &shape);
        if self.reduction == Reduction::Mean {
            let count = Scalar::Int(axes.iter().map(|&axis| inputs[0].shape[axis] as i128).product());
            let count = Source::fill(count, result.dtype(), &shape);
            result = Source::combine(&shape, &[result, count], |e, terms| {
                e.binary(Binary::Div, terms[0], terms[1])
            });
        }
        Ok(vec![result.cast(site.dtype(0))])
    }

    fn absorbs(&self, _: &Site, input: usize) -> bool {
        input == 0
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct SumToShape;

impl Operator for SumToShape {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let from = site.shape(0);
        let to = site.sizes_in(1)?;
        let mismatch = || fault!(Shape, "shape {} does not broadcast to {}", list(&to), list(from));
        site.unify_shapes(&site.broadcast(from, &to)?, from).ok_or_else(mismatch)?;
        Ok(vec![Fact::new(site.dtype(0), to)])
    }

    fn gradient(&self, _: &Site, f: &Fragment) -> Result<()> {
        f.result(0, f.expand_like(OutputGrad(0), Input(0)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let from = &inputs[0].shape;
        let to = site.output_sizes(0)?;
        let added = from.len() - to.len();
        let summed = |&axis: &usize| from[axis] != 1 && (axis < added || to[axis - added] == 1);
        let axes: Vec<usize> = (0..from.len()).filter(summed).collect();
        Ok(vec![match axes[..] {
            [] => lowering.reshape(&inputs[0], &to),
            _ => fold_named(lowering, &inputs[0], &axes, Reduction::Sum, None, &to).cast(site.dtype(0)),
        }])
    }

    fn absorbs(&self, _: &Site, input: usize) -> bool {
        input == 0
    }
}

/// For each element of `x`, the product of the others along `axes`, which are first made one last axis.
fn product_of_others<'a>(x: Wire<'a>, rank: usize, axes: &[usize]) -> Wire<'a> {
    if let [axis] = *axes {
        return x.apply(BuiltIn::ProductOfOthers.with("axis", axis), []);
    }
    let kept = rank - axes.len();
    let mut order: Vec<usize> = (0..rank).collect();
    order.sort_by_key(|axis| axes.contains(axis));
    let moved = x.transpose(order.clone());
    let rows = moved.apply(BuiltIn::Flatten.with("axis", kept), []);
    let others = rows.apply(BuiltIn::ProductOfOthers.with("axis", 1), []);
    others.reshape(moved.shape()).transpose(Transpose::inverse(&order))
}
