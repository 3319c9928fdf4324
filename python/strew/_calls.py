"""Checks the arguments of the five functions in Python's words, and chooses the graph that computes each call.

Each function takes the types of the operands, then the number of slots, and then the settings.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from strew import _graphs
from strew._errors import error
from strew._graphs import Json, Layout, Rule, Shape, shape_names

# The dtype, of NumPy or of PyTorch, and the shape.
Typed: TypeAlias = tuple[Any, tuple[int, ...]]

_INTEGERS = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_ANY = ("bool", *_INTEGERS, *_FLOATS)
# Larger calls gain from threads, and from the buffers that programs reuse.
_MOST_EAGER_ELEMENTS = 8192


@dataclass(frozen=True)
class Eager:
    """A call as the eager API makes it."""

    axis: int
    reduction: str | None
    """`None` for a gather."""

    def pullback(self) -> "Eager | None":
        """A sum and a gather are each other's."""
        return {None: Eager(self.axis, "sum"), "sum": Eager(self.axis, None)}.get(self.reduction)


@dataclass(frozen=True)
class Call:
    """A graph, which serves every size."""

    build: Callable[..., Json]
    arguments: tuple[object, ...]
    inputs: tuple[str, ...]
    """The graph's name for each operand."""
    eager: Eager | None = field(default=None, compare=False)
    """The same, if it is small and plain."""

    def graph(self) -> Json:
        return self.build(*self.arguments)


def scatter(
    data: Typed,
    indices: Typed,
    initial: Typed | None,
    slots: int,
    reduction: str,
    axis: int,
    include_initial: bool,
    out_of_range: str,
    ties: str,
    winners: bool,
) -> Call:
    layout = _layout(data, indices, axis)
    _check_length("indices", indices, data, layout)
    rule = _rule(reduction, ties, bool(include_initial), out_of_range)
    initial_shape = None if initial is None else _initial_shape(initial, data, layout, slots)
    is_plain = initial is None and not winners and out_of_range == "error"
    eager = _eager(layout, reduction, data, max(slots, *indices[1])) if is_plain else None
    return Call(_graphs.scatter, (layout, rule, initial_shape, bool(winners)), ("data", "indices", "initial"), eager)


def gather(data: Typed, indices: Typed, slots: int, axis: int) -> Call:
    layout = _layout(data, indices, axis)
    return Call(_graphs.gather, (layout,), ("data", "indices"), _eager(layout, None, data, max(slots, *indices[1])))


def segment_reduce(data: Typed, offsets: Typed, slots: int, reduction: str, axis: int, ties: str) -> Call:
    rank = len(data[1])
    dtype = _dtype("data", data, _ANY)
    layout = Layout(dtype, rank, checked_axis(axis, rank), _dtype("offsets", offsets, _INTEGERS), ("slots + 1",))
    if tuple(offsets[1]) != (slots + 1,):
        raise error("shape", f"`offsets` has shape {tuple(offsets[1])}, but must be a vector that is not empty")
    return Call(_graphs.segment_reduce, (layout, _rule(reduction, ties)), ("data", "offsets"))


def softmax(data: Typed, indices: Typed, slots: int, axis: int) -> Call:
    _dtype("data", data, _FLOATS)
    layout = _layout(data, indices, axis)
    _check_length("indices", indices, data, layout)
    return Call(_graphs.softmax, (layout,), ("data", "indices"))


def propagate(x: Typed, source: Typed, target: Typed, weight: Typed | None, slots: int, reduction: str, ties: str) -> Call:
    dtype = _dtype("x", x, _ANY)
    source_dtype = _dtype("source", source, _INTEGERS)
    if not x[1]:
        raise error("shape", "`x` is one number, but must have a row for each node")
    if len(source[1]) != 1 or tuple(target[1]) != tuple(source[1]):
        shapes = f"`source` has shape {tuple(source[1])} and `target` {tuple(target[1])}"
        raise error("shape", f"{shapes}, but they must be vectors of one length")
    layout = Layout(dtype, len(x[1]), 0, _dtype("target", target, _INTEGERS), ("updates",))
    weight_shape = None
    if weight is not None:
        check_same_dtype("weight", weight[0], "x", x[0])
        weight_shape = _lined_up("weight", weight[1], "the messages", (*source[1], *x[1][1:]), 0)
    arguments = (layout, _rule(reduction, ties), source_dtype, weight_shape)
    return Call(_graphs.propagate, arguments, ("x", "source", "indices", "weight"))


