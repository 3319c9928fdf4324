"""The five functions on NumPy's arrays."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from strew import _calls, _operands
from strew._arrays import Array, as_array, as_array_like, as_indices
from strew._errors import error
from strew._index import Index, check_not_index, check_size, slots_of
from strew._kernels import Kernels
from strew._native import Library
from strew._threads import get_num_threads

_KERNELS = Kernels(Library.numpy())


@overload
def scatter(
    data: object,
    indices: object,
    reduction: str = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: object = ...,
    out: Array | None = ...,
    include_initial: bool = ...,
    out_of_range: str = ...,
    group_size: int = ...,
    ties: str = ...,
    winners: Literal[False] = ...,
) -> Array: ...


@overload
def scatter(
    data: object,
    indices: object,
    reduction: str = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: object = ...,
    out: Array | None = ...,
    include_initial: bool = ...,
    out_of_range: str = ...,
    group_size: int = ...,
    ties: str = ...,
    winners: Literal[True],
) -> tuple[Array, NDArray[np.int64]]: ...


def scatter(
    data: object,
    indices: object,
    reduction: str = "sum",
    *,
    axis: int = 0,
    size: int | None = None,
    initial: object = None,
    out: Array | None = None,
    include_initial: bool = True,
    out_of_range: str = "error",
    group_size: int = 1,
    ties: str = "all",
    winners: bool = False,
) -> Array | tuple[Array, NDArray[np.int64]]:
    """Reduces `data` into the slots that `indices` name along an axis, in the order of the data.

    >>> scatter([1.0, 2.0, 4.0], [0, 0, 2])
    array([3., 0., 4.])

    Args:
        data: The updates: an array of any strides, a list, or anything with `__dlpack__`.
        indices: A vector with one index for each slice along the axis, or an array of the data's rank with one for each
            element, broadcast where a dimension is 1, or an `Index`.
        reduction: "sum", "mean", "max", "min", "mul", "sub", "div", "add_mean", or "none", where the last update wins.
        axis: The axis of `data` that the slots replace.
        size: The number of slots. The default is that of `initial` or `out`, or else the largest index plus 1.
        initial: What the slots start from: an array or one number. Without it, a slot that gets no update is 0, or 1 in a
            product.
        out: The array to overwrite with the result. Give it as `initial` too, to add into it. An error leaves it unchanged.
        include_initial: Whether a slot that gets an update still uses its initial value.
        out_of_range: "error", or "skip" to drop the updates whose index is outside [0, size), such as a padding of -1.
        group_size: Above 1, the first size of `data` and `indices`, which then has a vector for each group.
        ties: Who gets the gradient of a maximum: "all", "split" or "first". It never changes a result.
        winners: Whether to give also the position of the update that each slot holds, or -1. For "max", "min" and "none".
    """
    data = as_array("data", data)
    indices = _indices("indices", indices, data, axis)
    if initial is not None:
        initial = as_array_like("initial", initial, data)
        if size is None and initial.ndim > 0:
            size = _operands.length("initial", initial, data, axis)
    if out is not None:
        _check_writable(out)
        if size is None:
            size = _operands.length("out", out, data, axis)
    size = slots_of("indices", indices, size)
    if group_size != 1:
        indices = _operands.grouped(indices._array if isinstance(indices, Index) else indices, data.shape, axis, group_size)
    if isinstance(initial, np.ndarray) and initial.ndim == 0:
        shape = list(data.shape)
        shape[_calls.checked_axis(axis, data.ndim)] = size
        initial = np.broadcast_to(initial, shape)

    settings = (size, reduction, axis, include_initial, out_of_range, ties, winners)
    results: Any = _KERNELS.run(_calls.scatter, get_num_threads(), (data, indices, initial), settings)
    if out is None:
        return results  # type: ignore[no-any-return]
    output = results[0] if winners else results
    _operands.check_out(out, output)
    out[...] = output
    return (out, results[1]) if winners else out


def gather(data: object, indices: object, *, axis: int = 0) -> Array:
    """Takes from `data` what `indices` name along an axis. A negative index is an error.

    `indices` is a vector that names whole slices, or has the data's rank and names elements, broadcast where a dimension is 1.

    >>> gather([10, 20, 30], [2, 2, 0])
    array([30, 30, 10])
    """
    data = as_array("data", data)
    size = data.shape[_calls.checked_axis(axis, data.ndim)]
    check_size(indices, size)
    operands = (data, _indices("indices", indices, data, axis))
    output: Array = _KERNELS.run(_calls.gather, get_num_threads(), operands, (size, axis))
    return output


def segment_reduce(data: object, offsets: object, reduction: str = "sum", *, axis: int = 0) -> Array:
    """Reduces the run from `offsets[i]` up to `offsets[i + 1]` along an axis into slot `i`, as `scatter` would.

    >>> segment_reduce([1, 2, 3, 4], [0, 3, 3, 4])
    array([6, 0, 4])
    """
    check_not_index("offsets", offsets)
    offsets = as_indices("offsets", offsets)
    settings = (max(offsets.size - 1, 0), reduction, axis, "all")
    output: Array = _KERNELS.run(_calls.segment_reduce, get_num_threads(), (as_array("data", data), offsets), settings)
    return output


def softmax(data: object, indices: object, *, axis: int = 0, size: int | None = None) -> Array:
    """The softmax over the updates that share a slot. It has the shape of `data`, and the arguments are `scatter`'s.

    >>> softmax([1.0, 1.0, 5.0], [0, 0, 1])
    array([0.5, 0.5, 1. ])
    """
    data = as_array("data", data)
    indices = _indices("indices", indices, data, axis)
    output: Array = _KERNELS.run(_calls.softmax, get_num_threads(), (data, indices), (slots_of("indices", indices, size), axis))
    return output


def propagate(
    x: object, source: object, target: object, weight: object = None, reduction: str = "sum", *, size: int | None = None
) -> Array:
    """`scatter(weight * x[source], target, reduction, size=size)`, without storing the messages.

    `weight` has one number for each edge, or more dimensions, which line up with those of `x` from the first.

    >>> propagate([1.0, 10.0], [0, 1, 1], [1, 1, 0], [2.0, 3.0, 4.0])
    array([40., 32.])
    """
    x = as_array("x", x)
    if x.ndim > 0:
        check_size(source, len(x))
    source = source if isinstance(source, Index) else as_indices("source", source)
    target = target if isinstance(target, Index) else as_indices("target", target)
    operands = (x, source, target, None if weight is None else as_array_like("weight", weight, x))
    output: Array = _KERNELS.run(
        _calls.propagate, get_num_threads(), operands, (slots_of("target", target, size), reduction, "all")
    )
    return output


def _indices(name: str, given: object, data: Array, axis: int) -> Array | Index:
    if type(given) is Index:
        return given
    indices = as_indices(name, given)
    if indices.ndim > 1 and 0 in indices.strides:
        indices = _operands.without_repeats(indices, indices.strides, data.shape, axis)
    return indices


def _check_writable(out: object) -> None:
    if not isinstance(out, np.ndarray):
        raise error("input", f"`out` is a {type(out).__name__}, but must be a NumPy array")
    if not out.flags.writeable:
        raise error("input", "`out` is read-only")
