"""How each ATen op is spelled in strew, with PyTorch's rules for dtypes, ties and indices.

A rule takes the builder, the type of the result, and the op's own arguments with values in place of tensors.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import TypeVar

import torch
from torch import SymFloat, SymInt
from torch._ops import OpOverload

from strew.torch.backend._builder import Builder, Number, Operand, Type, Untranslatable, Value

aten = torch.ops.aten


class Kind(Enum):
    FILL = auto()
    """Reads no element of its operands."""
    VIEW = auto()
    ARITHMETIC = auto()
    GATHER = auto()
    SCATTER = auto()


@dataclass(frozen=True)
class Rule:
    kind: Kind
    translate: Callable[..., Value]


_RULES: dict[OpOverload, Rule] = {}
_Translate = TypeVar("_Translate", bound=Callable[..., Value])


def find(op: OpOverload) -> Rule:
    """An op that works in place has the rule of its pure twin."""
    if op not in _RULES:
        raise Untranslatable(f"{op} has no translation")
    return _RULES[op]


def _rule(kind: Kind, *ops: OpOverload) -> Callable[[_Translate], _Translate]:
    def register(translate: _Translate) -> _Translate:
        for op in ops:
            _RULES[op] = Rule(kind, translate)
            in_place = getattr(aten, f"{op.overloadpacket.__name__}_", None)
            if kind != Kind.VIEW and hasattr(in_place, op._overloadname):
                _RULES[getattr(in_place, op._overloadname)] = Rule(kind, translate)
        return translate

    return register


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Untranslatable(otherwise)


def _axis(dim: int, value: Value) -> int:
    _require(value.rank > 0, "its operand has no axis")
    _require(isinstance(dim, int), "its axis is not a constant")
    return dim % value.rank


def _require_no_gradient(result: Type, what: str) -> None:
    _require(not result.requires_grad, f"PyTorch's gradient of {what} has rules of its own at zero, infinity and NaN")


def _is(number: object, expected: float) -> bool:
    return isinstance(number, int | float) and number == expected


# Gathers


@_rule(Kind.GATHER, aten.index_select.default)
def _index_select(b: Builder, result: Type, table: Value, dim: int, index: Value) -> Value:
    _require(index.rank == 1, "its index is not a vector")
    return b.add("IndexedGather", [table, index], result, axis=_axis(dim, table))


@_rule(Kind.GATHER, aten.gather.default)
def _gather(b: Builder, result: Type, table: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    _require(not sparse_grad, "its gradient is sparse")
    axis = _axis(dim, table)
    vector = _as_vector(b, index, axis)
    if vector and _agree_off_axis(table, index, axis):
        return b.add("IndexedGather", [table, vector], result, axis=axis)
    return b.add("IndexedGather", [table, index], result, axis=axis, addressing="elements")


@_rule(Kind.GATHER, aten.embedding.default)
def _embedding(
    b: Builder, result: Type, table: Value, index: Value, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Value:
    _require(_is(padding, -1) and not by_frequency and not sparse, "its gradient has a rule of its own")
    return b.add("IndexedGather", [table, index], result, axis=0)


@_rule(Kind.GATHER, aten.index.Tensor)
def _index(b: Builder, result: Type, table: Value, indices: Sequence[Value | None]) -> Value:
    axis, index = _only_index(indices)
    return b.add("IndexedGather", [table, index], result, axis=axis, negative_indices="wrap")


def _only_index(indices: Sequence[Value | None]) -> tuple[int, Value]:
    given = [(axis, index) for axis, index in enumerate(indices) if index]
    _require(len(given) == 1, "it indexes several axes")
    _require(given[0][1].dtype in (torch.int32, torch.int64), "its index is a mask")
    return given[0]


def _as_vector(b: Builder, index: Value, axis: int) -> Value | None:
    """The index as a vector, if it only repeats one along the other axes."""
    stored = index.before_expand or index
    shape = (1,) * (index.rank - stored.rank) + stored.shape
    if shape != tuple(size if at == axis else 1 for at, size in enumerate(index.shape)):
        return None
    return b.reshape(stored, (index.shape[axis],))


def _agree_off_axis(left: Value, right: Value, axis: int) -> bool:
    return left.shape[:axis] == right.shape[:axis] and left.shape[axis + 1 :] == right.shape[axis + 1 :]


# Scatters


@dataclass(frozen=True)
class _Scatter:
    """Where the updates of a scatter go."""

    b: Builder
    axis: int
    index: Value

    def reduce(self, initial: Value, updates: Value, reduction: str, include_initial: bool) -> Value:
        _require(updates.dtype != torch.bool, "it reduces truth values")
        _require(updates.rank == initial.rank, "its updates have no axis")
        result = self._add(initial, updates, reduction, include_initial)
        if reduction in ("amax", "amin") and updates.dtype.is_floating_point:
            return self.b.with_gradient(result, self._mean_of_ties(result, initial, updates, include_initial))
        return result

    def _has_vector(self, updates: Value) -> bool:
        return self.index.rank == 1 and self.index.shape[0] == updates.shape[self.axis]

    def _add(self, initial: Value, updates: Value, reduction: str, include_initial: bool) -> Value:
        b = self.b
        is_vector = self._has_vector(updates)
        add = partial(b.add, "ScatterReduce", result=initial, axis=self.axis, reduction=reduction, ties="split")
        size = initial.shape[self.axis]
        initial_counts = not initial.is_zero or (include_initial and reduction != "sum") or reduction == "prod"
        if initial_counts or not is_vector or size == 0 or not _agree_off_axis(initial, updates, self.axis):
            return add([updates, self.index, initial], include_initial=include_initial, enable_index_broadcast=is_vector)
        return add([updates, self.index], axis_size=size)

    def _mean_of_ties(self, extremum: Value, initial: Value, updates: Value, include_initial: bool) -> Value:
        """What PyTorch differentiates in place of an extremum. At a NaN there are no ties, and the gradient is NaN.

        It counts an initial value that equals the extremum as a tie even where that was left out, and drops its share.
        """
        b = self.b
        is_vector = self._has_vector(updates) and _agree_off_axis(initial, updates, self.axis)
        _require(is_vector or self.index.shape == updates.shape, "its index reaches only some of the updates")
        addressing = {} if is_vector else {"addressing": "elements"}
        held = b.add("IndexedGather", [extremum, self.index], updates, axis=self.axis, **addressing)
        update_ties = b.indicator("Equal", updates, held)
        initial_ties = b.indicator("Equal", initial, extremum)
        counts = b.apply("Add", self._add(b.fill(0, initial), update_ties, "sum", True), initial_ties)
        tied_initial = initial if initial.is_zero else b.apply("Mul", initial, initial_ties)
        return b.apply("Div", self._add(tied_initial, b.apply("Mul", updates, update_ties), "sum", include_initial), counts)


@_rule(Kind.SCATTER, aten.scatter_reduce.two)
def _scatter_reduce(
    b: Builder, result: Type, initial: Value, dim: int, index: Value, updates: Value, reduce: str, include_self: bool = True
) -> Value:
    axis = _axis(dim, initial)
    _require(index.rank == initial.rank, "its index has no axis")
    if reduce == "prod":
        _require_no_gradient(result, "a product")
    vector = _as_vector(b, index, axis) if index.shape == updates.shape else None
    reduction = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return _Scatter(b, axis, vector or index).reduce(initial, updates, reduction, include_self)


_rule(Kind.SCATTER, aten.scatter_add.default)(partial(_scatter_reduce, reduce="sum"))


@_rule(Kind.SCATTER, aten.index_reduce.default)
def _index_reduce(
    b: Builder, result: Type, initial: Value, dim: int, index: Value, updates: Value, reduce: str, include_self: bool = True
) -> Value:
    axis = _axis(dim, initial)
    is_slices = index.shape == updates.shape[axis : axis + 1] and _agree_off_axis(initial, updates, axis)
    _require(is_slices, "it has not one index for each slice")
    if reduce == "prod":
        _require_no_gradient(result, "a product")
    return _Scatter(b, axis, index).reduce(initial, updates, reduce, include_self)


@_rule(Kind.SCATTER, aten.index_add.default)
def _index_add(b: Builder, result: Type, initial: Value, dim: int, index: Value, updates: Value, alpha: Number = 1) -> Value:
    scaled = updates if _is(alpha, 1) else b.apply("Mul", updates, alpha)
    return _index_reduce(b, result, initial, dim, index, scaled, "sum")


@_rule(Kind.SCATTER, aten.index_put.default)
def _index_put(
    b: Builder, result: Type, initial: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool = False
) -> Value:
    _require(accumulate, "it overwrites, and PyTorch gives a gradient to overwritten updates too")
    axis, index = _only_index(indices)
    updates = b.expand(updates, (*initial.shape[:axis], *index.shape, *initial.shape[axis + 1 :]))
    return b.add("IndexedScatter", [updates, index, initial], result, axis=axis, initial="tensor", negative_indices="wrap")


# Fills


@_rule(Kind.FILL, aten.zeros.default, aten.new_zeros.default, aten.zeros_like.default, aten.new_empty.default)
def _zeros(b: Builder, result: Type, *_: object, **__: object) -> Value:
    return b.fill(0, result)


@_rule(Kind.FILL, aten.ones.default, aten.new_ones.default, aten.ones_like.default)
def _ones(b: Builder, result: Type, *_: object, **__: object) -> Value:
    return b.fill(1, result)


@_rule(Kind.FILL, aten.full.default, aten.new_full.default, aten.full_like.default, aten.scalar_tensor.default)
def _full(b: Builder, result: Type, *arguments: Number, **_: object) -> Value:
    return b.fill(arguments[-1], result)


# Views. Those that cut the first axis, as `edge_index[0]` does, cost PyTorch nothing and would cost strew a copy.


@_rule(Kind.VIEW, aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.unsqueeze.default)
@_rule(Kind.VIEW, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _reshape(b: Builder, result: Type, x: Value, *_: object) -> Value:
    return b.reshape(x, result.shape)


@_rule(Kind.VIEW, aten.expand.default)
def _expand(b: Builder, result: Type, x: Value, *_: object, **__: object) -> Value:
    return b.expand(x, result.shape)


@_rule(Kind.VIEW, aten.detach.default)
def _detach(b: Builder, result: Type, x: Value) -> Value:
    return b.detach(x)


@_rule(Kind.VIEW, aten.slice.Tensor)
def _slice(
    b: Builder, result: Type, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    if result.shape == x.shape:
        return x
    axis = _feature_axis(dim, x)
    size = x.shape[axis]
    if not isinstance(size, int) or any(isinstance(bound, SymInt) for bound in (start, end, step)):
        raise Untranslatable("its bounds are not constants")
    start, end, step = slice(start, end, step).indices(size)
    bounds = [b.integers([bound]) for bound in (start, end, axis, step)]
    return b.add("Slice", [x, *bounds], result)


@_rule(Kind.VIEW, aten.select.int)
def _select(b: Builder, result: Type, x: Value, dim: int, position: int) -> Value:
    _require(isinstance(position, int), "its position is not a constant")
    axis = _feature_axis(dim, x)
    thin = Type(x.dtype, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return b.reshape(_slice(b, thin, x, axis, position, position + 1 or None), result.shape)


def _feature_axis(dim: int, x: Value) -> int:
    axis = _axis(dim, x)
    _require(axis > 0 and x.dtype.is_floating_point, "it does not work along an axis of features")
    return axis


# Copies


@_rule(Kind.ARITHMETIC, aten.clone.default, aten._to_copy.default)
def _copy(b: Builder, result: Type, x: Value, **_: object) -> Value:
    return b.cast(x, result.dtype)


@_rule(Kind.ARITHMETIC, aten.cat.default)
def _cat(b: Builder, result: Type, parts: Sequence[Value], dim: int = 0) -> Value:
    _require(all(part.rank == len(result.shape) for part in parts), "its operands differ in rank")
    parts = [b.cast(part, result.dtype) for part in parts]
    axis = _feature_axis(dim, parts[0])
    _require(isinstance(result.shape[axis], int), "its width is not a constant")
    return b.add("Concat", parts, result, axis=axis)


# Arithmetic


def _wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which PyTorch computes a result."""
    _require(dtype != torch.bool, "it computes with truth values")
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _formula(*ops: OpOverload) -> Callable[[_Translate], _Translate]:
    """Registers an elementwise formula of the builder and the arguments, whose values have the dtype to compute in."""

    def register(formula: _Translate) -> _Translate:
        _rule(Kind.ARITHMETIC, *ops)(partial(_by_formula, formula))
        return formula

    return register


