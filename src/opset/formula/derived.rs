//! Formulas that are written in Rust, because they loop over axes or operands.

use std::fmt::Debug;

use crate::error::Result;
use crate::ir::{Checks, Fact, Fragment, MappedOp, Operand, Operator, Site};
use crate::opset::{Wires, setup};

/// Checks a node's inputs, and gives each of its outputs in terms of other ops.
pub(crate) trait RustFormula: Debug + PartialEq + Send + Sync + 'static {
    fn apply(&self, w: Wires, checks: &mut Checks) -> Result<()>;
}

/// An op whose inference and gradient are those of its formula.
#[derive(Debug, PartialEq)]
pub(crate) struct Derived<T>(pub T);

impl<T: RustFormula> Operator for Derived<T> {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let fragment = Fragment::default();
        self.0.apply(Wires::new(site, &fragment), checks)?;
        infer_results(site, checks, &fragment.finish())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        self.0.apply(Wires::new(site, f), &mut Checks::default())
    }

    fn derives_gradient(&self) -> bool {
        true
    }
}

/// Checks each op of an expansion at `site`, and describes its results in the order of their positions.
pub(crate) fn infer_results(site: &Site, checks: &mut Checks, ops: &[MappedOp]) -> Result<Vec<Fact>> {
    let mut locals: Vec<Vec<Fact>> = Vec::new();
    let mut results = Vec::new();
    for mapped in ops {
        let fact = |operand: &Operand| match *operand {
            Operand::Input(position) => site.optional(position),
            Operand::Local { op, output } => Some(&locals[op][output]),
            Operand::Output(_) | Operand::OutputGrad(_) | Operand::Absent => None,
        };
        let inputs = mapped.inputs.iter().map(fact).collect();
        let inferred = setup::infer(&mapped.op, None, inputs, &vec![true; mapped.outputs.len()], site.sizes)?;
        checks.include(inferred.checks);
        for (position, fact) in mapped.outputs.iter().zip(&inferred.outputs) {
            results.extend(position.map(|position| (position, fact.clone())));
        }
        locals.push(inferred.outputs);
    }
    results.sort_by_key(|&(position, _)| position);
    Ok(results.into_iter().map(|(_, fact)| fact).collect())
}
