//! Reductions and scans, grouped as [`Fold`] prescribes.

use super::arithmetic::evaluate;
use super::element;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::Fold;
use crate::tensor::Scalar;

type Tuple = Vec<Scalar>;

pub(super) fn fold(step: &Fold, registers: &Registers) -> Result<Vec<Vec<Scalar>>> {
    let results = if step.scan.is_some() { step.len } else { 1 };
    let mut outputs = vec![vec![Scalar::Int(0); step.outer * results * step.inner]; step.kept.len()];
    for (outer, inner) in (0..step.outer).flat_map(|outer| (0..step.inner).map(move |inner| (outer, inner))) {
        let tuple = |at: usize| {
            step.inputs
                .iter()
                .map(|input| element(input, registers, (outer * step.len + at) * step.inner + inner))
                .collect()
        };
        let elements: Vec<Tuple> = (0..step.len).map(tuple).collect::<Result<_>>()?;
        let folded = match step.scan {
            None => vec![reduce(step, elements)?],
            Some(scan) => {
                let (inclusive, exclusive) = running(step, &elements, scan.reverse)?;
                let or_neutral = |before: Option<Tuple>| before.unwrap_or_else(|| step.neutral.clone());
                if scan.exclusive { exclusive.into_iter().map(or_neutral).collect() } else { inclusive }
            }
        };
        for (at, tuple) in folded.iter().enumerate() {
            for (output, &operand) in outputs.iter_mut().zip(&step.kept) {
                output[(outer * results + at) * step.inner + inner] = tuple[operand];
            }
        }
    }
    Ok(outputs)
}

fn combine(step: &Fold, left: &[Scalar], right: &[Scalar]) -> Result<Tuple> {
    evaluate(&step.body, &[left, right].concat())
}

fn totals(step: &Fold, elements: &[Tuple]) -> Result<Vec<Tuple>> {
    let total = |chunk: &[Tuple]| {
        chunk[1..].iter().try_fold(chunk[0].clone(), |total, next| combine(step, &total, next))
    };
    elements.chunks(Fold::CHUNK).map(total).collect()
}

fn reduce(step: &Fold, mut elements: Vec<Tuple>) -> Result<Tuple> {
    while elements.len() > 1 {
        elements = totals(step, &elements)?;
    }
    match elements.pop() {
        Some(total) if step.seeded => combine(step, &step.neutral, &total),
        total => Ok(total.unwrap_or_else(|| step.neutral.clone())),
    }
}

/// For each element, the fold up to and including it, and the fold before it if there is one.
fn running(step: &Fold, elements: &[Tuple], reverse: bool) -> Result<(Vec<Tuple>, Vec<Option<Tuple>>)> {
    let carries = match elements.len() > Fold::CHUNK {
        true => running(step, &totals(step, elements)?, reverse)?.1,
        false => vec![step.seeded.then(|| step.neutral.clone())],
    };
    let mut inclusive = elements.to_vec();
    let mut exclusive = vec![None; elements.len()];
    for (chunk, mut carry) in carries.into_iter().enumerate() {
        let mut positions: Vec<usize> = (chunk * Fold::CHUNK..elements.len()).take(Fold::CHUNK).collect();
        if reverse {
            positions.reverse();
        }
        for at in positions {
            if let Some(carry) = &carry {
                inclusive[at] = if reverse {
                    combine(step, &elements[at], carry)?
                } else {
                    combine(step, carry, &elements[at])?
                };
            }
            exclusive[at] = carry.replace(inclusive[at].clone());
        }
    }
    Ok((inclusive, exclusive))
}
