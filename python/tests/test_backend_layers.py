"""Unmodified PyTorch Geometric modules under the back end, against eager mode."""

import pytest
import torch
from backend_support import Compiled, assert_same_training
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.nn import aggr

WIDTH = 12
GRAPHS = 3


def mlp(inputs=WIDTH):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh())


def batch(nodes, edges):
    pairs = torch.randint(nodes, (2, edges))
    # Dynamo compiles anew for a size of 0 or 1, so there are several self-loops to remove.
    pairs[0, :3] = pairs[1, :3]
    return {
        "x": torch.randn(nodes, WIDTH, dtype=torch.float64, requires_grad=True),
        "edges": pairs,
        "weights": torch.rand(edges, dtype=torch.float64, requires_grad=True),
        "attributes": torch.randn(edges, WIDTH, dtype=torch.float64, requires_grad=True),
        "positions": torch.randn(nodes, 3, dtype=torch.float64, requires_grad=True),
        "types": torch.randint(2, (edges,)),
        "graph": torch.randint(GRAPHS, (nodes,)).sort().values,
        "none": None,
        "graphs": GRAPHS,
    }


PLAIN = ("x", "edges")
WEIGHED = ("x", "edges", "weights")
ATTRIBUTED = ("x", "edges", "attributes")
AGGREGATED = ("x", "graph", "none", "graphs")
POOLED = ("x", "graph", "graphs")

MODULES = {
    "AGNNConv": (gnn.AGNNConv, PLAIN),
    "APPNP": (lambda: gnn.APPNP(K=2, alpha=0.1), PLAIN),
    "CGConv": (lambda: gnn.CGConv(WIDTH, WIDTH), ATTRIBUTED),
    "EdgeConv": (lambda: gnn.EdgeConv(mlp(2 * WIDTH)), PLAIN),
    "FastRGCNConv": (lambda: gnn.FastRGCNConv(WIDTH, WIDTH, 2), ("x", "edges", "types")),
    "FeaStConv": (lambda: gnn.FeaStConv(WIDTH, WIDTH, heads=2), PLAIN),
    "FiLMConv": (lambda: gnn.FiLMConv(WIDTH, WIDTH), PLAIN),
    "GATConv": (lambda: gnn.GATConv(WIDTH, 6, heads=2), PLAIN),
    "GATv2Conv": (lambda: gnn.GATv2Conv(WIDTH, 6, heads=2, concat=False, dropout=0.3), PLAIN),
    "GCNConv": (lambda: gnn.GCNConv(WIDTH, WIDTH), WEIGHED),
    "GENConv": (lambda: gnn.GENConv(WIDTH, WIDTH, learn_t=True), ATTRIBUTED),
    "GINConv": (lambda: gnn.GINConv(mlp(), train_eps=True), PLAIN),
    "GINEConv": (lambda: gnn.GINEConv(mlp()), ATTRIBUTED),
    "GraphConv": (lambda: gnn.GraphConv(WIDTH, WIDTH, aggr="min"), WEIGHED),
    "LEConv": (lambda: gnn.LEConv(WIDTH, WIDTH), WEIGHED),
    "NNConv": (lambda: gnn.NNConv(WIDTH, 2, nn.Linear(WIDTH, 2 * WIDTH)), ATTRIBUTED),
    "PointNetConv": (lambda: gnn.PointNetConv(mlp(WIDTH + 3)), ("x", "positions", "edges")),
    "ResGatedGraphConv": (lambda: gnn.ResGatedGraphConv(WIDTH, WIDTH), PLAIN),
    "SAGEConv": (lambda: gnn.SAGEConv(WIDTH, WIDTH, aggr=["mean", "max", "std"]), PLAIN),
    "TransformerConv": (lambda: gnn.TransformerConv(WIDTH, 6, heads=2, edge_dim=WIDTH), ATTRIBUTED),
    "AttentionalAggregation": (lambda: aggr.AttentionalAggregation(nn.Linear(WIDTH, 1)), AGGREGATED),
    "PowerMeanAggregation": (lambda: aggr.PowerMeanAggregation(learn=True), AGGREGATED),
    "SoftmaxAggregation": (aggr.SoftmaxAggregation, AGGREGATED),
    "VarAggregation": (aggr.VarAggregation, AGGREGATED),
    "GraphNorm": (lambda: gnn.GraphNorm(WIDTH), POOLED),
    "global_add_pool": (lambda: gnn.global_add_pool, POOLED),
    "global_max_pool": (lambda: gnn.global_max_pool, POOLED),
    "global_mean_pool": (lambda: gnn.global_mean_pool, POOLED),
}


@pytest.mark.parametrize("name", MODULES)
def test_trains_as_in_eager_mode(name):
    torch.manual_seed(0)
    make, arguments = MODULES[name]
    module = make()
    if isinstance(module, nn.Module):
        module.double()
    compiled = Compiled(module, dynamic=True)

    def check(nodes, edges):
        inputs = batch(nodes, edges)
        assert_same_training(module, compiled, [inputs[argument] for argument in arguments])

    check(nodes=17, edges=40)
    assert compiled.explanation.taken
    with torch._dynamo.config.patch(error_on_recompile=True):
        check(nodes=29, edges=71)
    check(nodes=7, edges=0)
