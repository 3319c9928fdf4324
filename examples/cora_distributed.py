"""Trains a two-layer GCN on Cora with the nodes dealt to several processes.

    torchrun --standalone --nproc-per-node 2 examples/cora_distributed.py cora.npz [--seed 0]

The file is that of cora_gcn.py. Each rank keeps one block of the nodes and one run of the edges. Dropout depends on a node's
number and not on its rank, so any number of ranks trains the same model, but for the rounding of the weights' gradients.
"""

import argparse

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import strew.distributed


class Shard:
    """This rank's part of the data set. A graph too large for one machine would be stored in such parts."""

    def __init__(self, path: str) -> None:
        data = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
        nodes, words = data["x"].shape
        self.widths = [words, 16, int(data["y"].max()) + 1]
        self.block = strew.distributed.block_of(nodes)
        self.x = F.normalize(data["x"][self.block], p=1)
        self.y = data["y"][self.block].clone()
        numbers = torch.arange(self.block.start, self.block.stop)
        self.is_train = torch.isin(numbers, data["train"])
        self.is_test = torch.isin(numbers, data["test"])

        with_loops = torch.cat([data["edge_index"], torch.arange(nodes).expand(2, -1)], 1)
        source, target = with_loops[:, strew.distributed.block_of(with_loops.shape[1])]
        scales = strew.distributed.scatter(torch.ones(len(target)), target, nodes).rsqrt()
        self.weight = strew.distributed.gather(scales, source, nodes) * strew.distributed.gather(scales, target, nodes)
        self.edges = strew.distributed.Edges(source, target, nodes)


class GCN(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(widths[0], widths[1])))
        self.second = nn.Parameter(nn.init.xavier_uniform_(torch.empty(widths[1], widths[2])))

    def forward(self, shard: Shard) -> Tensor:
        x = shard.edges.propagate(self.dropout(shard.x, shard) @ self.first, shard.weight).relu()
        return shard.edges.propagate(self.dropout(x, shard) @ self.second, shard.weight)

    def dropout(self, x: Tensor, shard: Shard) -> Tensor:
        """All ranks draw from one stream, each from where its block starts."""
        if not self.training:
            return x
        stream = np.random.PCG64(int(torch.randint(2**62, ())))
        stream.advance(shard.block.start * x.shape[1])
        is_kept = np.random.Generator(stream).random(x.shape) < 0.5
        return 2 * x * torch.from_numpy(is_kept)


def count(flags: Tensor) -> int:
    total = flags.sum()
    dist.all_reduce(total)
    return int(total)


def train(shard: Shard, epochs: int) -> float:
    """The test accuracy."""
    model = GCN(shard.widths)
    replica = DistributedDataParallel(model)
    optimizer = torch.optim.Adam([{"params": [model.first], "weight_decay": 5e-4}, {"params": [model.second]}], lr=0.01)
    # DistributedDataParallel averages over ranks, but the loss is a mean over nodes.
    scale = dist.get_world_size() / count(shard.is_train)
    for _ in range(epochs):
        optimizer.zero_grad()
        loss = F.cross_entropy(replica(shard)[shard.is_train], shard.y[shard.is_train], reduction="sum")
        (scale * loss).backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        is_right = model(shard).argmax(1) == shard.y
    return count(is_right & shard.is_test) / count(shard.is_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cora", help="the .npz file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=200)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(options.seed)
    accuracy = train(Shard(options.cora), options.epochs)
    if dist.get_rank() == 0:
        print(f"test accuracy {accuracy:.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
