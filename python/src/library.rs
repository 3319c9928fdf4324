//! Where a call's arrays come from and go to, and whose threads it runs on.
#![allow(unsafe_code)]

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use strew::{Options, Order, Tensor, TensorView};

use crate::array::{Array, Container, Reads};
use crate::detached::should_stop;
use crate::error::Result;
use crate::index::Index;
use crate::threads::{OpenMp, get_num_threads};

/// NumPy or PyTorch.
#[pyclass(frozen, module = "strew._native")]
pub struct Library {
    torch: Option<Torch>,
    /// All but the threads, whose number each call asks for.
    options: Options,
}

struct Torch {
    tensor_class: Py<PyAny>,
    to_dlpack: Py<PyAny>,
    from_dlpack: Py<PyAny>,
    get_num_threads: Py<PyAny>,
    openmp: Option<OpenMp>,
}

#[pymethods]
impl Library {
    #[staticmethod]
    fn numpy() -> Library {
        Library { torch: None, options: Options::default().interrupt(should_stop) }
    }

    /// Its tensors must be plain memory on the CPU, with no negative bit.
    #[staticmethod]
    fn torch(py: Python) -> Result<Library> {
        let torch = py.import("torch")?;
        let core = torch.getattr("_C")?;
        let ctypes = py.import("ctypes")?;
        let loaded = ctypes.call_method1("CDLL", (core.getattr("__file__")?,))?;
        let mut openmp = None;
        if let Some(parallel) = loaded.getattr_opt("GOMP_parallel")? {
            let pointer = ctypes.call_method1("cast", (parallel, ctypes.getattr("c_void_p")?))?;
            // SAFETY: It is the address of that function, and PyTorch is never unloaded.
            openmp = Some(unsafe { OpenMp::at(pointer.getattr("value")?.extract()?) });
        }
        let torch = Torch {
            tensor_class: torch.getattr("Tensor")?.unbind(),
            to_dlpack: core.getattr("_to_dlpack")?.unbind(),
            from_dlpack: core.getattr("_from_dlpack")?.unbind(),
            get_num_threads: torch.getattr("get_num_threads")?.unbind(),
            openmp,
        };
        Ok(Library { torch: Some(torch), ..Library::numpy() })
    }
}

impl Library {
    pub fn options(&self, py: Python, order: Order) -> Result<Options> {
        let options = self.options.clone().order(order);
        let Some(torch) = &self.torch else { return Ok(options.threads(get_num_threads())) };
        let threads = torch.get_num_threads.bind(py).call0()?.extract()?;
        Ok(match torch.openmp {
            Some(openmp) if threads > 1 => options.pool(openmp.team(threads)),
            _ => options.threads(threads),
        })
    }

    /// `operand` is an array of the library, or else a `strew.Index`.
    pub fn lend(&self, name: &str, operand: &Bound<PyAny>, reads: Reads) -> Result<Operand> {
        let py = operand.py();
        if let Some(torch) = &self.torch
            && operand.is_instance(torch.tensor_class.bind(py))?
        {
            let capsule = torch.to_dlpack.bind(py).call1((operand,))?;
            return Ok(Operand::Array(Array::from_capsule(name, &capsule)?));
        }
        if Array::is_numpy(operand) {
            return Ok(Operand::Array(Array::borrow(name, operand, reads)?));
        }
        let index = operand.getattr(intern!(py, "_native"))?.cast_into().map_err(PyErr::from)?;
        Ok(Operand::Index(index.unbind()))
    }

    pub fn give<'py>(&self, py: Python<'py>, tensor: Tensor<'static>) -> Result<Bound<'py, PyAny>> {
        match &self.torch {
            None => Container::NumPy.export(py, tensor),
            Some(torch) => Ok(torch.from_dlpack.bind(py).call1((Container::Capsule.export(py, tensor)?,))?),
        }
    }

    pub fn give_all<'py>(
        &self,
        py: Python<'py>,
        tensors: Vec<Tensor<'static>>,
    ) -> Result<Bound<'py, PyTuple>> {
        let given = tensors.into_iter().map(|tensor| self.give(py, tensor));
        Ok(PyTuple::new(py, given.collect::<Result<smallvec::SmallVec<[_; 4]>>>()?)?)
    }
}

pub enum Operand {
    Array(Array),
    Index(Py<Index>),
}

impl Operand {
    pub fn view(&self) -> strew::Result<TensorView<'_>> {
        match self {
            Operand::Array(array) => array.view(),
            Operand::Index(index) => Ok(index.get().view()),
        }
    }
}
