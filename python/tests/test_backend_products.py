"""Matrix products move off the edges, and change nothing but rounding."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import Compiled, assert_same_training

WIDTH = 3


def summed(messages, target, like):
    return messages.new_zeros(len(like), messages.shape[1]).index_add(0, target, messages)


LAYERS = {
    "concatenation": lambda x, y, e, s, t, w, b: summed(F.linear(torch.cat([x[s], y[t], e], 1), w, b).tanh(), t, y),
    "difference": lambda x, y, e, s, t, w, b: summed(F.linear(torch.cat([y[t], x[s] - y[t], e], 1), w).tanh(), t, y),
    "one gather": lambda x, y, e, s, t, w, b: summed((x.index_select(0, s) @ w[:, :WIDTH]) * e, t, y),
    "before a sum": lambda x, y, e, s, t, w, b: summed(F.linear(x[s] * e, w[:, :WIDTH], b), t, y),
    "onto a table": lambda x, y, e, s, t, w, b: y.index_add(0, t, F.linear(e.cumsum(0), w[:, :WIDTH], b)),
    "both": lambda x, y, e, s, t, w, b: summed(F.linear(F.linear(torch.cat([x[s], y[t], e], 1), w).sin(), w[:, :WIDTH], b), t, y),
}


def operands(sources, targets, edges):
    """No edge names the last row of either table, and that of `x` is NaN."""
    torch.manual_seed(edges)
    shapes = [(sources, WIDTH), (targets, WIDTH), (edges, WIDTH), (WIDTH, 3 * WIDTH), (WIDTH,)]
    x, y, e, w, b = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    x[-1] = torch.nan
    x, y, e = (tensor.requires_grad_() for tensor in (x, y, e))
    w, b = torch.nn.Parameter(w), torch.nn.Parameter(b)
    return [x, y, e, torch.randint(sources - 1, (edges,)), torch.randint(targets - 1, (edges,)), w, b]


@pytest.mark.parametrize("name", LAYERS)
def test_as_in_eager_mode_at_sizes_where_products_move_and_where_they_stay(name):
    compiled = Compiled(LAYERS[name], dynamic=True, fullgraph=True)
    for sizes in [(5, 7, 40), (50, 7, 20), (50, 70, 20)]:
        assert_same_training(LAYERS[name], compiled, operands(*sizes))
    assert all({"mm", "addmm"} & set(taken.ops) for taken in compiled.explanation.taken)
    assert compiled.explanation.taken


def test_second_derivatives():
    def forces(layer):
        return lambda x, *rest: torch.autograd.grad(layer(x, *rest).square().sum(), x, create_graph=True)

    assert_same_training(forces(LAYERS["both"]), forces(Compiled(LAYERS["both"])), operands(5, 7, 40))


def test_no_concatenation_is_kept():
    compiled = Compiled(LAYERS["concatenation"])
    shapes = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: shapes.add(tuple(tensor.shape)), lambda _: None):
        compiled(*operands(5, 7, 40))
    assert shapes
    assert (40, 3 * WIDTH) not in shapes


def test_a_difference_of_large_coordinates_does_not_cancel():
    def layer(x, s, t, w):
        return summed(F.linear(x[s] - x[t], w), t, x)

    torch.manual_seed(0)
    inputs = [1e6 + torch.randn(5, WIDTH), *torch.randint(5, (2, 40)), torch.randn(WIDTH, WIDTH, requires_grad=True)]
    assert_same_training(layer, Compiled(layer), inputs, rtol=1e-4, atol=1e-4)
