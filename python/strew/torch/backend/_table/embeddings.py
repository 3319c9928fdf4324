"""Embeddings, and bags of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from strew.torch.backend._builder import Builder, Number, Type, Value, plus_one, times
from strew.torch.backend._table.rules import Kind, aten, is_number, require, rule, wide

_SUM, _MEAN, _MAX = range(3)
_SKIPPED = -1


@rule(Kind.GATHER, aten.embedding.default)
def _embedding(
    b: Builder, result: Type, table: Value, index: Value, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Value:
    """The padding's row is read as any other, but gets no gradient."""
    require(not by_frequency, "its gradient is scaled by how often an index occurs")
    require(table.rank == 2, "its table is no matrix")
    table = b.with_sparse_gradient(table) if sparse and result.requires_grad else table
    rows = _rows(b, result, table, index, padding)
    if index.rank != 2:
        return rows
    count = times(*index.shape)
    listed = replace(result, shape=(count, table.shape[1]))
    return replace(rows, as_rows=_rows(b, listed, table, b.reshape(index, (count,)), padding))


def _rows(b: Builder, result: Type, table: Value, index: Value, padding: int) -> Value:
    rows = b.add("IndexedGather", [table, index], result, axis=0)
    if is_number(padding, -1) or not result.requires_grad:
        return rows
    unpadded = b.where(b.compare("Equal", index, padding), _SKIPPED, index)
    return b.with_gradient(rows, b.add("IndexedGather", [table, unpadded], result, axis=0, out_of_range="skip"))


@rule(Kind.PART, aten.arange.start_step)
def _arange(b: Builder, result: Type, start: Number, end: Number, step: Number = 1, **_: object) -> Value:
    """The offsets of bags that were given as the rows of a matrix."""
    require(not result.dtype.is_floating_point, "it counts in floats")
    steps = b.cast(b.positions(result.shape[0]), result.dtype)
    return b.apply("Add", b.apply("Mul", steps, step), start)


@rule(Kind.INDEXED, aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    b: Builder,
    results: Sequence[Type],
    table: Value,
    index: Value,
    offsets: Value,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Value | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> list[Value]:
    result = results[0]
    dtype = wide(result.dtype)
    messages = Type(table.dtype, (*index.shape, *table.shape[1:]), result.requires_grad)
    rows = b.cast(_embedding(b, messages, table, index, padding, by_frequency, sparse), dtype)
    bags = _Bags(b, _bounds(b, offsets, index, has_last_offset), Type(dtype, result.shape), index.shape[0])
    is_padding = None if is_number(padding, -1) else bags.column(b.compare("Equal", index, padding))
    if mode == _MAX:
        return [b.cast(bags.maximum(rows, is_padding), result.dtype)]
    if is_padding:
        rows = b.where(is_padding, 0, rows)
    if weights:
        factors = bags.column(b.cast(weights, dtype))
        rows = b.apply("Mul", rows, b.where(is_padding, 0, factors) if is_padding else factors)
    pooled = bags.reduce(rows, "mean" if mode == _MEAN and not is_padding else "sum")
    if mode == _MEAN and is_padding:
        counts = bags.reduce(b.cast(b.apply("Not", is_padding), dtype), "sum")
        pooled = b.apply("Div", pooled, b.apply("Max", counts, 1))
    return [b.cast(pooled, result.dtype)]


def _bounds(b: Builder, offsets: Value, index: Value, has_last_offset: bool) -> Value:
    """Where each bag starts, and where the last one ends."""
    offsets = b.cast(offsets, torch.int64)
    if not has_last_offset:
        bounds = Type(torch.int64, (plus_one(offsets.shape[0]),))
        offsets = b.add("Concat", [offsets, b.integers(index.shape)], bounds, axis=0)
    first = b.add("IndexedGather", [offsets, b.cast(0, torch.int64)], Type(torch.int64, ()), axis=0)
    # Without a bag, the only bound is the end.
    has_no_bag = b.compare("Equal", b.reshape(b.integers(offsets.shape), ()), 1)
    is_sound = b.apply("Or", b.compare("Equal", first, 0), has_no_bag)
    return b.add("Require", [offsets, is_sound], offsets, message="the first offset must be 0", code="index_out_of_range")


@dataclass(frozen=True)
class _Bags:
    b: Builder
    bounds: Value
    result: Type
    members: int | str
    """How many all bags have together."""

    def column(self, vector: Value) -> Value:
        return self.b.reshape(vector, (*vector.shape, 1))

    def reduce(self, rows: Value, reduction: str) -> Value:
        return self.b.reduce_segments(rows, self.bounds, self.result.shape[0], reduction)

    def for_members(self, vector: Value) -> Value:
        """For each member, its bag's element."""
        spread = Type(vector.dtype, (self.members,))
        inputs = [vector, self.bounds, self.b.integers(spread.shape)]
        return self.b.add("IndexedGather", inputs, spread, addressing="segments", out_of_range="skip")

    def maximum(self, rows: Value, is_padding: Value | None) -> Value:
        """PyTorch takes a later member only if it is greater. So the first of equals wins, and a NaN only if it is first."""
        b = self.b
        positions = b.positions(self.members)
        # Counted from 1, since a member of no bag reads 0.
        bags = b.apply("Sub", self.for_members(b.apply("Add", b.positions(self.result.shape[0]), 1)), 1)
        if is_padding:
            is_padding = b.reshape(is_padding, positions.shape)
            bags = b.where(is_padding, _SKIPPED, bags)
            positions = b.where(is_padding, torch.iinfo(torch.int64).max, positions)
        is_later = self.column(b.compare("Greater", positions, self.for_members(self.reduce(positions, "min"))))
        is_ignored = b.apply("And", is_later, b.apply("Not", b.compare("Equal", rows, rows)))
        inputs = [b.where(is_ignored, -math.inf, rows), bags, b.integers(self.result.shape)]
        return b.add("IndexedScatter", inputs, self.result, reduction="max", ties="first", out_of_range="skip")
