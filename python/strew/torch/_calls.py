"""The functions on operands that are tensors or an `Index` already. Each is an op of `torch.ops.strew` too.

A call that nothing observes comes straight here. Any other goes through its op, which a tracer can write down, and
the op's kernel is the function here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import SymInt, Tensor

from strew import _operands
from strew._errors import error
from strew._index import Index
from strew._native import Function
from strew.torch import _as_torch_ops, _indices, _modes
from strew.torch._as_torch_ops import Rule
from strew.torch._autograd import OPS, TORCH, as_tensor, call, record

Indices: TypeAlias = Tensor | Index


def scatter(
    data: Tensor,
    indices: Indices,
    initial: Tensor | None,
    reduction: str,
    axis: int,
    size: int | None,
    include_initial: bool,
    out_of_range: str,
    ties: str,
    order: str = "accurate",
    winners: bool = False,
    out: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The output, and the winners if they are asked for. With `out`, nothing may record or observe the call."""
    function = Function.scatter(reduction, axis, include_initial, out_of_range, ties, order, winners)
    if len(indices.shape) == 1 and (initial is not None or _may_broadcast(data)):
        shape = _operands.shape_of_updates(data.shape, indices.shape[0], () if initial is None else initial.shape, axis)
        data = data if shape == data.shape else data.expand(shape)
    if initial is not None and initial.dim() == 0:
        initial = initial.expand(_operands.resized(data.shape, axis, _slots(indices, size)))
    operands = (data, indices) if initial is None else (data, indices, initial)
    if out is not None:
        others = function.run_into(TORCH, size, operands, out)
        torch.autograd.graph.increment_version(out)
        return out, *others
    if not _has_kernels(data):
        rule = Rule(reduction, include_initial, out_of_range, ties)
        indices = _on_device(indices, data)
        output = _as_torch_ops.scatter(
            data, indices, initial, axis, _slots(indices, size) if initial is None else initial.shape[axis], rule
        )
        return (output, _as_torch_ops.winners(output, data, indices, initial, axis, rule)) if winners else (output,)
    return _apply(function, operands, size, axis, needs_size=initial is None)[: 1 + winners]


def gather(data: Tensor, indices: Indices, axis: int, order: str = "accurate", sparse_grad: bool = False) -> tuple[Tensor, ...]:
    if sparse_grad:
        _check_sparse(data, indices, axis)
    if not _has_kernels(data):
        return (_as_torch_ops.gather(data, _on_device(indices, data), axis, sparse_grad),)
    function = Function.gather(axis, order)
    if sparse_grad:
        return _apply_sparsely(function, (data, indices), None)
    return _apply(function, (data, indices), None, axis, needs_size=False)


def segment_reduce(
    data: Tensor, offsets: Tensor, reduction: str, axis: int, ties: str, order: str = "accurate"
) -> tuple[Tensor, ...]:
    size = _segments(offsets)
    if not _has_kernels(data):
        indices = _indices.from_offsets(offsets, data.shape[axis])
        return (_as_torch_ops.scatter(data, indices, None, axis, size, Rule(reduction, out_of_range="skip", ties=ties)),)
    return _apply(Function.segment_reduce(reduction, axis, ties, order), (data, offsets), size, axis, needs_size=False)


def softmax(data: Tensor, indices: Indices, axis: int, size: int | None, order: str = "accurate") -> tuple[Tensor, ...]:
    if not _has_kernels(data):
        return (_as_torch_ops.softmax(data, _on_device(indices, data), axis, _slots(indices, size)),)
    return _apply(Function.softmax(axis, order), (data, indices), size, axis, needs_size=True)


def propagate(
    x: Tensor,
    source: Indices,
    target: Indices,
    weight: Tensor | None,
    reduction: str,
    size: int | None,
    ties: str,
    order: str = "accurate",
    has_offsets: bool = False,
    sparse_grad: bool = False,
) -> tuple[Tensor, ...]:
    """With `has_offsets`, those stand in the place of `target`."""
    if size is None:
        size = _segments(target) if has_offsets else x.shape[0] if x.dim() > 0 else 0
    if not _has_kernels(x):
        source, target = _on_device(source, x), _on_device(target, x)
        if has_offsets:
            target = _indices.from_offsets(target, len(source))
        rule = Rule(reduction, out_of_range="skip" if has_offsets else "error", ties=ties)
        return (_as_torch_ops.propagate(x, source, target, weight, size, rule, sparse_grad),)
    operands = (x, source, target) if weight is None else (x, source, target, weight)
    function = Function.propagate(reduction, ties, order, has_offsets)
    return _apply_sparsely(function, operands, size) if sparse_grad else _apply(function, operands, size, 0, needs_size=False)


def gather_dot(a: Tensor, b: Tensor, a_indices: Indices, b_indices: Indices, order: str = "accurate") -> tuple[Tensor, ...]:
    if not _has_kernels(a):
        return (_as_torch_ops.dot(gather(a, a_indices, 0)[0], gather(b, b_indices, 0)[0]),)
    return _apply(Function.gather_dot(order), (a, b, a_indices, b_indices), None, 0, needs_size=False)


