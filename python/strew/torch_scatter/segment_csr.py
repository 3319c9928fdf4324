"""Reductions of the runs from `indptr[..., i]` up to `indptr[..., i + 1]`. They overwrite `out`, if it is given."""

import torch
from torch import Tensor

from strew.torch import _modes
from strew.torch._indices import from_offsets, laid_out
from strew.torch_scatter import _calls


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each segment."""
    return _reduce(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`."""
    return segment_sum_csr(src, indptr, out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each segment, rounded down for integers."""
    return _reduce(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The least of each segment, and its first position in `src`."""
    return _best(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The greatest of each segment, and its first position in `src`."""
    return _best(src, indptr, out, "max")


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduces each segment by "sum", "add", "mean", "min" or "max"."""
    if reduce not in ["sum", "add", "mean", "min", "max"]:
        raise ValueError(f"`reduce` is '{reduce}', but must be sum, add, mean, min or max")
    if reduce in ["min", "max"] and _calls.may_be_differentiated(src, None):
        return _best(src, indptr, out, reduce)[0]
    return _reduce(src, indptr, out, reduce)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats slice `i` of `src` over segment `i`. A position in no segment keeps its value in `out`, or is 0."""
    dim = indptr.dim() - 1
    size = _segment_count(indptr)
    if src.size(dim) != size:
        raise ValueError(f"`indptr` has {size} segments, but `src` has {src.size(dim)} slices")
    if out is not None:
        count = out.size(dim)
    else:
        count = _calls.as_size(indptr.max()) if size > 0 and indptr.numel() > 0 else 0
    if size == 0 and out is not None:
        return out

    index = _index(indptr, count)
    is_outside = (index < 0) | (index >= size)
    values = _calls.take(src, index.masked_fill(is_outside, 0), dim)
    if _calls.needs_plain_ops(src) or bool(is_outside.any()):
        others = values.new_zeros([1]) if out is None else out
        values = torch.where(laid_out(is_outside, src.dim(), dim), others, values)
    return _calls.store(values, out)


def _reduce(src: Tensor, indptr: Tensor, out: Tensor | None, reduction: str) -> Tensor:
    if indptr.dim() == 1 and indptr.numel() > 0:
        return _calls.store(_calls.reduce_runs(src, indptr, reduction), out)
    dim = indptr.dim() - 1
    index = _index(indptr, src.size(dim))
    return _calls.store(_calls.reduce(src, index, dim, None, _segment_count(indptr), reduction, "skip"), out)


def _best(src: Tensor, indptr: Tensor, out: Tensor | None, reduction: str) -> tuple[Tensor, Tensor]:
    dim = indptr.dim() - 1
    index = _index(indptr, src.size(dim))
    values, positions = _calls.best(src, index, dim, None, _segment_count(indptr), reduction, "skip")
    return _calls.store(values, out), positions


def _segment_count(indptr: Tensor) -> int:
    return max(indptr.size(-1) - 1, 0)


def _index(indptr: Tensor, count: int) -> Tensor:
    if indptr.is_floating_point():
        raise ValueError("`indptr` holds floats, but must hold integers")
    is_wrong = (indptr.diff() < 0).any() | (indptr < 0).any() | (indptr > count).any()
    if not torch.jit.is_scripting():
        if _modes.is_traced():
            # A trace has no branches, so it meets an index that is out of range instead.
            return from_offsets(indptr.long().masked_fill(is_wrong, -1), count)
    if bool(is_wrong):
        raise IndexError(f"`indptr` must never fall, and must lie within [0, {count}]")
    return from_offsets(indptr, count)
