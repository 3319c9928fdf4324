"""The back end of `torch.compile(model, backend="strew")`.

`_steps` finds the ATen ops behind each node of Dynamo's graph, `_table` translates them, and `_partition` chooses the
regions. Every other node runs as the model wrote it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from strew.torch.backend._partition import partition
from strew.torch.backend._report import Explanation, Left, Taken

__all__ = ["Explanation", "Left", "Taken", "compile_graph", "explain"]


def compile_graph(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
    """Replaces each region of gathers and scatters in a graph of Dynamo's by one strew program."""
    return partition(module, Explanation())


def explain(model: Callable[..., Any], /, *inputs: object, **keywords: object) -> Explanation:
    """Calls the model once under the back end, and tells which regions were taken, and why others were left."""
    explanation = Explanation()

    def backend(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
        return partition(module, explanation)

    torch.compile(model, backend=backend, isolate_recompiles=True)(*inputs, **keywords)
    return explanation
