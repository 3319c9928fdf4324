//! Exporters spell `x[a:b, c:d] = y` as a ScatterND of every coordinate. This finds the slice again.

use super::rewriter::{Candidate, Replacement, Rewrite, Rewriter};
use crate::ir::ValueId;
use crate::ops::indexed::{Addressing, Initial, Scatter};
use crate::ops::layout::{Concat, Expand, Reshape};
use crate::opset::BuiltIn;
use crate::program::{Record, Reduction};
use crate::size::Dim;
use crate::tensor::{Scalar, Tensor};

/// Rising coordinates at even steps, all within their axis.
struct Progression {
    start: usize,
    end: usize,
    step: usize,
}

pub(super) fn grid_of_coordinates(rewriter: &mut Rewriter, candidate: &Candidate) -> Replacement {
    let Some(axes) = progressions(rewriter, candidate) else { return Ok(None) };
    let starts = rewriter.integers(axes.iter().map(|axis| axis.start))?;
    let ends = rewriter.integers(axes.iter().map(|axis| axis.end))?;
    let leading = rewriter.integers(0..axes.len())?;
    let steps = rewriter.integers(axes.iter().map(|axis| axis.step))?;
    let inputs = [candidate.input(2), candidate.input(0), starts, ends, leading, steps];
    let assigned = rewriter.add(&candidate.node.name, BuiltIn::SliceAssign, inputs)?;
    Ok(Some(Rewrite { values: vec![assigned], absorbed: vec![candidate.input(1)] }))
}

/// One for each member of the tuples, if the candidate overwrites a grid of them.
fn progressions(rewriter: &Rewriter, candidate: &Candidate) -> Option<Vec<Progression>> {
    let scatter = candidate.node.operator_as::<Scatter>()?;
    let only_overwrites = scatter.access.addressing == Addressing::Tuples { batch: 0 }
        && scatter.reduction == Reduction::None
        && scatter.initial == Initial::Tensor
        && scatter.reset.is_none()
        && scatter.record == Record::Nothing;
    let (node, concat) = rewriter.producer::<Concat>(candidate.input(1)).filter(|_| only_overwrites)?;
    let sizes = rewriter.graph.ty(candidate.input(1)).sizes()?;
    let (&members, grid) = sizes.split_last()?;
    let joins_members = concat.axis == -1 || concat.axis == grid.len() as i64;
    if !joins_members || members != grid.len() || members != node.inputs.len() {
        return None;
    }
    let table = &rewriter.graph.ty(candidate.input(2)).shape;
    let along = |(axis, member): (usize, ValueId)| {
        Progression::of(coordinates(rewriter, member, grid, axis)?, table.get(axis)?)
    };
    node.present_inputs().enumerate().map(along).collect()
}

/// The constant that `member` repeats over the grid, if it varies along `axis` alone.
fn coordinates<'r>(
    rewriter: &'r Rewriter,
    member: ValueId,
    grid: &[usize],
    axis: usize,
) -> Option<&'r Tensor<'static>> {
    let graph = &rewriter.graph;
    if graph.ty(member).sizes()?.split_last()? != (&1, grid) {
        return None;
    }
    let mut source = member;
    let mut later_axes = grid.len() - axis;
    if let Some((unsqueeze, _)) = rewriter.producer::<Reshape>(member) {
        source =
            unsqueeze.input(0).filter(|&input| graph.ty(input).sizes().is_some_and(|sizes| sizes == grid))?;
        later_axes -= 1;
    }
    if let Some((expand, _)) = rewriter.producer::<Expand>(source) {
        source = expand.input(0)?;
    }
    let constant = graph.fact(source).constant.as_ref()?;
    let len = constant.shape().iter().rev().nth(later_axes).copied().unwrap_or(1);
    (len == grid[axis] && len == constant.len()).then_some(constant)
}

impl Progression {
    fn of(coordinates: &Tensor, size: &Dim) -> Option<Progression> {
        let position = |coordinate: Scalar| match coordinate {
            Scalar::Int(position) => usize::try_from(position).ok(),
            _ => None,
        };
        let positions: Vec<usize> = coordinates.scalars().map(position).collect::<Option<_>>()?;
        let start = *positions.first()?;
        let end = positions.last()?.checked_add(1)?;
        let step = positions.get(1).map_or(1, |second| second.saturating_sub(start));
        let is_even = step > 0 && positions.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(step));
        (is_even && end <= size.size()?).then_some(Progression { start, end, step })
    }
}
