"""Tensors and threads, between PyTorch and the extension."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

import strew
from strew._kernels import Kernels


def compile_graph(graph: strew.Graph) -> strew.Program:
    """A program that runs on as many threads as PyTorch does."""
    return graph.compile(threads=torch.get_num_threads())


def run(program: strew.Program, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Runs a program on plain CPU tensors, unseen by autograd. Only inputs that are not dense are copied."""
    outputs = program._run_dlpack({name: to_dlpack(tensor.resolve_neg()) for name, tensor in inputs.items()})
    return {name: from_dlpack(capsule) for name, capsule in outputs.items()}


KERNELS = Kernels(lambda values: torch.as_tensor(values).detach(), compile_graph, run)
