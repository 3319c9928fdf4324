//! Routines and their splits, for PyTorch's autograd to call.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use strew::Order;

use crate::array::Reads;
use crate::detached::detached;
use crate::dtype::in_pythons_words;
use crate::error::Result;
use crate::graph::Graph;
use crate::library::{Library, Operand};
use crate::options::{ORDERS, choice};

/// A graph as a function of arrays, which it takes by position.
#[pyclass(frozen, module = "strew._native")]
pub struct Routine {
    pub routine: Arc<strew::Routine>,
    /// That of its sums, and of its derivatives' sums.
    pub order: Order,
}

#[pymethods]
impl Routine {
    #[new]
    fn new(py: Python, graph: &Graph, order: &str) -> Result<Routine> {
        let routine = Arc::new(detached(py, || strew::Routine::new(graph.0.clone()))?);
        Ok(Routine { routine, order: choice("order", order, ORDERS)? })
    }

    #[getter]
    fn order(&self) -> Option<&str> {
        ORDERS.iter().find(|(_, order)| *order == self.order).map(|(name, _)| *name)
    }

    #[getter]
    fn graph(&self) -> Graph {
        Graph(self.routine.graph().clone())
    }

    /// The names of its sizes, in the order in which calls give them.
    #[getter]
    fn sizes(&self) -> Vec<&str> {
        self.routine.sizes().iter().map(|size| size.name.as_str()).collect()
    }

    /// The outputs. Further axes that all inputs have in front are a batch.
    fn run<'py>(
        &self,
        library: &Library,
        sizes: Vec<usize>,
        inputs: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyTuple>> {
        let py = inputs.py();
        let names = self.routine.graph().inputs().map(|(name, _)| name).chain(std::iter::repeat("input"));
        let lent = inputs.iter().zip(names).map(|(input, name)| library.lend(name, &input, Reads::Values));
        let operands: SmallVec<[Operand; 4]> = lent.collect::<Result<_>>()?;
        let options = library.options(py, self.order)?;
        let outputs = detached(py, || {
            let views: SmallVec<[_; 4]> = operands.iter().map(Operand::view).collect::<strew::Result<_>>()?;
            self.routine.run(&views, &sizes, &options).map_err(in_pythons_words)
        })?;
        library.give_all(py, outputs)
    }

    /// The passes for the gradients of the inputs that are `wanted`. `sizes` help to choose what is saved.
    fn split(&self, py: Python, wanted: Vec<bool>, sizes: Option<Vec<usize>>) -> Result<Split> {
        Ok(Split {
            split: detached(py, || self.routine.split(&wanted, sizes.as_deref()))?,
            order: self.order,
        })
    }
}

/// A forward pass that also gives what is worth keeping, and the derivatives that go on from there.
#[pyclass(frozen, module = "strew._native")]
pub struct Split {
    split: Arc<strew::Split>,
    order: Order,
}

#[pymethods]
impl Split {
    #[getter]
    fn forward(&self) -> Routine {
        Routine { routine: self.split.forward().clone(), order: self.order }
    }

    /// Positions among the forward pass's inputs, followed by its outputs.
    #[getter]
    fn saved(&self) -> Vec<usize> {
        self.split.saved().to_vec()
    }

    /// For each input, whether its gradient is wanted and some output has a derivative by it.
    #[getter]
    fn influences(&self) -> Vec<bool> {
        self.split.influences().to_vec()
    }

    /// The positions of the outputs that have no derivative.
    #[getter]
    fn constant(&self) -> Vec<usize> {
        let varies = self.split.varies();
        (0..varies.len()).filter(|&output| !varies[output]).collect()
    }

    /// A routine from the saved tensors and the seeds to some gradients, and the inputs whose gradients those are.
    fn backward(&self, py: Python, seeded: Vec<bool>, wanted: Vec<bool>) -> Result<(Routine, Vec<usize>)> {
        let derivative = detached(py, || self.split.backward(&seeded, &wanted))?;
        Ok((Routine { routine: derivative.routine, order: self.order }, derivative.positions))
    }

    /// A routine from the saved tensors and the inputs' tangents to some tangents, and the outputs whose those are.
    fn tangent(&self, py: Python, moved: Vec<bool>) -> Result<(Routine, Vec<usize>)> {
        let derivative = detached(py, || self.split.tangent(&moved))?;
        Ok((Routine { routine: derivative.routine, order: self.order }, derivative.positions))
    }
}
