"""strew's own functions, which a tracer sees as `strew::run` with a graph."""

import json
from collections.abc import Sequence

import torch
from torch import SymInt

from strew.torch._autograd import routine_of
from strew.torch.backend._builder import Builder, Type, Value
from strew.torch.backend._table.rules import Kind, require, rule


@rule(Kind.INDEXED, torch.ops.strew.run.default)
def _run(
    b: Builder, results: Sequence[Type], text: str, inputs: Sequence[Value], sizes: Sequence[int | SymInt], order: str
) -> list[Value]:
    require(order == "accurate", f"it asks for the order {order}, and so runs in strew by itself")
    named = dict(zip(routine_of(text).sizes, map(b.size, sizes), strict=True))
    return b.inline(json.loads(text), inputs, named, results)


def only_sums(text: str) -> bool:
    *others, last = json.loads(text)["nodes"]
    return all(node["op"] == "Sizes" for node in others) and last.get("attributes", {}).get("reduction") in ("sum", "mean")


def only_gathers(text: str) -> bool:
    return all(node["op"] in ("IndexedGather", "Sizes") for node in json.loads(text)["nodes"])
