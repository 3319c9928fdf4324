"""The five functions on NumPy's arrays."""

from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from strew import _groups
from strew._index import Index
from strew._kernels import Kernels
from strew._native import Graph, Program

Array: TypeAlias = NDArray[Any]


def _convert(values: Any) -> Array:
    if isinstance(values, list) and not values:
        return np.empty(0, np.int64)
    return np.asarray(values) if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__") else np.from_dlpack(values)


_KERNELS = Kernels(_convert, Graph.compile, Program.run)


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
    if group_size != 1:
        indices = np.reshape(
            _convert(indices), _groups.index_shape(_convert(indices).shape, _convert(data).shape, axis, group_size)
        )
    if initial is not None and np.ndim(_convert(initial)) == 0:
        like = _KERNELS.scatter(
            data, indices, None, None, reduction, axis, size if out is None else out.shape[axis], True, out_of_range, False
        )
        initial = np.full_like(like, initial)
    return _KERNELS.scatter(data, indices, initial, out, reduction, axis, size, include_initial, out_of_range, winners)  # type: ignore[no-any-return]


def gather(data: object, indices: object | Index, *, axis: int = 0) -> Array:
    """Takes from `data` what `indices` name along an axis. A negative index is an error.

    `indices` is a vector that names whole slices, or has the data's rank and names elements, broadcast where a dimension is 1.

    >>> gather([10, 20, 30], [2, 2, 0])
    array([30, 30, 10])
    """
    return _KERNELS.gather(data, indices, axis)  # type: ignore[no-any-return]


def segment_reduce(data: object, offsets: object, reduction: str = "sum", *, axis: int = 0) -> Array:
    """Reduces the run from `offsets[i]` up to `offsets[i + 1]` along an axis into slot `i`, as `scatter` would.

    >>> segment_reduce([1, 2, 3, 4], [0, 3, 3, 4])
    array([6, 0, 4])
    """
    return _KERNELS.segment_reduce(data, offsets, reduction, axis)  # type: ignore[no-any-return]


def softmax(data: object, indices: object, *, axis: int = 0, size: int | None = None) -> Array:
    """The softmax over the updates that share a slot. It has the shape of `data`, and the arguments are `scatter`'s.

    >>> softmax([1.0, 1.0, 5.0], [0, 0, 1])
    array([0.5, 0.5, 1. ])
    """
    return _KERNELS.softmax(data, indices, axis, size)  # type: ignore[no-any-return]


def propagate(
    x: object, source: object, target: object, weight: object = None, reduction: str = "sum", *, size: int | None = None
) -> Array:
    """`scatter(weight * x[source], target, reduction, size=size)`, without storing the messages.

    `weight` has one number for each edge, or more dimensions, which line up with those of `x` from the first.

    >>> propagate([1.0, 10.0], [0, 1, 1], [1, 1, 0], [2.0, 3.0, 4.0])
    array([40., 32.])
    """
    return _KERNELS.propagate(x, source, target, weight, reduction, size)  # type: ignore[no-any-return]
