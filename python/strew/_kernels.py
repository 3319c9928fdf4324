"""The five functions and their pullbacks, for the arrays of one library. Each runs a small graph."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from strew import _graphs
from strew._errors import error
from strew._graphs import SLOTS, Layout, Rule
from strew._index import Index
from strew._native import Graph, Program

Array = Any


class Kernels:
    def __init__(
        self,
        convert: Callable[[Any], Array],
        compile_graph: Callable[[Graph], Program],
        run: Callable[[Program, Mapping[str, Any]], dict[str, Array]],
    ) -> None:
        self._convert = convert
        self._compile = compile_graph
        self._run = run
        self._program = lru_cache(256)(self._make_program)

    def scatter(
        self,
        data: Array,
        indices: Array,
        initial: Array,
        out: Array,
        reduction: str,
        axis: int,
        size: int | None,
        include_initial: bool,
        out_of_range: str,
        winners: bool,
    ) -> Any:
        data = self._convert(data)
        initial = None if initial is None else self._convert(initial)
        layout, laid_out = self._lay_out(data, indices, axis)
        if size is None and (initial is not None or out is not None):
            size = (out if initial is None else initial).shape[layout.axis]
        size = _size(indices, laid_out, size)
        inputs = {"data": data, "indices": laid_out, **self._slots(initial, size)}
        if initial is not None and _dtype(initial) != layout.dtype:
            raise error("dtype", f"`initial` is {_dtype(initial)}, but `data` is {layout.dtype}")
        rule = Rule(reduction, include_initial, out_of_range)
        results = self._run(self._program(_graphs.scatter, layout, rule, initial is not None, winners), inputs)
        output = results["output"]
        if output.shape[layout.axis] != size:
            raise error("shape", f"`size` is {size}, but `initial` has {output.shape[layout.axis]} slots")
        if out is not None:
            if out.shape != output.shape:
                raise error("shape", f"`out` has shape {tuple(out.shape)}, but the result has {tuple(output.shape)}")
            if _dtype(out) != layout.dtype:
                raise error("dtype", f"`out` is {_dtype(out)}, but `data` is {layout.dtype}")
            out[...] = output
            output = out
        return (output, results["winners"]) if winners else output

    def scatter_pullback(
        self,
        seed: Array,
        output: Array,
        data: Array,
        indices: Array,
        initial: Array,
        reduction: str,
        axis: int,
        include_initial: bool,
        out_of_range: str,
        ties: str,
        wanted: Sequence[bool],
    ) -> tuple[Array, Array]:
        data = _values(data, seed)
        initial = _values(initial, seed)
        layout, indices = self._lay_out(data, indices, axis)
        inputs = {"data": data, "indices": indices, **self._slots(initial, seed.shape[axis]), "output.grad": seed}
        rule = Rule(reduction, include_initial, out_of_range, ties)
        results = self._run(self._program(_graphs.scatter, layout, rule, initial is not None, False, gradient=True), inputs)
        return results["data.grad"] if wanted[0] else None, results["initial.grad"] if wanted[1] else None

    def gather(self, data: Array, indices: Array, axis: int) -> Array:
        data = self._convert(data)
        layout, laid_out = self._lay_out(data, indices, axis)
        Index(laid_out, _size(indices, laid_out, data.shape[axis]))
        return self._run(self._program(_graphs.gather, layout), {"data": data, "indices": laid_out})["output"]

    def gather_pullback(self, seed: Array, shape: Sequence[int], indices: Array, axis: int) -> Array:
        return self.scatter(seed, indices, None, None, "sum", axis, shape[axis], True, "error", False)

    def segment_reduce(self, data: Array, offsets: Array, reduction: str, axis: int) -> Array:
        data = self._convert(data)
        indices = _segments(offsets, data.shape[_axis(axis, data.ndim)])
        return self.scatter(data, indices, None, None, reduction, axis, len(offsets) - 1, True, "skip", False)

    def segment_pullback(
        self, seed: Array, output: Array, data: Array, offsets: Array, reduction: str, axis: int, ties: str
    ) -> Array:
        indices = _segments(offsets, _values(data, seed).shape[axis])
        return self.scatter_pullback(seed, output, data, indices, None, reduction, axis, True, "skip", ties, (True, False))[0]

    def softmax(self, data: Array, indices: Array, axis: int, size: int | None) -> Array:
        data = self._convert(data)
        layout, laid_out = self._lay_out(data, indices, axis)
        if "float" not in layout.dtype:
            raise error("dtype", f"`data` is {layout.dtype}, but must be a float")
        inputs = {"data": data, "indices": laid_out, **self._slots(None, _size(indices, laid_out, size))}
        return self._run(self._program(_graphs.softmax, layout), inputs)["output"]

    def softmax_pullback(self, seed: Array, output: Array, indices: Array, axis: int, size: int | None) -> Array:
        totals = self.scatter(seed * output, indices, None, None, "sum", axis, size, True, "error", False)
        return output * (seed - self.gather(totals, indices, axis))

    def propagate(self, x: Array, source: Array, target: Array, weight: Array, reduction: str, size: int | None) -> Array:
        return self._propagate(x, source, target, weight, Rule(reduction), size, None)["output"]

    def propagate_pullback(
        self,
        seed: Array,
        output: Array,
        x: Array,
        source: Array,
        target: Array,
        weight: Array,
        reduction: str,
        ties: str,
        wanted: Sequence[bool],
    ) -> tuple[Array, Array]:
        results = self._propagate(_values(x, seed), source, target, weight, Rule(reduction, ties=ties), len(seed), seed)
        return results["x.grad"] if wanted[0] else None, results["weight.grad"].reshape(weight.shape) if wanted[1] else None

    def _propagate(
        self, x: Array, source: Array, target: Array, weight: Array, rule: Rule, size: int | None, seed: Array
    ) -> dict[str, Array]:
        x = self._convert(x)
        layout, targets = self._lay_out(x, target, 0, "target")
        sources = self._indices(source, "source")
        Index(sources, _size(source, sources, len(x)))
        inputs = {"x": x, "source": sources, "indices": targets, **self._slots(None, _size(target, targets, size))}
        weight_broadcast = None
        if weight is not None:
            weight = self._convert(weight)
            if _dtype(weight) != layout.dtype:
                raise error("dtype", f"`weight` is {_dtype(weight)}, but `x` is {layout.dtype}")
            inputs["weight"] = weight.reshape(*weight.shape, *[1] * (x.ndim - weight.ndim))
            weight_broadcast = tuple(size == 1 for size in inputs["weight"].shape)
        if seed is not None:
            inputs["output.grad"] = seed
        program = self._program(_graphs.propagate, layout, rule, _dtype(sources), weight_broadcast, gradient=seed is not None)
        return self._run(program, inputs)

    def _make_program(self, build: Callable[..., _graphs.Json], *arguments: object, gradient: bool = False) -> Program:
        graph = Graph.from_dict(build(*arguments))
        return self._compile(graph.grad() if gradient else graph)

    def _slots(self, initial: Array, size: int) -> dict[str, Array]:
        return {SLOTS: self._convert(np.empty((size, 0), np.uint8))} if initial is None else {"initial": initial}

    def _indices(self, indices: Array, name: str) -> Array:
        indices = self._convert(indices._array if isinstance(indices, Index) else indices)
        if "int" not in _dtype(indices):
            raise error("dtype", f"`{name}` is {_dtype(indices)}, but must hold integers")
        return indices

    def _lay_out(self, data: Array, indices: Array, axis: int, name: str = "indices") -> tuple[Layout, Array]:
        axis = _axis(axis, data.ndim)
        indices = self._indices(indices, name)
        shape = [*[1] * (axis if indices.ndim == 1 else 0), *indices.shape]
        shape += [1] * (data.ndim - len(shape))
        broadcast = tuple(size == 1 and dimension != axis for dimension, size in enumerate(shape))
        return Layout(_dtype(data), _dtype(indices), axis, broadcast), indices.reshape(shape)


def _dtype(array: Array) -> str:
    return array.dtype.name if isinstance(array, np.ndarray) else str(array.dtype).removeprefix("torch.")


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise error("attribute", f"`axis` is {axis}, but must be in [{-rank}, {rank})")
    return axis % rank


def _size(given: Array, indices: Array, size: int | None) -> int:
    if isinstance(given, Index):
        if size not in (None, given.size):
            raise error("shape", f"the Index has the size {given.size}, but there are {size} slots")
        return given.size
    if size is None:
        return 0 if 0 in indices.shape else max(int(indices.max()) + 1, 0)
    if size < 0:
        raise error("attribute", f"`size` is {size}, but must not be negative")
    return operator.index(size)


def _values(values: Array, seed: Array) -> Array:
    return seed.new_zeros(values) if isinstance(values, tuple) else values


def _segments(offsets: Array, count: int) -> Array:
    offsets = np.asarray(offsets)
    if offsets.dtype.kind not in "iu":
        raise error("dtype", f"`offsets` is {offsets.dtype}, but must hold integers")
    if offsets.ndim != 1 or offsets.size == 0:
        raise error("shape", f"`offsets` has shape {offsets.shape}, but must be a vector that is not empty")
    if offsets[0] < 0 or offsets[-1] > count or (offsets[1:] < offsets[:-1]).any():
        raise error("index_out_of_range", f"`offsets` must rise, within [0, {count}]")
    return np.searchsorted(offsets, np.arange(count), side="right") - 1
