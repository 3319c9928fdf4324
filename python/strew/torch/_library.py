"""The operations as ops of `torch.ops.strew`, which is how tracers, compilers and TorchScript see them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from strew.torch import _gradients
from strew.torch._operations import (
    Differentiable,
    Gather,
    Gradients,
    Operation,
    Propagate,
    Scatter,
    SegmentReduce,
    Softmax,
    Winners,
)

# The ops last as long as this object does.
_LIBRARY = torch.library.Library("strew", "DEF")


def call(operation: Operation, operands: Sequence[Tensor | None]) -> Any:
    return getattr(torch.ops.strew, operation.name)(*operands, *operation.settings())


def _operand_count(kind: type[Operation]) -> int:
    return len(kind.operands_schema.split(","))


def _define(name: str, arguments: str, result_count: int, kernel: Any, fake: Any) -> None:
    results = ", ".join(["Tensor"] * result_count)
    _LIBRARY.define(f"{name}({arguments}) -> ({results})", tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.register_kernel(f"strew::{name}", None, kernel, lib=_LIBRARY)
    torch.library.register_fake(f"strew::{name}", fake, lib=_LIBRARY)


def _define_forward(kind: type[Operation], result_count: int) -> None:
    """The op takes the operands, and then the settings."""
    count = _operand_count(kind)

    def kernel(*arguments: Any) -> Any:
        operation = kind(*arguments[count:])
        operands = arguments[:count]
        return operation.run(*operands) if operands[0].is_cpu else operation.as_torch_ops(*operands)

    def fake(*arguments: Any) -> Any:
        return kind(*arguments[count:]).fake(*arguments[:count])

    _define(kind.name, f"{kind.operands_schema}, {kind.settings_schema}", result_count, kernel, fake)


def _define_gradient(kind: type[Differentiable]) -> None:
    count = _operand_count(kind)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _gradients.remember(ctx, kind(*inputs[count:]), output, inputs[:count])

    def backward(ctx: Any, seed: Tensor) -> Gradients:
        gradients = _gradients.backward(ctx, seed, ctx.needs_input_grad[:count])
        return *gradients, *[None for _ in ctx.needs_input_grad[count:]]

    torch.library.register_autograd(f"strew::{kind.name}", backward, setup_context=setup_context, lib=_LIBRARY)


def _define_backward(kind: type[Differentiable]) -> None:
    """The op gives a gradient for each operand, which is empty where none is wanted."""
    name = f"{kind.name}_backward"
    count = _operand_count(kind)

    def kernel(seed: Tensor, wanted: list[bool], output: Tensor | None, *arguments: Any) -> tuple[Tensor, ...]:
        gradients = kind(*arguments[count:]).pull_back(seed, wanted, output, *arguments[:count])
        return tuple(seed.new_empty(0) if gradient is None else gradient for gradient in gradients)

    def fake(seed: Tensor, wanted: list[bool], output: Tensor | None, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(seed.new_empty(arguments[position].shape if want else 0) for position, want in enumerate(wanted))

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        seed, ctx.first_wanted, _, *arguments = inputs
        ctx.operation = kind(*arguments[count:])
        ctx.save_for_backward(seed, *arguments[:count])

    def backward(ctx: Any, *seeds: Tensor) -> Gradients:
        seed_wanted, _, _, *arguments_wanted = ctx.needs_input_grad
        wanted = [seed_wanted is True, *arguments_wanted[:count]]
        of_seed, *of_operands = _gradients.second_gradients(ctx.operation, ctx.saved_tensors, ctx.first_wanted, seeds, wanted)
        return of_seed, None, None, *of_operands, *[None for _ in arguments_wanted[count:]]

    arguments = f"Tensor seed, bool[] wanted, Tensor? output, {kind.operands_schema}, {kind.settings_schema}"
    _define(name, arguments, count, kernel, fake)
    torch.library.register_autograd(f"strew::{name}", backward, setup_context=setup_context, lib=_LIBRARY)


def _define_all() -> None:
    for kind in (Scatter, Gather, SegmentReduce, Softmax, Propagate):
        _define_forward(kind, result_count=1)
        _define_gradient(kind)
        _define_backward(kind)
    _define_forward(Winners, result_count=2)
    _LIBRARY.impl(Winners.name, torch.library.fallthrough_kernel, "Autograd")


_define_all()
