"""The examples that train a GCN, run as a user runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def communities(tmp_path_factory):
    """A small graph in Cora's format, whose words hint at a node's class and whose edges join nodes of one class."""
    random = np.random.default_rng(0)
    nodes, classes = 150, 3
    y = np.arange(nodes) % classes
    x = random.random((nodes, 30)) < np.where(np.arange(30) % classes == y[:, None], 0.4, 0.2)
    x[:, 0] = True
    source = random.integers(nodes, size=400)
    target = (source + classes * random.integers(1, nodes // classes, size=400)) % nodes
    path = tmp_path_factory.mktemp("data") / "communities.npz"
    edges = np.stack([np.r_[source, target], np.r_[target, source]])
    np.savez(path, x=x.astype(np.float32), edge_index=edges, y=y, train=np.arange(0, nodes, 5), test=np.arange(1, nodes, 2))
    return path


def run(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(output):
    return float(re.findall(r"test accuracy ([\d.]+)%", output)[-1])


def test_one_seed_gives_the_same_weights_twice(communities):
    first, second = (run("examples/cora_gcn.py", communities, "--seeds=1", "--epochs=60") for _ in range(2))
    assert first == second
    assert accuracy(first) > 85


def test_two_ranks_reach_the_accuracy_of_one(communities):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    example = ["examples/cora_distributed.py", communities, "--epochs=60"]
    one, two = (accuracy(run(*torchrun, f"--nproc-per-node={ranks}", *example)) for ranks in (1, 2))
    assert one == two > 85