def _by_formula(
    formula: Callable[..., Value], b: Builder, result: Type, x: Operand, *others: object, **keywords: object
) -> Value:
    # In place, a wider operand decides the dtype to compute in, though not that of the result.
    common = result.dtype
    if others and isinstance(others[0], Value):
        common = torch.promote_types(common, torch.result_type(_stand_in(x), _stand_in(others[0])))

    def operand(given: Operand) -> Value:
        is_rounded = isinstance(given, Value) and given.rank > 0
        return b.cast(b.cast(given, common) if is_rounded else given, _wide(common))

    arguments = [operand(other) if isinstance(other, Value) else other for other in others]
    return b.cast(formula(b, operand(x), *arguments, **keywords), result.dtype)


def _same_op(name: str, b: Builder, *operands: Operand) -> Value:
    return b.apply(name, *operands)


for _name, _ops in {
    "Cos": [aten.cos.default],
    "Div": [aten.div.Tensor, aten.div.Scalar],
    "Erf": [aten.erf.default],
    "Exp": [aten.exp.default],
    "Expm1": [aten.expm1.default],
    "Log": [aten.log.default],
    "Log1p": [aten.log1p.default],
    "Mul": [aten.mul.Tensor, aten.mul.Scalar],
    "Neg": [aten.neg.default],
    "Relu": [aten.relu.default],
    "Sigmoid": [aten.sigmoid.default],
    "Sin": [aten.sin.default],
    "Sqrt": [aten.sqrt.default],
    "Tanh": [aten.tanh.default],
}.items():
    _formula(*_ops)(partial(_same_op, _name))


