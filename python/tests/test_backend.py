"""What surrounds a region behaves as in eager mode, and `explain` tells what was done."""

import copy
import pickle

import pytest
import torch
from backend_support import Compiled, assert_same_training
from torch import nn
from torch._dynamo.utils import counters
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import strew
from strew.torch import _autograd
from strew.torch.backend import explain

NODES, EDGES, WIDTH = 6, 20, 16


def inputs(nodes=NODES, edges=EDGES):
    torch.manual_seed(0)
    return [torch.randn(nodes, WIDTH, requires_grad=True), *torch.randint(nodes, (2, edges))]


def inputs_with_many_edges():
    """In float64, since PyTorch's long sums of float32 are too rough to compare with."""
    x, source, target = inputs(edges=10_000)
    return [x.detach().double().requires_grad_(), source, target]


def aggregate(messages, target, like):
    return torch.zeros_like(like).index_add_(0, target, messages)


def neighbours(x, source, target):
    return aggregate(x.index_select(0, source) * x.index_select(0, target), target, x)


def check(model, arguments=None, **options):
    compiled = Compiled(model, **options)
    assert_same_training(model, compiled, arguments or inputs())
    assert compiled.explanation.taken
    return compiled


@pytest.mark.parametrize("tuning", [{}, {"mode": "max-autotune"}, {"options": {"cpp_wrapper": True}}])
def test_the_back_end_is_found_by_its_name(tuning):
    assert_same_training(neighbours, torch.compile(neighbours, backend="strew", **tuning), inputs())


def test_a_model_without_scatters_is_unchanged():
    model = nn.Sequential(nn.Linear(WIDTH, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 2))
    compiled = Compiled(model)
    assert_same_training(model, compiled, inputs()[:1], rtol=0, atol=0)
    assert str(compiled.explanation) == "regions: 0 taken, 0 left"


def test_no_row_for_each_edge_is_kept():
    compiled = Compiled(neighbours)
    arguments = inputs()
    compiled(*arguments)
    shapes = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: shapes.add(tuple(tensor.shape)), lambda _: None):
        compiled(*arguments)
    assert shapes == {(NODES, WIDTH)}


