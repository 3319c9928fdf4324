"""The functions of torch_scatter 2.1.2, with its signatures and results, on any release of PyTorch."""

import sys

from strew.torch_scatter import composite
from strew.torch_scatter.composite import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std
from strew.torch_scatter.scatter import scatter, scatter_add, scatter_max, scatter_mean, scatter_min, scatter_mul, scatter_sum
from strew.torch_scatter.segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from strew.torch_scatter.segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)

# Libraries check the release of torch_scatter that they are given.
__version__ = "2.1.2"
__all__ = [
    "gather_coo",
    "gather_csr",
    "install",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]


def install() -> None:
    """Makes `import torch_scatter` give this module. Call it before you import a library that looks for torch_scatter."""
    sys.modules["torch_scatter"] = sys.modules[__name__]
    for name in ("composite", "scatter", "segment_coo", "segment_csr", "utils"):
        sys.modules[f"torch_scatter.{name}"] = sys.modules[f"{__name__}.{name}"]
    for name in ("logsumexp", "softmax", "std"):
        sys.modules[f"torch_scatter.composite.{name}"] = composite
