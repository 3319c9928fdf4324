"""Which callables of Dynamo's graph do nothing but their ATen ops.

A region is built from the ops that a node runs. Those do not show a gradient of the callable's own, a block without
gradients, or that the result is an operand after all. So only PyTorch's own functions are trusted, and not all of them.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Node

_HOMES = (
    operator,
    torch.Tensor,
    torch._C._VariableFunctions,
    torch._C._nn,
    torch._C._linalg,
    torch._C._special,
    torch._C._fft,
    torch.functional,
    torch.nn.functional,
)
_OP_NAMESPACES = ("aten", "strew")
# These cut a tensor from its history, or may, with no op that says so.
_CUTTING = {"asarray", "tensor", "new", "new_tensor", "as_subclass", "data", "_make_dual", "_unpack_dual", "_fw_primal"}


def name_of(node: Node) -> str:
    """Of the function, method, op or attribute."""
    if node.target is getattr:
        return str(node.args[1])
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_known(node: Node, ops: Sequence[str]) -> bool:
    """`ops` are the names of those that it ran on fake tensors."""
    name = name_of(node)
    # On real tensors an inactive dropout gives its input, where older releases give a copy on fake ones.
    if "dropout" in name and list(ops) == ["clone"]:
        return False
    if name in _CUTTING:
        return False
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return str(node.target).partition(".")[0] in _OP_NAMESPACES
    if node.op == "call_method" or node.target is getattr:
        return hasattr(torch.Tensor, name)
    return node.target is abs or any(_is_at_home(node.target, getattr(home, name, None)) for home in _HOMES)


def asks_for_sparse_gradient(node: Node) -> bool:
    """Of one of strew's functions. Its ops do not show that."""
    if not isinstance(node.target, OpOverload | OpOverloadPacket) or not str(node.target).startswith("strew."):
        return False
    return bool(argument_named("sparse_grad", getattr(node.target, "default", node.target), node.args, node.kwargs))


def argument_named(name: str, op: OpOverload, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`None` if the op has no such argument, or it was left out."""
    names = (argument.name for argument in op._schema.arguments)
    return {**dict(zip(names, arguments, strict=False)), **keywords}.get(name)


def _is_at_home(target: object, found: object) -> bool:
    """A module of PyTorch's may have been given somebody else's function."""
    module = getattr(target, "__module__", None) or "torch"
    return target is found and module.partition(".")[0] in ("torch", "_operator")
