"""Tensors and threads, between PyTorch and the extension."""

import ctypes
import weakref
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from strew._kernels import Kernels
from strew._native import Graph, Library, Memo, Program

# Fewer indices are checked again in less time than it takes to share them.
_FEWEST_SHARED = 8192
# By the `id` of a living alias. As an attribute, a memo would keep hooks from pickling or copying a saved tensor.
_MEMOS: dict[int, Memo] = {}


def _find_openmp() -> int | None:
    """The address of `GOMP_parallel` in the runtime that PyTorch has loaded, where it has one."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if parallel is None else ctypes.cast(parallel, ctypes.c_void_p).value


LIBRARY = Library.torch(Tensor, to_dlpack, torch._C._from_dlpack, _find_openmp())


def compile_graph(graph: Graph, threads: int | None = None) -> Program:
    """A program that runs on PyTorch's threads."""
    return LIBRARY.compile(graph, threads or torch.get_num_threads())


def with_memo(indices: Tensor) -> Tensor:
    """An alias of indices that will not change, whose runs share what they derive: the checked slots, and the buckets.

    Autograd saves the alias itself, so the backward pass shares them too, and they are freed with it.
    """
    if indices.numel() < _FEWEST_SHARED:
        return indices
    alias = indices.detach()
    _MEMOS[id(alias)] = Memo()
    weakref.finalize(alias, _MEMOS.pop, id(alias))
    return alias


def run(program: Program, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Runs a program on plain CPU tensors, unseen by autograd. Only inputs that are not dense are copied."""
    capsules = {name: to_dlpack(tensor.resolve_neg()) for name, tensor in inputs.items()}
    memos = {name: _MEMOS[id(tensor)] for name, tensor in inputs.items() if id(tensor) in _MEMOS}
    outputs = program._run_dlpack(capsules, memos)
    return {name: torch._C._from_dlpack(capsule) for name, capsule in outputs.items()}


KERNELS = Kernels(LIBRARY)
