"""Tells whether a call is being traced, transformed or recorded. PyTorch has no public way to ask most of that."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from strew._index import Index

# An op's kernel for this dispatch key gets the tensors as the code under `torch.func` has them.
BEFORE_TRANSFORMS = "FuncTorchDynamicLayerFrontMode"

_PLAIN_CLASSES = (Tensor, torch.nn.Parameter)

below_autograd = torch._C._AutoDispatchBelowAutograd
is_legacy_batch = torch._C._functorch.is_legacy_batchedtensor


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work, so that `requires_grad` does not tell what is differentiated."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether `torch.compile`, an export or `torch.jit.trace` is writing the call down, to run it on other inputs."""
    return is_compiling() or _is_tracing()


def is_plain(operands: Sequence[Any]) -> bool:
    """Whether the operands are plain memory on the CPU and nothing traces, so that a kernel may run on them at once."""
    if is_compiling() or _len_torch_dispatch_stack() or _is_tracing():
        return False
    for operand in operands:
        if type(operand) in _PLAIN_CLASSES:
            if not (operand.is_cpu and _has_storage(operand)) or operand.is_neg() or operand._is_zerotensor():
                return False
        elif operand is not None and type(operand) is not Index:
            return False
    return True


def is_unobserved(operands: Sequence[Any]) -> bool:
    """Whether nothing but ordinary autograd has to know of a call, so that it may skip the dispatcher."""
    return is_plain(operands) and not (is_transformed() or torch._C._is_torch_function_mode_enabled())


def is_recorded(operands: Sequence[object]) -> bool:
    """Whether ordinary autograd must record a call on these operands."""
    if torch.is_grad_enabled():
        for operand in operands:
            if getattr(operand, "requires_grad", False):
                return True
    return False


def differentiated(operands: Sequence[Any]) -> list[bool]:
    """For each operand, whether a derivative by it may be asked for."""
    if is_transformed():
        return [isinstance(operand, Tensor) and operand.is_floating_point() for operand in operands]
    is_enabled = torch.is_grad_enabled()
    return [is_enabled and getattr(operand, "requires_grad", False) for operand in operands]


def through_legacy_batches(
    function: Callable[[tuple[Tensor, ...]], Sequence[Tensor]], tensors: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """Calls a function that takes batches in front on tensors of the older `vmap`, which batched seeds still use."""
    depth = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    for level in range(depth, 0, -1):
        # A tensor that is no batch at this level gets one of size 1.
        tensors = [torch._remove_batch_dim(tensor, level, 1, 0) for tensor in tensors]
    batch = torch.broadcast_shapes(*(tensor.shape[:depth] for tensor in tensors))
    results = function(tuple(tensor.expand(*batch, *tensor.shape[depth:]) for tensor in tensors))
    for level in range(1, depth + 1):
        results = [torch._add_batch_dim(result, 0, level) for result in results]
    return tuple(results)
