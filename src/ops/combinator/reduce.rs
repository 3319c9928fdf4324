//! Reduce.

use super::body::{CheckedBody, Cotangents};
use super::combiner::{Combiner, GradientRule, apply_to_tuple, dtypes, scan_op, seeds};
use crate::error::Result;
use crate::ir::{Body, Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::ops::Ties;
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{Lowering, Reduction, Scan, Symbolic};
use crate::size::Dim;
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct Reduce {
    pub combiner: Combiner,
    pub keep_dims: bool,
    ties: Ties,
}

impl Reduce {
    pub fn new(attributes: &Attributes) -> Result<Reduce> {
        Ok(Reduce {
            combiner: Combiner::new(attributes)?,
            keep_dims: attributes.required("keepdims")?,
            ties: attributes.parsed("ties")?,
        })
    }

    /// y = before . x . after for each element x, where those two are the exclusive scans from either end.
    fn general_rule<'a>(
        &self,
        w: Wires<'a>,
        body: &Body,
        axis: usize,
        seeds: &Cotangents<'a>,
    ) -> Result<Cotangents<'a>> {
        let dtypes = dtypes(w.site, 0..seeds.len());
        let neutral = self.combiner.neutral(&dtypes)?;
        let elements: Vec<Wire> = (0..seeds.len()).map(|input| w.input(input)).collect();
        let running = |reverse: bool| {
            apply_to_tuple(scan_op(axis, body, &neutral, Scan { exclusive: true, reverse }), &elements)
        };
        let gradients = CheckedBody::new(body, &dtypes)?.pull_back_middle(
            &running(false),
            &elements,
            &running(true),
            seeds,
        )?;
        Ok(gradients
            .into_iter()
            .map(|gradient| gradient.map(|gradient| gradient.expand_like(elements[0])))
            .collect())
    }

    /// The gradient of input `at`, from a `g` that has the reduced axis.
    fn special_rule<'a>(&self, reduction: Reduction, axis: usize, at: usize, g: Wire<'a>) -> Wire<'a> {
        let w = g.wires();
        let x = w.input(at);
        let hit = || x.attains(self.restore(axis, w.output(at)));
        let ties = if self.combiner.is_named() { self.ties } else { Ties::First };
        match (reduction, ties) {
            (Reduction::Sum, _) => g.expand_like(x),
            (Reduction::Mul, _) => {
                let others = x.widen().apply(BuiltIn::ProductOfOthers.with("axis", axis), []);
                g.widen().absorbing_mul(others).cast(x.dtype)
            }
            (_, Ties::All) => g.only_where(hit()),
            (_, Ties::Split) => {
                let hit = hit();
                let count = hit.cast(DType::I64).sum([axis]).cast(x.dtype.accumulator());
                (g.widen() / count).cast(x.dtype).only_where(hit)
            }
            (_, Ties::First) => {
                let find = if reduction == Reduction::Max { BuiltIn::ArgMax } else { BuiltIn::ArgMin };
                let winner = w.node(find.with("axis", axis), [x], DType::I64);
                // On an empty axis the winner is out of range, and nothing is written.
                let write = BuiltIn::ScatterElements.with("axis", axis).with("out_of_range", "skip");
                x.filled(0.0).apply(write, [winner, g])
            }
        }
    }

    fn restore<'a>(&self, axis: usize, result: Wire<'a>) -> Wire<'a> {
        if self.keep_dims { result } else { result.unsqueeze([axis]) }
    }
}

impl Operator for Reduce {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let mut shape = self.combiner.check(site, checks, 0..site.inputs.len())?;
        let axis = site.axis(self.combiner.axis, 0)?;
        shape.splice(axis..=axis, self.keep_dims.then_some(Dim::ONE));
        Ok((0..site.inputs.len()).map(|input| Fact::new(site.dtype(input), shape.clone())).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let axis = site.axis(self.combiner.axis, 0)?;
        let seeds: Cotangents =
            seeds(w).into_iter().map(|seed| seed.map(|g| self.restore(axis, g))).collect();
        let gradients = match self.combiner.gradient_rule() {
            GradientRule::General(body) => self.general_rule(w, body, axis, &seeds)?,
            GradientRule::Special(reduction) => (0..seeds.len())
                .map(|at| seeds[at].map(|g| self.special_rule(reduction, axis, at, g)))
                .collect(),
        };
        w.give_all(gradients);
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        self.combiner.lower(site, lowering, inputs, None)
    }

    fn absorbs(&self, _: &Site, _: usize) -> bool {
        self.combiner.is_named()
    }
}
