"""Times `Edges.propagate` on local processes, beside the usual way: `index_add_` on every rank, then `all_reduce`.

    python benches/ranks.py [--ranks 2] [--nodes 400000] [--degree 16] [--width 64] [--inside 0.9] [--weighted]

Each rank has one thread, and the edges that end in its block. Of those, the share `--inside` start there too, and the rest in
any other block. Each contender runs under a `torchrun` of its own, first without and then with the backward pass.

A time is the median over calls of the slowest rank's. Bytes are what the kernel counts as written by a rank in one call, and
memory is a rank's highest resident size since before it made its inputs, so setting up is included. Both are those of the
worst rank, and are read from Linux's /proc.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

import strew.distributed

CALLS = 5
MIB = 2**20


def counter(file: str, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def worst(value: float) -> float:
    tensor = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return float(tensor)


def make_edges(options: argparse.Namespace, block: slice) -> tuple[Tensor, Tensor, Tensor | None]:
    torch.manual_seed(dist.get_rank())
    owned = block.stop - block.start
    count = options.degree * owned
    target = torch.randint(block.start, block.stop, (count,))
    source = torch.randint(block.start, block.stop, (count,))
    if owned < options.nodes:
        leaves = torch.rand(count) >= options.inside
        source[leaves] = (block.stop + torch.randint(options.nodes - owned, (int(leaves.sum()),))) % options.nodes
    return source, target, torch.rand(count) if options.weighted else None


def features(rows: slice, width: int) -> Tensor:
    """The same for a node whichever rank makes them."""
    return torch.outer(torch.arange(rows.start, rows.stop) % 1009 / 1009, torch.linspace(1, 2, width))


def usual(options: argparse.Namespace, block: slice) -> Callable[[bool], Tensor]:
    source, target, weight = make_edges(options, block)
    x = features(slice(0, options.nodes), options.width)

    def add_up(rows: Tensor, source: Tensor, target: Tensor) -> Tensor:
        messages = rows.index_select(0, source)
        if weight is not None:
            messages *= weight[:, None]
        sums = torch.zeros_like(rows).index_add_(0, target, messages)
        dist.all_reduce(sums)
        return sums

    def call(backward: bool) -> Tensor:
        output = add_up(x, source, target)
        return (add_up(output, target, source) if backward else output)[block]

    return call


def sharded(options: argparse.Namespace, block: slice) -> Callable[[bool], Tensor]:
    source, target, weight = make_edges(options, block)
    edges = strew.distributed.Edges(source, target, options.nodes)
    x = features(block, options.width)

    def call(backward: bool) -> Tensor:
        output = edges.propagate(x.requires_grad_(backward), weight)
        return torch.autograd.grad(output, x, output.detach())[0] if backward else output

    return call


def work(options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    before = counter("status", "VmRSS")
    start = time.perf_counter()
    call = {"usual": usual, "strew": sharded}[options.worker](options, strew.distributed.block_of(options.nodes))
    report: dict[str, object] = {"setup_s": worst(time.perf_counter() - start)}
    for name, backward in ("forward", False), ("both", True):
        checksum = float(call(backward).detach().sum(1).double().square().sum())
        times = []
        for _ in range(CALLS):
            dist.barrier()
            written = counter("io", "wchar")
            start = time.perf_counter()
            call(backward)
            elapsed = time.perf_counter() - start
            written = counter("io", "wchar") - written
            times.append(worst(elapsed))
        peak = 1024 * (counter("status", "VmHWM") - before)
        report[name] = {"s": statistics.median(times), "sent": worst(written), "peak": worst(peak), "checksum": checksum}
    if dist.get_rank() == 0:
        print(json.dumps(report))
    dist.destroy_process_group()


def expected_halo(options: argparse.Namespace) -> float:
    """The rows of other blocks that a rank needs, by the formula in docs/distributed.md."""
    others = options.nodes - options.nodes / options.ranks
    crossing = (1 - options.inside) * options.degree * options.nodes / options.ranks
    return float(others * -math.expm1(-crossing / others)) if others else 0


def main(options: argparse.Namespace) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    reports = {}
    for contender in "usual", "strew":
        command = [*torchrun, f"--nproc-per-node={options.ranks}", __file__, *sys.argv[1:], f"--worker={contender}"]
        reports[contender] = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)

    for name, title in ("forward", "forward"), ("both", "forward and backward"):
        theirs, ours = reports["usual"][name], reports["strew"][name]
        assert math.isclose(ours["checksum"], theirs["checksum"], rel_tol=1e-6), "the results differ"
        print(f"{title}: {theirs['s'] / ours['s']:.1f} times as fast, in {ours['peak'] / theirs['peak']:.2f} of the memory")
        for contender, row in ("usual", theirs), ("strew", ours):
            print(f"  {contender} {row['s'] * 1e3:7.0f} ms, sent {row['sent'] / MIB:7.1f} MiB, peak {row['peak'] / MIB:6.0f} MiB")
    print(f"by the formula, strew sends {expected_halo(options) * options.width * 4 / MIB:.1f} MiB of rows in each direction")
    print(f"making the inputs took {reports['usual']['setup_s']:.1f} s, and with `Edges` {reports['strew']['setup_s']:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--nodes", type=int, default=400_000)
    parser.add_argument("--degree", type=int, default=16)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--inside", type=float, default=0.9, help="the share of the edges that stay within a block")
    parser.add_argument("--weighted", action="store_true")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (work if arguments.worker else main)(arguments)
