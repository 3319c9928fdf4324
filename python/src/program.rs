//! `strew.Program`

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyTuple};
use strew::LegalOrder;

use crate::detached::detached;
use crate::error::Result;
use crate::lowered::LoweredProgram;
use crate::named::{self, export, with_call};
use crate::options;
use crate::plan::Plan;
use crate::types::signature;
use crate::verdict::Verdict;

/// A graph that is ready to run, from any number of threads at once. `Graph.compile` makes one.
#[pyclass(frozen, module = "strew")]
pub struct Program {
    program: strew::Program,
    /// The graph that it was compiled from.
    #[pyo3(get)]
    graph: Py<PyAny>,
    /// What it was compiled with, to compile it again when it is unpickled.
    keywords: Py<PyDict>,
}

#[pymethods]
impl Program {
    #[new]
    fn new<'py>(graph: &Bound<'py, PyAny>, keywords: &Bound<'py, PyDict>) -> PyResult<Bound<'py, Program>> {
        Ok(graph.call_method("compile", (), Some(keywords))?.cast_into()?)
    }

    /// Runs on a dict of named arrays, and gives the outputs as a dict of NumPy arrays.
    ///
    /// An input of another dtype is converted if every value survives, or if both are floats and none overflows.
    /// `dims` gives the named sizes that no input has.
    #[pyo3(signature = (inputs, dims = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyMapping>,
        dims: Option<&Bound<PyMapping>>,
    ) -> Result<Bound<'py, PyDict>> {
        let py = inputs.py();
        export(py, with_call(py, Some(inputs), dims, |call| self.program.run(call))?)
    }

    /// Tells whether the `outputs` that another kernel has made of the `inputs` are a legal result.
    ///
    /// `order="any"` allows what some order and grouping of each slot's updates could give, and takes a graph of one
    /// scatter, gather or grad op. `order="exact"` asks for the bits of the left fold.
    #[pyo3(signature = (inputs, outputs, dims = None, *, order = "any"))]
    fn judge(
        &self,
        inputs: &Bound<PyMapping>,
        outputs: &Bound<PyMapping>,
        dims: Option<&Bound<PyMapping>>,
        order: &str,
    ) -> Result<Verdict> {
        let order =
            options::choice("order", order, &[("any", LegalOrder::Any), ("exact", LegalOrder::Exact)])?;
        let arrays = named::arrays(outputs)?;
        let outputs = named::tensors(&arrays)?;
        let outputs = || outputs.iter().map(|(name, tensor)| (*name, tensor));
        Ok(Verdict(with_call(inputs.py(), Some(inputs), dims, |call| {
            self.program.judge(call, outputs(), order)
        })?))
    }

    /// Plans every step. `dims` gives the named sizes that `inputs` do not.
    ///
    /// With inputs, the plan has the updates that each tile really gets.
    #[pyo3(signature = (dims = None, inputs = None))]
    fn plan(
        &self,
        py: Python,
        dims: Option<&Bound<PyMapping>>,
        inputs: Option<&Bound<PyMapping>>,
    ) -> Result<Plan> {
        Ok(Plan(with_call(py, inputs, dims, |call| self.program.plan(call))?))
    }

    /// The steps and tiles of a run at given sizes. The arguments are those of `plan`.
    #[pyo3(signature = (dims = None, inputs = None))]
    fn lower(
        &self,
        py: Python,
        dims: Option<&Bound<PyMapping>>,
        inputs: Option<&Bound<PyMapping>>,
    ) -> Result<LoweredProgram> {
        let program = with_call(py, inputs, dims, |call| self.program.lower(call))?;
        Ok(LoweredProgram { program, keywords: self.keywords.clone_ref(py) })
    }

    /// Runs once, and gives a dict for each step: its `"kind"`, its `"node"` and the `"seconds"` that it took.
    #[pyo3(signature = (inputs, dims = None))]
    fn profile<'py>(
        &self,
        inputs: &Bound<'py, PyMapping>,
        dims: Option<&Bound<PyMapping>>,
    ) -> Result<Vec<Bound<'py, PyDict>>> {
        let py = inputs.py();
        let (_, profile) = with_call(py, Some(inputs), dims, |call| self.program.profile(call))?;
        let mut steps = Vec::new();
        for step in profile.steps {
            let fields = PyDict::new(py);
            fields.set_item("kind", step.kind)?;
            fields.set_item("node", step.node)?;
            fields.set_item("seconds", step.time.as_secs_f64())?;
            steps.push(fields);
        }
        Ok(steps)
    }

    /// What runs and plans have had to warn of so far, such as an input that was rounded.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.program.warnings()
    }

    fn __repr__(&self) -> String {
        format!("<strew.Program {}>", signature(self.program.graph()))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Program>(), (&self.graph, &self.keywords)).into_pyobject(py)
    }
}

impl Program {
    /// `object` is the graph as Python has it.
    pub fn compile(graph: &strew::Graph, object: &Bound<PyAny>, keywords: Bound<PyDict>) -> Result<Program> {
        let options = options::from_keywords(&keywords)?;
        let program = detached(object.py(), || graph.compile(&options))?;
        Ok(Program { program, graph: object.clone().unbind(), keywords: keywords.unbind() })
    }
}
