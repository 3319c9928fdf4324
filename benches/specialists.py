"""Times strew's Python functions beside what an expert would use for each job: MKL, FBGEMM, numpy_groupies and numba.

    OMP_NUM_THREADS=2 NUMBA_NUM_THREADS=2 NUMBA_THREADING_LAYER=omp python benches/specialists.py [--simd avx2] [--only bags]

Without those variables, numpy_groupies keeps to one thread.

A peer gets its graph as a CSR matrix and strew gets an `Index`; neither is timed. The labels of a group-by and the ids of bags
are new at each call, so nobody prepares them. Results are compared first. The contenders then alternate, and the best counts.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np
import numpy_groupies
import torch
from allocator import keep_freed_memory
from numpy.typing import NDArray
from timing import least_time

import strew
import strew.torch

Array = NDArray[Any]
NODES = 100_000
DEGREE = 16


@dataclass
class Job:
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]


class RandomGraph:
    def __init__(self, rng: np.random.Generator) -> None:
        pairs = np.unique(rng.integers(NODES * NODES, size=NODES * DEGREE))
        self.target = (pairs // NODES).astype(np.int32)
        self.source = (pairs % NODES).astype(np.int32)
        self.offsets = np.searchsorted(self.target, np.arange(NODES + 1)).astype(np.int32)
        self.weight = rng.random(len(pairs), np.float32)
        parts = map(torch.from_numpy, (self.offsets, self.source, self.weight))
        self.matrix = torch.sparse_csr_tensor(*parts, size=(NODES, NODES))

    def prepared(self, order: Array | slice = slice(None)) -> tuple[strew.Index, strew.Index]:
        return strew.Index(self.source[order], NODES), strew.Index(self.target[order], NODES)


@numba.njit(parallel=True, fastmath=True)
def dots_by_row(offsets: Array, source: Array, keys: Array, queries: Array) -> Array:
    dots = np.empty(len(source), np.float32)
    for node in numba.prange(len(queries)):
        for edge in range(offsets[node], offsets[node + 1]):
            total = np.float32(0)
            for column in range(keys.shape[1]):
                total += keys[source[edge], column] * queries[node, column]
            dots[edge] = total
    return dots


@numba.njit(parallel=True, fastmath=True)
def softmax_by_row(offsets: Array, scores: Array) -> Array:
    shares = np.empty_like(scores)
    for node in numba.prange(len(offsets) - 1):
        edges = range(offsets[node], offsets[node + 1])
        for head in range(scores.shape[1]):
            top = np.float32(-1e30)
            for edge in edges:
                top = max(top, scores[edge, head])
            total = np.float32(0)
            for edge in edges:
                shares[edge, head] = np.exp(scores[edge, head] - top)
                total += shares[edge, head]
            for edge in edges:
                shares[edge, head] /= total
    return shares


@numba.njit
def group_sum(values: Array, labels: Array, groups: int) -> Array:
    sums = np.zeros(groups)
    for position in range(len(labels)):
        sums[labels[position]] += values[position]
    return sums


@numba.njit
def group_mean(values: Array, labels: Array, groups: int) -> Array:
    table = np.zeros((groups, 2))
    for position in range(len(labels)):
        table[labels[position], 0] += values[position]
        table[labels[position], 1] += 1
    return table[:, 0] / np.maximum(table[:, 1], 1)


@numba.njit
def group_max(values: Array, labels: Array, groups: int) -> Array:
    maxima = np.zeros(groups)
    for position in range(len(labels)):
        maxima[labels[position]] = max(maxima[labels[position]], values[position])
    return maxima


def sparse_product(rng: np.random.Generator, width: int, shuffled: bool = False) -> Job:
    graph = RandomGraph(rng)
    x = rng.random((NODES, width), np.float32)
    order = rng.permutation(len(graph.source)) if shuffled else np.arange(len(graph.source))
    table, ids, offsets, weight = map(torch.from_numpy, (x, graph.source, graph.offsets[:-1], graph.weight))
    as_bags = partial(torch.nn.functional.embedding_bag, ids, table, offsets, mode="sum", per_sample_weights=weight)
    ours = partial(strew.propagate, x, *graph.prepared(order), graph.weight[order])
    return Job(ours, {"MKL": partial(torch.mm, graph.matrix, table), "FBGEMM": as_bags})


def edge_dots(rng: np.random.Generator) -> Job:
    graph = RandomGraph(rng)
    keys, queries = rng.random((2, NODES, 64), np.float32)
    ours = partial(strew.gather_dot, keys, queries, *graph.prepared())
    return Job(ours, {"numba": partial(dots_by_row, graph.offsets, graph.source, keys, queries)})


def edge_softmax(rng: np.random.Generator, heads: int) -> Job:
    graph = RandomGraph(rng)
    scores = rng.random((len(graph.source), heads), np.float32)
    ours = partial(strew.softmax, scores, strew.Index(graph.target, NODES))
    return Job(ours, {"numba": partial(softmax_by_row, graph.offsets, scores)})


def bags(rng: np.random.Generator) -> Job:
    table = rng.random((1_000_000, 64), np.float32)
    offsets = np.arange(8193) * 32
    ids = rng.integers(len(table), size=offsets[-1])
    theirs = partial(torch.nn.functional.embedding_bag, *map(torch.from_numpy, (ids, table, offsets[:-1])), mode="sum")
    return Job(partial(strew.propagate, table, ids, offsets=offsets), {"FBGEMM": theirs})


def bag_gradient(rng: np.random.Generator, takes_step: bool) -> Job:
    """The sparse gradient of the table. PyTorch's has a row for each id, and strew's one for each distinct id."""
    offsets = torch.arange(8193) * 32
    ids = torch.from_numpy(rng.integers(1_000_000, size=int(offsets[-1])))
    start = torch.from_numpy(rng.random((1_000_000, 64), np.float32))
    seed = torch.from_numpy(rng.random((8192, 64), np.float32))

    def contender(bag: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[], Any]:
        table = start.clone().requires_grad_()

        def call() -> Any:
            output = bag(table)
            (gradient,) = torch.autograd.grad(output, table, seed)
            if takes_step:
                table.data.add_(gradient, alpha=-1e-3)
            return output.detach()

        return call

    ours = contender(partial(strew.torch.propagate, source=ids, offsets=offsets, sparse_grad=True))
    theirs = contender(partial(torch.nn.functional.embedding_bag, ids, offsets=offsets[:-1], mode="sum", sparse=True))
    return Job(ours, {"PyTorch": theirs})


def group_by(rng: np.random.Generator, reduction: str, groups: int) -> Job:
    values = rng.random(8_000_000)
    # No group is empty, since the contenders differ on what that gives.
    labels = rng.permutation(len(values)) % groups
    loop = {"sum": group_sum, "mean": group_mean, "max": group_max}[reduction]
    peers: dict[str, Callable[[], Any]] = {
        "numba": partial(loop, values, labels, groups),
        "numpy_groupies": partial(numpy_groupies.aggregate, labels, values, reduction, size=groups),
    }
    return Job(partial(strew.scatter, values, labels, reduction, size=groups), peers)


JOBS: dict[str, Callable[[np.random.Generator], Job]] = {
    **{f"spmm-{width}": partial(sparse_product, width=width) for width in (16, 64, 256)},
    "spmm-64-shuffled": partial(sparse_product, width=64, shuffled=True),
    "dots-64": edge_dots,
    **{f"softmax-{heads}": partial(edge_softmax, heads=heads) for heads in (1, 8)},
    "bags": bags,
    "bags-gradient": partial(bag_gradient, takes_step=False),
    "bags-step": partial(bag_gradient, takes_step=True),
    **{
        f"group-{reduction}-{groups}": partial(group_by, reduction=reduction, groups=groups)
        for reduction in ("sum", "mean", "max")
        for groups in (100, 10_000, 1_000_000)
    },
}


def best_times(job: Job) -> dict[str, float]:
    for name, peer in job.peers.items():
        np.testing.assert_allclose(job.ours(), np.asarray(peer()), rtol=1e-4, err_msg=name)
    contenders = {"strew": job.ours, **job.peers}
    rounds = [{name: least_time(call, repeats=3) for name, call in contenders.items()} for _ in range(4)]
    return {name: min(times[name] for times in rounds) for name in contenders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--simd", choices=["avx2", "sse2"], help="the widest instructions that strew may use")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    options = parser.parse_args()
    keep_freed_memory()
    if options.simd:
        os.environ["STREW_SIMD"] = options.simd
    if "NUMBA_NUM_THREADS" not in os.environ:
        parser.error("set the variables that --help shows")
    strew.set_num_threads(numba.get_num_threads())
    torch.set_num_threads(numba.get_num_threads())

    print("| job | strew | best peer | speed-up |\n|---|--:|---|--:|")
    speedups = []
    for name in options.only:
        times = best_times(JOBS[name](np.random.default_rng(0)))
        ours = times.pop("strew")
        peer = min(times, key=times.__getitem__)
        speedups.append(times[peer] / ours)
        print(f"| {name} | {ours * 1e3:.1f} | {peer} {times[peer] * 1e3:.1f} | {speedups[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(speedups):.2f} |")


if __name__ == "__main__":
    main()
