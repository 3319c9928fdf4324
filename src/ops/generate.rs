//! Ops that make a tensor from attributes, sizes or shapes.

use crate::error::{Result, ensure, fault};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operator, Site, known};
use crate::opset::Attributes;
use crate::program::{Lowering, Source, StepKind};
use crate::tensor::{DType, Scalar, Tensor};

/// The tensors that its attributes give, of which there must be one.
#[derive(Debug, PartialEq)]
pub(crate) struct Constant(Vec<Tensor<'static>>);

impl Constant {
    pub fn new(attributes: &Attributes) -> Constant {
        let tensor = |(name, value): (&String, &crate::ir::Attribute)| {
            let dtype = if name.starts_with("value_int") { DType::I64 } else { DType::F32 };
            let list = || {
                attributes.numbers(name).and_then(|all| Tensor::from_scalars(dtype, &[all.len()], all).ok())
            };
            value
                .as_tensor()
                .cloned()
                .or_else(list)
                .or_else(|| Some(Tensor::from_scalar(dtype, value.as_scalar()?)))
        };
        Constant(attributes.0.iter().filter_map(tensor).collect())
    }
}

impl Operator for Constant {
    fn infer(&self, _: &Site) -> Result<Vec<Fact>> {
        ensure!(self.0.len() == 1, Attribute, "Constant takes exactly one attribute, not {}", self.0.len());
        Ok(vec![Fact::constant(self.0[0].clone())])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Range;

impl Range {
    fn operands(site: &Site) -> Option<[Scalar; 3]> {
        let value = |position: usize| site.fact(position).tensor().map(|tensor| tensor.get(0));
        Some([value(0)?, value(1)?, value(2)?])
    }

    fn len(site: &Site) -> Result<Dim> {
        let Some([start, limit, delta]) = Range::operands(site) else {
            let element = |position: usize| {
                site.fact(position).elements().map_or(Dim::UNKNOWN, |mut all| all.remove(0))
            };
            let len = &element(1) - &element(0);
            if element(2).is(1) && len.surely_at_least(0) {
                return Ok(len);
            }
            site.defer();
            return Ok(Dim::UNKNOWN);
        };
        let steps = (limit.to_f64() - start.to_f64()) / delta.to_f64();
        ensure!(
            steps.is_finite(),
            Shape,
            "the range from {start} to {limit} by {delta} has no finite length"
        );
        Ok(Dim::fixed(
            match (start, limit, delta) {
                (Scalar::Int(start), Scalar::Int(limit), Scalar::Int(delta)) => {
                    (limit - start + delta - delta.signum()) / delta
                }
                _ => steps.ceil() as i128,
            }
            .max(0),
        ))
    }
}

impl Operator for Range {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        for fact in site.inputs.iter().flatten() {
            ensure!(fact.ty.element_count() == Some(1), Shape, "Range takes scalars, not {}", fact.ty);
        }
        Ok(vec![Fact::new(site.dtype(0), [Range::len(site)?])])
    }

    /// y[i] = start + i delta
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let steps = f.cast(f.iota(f.size(OutputGrad(0), 0)), site.dtype(0));
        for (position, terms) in [(0, OutputGrad(0)), (2, f.add("Mul", [OutputGrad(0), steps]))] {
            f.result(position, f.reshape(f.add("ReduceSum", [terms]), f.shape(Input(position))));
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, _: &Inputs) -> Result<Vec<Source>> {
        let [start, _, delta] = known(Range::operands(site))?;
        let dtype = site.dtype(0);
        let shape = site.output_sizes(0)?;
        Ok(vec![lowering.step(StepKind::Range { start, delta }, dtype.accumulator(), &shape).cast(dtype)])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Shape {
    pub start: i64,
    pub end: Option<i64>,
}

impl Operator for Shape {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let rank = site.rank(0) as i64;
        let clamp = |at: i64| if at < 0 { at.saturating_add(rank).max(0) } else { at.min(rank) } as usize;
        let dims = site.shape(0).get(clamp(self.start)..clamp(self.end.unwrap_or(rank))).unwrap_or_default();
        Ok(vec![Fact::new(DType::I64, [dims.len().into()]).with_elements(Some(dims.to_vec()))])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Size;

impl Operator for Size {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(DType::I64, []).with_elements(Some(vec![Dim::product(site.shape(0))]))])
    }
}

/// A vector of the sizes that the graph's inputs give these dimensions.
#[derive(Debug, PartialEq)]
pub(crate) struct Sizes(pub Vec<Dim>);

impl Operator for Sizes {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let sizes: Result<Vec<Dim>> = self.0.iter().map(|size| NamedSize::resolve(site, size)).collect();
        Ok(vec![Fact::new(DType::I64, [self.0.len().into()]).with_elements(Some(sizes?))])
    }
}

/// A one-element vector with the size that the graph's inputs give this name.
#[derive(Debug, PartialEq)]
pub(crate) struct NamedSize(pub String);

impl NamedSize {
    /// What a size in an attribute stands for.
    pub fn resolve(site: &Site, size: &Dim) -> Result<Dim> {
        let Some(name) = size.name() else { return Ok(size.clone()) };
        site.sizes.get(name).cloned().ok_or_else(|| {
            let mut known: Vec<&str> = site.sizes.keys().map(String::as_str).collect();
            known.sort_unstable();
            fault!(Attribute, "no input has a dimension called `{name}`").suggest(name, known)
        })
    }

    /// A size in an attribute, as a one-element vector.
    pub fn operand(f: &Fragment, size: &Dim) -> crate::ir::Operand {
        match size.size() {
            Some(size) => f.axes([size]),
            None => f.add(Op::internal("NamedSize", NamedSize(size.to_string())), []),
        }
    }
}

impl Operator for NamedSize {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let size = NamedSize::resolve(site, &self.0.as_str().into())?;
        Ok(vec![Fact::new(DType::I64, [1.into()]).with_elements(Some(vec![size]))])
    }
}
