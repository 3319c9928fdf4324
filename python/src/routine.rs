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
    /// The positions of the inputs whose gradients are to be sparse.
    #[pyo3(get)]
    pub sparse: Vec<usize>,
}

impl Routine {
    pub fn of(routine: Arc<strew::Routine>, order: Order) -> Routine {
        Routine { routine, order, sparse: Vec::new() }
    }

    /// A product of a whole table would give it a dense gradient, so none moves where one is to be sparse.
    fn moved(&self, sizes: &[usize]) -> strew::Result<Arc<strew::Routine>> {
        let moved = if self.sparse.is_empty() { self.routine.with_products_moved(sizes)? } else { None };
        Ok(moved.unwrap_or_else(|| self.routine.clone()))
    }
}

#[pymethods]
impl Routine {
    #[new]
    fn new(py: Python, graph: &Graph, order: &str) -> Result<Routine> {
        let routine = Arc::new(detached(py, || strew::Routine::new(graph.0.clone()))?);
        Ok(Routine::of(routine, choice("order", order, ORDERS)?))
    }

    /// The same routine, whose splits say that the gradients of the inputs at these positions are to be sparse.
    fn with_sparse_gradients(&self, sparse: Vec<usize>) -> Routine {
        Routine { routine: self.routine.clone(), order: self.order, sparse }
    }

    /// For a backward pass. Each flagged output holds only some rows, whose numbers follow as further outputs.
    fn with_sparse_outputs(&self, py: Python, is_sparse: Vec<bool>) -> Result<Routine> {
        Ok(Routine::of(detached(py, || self.routine.with_sparse_outputs(&is_sparse))?, self.order))
    }

    /// The same function, with each matrix product where it has the fewest rows at these sizes.
    fn with_products_moved(&self, py: Python, sizes: Vec<usize>) -> Result<Routine> {
        Ok(Routine {
            routine: detached(py, || self.moved(&sizes))?,
            order: self.order,
            sparse: self.sparse.clone(),
        })
    }

    /// About how many nanoseconds one core takes at these sizes, with the backward pass for the inputs that are `wanted`.
    fn estimate(&self, py: Python, sizes: Vec<usize>, wanted: Vec<bool>) -> Result<f64> {
        let time = detached(py, || {
            let routine = self.moved(&sizes)?;
            if !wanted.contains(&true) {
                return routine.estimate(&sizes);
            }
            let split = routine.split(&wanted, Some(&sizes))?;
            let mut seeded = split.varies().to_vec();
            seeded[routine.graph().outputs().count()..].fill(false);
            let mut backward = split.backward(&seeded, &wanted)?;
            if !self.sparse.is_empty() {
                let is_sparse =
                    Vec::from_iter(backward.positions.iter().map(|position| self.sparse.contains(position)));
                backward.routine = backward.routine.with_sparse_outputs(&is_sparse)?;
            }
            Ok(split.forward().estimate(&sizes)? + backward.routine.estimate(&sizes)?)
        })?;
        Ok(time.as_nanos() as f64)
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
            sparse: self.sparse.clone(),
        })
    }
}

/// A forward pass that also gives what is worth keeping, and the derivatives that go on from there.
#[pyclass(frozen, module = "strew._native")]
pub struct Split {
    split: Arc<strew::Split>,
    order: Order,
    /// As in its routine.
    #[pyo3(get)]
    sparse: Vec<usize>,
}

#[pymethods]
impl Split {
    #[getter]
    fn forward(&self) -> Routine {
        Routine::of(self.split.forward().clone(), self.order)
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
        let saved = self.split.saved();
        let sparse = (0..saved.len()).filter(|&input| self.sparse.contains(&saved[input])).collect();
        Ok((Routine { routine: derivative.routine, order: self.order, sparse }, derivative.positions))
    }

    /// A routine from the saved tensors and the inputs' tangents to some tangents, and the outputs whose those are.
    fn tangent(&self, py: Python, moved: Vec<bool>) -> Result<(Routine, Vec<usize>)> {
        let derivative = detached(py, || self.split.tangent(&moved))?;
        Ok((Routine::of(derivative.routine, self.order), derivative.positions))
    }
}
