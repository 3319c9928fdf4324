"""The five functions as graphs, whose sizes all have names. Each has the output `output`."""

from dataclasses import dataclass
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int | str, ...]

# An input without elements, whose first dimension tells a graph the number of slots.
SLOTS = "size of slots"
_SLOTS_TYPE = {"dtype": "u8", "shape": ["slots", 0]}


def shape_names(rank: int, axis: int, on_axis: str) -> Shape:
    return tuple(on_axis if dimension == axis else f"d{dimension}" for dimension in range(rank))


@dataclass(frozen=True)
class Layout:
    """What a graph must know of the data and the indices."""

    dtype: str
    rank: int
    axis: int
    index_dtype: str
    index_shape: Shape
    """For each dimension the name of the data's size, or 1 where the indices are broadcast."""

    def values(self, on_axis: str) -> Json:
        return {"dtype": self.dtype, "shape": shape_names(self.rank, self.axis, on_axis)}

    def indices(self) -> Json:
        return {"dtype": self.index_dtype, "shape": self.index_shape}


@dataclass(frozen=True)
class Rule:
    """The attributes of ScatterReduce."""

    reduction: str
    include_initial: bool = True
    out_of_range: str = "error"
    ties: str = "split"


def scatter(layout: Layout, rule: Rule, initial_shape: Shape | None, has_winners: bool) -> Json:
    inputs = {"data": layout.values("updates"), "indices": layout.indices(), SLOTS: _SLOTS_TYPE}
    outputs = ["output", "winners"] if has_winners else ["output"]
    if initial_shape is None:
        return _graph(inputs, [_into_slots(layout, rule, "data", *outputs)])
    inputs["initial"] = {"dtype": layout.dtype, "shape": initial_shape}
    return _graph(inputs, [_node("ScatterReduce", ["data", "indices", "initial"], *outputs, axis=layout.axis, **vars(rule))])


def gather(layout: Layout) -> Json:
    nodes = [
        _node("Sizes", [], "shape", sizes=layout.values("updates")["shape"]),
        _node("IndexedGather", ["data", "indices", "shape"], "output", addressing="broadcast", axis=layout.axis),
    ]
    return _graph({"data": layout.values("slots"), "indices": layout.indices()}, nodes)


def segment_reduce(layout: Layout, rule: Rule) -> Json:
    inputs = {"data": layout.values("updates"), "offsets": layout.indices(), SLOTS: _SLOTS_TYPE}
    node = _node("SegmentReduce", ["data", "offsets"], "output", axis=layout.axis, reduction=rule.reduction, ties=rule.ties)
    return _graph(inputs, [node])


def softmax(layout: Layout) -> Json:
    inputs = {"data": layout.values("updates"), "indices": layout.indices(), SLOTS: _SLOTS_TYPE}
    return _graph(inputs, [_node("ScatterSoftmax", ["data", "indices"], "output", axis=layout.axis, axis_size="slots")])


def propagate(layout: Layout, rule: Rule, source_dtype: str, weight_shape: Shape | None) -> Json:
    source = {"dtype": source_dtype, "shape": ["updates"]}
    inputs = {"x": layout.values("rows"), "source": source, "indices": layout.indices(), SLOTS: _SLOTS_TYPE}
    nodes = [_node("IndexedGather", ["x", "source"], "messages", axis=0)]
    if weight_shape is None:
        return _graph(inputs, [*nodes, _into_slots(layout, rule, "messages", "output")])

    inputs["weight"] = {"dtype": layout.dtype, "shape": weight_shape}
    factor = "weight"
    if len(weight_shape) < layout.rank:
        factor = "lined up"
        nodes.append(_node("Constant", [], "new axes", value_ints=list(range(len(weight_shape), layout.rank))))
        nodes.append(_node("Unsqueeze", ["weight", "new axes"], factor))
    nodes.append(_node("Mul", [factor, "messages"], "weighted"))
    return _graph(inputs, [*nodes, _into_slots(layout, rule, "weighted", "output")])


def _graph(inputs: Json, nodes: list[Json]) -> Json:
    return {"inputs": inputs, "nodes": nodes, "outputs": nodes[-1]["outputs"]}


def _node(op: str, inputs: list[str], *outputs: str, **attributes: object) -> Json:
    return {"op": op, "inputs": inputs, "outputs": list(outputs), "attributes": attributes}


def _into_slots(layout: Layout, rule: Rule, updates: str, *outputs: str) -> Json:
    return _node("ScatterReduce", [updates, "indices"], *outputs, axis=layout.axis, axis_size="slots", **vars(rule))
