//! `strew.Graph`

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use strew::{Code, OnnxDialect, OnnxModel, Wrt};

use crate::array::Container;
use crate::detached::detached;
use crate::error::{Error, Result, warn};
use crate::options::{TIES, choice, has_extension};
use crate::program::Program;
use crate::types::{Type, assumption_fields, signature, types_by_name};
use crate::{json, named};

/// A checked graph of ops. It never changes: `grad` gives a new graph, and `compile` a program.
#[pyclass(frozen, module = "strew")]
pub struct Graph(pub strew::Graph);

#[pymethods]
impl Graph {
    /// Reads an `.onnx` model, or a graph in JSON under any other name.
    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> Result<Graph> {
        Ok(Graph(detached(py, || strew::Graph::load(path))?))
    }

    /// Reads a graph from JSON text.
    #[staticmethod]
    fn from_json(py: Python, text: &str) -> Result<Graph> {
        Ok(Graph(detached(py, || strew::Graph::from_json(text))?))
    }

    /// Reads an ONNX model from its bytes. One with external data needs `load`.
    #[staticmethod]
    fn from_onnx(py: Python, model: &[u8]) -> Result<Graph> {
        Ok(Graph(detached(py, || strew::Graph::from_onnx(model))?))
    }

    /// Reads a graph from a dict in the shape of its JSON. A NumPy array may stand for a tensor.
    #[staticmethod]
    fn from_dict(graph: &Bound<PyAny>) -> Result<Graph> {
        Graph::from_json(graph.py(), &json::dumps(graph)?)
    }

    /// Writes `.json`, or `.onnx` in standard ops, whole or not at all.
    ///
    /// With `graphcore`, ScatterReduce stays in ONNX as the op of the domain ai.graphcore.
    #[pyo3(signature = (path, *, graphcore = false))]
    fn save(&self, py: Python, path: PathBuf, graphcore: bool) -> Result<()> {
        if !has_extension(&path, "onnx") {
            return detached(py, || self.0.save(path));
        }
        let model = self.onnx_model(py, graphcore)?;
        detached(py, || model.save(path))
    }

    /// The graph as the bytes of an ONNX model. It warns of what another runtime may compute differently.
    #[pyo3(signature = (*, graphcore = false))]
    fn to_onnx(&self, py: Python, graphcore: bool) -> Result<Vec<u8>> {
        Ok(self.onnx_model(py, graphcore)?.bytes)
    }

