"""What the functions on arrays and those on tensors both do to their arguments."""

import operator
from collections.abc import Sequence
from typing import Any

from strew._calls import check_index_dtype, check_same_dtype, checked_axis
from strew._errors import error

_MOST_SLOTS = 2**62


def checked_size(size: Any) -> int:
    try:
        count = operator.index(size)
    except TypeError:
        raise TypeError(f"`size` is {size!r}, but must be an int") from None
    if count < 0:
        raise error("attribute", f"`size` is {count}, but must not be negative")
    if count > _MOST_SLOTS:
        raise error("limit", f"there would be {count} slots")
    return count


def slots_needed(name: str, indices: Any) -> int:
    """The largest index plus 1."""
    check_index_dtype(name, indices.dtype)
    return 0 if 0 in indices.shape else checked_size(max(int(indices.max()) + 1, 0))


def length(name: str, array: Any, data: Any, axis: int) -> int:
    """The number of slots that an array in the place of the result has."""
    if array.ndim != data.ndim:
        raise error("shape", f"`{name}` has shape {tuple(array.shape)}, but `data` has {data.ndim} dimensions")
    size: int = array.shape[checked_axis(axis, data.ndim)]
    return size


def check_out(out: Any, result: Any) -> None:
    check_same_dtype("out", out.dtype, "data", result.dtype)
    if out.shape != result.shape:
        raise error("shape", f"`out` has shape {tuple(out.shape)}, but the result has {tuple(result.shape)}")


def without_repeats(indices: Any, strides: Sequence[int], data: Sequence[int], axis: int) -> Any:
    """The indices with a 1 for each dimension along which a stride of 0 broadcasts them."""
    axis = checked_axis(axis, len(data))
    parts = []
    for dimension, (size, stride, wanted) in enumerate(zip(indices.shape, strides, data, strict=False)):
        is_repeated = stride == 0 and size == wanted and dimension != axis
        parts.append(slice(1) if is_repeated else slice(None))
    return indices[tuple(parts)]


def grouped(indices: Any, data: Sequence[int], axis: int, group_size: int) -> Any:
    """The indices of groups, which have a vector for each position on the first dimension, in a shape that broadcasts."""
    if checked_axis(axis, len(data)) == 0:
        raise error("attribute", f"`axis` is {axis}, but the first dimension is that of the groups")
    if data[0] != group_size or tuple(indices.shape[:1]) != (group_size,):
        shapes = f"`data` has shape {tuple(data)} and `indices` {tuple(indices.shape)}"
        raise error("shape", f"`group_size` is {group_size} and must be the first size of both, but {shapes}")
    if indices.ndim != 2:
        return indices
    shape = [group_size] + [1] * (len(data) - 1)
    shape[axis] = indices.shape[1]
    return indices.reshape(shape)
