"""`strew.Index`"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from strew._errors import error


class Index:
    """Indices into `size` slots that are checked, copied and bucketed once. It stands wherever indices do."""

    __module__ = "strew"

    def __init__(self, indices: object, size: int) -> None:
        self._array: NDArray[Any] = np.asarray(indices).copy()
        self.size = size
        outside = self._array[(self._array < 0) | (self._array >= size)]
        if outside.size:
            raise error("index_out_of_range", f"index {outside[0]} is outside [0, {size})")
