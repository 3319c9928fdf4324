"""`strew.Index`"""

from typing import Any

import numpy as np

from strew._arrays import Array, as_indices
from strew._calls import check_index_dtype
from strew._errors import error
from strew._native import Prepared
from strew._operands import checked_size, slots_needed


class Index:
    """Indices into `size` slots, which stand wherever indices do.

    They are checked and copied once, and the buckets that a scatter sorts them into are kept for later calls.
    """

    __module__ = "strew"

    def __init__(self, indices: object, size: int) -> None:
        given = as_indices("indices", indices)
        check_index_dtype("indices", given.dtype)
        self._size = checked_size(size)
        self._array: Array = np.array(given, given.dtype.name, order="C")
        outside = np.argwhere((self._array < 0) | (self._array >= self._size))
        if len(outside):
            position = outside[0].tolist()
            value = self._array[tuple(position)]
            raise error("index_out_of_range", f"index {value} at position {position} is outside [0, {self._size})")
        self._prepared = Prepared(self._array)

    @property
    def size(self) -> int:
        """The number of slots."""
        return self._size

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the indices."""
        return self._array.shape

    def __repr__(self) -> str:
        return f"<strew.Index of shape {self.shape} into {self._size} slots>"

    def __reduce__(self) -> tuple[type["Index"], tuple[Array, int]]:
        return Index, (self._array, self._size)


def check_size(indices: object, slots: int) -> None:
    if type(indices) is Index and indices._size != slots:
        raise error("shape", f"the Index is into {indices._size} slots, but there are {slots}")


def slots_of(name: str, indices: Any, size: int | None) -> int:
    """The number of slots: `size`, or else that of an `Index`, or else the largest index plus 1."""
    if size is None:
        return indices._size if type(indices) is Index else slots_needed(name, indices)
    size = checked_size(size)
    check_size(indices, size)
    return size


def check_not_index(name: str, given: object) -> None:
    if isinstance(given, Index):
        raise TypeError(f"`{name}` is an Index, but must be the positions at which the runs start and end")
