//! Transpose, Expand and Tile.

use crate::error::{Result, ensure, list};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operator, Site, Streams, normalize_axes};
use crate::limits;
use crate::program::{Lowering, Source, View};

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
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let shape: Vec<Dim> =
            self.order(site.rank(0))?.into_iter().map(|axis| site.shape(0)[axis].clone()).collect();
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        f.result(0, f.transpose(OutputGrad(0), Transpose::inverse(&self.order(site.rank(0))?)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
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
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let fact = Fact::new(site.dtype(0), site.broadcast(site.shape(0), &site.sizes_in(1)?)?);
        let count = fact.ty.element_count().filter(|&count| count <= Fact::SMALL);
        let elements = site.fact(0).elements().zip(count).map(|(elements, count)| match &elements[..] {
            [only] => vec![only.clone(); count],
            _ => elements,
        });
        Ok(vec![fact.with_elements(elements)])
    }

    fn gradient(&self, _: &Site, f: &Fragment) -> Result<()> {
        f.result(0, f.add("SumToShape", [OutputGrad(0), f.shape(Input(0))]));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        Ok(vec![lowering.broadcast(&inputs[0], &site.output_sizes(0)?)])
    }

    fn streams(&self, _: &Site) -> Streams {
        Streams::View
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Tile;

impl Operator for Tile {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let shape = site.shape(0);
        let repeats = site.sizes_in(1)?;
        ensure!(
            repeats.len() == shape.len(),
            Shape,
            "{} repeats are given for shape {}",
            repeats.len(),
            list(shape)
        );
        Ok(vec![Fact::new(site.dtype(0), shape.iter().zip(&repeats).map(|(a, b)| a * b).collect::<Vec<_>>())])
    }

    /// Gives each axis one for its repeats, and sums over those.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let rank = site.rank(0);
        limits::check_rank(2 * rank)?;
        let repeats = f.cast(Input(1), crate::tensor::DType::I64);
        let pair = |axis: usize| {
            [f.slice(repeats, 0, axis as i64, axis as i64 + 1), f.dims(Input(0), axis..axis + 1)]
        };
        let split = f.reshape(OutputGrad(0), f.concat(0, (0..rank).flat_map(pair).chain([f.axes([])])));
        f.result(
            0,
            f.add(
                Op::new("ReduceSum").with("keepdims", false),
                [split, f.axes((0..rank).map(|axis| 2 * axis))],
            ),
        );
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let shape = site.output_sizes(0)?;
        let repeated = lowering.rearrange(&inputs[0], |view| {
            let pair = |axis: usize| {
                [(shape[axis] / view.shape[axis].max(1), 0), (view.shape[axis], view.strides[axis])]
            };
            let (shape, strides) = (0..shape.len()).flat_map(pair).unzip();
            View { shape, strides, offset: view.offset }
        });
        Ok(vec![lowering.reshape(&repeated, &shape)])
    }
}
