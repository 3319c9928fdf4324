//! Picks a program's inputs out of a file.

use std::collections::HashSet;
use std::path::Path;

use super::allowance::Allowance;
use super::contents::Contents;
use super::input_file::InputFile;
use super::tensors::{NamedTensors, with_contents};
use crate::error::{Error, Faults, Result, fault, list};
use crate::ir::{Graph, Origin, Type};
use crate::runtime::Program;
use crate::tensor::Tensor;

/// What NumPy calls an array that was saved without a name.
const NUMPY_UNNAMED: &str = "arr_0";
const MOST_LISTED: usize = 20;

impl Program {
    /// Reads this program's inputs from a file, in their declared dtypes, and ignores its other tensors.
    ///
    /// With a `name`, just that input is read. A file's only tensor then serves whatever it is called, as
    /// it does for a graph that needs only one input. A tensor that has a constant's name and other values
    /// earns a [warning](Program::warnings): [`Graph::with_weights`] is what replaces constants.
    pub fn load_inputs(
        &self,
        path: impl AsRef<Path>,
        name: Option<&str>,
    ) -> Result<Vec<(String, Tensor<'static>)>> {
        self.read_inputs(&InputFile::new(path.as_ref()), name, &mut Allowance::new(self.allowed_memory()))
    }

    pub(crate) fn read_inputs(
        &self,
        file: &InputFile,
        name: Option<&str>,
        allowance: &mut Allowance,
    ) -> Result<NamedTensors> {
        let graph = self.graph();
        if let Some(name) = name
            && !graph.has_input(name)
        {
            return Err(fault!(Input, "the graph has no input `{name}`").suggest(name, input_names(graph)));
        }
        let stored = with_contents(file, allowance, |contents, allowance| {
            let picker = Picker { program: self, names: contents.names(), contents, allowance };
            match name {
                Some(name) => picker.one_input(name),
                None => picker.all_inputs(&file.stem()),
            }
        })?;
        let mut inputs = Vec::new();
        for (name, tensor) in stored {
            let converted = self.convert_within(&name, tensor, allowance);
            inputs.push((name, converted.map_err(|error| error.in_file(file.path))?));
        }
        Ok(inputs)
    }

    fn convert_within(
        &self,
        name: &str,
        tensor: Tensor<'static>,
        allowance: &mut Allowance,
    ) -> Result<Tensor<'static>> {
        let stored = tensor.dtype();
        let declared = self.graph().type_of(name)?.dtype;
        if stored == declared {
            return Ok(tensor);
        }
        let room = allowance.take_tensor(declared, tensor.shape());
        room.map_err(|error| {
            error.context(format!("converting input `{name}` from {stored} to {declared}"))
        })?;
        allowance.give_back(tensor.len() * stored.size());
        self.convert_input(name, tensor, declared)
    }
}

impl Graph {
    pub(crate) fn has_input(&self, name: &str) -> bool {
        self.origin_of(name) == Some(Origin::Input)
    }

    fn has_constant(&self, name: &str) -> bool {
        self.origin_of(name) == Some(Origin::Constant)
    }

    fn origin_of(&self, name: &str) -> Option<Origin> {
        self.names.get(name).map(|value| self.values[value.0].origin)
    }

    /// The input without a default, if there is just one.
    fn only_required_input(&self) -> Option<&str> {
        let mut required = self.inputs.iter().filter(|input| input.default.is_none());
        match (required.next(), required.next()) {
            (Some(only), None) => Some(self.name(only.value)),
            _ => None,
        }
    }
}

fn input_names(graph: &Graph) -> impl Iterator<Item = &str> {
    graph.inputs().map(|(name, _)| name)
}

struct Picker<'a> {
    program: &'a Program,
    names: Vec<Option<String>>,
    contents: &'a mut dyn Contents,
    allowance: &'a mut Allowance,
}

impl<'a> Picker<'a> {
    fn one_input(mut self, input: &str) -> Result<NamedTensors> {
        let position = match self.names.len() {
            1 => Some(0),
            _ => self.names.iter().position(|name| name.as_deref() == Some(input)),
        };
        let position = position.ok_or_else(|| self.lacks([input]))?;
        Ok(vec![self.read_input(position, input)?])
    }

