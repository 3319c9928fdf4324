//! The constants of a model that training changes.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::error::{Error, Faults, Result, ensure, fault, list};
use crate::ir::{Graph, Type, ValueId};
use crate::opset::{Assembler, BuiltIn};
use crate::tensor::Tensor;

impl Graph {
    /// The names of the float constants, and of the float inputs whose default is more than one number:
    /// in ONNX, the float initializers. The running statistics of a batch normalisation are not among them.
    pub fn parameters(&self) -> Vec<&str> {
        let has_stored_default = |default: &Tensor| !default.shape().is_empty();
        let inputs =
            self.inputs.iter().filter(|input| input.default.as_ref().is_some_and(has_stored_default));
        let stored = inputs.map(|input| input.value).chain(self.constants().map(|(value, _)| value));
        let statistics = self.running_statistics();
        let is_trained = |value: &ValueId| self.ty(*value).dtype.is_float() && !statistics.contains(value);
        stored.filter(is_trained).map(|value| self.name(value)).collect()
    }

    /// The values that are a batch normalisation's mean or variance, as they are or after a copy or a cast. An
    /// exporter may let one constant serve as a weight too, and that is then a weight.
    fn running_statistics(&self) -> HashSet<ValueId> {
        const MEAN_AND_VARIANCE: [usize; 2] = [3, 4];
        let mut statistics = HashSet::new();
        let mut others: HashSet<ValueId> = self.outputs.iter().copied().collect();
        for node in self.nodes.iter().rev() {
            let is = |op: BuiltIn| node.op.name() == op.name();
            let is_statistic = |value: &ValueId| statistics.contains(value) && !others.contains(value);
            let passes_on =
                (is(BuiltIn::Identity) || is(BuiltIn::Cast)) && node.outputs.iter().all(is_statistic);
            for (position, input) in node.inputs.iter().enumerate() {
                let serves_as_one =
                    passes_on || (is(BuiltIn::BatchNormalization) && MEAN_AND_VARIANCE.contains(&position));
                if serves_as_one { statistics.extend(*input) } else { others.extend(*input) }
            }
        }
        &statistics - &others
    }

    /// The same graph with each float constant as an input that defaults to it, so that one compiled
    /// program serves a whole training run.
    ///
    /// ```
    /// use strew::{Graph, Options, Tensor};
    ///
    /// let model = Graph::from_json(r#"{
    ///     "inputs": {"x": {"dtype": "f32", "shape": []}}, "constants": {"w": {"dtype": "f32", "data": 2}},
    ///     "nodes": [{"op": "Mul", "inputs": ["w", "x"], "outputs": ["y"]}], "outputs": ["y"]}"#)?;
    /// let gradient = model.with_parameters_as_inputs()?.grad(&model.parameters())?;
    /// let program = gradient.compile(&Options::default())?;
    /// let outputs = program.run([("x", Tensor::scalar(3f32)), ("w", Tensor::scalar(5f32))])?;
    /// assert_eq!(outputs.get("y")?, &Tensor::scalar(15f32));
    /// assert_eq!(outputs.get("w.grad")?, &Tensor::scalar(3f32));
    ///
    /// let trained = model.with_weights([("w", Tensor::scalar(4.7f32))])?;
    /// assert_eq!(trained.constant("w"), Some(&Tensor::scalar(4.7f32)));
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn with_parameters_as_inputs(&self) -> Result<Graph> {
        let floats = self.constants().filter(|(_, tensor)| tensor.dtype().is_float());
        let opened = floats.map(|(value, _)| value).collect();
        self.rebuilt(&Changes { opened, replaced: HashMap::new() })
    }