def _apply(function: Function, operands: tuple[Any, ...], size: int | None, axis: int, needs_size: bool) -> tuple[Tensor, ...]:
    """`needs_size` is whether only the indices can tell the number of slots, if `size` does not."""
    is_unobserved = _modes.is_unobserved(operands)
    if needs_size and (not is_unobserved or _modes.is_recorded(operands)):
        size = _slots(operands[1], size)
    if is_unobserved:
        return apply_unobserved(function, operands, size, axis)
    return call(*function.bind(size, operands), operands)


def _apply_sparsely(function: Function, operands: tuple[Any, ...], size: int | None) -> tuple[Tensor, ...]:
    """The first operand gets a sparse gradient."""
    routine, sizes = function.bind(size, operands)
    return call(routine.with_sparse_gradients([0]), sizes, operands)


def _check_sparse(data: Tensor, indices: Indices, axis: int) -> None:
    if _operands.checked_axis(axis, data.dim()) != 0 or len(indices.shape) != 1:
        given = f"`axis` is {axis} and `indices` has shape {tuple(indices.shape)}"
        raise error("unsupported", f"{given}, but `sparse_grad` needs a vector of indices along axis 0")


def apply_unobserved(function: Function, operands: tuple[Any, ...], size: int | None, axis: int) -> tuple[Tensor, ...]:
    if not _modes.is_recorded(operands):
        return function.run(TORCH, size, operands)
    indices = operands[1]
    if type(indices) is not Index and indices.dim() > 1 and not indices.is_floating_point():
        # Not under a tracer, since the next input may have other strides.
        operands = (operands[0], _without_repeats(indices, operands[0], axis), *operands[2:])
    return record(*function.bind(size, operands), operands)


def _has_kernels(data: Tensor) -> bool:
    return data.is_cpu


def _may_broadcast(data: Tensor) -> bool:
    for size in data.shape:
        # A tracer's symbol is never 1.
        if type(size) is int and size == 1:
            return True
    return data.dim() == 0


def _segments(offsets: Indices) -> int:
    """Offsets of any other shape are refused later."""
    return offsets.shape[0] - 1 if len(offsets.shape) == 1 and offsets.shape[0] > 0 else 0


def _slots(indices: Indices, size: int | None) -> int:
    """`size`, or else the largest index plus 1, which a tracer may give as a symbol."""
    if size is not None:
        return size
    if any(type(length) is int and length == 0 for length in indices.shape):
        return 0
    slots: Any = as_tensor(indices).long().max().clamp(min=-1).item() + 1
    if isinstance(slots, SymInt):
        torch._check(slots >= 0)
        return slots  # type: ignore[return-value]
    return _operands.checked_size(slots)


def _without_repeats(indices: Tensor, data: Tensor, axis: int) -> Tensor:
    """The indices with a 1 for each dimension along which a stride of 0 broadcasts them."""
    axis = _operands.checked_axis(axis, data.dim())
    for dimension, (size, stride, wanted) in enumerate(zip(indices.shape, indices.stride(), data.shape, strict=False)):
        if stride == 0 and size == wanted > 1 and dimension != axis:
            indices = indices.narrow(dimension, 0, 1)
    return indices


def _on_device(indices: Indices, data: Tensor) -> Tensor:
    tensor: Tensor = as_tensor(indices).to(data.device)
    return tensor


def _define(name: str, arguments: str, function: Callable[..., tuple[Tensor, ...]], results: int = 1) -> None:
    @torch._disable_dynamo  # After a graph break at the op, Dynamo would try to compile its kernel.
    def kernel(*given: Any) -> Any:
        outputs = function(*given)
        return outputs[0] if results == 1 else outputs[:results]

    def register(overload: str, schema: str, kernel: Callable[..., Any]) -> None:
        OPS.define(f"{overload}({schema}) -> ({', '.join(['Tensor'] * results)})", tags=(torch.Tag.pt2_compliant_tag,))
        OPS.impl(overload, kernel, "CompositeImplicitAutograd")
        OPS.impl(overload, kernel, _modes.BEFORE_TRANSFORMS)

    register(name, arguments, kernel)
    before, has_size, _ = arguments.partition("SymInt? size")
    if has_size:
        # `torch.jit.trace` has sizes as tensors, and would keep an int as a constant.
        at = before.count(",")
        schema = arguments.replace("SymInt? size", "Tensor size")
        register(f"{name}.traced", schema, lambda *given: kernel(*given[:at], int(given[at]), *given[at + 1 :]))


_SCATTER = (
    "Tensor data, Tensor indices, Tensor? initial, str reduction, int axis, SymInt? size, "
    "bool include_initial, str out_of_range, str ties, str order='accurate'"
)
_define("scatter", _SCATTER, scatter)
_define("scatter_winners", _SCATTER, partial(scatter, winners=True), results=2)
_define("gather", "Tensor data, Tensor indices, int axis, str order='accurate', bool sparse_grad=False", gather)
_define("gather_dot", "Tensor a, Tensor b, Tensor a_indices, Tensor b_indices, str order='accurate'", gather_dot)
_define("segment_reduce", "Tensor data, Tensor offsets, str reduction, int axis, str ties, str order='accurate'", segment_reduce)
_define("softmax", "Tensor data, Tensor indices, int axis, SymInt? size, str order='accurate'", softmax)
_define(
    "propagate",
    "Tensor x, Tensor source, Tensor target, Tensor? weight, str reduction, SymInt? size, str ties, "
    "str order='accurate', bool has_offsets=False, bool sparse_grad=False",
    propagate,
)
