"""`strew.torch`, held against PyTorch."""

import io
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import EXACT_FLOATS, arrays, cases
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import strew
import strew.torch
from strew.torch import _calls, _modes

TARGET = torch.tensor([2, 0, 2, 2, 0])
SOURCE = torch.tensor([1, 1, 0, 2, 1])
EACH = torch.tensor([[2, 0], [0, 0], [2, 1], [2, 1], [0, 3]])
OFFSETS = torch.tensor([1, 3, 3, 5])
PREPARED = strew.Index(TARGET, 4)
TORCH_NAMES = {"sum": "sum", "mean": "mean", "mul": "prod", "max": "amax", "min": "amin"}

# Each is a function, and the shapes of the inputs that have gradients.
CALLS = {
    "sum": (lambda data: strew.torch.scatter(data, TARGET, size=4), [(5, 2)]),
    "mean by element": (lambda data: strew.torch.scatter(data, EACH, "mean", size=4), [(5, 2)]),
    "mean into": (lambda data, start: strew.torch.scatter(data, TARGET, "mean", axis=-1, initial=start), [(2, 5), (2, 4)]),
    "max into": (lambda data, start: strew.torch.scatter(data, TARGET, "max", initial=start), [(5, 2), (4, 2)]),
    "mul": (lambda data: strew.torch.scatter(data, PREPARED, "mul"), [(5, 2)]),
    "min skipping": (lambda data: strew.torch.scatter(data, TARGET - 1, "min", size=2, out_of_range="skip"), [(5,)]),
    "winners": (lambda data: torch.mul(*strew.torch.scatter(data, TARGET, "max", size=4, winners=True)), [(5, 2)]),
    "gather": (lambda data: strew.torch.gather(data, TARGET, axis=1), [(2, 3)]),
    "gather by element": (lambda data: strew.torch.gather(data, EACH[:, :, None]), [(4, 2, 2)]),
    "segment mean": (lambda data: strew.torch.segment_reduce(data, OFFSETS, "mean"), [(6, 2)]),
    "segment max": (lambda data: strew.torch.segment_reduce(data, OFFSETS, "max", axis=1), [(2, 5)]),
    "softmax": (lambda data: strew.torch.softmax(data, TARGET, size=3), [(5, 2)]),
    "propagate": (lambda x: strew.torch.propagate(x, SOURCE, PREPARED, None, "mean"), [(3, 2)]),
    "propagate weighted": (lambda x, weight: strew.torch.propagate(x, SOURCE, TARGET, weight, size=4), [(3, 2), (5,)]),
    "propagate offsets": (lambda x, weight: strew.torch.propagate(x, SOURCE, weight=weight, offsets=OFFSETS), [(3, 2), (5,)]),
    "gather_dot": (lambda a, b: strew.torch.gather_dot(a, b, SOURCE, PREPARED), [(3, 2), (4, 2)]),
    "propagate heads": (lambda x, weight: strew.torch.propagate(x, SOURCE, TARGET, weight, "max", size=3), [(3, 2, 2), (5, 2)]),
}


@pytest.fixture(params=CALLS)
def call(request):
    function, shapes = CALLS[request.param]
    torch.manual_seed(0)
    return function, tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)


def with_gradients(function, inputs):
    output = function(*inputs)
    seed = torch.arange(output.numel(), dtype=output.dtype).reshape(output.shape).cos()
    return output, *torch.autograd.grad(output, inputs, seed)


def tensor(array):
    """A strided tensor that requires a gradient."""
    dense = torch.tensor(array.astype(array.dtype.name, order="C").tolist(), dtype=getattr(torch, array.dtype.name))
    return dense.reshape(array.shape).transpose(0, -1).contiguous().transpose(0, -1).requires_grad_()


@given(cases(EXACT_FLOATS), st.sampled_from(list(TORCH_NAMES)), st.data())
def test_scatter_is_scatter_reduce(case, reduction, draws):
    inputs = (tensor(case.data), tensor(draws.draw(arrays(case.data.dtype.name, case.slots_shape))))
    indices = torch.tensor(case.indices.astype("int64").copy())
    each = torch.tensor(case.each)
    assert_close(
        with_gradients(lambda data, start: strew.torch.scatter(data, indices, reduction, axis=case.axis, initial=start), inputs),
        with_gradients(lambda data, start: start.scatter_reduce(case.axis, each, data, TORCH_NAMES[reduction]), inputs),
    )


