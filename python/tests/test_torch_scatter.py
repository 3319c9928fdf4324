"""`strew.torch_scatter`, held against torch_scatter's documented rules as plain loops."""

import math
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from strew import torch_scatter
from strew.torch_scatter import testing
from strew.torch_scatter.utils import broadcast

FUNCTIONS = [name for name in torch_scatter.__all__ if name != "install"]
REDUCTIONS = ["sum", "mean", "min", "max"]
INDEX = torch.tensor([[0, 0, 0, 2, 2], [1, 1, 2, 2, 3]])
INDPTR = torch.tensor([[0, 3, 3, 5, 5], [0, 0, 2, 4, 5]])


def by_loop(src, index, dim, size, reduction, out=None):
    """The values, and the positions of the least or greatest."""
    index = broadcast(index, src, dim).movedim(dim, -1)
    src = src.movedim(dim, -1)
    values = torch.zeros(*src.shape[:-1], size, dtype=src.dtype)
    positions = torch.full(values.shape, src.shape[-1])
    for *outer, slot in np.ndindex(values.shape):
        place = (*outer, slot)
        members = (index[tuple(outer)] == slot).nonzero().flatten().tolist()
        items = [src[(*outer, member)].item() for member in members]
        start = [] if out is None else [out.movedim(dim, -1)[place].item()]
        if reduction == "mul":
            values[place] = math.prod(start + items)
        elif reduction in ("min", "max"):
            best = {"min": min, "max": max}[reduction](start + items, default=0)
            values[place] = best
            if best in items and best not in start:
                positions[place] = members[items.index(best)]
        else:
            quotient = sum(start + items) / (max(len(items), 1) if reduction == "mean" else 1)
            values[place] = quotient if src.is_floating_point() else math.floor(quotient)
    return values.movedim(-1, dim), positions.movedim(-1, dim)


def small_integers(*shape, dtype):
    """Strided, with ties."""
    return (
        torch.randint(-3, 4, shape[::-1], generator=torch.Generator().manual_seed(len(shape)))
        .to(dtype)
        .permute(*reversed(range(len(shape))))
    )


def assert_is(actual, expected):
    assert_close(actual, expected if isinstance(actual, tuple) else expected[0])


@pytest.mark.parametrize("dtype", testing.dtypes)
@pytest.mark.parametrize("reduction", [*REDUCTIONS, "mul"])
@pytest.mark.parametrize("index", [INDEX[0].flip(0), INDEX.flip(1), INDEX[:1], INDEX[:, :1]])
def test_scatter(index, reduction, dtype):
    function = getattr(torch_scatter, f"scatter_{reduction}")
    src = small_integers(2, 5, 3, dtype=dtype)
    expected = by_loop(src, index, 1, 4, reduction)
    assert_is(function(src, index, 1, dim_size=4), expected)
    assert_is(torch_scatter.scatter(src, index, -2, dim_size=4, reduce=reduction), expected)

    out = small_integers(2, 4, 3, dtype=dtype)
    expected = by_loop(src, index, 1, 4, reduction, out)
    assert_is(function(src, index, 1, out), expected)
    assert_is(out, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [0, slice(0, 1), slice(0, 2)])
def test_segments(rows, reduction, dtype):
    index, indptr = INDEX[rows], INDPTR[rows]
    src = small_integers(*[2, 5, 3][2 - index.dim() :], dtype=dtype)
    expected = by_loop(src, index, index.dim() - 1, 4, reduction)
    assert_is(getattr(torch_scatter, f"segment_{reduction}_coo")(src, index, dim_size=4), expected)
    assert_is(getattr(torch_scatter, f"segment_{reduction}_csr")(src, indptr), expected)
    out = torch.full_like(expected[0], 9)
    torch_scatter.segment_csr(src, indptr, out, reduction)
    assert_is(out, expected)

    gathered = out.gather(index.dim() - 1, broadcast(index, src, index.dim() - 1))
    assert_close(torch_scatter.gather_coo(out, index), gathered)
    assert_close(torch_scatter.gather_csr(out, indptr), gathered)


def test_positions_outside_every_segment():
    indptr = torch.tensor([1, 2, 3])
    assert torch_scatter.segment_max_csr(torch.tensor([9, 1, 2, 9]), indptr)[1].tolist() == [1, 2]
    assert torch_scatter.segment_csr(torch.tensor([9, 1, 2, 9]), indptr).tolist() == [1, 2]
    assert torch_scatter.gather_csr(torch.tensor([1, 2]), indptr, torch.full((4,), 9)).tolist() == [9, 1, 2, 9]


