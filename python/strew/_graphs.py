"""What a compiler reads of a graph: its nodes, and the inference of one op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from strew import _native
from strew._native import Type


@dataclass(frozen=True)
class Node:
    """A node of a `Graph`, with the fields that `strew check --json` gives it."""

    name: str
    op: str
    attributes: dict[str, Any]
    inputs: list[str | None]
    outputs: list[str | None]
    index_form: str | None
    """How the indices of a `ScatterReduce` cover its data."""
    setup: dict[str, Any] | None
    """The attributes of a `ScatterReduce`, typed and normalised. Equal setups compute the same."""
    grad_ops: list[dict[str, Any]] | None
    """Each with its `"op"`, `"attributes"`, `"input_mapper"` and `"output_map"`. `None` if the op has no gradient."""


class Inference(list[Type]):
    """The types of an op's outputs."""

    assumptions: list[dict[str, str]]
    """What the op needs of its sizes, as in `Graph.assumptions`."""
    setup: dict[str, Any] | None
    """As in `Node`."""


def infer(op: str, inputs: Sequence[Type | str], /, **attributes: object) -> Inference:
    """The types of one op's outputs, from the types of its inputs and from its attributes.

    `infer("ScatterReduce", ["f32[E, 8]", "i64[E]"], axis=0, axis_size=4)` is `[Type("f32[4, 8]")]`.
    """
    types, assumptions, setup = _native.infer(op, inputs, **attributes)
    inference = Inference(types)
    inference.assumptions = assumptions
    inference.setup = setup
    return inference