@_formula(aten.abs.default)
def _abs(b: Builder, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return b.apply("Abs", x)
    # PyTorch's sign of a NaN is 0.
    sign = b.apply("Sub", b.indicator("Greater", x, 0), b.indicator("Less", x, 0))
    return b.with_gradient(b.apply("Abs", x), b.apply("Mul", x, sign))


def _extremum(name: str, loses: str, b: Builder, x: Value, other: Value) -> Value:
    """An operand has the gradient unless it loses, so both have it at a NaN."""
    extremum = b.apply(name, x, other)
    if not x.dtype.is_floating_point:
        return extremum
    zero = b.cast(0, x.dtype)
    both = b.apply("Add", b.where(b.compare(loses, x, other), zero, x), b.where(b.compare(loses, other, x), zero, other))
    return b.with_gradient(extremum, b.apply("Mul", both, b.where(b.compare("Equal", x, other), 0.5, b.cast(1, x.dtype))))


_formula(aten.maximum.default)(partial(_extremum, "Max", "Less"))
_formula(aten.minimum.default)(partial(_extremum, "Min", "Greater"))


def _scaled(b: Builder, operand: Operand, factor: Number, dtype: torch.dtype) -> Value:
    value = b.cast(operand, dtype)
    return value if _is(factor, 1) else b.apply("Mul", value, factor)


@_formula(aten.add.Tensor, aten.add.Scalar)
def _add(b: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return b.apply("Add", x, _scaled(b, other, alpha, x.dtype))


@_formula(aten.sub.Tensor, aten.sub.Scalar)
def _sub(b: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return b.apply("Sub", x, _scaled(b, other, alpha, x.dtype))


@_formula(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(b: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return b.apply("Sub", other, _scaled(b, x, alpha, x.dtype))


@_formula(aten.reciprocal.default)
def _reciprocal(b: Builder, x: Value) -> Value:
    return b.apply("Div", 1, x)


@_formula(aten.rsqrt.default)
def _rsqrt(b: Builder, x: Value) -> Value:
    return _reciprocal(b, b.apply("Sqrt", x))


def _with_nan_gradient(b: Builder, value: Value, condition: Value) -> Value:
    """Where PyTorch's formula for the derivative gives NaN, though there is a limit."""
    return b.with_gradient(value, b.apply("Mul", value, b.where(condition, math.nan, b.cast(1, value.dtype))))


@_rule(Kind.ARITHMETIC, aten.pow.Tensor_Scalar, aten.pow_.Scalar, aten.pow.Tensor_Tensor)
def _power(b: Builder, result: Type, x: Value, exponent: Operand) -> Value:
    if not (isinstance(exponent, int | float) and math.isfinite(exponent) and exponent != 0):
        _require_no_gradient(result, "this power")
    return _by_formula(_pow, b, result, x, exponent)


def _pow(b: Builder, x: Value, exponent: Operand) -> Value:
    _require(x.dtype.is_floating_point, "it raises integers to a power")
    if _is(exponent, 2):
        return b.apply("Mul", x, x)
    if _is(exponent, 0.5):
        return b.apply("Sqrt", x)
    if _is(exponent, -0.5):
        return b.with_gradient(_rsqrt(b, x), b.apply("Pow", x, exponent))
    if _is(exponent, 1.5):
        return _with_nan_gradient(b, b.apply("Pow", x, exponent), b.compare("Equal", x, -math.inf))
    if _is(exponent, -1):
        return _reciprocal(b, x)
    return b.apply("Pow", x, exponent)


def _bounded(b: Builder, x: Value, low: "Number | None", high: "Number | None", has_gradient_on_bounds: bool) -> Value:
    above, below = ("GreaterOrEqual", "LessOrEqual") if has_gradient_on_bounds else ("Greater", "Less")
    bounded = x
    inside = x
    for bound, name, comparison in ((low, "Max", above), (high, "Min", below)):
        if bound is not None:
            _require(not (isinstance(bound, float) and math.isnan(bound)), "releases of PyTorch differ on a bound of NaN")
            bounded = b.apply(name, bounded, bound)
            inside = b.where(b.compare(comparison, x, bound), inside, b.cast(0, x.dtype))
    return b.with_gradient(bounded, inside) if x.dtype.is_floating_point else bounded


@_formula(aten.clamp.default, aten.clamp_min.default)
def _clamp(b: Builder, x: Value, low: "Number | None" = None, high: "Number | None" = None) -> Value:
    return _bounded(b, x, low, high, has_gradient_on_bounds=torch.__version__ < "2.14")


@_formula(aten.clamp_max.default)
def _clamp_max(b: Builder, x: Value, high: Number) -> Value:
    return _clamp(b, x, None, high)


@_formula(aten.hardtanh.default)
def _hardtanh(b: Builder, x: Value, low: Number = -1, high: Number = 1) -> Value:
    return _bounded(b, x, low, high, has_gradient_on_bounds=False)


@_formula(aten.leaky_relu.default)
def _leaky_relu(b: Builder, x: Value, slope: Number = 0.01) -> Value:
    return b.where(b.compare("Greater", x, 0), x, b.apply("Mul", x, slope))


@_formula(aten.elu.default)
def _elu(b: Builder, x: Value, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Value:
    _require(isinstance(alpha, int | float) and _is(input_scale, 1), "its curve is not a constant one")
    return _scaled(b, b.apply("Elu", x, alpha=alpha), scale, x.dtype)


@_formula(aten.silu.default)
def _silu(b: Builder, x: Value) -> Value:
    return b.apply("Mul", x, b.apply("Sigmoid", x))


@_formula(aten.gelu.default)
def _gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    curve = b.apply("Gelu", x, approximate=approximate)
    return curve if approximate == "none" else _with_nan_gradient(b, curve, b.compare("Equal", b.apply("Mul", x, x), math.inf))


@_formula(aten.softplus.default)
def _softplus(b: Builder, x: Value, beta: Number = 1, threshold: Number = 20) -> Value:
    steep = _scaled(b, x, beta, x.dtype)
    curve = b.apply("Softplus", steep)
    return b.where(b.compare("Greater", steep, threshold), x, curve if _is(beta, 1) else b.apply("Div", curve, beta))


# Comparisons and choices


def _comparison(name: str, b: Builder, result: Type, x: Value, other: Operand) -> Value:
    common = torch.result_type(_stand_in(x), _stand_in(other))
    return b.cast(b.compare(name, b.cast(x, common), other), result.dtype)


def _stand_in(operand: Operand) -> object:
    """Something that promotes as the operand does."""
    if isinstance(operand, Value):
        return torch.empty([0] * operand.rank, dtype=operand.dtype, device="meta")
    if isinstance(operand, SymInt | SymFloat):
        return 0 if isinstance(operand, SymInt) else 0.0
    return operand


for _name, _packet in {
    "Equal": aten.eq,
    "Greater": aten.gt,
    "GreaterOrEqual": aten.ge,
    "Less": aten.lt,
    "LessOrEqual": aten.le,
}.items():
    _rule(Kind.ARITHMETIC, _packet.Tensor, _packet.Scalar)(partial(_comparison, _name))


@_rule(Kind.ARITHMETIC, aten.ne.Tensor, aten.ne.Scalar)
def _not_equal(b: Builder, result: Type, x: Value, other: Operand) -> Value:
    return _logic("Not", b, result, _comparison("Equal", b, result, x, other))


def _logic(name: str, b: Builder, result: Type, *operands: Value) -> Value:
    _require(all(operand.dtype == torch.bool for operand in operands), "its operands are not truth values")
    return b.apply(name, *operands)


_rule(Kind.ARITHMETIC, aten.logical_and.default, aten.bitwise_and.Tensor)(partial(_logic, "And"))
_rule(Kind.ARITHMETIC, aten.logical_or.default, aten.bitwise_or.Tensor)(partial(_logic, "Or"))
_rule(Kind.ARITHMETIC, aten.logical_not.default, aten.bitwise_not.default)(partial(_logic, "Not"))


@_rule(Kind.ARITHMETIC, aten.where.self)
def _where(b: Builder, result: Type, condition: Value, chosen: Operand, otherwise: Value) -> Value:
    return b.where(b.cast(condition, torch.bool), chosen, b.cast(otherwise, result.dtype))


@_rule(Kind.ARITHMETIC, aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(b: Builder, result: Type, x: Value, mask: Value, filler: Operand) -> Value:
    return _where(b, result, mask, filler, x)


# Reductions within a row


def _reduction(
    name: str, b: Builder, result: Type, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False, **_: object
) -> Value:
    axes = [_axis(dim, x) for dim in dims or [0]]
    _require(0 not in axes, "it reduces the first axis")
    wide = Type(_wide(result.dtype), result.shape)
    return b.cast(b.add(name, [b.cast(x, wide.dtype), b.integers(axes)], wide, keepdims=keepdim), result.dtype)


_rule(Kind.ARITHMETIC, aten.sum.dim_IntList)(partial(_reduction, "ReduceSum"))
_rule(Kind.ARITHMETIC, aten.mean.dim)(partial(_reduction, "ReduceMean"))


def _row_extremum(name: str, b: Builder, result: Type, x: Value, dims: Sequence[int] = (), keepdim: bool = False) -> Value:
    """It is differentiated as the mean of its ties, as a scatter's extremum is."""
    axes = [_axis(dim, x) for dim in dims]
    kept = Type(result.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))
    extremum = _reduction(name, b, kept, x, dims, True)
    if x.dtype.is_floating_point:
        ties = b.indicator("Equal", x, extremum)
        total, count = (_reduction("ReduceSum", b, kept, terms, dims, True) for terms in (b.apply("Mul", x, ties), ties))
        extremum = b.with_gradient(extremum, b.apply("Div", total, count))
    return b.reshape(extremum, result.shape)


_rule(Kind.ARITHMETIC, aten.amax.default)(partial(_row_extremum, "ReduceMax"))
_rule(Kind.ARITHMETIC, aten.amin.default)(partial(_row_extremum, "ReduceMin"))


@_formula(aten._softmax.default)
def _softmax(b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    return b.apply("Softmax", x, axis=_feature_axis(dim, x))


@_rule(Kind.ARITHMETIC, aten.linalg_vector_norm.default)
def _norm(
    b: Builder, result: Type, x: Value, order: Number = 2, dims: Sequence[int] | None = None, keepdim: bool = False, **_: object
) -> Value:
    _require(_is(order, 2), "it is not the Euclidean norm")
    x = b.cast(x, _wide(result.dtype))
    squares = _reduction("ReduceSum", b, Type(x.dtype, result.shape), b.apply("Mul", x, x), dims, keepdim)
    # PyTorch's gradient at the origin is 0, so the root's must not be taken there.
    at_origin = b.compare("Equal", squares, 0)
    rooted = b.apply("Sqrt", b.apply("Add", squares, b.cast(at_origin, x.dtype)))
    return b.cast(b.apply("Mul", rooted, b.where(at_origin, 0, b.cast(1, x.dtype))), result.dtype)
