"""Times exported models on small graphs whose sizes change at every run, beside ONNX Runtime.

    python benches/new_sizes.py --strew target/release/strew

Times are medians, in microseconds. strew's run at new sizes is one of `bench --cold`. ONNX Runtime is given a few more or fewer
edges at each run. strew's result is checked against ONNX Runtime's.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from allocator import keep_freed_memory
from command import Strew
from numpy.typing import NDArray

MODELS = Path(__file__).parent / "models"
RUNS = 200

Inputs = dict[str, NDArray[Any]]


def draw(nodes: int, edges: int) -> Inputs:
    random = np.random.default_rng(edges)
    return {"x": random.standard_normal((nodes, 64), np.float32), "edge_index": random.integers(0, nodes, (2, edges))}


def time_peer(session: onnxruntime.InferenceSession, nodes: int, edges: int) -> float:
    times = []
    for count in range(edges - RUNS // 2, edges + RUNS // 2):
        inputs = draw(nodes, count)
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(strew: Strew, model: Path, nodes: int, folder: Path) -> list[float]:
    """The times of a row of the table."""
    edges = 4 * nodes
    inputs = draw(nodes, edges)
    given = folder / "inputs.npz"
    np.savez(given, x=inputs["x"], edge_index=inputs["edge_index"])
    result = strew.result(model, "-i", given, folder=folder)
    repeated = strew.report("bench", model, "-i", given, "--runs", RUNS)
    new = strew.report("bench", model, "-i", given, "--runs", RUNS, "--cold")

    # The session comes last, since its threads spin while it lives.
    session = onnxruntime.InferenceSession(model)
    (expected,) = session.run(None, inputs)
    np.testing.assert_allclose(result, expected, atol=1e-4)
    return [repeated["median_s"], new["median_s"], time_peer(session, nodes, edges)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--strew", type=Strew, required=True)
    parser.add_argument("--nodes", type=int, nargs="*", default=[50, 500], help="at least 25; each has 4 edges")
    options = parser.parse_args()

    print("model | nodes | repeated | new sizes | ONNX Runtime at new sizes")
    for model in sorted(MODELS.glob("*.onnx")):
        for nodes in options.nodes:
            with tempfile.TemporaryDirectory() as folder:
                times = measure(options.strew, model, nodes, Path(folder))
            print(model.stem, nodes, *(f"{seconds * 1e6:.0f}" for seconds in times), sep=" | ", flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    main()
