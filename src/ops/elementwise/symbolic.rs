//! Elementwise ops on small integer tensors whose elements are sizes.

use super::Function;
use crate::ir::{Dim, Fact, Site, Type};
use crate::program::Unary;
use crate::tensor::DType;

/// The elements of a result of type `ty`, as far as they follow from what is known of the inputs.
pub(super) fn elements(function: Function, site: &Site, ty: &Type) -> Option<Vec<Dim>> {
    let count = ty.element_count().filter(|&count| count <= Fact::SMALL && !ty.dtype.is_float())?;
    let spans = |elements: &Vec<Dim>| elements.len() == 1 || elements.len() == count;
    let inputs: Vec<Vec<Dim>> =
        site.inputs.iter().map(|&fact| fact?.elements().filter(spans)).collect::<Option<_>>()?;
    let (least, greatest) = ty.dtype.integer_range();
    // Anything else would wrap.
    let fits =
        |dim: &Dim| dim.integer().map_or(ty.dtype == DType::I64, |value| (least..=greatest).contains(&value));
    let element = |position: usize| {
        let operands: Vec<&Dim> = inputs.iter().map(|input| &input[position % input.len()]).collect();
        apply(function, &operands).filter(fits).unwrap_or(Dim::UNKNOWN)
    };
    Some((0..count).map(element).collect())
}

fn apply(function: Function, operands: &[&Dim]) -> Option<Dim> {
    let flag = |holds: bool| Dim::from(usize::from(holds));
    let at_least = |a: &Dim, b: &Dim| match (a.surely_at_least(b), b.surely_at_least(a + &1.into())) {
        (false, false) => None,
        (holds, _) => Some(holds),
    };
    Some(match (function, operands) {
        (Function::Cast(DType::Bool), [a]) => flag(a.integer()? != 0),
        (Function::Identity | Function::Cast(_) | Function::Max | Function::Min, [a]) => (*a).clone(),
        (Function::Unary(Unary::Neg), [a]) => &Dim::from(0) - a,
        (Function::Not, [a]) => flag(a.integer()? == 0),
        (Function::Add, [a, b]) => *a + b,
        (Function::Sub, [a, b]) => *a - b,
        (Function::Mul, [a, b]) => *a * b,
        (Function::Div, [a, b]) => match a.integer() {
            Some(a) => Dim::fixed(a.checked_div(b.integer()?)?),
            // Div rounds toward zero, which is down where both are sizes.
            None if a.surely_at_least(0) && b.surely_at_least(1) => a.quotient(b),
            None => b.integer().and_then(|_| a.divide_exactly(b))?,
        },
        (Function::Mod, [a, b]) if b.surely_at_least(1) => *a - &(&a.quotient(b) * b),
        (Function::Max, [a, b]) => a.maximum(b),
        (Function::Min, [a, b]) => a.minimum(b),
        (Function::Or, [a, b]) => (*if at_least(a, b)? { a } else { b }).clone(),
        (Function::And, [a, b]) => (*if at_least(a, b)? { b } else { a }).clone(),
        (Function::Equal, [a, b]) => match (at_least(a, b), at_least(b, a)) {
            (Some(false), _) | (_, Some(false)) => flag(false),
            (forward, backward) => flag(forward? && backward?),
        },
        (Function::GreaterOrEqual, [a, b]) | (Function::LessOrEqual, [b, a]) => flag(at_least(a, b)?),
        (Function::Less, [a, b]) | (Function::Greater, [b, a]) => flag(!at_least(a, b)?),
        (Function::Where, [condition, a, b]) => (*if condition.integer()? != 0 { a } else { b }).clone(),
        _ => return None,
    })
}
