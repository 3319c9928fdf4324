"""Complex numbers, dates and durations, as the plain numbers that they are stored as.

A complex number is a further axis of two floats. A date or a duration is an int64, the lowest of which is NaT.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from strew._arrays import Array
from strew._errors import error

# NumPy's letters for them.
KINDS = "cMm"

_OVERWRITES = ("none",)
_SUMS = ("sum", "add", "sub")
_MAXIMA = ("max", "amax")
_EXTREMA = (*_MAXIMA, "min", "amin")
_REDUCTIONS = {
    "c": (*_SUMS, "mean", "add_mean", *_OVERWRITES),
    "M": (*_EXTREMA, *_OVERWRITES),
    "m": (*_SUMS, *_EXTREMA, *_OVERWRITES),
}
_NAT = np.iinfo(np.int64).min

# From data, a reduction and perhaps initial values to the output, which the winners may follow.
Reduce = Callable[[Array, str, Array | None], tuple[Array, ...]]


def encoded(array: Array) -> Array:
    """A view, unless the bytes are swapped."""
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return native[..., None].view(native.real.dtype) if native.dtype.kind == "c" else native.view(np.int64)


def decoded(numbers: Array, dtype: np.dtype[Any]) -> Array:
    array = numbers.view(dtype.newbyteorder("="))
    return array[..., 0] if dtype.kind == "c" else array


def encoded_indices(indices: Array, data: Array) -> Array:
    """Indices for each element get the axis that encoding adds."""
    return indices[..., None] if data.dtype.kind == "c" and indices.ndim > 1 else indices


def check_reduction(reduction: str, data: Array) -> None:
    allowed = _REDUCTIONS[data.dtype.kind]
    if reduction.lower() not in allowed:
        raise error("dtype", f"`data` is {data.dtype}, so `reduction` must be one of {', '.join(allowed)}, not {reduction!r}")


def reduced(reduce: Reduce, data: Array, reduction: str, initial: Array | None) -> tuple[Array, ...]:
    """What `reduce` would give if it knew the dtype."""
    check_reduction(reduction, data)
    reduction = reduction.lower()
    numbers = encoded(data)
    start = None if initial is None else encoded(initial)
    if reduction in _MAXIMA:
        # A minimum passes NaT on, since that is the lowest. Negating keeps it, and reverses the order of all else.
        negated, *winners = reduce(np.negative(numbers), "min", None if start is None else np.negative(start))
        output = np.negative(negated)
    else:
        output, *winners = reduce(numbers, reduction, start)
    if data.dtype.kind == "c":
        return decoded(output, data.dtype), *[positions[..., 0] for positions in winners]
    if reduction in _SUMS:
        output[reduce(numbers == _NAT, "max", None if start is None else start == _NAT)[0]] = _NAT
    if data.dtype.kind == "M" and initial is None:
        # No date is neutral, so a slot without one has none.
        output[~reduce(np.broadcast_to(True, data.shape), "max", None)[0]] = _NAT
    return decoded(output, data.dtype), *winners


def in_one_unit(data: Array, initial: Array) -> tuple[Array, Array]:
    """Dates or durations of two units both take the finer, and any other dtypes must be the same."""
    if data.dtype.kind == initial.dtype.kind != "c":
        for dtype in (initial.dtype, data.dtype):
            if np.can_cast(data.dtype, dtype) and np.can_cast(initial.dtype, dtype):
                return data.astype(dtype, copy=False), initial.astype(dtype, copy=False)
    if data.dtype.name != initial.dtype.name:
        raise error("dtype", f"`initial` is {initial.dtype}, but `data` is {data.dtype}")
    return data, initial
