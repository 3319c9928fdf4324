"""Times arithmetic beside eager PyTorch: elementary functions alone, and a gated message with its gradients.

    python benches/expressions.py

For AVX2 on a wider processor, cap both sides:

    STREW_SIMD=avx2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 python benches/expressions.py

Results are compared first. The two sides then take turns, and the least time of each counts.
"""

from collections.abc import Callable
from typing import Any

import torch
from allocator import keep_freed_memory
from timing import least_time
from torch import Tensor
from torch.nn import functional

import strew

ELEMENTS = 4_000_000
NODES, EDGES, WIDTH = 10_000, 150_000, 64
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "Log": torch.log,
    "Log1p": torch.log1p,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Tanh": torch.tanh,
    "Erf": torch.erf,
    "Pow": lambda x: x**1.5,
    "Sigmoid": torch.sigmoid,
    "SiLU": functional.silu,
    "Gelu": functional.gelu,
    "Softplus": functional.softplus,
}


def program_of(name: str) -> strew.Program:
    operands = {"SiLU": ["x", "gate"], "Pow": ["x", "exponent"]}.get(name, ["x"])
    nodes = [
        {"op": "Sigmoid", "inputs": ["x"], "outputs": ["gate"]},
        {"op": "Mul" if name == "SiLU" else name, "inputs": operands, "outputs": ["y"]},
    ]
    constants = {"exponent": {"dtype": "f32", "data": 1.5}}
    return strew.Graph.from_dict({"inputs": {"x": "f32[n]"}, "constants": constants, "nodes": nodes, "outputs": ["y"]}).compile()


def gated(k: Tensor, q: Tensor, v: Tensor, source: Tensor, target: Tensor) -> Tensor:
    messages = torch.sigmoid(k.index_select(0, target) + q.index_select(0, source)) * v.index_select(0, source)
    return torch.zeros_like(k).index_add_(0, target, messages)


def report(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=1e-4)
    rounds = [(least_time(ours, repeats=5), least_time(theirs, repeats=5)) for _ in range(4)]
    own, eager = map(min, zip(*rounds, strict=True))
    print(f"| {name} | {own * 1e3:.2f} | {eager * 1e3:.2f} | {eager / own:.2f} |", flush=True)


def time_function(name: str) -> None:
    x = torch.rand(ELEMENTS) * 4 + (0.01 if name in ("Log", "Log1p", "Pow") else -2)
    program = program_of(name)
    report(name, lambda: torch.from_numpy(program.run({"x": x.numpy()})["y"]), lambda: FUNCTIONS[name](x))


def time_gated_message() -> None:
    tables = [torch.randn(NODES, WIDTH, requires_grad=True) for _ in range(3)]
    edges = torch.randint(NODES, (2, EDGES))
    seed = torch.randn(NODES, WIDTH)
    compiled = torch.compile(gated, backend="strew")

    def gradients(layer: Callable[..., Tensor]) -> Any:
        return torch.autograd.grad(layer(*tables, *edges), tables, seed)

    report("gated message", lambda: gradients(compiled), lambda: gradients(gated))


if __name__ == "__main__":
    keep_freed_memory()
    torch.manual_seed(0)
    print("| | strew, ms | PyTorch, ms | speed-up |\n|---|--:|--:|--:|")
    for function in FUNCTIONS:
        time_function(function)
    time_gated_message()
