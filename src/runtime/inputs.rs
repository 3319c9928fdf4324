//! Matches a run's inputs with the graph's declarations.

use std::collections::HashMap;

use super::Context;
use crate::error::{Error, Result, ensure, fault, list};
use crate::ir::{Dim, Graph, Sizes, Type};
use crate::tensor::{DType, Tensor, coordinates};

/// The tensor of each of the graph's inputs, if it is given or has a default. It adds their `sizes`.
pub(super) fn bind<'a>(
    graph: &Graph,
    given: impl IntoIterator<Item = (impl AsRef<str>, Tensor<'a>)>,
    sizes: &mut Sizes,
    context: &Context,
) -> Result<Vec<Option<Tensor<'a>>>> {
    let mut by_value = HashMap::new();
    for (name, tensor) in given {
        let name = name.as_ref();
        let value =
            graph.names.get(name).filter(|value| graph.values[value.0].origin == crate::ir::Origin::Input);
        let unknown = || {
            fault!(Input, "the graph has no input `{name}`")
                .suggest(name, graph.inputs().map(|input| input.0))
        };
        ensure!(
            by_value.insert(*value.ok_or_else(unknown)?, tensor).is_none(),
            Input,
            "input `{name}` is given twice"
        );
    }
    let mut tensors = Vec::new();
    for input in &graph.inputs {
        let name = graph.name(input.value);
        let declared = graph.ty(input.value);
        let tensor = by_value
            .remove(&input.value)
            .or_else(|| input.default.clone().filter(|default| !default.shape().is_empty()));
        tensor.iter().try_for_each(|tensor| bind_shape(name, tensor, declared, sizes))?;
        tensors.push(tensor.map(|tensor| convert(name, tensor, declared.dtype, context)).transpose()?);
    }
    // A default that is one number fills whatever shape the other inputs have decided.
    for (input, tensor) in graph.inputs.iter().zip(&mut tensors).filter(|(_, tensor)| tensor.is_none()) {
        let fill = input
            .default
            .as_ref()
            .and_then(|number| Some((number, graph.ty(input.value).bound(sizes).sizes()?)));
        *tensor = fill.map(|(number, shape)| number.filled_to(&shape)).transpose()?;
    }
    Ok(tensors)
}

pub(super) fn check_complete(graph: &Graph, inputs: &[Option<Tensor>]) -> Result<()> {
    let missing = graph.inputs().zip(inputs).filter(|(_, tensor)| tensor.is_none());
    Error::gather(missing.map(|((name, ty), _)| fault!(Input, "input `{name}` ({ty}) is missing")).collect())
}

fn bind_shape(name: &str, tensor: &Tensor, declared: &Type, sizes: &mut Sizes) -> Result<()> {
    let mismatch = |detail: String| {
        fault!(Input, "input `{name}` has shape {}, but is declared {declared}{detail}", list(tensor.shape()))
    };
    if tensor.shape().len() != declared.shape.len() {
        return Err(mismatch(String::new()));
    }
    for (dim, size) in declared.shape.iter().zip(tensor.shape().iter().map(|&size| Dim::from(size))) {
        match dim.name().map(|name| &*sizes.entry(name.to_owned()).or_insert_with(|| size.clone())) {
            Some(bound) if *bound != size => return Err(mismatch(format!(", and `{dim}` is {bound}"))),
            None if *dim != size => return Err(mismatch(String::new())),
            _ => {}
        }
    }
    Ok(())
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
    let converted = Tensor::from_scalars(dtype, tensor.shape(), tensor.scalars())?;
    if let Some(at) =
        tensor.scalars().zip(converted.scalars()).position(|(before, after)| !before.same_number(after))
    {
        let value = tensor.get(at);
        let place = list(coordinates(at, tensor.shape()));
        let rounds = dtype.is_float() && from.is_float();
        ensure!(
            rounds,
            Input,
            "input `{name}` is {from}, but is declared {dtype}, and its {value} at {place} does not convert exactly"
        );
        context.warn(format!("input `{name}` is rounded from {from} to {dtype}"));
    }
    Ok(converted)
}
