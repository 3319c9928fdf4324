"""Tries the installed package: its functions, its threads, a graph and the command. It needs only NumPy."""

import subprocess
import sys

import numpy as np

import strew

rng = np.random.default_rng(0)
rows = rng.random((100_000, 16), np.float32)
slots = rng.integers(1000, size=len(rows))
expected = np.zeros((1000, 16), np.float32)
np.add.at(expected, slots, rows)
for threads in (1, 4):
    strew.set_num_threads(threads)
    np.testing.assert_array_equal(strew.scatter(rows, slots, size=1000), expected)

builder = strew.GraphBuilder()
product = builder.node("product", "MatMul", [builder.input("x", "f32[n, 16]"), builder.constant("w", rows[:16])])
graph = builder.finish([builder.node("y", "Tanh", [product])])
np.testing.assert_allclose(graph.compile().run({"x": rows - 0.5})["y"], np.tanh((rows - 0.5) @ rows[:16]), atol=1e-5)

version = subprocess.run([sys.executable, "-m", "strew", "--version"], capture_output=True, text=True, check=True).stdout
assert version.split() == ["strew", strew.__version__], version
