"""Gathers and scatters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from strew.torch.backend._builder import Builder, Number, Type, Value
from strew.torch.backend._table.rules import Kind, aten, axis_of, is_number, require, require_no_gradient, rule

# Gathers


@rule(Kind.GATHER, aten.index_select.default)
def _index_select(b: Builder, result: Type, table: Value, dim: int, index: Value) -> Value:
    require(index.rank == 1, "its index is not a vector")
    return b.add("IndexedGather", [table, index], result, axis=axis_of(dim, table))


@rule(Kind.GATHER, aten.gather.default)
def _gather(b: Builder, result: Type, table: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    require(not sparse_grad, "its gradient is sparse")
    axis = axis_of(dim, table)
    vector = _as_vector(b, index, axis)
    if vector and _agree_off_axis(table, index, axis):
        return b.add("IndexedGather", [table, vector], result, axis=axis)
    return b.add("IndexedGather", [table, index], result, axis=axis, addressing="elements")


@rule(Kind.GATHER, aten.index.Tensor)
def _index(b: Builder, result: Type, table: Value, indices: Sequence[Value | None]) -> Value:
    axis, index = _only_index(indices)
    return b.add("IndexedGather", [table, index], result, axis=axis, negative_indices="wrap")


def _only_index(indices: Sequence[Value | None]) -> tuple[int, Value]:
    given = [(axis, index) for axis, index in enumerate(indices) if index]
    require(len(given) == 1, "it indexes several axes")
    require(given[0][1].dtype in (torch.int32, torch.int64), "its index is a mask")
    return given[0]


def _as_vector(b: Builder, index: Value, axis: int) -> Value | None:
    """The index as a vector, if it only repeats one along the other axes."""
    stored = index.before_expand or index
    shape = (1,) * (index.rank - stored.rank) + stored.shape
    if shape != tuple(size if at == axis else 1 for at, size in enumerate(index.shape)):
        return None
    return b.reshape(stored, (index.shape[axis],))


def _agree_off_axis(left: Value, right: Value, axis: int) -> bool:
    return left.shape[:axis] == right.shape[:axis] and left.shape[axis + 1 :] == right.shape[axis + 1 :]


# Scatters


@dataclass(frozen=True)
class _Scatter:
    """Where the updates of a scatter go."""

    b: Builder
    axis: int
    index: Value

    def reduce(self, initial: Value, updates: Value, reduction: str, include_initial: bool) -> Value:
        require(updates.dtype != torch.bool, "it reduces truth values")
        require(updates.rank == initial.rank, "its updates have no axis")
        result = self._add(initial, updates, reduction, include_initial)
        if reduction in ("amax", "amin") and updates.dtype.is_floating_point:
            return self.b.with_gradient(result, self._mean_of_ties(result, initial, updates, include_initial))
        return result

    def _has_vector(self, updates: Value) -> bool:
        return self.index.rank == 1 and self.index.shape[0] == updates.shape[self.axis]

    def _add(self, initial: Value, updates: Value, reduction: str, include_initial: bool) -> Value:
        b = self.b
        is_vector = self._has_vector(updates)
        if (
            reduction == "sum"
            and is_vector
            and (include_initial or initial.is_zero)
            and _agree_off_axis(initial, updates, self.axis)
        ):
            # In this form a product can move past it.
            table, start = (b.integers(initial.shape), "absent") if initial.is_zero else (initial, "tensor")
            return b.add("IndexedScatter", [updates, self.index, table], initial, axis=self.axis, initial=start)
        add = partial(b.add, "ScatterReduce", result=initial, axis=self.axis, reduction=reduction, ties="split")
        size = initial.shape[self.axis]
        initial_counts = not initial.is_zero or (include_initial and reduction != "sum") or reduction == "prod"
        if initial_counts or not is_vector or size == 0 or not _agree_off_axis(initial, updates, self.axis):
            return add([updates, self.index, initial], include_initial=include_initial, enable_index_broadcast=is_vector)
        return add([updates, self.index], axis_size=size)

    def _mean_of_ties(self, extremum: Value, initial: Value, updates: Value, include_initial: bool) -> Value:
        """What PyTorch differentiates in place of an extremum. At a NaN there are no ties, and the gradient is NaN.

        It counts an initial value that equals the extremum as a tie even where that was left out, and drops its share.
        """
        b = self.b
        is_vector = self._has_vector(updates) and _agree_off_axis(initial, updates, self.axis)
        require(is_vector or self.index.shape == updates.shape, "its index reaches only some of the updates")
        addressing = {} if is_vector else {"addressing": "elements"}
        held = b.add("IndexedGather", [extremum, self.index], updates, axis=self.axis, **addressing)
        update_ties = b.indicator("Equal", updates, held)
        initial_ties = b.indicator("Equal", initial, extremum)
        counts = b.apply("Add", self._add(b.fill(0, initial), update_ties, "sum", True), initial_ties)
        tied_initial = initial if initial.is_zero else b.apply("Mul", initial, initial_ties)
        return b.apply("Div", self._add(tied_initial, b.apply("Mul", updates, update_ties), "sum", include_initial), counts)


@rule(Kind.SCATTER, aten.scatter_reduce.two)
def _scatter_reduce(
    b: Builder, result: Type, initial: Value, dim: int, index: Value, updates: Value, reduce: str, include_self: bool = True
) -> Value:
    axis = axis_of(dim, initial)
    require(index.rank == initial.rank, "its index has no axis")
    if reduce == "prod":
        require_no_gradient(result, "a product")
    vector = _as_vector(b, index, axis) if index.shape == updates.shape else None
    reduction = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return _Scatter(b, axis, vector or index).reduce(initial, updates, reduction, include_self)


rule(Kind.SCATTER, aten.scatter_add.default)(partial(_scatter_reduce, reduce="sum"))


@rule(Kind.SCATTER, aten.index_reduce.default)
def _index_reduce(
    b: Builder, result: Type, initial: Value, dim: int, index: Value, updates: Value, reduce: str, include_self: bool = True
) -> Value:
    axis = axis_of(dim, initial)
    is_slices = index.shape == updates.shape[axis : axis + 1] and _agree_off_axis(initial, updates, axis)
    require(is_slices, "it has not one index for each slice")
    if reduce == "prod":
        require_no_gradient(result, "a product")
    return _Scatter(b, axis, index).reduce(initial, updates, reduce, include_self)


@rule(Kind.SCATTER, aten.index_add.default)
def _index_add(b: Builder, result: Type, initial: Value, dim: int, index: Value, updates: Value, alpha: Number = 1) -> Value:
    scaled = updates if is_number(alpha, 1) else b.apply("Mul", updates, alpha)
    return _index_reduce(b, result, initial, dim, index, scaled, "sum")


@rule(Kind.SCATTER, aten.index_put.default)
def _index_put(
    b: Builder, result: Type, initial: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool = False
) -> Value:
    require(accumulate, "it overwrites, and PyTorch gives a gradient to overwritten updates too")
    axis, index = _only_index(indices)
    updates = b.expand(updates, (*initial.shape[:axis], *index.shape, *initial.shape[axis + 1 :]))
    return b.add("IndexedScatter", [updates, index, initial], result, axis=axis, initial="tensor", negative_indices="wrap")
