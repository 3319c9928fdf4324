//! Small scatters and gathers by the eager API, since binding and sizing a program would take longer than they do.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use strew::{Code, DType, Element, Options, Reduction, Tensor};

use crate::error::{Error, Result};
use crate::kernel::Library;

/// A scatter or gather of floats, with an index for each slice along the axis.
#[pyclass(frozen, module = "strew._native")]
pub struct EagerKernel {
    library: Py<Library>,
    /// Which argument holds the indices. The data is the first.
    indices_position: usize,
    axis: usize,
    /// `None` for a gather.
    reduction: Option<Reduction>,
    slots: usize,
    options: Options,
}

#[pymethods]
impl EagerKernel {
    #[new]
    fn new(
        library: Py<Library>,
        indices_position: usize,
        axis: usize,
        reduction: Option<&str>,
        slots: usize,
    ) -> Result<EagerKernel> {
        let reduction = reduction.map(str::parse).transpose()?;
        let options = Options::default().threads(1);
        Ok(EagerKernel { library, indices_position, axis, reduction, slots, options })
    }

    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> Result<Bound<'py, PyAny>> {
        let library = self.library.get();
        let data = library.lend("data", arguments.get_item(0)?)?;
        let indices = library.lend("indices", arguments.get_item(self.indices_position)?)?;
        let data = data.tensor()?;
        let indices = indices.tensor()?;
        let output = match (data.dtype(), indices.dtype()) {
            (DType::F32, DType::I64) => self.run::<f32, i64>(&data, &indices)?,
            (DType::F32, DType::I32) => self.run::<f32, i32>(&data, &indices)?,
            (DType::F64, DType::I64) => self.run::<f64, i64>(&data, &indices)?,
            (DType::F64, DType::I32) => self.run::<f64, i32>(&data, &indices)?,
            (data, indices) => {
                return Err(Error::new(Code::Dtype, format!("no eager kernel takes {data} and {indices}")));
            }
        };
        library.give(arguments.py(), output)
    }
}

impl EagerKernel {
    fn run<T: Element, I: Element>(&self, data: &Tensor, indices: &Tensor) -> strew::Result<Tensor<'static>> {
        let data = data.view::<T>()?;
        let indices = indices.view::<I>()?;
        let output = match self.reduction {
            Some(reduction) => strew::scatter(reduction, &data, &indices)
                .axis(self.axis)
                .size(self.slots)
                .options(&self.options)
                .run(),
            None => strew::gather(&data, &indices).axis(self.axis).options(&self.options).run(),
        };
        output.map(Tensor::from)
    }
}
