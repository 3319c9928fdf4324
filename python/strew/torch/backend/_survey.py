"""Goes through Dynamo's graph once, and decides for each node whether a region may take it."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.fx import Graph, Node

from strew.torch.backend import _edits
from strew.torch.backend._steps import Step, example, is_plain, is_size_query, observe, storage, tensors_in
from strew.torch.backend._table import Kind


def exposed_storages(steps: Mapping[Node, Step]) -> set[int]:
    """Those that other code can reach: of the graph's inputs and outputs, and of what a barrier takes or gives."""
    nodes = []
    for node, step in steps.items():
        if step.is_barrier or node.op in ("placeholder", "get_attr", "output"):
            nodes += [node, *node.all_input_nodes]
    return {storage(tensor) for tensor in filter(is_plain, tensors_in([example(node) for node in nodes]))}


def find_steps(graph: Graph) -> dict[Node, Step]:
    """Also edits the graph, in ways that keep its meaning: see `_edits`, `_merge_with_twin` and `_isolate_write`."""
    steps: dict[Node, Step] = {}
    views: dict[str, Node] = {}
    # The storages that were made since the last barrier and have just one tensor, and the node that last gave it.
    private: dict[int, Node] = {}
    seen: set[int] = set()
    for step in _observe_all(graph):
        node = step.node
        if _merge_with_twin(step, views):
            continue
        steps[node] = step
        _isolate_write(step, private, steps)
        if step.is_barrier:
            private.clear()
        for tensor in filter(is_plain, tensors_in(example(node))):
            is_new = storage(tensor) not in seen and bool(step.calls)
            if (is_new or step.overwrites) and not step.is_barrier:
                private[storage(tensor)] = node
            else:
                private.pop(storage(tensor), None)
            seen.add(storage(tensor))
    _drop_unused(steps)
    _refuse_what_cannot_pay(steps)
    return steps


def _merge_with_twin(step: Step, views: dict[str, Node]) -> bool:
    """Drops a second `edge_index[0]`, so that a region sees one index where the model has one."""
    node = step.node
    is_view = bool(step.calls) and all(call.op.is_view for call in step.calls)
    if not is_view or not isinstance(step.result, Tensor) or step.result.dtype not in (torch.int32, torch.int64):
        return False
    twin = views.setdefault(repr((node.target, node.args, node.kwargs)), node)
    if twin is not node:
        node.replace_all_uses_with(twin)
        node.graph.erase_node(node)
    return twin is not node


def _isolate_write(step: Step, private: Mapping[int, Node], steps: Mapping[Node, Step]) -> None:
    """Makes later readers of an overwritten operand read the step instead, or else makes the step a barrier."""
    written = [] if step.is_barrier else step.written()
    if not written:
        return
    operand = written[0]
    if len(written) == 1 and step.result is example(operand) and (storage(step.result), operand) in private.items():
        operand.replace_all_uses_with(step.node, delete_user_cb=lambda user: user not in steps)
        step.overwrites = operand
    else:
        step.is_barrier = True
        step.refusal = step.refusal or "it overwrites a tensor that can be seen under another name"


def _observe_all(graph: Graph) -> Iterator[Step]:
    for node in graph.nodes:
        _edits.fix_widths(node)
    done: set[Node] = set()
    for node in list(graph.nodes):
        if node not in done:
            whole = observe(node)
            steps = _edits.with_mask_drawn(whole, observe) or _edits.as_items(whole) or [whole]
            done.update(step.node for step in steps)
            yield from steps


def _drop_unused(steps: dict[Node, Step]) -> None:
    """A gather or scatter stays, since it may find a bad index. Of one with several results, one item is enough."""
    for node, step in reversed(list(steps.items())):
        if node.users or step.refusal or step.overwrites:
            continue
        others = (other.item for other in steps.values() if other is not step)
        if not step.has(Kind.INDEXED) or (step.item and any(item and item.whole is step.item.whole for item in others)):
            node.graph.erase_node(node)
            del steps[node]


def _refuse_what_cannot_pay(steps: Mapping[Node, Step]) -> None:
    unstored: set[Node] = set()
    for node, step in steps.items():
        if step.refusal:
            continue
        follows_a_gather = not unstored.isdisjoint(step.reads())
        if step.has(Kind.PRODUCT) and not _may_move(step, steps):
            step.refusal = "PyTorch multiplies matrices, unless the product can move to the nodes"
        elif step.has(Kind.NORMALISATION) and not follows_a_gather:
            step.refusal = "its operand is stored anyway"
        elif (follows_a_gather or step.has(Kind.GATHER)) and not step.has(Kind.SCATTER):
            unstored.add(node)


def _may_move(product: Step, steps: Mapping[Node, Step]) -> bool:
    """Whether it multiplies gathered rows, or is read only by a sum. The sizes of a run decide if it does move."""

    def is_taken_as(node: Node, *names: str) -> bool:
        step = steps[node]
        return step.refusal is None and len(step.calls) == 1 and step.calls[0].name.rstrip("_") in names

    def is_gathered(node: Node) -> bool:
        step = steps[node]
        is_gather = step.refusal is None and step.has(Kind.GATHER) and not step.has(Kind.SCATTER)
        return is_gather and not any(call.argument("sparse") for call in step.calls)

    call = product.calls[-1]
    rows = product.nodes_of([call.arguments[-2]]) if call.kind == Kind.PRODUCT else []
    if not rows:
        return False
    if any(map(is_gathered, steps[rows[0]].reads() if is_taken_as(rows[0], "cat") else rows)):
        return True
    users = [user for user in product.node.users if not is_size_query(user)]
    readers = [user for user in users if steps[user].refusal or product.node in steps[user].reads()]
    if len(readers) != 1 or not is_taken_as(readers[0], "index_add", "scatter_add", "scatter_reduce", "index_reduce", "run"):
        return False
    return steps[readers[0]].calls[0].sums(example(product.node))
