//! Programs as plain functions of arrays, for the five functions to call at little cost.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;
use strew::{Options, Tensor};

use crate::array::{Array, Form};
use crate::error::Result;
use crate::graph::Graph;
use crate::program::Program;
use crate::signals::{self, run_interruptibly};
use crate::threads::OpenMp;

/// Where a kernel's arrays come from and go to, and whose threads it runs on.
#[pyclass(frozen, module = "strew._native")]
pub struct Library(Option<Torch>);

struct Torch {
    tensor_class: Py<PyAny>,
    to_dlpack: Py<PyAny>,
    from_dlpack: Py<PyAny>,
    openmp: Option<OpenMp>,
}

#[pymethods]
impl Library {
    #[staticmethod]
    fn numpy() -> Library {
        Library(None)
    }

    /// `parallel` must be the address of `GOMP_parallel` in PyTorch's OpenMP runtime, or `None`.
    #[staticmethod]
    fn torch(
        tensor_class: Py<PyAny>,
        to_dlpack: Py<PyAny>,
        from_dlpack: Py<PyAny>,
        parallel: Option<usize>,
    ) -> Library {
        Library(Some(Torch { tensor_class, to_dlpack, from_dlpack, openmp: parallel.map(OpenMp::at) }))
    }

    fn compile(&self, py: Python, graph: &Graph, threads: usize) -> Result<Program> {
        let options = Options::default().interrupt(signals::should_stop);
        let options = match self.0.as_ref().and_then(|torch| torch.openmp) {
            Some(openmp) => options.pool(openmp.team(threads)),
            None => options.threads(threads),
        };
        let keywords = PyDict::new(py);
        keywords.set_item("threads", threads)?;
        Program::with_options(graph, &options, keywords)
    }
}

impl Library {
    pub fn lend<'py>(&self, name: &str, operand: Bound<'py, PyAny>) -> Result<Operand<'py>> {
        let py = operand.py();
        if let Some(torch) = &self.0
            && operand.is_instance(torch.tensor_class.bind(py))?
        {
            return Ok(Operand::Array(Array::borrow(name, &torch.to_dlpack.bind(py).call1((operand,))?)?));
        }
        if Array::is_numpy(&operand) {
            return Ok(Operand::Array(Array::borrow(name, &operand)?));
        }
        let prepared = operand.getattr(intern!(py, "_prepared"))?;
        Ok(Operand::Index(prepared.cast_into().map_err(PyErr::from)?))
    }

    pub fn give<'py>(&self, py: Python<'py>, tensor: Tensor<'static>) -> Result<Bound<'py, PyAny>> {
        match &self.0 {
            None => Form::NumPy.export(py, tensor),
            Some(torch) => Ok(torch.from_dlpack.bind(py).call1((Form::DLPack.export(py, tensor)?,))?),
        }
    }
}

pub enum Operand<'py> {
    Array(Array),
    Index(Bound<'py, Prepared>),
}

impl Operand<'_> {
    pub fn tensor(&self) -> Result<Tensor<'_>> {
        match self {
            Operand::Array(array) => array.tensor(),
            Operand::Index(prepared) => Ok(prepared.get().0.clone()),
        }
    }
}

/// A copy of some indices, with what scatters have derived from them.
#[pyclass(frozen, module = "strew._native")]
pub struct Prepared(Tensor<'static>);

#[pymethods]
impl Prepared {
    #[new]
    fn new(indices: &Bound<PyAny>) -> Result<Prepared> {
        let array = Array::borrow("indices", indices)?;
        Ok(Prepared(array.tensor()?.prepared()?))
    }
}

/// A program that takes its inputs by position.
#[pyclass(frozen, module = "strew._native")]
pub struct Kernel {
    program: Py<Program>,
    library: Py<Library>,
    /// The input that each argument is, unless the program does not read it.
    names: Vec<Option<String>>,
    /// The inputs without elements, each of which tells the program a size.
    carriers: Vec<(String, Tensor<'static>)>,
}

#[pymethods]
impl Kernel {
    /// Of `names` and `sizes`, it uses those that the program has an input for.
    #[new]
    fn new(
        program: Py<Program>,
        library: Py<Library>,
        names: Vec<String>,
        sizes: &Bound<PyDict>,
    ) -> Result<Kernel> {
        let graph = program.get().program.graph();
        let is_input = |name: &String| graph.inputs().any(|(input, _)| input == name);
        let names = names.into_iter().map(|name| Some(name).filter(is_input)).collect();
        let mut carriers = Vec::new();
        for (name, size) in sizes {
            let name: String = name.extract()?;
            if is_input(&name) {
                carriers.push((name, Tensor::new::<u8>(&[size.extract()?, 0], Vec::new())?));
            }
        }
        Ok(Kernel { program, library, names, carriers })
    }

    /// The program's one output, or a tuple of several.
    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> Result<Bound<'py, PyAny>> {
        let py = arguments.py();
        let library = self.library.get();
        let mut operands: SmallVec<[(&str, Operand); 4]> = SmallVec::new();
        for (name, argument) in self.names.iter().zip(arguments) {
            if let Some(name) = name {
                operands.push((name, library.lend(name, argument)?));
            }
        }
        let mut inputs = Vec::with_capacity(operands.len() + self.carriers.len());
        for (name, operand) in &operands {
            inputs.push((*name, operand.tensor()?));
        }
        inputs.extend(self.carriers.iter().map(|(name, carrier)| (name.as_str(), carrier.clone())));

        let program = &self.program.get().program;
        let outputs = run_interruptibly(py, || program.run(inputs))?;
        let mut results: SmallVec<[Bound<PyAny>; 2]> = SmallVec::new();
        for (_, tensor) in outputs {
            results.push(library.give(py, tensor)?);
        }
        if results.len() == 1 {
            return Ok(results.remove(0));
        }
        Ok(PyTuple::new(py, results)?.into_any())
    }
}
