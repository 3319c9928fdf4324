"""Spells two kinds of nodes otherwise, so that a region can take them. Both keep their bits if none does."""

import operator
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node

from strew.torch.backend import _callables
from strew.torch.backend._steps import Item, Step, check_translation, example, is_contiguous


def with_mask_drawn(step: Step, observe: Callable[[Node], Step]) -> list[Step] | None:
    """A dropout as a mask that PyTorch draws, and a product with it. That is how PyTorch computes it on a CPU."""
    node = step.node
    is_dropout = _callables.name_of(node) == "dropout" and [call.name for call in step.calls] == ["native_dropout"]
    if not is_dropout or step.is_barrier or not node.all_input_nodes:
        return None
    source = node.all_input_nodes[0]
    x, rate, is_training = step.calls[0].arguments
    is_usual = x is example(source) and x.is_cpu and x.is_floating_point() and is_contiguous(x)
    if not (is_usual and is_training and isinstance(rate, float) and 0 < rate < 1):
        return None

    graph = node.graph
    with graph.inserting_before(node):
        size = graph.call_method("size", (source,))
        mask = graph.call_function(draw_mask, (size, rate, x.dtype))
    size.meta["example_value"] = x.shape
    with x.fake_mode, torch.no_grad():
        mask.meta["example_value"] = x.new_empty(x.shape)
    node.op, node.target, node.args, node.kwargs = "call_function", operator.mul, (source, mask), {}
    return [observe(size), Step(mask, refusal="it draws random numbers"), observe(node)]


def draw_mask(shape: torch.Size, rate: float, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu").bernoulli_(1 - rate).div_(1 - rate)


def as_items(step: Step) -> list[Step] | None:
    """A node with several results as one node for each that is used, which makes the same call."""
    whole = step.node
    if step.is_barrier or not isinstance(step.result, tuple | list) or not whole.users or step.written():
        return None
    items = []
    for node in whole.users:
        if node.target is not operator.getitem or not isinstance(node.args[1], int):
            return None
        item = replace(step, node=node, result=step.result[node.args[1]], item=Item(whole, node.args[1]))
        if refusal := check_translation(item):
            step.refusal = refusal
            return None
        items.append(replace(item, refusal=None))
    for node in (item.node for item in items):
        whole.prepend(node)
        node.op, node.target, node.args, node.kwargs = whole.op, whole.target, whole.args, whole.kwargs
        node.meta = {**whole.meta, "example_value": example(node)}
    whole.graph.erase_node(whole)
    return items
