//! The functions, on NumPy's arrays and PyTorch's tensors alike.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use smallvec::SmallVec;
use strew::{Code, DType, Order, Out, Outline, Reduction, Tensor, TensorView};

use crate::array::{Array, Reads};
use crate::detached::detached;
use crate::dtype::{from_python_name, in_pythons_words};
use crate::error::{Error, Result};
use crate::library::{Library, Operand};
use crate::options::{ORDERS, TIES, choice};
use crate::routine::Routine;

/// Where a scatter has its initial values among the operands.
const INITIAL: usize = 2;

/// One of the functions with its settings.
#[pyclass(frozen, module = "strew._native")]
pub struct Function {
    function: strew::Function,
    /// Of its operands.
    names: &'static [&'static str],
    /// What it does with the first of them.
    reads: Reads,
    order: Order,
}

#[pymethods]
impl Function {
    #[staticmethod]
    fn scatter(
        reduction: &str,
        axis: i64,
        include_initial: Bound<PyAny>,
        out_of_range: &str,
        ties: &str,
        order: &str,
        winners: Bound<PyAny>,
    ) -> Result<Function> {
        let skips = choice("out_of_range", out_of_range, &[("error", false), ("skip", true)])?;
        let function =
            reducing(strew::Function::scatter, reduction, ties)?.axis(axis).skip_out_of_range(skips);
        let function = function.include_initial(include_initial.is_truthy()?).winners(winners.is_truthy()?);
        Function::new(function, &["data", "indices", "initial"], order)
    }

    #[staticmethod]
    fn gather(axis: i64, order: &str) -> Result<Function> {
        let function = Function::new(strew::Function::gather().axis(axis), &["data", "indices"], order)?;
        Ok(Function { reads: Reads::Bytes, ..function })
    }

    #[staticmethod]
    fn segment_reduce(reduction: &str, axis: i64, ties: &str, order: &str) -> Result<Function> {
        Function::new(
            reducing(strew::Function::segment_reduce, reduction, ties)?.axis(axis),
            &["data", "offsets"],
            order,
        )
    }

    #[staticmethod]
    fn softmax(axis: i64, order: &str) -> Result<Function> {
        Function::new(strew::Function::softmax().axis(axis), &["data", "indices"], order)
    }

    #[staticmethod]
    fn propagate(reduction: &str, ties: &str, order: &str, has_offsets: bool) -> Result<Function> {
        let function = reducing(strew::Function::propagate, reduction, ties)?;
        match has_offsets {
            true => Function::new(function.offsets(), &["x", "source", "offsets", "weight"], order),
            false => Function::new(function, &["x", "source", "target", "weight"], order),
        }
    }

    #[staticmethod]
    fn gather_dot(order: &str) -> Result<Function> {
        Function::new(strew::Function::gather_dot(), &["a", "b", "a_indices", "b_indices"], order)
    }

    /// The outputs.
    fn run<'py>(
        &self,
        library: &Library,
        size: Option<usize>,
        operands: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyTuple>> {
        let py = operands.py();
        let operands = self.lend(library, operands.iter())?;
        let options = library.options(py, self.order)?;
        let outputs = detached(py, || {
            let views: SmallVec<[_; 4]> = operands.iter().map(Operand::view).collect::<strew::Result<_>>()?;
            self.function.run(&views, size, &options).map_err(in_pythons_words)
        })?;
        library.give_all(py, outputs)
    }