    /// The graph as JSON text.
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// The graph as a dict in the shape of its JSON.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        json::loads(py, &self.0.to_json())
    }

    /// The type of each input, by name.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types_by_name(py, self.0.inputs())
    }

    /// The type of each output, by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types_by_name(py, self.0.outputs())
    }

    /// The type of every value, by name.
    #[getter]
    fn types<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types_by_name(py, self.0.types())
    }

    /// The type of one value.
    fn type_of(&self, name: &str) -> Result<Type> {
        Ok(Type(self.0.type_of(name)?.clone()))
    }

    /// A copy of a constant, or `None` if no constant has that name.
    fn constant<'py>(&self, py: Python<'py>, name: &str) -> Result<Option<Bound<'py, PyAny>>> {
        self.0.constant(name).map(|tensor| Container::NumPy.export(py, tensor.clone())).transpose()
    }

    /// What the graph needs of its sizes, though inference cannot prove it. A run that breaks one is an error.
    ///
    /// Each is a dict of its `"text"`, and of the `"node"` or the `"value"` that needs it.
    #[getter]
    fn assumptions(&self) -> Vec<BTreeMap<&'static str, String>> {
        assumption_fields(self.0.assumptions())
    }

    /// The nodes, each after those that it reads, with their setups and grad ops.
    #[getter]
    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let class = py.import("strew._graphs")?.getattr("Node")?;
        self.0.nodes().map(|node| class.call((), Some(json::loads(py, &node.to_json())?.cast()?))).collect()
    }

    /// What is legal in the graph, but probably not meant.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// The graph as an SVG picture, with the mappers of its grad ops as labelled arrows. A notebook shows it.
    fn to_svg(&self) -> String {
        self.0.to_svg()
    }

    fn _repr_svg_(&self) -> String {
        self.0.to_svg()
    }

    fn __str__(&self) -> String {
        self.0.to_string().trim_end().to_owned()
    }

    /// The same graph with numbers in place of some named sizes.
    fn with_sizes(&self, dims: &Bound<PyMapping>) -> Result<Graph> {
        let dims = named::sizes(Some(dims))?;
        Ok(Graph(self.0.with_sizes(&named::borrowed_sizes(&dims))?))
    }

    /// The graph after the passes: an ordinary graph with the same results, except for rounding where a product moves.
    fn optimized(&self, py: Python) -> Result<Graph> {
        Ok(Graph(detached(py, || self.0.optimized())?))
    }

    /// Raises an error if the graph uses anything that PopART lacks.
    fn check_strict(&self) -> Result<()> {
        Ok(self.0.check_strict()?)
    }

    /// The names of the float constants, and of the float inputs that have a stored array as their default.
    #[getter]
    fn parameters(&self) -> Vec<&str> {
        self.0.parameters()
    }

    /// The same graph with other values for some parameters, from a dict of named arrays or from a file.
    fn with_weights(&self, weights: &Bound<PyAny>) -> Result<Graph> {
        let graph = match weights.cast::<PyMapping>() {
            Ok(mapping) => self.0.with_weights(named::tensors(&named::arrays(mapping)?)?)?,
            Err(_) => self.0.with_weights_from(weights.extract::<PathBuf>()?)?,
        };
        Ok(Graph(graph))
    }

    /// The gradient graph of the outputs in `of`, by the inputs or constants in `wrt`.
    ///
    /// Both default to every float one. It adds an input `Y.grad` for each `Y` in `of`, and an output `X.grad` for
    /// each `X` in `wrt`. `parameters` adds the graph's parameters to `wrt`, and makes them inputs that default to
    /// their values. `ties` is `"all"`, `"split"` or `"first"`, and overrides the rule of every node. A table in
    /// `sparse` gets the outputs `X.grad.rows` and `X.grad.values` instead: the rows that were gathered, and their gradients.
    #[pyo3(signature = (wrt = None, *, of = None, parameters = false, ties = None, sparse = None))]
    fn grad(
        &self,
        py: Python,
        wrt: Option<Names>,
        of: Option<Names>,
        parameters: bool,
        ties: Option<&str>,
        sparse: Option<Names>,
    ) -> Result<Graph> {
        let mut graph = self.with_ties(ties)?;
        let mut wrt = names(&wrt);
        if parameters {
            wrt.extend(self.parameters_to_train(py)?);
            graph = graph.with_parameters_as_inputs()?;
        }
        Ok(Graph(graph.grad(Wrt::new(&wrt).of(&names(&of)).sparse(&names(&sparse)))?))
    }

    /// The graph of the derivative in a direction: forward mode. The arguments are those of `grad`.
    ///
    /// It adds an input `X.tangent` for each `X` in `wrt`, and an output `Y.tangent` for each `Y` in `of`.
    #[pyo3(signature = (wrt = None, *, of = None, ties = None))]
    fn tangent(&self, wrt: Option<Names>, of: Option<Names>, ties: Option<&str>) -> Result<Graph> {
        Ok(Graph(self.with_ties(ties)?.tangent(&names(&of), &names(&wrt))?))
    }

    /// Makes a program, which runs on inputs of any sizes that the graph allows.
    ///
    /// `target` is `"host"`, `"ipu-mk1"`, `"ipu-mk2"` or a `.json` file. `order` is `"accurate"` (not on an IPU), `"exact"` or `"tiled"`, and
    /// `backend` is `"cpu"` or `"reference"`. `accumulate="dtype"` rounds scatters of f16 and bf16 at every update.
    /// `memory_limit` is in bytes.
    #[pyo3(
        signature = (**options),
        text_signature = "($self, *, target='host', tiles=None, threads=None, order=None, backend='cpu', \
            accumulate='wide', optimize=True, unique_indices=False, memory_limit=None)"
    )]
    fn compile(this: &Bound<Self>, options: Option<Bound<PyDict>>) -> Result<Program> {
        Program::compile(&this.get().0, this.as_any(), options.unwrap_or_else(|| PyDict::new(this.py())))
    }

    fn __repr__(&self) -> String {
        format!("<strew.Graph {}>", signature(&self.0))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (String,))> {
        Ok((py.get_type::<Graph>().getattr("from_json")?, (self.0.to_json(),)))
    }
}

impl Graph {
    fn with_ties(&self, ties: Option<&str>) -> Result<strew::Graph> {
        match ties {
            Some(rule) => Ok(self.0.with_ties(choice("ties", rule, TIES)?)?),
            None => Ok(self.0.clone()),
        }
    }

    fn onnx_model(&self, py: Python, graphcore: bool) -> Result<OnnxModel> {
        let model = detached(py, || self.0.to_onnx(dialect(graphcore)))?;
        for warning in &model.warnings {
            warn(py, warning)?;
        }
        Ok(model)
    }

    fn parameters_to_train(&self, py: Python) -> Result<Vec<&str>> {
        let parameters = self.0.parameters();
        if parameters.is_empty() {
            return Err(Error::new(
                Code::NotDifferentiable,
                "`parameters` is set, but the graph has no float constant",
            ));
        }
        if let Some(notice) = self.0.folded_parameters_notice() {
            warn(py, &notice)?;
        }
        Ok(parameters)
    }
}

fn dialect(graphcore: bool) -> OnnxDialect {
    if graphcore { OnnxDialect::Graphcore } else { OnnxDialect::Standard }
}

#[derive(FromPyObject)]
pub enum Names {
    #[pyo3(annotation = "str")]
    One(String),
    #[pyo3(annotation = "Sequence[str]")]
    Many(Vec<String>),
}

impl Names {
    pub fn all(&self) -> Vec<&str> {
        match self {
            Names::One(name) => vec![name],
            Names::Many(names) => names.iter().map(String::as_str).collect(),
        }
    }
}

fn names(given: &Option<Names>) -> Vec<&str> {
    given.as_ref().map(Names::all).unwrap_or_default()
}
