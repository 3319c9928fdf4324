//! Scatters and gathers on ndarray arrays, in one call. Each call builds a tiny graph and runs it.

mod gather;
mod scatter;

use std::ops::Range;

pub use gather::{EagerGather, gather};
use ndarray::{ArrayD, ArrayRef, Dimension};
pub use scatter::{EagerScatter, scatter};

use crate::error::{Result, ensure, fault};
use crate::ir::{Fragment, Graph, Op, Operand, Splice, Type, ValueId};
use crate::ops::indexed::{Access, Addressing};
use crate::program::IndexRange;
use crate::runtime::Options;
use crate::tensor::{Element, Tensor};

/// The indices, and how they are read.
#[derive(Clone, Debug)]
struct Indexer<'a> {
    indices: Tensor<'a>,
    addressing: Addressing,
}

impl<'a> Indexer<'a> {
    fn new(indices: &'a ArrayRef<impl Element, impl Dimension>) -> Indexer<'a> {
        Indexer { indices: indices.view().into(), addressing: Addressing::Take { axis: 0 } }
    }

    fn access(&self) -> Result<Access> {
        let dtype = self.indices.dtype();
        let is_scalar = self.indices.shape().is_empty();
        ensure!(dtype.is_integer(), Dtype, "the indices are {dtype}, but must be integers");
        ensure!(
            !is_scalar || matches!(self.addressing, Addressing::Take { .. }),
            Shape,
            "a scalar holds no tuples"
        );
        self.check_axis(crate::limits::RANK)?;
        Ok(Access { addressing: self.addressing, range: IndexRange { wraps: false, skips: false } })
    }

    fn update_axes(&self) -> Result<Range<usize>> {
        Ok(self.access()?.update_axes(self.indices.shape().len()))
    }

    fn check_axis(&self, rank: usize) -> Result<()> {
        match self.addressing {
            Addressing::Take { axis } if axis >= rank => {
                Err(fault!(Attribute, "axis {axis} is outside [0, {rank})"))
            }
            _ => Ok(()),
        }
    }
}

/// The graph of a fragment, with inputs of these types.
fn build(fragment: Fragment, inputs: impl IntoIterator<Item = Type>) -> Result<Graph> {
    let mut graph = Graph::default();
    for (position, ty) in inputs.into_iter().enumerate() {
        graph.add_input(&position.to_string(), ty, None)?;
    }
    let mut results = Whole(&mut graph).splice(&fragment.finish(), &|_| true)?;
    results.sort_by_key(|(position, _)| *position);
    graph.outputs = results.into_iter().map(|(_, value)| value).collect();
    Ok(graph)
}

fn compute<T: Element, const N: usize>(fragment: Fragment, inputs: Vec<Tensor>) -> Result<[ArrayD<T>; N]> {
    let graph = build(fragment, inputs.iter().map(Type::of))?;
    let mut outputs =
        graph.compile(&Options::default())?.run(graph.inputs().map(|input| input.0).zip(inputs))?;
    let arrays =
        graph.outputs().map(|(name, _)| outputs.take(name)?.into_array()).collect::<Result<Vec<_>>>()?;
    arrays.try_into().map_err(|_| fault!(Arity, "the call gives another number of results than {N}"))
}

struct Whole<'a>(&'a mut Graph);

impl Splice for Whole<'_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        operand.as_input().map(|position| self.0.inputs.get(position).map(|input| input.value))
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        let (node, facts) = self.0.set_up(op.name(), op, None, inputs, wanted)?;
        self.0.push_named_after(op.name(), node, facts)
    }
}
