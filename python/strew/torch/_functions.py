"""The functions on tensors."""

from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor

from strew import _operands
from strew._arrays import check_not_coordinates
from strew._choices import Order, OutOfRange, Reduction, Ties
from strew._errors import InvalidValue, error
from strew._index import Index, check_not_index, check_rows, check_size, check_targets, given_size
from strew._native import Function
from strew.torch import _calls, _modes
from strew.torch._autograd import as_tensor


@overload
def scatter(
    data: Tensor,
    indices: Tensor | Index,
    reduction: Reduction = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: Tensor | float | None = ...,
    out: Tensor | None = ...,
    include_initial: bool = ...,
    out_of_range: OutOfRange = ...,
    group_size: int = ...,
    ties: Ties = ...,
    order: Order = ...,
    winners: Literal[False] = ...,
) -> Tensor: ...


@overload
def scatter(
    data: Tensor,
    indices: Tensor | Index,
    reduction: Reduction = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: Tensor | float | None = ...,
    out: Tensor | None = ...,
    include_initial: bool = ...,
    out_of_range: OutOfRange = ...,
    group_size: int = ...,
    ties: Ties = ...,
    order: Order = ...,
    winners: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def scatter(
    data: Tensor,
    indices: Tensor | Index,
    reduction: Reduction = "sum",
    *,
    axis: int = 0,
    size: int | None = None,
    initial: Tensor | float | None = None,
    out: Tensor | None = None,
    include_initial: bool = True,
    out_of_range: OutOfRange = "error",
    group_size: int = 1,
    ties: Ties = "split",
    order: Order = "accurate",
    winners: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Reduces `data` into the slots that `indices` name along an axis. See `strew.scatter` for the arguments.

    `data` and `initial` get gradients. At a tie of a maximum or minimum, `ties` gives the candidates equal shares ("split"),
    the whole gradient each ("all"), or all to the earliest ("first").
    """
    is_usual = initial is out is None and group_size == 1 and type(data) is type(indices) is Tensor and type(size) is int
    if is_usual and _modes.is_unobserved((data, indices)):
        # Most calls need nothing of what follows, and finding that out would take as long as a small scatter.
        function = Function.scatter(reduction, axis, include_initial, out_of_range, ties, order, winners)
        try:
            outputs = _calls.apply_unobserved(function, (data, indices), size, axis)
            return outputs[:2] if winners else outputs[0]  # type: ignore[return-value]
        except (InvalidValue, OverflowError):
            pass

    data = _values_like("data", data, initial) if isinstance(initial, Tensor) else _values("data", data)
    indices = _indices("indices", indices, data)
    if out is not None:
        if not isinstance(out, Tensor):
            raise TypeError(f"`out` is a {type(out).__name__}, but must be a tensor")
        if size is None and -out.dim() <= axis < out.dim():
            size = out.shape[axis]
    size = _size(indices, size)
    if group_size != 1:
        indices = _operands.grouped(as_tensor(indices), data.shape, axis, group_size)
    start = None
    if initial is not None:
        data, start = _promoted(data, _values_like("initial", initial, data))

    settings = (reduction, axis, size, bool(include_initial), out_of_range, ties, order)
    operands = (data, indices, start, out)
    is_unobserved = _modes.is_unobserved(operands)
    if is_unobserved and (out is None or (out.dtype == data.dtype and not _modes.is_recorded(operands))):
        outputs = _calls.scatter(data, indices, start, *settings, bool(winners), out)
        return outputs if winners else outputs[0]  # type: ignore[return-value]

    if out is not None and start is not None:
        # The backward pass may read it, and `out` may share its memory.
        start = start.clone()
    op = _overload(torch.ops.strew.scatter_winners if winners else torch.ops.strew.scatter, size)
    results = op(data, as_tensor(indices), start, *settings)
    if out is None:
        return results  # type: ignore[no-any-return]
    return (_store(results[0], out), results[1]) if winners else _store(results, out)


def gather(
    data: Tensor, indices: Tensor | Index, *, axis: int = 0, order: Order = "accurate", sparse_grad: bool = False
) -> Tensor:
    """Takes from `data` what `indices` name along an axis. See `strew.gather`. `order` is that of the gradient's sums.

    With `sparse_grad`, the gradient of `data` is a coalesced sparse tensor of the rows that a vector of `indices` names.
    """
    data = _values("data", data)
    indices = _indices("indices", indices, data)
    if type(indices) is Index:
        check_size(indices, data.shape[_operands.checked_axis(axis, data.dim())])
    if _modes.is_unobserved((data, indices)):
        return _calls.gather(data, indices, axis, order, sparse_grad)[0]
    output: Tensor = torch.ops.strew.gather(data, as_tensor(indices), axis, order, bool(sparse_grad))
    return output


def segment_reduce(
    data: Tensor, offsets: Tensor, reduction: Reduction = "sum", *, axis: int = 0, ties: Ties = "split", order: Order = "accurate"
) -> Tensor:
    """Reduces the run from `offsets[i]` up to `offsets[i + 1]` along an axis into slot `i`. See `strew.segment_reduce`."""
    data = _values("data", data)
    check_not_index("offsets", offsets)
    offsets = as_tensor(_indices("offsets", offsets, data))
    if _modes.is_unobserved((data, offsets)):
        return _calls.segment_reduce(data, offsets, reduction, axis, ties, order)[0]
    output: Tensor = torch.ops.strew.segment_reduce(data, offsets, reduction, axis, ties, order)
    return output


def softmax(
    data: Tensor, indices: Tensor | Index, *, axis: int = 0, size: int | None = None, order: Order = "accurate"
) -> Tensor:
    """The softmax over the updates that share a slot. See `strew.softmax`."""
    data = _values("data", data)
    indices = _indices("indices", indices, data)
    size = _size(indices, size)
    if _modes.is_unobserved((data, indices)):
        return _calls.softmax(data, indices, axis, size, order)[0]
    output: Tensor = _overload(torch.ops.strew.softmax, size)(data, as_tensor(indices), axis, size, order)
    return output


def propagate(
    x: Tensor,
    source: Tensor | Index,
    target: Tensor | Index | None = None,
    weight: Tensor | None = None,
    reduction: Reduction = "sum",
    *,
    size: int | None = None,
    offsets: Tensor | None = None,
    ties: Ties = "split",
    order: Order = "accurate",
    sparse_grad: bool = False,
) -> Tensor:
    """`scatter(weight * x[source], target, reduction, size=size)`, without storing the messages. See `strew.propagate`.

    With `sparse_grad`, the gradient of `x` is a coalesced sparse tensor of the rows that `source` names.
    """
    x = _values("x", x)
    if weight is not None:
        x, weight = _promoted(x, _values_like("weight", weight, x))
    source = _indices("source", source, x)
    check_rows(source, x)
    check_targets(target, offsets)
    ends = _indices("target", target, x) if offsets is None else _indices("offsets", offsets, x)
    size = _size(target, size)
    settings = (reduction, size, ties, order, offsets is not None, bool(sparse_grad))
    if _modes.is_unobserved((x, source, ends, weight)):
        return _calls.propagate(x, source, ends, weight, *settings)[0]
    output: Tensor = _overload(torch.ops.strew.propagate, size)(x, as_tensor(source), as_tensor(ends), weight, *settings)
    return output


def gather_dot(
    a: Tensor, b: Tensor, a_indices: Tensor | Index, b_indices: Tensor | Index, *, order: Order = "accurate"
) -> Tensor:
    """`(a[a_indices] * b[b_indices]).sum(-1)`, without storing the rows. `order` is that of the gradients' sums."""
    a = _values("a", a)
    a, b = _promoted(a, _values_like("b", b, a))
    a_indices = _indices("a_indices", a_indices, a)
    b_indices = _indices("b_indices", b_indices, b)
    check_rows(a_indices, a)
    check_rows(b_indices, b)
    if _modes.is_unobserved((a, b, a_indices, b_indices)):
        return _calls.gather_dot(a, b, a_indices, b_indices, order)[0]
    output: Tensor = torch.ops.strew.gather_dot(a, b, as_tensor(a_indices), as_tensor(b_indices), order)
    return output


def _overload(op: Any, size: object) -> Any:
    return op.traced if isinstance(size, Tensor) else op.default


def _store(output: Tensor, out: Tensor) -> Tensor:
    if out.dtype != output.dtype and not torch.is_autocast_enabled(out.device.type):
        raise error("dtype", f"`out` is {out.dtype}, but `data` is {output.dtype}")
    if out.shape != output.shape:
        raise error("shape", f"`out` has shape {tuple(out.shape)}, but the result has {tuple(output.shape)}")
    return out.copy_(output)


def _values(name: str, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    if isinstance(values, Tensor):
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise error("input", f"`{name}` has masked elements. Fill them, or leave them out.")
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


def _indices(name: str, indices: Any, data: Tensor) -> Tensor | Index:
    if isinstance(indices, (Tensor, Index)):
        return indices
    check_not_coordinates(name, indices)
    tensor = _values(name, indices).to(data.device)
    # An empty list has no dtype of its own.
    return tensor.long() if tensor.numel() == 0 else tensor


def _size(indices: object, size: Any) -> Any:
    """A tracer's size stays what it is, so that the trace follows it."""
    if size is not None and (isinstance(size, torch.SymInt) or _modes.is_traced()):
        return size
    return given_size(indices, size)


def _promoted(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Under autocast both take the wider dtype, as the operands of PyTorch's own scatters do."""
    if first.dtype == second.dtype or not torch.is_autocast_enabled(first.device.type):
        return first, second
    dtype = torch.promote_types(first.dtype, second.dtype)
    return first.to(dtype), second.to(dtype)
