"""A graph as plain data, which can be differentiated, and cut where a value is already at hand."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import strew

Json = dict[str, Any]


def carrier(size: str) -> tuple[str, Json]:
    """The name and type of an input without elements, whose first dimension tells a graph a size."""
    return f"size of {size}", {"dtype": "u8", "shape": [size, 0]}


@dataclass(frozen=True)
class LinearMap:
    """A derivative."""

    recipe: Recipe
    """It has the inputs of the original and a carrier for each size. Its outputs are the map's results alone."""
    arguments: list[str]
    """The further inputs, in which it is linear."""


@dataclass(frozen=True)
class Recipe:
    """The parts of a graph's JSON. The nodes are in the order in which they can run."""

    inputs: Mapping[str, Json]
    constants: Mapping[str, Json]
    nodes: Sequence[Json]
    outputs: Sequence[str]
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    """Values that a run takes from an earlier value, so that their own nodes serve only for derivatives."""

    @staticmethod
    def of(graph: strew.Graph, shortcuts: Mapping[str, str]) -> Recipe:
        parts = graph.to_dict()
        return Recipe(parts.get("inputs", {}), parts.get("constants", {}), parts["nodes"], parts["outputs"], shortcuts)

    @cached_property
    def graph(self) -> strew.Graph:
        """The graph to differentiate, which takes no shortcut."""
        parts = {"inputs": self.inputs, "constants": self.constants, "nodes": self.nodes, "outputs": self.outputs}
        return strew.Graph.from_dict(parts)

    @cached_property
    def producers(self) -> dict[str, Json]:
        return {name: node for node in self.nodes for name in node["outputs"] if name}

    @cached_property
    def sizes(self) -> list[str]:
        """The named sizes of the inputs."""
        shapes = (declaration["shape"] for declaration in self.inputs.values())
        return list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))

    def is_float(self, name: str) -> bool:
        return self.graph.type_of(name).dtype in ("float16", "bfloat16", "float32", "float64")

    def has_known_shape(self, name: str) -> bool:
        """Whether the carriers are enough to tell its shape."""
        return self._are_known(self.graph.type_of(name).shape)

    def row_length(self, name: str) -> float:
        """The number of elements for each position on the first axis. A named size counts as infinite."""
        return math.prod(size if isinstance(size, int) else math.inf for size in self.graph.type_of(name).shape[1:])

    def to_run(self) -> strew.Graph:
        """The graph with the shortcuts taken."""
        nodes = []
        for node in self.nodes:
            name = node["outputs"][0]
            if name in self.shortcuts:
                node = {"op": "Identity", "inputs": [self.shortcuts[name]], "outputs": [name]}
            nodes.append(node)
        direct = replace(self, nodes=nodes, shortcuts={})
        return replace(direct.cut(), inputs=self.inputs).graph

    def varying(self, inputs: Iterable[str]) -> set[str]:
        """These inputs, and the values that may have a derivative by one of them."""
        found = set(inputs)
        for node in self.nodes:
            if not found.isdisjoint(node["inputs"]):
                found.update(name for name in node["outputs"] if name and self.is_float(name))
        return found

    def influencing(self, outputs: Iterable[str]) -> set[str]:
        """These outputs, and the values by which one of them may have a derivative."""
        found = set(outputs)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node["outputs"]):
                found.update(name for name in node["inputs"] if name and self.is_float(name))
        return found

    def needed(self, stop: Callable[[str], bool]) -> set[str]:
        """The values that the outputs are made from, as far back as those at which `stop` holds."""
        found = set(self.outputs)
        for node in reversed(self.nodes):
            made = [name for name in node["outputs"] if name in found and not stop(name)]
            if made:
                found.update(name for name in node["inputs"] if name)
                found.update(self.shortcuts[name] for name in made if name in self.shortcuts)
        return found

    def cut(self, given: Collection[str] = ()) -> Recipe:
        """Only what the outputs need if the values `given` are inputs. Every carrier stays."""
        needed = self.needed(stop=lambda name: name in given)
        carriers = {carrier(size)[0] for size in self.sizes}
        inputs = {name: declared for name, declared in self.inputs.items() if name in needed or name in carriers}
        nodes = []
        for node in self.nodes:
            taken = [name for name in node["outputs"] if name in needed and name in given]
            inputs.update({name: self._declaration(name) for name in taken})
            if any(name in needed and name not in given for name in node["outputs"]):
                outputs = [f"{name} again" if name in taken else name for name in node["outputs"]]
                nodes.append({**node, "outputs": outputs})
        constants = {name: tensor for name, tensor in self.constants.items() if name in needed}
        shortcuts = {name: source for name, source in self.shortcuts.items() if name in needed and name not in inputs}
        return Recipe(inputs, constants, nodes, self.outputs, shortcuts)

    def gradient(self, of: Sequence[str], by: Sequence[str]) -> LinearMap:
        """From the gradients of some values to those of some inputs."""
        return self._linear_map(replace(self, outputs=of).graph.grad(by), results=len(by))

    def tangent(self, of: Sequence[str], by: Sequence[str]) -> LinearMap:
        """From the tangents of some inputs to those of some values."""
        return self._linear_map(replace(self, outputs=of).graph.tangent(by), results=len(of))

    def _linear_map(self, graph: strew.Graph, results: int) -> LinearMap:
        whole = Recipe.of(graph, self.shortcuts)
        arguments = [name for name in whole.inputs if name not in self.inputs]
        nodes = [self._without_operand(node, graph) if node["op"] in ("Shape", "Size") else node for node in whole.nodes]
        inputs = {**whole.inputs, **dict(carrier(size) for size in self.sizes)}
        return LinearMap(replace(whole, inputs=inputs, nodes=nodes, outputs=whole.outputs[-results:]), arguments)

    def _without_operand(self, node: Json, graph: strew.Graph) -> Json:
        """A Shape or a Size would keep its operand alive, or have it computed, for nothing."""
        attributes = node.get("attributes", {})
        sizes = graph.type_of(node["inputs"][0]).shape[attributes.get("start") : attributes.get("end")]
        if not self._are_known(sizes):
            return node
        if node["op"] == "Size":
            attributes = {"sizes": [" * ".join(map(str, [1, *sizes]))], "scalar": True}
        else:
            attributes = {"sizes": list(sizes)}
        return {"op": "Sizes", "inputs": [], "outputs": node["outputs"], "attributes": attributes}

    def _are_known(self, sizes: Sequence[int | str]) -> bool:
        return all(isinstance(size, int) or size in self.sizes for size in sizes)

    def _declaration(self, name: str) -> Json:
        declared = self.graph.type_of(name)
        return {"dtype": declared.dtype, "shape": list(declared.shape)}
