//! Matches a run's inputs with the graph's declarations.

use super::Context;
use crate::error::{Error, Result, ensure, fault, list};
use crate::ir::{Graph, Input, Type};
use crate::size::{Dim, Sizes};
use crate::tensor::{DType, Memory, Tensor, coordinates};

/// The tensor of each of the graph's inputs, if it is given or has a default. It adds their `sizes`.
pub(crate) fn bind<'a>(
    graph: &Graph,
    given: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    sizes: &mut Sizes,
    context: &Context,
) -> Result<Vec<Option<Tensor<'a>>>> {
    let mut tensors = vec![None; graph.inputs.len()];
    for (turn, (name, tensor)) in given.into_iter().enumerate() {
        let name = name.as_ref();
        let earlier = tensors[position_of(graph, name, turn)?].replace(tensor);
        ensure!(earlier.is_none(), Input, "input `{name}` is given twice");
    }
    for (input, tensor) in graph.inputs.iter().zip(&mut tensors) {
        if tensor.is_none() {
            *tensor = input.default.clone().filter(|default| !default.shape().is_empty());
        }
        tensor.iter().for_each(|tensor| bind_names(graph.ty(input.value), tensor.shape(), sizes));
    }
    for (input, tensor) in graph.inputs.iter().zip(&mut tensors) {
        let name = graph.name(input.value);
        let declared = graph.ty(input.value);
        *tensor = match tensor.take() {
            Some(tensor) => {
                check_shape(name, declared, tensor.shape(), sizes)?;
                Some(convert(name, tensor, declared.dtype, context)?)
            }
            None => filled_default(input, declared, sizes)?,
        };
    }
    Ok(tensors)
}

pub(crate) fn check_complete(graph: &Graph, inputs: &[Option<Tensor>]) -> Result<()> {
    let missing = graph.inputs().zip(inputs).filter(|(_, tensor)| tensor.is_none());
    Error::gather(missing.map(|((name, ty), _)| fault!(Input, "input `{name}` ({ty}) is missing")).collect())
}

/// Inputs mostly come in the graph's order, so `guess` spares the search.
fn position_of(graph: &Graph, name: &str, guess: usize) -> Result<usize> {
    if graph.inputs.get(guess).is_some_and(|input| graph.name(input.value) == name) {
        return Ok(guess);
    }
    let position = graph.names.get(name).and_then(|&value| graph.input_position(value));
    position.ok_or_else(|| {
        fault!(Input, "the graph has no input `{name}`").suggest(name, graph.inputs().map(|input| input.0))
    })
}

fn bind_names(declared: &Type, shape: &[usize], sizes: &mut Sizes) {
    for (dim, &size) in declared.shape.iter().zip(shape) {
        if let Some(name) = dim.linear_name().filter(|name| !sizes.contains_key(*name)) {
            let solution = if dim.name().is_some() { Some(size.into()) } else { dim.solve(&size.into()) };
            sizes.extend(solution.map(|solution| (name.clone(), solution)));
        }
    }
}

fn check_shape(name: &str, declared: &Type, shape: &[usize], sizes: &Sizes) -> Result<()> {
    let mismatch = |detail: String| {
        fault!(Input, "input `{name}` has shape {}, but is declared {declared}{detail}", list(shape))
    };
    if shape.len() != declared.shape.len() {
        return Err(mismatch(String::new()));
    }
    for (dim, &size) in declared.shape.iter().zip(shape) {
        match dim.evaluate(sizes) {
            Some(expected) if expected == size as i128 => {}
            Some(_) if dim.integer().is_some() => return Err(mismatch(String::new())),
            Some(expected) => return Err(mismatch(format!(", and `{dim}` is {expected}"))),
            None if dim.linear_name().is_some() || dim.is_within(sizes) => {
                return Err(mismatch(format!(", and `{dim}` cannot be {}", Dim::from(size))));
            }
            // The input that binds its names is missing, which is the fault to report.
            None => {}
        }
    }
    Ok(())
}

/// A default that is one number fills whatever shape the other inputs have decided.
fn filled_default(input: &Input, declared: &Type, sizes: &Sizes) -> Result<Option<Tensor<'static>>> {
    let Some(number) = &input.default else { return Ok(None) };
    declared.substitute(sizes).sizes().map(|shape| number.filled_to(&shape)).transpose()
}

/// An input in its declared `dtype`. Only from float to float may a value change.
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
    let changed =
        tensor.scalars().zip(converted.scalars()).position(|(before, after)| !before.same_number(after));
    if let Some(at) = changed {
        ensure!(
            dtype.is_float() && from.is_float(),
            Input,
            "input `{name}` is {from}, but is declared {dtype}, and its {} at {} does not convert exactly",
            tensor.get(at),
            list(coordinates(at, tensor.shape()))
        );
        context.warn(format!("input `{name}` is rounded from {from} to {dtype}"));
    }
    Ok(converted)
}