    /// Writes the first output to `out`, and gives the others. An error leaves `out` unchanged.
    fn run_into<'py>(
        &self,
        library: &Library,
        size: Option<usize>,
        operands: &Bound<'py, PyTuple>,
        out: &Bound<'py, PyAny>,
    ) -> Result<Bound<'py, PyTuple>> {
        let py = out.py();
        let Operand::Array(mut table) = library.lend("out", out, Reads::Bytes)? else {
            return Err(Error::new(Code::Input, "`out` is an Index, but must be an array"));
        };
        let is_table = |initial: Bound<PyAny>| {
            initial.is(out)
                || matches!(library.lend("initial", &initial, Reads::Bytes), Ok(Operand::Array(own)) if own.is(&table))
        };
        let updates = operands.iter().nth(INITIAL).is_some_and(is_table);
        let operands = self.lend(library, operands.iter().take(operands.len() - usize::from(updates)))?;
        let options = library.options(py, self.order)?;
        let outputs = detached(py, || {
            let copies: Vec<_> = operands
                .iter()
                .map(|operand| copy_if_within(operand, &table))
                .collect::<strew::Result<_>>()?;
            let mut views = SmallVec::<[TensorView; 4]>::new();
            for (operand, copy) in operands.iter().zip(&copies) {
                views.push(copy.as_ref().map_or_else(|| operand.view(), |copy| Ok(copy.into()))?);
            }
            let out = if updates { Out::Update(table.view_mut()?) } else { Out::Write(table.view_mut()?) };
            self.function.run_into(&views, size, out, &options).map_err(in_pythons_words)
        })?;
        table.write_back(out)?;
        library.give_all(py, outputs)
    }

    /// The routine for these tensors, and its sizes. It asks them only for their dtypes and shapes, so they may be
    /// a tracer's. `size` is the number of slots, or `None` if an operand tells it.
    fn bind<'py>(
        &self,
        size: &Bound<'py, PyAny>,
        operands: &Bound<'py, PyTuple>,
    ) -> Result<(Routine, Vec<Bound<'py, PyAny>>)> {
        let described = operands.iter().zip(self.names).map(|(operand, name)| Described::of(name, &operand));
        let described: SmallVec<[Described; 4]> = described.collect::<Result<_>>()?;
        let outlines: SmallVec<[Outline; 4]> = described
            .iter()
            .map(|operand| Outline { dtype: operand.dtype, shape: &operand.numbers })
            .collect();
        let routine = detached(size.py(), || self.function.routine(&outlines).map_err(in_pythons_words))?;
        let mut sizes = Vec::new();
        for named in routine.sizes() {
            let source = named.source.filter(|_| named.name != "slots" || size.is_none());
            sizes.push(match source {
                None => size.clone(),
                Some(source) => {
                    let shape = &described[source.input].shape;
                    shape.get_item(shape.len() - source.axis_from_end)?
                }
            });
        }
        Ok((Routine::of(routine, self.order), sizes))
    }
}

/// Where the sections of an accurate sum start and end, and the updates in one of its runs.
#[pyfunction]
pub fn summation(slots: usize, updates: usize) -> (Vec<usize>, usize) {
    (Order::sections(slots, updates), Order::RUN)
}

impl Function {
    fn new(function: strew::Function, names: &'static [&'static str], order: &str) -> Result<Function> {
        Ok(Function { function, names, reads: Reads::Values, order: choice("order", order, ORDERS)? })
    }

    fn lend<'py>(
        &self,
        library: &Library,
        operands: impl Iterator<Item = Bound<'py, PyAny>>,
    ) -> Result<SmallVec<[Operand; 4]>> {
        let reads = std::iter::once(self.reads).chain(std::iter::repeat(Reads::Values));
        operands
            .zip(self.names)
            .zip(reads)
            .map(|((operand, name), reads)| library.lend(name, &operand, reads))
            .collect()
    }
}

fn reducing(make: fn(Reduction) -> strew::Function, reduction: &str, ties: &str) -> Result<strew::Function> {
    Ok(make(reduction.parse()?).ties(choice("ties", ties, TIES)?))
}

/// A copy of an operand that writing to `out` might change.
fn copy_if_within(operand: &Operand, out: &Array) -> strew::Result<Option<Tensor<'static>>> {
    match operand {
        Operand::Array(array) if array.may_overlap(out) => array.tensor()?.into_owned().map(Some),
        _ => Ok(None),
    }
}

/// What a tensor or an `Index` says of itself.
struct Described<'py> {
    dtype: DType,
    shape: Bound<'py, PyTuple>,
    /// The shape, with a stand-in for each size that is a tracer's symbol.
    numbers: SmallVec<[usize; 4]>,
}

impl<'py> Described<'py> {
    fn of(name: &str, operand: &Bound<'py, PyAny>) -> Result<Described<'py>> {
        let py = operand.py();
        let dtype = operand.getattr(intern!(py, "dtype"))?.str()?;
        let dtype = from_python_name(name, dtype.to_cow()?.trim_start_matches("torch."))?;
        let shape: Bound<PyTuple> =
            operand.getattr(intern!(py, "shape"))?.cast_into().map_err(PyErr::from)?;
        let numbers = shape.iter().map(|size| stand_in(&size)).collect::<PyResult<_>>()?;
        Ok(Described { dtype, shape, numbers })
    }
}

/// A symbol is never 1, which would be broadcast. Reading its example's value puts no guard on it.
fn stand_in(size: &Bound<PyAny>) -> PyResult<usize> {
    if size.is_instance_of::<PyInt>() {
        return size.extract();
    }
    Ok(size.getattr("node")?.getattr("hint")?.extract::<Option<usize>>()?.unwrap_or(2))
}
