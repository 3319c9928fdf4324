//! Matches a call with the graph's declarations.

use super::call::{Call, Destination, Place};
use super::{Context, Outputs};
use crate::error::{Error, Result, ensure, fault, list};
use crate::exec::Held;
use crate::ir::{Graph, Type};
use crate::size::{Dim, Sizes};
use crate::tensor::{DType, Memory, Tensor, TensorView, coordinates};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It needs every input.
    Run,
    /// It needs every size.
    Plan,
}

pub(super) type Fingerprint = smallvec::SmallVec<[usize; 24]>;

/// A call's inputs, in the order of its graph's.
pub(crate) struct Bound<'g, 'a> {
    graph: &'g Graph,
    /// `None` for one that is missing, or that a destination holds.
    pub inputs: Vec<Option<Held<'a>>>,
    pub destinations: Vec<Destination<'a>>,
    given_sizes: Vec<(&'a str, usize)>,
    /// Whether the call has any input of its own.
    pub has_data: bool,
}

impl<'g, 'a> Bound<'g, 'a> {
    pub(super) fn new(graph: &'g Graph, call: Call<'a>) -> Result<Bound<'g, 'a>> {
        let Call { inputs: given, sizes, destinations, .. } = call;
        let has_data = !given.is_empty();
        let mut inputs = vec![None; graph.inputs.len()];
        for (turn, (place, value)) in given.into_iter().enumerate() {
            let position = position_of(graph, &place, turn)?;
            let is_new = inputs[position].replace(value).is_none();
            ensure!(is_new, Input, "input `{}` is given twice", graph.name(graph.inputs[position].value));
        }
        for (turn, Destination { output, input, .. }) in destinations.iter().enumerate() {
            let is_new = destinations[..turn].iter().all(|earlier| earlier.output != *output);
            ensure!(is_new, Input, "output {output} has two destinations");
            if let Some(position) = *input {
                position_of(graph, &Place::Position(position), 0)?;
                ensure!(inputs[position].is_none(), Input, "input {position} is given twice");
            }
        }
        let mut bound = Bound { graph, inputs, destinations, given_sizes: sizes, has_data };
        for (position, input) in graph.inputs.iter().enumerate() {
            if input.default.is_some() && bound.shape(position).is_none() {
                let stored = input.default.clone().filter(|default| !default.shape().is_empty());
                bound.inputs[position] = stored.map(Held::new);
            }
        }
        Ok(bound)
    }

    /// Numbers that are equal for two calls only if their shapes and given sizes are.
    pub(super) fn fingerprint(&self) -> Fingerprint {
        let mut numbers = Fingerprint::new();
        for position in 0..self.inputs.len() {
            let shape = self.shape(position);
            numbers.push(shape.map_or(usize::MAX, <[usize]>::len));
            numbers.extend_from_slice(shape.unwrap_or_default());
        }
        for (name, size) in &self.given_sizes {
            numbers.push(*size);
            numbers.push(name.len());
            for letters in name.as_bytes().chunks(size_of::<usize>()) {
                numbers.push(letters.iter().fold(0, |word, &letter| word << 8 | usize::from(letter)));
            }
        }
        numbers
    }

    pub(super) fn check_complete(&self) -> Result<()> {
        let inputs = self.graph.inputs.iter().enumerate();
        let missing =
            inputs.filter(|(position, input)| input.default.is_none() && self.shape(*position).is_none());
        let report =
            |value| fault!(Input, "input `{}` ({}) is missing", self.graph.name(value), self.graph.ty(value));
        Error::gather(missing.map(|(_, input)| report(input.value)).collect())
    }

