"""Each function with its settings, and the three ways to compute it: a kernel, a graph and PyTorch's ops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor

from strew._graphs import Rule
from strew._index import Index
from strew.torch import _as_graphs, _as_torch_ops, _indices
from strew.torch._bridge import KERNELS

# A kernel's pullback takes a shape in place of values that it does not read.
Values: TypeAlias = Tensor | torch.Size
Indices: TypeAlias = Tensor | Index
Gradients: TypeAlias = tuple[Tensor | None, ...]

# Their gradients depend on no value, so that autograd need not keep any alive.
_LINEAR = frozenset({"sum", "add", "sub", "mean", "add_mean"})


@dataclass
class Operation(ABC):
    """The fields are the settings. The methods take the operands, which are tensors, an `Index` or `None`."""

    name: ClassVar[str]
    """Its name in `torch.ops.strew`."""
    operands_schema: ClassVar[str]
    settings_schema: ClassVar[str]

    def settings(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    @abstractmethod
    def run(self, *args: Any, **kwargs: Any) -> Any:
        """The result, from a kernel."""

    @abstractmethod
    def as_graph(self, *args: Any, **kwargs: Any) -> Any:
        """The result, from a graph that has every derivative."""

    @abstractmethod
    def as_torch_ops(self, *args: Any, **kwargs: Any) -> Any:
        """The result, on any device."""

    @abstractmethod
    def fake(self, *args: Any, **kwargs: Any) -> Any:
        """An empty tensor of the result's shape, for tracing."""


