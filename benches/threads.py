"""Shows how scatters of rows scale with threads.

    python benches/threads.py --strew target/release/strew [--time 1 2 4 8 16] [--plan 16 64]

`--time` gives the median of 30 runs in ms, after checking that the bits are those of one thread. `--plan` needs no cores: it
gives the work of the busiest thread over an even share, if each tile of the plan goes to the thread that is free first.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from command import Strew
from rows import WORKLOADS


def busiest_share(plan: Any, threads: int) -> float:
    (step,) = (step for step in plan["steps"] if step["kind"] == "scatter")
    loads = [0] * threads
    for tile in step["tiles"]:
        first, end = tile["columns"]
        free = loads.index(min(loads))
        loads[free] += tile["real_updates"] * (end - first)
    return max(loads) * threads / sum(loads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--strew", type=Strew, required=True)
    parser.add_argument("--time", type=int, nargs="*", default=[1, 2], metavar="THREADS")
    parser.add_argument("--plan", type=int, nargs="*", default=[16, 64], metavar="THREADS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    strew: Strew = options.strew

    headings = [f"ms on {threads}" for threads in options.time] + [f"busiest of {threads}" for threads in options.plan]
    print("workload", *headings, sep=" | ")
    for workload in WORKLOADS:
        cells = []
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            files = workload.save(workload.draw(options.seed), folder)
            serial = strew.result(*files, "--threads", 1, folder=folder)
            for threads in options.time:
                if strew.result(*files, "--threads", threads, folder=folder).tobytes() != serial.tobytes():
                    raise SystemExit(f"{workload.name} has other bits on {threads} threads")
                seconds = strew.report("bench", *files, "--threads", threads, "--runs", 30)["median_s"]
                cells.append(f"{seconds * 1e3:.2f}")
            for threads in options.plan:
                plan = strew.report("plan", *files, "--threads", threads)
                cells.append(f"{busiest_share(plan, threads):.2f}")
        print(workload.name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
