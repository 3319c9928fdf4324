"""Elementwise ops."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import SymFloat, SymInt
from torch._ops import OpOverload

from strew.torch.backend._builder import Builder, Number, Operand, Type, Value
from strew.torch.backend._table.rules import Kind, aten, is_number, require, require_no_gradient, rule, wide

# Arithmetic


_Spell = TypeVar("_Spell", bound=Callable[..., Value])


def formula(*ops: OpOverload) -> Callable[[_Spell], _Spell]:
    """Registers an elementwise formula of the builder and the arguments, whose values have the dtype to compute in."""

    def register(spell: _Spell) -> _Spell:
        rule(Kind.ARITHMETIC, *ops)(partial(_by_formula, spell))
        return spell

    return register


def _by_formula(spell: Callable[..., Value], b: Builder, result: Type, x: Operand, *others: object, **keywords: object) -> Value:
    # In place, a wider operand decides the dtype to compute in, though not that of the result.
    common = result.dtype
    if others and isinstance(others[0], Value):
        common = torch.promote_types(common, torch.result_type(_stand_in(x), _stand_in(others[0])))

    def operand(given: Operand) -> Value:
        is_rounded = isinstance(given, Value) and given.rank > 0
        return b.cast(b.cast(given, common) if is_rounded else given, wide(common))

    arguments = [operand(other) if isinstance(other, Value) else other for other in others]
    return b.cast(spell(b, operand(x), *arguments, **keywords), result.dtype)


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
    formula(*_ops)(partial(_same_op, _name))


@formula(aten.abs.default)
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


formula(aten.maximum.default)(partial(_extremum, "Max", "Less"))
formula(aten.minimum.default)(partial(_extremum, "Min", "Greater"))


def _scaled(b: Builder, operand: Operand, factor: Number, dtype: torch.dtype) -> Value:
    value = b.cast(operand, dtype)
    return value if is_number(factor, 1) else b.apply("Mul", value, factor)


@formula(aten.add.Tensor, aten.add.Scalar)
def _add(b: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return b.apply("Add", x, _scaled(b, other, alpha, x.dtype))


@formula(aten.sub.Tensor, aten.sub.Scalar)
def _sub(b: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return b.apply("Sub", x, _scaled(b, other, alpha, x.dtype))


@formula(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(b: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return b.apply("Sub", other, _scaled(b, x, alpha, x.dtype))


@formula(aten.reciprocal.default)
def _reciprocal(b: Builder, x: Value) -> Value:
    return b.apply("Div", 1, x)


@formula(aten.rsqrt.default)
def _rsqrt(b: Builder, x: Value) -> Value:
    return _reciprocal(b, b.apply("Sqrt", x))


def _with_nan_gradient(b: Builder, value: Value, condition: Value) -> Value:
    """Where PyTorch's formula for the derivative gives NaN, though there is a limit."""
    return b.with_gradient(value, b.apply("Mul", value, b.where(condition, math.nan, b.cast(1, value.dtype))))


@rule(Kind.ARITHMETIC, aten.pow.Tensor_Scalar, aten.pow_.Scalar, aten.pow.Tensor_Tensor)
def _power(b: Builder, result: Type, x: Value, exponent: Operand) -> Value:
    if not (isinstance(exponent, int | float) and math.isfinite(exponent) and exponent != 0):
        require_no_gradient(result, "this power")
    return _by_formula(_pow, b, result, x, exponent)


def _pow(b: Builder, x: Value, exponent: Operand) -> Value:
    require(x.dtype.is_floating_point, "it raises integers to a power")
    if is_number(exponent, 2):
        return b.apply("Mul", x, x)
    if is_number(exponent, 0.5):
        return b.apply("Sqrt", x)
    if is_number(exponent, -0.5):
        return b.with_gradient(_rsqrt(b, x), b.apply("Pow", x, exponent))
    if is_number(exponent, 1.5):
        return _with_nan_gradient(b, b.apply("Pow", x, exponent), b.compare("Equal", x, -math.inf))
    if is_number(exponent, -1):
        return _reciprocal(b, x)
    return b.apply("Pow", x, exponent)


