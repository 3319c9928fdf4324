"""A small scatter kernel in NumPy, for `strew fuzz` to test. `--fault` plants one of the classic faults.

strew fuzz --against "python examples/own_kernel/kernel.py --fault lost-duplicates" --like examples/own_kernel/graph.json
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNSUPPORTED = 3
FAULTS = ("lost-duplicates", "narrow-index", "no-tail-loop", "skipped-nan")
VECTOR = 8

Array = NDArray[Any]


def scatter(data: Array, indices: Array, slots: int, reduction: str, fault: str | None) -> Array:
    """Adds in its own order: from the last update to the first."""
    combine: np.ufunc = np.add if reduction == "sum" else np.maximum
    if fault == "skipped-nan" and reduction == "max":
        combine = np.fmax
    if fault == "narrow-index":
        indices = indices.astype(np.uint8)
    if fault == "no-tail-loop":
        whole_vectors = len(indices) // VECTOR * VECTOR
        data, indices = data[:whole_vectors], indices[:whole_vectors]

    table = np.zeros((slots, *data.shape[1:]), data.dtype)
    if reduction == "max":
        table[indices] = -np.inf
    with np.errstate(all="ignore"):
        if fault == "lost-duplicates":
            table[indices] = combine(table[indices], data)
        else:
            combine.at(table, indices[::-1], data[::-1])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", choices=FAULTS)
    for name in ("graph", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    (node,) = json.loads(arguments.graph.read_text())["nodes"]
    attributes = node.get("attributes", {})
    reduction = attributes.get("reduction", "sum")
    is_plain = (
        node["op"] == "ScatterReduce" and len(node["inputs"]) == 2 and set(attributes) <= {"axis", "axis_size", "reduction"}
    )
    if not is_plain or attributes.get("axis") != 0 or reduction not in ("sum", "max"):
        sys.exit(UNSUPPORTED)
    inputs = np.load(arguments.inputs)
    data, indices = (inputs[name] for name in node["inputs"])
    if data.dtype not in (np.float32, np.float64) or indices.ndim != 1:
        sys.exit(UNSUPPORTED)
    table = scatter(data, indices, attributes["axis_size"], reduction, arguments.fault)
    np.savez(arguments.outputs, **{node["outputs"][0]: table})  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
