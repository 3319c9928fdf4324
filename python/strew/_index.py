"""`strew.Index`"""

from typing import Any

import numpy as np

from strew import _native
from strew._arrays import Array, as_indices
from strew._errors import error
from strew._operands import checked_size


class Index:
    """Indices into `size` slots, which stand wherever indices do.

    They are checked and copied once, and what scatters derive from them, such as their sort by slot, is kept for later calls.
    """

    __module__ = "strew"

    def __init__(self, indices: object, size: int) -> None:
        given = as_indices("indices", indices)
        self._hold(np.array(given, given.dtype.newbyteorder("="), order="C"))
        self._size = checked_size(size)
        outside = np.argwhere((self._array < 0) | (self._array >= self._size))
        if len(outside):
            position = outside[0].tolist()
            value = self._array[tuple(position)]
            raise error("index_out_of_range", f"index {value} at position {position} is outside [0, {self._size})")

    @staticmethod
    def _unchecked(array: Array) -> "Index":
        """It takes the array over, and has no size, so only a routine may read it."""
        index = object.__new__(Index)
        index._hold(array)
        return index

    def _hold(self, array: Array) -> None:
        self._native = _native.Index(array)
        self._array = array
        self._dtype = array.dtype.name

    @property
    def size(self) -> int:
        """The number of slots."""
        return self._size

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the indices."""
        return self._array.shape

    @property
    def dtype(self) -> str:
        """The name of their dtype."""
        return self._dtype

    def __repr__(self) -> str:
        return f"<strew.Index of shape {self.shape} into {self._size} slots>"

    def __reduce__(self) -> tuple[type["Index"], tuple[Array, int]]:
        return Index, (self._array, self._size)


def check_size(indices: object, slots: int) -> None:
    if type(indices) is Index and indices._size != slots:
        raise error("shape", f"the Index is into {indices._size} slots, but there are {slots}")


def check_rows(indices: object, table: Any) -> None:
    if type(indices) is Index and table.ndim > 0:
        check_size(indices, table.shape[0])


def check_targets(target: object, offsets: object) -> None:
    if (target is None) == (offsets is None):
        raise TypeError("either `target` or `offsets` must be given, and not both")
    check_not_index("offsets", offsets)


def given_size(indices: object, size: Any) -> Any:
    """The number of slots, if `size` or an `Index` tells it."""
    if size is None:
        return indices._size if type(indices) is Index else None
    size = checked_size(size)
    check_size(indices, size)
    return size


def check_not_index(name: str, given: object) -> None:
    if isinstance(given, Index):
        raise TypeError(f"`{name}` is an Index, but must be the positions at which the runs start and end")
