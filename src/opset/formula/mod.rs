//! Ops that are data. Their inference, expansion and gradient all follow from a formula of other ops.

mod derived;
mod evaluate;
mod fixed;
mod meaning;
mod syntax;

use std::sync::Arc;

pub(crate) use self::derived::{Derived, RustFormula, infer_results};
use self::evaluate::Interpreter;
use self::meaning::{Meaning, misuse};
use self::syntax::Statement;
use super::definition::Port;
use super::{Attributes, OpDefinition};
use crate::error::{Result, ensure};
use crate::ir::{Checks, Fact, Fragment, Operand, Operator, Site};

#[derive(Debug)]
pub(crate) struct Formula {
    inputs: Vec<PortNames>,
    outputs: Vec<PortNames>,
    attributes: Vec<String>,
    statements: Vec<Statement>,
    /// Empty if the gradient is derived from the statements.
    gradient: Vec<Statement>,
}

#[derive(Debug)]
struct PortNames {
    value: String,
    gradient: String,
    is_variadic: bool,
}

impl Formula {
    pub fn parse(definition: &OpDefinition) -> Result<Option<Formula>> {
        if definition.formula.is_empty() {
            return Ok(None);
        }
        let parse = |lines: &[String]| lines.iter().map(|line| syntax::parse(line)).collect::<Result<_>>();
        let names = |port: &Port| PortNames {
            value: port.name.clone(),
            gradient: format!("{}.grad", port.name),
            is_variadic: port.variadic,
        };
        Ok(Some(Formula {
            inputs: definition.inputs.iter().map(names).collect(),
            outputs: definition.outputs.iter().map(names).collect(),
            attributes: definition.attributes.keys().cloned().collect(),
            statements: parse(&definition.formula)?,
            gradient: parse(&definition.gradient)?,
        }))
    }
}

#[derive(Debug)]
pub(crate) struct FormulaOp {
    formula: Arc<Formula>,
    attributes: Attributes,
}

impl FormulaOp {
    pub fn new(formula: Arc<Formula>, attributes: Attributes) -> FormulaOp {
        FormulaOp { formula, attributes }
    }

    /// An interpreter that knows the node's inputs and attributes.
    fn interpreter<'a>(&'a self, site: &'a Site, f: &'a Fragment) -> Interpreter<'a> {
        let mut interpreter = Interpreter::new(site, f);
        for name in &self.formula.attributes {
            interpreter
                .define(name, self.attributes.get(name).cloned().map_or(Meaning::Absent, Meaning::Fixed));
        }
        let input = |position: usize| match site.optional(position) {
            Some(fact) => Meaning::Tensor(Operand::Input(position), fact.clone()),
            None => Meaning::Absent,
        };
        for (position, names) in self.formula.inputs.iter().enumerate() {
            let meaning = match names.is_variadic {
                true => Meaning::Several((position..site.inputs.len()).map(input).collect()),
                false => input(position),
            };
            interpreter.define(&names.value, meaning);
        }
        interpreter
    }

    /// Gives `f` the outputs that the formula defines here, and returns what is known of them.
    fn apply(&self, site: &Site, f: &Fragment, checks: &mut Checks) -> Result<Vec<Fact>> {
        let mut interpreter = self.interpreter(site, f);
        interpreter.run(&self.formula.statements)?;
        let mut facts = Vec::new();
        for (position, names) in self.formula.outputs.iter().enumerate() {
            let Some((operand, fact)) = interpreter.tensor(&names.value) else { break };
            f.result(position, operand);
            facts.push(fact.clone());
        }
        checks.include(interpreter.checks);
        if facts.is_empty() { Err(misuse("it defines no output".into())) } else { Ok(facts) }
    }
}

impl Operator for FormulaOp {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        self.apply(site, &Fragment::default(), checks)
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        self.apply(site, f, &mut Checks::default()).map(drop)
    }

    fn derives_gradient(&self) -> bool {
        self.formula.gradient.is_empty()
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let mut interpreter = self.interpreter(site, f);
        for (position, (names, &fact)) in self.formula.outputs.iter().zip(&site.outputs).enumerate() {
            let typed = Fact::from(fact.ty.clone());
            interpreter.define(&names.value, Meaning::Tensor(Operand::Output(position), typed.clone()));
            interpreter.define(&names.gradient, Meaning::Tensor(Operand::OutputGrad(position), typed));
        }
        interpreter.run(&self.formula.gradient)?;
        for (position, names) in self.formula.inputs.iter().enumerate() {
            if let Some((operand, _)) = interpreter.tensor(&names.gradient) {
                ensure!(
                    site.has(position),
                    Graph,
                    "its formula gives the absent `{}` a gradient",
                    names.value
                );
                f.result(position, operand);
            }
        }
        Ok(())
    }
}

impl PartialEq for FormulaOp {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.formula, &other.formula) && self.attributes == other.attributes
    }
}
