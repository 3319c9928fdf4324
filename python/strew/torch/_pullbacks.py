"""First-order gradients: the gradient graph of a call, cut where the forward pass has kept a value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from strew._calls import Call, Typed
from strew._index import Index
from strew._kernels import MOST_PROGRAMS, MOST_SHAPES
from strew._native import EagerKernel, Graph, Kernel, Program
from strew.torch import _bridge
from strew.torch._recipe import Recipe, carrier


@dataclass(frozen=True)
class _Pullback:
    program: Program
    seed: str
    declared: dict[str, Any]
    """The shapes of the forward graph's inputs."""


def run(
    check: Callable[..., Call],
    seed: Tensor,
    wanted: Sequence[bool],
    output: Tensor | None,
    operands: Sequence[Any],
    settings: tuple[Any, ...],
) -> tuple[Tensor | None, ...]:
    """A gradient for each operand that is wanted. One that the gradients do not read may be given as its shape."""
    types: list[Typed | None] = []
    for operand in operands:
        if operand is None:
            types.append(None)
        elif type(operand) is torch.Size:
            types.append((seed.dtype, operand))
        else:
            array = operand._array if type(operand) is Index else operand
            types.append((array.dtype, array.shape))
    kernel = _kernel(check, torch.get_num_threads(), tuple(wanted), tuple(types), settings)
    results = kernel(seed, output, *operands)
    gradients = iter(results if type(results) is tuple else (results,))
    return tuple([next(gradients) if want else None for want in wanted])


@lru_cache(MOST_SHAPES)
def _kernel(
    check: Callable[..., Call], threads: int, wanted: tuple[bool, ...], types: tuple[Typed | None, ...], settings: tuple[Any, ...]
) -> Kernel | EagerKernel:
    """It takes the seed, the output and the operands."""
    call = check(*types, *settings)
    if eager := call.eager and call.eager.pullback():
        return EagerKernel(_bridge.LIBRARY, 2 + call.inputs.index("indices"), eager.axis, eager.reduction, settings[0])
    pullback = _pullback(call, threads, wanted)
    sizes = {"slots": settings[0]}
    for name, typed in zip(call.inputs, types, strict=True):
        if typed is not None:
            sizes.update(zip(pullback.declared[name], typed[1], strict=True))
    carriers = {carrier(name)[0]: size for name, size in sizes.items()}
    return Kernel(pullback.program, _bridge.LIBRARY, (pullback.seed, "output", *call.inputs), carriers)


@lru_cache(MOST_PROGRAMS)
def _pullback(call: Call, threads: int, wanted: tuple[bool, ...]) -> _Pullback:
    forward = Recipe.of(Graph.from_dict(call.graph()), {})
    gradient = forward.gradient(["output"], [name for name, want in zip(call.inputs, wanted, strict=True) if want])
    program = _bridge.compile_graph(gradient.recipe.cut(["output"]).graph, threads)
    return _Pullback(program, gradient.arguments[0], {name: declared["shape"] for name, declared in forward.inputs.items()})
