"""The calls into `strew.torch`. Under TorchScript, which cannot compile that module, they go to its registered ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strew.torch import _functions, _modes
from strew.torch._indices import laid_out
from strew.torch_scatter.utils import broadcast

# TorchScript has no literal types, so the settings here are plain strings.
_scatter: Callable[..., Any] = _functions.scatter


def add(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None) -> Tensor:
    """torch_scatter's sum is PyTorch's own op, so a model that is written down with it needs no strew to run."""
    if not torch.jit.is_scripting():
        if not needs_plain_ops(src):
            return reduce(src, index, dim, out, size, "sum")
    if index.is_floating_point():
        raise ValueError("`index` holds floats, but must hold integers")
    if out is None:
        shape = list(src.shape)
        shape[dim] = _slots_needed(index) if size is None else size
        out = src.new_zeros(shape)
    return out.scatter_add_(dim, broadcast(index.long(), src, dim), src)


def needs_plain_ops(src: Tensor) -> bool:
    if not torch.jit.is_scripting():
        return _modes.is_traced() or src.is_complex()
    return True


def reduce(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduction: str, out_of_range: str = "error"
) -> Tensor:
    """Reduces into `out` if there is one, and else into `size` new slots."""
    index = _fitted(index, src, dim, out)
    if out is not None:
        size = None
    if not torch.jit.is_scripting():
        return _scatter(src, index, reduction, axis=dim, size=size, initial=out, out=out, out_of_range=out_of_range)
    initial = None if out is None else out.clone()
    return store(torch.ops.strew.scatter(src, index, initial, reduction, dim, size, True, out_of_range, "split"), out)


def best(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduction: str, out_of_range: str = "error"
) -> tuple[Tensor, Tensor]:
    """A maximum or minimum, and where in `src` each came from, which is past the end if from nowhere.

    Its gradient needs only those positions, so `src` and the result may both be overwritten.
    """
    index = _fitted(index, src, dim, out)
    if out is not None:
        size = None
    if not torch.jit.is_scripting():
        values, winners = _scatter(
            src, index, reduction, axis=dim, size=size, initial=out, out_of_range=out_of_range, ties="first", winners=True
        )
    else:
        values, winners = torch.ops.strew.scatter_winners(src, index, out, reduction, dim, size, True, out_of_range, "first")
    return store(values, out), torch.where(winners < 0, src.size(dim), winners)


def best_values(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduction: str) -> Tensor:
    if may_be_differentiated(src, out):
        return best(src, index, dim, out, size, reduction)[0]
    return reduce(src, index, dim, out, size, reduction)


def take(src: Tensor, index: Tensor, dim: int) -> Tensor:
    if index.dim() > 1:
        index = laid_out(index, src.dim(), dim)
    if not torch.jit.is_scripting():
        return _functions.gather(src, index, axis=dim)
    output: Tensor = torch.ops.strew.gather(src, index, dim)
    return output


def take_back(slots: Tensor, src: Tensor, index: Tensor, dim: int) -> Tensor:
    """For each element of `src`, that of its slot. It is PyTorch's own op where `add` is."""
    if not torch.jit.is_scripting():
        if not needs_plain_ops(src):
            return take(slots, index, dim)
    return slots.gather(dim, broadcast(index.long(), src, dim))


def reduce_runs(src: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    if not torch.jit.is_scripting():
        return _functions.segment_reduce(src, offsets, reduction)  # type: ignore[arg-type]
    output: Tensor = torch.ops.strew.segment_reduce(src, offsets, reduction, 0, "split")
    return output


def softmax(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    index = _fitted(index, src, dim, None)
    if not torch.jit.is_scripting():
        return _functions.softmax(src, index, axis=dim, size=size)
    output: Tensor = torch.ops.strew.softmax(src, index, dim, size)
    return output


def counts(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The number of updates in each slot, in a shape that broadcasts against the slots."""
    index = laid_out(_fitted(index, src, dim, None), src.dim(), dim)
    return add(torch.ones_like(index, dtype=torch.long), index, dim, None, size)


def widened(src: Tensor) -> Tensor:
    """In a dtype in which sums of its elements are likely to fit."""
    if src.dtype == torch.float16 or src.dtype == torch.bfloat16:
        return src.float()
    return src if src.is_floating_point() or src.is_complex() else src.long()


def store(values: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return values
    if out.shape != values.shape:
        raise ValueError(f"`out` has shape {list(out.shape)}, but the result has {list(values.shape)}")
    return out.copy_(values)


def may_be_differentiated(src: Tensor, out: Tensor | None) -> bool:
    if not torch.jit.is_scripting():
        if _modes.is_transformed() or _modes.is_traced():
            return True
        if not torch.is_grad_enabled():
            return False
    return src.requires_grad or (out is not None and out.requires_grad)


def _slots_needed(index: Tensor) -> int:
    """The largest index plus 1."""
    largest = torch.cat([index.long().flatten(), index.new_full([1], -1, dtype=torch.long)]).max()
    return as_size(largest + 1)


def as_size(count: Tensor) -> int:
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing():
            # A trace would keep an int as a constant.
            return count  # type: ignore[return-value]
    return int(count.item())


def _fitted(index: Tensor, src: Tensor, dim: int, out: Tensor | None) -> Tensor:
    """A vector as it is, and any other index with the rank of `src` and its size along `dim`."""
    if out is not None and src.dim() > 1:
        # With a vector `src` would be broadcast to a wider `out`, of which torch_scatter reaches only the corner.
        return broadcast(index, src, dim)
    if index.dim() == 1 and index.size(0) == src.size(dim):
        return index
    index = laid_out(index, src.dim(), dim)
    return index if index.size(dim) == src.size(dim) else broadcast(index, src, dim)
