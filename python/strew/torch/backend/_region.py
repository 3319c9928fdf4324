"""A region as the new graph calls it."""

import json
from dataclasses import asdict
from functools import lru_cache

from torch import Tensor, nn

from strew._errors import IndexOutOfRange
from strew.torch._graph_function import GraphFunction
from strew.torch._recipe import Recipe


class BadIndex(IndexOutOfRange, RuntimeError):
    """PyTorch raises an `IndexError` from some of its gathers and scatters, and a `RuntimeError` from the others."""


class Region(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.function = _shared_function(json.dumps(asdict(recipe)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        try:
            return self.function(*inputs)
        except IndexOutOfRange as error:
            both = BadIndex(*error.args)
            vars(both).update(vars(error))
            raise both from None


@lru_cache(maxsize=256)
def _shared_function(recipe: str) -> GraphFunction:
    """Layers that do the same share their programs."""
    return GraphFunction(Recipe(**json.loads(recipe)))
