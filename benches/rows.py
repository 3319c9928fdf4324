"""The scatters of rows that `threads.py` and `gpu.py` time."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rows:
    name: str
    reduction: str
    updates: int
    slots: int
    columns: int
    spread: Literal["even", "sorted", "skewed"] = "even"
    dtype: str = "float32"

    def draw(self, seed: int) -> dict[str, NDArray[Any]]:
        random = np.random.default_rng(seed)
        match self.spread:
            case "even":
                index = random.integers(0, self.slots, self.updates)
            case "sorted":
                index = np.sort(random.integers(0, self.slots, self.updates))
            case "skewed":
                places = self.slots * random.random(self.updates) ** 4
                index = random.permutation(self.slots)[places.astype(np.int64)]
        x = random.random((self.updates, self.columns), np.float32).astype(self.dtype)
        return {"x": x, "index": index}

    def save(self, inputs: dict[str, NDArray[Any]], folder: Path) -> list[object]:
        """Writes the graph and its inputs, and gives the arguments that name them."""
        attributes = {"axis": 0, "axis_size": self.slots, "reduction": self.reduction}
        graph = {
            "inputs": {name: {"dtype": array.dtype.name, "shape": array.shape} for name, array in inputs.items()},
            "nodes": [{"op": "ScatterReduce", "inputs": ["x", "index"], "outputs": ["y"], "attributes": attributes}],
            "outputs": ["y"],
        }
        (folder / "graph.json").write_text(json.dumps(graph))
        np.savez(folder / "inputs.npz", x=inputs["x"], index=inputs["index"])
        return [folder / "graph.json", "-i", folder / "inputs.npz"]


WORKLOADS = [
    Rows("rows-sum", "sum", 500_000, 50_000, 64),
    Rows("rows-sum-sorted", "sum", 500_000, 50_000, 64, spread="sorted"),
    Rows("rows-max", "max", 500_000, 50_000, 64),
    Rows("rows-mean-skewed", "mean", 500_000, 50_000, 64, spread="skewed"),
    Rows("rows-f16", "sum", 500_000, 50_000, 64, dtype="float16"),
    Rows("rows-narrow", "sum", 4_000_000, 400_000, 3),
]
