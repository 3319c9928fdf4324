//! Require: a check that a formula or a reader leaves to the run.

use crate::error::{Code, Error, Result, ensure};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::opset::{Attributes, Wires};
use crate::program::{Lowering, Symbolic};

#[derive(Debug, PartialEq)]
pub(crate) struct Require {
    code: Code,
    message: String,
}

impl Require {
    pub fn new(attributes: &Attributes) -> Result<Require> {
        let code = match attributes.required("code")? {
            "shape" => Code::Shape,
            "index_out_of_range" => Code::IndexOutOfRange,
            _ => Code::Unsupported,
        };
        Ok(Require { code, message: attributes.required::<&str>("message")?.to_owned() })
    }
}

impl Operator for Require {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let condition = site.fact(1);
        ensure!(
            site.vector(1)?.len() == 1,
            Shape,
            "`condition` is {}, but must have one element",
            condition.ty
        );
        if checks.integers(site, 1)? == Some(vec![0]) {
            return Err(Error::new(self.code, &self.message));
        }
        Ok(vec![site.fact(0).ty.clone().into()])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.output_grad(0));
        Ok(())
    }

    fn lower(&self, _: &Site, _: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        Ok(vec![inputs[0].clone()])
    }
}
