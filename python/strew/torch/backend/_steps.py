"""Finds out what each node of Dynamo's graph does, by calling it once more on Dynamo's fake tensors."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import Argument
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from strew.torch.backend import _callables, _table
from strew.torch.backend._builder import Builder, Type, Untranslatable, Value
from strew.torch.backend._table import Kind

_INDEXED_OPS = re.compile(r"index|scatter|gather|embedding|segment_reduce")
_CHANGES_IN_PLACE = "it changes a tensor's shape or history in place"
# strew counts the slots of a gather or scatter in 32 bits, and with an index for each element, each element is a slot.
_MOST_INDEXED_ELEMENTS = 2**31 - 1


class Opaque(Exception):
    """An op after which Dynamo's examples no longer tell what the tensors are, so that the whole graph is left."""

    def __init__(self, op: object, reason: str) -> None:
        self.op = str(op)
        self.reason = reason


@dataclass(frozen=True)
class Call:
    """A call of an ATen op, on fake tensors."""

    op: OpOverload
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @cached_property
    def kind(self) -> Kind:
        is_own_gather = self.name == "run" and _table.own.only_gathers(self.arguments[0])
        return Kind.GATHER if is_own_gather else _table.find(self.op).kind

    @property
    def gathers(self) -> bool:
        """Whether it reads rows of a table, as a bag does too."""
        return self.kind == Kind.GATHER or "embedding" in self.name

    def argument(self, name: str) -> Any:
        return _callables.argument_named(name, self.op, self.arguments, self.keywords)

    @property
    def table(self) -> Tensor:
        """What a gather reads."""
        table: Tensor = self.arguments[1][0] if self.name == "run" else self.arguments[0]
        return table

    def sums(self, updates: Tensor) -> bool:
        """Whether a scatter takes the sum or the mean of these updates."""
        if self.name == "run":
            return self.table is updates and _table.own.only_sums(self.arguments[0])
        return self.arguments[3] is updates and self.argument("reduce") in (None, "sum", "mean")

    def written(self) -> list[Tensor]:
        schema = self.op._schema.arguments
        # Batch normalisation's schema does not admit that it updates these.
        names = ["running_mean", "running_var"]
        names += [argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write]
        return tensors_in([self.argument(name) for name in names])


@dataclass(frozen=True)
class Item:
    """One of several results of a call."""

    whole: Node
    position: int


