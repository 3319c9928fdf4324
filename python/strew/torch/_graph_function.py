"""Runs a graph on tensors as one node of autograd, whose backward pass is the graph's gradient, run the same way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

import strew
from strew.torch import _bridge
from strew.torch._recipe import LinearMap, Recipe, carrier

if TYPE_CHECKING:
    from torch._functorch.autograd_function import VmapInfo

# What the backward pass reads of the forward pass is either kept, or made again from what is kept.
_ALWAYS_KEPT = {
    *("IndexedScatter", "ScatterReduce", "ScatterElements", "ScatterND", "SegmentReduce", "ReduceByIndex"),
    *("GatherGrad", "GatherNDGrad"),
}
_NEVER_KEPT = {
    *("IndexedGather", "Gather", "GatherElements", "GatherND", "Constant", "ConstantOfShape", "Cast"),
    *("Identity", "Expand", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice"),
}
# Other results are kept if their rows are this short, as attention weights are and features are not.
_LONGEST_KEPT_ROW = 8


class GraphFunction:
    """A graph as a differentiable function from CPU tensors to a tuple of tensors, both in the graph's order.

    `shortcuts` maps a value to an earlier one, which a run uses in its place. The value's own node then gives only its
    derivative: a constant, for one, stops the gradient.
    """

    def __init__(self, graph: Mapping[str, object] | Recipe, shortcuts: Mapping[str, str] | None = None) -> None:
        self.recipe = graph if isinstance(graph, Recipe) else Recipe.of(strew.Graph.from_dict(graph), shortcuts or {})
        self._float_inputs = tuple(self.recipe.is_float(name) for name in self.recipe.inputs)
        self._programs: dict[int, strew.Program] = {}
        self._tapes: dict[tuple[bool, ...], Tape] = {}

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            # `requires_grad` does not tell by which inputs these will differentiate.
            outputs: tuple[Tensor, ...] = _TransformableNode.apply(self._tape(self._float_inputs), *tensors)
        elif tape := self._tape_for(tensors):
            outputs = _PlainNode.apply(tape, *tensors)
        else:
            return self.run(tensors)
        return outputs[: len(self.recipe.outputs)]

    def saves(self, tensors: Sequence[Tensor]) -> Sequence[bool]:
        """For each of these inputs, whether a call would keep it for its backward pass."""
        tape = self._tape_for(tensors)
        return tape.is_saved[: len(tensors)] if tape else [False] * len(tensors)

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The outputs, unseen by autograd."""
        threads = torch.get_num_threads()
        if threads not in self._programs:
            self._programs[threads] = _bridge.compile_graph(self.recipe.to_run())
        outputs = _bridge.run(self._programs[threads], dict(zip(self.recipe.inputs, tensors, strict=True)))
        return tuple([outputs[name] for name in self.recipe.outputs])

    def _tape_for(self, tensors: Sequence[Tensor]) -> Tape | None:
        wanted = tuple([tensor.requires_grad for tensor in tensors])
        return self._tape(wanted) if torch.is_grad_enabled() and any(wanted) else None

    def _tape(self, wanted: tuple[bool, ...]) -> Tape:
        if wanted not in self._tapes:
            self._tapes[wanted] = Tape(self.recipe, _chosen(list(self.recipe.inputs), wanted))
        return self._tapes[wanted]


@dataclass(frozen=True)
class Derivative:
    """A linear map that finds what else it needs by name."""

    function: GraphFunction
    arguments: list[str]
    results: list[str]
    """The values of the forward pass to which the function's outputs belong."""

    def __call__(self, known: Mapping[str, Tensor], arguments: Sequence[Tensor]) -> dict[str, Tensor]:
        values = {**known, **dict(zip(self.arguments, arguments, strict=True))}
        outputs = self.function(*[values[name] for name in self.function.recipe.inputs])
        return dict(zip(self.results, outputs, strict=True))


