"""Rewrites Dynamo's graph so that regions run in strew.

The nodes are visited in order. One that can be translated is put off until a node of PyTorch's needs its result. Then it
runs with all that was put off before it and that it reads, as one region if that pays, and else as it was written.

    messages = x[source] * w                    put off
    nodes = zeros.index_add(0, target, messages)  put off
    y = nodes @ weight                          PyTorch's, so `nodes` is demanded: one region of x, source, w and target

If the graph also returned `messages`, its caller could ask for the gradient by them. Then they are demanded before the
scatter is put off, so that autograd knows that the scatter reads them.
"""

import copy
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import Argument

import strew
from strew.torch._autograd import node_named, routine_of
from strew.torch.backend import _costs
from strew.torch.backend._builder import Builder, NumberSource, Source, TensorSource, Untranslatable, Value
from strew.torch.backend._fallback import make_fallback
from strew.torch.backend._options import Options
from strew.torch.backend._places import Place, place_of
from strew.torch.backend._region import Fused, Region, Snapshots
from strew.torch.backend._report import Explanation, Left, Taken
from strew.torch.backend._sizes import Sizes
from strew.torch.backend._steps import Opaque, Step, example, is_size_query, storage
from strew.torch.backend._survey import exposed_storages, find_steps
from strew.torch.backend._table import Kind


def partition(module: GraphModule, options: Options, explanation: Explanation) -> Callable[..., Any]:
    if options.regions == "never":
        return module.forward  # type: ignore[no-any-return]
    edited = copy.deepcopy(module.graph)
    edited.owning_module = module
    try:
        steps = find_steps(edited)
    except Opaque as opaque:
        explanation.left.append(Left("a whole graph", [opaque.op], opaque.reason))
        return module.forward  # type: ignore[no-any-return]
    graph = _Partitioner(module, steps, options, explanation).rewrite()
    return GraphModule(module, graph).forward  # type: ignore[no-any-return]


