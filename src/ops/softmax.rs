//! Softmax and LogSoftmax.

use crate::error::Result;
use crate::ir::Operand::{Input, Output, OutputGrad};
use crate::ir::{Fact, Fragment, Operator, Site};

#[derive(Debug, PartialEq)]
pub(crate) struct Softmax {
    pub axis: i64,
    pub log: bool,
}

impl Operator for Softmax {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.axis(self.axis, 0)?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    /// y (g - sum(g y)), and for the logarithm g - exp(y) sum(g).
    fn gradient(&self, _: &Site, f: &Fragment) -> Result<()> {
        let y = Output(0);
        let g = OutputGrad(0);
        let sum = |terms| f.add("ReduceSum", [terms, f.integers([self.axis])]);
        f.result(
            0,
            match self.log {
                false => f.add("Mul", [y, f.add("Sub", [g, sum(f.add("Mul", [g, y]))])]),
                true => f.add("Sub", [g, f.add("Mul", [f.add("Exp", [y]), sum(g)])]),
            },
        );
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let dtype = site.dtype(0);
        let wide = site.dtype(0).accumulator();
        let axes = f.integers([self.axis]);
        let x = f.convert(Input(0), dtype, wide);
        let shifted = f.add("Sub", [x, f.add("ReduceMax", [x, axes])]);
        let weights = f.add("Exp", [shifted]);
        let total = f.add("ReduceSum", [weights, axes]);
        let y = if self.log {
            f.add("Sub", [shifted, f.add("Log", [total])])
        } else {
            f.add("Div", [weights, total])
        };
        f.result(0, f.convert(y, wide, dtype));
        Ok(())
    }
}