    /// The number that each named size stands for. It checks the shapes.
    pub(super) fn sizes(&self, purpose: Purpose) -> Result<Sizes> {
        let mut sizes = self.graph.named_sizes(&self.given_sizes)?;
        let given = || {
            let inputs = self.graph.inputs().enumerate();
            inputs
                .filter_map(|(position, (name, ty))| Some(Shaped { name, ty, shape: self.shape(position)? }))
        };
        given().for_each(|input| input.bind_names(&mut sizes));
        for input in given() {
            input.check(&sizes, |dim| self.origin_of(dim, given()))?;
        }
        let is_missing = |name: &&str| !sizes.contains_key(*name);
        let mut missing: Vec<&str> =
            self.graph.sizes.values().filter_map(|size| size.name()).filter(is_missing).collect();
        missing.sort_unstable();
        let Some(first) = missing.first() else { return Ok(sizes) };
        let names = missing.join("`, `");
        Err(match purpose {
            Purpose::Run => fault!(Input, "a run needs the size of `{names}`, which no input tells")
                .with_help(format!("give each, as in `--dim {first}=1000`")),
            Purpose::Plan => fault!(Input, "a plan needs the size of `{names}`")
                .with_help(format!("give each, as in `--dim {first}=1000`, or give the inputs")),
        })
    }

    /// Brings each input to its declared dtype, and fills in the defaults that are one number.
    pub(super) fn convert(&mut self, sizes: &Sizes, context: &Context) -> Result<()> {
        for (position, input) in self.graph.inputs.iter().enumerate() {
            let name = self.graph.name(input.value);
            let declared = self.graph.ty(input.value);
            if let Some(view) = self.destination_of(position) {
                let dtype = view.dtype;
                ensure!(
                    dtype == declared.dtype,
                    Dtype,
                    "input `{name}` is {dtype}, but is declared {declared}"
                );
                continue;
            }
            match (&mut self.inputs[position], &input.default) {
                (Some(value), _) if value.dtype() != declared.dtype => {
                    value.make_dense(&Memory::limited(context.options.allowed_memory()))?;
                    *value = Held::new(convert(name, value.tensor().clone(), declared.dtype, context)?);
                }
                (absent @ None, Some(number)) => {
                    let filled = declared.substitute(sizes).sizes().map(|shape| number.filled_to(&shape));
                    *absent = filled.transpose()?.map(Held::new);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives each input that a destination holds a copy of its own, which the run may overwrite.
    pub fn copy_from_destinations(&mut self, memory: &Memory) -> Result<()> {
        for Destination { input, view, .. } in &self.destinations {
            if let Some(position) = *input {
                self.inputs[position] = Some(Held::new(view.view().to_owned_in(memory)?));
            }
        }
        Ok(())
    }

    /// Moves the outputs that have a destination there, or none if any does not fit.
    pub fn copy_to_destinations(&mut self, outputs: &mut Outputs) -> Result<()> {
        let mut delivered = Vec::new();
        for Destination { output, view, .. } in &self.destinations {
            let tensor = outputs.take_at(*output)?;
            check_destination(view.view(), tensor.dtype(), tensor.shape())?;
            delivered.push(tensor);
        }
        for (destination, tensor) in self.destinations.iter_mut().zip(delivered) {
            destination.view.copy_in(0, tensor.bytes());
        }
        Ok(())
    }

    fn shape(&self, position: usize) -> Option<&[usize]> {
        self.inputs[position]
            .as_ref()
            .map(Held::shape)
            .or_else(|| Some(self.destination_of(position)?.shape()))
    }

    fn destination_of(&self, input: usize) -> Option<&TensorView<'_>> {
        self.destinations
            .iter()
            .find(|destination| destination.input == Some(input))
            .map(|found| found.view.view())
    }

    /// Completes "`n` is 3", if the number comes from an input.
    fn origin_of<'s>(&self, dim: &Dim, mut inputs: impl Iterator<Item = Shaped<'s>>) -> String {
        let is_given = self.given_sizes.iter().any(|(name, _)| dim.name() == Some(name));
        let first =
            inputs.find(|input| input.ty.shape.contains(dim)).filter(|_| !is_given && dim.name().is_some());
        first.map_or(String::new(), |input| format!(" in `{}`", input.name))
    }
}

pub(super) fn check_destination(view: &TensorView, dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(view.dtype == dtype, Dtype, "the destination is {}, but the result is {dtype}", view.dtype);
    ensure!(
        view.shape() == shape,
        Shape,
        "the destination has shape {}, but the result has {}",
        list(view.shape()),
        list(shape)
    );
    Ok(())
}

/// Inputs mostly come in the graph's order, so `guess` spares the search.
fn position_of(graph: &Graph, place: &Place, guess: usize) -> Result<usize> {
    let count = graph.inputs.len();
    let name = match place {
        Place::Position(position) if *position < count => return Ok(*position),
        Place::Position(position) => {
            return Err(fault!(Input, "the call gives {} inputs, but the graph has {count}", position + 1));
        }
        Place::Name(name) => &**name,
    };
    if graph.inputs.get(guess).is_some_and(|input| graph.name(input.value) == name) {
        return Ok(guess);
    }
    let position = graph.names.get(name).and_then(|&value| graph.input_position(value));
    position.ok_or_else(|| {
        fault!(Input, "the graph has no input `{name}`").suggest(name, graph.inputs().map(|input| input.0))
    })
}

/// An input as it is declared, and the shape that the call gives it.
struct Shaped<'s> {
    name: &'s str,
    ty: &'s Type,
    shape: &'s [usize],
}

impl Shaped<'_> {
    fn bind_names(&self, sizes: &mut Sizes) {
        for (dim, &size) in self.ty.shape.iter().zip(self.shape) {
            if let Some(name) = dim.linear_name().filter(|name| !sizes.contains_key(*name)) {
                let solution = if dim.name().is_some() { Some(size.into()) } else { dim.solve(&size.into()) };
                sizes.extend(solution.map(|solution| (name.clone(), solution)));
            }
        }
    }

