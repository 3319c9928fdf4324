//! Ops that apply a scalar function to broadcast inputs.

mod derivative;
mod formula;
mod symbolic;

pub(crate) use derivative::{Application, TieRule};

use crate::error::{Result, ensure};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, Streams};
use crate::opset::Wires;
use crate::program::{Lowering, Symbolic, Unary};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Identity,
    Cast(DType),
    Add,
    Sub,
    Mul,
    AbsorbingMul,
    Div,
    Mod,
    Rem,
    Pow,
    Sum,
    Max,
    Min,
    Clip,
    Relu,
    Unary(Unary),
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Not,
    Where,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Elementwise(pub Function);

impl Elementwise {
    pub fn unary(function: Unary) -> Elementwise {
        Elementwise(Function::Unary(function))
    }

    fn dtype(&self, site: &Site) -> DType {
        use Function::*;
        match self.0 {
            Cast(dtype) => dtype,
            Equal | Less | LessOrEqual | Greater | GreaterOrEqual => DType::Bool,
            Where => site.dtype(1),
            _ => site.dtype(0),
        }
    }

    fn may_divide_by_zero(&self, site: &Site) -> bool {
        let surely =
            |test: fn(&i128) -> bool| site.fact(1).integers().is_some_and(|all| all.iter().all(test));
        match self.0 {
            Function::Div | Function::Mod | Function::Rem => {
                site.dtype(0).is_integer() && !surely(|&divisor| divisor != 0)
            }
            Function::Pow => site.dtype(0).is_integer() && !surely(|&exponent| exponent >= 0),
            _ => false,
        }
    }
}

impl Operator for Elementwise {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        if self.0 == Function::Clip {
            for bound in site.inputs[1..].iter().flatten() {
                let single = bound.ty.element_count() == Some(1) && bound.ty.shape.len() <= site.rank(0);
                ensure!(single, Shape, "a bound of Clip must be a scalar, not {}", bound.ty);
            }
        }
        let mut shapes = site.inputs.iter().flatten().map(|fact| &fact.ty.shape);
        let shape = shapes.try_fold(Vec::new(), |shape, other| checks.broadcast(&shape, other))?;
        checks.reads_data = self.may_divide_by_zero(site);
        let fact = Fact::new(self.dtype(site), shape);
        let elements = symbolic::elements(self.0, site, &fact.ty);
        Ok(vec![fact.with_elements(elements)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let application =
            Application { wires: w, function: self.0, operands: w.inputs_from(0), result: w.output(0) };
        for (position, gradient) in
            application.pull_back(w.output_grad(0), TieRule::Split).into_iter().enumerate()
        {
            let Some(gradient) = gradient else { continue };
            let is_broadcast = site.shape(position) != site.outputs[0].ty.shape;
            w.give(position, if is_broadcast { gradient.sum_like(w.input(position)) } else { gradient });
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        Ok(vec![lowering.map(site.output_shape(0), &inputs.present(), |builder, terms| {
            let mut terms = terms.iter().copied();
            let operands: Vec<_> = inputs.0.iter().map(|input| input.and_then(|_| terms.next())).collect();
            self.0.formula(builder, &operands)
        })])
    }

    /// A consumer might leave some elements uncomputed, and with them a division by zero unseen.
    fn streams(&self, site: &Site) -> Streams {
        if self.may_divide_by_zero(site) { Streams::Never } else { Streams::Elementwise }
    }

    fn absorbs(&self, _: &Site, _: usize) -> bool {
        true
    }
}
