"""What PyTorch is doing around a call. All that this package asks of PyTorch's private parts is here."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from strew._index import Index

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work, so that `requires_grad` does not tell what is differentiated."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_unobserved(operands: Sequence[object]) -> bool:
    """Whether the operands are plain memory on the CPU and nothing traces, so that a call may skip the dispatcher."""
    if torch.compiler.is_compiling() or is_transformed():
        return False
    if torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled() or torch._C._is_tracing():
        return False
    for operand in operands:
        if type(operand) in _PLAIN_TENSORS:
            if not _is_plain_memory(operand):  # type: ignore[arg-type]
                return False
        elif operand is not None and type(operand) is not Index:
            return False
    return True


def _is_plain_memory(tensor: Tensor) -> bool:
    return tensor.is_cpu and torch._C._has_storage(tensor) and not tensor.is_neg() and not tensor._is_zerotensor()
