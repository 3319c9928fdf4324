//! Sizes as arithmetic on the shapes of the graph's inputs, which are the inputs of `w`.

use super::kernels::unwritable;
use crate::error::Result;
use crate::opset::{Wire, Wires};
use crate::size::{Dim, Factor, Term};
use crate::tensor::{DType, Scalar};

pub(super) fn spell(w: Wires, sizes: &[Dim], is_scalar: bool) -> Result<()> {
    let mut pieces = vec![w.axes([])];
    for size in sizes {
        pieces.push(scalar(w, size)?.unsqueeze([0]));
    }
    w.give(0, w.concat(0, pieces).squeeze(is_scalar.then_some(0)));
    Ok(())
}

fn scalar<'a>(w: Wires<'a>, size: &Dim) -> Result<Wire<'a>> {
    let terms = size.terms().ok_or_else(|| unwritable("an unknown size"))?;
    let terms: Vec<Wire> = terms.iter().map(|addend| term(w, addend)).collect::<Result<_>>()?;
    Ok(terms.into_iter().reduce(|sum, term| sum + term).unwrap_or(w.integer(0)))
}

fn term<'a>(w: Wires<'a>, term: &Term) -> Result<Wire<'a>> {
    let mut factors: Vec<Wire> = term.factors.iter().map(|one| factor(w, one)).collect::<Result<_>>()?;
    if term.coefficient != 1 {
        factors.push(number(w, term.coefficient));
    }
    Ok(factors.into_iter().reduce(|product, factor| product * factor).unwrap_or(w.integer(1)))
}

fn factor<'a>(w: Wires<'a>, factor: &Factor) -> Result<Wire<'a>> {
    Ok(match factor {
        Factor::Name { name, .. } => named(w, name)?,
        Factor::Min(a, b) => scalar(w, a)?.min(scalar(w, b)?),
        Factor::Max(a, b) => scalar(w, a)?.max(scalar(w, b)?),
        Factor::Quotient(a, b) => {
            let dividend = scalar(w, a)?;
            let divisor = scalar(w, b)?;
            (dividend - dividend.modulo(divisor)) / divisor
        }
    })
}

/// From the first dimension that binds the name, as `a*name + b`.
fn named<'a>(w: Wires<'a>, name: &str) -> Result<Wire<'a>> {
    for input in 0..w.site.inputs.len() {
        let shape = w.site.shape(input);
        let binds = |dim: &Dim| dim.linear_name().is_some_and(|own| **own == *name);
        let Some(axis) = shape.iter().position(binds) else { continue };
        let terms = shape[axis].terms().unwrap_or_default();
        let mut size = w.input(input).size(axis);
        if let Some(offset) = terms.iter().find(|term| term.factors.is_empty()) {
            size = size - number(w, offset.coefficient);
        }
        if let Some(scale) = terms.iter().find(|term| !term.factors.is_empty() && term.coefficient != 1) {
            size = size / number(w, scale.coefficient);
        }
        return Ok(size);
    }
    Err(unwritable(&format!("the size `{name}`, which no input has")))
}

fn number(w: Wires, value: i128) -> Wire {
    w.scalar(Scalar::Int(value), DType::I64)
}
