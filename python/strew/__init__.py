"""Scatter, gather and reduce: fast on a CPU, the same bits on any number of threads, and with true gradients.

This module works on NumPy's arrays. `strew.torch` has the same functions on tensors, and `strew.torch_scatter` has
torch_scatter's.
"""

from strew._choices import Order, Reduction, Ties
from strew._errors import Error
from strew._functions import gather, gather_dot, propagate, scatter, segment_reduce, softmax
from strew._graphs import Inference, Node, infer
from strew._index import Index
from strew._native import (
    VERSION,
    Graph,
    GraphBuilder,
    LoweredProgram,
    Plan,
    Program,
    Type,
    Value,
    Verdict,
    get_num_threads,
    load_tensors,
    release_memory,
    save_tensors,
    set_num_threads,
)

__version__ = VERSION
__all__ = [
    "Error",
    "Graph",
    "GraphBuilder",
    "Index",
    "Inference",
    "LoweredProgram",
    "Node",
    "Order",
    "Plan",
    "Program",
    "Reduction",
    "Ties",
    "Type",
    "Value",
    "Verdict",
    "gather",
    "gather_dot",
    "get_num_threads",
    "infer",
    "load_tensors",
    "propagate",
    "release_memory",
    "save_tensors",
    "scatter",
    "segment_reduce",
    "set_num_threads",
    "softmax",
]