@cache
def dtype_name(dtype: object) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def check_index_dtype(name: str, dtype: object) -> None:
    _dtype(name, (dtype, ()), _INTEGERS)


def check_same_dtype(name: str, dtype: object, other_name: str, other: object) -> None:
    if dtype_name(dtype) != dtype_name(other):
        raise error("dtype", f"`{name}` is {dtype_name(dtype)}, but `{other_name}` is {dtype_name(other)}")


def checked_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"`axis` is {axis!r}, but must be an int")
    if not -rank <= axis < rank:
        raise error("attribute", f"`axis` is {axis}, but `data` has {rank} dimensions")
    return int(axis) % rank


def _eager(layout: Layout, reduction: str | None, data: Typed, longest: int) -> Eager | None:
    """`longest` is the greater of the numbers of slots and of updates."""
    slice_size = math.prod(size for dimension, size in enumerate(data[1]) if dimension != layout.axis)
    has_kernel = layout.dtype in ("float32", "float64") and layout.index_dtype in ("int32", "int64")
    if has_kernel and layout.index_shape == ("updates",) and max(slice_size, 1) * longest <= _MOST_EAGER_ELEMENTS:
        return Eager(layout.axis, reduction)
    return None


def _dtype(name: str, typed: Typed, allowed: Sequence[str]) -> str:
    dtype = dtype_name(typed[0])
    if dtype not in allowed:
        raise error("dtype", f"`{name}` is {dtype}, but must be one of {', '.join(allowed)}")
    return dtype


def _rule(reduction: str, ties: str, include_initial: bool = True, out_of_range: str = "error") -> Rule:
    if not isinstance(reduction, str):
        raise TypeError(f"`reduction` is {reduction!r}, but must be a str")
    _check_choice("ties", ties, ("all", "split", "first"))
    _check_choice("out_of_range", out_of_range, ("error", "skip"))
    return Rule(reduction, include_initial, out_of_range, ties)


def _check_choice(name: str, given: str, allowed: tuple[str, ...]) -> None:
    if given not in allowed:
        raise error("attribute", f"`{name}` is {given!r}, but must be one of {allowed}")


def _layout(data: Typed, indices: Typed, axis: int) -> Layout:
    """The length of the indices along the axis is their own."""
    dtype = _dtype("data", data, _ANY)
    index_dtype = _dtype("indices", indices, _INTEGERS)
    rank = len(data[1])
    axis = checked_axis(axis, rank)
    if len(indices[1]) == 1:
        return Layout(dtype, rank, axis, index_dtype, ("updates",))
    if len(indices[1]) <= axis:
        raise error("shape", f"`indices` has shape {tuple(indices[1])}, but must be a vector or have the axis {axis}")
    updates = (*data[1][:axis], indices[1][axis], *data[1][axis + 1 :])
    return Layout(dtype, rank, axis, index_dtype, _lined_up("indices", indices[1], "`data`", updates, axis))


def _check_length(name: str, indices: Typed, data: Typed, layout: Layout) -> None:
    length = indices[1][layout.index_shape.index("updates")]
    if length != data[1][layout.axis]:
        raise error("shape", f"`{name}` has the length {length} along the axis, but `data` has shape {tuple(data[1])}")


def _lined_up(name: str, shape: Sequence[int], other_name: str, other: Sequence[int], axis: int) -> Shape:
    """`shape` in the names of the other's sizes, with which it lines up from the first dimension."""
    pairs = list(zip(shape, other, strict=False))
    if len(shape) > len(other) or any(size not in (1, wanted) for size, wanted in pairs):
        raise error("shape", f"`{name}` has shape {tuple(shape)}, which does not broadcast against {other_name}: {tuple(other)}")
    names = shape_names(len(other), axis, "updates")
    return tuple(names[dimension] if size == wanted else 1 for dimension, (size, wanted) in enumerate(pairs))


def _initial_shape(initial: Typed, data: Typed, layout: Layout, slots: int) -> Shape:
    """Off the axis it may be larger than the data, of which only its leading corner then gets any."""
    check_same_dtype("initial", initial[0], "data", data[0])
    least = (*data[1][: layout.axis], slots, *data[1][layout.axis + 1 :])
    shape = tuple(initial[1])
    if len(shape) != len(least) or shape[layout.axis] != slots or any(map(int.__lt__, shape, least)):
        raise error("shape", f"`initial` has shape {shape}, but `data` and the size {slots} ask for {least}")
    names = shape_names(layout.rank, layout.axis, "slots")
    return tuple(name if size == wanted else f"larger_{name}" for name, size, wanted in zip(names, shape, least, strict=True))
