"""Groups, as PopART has them: a vector of indices for each position on the first dimension."""

from collections.abc import Sequence

from strew._errors import error


def index_shape(indices: Sequence[int], data: Sequence[int], axis: int, group_size: int) -> list[int]:
    """The shape in which the indices of `group_size` groups broadcast against the data."""
    rank = len(data)
    if not (0 < axis < rank or -rank < axis < 0):
        raise error("attribute", f"`axis` is {axis}, but with groups must be a dimension of `data` other than the first")
    if data[0] != group_size or tuple(indices[:1]) != (group_size,):
        shapes = f"`data` has shape {tuple(data)} and `indices` {tuple(indices)}"
        raise error("shape", f"`group_size` is {group_size} and must be the first size of both, but {shapes}")
    if len(indices) != 2:
        return list(indices)
    shape = [group_size] + [1] * (rank - 1)
    shape[axis] = indices[1]
    return shape
