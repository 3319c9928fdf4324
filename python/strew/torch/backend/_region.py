"""A region as the new graph calls it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from strew._errors import IndexOutOfRange
from strew._index import Index
from strew._native import Routine
from strew.torch import _autograd, _modes
from strew.torch.backend._costs import Choice


class BadIndex(IndexOutOfRange, RuntimeError):
    """PyTorch raises an `IndexError` from some of its gathers and scatters, and a `RuntimeError` from the others."""


@dataclass(frozen=True)
class Arguments:
    """Those of one call of a region."""

    sizes: Sequence[int]
    inputs: Sequence[Any]
    """Of the routine. Each is a tensor or a `Snapshot`."""
    operands: Sequence[Any]
    """Of the region's own nodes."""


@dataclass(frozen=True)
class Fused:
    """The way in which strew runs a region."""

    routine: Routine
    place: str
    node: type[_autograd.Node]
    volatile: frozenset[int]
    """The positions of the inputs that may be overwritten before the backward pass."""
    observed: Sequence[bool]
    """For each output, whether other code may hang a hook on it."""
    has_products: bool

    def run(self, sizes: Sequence[int], inputs: Sequence[Any]) -> Sequence[Tensor]:
        routine = self.routine.with_products_moved(sizes) if self.has_products else self.routine
        arguments = [item.take() if type(item) is Snapshot else item for item in inputs]
        wanted = _modes.differentiated(arguments)
        if any(wanted):
            self._protect(routine, sizes, arguments, wanted)
        is_profiled = torch.autograd.profiler._is_profiler_enabled and not any(wanted)
        try:
            with torch.profiler.record_function(self.node.__name__) if is_profiled else nullcontext():
                outputs = _autograd.call(routine, sizes, tuple(arguments), self.node)
        except IndexOutOfRange as error:
            both = BadIndex(f"in the region at {self.place}: {error}")
            vars(both).update(vars(error))
            raise both from None
        if len(self.observed) == 1:
            return outputs[:1]
        return [
            _with_own_node(output) if is_observed else output for output, is_observed in zip(outputs, self.observed, strict=False)
        ]

    def _protect(self, routine: Routine, sizes: Sequence[int], arguments: list[Any], wanted: Sequence[bool]) -> None:
        split = routine.split(wanted, sizes)
        for position, influences in enumerate(split.influences):
            if wanted[position] and not influences:
                # Or autograd would walk on to it without a gradient, and call its hooks with none.
                arguments[position] = arguments[position].detach()
        # Eager mode keeps what it made from an input, where a region keeps the input. And a write through
        # `.data` or NumPy bumps no version, so only a copy is safe.
        for position in self.volatile.intersection(split.saved):
            if isinstance(arguments[position], Tensor):
                arguments[position] = arguments[position].clone()


def _with_own_node(output: Tensor) -> Tensor:
    """The same memory. A hook on one of several outputs of a node would also be called if only another had a gradient."""
    alias: Tensor = torch.ops.aten._unsafe_view(output, output.shape)
    return alias


class Region(nn.Module):
    """`eager` runs the region's own nodes. Without a `choice` it is never declined."""

    def __init__(self, fused: Fused, eager: Callable[..., Sequence[Tensor]], choice: Choice | None) -> None:
        super().__init__()
        self.fused = fused
        self.eager = eager
        self.choice = choice
        self.watch: Callable[[Arguments, bool], None] | None = None
        """It is told of each call, and whether that was declined."""

    def forward(self, sizes: Sequence[int], inputs: Sequence[Any], operands: Sequence[Any]) -> Sequence[Tensor]:
        is_declined = self.choice is not None and not self.choice.pays(sizes, _modes.differentiated(inputs))
        if self.watch:
            self.watch(Arguments(sizes, inputs, operands), is_declined)
        return self.eager(*operands) if is_declined else self.fused.run(sizes, inputs)


class Snapshots(nn.Module):
    """Makes the snapshots of one vector of indices. While its values stay the same from call to call, so does their `Index`."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[Index] = []

    def forward(self, indices: Tensor) -> "Snapshot":
        return Snapshot(self.held, indices)


class Snapshot:
    """It is taken when the first region needs it, so it costs nothing if all are declined."""

    def __init__(self, held: list[Index], indices: Tensor) -> None:
        self._held = held
        self._indices = indices
        self._taken: Tensor | Index | None = None

    def take(self) -> Tensor | Index:
        if self._taken is None:
            self._taken = self._index() if _modes.is_unobserved((self._indices,)) else self._indices
        return self._taken

    def _index(self) -> Index:
        for index in self._held:
            if torch.equal(self._indices, torch.from_numpy(index._array)):
                return index
        index = Index._unchecked(self._indices.numpy().copy())
        self._held[:] = [index]
        return index
