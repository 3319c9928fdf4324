//! Transpose, Expand and Tile.

use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, Streams, normalize_axes};
use crate::limits;
use crate::opset::{BuiltIn, Wires};
use crate::program::{Lowering, Symbolic, View};
use crate::size::Dim;
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct Transpose {
    pub perm: Option<Vec<i128>>,
}

impl Transpose {
    /// For each axis of the output, the axis of the input that it is.
    pub fn order(&self, rank: usize) -> Result<Vec<usize>> {
        let Some(perm) = &self.perm else { return Ok((0..rank).rev().collect()) };
        ensure!(perm.len() == rank, Attribute, "`perm` is {}, but the input has rank {rank}", list(perm));
        normalize_axes(perm, rank).map_err(|error| error.in_attribute("perm"))
    }

    pub fn inverse(order: &[usize]) -> Vec<usize> {
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        inverse
    }
}

impl Operator for Transpose {
    fn infer(&self, site: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        let shape: Vec<Dim> =
            self.order(site.rank(0))?.into_iter().map(|axis| site.shape(0)[axis].clone()).collect();
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.output_grad(0).transpose(Transpose::inverse(&self.order(site.rank(0))?)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let order = self.order(site.rank(0))?;
        Ok(vec![lowering.rearrange(&inputs[0], |view| view.permute(&order))])
    }

    fn streams(&self, _: &Site) -> Streams {
        Streams::View
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Expand;

impl Operator for Expand {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let asked = checks.sizes_in(site, 1)?;
        let fact = Fact::new(site.dtype(0), checks.broadcast(site.shape(0), &asked)?);
        let count = fact.ty.element_count().filter(|&count| count <= Fact::SMALL);
        let elements = site.fact(0).elements().zip(count).map(|(elements, count)| match &elements[..] {
            [only] => vec![only.clone(); count],
            _ => elements,
        });
        Ok(vec![fact.with_elements(elements)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.output_grad(0).sum_like(w.input(0)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        Ok(vec![lowering.broadcast(&inputs[0], site.output_shape(0))])
    }

    fn streams(&self, _: &Site) -> Streams {
        Streams::View
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Tile;

impl Operator for Tile {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let shape = site.shape(0);
        let repeats = checks.sizes_in(site, 1)?;
        ensure!(
            repeats.len() == shape.len(),
            Shape,
            "{} repeats are given for shape {}",
            repeats.len(),
            list(shape)
        );
        let tiled: Vec<Dim> = shape.iter().zip(&repeats).map(|(size, repeats)| size * repeats).collect();
        Ok(vec![Fact::new(site.dtype(0), tiled)])
    }

    /// Gives each axis one for its repeats, and sums over those.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let rank = site.rank(0);
        limits::check_rank(2 * rank)?;
        let repeats = w.input(1).cast(DType::I64);
        let mut sizes = vec![w.axes([])];
        for axis in 0..rank {
            sizes.push(repeats.slice(0, axis as i64, axis as i64 + 1));
            sizes.push(w.input(0).dims(axis..axis + 1));
        }
        let split = w.output_grad(0).reshape(w.concat(0, sizes));
        w.give(
            0,
            split.apply(BuiltIn::ReduceSum.with("keepdims", false), [w.axes((0..rank).map(|axis| 2 * axis))]),
        );
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let repeats = site.vector(1)?;
        let repeated = lowering.rearrange(&inputs[0], |mut view: View<Dim>| {
            for (axis, repeats) in repeats.iter().enumerate() {
                view = view.with_axis(2 * axis);
                view.shape[2 * axis] = repeats.clone();
            }
            view
        });
        Ok(vec![lowering.reshape(&repeated, site.output_shape(0))])
    }
}
