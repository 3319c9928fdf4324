//! Reshape, Flatten, Squeeze and Unsqueeze: the same elements in another shape.

use crate::error::{Result, ensure, fault, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, Streams, normalize_axes};
use crate::limits;
use crate::opset::Wires;
use crate::program::{Lowering, Symbolic};
use crate::size::{Condition, Dim};

#[derive(Debug, PartialEq)]
pub(crate) enum Reshape {
    To { allow_zero: bool },
    Flatten { axis: i64 },
    Squeeze,
    Unsqueeze,
}

impl Operator for Reshape {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let shape = match *self {
            Reshape::To { allow_zero } => reshaped(site, checks, allow_zero)?,
            Reshape::Flatten { axis } => flattened(site.shape(0), axis)?,
            Reshape::Squeeze if site.has(1) => squeezed(site, checks)?,
            Reshape::Squeeze => without_ones(site.shape(0), checks),
            Reshape::Unsqueeze => unsqueezed(site, checks)?,
        };
        Ok(vec![Fact::new(site.dtype(0), shape).with_elements(site.fact(0).elements())])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.output_grad(0).reshape(w.input(0).shape()));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let shape = site.output_shape(0);
        Ok(vec![inputs[0].with_rows_reshaped(shape).unwrap_or_else(|| lowering.reshape(&inputs[0], shape))])
    }

    fn streams(&self, site: &Site) -> Streams {
        let rows = site.shape(0).first();
        let keeps_rows = rows.is_some() && rows == site.output_shape(0).first();
        if keeps_rows { Streams::View } else { Streams::Never }
    }
}

fn reshaped(site: &Site, checks: &mut Checks, allow_zero: bool) -> Result<Vec<Dim>> {
    let from = site.shape(0);
    let asked = checks.vector(site, 1)?;
    limits::check_rank(asked.len())?;
    let refuse = |why: &str| fault!(Shape, "shape {} cannot become {}: {why}", list(from), list(&asked));
    let mut shape = Vec::new();
    for (axis, dim) in asked.iter().enumerate() {
        // A size that may turn out to be 0 or -1 may also turn out to stand for another.
        let is_literal = dim.surely_at_least(usize::from(!allow_zero)) || from.get(axis) == Some(dim);
        shape.push(match dim.integer() {
            Some(..=-2) => return Err(refuse("a size is below -1")),
            Some(0) if !allow_zero => {
                from.get(axis).ok_or_else(|| refuse("a 0 has no dimension to copy"))?.clone()
            }
            None if !is_literal => Dim::UNKNOWN,
            _ => dim.clone(),
        });
    }
    let total = Dim::product(from);
    let open: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis].is(-1)).collect();
    match open[..] {
        [] => {
            _ = checks
                .unify(&total, &Dim::product(&shape))
                .ok_or_else(|| refuse("the element counts differ"))?
        }
        [axis] => {
            let rest = Dim::product(shape.iter().filter(|dim| !dim.is(-1)));
            let size = total.divide_exactly(&rest).unwrap_or_else(|| total.quotient(&rest));
            let fits = checks.at_most(&Dim::ONE, &rest) && checks.unify(&total, &(&size * &rest)).is_some();
            shape[axis] = fits.then_some(size).ok_or_else(|| refuse("no size fits the -1"))?;
        }
        _ => return Err(refuse("only one size may be -1")),
    }
    Ok(shape)
}

fn flattened(shape: &[Dim], axis: i64) -> Result<Vec<Dim>> {
    let rank = shape.len() as i64;
    ensure!(
        (-rank..=rank).contains(&axis),
        Attribute,
        "axis {axis} is outside [{}, {rank}] for shape {}",
        -rank,
        list(shape)
    );
    let position = if axis < 0 { axis + rank } else { axis };
    let (outer, inner) = shape.split_at(position as usize);
    Ok(vec![Dim::product(outer), Dim::product(inner)])
}

/// A size that may or may not be 1 is taken not to be. Inference runs again once it is known.
fn without_ones(shape: &[Dim], checks: &mut Checks) -> Vec<Dim> {
    if shape.iter().any(|dim| Condition::equal(dim, &Dim::ONE).decide().is_none()) {
        checks.awaits_sizes = true;
        checks.guesses_rank = true;
    }
    shape.iter().filter(|dim| !dim.is(1)).cloned().collect()
}

fn squeezed(site: &Site, checks: &mut Checks) -> Result<Vec<Dim>> {
    let shape = site.shape(0);
    let Some(axes) = checks.integers(site, 1)? else {
        let removed = site.vector(1)?.len();
        ensure!(removed <= shape.len(), Shape, "shape {} has too few axes", list(shape));
        return Ok(vec![Dim::UNKNOWN; shape.len() - removed]);
    };
    let axes = normalize_axes(&axes, shape.len())?;
    for &axis in &axes {
        ensure!(
            checks.unify(&shape[axis], &Dim::ONE).is_some(),
            Shape,
            "axis {axis} of shape {} is not 1",
            list(shape)
        );
    }
    Ok((0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone()).collect())
}

fn unsqueezed(site: &Site, checks: &mut Checks) -> Result<Vec<Dim>> {
    let rank = site.rank(0) + site.vector(1)?.len();
    limits::check_rank(rank)?;
    let Some(axes) = checks.integers(site, 1)? else { return Ok(vec![Dim::UNKNOWN; rank]) };
    let mut axes = normalize_axes(&axes, rank)?;
    axes.sort_unstable();
    let mut shape = site.shape(0).to_vec();
    for axis in axes {
        shape.insert(axis, Dim::ONE);
    }
    Ok(shape)
}