@pytest.mark.parametrize("indptr", [[0, 2, 1], [0, 1, 4], [[0, 2, 1]], [[-1, 1, 2]]])
@pytest.mark.parametrize("reduction", ["sum", "max"])
def test_wrong_offsets_are_refused(indptr, reduction):
    with pytest.raises(IndexError):
        getattr(torch_scatter, f"segment_{reduction}_csr")(torch.ones(3, 3), torch.tensor(indptr))


def test_composites():
    src = torch.tensor([0.5, -100, 3, 2, 7, -math.inf], dtype=torch.float64)
    index = torch.tensor([0, 0, 0, 2, 3, 3])
    runs = [src[:3], src[3:4], src[4:]]
    assert_close(torch_scatter.scatter_softmax(src, index), torch.cat([run.softmax(0) for run in runs]))
    assert_close(torch_scatter.scatter_log_softmax(src, index), torch.cat([run.log_softmax(0) for run in runs]))
    assert torch_scatter.scatter_logsumexp(src, index).tolist() == pytest.approx([runs[0].logsumexp(0).item(), 0, 2, 7])
    out = torch.zeros(4, dtype=torch.float64)
    assert torch_scatter.scatter_logsumexp(src, index, out=out)[2].item() == pytest.approx(math.log(1 + math.exp(2)))
    for unbiased in (False, True):
        deviations = torch_scatter.scatter_std(src[:4], index[:4], unbiased=unbiased)
        assert deviations.tolist() == pytest.approx([runs[0].std(unbiased=unbiased).item(), 0, 0])


