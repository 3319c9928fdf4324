//! Runs a formula at one node: each op in it is checked, and added to a fragment.

use std::collections::HashMap;

use super::fixed;
use super::meaning::{Meaning, misuse};
use super::syntax::{Expression, Statement};
use crate::error::{Result, ensure, list};
use crate::ir::{Attribute, Checks, Datum, Fact, Fragment, Op, Operand, Site, Type};
use crate::opset::definition::DTypes;
use crate::opset::{BuiltIn, setup};
use crate::tensor::{DType, Scalar, Tensor};

pub(super) struct Interpreter<'a> {
    site: &'a Site<'a>,
    fragment: &'a Fragment,
    names: HashMap<&'a str, Meaning>,
    /// Those of every op so far.
    pub checks: Checks,
}

impl<'a> Interpreter<'a> {
    pub fn new(site: &'a Site<'a>, fragment: &'a Fragment) -> Interpreter<'a> {
        Interpreter {
            site,
            fragment,
            names: HashMap::from([("none", Meaning::Absent)]),
            checks: Checks::default(),
        }
    }

    pub fn define(&mut self, name: &'a str, meaning: Meaning) {
        self.names.insert(name, meaning);
    }

    /// The tensor that a name stands for, if it does.
    pub fn tensor(&self, name: &str) -> Option<(Operand, &Fact)> {
        match self.names.get(name) {
            Some(Meaning::Tensor(operand, fact)) => Some((*operand, fact)),
            _ => None,
        }
    }

    pub fn run(&mut self, statements: &'a [Statement]) -> Result<()> {
        for Statement { names, value } in statements {
            let meanings = match value {
                Expression::Op { op, inputs, attributes } if names.len() > 1 => {
                    self.call(*op, inputs, attributes, names.len())?
                }
                _ => vec![self.evaluate(value)?],
            };
            self.names.extend(names.iter().map(String::as_str).zip(meanings));
        }
        Ok(())
    }

    fn evaluate(&mut self, expression: &Expression) -> Result<Meaning> {
        match expression {
            Expression::Literal(value) => Ok(Meaning::Fixed(value.clone())),
            Expression::Name(name) => {
                self.names.get(name.as_str()).cloned().ok_or_else(|| misuse(format!("`{name}` is undefined")))
            }
            Expression::List(items) => {
                let items: Result<Vec<Attribute>> = items.iter().map(|item| self.fixed(item)).collect();
                Ok(Meaning::Fixed(items?.into()))
            }
            Expression::Op { op, inputs, attributes } => Ok(self.call(*op, inputs, attributes, 1)?.remove(0)),
            Expression::Function { name, arguments } => {
                let arguments = self.evaluate_all(arguments)?;
                self.function(name, &arguments)
            }
            Expression::Conditional { condition, then, otherwise } => {
                let holds = fixed::holds(&self.fixed(condition)?);
                self.evaluate(if holds { then } else { otherwise })
            }
        }
    }

    fn evaluate_all(&mut self, expressions: &[Expression]) -> Result<Vec<Meaning>> {
        expressions.iter().map(|expression| self.evaluate(expression)).collect()
    }

    fn fixed(&mut self, expression: &Expression) -> Result<Attribute> {
        match self.evaluate(expression)? {
            Meaning::Fixed(value) => Ok(value),
            _ => Err(misuse(format!("{expression:?} must be known before the run"))),
        }
    }

    fn function(&mut self, name: &str, arguments: &[Meaning]) -> Result<Meaning> {
        use Meaning::{Absent, Fixed, Several, Tensor};
        match (name, arguments) {
            ("has", [argument]) => Ok(Fixed((!matches!(argument, Absent)).into())),
            ("rank", [Tensor(_, fact)]) => Ok(Fixed(fact.ty.shape.len().into())),
            ("dtype", [Tensor(_, fact)]) => Ok(Fixed(fact.ty.dtype.into())),
            ("is_float", [Tensor(_, fact)]) => Ok(Fixed(fact.ty.dtype.is_float().into())),
            ("wide" | "like", [Absent, ..]) => Ok(Absent),
            ("wide", [value @ Tensor(_, fact)]) => self.cast(value, fact.ty.dtype.accumulator()),
            ("real", [value @ Tensor(_, fact)]) if fact.ty.dtype.is_float() => {
                self.function("wide", std::slice::from_ref(value))
            }
            ("real", [value @ Tensor(..)]) => self.cast(value, DType::F64),
            ("fit", [value @ Tensor(_, fact), Tensor(_, model)]) => {
                self.check_fit(&fact.ty, &model.ty).map(|()| value.clone())
            }
            ("fits", [Fixed(number), Tensor(_, model)]) => {
                Ok(Fixed(number.as_scalar().and_then(|number| number.fit(model.ty.dtype)).is_some().into()))
            }
            ("scalar", [Fixed(value)]) => fixed::scalar(value).map(Fixed),
            ("len", [Several(values)]) => Ok(Fixed(values.len().into())),
            ("wide", [Several(values)]) => {
                let wide = |value| self.function("wide", std::slice::from_ref(value));
                values.iter().map(wide).collect::<Result<_>>().map(Several)
            }
            ("like", [value, Several(models)]) => self.function("like", &[value.clone(), models[0].clone()]),
            ("like", [value, Tensor(_, model)]) => self.cast(value, model.ty.dtype),
            ("axis_of", [Fixed(axis), Tensor(_, fact)]) => fixed::axis_of(axis, &fact.ty).map(Fixed),
            ("range", [Fixed(start), Fixed(end)]) => fixed::range(start, end).map(Fixed),
            ("require", [Fixed(condition), Fixed(code), Fixed(message)]) => {
                fixed::require(condition, code, message).map(|()| Absent)
            }
            _ => Err(misuse(format!("no function `{name}` takes these arguments"))),
        }
    }

    /// Checks that `ty` broadcasts to the shape of `model`, and no further.
    fn check_fit(&mut self, ty: &Type, model: &Type) -> Result<()> {
        let fits = self.checks.broadcasts_to(&ty.shape, &model.shape);
        ensure!(fits, Shape, "shape {} does not broadcast to {}", list(&ty.shape), list(&model.shape));
        Ok(())
    }

    fn cast(&mut self, value: &Meaning, dtype: DType) -> Result<Meaning> {
        match value {
            Meaning::Tensor(_, fact) if fact.ty.dtype != dtype => {
                Ok(self.add(BuiltIn::Cast.with("to", dtype), std::slice::from_ref(value), 1)?.remove(0))
            }
            Meaning::Fixed(value) => self.constant(value, dtype),
            _ => Ok(value.clone()),
        }
    }

    fn call(
        &mut self,
        name: BuiltIn,
        inputs: &[Expression],
        attributes: &[(String, Expression)],
        outputs: usize,
    ) -> Result<Vec<Meaning>> {
        let spread = |input: Meaning| if let Meaning::Several(values) = input { values } else { vec![input] };
        let inputs: Vec<Meaning> = self.evaluate_all(inputs)?.into_iter().flat_map(spread).collect();
        if let Some(value) = fixed::compute(name, &inputs) {
            return Ok(vec![Meaning::Fixed(value)]);
        }
        let mut op = Op::from(name);
        for (attribute, value) in attributes {
            match self.evaluate(value)? {
                Meaning::Fixed(value) => op = op.with(attribute, value),
                Meaning::Absent => {}
                Meaning::Tensor(..) | Meaning::Several(_) => {
                    return Err(misuse(format!("attribute `{attribute}` is a tensor")));
                }
            }
        }
        let as_tensor = |(position, input): (usize, &Meaning)| match input {
            Meaning::Fixed(value) => self.constant(value, literal_dtype(name, position, value, &inputs)),
            _ => Ok(input.clone()),
        };
        let tensors: Vec<Meaning> = inputs.iter().enumerate().map(as_tensor).collect::<Result<_>>()?;
        self.add(op, &tensors, outputs)
    }

    fn constant(&self, value: &Attribute, dtype: DType) -> Result<Meaning> {
        let number =
            |item: &Attribute| item.as_scalar().ok_or_else(|| misuse(format!("{item} is no number")));
        let tensor = match (value.as_tensor(), value.as_list()) {
            (Some(tensor), _) => tensor.clone(),
            (_, Some(items)) => {
                let numbers: Vec<Scalar> = items.iter().map(number).collect::<Result<_>>()?;
                Tensor::from_scalars(dtype, &[numbers.len()], numbers)?
            }
            _ => Tensor::from_scalar(dtype, number(value)?),
        };
        let operand = self.fragment.add(BuiltIn::Constant.with("value", tensor.clone()), []);
        Ok(Meaning::Tensor(operand, Fact::constant(tensor)))
    }

    fn add(&mut self, op: Op, inputs: &[Meaning], outputs: usize) -> Result<Vec<Meaning>> {
        let mut operands = Vec::new();
        let mut facts = Vec::new();
        for input in inputs {
            let (operand, fact) = match input {
                Meaning::Tensor(operand, fact) => (*operand, Some(fact)),
                Meaning::Several(_) | Meaning::Fixed(_) | Meaning::Absent => (Operand::Absent, None),
            };
            operands.push(operand);
            facts.push(fact);
        }
        let inferred = setup::infer(&op, None, facts, &vec![true; outputs], self.site.sizes)?;
        self.checks.include(inferred.checks);
        let added = self.fragment.add_with_outputs(op, operands, outputs);
        Ok(added
            .into_iter()
            .zip(inferred.outputs)
            .map(|(operand, fact)| Meaning::Tensor(operand, fact))
            .collect())
    }
}

/// A number takes the dtype that its port asks for, or else that of the tensors beside it.
fn literal_dtype(op: BuiltIn, position: usize, value: &Attribute, inputs: &[Meaning]) -> DType {
    let class = |position: usize| op.definition().input(position).map(|port| port.dtypes);
    let data_dtype = |(position, input): (usize, &Meaning)| match (input, class(position)) {
        (_, Some(DTypes::Integer | DTypes::Bool)) => None,
        (Meaning::Tensor(_, fact), _) => Some(fact.ty.dtype),
        _ => None,
    };
    let own = match value.0 {
        Datum::Flag(_) => DType::Bool,
        Datum::Number(Scalar::Float(_)) => DType::F32,
        _ => DType::I64,
    };
    match class(position) {
        Some(DTypes::Integer) => DType::I64,
        Some(DTypes::Bool) => DType::Bool,
        _ => inputs.iter().enumerate().find_map(data_dtype).unwrap_or(own),
    }
}
