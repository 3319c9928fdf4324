"""A routine as one node of autograd."""

import json

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from strew.torch._autograd import call, routine_of

NODES, EDGES, WIDTH = 4, 7, 9
SOURCE = torch.tensor([0, 1, 2, 3, 3, 1, 0])
TARGET = torch.tensor([1, 1, 0, 2, 0, 1, 2])


def function_of(graph):
    routine = routine_of(json.dumps(graph))
    sizes = [{"nodes": NODES, "edges": EDGES}[name] for name in routine.sizes]
    return lambda *inputs: call(routine, sizes, inputs)[: len(graph["outputs"])]


def node(op, inputs, output, **attributes):
    return {"op": op, "inputs": inputs, "outputs": [output], "attributes": attributes}


def declare(dtype, *shape):
    return {"dtype": dtype, "shape": list(shape)}


def attention(reduction="sum"):
    """Scores from gathered rows, then the weighed rows into their targets, then a curve."""
    return function_of(
        {
            "inputs": {
                "x": declare("f64", "nodes", WIDTH),
                "bias": declare("f64", "edges", 1),
                "source": declare("i64", "edges"),
                "target": declare("i64", "edges"),
            },
            "nodes": [
                node("Gather", ["x", "source"], "rows"),
                node("Constant", [], "axes", value_ints=[1]),
                node("ReduceMean", ["rows", "axes"], "mean"),
                node("Add", ["mean", "bias"], "score"),
                node("Sigmoid", ["score"], "weight"),
                node("Mul", ["rows", "weight"], "messages"),
                node("ScatterReduce", ["messages", "target"], "sums", axis=0, axis_size="nodes", reduction=reduction),
                node("Tanh", ["sums"], "y"),
            ],
            "outputs": ["y", "score"],
        }
    )


def floats():
    generator = torch.Generator().manual_seed(0)
    shapes = [(NODES, WIDTH), (EDGES, 1)]
    return [torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True) for shape in shapes]


def plain_attention(x, bias):
    score = x[SOURCE].mean(1, keepdim=True) + bias
    return torch.zeros_like(x).index_add(0, TARGET, x[SOURCE] * score.sigmoid()).tanh(), score


def saved_shapes(function, *inputs):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: shapes.append(tuple(tensor.shape)), lambda _: None):
        function(*inputs)
    return shapes


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_first_derivatives(reduction):
    function = attention(reduction)
    assert gradcheck(lambda x, bias: function(x, bias, SOURCE, TARGET), floats())


def test_values():
    torch.testing.assert_close(attention()(*floats(), SOURCE, TARGET), plain_attention(*floats()))


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_second_and_forward_derivatives(reduction):
    function = attention(reduction)

    def of_floats(x, bias):
        return function(x, bias, SOURCE, TARGET)

    assert gradgradcheck(of_floats, floats(), fast_mode=True, check_fwd_over_rev=True)
    assert gradcheck(of_floats, floats(), fast_mode=True, check_forward_ad=True, check_batched_grad=True)


def test_third_derivative():
    def third(function):
        x, bias = floats()
        value = function(x, bias)[0]
        for _ in range(3):
            (value,) = torch.autograd.grad(value.square().sum(), x, create_graph=True)
        return value

    function = attention()
    torch.testing.assert_close(third(lambda x, bias: function(x, bias, SOURCE, TARGET)), third(plain_attention))


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev, torch.func.jacfwd, torch.func.hessian])
def test_function_transforms(transform):
    function = attention()
    x, bias = (tensor.detach() for tensor in floats())
    actual = transform(lambda bias: function(x, bias, SOURCE, TARGET)[0].sum())(bias)
    torch.testing.assert_close(actual, transform(lambda bias: plain_attention(x, bias)[0].sum())(bias))


def test_no_row_for_each_edge_is_kept():
    shapes = saved_shapes(attention(), *floats(), SOURCE, TARGET)
    assert (EDGES, WIDTH) not in shapes
    assert (EDGES, 1) in shapes


def test_an_input_is_not_kept_for_its_shape():
    function = function_of(
        {
            "sizes": ["nodes"],
            "inputs": {"data": declare("f64", "edges", WIDTH), "index": declare("i64", "edges")},
            "nodes": [
                node("Constant", [], "axes", value_ints=[1]),
                node("ReduceMean", ["data", "axes"], "means"),
                node("ScatterReduce", ["means", "index"], "y", axis=0, axis_size="nodes", reduction="mean"),
            ],
            "outputs": ["y"],
        }
    )
    data = torch.ones(EDGES, WIDTH, dtype=torch.float64, requires_grad=True)
    assert saved_shapes(function, data, TARGET) == [(EDGES,)]


def test_only_what_is_connected_has_a_gradient():
    function = function_of(
        {
            "inputs": {"a": declare("f32", 2), "b": declare("f32", 2), "c": declare("f32", 2)},
            "nodes": [node("Exp", [name], f"exp {name}") for name in "abc"],
            "outputs": ["exp a", "exp b", "exp c"],
        }
    )
    a, b = torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    outputs = function(a, b, torch.zeros(2))
    assert [output.requires_grad for output in outputs] == [True, True, False]
    outputs[0].mul_(3).sum().backward()
    assert a.grad.tolist() == [3, 3]
    assert b.grad is None


def test_a_value_without_a_surrogate_has_no_gradient():
    graph = {
        "inputs": {"x": declare("f32")},
        "nodes": [node("WithGradient", ["x"], "fixed"), node("Mul", ["x", "fixed"], "y")],
        "outputs": ["y"],
    }
    x = torch.tensor(3.0, requires_grad=True)
    (y,) = function_of(graph)(x)
    y.backward()
    assert (y.item(), x.grad.item()) == (9, 3)