    fn all_inputs(mut self, stem: &str) -> Result<NamedTensors> {
        let graph = self.program.graph();
        if let Some(input) = self.input_for_lone_tensor(stem) {
            return self.one_input(input);
        }
        let mut inputs = Vec::new();
        let mut strangers = Vec::new();
        let mut holds_constants = false;
        let mut faults = Faults::default();
        for (position, name) in self.names.clone().into_iter().enumerate() {
            let name = name.unwrap_or_else(|| stem.to_owned());
            if graph.has_input(&name) {
                inputs.extend(faults.keep(self.read_input(position, &name)));
            } else if graph.has_constant(&name) {
                holds_constants = true;
                self.compare_with_constant(position, &name);
            } else {
                strangers.push(name);
            }
        }
        faults.finish()?;
        self.warn_of_misspellings(&strangers, &inputs);
        if inputs.is_empty() && !holds_constants && !graph.inputs.is_empty() {
            return Err(self.lacks(input_names(graph)));
        }
        Ok(inputs)
    }

    fn read_input(&mut self, position: usize, input: &str) -> Result<(String, Tensor<'static>)> {
        let declared = self.program.graph().type_of(input)?;
        let tensor = self.contents.read(position, Some(declared), self.allowance)?;
        Ok((input.to_owned(), tensor))
    }

    /// Warns if the file would have given the constant other values.
    fn compare_with_constant(&mut self, position: usize, name: &str) {
        let Some(constant) = self.program.graph().constant(name) else { return };
        // The tensor is dropped at once, so it has only to fit in what is left.
        let room = &mut Allowance::new(self.allowance.left());
        let stored = self.contents.read(position, Some(&Type::of(constant)), room);
        if !stored.is_ok_and(|stored| has_same_values(&stored, constant)) {
            self.program.warn(format!(
                "the tensor `{name}` is ignored, since it is no input; to replace the constant of that name, use `--weights`"
            ));
        }
    }

    /// An error would only say that the input is missing, and a default would hide even that.
    fn warn_of_misspellings(&self, strangers: &[String], found: &NamedTensors) {
        // These bounds keep it linear.
        const MOST_STRANGERS: usize = 64;
        const MOST_INPUTS: usize = 500;
        if strangers.is_empty() {
            return;
        }
        let found: HashSet<&str> = found.iter().map(|(name, _)| name.as_str()).collect();
        let lacking = input_names(self.program.graph()).filter(|input| !found.contains(input));
        let lacking: Vec<&str> = lacking.take(MOST_INPUTS).collect();
        for name in strangers.iter().take(MOST_STRANGERS) {
            if let Some(input) = lacking.iter().find(|input| is_misspelling(name, input)) {
                self.program.warn(format!(
                    "the tensor `{name}` is no input, and is ignored; did you mean `{input}`?"
                ));
            }
        }
    }

    fn lacks<'n>(&self, inputs: impl IntoIterator<Item = &'n str>) -> Error {
        let wanted = list(inputs.into_iter().take(MOST_LISTED));
        let mut message = format!("the file has none of the inputs {wanted}");
        if self.names.iter().any(Option::is_some) {
            message += &format!(", only {}", list(self.names.iter().flatten().take(MOST_LISTED)));
        }
        fault!(Input, "{message}")
            .with_help("to say which input a file's only tensor is, give it as NAME=FILE")
    }

    /// The graph's only required input, if the file has one tensor that is no other value of the graph.
    fn input_for_lone_tensor(&self, stem: &str) -> Option<&'a str> {
        let graph = self.program.graph();
        let [name] = &self.names[..] else { return None };
        let is_taken = match name {
            Some(name) => graph.has_input(name) || graph.has_constant(name),
            None => graph.has_input(stem),
        };
        if is_taken {
            return None;
        }
        let input = graph.only_required_input()?;
        if let Some(name) = name.as_deref().filter(|name| *name != NUMPY_UNNAMED) {
            self.program.warn(format!("a file's only tensor, `{name}`, is taken for the input `{input}`"));
        }
        Some(input)
    }
}

fn has_same_values(stored: &Tensor, constant: &Tensor) -> bool {
    let dtype = constant.dtype();
    let mut pairs = stored.scalars().zip(constant.scalars());
    stored.shape() == constant.shape()
        && pairs.all(|(stored, own)| stored.fit(dtype).is_some_and(|stored| stored.same_number(own)))
}

fn is_misspelling(name: &str, input: &str) -> bool {
    let most_slips = match name.len() {
        3..8 => 1,
        8..100 => 2,
        _ => return name.eq_ignore_ascii_case(input),
    };
    name.len().abs_diff(input.len()) <= most_slips
        && strsim::osa_distance(&name.to_lowercase(), &input.to_lowercase()) <= most_slips
}
