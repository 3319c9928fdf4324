"""Functions that take more than one reduction. Their arguments are those of `scatter`."""

import torch
from torch import Tensor

from strew.torch_scatter import _calls
from strew.torch_scatter.scatter import scatter_mean, scatter_sum


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax over the elements that share a slot."""
    return _calls.softmax(src, index, dim, dim_size)


def scatter_log_softmax(src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None) -> Tensor:
    """The logarithm of `scatter_softmax`. `eps` is added to each slot's sum."""
    _check_floats(src)
    peaks = _calls.reduce(src.detach(), index, dim, None, dim_size, "max")
    shifted = _calls.widened(src) - _calls.take(peaks, index, dim)
    totals = scatter_sum(shifted.exp(), index, dim, None, peaks.size(dim))
    return (shifted - _calls.take((totals + eps).log(), index, dim)).to(src.dtype)


def scatter_logsumexp(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None, eps: float = 1e-12
) -> Tensor:
    """The logarithm of each slot's sum of exponentials, to which `out` adds a term. Without `out`, it is 0 where the sum is."""
    _check_floats(src)
    peaks = _calls.reduce(src.detach(), index, dim, None if out is None else out.detach().clone(), dim_size, "max")
    peaks = _calls.widened(peaks.masked_fill(peaks.isinf(), 0))
    terms = (src - _calls.take(peaks, index, dim)).exp()
    totals = scatter_sum(terms, index, dim, None, peaks.size(dim))
    if out is not None:
        totals = totals + (out - peaks).exp()
    is_empty = totals == 0
    logarithms = (totals.masked_fill(is_empty, 1) + eps).log() + peaks
    return _calls.store(logarithms.masked_fill(is_empty, 0.0 if out is None else -float("inf")).to(src.dtype), out)


def scatter_std(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None, unbiased: bool = True
) -> Tensor:
    """The standard deviation of each slot. `out` adds to the sum of squares, and is left holding that sum."""
    if not (src.is_floating_point() or src.is_complex()):
        src = src.to(torch.float32)
    wide = _calls.widened(src)
    means = scatter_mean(wide, index, dim, None, dim_size if out is None else out.size(dim))
    size = means.size(dim)
    differences = wide - _calls.take_back(means, wide, index, dim)
    squares = scatter_sum(differences * differences, index, dim, None, size)
    if out is not None:
        squares = squares + out
        out.copy_(squares)
    counts = _calls.counts(src, index, dim, size)
    variances = squares / (counts - int(unbiased)).clamp(min=1)
    # As in `torch.std`, the gradient at a variance of 0 is 0, and not the root's infinite slope.
    is_constant = variances == 0
    return variances.masked_fill(is_constant, 1).sqrt().masked_fill(is_constant, 0).to(src.dtype)


def _check_floats(src: Tensor) -> None:
    if not src.is_floating_point():
        raise ValueError("`src` must hold floats")
