"""The words that the functions take as settings."""

from typing import Literal, TypeAlias

Reduction: TypeAlias = Literal[
    "sum", "add", "sub", "mul", "prod", "div", "max", "amax", "min", "amin", "none", "mean", "add_mean"
]
Order: TypeAlias = Literal["accurate", "exact", "tiled"]
Ties: TypeAlias = Literal["split", "all", "first"]
OutOfRange: TypeAlias = Literal["error", "skip"]
