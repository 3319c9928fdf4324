"""What a rank can check by itself, before the ranks compare their findings."""

import operator
from typing import cast

import torch
from torch import Tensor

import strew.torch
from strew._choices import Reduction
from strew._errors import error
from strew.distributed._team import Team

_LIMIT = 2**31 - 1
_INDEX_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_DTYPES = (torch.bool, *_INDEX_DTYPES, torch.float16, torch.bfloat16, torch.float32, torch.float64)
_ALIASES = {"add": "sum", "prod": "mul", "amax": "max", "amin": "min", "add_mean": "mean"}


def size(team: Team, name: str, value: int) -> dict[str, object]:
    if operator.index(value) < 0:
        raise error("attribute", f"`{name}` is {value}, but must be at least 0")
    if team.block_length(value) > _LIMIT:
        raise error("limit", f"`{name}` is {value}, but a rank's block can have at most {_LIMIT} rows")
    return {f"value of `{name}`": operator.index(value)}


def rows(name: str, tensor: object, count: int | None = None, counted: str = "") -> dict[str, object]:
    if not isinstance(tensor, Tensor) or not tensor.is_cpu or tensor.layout != torch.strided:
        raise error("input", f"`{name}` must be a dense tensor on the CPU")
    if tensor.dtype not in _DTYPES:
        raise error("dtype", f"`{name}` is {tensor.dtype}, but must be one of {', '.join(map(str, _DTYPES))}")
    if tensor.dim() == 0:
        raise error("shape", f"`{name}` is a scalar, but must have rows")
    if len(tensor) > _LIMIT:
        raise error("limit", f"`{name}` has {len(tensor)} rows, but a rank can hold at most {_LIMIT}")
    if count is not None and len(tensor) != count:
        raise error("shape", f"`{name}` has {len(tensor)} rows, but must have {count}, {counted}")
    return {f"dtype of `{name}`": tensor.dtype, f"shape of a row of `{name}`": list(tensor.shape[1:])}


def block(team: Team, name: str, tensor: object, size: int) -> dict[str, object]:
    return rows(name, tensor, len(team.block(size)), f"this rank's block of {size}")


def indices(name: str, tensor: Tensor, size: int) -> None:
    rows(name, tensor)
    if tensor.dim() != 1:
        raise error("shape", f"`{name}` has the shape {list(tensor.shape)}, but must be a vector")
    if tensor.dtype not in _INDEX_DTYPES:
        raise error("dtype", f"`{name}` is {tensor.dtype}, but must have an integer dtype")
    if len(tensor) and (int(tensor.min()) < 0 or int(tensor.max()) >= size):
        position = int(((tensor < 0) | (tensor.long() >= size)).nonzero()[0])
        raise error("index_out_of_range", f"`{name}` has {int(tensor[position])} at position {position}, outside [0, {size})")


def reduction(name: Reduction, values: Tensor) -> dict[str, object]:
    """The one-process call knows which reductions there are for a dtype."""
    strew.torch.scatter(values.new_empty(0), values.new_empty(0, dtype=torch.int64), name, size=1)
    return {"reduction": canonical(name)}


def canonical(reduction: Reduction) -> Reduction:
    return cast(Reduction, _ALIASES.get(reduction.lower(), reduction.lower()))
