"""Embedding tables, and gradients that stay sparse."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from backend_support import Compiled, assert_same_training

import strew
import strew.torch

ROWS, WIDTH, MEMBERS = 9, 4, 24


def table(is_special=False):
    """Full of ties."""
    torch.manual_seed(0)
    values = torch.randint(-2, 3, (ROWS, WIDTH)).double()
    if is_special:
        values[0], values[3, :2], values[4, 1:3] = torch.nan, torch.nan, -torch.inf
    return values.requires_grad_()


def check(model, inputs, **options):
    compiled = Compiled(model, fullgraph=True, **options)
    assert_same_training(model, compiled, inputs)
    assert compiled.explanation.taken
    assert not compiled.explanation.left


@pytest.mark.parametrize(("padding", "sparse"), list(itertools.product([None, 0, -2], [False, True])))
def test_an_embedding(padding, sparse):
    def model(weight, ids):
        rows = F.embedding(ids, weight, padding_idx=padding, sparse=sparse)
        return (rows.sum(1, keepdim=True) * F.embedding(ids.flip(0), weight, padding_idx=padding, sparse=sparse)).sum(-1)

    check(model, [table(), torch.randint(ROWS, (6, 4))], dynamic=sparse)


@pytest.mark.parametrize("layout", ["offsets", "last offset", "matrix"])
@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize(
    ("mode", "sparse", "is_weighed"),
    [("sum", False, False), ("sum", True, True), ("mean", True, False), ("mean", False, False), ("max", False, False)],
)
def test_a_bag(layout, padding, mode, sparse, is_weighed):
    def model(weight, ids, offsets, factors):
        settings = {"mode": mode, "sparse": sparse, "padding_idx": padding, "include_last_offset": layout == "last offset"}
        return F.embedding_bag(ids, weight, offsets, per_sample_weights=factors, **settings) / 8

    weight = table(is_special=mode == "max" or padding == 0)
    ids = torch.randint(ROWS, (MEMBERS,))
    ids[:2] = 0
    offsets = torch.tensor([0, 2, 2, 3, 10, 17, MEMBERS])
    ids, offsets = {"offsets": (ids, offsets[:-1]), "last offset": (ids, offsets), "matrix": (ids.view(6, 4), None)}[layout]
    factors = torch.randn(ids.shape, dtype=torch.float64, requires_grad=True) if is_weighed else None
    check(model, [weight, ids, offsets, factors], dynamic=layout != "last offset")


def test_bags_of_one_member():
    check(lambda weight, ids: F.embedding_bag(ids, weight), [table(), torch.randint(ROWS, (3, 1))])


def test_a_product_does_not_move_onto_a_table_whose_gradient_is_sparse():
    def model(weight, ids, dense, layer):
        rows = torch.cat([F.embedding(ids, weight, sparse=True), dense[ids]], 1)
        return F.linear(rows, layer).relu()

    layer = torch.randn(3, 2 * WIDTH, dtype=torch.float64, requires_grad=True)
    check(model, [table(), torch.randint(ROWS, (50,)), table(), layer])


def test_a_second_derivative_stays_sparse():
    weight = table()
    rows = Compiled(lambda weight, ids: F.embedding(ids, weight, sparse=True).tanh())(weight, torch.randint(ROWS, (50,)))
    (gradient,) = torch.autograd.grad(rows.sum(), weight, create_graph=True)
    assert torch.autograd.grad(gradient.to_dense().square().sum(), weight)[0].is_sparse


def test_a_bag_without_a_gradient():
    check(
        lambda weight, ids: F.embedding_bag(ids, weight),
        [table().detach().bfloat16(), torch.randint(ROWS, (6, 4), dtype=torch.int32)],
    )


@pytest.mark.parametrize(("ids", "offsets"), [([0, ROWS], [0]), ([0, -1], [0]), ([0, 1], [1]), ([0, 1], [0, 3])])
def test_a_bad_bag_is_refused(ids, offsets):
    with pytest.raises(strew.Error):
        Compiled(lambda *arguments: F.embedding_bag(*arguments, padding_idx=0))(torch.tensor(ids), table(), torch.tensor(offsets))


@pytest.mark.parametrize("settings", [{"max_norm": 1.0}, {"scale_grad_by_freq": True}])
def test_what_cannot_be_done_exactly_is_left(settings):
    compiled = Compiled(lambda weight, ids: F.embedding(ids, weight, **settings).sum(1))
    compiled(table(), torch.randint(ROWS, (6, 4)))
    assert not compiled.explanation.taken


def test_a_table_that_is_also_read_densely_gets_a_dense_gradient():
    check(lambda weight, ids: F.embedding(ids, weight, sparse=True) * weight[ids], [table(), torch.randint(ROWS, (6,))])


CALLS = {
    "gather": lambda x, source, **sparse: strew.torch.gather(x, source, **sparse),
    "propagate": lambda x, source, **sparse: strew.torch.propagate(x, source, source % 7, source.float().sin(), size=7, **sparse),
    "maximum": lambda x, source, **sparse: strew.torch.propagate(x, source, source % 7, None, "max", size=7, **sparse),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("rows", "named", "count"), [(100_000, 100_000, 50), (1000, 3, 70_000), (4, 4, 70_000), (5, 5, 0)])
def test_a_sparse_gradient_has_the_bits_of_the_dense_one(name, rows, named, count):
    torch.manual_seed(0)
    x, source = torch.randn(rows, 3, requires_grad=True), torch.randint(named, (count,))
    seed = torch.randn_like(CALLS[name](x, source))
    (dense,) = torch.autograd.grad(CALLS[name](x, source), x, seed)
    (sparse,) = torch.autograd.grad(CALLS[name](x, source, sparse_grad=True), x, seed)
    assert sparse.is_coalesced()
    assert torch.equal(sparse.indices()[0], source.unique())
    assert torch.equal(sparse.to_dense(), dense)


def test_an_optimiser_takes_a_sparse_gradient_and_the_back_end_keeps_it():
    x, source = table(), torch.tensor([2, 5, 2])
    before = x.detach().clone()
    Compiled(lambda x: strew.torch.gather(x, source, sparse_grad=True) * 2)(x).sum().backward()
    torch.optim.SparseAdam([x]).step()
    assert (x != before).any(1).nonzero().flatten().tolist() == [2, 5]


def test_a_sparse_gradient_can_be_differentiated():
    def curvature(**sparse):
        x = table()
        (gradient,) = torch.autograd.grad(
            strew.torch.gather(x, torch.tensor([2, 5, 2]), **sparse).exp().sum(), x, create_graph=True
        )
        return torch.autograd.grad(gradient.to_dense().square().sum(), x)[0].to_dense()

    torch.testing.assert_close(curvature(sparse_grad=True), curvature())


def test_a_sparse_gradient_needs_whole_rows():
    with pytest.raises(strew.Error, match="vector of indices along axis 0"):
        strew.torch.gather(table(), torch.tensor([1]), axis=1, sparse_grad=True)
