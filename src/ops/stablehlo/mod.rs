//! StableHLO's scatter and gather. Both move *windows*: boxes of the operand whose corners the indices give.
//!
//! [`constraints`] checks their dimension numbers, and [`layout`] turns those into index tuples for the one scatter
//! and the one gather.

mod constraints;
mod layout;

use self::constraints::{Constraints, GATHER, SCATTER};
use self::layout::{Edge, Layout};
use super::indexed::{Gather, Initial, Scatter, Ties};
use crate::error::Result;
use crate::ir::{Checks, Fact, Fragment, Operator, Site};
use crate::opset::{Attributes, Wires};
use crate::program::Reduction;
use crate::size::Dim;

/// The attributes that both ops have, each under names of its own. They are as given, and may be invalid.
#[derive(Debug, PartialEq)]
struct DimensionNumbers {
    /// The axes of the updates, or of a gather's result, that run along a window.
    window: Vec<i64>,
    /// The axes of the operand on which a window has one element, and no axis of its own.
    collapsed: Vec<i64>,
    operand_batching: Vec<i64>,
    index_batching: Vec<i64>,
    /// For each member of an index vector, the axis of the operand that it is a start on.
    start_map: Vec<i64>,
    index_vector: i64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct StableHloScatter {
    numbers: DimensionNumbers,
    reduction: Reduction,
    ties: Ties,
    edge: Edge,
}

#[derive(Debug, PartialEq)]
pub(crate) struct StableHloGather {
    numbers: DimensionNumbers,
    slice_sizes: Vec<Dim>,
}

impl DimensionNumbers {
    fn new(attributes: &Attributes, terms: &constraints::Terms) -> Result<DimensionNumbers> {
        let axes = |name: &str| attributes.optional(name).unwrap_or_default();
        Ok(DimensionNumbers {
            window: axes(terms.window),
            collapsed: axes(terms.collapsed),
            operand_batching: axes(terms.operand_batching),
            index_batching: axes(terms.index_batching),
            start_map: axes(terms.start_map),
            index_vector: attributes.required("index_vector_dim")?,
        })
    }

    /// The axes of the operand that have an axis in the window.
    fn windowed(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank).filter(|&axis| !has(&self.collapsed, axis) && !has(&self.operand_batching, axis))
    }

    /// The axes of the indices that count windows.
    fn counting(&self, index_rank: usize) -> impl Iterator<Item = usize> {
        (0..index_rank).filter(|&axis| axis as i64 != self.index_vector)
    }
}

fn has(axes: &[i64], axis: usize) -> bool {
    axes.contains(&(axis as i64))
}

impl StableHloScatter {
    pub fn new(attributes: &Attributes) -> Result<StableHloScatter> {
        Ok(StableHloScatter {
            numbers: DimensionNumbers::new(attributes, &SCATTER)?,
            reduction: attributes.parsed("reduction")?,
            ties: attributes.parsed("ties")?,
            edge: if attributes.is("drop", "window") { Edge::DropWindow } else { Edge::DropElement },
        })
    }
}

impl Operator for StableHloScatter {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        Constraints::new(&self.numbers, &SCATTER, site, checks).of_scatter()?;
        self.reduction.check_dtype(site.dtype(0))?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn derives_gradient(&self) -> bool {
        true
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let updates = w.input(2);
        let layout = Layout::new(&self.numbers, site, site.shape(2), self.edge);
        let tuples = layout.tuples(w, |axis| updates.size(axis));
        let scatter =
            Scatter { ties: self.ties, ..Scatter::new(layout.access(), self.reduction, Initial::Tensor) };
        let table = scatter.apply(layout.to_rows(updates), tuples, layout.to_table(w.input(0)));
        w.give(0, layout.to_operand(table));
        Ok(())
    }
}

impl StableHloGather {
    pub fn new(attributes: &Attributes) -> Result<StableHloGather> {
        Ok(StableHloGather {
            numbers: DimensionNumbers::new(attributes, &GATHER)?,
            slice_sizes: attributes.optional("slice_sizes").unwrap_or_default(),
        })
    }
}

impl Operator for StableHloGather {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let sizes: Result<Vec<Dim>> = self.slice_sizes.iter().map(|size| site.resolve(size)).collect();
        let sizes = sizes.map_err(|error| error.in_attribute("slice_sizes"))?;
        let shape = Constraints::new(&self.numbers, &GATHER, site, checks).of_gather(&sizes)?;
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn derives_gradient(&self) -> bool {
        true
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let shape = site.output_shape(0);
        let layout = Layout::new(&self.numbers, site, shape, Edge::Clamp);
        let tuples = layout.tuples(w, |axis| w.sizes(&shape[axis..=axis]).squeeze([0]));
        let rows = layout.to_table(w.input(0)).apply(Gather(layout.access()).op(), [tuples]);
        w.give(0, layout.to_windows(rows));
        Ok(())
    }
}
