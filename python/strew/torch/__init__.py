"""strew's functions on PyTorch's tensors, with gradients of any order."""

from importlib import import_module
from typing import Any

from strew._index import Index
from strew.torch._functions import gather, gather_dot, propagate, scatter, segment_reduce, softmax

__all__ = ["Index", "gather", "gather_dot", "propagate", "scatter", "segment_reduce", "softmax"]


def __getattr__(name: str) -> Any:
    # The back end imports Dynamo, which takes seconds.
    if name == "explain":
        return import_module("strew.torch.backend").explain
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
