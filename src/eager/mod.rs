//! Scatters and gathers on ndarray arrays, in one call. Each call builds a tiny graph and runs it.

mod gather;
mod scatter;

use std::ops::Range;

pub use gather::{EagerGather, gather};
use ndarray::{ArrayD, ArrayRef, Dimension};
pub use scatter::{EagerScatter, scatter};

use crate::error::{Result, ensure, fault};
use crate::ir::{Graph, Op, Type};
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

fn compute<T: Element>(
    op: Op,
    mut inputs: Vec<Tensor>,
    shape: Option<&[usize]>,
    seed: Option<(Tensor, &[&str])>,
) -> Result<Vec<ArrayD<T>>> {
    let mut graph = Graph::default();
    let mut values = Vec::new();
    for (position, input) in inputs.iter().enumerate() {
        values.push(Some(graph.add_input(&position.to_string(), Type::of(input), None)?));
    }
    if let Some(shape) = shape {
        values.push(Some(
            graph.add_constant("shape", shape.iter().map(|&size| size as i64).collect::<Vec<_>>().into())?,
        ));
    }
    graph.outputs = graph.add_node("y", &op, values, &["y"])?;
    let mut inputs: Vec<Tensor> = inputs.drain(..).collect();
    if let Some((seed, wrt)) = seed {
        ensure!(graph.ty(graph.outputs[0]) == &Type::of(&seed), Shape, "the gradient has another shape");
        graph = graph.grad(wrt)?;
        graph.outputs.remove(0);
        inputs.push(seed);
    }
    let outputs = graph.compile(&Options::default())?.run(graph.inputs().map(|input| input.0).zip(inputs))?;
    outputs.into_iter().map(|(_, tensor)| tensor.into_array()).collect()
}
