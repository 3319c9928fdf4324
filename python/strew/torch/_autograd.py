"""A routine as a node of PyTorch's autograd, and as the op `strew::run` that tracers see.

`call` is the one way from tensors to a kernel. If a derivative may be asked for, it goes through `Node`, whose
backward pass is a routine too and comes back to `call`. So derivatives of any order and mode need nothing more.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from strew._index import Index
from strew._native import Graph, Library, Routine, Split
from strew.torch import _modes

TORCH = Library.torch()
# The ops last as long as this object does.
OPS = torch.library.Library("strew", "DEF")


@lru_cache(maxsize=256)
def routine_of(text: str, order: str = "accurate") -> Routine:
    """The routine of a graph in JSON. All who have the same graph share what has been compiled from it."""
    return Routine(Graph.from_json(text), order)


def call(routine: Routine, sizes: Sequence[int], inputs: tuple[Any, ...], node: "type[Node] | None" = None) -> tuple[Tensor, ...]:
    """The outputs, which the values that are kept for the backward pass may follow. An input is a tensor or an `Index`.

    `node` is from `node_named`.
    """
    if _modes.is_unobserved(inputs):
        return record(routine, sizes, inputs, node) if _modes.is_recorded(inputs) else routine.run(TORCH, sizes, inputs)
    tensors = tuple(as_tensor(item) for item in inputs)
    if any(map(_modes.is_legacy_batch, tensors)):
        return _modes.through_legacy_batches(lambda batches: call(routine, sizes, batches), tensors)
    wanted = _modes.differentiated(tensors)
    if not (any(wanted) or _modes.is_transformed()):
        return _run(routine, sizes, tensors)
    has_numbers = all(type(size) is int for size in sizes)
    outputs: tuple[Tensor, ...] = Node.apply(routine.split(wanted, sizes if has_numbers else None), sizes, *tensors)
    return outputs


def record(
    routine: Routine, sizes: Sequence[int], inputs: tuple[Any, ...], node: "type[Node] | None" = None
) -> tuple[Tensor, ...]:
    """A call that only ordinary autograd sees."""
    wanted = [getattr(item, "requires_grad", False) for item in inputs]
    outputs: tuple[Tensor, ...] = (node or _PLAIN_NODE).apply(routine.split(wanted, sizes), sizes, *inputs)
    return outputs


def as_tensor(item: Any) -> Any:
    return torch.as_tensor(item._array, device="cpu") if type(item) is Index else item


def _run(routine: Routine, sizes: Sequence[int], inputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """The outputs, unseen by autograd."""
    if _modes.is_plain(inputs):
        return routine.run(TORCH, sizes, inputs)
    with _modes.below_autograd():
        return tuple(torch.ops.strew.run(routine.graph.to_json(), inputs, sizes, routine.order))


class Node(torch.autograd.Function):
    """Its arguments are a split, the sizes, and the inputs of the split's forward pass."""

    @staticmethod
    def forward(split: Split, sizes: Sequence[int], *inputs: Any) -> tuple[Tensor, ...]:
        return _run(split.forward, sizes, inputs)

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        split, sizes, *inputs = arguments
        ctx.save_for_forward(*_remember(ctx, split, sizes, inputs, outputs))
        ctx.output_count = len(outputs)

    @staticmethod
    @torch._disable_dynamo  # A compiled training step would try to compile this too.
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[2:]
        routine, positions = ctx.split.backward([seed is not None for seed in seeds], wanted)
        derive = _derive_sparsely if ctx.table_shapes else _derive
        return None, None, *derive(ctx, routine, seeds, positions, len(wanted))

    @staticmethod
    def jvp(ctx: Any, _split: None, _sizes: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        routine, positions = ctx.split.tangent([tangent is not None for tangent in tangents])
        return tuple(_derive(ctx, routine, tangents, positions, ctx.output_count))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], split: Split, sizes: Sequence[int], *inputs: Tensor) -> tuple[Any, int]:
        batches = []
        for tensor, axis in zip(inputs, axes[2:], strict=True):
            batches.append(tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0))
        return call(split.forward, sizes, tuple(batches))[: len(split.forward.graph.outputs)], 0


class _UnobservedNode(Node):
    """The same in the form that `torch.func` cannot use. PyTorch takes longer over the other than a small scatter does."""

    setup_context = torch.autograd.Function.setup_context

    @staticmethod
    def forward(ctx: Any, split: Split, sizes: Sequence[int], *inputs: Any) -> tuple[Tensor, ...]:  # type: ignore[override]
        outputs = split.forward.run(TORCH, sizes, inputs)
        _remember(ctx, split, sizes, inputs, outputs)
        return outputs