@given(cases(EXACT_FLOATS), st.data())
def test_gather_is_gather(case, draws):
    inputs = (tensor(draws.draw(arrays(case.data.dtype.name, case.slots_shape))),)
    indices = torch.tensor(case.indices.astype("int32").copy())
    assert_close(
        with_gradients(lambda table: strew.torch.gather(table, indices, axis=case.axis), inputs),
        with_gradients(lambda table: table.gather(case.axis, torch.tensor(case.each)), inputs),
    )


def test_first_derivatives(call):
    assert gradcheck(*call, check_batched_grad=True, check_forward_ad=True)


def test_second_derivatives(call):
    assert gradgradcheck(*call, check_fwd_over_rev=True, fast_mode=True)


def test_third_derivative():
    def second(data):
        (first,) = torch.autograd.grad(strew.torch.scatter(data, TARGET, "mul").square().sum(), data, create_graph=True)
        return torch.autograd.grad(first.square().sum(), data, create_graph=True)

    assert gradcheck(second, torch.tensor([0.5, 0, -1, 2, 1.5], dtype=torch.float64, requires_grad=True))


def test_pytorchs_own_ops_agree(call, monkeypatch):
    expected = with_gradients(*call)
    monkeypatch.setattr(_calls, "_has_kernels", lambda _: False)
    assert_close(with_gradients(*call), expected)


def test_another_device_goes_to_pytorchs_ops():
    data = torch.ones(5, 2, device="meta", requires_grad=True)
    output = strew.torch.scatter(data, PREPARED, "max")
    assert (output.device.type, output.shape) == ("meta", (4, 2))
    assert torch.autograd.grad(output.sum(), data)[0].shape == (5, 2)


def test_func_transforms(call):
    function, inputs = call
    every_input = tuple(range(len(inputs)))
    expected = torch.autograd.functional.jacobian(function, inputs)
    assert_close(torch.func.jacrev(function, every_input)(*inputs), expected)
    batches = [torch.stack([member, 2 * member]) for member in inputs]
    assert_close(torch.vmap(function)(*batches), torch.stack([function(*members) for members in zip(*batches, strict=True)]))


def test_vmap_over_indices_checks_them():
    gather_each = torch.vmap(strew.torch.gather, (None, 0))
    assert gather_each(torch.tensor([1.0, 2.0]), torch.tensor([[1], [0]])).tolist() == [[2], [1]]
    with pytest.raises(IndexError, match="-1"):
        gather_each(torch.tensor([1.0, 2.0]), torch.tensor([[1], [-1]]))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "strew":
            self.calls.append((op, arguments))
        return op(*arguments, **(keywords or {}))


@pytest.mark.parametrize(
    "call", ["sum", "max into", "winners", "gather", "segment max", "softmax", "propagate heads"], indirect=True
)
def test_the_registered_ops_pass_opcheck(call):
    with Recorder() as recorder:
        observed = with_gradients(*call)
    assert_close(observed, with_gradients(*call), rtol=0, atol=0)
    forward, backward = recorder.calls
    torch.library.opcheck(*forward)
    torch.library.opcheck(*backward)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("scatter", (TARGET, None, "max", 0, 4, True, "error", "split")),
        ("scatter_winners", (EACH, torch.zeros(4, 2), "min", 0, None, True, "error", "first")),
        ("gather", (TARGET, 0)),
        ("segment_reduce", (OFFSETS, "mean", 0, "split")),
        ("softmax", (TARGET, 0, 3)),
        ("propagate", (SOURCE, TARGET, torch.rand(5, requires_grad=True), "sum", None, "split")),
    ],
)
def test_the_named_ops_pass_opcheck(name, settings):
    torch.library.opcheck(getattr(torch.ops.strew, name).default, (torch.randn(5, 2, requires_grad=True), *settings))


def test_compile_takes_every_function_in_one_graph():
    def model(x, source, target, offsets):
        weight = strew.torch.softmax(strew.torch.gather(x, source).sum(1), target, size=len(x))
        x = strew.torch.propagate(x, source, target, weight, size=len(x))
        peaks, winners = strew.torch.scatter(x[source], target, "max", initial=x, winners=True)
        return strew.torch.segment_reduce(peaks * winners, offsets, "mean") + strew.torch.scatter(x[:5], PREPARED).sum()

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for nodes, edges in [(6, 9), (7, 12)]:
        x = torch.randn(nodes, 3, requires_grad=True)
        rest = (*torch.randint(nodes, (2, edges)), OFFSETS)
        assert_close(with_gradients(lambda x: compiled(x, *rest), [x]), with_gradients(lambda x: model(x, *rest), [x]))  # noqa: B023


