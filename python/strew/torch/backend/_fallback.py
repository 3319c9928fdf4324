"""A region's own nodes as a module, which PyTorch runs where the region is declined."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from strew.torch.backend._steps import Step, example, is_size_query


@dataclass(frozen=True)
class Operand:
    node: Node
    is_shape_only: bool
    """Whether the nodes read none of its elements, as with `zeros_like`. It may never be made, so its shape is passed."""


@dataclass(frozen=True)
class Fallback:
    operands: list[Operand]
    run: Callable[..., Any]


def make_fallback(steps: Mapping[Node, Step], cone: Sequence[Node], outputs: Sequence[Node]) -> Fallback:
    graph = Graph()
    read = {operand for node in cone for operand in steps[node].reads()}
    outside = dict.fromkeys(operand for node in cone for operand in node.all_input_nodes if operand not in cone)
    operands = [Operand(node, isinstance(example(node), torch.Tensor) and node not in read) for node in outside]
    copies = {operand.node: graph.placeholder(f"operand_{position}") for position, operand in enumerate(operands)}
    for node in (operand.node for operand in operands if operand.is_shape_only):
        keywords = {"dtype": example(node).dtype, "device": example(node).device}
        copies[node] = graph.call_function(torch.empty, (copies[node],), keywords)

    wholes: dict[Node, Node] = {}
    for node in cone:
        step = steps[node]
        arguments = copies
        # A region overwrites nothing, so others may count on reading the old value later.
        if step.overwrites and any(user is not node and not is_size_query(user) for user in step.overwrites.users):
            arguments = {**copies, step.overwrites: graph.call_method("clone", (copies[step.overwrites],))}
        copies[node] = step.copy_to(graph, arguments.__getitem__, wholes)
    graph.output(tuple(copies[node] for node in outputs))
    return Fallback(operands, GraphModule({}, graph).forward)