@dataclass
class Step:
    """A node of Dynamo's graph."""

    node: Node
    calls: list[Call] = field(default_factory=list)
    result: Any = None
    operands: dict[Node, Any] = field(default_factory=dict)
    """The examples of the nodes that it takes."""
    refusal: str | None = None
    """Why no region can take it."""
    is_barrier: bool = False
    """Whether it may change what other nodes compute, so that none may move across it."""
    overwrites: Node | None = None
    """The operand that it changes in place, if nothing else can see that."""
    item: Item | None = None
    """Which result of its call it stands for, if that has several."""

    def has(self, kinds: Kind) -> bool:
        return any(call.kind & kinds for call in self.calls)

    def has_only(self, kinds: Kind) -> bool:
        return all(call.kind in kinds for call in self.calls)

    @property
    def is_indexed(self) -> bool:
        return any(_INDEXED_OPS.search(call.name) or call.name == "run" for call in self.calls)

    @property
    def ops(self) -> list[str]:
        """The names of its ATen ops, or of strew's function."""
        return [f"strew.{_callables.name_of(self.node)}" if call.name == "run" else call.name for call in self.calls]

    def copy_to(self, graph: Graph, argument_for: Callable[[Node], Argument], wholes: dict[Node, Node]) -> Node:
        """Lets PyTorch run it. `wholes` keeps the calls that items share."""
        if not self.item:
            return graph.node_copy(self.node, argument_for)
        if self.item.whole not in wholes:
            wholes[self.item.whole] = graph.node_copy(self.node, argument_for)
        return graph.call_function(operator.getitem, (wholes[self.item.whole], self.item.position))

    def indexed_ops_within(self) -> list[str]:
        """The gathers and scatters in the graphs that the node wraps, as a checkpoint does."""
        owner = self.node.graph.owning_module
        attributes = [getattr(owner, operand.target, None) for operand in self.operands if operand.op == "get_attr"]
        calls = [node for inner in attributes if isinstance(inner, GraphModule) for node in inner.graph.nodes]
        names = [getattr(node.target, "__name__", node.target) for node in calls if node.op.startswith("call")]
        return list(filter(_INDEXED_OPS.search, names))

    def reads(self) -> list[Node]:
        """The operands whose elements it reads."""
        read = [self.result]
        for call in self.calls:
            if call.kind != Kind.FILL:
                read += tensors_in([call.arguments, call.keywords])
        return self.nodes_of(read)

    def tables(self) -> list[Node]:
        """The operands that it gathers from."""
        return self.nodes_of([call.table for call in self.calls if call.gathers])

    @cached_property
    def written_storages(self) -> set[int]:
        return {storage(tensor) for call in self.calls for tensor in call.written()}

    def written(self) -> list[Node]:
        """The operands that it changes."""
        storages = {node: map(storage, tensors_in(example)) for node, example in self.operands.items()}
        return [node for node in storages if self.calls and not self.written_storages.isdisjoint(storages[node])]

    def translate(self, b: Builder, value_of: Callable[[Node], Value]) -> Value:
        values = {id(self.operands[node]): value_of(node) for node in self.reads()}

        def find(tensor: Tensor) -> Value:
            if id(tensor) not in values:
                raise Untranslatable("it reads a tensor that is not in the graph")
            return values[id(tensor)]

        for call in self.calls:
            if id(call) not in b.translated:
                b.translated[id(call)] = self._translate_call(b, call, find)
            values.update(zip(map(id, tensors_in(call.result)), b.translated[id(call)], strict=False))
        return find(self.result)

    def result_types(self, b: Builder, call: Call) -> list[Type]:
        whole = self.item.whole if self.item else self.node
        requires_grad = any(tensor.requires_grad for tensor in tensors_in(example(whole)))
        # A bag's further results are for PyTorch's own backward pass, and only data decides their sizes.
        results = tensors_in(call.result)[: 1 if "embedding" in call.name else None]
        return [replace(b.type_of(tensor), requires_grad=requires_grad) for tensor in results]

    def _translate_call(self, b: Builder, call: Call, find: Callable[[Tensor], Value]) -> Sequence[Value]:
        arguments, keywords = call.arguments, call.keywords
        if call.kind != Kind.FILL:
            arguments, keywords = tree_map_only(Tensor, find, (arguments, keywords))
        expected = self.result_types(b, call)
        is_single = isinstance(call.result, Tensor)
        found = _table.find(call.op).translate(b, expected[0] if is_single else expected, *arguments, **keywords)
        values = [found] if isinstance(found, Value) else found
        if any((value.dtype, value.shape) != (own.dtype, own.shape) for value, own in zip(values, expected, strict=False)):
            raise Untranslatable("the sizes of its operands cannot be told to agree")
        return values

    def nodes_of(self, tensors: Sequence[Tensor]) -> list[Node]:
        return [node for node, example in self.operands.items() if any(example is tensor for tensor in tensors)]


def example(node: Node) -> Any:
    """What the node gave when Dynamo ran it on fake tensors."""
    return node.meta.get("example_value")


def storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(
        self, op: OpOverload, types: object, arguments: Sequence[object] = (), keywords: Mapping[str, object] | None = None
    ) -> object:
        if torch.Tag.inplace_view in op.tags:
            raise Opaque(op, _CHANGES_IN_PLACE)
        result = op(*arguments, **(keywords or {}))
        if result is None or tensors_in(result):
            self.calls.append(Call(op, arguments, keywords or {}, result))
        return result


def observe(node: Node) -> Step:
    name = _callables.name_of(node)
    if name == "detach_":
        raise Opaque(name, _CHANGES_IN_PLACE)
    if name == "_enter_dual_level":
        raise Opaque(name, "it starts forward mode, which a region could not tell")
    step = Step(node, operands={operand: example(operand) for operand in node.all_input_nodes})
    results = tree_leaves(example(node))
    gives_numbers = all(isinstance(result, SymInt | SymFloat | SymBool) for result in results) or is_size_query(node)
    if node.op in ("placeholder", "get_attr", "output") or gives_numbers or isinstance(example(node), torch.Size):
        step.refusal = "it computes no tensor"
    elif not _is_plain_call(step):
        step.refusal = "it is no plain op"
        step.is_barrier = True
    else:
        _record(step)
        if not _callables.is_known(node, [call.name for call in step.calls]):
            step.refusal = f"{name} may do more than its ops show, such as have a gradient of its own"
            step.is_barrier = True
    step.refusal = step.refusal or check_translation(step)
    return step


