//! Ops that find positions: TopK, ArgMax, ArgMin and NonZero.

use super::indexed::{Access, Addressing};
use crate::error::{Result, ensure, list};
use crate::ir::Operand::{Input, Output, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operator, Site};
use crate::opset::Attributes;
use crate::program::{Lowering, Select, Source, StepKind};
use crate::tensor::{DType, Scalar};

fn select(
    lowering: &mut Lowering,
    source: &Source,
    axis: usize,
    k: usize,
    largest: bool,
    nan_best: bool,
) -> Source {
    let mut shape = source.shape.clone();
    let outer = shape[..axis].iter().product();
    let len = shape[axis];
    let inner = shape[axis + 1..].iter().product();
    shape[axis] = k;
    let step = Select { input: lowering.store(source), outer, len, inner, k, largest, nan_best };
    lowering.step(StepKind::Select(step), DType::I64, &shape)
}

#[derive(Debug, PartialEq)]
pub(crate) struct TopK {
    pub axis: i64,
    pub largest: bool,
}

impl Operator for TopK {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let k = site.sizes_in(1)?;
        let mut shape = site.shape(0).to_vec();
        let fits = k.len() == 1 && site.at_most(&k[0], &shape[axis]);
        ensure!(fits, Shape, "`K` is {}, but must be one size of at most {}", list(&k), shape[axis]);
        shape[axis] = k[0].clone();
        Ok(vec![Fact::new(site.dtype(0), shape.clone()), Fact::new(DType::I64, shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let zeros = f.zeros_like(Input(0), site.dtype(0));
        f.result(
            0,
            f.add(Op::new("ScatterElements").with("axis", self.axis), [zeros, Output(1), OutputGrad(0)]),
        );
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_sizes(0)?;
        // NaN counts as the greatest number, as in PyTorch and NumPy.
        let positions = select(lowering, &inputs[0], axis, shape[axis], self.largest, self.largest);
        let values = Access::onnx(Addressing::Elements { axis })
            .gather(lowering, &inputs[0], &positions, &shape, false)?;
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
    pub fn new(largest: bool, attributes: &Attributes) -> ArgBest {
        let keep_dims = attributes.flag("keepdims");
        let last = attributes.flag("select_last_index");
        ArgBest { largest, axis: attributes.int("axis"), keep_dims, last }
    }
}

impl Operator for ArgBest {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let mut shape = site.shape(0).to_vec();
        shape.splice(axis..=axis, self.keep_dims.then(|| 1.into()));
        Ok(vec![Fact::new(DType::I64, shape)])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_sizes(0)?;
        let Some(end) = inputs[0].shape[axis].checked_sub(1) else {
            return Ok(vec![Source::fill(Scalar::Int(0), DType::I64, &shape)]);
        };
        let (start, step) = if self.last { (end, -1) } else { (0, 1) };
        let candidates = lowering.rearrange(&inputs[0], |view| view.slice(axis, start, end + 1, step));
        let found = select(lowering, &candidates, axis, 1, self.largest, true);
        let found = lowering.reshape(&found, &shape);
        let mirrored = [Source::fill(Scalar::Int(end as i128), DType::I64, &shape), found.clone()];
        let mirror = || {
            Source::combine(&shape, &mirrored, |e, terms| {
                e.binary(crate::program::Binary::Sub, terms[0], terms[1])
            })
        };
        Ok(vec![if self.last { mirror() } else { found }])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct NonZero;

impl Operator for NonZero {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(DType::I64, [site.rank(0).max(1).into(), Dim::UNKNOWN])])
    }

    fn lower(&self, _: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let shape = if inputs[0].shape.is_empty() { vec![1] } else { inputs[0].shape.clone() };
        let most = [shape.len(), inputs[0].len()];
        let input = lowering.store(&inputs[0].cast(DType::Bool));
        Ok(vec![lowering.step(StepKind::NonZero { input, shape }, DType::I64, &most)])
    }
}
