"""Trains Kipf and Welling's two-layer GCN on Cora, as PyTorch Geometric spells it, under strew's back end.

    python examples/cora_gcn.py cora.npz [--seeds 10]

The file holds `x`, `edge_index`, `y`, `train` and `test` of the public Planetoid split. The paper reports 81.5%.
"""

import argparse
import hashlib
import statistics

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GCNConv


class GCN(nn.Module):
    def __init__(self, words: int, classes: int) -> None:
        super().__init__()
        self.first = GCNConv(words, 16, bias=False)
        self.second = GCNConv(16, classes, bias=False)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        x = self.first(x, edges).relu()
        return self.second(F.dropout(x, training=self.training), edges)


def train(data: dict[str, Tensor], seed: int, epochs: int) -> tuple[float, str]:
    """The test accuracy, and a digest of the weights."""
    torch.manual_seed(seed)
    x = data["x"] / data["x"].sum(1, keepdim=True)
    model = GCN(x.shape[1], int(data["y"].max()) + 1)
    compiled = torch.compile(model, backend="strew")
    groups = [{"params": model.first.parameters(), "weight_decay": 5e-4}, {"params": model.second.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    words = x.nonzero(as_tuple=True)
    dropped = torch.zeros_like(x)
    for _ in range(epochs):
        # Nearly all of the input is 0, and dropping that out would take most of the time.
        dropped[words] = F.dropout(x[words])
        optimizer.zero_grad()
        F.cross_entropy(compiled(dropped, data["edge_index"])[data["train"]], data["y"][data["train"]]).backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        is_right = compiled(x, data["edge_index"]).argmax(1) == data["y"]
        weights = nn.utils.parameters_to_vector(model.parameters())
    return float(is_right[data["test"]].float().mean()), hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cora", help="the .npz file")
    parser.add_argument("--seeds", type=int, default=10, help="how many runs to average")
    parser.add_argument("--epochs", type=int, default=200)
    options = parser.parse_args()
    data = {name: torch.from_numpy(array) for name, array in np.load(options.cora).items()}

    accuracies = []
    for seed in range(options.seeds):
        accuracy, digest = train(data, seed, options.epochs)
        accuracies.append(accuracy)
        print(f"seed {seed}: test accuracy {accuracy:.1%}, weights {digest}", flush=True)
    print(f"mean test accuracy {statistics.mean(accuracies):.1%}")


if __name__ == "__main__":
    main()