@dataclass
class Differentiable(Operation):
    """An operation whose result is one tensor, which has a gradient."""

    @abstractmethod
    def keep(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Of the output and the operands, what `pull_back` needs."""

    @abstractmethod
    def pull_back(self, *args: Any, **kwargs: Any) -> Gradients:
        """The gradients of the operands that are wanted, from a seed and from what was kept."""


@dataclass
class _ScatterSettings(Operation):
    operands_schema = "Tensor data, Tensor indices, Tensor? initial"
    settings_schema = "str reduction, int axis, SymInt? size, bool include_initial, str out_of_range, str ties"

    reduction: str
    axis: int
    size: int | None
    include_initial: bool
    out_of_range: str
    ties: str

    def rule(self) -> Rule:
        return Rule(self.reduction, self.include_initial, self.out_of_range, self.ties)

    def slots(self, indices: Tensor, initial: Tensor | None) -> int:
        return _slots(self.size, indices) if initial is None else initial.shape[self.axis]

    def run_kernel(self, data: Tensor, indices: Indices, initial: Tensor | None, out: Tensor | None, winners: bool) -> Any:
        return KERNELS.scatter(
            data, indices, initial, out, self.reduction, self.axis, self.size, self.include_initial, self.out_of_range, winners
        )

    def fake_output(self, data: Tensor, initial: Tensor | None) -> Tensor:
        if initial is None:
            return _resized(data, self.axis, self.size)
        return data.new_empty(initial.shape)


@dataclass
class Scatter(_ScatterSettings, Differentiable):
    name = "scatter"

    def run(self, data: Tensor, indices: Indices, initial: Tensor | None, out: Tensor | None = None) -> Any:
        return self.run_kernel(data, indices, initial, out, False)

    def as_graph(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> Tensor:
        return _as_graphs.scatter(data, indices, initial, self.axis, self.slots(indices, initial), self.rule())[0]

    def as_torch_ops(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> Tensor:
        return _as_torch_ops.scatter(data, indices, initial, self.axis, self.slots(indices, initial), self.rule())

    def fake(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> Tensor:
        return self.fake_output(data, initial)

    def keep(self, output: Tensor, data: Tensor, indices: Indices, initial: Tensor | None) -> tuple[Any, ...]:
        if self.reduction in _LINEAR:
            return None, data.shape, indices, None if initial is None else initial.shape
        return output, data, indices, initial

    def pull_back(
        self, seed: Tensor, wanted: Sequence[bool], output: Tensor | None, data: Values, indices: Indices, initial: Values | None
    ) -> Gradients:
        data_gradient, initial_gradient = KERNELS.scatter_pullback(
            seed,
            output,
            data,
            indices,
            initial,
            self.reduction,
            self.axis,
            self.include_initial,
            self.out_of_range,
            self.ties,
            (wanted[0], wanted[2]),
        )
        return data_gradient, None, initial_gradient


@dataclass
class Winners(_ScatterSettings):
    """A scatter that gives its output and its winners, neither of which has a gradient."""

    name = "scatter_winners"

    def run(self, data: Tensor, indices: Indices, initial: Tensor | None) -> Any:
        return self.run_kernel(data, indices, initial, None, True)

    def as_graph(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> tuple[Tensor, ...]:
        return _as_graphs.scatter(data, indices, initial, self.axis, self.slots(indices, initial), self.rule(), winners=True)

    def as_torch_ops(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> tuple[Tensor, Tensor]:
        output = _as_torch_ops.scatter(data, indices, initial, self.axis, self.slots(indices, initial), self.rule())
        return output, _as_torch_ops.winners(output, data, indices, initial, self.axis, self.rule())

    def fake(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> tuple[Tensor, Tensor]:
        output = self.fake_output(data, initial)
        return output, torch.empty_like(output, dtype=torch.long)


@dataclass
class Gather(Differentiable):
    name = "gather"
    operands_schema = "Tensor data, Tensor indices"
    settings_schema = "int axis"

    axis: int

    def run(self, data: Tensor, indices: Indices) -> Any:
        return KERNELS.gather(data, indices, self.axis)

    def as_graph(self, data: Tensor, indices: Tensor) -> Tensor:
        return _as_graphs.gather(data, indices, self.axis)

    def as_torch_ops(self, data: Tensor, indices: Tensor) -> Tensor:
        return _as_torch_ops.gather(data, indices, self.axis)

    def fake(self, data: Tensor, indices: Tensor) -> Tensor:
        return _resized(data, self.axis, _indices.laid_out(indices, data.dim(), self.axis).shape[self.axis])

    def keep(self, output: Tensor, data: Tensor, indices: Indices) -> tuple[Any, ...]:
        return None, data.shape, indices

    def pull_back(self, seed: Tensor, wanted: Sequence[bool], output: None, data: Values, indices: Indices) -> Gradients:
        shape = data.shape if isinstance(data, Tensor) else data
        return KERNELS.gather_pullback(seed, shape, indices, self.axis), None


@dataclass
class SegmentReduce(Differentiable):
    name = "segment_reduce"
    operands_schema = "Tensor data, Tensor offsets"
    settings_schema = "str reduction, int axis, str ties"

    reduction: str
    axis: int
    ties: str

    def run(self, data: Tensor, offsets: Tensor) -> Any:
        return KERNELS.segment_reduce(data, offsets, self.reduction, self.axis)

    def as_graph(self, data: Tensor, offsets: Tensor) -> Tensor:
        return _as_graphs.segment_reduce(data, offsets, self.axis, Rule(self.reduction, ties=self.ties))

    def as_torch_ops(self, data: Tensor, offsets: Tensor) -> Tensor:
        indices = _indices.from_offsets(offsets, data.shape[self.axis])
        rule = Rule(self.reduction, out_of_range="skip", ties=self.ties)
        return _as_torch_ops.scatter(data, indices, None, self.axis, len(offsets) - 1, rule)

    def fake(self, data: Tensor, offsets: Tensor) -> Tensor:
        return _resized(data, self.axis, offsets.shape[0] - 1)

    def keep(self, output: Tensor, data: Tensor, offsets: Tensor) -> tuple[Any, ...]:
        if self.reduction in _LINEAR:
            return None, data.shape, offsets
        return output, data, offsets

    def pull_back(self, seed: Tensor, wanted: Sequence[bool], output: Tensor | None, data: Values, offsets: Tensor) -> Gradients:
        return KERNELS.segment_pullback(seed, output, data, offsets, self.reduction, self.axis, self.ties), None


@dataclass
class Softmax(Differentiable):
    name = "softmax"
    operands_schema = "Tensor data, Tensor indices"
    settings_schema = "int axis, SymInt? size"

    axis: int
    size: int | None

    def run(self, data: Tensor, indices: Indices) -> Any:
        return KERNELS.softmax(data, indices, self.axis, self.size)

    def as_graph(self, data: Tensor, indices: Tensor) -> Tensor:
        return _as_graphs.softmax(data, indices, self.axis, _slots(self.size, indices))

    def as_torch_ops(self, data: Tensor, indices: Tensor) -> Tensor:
        return _as_torch_ops.softmax(data, indices, self.axis, _slots(self.size, indices))

    def fake(self, data: Tensor, indices: Tensor) -> Tensor:
        return data.new_empty(data.shape)

    def keep(self, output: Tensor, data: Tensor, indices: Indices) -> tuple[Any, ...]:
        # Only a second derivative reads the data.
        return output, data, indices

    def pull_back(self, seed: Tensor, wanted: Sequence[bool], output: Tensor, data: Tensor, indices: Indices) -> Gradients:
        return KERNELS.softmax_pullback(seed, output, indices, self.axis, self.size), None


@dataclass
class Propagate(Differentiable):
    name = "propagate"
    operands_schema = "Tensor x, Tensor source, Tensor target, Tensor? weight"
    settings_schema = "str reduction, SymInt? size, str ties"

    reduction: str
    size: int | None
    ties: str

    def run(self, x: Tensor, source: Indices, target: Indices, weight: Tensor | None) -> Any:
        return KERNELS.propagate(x, source, target, weight, self.reduction, self.size)

    def as_graph(self, x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return _as_graphs.propagate(x, source, target, weight, _slots(self.size, target), Rule(self.reduction, ties=self.ties))

    def as_torch_ops(self, x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return _as_torch_ops.propagate(x, source, target, weight, _slots(self.size, target), Rule(self.reduction, ties=self.ties))

    def fake(self, x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return _resized(x, 0, self.size)

    def keep(self, output: Tensor, x: Tensor, source: Indices, target: Indices, weight: Tensor | None) -> tuple[Any, ...]:
        if self.reduction not in _LINEAR:
            return output, x, source, target, weight
        return None, x.shape if weight is None else x, source, target, weight

    def pull_back(
        self,
        seed: Tensor,
        wanted: Sequence[bool],
        output: Tensor | None,
        x: Values,
        source: Indices,
        target: Indices,
        weight: Tensor | None,
    ) -> Gradients:
        x_gradient, weight_gradient = KERNELS.propagate_pullback(
            seed, output, x, source, target, weight, self.reduction, self.ties, (wanted[0], wanted[3])
        )
        return x_gradient, None, None, weight_gradient


def _slots(size: int | None, indices: Tensor) -> int:
    return _indices.slots_needed(indices) if size is None else size


def _resized(data: Tensor, axis: int, size: int | None) -> Tensor:
    shape: list[int | torch.SymInt] = list(data.shape)
    shape[axis] = torch.library.get_ctx().new_dynamic_size() if size is None else size
    return data.new_empty(shape)
