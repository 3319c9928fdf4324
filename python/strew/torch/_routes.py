"""Chooses how to compute an operation, from its operands and from what PyTorch is doing around it."""

from collections.abc import Sequence
from typing import Any

import torch

from strew._index import Index
from strew.torch import _gradients, _library, _modes
from strew.torch._operations import Operation


def apply(operation: Operation, operands: Sequence[Any]) -> Any:
    if _modes.is_unobserved(operands):
        if is_recorded(operands):
            return _gradients.Node.apply(operation, *operands)
        return operation.run(*operands)

    device = operands[0].device
    tensors = [torch.as_tensor(item._array, device=device) if isinstance(item, Index) else item for item in operands]
    if device.type != "cpu":
        return operation.as_torch_ops(*tensors)
    if not _modes.is_transformed():
        return _library.call(operation, tensors)
    if torch.compiler.is_compiling():
        # A registered op has no rule for these transforms, and a graph cannot be traced.
        torch._dynamo.graph_break()
    return operation.as_graph(*tensors)


def is_recorded(operands: Sequence[object]) -> bool:
    """Whether autograd must record a call on these operands."""
    if torch.is_grad_enabled():
        for operand in operands:
            if getattr(operand, "requires_grad", False):
                return True
    return False
