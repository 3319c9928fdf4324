//! Routines and their splits, for PyTorch's autograd to call.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use crate::array::Reads;
use crate::detached::detached;
use crate::dtype::in_pythons_words;
use crate::error::Result;
use crate::graph::Graph;
use crate::library::{Library, Operand};

/// A graph as a function of arrays, which it takes by position.
#[pyclass(frozen, module = "strew._native")]
pub struct Routine(pub Arc<strew::Routine>);

#[pymethods]
impl Routine {
    #[new]
    fn new(py: Python, graph: &Graph) -> Result<Routine> {
        Ok(Routine(Arc::new(detached(py, || strew::Routine::new(graph.0.clone()))?)))
    }

    #[getter]
    fn graph(&self) -> Graph {
        Graph(self.0.graph().clone())
    }

    /// The names of its sizes, in the order in which calls give them.
    #[getter]
    fn sizes(&self) -> Vec<&str> {
        self.0.sizes().iter().map(|size| size.name.as_str()).collect()
    }

    /// The outputs. Further axes that all inputs have in front are a batch.
    fn run<'py>(
        &self,
        library: &Library,
        sizes: Vec<usize>,
        inputs: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyTuple>> {
        let py = inputs.py();
        let names = self.0.graph().inputs().map(|(name, _)| name).chain(std::iter::repeat("input"));
        let lent = inputs.iter().zip(names).map(|(input, name)| library.lend(name, &input, Reads::Values));
        let operands: SmallVec<[Operand; 4]> = lent.collect::<Result<_>>()?;
        let options = library.options(py)?;
        let outputs = detached(py, || {
            let views: SmallVec<[_; 4]> = operands.iter().map(Operand::view).collect::<strew::Result<_>>()?;
            self.0.run(&views, &sizes, &options).map_err(in_pythons_words)
        })?;
        library.give_all(py, outputs)
    }

    /// The passes for the gradients of the inputs that are `wanted`. `sizes` help to choose what is saved.
    fn split(&self, py: Python, wanted: Vec<bool>, sizes: Option<Vec<usize>>) -> Result<Split> {
        Ok(Split(detached(py, || self.0.split(&wanted, sizes.as_deref()))?))
    }
}

/// A forward pass that also gives what is worth keeping, and the derivatives that go on from there.
#[pyclass(frozen, module = "strew._native")]
pub struct Split(Arc<strew::Split>);

#[pymethods]
impl Split {
    #[getter]
    fn forward(&self) -> Routine {
        Routine(self.0.forward().clone())
    }

    /// Positions among the forward pass's inputs, followed by its outputs.
    #[getter]
    fn saved(&self) -> Vec<usize> {
        self.0.saved().to_vec()
    }

    /// For each input, whether its gradient is wanted and some output has a derivative by it.
    #[getter]
    fn influences(&self) -> Vec<bool> {
        self.0.influences().to_vec()
    }

    /// The positions of the outputs that have no derivative.
    #[getter]
    fn constant(&self) -> Vec<usize> {
        let varies = self.0.varies();
        (0..varies.len()).filter(|&output| !varies[output]).collect()
    }

    /// A routine from the saved tensors and the seeds to some gradients, and the inputs whose gradients those are.
    fn backward(&self, py: Python, seeded: Vec<bool>, wanted: Vec<bool>) -> Result<(Routine, Vec<usize>)> {
        let derivative = detached(py, || self.0.backward(&seeded, &wanted))?;
        Ok((Routine(derivative.routine), derivative.positions))
    }

    /// A routine from the saved tensors and the inputs' tangents to some tangents, and the outputs whose those are.
    fn tangent(&self, py: Python, moved: Vec<bool>) -> Result<(Routine, Vec<usize>)> {
        let derivative = detached(py, || self.0.tangent(&moved))?;
        Ok((Routine(derivative.routine), derivative.positions))
    }
}
