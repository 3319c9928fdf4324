"""Sums the word vectors of each Cora paper's neighbours with strew, and holds the result to NumPy's bit for bit.

python cora.py STREW cora.npz
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

strew, data = sys.argv[1], np.load(sys.argv[2])
sources, targets = data["edge_index"]
# Sums of ones are exact in any order. Those of normalised rows are not.
for words in data["x"], data["x"] / data["x"].sum(1, keepdims=True):
    expected = np.zeros_like(words)
    np.add.at(expected, targets, words[sources])
    graph = {
        "inputs": {
            "messages": {"dtype": "f32", "shape": ["edges", "words"]},
            "targets": {"dtype": "i64", "shape": ["edges"]},
        },
        "nodes": [
            {
                "op": "ScatterReduce",
                "inputs": ["messages", "targets"],
                "outputs": ["sums"],
                "attributes": {"axis": 0, "axis_size": len(words)},
            }
        ],
        "outputs": ["sums"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "graph.json").write_text(json.dumps(graph))
        np.savez(folder / "in.npz", messages=words[sources], targets=targets)
        subprocess.run([strew, "run", folder / "graph.json", "-i", folder / "in.npz", "-o", folder / "out.npz"], check=True)
        assert np.load(folder / "out.npz")["sums"].tobytes() == expected.tobytes()
print("Cora's sums equal NumPy's")
