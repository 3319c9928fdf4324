"""Arguments as NumPy's arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from strew._errors import error

Array: TypeAlias = NDArray[Any]


def as_memory(name: str, given: Any) -> Any:
    """A plain NumPy array, or else something that gives DLPack the very values that it shows."""
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        raise error("input", f"`{name}` has masked elements. Fill them, or leave them out.")
    if hasattr(given, "resolve_neg"):
        return given.resolve_conj().resolve_neg()
    if type(given).__name__ == "PyCapsule" or (hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)):
        return given
    try:
        return np.asarray(given)
    except (TypeError, ValueError) as cause:
        raise error("input", f"`{name}` is no array: {cause}") from None


def as_array(name: str, given: Any) -> Array:
    if type(given) is np.ndarray:
        return given
    memory = as_memory(name, given)
    try:
        return memory if type(memory) is np.ndarray else np.from_dlpack(memory)
    except (AttributeError, TypeError, ValueError, BufferError, RuntimeError) as cause:
        advice = "\n`strew.torch` has the same functions for tensors." if hasattr(given, "requires_grad") else ""
        raise error("input", f"`{name}` cannot be read as an array: {cause}{advice}") from None


def as_indices(name: str, given: object) -> Array:
    if type(given) is np.ndarray:
        return given
    check_not_coordinates(name, given)
    array = as_array(name, given)
    # An empty list has no dtype of its own.
    return array.astype(np.int64) if array.size == 0 and not hasattr(given, "dtype") else array


def check_not_coordinates(name: str, given: object) -> None:
    if isinstance(given, tuple):
        advice = "Give a list or an array, and for coordinates what `np.ravel_multi_index` makes of them."
        raise error("input", f"`{name}` is a tuple, which NumPy would read as coordinates. {advice}")


def as_array_like(name: str, given: object, like: Array) -> Array:
    """A list or a number takes the dtype of `like`, unless that is no float and would change a value."""
    array = as_array(name, given)
    kinds = "biufc" if like.dtype.kind == "c" else "biuf"
    if not isinstance(given, list | tuple | int | float | complex) or array.dtype.kind not in kinds or like.dtype.kind == "M":
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(like.dtype)
    return converted if like.dtype.kind not in "bium" or np.array_equal(converted, array) else array
