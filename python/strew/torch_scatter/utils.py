"""torch_scatter's rule of broadcasting."""

from torch import Tensor

from strew.torch._indices import laid_out


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. A vector lies along `dim`, and any other tensor lines up from the first dimension."""
    return laid_out(src, other.dim(), dim).expand(other.size())
