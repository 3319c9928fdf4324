"""Changes to nodes that let a region take them. If none does, they still give the same bits."""

import operator
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_int

from strew.torch.backend import _callables
from strew.torch.backend._steps import Item, Step, check_translation, example, is_contiguous, tensors_in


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


def fix_widths(node: Node) -> None:
    """Under `dynamic=True` the widths of a concatenation's parts are symbols, even if a layer's weight has fixed their
    sum. The weight can be cut into bands only at numbers, so Dynamo is made to compile again if they ever change."""
    joined = example(node)
    if _callables.name_of(node) not in ("cat", "concat", "concatenate") or not isinstance(joined, Tensor) or joined.dim() != 2:
        return
    products = [user for user in node.users if _callables.name_of(user) in ("linear", "matmul", "mm")]
    weights = tensors_in([example(operand) for user in products for operand in user.all_input_nodes[1:2]])
    if any(all(isinstance(size, int) for size in weight.shape) for weight in weights):
        for part in tensors_in([example(operand) for operand in node.all_input_nodes]):
            if part.dim() == 2 and not free_unbacked_symbols(part.shape[1]):
                guard_int(part.shape[1])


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
