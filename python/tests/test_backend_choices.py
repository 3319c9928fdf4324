"""Which regions run in strew, and how the user can see and steer that."""

import pytest
import torch
from torch import nn

import strew
from strew.torch import _autograd, explain


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def runs(monkeypatch):
    """The routines that have run."""
    routines = []
    call = _autograd.call
    monkeypatch.setattr(_autograd, "call", lambda routine, *rest: routines.append(routine) or call(routine, *rest))
    return routines


def graph(nodes, edges, width=32):
    return torch.randn(nodes, width, requires_grad=True), *torch.randint(nodes, (2, edges))


def pool(x, source, target):
    return torch.zeros_like(x).index_add_(0, target, x[source] * x[target])


def lookup(x, source, target):
    """Too little for a call of strew to pay, unless there are many rows."""
    return x.index_select(0, source)


def test_a_region_is_declined_at_the_sizes_where_it_does_not_pay(runs):
    def layer(x, source, target):
        return x.index_add(0, target, x.index_select(0, source))

    compiled = torch.compile(layer, backend="strew", dynamic=True)
    small = graph(5, 7)
    assert torch.equal(compiled(*small), layer(*small))
    assert not runs
    compiled(*graph(1000, 20_000))
    assert runs
    (taken,) = explain(layer, *small).taken
    assert taken.is_declined
    assert "declined at these sizes" in str(explain(layer, *small))


@pytest.mark.parametrize("count", [64, 100, 1001])
def test_sizes_that_depend_on_each_other_can_be_estimated(count):
    def layer(table, ids):
        return nn.functional.embedding_bag(ids, table).view(-1, 3, 5).softmax(1).flatten(1)

    inputs = torch.randn(1000, 15, requires_grad=True), torch.randint(1000, (count, 3))
    torch.testing.assert_close(torch.compile(layer, backend="strew", dynamic=True)(*inputs), layer(*inputs))


def test_the_choice_does_not_depend_on_the_threads():
    def choices():
        return [explain(lookup, *graph(100, edges)).taken[0].is_declined for edges in (10, 1000, 100_000)]

    threads = torch.get_num_threads()
    expected = choices()
    torch.set_num_threads(threads % 2 + 1)
    try:
        torch.compiler.reset()
        assert choices() == expected
    finally:
        torch.set_num_threads(threads)


def test_options_force_or_leave_regions(runs):
    def count(arguments, **options):
        torch.compiler.reset()
        runs.clear()
        torch.compile(lookup if len(arguments[0]) < 10 else pool, backend="strew", options=options)(*arguments)
        return len(runs)

    small, large = graph(5, 7), graph(1000, 20_000)
    place = explain(pool, *large).taken[0].place
    assert [count(small, regions="auto"), count(small, regions="always")] == [0, 1]
    assert [count(large, regions="never"), count(large, leave=[place]), count(large, leave=["elsewhere.py:1"])] == [0, 0, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"regions": "yes"}, "'auto', 'always' or 'never'"), ({"leave": "a.py:1"}, "a list"), ({"region": 1}, "mean `regions`")],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(Exception, match=words):
        torch.compile(pool, backend="strew", options=options)(*graph(5, 7))


class Pool(nn.Module):
    def forward(self, x, source, target):
        return pool(x, source, target)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 32)
        self.pool = Pool()

    def forward(self, x, source, target):
        rows = self.table(source).cumsum(0)
        return self.pool(x, source, target), rows


def test_explain_names_the_models_own_layer_and_line():
    first, second = explain(Model(), *graph(5, 7)).taken
    assert (first.place, first.layer) == (
        f"test_backend_choices.py:{Model.forward.__code__.co_firstlineno + 1}",
        "table (Embedding)",
    )
    assert (second.place, second.layer) == (f"test_backend_choices.py:{pool.__code__.co_firstlineno + 1}", "pool (Pool)")


def test_explain_sees_into_compiled_models():
    in_place, wrapped = Model(), Model()
    in_place.compile(backend="strew")
    wrapped.pool = torch.compile(wrapped.pool, backend="strew")
    patched = Model()
    patched.forward = torch.compile(patched.forward, backend="strew")
    for model in (in_place, patched, torch.compile(wrapped, backend="strew")):
        model(*graph(5, 7))
        assert len(explain(model, *graph(5, 7)).taken) == 2
    assert in_place._compiled_call_impl
    assert hasattr(wrapped.pool, "_orig_mod")


def test_explain_tells_where_dynamo_stopped():
    def broken(x, source, target):
        x = x * 2
        torch._dynamo.graph_break()
        return pool(x, source, target)

    def given_up(x, source, target):
        for number in range(2):
            x = x + x[source[torch.where(target == number)[0]]].sum(0)
        return x

    (stop,) = explain(broken, *graph(5, 7)).breaks
    assert (stop.place, stop.function) == (f"test_backend_choices.py:{broken.__code__.co_firstlineno + 2}", None)
    assert "Dynamo gave up on `given_up` at test_backend_choices.py:" in str(explain(given_up, *graph(5, 7)))


def test_explain_times_regions_and_leaves_no_gradient():
    arguments = graph(5, 7)
    explanation = explain(pool, *arguments)
    assert explanation.taken[0].timing is None
    assert "ms in eager mode" in str(explanation.time(repeats=1))
    assert arguments[0].grad is None


@pytest.mark.parametrize("has_gradient", [False, True])
def test_a_profile_names_a_region_and_its_line(has_gradient):
    compiled = torch.compile(pool, backend="strew", options={"regions": "always"})
    with torch.set_grad_enabled(has_gradient):
        compiled(*graph(5, 7))
        with torch.profiler.profile() as profile:
            compiled(*graph(5, 7))
    assert f"strew[test_backend_choices.py:{pool.__code__.co_firstlineno + 1}]" in {event.key for event in profile.key_averages()}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_anomaly_names_a_region_and_its_line():
    compiled = torch.compile(lambda x, i: (x[i] - x[i]).sqrt(), backend="strew", options={"regions": "always"})
    with pytest.raises(RuntimeError, match=r"strew\[test_backend_choices.py:\d+\]Backward"), torch.autograd.detect_anomaly():
        compiled(*graph(5, 7)[:2]).sum().backward()


def test_a_function_of_strew_in_another_order_keeps_it():
    (left,) = explain(lambda x, source, target: strew.torch.scatter(x, source[:5], size=5, order="exact"), *graph(5, 7)).left
    assert (left.ops, "order exact" in left.reason) == (["strew.scatter"], True)
