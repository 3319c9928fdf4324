"""The calls into `strew.torch`. Under TorchScript, which cannot compile that module, they go to its registered ops."""

import torch
from torch import Tensor

from strew.torch import _functions, _modes
from strew.torch._indices import laid_out
from strew.torch_scatter.utils import broadcast


def reduce(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduction: str, out_of_range: str = "error"
) -> Tensor:
    """Reduces into `out` if there is one, and else into `size` new slots."""
    index = _fitted(index, src, dim)
    if out is not None:
        size = None
    if not torch.jit.is_scripting():
        return _functions.scatter(src, index, reduction, axis=dim, size=size, initial=out, out=out, out_of_range=out_of_range)
    initial = None if out is None else out.clone()
    return store(torch.ops.strew.scatter(src, index, initial, reduction, dim, size, True, out_of_range, "split"), out)


def best(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduction: str, out_of_range: str = "error"
) -> tuple[Tensor, Tensor]:
    """A maximum or minimum, and where in `src` each came from, which is past the end if from nowhere."""
    index = _fitted(index, src, dim)
    if out is not None:
        size = None
    initial = None if out is None else out.detach()
    if not torch.jit.is_scripting():
        values, winners = _functions.scatter(
            src.detach(), index, reduction, axis=dim, size=size, initial=initial, out_of_range=out_of_range, winners=True
        )
    else:
        values, winners = torch.ops.strew.scatter_winners(
            src.detach(), index, initial, reduction, dim, size, True, out_of_range, "first"
        )
    has_none = winners < 0
    if is_differentiated(src, out):
        # Taking the winners again keeps neither `src` nor the result alive, so that either may be overwritten.
        others = values if out is None else out
        if src.size(dim) == 0:
            values = others + src.sum()
        else:
            values = torch.where(has_none, others, take(src, winners.clamp(min=0), dim))
    return store(values, out), winners.masked_fill_(has_none, src.size(dim))


def best_values(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduction: str) -> Tensor:
    if is_differentiated(src, out):
        return best(src, index, dim, out, size, reduction)[0]
    return reduce(src, index, dim, out, size, reduction)


def take(src: Tensor, index: Tensor, dim: int) -> Tensor:
    if index.dim() > 1:
        index = laid_out(index, src.dim(), dim)
    if not torch.jit.is_scripting():
        return _functions.gather(src, index, axis=dim)
    output: Tensor = torch.ops.strew.gather(src, index, dim)
    return output


def reduce_runs(src: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    if not torch.jit.is_scripting():
        return _functions.segment_reduce(src, offsets, reduction)
    output: Tensor = torch.ops.strew.segment_reduce(src, offsets, reduction, 0, "split")
    return output


def softmax(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    index = _fitted(index, src, dim)
    if not torch.jit.is_scripting():
        return _functions.softmax(src, index, axis=dim, size=size)
    output: Tensor = torch.ops.strew.softmax(src, index, dim, size)
    return output


def counts(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The number of updates in each slot, in a shape that broadcasts against the slots."""
    index = laid_out(_fitted(index, src, dim), src.dim(), dim)
    return reduce(torch.ones_like(index, dtype=torch.long), index, dim, None, size, "sum")


def store(values: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return values
    if out.shape != values.shape:
        raise ValueError(f"`out` has shape {list(out.shape)}, but the result has {list(values.shape)}")
    return out.copy_(values)


def is_differentiated(src: Tensor, out: Tensor | None) -> bool:
    if not torch.jit.is_scripting():
        if _modes.is_transformed():
            return True
        if not torch.is_grad_enabled():
            return False
    return src.requires_grad or (out is not None and out.requires_grad)


def _fitted(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """A vector as it is, and any other index with the rank of `src` and its size along `dim`."""
    if index.dim() == 1 and index.size(0) != 1:
        return index
    index = laid_out(index, src.dim(), dim)
    return index if index.size(dim) == src.size(dim) else broadcast(index, src, dim)