@pytest.mark.skipif(torch.__version__ < "2.6", reason="Dynamo cannot reshape what a mask has chosen")
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_new_sizes_compile_nothing():
    def layer(x, source, target):
        kept = source != target
        source, target = source[kept], target[kept]
        messages = x[source] * x[target]
        return aggregate(messages.view(-1, 2, WIDTH // 2).flatten(1), target, x) / (messages.size(0) + x.size(0))

    compiled = check(layer, dynamic=True, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for nodes, edges in [(9, 31), (40, 7), (2, 2)]:
            assert_same_training(layer, compiled, inputs(nodes, edges))
    assert len(compiled.explanation.taken) == 1


def test_a_number_that_changes_is_an_input():
    def layer(x, source, target, scale):
        return aggregate(x[source] * scale, target, x)

    compiled = check(layer, [*inputs(), 0.5], dynamic=True)
    assert_same_training(layer, compiled, [*inputs(), 0.25])


def residual_in_place(x, source, target):
    x = x * 2
    x += neighbours(x, source, target)
    x += neighbours(x, source, target).atan()
    return x


def residual_after_a_graph_break(x, source, target):
    x = x * 2
    update = neighbours(x, source, target)
    torch._dynamo.graph_break()
    x += update
    return x


def kept_result_overwritten(x, source, target):
    result = neighbours(x, source, target)
    curved = result.tanh()
    result[0] = 1
    return result, curved


def overwritten_after_the_gather(x, source, target):
    table = x + 1
    messages = table[source]
    table.fill_(7)
    return aggregate(messages, target, x) + table


def overwritten_through_a_view(x, source, target):
    table = x + 1
    messages = table[source] * table[target]
    table[0] = 0
    result = aggregate(messages, target, x)
    row = result[1]
    result += table
    return result, row


def index_overwritten(x, source, target):
    index = source.clone()
    first = x.detach()[index]
    index.copy_(target)
    return aggregate(first * x[index], target, x)


def result_overwritten_by_pytorch(x, source, target):
    result = neighbours(x, source, target)
    before = result[source]
    result.atan_()
    return aggregate(before, target, x) + result


def layout_changed_in_place(x, source, target):
    result = neighbours(x, source, target)
    torch._dynamo.graph_break()
    return aggregate(result[source], target, x).unsqueeze_(0)


def partly_without_gradient(x, source, target):
    messages = x[source]
    with torch.no_grad():
        scale = neighbours(x, source, target)
        messages_seen = messages * 2
    return aggregate(messages * messages_seen, target, x) * scale


class ReversedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def with_a_custom_function(x, source, target):
    return aggregate(ReversedGradient.apply(x[source] * x[target]), target, x)


def with_a_checkpoint(x, source, target):
    return neighbours(checkpoint(neighbours, x, source, target, use_reentrant=False), source, target)


def with_dropout(x, source, target):
    messages = x[source]
    weights = nn.functional.dropout((messages * x[target]).sum(1, keepdim=True))
    return aggregate(messages * weights, target, x) + torch.rand(WIDTH)


def with_transposes(x, source, target):
    return (neighbours(x, source, target).t() + 1).t().view(-1)


def with_equal_results(x, source, target):
    result = neighbours(x, source, target)
    copied = result.clone()
    torch._dynamo.graph_break()
    return result.add_(1), copied


@pytest.mark.parametrize(
    "model",
    [
        *(residual_in_place, overwritten_after_the_gather, overwritten_through_a_view, index_overwritten),
        *(result_overwritten_by_pytorch, layout_changed_in_place, partly_without_gradient, with_a_custom_function),
        *(with_a_checkpoint, with_dropout, with_transposes, with_equal_results, residual_after_a_graph_break),
        kept_result_overwritten,
    ],
)
def test_as_in_eager_mode(model):
    check(model)


def test_a_model_trains_on_its_own_gradient():
    def energy(x, source, target):
        distance = (x[source] - x[target]).square().sum(1, keepdim=True).add(1).sqrt()
        messages = x[source] * distance.atan()
        peaks = x.new_zeros(x.shape).scatter_reduce_(0, target[:, None].expand_as(messages), messages, "amax", include_self=False)
        return aggregate(messages * (messages - peaks.detach()[target]).exp(), target, x) + peaks

    def forces(model):
        return lambda x, *edges: torch.autograd.grad(model(x, *edges).square().sum(), x, create_graph=True)

    x, *edges = inputs()
    assert_same_training(forces(energy), forces(Compiled(energy, dynamic=True)), [x.detach().double().requires_grad_(), *edges])


def test_an_input_is_updated_in_place():
    def accumulate(total, x, source, target):
        before = neighbours(total, source, target)
        total.index_add_(0, target, x[source])
        return before + neighbours(total, source, target)

    x, source, target = inputs()
    totals = [torch.ones(NODES, WIDTH), torch.ones(NODES, WIDTH)]
    expected = accumulate(totals[0], x.detach(), source, target)
    torch.testing.assert_close(Compiled(accumulate)(totals[1], x.detach(), source, target), expected)
    torch.testing.assert_close(totals[1], totals[0])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x, source, target):
        return self.norm(neighbours(self.linear(x), source, target) + x)


def test_running_statistics_are_updated_once():
    model = Layer()
    twin = copy.deepcopy(model)
    model(*inputs())
    Compiled(twin)(*inputs())
    torch.testing.assert_close(twin.state_dict(), model.state_dict())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    with mode():
        check(Layer())


def test_under_autocast():
    model = Layer()

    def inside(x, source, target):
        with torch.autocast("cpu"):
            return model(x, source, target)

    with torch.autocast("cpu"):
        outer = Compiled(model)
        assert_same_training(model, outer, inputs(), rtol=0.05, atol=0.1)
    inner = Compiled(inside)
    assert_same_training(inside, inner, inputs(), rtol=0.05, atol=0.1)
    assert outer.explanation.taken
    assert inner.explanation.taken


def test_a_whole_training_step_can_be_compiled():
    def step(x, source, target):
        neighbours(x, source, target).square().sum().backward()

    expected, actual = inputs(), inputs()
    step(*expected)
    compiled = Compiled(step)
    counters.clear()
    compiled(*actual)
    assert len(counters["graph_break"]) == 1
    torch.testing.assert_close(actual[0].grad, expected[0].grad)
    assert len(compiled.explanation.taken) == 1


@pytest.mark.parametrize("bad", [-1, NODES])
@pytest.mark.parametrize("position", [1, 2])
def test_a_bad_index_raises(position, bad):
    def layer(x, source, target):
        return aggregate(x.index_select(0, source), target, x)

    arguments = inputs()
    arguments[position][3] = bad
    with pytest.raises(strew.Error) as caught:
        Compiled(layer)(*arguments)
    assert f"index {bad} " in str(caught.value)
    assert "in the region at test_backend.py:" in str(caught.value)
    assert caught.value.code == "index_out_of_range"
    assert isinstance(caught.value, IndexError)
    assert isinstance(caught.value, RuntimeError)


def test_explain_tells_what_a_checkpoint_hides():
    def layer(*arguments):
        return checkpoint(neighbours, *arguments, use_reentrant=False)

    (left,) = explain(layer, *inputs()).left
    assert left.ops == ["index_select", "index_select", "index_add_"]
    assert "checkpoint" in left.reason


def test_explain_tells_what_was_taken_and_left():
    def layer(x, source, target):
        overwritten = x.scatter(0, source[:2].view(1, 2), 0.0)
        return neighbours(overwritten, source, target) @ x.detach()[source].t()

    for _ in range(2):
        explanation = explain(layer, *inputs())
        (taken,) = explanation.taken
        assert taken.ops == ["index_select", "index_select", "mul", "index_add_"]
        assert taken.place.startswith("test_backend.py:")
        assert [str(output) for output in taken.graph.outputs.values()] == [f"f32[{NODES}, {WIDTH}]"]
        assert [left.ops for left in explanation.left] == [["scatter"], ["index"]]
        assert "because strew has no translation of aten.scatter.value." in str(explanation)


def two_layers(x, edges):
    for _ in range(2):
        x = neighbours(x, edges[0], edges[1]).sin() @ x.new_ones(x.shape[1], x.shape[1])
    return x


def test_all_layers_passes_and_steps_share_an_index_until_it_changes(monkeypatch):
    indices_by_run = []
    call = _autograd.call

    def watch(routine, sizes, inputs, *node):
        indices_by_run.append({item for item in inputs if isinstance(item, strew.Index)})
        return call(routine, sizes, inputs, *node)

    monkeypatch.setattr(_autograd, "call", watch)
    x, source, target = inputs()
    x = x.double()
    edges = torch.stack([source, target])
    compiled = torch.compile(two_layers, backend="strew", options={"regions": "always"})
    for _ in range(2):
        compiled(x, edges).sum().backward()
    first = indices_by_run[0]
    assert len(first) == 2
    assert indices_by_run == [first] * 8

    # NumPy changes a tensor without a trace.
    edges.numpy()[:] = edges.flip(0).numpy()
    torch.testing.assert_close(compiled(x, edges), two_layers(x, edges))
    assert first.isdisjoint(indices_by_run[-1])


def test_of_a_table_and_its_rows_the_smaller_is_kept():
    def pool(table, rows, weights):
        return table.new_zeros(2, table.size(1)).index_add(0, rows % 2, table[rows] * weights)

    compiled = Compiled(pool, dynamic=True)
    for nodes, edges in [(1000, 30), (30, 1000)]:
        sizes = []
        arguments = (torch.ones(nodes, WIDTH), torch.randint(nodes, (edges,)), torch.ones(edges, 1, requires_grad=True))
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):  # noqa: B023
            compiled(*arguments)
        assert sizes == [30 * WIDTH]


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, seed):
        return -seed


