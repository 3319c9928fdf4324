//! Ops that find positions: TopK, ArgMax, ArgMin and NonZero.

use super::indexed::{Access, Addressing, Gather};
use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::opset::{Attributes, BuiltIn, Wires};
use crate::program::{Binary, Lowering, Select, Source, StepKind, Symbolic};
use crate::size::{Condition, Dim};
use crate::tensor::{DType, Scalar};

/// Which elements are the best.
#[derive(Clone, Copy)]
struct Ranking {
    largest: bool,
    nan_best: bool,
}

/// The positions of the `k` best along `axis`.
fn select(lowering: &mut Lowering, source: &Symbolic, axis: usize, k: &Dim, ranking: Ranking) -> Symbolic {
    let mut shape = source.shape.clone();
    let step = Select {
        input: lowering.store(source),
        outer: Dim::product(&shape[..axis]),
        len: shape[axis].clone(),
        inner: Dim::product(&shape[axis + 1..]),
        k: k.clone(),
        largest: ranking.largest,
        nan_best: ranking.nan_best,
    };
    shape[axis] = k.clone();
    lowering.step(StepKind::Select(step), DType::I64, &shape)
}

#[derive(Debug, PartialEq)]
pub(crate) struct TopK {
    pub axis: i64,
    pub largest: bool,
}

impl Operator for TopK {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let k = checks.sizes_in(site, 1)?;
        let mut shape = site.shape(0).to_vec();
        let fits = k.len() == 1 && checks.at_most(&k[0], &shape[axis]);
        ensure!(fits, Shape, "`K` is {}, but must be one size of at most {}", list(&k), shape[axis]);
        shape[axis] = k[0].clone();
        Ok(vec![Fact::new(site.dtype(0), shape.clone()), Fact::new(DType::I64, shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let write = BuiltIn::ScatterElements.with("axis", self.axis);
        w.give(0, w.input(0).filled(0.0).apply(write, [w.output(1), w.output_grad(0)]));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_shape(0);
        // NaN counts as the greatest number, as in PyTorch and NumPy.
        let ranking = Ranking { largest: self.largest, nan_best: self.largest };
        let positions = select(lowering, &inputs[0], axis, &shape[axis], ranking);
        let values = match site.wants(0) {
            true => Gather(Access::onnx(Addressing::Elements { axis }))
                .emit(lowering, &inputs[0], &positions, shape, false),
            false => Source::fill(Scalar::Int(0), site.dtype(0), shape),
        };
        Ok(vec![values, positions])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct ArgBest {
    largest: bool,
    axis: i64,
    keep_dims: bool,
    last: bool,
}

impl ArgBest {
    pub fn new(largest: bool, attributes: &Attributes) -> Result<ArgBest> {
        Ok(ArgBest {
            largest,
            axis: attributes.required("axis")?,
            keep_dims: attributes.required("keepdims")?,
            last: attributes.required("select_last_index")?,
        })
    }
}

impl Operator for ArgBest {
    fn infer(&self, site: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let mut shape = site.shape(0).to_vec();
        shape.splice(axis..=axis, self.keep_dims.then_some(Dim::ONE));
        Ok(vec![Fact::new(DType::I64, shape)])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_shape(0);
        let len = &site.shape(0)[axis];
        if !lowering.guard(Condition::at_most(&Dim::ONE, len)) {
            return Ok(vec![Source::fill(Scalar::Int(0), DType::I64, shape)]);
        }
        let candidates =
            lowering.rearrange(&inputs[0], |view| if self.last { view.reverse(axis) } else { view });
        let found =
            select(lowering, &candidates, axis, &Dim::ONE, Ranking { largest: self.largest, nan_best: true });
        let found = lowering.reshape(&found, shape);
        if !self.last {
            return Ok(vec![found]);
        }
        let end = lowering.size(&(len - &Dim::ONE), shape);
        Ok(vec![Source::combine(shape, &[end, found], |e, terms| e.binary(Binary::Sub, terms[0], terms[1]))])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct NonZero;

impl Operator for NonZero {
    fn infer(&self, site: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(DType::I64, [site.rank(0).max(1).into(), Dim::UNKNOWN])])
    }

    fn lower(&self, _: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let shape = if inputs[0].shape.is_empty() { vec![Dim::ONE] } else { inputs[0].shape.clone() };
        let most = [shape.len().into(), inputs[0].len()];
        let input = lowering.store(&inputs[0].cast(DType::Bool));
        Ok(vec![lowering.step(StepKind::NonZero { input, shape }, DType::I64, &most)])
    }

    fn finds_last_size(&self) -> bool {
        true
    }
}
