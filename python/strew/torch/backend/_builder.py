"""Writes a region's graph, node by node."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, TypeAlias

import torch
from torch import SymFloat, SymInt, Tensor
from torch.fx import Node

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}

Json: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int | str, ...]
Number: TypeAlias = "bool | int | float | SymInt | SymFloat"
Operand: TypeAlias = "Value | Number"


class Untranslatable(Exception):
    """Its message completes "PyTorch runs it, because"."""


@dataclass(frozen=True)
class Type:
    dtype: torch.dtype
    shape: Shape
    requires_grad: bool = False


@dataclass(frozen=True)
class Value:
    """A value of the graph, and how it came about where that lets an op be spelled more directly."""

    name: str
    dtype: torch.dtype
    shape: Shape
    is_zero: bool = False
    before_expand: Value | None = None
    before_reshape: Value | None = None
    as_rows: Value | None = None
    """The rows that a matrix of indices has gathered, as one list."""

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class TensorSource:
    node: Node
    repeated_axes: tuple[int, ...]
    """Axes of stride 0, of which the graph takes only the first position."""
    has_sparse_gradient: bool = False


@dataclass(frozen=True)
class NumberSource:
    number: SymInt | SymFloat
    dtype: torch.dtype


Source: TypeAlias = TensorSource | NumberSource


class Builder:
    """Names depend only on the order of the calls, so layers that do the same get the same graph."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        """Where each input comes from."""
        self.sizes: dict[str, SymInt] = {}
        self.translated: dict[int, Sequence[Value]] = {}
        """The results of each call, by its `id`. The items of a call share them."""
        self._inputs: dict[str, Json] = {}
        self._constants: dict[str, Json] = {}
        self._nodes: list[Json] = []
        self._size_names: dict[object, str] = {}

    def finish(self, outputs: Sequence[Value]) -> str:
        """The graph in JSON."""
        # The model may overwrite a result, so it must be no input, no other result, and nothing that the backward pass keeps.
        names = [self.add("Identity", [value], value).name for value in outputs]
        parts = {"inputs": self._inputs, "constants": self._constants, "nodes": self._nodes}
        return json.dumps({"sizes": list(self.sizes), **parts, "outputs": names})

    def type_of(self, tensor: Tensor) -> Type:
        _check_dtype(tensor.dtype)
        return Type(tensor.dtype, tuple(self.size(size) for size in tensor.shape))

    def size(self, size: int | SymInt) -> int | str:
        """A number, or a name that stands for PyTorch's whole expression."""
        if isinstance(size, int):
            return size
        expression = size.node.expr
        if expression.is_number:
            return int(expression)
        name = self._size_names.setdefault(expression, f"n{len(self._size_names)}")
        self.sizes[name] = size
        return name

    def input(self, node: Node, example: Tensor) -> Value:
        whole = self.type_of(example)
        repeated = () if example.is_floating_point() else _repeated_axes(example)
        shape = tuple(1 if axis in repeated else size for axis, size in enumerate(whole.shape))
        value = self._declare(TensorSource(node, repeated), Type(whole.dtype, shape))
        return self.expand(value, whole.shape)

    def with_sparse_gradient(self, table: Value) -> Value:
        """A second input for the same tensor. If the first gets a gradient too, autograd adds them as in eager mode."""
        source = dict(zip(self._inputs, self.sources, strict=True)).get(table.name)
        if not isinstance(source, TensorSource):
            raise Untranslatable("its table is computed in the region, and its gradient must be sparse")
        twin = replace(source, has_sparse_gradient=True)
        if twin in self.sources:
            return replace(table, name=list(self._inputs)[self.sources.index(twin)])
        return self._declare(twin, Type(table.dtype, table.shape))

    def inline(
        self, graph: Json, inputs: Sequence[Value], sizes: Mapping[str, int | str], results: Sequence[Type]
    ) -> list[Value]:
        """Adds the nodes of a function's graph. `sizes` are what its named sizes stand for."""

        def size_for(size: int | str) -> int | str:
            if isinstance(size, str) and size not in sizes:
                raise Untranslatable("its graph computes with sizes")
            return sizes[size] if isinstance(size, str) else size

        stem = f"inlined_{len(self._nodes)}"
        names = {name: value.name for name, value in zip(graph["inputs"], inputs, strict=True)}
        for name, constant in graph.get("constants", {}).items():
            names[name] = f"{stem}_{len(names)}"
            self._constants[names[name]] = constant
        for node in graph["nodes"]:
            attributes = dict(node.get("attributes", {}))
            if "sizes" in attributes:
                attributes["sizes"] = list(map(size_for, attributes["sizes"]))
            if "axis_size" in attributes:
                attributes["axis_size"] = size_for(attributes["axis_size"])
            for name in node["outputs"]:
                names[name] = f"{stem}_{len(names)}"
            operands, outputs = ([names.get(name, name) for name in node[side]] for side in ("inputs", "outputs"))
            self._nodes.append({"op": node["op"], "inputs": operands, "outputs": outputs, "attributes": attributes})
        return [Value(names[name], result.dtype, result.shape) for name, result in zip(graph["outputs"], results, strict=True)]

    def add(self, op: str, inputs: Sequence[Value], result: Type | Value, **attributes: object) -> Value:
        name = f"{op}_{len(self._nodes)}"
        names = [value.name for value in inputs]
        self._nodes.append({"op": op, "inputs": names, "outputs": [name], "attributes": attributes})
        return Value(name, result.dtype, result.shape)

    def apply(self, op: str, *operands: Operand, **attributes: object) -> Value:
        """An elementwise op. Numbers take the dtype of the first value."""
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
        return self._elementwise(op, [self.cast(operand, dtype) for operand in operands], dtype, **attributes)

    def compare(self, op: str, left: Value, right: Operand) -> Value:
        return replace(self.apply(op, left, right), dtype=torch.bool)

    def indicator(self, op: str, left: Value, right: Operand) -> Value:
        """1 where the comparison holds and 0 elsewhere, in the dtype of the operands."""
        return self.cast(self.compare(op, left, right), left.dtype)

    def where(self, condition: Value, chosen: Operand, otherwise: Value) -> Value:
        return self._elementwise("Where", [condition, self.cast(chosen, otherwise.dtype), otherwise], otherwise.dtype)

    def cast(self, operand: Operand, dtype: torch.dtype) -> Value:
        _check_dtype(dtype)
        if not isinstance(operand, Value):
            return self._number(operand, dtype)
        if operand.dtype == dtype:
            return operand
        if operand.dtype.is_floating_point and not dtype.is_floating_point and dtype != torch.bool:
            raise Untranslatable("it casts floats to integers, which each processor does in its own way where they do not fit")
        return self.add("Cast", [operand], Type(dtype, operand.shape), to=DTYPES[dtype])

    def integers(self, integers: Sequence[int | str]) -> Value:
        return self.add("Sizes", [], Type(torch.int64, (len(integers),)), sizes=list(integers))

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        value = value.before_reshape or value
        if value.shape == shape:
            return value
        reshaped = self.add("Reshape", [value, self.integers(shape)], Type(value.dtype, shape), allowzero=True)
        return replace(reshaped, before_reshape=value)

    def expand(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        value = value.before_expand or value
        expanded = self.add("Expand", [value, self.integers(shape)], Type(value.dtype, shape))
        return replace(expanded, is_zero=value.is_zero, before_expand=value)

    def fill(self, number: Number, result: Type | Value) -> Value:
        return self.expand(self._number(number, result.dtype), result.shape)

    def positions(self, count: int | str) -> Value:
        start, end, step = self.cast(0, torch.int64), self.reshape(self.integers([count]), ()), self.cast(1, torch.int64)
        return self.add("Range", [start, end, step], Type(torch.int64, (count,)))

    def reduce_segments(self, rows: Value, bounds: Value, count: int | str, reduction: str) -> Value:
        reduced = Type(rows.dtype, (count, *rows.shape[1:]))
        inputs = [rows, bounds, self.integers(reduced.shape)]
        return self.add("IndexedScatter", inputs, reduced, addressing="segments", reduction=reduction, out_of_range="skip")

    def with_gradient(self, value: Value, surrogate: Value) -> Value:
        """What runs as `value`, but is differentiated as `surrogate`."""
        return self.add("WithGradient", [value, surrogate], value)

    def detach(self, value: Value) -> Value:
        return self.add("WithGradient", [value], value) if value.dtype.is_floating_point else value

    def _elementwise(self, op: str, values: Sequence[Value], dtype: torch.dtype, **attributes: object) -> Value:
        shape = _broadcast(values)
        aligned = []
        for value in values:
            # PyTorch knows that two symbols which meet are equal. The graph would take it that one may be 1.
            pairs = zip(value.shape, shape[len(shape) - value.rank :], strict=True)
            aligned.append(self.reshape(value, tuple(1 if own == 1 else common for own, common in pairs)))
        return self.add(op, aligned, Type(dtype, shape), **attributes)

    def _number(self, number: Number, dtype: torch.dtype) -> Value:
        if isinstance(number, SymInt | SymFloat):
            wide = torch.int64 if isinstance(number, SymInt) else torch.float64
            return self.cast(self._declare(NumberSource(number, wide), Type(wide, ())), dtype)
        if not isinstance(number, int | float):
            raise Untranslatable(f"an operand is a {type(number).__name__}")
        data = bool(number) if dtype == torch.bool else number * 1
        constant = self.add("Constant", [], Type(dtype, ()), value={"dtype": DTYPES[dtype], "data": data})
        return replace(constant, is_zero=number == 0 and math.copysign(1, number) > 0)

    def _declare(self, source: Source, declared: Type) -> Value:
        name = f"input_{len(self._inputs)}"
        self._inputs[name] = {"dtype": DTYPES[declared.dtype], "shape": list(declared.shape)}
        self.sources.append(source)
        return Value(name, declared.dtype, declared.shape)


def plus_one(size: int | str) -> int | str:
    return size + 1 if isinstance(size, int) else f"{size} + 1"


def times(size: int | str, other: int | str) -> int | str:
    return size * other if isinstance(size, int) and isinstance(other, int) else f"{size} * {other}"


def _check_dtype(dtype: torch.dtype) -> None:
    if dtype not in DTYPES:
        raise Untranslatable(f"strew has no dtype {dtype}")


def _broadcast(values: Sequence[Value]) -> Shape:
    axes = zip_longest(*(reversed(value.shape) for value in values), fillvalue=1)
    return tuple(reversed([next((size for size in sizes if size != 1), 1) for sizes in axes]))


def _repeated_axes(tensor: Tensor) -> tuple[int, ...]:
    known = torch.fx.experimental.symbolic_shapes.statically_known_true
    return tuple(axis for axis in range(tensor.dim()) if known(tensor.stride(axis) == 0) and known(tensor.size(axis) > 1))
