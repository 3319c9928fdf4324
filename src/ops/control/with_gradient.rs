//! WithGradient: a value with a gradient of its own.

use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Fragment, Operator, Role, Site};
use crate::opset::Wires;

#[derive(Debug, PartialEq)]
pub(crate) struct WithGradient;

impl Operator for WithGradient {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        if let Some(surrogate) = site.input(1) {
            let shape = site.shape(0);
            let fits = checks.unify_shapes(shape, &surrogate.shape).is_some();
            ensure!(fits, Shape, "the surrogate is {surrogate}, but the value has shape {}", list(shape));
        }
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        if site.has(1) {
            w.give(1, w.output_grad(0));
        }
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.input(0));
        Ok(())
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::ValueOnly } else { Role::GradientOnly }
    }
}