class _Partitioner:
    def __init__(self, module: GraphModule, steps: dict[Node, Step], options: Options, explanation: Explanation) -> None:
        self._options = options
        self._module = module
        self._steps = steps
        self._explanation = explanation
        self._positions = {node: position for position, node in enumerate(steps)}
        self._exposed = exposed_storages(steps)
        self._overwritten = {step.overwrites for step in steps.values()}
        self._graph = Graph()
        self._sizes = Sizes(self._graph)
        self._put_off: set[Node] = set()
        # The nodes that have run or need not, and for those whose results exist, what gives them in the new graph.
        self._settled: set[Node] = set()
        self._results: dict[Node, Argument] = {}
        self._wholes: dict[Node, Node] = {}
        # For each vector of indices, what takes its snapshots, and the one that regions have shared since the last barrier.
        self._snapshot_modules: dict[TensorSource, str] = {}
        self._snapshots: dict[TensorSource, Node] = {}

    def rewrite(self) -> Graph:
        useful = self._near_indexed_ops()
        for node, step in self._steps.items():
            if is_size_query(node) and node.args[0] not in self._results:
                self._settle(node, self._sizes.compute(example(node)))
            elif node in useful:
                self._demand(filter(self._is_observed, step.reads()))
                self._put_off.add(node)
                if not node.users:
                    self._demand([node])
            else:
                if step.is_barrier:
                    self._demand(earlier for earlier in self._in_order(self._put_off) if self._is_used_later(earlier))
                self._copy(node, step.refusal)
                if step.is_barrier:
                    self._snapshots.clear()
        return self._graph

    def _is_observed(self, node: Node) -> bool:
        """Whether other code may ask for the gradient by the node's result, or hang a hook on it."""
        tensor = example(node)
        return tensor.requires_grad and node not in self._overwritten and storage(tensor) in self._exposed

    def _near_indexed_ops(self) -> set[Node]:
        """The nodes that can be translated and that lead to a gather or scatter, or follow from one, through such nodes."""
        steps = {node: step for node, step in self._steps.items() if step.refusal is None}
        found = {node for node, step in steps.items() if step.has(Kind.INDEXED)}
        for node, step in steps.items():
            if not found.isdisjoint(step.reads()):
                found.add(node)
        for node, step in reversed(steps.items()):
            if node in found:
                found.update(operand for operand in step.reads() if operand in steps)
        return found

    def _demand(self, nodes: Iterable[Node]) -> None:
        """Makes the results of these nodes exist."""
        wanted = [node for node in nodes if node in self._put_off]
        roots = [root for root in map(self._base, wanted) if root in self._put_off and self._pays(self._cone([root]))]
        reason = "it has no scatter, no gradient and no second gather to be fused with"
        # Autograd takes every output of a node to depend on every input, so only roots that do may share one.
        groups: dict[frozenset[Node], list[Node]] = {}
        for root in roots:
            groups.setdefault(self._varying_sources(root), []).append(root)
        try:
            for group in groups.values():
                self._take(group)
        except (Untranslatable, strew.Error) as error:
            reason = str(error)
        self._leave(self._cone(wanted), reason)

    def _varying_sources(self, root: Node) -> frozenset[Node]:
        """What a region for the root would take that has a gradient."""
        reads = (operand for node in self._cone([root]) for operand in self._steps[node].reads())
        return frozenset(node for node in reads if node not in self._put_off and example(node).requires_grad)

    def _base(self, node: Node) -> Node:
        """What the node is a view of. PyTorch makes the views that it needs, so that they share memory as they should."""
        while node in self._put_off and self._steps[node].has_only(Kind.VIEW):
            node = self._steps[node].reads()[0]
        return node

    def _cone(self, roots: Iterable[Node]) -> list[Node]:
        """What has been put off of the roots and of all that they read."""
        cone: set[Node] = set()
        stack = list(roots)
        while stack:
            node = stack.pop()
            if node in self._put_off and node not in cone:
                cone.add(node)
                stack += self._steps[node].reads()
        return self._in_order(cone)

    def _pays(self, cone: Sequence[Node]) -> bool:
        """strew gains on scatters, a gather's gradient among them, and where it need not store what was gathered."""
        gathers = [node for node in cone if self._steps[node].has(Kind.GATHER)]
        if len(gathers) > 1 or any(example(node).requires_grad for node in gathers):
            return True
        return any(self._steps[node].has(Kind.SCATTER) for node in cone)

    def _leave(self, nodes: Iterable[Node], reason: str | None = None) -> None:
        for node in nodes:
            if node in self._put_off:
                self._put_off.remove(node)
                self._copy(node, reason)

    def _copy(self, node: Node, reason: str | None) -> None:
        """Lets PyTorch run the node."""
        step = self._steps[node]
        self._demand(node.all_input_nodes)
        if step.overwrites:
            self._demand(step.overwrites.users)
        if step.is_indexed and reason:
            self._report_left(node, step.ops, reason)
        if ops := step.indexed_ops_within():
            self._report_left(node, ops, f"it lies within {node.target}")
        self._settle(node, step.copy_to(self._graph, self._results.__getitem__, self._wholes))

    def _take(self, roots: Sequence[Node]) -> None:
        """Runs the roots as one region."""
        # A table must be stored anyway, so nothing is gained by computing it here unless it follows from a scatter.
        for table in (table for node in self._cone(roots) for table in self._steps[node].tables()):
            before = self._cone([table])
            if not any(self._steps[node].has(Kind.INDEXED) for node in before):
                self._leave(before)
        cone = self._cone(roots)
        if not cone:
            return
        place = self._place(cone)
        if place.line in self._options.leave:
            raise Untranslatable("the option `leave` names its place")
        finished, outputs = self._find_outputs(cone, roots)

        b = Builder()
        values: dict[Node, Value] = {}

        def value_of(node: Node) -> Value:
            if node not in values:
                values[node] = b.input(node, example(node))
            return values[node]

        for node in cone:
            values[node] = self._steps[node].translate(b, value_of)
        self._add_region(b, values, cone, outputs, place)
        self._put_off -= finished
        self._settled |= finished

    def _add_region(
        self, b: Builder, values: Mapping[Node, Value], cone: Sequence[Node], outputs: Sequence[Node], place: Place
    ) -> None:
        steps = [self._steps[node] for node in cone]
        # This may name further sizes, so it comes before the graph is finished.
        eager_costs = _costs.of_steps(b, steps)
        sparse = [at for at, source in enumerate(b.sources) if isinstance(source, TensorSource) and source.has_sparse_gradient]
        routine = routine_of(b.finish([values[node] for node in outputs])).with_sparse_gradients(sparse)
        fused = Fused(
            routine=routine,
            place=place.line,
            node=node_named(f"strew[{place.line}]"),
            volatile=frozenset(at for at, source in enumerate(b.sources) if self._is_volatile(source, cone)),
            observed=[self._is_observed(node) for node in outputs],
            has_products=any(step.has(Kind.PRODUCT) for step in steps),
        )
        fallback = make_fallback(self._steps, cone, outputs)
        tables = {storage(example(table)) for step in steps for table in step.tables()}
        copies = _costs.of_inputs(b, fused.volatile, tables)
        choice = _costs.Choice(routine, eager_costs, copies) if self._options.regions == "auto" else None
        region = Region(fused, fallback.run, choice)
        ops = [op for step in steps if not step.has_only(Kind.FILL | Kind.VIEW) for op in step.ops]
        self._explanation._add(Taken(place.line, ops, routine.graph, place.layer), region)

        sizes = [self._sizes.compute(b.sizes[name]) for name in routine.sizes]
        inputs = [self._argument(source, tables) for source in b.sources]
        operands = [
            self._sizes.compute(example(operand.node).shape) if operand.is_shape_only else self._results[operand.node]
            for operand in fallback.operands
        ]
        call = self._graph.call_module(self._add_module("region", region), (sizes, inputs, operands))
        for position, node in enumerate(outputs):
            self._settle(node, self._graph.call_function(operator.getitem, (call, position)))

    def _find_outputs(self, cone: Sequence[Node], roots: Sequence[Node]) -> tuple[set[Node], list[Node]]:
        """The nodes that the region is done with, and those among them whose results are needed outside it."""
        finished: set[Node] = set()
        outputs: list[Node] = []
        for node in reversed(cone):
            is_needed = self._is_used_outside(node, finished)
            # These stay put off, since making them again costs less than storing them.
            if is_needed and node not in roots and self._steps[node].has_only(Kind.FILL | Kind.VIEW | Kind.GATHER):
                continue
            finished.add(node)
            if is_needed or node in roots:
                outputs.insert(0, node)
        return finished, outputs

    def _is_used_outside(self, node: Node, inside: set[Node]) -> bool:
        return any(user not in inside and user not in self._settled and not is_size_query(user) for user in node.users)

    def _is_used_later(self, node: Node) -> bool:
        return self._is_used_outside(node, self._put_off)

    def _add_module(self, kind: str, module: torch.nn.Module) -> str:
        name = f"strew_{kind}_{len(self._graph.nodes)}"
        self._module.add_module(name, module)
        return name

    def _argument(self, source: Source, tables: set[int]) -> Node:
        if isinstance(source, NumberSource):
            keywords = {"dtype": source.dtype, "device": "cpu"}
            return self._graph.call_function(torch.scalar_tensor, (self._sizes.compute(source.number),), keywords)
        tensor = example(source.node)
        is_vector = tensor.dim() - len(source.repeated_axes) == 1
        if not is_vector or tensor.dtype not in (torch.int32, torch.int64) or storage(tensor) in tables:
            return self._tensor(source)
        if source not in self._snapshots:
            indices = self._tensor(source)
            if source not in self._snapshot_modules:
                self._snapshot_modules[source] = self._add_module("snapshot", Snapshots())
            self._snapshots[source] = self._graph.call_module(self._snapshot_modules[source], (indices,))
        return self._snapshots[source]

    def _tensor(self, source: TensorSource) -> Node:
        argument = self._results[source.node]
        for axis in source.repeated_axes:
            argument = self._graph.call_method("narrow", (argument, axis, 0, 1))
        return argument

    def _is_volatile(self, source: Source, cone: Sequence[Node]) -> bool:
        """Whether a later node overwrites the input, or other code can reach it."""
        if not isinstance(source, TensorSource):
            return False
        memory = storage(example(source.node))
        later = (step for node, step in self._steps.items() if node not in self._settled and node not in cone)
        return memory in self._exposed or any(memory in step.written_storages for step in later)

    def _report_left(self, node: Node, ops: list[str], reason: str) -> None:
        place = place_of(node)
        self._explanation.left.append(Left(place.line, ops, reason, place.layer))

    def _place(self, cone: Sequence[Node]) -> Place:
        return place_of(next((node for node in cone if self._steps[node].is_indexed), cone[0]))

    def _settle(self, node: Node, result: Argument) -> None:
        self._settled.add(node)
        self._results[node] = result
        if isinstance(result, Node):
            self._sizes.note(result, example(node))

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._positions.__getitem__)
