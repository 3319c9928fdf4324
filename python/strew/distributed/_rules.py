"""The parts into which a reduction and its gradient fall when its updates lie on several ranks."""

import math

import torch
from torch import Tensor

import strew.torch

EXTREMA = ("max", "min")
NEEDS_ALL_UPDATES = ("mul", "div", "none")
"""The gradients of these are worked out by the slot's owner, from all of its updates."""


class Accumulator:
    """Slots that take their updates a piece at a time, with the bits of one call on all of them."""

    def __init__(self, like: Tensor, slots: int, reduction: str) -> None:
        self._reduction = reduction
        start = _neutral(like.dtype, reduction)
        self.values = like.new_full((slots, *like.shape[1:]), start, dtype=wide(like.dtype))

    def add(self, rows: Tensor, updates: Tensor) -> None:
        strew.torch.scatter(updates.to(self.values.dtype), rows, self._reduction, initial=self.values, out=self.values)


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


def share(reduction: str, seed: Tensor, counts: Tensor | None) -> Tensor:
    """The gradient of each update that counts in a slot. `counts` are those of a mean's updates, or an extremum's ties."""
    if counts is not None:
        return divide(seed, counts)
    return 0 - seed if reduction == "sub" else seed


def _neutral(dtype: torch.dtype, reduction: str) -> float:
    if reduction not in EXTREMA:
        return 1 if reduction in ("mul", "div") else 0
    if dtype == torch.bool:
        return reduction == "min"
    if dtype.is_floating_point:
        return math.inf if reduction == "min" else -math.inf
    return int(torch.iinfo(dtype).max if reduction == "min" else torch.iinfo(dtype).min)
