"""Fills, views and copies."""

from collections.abc import Sequence

from torch import SymInt

from strew.torch.backend._builder import Builder, Number, Type, Untranslatable, Value
from strew.torch.backend._table.rules import Kind, aten, feature_axis, require, rule

# Fills


@rule(Kind.FILL, aten.zeros.default, aten.new_zeros.default, aten.zeros_like.default, aten.new_empty.default)
def _zeros(b: Builder, result: Type, *_: object, **__: object) -> Value:
    return b.fill(0, result)


@rule(Kind.FILL, aten.ones.default, aten.new_ones.default, aten.ones_like.default)
def _ones(b: Builder, result: Type, *_: object, **__: object) -> Value:
    return b.fill(1, result)


@rule(Kind.FILL, aten.full.default, aten.new_full.default, aten.full_like.default, aten.scalar_tensor.default)
def _full(b: Builder, result: Type, *arguments: Number, **_: object) -> Value:
    return b.fill(arguments[-1], result)


# Views. Those that cut the first axis, as `edge_index[0]` does, cost PyTorch nothing and would cost strew a copy.


@rule(Kind.VIEW, aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.unsqueeze.default)
@rule(Kind.VIEW, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _reshape(b: Builder, result: Type, x: Value, *_: object) -> Value:
    return b.reshape(x, result.shape)


@rule(Kind.VIEW, aten.expand.default)
def _expand(b: Builder, result: Type, x: Value, *_: object, **__: object) -> Value:
    return b.expand(x, result.shape)


@rule(Kind.VIEW, aten.detach.default)
def _detach(b: Builder, result: Type, x: Value) -> Value:
    return b.detach(x)


@rule(Kind.VIEW, aten.slice.Tensor)
def slice_of(
    b: Builder, result: Type, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    if result.shape == x.shape:
        return x
    axis = feature_axis(dim, x)
    size = x.shape[axis]
    if not isinstance(size, int) or any(isinstance(bound, SymInt) for bound in (start, end, step)):
        raise Untranslatable("its bounds are not constants")
    start, end, step = slice(start, end, step).indices(size)
    bounds = [b.integers([bound]) for bound in (start, end, axis, step)]
    return b.add("Slice", [x, *bounds], result)


@rule(Kind.VIEW, aten.select.int)
def _select(b: Builder, result: Type, x: Value, dim: int, position: int) -> Value:
    require(isinstance(position, int), "its position is not a constant")
    axis = feature_axis(dim, x)
    thin = Type(x.dtype, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return b.reshape(slice_of(b, thin, x, axis, position, position + 1 or None), result.shape)


@rule(Kind.VIEW, aten.split.Tensor, aten.split_with_sizes.default)
def _split(b: Builder, results: Sequence[Type], x: Value, _sizes: object, dim: int = 0) -> list[Value]:
    axis = feature_axis(dim, x)
    pieces = []
    start = 0
    for result in results:
        width = result.shape[axis]
        if not isinstance(width, int):
            raise Untranslatable("its widths are not constants")
        pieces.append(slice_of(b, result, x, axis, start, start + width))
        start += width
    return pieces


@rule(Kind.VIEW, aten.unbind.int)
def _unbind(b: Builder, results: Sequence[Type], x: Value, dim: int = 0) -> list[Value]:
    return [_select(b, result, x, dim, position) for position, result in enumerate(results)]


# Copies


@rule(Kind.ARITHMETIC, aten.clone.default, aten._to_copy.default)
def _copy(b: Builder, result: Type, x: Value, **_: object) -> Value:
    return b.cast(x, result.dtype)


@rule(Kind.ARITHMETIC, aten.cat.default)
def _cat(b: Builder, result: Type, parts: Sequence[Value], dim: int = 0) -> Value:
    require(all(part.rank == len(result.shape) for part in parts), "its operands differ in rank")
    parts = [b.cast(part, result.dtype) for part in parts]
    axis = feature_axis(dim, parts[0])
    require(isinstance(result.shape[axis], int), "its width is not a constant")
    return b.add("Concat", parts, result, axis=axis)


@rule(Kind.ARITHMETIC, aten.stack.default)
def _stack(b: Builder, result: Type, parts: Sequence[Value], dim: int = 0) -> Value:
    axis = dim % len(result.shape)
    thin = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    return _cat(b, result, [b.reshape(part, thin) for part in parts], axis)
