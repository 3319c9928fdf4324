"""The five functions as strew graphs on tensors, which have every derivative."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from strew import _graphs
from strew._errors import error
from strew._graphs import Layout, Rule
from strew.torch import _indices
from strew.torch._graph_function import GraphFunction


def scatter(
    data: Tensor, indices: Tensor, initial: Tensor | None, axis: int, size: int, rule: Rule, winners: bool = False
) -> tuple[Tensor, ...]:
    indices = _indices.laid_out(indices, data.dim(), axis)
    function = _function(_graphs.scatter, _layout(data, indices, axis), rule, initial is not None, winners)
    return function(data, indices, _slots(size) if initial is None else initial)


def gather(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    indices = _indices.laid_out(indices, data.dim(), axis)
    (output,) = _function(_graphs.gather, _layout(data, indices, axis))(data, indices)
    return output


def segment_reduce(data: Tensor, offsets: Tensor, axis: int, rule: Rule) -> Tensor:
    layout = _layout(data, _indices.laid_out(offsets, data.dim(), axis), axis)
    (output,) = _function(_graphs.segment_reduce, layout, rule)(data, offsets, _slots(max(len(offsets) - 1, 0)))
    return output


def softmax(data: Tensor, indices: Tensor, axis: int, size: int) -> Tensor:
    indices = _indices.laid_out(indices, data.dim(), axis)
    (output,) = _function(_graphs.softmax, _layout(data, indices, axis))(data, indices, _slots(size))
    return output


def propagate(x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None, size: int, rule: Rule) -> Tensor:
    target = _indices.laid_out(target, x.dim(), 0)
    inputs = [x, source, target, _slots(size)]
    weight_broadcast = None
    if weight is not None:
        weight = _indices.laid_out(weight, x.dim(), 0)
        weight_broadcast = tuple(length == 1 for length in weight.shape)
        inputs.append(weight)
    (output,) = _function(_graphs.propagate, _layout(x, target, 0), rule, _dtype(source), weight_broadcast)(*inputs)
    return output


@lru_cache(maxsize=256)
def _function(build: Callable[..., _graphs.Json], *arguments: object) -> GraphFunction:
    return GraphFunction(build(*arguments))


def _layout(data: Tensor, indices: Tensor, axis: int) -> Layout:
    rank = data.dim()
    if not -rank <= axis < rank:
        raise error("attribute", f"`axis` is {axis}, but must be in [{-rank}, {rank})")
    if indices.dim() != rank:
        raise error("shape", f"`indices` has {indices.dim()} dimensions, but `data` has only {rank}")
    axis %= rank
    broadcast = tuple(length == 1 and dimension != axis for dimension, length in enumerate(indices.shape))
    return Layout(_dtype(data), _dtype(indices), axis, broadcast)


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _slots(size: int) -> Tensor:
    return torch.empty(size, 0, dtype=torch.uint8, device="cpu")
