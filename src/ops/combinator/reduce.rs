//! Reduce.

use super::{CheckedBody, Combine, Combiner, dtypes, scan_op, seeds};
use crate::error::Result;
use crate::ir::Operand::{Input, Output};
use crate::ir::{Fact, Fragment, Inputs, Op, Operand, Operator, Site};
use crate::ops::Ties;
use crate::opset::Attributes;
use crate::program::{Lowering, Reduction, Scan, Source};
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct Reduce {
    pub combiner: Combiner,
    pub keep_dims: bool,
    ties: Ties,
}

impl Reduce {
    pub fn new(attributes: &Attributes) -> Reduce {
        Reduce {
            combiner: Combiner::new(attributes),
            keep_dims: attributes.flag("keepdims"),
            ties: attributes.parsed("ties"),
        }
    }

    /// The gradient of input `at`, from a `g` that has the reduced axis.
    fn special_rule(
        &self,
        site: &Site,
        f: &Fragment,
        reduction: Reduction,
        at: usize,
        g: Operand,
    ) -> Result<Operand> {
        let x = Input(at);
        let axis = site.axis(self.combiner.axis, 0)?;
        let dtype = site.dtype(at);
        let wide = dtype.accumulator();
        let with_wide =
            |op: &str, other: Operand| f.convert(f.add(op, [f.convert(g, dtype, wide), other]), wide, dtype);
        let hit = || f.attains(x, self.restore(f, axis, Output(at)));
        let ties = if matches!(self.combiner.operator, Combine::Named(_)) { self.ties } else { Ties::First };
        Ok(match (reduction, ties) {
            (Reduction::Sum, _) => f.expand_like(g, x),
            (Reduction::Mul, _) => with_wide(
                "Mul",
                f.add(Op::new("ProductOfOthers").with("axis", axis), [f.convert(x, dtype, wide)]),
            ),
            (_, Ties::All) => f.keep(hit(), g, dtype),
            (_, Ties::Split) => {
                let count = f.add("ReduceSum", [f.cast(hit(), DType::I64), f.axes([axis])]);
                f.keep(hit(), with_wide("Div", f.cast(count, wide)), dtype)
            }
            (_, Ties::First) => {
                let winner = f.add(
                    Op::new(if reduction == Reduction::Max { "ArgMax" } else { "ArgMin" }).with("axis", axis),
                    [x],
                );
                // On an empty axis the winner is out of range, and nothing is written.
                let write = Op::new("ScatterElements").with("axis", axis).with("out_of_range", "skip");
                f.add(write, [f.zeros_like(x, dtype), winner, g])
            }
        })
    }

    fn restore(&self, f: &Fragment, axis: usize, result: Operand) -> Operand {
        f.unsqueeze(result, (!self.keep_dims).then_some(axis))
    }
}

impl Operator for Reduce {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let mut shape = self.combiner.check(site, 0..site.inputs.len())?;
        let axis = site.axis(self.combiner.axis, 0)?;
        shape.splice(axis..=axis, self.keep_dims.then(|| 1.into()));
        Ok((0..site.inputs.len()).map(|input| Fact::new(site.dtype(input), shape.clone())).collect())
    }

    /// y = l . a . r for each element a, where l and r are the exclusive scans from either end.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let axis = site.axis(self.combiner.axis, 0)?;
        let count = site.inputs.len();
        let seeds: Vec<_> =
            seeds(site).into_iter().map(|seed| seed.map(|g| self.restore(f, axis, g))).collect();
        let gradients = match (self.combiner.special(), &self.combiner.operator) {
            (None, Combine::Body(body)) => {
                let dtypes = dtypes(site, 0..count);
                let elements = Vec::from_iter((0..count).map(Input));
                let neutral = self.combiner.neutral(&dtypes)?;
                let [l, r] = [false, true].map(|reverse| {
                    f.add_with_outputs(
                        scan_op(axis, body, &neutral, Scan { exclusive: true, reverse }),
                        elements.clone(),
                        count,
                    )
                });
                let gradients =
                    CheckedBody::new(body, &dtypes)?.pull_back_middle(f, [&l, &elements, &r], &seeds);
                gradients
                    .into_iter()
                    .map(|gradient| gradient.map(|gradient| f.expand_like(gradient, Input(0))))
                    .collect()
            }
            (special, _) => {
                let rule = |(at, seed): (usize, Option<Operand>)| {
                    special
                        .zip(seed)
                        .map(|(reduction, g)| self.special_rule(site, f, reduction, at, g))
                        .transpose()
                };
                seeds.into_iter().enumerate().map(rule).collect::<Result<Vec<_>>>()?
            }
        };
        gradients
            .into_iter()
            .enumerate()
            .for_each(|(at, gradient)| gradient.into_iter().for_each(|g| f.result(at, g)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        self.combiner.lower(site, lowering, inputs, None)
    }

    fn absorbs(&self, _: &Site, _: usize) -> bool {
        matches!(self.combiner.operator, Combine::Named(_))
    }
}

/// For each element, the product of the others along an axis.
#[derive(Debug, PartialEq)]
pub(crate) struct ProductOfOthers {
    pub axis: i64,
}

impl Operator for ProductOfOthers {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.axis(self.axis, 0)?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn expand(&self, _: &Site, f: &Fragment) -> Result<()> {
        let scan = Op::new("AssociativeScan")
            .with("axis", self.axis)
            .with("operator", "mul")
            .with("exclusive", true);
        f.result(
            0,
            f.add(
                "Mul",
                [false, true].map(|reverse| f.add(scan.clone().with("reverse", reverse), [Input(0)])),
            ),
        );
        Ok(())
    }
}
