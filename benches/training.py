"""Times one training step of unmodified PyTorch Geometric models: eager, under Inductor, and under strew's back end.

    python benches/training.py [--only gcn gat] [--contenders eager strew] [--scale 1] [--seed 0] [--json FILE]

A step is the forward pass, the backward pass and Adam. Each contender runs in a process of its own, so that its peak memory is
its own: the highest resident size during the timed steps, less that before the model was built. `sparse` is eager on a CSR
adjacency made beforehand, which is how people speed up the few layers that take one. Mini-batch workloads meet new sizes at every
step. Every contender's first loss and gradients are checked against eager's.
"""

import argparse
import gc
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from allocator import keep_freed_memory
from torch import Tensor, nn
from torch_geometric import nn as gnn
from torch_geometric.utils import coalesce, scatter, to_torch_csr_tensor

WIDTH = 64
WARM_UP = 4  # Steps in which a compiler may specialise and then generalise.


@dataclass
class Workload:
    model: nn.Module
    batches: list[tuple[Tensor, ...]]
    takes_sparse: bool = False
    forces: bool = False  # The loss holds the gradient of the output by the second input.


class Stack(nn.Module):
    def __init__(self, layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList([layer(), layer()])

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.layers[1](self.layers[0](x, edges).relu(), edges)


def mlp(inputs: int = WIDTH) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))


