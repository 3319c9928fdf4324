"""The back end of `torch.compile(model, backend="strew")`.

`_steps` finds the ATen ops behind each node of Dynamo's graph, `_table` translates them, and `_partition` chooses the
regions. Every other node runs as the model wrote it. So a graph of Dynamo's goes in, and one comes out in which each
region is one call. That runs a routine, or the region's own nodes where `_costs` expects those to be faster.
`_partition` opens with an example.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from strew.torch.backend._explain import explain
from strew.torch.backend._options import Options
from strew.torch.backend._partition import partition
from strew.torch.backend._report import Break, Explanation, Left, Taken, Timing

__all__ = ["Break", "Explanation", "Left", "Taken", "Timing", "compile_graph", "explain"]


def compile_graph(
    module: GraphModule, example_inputs: Sequence[object], *, mode: object = None, options: Mapping[str, object] | None = None
) -> Callable[..., Any]:
    """Replaces each region of gathers and scatters in a graph of Dynamo's by one strew program.

    `options` may have `"regions"`, which is `"auto"`, `"always"` or `"never"`, and `"leave"`, a list of the places that
    `explain` prints. Other options and `mode` tune Inductor, and have no effect here.
    """
    return partition(module, Options.read(options), Explanation())