def test_compile_without_a_size():
    compiled = torch.compile(lambda data: strew.torch.scatter(data, TARGET) + 1, backend="aot_eager")
    assert compiled(torch.ones(5)).tolist() == [3, 1, 4]


@pytest.mark.filterwarnings("ignore")
def test_a_trace_records_the_call():
    traced = torch.jit.trace(lambda data: strew.torch.scatter(data, TARGET), torch.ones(5))
    assert traced(torch.arange(5.0)).tolist() == [5, 0, 5]


@pytest.mark.parametrize(
    ("dtype", "number"),
    [(torch.int64, 0.5), (torch.int64, float("nan")), (torch.uint8, -1), (torch.int8, 128), (torch.bool, 2)],
)
def test_a_number_is_never_changed_to_fit_the_data(dtype, number):
    data = torch.ones(2, dtype=dtype)
    with pytest.raises(strew.Error, match="`initial` is"):
        strew.torch.scatter(data, [0, 0], "max", initial=number)
    with pytest.raises(strew.Error, match="`weight` is"):
        strew.torch.propagate(data, [0, 1], [0, 0], [1, number], "max")


def test_a_whole_number_takes_the_dtype_of_the_data():
    def call(data):
        return strew.torch.scatter(data, TARGET, size=3, initial=2.0)

    for function in (call, torch.compile(call, backend="aot_eager", fullgraph=True)):
        assert_close(function(torch.ones(5, dtype=torch.uint8)), torch.tensor([4, 2, 5], dtype=torch.uint8))


def test_a_wrong_kind_of_argument_is_told_what_would_do():
    for module in (strew, strew.torch):
        with pytest.raises(TypeError, match="`offsets` is an Index"):
            module.segment_reduce(torch.ones(2), strew.Index([0, 1], 2))
    with pytest.raises(strew.Error, match="strew.torch"):
        strew.scatter(torch.ones(2, requires_grad=True), [0, 0])