class Molecules(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([gnn.GINEConv(mlp()) for _ in range(3)])

    def forward(self, x: Tensor, bonds: Tensor, edges: Tensor, graph: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + layer(x, edges, bonds).relu()
        return gnn.global_mean_pool(x, graph, 64)


class Energy(nn.Module):
    """Continuous-filter convolutions, as in SchNet."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.ModuleList([nn.Linear(16, WIDTH) for _ in range(2)])
        self.updates = nn.ModuleList([mlp() for _ in range(2)])

    def forward(self, x: Tensor, positions: Tensor, edges: Tensor, graph: Tensor) -> Tensor:
        distance = ((positions[edges[0]] - positions[edges[1]]).square().sum(1, keepdim=True) + 1e-3).sqrt()
        basis = torch.exp(-(distance - torch.linspace(0, 4, 16)).square())
        for weigh, update in zip(self.filters, self.updates, strict=True):
            x = x + update(scatter(x[edges[0]] * weigh(basis), edges[1], 0, x.shape[0]) / 16)
        return scatter(x.mean(1), graph, 0, 64)


def full_batch(layer: Callable[[], nn.Module], degree: int = 15, takes_sparse: bool = False) -> Workload:
    nodes = int(30_000 * OPTIONS.scale)
    hubs = torch.randperm(nodes)[(nodes * torch.rand(degree * nodes) ** 2).long()]
    edges = coalesce(torch.stack([torch.randint(nodes, (degree * nodes,)), hubs]))
    return Workload(Stack(layer), [(torch.randn(nodes, WIDTH), edges[:, edges[0] != edges[1]])], takes_sparse)


def mini_batches(model: nn.Module, degree: int, forces: bool = False) -> Workload:
    def batch() -> tuple[Tensor, ...]:
        sizes = torch.randint(10, 40, (64,))
        graph = torch.arange(64).repeat_interleave(sizes)
        source = torch.arange(len(graph)).repeat_interleave(degree)
        target = (sizes.cumsum(0) - sizes)[graph[source]] + (torch.rand(len(source)) * sizes[graph[source]]).long()
        second = torch.randn(len(graph), 3).requires_grad_() if forces else torch.randn(len(source), WIDTH)
        return torch.randn(len(graph), WIDTH), second, torch.stack([source, target]), graph

    return Workload(model, [batch() for _ in range(40)], forces=forces)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "gcn": lambda: full_batch(lambda: gnn.GCNConv(WIDTH, WIDTH), takes_sparse=True),
    "sage": lambda: full_batch(lambda: gnn.SAGEConv(WIDTH, WIDTH), takes_sparse=True),
    "gin": lambda: full_batch(lambda: gnn.GINConv(mlp()), takes_sparse=True),
    "gat": lambda: full_batch(lambda: gnn.GATConv(WIDTH, 16, heads=4)),
    "transformer": lambda: full_batch(lambda: gnn.TransformerConv(WIDTH, 16, heads=4)),
    "multi-aggregate": lambda: full_batch(lambda: gnn.SAGEConv(WIDTH, WIDTH, aggr=["mean", "max", "std"])),
    "molecules": lambda: mini_batches(Molecules(), 2),
    "forces": lambda: mini_batches(Energy(), 16, forces=True),
}


def resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def train(name: str, contender: str) -> dict[str, Any]:
    torch.manual_seed(OPTIONS.seed)
    if contender == "strew":
        import strew.torch  # noqa: F401
    before = resident("VmRSS")
    work = WORKLOADS[name]()
    model, optimizer = work.model, torch.optim.Adam(work.model.parameters(), 1e-4, fused=True)
    if contender == "sparse":
        if not work.takes_sparse:
            return {}
        work.batches = [(x, to_torch_csr_tensor(edges.flip(0), size=len(x))) for x, edges in work.batches]
    elif contender != "eager":
        model = torch.compile(model, backend=contender, dynamic=len(work.batches) > 1 or None)

    def step(number: int) -> tuple[float, Tensor]:
        batch, start = work.batches[number % len(work.batches)], time.perf_counter()
        optimizer.zero_grad()
        output = model(*batch)
        loss = output.square().mean()
        if work.forces:
            loss = loss + torch.autograd.grad(output.sum(), batch[1], create_graph=True)[0].square().mean()
        loss.backward()
        optimizer.step()
        return time.perf_counter() - start, loss.detach()

    first_s, loss = step(0)
    gradients = torch.cat([p.grad.ravel() for p in work.model.parameters() if p.grad is not None])
    for number in range(1, WARM_UP):
        step(number)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    steps = range(WARM_UP, max(len(work.batches), WARM_UP + 5))
    step_s = statistics.median(step(number)[0] for number in steps)
    return {"step_s": step_s, "first_s": first_s, "mib": resident("VmHWM") - before, "loss": loss, "gradients": gradients}


def in_own_process(name: str, contender: str) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as file:
        flags = ["--scale", OPTIONS.scale, "--seed", OPTIONS.seed, "--worker", name, contender, file.name]
        flags += ["--plain-malloc"] * OPTIONS.plain_malloc
        done = subprocess.run([sys.executable, "-W", "ignore", __file__, *map(str, flags)], capture_output=True, text=True)
        if done.returncode:
            print(f"{name}: {contender} fails: {done.stderr.strip().splitlines()[-1:]}"[:200])
        return {} if done.returncode else torch.load(file.name)


def main() -> None:
    results = {}
    for name in OPTIONS.only or WORKLOADS:
        runs = {c: run for c in dict.fromkeys(["eager", *OPTIONS.contenders]) if (run := in_own_process(name, c))}
        for run in runs.values():
            torch.testing.assert_close(run["loss"], runs["eager"]["loss"], rtol=1e-3, atol=0)
            assert (run["gradients"] - runs["eager"]["gradients"]).norm() <= 2e-3 * runs["eager"]["gradients"].norm(), name
        results[name] = row = {c: {key: run[key] for key in ("step_s", "first_s", "mib")} for c, run in runs.items()}
        line = ", ".join(f"{c} {r['step_s'] * 1e3:.1f} ms {r['mib']} MiB (first {r['first_s']:.1f} s)" for c, r in row.items())
        if "strew" in row:
            best = min(r["step_s"] for c, r in row.items() if c != "strew")
            row["strew"]["speedup"] = best / row["strew"]["step_s"]
            line = f"{row['strew']['speedup']:.2f}x the best | {line}"
        print(f"{name:16} {line}", flush=True)
    if OPTIONS.json:
        OPTIONS.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="*", choices=WORKLOADS)
    parser.add_argument("--contenders", nargs="*", default=["sparse", "inductor", "strew"])
    parser.add_argument("--scale", type=float, default=1.0, help="of the full-batch graphs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain-malloc", action="store_true", help="let malloc return freed memory, to measure the peak")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    OPTIONS = parser.parse_args()
    if OPTIONS.worker:
        if not OPTIONS.plain_malloc:
            keep_freed_memory()
        torch.save(train(*OPTIONS.worker[:2]), OPTIONS.worker[2])
    else:
        main()
