"""The functions on NumPy's arrays."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from strew import _encodings, _operands
from strew._arrays import Array, as_array, as_array_like, as_indices
from strew._choices import Order, OutOfRange, Reduction, Ties
from strew._errors import InvalidValue, error
from strew._index import Index, check_not_index, check_rows, check_size, check_targets, given_size
from strew._native import Function, Library

_NUMPY = Library.numpy()


@overload
def scatter(
    data: object,
    indices: object,
    reduction: Reduction = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: object = ...,
    out: Array | None = ...,
    include_initial: bool = ...,
    out_of_range: OutOfRange = ...,
    group_size: int = ...,
    ties: Ties = ...,
    order: Order = ...,
    winners: Literal[False] = ...,
) -> Array: ...


@overload
def scatter(
    data: object,
    indices: object,
    reduction: Reduction = ...,
    *,
    axis: int = ...,
    size: int | None = ...,
    initial: object = ...,
    out: Array | None = ...,
    include_initial: bool = ...,
    out_of_range: OutOfRange = ...,
    group_size: int = ...,
    ties: Ties = ...,
    order: Order = ...,
    winners: Literal[True],
) -> tuple[Array, NDArray[np.int64]]: ...


def scatter(
    data: object,
    indices: object,
    reduction: Reduction = "sum",
    *,
    axis: int = 0,
    size: int | None = None,
    initial: object = None,
    out: Array | None = None,
    include_initial: bool = True,
    out_of_range: OutOfRange = "error",
    group_size: int = 1,
    ties: Ties = "split",
    order: Order = "accurate",
    winners: bool = False,
) -> Array | tuple[Array, NDArray[np.int64]]:
    """Reduces `data` into the slots that `indices` name along an axis, in the order of the data.

    >>> scatter([1.0, 2.0, 4.0], [0, 0, 2])
    array([3., 0., 4.])

    Args:
        data: The updates: an array of any strides, a list, or anything with `__dlpack__`. With a vector of indices it is
            broadcast as in `np.add.at`, so one number can serve as every update.
        indices: A vector with one index for each slice along the axis, or an array of the data's rank with one for each
            element, broadcast where a dimension is 1, or an `Index`.
        reduction: "sum", "mean", "max", "min", "mul", "sub", "div", "add_mean", or "none", where the last update wins.
        axis: The axis of `data` that the slots replace.
        size: The number of slots. The default is that of `initial` or `out`, or else the largest index plus 1.
        initial: What the slots start from: an array or one number. Without it, a slot that gets no update is 0, or 1 in a
            product.
        out: The array to overwrite with the result. Give it as `initial` too, to add into it. An error leaves it unchanged.
        include_initial: Whether a slot that gets an update still uses its initial value.
        out_of_range: "error", or "skip" to drop the updates whose index is outside [0, size), such as a padding of -1.
        group_size: The number of independent scatters. Above 1, axis 0 of `data` and of `indices` counts them.
        ties: Who gets the gradient of a maximum: "all", "split" or "first". It never changes a result.
        order: "accurate", which keeps long sums of floats accurate, or "exact", the plain left fold of `np.add.at`.
        winners: Whether to give also the position of the update that each slot holds, or -1. For "max", "min" and "none".
    """
    function = Function.scatter(reduction, axis, include_initial, out_of_range, ties, order, winners)
    outputs: Any
    if type(data) is type(indices) is np.ndarray and initial is out is None and group_size == 1:
        # Most calls need nothing of what follows, and finding that out would take as long as a small scatter.
        try:
            outputs = function.run(_NUMPY, size, (data, indices))
            return outputs if winners else outputs[0]
        except (InvalidValue, OverflowError, TypeError):
            pass

    data = as_array_like("data", data, initial) if isinstance(initial, np.ndarray) else as_array("data", data)
    indices = _indices("indices", indices)
    size = given_size(indices, size)
    if group_size != 1:
        indices = _operands.grouped(_array_of(indices), data.shape, axis, group_size)
    table = None if out is None else _writable(out)
    start = None if initial is None else as_array_like("initial", initial, data)
    if len(indices.shape) == 1:
        shape = _operands.shape_of_updates(data.shape, indices.shape[0], () if start is None else start.shape, axis)
        data = data if shape == data.shape else np.broadcast_to(data, shape)
    if size is None and table is not None and table.ndim == data.ndim:
        size = table.shape[_operands.checked_axis(axis, data.ndim)]
    if start is not None and start.ndim == 0:
        slots = _slots_needed(_array_of(indices)) if size is None else size
        start = np.broadcast_to(start, _operands.resized(data.shape, axis, slots))

    if data.dtype.kind in _encodings.KINDS:
        axis = _operands.checked_axis(axis, data.ndim)
        indices = _encodings.encoded_indices(_array_of(indices), data)
        if start is not None:
            data, start = _encodings.in_one_unit(data, start)

        def reduce(numbers: Array, reduction: str, start: Array | None) -> tuple[Array, ...]:
            function = Function.scatter(reduction, axis, include_initial, out_of_range, ties, order, winners)
            return function.run(_NUMPY, size, (numbers, indices) if start is None else (numbers, indices, start))

        outputs = _encodings.reduced(reduce, data, reduction, start)
        if table is not None:
            _store(outputs[0], table)
            outputs = (out, *outputs[1:])
    else:
        operands = (data, indices) if start is None else (data, indices, start)
        outputs = (
            function.run(_NUMPY, size, operands) if table is None else (out, *function.run_into(_NUMPY, size, operands, table))
        )
    return outputs if winners else outputs[0]


def gather(data: object, indices: object, *, axis: int = 0) -> Array:
    """Takes from `data` what `indices` name along an axis. A negative index is an error.

    `indices` is a vector that names whole slices, or has the data's rank and names elements, broadcast where a dimension is 1.

    >>> gather([10, 20, 30], [2, 2, 0])
    array([30, 30, 10])
    """
    data = as_array("data", data)
    indices = _indices("indices", indices)
    axis = _operands.checked_axis(axis, data.ndim)
    check_size(indices, data.shape[axis])
    if data.dtype.kind in _encodings.KINDS:
        numbers = gather(_encodings.encoded(data), _encodings.encoded_indices(_array_of(indices), data), axis=axis)
        return _encodings.decoded(numbers, data.dtype)
    output: Array = Function.gather(axis, "accurate").run(_NUMPY, None, (data, indices))[0]
    return output


def segment_reduce(
    data: object, offsets: object, reduction: Reduction = "sum", *, axis: int = 0, order: Order = "accurate"
) -> Array:
    """Reduces the run from `offsets[i]` up to `offsets[i + 1]` along an axis into slot `i`, as `scatter` would.

    >>> segment_reduce([1, 2, 3, 4], [0, 3, 3, 4])
    array([6, 0, 4])
    """
    check_not_index("offsets", offsets)
    data = as_array("data", data)
    offsets = as_indices("offsets", offsets)
    axis = _operands.checked_axis(axis, data.ndim)

    def reduce(numbers: Array, reduction: str, _: None = None) -> tuple[Array, ...]:
        return Function.segment_reduce(reduction, axis, "split", order).run(_NUMPY, None, (numbers, offsets))

    return _reduced(reduce, data, reduction)


def softmax(data: object, indices: object, *, axis: int = 0, size: int | None = None, order: Order = "accurate") -> Array:
    """The softmax over the updates that share a slot. It has the shape of `data`, and the arguments are `scatter`'s.

    >>> softmax([1.0, 1.0, 5.0], [0, 0, 1])
    array([0.5, 0.5, 1. ])
    """
    operands = (as_array("data", data), _indices("indices", indices))
    output: Array = Function.softmax(axis, order).run(_NUMPY, given_size(indices, size), operands)[0]
    return output


def propagate(
    x: object,
    source: object,
    target: object = None,
    weight: object = None,
    reduction: Reduction = "sum",
    *,
    size: int | None = None,
    offsets: object = None,
    order: Order = "accurate",
) -> Array:
    """`scatter(weight * x[source], target, reduction, size=size)`, without storing the messages.

    There is a row for each of `x`, unless `size` or an `Index` of targets says otherwise. `weight` has one number for each
    edge, or more dimensions, which line up with those of `x` from the first. In place of `target`, `offsets` give row `i` the
    edges from `offsets[i]` up to `offsets[i + 1]`, as in a CSR matrix or a batch of bags.

    >>> propagate([1.0, 10.0], [0, 1, 1], [1, 1, 0], [2.0, 3.0, 4.0])
    array([40., 32.])
    """
    x = as_array("x", x)
    check_rows(source, x)
    check_targets(target, offsets)
    edges = (_indices("source", source), _indices("target", target) if offsets is None else as_indices("offsets", offsets))
    if weight is not None and x.dtype.kind in _encodings.KINDS:
        raise error("dtype", f"`x` is {x.dtype}, which takes no `weight`")
    weights = () if weight is None else (as_array_like("weight", weight, x),)

    def reduce(numbers: Array, reduction: str, _: None = None) -> tuple[Array, ...]:
        function = Function.propagate(reduction, "split", order, offsets is not None)
        return function.run(_NUMPY, given_size(target, size), (numbers, *edges, *weights))

    return _reduced(reduce, x, reduction)


def gather_dot(a: object, b: object, a_indices: object, b_indices: object) -> Array:
    """`(a[a_indices] * b[b_indices]).sum(-1)`, without storing the rows or their products.

    >>> gather_dot([[1.0, 2.0], [3.0, 4.0]], [[10.0, 1.0]], [1, 0], [0, 0])
    array([34., 12.])
    """
    a = as_array("a", a)
    b = as_array_like("b", b, a)
    check_rows(a_indices, a)
    check_rows(b_indices, b)
    operands = (a, b, _indices("a_indices", a_indices), _indices("b_indices", b_indices))
    output: Array = Function.gather_dot("accurate").run(_NUMPY, None, operands)[0]
    return output


def _reduced(reduce: Any, data: Array, reduction: str) -> Array:
    is_encoded = data.dtype.kind in _encodings.KINDS
    output: Array = (_encodings.reduced(reduce, data, reduction, None) if is_encoded else reduce(data, reduction))[0]
    return output


def _indices(name: str, given: object) -> Array | Index:
    return given if type(given) is Index else as_indices(name, given)


def _array_of(indices: Array | Index) -> Array:
    return indices._array if isinstance(indices, Index) else indices


def _slots_needed(indices: Array) -> int:
    """The largest index plus 1. Indices that are no integers are refused later."""
    return _operands.checked_size(max(int(indices.max()) + 1, 0)) if indices.size and indices.dtype.kind in "iu" else 0


def _writable(out: object) -> Array:
    if not isinstance(out, np.ndarray):
        raise error("input", f"`out` is a {type(out).__name__}, but must be a NumPy array")
    if not out.flags.writeable:
        raise error("input", "`out` is read-only")
    return as_array("out", out)


def _store(output: Array, out: Array) -> None:
    if out.dtype.name != output.dtype.name:
        raise error("dtype", f"`out` is {out.dtype}, but the result is {output.dtype}")
    if out.shape != output.shape:
        raise error("shape", f"`out` has shape {out.shape}, but the result has {output.shape}")
    out[...] = output
