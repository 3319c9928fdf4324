"""Times exported models on small graphs whose sizes change at every run, beside ONNX Runtime.

    python benches/new_sizes.py --strew target/release/strew

Times are medians, in microseconds. strew's run at new sizes is one of `bench --cold`. ONNX Runtime is given a few more or fewer
edges at each run. strew's result is checked first.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from rows import Strew

MODELS = Path(__file__).parent / "models"
RUNS = 200

Inputs = dict[str, NDArray[Any]]


def draw(nodes: int, edges: int) -> Inputs:
    random = np.random.default_rng(edges)
    return {"x": random.standard_normal((nodes, 64), np.float32), "edge_index": random.integers(0, nodes, (2, edges))}


def time_peer(model: Path, nodes: int, edges: int) -> float:
    session = onnxruntime.InferenceSession(model)
    times = []
    for count in range(edges - RUNS // 2, edges + RUNS // 2):
        inputs = draw(nodes, count)
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_strew(strew: Strew, model: Path, inputs: Inputs, *flags: str) -> float:
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        given = folder / "inputs.npz"
        np.savez(given, x=inputs["x"], edge_index=inputs["edge_index"])
        np.testing.assert_allclose(strew.result(model, "-i", given, folder=folder), expected, atol=1e-4)
        return float(strew.report("bench", model, "-i", given, "--runs", RUNS, *flags)["median_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--strew", type=Strew, required=True)
    parser.add_argument("--nodes", type=int, nargs="*", default=[50, 500], help="at least 25; each has 4 edges")
    options = parser.parse_args()

    print("model | nodes | repeated | new sizes | ONNX Runtime at new sizes")
    for model in sorted(MODELS.glob("*.onnx")):
        for nodes in options.nodes:
            edges = 4 * nodes
            inputs = draw(nodes, edges)
            repeated = time_strew(options.strew, model, inputs)
            new = time_strew(options.strew, model, inputs, "--cold")
            peer = time_peer(model, nodes, edges)
            print(model.stem, nodes, *(f"{seconds * 1e6:.0f}" for seconds in (repeated, new, peer)), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
