"""Scatters and gathers whose rows are dealt to the ranks of `torch.distributed`, with the bits of the one-process call.

Rank r owns the r-th block of rows, as `torch.chunk` cuts them. Each rank holds one run of the updates or edges, and rank
order is their order. Every call is collective, and so is its backward pass.
"""

from strew.distributed._edges import Edges
from strew.distributed._functions import block_of, gather, scatter

__all__ = ["Edges", "block_of", "gather", "scatter"]
