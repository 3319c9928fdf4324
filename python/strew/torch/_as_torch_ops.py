"""The functions in PyTorch's own ops, for tensors that are not on the CPU. The order of a sum is PyTorch's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from strew._errors import error
from strew.torch import _indices

_REDUCTIONS = {
    "sum": "sum",
    "add": "sum",
    "mean": "mean",
    "mul": "prod",
    "prod": "prod",
    "max": "amax",
    "amax": "amax",
    "min": "amin",
    "amin": "amin",
}


@dataclass(frozen=True)
class Rule:
    reduction: str
    include_initial: bool = True
    out_of_range: str = "error"
    ties: str = "split"


def scatter(data: Tensor, indices: Tensor, initial: Tensor | None, axis: int, size: int, rule: Rule) -> Tensor:
    reduction = _reduction(data, rule)
    indices = _for_each_element(indices, data, axis, size, rule)
    shape = list(data.shape if initial is None else initial.shape)
    if initial is None:
        shape[axis] = size
        start = data.new_full(shape, 1 if reduction == "prod" else 0)
    else:
        start = initial
    # A slot beyond the last takes the updates that are skipped.
    shape[axis] = int(rule.out_of_range == "skip")
    start = torch.cat([start, start.new_zeros(shape)], axis)
    include_self = initial is not None and rule.include_initial
    if reduction in ("amax", "amin") and not include_self and data.is_floating_point():
        # PyTorch counts an initial value that takes no part among the ties, unless it can equal nothing.
        start = start.scatter(axis, indices, torch.nan)
    output = start.scatter_reduce(axis, indices, data, reduction, include_self=include_self)
    return output.narrow(axis, 0, size).contiguous()


def winners(output: Tensor, data: Tensor, indices: Tensor, initial: Tensor | None, axis: int, rule: Rule) -> Tensor:
    size = output.shape[axis]
    count = data.shape[axis]
    indices = _for_each_element(indices, data, axis, size, rule)
    if size == 0:
        return torch.empty_like(output, dtype=torch.long)
    held = output.gather(axis, indices.clamp(max=size - 1))
    is_candidate = (data == held) | data.isnan()
    positions = _indices.laid_out(torch.arange(count, device=data.device), data.dim(), axis)
    nobody = torch.full_like(output, count, dtype=torch.long)
    first = scatter(positions.where(is_candidate, count), indices, nobody, axis, size, Rule("min", True, rule.out_of_range))
    has_no_update = first == count
    if initial is not None and rule.include_initial:
        has_no_update |= (initial == output) | initial.isnan()
    return first.masked_fill(has_no_update, -1)


def gather(data: Tensor, indices: Tensor, axis: int, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        if data.dim() != 2:
            raise error("unsupported", f"the table has rank {data.dim()}, but `sparse_grad` on {data.device} needs a matrix")
        return torch.nn.functional.embedding(indices.long(), data, sparse=True)
    indices = _indices.laid_out(indices, data.dim(), axis)
    shape = list(data.shape)
    shape[axis] = indices.shape[axis]
    return data.gather(axis, indices.long().expand(shape))


def softmax(data: Tensor, indices: Tensor, axis: int, size: int) -> Tensor:
    peaks = scatter(data.detach(), indices, None, axis, size, Rule("max"))
    weights = (data - gather(peaks.masked_fill(peaks.isinf(), 0), indices, axis)).exp()
    totals = scatter(weights, indices, None, axis, size, Rule("sum"))
    return weights / gather(totals.masked_fill(totals == 0, 1), indices, axis)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """A product of two f16 may overflow where their dot product does not."""
    wide = torch.promote_types(a.dtype, torch.float32) if a.is_floating_point() else a.dtype
    return (a.to(wide) * b.to(wide)).sum(-1).to(a.dtype)


def propagate(
    x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None, size: int, rule: Rule, sparse_grad: bool
) -> Tensor:
    messages = gather(x, source, 0, sparse_grad)
    if weight is not None:
        weight = _indices.laid_out(weight, x.dim(), 0)
        if rule.out_of_range == "skip":
            # A gradient of 0 would not stop a NaN of an edge that is skipped.
            weight = weight.where(_indices.laid_out((target >= 0) & (target < size), x.dim(), 0), 0)
        messages = weight * messages
    return scatter(messages, target, None, 0, size, rule)


def _reduction(data: Tensor, rule: Rule) -> str:
    reduction = _REDUCTIONS.get(rule.reduction.lower())
    if reduction is None:
        allowed = "sum, mean, mul, max or min"
        raise error("unsupported", f"`reduction` is {rule.reduction!r}, but on the device {data.device} must be {allowed}")
    if reduction in ("amax", "amin") and rule.ties != "split" and data.requires_grad:
        raise error("unsupported", f"`ties` is {rule.ties!r}, but on the device {data.device} must be 'split'")
    return reduction


def _for_each_element(indices: Tensor, data: Tensor, axis: int, size: int, rule: Rule) -> Tensor:
    indices = indices.long()
    if rule.out_of_range == "skip":
        indices = indices.where((indices >= 0) & (indices < size), size)
    return _indices.laid_out(indices, data.dim(), axis).expand_as(data)
