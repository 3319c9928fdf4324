//! AssociativeScan.

use super::adjoint::ScanGradient;
use super::body::{CheckedBody, Cotangents};
use super::combiner::{Combiner, GradientRule, body_of, dtypes, named_scan, scan_op, seeds};
use super::shift::Along;
use crate::error::{Result, ensure};
use crate::ir::{Body, Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::limits::SCAN_OPERANDS;
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{Lowering, Reduction, Scan, Symbolic};

#[derive(Debug, PartialEq)]
pub(crate) struct AssociativeScan {
    pub combiner: Combiner,
    pub scan: Scan,
}

impl AssociativeScan {
    pub fn new(attributes: &Attributes) -> Result<AssociativeScan> {
        let scan =
            Scan { exclusive: attributes.required("exclusive")?, reverse: attributes.required("reverse")? };
        Ok(AssociativeScan { combiner: Combiner::new(attributes)?, scan })
    }

    fn general_rule<'a>(&self, w: Wires<'a>, body: &Body, along: Along) -> Result<Cotangents<'a>> {
        let count = w.site.inputs.len();
        ensure!(
            count <= SCAN_OPERANDS,
            Limit,
            "the gradient of a scan takes at most {SCAN_OPERANDS} operands, not {count}"
        );
        let dtypes = dtypes(w.site, 0..count);
        let gradient = ScanGradient {
            body: &CheckedBody::new(body, &dtypes)?,
            scan: self.scan,
            along,
            neutral: self.combiner.neutral(&dtypes)?,
            elements: (0..count).map(|at| w.input(at)).collect(),
            results: (0..count).map(|at| w.output(at)).collect(),
        };
        gradient.pull_back(&seeds(w))
    }

    /// A product, maximum or minimum is the body of one op, in the accumulator dtype.
    fn special_rule<'a>(
        &self,
        reduction: Reduction,
        along: Along,
        at: usize,
        g: Wire<'a>,
    ) -> Result<Option<Wire<'a>>> {
        let body = body_of(match reduction {
            Reduction::Max => BuiltIn::Max,
            Reduction::Min => BuiltIn::Min,
            Reduction::Mul => BuiltIn::AbsorbingMul,
            _ => {
                let mirrored = Scan { reverse: !self.scan.reverse, ..self.scan };
                return Ok(Some(g.apply(named_scan(along.axis, Reduction::Sum, mirrored), [])));
            }
        });
        let w = g.wires();
        let x = w.input(at).widen();
        let neutral = vec![reduction.identity(x.dtype)];
        let is_rounded = x.dtype != g.dtype;
        let y = if is_rounded {
            x.apply(scan_op(along.axis, &body, &neutral, self.scan), [])
        } else {
            w.output(at)
        };
        let body = &CheckedBody::new(&body, &[x.dtype])?;
        let gradient =
            ScanGradient { body, scan: self.scan, along, neutral, elements: vec![x], results: vec![y] };
        Ok(gradient.pull_back(&[Some(g.widen())])?[0].map(|gradient| gradient.cast(g.dtype)))
    }
}

impl Operator for AssociativeScan {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let shape = self.combiner.check(site, checks, 0..site.inputs.len())?;
        site.axis(self.combiner.axis, 0)?;
        Ok((0..site.inputs.len()).map(|input| Fact::new(site.dtype(input), shape.clone())).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let along = Along { axis: site.axis(self.combiner.axis, 0)?, rank: site.rank(0) };
        let gradients = match self.combiner.gradient_rule() {
            GradientRule::General(body) => self.general_rule(w, body, along)?,
            GradientRule::Special(reduction) => {
                let rule = |(at, seed): (usize, Option<_>)| {
                    seed.map_or(Ok(None), |g| self.special_rule(reduction, along, at, g))
                };
                seeds(w).into_iter().enumerate().map(rule).collect::<Result<_>>()?
            }
        };
        w.give_all(gradients);
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        self.combiner.lower(site, lowering, inputs, Some(self.scan))
    }

    /// So that a slice is read where it lies.
    fn absorbs(&self, _: &Site, _: usize) -> bool {
        true
    }
}
