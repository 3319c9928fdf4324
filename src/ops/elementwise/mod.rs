//! Ops that apply a scalar function to broadcast inputs.

mod derivative;
mod formula;
mod symbolic;

pub(crate) use derivative::{Application, TieRule};

use crate::error::{Result, ensure};
use crate::ir::Operand::{Absent, Input, Output, OutputGrad};
use crate::ir::{Fact, Fragment, Inputs, Operator, Site, Streams};
use crate::program::{Lowering, Source};
use crate::tensor::{DType, Scalar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Identity,
    Cast(DType),
    Add,
    Sub,
    Mul,
    Div,
    Mod,
    Pow,
    Sum,
    Max,
    Min,
    Clip,
    Neg,
    Abs,
    Exp,
    Log,
    Sqrt,
    Tanh,
    Sigmoid,
    Relu,
    LeakyRelu(Scalar),
    Elu(Scalar),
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
            Function::Div | Function::Mod => site.dtype(0).is_integer() && !surely(|&divisor| divisor != 0),
            Function::Pow => site.dtype(0).is_integer() && !surely(|&exponent| exponent >= 0),
            _ => false,
        }
    }
}

impl Operator for Elementwise {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        if self.0 == Function::Clip {
            for bound in site.inputs[1..].iter().flatten() {
                let single = bound.ty.element_count() == Some(1) && bound.ty.shape.len() <= site.rank(0);
                ensure!(single, Shape, "a bound of Clip must be a scalar, not {}", bound.ty);
            }
        }
        let mut shapes = site.inputs.iter().flatten().map(|fact| &fact.ty.shape);
        let shape = shapes.try_fold(Vec::new(), |shape, other| site.broadcast(&shape, other))?;
        if self.may_divide_by_zero(site) {
            site.defer();
        }
        let fact = Fact::new(self.dtype(site), shape);
        let elements = symbolic::elements(self.0, site, &fact.ty);
        Ok(vec![fact.with_elements(elements)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let operand = |(position, fact): (usize, &Option<&Fact>)| {
            fact.map_or((Absent, DType::Bool), |fact| (Input(position), fact.ty.dtype))
        };
        let operands: Vec<_> = site.inputs.iter().enumerate().map(operand).collect();
        let result = &site.outputs[0].ty;
        let application = Application { function: self.0, operands, result: (Output(0), result.dtype) };
        for (position, gradient) in application.pull_back(f, OutputGrad(0), TieRule::Split) {
            let broadcast = site.shape(position) != result.shape;
            let summed = || f.add("SumToShape", [gradient, f.shape(Input(position))]);
            f.result(position, if broadcast { summed() } else { gradient });
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        Ok(vec![lowering.map(&site.output_sizes(0)?, &inputs.present(), |builder, terms| {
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
