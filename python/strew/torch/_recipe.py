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


def shape_nodes(name: str, shape: Sequence[int | str]) -> list[Json]:
    """Nodes that make `shape` as a vector called `name`, from numbers and from the carriers of its named sizes."""
    if all(isinstance(size, int) for size in shape):
        return [{"op": "Constant", "inputs": [], "outputs": [name], "attributes": {"value_ints": list(shape)}}]
    parts = [f"{name}[{axis}]" for axis in range(len(shape))]
    nodes = []
    for part, size in zip(parts, shape, strict=True):
        if isinstance(size, int):
            nodes += shape_nodes(part, [size])
        else:
            nodes.append({"op": "Shape", "inputs": [carrier(size)[0]], "outputs": [part], "attributes": {"end": 1}})
    return [*nodes, {"op": "Concat", "inputs": parts, "outputs": [name], "attributes": {"axis": 0}}]


@dataclass(frozen=True)
class Gradient:
    recipe: Recipe
    """Its outputs are the gradients alone."""
    seeds: list[str]
    """The new inputs, one for each output that was differentiated."""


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
        return all(isinstance(size, int) or size in self.sizes for size in self.graph.type_of(name).shape)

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

    def gradient(self, of: Sequence[str], by: Sequence[str]) -> Gradient:
        """The gradient of some outputs by some inputs. It takes a carrier for each size, and reads shapes from those."""
        graph = replace(self, outputs=of).graph.grad(by)
        whole = Recipe.of(graph, self.shortcuts)
        seeds = [name for name in whole.inputs if name not in self.inputs]
        nodes = []
        for node in whole.nodes:
            if node["op"] == "Shape":
                attributes = node.get("attributes", {})
                shape = graph.type_of(node["inputs"][0]).shape[attributes.get("start") : attributes.get("end")]
                is_known = all(isinstance(size, int) or size in self.sizes for size in shape)
                if is_known and not self._is_carrier(node["inputs"][0]):
                    nodes += shape_nodes(node["outputs"][0], shape)
                    continue
            nodes.append(node)
        # A tensor that is needed for its shape alone would be kept alive, or computed, for nothing.
        inputs = {**whole.inputs, **dict(carrier(size) for size in self.sizes)}
        return Gradient(replace(whole, inputs=inputs, nodes=nodes, outputs=whole.outputs[-len(by) :]), seeds)

    def _is_carrier(self, name: str) -> bool:
        return any(name == carrier(size)[0] for size in self.sizes)

    def _declaration(self, name: str) -> Json:
        declared = self.graph.type_of(name)
        return {"dtype": declared.dtype, "shape": list(declared.shape)}
