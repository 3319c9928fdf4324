"""The five functions as graphs, whose sizes all have names."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

# An input without elements, whose first dimension tells a graph the number of slots.
SLOTS = "size of slots"
_SLOTS_TYPE = {"dtype": "u8", "shape": ["slots", 0]}


@dataclass(frozen=True)
class Layout:
    """What a graph must know of the data and the indices. Both have the same rank."""

    dtype: str
    index_dtype: str
    axis: int
    broadcast: tuple[bool, ...]
    """For each dimension, whether the indices have the size 1 in place of the data's."""

    def shape(self, on_axis: str) -> list[str]:
        return [on_axis if axis == self.axis else f"d{axis}" for axis in range(len(self.broadcast))]

    def values(self, on_axis: str) -> Json:
        return {"dtype": self.dtype, "shape": self.shape(on_axis)}

    def indices(self) -> Json:
        shape = [1 if broadcast else size for size, broadcast in zip(self.shape("updates"), self.broadcast, strict=True)]
        return {"dtype": self.index_dtype, "shape": shape}


@dataclass(frozen=True)
class Rule:
    """The attributes of ScatterReduce."""

    reduction: str
    include_initial: bool = True
    out_of_range: str = "error"
    ties: str = "split"


def scatter(layout: Layout, rule: Rule, has_initial: bool, has_winners: bool) -> Json:
    """From the data, the indices, and either the initial values or the number of slots."""
    inputs = {"data": layout.values("updates"), "indices": layout.indices()}
    outputs = ["output", "winners"] if has_winners else ["output"]
    if has_initial:
        # Off the axis, they may be larger than the data.
        inputs["initial"] = {"dtype": layout.dtype, "shape": [f"initial{axis}" for axis in range(len(layout.broadcast))]}
        node = _node("ScatterReduce", list(inputs), *outputs, axis=layout.axis, **vars(rule))
    else:
        inputs[SLOTS] = _SLOTS_TYPE
        node = _into_slots(layout, rule, "data", *outputs)
    return {"inputs": inputs, "nodes": [node], "outputs": outputs}


def gather(layout: Layout) -> Json:
    """From the data and the indices."""
    inputs = {"data": layout.values("slots"), "indices": layout.indices()}
    nodes = [
        _node("Sizes", [], "shape", sizes=layout.shape("updates")),
        _node("IndexedGather", ["data", "indices", "shape"], "output", addressing="broadcast", axis=layout.axis),
    ]
    return {"inputs": inputs, "nodes": nodes, "outputs": ["output"]}


def segment_reduce(layout: Layout, rule: Rule) -> Json:
    """From the data, the offsets and the number of slots."""
    offsets = {"dtype": layout.index_dtype, "shape": ["slots + 1"]}
    inputs = {"data": layout.values("updates"), "offsets": offsets, SLOTS: _SLOTS_TYPE}
    node = _node("SegmentReduce", ["data", "offsets"], "output", axis=layout.axis, reduction=rule.reduction, ties=rule.ties)
    return {"inputs": inputs, "nodes": [node], "outputs": ["output"]}


def softmax(layout: Layout) -> Json:
    """From the data, the indices and the number of slots."""
    inputs = {"data": layout.values("updates"), "indices": layout.indices(), SLOTS: _SLOTS_TYPE}
    node = _node("ScatterSoftmax", ["data", "indices"], "output", axis=layout.axis, axis_size="slots")
    return {"inputs": inputs, "nodes": [node], "outputs": ["output"]}


def propagate(layout: Layout, rule: Rule, source_dtype: str, weight_broadcast: tuple[bool, ...] | None) -> Json:
    """From `x`, the sources, the targets, the number of slots and perhaps weights, which have the rank of `x`."""
    inputs = {
        "x": layout.values("rows"),
        "source": {"dtype": source_dtype, "shape": ["updates"]},
        "indices": layout.indices(),
        SLOTS: _SLOTS_TYPE,
    }
    nodes = [_node("IndexedGather", ["x", "source"], "messages", axis=0)]
    if weight_broadcast is None:
        nodes.append(_into_slots(layout, rule, "messages", "output"))
    else:
        inputs["weight"] = Layout(layout.dtype, layout.dtype, 0, weight_broadcast).indices()
        nodes.append(_node("Mul", ["weight", "messages"], "weighted"))
        nodes.append(_into_slots(layout, rule, "weighted", "output"))
    return {"inputs": inputs, "nodes": nodes, "outputs": ["output"]}


def _node(op: str, inputs: list[str], *outputs: str, **attributes: object) -> Json:
    return {"op": op, "inputs": inputs, "outputs": list(outputs), "attributes": attributes}


def _into_slots(layout: Layout, rule: Rule, updates: str, *outputs: str) -> Json:
    return _node("ScatterReduce", [updates, "indices"], *outputs, axis=layout.axis, axis_size="slots", **vars(rule))
