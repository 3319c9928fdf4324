"""The back end of `torch.compile(model, backend="strew")`.

`_steps` finds the ATen ops behind each node of Dynamo's graph, `_table` translates them, and `_partition` chooses the
regions. Every other node runs as the model wrote it. So a graph of Dynamo's goes in, and one comes out in which each
region is one call of a routine. `_partition` opens with an example.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from strew.torch.backend._partition import partition
from strew.torch.backend._report import Explanation, Left, Taken

__all__ = ["Explanation", "Left", "Taken", "compile_graph", "explain"]


def compile_graph(
    module: GraphModule, example_inputs: Sequence[object], *, mode: object = None, options: object = None
) -> Callable[..., Any]:
    """Replaces each region of gathers and scatters in a graph of Dynamo's by one strew program.

    `mode` and `options` tune Inductor, and have no effect here.
    """
    return partition(module, Explanation())


def explain(model: Callable[..., Any], /, *inputs: object, **keywords: object) -> Explanation:
    """Calls the model once under the back end, and tells which regions were taken, and why others were left."""
    explanation = Explanation()

    def backend(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
        return partition(module, explanation)

    # Where PyTorch can, this call does not count toward the model's limit of recompilations.
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    isolation = {"isolate_recompiles": True} if can_isolate else {}
    torch.compile(model, backend=backend, **isolation)(*inputs, **keywords)
    return explanation
