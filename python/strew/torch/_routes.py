"""Chooses how to compute an operation, from its operands and from what PyTorch is doing around it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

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
    if _modes.is_transformed():
        return _transformed(operation, tensors)
    return _library.call(operation, tensors)


def is_recorded(operands: Sequence[object]) -> bool:
    """Whether autograd must record a call on these operands."""
    if torch.is_grad_enabled():
        for operand in operands:
            if getattr(operand, "requires_grad", False):
                return True
    return False


def _transformed(operation: Operation, operands: Sequence[Tensor | None]) -> Any:
    if torch.compiler.is_compiling():
        # A registered op has no rule for these transforms, and a graph cannot be traced.
        torch._dynamo.graph_break()
    _Check.apply(operation, *[None if operand is None else operand.detach() for operand in operands])
    return operation.as_graph(*operands)


class _Check(torch.autograd.Function):
    """Runs the kernel on the tensors beneath a transform's wrappers, so that it refuses what it always refuses."""

    @staticmethod
    def forward(operation: Operation, *operands: Tensor | None) -> None:
        operation.run(*operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: None) -> None:
        """There is no derivative to prepare for."""

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], operation: Operation, *operands: Any) -> tuple[None, None]:
        for member in range(info.batch_size):
            pairs = zip(operands, axes[1:], strict=True)
            _Check.apply(operation, *[operand if axis is None else operand.select(axis, member) for operand, axis in pairs])
        return None, None