def check_translation(step: Step) -> str | None:
    """Why no region can take it, if none can."""
    try:
        _try_translation(step)
    except Untranslatable as reason:
        return str(reason)
    return None


def is_size_query(node: Node) -> bool:
    asks = node.target in ("size", "numel") or (node.target is getattr and node.args[1] == "shape")
    return asks and isinstance(example(node), SymInt | torch.Size)


def _is_plain_call(step: Step) -> bool:
    node = step.node
    if node.op == "call_module" or isinstance(node.target, HigherOrderOperator) or node.target == "requires_grad_":
        return False
    # What gives no tensor is there for its effect: it switches a mode, say, or registers a hook.
    results = tensors_in(example(node.args[0] if node.target is operator.setitem else node))
    has_examples = all(example is not None for example in step.operands.values())
    return bool(results) and has_examples and all(map(is_plain, results + tensors_in(list(step.operands.values()))))


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) is FakeTensor and tensor.layout == torch.strided and not tensor.is_nested


def _record(step: Step) -> None:
    node = step.node
    arguments, keywords = map_arg((node.args, node.kwargs), example)
    mode = tensors_in([example(node), arguments])[0].fake_mode
    unbacked = mode.shape_env.ignore_fresh_unbacked_symbols() if mode.shape_env else nullcontext()
    recorder = _Recorder()
    try:
        # As in Dynamo. Without the Python dispatcher some ops fix their sizes, and new ones would compile again.
        with torch.no_grad(), enable_python_dispatcher(), mode, unbacked, recorder:
            if node.op == "call_method":
                step.result = getattr(arguments[0], node.target)(*arguments[1:], **keywords)
            else:
                step.result = node.target(*arguments, **keywords)
    except Opaque:
        raise
    except Exception as error:
        # Any function may stand in a graph. One that cannot be watched is still run, as it is and where it is.
        step.refusal = f"it cannot be traced: {error}"
        step.is_barrier = True
    step.calls = recorder.calls


def _try_translation(step: Step) -> None:
    result, expected = step.result, example(step.node)
    if step.node.target is operator.setitem:
        raise Untranslatable("it is an assignment")
    for call in step.calls:
        _table.find(call.op)
    if step.has(Kind.PART) and not step.has(Kind.PRODUCT | Kind.INDEXED):
        raise Untranslatable("PyTorch does it for less")
    if _callables.asks_for_sparse_gradient(step.node):
        raise Untranslatable("its gradient is sparse, so it runs in strew by itself")
    if not isinstance(result, Tensor):
        raise Untranslatable("it has no single result")
    for tensor in tensors_in([(call.arguments, call.result) for call in step.calls] + [result]):
        if tensor.device.type != "cpu":
            raise Untranslatable(f"it runs on {tensor.device}")
    if result.dtype != expected.dtype:
        raise Untranslatable("autocast changes its dtype")
    if step.node.kwargs.get("requires_grad"):
        raise Untranslatable("it makes a leaf of autograd")
    if not step.has_only(Kind.VIEW) and not is_contiguous(expected):
        raise Untranslatable("its result is not contiguous, as a region's would be")
    if step.has(Kind.INDEXED):
        _check_counts(step)
    b = Builder()
    step.translate(b, lambda node: b.input(node, example(node)))


def _check_counts(step: Step) -> None:
    for call in step.calls:
        for count in (tensor.numel() for tensor in tensors_in([call.arguments, tensors_in(call.result)[:1]])):
            # Comparing a symbol adds a guard, so Dynamo compiles again for a tensor that is too large.
            if not free_unbacked_symbols(count) and count > _MOST_INDEXED_ELEMENTS:
                raise Untranslatable("one of its tensors has 2**31 elements or more")


def is_contiguous(tensor: Tensor) -> bool:
    """Whether it is so at all sizes. PyTorch's own test may ask for a size that only the data decides."""
    if statically_known_true(tensor.numel() <= 1):
        return True
    for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        inner = tensor.shape[axis + 1 :]
        # PyTorch spells a stride in two ways, which differ only for an empty tensor.
        spellings = [math.prod(inner), math.prod(torch.sym_max(length, 1) for length in inner)]
        is_dense = any(statically_known_true(stride == spelling) for spelling in spellings)
        if not is_dense and not statically_known_true(size == 1):
            return False
    return True


def tensors_in(tree: object) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