def arguments_for(name):
    torch.manual_seed(0)
    src = torch.randn(2, 4 if name.startswith("gather") else 5, dtype=torch.float64, requires_grad=True)
    return src, INDPTR if name.endswith("csr") else INDEX


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives(name):
    assert gradcheck(getattr(torch_scatter, name), arguments_for(name))
    assert gradgradcheck(getattr(torch_scatter, name), arguments_for(name), fast_mode=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_torchscript_gives_the_same(name):
    src, index = arguments_for(name)
    outcomes = []
    for function in (getattr(torch_scatter, name), torch.jit.script(getattr(torch_scatter, name))):
        results = function(src, index)
        values = results[0] if isinstance(results, tuple) else results
        outcomes.append([results, torch.autograd.grad(values.square().sum(), src)])
        if "softmax" not in name:
            out = torch.ones_like(values)
            outcomes[-1] += [function(src.detach(), index, out=out), out]
    assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_empty_tensors(reduction):
    src = torch.ones(0, 0, 4, requires_grad=True)
    nothing = torch.tensor([], dtype=torch.long)
    for output in [
        torch_scatter.scatter(src, nothing, 0, reduce=reduction),
        torch_scatter.segment_coo(src, nothing, reduce=reduction),
        torch_scatter.segment_csr(src, nothing, reduce=reduction),
        torch_scatter.gather_coo(src, nothing),
        torch_scatter.gather_csr(src, nothing),
    ]:
        assert output.shape == torch.autograd.grad(output.sum(), src)[0].shape == src.shape


def test_a_product_has_its_true_gradient_at_a_zero():
    src = torch.tensor([2.0, 0.0, 5.0], requires_grad=True)
    torch_scatter.scatter_mul(src, torch.tensor([0, 0, 0])).backward()
    assert src.grad.tolist() == [0, 10, 0]


def test_a_maximum_may_be_overwritten_and_gives_its_gradient_to_the_first():
    src = torch.tensor([2.0, 2.0, -1.0], requires_grad=True)
    torch_scatter.scatter(src, torch.tensor([0, 0, 1]), reduce="max").relu_().sum().backward()
    assert src.grad.tolist() == [1, 0, 0]


GEOMETRIC = """
import strew.torch_scatter
strew.torch_scatter.install()

import torch, torch_geometric
from torch_geometric import nn
from torch_scatter.composite.softmax import scatter_softmax

assert torch_geometric.typing.WITH_TORCH_SCATTER and scatter_softmax is strew.torch_scatter.scatter_softmax
x = torch.randn(9, 4, requires_grad=True)
edges = torch.randint(9, (2, 30)).unique(dim=1)
ptr = torch.tensor([0, 4, 4, 9])
layers = [nn.GATConv(4, 4), nn.SAGEConv(4, 4, aggr=["max", "min", "std", "mul"])]
pools = [nn.aggr.MaxAggregation(), nn.aggr.MeanAggregation(), nn.aggr.SoftmaxAggregation()]

def results():
    outputs = [layer(x, edges) for layer in layers] + [pool(x, ptr=ptr) for pool in pools]
    return outputs, [torch.autograd.grad(output.square().sum(), x) for output in outputs]

with_strew = results()
torch_geometric.typing.WITH_TORCH_SCATTER = False
torch.testing.assert_close(with_strew, results(), rtol=1e-4, atol=1e-4)
"""


def test_pytorch_geometric_finds_it_and_gives_the_same_results():
    subprocess.run([sys.executable, "-c", GEOMETRIC], check=True)


class Pool(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function = getattr(torch_scatter, name)

    def forward(self, x, index, nodes):
        result = self.function(x, index, 0, None, nodes.size(0))
        return result[0] if isinstance(result, tuple) else result


PLAIN = ["scatter_add", "scatter_mean", "scatter_std"]
EXAMPLE = (torch.arange(10.0).view(5, 2).cos(), INDEX[0], torch.ones(3))
OTHER = (torch.arange(12.0).view(6, 2).sin(), torch.tensor([4, 4, 0, 1, 0, 4]), torch.ones(7))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*PLAIN, "scatter_max", "scatter_mul", "scatter_logsumexp"])
def test_a_trace_follows_sizes_and_has_gradients(name):
    def observe(model):
        x = OTHER[0].clone().requires_grad_()
        y = model(x, *OTHER[1:])
        return y, torch.autograd.grad(y.square().sum(), x)

    assert_close(observe(torch.jit.trace(Pool(name), EXAMPLE)), observe(Pool(name)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PLAIN)
def test_what_is_plain_ops_in_torch_scatter_needs_no_strew(name, tmp_path):
    function = getattr(torch_scatter, name)
    scripted = torch.jit.script(function)
    assert "strew::" not in str(scripted.inlined_graph)
    assert_close(scripted(*OTHER[:2], 0), function(*OTHER[:2], 0))

    path = str(tmp_path / "pool.onnx")
    axes = {"x": [0], "index": [0], "nodes": [0]}
    torch.onnx.export(Pool(name), EXAMPLE, path, input_names=list(axes), dynamic_axes=axes, opset_version=18, dynamo=False)
    (result,) = onnxruntime.InferenceSession(path).run(None, dict(zip(axes, map(np.array, OTHER), strict=True)))
    assert_close(torch.tensor(result), Pool(name)(*OTHER))


@pytest.mark.parametrize("name", ["scatter_add", "scatter_mean"])
def test_complex_numbers(name):
    x, index, nodes = OTHER
    assert_close(Pool(name)(x * (1 + 2j), index, nodes), Pool(name)(*OTHER) * (1 + 2j))


def test_a_segment_maximum_compiles_whole():
    x = torch.tensor([1.0, 5.0, 2.0, 7.0, 3.0], requires_grad=True)
    pool = torch.compile(lambda x, ptr: torch_scatter.segment_csr(x, ptr, reduce="max"), backend="aot_eager", fullgraph=True)
    assert torch.autograd.grad(pool(x, torch.tensor([0, 2, 5])).sum(), x)[0].tolist() == [0, 1, 0, 1, 0]
    with pytest.raises((RuntimeError, IndexError)):
        pool(x, torch.tensor([0, 3, 2]))


def test_an_empty_slot_of_a_log_sum_exp_keeps_minus_infinity():
    out = torch.full((2,), -math.inf)
    assert_close(torch_scatter.scatter_logsumexp(torch.zeros(1), torch.tensor([1]), out=out), torch.tensor([-math.inf, 0]))


def test_sums_on_the_way_to_a_half_precision_result_do_not_overflow():
    values = torch.tensor([-10.0, 10.0], dtype=torch.float16).repeat(70_000)
    index = torch.zeros(len(values), dtype=torch.long)
    assert torch_scatter.scatter_std(values, index).item() == 10
    assert_close(torch_scatter.scatter_log_softmax(values, index), values.float().log_softmax(0).half())


def test_a_wider_out_is_reached_only_in_its_corner():
    out = torch.zeros(2, 2)
    assert torch_scatter.scatter_add(torch.ones(2, 1), torch.tensor([1, 1]), 0, out).tolist() == [[0, 0], [2, 0]]
