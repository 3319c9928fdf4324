"""How each ATen op is spelled in strew, with PyTorch's rules for dtypes, ties and indices.

A rule takes the builder, the type of the result, and the op's own arguments with values in place of tensors. If the op
has several results, the rule takes a list of types, and gives the values of the first few.
"""

from strew.torch.backend._table import arithmetic, embeddings, indexed, layout, own, rows
from strew.torch.backend._table.rules import Kind, find

__all__ = ["Kind", "arithmetic", "embeddings", "find", "indexed", "layout", "own", "rows"]
