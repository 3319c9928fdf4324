"""Arguments as NumPy's arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from strew._errors import error

Array: TypeAlias = NDArray[Any]


def as_array(name: str, given: Any) -> Array:
    if type(given) is np.ndarray:
        return given
    try:
        is_foreign = hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)
        return np.from_dlpack(given) if is_foreign else np.asarray(given)
    except (TypeError, ValueError, BufferError, RuntimeError) as cause:
        advice = "\n`strew.torch` has the same functions for tensors." if hasattr(given, "requires_grad") else ""
        raise error("input", f"`{name}` cannot be read as an array: {cause}{advice}") from None


def as_indices(name: str, given: object) -> Array:
    array = as_array(name, given)
    # An empty list has no dtype of its own.
    return array.astype(np.int64) if array.size == 0 and not hasattr(given, "dtype") else array


def as_array_like(name: str, given: object, like: Array) -> Array:
    """A list or a number takes the dtype of `like`, unless that is no float and would change a value."""
    array = as_array(name, given)
    if not isinstance(given, list | tuple | int | float) or array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(like.dtype)
    return converted if like.dtype.kind not in "biu" or np.array_equal(converted, array) else array
