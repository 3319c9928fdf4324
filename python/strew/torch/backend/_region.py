"""A region as the new graph calls it."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache

from torch import Tensor, nn

from strew._errors import IndexOutOfRange
from strew.torch._graph_function import GraphFunction
from strew.torch._recipe import Recipe


class BadIndex(IndexOutOfRange, RuntimeError):
    """PyTorch raises an `IndexError` from some of its gathers and scatters, and a `RuntimeError` from the others."""


class Region(nn.Module):
    """`volatile` are the positions of the inputs that the model may overwrite before the backward pass."""

    def __init__(self, recipe: Recipe, volatile: Sequence[int], place: str) -> None:
        super().__init__()
        self.volatile = volatile
        self.place = place
        self.function = _shared_function(json.dumps(asdict(recipe)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        arguments = list(inputs)
        if self.volatile:
            # Eager mode keeps the gathered rows, so `x += layer(x)` may work there. Here they are gathered again from `x`.
            is_saved = self.function.saves(inputs)
            for position in self.volatile:
                if is_saved[position]:
                    arguments[position] = inputs[position].clone()
        try:
            return self.function(*arguments)
        except IndexOutOfRange as error:
            both = BadIndex(f"in the region at {self.place}: {error}")
            vars(both).update(vars(error))
            raise both from None


@lru_cache(maxsize=256)
def _shared_function(recipe: str) -> GraphFunction:
    """Layers that do the same share their programs."""
    return GraphFunction(Recipe(**json.loads(recipe)))
