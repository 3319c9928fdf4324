"""Reductions by any index.

`index` is broadcast against `src`, a vector lying along `dim`. The result has `dim_size` slots along `dim`, by default the
largest index plus 1. If `out` is given, its values take part and it receives the result.
"""

import torch
from torch import Tensor

from strew.torch_scatter import _calls


def scatter_sum(src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The sum of each slot."""
    return _calls.add(src, index, dim, out, dim_size)


def scatter_add(src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Another name for `scatter_sum`."""
    return scatter_sum(src, index, dim, out, dim_size)


def scatter_mul(src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The product of each slot, which is 1 for an empty one."""
    return _calls.reduce(src, index, dim, out, dim_size, "mul")


def scatter_mean(src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The mean of each slot, rounded down for integers. `out` adds to the sum, but not to the count."""
    if not torch.jit.is_scripting():
        if out is None and not _calls.needs_plain_ops(src):
            return _calls.reduce(src, index, dim, None, dim_size, "mean")
    totals = scatter_sum(src if out is not None else _calls.widened(src), index, dim, out, dim_size)
    counts = _calls.counts(src, index, dim, totals.size(dim)).clamp(min=1)
    if totals.is_floating_point() or totals.is_complex():
        means = totals / counts
    else:
        means = totals.div(counts, rounding_mode="floor")
    return _calls.store(means.to(src.dtype), out)


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The least of each slot and its first position in `src`. An empty slot has 0 and `src.size(dim)`."""
    return _calls.best(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The greatest of each slot and its first position in `src`. An empty slot has 0 and `src.size(dim)`."""
    return _calls.best(src, index, dim, out, dim_size, "max")


def scatter(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each slot by "sum", "add", "mul", "mean", "min" or "max"."""
    if reduce in ["sum", "add"]:
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce in ["min", "max"]:
        return _calls.best_values(src, index, dim, out, dim_size, reduce)
    raise ValueError(f"`reduce` is '{reduce}', but must be sum, add, mul, mean, min or max")
