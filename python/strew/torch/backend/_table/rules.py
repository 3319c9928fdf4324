"""What a rule is, and what many of them need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import TypeVar

import torch
from torch._ops import OpOverload

from strew.torch.backend._builder import Type, Untranslatable, Value

aten = torch.ops.aten


class Kind(Flag):
    FILL = auto()
    """Reads no element of its operands."""
    VIEW = auto()
    ARITHMETIC = auto()
    GATHER = auto()
    SCATTER = auto()
    NORMALISATION = auto()
    """PyTorch has one kernel for what takes strew several passes, so it pays only on rows that are not stored."""
    PRODUCT = auto()
    """Of matrices. It pays only where it can move from the edges to the nodes."""
    PART = auto()
    """Taken only where PyTorch calls it as a part of another function."""

    INDEXED = GATHER | SCATTER


@dataclass(frozen=True)
class Rule:
    kind: Kind
    translate: Callable[..., Value | Sequence[Value]]


_RULES: dict[OpOverload, Rule] = {}
Translate = TypeVar("Translate", bound=Callable[..., Value | Sequence[Value]])


def find(op: OpOverload) -> Rule:
    """An op that works in place has the rule of its pure twin."""
    if op not in _RULES:
        raise Untranslatable(f"strew has no translation of {op}")
    return _RULES[op]


def rule(kind: Kind, *ops: OpOverload) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        for op in ops:
            _RULES[op] = Rule(kind, translate)
            in_place = getattr(aten, f"{op.overloadpacket.__name__}_", None)
            if kind != Kind.VIEW and hasattr(in_place, op._overloadname):
                _RULES[getattr(in_place, op._overloadname)] = Rule(kind, translate)
        return translate

    return register


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Untranslatable(otherwise)


def axis_of(dim: int, value: Value) -> int:
    require(value.rank > 0, "its operand has no axis")
    require(isinstance(dim, int), "its axis is not a constant")
    return dim % value.rank


def require_no_gradient(result: Type, what: str) -> None:
    require(not result.requires_grad, f"PyTorch's gradient of {what} has rules of its own at zero, infinity and NaN")


def is_number(number: object, expected: float) -> bool:
    return isinstance(number, int | float) and number == expected


def feature_axis(dim: int, x: Value) -> int:
    axis = axis_of(dim, x)
    require(axis > 0 and x.dtype.is_floating_point, "it does not work along an axis of features")
    return axis


def wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which PyTorch computes a result."""
    require(dtype != torch.bool, "it computes with truth values")
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