@lru_cache(maxsize=1024)
def node_named(name: str) -> type[Node]:
    """The profiler and anomaly detection call a node by the name of its class."""
    return type(name, (_UnobservedNode,), {})


_PLAIN_NODE = node_named("Strew")


def _remember(ctx: Any, split: Split, sizes: Sequence[int], inputs: Sequence[Any], outputs: Sequence[Tensor]) -> list[Any]:
    """Gives the tensors that it has saved, with `None` for each `Index`, which autograd cannot save."""
    values = (*inputs, *outputs)
    tensors, indices = [], []
    for position in split.saved:
        is_index = type(values[position]) is Index
        tensors.append(None if is_index else values[position])
        indices.append(values[position] if is_index else None)
    ctx.split, ctx.sizes, ctx.indices = split, sizes, indices
    ctx.table_shapes = {position: inputs[position].shape for position in split.sparse}
    ctx.save_for_backward(*tensors)
    if constant := split.constant:
        ctx.mark_non_differentiable(*[outputs[position] for position in constant])
    ctx.set_materialize_grads(False)
    return tensors


def _derive(ctx: Any, routine: Routine, arguments: Sequence[Tensor | None], positions: list[int], count: int) -> list[Any]:
    """Runs a derivative on the arguments that are there, and puts its results at their positions among `count`."""
    results = call(routine, ctx.sizes, _inputs_of_derivative(ctx, arguments)) if positions else ()
    return _placed(results, positions, count)


def _derive_sparsely(ctx: Any, routine: Routine, seeds: Sequence[Tensor | None], positions: list[int], count: int) -> list[Any]:
    """As `_derive`, for a backward pass in which some tables get sparse gradients."""
    inputs = _inputs_of_derivative(ctx, seeds)
    tables = [position for position in positions if position in ctx.table_shapes]
    if not tables or not _modes.is_unobserved(inputs):
        # Tracers and `torch.func` have no sparse tensors.
        return _placed(call(routine, ctx.sizes, inputs) if positions else (), positions, count)
    if _modes.is_recorded(inputs):
        # Only the dense gradient can be differentiated again.
        dense = _placed(call(routine, ctx.sizes, inputs), positions, count)
        return [gradient.to_sparse(1) if position in tables else gradient for position, gradient in enumerate(dense)]
    outputs = routine.with_sparse_outputs([position in tables for position in positions]).run(TORCH, ctx.sizes, inputs)
    gradients = _placed(outputs, positions, count)
    for position, rows in zip(tables, outputs[len(positions) :], strict=True):
        shape = ctx.table_shapes[position]
        gradients[position] = torch.sparse_coo_tensor(
            rows[None], gradients[position], shape, device="cpu", check_invariants=False, is_coalesced=True
        )
    return gradients


def _inputs_of_derivative(ctx: Any, arguments: Sequence[Tensor | None]) -> tuple[Any, ...]:
    saved = [index or tensor for index, tensor in zip(ctx.indices, ctx.saved_tensors, strict=True)]
    return *saved, *[argument for argument in arguments if argument is not None]


def _placed(results: Sequence[Tensor], positions: Sequence[int], count: int) -> list[Any]:
    placed: list[Tensor | None] = [None] * count
    for position, result in zip(positions, results, strict=False):
        placed[position] = result
    return placed


def _run_kernel(graph: str, inputs: list[Tensor], sizes: list[int], order: str) -> list[Tensor]:
    return list(routine_of(graph, order).run(TORCH, sizes, tuple(inputs)))


def _run_with_autograd(graph: str, inputs: list[Tensor], sizes: list[int], order: str) -> list[Tensor]:
    routine = routine_of(graph, order)
    return list(call(routine, sizes, tuple(inputs))[: len(routine.graph.outputs)])


def _run_fake(graph: str, inputs: list[Tensor], sizes: list[int], order: str) -> list[Tensor]:
    routine = routine_of(graph, order)
    named = dict(zip(routine.sizes, sizes, strict=True))
    first = next(iter(routine.graph.inputs.values()))
    batch = inputs[0].shape[: inputs[0].dim() - len(first.shape)]
    outputs = []
    for declared in routine.graph.outputs.values():
        shape = [named[size] if isinstance(size, str) else size for size in declared.shape]
        outputs.append(inputs[0].new_empty((*batch, *shape), dtype=getattr(torch, declared.dtype)))
    return outputs


OPS.define("run(str graph, Tensor[] inputs, SymInt[] sizes, str order) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
torch.library.register_kernel("strew::run", "cpu", _run_kernel, lib=OPS)
torch.library.register_fake("strew::run", _run_fake, lib=OPS)
OPS.impl("run", _run_with_autograd, "Autograd")
OPS.impl("run", _run_with_autograd, _modes.BEFORE_TRANSFORMS)
