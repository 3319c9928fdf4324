//! CumSum and CumProd: scans whose axis is an input, which only the run may know.

use crate::error::{Result, ensure, fault, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, known, normalize_axis};
use crate::ops::reduce::fold_named;
use crate::opset::{Attributes, BuiltIn, Wires};
use crate::program::{Lowering, Reduction, Scan, Symbolic};

#[derive(Debug, PartialEq)]
pub(crate) struct Cumulative {
    reduction: Reduction,
    scan: Scan,
}

impl Cumulative {
    pub fn new(reduction: Reduction, attributes: &Attributes) -> Result<Cumulative> {
        let scan =
            Scan { exclusive: attributes.required("exclusive")?, reverse: attributes.required("reverse")? };
        Ok(Cumulative { reduction, scan })
    }

    /// The axis, if it is known yet.
    fn axis(site: &Site) -> Result<Option<usize>> {
        ensure!(
            site.vector(1)?.len() == 1,
            Shape,
            "`axis` must be one number, not shape {}",
            list(site.shape(1))
        );
        site.integers(1)?.map(|axes| normalize_axis(axes[0], site.rank(0))).transpose()
    }
}

impl Operator for Cumulative {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.awaits_elements = Cumulative::axis(site)?.is_none();
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    /// A sum's is the sum from the other end. A product's is that of the scan which it expands to.
    fn derives_gradient(&self) -> bool {
        self.reduction != Reduction::Sum
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let mirrored =
            BuiltIn::CumSum.with("exclusive", self.scan.exclusive).with("reverse", !self.scan.reverse);
        w.give(0, w.output_grad(0).apply(mirrored, [w.input(1)]));
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        match Cumulative::axis(site)? {
            Some(axis) => {
                let w = Wires::new(site, f);
                w.give(0, w.input(0).apply(super::combiner::named_scan(axis, self.reduction, self.scan), []));
                Ok(())
            }
            None if site.seeded.is_empty() => Ok(()),
            None => Err(fault!(Unsupported, "the gradient of a running product needs a constant axis")),
        }
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let axis = known(Cumulative::axis(site)?)?;
        let scanned =
            fold_named(lowering, &inputs[0], &[axis], self.reduction, Some(self.scan), &inputs[0].shape);
        Ok(vec![scanned.cast(site.dtype(0))])
    }
}
