"""Each entry of the translation table, inside a region, against eager mode."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import Compiled, assert_same_training

import strew.torch
from strew import torch_scatter

NODES, EDGES, WIDTH = 5, 14, 4
TARGETS = torch.arange(EDGES) % NODES


def small_integers(*shape, dtype=torch.float64):
    """Full of ties, zeros and values on a bound."""
    return torch.randint(-2, 3, shape).to(dtype).requires_grad_(dtype.is_floating_point)


def graph():
    torch.manual_seed(0)
    # No edge reaches the last node.
    return torch.randint(NODES, (EDGES,)), torch.randint(NODES - 1, (EDGES,))


def spread(index, like):
    return index.view(-1, 1).expand_as(like)


def check_all_taken(function, inputs, **tolerances):
    compiled = Compiled(function, fullgraph=True)
    assert_same_training(function, compiled, inputs, **tolerances)
    assert not compiled.explanation.left
    return compiled.explanation.taken


MESSAGES = {
    "add": lambda a, b: torch.add(a, b, alpha=3) + 1,
    "sub": lambda a, b: torch.sub(a, b, alpha=0.5) - 2,
    "rsub": lambda a, b: 1 - a,
    "mul": lambda a, b: a * b[:, :1] * 2,
    "div": lambda a, b: a / (b + 3) / 7,
    "reciprocal": lambda a, b: 2 / (a + 3),
    "unary": lambda a, b: (-a).abs().exp().log().tanh() + b.sigmoid(),
    "roots": lambda a, b: (a + 3).sqrt() + (b + 3).rsqrt(),
    "powers": lambda a, b: a**2 + a**3 + (b + 3) ** 0.5 + (b + 3) ** -0.5 + (b + 3) ** -1 + (b + 3) ** 1.5,
    "extrema": lambda a, b: torch.maximum(a, b) + 2 * torch.minimum(a, b),
    "clamp": lambda a, b: a.clamp(-1, 1) + b.clamp(max=1) + a.clamp_min(0) + b.clamp_max(0) + a.clamp(1, 0),
    "relu": lambda a, b: a.relu() + F.leaky_relu(b, 0.3) + F.hardtanh(a) + F.relu6(b),
    "curves": lambda a, b: F.elu(a, 2.0) + F.selu(b) + F.silu(a),
    "gelu": lambda a, b: F.gelu(a) + F.gelu(b, approximate="tanh"),
    "softplus": lambda a, b: F.softplus(a) + F.softplus(b, beta=2, threshold=3),
    "special": lambda a, b: a.sin() * b.cos() + a.erf() + b.expm1() + (a + 2).log1p(),
    "softmax": lambda a, b: a.softmax(1) * b,
    "comparisons": lambda a, b: a * (a < b) + b * (a <= 0.5) + a * (a > b) * 2 + b * (a >= 1) + (a == b) + (a != 0),
    "logic": lambda a, b: torch.where(((a > 0) & (b > 0)) | ~(a > -2), a, b),
    "masked_fill": lambda a, b: a.masked_fill(b > 0, 5) + torch.where(a > 0, b, 0.5),
    "detach": lambda a, b: a * (a + b).detach(),
    "casts": lambda a, b: a.float().double() + (b > 0).long() + b.bool() + a.clone(),
    "fills": lambda a, b: a * torch.full_like(a, 3) + torch.ones_like(b) + b.new_zeros(1),
    "sums": lambda a, b: a * b.sum(1, keepdim=True) + a.mean(-1).unsqueeze(1),
    "row extrema": lambda a, b: a * b.amax(1, keepdim=True) + a.amin(1, keepdim=True),
    "norm": lambda a, b: a * (a[:, :1] * b).norm(dim=1, keepdim=True),
    "heads": lambda a, b: (a.view(-1, 2, 2) * b.view(-1, 2, 2).sum(-1, keepdim=True)).flatten(1),
    "columns": lambda a, b: torch.cat([a[:, 1::2], b[:, -1].unsqueeze(-1), b[:, 0, None]], 1),
    "in place": lambda a, b: a.mul(2).add_(b).pow_(2).masked_fill_(b == 0, 1).relu_(),
    "dropout": lambda a, b: F.dropout(a * b, 0.4) + F.dropout(b.sum(1, keepdim=True)),
    "layer_norm": lambda a, b: F.layer_norm(a, (WIDTH,)) + F.layer_norm(b, (WIDTH,), a.new_ones(WIDTH) * 2, a.new_ones(WIDTH)),
    "log_softmax": lambda a, b: a.log_softmax(1) * b,
    "stack": lambda a, b: torch.stack([a, b], -1).sum(-1) * torch.stack([a[:, :2], b[:, 2:]], 1).flatten(1),
    "chunk": lambda a, b: torch.cat([torch.mul(*a.chunk(2, 1)), b.split([1, 2, 1], -1)[1]], 1) + a.unbind(1)[2][:, None],
    "max of a row": lambda a, b: a * b.max(1, keepdim=True).values + sum(a.min(-1))[:, None],
}


@pytest.mark.parametrize("name", MESSAGES)
def test_messages(name):
    def layer(x, source, target):
        return torch.zeros_like(x).index_add(0, target, MESSAGES[name](x[source], x[target]))

    source, target = graph()
    taken = check_all_taken(layer, [small_integers(NODES, WIDTH), source, target])
    assert len(taken) == 1


SPECIAL = [torch.nan, torch.inf, -torch.inf, 0.0, 1.0, -2.0]
# At a NaN, PyTorch's gradients of these differ between its vector loop and the scalar one after it.
UNSETTLED_AT_NAN = {"hardtanh", "elu"}
FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("abs", "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log", "log1p", "neg")},
    **{name: getattr(torch, name) for name in ("sin", "cos", "erf", "relu", "sigmoid", "tanh", "square")},
    **{name: getattr(F, name) for name in ("leaky_relu", "hardtanh", "elu", "silu", "gelu", "softplus")},
    **{f"power {exponent}": lambda a, exponent=exponent: a**exponent for exponent in (0, 1, 3, -1, -2, 0.5, -0.5, 1.5)},
    "gelu by tanh": lambda a: F.gelu(a, approximate="tanh"),
    "clamp": lambda a: a.clamp(-1, 1),
    "clamp to NaN": lambda a: a.clamp(min=torch.nan),
    **{
        name: lambda a, name=name: getattr(torch, name)(a[:, :1], a[:, 1:])
        for name in ("maximum", "minimum", "mul", "div", "pow")
    },
    **{name: lambda a, name=name: getattr(torch, name)(a, dim=1, keepdim=True) for name in ("amax", "amin", "mean", "norm")},
    "softmax": lambda a: a.softmax(1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_at_special_values(name):
    def layer(x, index):
        messages = FUNCTIONS[name](x)
        return torch.zeros_like(messages).index_add(0, index, messages)

    values = torch.tensor(SPECIAL[name in UNSETTLED_AT_NAN :], dtype=torch.float64)
    x = torch.cartesian_prod(values, values).requires_grad_()
    compiled = Compiled(layer, fullgraph=True)

    def observe(function):
        y = function(x, torch.arange(len(x)))
        return y, [torch.autograd.grad(y, x, torch.full_like(y, seed), retain_graph=True) for seed in (1.5, 0, torch.nan)]

    torch.testing.assert_close(observe(compiled), observe(layer), equal_nan=True)
    assert (compiled.explanation.taken[0].ops == ["index_add"]) == (name in ("pow", "power 0", "clamp to NaN"))


@pytest.mark.parametrize(
    "message",
    [
        lambda m: torch.rsub(m * 1.001, TARGETS[:, None]),
        lambda m: torch.rsub(m * 1.001, torch.tensor(1)),
        lambda m: (m * 100).to(torch.uint8).double(),
        lambda m: (m.float() * 1e-30).mul_(torch.full((EDGES, 1), 1e45, dtype=torch.float64)),
        lambda m: m * (m == 1j),
    ],
)
def test_corners_of_dtypes(message):
    def layer(x, source):
        messages = message(x[source])
        return messages.new_zeros(NODES, WIDTH).index_add(0, TARGETS, messages)

    assert_same_training(layer, Compiled(layer), [small_integers(NODES, WIDTH), graph()[0]])


def test_a_table_of_2_to_the_31_elements_is_left():
    def read(table, index):
        return table.gather(0, index) + table.gather(0, index - 1)

    compiled = Compiled(read, dynamic=True)
    for size in (5, 2**31 + 8):
        table = torch.zeros(1, dtype=torch.uint8).expand(size)
        assert compiled(table, torch.tensor([1, size - 1])).tolist() == [0, 0]
    assert len(compiled.explanation.taken) == 1


@pytest.mark.parametrize("is_special", [False, True])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduction", ["sum", "prod", "mean", "amax", "amin"])
def test_reductions(reduction, include_self, is_special):
    def layer(initial, updates, vector, elements):
        options = {"reduce": reduction, "include_self": include_self}
        return (
            initial.scatter_reduce(0, spread(vector, updates), updates, **options),
            initial.new_zeros(NODES, WIDTH).scatter_reduce_(0, spread(vector, updates), updates, **options),
            initial.scatter_reduce(0, elements, updates, **options),
        )

    _, target = graph()
    elements = torch.randint(NODES, (EDGES, WIDTH))
    values = [small_integers(NODES, WIDTH), small_integers(EDGES, WIDTH)]
    if is_special:
        values = [torch.tensor(SPECIAL + [-torch.inf] * 6)[torch.randint(12, like.shape)].requires_grad_() for like in values]
    if reduction == "prod":
        assert_same_training(layer, Compiled(layer), [*values, target, elements])
        values = [tensor.detach() for tensor in values]
    check_all_taken(layer, [*values, target, elements])


OWN_FUNCTIONS = {
    "scatter": lambda x, i, j: strew.torch.scatter(x[i].sin(), j, "max", size=NODES, ties="first") * 2,
    "initial values": lambda x, i, j: strew.torch.scatter(x[i], j, "mean", initial=x * 2),
    "gather": lambda x, i, j: torch.zeros_like(x).index_add(0, j, strew.torch.gather(x, i).exp()),
    "softmax": lambda x, i, j: strew.torch.scatter(strew.torch.softmax(x[i], j, size=NODES) * x[i], j, size=NODES),
    "dots": lambda x, i, j: strew.torch.propagate(x, i, j, strew.torch.gather_dot(x, x, i, j).sigmoid()),
    "segments": lambda x, i, j: strew.torch.segment_reduce(x[i] * x[j], j.sort().values[::4]),
    "the drop-in's sum": lambda x, i, j: torch_scatter.scatter_add(2 * x[i], j, 0, dim_size=NODES),
    "the drop-in's maximum": lambda x, i, j: torch_scatter.scatter_max(x[i] * x[j], j, 0, dim_size=NODES),
    "the drop-in's softmax": lambda x, i, j: torch_scatter.scatter_softmax(x[i] * x[j], j, 0, dim_size=NODES),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", OWN_FUNCTIONS)
def test_strews_own_functions_join_a_region(name, dynamic):
    source, target = graph()
    compiled = Compiled(OWN_FUNCTIONS[name], fullgraph=True, dynamic=dynamic)
    assert_same_training(OWN_FUNCTIONS[name], compiled, [small_integers(NODES, WIDTH), source, target])
    assert (len(compiled.explanation.taken), compiled.explanation.left) == (1, [])


INDEXING = {
    "index_select on a later axis": lambda x, i, j: x.index_select(1, j % WIDTH),
    "negative index": lambda x, i, j: x[i - NODES] * x[:, j % WIDTH - WIDTH].sum(),
    "index of two axes": lambda x, i, j: x[i.view(2, -1)],
    "int32 index": lambda x, i, j: x.index_select(0, i.int()),
    "gather of rows": lambda x, i, j: x.gather(0, i.view(-1, 1).expand(-1, WIDTH)),
    "gather of a corner": lambda x, i, j: x.gather(0, i.view(-1, 2)),
    "gather of repeated corners": lambda x, i, j: x.gather(0, i.view(-1, 1).expand(-1, 2)),
    "embedding": lambda x, i, j: F.embedding(i.view(2, -1), x),
    "index_add with alpha": lambda x, i, j: x.index_add(0, j, x[i], alpha=2),
    "index_add on a later axis": lambda x, i, j: x.index_add(1, j % WIDTH, x[:, i % WIDTH]),
    "index_reduce": lambda x, i, j: x.index_reduce(0, j, x[i], "amax", include_self=False),
    "index_put": lambda x, i, j: x.index_put((j - NODES,), x[i], accumulate=True),
    "index_put of one row": lambda x, i, j: x.index_put((j,), x[0], accumulate=True),
    "scatter of a short index": lambda x, i, j: x.detach().scatter_add(0, j[:6].view(3, 2), x.detach()),
    "integers": lambda x, i, j: i.new_zeros(NODES).scatter_add(0, j, i).scatter_reduce(0, j, -i, "mean"),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", INDEXING)
def test_indexing(name):
    source, target = graph()
    assert check_all_taken(INDEXING[name], [small_integers(NODES, WIDTH), source, target])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32])
def test_dtypes(dtype):
    def layer(x, source, target):
        return torch.zeros_like(x).index_add(0, target, x[source] * x[target] + 1) / 3

    source, target = graph()
    check_all_taken(layer, [small_integers(NODES, WIDTH, dtype=dtype), source, target], rtol=0.02, atol=0.02)
