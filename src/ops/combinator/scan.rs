//! AssociativeScan.

use super::adjoint::{ScanGradient, Tuple};
use super::{CheckedBody, Combine, Combiner, dtypes, scan_op, seeds};
use crate::error::{Result, ensure};
use crate::ir::Operand::{Input, Output};
use crate::ir::{Body, Fact, Fragment, Inputs, Operand, Operator, Site};
use crate::limits;
use crate::opset::Attributes;
use crate::program::{Lowering, Reduction, Scan, Source};

#[derive(Debug, PartialEq)]
pub(crate) struct AssociativeScan {
    pub combiner: Combiner,
    pub scan: Scan,
}

impl AssociativeScan {
    pub fn new(attributes: &Attributes) -> AssociativeScan {
        let scan = Scan { exclusive: attributes.flag("exclusive"), reverse: attributes.flag("reverse") };
        AssociativeScan { combiner: Combiner::new(attributes), scan }
    }

    fn general_rule(
        &self,
        site: &Site,
        f: &Fragment,
        body: &Body,
        tuple: Tuple,
    ) -> Result<Vec<Option<Operand>>> {
        let axis = site.axis(self.combiner.axis, 0)?;
        let rank = site.rank(0);
        let count = tuple.dtypes.len();
        ensure!(
            count <= limits::SCAN_OPERANDS,
            Limit,
            "the gradient of a scan takes at most {} operands, not {count}",
            limits::SCAN_OPERANDS
        );
        let body = CheckedBody::new(body, &tuple.dtypes)?;
        Ok(ScanGradient { f, body: &body, scan: self.scan, axis, rank, tuple }.gradients())
    }

    /// A product, maximum or minimum is the body of one op, in the accumulator dtype.
    fn named_rule(
        &self,
        site: &Site,
        f: &Fragment,
        reduction: Reduction,
        at: usize,
        g: Operand,
    ) -> Result<Option<Operand>> {
        let axis = site.axis(self.combiner.axis, 0)?;
        let dtype = site.dtype(at);
        let wide = site.dtype(at).accumulator();
        let name = match reduction {
            Reduction::Max => "Max",
            Reduction::Min => "Min",
            Reduction::Mul => "Mul",
            _ => {
                let sum = crate::ir::Op::new("AssociativeScan").with("axis", axis).with("operator", "sum");
                return Ok(Some(f.add(
                    sum.with("exclusive", self.scan.exclusive).with("reverse", !self.scan.reverse),
                    [g],
                )));
            }
        };
        let body = Body::new(&["left"], &["right"], &["result"]).node(name, &["left", "right"], "result");
        let x = f.convert(Input(at), dtype, wide);
        let neutral = vec![reduction.identity(wide)];
        let y =
            if dtype == wide { Output(at) } else { f.add(scan_op(axis, &body, &neutral, self.scan), [x]) };
        let seeds = vec![Some(f.convert(g, dtype, wide))];
        let tuple = Tuple { dtypes: vec![wide], neutral, elements: vec![x], results: vec![y], seeds };
        Ok(self.general_rule(site, f, &body, tuple)?[0].map(|gradient| f.convert(gradient, wide, dtype)))
    }
}

impl Operator for AssociativeScan {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let shape = self.combiner.check(site, 0..site.inputs.len())?;
        site.axis(self.combiner.axis, 0)?;
        Ok((0..site.inputs.len()).map(|input| Fact::new(site.dtype(input), shape.clone())).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let count = site.inputs.len();
        let seeds = seeds(site);
        let gradients = match (self.combiner.special(), &self.combiner.operator) {
            (None, Combine::Body(body)) => {
                let dtypes = dtypes(site, 0..count);
                let elements = (0..count).map(Input).collect();
                let results = (0..count).map(Output).collect();
                let tuple =
                    Tuple { neutral: self.combiner.neutral(&dtypes)?, dtypes, elements, results, seeds };
                self.general_rule(site, f, body, tuple)?
            }
            (special, _) => {
                let rule = |(at, seed): (usize, Option<Operand>)| {
                    special
                        .zip(seed)
                        .map_or(Ok(None), |(reduction, g)| self.named_rule(site, f, reduction, at, g))
                };
                seeds.into_iter().enumerate().map(rule).collect::<Result<_>>()?
            }
        };
        gradients
            .into_iter()
            .enumerate()
            .for_each(|(at, gradient)| gradient.into_iter().for_each(|g| f.result(at, g)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        self.combiner.lower(site, lowering, inputs, Some(self.scan))
    }

    /// So that a slice is read where it lies.
    fn absorbs(&self, _: &Site, _: usize) -> bool {
        true
    }
}
