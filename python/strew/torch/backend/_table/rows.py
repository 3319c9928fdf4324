"""Ops that combine the elements of a row."""

from collections.abc import Sequence
from functools import partial

import torch

from strew.torch.backend._builder import Builder, Number, Type, Value, plus_one
from strew.torch.backend._table.arithmetic import formula
from strew.torch.backend._table.rules import Kind, aten, axis_of, feature_axis, is_number, require, rule, wide


def _reduction(
    name: str, b: Builder, result: Type, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False, **_: object
) -> Value:
    axes = [axis_of(dim, x) for dim in dims or [0]]
    require(0 not in axes, "it reduces the first axis")
    if x.as_rows and axes == [1] and name == "ReduceSum":
        # As a scatter, the sum reads the rows where they lie in their table.
        bags, length = x.shape[:2]
        bounds = b.apply("Mul", b.positions(plus_one(bags)), b.integers([length]))
        sums = b.reduce_segments(b.cast(x.as_rows, wide(result.dtype)), bounds, bags, "sum")
        return b.cast(b.reshape(sums, result.shape), result.dtype)
    widened = Type(wide(result.dtype), result.shape)
    return b.cast(b.add(name, [b.cast(x, widened.dtype), b.integers(axes)], widened, keepdims=keepdim), result.dtype)


rule(Kind.ARITHMETIC, aten.sum.dim_IntList)(partial(_reduction, "ReduceSum"))
rule(Kind.ARITHMETIC, aten.mean.dim)(partial(_reduction, "ReduceMean"))


def _row_extremum(name: str, b: Builder, result: Type, x: Value, dims: Sequence[int] = (), keepdim: bool = False) -> Value:
    """It is differentiated as the mean of its ties, as a scatter's extremum is."""
    axes = [axis_of(dim, x) for dim in dims]
    kept = Type(result.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))
    extremum = _reduction(name, b, kept, x, dims, True)
    if x.dtype.is_floating_point:
        ties = b.indicator("Equal", x, extremum)
        total, count = (_reduction("ReduceSum", b, kept, terms, dims, True) for terms in (b.apply("Mul", x, ties), ties))
        extremum = b.with_gradient(extremum, b.apply("Div", total, count))
    return b.reshape(extremum, result.shape)


rule(Kind.ARITHMETIC, aten.amax.default)(partial(_row_extremum, "ReduceMax"))
rule(Kind.ARITHMETIC, aten.amin.default)(partial(_row_extremum, "ReduceMin"))


@formula(aten._softmax.default)
def _softmax(b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    return b.apply("Softmax", x, axis=feature_axis(dim, x))


@rule(Kind.ARITHMETIC, aten.linalg_vector_norm.default)
def _norm(
    b: Builder, result: Type, x: Value, order: Number = 2, dims: Sequence[int] | None = None, keepdim: bool = False, **_: object
) -> Value:
    require(is_number(order, 2), "it is not the Euclidean norm")
    x = b.cast(x, wide(result.dtype))
    squares = _reduction("ReduceSum", b, Type(x.dtype, result.shape), b.apply("Mul", x, x), dims, keepdim)
    # PyTorch's gradient at the origin is 0, so the root's must not be taken there.
    at_origin = b.compare("Equal", squares, 0)
    rooted = b.apply("Sqrt", b.apply("Add", squares, b.cast(at_origin, x.dtype)))
    return b.cast(b.apply("Mul", rooted, b.where(at_origin, 0, b.cast(1, x.dtype))), result.dtype)


def _row_extremum_with_position(
    name: str, b: Builder, results: Sequence[Type], x: Value, dim: int, keepdim: bool = False
) -> list[Value]:
    """The first of equal elements, or of NaNs, is the extremum and gets its gradient."""
    axis = feature_axis(dim, x)
    kept = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    positions = b.add(name, [x], Type(torch.int64, kept), axis=axis)
    extrema = b.add("IndexedGather", [x, positions], Type(x.dtype, kept), axis=axis, addressing="elements")
    return [b.reshape(extrema, results[0].shape), b.reshape(positions, results[1].shape)]


rule(Kind.NORMALISATION, aten.max.dim)(partial(_row_extremum_with_position, "ArgMax"))
rule(Kind.NORMALISATION, aten.min.dim)(partial(_row_extremum_with_position, "ArgMin"))


@rule(Kind.NORMALISATION, aten._log_softmax.default)
def _log_softmax(b: Builder, result: Type, x: Value, dim: int, half_to_float: bool) -> Value:
    return b.cast(b.apply("LogSoftmax", b.cast(x, wide(result.dtype)), axis=feature_axis(dim, x)), result.dtype)


@rule(Kind.NORMALISATION, aten.native_layer_norm.default)
def _layer_norm(
    b: Builder, results: Sequence[Type], x: Value, shape: Sequence[int], scale: Value | None, bias: Value | None, epsilon: Number
) -> list[Value]:
    axes = list(range(feature_axis(-len(shape), x), x.rank))
    x = b.cast(x, wide(x.dtype))
    kept = Type(x.dtype, (*x.shape[: axes[0]], *[1] * len(axes)))
    centred = b.apply("Sub", x, _reduction("ReduceMean", b, kept, x, axes, True))
    variance = _reduction("ReduceMean", b, kept, b.apply("Mul", centred, centred), axes, True)
    normal = b.apply("Mul", centred, b.apply("Div", 1, b.apply("Sqrt", b.apply("Add", variance, epsilon))))
    scaled = b.apply("Mul", normal, scale) if scale else normal
    return [b.cast(b.apply("Add", scaled, bias) if bias else scaled, results[0].dtype)]


@rule(Kind.PART, aten.t.default)
def _transpose(b: Builder, result: Type, matrix: Value) -> Value:
    return b.add("Transpose", [matrix], result)


@rule(Kind.PRODUCT, aten.mm.default)
def _product(b: Builder, result: Type, rows: Value, weights: Value) -> Value:
    require(result.dtype in (torch.float32, torch.float64), "it multiplies matrices in a narrow dtype")
    return b.add("MatMul", [rows, weights], result)


@rule(Kind.PRODUCT, aten.addmm.default)
def _linear(b: Builder, result: Type, bias: Value, rows: Value, weights: Value, beta: Number = 1, alpha: Number = 1) -> Value:
    require(is_number(beta, 1) and is_number(alpha, 1), "it scales its terms")
    return b.apply("Add", _product(b, result, rows, weights), bias)
