"""Each function with its settings, and the three ways to compute it: a kernel, a graph and PyTorch's ops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor

from strew import _calls, _operands
from strew._graphs import Rule
from strew._index import Index, check_size, slots_of
from strew.torch import _as_graphs, _as_torch_ops, _indices, _pullbacks
from strew.torch._bridge import KERNELS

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
    check: ClassVar[Callable[..., _calls.Call]]

    def settings(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def run(self, *operands: Any) -> Any:
        """The result, from a kernel."""
        return KERNELS.run(type(self).check, torch.get_num_threads(), operands, self.arguments(self.slots(*operands)))

    def as_graph(self, *operands: Any) -> Any:
        """The result, from a graph that has every derivative."""
        return _as_graphs.run(type(self).check, operands, self.arguments(self.slots(*operands)))

    @abstractmethod
    def as_torch_ops(self, *args: Any, **kwargs: Any) -> Any:
        """The result, on any device."""

    @abstractmethod
    def fake(self, *args: Any, **kwargs: Any) -> Any:
        """An empty tensor of the result's shape, for tracing."""

    @abstractmethod
    def slots(self, *args: Any, **kwargs: Any) -> int:
        """The number of slots."""

    @abstractmethod
    def arguments(self, slots: int) -> tuple[Any, ...]:
        """What `check` takes after the operands."""