    /// The same graph with these tensors for the constants, or the inputs' defaults, of their names.
    ///
    /// It is an `input` error if the graph stores nothing under a name, or a tensor of another type.
    pub fn with_weights<'a>(
        &self,
        weights: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    ) -> Result<Graph> {
        let stored = Stored::in_graph(self);
        let mut replaced = HashMap::new();
        let mut faults = Faults::default();
        for (name, weight) in weights {
            if let Some(value) = faults.keep(stored.place_of(name.as_ref(), &weight)) {
                replaced.insert(value, weight.into_owned()?);
            }
        }
        faults.finish()?;
        self.rebuilt(&Changes { opened: HashSet::new(), replaced })
    }

    /// Says which [parameters](Graph::parameters) an exporter seems to have computed from the model's own
    /// and named itself, and how to export so that it does not. `None` if there are none.
    pub fn folded_parameters_notice(&self) -> Option<String> {
        const MOST_SHOWN: usize = 5;
        let is_array = |name: &str| self.type_of(name).is_ok_and(|ty| !ty.shape.is_empty());
        let mut folded = self.parameters();
        folded.retain(|name| is_made_up(name) && is_array(name));
        if folded.is_empty() {
            return None;
        }
        let mut names = list(folded.iter().take(MOST_SHOWN));
        if folded.len() > MOST_SHOWN {
            names += &format!(" and {} more", folded.len() - MOST_SHOWN);
        }
        Some(format!(
            "the exporter seems to have folded weights into the nameless constants {names}, which may be transposed; \
             to keep the model's own, give `torch.onnx.export` `do_constant_folding=False`, or with dynamo `optimize=False`"
        ))
    }

    /// Checks the graph anew, since inference may have relied on a constant's elements.
    fn rebuilt(&self, changes: &Changes) -> Result<Graph> {
        let mut assembler = Assembler::default();
        assembler.graph.about = self.about.clone();
        assembler.graph.sizes = self.sizes.clone();
        for input in &self.inputs {
            let default = changes.replaced.get(&input.value).or(input.default.as_ref());
            assembler.graph.add_input(
                self.name(input.value),
                self.ty(input.value).clone(),
                default.cloned(),
            )?;
        }
        for (value, own) in self.constants() {
            let tensor = changes.replaced.get(&value).unwrap_or(own).clone();
            if changes.opened.contains(&value) {
                assembler.graph.add_input(self.name(value), Type::of(&tensor), Some(tensor))?;
            } else {
                assembler.graph.add_constant(self.name(value), tensor)?;
            }
        }
        assembler.add_nodes(self.nodes().map(|node| node.named()));
        for (name, _) in self.outputs() {
            assembler.add_output(name, |error| error);
        }
        for assertion in &self.assertions {
            assembler.assert_type(self.name(assertion.value), assertion.ty.clone(), |error| error);
        }
        assembler.finish()
    }
}

/// The constants and the inputs' defaults.
struct Stored<'a> {
    graph: &'a Graph,
    by_name: IndexMap<&'a str, &'a Tensor<'static>>,
    folding_notice: Option<String>,
}

impl<'a> Stored<'a> {
    fn in_graph(graph: &'a Graph) -> Stored<'a> {
        let defaults = graph.inputs.iter().filter_map(|input| Some((input.value, input.default.as_ref()?)));
        let by_name = graph.constants().chain(defaults).map(|(value, tensor)| (graph.name(value), tensor));
        Stored { graph, by_name: by_name.collect(), folding_notice: graph.folded_parameters_notice() }
    }

    /// The value that `weight` replaces.
    fn place_of(&self, name: &str, weight: &Tensor) -> Result<ValueId> {
        let own = self.by_name.get(name).ok_or_else(|| self.lacks(name))?;
        let value = self.graph.find(name)?;
        let given = Type::of(weight);
        let expected = Type::of(own);
        // A default of one number stands for a tensor of the declared type.
        let fits = given == expected || given == *self.graph.ty(value);
        ensure!(fits, Input, "the weight `{name}` is {given}, but the graph's is {expected}");
        Ok(value)
    }

    fn lacks(&self, name: &str) -> Error {
        let error = fault!(Input, "the graph has no constant `{name}`");
        match &self.folding_notice {
            Some(notice) => error.with_help(notice),
            None => error.suggest(name, self.by_name.keys().copied()),
        }
    }
}

struct Changes {
    /// Constants that become inputs.
    opened: HashSet<ValueId>,
    replaced: HashMap<ValueId, Tensor<'static>>,
}

/// Whether PyTorch's exporters give such a name to what they fold: `onnx::MatMul_38`, `val_3`, `t_1`.
fn is_made_up(name: &str) -> bool {
    const STEMS: [&str; 6] = ["val", "t", "transpose", "permute", "view", "select"];
    let is_numbered = |(stem, number): (&str, &str)| STEMS.contains(&stem) && number.parse::<u32>().is_ok();
    name.starts_with("onnx::") || name.rsplit_once('_').is_some_and(is_numbered)
}
