"""A call as a strew graph on tensors, which has every derivative."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor

from strew._calls import Call
from strew._graphs import SLOTS
from strew._kernels import MOST_PROGRAMS, types_of
from strew.torch._graph_function import GraphFunction, make_carrier


def run(check: Callable[..., Call], operands: Sequence[Tensor | None], settings: tuple[Any, ...]) -> Any:
    """The one result of a call, or a tuple of several. `settings` start with the number of slots."""
    call = check(*types_of(operands), *settings)
    function = _function(call)
    inputs = {SLOTS: make_carrier(settings[0]), **dict(zip(call.inputs, operands, strict=True))}
    results = function(*[inputs[name] for name in function.recipe.inputs])
    return results[0] if len(results) == 1 else results


@lru_cache(MOST_PROGRAMS)
def _function(call: Call) -> GraphFunction:
    return GraphFunction(call.graph())