@dataclass
class Differentiable(Operation):
    """An operation whose result is one tensor, which has a gradient."""

    @abstractmethod
    def keep(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The output and the operands, with `None` or a shape in place of what the gradients do not read."""

    @abstractmethod
    def slots_in_backward(self, seed: Tensor, operands: Sequence[Any]) -> int:
        """The number of slots, from what was kept."""

    def pull_back(self, seed: Tensor, wanted: Sequence[bool], output: Tensor | None, *operands: Any) -> Gradients:
        """The gradients of the operands that are wanted, from a seed and from what was kept."""
        arguments = self.arguments(self.slots_in_backward(seed, operands))
        return _pullbacks.run(type(self).check, seed, wanted, output, operands, arguments)


@dataclass
class _ScatterSettings(Operation):
    operands_schema = "Tensor data, Tensor indices, Tensor? initial"
    settings_schema = "str reduction, int axis, SymInt? size, bool include_initial, str out_of_range, str ties"
    check = _calls.scatter
    has_winners: ClassVar[bool]

    reduction: str
    axis: int
    size: int | None
    include_initial: bool
    out_of_range: str
    ties: str

    def slots(self, data: Tensor, indices: Indices, initial: Tensor | None) -> int:
        if self.size is None and initial is not None:
            return _operands.length("initial", initial, data, self.axis)
        return slots_of("indices", indices, self.size)

    def arguments(self, slots: int) -> tuple[Any, ...]:
        return slots, self.reduction, self.axis, self.include_initial, self.out_of_range, self.ties, self.has_winners

    def rule(self) -> Rule:
        return Rule(self.reduction, self.include_initial, self.out_of_range, self.ties)

    def output_by_torch_ops(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> Tensor:
        return _as_torch_ops.scatter(data, indices, initial, self.axis, self.slots(data, indices, initial), self.rule())

    def fake_output(self, data: Tensor, initial: Tensor | None) -> Tensor:
        if initial is None:
            return _resized(data, self.axis, self.size)
        return data.new_empty(initial.shape)


@dataclass
class Scatter(_ScatterSettings, Differentiable):
    name = "scatter"
    has_winners = False

    def as_torch_ops(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> Tensor:
        return self.output_by_torch_ops(data, indices, initial)

    def fake(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> Tensor:
        return self.fake_output(data, initial)

    def keep(self, output: Tensor, data: Tensor, indices: Indices, initial: Tensor | None) -> tuple[Any, ...]:
        if self.reduction in _LINEAR:
            return None, data.shape, indices, None if initial is None else initial.shape
        return output, data, indices, initial

    def slots_in_backward(self, seed: Tensor, operands: Sequence[Any]) -> int:
        return int(seed.shape[self.axis])


@dataclass
class Winners(_ScatterSettings):
    """A scatter that gives its output and its winners, neither of which has a gradient."""

    name = "scatter_winners"
    has_winners = True

    def as_torch_ops(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> tuple[Tensor, Tensor]:
        output = self.output_by_torch_ops(data, indices, initial)
        return output, _as_torch_ops.winners(output, data, indices, initial, self.axis, self.rule())

    def fake(self, data: Tensor, indices: Tensor, initial: Tensor | None) -> tuple[Tensor, Tensor]:
        output = self.fake_output(data, initial)
        return output, torch.empty_like(output, dtype=torch.long)


@dataclass
class Gather(Differentiable):
    name = "gather"
    operands_schema = "Tensor data, Tensor indices"
    settings_schema = "int axis"
    check = _calls.gather

    axis: int

    def slots(self, data: Tensor | torch.Size, indices: Indices) -> int:
        shape = data.shape if isinstance(data, Tensor) else data
        size: int = shape[_calls.checked_axis(self.axis, len(shape))]
        check_size(indices, size)
        return size

    def arguments(self, slots: int) -> tuple[Any, ...]:
        return slots, self.axis

    def as_torch_ops(self, data: Tensor, indices: Tensor) -> Tensor:
        return _as_torch_ops.gather(data, indices, self.axis)

    def fake(self, data: Tensor, indices: Tensor) -> Tensor:
        return _resized(data, self.axis, _indices.laid_out(indices, data.dim(), self.axis).shape[self.axis])

    def keep(self, output: Tensor, data: Tensor, indices: Indices) -> tuple[Any, ...]:
        return None, data.shape, indices

    def slots_in_backward(self, seed: Tensor, operands: Sequence[Any]) -> int:
        return self.slots(*operands)


@dataclass
class SegmentReduce(Differentiable):
    name = "segment_reduce"
    operands_schema = "Tensor data, Tensor offsets"
    settings_schema = "str reduction, int axis, str ties"
    check = _calls.segment_reduce

    reduction: str
    axis: int
    ties: str

    def slots(self, data: Tensor, offsets: Tensor) -> int:
        return max(int(offsets.numel()) - 1, 0)

    def arguments(self, slots: int) -> tuple[Any, ...]:
        return slots, self.reduction, self.axis, self.ties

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

    def slots_in_backward(self, seed: Tensor, operands: Sequence[Any]) -> int:
        return int(seed.shape[self.axis])


@dataclass
class Softmax(Differentiable):
    name = "softmax"
    operands_schema = "Tensor data, Tensor indices"
    settings_schema = "int axis, SymInt? size"
    check = _calls.softmax

    axis: int
    size: int | None

    def slots(self, data: Tensor, indices: Indices) -> int:
        return slots_of("indices", indices, self.size)

    def arguments(self, slots: int) -> tuple[Any, ...]:
        return slots, self.axis

    def as_torch_ops(self, data: Tensor, indices: Tensor) -> Tensor:
        return _as_torch_ops.softmax(data, indices, self.axis, self.slots(data, indices))

    def fake(self, data: Tensor, indices: Tensor) -> Tensor:
        return data.new_empty(data.shape)

    def keep(self, output: Tensor, data: Tensor, indices: Indices) -> tuple[Any, ...]:
        # Only a second derivative reads the data.
        return output, data, indices

    def slots_in_backward(self, seed: Tensor, operands: Sequence[Any]) -> int:
        return self.slots(*operands)


@dataclass
class Propagate(Differentiable):
    name = "propagate"
    operands_schema = "Tensor x, Tensor source, Tensor target, Tensor? weight"
    settings_schema = "str reduction, SymInt? size, str ties"
    check = _calls.propagate

    reduction: str
    size: int | None
    ties: str

    def slots(self, x: Tensor, source: Indices, target: Indices, weight: Tensor | None) -> int:
        if x.dim() > 0:
            check_size(source, x.shape[0])
        return slots_of("target", target, self.size)

    def arguments(self, slots: int) -> tuple[Any, ...]:
        return slots, self.reduction, self.ties

    def as_torch_ops(self, x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        size = self.slots(x, source, target, weight)
        return _as_torch_ops.propagate(x, source, target, weight, size, Rule(self.reduction, ties=self.ties))

    def fake(self, x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return _resized(x, 0, self.size)

    def keep(self, output: Tensor, x: Tensor, source: Indices, target: Indices, weight: Tensor | None) -> tuple[Any, ...]:
        if self.reduction not in _LINEAR:
            return output, x, source, target, weight
        return None, x.shape if weight is None else x, source, target, weight

    def slots_in_backward(self, seed: Tensor, operands: Sequence[Any]) -> int:
        return int(seed.shape[0])


def _resized(data: Tensor, axis: int, size: int | None) -> Tensor:
    shape: list[int | torch.SymInt] = list(data.shape)
    shape[axis] = torch.library.get_ctx().new_dynamic_size() if size is None else size
    return data.new_empty(shape)
