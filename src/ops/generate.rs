//! Ops that make a tensor from attributes, sizes or shapes.

use crate::error::{Result, ensure, fault};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, known};
use crate::opset::{Attributes, BuiltIn, Wires};
use crate::program::{Lowering, StepKind, Symbolic};
use crate::size::Dim;
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Debug, PartialEq)]
pub(crate) struct Constant(Tensor<'static>);

impl Constant {
    pub fn new(attributes: &Attributes) -> Result<Constant> {
        let given: Vec<&String> = attributes.0.keys().collect();
        let [name] = given[..] else {
            return Err(fault!(Attribute, "Constant takes exactly one attribute, not {}", given.len()));
        };
        let dtype = if name.starts_with("value_int") { DType::I64 } else { DType::F32 };
        if let Some(tensor) = attributes.optional(name) {
            Ok(Constant(tensor))
        } else if let Some(numbers) = attributes.optional::<Vec<Scalar>>(name) {
            Tensor::from_scalars(dtype, &[numbers.len()], numbers).map(Constant)
        } else {
            Ok(Constant(Tensor::from_scalar(dtype, attributes.required(name)?)))
        }
    }
}

impl Operator for Constant {
    fn infer(&self, _: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        Ok(vec![Fact::constant(self.0.clone())])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Range;

impl Range {
    fn operand(site: &Site, position: usize) -> Option<Scalar> {
        site.fact(position).tensor().map(|tensor| tensor.get(0))
    }

    fn len(site: &Site) -> Result<Dim> {
        let [start, limit, delta] = [0, 1, 2].map(|position| Range::operand(site, position));
        if let (Some(start), Some(limit), Some(delta)) = (start, limit, delta) {
            let steps = (limit.to_f64() - start.to_f64()) / delta.to_f64();
            ensure!(
                steps.is_finite(),
                Shape,
                "the range from {start} to {limit} by {delta} has no finite length"
            );
            if site.dtype(0).is_float() {
                return Ok(Dim::fixed((steps.ceil() as i128).max(0)));
            }
        }
        let element =
            |position: usize| site.fact(position).elements().map_or(Dim::UNKNOWN, |mut all| all.remove(0));
        let Some(delta) = element(2).integer().filter(|&delta| delta != 0) else { return Ok(Dim::UNKNOWN) };
        let distance = &(&element(1) - &element(0)) + &Dim::fixed(delta - delta.signum());
        Ok(distance.quotient(&Dim::fixed(delta)).maximum(&Dim::ZERO))
    }
}

impl Operator for Range {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        for fact in site.inputs.iter().flatten() {
            ensure!(fact.ty.element_count() == Some(1), Shape, "Range takes scalars, not {}", fact.ty);
        }
        let len = Range::len(site)?;
        checks.awaits_elements = len.is_unknown() || Range::operand(site, 0).is_none();
        Ok(vec![Fact::new(site.dtype(0), [len])])
    }

    /// y[i] = start + i delta
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let g = w.output_grad(0);
        let steps = g.size(0).iota().cast(g.dtype);
        for (position, terms) in [(0, g), (2, g * steps)] {
            w.give(position, terms.apply(BuiltIn::ReduceSum, []).reshape(w.input(position).shape()));
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, _: &Inputs) -> Result<Vec<Symbolic>> {
        let dtype = site.dtype(0);
        let step = StepKind::Range {
            start: known(Range::operand(site, 0))?,
            delta: known(Range::operand(site, 2))?,
        };
        Ok(vec![lowering.step(step, dtype.accumulator(), site.output_shape(0)).cast(dtype)])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Shape {
    pub start: i64,
    pub end: Option<i64>,
}

impl Operator for Shape {
    fn infer(&self, site: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        let rank = site.rank(0) as i64;
        let clamp = |at: i64| if at < 0 { at.saturating_add(rank).max(0) } else { at.min(rank) } as usize;
        let dims = site.shape(0).get(clamp(self.start)..clamp(self.end.unwrap_or(rank))).unwrap_or_default();
        Ok(vec![Fact::new(DType::I64, [dims.len().into()]).with_elements(Some(dims.to_vec()))])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Size;

impl Operator for Size {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let count = Dim::product(site.shape(0));
        checks.awaits_elements = count.is_unknown();
        Ok(vec![Fact::new(DType::I64, []).with_elements(Some(vec![count]))])
    }
}

/// Sizes that the graph's inputs decide: a vector of them, or one as a scalar.
#[derive(Debug, PartialEq)]
pub(crate) struct Sizes {
    pub sizes: Vec<Dim>,
    pub is_scalar: bool,
}

impl Operator for Sizes {
    fn infer(&self, site: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        let count = self.sizes.len();
        let most = if self.is_scalar { 1 } else { Fact::SMALL };
        let least = usize::from(self.is_scalar);
        ensure!(
            (least..=most).contains(&count),
            Attribute,
            "`sizes` has {count} entries, but may have {least} to {most}"
        );
        let sizes: Result<Vec<Dim>> = self.sizes.iter().map(|size| site.resolve(size)).collect();
        let shape = if self.is_scalar { Vec::new() } else { vec![count.into()] };
        Ok(vec![Fact::new(DType::I64, shape).with_elements(Some(sizes?))])
    }
}
