"""Long sums, and the kernels that fold by slot."""

import numpy as np
import pytest
import torch

import strew
import strew.torch


def left_fold(data, indices, size):
    sums = np.zeros((size, *data.shape[1:]), data.dtype)
    np.add.at(sums, indices, data)
    return sums


def kahan(first, *others):
    total = first
    excess = np.float32(0)
    for other in others:
        term = other - excess
        larger = total + term
        excess = (larger - total) - term
        total = larger
    return total


def as_the_manual_says(data, indices, size, sections):
    starts = [-(-section * len(data) // sections) for section in range(1, sections)]

    def section_total(own):
        runs = np.split(own, range(256, len(own) + 1, 256))
        return kahan(*(np.cumsum(run)[-1] if len(run) else np.float32(0) for run in runs))

    parts = list(zip(np.split(data, starts), np.split(indices, starts), strict=True))
    return np.array([kahan(*(section_total(values[named == slot]) for values, named in parts)) for slot in range(size)])


@pytest.mark.parametrize(("count", "size", "sections"), [(5000, 3, 1), (70_001, 5, 2), (140_003, 300, 4), (70_001, 300, 1)])
def test_the_manual_gives_the_bits(count, size, sections):
    rng = np.random.default_rng(count)
    data = rng.standard_normal(count, np.float32)
    indices = (rng.random(count) ** 3 * size).astype(np.int64)
    assert strew.scatter(data, indices, size=size).tobytes() == as_the_manual_says(data, indices, size, sections).tobytes()


def test_the_exact_order_is_the_left_fold():
    tenths = np.full(300_000, 0.1, np.float32)
    indices = np.zeros(len(tenths), np.int64)
    drifted = left_fold(tenths, indices, 1)
    assert abs(drifted[0] - 30_000) > 10
    assert strew.scatter(tenths, indices, order="exact") == drifted
    assert strew.segment_reduce(tenths, [0, len(tenths)], order="exact") == drifted
    assert strew.scatter(tenths, indices)[0] == pytest.approx(30_000, rel=2e-5)


def test_a_gradient_is_a_long_sum_too():
    table = torch.zeros(1, requires_grad=True)
    strew.torch.gather(table, torch.zeros(300_000, dtype=torch.int64)).backward(torch.full((300_000,), 0.1))
    assert table.grad.item() == pytest.approx(30_000, rel=2e-5)


@pytest.mark.parametrize("width", [1, 3, 16, 70])
def test_offsets_targets_and_a_prepared_index_give_the_same_bits(width):
    rng = np.random.default_rng(width)
    x = rng.standard_normal((200, width), np.float32)
    source, target = rng.integers(200, size=(2, 4000))
    weight = rng.standard_normal(4000, np.float32)
    expected = left_fold(weight[:, None] * x[source], target, 200).tobytes()

    prepared = (strew.Index(source, 200), strew.Index(target, 200))
    # An `Index` is sorted only once it has been used often enough.
    for _ in range(12):
        assert strew.propagate(x, *prepared, weight).tobytes() == expected

    by_target = np.argsort(target, kind="stable")
    offsets = np.searchsorted(target[by_target], np.arange(201))
    assert strew.propagate(x, source[by_target], target[by_target], weight[by_target]).tobytes() == expected
    assert strew.propagate(x, source[by_target], weight=weight[by_target], offsets=offsets).tobytes() == expected


@pytest.mark.parametrize("edges", [{}, {"target": [0], "offsets": [0, 1]}])
def test_propagate_takes_targets_or_offsets(edges):
    with pytest.raises(TypeError, match="offsets"):
        strew.propagate([1.0], [0], **edges)


def test_gather_dot_multiplies_float16_in_float32():
    dots = strew.gather_dot(np.float16([[300, -300, 1]]), np.float16([[300, 300, 2]]), [0], [0])
    assert (dots.dtype, dots.tolist()) == (np.float16, [2.0])


@pytest.mark.parametrize("row", [(1,), (64,), (4, 19)])
def test_gather_dot(row):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((30, *row))
    b = rng.standard_normal((20, *row))
    a_indices = rng.integers(30, size=500)
    b_indices = rng.integers(20, size=500)
    np.testing.assert_allclose(strew.gather_dot(a, b, a_indices, b_indices), (a[a_indices] * b[b_indices]).sum(-1), atol=1e-12)
    with pytest.raises(IndexError):
        strew.gather_dot(a, b, [0], [20])
