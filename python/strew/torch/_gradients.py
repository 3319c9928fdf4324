"""Gradients. The first comes from a kernel, and each later one from the operation's graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from strew._index import Index
from strew.torch import _modes
from strew.torch._operations import Differentiable, Gradients


def remember(ctx: Any, operation: Differentiable, output: Tensor, operands: Sequence[object]) -> None:
    kept = operation.keep(output, *operands)
    ctx.save_for_backward(*[item if isinstance(item, Tensor) else None for item in kept])
    ctx.others = [None if isinstance(item, Tensor) else item for item in kept]
    ctx.operation = operation


def backward(ctx: Any, seed: Tensor, wanted: Sequence[bool]) -> Gradients:
    """The gradients of the operands that `remember` was given."""
    operation: Differentiable = ctx.operation
    saved = ctx.saved_tensors
    kept = [other if tensor is None else tensor for tensor, other in zip(saved, ctx.others, strict=True)]
    if not torch.is_grad_enabled() and _modes.is_unobserved((seed, *saved)):
        return operation.pull_back(seed, wanted, *kept)

    output, *operands = [_as_tensor(item, seed) for item in kept]
    if not seed.is_cpu or _modes.is_transformed():
        return by_running_again(operation, seed, wanted, operands)
    # A second derivative makes the output again, and so accounts for it.
    output = None if output is None else output.detach()
    op = getattr(torch.ops.strew, f"{operation.name}_backward")
    gradients = op(seed, list(wanted), output, *operands, *operation.settings())
    return tuple(gradient if want else None for gradient, want in zip(gradients, wanted, strict=True))


def by_running_again(operation: Differentiable, seed: Tensor, wanted: Sequence[bool], operands: Sequence[Any]) -> Gradients:
    """The gradients, in a form that has every derivative."""

    def function(*chosen: Tensor) -> Any:
        remaining = iter(chosen)
        arguments = [next(remaining) if want else operand for operand, want in zip(operands, wanted, strict=True)]
        return operation.as_graph(*arguments) if seed.is_cpu else operation.as_torch_ops(*arguments)

    _, pull_back = torch.func.vjp(function, *_chosen(operands, wanted))[:2]
    return _spread(pull_back(seed), wanted)


def second_gradients(
    operation: Differentiable,
    inputs: Sequence[Any],
    first_wanted: Sequence[bool],
    seeds: Sequence[Tensor],
    wanted: Sequence[bool],
) -> Gradients:
    """The gradients of the first gradients by their `inputs`, which are a seed and the operands."""

    def function(*chosen: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(chosen)
        seed, *operands = [next(remaining) if want else given for given, want in zip(inputs, wanted, strict=True)]
        return _chosen(by_running_again(operation, seed, first_wanted, operands), first_wanted)

    _, pull_back = torch.func.vjp(function, *_chosen(inputs, wanted))[:2]
    return _spread(pull_back(_chosen(seeds, first_wanted)), wanted)


class Node(torch.autograd.Function):
    """An operation in autograd's graph, at a fraction of the cost of a registered op."""

    @staticmethod
    def forward(ctx: Any, operation: Differentiable, *operands: object) -> Any:
        output = operation.run(*operands)
        remember(ctx, operation, output, operands)
        return output

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> Gradients:
        return None, *backward(ctx, seed, ctx.needs_input_grad[1:])


def _as_tensor(kept: object, seed: Tensor) -> Any:
    if isinstance(kept, Index):
        return torch.as_tensor(kept._array, device=seed.device)
    if isinstance(kept, torch.Size):
        # Any values will do, since the gradients do not depend on them.
        return torch.zeros((), dtype=seed.dtype, device=seed.device).expand(kept)
    return kept


def _chosen(items: Sequence[Any], choices: Sequence[bool]) -> tuple[Any, ...]:
    return tuple(item for item, choice in zip(items, choices, strict=True) if choice)


def _spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> Gradients:
    remaining = iter(gradients)
    return tuple(next(remaining) if want else None for want in wanted)