@torch.compiler.allow_in_graph
def reverse(x):
    return Reverse.apply(x)


LIBRARY = torch.library.Library("strew_tests", "DEF")
LIBRARY.define("reverse(Tensor x) -> Tensor")
LIBRARY.impl("reverse", Reverse.apply, "Autograd")
LIBRARY.impl("reverse", lambda x: x * 1, "CompositeExplicitAutograd")

OWN_GRADIENTS = {
    "allowed function": lambda m: reverse(m),
    "library op": lambda m: torch.ops.strew_tests.reverse(m),
    "asarray": lambda m: m * torch.asarray(m, requires_grad=False, copy=True),
    "detach_": lambda m: m * (m * 2).detach_(),
    "data": lambda m: m * m.data,
}


@pytest.mark.parametrize("name", OWN_GRADIENTS)
def test_a_callable_keeps_its_own_gradient(name):
    def layer(x, source, target):
        return aggregate(OWN_GRADIENTS[name](x[source] * x[target]), target, x)

    assert_same_training(layer, Compiled(layer), inputs())


def test_an_inactive_dropout_hides_no_alias():
    def layer(x, source, target):
        hidden = x.roll(1, 0)
        nodes = aggregate(hidden[source], target, x)
        return nn.functional.dropout(hidden, 0.5, training=False).relu_().roll(1, 0) + nodes

    assert_same_training(layer, Compiled(layer), inputs())


def test_forward_mode_may_start_inside_the_graph():
    def layer(x, source, target):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            return forward_ad.unpack_dual(neighbours(dual, source, target) + dual.tan()).tangent

    x, source, target = inputs()
    assert_same_training(layer, Compiled(layer), [x.detach(), source, target])


def index_overwritten_between_layers(x, source, target):
    source = source + 0
    x = neighbours(x.detach(), source, target).sort(1).values + x
    source.copy_(target)
    return neighbours(x, source, target)


def index_overwritten_through_a_view_between_layers(x, source, target):
    source = source + 0
    x = neighbours(x, source, target).sort(1).values.detach() + x
    source[::2].zero_()
    return neighbours(x, source, target)


@pytest.mark.parametrize("model", [index_overwritten_between_layers, index_overwritten_through_a_view_between_layers])
def test_nothing_derived_from_an_index_outlasts_a_change_of_it(model):
    check(model, inputs_with_many_edges())


def test_saved_tensors_can_be_pickled():
    with torch.autograd.graph.saved_tensors_hooks(pickle.dumps, pickle.loads):
        check(neighbours, inputs_with_many_edges())
