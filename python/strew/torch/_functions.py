"""The five functions on tensors."""

from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor

from strew import _operands
from strew._errors import error
from strew._index import Index, check_not_index
from strew.torch import _indices, _modes, _routes
from strew.torch._operations import Gather, Propagate, Scatter, SegmentReduce, Softmax, Winners


@overload
def scatter(
    data: Tensor,
    indices: Tensor | Index,
    reduction: str = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: Tensor | float | None = ...,
    out: Tensor | None = ...,
    include_initial: bool = ...,
    out_of_range: str = ...,
    group_size: int = ...,
    ties: str = ...,
    winners: Literal[False] = ...,
) -> Tensor: ...


@overload
def scatter(
    data: Tensor,
    indices: Tensor | Index,
    reduction: str = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: Tensor | float | None = ...,
    out: Tensor | None = ...,
    include_initial: bool = ...,
    out_of_range: str = ...,
    group_size: int = ...,
    ties: str = ...,
    winners: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def scatter(
    data: Tensor,
    indices: Tensor | Index,
    reduction: str = "sum",
    *,
    axis: int = 0,
    size: int | None = None,
    initial: Tensor | float | None = None,
    out: Tensor | None = None,
    include_initial: bool = True,
    out_of_range: str = "error",
    group_size: int = 1,
    ties: str = "split",
    winners: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Reduces `data` into the slots that `indices` name along an axis. See `strew.scatter` for the arguments.

    `data` and `initial` get gradients. At a tie of a maximum or minimum, `ties` gives the candidates equal shares ("split"),
    the whole gradient each ("all"), or all to the earliest ("first").
    """
    data = _values("data", data)
    indices = _indices_along(indices, data, axis)
    if size is None and out is not None and initial is None:
        size = _length(out, axis)
    size = _size(indices, size)
    if group_size != 1:
        indices = _operands.grouped(_as_tensor(indices, data), data.shape, axis, group_size)
    start = None
    if initial is not None:
        start = _initial(initial, data, indices, axis, size if out is None else _length(out, axis))
        data, start = _promoted(data, start)

    settings = (reduction, axis, size, include_initial, out_of_range, ties)
    if not winners:
        return _scatter(Scatter(*settings), data, indices, start, out)
    constants = (data.detach(), indices, None if start is None else start.detach())
    output, positions = _routes.apply(Winners(*settings), constants)
    if out is not None or _routes.is_recorded((data, start)) or _modes.is_transformed():
        output = _scatter(Scatter(*settings), data, indices, start, out)
    return output, positions


def gather(data: Tensor, indices: Tensor | Index, *, axis: int = 0) -> Tensor:
    """Takes from `data` what `indices` name along an axis. See `strew.gather`."""
    data = _values("data", data)
    output: Tensor = _routes.apply(Gather(axis), (data, _indices_along(indices, data, axis)))
    return output


def segment_reduce(data: Tensor, offsets: Tensor, reduction: str = "sum", *, axis: int = 0, ties: str = "split") -> Tensor:
    """Reduces the run from `offsets[i]` up to `offsets[i + 1]` along an axis into slot `i`. See `strew.segment_reduce`."""
    data = _values("data", data)
    check_not_index("offsets", offsets)
    output: Tensor = _routes.apply(SegmentReduce(reduction, axis, ties), (data, _index_operand(offsets, data)))
    return output


def softmax(data: Tensor, indices: Tensor | Index, *, axis: int = 0, size: int | None = None) -> Tensor:
    """The softmax over the updates that share a slot. See `strew.softmax`."""
    data = _values("data", data)
    output: Tensor = _routes.apply(Softmax(axis, _size(indices, size)), (data, _indices_along(indices, data, axis)))
    return output


def propagate(
    x: Tensor,
    source: Tensor | Index,
    target: Tensor | Index,
    weight: Tensor | None = None,
    reduction: str = "sum",
    *,
    size: int | None = None,
    ties: str = "split",
) -> Tensor:
    """`scatter(weight * x[source], target, reduction, size=size)`, without storing the messages. See `strew.propagate`."""
    x = _values("x", x)
    if weight is not None:
        x, weight = _promoted(x, _values_like("weight", weight, x))
    operands = (x, _index_operand(source, x), _index_operand(target, x), weight)
    output: Tensor = _routes.apply(Propagate(reduction, _size(target, size), ties), operands)
    return output


def _scatter(operation: Scatter, data: Tensor, indices: Tensor | Index, initial: Tensor | None, out: Tensor | None) -> Tensor:
    if out is None:
        output: Tensor = _routes.apply(operation, (data, indices, initial))
        return output
    if not isinstance(out, Tensor):
        raise TypeError(f"`out` is a {type(out).__name__}, but must be a tensor")
    if initial is not None and (_routes.is_recorded((data, initial)) or _modes.is_transformed()):
        # The backward pass may read it, and `out` may share its memory.
        initial = initial.clone()
    output = _routes.apply(operation, (data, indices, initial))
    if torch.is_autocast_enabled(out.device.type):
        output = output.to(out.dtype)
    _operands.check_out(out, output)
    return out.copy_(output)


def _values(name: str, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        return torch.as_tensor(values, dtype=dtype)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise error("input", f"`{name}` is no tensor: {cause}") from None


def _values_like(name: str, values: Any, like: Tensor) -> Tensor:
    """A list or a number takes the dtype of `like`, unless that is no float and would change a value."""
    if isinstance(values, Tensor):
        return values
    converts = isinstance(values, (list, tuple, int, float)) and _holds(like.dtype, values)
    return _values(name, values, like.dtype if converts else None).to(like.device)


def _holds(dtype: torch.dtype, values: Any) -> bool:
    """Whether the dtype has each of these numbers, or rounds it. A tracer can follow this, as it makes no tensor."""
    if dtype.is_floating_point or dtype.is_complex:
        return True
    if isinstance(values, (list, tuple)):
        return all(_holds(dtype, value) for value in values)
    if dtype == torch.bool:
        return values in (0, 1)
    limits = torch.iinfo(dtype)
    return (
        isinstance(values, (int, float, np.integer, np.floating)) and values % 1 == 0 and limits.min <= int(values) <= limits.max
    )


def _index_operand(indices: Any, data: Tensor) -> Tensor | Index:
    if isinstance(indices, (Tensor, Index)):
        return indices
    tensor = _values("indices", indices).to(data.device)
    # An empty list has no dtype of its own.
    return tensor.long() if tensor.numel() == 0 else tensor


def _indices_along(indices: Any, data: Tensor, axis: int) -> Tensor | Index:
    operand = _index_operand(indices, data)
    if isinstance(operand, Index) or operand.dim() < 2:
        return operand
    return _operands.without_repeats(operand, operand.stride(), data.shape, axis)


def _as_tensor(indices: Tensor | Index, data: Tensor) -> Tensor:
    return torch.as_tensor(indices._array, device=data.device) if isinstance(indices, Index) else indices


def _size(indices: object, size: int | None) -> int | None:
    return indices.size if size is None and isinstance(indices, Index) else size


def _length(out: object, axis: int) -> int | None:
    """The number of slots in `out`. If it has none, it is refused later."""
    return out.shape[axis] if isinstance(out, Tensor) and -out.dim() <= axis < out.dim() else None


def _initial(initial: object, data: Tensor, indices: Tensor | Index, axis: int, size: int | None) -> Tensor:
    tensor = _values_like("initial", initial, data)
    if tensor.dim() > 0 or _length(data, axis) is None:
        return tensor
    shape = list(data.shape)
    shape[axis] = _indices.slots_needed(_as_tensor(indices, data)) if size is None else size
    return tensor.expand(shape)


def _promoted(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Under autocast both take the wider dtype, as the operands of PyTorch's own scatters do."""
    if first.dtype == second.dtype or not torch.is_autocast_enabled(first.device.type):
        return first, second
    dtype = torch.promote_types(first.dtype, second.dtype)
    return first.to(dtype), second.to(dtype)