def test_autocast_promotes_mixed_dtypes():
    layer = torch.nn.Linear(2, 2)
    weight = torch.rand(5, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        x = layer(torch.randn(3, 2))
        assert strew.torch.gather(x, SOURCE).dtype == torch.bfloat16
        output = strew.torch.propagate(x, SOURCE, TARGET, weight)
    assert_close(output, strew.torch.propagate(x.float(), SOURCE, TARGET, weight))
    output.sum().backward()
    assert layer.weight.grad.abs().sum() > 0


@pytest.mark.parametrize(("ties", "expected"), [("split", [0.5, 0.5, 0]), ("all", [1, 1, 0]), ("first", [1, 0, 0])])
def test_ties(ties, expected):
    data = torch.tensor([2.0, 2.0, 1.0], requires_grad=True)
    strew.torch.scatter(data, [0, 0, 0], "max", ties=ties).sum().backward()
    assert data.grad.tolist() == expected


def test_a_sum_keeps_no_data_alive():
    messages = torch.ones(5, 2, requires_grad=True) * 2
    watcher = weakref.ref(messages)
    output = strew.torch.scatter(messages, TARGET)
    del messages
    assert watcher() is None
    output.relu_().sum().backward()


def test_out_takes_part_in_autograd():
    def into_out(data, start):
        out = start.clone()
        assert strew.torch.scatter(data, TARGET, "mul", initial=out, out=out) is out
        return out

    assert gradcheck(into_out, [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (5, 4)])


def test_autograd_notices_that_out_was_overwritten():
    out = torch.ones(3)
    product = torch.ones(3, requires_grad=True) * out
    strew.torch.scatter(torch.ones(5), TARGET, out=out)
    assert out.tolist() == [2, 0, 3]
    with pytest.raises(RuntimeError, match="inplace"):
        product.sum().backward()


def test_a_number_as_the_initial_value_has_a_gradient():
    start = torch.tensor(1.0, requires_grad=True)
    strew.torch.scatter(torch.ones(5, 2), TARGET, initial=start).sum().backward()
    assert start.grad == 6


def test_lazy_tensors_are_resolved():
    negated = torch.tensor([1j, 2j]).conj().imag
    assert not _modes.is_unobserved([negated])
    assert strew.torch.scatter(negated, [0, 0]).tolist() == [-3]


def test_results_are_ordinary_tensors():
    with torch.inference_mode():
        assert strew.torch.scatter(torch.ones(5), TARGET, out=torch.empty(3)).tolist() == [2, 0, 3]
    file = io.BytesIO()
    torch.save(strew.torch.scatter(torch.ones(5), TARGET).add_(1).share_memory_(), file)
    assert torch.load(io.BytesIO(file.getvalue())).tolist() == [3, 1, 4]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def twice(function):
    def second(*inputs):
        first = torch.autograd.grad(function(*inputs).abs().square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    return second


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["export", "trace", "make_fx"])
def test_a_trace_has_every_derivative_at_other_inputs(call, tracer):
    function, inputs = call
    examples = tuple(torch.rand_like(tensor) for tensor in inputs)
    if tracer == "export":
        traced = torch.export.export(Module(function), examples, strict=False).module()
    else:
        traced = torch.jit.trace(function, examples) if tracer == "trace" else make_fx(Module(function))(*examples)
    assert_close(with_gradients(traced, inputs), with_gradients(function, inputs))
    assert_close(torch.func.jvp(traced, inputs, examples), torch.func.jvp(function, inputs, examples))


@pytest.mark.filterwarnings("ignore")
def test_a_tracer_sees_derivatives_run(call):
    function, inputs = call
    others = tuple(torch.rand_like(tensor, requires_grad=True) for tensor in inputs)
    assert_close(make_fx(twice(function))(*others)(*inputs), twice(function)(*inputs))
    assert_close(torch.func.linearize(function, *inputs)[1](*others), torch.func.jvp(function, inputs, others)[1])


def test_batched_seeds_of_a_second_derivative(call):
    function, inputs = call

    def hessian(**options):
        return torch.autograd.functional.hessian(lambda *given: function(*given).square().sum(), inputs, **options)

    assert_close(hessian(vectorize=True), hessian())


@pytest.mark.filterwarnings("ignore")
def test_a_trace_follows_sizes_and_strides():
    def model(data, indices, nodes):
        return strew.torch.scatter(data, indices, size=nodes.size(0), initial=1.0)

    examples = (torch.ones(5, 2), TARGET[:, None].expand(5, 2), torch.ones(4))
    others = (torch.randn(5, 2), EACH, torch.ones(7))
    assert_close(torch.jit.trace(model, examples)(*others), model(*others))
    exported = torch.export.export(Module(model), examples).module()
    assert_close(exported(*others[:2], examples[2]), model(*others[:2], examples[2]))


def test_vmap_over_nothing(call):
    function, inputs = call
    assert torch.vmap(function)(*[tensor[None][:0] for tensor in inputs]).shape == (0, *function(*inputs).shape)


def test_updates_broadcast_with_a_vector_of_indices():
    column = torch.ones(5, 1, requires_grad=True)
    output = strew.torch.scatter(column, TARGET, initial=torch.zeros(3, 2))
    assert output.tolist() == [[2, 2], [0, 0], [3, 3]]
    assert torch.autograd.grad(output.sum(), column)[0].tolist() == [[2]] * 5
    assert strew.torch.scatter(1, TARGET, initial=torch.zeros(3)).tolist() == [2, 0, 3]


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "mul", "div", "none"])
def test_a_seed_that_is_nan_reaches_the_data(reduction):
    data = torch.zeros(2, requires_grad=True)
    (gradient,) = torch.autograd.grad(strew.torch.scatter(data, [0, 0], reduction), data, torch.tensor([torch.nan]))
    assert gradient[1].isnan()


def test_an_edge_outside_all_segments_gets_and_gives_no_gradient():
    x = torch.tensor([[1.0, 2.0], [torch.nan, torch.inf]], requires_grad=True)
    weight = torch.tensor([torch.nan, 3.0, 1.0], requires_grad=True)
    strew.torch.propagate(x, torch.tensor([0, 0, 1]), weight=weight, offsets=torch.tensor([1, 2])).sum().backward()
    assert (x.grad.tolist(), weight.grad.tolist()) == ([[3, 3], [0, 0]], [0, 3, 0])
