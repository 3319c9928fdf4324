"""What tests written against torch_scatter import from it."""

from typing import Any

import torch
from torch import Tensor

reductions = ["sum", "add", "mean", "min", "max"]
grad_dtypes = [torch.float32, torch.float64]
dtypes = [torch.float16, torch.bfloat16, *grad_dtypes, torch.int32, torch.int64]
devices = [torch.device("cpu")]


def tensor(x: Any, dtype: torch.dtype, device: torch.device) -> Tensor | None:
    """The numbers `x`, cast to a dtype."""
    if x is None:
        return None
    return torch.tensor(x).to(device, dtype)