class Tape:
    """A forward pass that also gives what is worth keeping, and the derivatives that go on from there.

    Kept values are outputs like any other. So autograd knows how they depend on the inputs, and a derivative that reads
    them can be differentiated again.
    """

    def __init__(self, recipe: Recipe, wanted: Sequence[str]) -> None:
        self._recipe = recipe
        self.pullback = cache(self._make_pullback)
        self.pushforward = cache(self._make_pushforward)

        varying = recipe.varying(wanted)
        differentiable = [name for name in recipe.outputs if name in varying]
        read = set()
        if differentiable:
            read = recipe.gradient(differentiable, wanted).recipe.needed(stop=self._is_worth_keeping)
        self._kept = [name for name in recipe.producers if name in read and self._is_worth_keeping(name)]

        self.inputs = list(recipe.inputs)
        self.outputs = list(dict.fromkeys([*recipe.outputs, *self._kept]))
        self.forward = GraphFunction(replace(recipe, outputs=self.outputs))
        self.is_constant = [name not in varying for name in self.outputs]

        self._carriers = {carrier(size)[0]: self._find_size(size) for size in recipe.sizes}
        names = [*self.inputs, *self.outputs]
        self.is_saved = [name in self._kept or (name in read and name in self.inputs) for name in names]
        self._saved = _chosen(names, self.is_saved)

    def to_save(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        return _chosen([*inputs, *outputs], self.is_saved)

    def sizes(self, inputs: Sequence[Tensor]) -> list[int]:
        return [inputs[position].shape[axis] for position, axis in self._carriers.values()]

    def known(self, saved: Sequence[Tensor], sizes: Sequence[int]) -> dict[str, Tensor]:
        """What a derivative may read, by name."""
        known = dict(zip(self._saved, saved, strict=True))
        for name, size in zip(self._carriers, sizes, strict=True):
            known[name] = make_carrier(size)
        return known

    def _make_pullback(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> Derivative | None:
        """From the gradients of the outputs `seeded` to those of the inputs `wanted`, unless none of them has any."""
        of = _chosen(self.outputs, seeded)
        influencing = self._recipe.influencing(of)
        by = [name for name in _chosen(self.inputs, wanted) if name in influencing]
        if not by:
            return None
        return self._derivative(self._recipe.gradient(of, by), results=by)

    def _make_pushforward(self, moved: tuple[bool, ...]) -> Derivative | None:
        """From the tangents of the inputs `moved` to those of the outputs."""
        of = [name for name, is_constant in zip(self.outputs, self.is_constant, strict=True) if not is_constant]
        if not of:
            return None
        return self._derivative(self._recipe.tangent(of, _chosen(self.inputs, moved)), results=of)

    def _derivative(self, whole: LinearMap, results: list[str]) -> Derivative:
        return Derivative(GraphFunction(whole.recipe.cut(self._kept)), whole.arguments, results)

    def _is_worth_keeping(self, name: str) -> bool:
        recipe = self._recipe
        if name not in recipe.producers or name in recipe.shortcuts or not recipe.has_known_shape(name):
            return False
        op = recipe.producers[name]["op"]
        if op in _ALWAYS_KEPT:
            return True
        # An output is the caller's to overwrite.
        if op in _NEVER_KEPT or name in recipe.outputs:
            return False
        return recipe.is_float(name) and recipe.row_length(name) <= _LONGEST_KEPT_ROW

    def _find_size(self, size: str) -> tuple[int, int]:
        """An input that has the size, and the axis."""
        shapes = [declaration["shape"] for declaration in self._recipe.inputs.values()]
        return next((position, shape.index(size)) for position, shape in enumerate(shapes) if size in shape)


def make_carrier(size: int) -> Tensor:
    return torch.empty(size, 0, dtype=torch.uint8, device="cpu")


def _chosen(items: Sequence[Any], choices: Sequence[bool]) -> list[Any]:
    return [item for item, choice in zip(items, choices, strict=True) if choice]


class _Node(torch.autograd.Function):
    """Its arguments are a tape and the graph's inputs."""

    @staticmethod
    def remember(ctx: FunctionCtx, tape: Tape, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        ctx.tape = tape
        ctx.sizes = tape.sizes(inputs)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*_chosen(outputs, tape.is_constant))
        ctx.save_for_backward(*tape.to_save(inputs, outputs))

    @staticmethod
    @torch._disable_dynamo  # A compiled training step would try to compile this too.
    def backward(ctx: FunctionCtx, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        tape: Tape = ctx.tape
        seeded = tuple([seed is not None for seed in seeds])
        pullback = tape.pullback(seeded, ctx.needs_input_grad[1:])
        gradients = pullback(tape.known(ctx.saved_tensors, ctx.sizes), _chosen(seeds, seeded)) if pullback else {}
        return None, *map(gradients.get, tape.inputs)


class _PlainNode(_Node):
    """For reverse mode alone. PyTorch calls this form much faster."""

    @staticmethod
    def forward(ctx: FunctionCtx, tape: Tape, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = tape.forward.run(inputs)
        _Node.remember(ctx, tape, inputs, outputs)
        return outputs


class _TransformableNode(_Node):
    """For `torch.func` and forward mode."""

    @staticmethod
    def forward(tape: Tape, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tape.forward.run(inputs)

    @staticmethod
    def setup_context(ctx: FunctionCtx, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        tape, *inputs = arguments
        _Node.remember(ctx, tape, inputs, outputs)
        ctx.save_for_forward(*tape.to_save(inputs, outputs))

    @staticmethod
    def jvp(ctx: FunctionCtx, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        tape: Tape = ctx.tape
        moved = tuple([tangent is not None for tangent in tangents])
        pushforward = tape.pushforward(moved)
        results = pushforward(tape.known(ctx.saved_tensors, ctx.sizes), _chosen(tangents, moved)) if pushforward else {}
        return tuple(map(results.get, tape.outputs))

    @staticmethod
    def vmap(info: VmapInfo, axes: tuple[int | None, ...], tape: Tape, *inputs: Tensor) -> tuple[tuple[Tensor, ...], int]:
        def member(tensor: Tensor, axis: int | None, position: int) -> Tensor:
            return tensor if axis is None else tensor.select(axis, position)

        results = []
        for position in range(info.batch_size):
            results.append(tape.forward(*(member(*pair, position) for pair in zip(inputs, axes[1:], strict=True))))
        return tuple(torch.stack(members) for members in zip(*results, strict=True)), 0