    fn check(&self, sizes: &Sizes, origin_of: impl Fn(&Dim) -> String) -> Result<()> {
        let Shaped { name, ty, shape } = self;
        let mismatch = |detail: String| {
            fault!(Input, "input `{name}` has shape {}, but is declared {ty}{detail}", list(*shape))
        };
        if shape.len() != ty.shape.len() {
            return Err(mismatch(String::new()));
        }
        for (dim, &size) in ty.shape.iter().zip(*shape) {
            match dim.evaluate(sizes) {
                Some(expected) if expected == size as i128 => {}
                Some(_) if dim.integer().is_some() => return Err(mismatch(String::new())),
                Some(expected) => {
                    return Err(mismatch(format!(", and `{dim}` is {expected}{}", origin_of(dim))));
                }
                None if dim.linear_name().is_some() || dim.is_within(sizes) => {
                    return Err(mismatch(format!(", and `{dim}` cannot be {}", Dim::from(size))));
                }
                // The input that binds its names is missing, which is the fault to report.
                None => {}
            }
        }
        Ok(())
    }
}

/// An input in its declared `dtype`. A float may be rounded to another float, and no other value may change.
pub(super) fn convert<'a>(
    name: &str,
    tensor: Tensor<'a>,
    dtype: DType,
    context: &Context,
) -> Result<Tensor<'a>> {
    let from = tensor.dtype();
    if from == dtype {
        return Ok(tensor);
    }
    Memory::limited(context.options.allowed_memory()).charge(tensor.len() as u128 * dtype.size() as u128)?;
    let converted = Tensor::from_scalars(dtype, tensor.shape(), tensor.scalars())?;
    let may_round = dtype.is_float() && from.is_float();
    let mut is_rounded = false;
    for (at, (before, after)) in tensor.scalars().zip(converted.scalars()).enumerate() {
        if before.same_number(after) {
            continue;
        }
        let problem = if may_round { "is too large for that" } else { "does not convert exactly" };
        ensure!(
            may_round && after.to_f64().is_finite(),
            Input,
            "input `{name}` is {from}, but is declared {dtype}, and its {before} at {} {problem}",
            list(coordinates(at, tensor.shape()))
        );
        is_rounded = true;
    }
    if is_rounded {
        context.warn(format!("input `{name}` is rounded from {from} to {dtype}"));
    }
    Ok(converted)
}
