//! Reshape, Flatten, Squeeze and Unsqueeze: the same elements in another shape.

use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Operator, Site, Streams, normalize_axes};
use crate::limits;
use crate::program::{Lowering, Source};

#[derive(Debug, PartialEq)]
pub(crate) enum Reshape {
    To { allow_zero: bool },
    Flatten { axis: i64 },
    Squeeze,
    Unsqueeze,
}

impl Operator for Reshape {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let shape = match *self {
            Reshape::To { allow_zero } => reshaped(site, allow_zero)?,
            Reshape::Flatten { axis } => flattened(site.shape(0), axis)?,
            Reshape::Squeeze => squeezed(site)?,
            Reshape::Unsqueeze => unsqueezed(site)?,
        };
        Ok(vec![Fact::new(site.dtype(0), shape).with_elements(site.fact(0).elements())])
    }

    fn gradient(&self, _: &Site, f: &Fragment) -> Result<()> {
        f.result(0, f.reshape(OutputGrad(0), f.shape(Input(0))));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let shape = site.output_sizes(0)?;
        Ok(vec![inputs[0].with_rows_reshaped(&shape).unwrap_or_else(|| lowering.reshape(&inputs[0], &shape))])
    }

    fn streams(&self, site: &Site) -> Streams {
        let rows = site.shape(0).first();
        if rows.is_some() && rows == site.outputs[0].ty.shape.first() {
            Streams::View
        } else {
            Streams::Never
        }
    }
}

fn reshaped(site: &Site, allow_zero: bool) -> Result<Vec<Dim>> {
    let from = site.shape(0);
    let asked = site.vector(1)?;
    limits::check_rank(asked.len())?;
    let refuse = |why: &str| fault!(Shape, "shape {} cannot become {}: {why}", list(from), list(&asked));
    let mut shape = Vec::new();
    for (axis, dim) in asked.iter().enumerate() {
        // A size that may turn out to be 0 or -1 may also turn out to stand for another.
        let literal = dim.surely_at_least(usize::from(!allow_zero)) || from.get(axis) == Some(dim);
        shape.push(match dim.integer() {
            Some(..=-2) => return Err(refuse("a size is below -1")),
            Some(0) if !allow_zero => {
                from.get(axis).ok_or_else(|| refuse("a 0 has no dimension to copy"))?.clone()
            }
            None if !literal => Dim::UNKNOWN,
            _ => dim.clone(),
        });
    }
    let total = Dim::product(from);
    let mut open = (0..shape.len()).filter(|&axis| shape[axis].is(-1));
    match (open.next(), open.next()) {
        (Some(_), Some(_)) => return Err(refuse("only one size may be -1")),
        (Some(axis), None) => {
            let rest = Dim::product(shape.iter().filter(|dim| !dim.is(-1)));
            let quotient = total.divide_exactly(&rest);
            if quotient.is_none() && rest.integer().is_some_and(|rest| rest == 0 || total.integer().is_some())
            {
                return Err(refuse("no size fits the -1"));
            }
            if quotient.is_none() || !rest.surely_at_least(1) {
                site.defer();
            }
            shape[axis] = quotient.unwrap_or(Dim::UNKNOWN);
        }
        _ => {
            _ = site
                .unify(&total, &Dim::product(&shape))
                .ok_or_else(|| refuse("the element counts differ"))?
        }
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
    let (outer, inner) = shape.split_at(if axis < 0 { axis + rank } else { axis } as usize);
    Ok(vec![Dim::product(outer), Dim::product(inner)])
}

fn squeezed(site: &Site) -> Result<Vec<Dim>> {
    let shape = site.shape(0);
    if !site.has(1) {
        // A name is taken not to be 1. Inference runs again once it is known.
        if shape.iter().any(|dim| dim.integer().is_none()) {
            site.defer();
            site.guesses_rank.set(true);
        }
        return Ok(shape.iter().filter(|dim| !dim.is(1)).cloned().collect());
    }
    let Some(axes) = site.integers(1)? else {
        let rank = shape.len().checked_sub(site.vector(1)?.len());
        return Ok(vec![
            Dim::UNKNOWN;
            rank.ok_or_else(|| fault!(Shape, "shape {} has too few axes", list(shape)))?
        ]);
    };
    let axes = normalize_axes(&axes, shape.len())?;
    for &axis in &axes {
        ensure!(
            site.unify(&shape[axis], &1.into()).is_some(),
            Shape,
            "axis {axis} of shape {} is not 1",
            list(shape)
        );
    }
    Ok((0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone()).collect())
}

fn unsqueezed(site: &Site) -> Result<Vec<Dim>> {
    let rank = site.rank(0) + site.vector(1)?.len();
    limits::check_rank(rank)?;
    let Some(axes) = site.integers(1)? else { return Ok(vec![Dim::UNKNOWN; rank]) };
    let mut axes = normalize_axes(&axes, rank)?;
    axes.sort_unstable();
    let mut shape = site.shape(0).to_vec();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1.into()));
    Ok(shape)
}
