"""A region as the new graph calls it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from strew._errors import IndexOutOfRange
from strew._index import Index
from strew._native import Routine
from strew.torch import _autograd, _modes


class BadIndex(IndexOutOfRange, RuntimeError):
    """PyTorch raises an `IndexError` from some of its gathers and scatters, and a `RuntimeError` from the others."""


class Region(nn.Module):
    """`volatile` are the positions of the inputs that may be overwritten before the backward pass."""

    def __init__(self, routine: Routine, volatile: Sequence[int], place: str) -> None:
        super().__init__()
        self.routine = routine
        self.volatile = set(volatile)
        self.place = place

    def forward(self, sizes: Sequence[int], *inputs: Any) -> tuple[Tensor, ...]:
        arguments = list(inputs)
        wanted = _modes.differentiated(inputs)
        if any(wanted):
            split = self.routine.split(wanted, sizes)
            for position, influences in enumerate(split.influences):
                if wanted[position] and not influences:
                    # Or autograd would walk on to it without a gradient, and call its hooks with none.
                    arguments[position] = arguments[position].detach()
            # Eager mode keeps what it made from an input, where a region keeps the input. And a write through
            # `.data` or NumPy bumps no version, so only a copy is safe.
            for position in self.volatile.intersection(split.saved):
                if isinstance(inputs[position], Tensor):
                    arguments[position] = arguments[position].clone()
        try:
            return _autograd.call(self.routine, sizes, tuple(arguments))
        except IndexOutOfRange as error:
            both = BadIndex(f"in the region at {self.place}: {error}")
            vars(both).update(vars(error))
            raise both from None


def with_own_node(output: Tensor) -> Tensor:
    """The same memory. A hook on one of several outputs of a node would also be called if only another had a gradient."""
    alias: Tensor = torch.ops.aten._unsafe_view(output, output.shape)
    return alias


class Snapshot(nn.Module):
    """Gives an `Index` of a vector's present values. While they stay the same from call to call, so does the `Index`."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[Index] = []

    def forward(self, indices: Tensor) -> Tensor | Index:
        if not _modes.is_unobserved((indices,)):
            return indices
        for index in self.held:
            if torch.equal(indices, torch.from_numpy(index._array)):
                return index
        index = Index._unchecked(indices.numpy().copy())
        self.held[:] = [index]
        return index
