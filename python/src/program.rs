//! `strew.Program`

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyTuple};

use crate::array::Form;
use crate::error::Result;
use crate::graph::{Graph, signature};
use crate::lowered::LoweredProgram;
use crate::plan::Plan;
use crate::signals::run_interruptibly;
use crate::{named, options};

/// What runs have derived from one tensor of indices. Its holder sees to it that they do not change.
#[pyclass(frozen, module = "strew._native")]
#[derive(Default)]
pub struct Memo(strew::SharedMemo);

#[pymethods]
impl Memo {
    #[new]
    fn new() -> Memo {
        Memo::default()
    }
}

/// A graph that is ready to run, from any number of threads at once. `Graph.compile` makes one.
#[pyclass(frozen, module = "strew")]
pub struct Program {
    pub program: strew::Program,
    /// What it was compiled with, to compile it again when it is unpickled.
    keywords: Py<PyDict>,
}

#[pymethods]
impl Program {
    #[new]
    pub fn new(graph: &Graph, keywords: Bound<PyDict>) -> Result<Program> {
        Program::with_options(graph, &options::from_keywords(&keywords)?, keywords)
    }

    /// Runs on a dict of named arrays, and gives the outputs as a dict of NumPy arrays.
    ///
    /// An input of another dtype is converted if every value survives, or if both are floats.
    fn run<'py>(&self, inputs: &Bound<'py, PyMapping>) -> Result<Bound<'py, PyDict>> {
        self.run_as(Form::NumPy, inputs, HashMap::new())
    }

    /// As `run`, but gives DLPack capsules. The inputs named in `memos` keep there what is derived from them.
    fn _run_dlpack<'py>(
        &self,
        inputs: &Bound<'py, PyMapping>,
        memos: HashMap<String, Py<Memo>>,
    ) -> Result<Bound<'py, PyDict>> {
        self.run_as(Form::DLPack, inputs, memos)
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
        let dims = named::sizes(dims)?;
        let dims = named::borrowed_sizes(&dims);
        let arrays = inputs.map(named::arrays).transpose()?.unwrap_or_default();
        let tensors = named::tensors(&arrays)?;
        Ok(Plan(run_interruptibly(py, || self.program.plan_with_inputs(&dims, tensors))?))
    }

    /// The steps and tiles of a run at given sizes. The arguments are those of `plan`.
    #[pyo3(signature = (dims = None, inputs = None))]
    fn lower(
        &self,
        py: Python,
        dims: Option<&Bound<PyMapping>>,
        inputs: Option<&Bound<PyMapping>>,
    ) -> Result<LoweredProgram> {
        let dims = named::sizes(dims)?;
        let dims = named::borrowed_sizes(&dims);
        let arrays = inputs.map(named::arrays).transpose()?.unwrap_or_default();
        let tensors = named::tensors(&arrays)?;
        let program = run_interruptibly(py, || self.program.lower_with_inputs(&dims, tensors))?;
        Ok(LoweredProgram { program, keywords: self.keywords.clone_ref(py) })
    }

    /// Runs once, and gives a dict for each step: its `"kind"`, its `"node"` and the `"seconds"` that it took.
    fn profile<'py>(&self, inputs: &Bound<'py, PyMapping>) -> Result<Vec<Bound<'py, PyDict>>> {
        let py = inputs.py();
        let arrays = named::arrays(inputs)?;
        let tensors = named::tensors(&arrays)?;
        let (_, profile) = run_interruptibly(py, || self.program.profile(tensors))?;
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

    /// The graph that it was compiled from.
    #[getter]
    fn graph(&self) -> Graph {
        Graph(self.program.graph().clone())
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
        (py.get_type::<Program>(), (self.graph(), &self.keywords)).into_pyobject(py)
    }
}

impl Program {
    pub fn with_options(graph: &Graph, options: &strew::Options, keywords: Bound<PyDict>) -> Result<Program> {
        let program = keywords.py().detach(|| graph.0.compile(options))?;
        Ok(Program { program, keywords: keywords.unbind() })
    }

    fn run_as<'py>(
        &self,
        form: Form,
        inputs: &Bound<'py, PyMapping>,
        memos: HashMap<String, Py<Memo>>,
    ) -> Result<Bound<'py, PyDict>> {
        let py = inputs.py();
        let arrays = named::arrays(inputs)?;
        let tensors = named::tensors(&arrays)?.into_iter().map(|(name, tensor)| match memos.get(name) {
            Some(memo) => (name, memo.get().0.attach(tensor)),
            None => (name, tensor),
        });
        let outputs = run_interruptibly(py, || self.program.run(tensors))?;
        named::export(py, form, outputs)
    }
}
