"""What the functions on arrays and those on tensors both do to their arguments. A size may be a tracer's symbol."""

import operator
from collections.abc import Sequence
from typing import Any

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


def checked_axis(axis: Any, rank: int) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"`axis` is {axis!r}, but must be an int")
    if not -rank <= axis < rank:
        raise error("attribute", f"`axis` is {axis}, but must lie within [{-rank}, {rank})")
    return int(axis) % rank


def resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    axis = checked_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def shape_of_updates(data: Sequence[int], count: int, initial: Sequence[int], axis: int) -> tuple[int, ...]:
    """What the data is broadcast to for a vector of `count` indices, as in `np.add.at`. `initial` may be empty."""
    shape = resized(initial or data or (count,), axis, count)
    pairs = zip(reversed(data), reversed(shape), strict=False)
    if len(data) > len(shape) or not all(size == wanted or size == 1 for size, wanted in pairs):
        others = "`indices` and `initial` ask" if initial else "`indices` asks"
        raise error("shape", f"`data` has shape {tuple(data)}, but {others} for {shape}")
    return shape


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
