"""Times the GPU back end beside PyTorch's atomic and deterministic scatters on CUDA.

    python benches/gpu.py --strew target/release/strew

strew must be built with `--features gpu`. Times are medians of 10 runs, in ms. PyTorch's tensors are on the device already, so
its times compare with strew's time on the device, without the transfers.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from command import Strew
from rows import WORKLOADS, Rows
from torch import Tensor

RUNS = 10


def scatter(workload: Rows, x: Tensor, index: Tensor) -> Tensor:
    table = x.new_zeros(workload.slots, workload.columns)
    if workload.reduction == "sum":
        return table.index_add_(0, index, x)
    reduction = "amax" if workload.reduction == "max" else workload.reduction
    return table.scatter_reduce_(0, index[:, None].expand_as(x), x, reduction, include_self=False)


def time_torch(workload: Rows, x: Tensor, index: Tensor, *, deterministic: bool) -> float:
    torch.use_deterministic_algorithms(deterministic)
    scatter(workload, x, index)
    torch.cuda.synchronize()
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        scatter(workload, x, index)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--strew", type=Strew, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    strew: Strew = options.strew

    print("workload | strew | its transfers | atomic | deterministic | the CPU's bits | adapter")
    for workload in WORKLOADS:
        inputs = workload.draw(options.seed)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            files = workload.save(inputs, folder)
            on_cpu = strew.result(*files, folder=folder)
            on_gpu = strew.result(*files, "--backend", "gpu", folder=folder)
            report = strew.report("bench", *files, "--backend", "gpu", "--runs", RUNS)
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3)
        same_bits = "yes" if on_gpu.tobytes() == on_cpu.tobytes() else "no"

        x = torch.from_numpy(inputs["x"]).cuda()
        index = torch.from_numpy(inputs["index"]).cuda()
        atomic = time_torch(workload, x, index, deterministic=False)
        deterministic = time_torch(workload, x, index, deterministic=True)

        times = [f"{seconds * 1e3:.2f}" for seconds in (report["device_s"], report["transfer_s"], atomic, deterministic)]
        print(workload.name, *times, same_bits, report["adapter"], sep=" | ", flush=True)


if __name__ == "__main__":
    main()
