"""Small computations on indices, in PyTorch's ops. TorchScript compiles some of them."""

import torch
from torch import Tensor


def laid_out(indices: Tensor, rank: int, axis: int) -> Tensor:
    """The indices with the data's rank: a vector lies along the axis, and dimensions of size 1 follow."""
    if indices.dim() == 1:
        for _ in range(axis + rank if axis < 0 else axis):
            indices = indices.unsqueeze(0)
    for _ in range(rank - indices.dim()):
        indices = indices.unsqueeze(-1)
    return indices


def from_offsets(offsets: Tensor, count: int) -> Tensor:
    """The segment of each of `count` positions, along the last dimension. It is out of range for one in no segment."""
    starts = offsets.new_zeros(list(offsets.shape[:-1]) + [count + 1], dtype=torch.long)
    starts = starts.scatter_add(-1, offsets.long(), torch.ones_like(offsets, dtype=torch.long))
    return starts.narrow(-1, 0, count).cumsum(-1) - 1
