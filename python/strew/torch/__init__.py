"""strew's functions on PyTorch's tensors, with gradients of any order."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from strew._index import Index
from strew.torch._functions import gather, gather_dot, propagate, scatter, segment_reduce, softmax

__all__ = ["Index", "gather", "gather_dot", "propagate", "scatter", "segment_reduce", "softmax"]

if TYPE_CHECKING:
    from strew.torch.backend import explain as explain
else:
    # The back end imports Dynamo, which takes seconds. A type checker must not see this, or it would take any name.
    def __getattr__(name: str) -> Any:
        if name == "explain":
            return import_module("strew.torch.backend").explain
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
