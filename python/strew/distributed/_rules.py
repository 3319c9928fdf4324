"""The parts into which a reduction and its gradient fall when its updates lie on several ranks."""

import math

import torch
from torch import Tensor

import strew.torch
from strew._choices import Reduction
from strew.distributed._route import Route

SUMS = ("sum", "sub", "mean")
EXTREMA = ("max", "min")
NEEDS_ALL_UPDATES = ("mul", "div", "none")
"""The gradients of these are worked out by the slot's owner, from all of its updates."""


class Accumulator:
    """A rank's slots, which take what a route brings a piece at a time, with the bits of one call on all updates."""

    def __init__(self, like: Tensor, route: Route, reduction: Reduction) -> None:
        self._reduction = reduction
        self._runs = route.runs(like.dtype) if reduction in SUMS and like.is_floating_point() else None
        self._rows = route.rows if self._runs is None else self._runs.numbers
        count = route.owned if self._runs is None else self._runs.count
        self._values = like.new_full((count, *like.shape[1:]), _neutral(like.dtype, reduction), dtype=wide(like.dtype))

    def add(self, place: slice, updates: Tensor) -> None:
        values = self._values
        strew.torch.scatter(
            updates.to(values.dtype), self._rows[place], self._reduction, initial=values, out=values, order="exact"
        )

    def result(self) -> Tensor:
        return self._values if self._runs is None else self._runs.add_up(self._values)


def wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which strew accumulates."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """The values, lined up with `like` from the first dimension."""
    return values.reshape(values.shape + (1,) * (like.dim() - values.dim()))


def attains(updates: Tensor, extrema: Tensor) -> Tensor:
    return (updates == extrema) | (updates.isnan() & extrema.isnan())


def divide(values: Tensor, counts: Tensor) -> Tensor:
    """A mean or an equal share. A count of 0 leaves the value, which is then 0 or unused."""
    divisor = per_row(counts, values).clamp(min=1).to(wide(values.dtype))
    return (values.to(divisor.dtype) / divisor).to(values.dtype)


def share(reduction: Reduction, seed: Tensor, counts: Tensor | None) -> Tensor:
    """The gradient of each update that counts in a slot. `counts` are those of a mean's updates, or an extremum's ties."""
    if counts is not None:
        return divide(seed, counts)
    return 0 - seed if reduction == "sub" else seed


def _neutral(dtype: torch.dtype, reduction: Reduction) -> float:
    if reduction not in EXTREMA:
        return 1 if reduction in ("mul", "div") else 0
    if dtype == torch.bool:
        return reduction == "min"
    if dtype.is_floating_point:
        return math.inf if reduction == "min" else -math.inf
    return int(torch.iinfo(dtype).max if reduction == "min" else torch.iinfo(dtype).min)