def _bounded(b: Builder, x: Value, low: "Number | None", high: "Number | None", has_gradient_on_bounds: bool) -> Value:
    above, below = ("GreaterOrEqual", "LessOrEqual") if has_gradient_on_bounds else ("Greater", "Less")
    bounded = x
    inside = x
    for bound, name, comparison in ((low, "Max", above), (high, "Min", below)):
        if bound is not None:
            require(not (isinstance(bound, float) and math.isnan(bound)), "releases of PyTorch differ on a bound of NaN")
            bounded = b.apply(name, bounded, bound)
            inside = b.where(b.compare(comparison, x, bound), inside, b.cast(0, x.dtype))
    return b.with_gradient(bounded, inside) if x.dtype.is_floating_point else bounded


@formula(aten.clamp.default, aten.clamp_min.default)
def _clamp(b: Builder, x: Value, low: "Number | None" = None, high: "Number | None" = None) -> Value:
    return _bounded(b, x, low, high, has_gradient_on_bounds=torch.__version__ < "2.14")


@formula(aten.clamp_max.default)
def _clamp_max(b: Builder, x: Value, high: Number) -> Value:
    return _clamp(b, x, None, high)


@formula(aten.hardtanh.default)
def _hardtanh(b: Builder, x: Value, low: Number = -1, high: Number = 1) -> Value:
    return _bounded(b, x, low, high, has_gradient_on_bounds=False)


@formula(aten.leaky_relu.default)
def _leaky_relu(b: Builder, x: Value, slope: Number = 0.01) -> Value:
    return b.where(b.compare("Greater", x, 0), x, b.apply("Mul", x, slope))


@formula(aten.elu.default)
def _elu(b: Builder, x: Value, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Value:
    require(isinstance(alpha, int | float) and is_number(input_scale, 1), "its curve is not a constant one")
    return _scaled(b, b.apply("Elu", x, alpha=alpha), scale, x.dtype)


@formula(aten.silu.default)
def _silu(b: Builder, x: Value) -> Value:
    return b.apply("Mul", x, b.apply("Sigmoid", x))


@formula(aten.gelu.default)
def _gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    curve = b.apply("Gelu", x, approximate=approximate)
    return curve if approximate == "none" else _with_nan_gradient(b, curve, b.compare("Equal", b.apply("Mul", x, x), math.inf))


@formula(aten.softplus.default)
def _softplus(b: Builder, x: Value, beta: Number = 1, threshold: Number = 20) -> Value:
    steep = _scaled(b, x, beta, x.dtype)
    curve = b.apply("Softplus", steep)
    # From 20 on, the curve and its slope round to those of the line in `float32`.
    if is_number(beta, 1) and is_number(threshold, 20) and x.dtype == torch.float32:
        return curve
    return b.where(b.compare("Greater", steep, threshold), x, curve if is_number(beta, 1) else b.apply("Div", curve, beta))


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
    rule(Kind.ARITHMETIC, _packet.Tensor, _packet.Scalar)(partial(_comparison, _name))


@rule(Kind.ARITHMETIC, aten.ne.Tensor, aten.ne.Scalar)
def _not_equal(b: Builder, result: Type, x: Value, other: Operand) -> Value:
    return _logic("Not", b, result, _comparison("Equal", b, result, x, other))


def _logic(name: str, b: Builder, result: Type, *operands: Value) -> Value:
    require(all(operand.dtype == torch.bool for operand in operands), "its operands are not truth values")
    return b.apply(name, *operands)


rule(Kind.ARITHMETIC, aten.logical_and.default, aten.bitwise_and.Tensor)(partial(_logic, "And"))
rule(Kind.ARITHMETIC, aten.logical_or.default, aten.bitwise_or.Tensor)(partial(_logic, "Or"))
rule(Kind.ARITHMETIC, aten.logical_not.default, aten.bitwise_not.default)(partial(_logic, "Not"))


@rule(Kind.ARITHMETIC, aten.where.self)
def _where(b: Builder, result: Type, condition: Value, chosen: Operand, otherwise: Value) -> Value:
    return b.where(b.cast(condition, torch.bool), chosen, b.cast(otherwise, result.dtype))


@rule(Kind.ARITHMETIC, aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(b: Builder, result: Type, x: Value, mask: Value, filler: Operand) -> Value:
    return _where(b, result, mask, filler, x)
