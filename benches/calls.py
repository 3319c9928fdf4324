"""Times strew's Python calls beside PyTorch's and NumPy's, as a training loop makes them.

    python benches/calls.py [--only batch-sum] [--scale 1] [--json FILE] [--peers-only]

Except in the tiny cases, a PyTorch matrix product runs before each call, so PyTorch's threads are awake when the call starts.
A call is charged its own time, and whatever it adds to the next product. strew's result is checked first.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from allocator import keep_freed_memory
from torch import Tensor
from torch_geometric.utils import scatter, softmax

Call = Callable[[], Any]
SIZES = {"tiny": (32, 8, 8), "batch": (12_000, 64, 1_500), "large": (400_000, 64, 40_000)}  # updates, width, slots
CALLS = ["tiny-numpy", "tiny-sum", "tiny-sum-grad"] + [
    f"{size}-{op}" for size in ("batch", "large") for op in ("sum", "mean-grad", "max-grad", "softmax-grad", "propagate-grad")
]


def with_gradient(function: Callable[..., Tensor], inputs: list[Tensor]) -> Call:
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    seed = torch.randn(function(*inputs).shape, generator=torch.Generator().manual_seed(1))
    return lambda: torch.autograd.grad(function(*inputs), inputs, seed)


def contenders(name: str, scale: float, strew: Any) -> tuple[Call, Call]:
    """The peer's call and strew's."""
    size, op = name.split("-")[:2]
    count, width, slots = SIZES[size]
    count, slots = int(count * scale), int(slots * scale)
    source, target = torch.randint(slots, (2, count))
    inputs = [torch.randn(count, 8 if op == "softmax" else width)]
    if op == "numpy":
        data, index = inputs[0].numpy(), target.numpy()

        def add_at() -> np.ndarray:
            out = np.zeros((slots, width), "f4")
            np.add.at(out, index, data)
            return out

        return add_at, lambda: strew.scatter(data, index, size=slots)
    pair: tuple[Callable[..., Tensor], Callable[..., Tensor]]
    if op == "softmax":
        pair = (lambda x: softmax(x, target, num_nodes=slots), lambda x: strew.torch.softmax(x, target, size=slots))
    elif op == "propagate":
        inputs = [torch.randn(slots, width), torch.rand(count)]
        pair = (
            lambda x, w: scatter(w[:, None] * x.index_select(0, source), target, 0, slots),
            lambda x, w: strew.torch.propagate(x, source, target, w, size=slots),
        )
    else:
        pair = lambda x: scatter(x, target, 0, slots, op), lambda x: strew.torch.scatter(x, target, op, size=slots)
    if name.endswith("grad"):
        return with_gradient(pair[0], inputs), with_gradient(pair[strew is not None], inputs)
    return lambda: pair[0](*inputs), lambda: pair[1](*inputs)


def median_times(*calls: Call) -> list[float]:
    """The median time of each call, when they are made in turn."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + 0.5
    while len(rounds) < 7 or time.perf_counter() < end:
        marks = [time.perf_counter()]
        for call in calls:
            call()
            marks.append(time.perf_counter())
        rounds.append(list(np.diff(marks)))
    return [statistics.median(column) for column in zip(*rounds[2:], strict=True)]


def charged_time(name: str, call: Call) -> float:
    if name.startswith("tiny"):
        return median_times(call)[0]
    features, weights, product = torch.randn(4096, 64), torch.randn(64, 64), torch.empty(4096, 64)

    def multiply() -> Tensor:
        return torch.mm(features, weights, out=product)

    (alone,) = median_times(multiply)
    disturbed, own = median_times(multiply, call)
    return own + max(disturbed - alone, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="*", choices=CALLS)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--peers-only", action="store_true")
    options = parser.parse_args()
    strew = None if options.peers_only else __import__("strew.torch")
    torch.manual_seed(0)
    results = {}
    for name in options.only or CALLS:
        peer, ours = contenders(name, options.scale, strew)
        results[name] = row = {"peer_s": charged_time(name, peer)}
        line = f"peer {row['peer_s'] * 1e3:.4f} ms"
        if strew:
            torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=1e-4)
            row["strew_s"] = charged_time(name, ours)
            row["speedup"] = row["peer_s"] / row["strew_s"]
            line = f"{row['speedup']:5.2f}x | strew {row['strew_s'] * 1e3:.4f} ms, {line}"
        print(f"{name:22} {line}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    keep_freed_memory()
    main()
