"""Tensors and threads, between PyTorch and the extension."""

import ctypes
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from strew._kernels import Kernels
from strew._native import Graph, Library, Program


def _find_openmp() -> int | None:
    """The address of `GOMP_parallel` in the runtime that PyTorch has loaded, where it has one."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if parallel is None else ctypes.cast(parallel, ctypes.c_void_p).value


LIBRARY = Library.torch(Tensor, to_dlpack, torch._C._from_dlpack, _find_openmp())


def compile_graph(graph: Graph, threads: int | None = None) -> Program:
    """A program that runs on PyTorch's threads."""
    return LIBRARY.compile(graph, threads or torch.get_num_threads())


def run(program: Program, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Runs a program on plain CPU tensors, unseen by autograd. Only inputs that are not dense are copied."""
    outputs = program._run_dlpack({name: to_dlpack(tensor.resolve_neg()) for name, tensor in inputs.items()})
    return {name: torch._C._from_dlpack(capsule) for name, capsule in outputs.items()}


KERNELS = Kernels(LIBRARY)
