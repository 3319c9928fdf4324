"""Arrays and indices of every dtype and layout."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

INTEGERS = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
EXACT_FLOATS = ["float32", "float64"]
LAYOUTS = ["dense", "fortran", "reversed", "every other", "swapped", "unaligned", "read-only"]


def in_layout(array, layout):
    """The same values, lying differently in memory."""
    match layout:
        case "fortran":
            return np.asfortranarray(array)
        case "reversed":
            return np.flip(np.flip(array).copy())
        case "every other":
            return np.repeat(array, 2, axis=-1)[..., ::2]
        case "swapped":
            return array.astype(array.dtype.newbyteorder())
        case "unaligned":
            shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
            shifted[...] = array
            return shifted
        case "read-only":
            frozen = array.copy()
            frozen.flags.writeable = False
            return frozen
    return array.copy()


@st.composite
def arrays(draw, dtype, shape):
    """Floats have ties, zeros and sums that round. Integers overflow."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        values = np.where(random.random(shape) < 0.4, random.integers(-2, 3, shape), random.normal(size=shape))
    elif dtype.kind == "b":
        values = random.random(shape) < 0.5
    else:
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return in_layout(values.astype(dtype), draw(st.sampled_from(LAYOUTS)))


@st.composite
def indices(draw, shape, size):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = random.integers(0, max(size, 1), shape).astype(draw(st.sampled_from(INTEGERS)))
    return in_layout(values, draw(st.sampled_from(LAYOUTS)))


@dataclass
class Case:
    data: np.ndarray
    indices: np.ndarray
    axis: int
    size: int
    each: np.ndarray
    """The index of each element of the data."""

    @property
    def slots_shape(self):
        shape = list(self.data.shape)
        shape[self.axis] = self.size
        return tuple(shape)

    @property
    def coordinates(self):
        """Where each element of the data goes, as NumPy indexes."""
        coordinates = list(np.indices(self.data.shape))
        coordinates[self.axis] = self.each
        return tuple(coordinates)


@st.composite
def cases(draw, dtypes):
    shape = draw(st.lists(st.sampled_from([2, 3, 1, 5, 9, 0]), min_size=1, max_size=3))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    size = draw(st.integers(1 if shape[axis] else 0, 4))
    form = draw(st.sampled_from(["vector", "full", "partial", "stride 0"]))
    index_shape = [length if form == "full" or (form == "partial" and draw(st.booleans())) else 1 for length in shape]
    index_shape[axis] = shape[axis]
    laid_out = draw(indices(index_shape, size))
    each = np.broadcast_to(laid_out, shape)
    given = {"vector": laid_out.reshape(-1), "stride 0": each}.get(form, laid_out)
    return Case(draw(arrays(draw(st.sampled_from(dtypes)), shape)), given, axis, size, each.astype(np.int64))
