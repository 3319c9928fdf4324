"""Reductions along the last dimension of the index. They are those of `scatter`, so the index need not be sorted."""

from torch import Tensor

from strew.torch_scatter import _calls
from strew.torch_scatter.scatter import scatter, scatter_max, scatter_mean, scatter_min, scatter_sum


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The sum of each segment."""
    return scatter_sum(src, index, index.dim() - 1, out, dim_size)


def segment_add_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Another name for `segment_sum_coo`."""
    return segment_sum_coo(src, index, out, dim_size)


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The mean of each segment, rounded down for integers."""
    return scatter_mean(src, index, index.dim() - 1, out, dim_size)


def segment_min_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> tuple[Tensor, Tensor]:
    """The least of each segment, and its first position in `src`."""
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_max_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> tuple[Tensor, Tensor]:
    """The greatest of each segment, and its first position in `src`."""
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each segment by "sum", "add", "mean", "min" or "max"."""
    if reduce not in ["sum", "add", "mean", "min", "max"]:
        raise ValueError(f"`reduce` is '{reduce}', but must be sum, add, mean, min or max")
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slice of `src` that each index names."""
    return _calls.store(_calls.take(src, index, index.dim() - 1), out)
