"""The functions, held against NumPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import EXACT_FLOATS, INTEGERS, arrays, cases, in_layout, indices

import strew

UFUNCS = {"sum": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
EXACT = [*EXACT_FLOATS, *INTEGERS]


def assert_same_bits(actual, expected):
    expected = expected.astype(expected.dtype.newbyteorder("="))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes(), f"{actual}\nis not\n{expected}"


def at(ufunc, start, case):
    slots = start.astype(start.dtype.newbyteorder("="))
    with np.errstate(all="ignore"):
        ufunc.at(slots, case.coordinates, case.data.astype(slots.dtype))
    return slots


def counts(case):
    return np.bincount(
        np.ravel_multi_index(case.coordinates, case.slots_shape).ravel() if case.data.size else [],
        minlength=np.prod(case.slots_shape),
    ).reshape(case.slots_shape)


@given(cases(EXACT), st.sampled_from(list(UFUNCS)), st.data())
def test_scatter_into_initial_values_has_the_bits_of_ufunc_at(case, reduction, draws):
    initial = draws.draw(arrays(case.data.dtype.name, case.slots_shape))
    before = [array.copy() for array in (case.data, case.indices, initial)]
    actual = strew.scatter(case.data, case.indices, reduction, axis=case.axis, initial=initial)
    assert_same_bits(actual, at(UFUNCS[reduction], initial, case))
    assert all(map(np.array_equal, before, (case.data, case.indices, initial)))


@given(cases([*EXACT, "bool"]), st.sampled_from(["sum", "mul"]))
def test_scatter_starts_from_the_identity(case, reduction):
    start = np.full(case.slots_shape, reduction == "mul", case.data.dtype)
    actual = strew.scatter(case.data, case.indices, reduction, axis=case.axis, size=case.size)
    assert_same_bits(actual, at(UFUNCS[reduction], start, case))


@given(cases(EXACT_FLOATS))
def test_mean_is_the_sum_over_the_count(case):
    sums = at(np.add, np.zeros(case.slots_shape, case.data.dtype), case)
    expected = sums / np.maximum(counts(case), 1).astype(sums.dtype)
    assert_same_bits(strew.scatter(case.data, case.indices, "mean", axis=case.axis, size=case.size), expected)


@given(cases(["float16"]))
def test_float16_accumulates_in_float32(case):
    expected = at(np.add, np.zeros(case.slots_shape, np.float32), case).astype(np.float16)
    assert_same_bits(strew.scatter(case.data, case.indices, axis=case.axis, size=case.size), expected)


@given(cases(EXACT_FLOATS))
def test_winners_are_the_first_of_the_greatest(case):
    values, winners = strew.scatter(case.data, case.indices, "max", axis=case.axis, size=case.size, winners=True)
    expected_values = np.zeros(case.slots_shape, values.dtype)
    expected_winners = np.full(case.slots_shape, -1)
    for position in np.ndindex(case.data.shape):
        slot = tuple(coordinate[position] for coordinate in case.coordinates)
        if expected_winners[slot] < 0 or case.data[position] > expected_values[slot]:
            expected_values[slot] = case.data[position]
            expected_winners[slot] = position[case.axis]
    assert_same_bits(values, expected_values)
    assert_same_bits(winners, expected_winners)


@given(cases(EXACT), st.sampled_from(["dense", "fortran", "reversed", "every other", "swapped", "unaligned"]), st.booleans())
def test_out_is_overwritten_or_added_into(case, layout, adds):
    out = in_layout(np.ones(case.slots_shape, case.data.dtype.name), layout)
    expected = at(np.add, out if adds else np.zeros_like(out), case)
    assert strew.scatter(case.data, case.indices, axis=case.axis, initial=out if adds else None, out=out) is out
    assert np.array_equal(out, expected)


def test_out_may_overlap_the_other_arguments():
    memory = np.arange(6.0)
    strew.scatter(memory, [3, 2, 1, 0, 0, 0], out=memory[:4])
    assert memory.tolist() == [12, 2, 1, 0, 4, 5]
    memory = np.arange(4.0)
    strew.scatter([10.0], [0], initial=memory[::-1], out=memory)
    assert memory.tolist() == [13, 2, 1, 0]
    memory = np.array([2, 0, 0])
    strew.scatter([7, 8, 9], memory, out=memory)
    assert memory.tolist() == [17, 0, 7]


@given(cases([*EXACT, "float16", "bool"]), st.data())
def test_gather_is_indexing(case, draws):
    table = draws.draw(arrays(case.data.dtype.name, case.slots_shape))
    assert_same_bits(strew.gather(table, case.indices, axis=case.axis), table[case.coordinates])


@given(cases(EXACT), st.sampled_from(["sum", "mean", "max", "mul"]), st.data())
def test_a_segment_is_a_scatter_of_its_run(case, reduction, draws):
    offsets = np.sort(draws.draw(indices([case.size + 1], case.data.shape[case.axis] + 1)))
    run = np.take(case.data, np.arange(offsets[0], offsets[-1], dtype=int), case.axis)
    segments = np.repeat(np.arange(case.size), np.diff(offsets).astype(int))
    expected = strew.scatter(run, segments, reduction, axis=case.axis, size=case.size)
    assert_same_bits(strew.segment_reduce(case.data, offsets, reduction, axis=case.axis), expected)


@given(cases([*EXACT_FLOATS, "float16"]))
def test_softmax_is_within_rounding(case):
    weights = np.exp(case.data.astype(np.float64))
    totals = np.zeros(case.slots_shape)
    np.add.at(totals, case.coordinates, weights)
    actual = strew.softmax(case.data, case.indices, axis=case.axis, size=case.size)
    assert actual.dtype == case.data.dtype.name
    np.testing.assert_allclose(actual, weights / totals[case.coordinates], rtol=16 * np.finfo(actual.dtype).eps)


def test_softmax_takes_large_and_masked_scores():
    assert strew.softmax([1e30, 1e30, -np.inf, -1e30], [0, 0, 1, 1]).tolist() == [0.5, 0.5, 0, 1]


@given(
    st.sampled_from(EXACT_FLOATS),
    st.sampled_from([(), (1,), (3,), (2, 5), (0,)]),
    st.sampled_from([0, 1, 7, 40]),
    st.sampled_from(["sum", "mean", "max"]),
    st.data(),
)
def test_propagate_is_a_scatter_of_weighted_rows(dtype, row, edges, reduction, draws):
    x = draws.draw(arrays(dtype, (4, *row)))
    source = draws.draw(indices([edges], 4))
    target = draws.draw(indices([edges], 3))
    weight_row = row[: draws.draw(st.integers(0, len(row)))]
    weight = draws.draw(st.none() | arrays(dtype, (edges, *weight_row)))
    messages = x[source.astype(int)]
    if weight is not None:
        messages = weight.reshape(weight.shape + (1,) * (x.ndim - weight.ndim)) * messages
    expected = strew.scatter(messages, target, reduction, size=3)
    assert_same_bits(strew.propagate(x, source, target, weight, reduction, size=3), expected)


@given(cases(EXACT_FLOATS))
def test_an_index_stands_for_its_indices(case):
    index = pickle.loads(pickle.dumps(strew.Index(case.indices, case.size)))
    slots = strew.scatter(case.data, case.indices, "mean", axis=case.axis, size=case.size)
    assert_same_bits(strew.scatter(case.data, index, "mean", axis=case.axis), slots)
    assert_same_bits(strew.gather(slots, index, axis=case.axis), strew.gather(slots, case.indices, axis=case.axis))
    assert_same_bits(strew.softmax(case.data, index, axis=case.axis), strew.softmax(case.data, case.indices, axis=case.axis))


def test_an_index_is_a_copy():
    targets = np.array([0, 1])
    index = strew.Index(targets, 3)
    targets[:] = 99
    assert strew.propagate([1.0, 2.0, 3.0], index, index).tolist() == [1, 2, 0]


def test_the_size_defaults_to_the_largest_index_plus_one():
    assert strew.scatter([1, 2], [4, 1]).tolist() == [0, 2, 0, 0, 1]
    assert strew.scatter(np.ones((0, 3)), []).shape == (0, 3)


def test_keywords_of_scatter():
    assert strew.scatter([1, 2, 4], [0, -1, 2], size=2, out_of_range="skip").tolist() == [1, 0]
    assert strew.scatter([1, 2], [0, 0], "max", initial=[5, 5], include_initial=False).tolist() == [2, 5]
    assert strew.scatter([1.0], [1], "max", initial=-np.inf).tolist() == [-np.inf, 1]
    assert strew.scatter([1, 2, 3], [1, 1, 0], "none").tolist() == [3, 2]
    grouped = strew.scatter(np.ones((2, 1, 3)), [[0, 0, 1], [1, 1, 1]], axis=2, group_size=2)
    assert grouped.tolist() == [[[2, 1]], [[0, 3]]]


@pytest.mark.parametrize("versioned", [False, True])
def test_dlpack_objects_are_arguments(versioned):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **keywords):
            if keywords and not versioned:
                raise TypeError("unexpected keyword")
            return self.array.__dlpack__(**keywords)

    data = np.arange(6.0).reshape(2, 3)[::-1].T
    assert strew.scatter(Foreign(data), Foreign(np.array([1, 1, 0]))).tolist() == [[5, 2], [7, 1]]


def test_any_byte_but_zero_is_true():
    flags = np.array([2, 0, 255], np.uint8).view(bool)
    assert strew.scatter(flags, [0, 1, 0], "min").view(np.uint8).tolist() == [1, 0]


@pytest.mark.parametrize("shape", [(), (1,), (3,), (4, 1), (1, 3), (4, 3)])
def test_updates_broadcast_as_in_add_at(shape):
    data = np.random.default_rng(0).normal(size=shape)
    expected, out = np.ones((2, 5, 3))
    np.add.at(expected, [4, 0, 4, 1], data)
    assert strew.scatter(data, [4, 0, 4, 1], initial=out, out=out) is out
    assert_same_bits(out, expected)


def test_a_number_takes_the_dtype_of_the_table():
    counts = np.zeros(3, np.uint8)
    assert strew.scatter(1, [2, 0, 2], initial=counts, out=counts).tolist() == [1, 0, 2]
    assert strew.scatter(1, [2, 0, 2]).tolist() == [1, 0, 2]
    with pytest.raises(strew.Error, match="uint8"):
        strew.scatter(0.5, [0], initial=counts, out=counts)


@pytest.mark.parametrize("dtype", ["c8", ">c16"])
@pytest.mark.parametrize("slots", [[2, 0, 2], [[2, 0], [1, 1], [2, 1]]])
def test_complex_numbers_are_their_two_parts(dtype, slots):
    data = (np.arange(6).reshape(2, 3) * (1 - 2j) + 3j).astype(dtype).T
    for call in [strew.gather, *(lambda *given, name=name: strew.scatter(*given, name) for name in ("sum", "mean", "none"))]:
        assert_same_bits(call(data, slots), (call(data.real, slots) + 1j * call(data.imag, slots)).astype(dtype))
    assert strew.segment_reduce(data, [0, 3]).tolist() == [data.sum(0).tolist()]


@pytest.mark.parametrize(("dtype", "reduction"), [("M8[D]", "max"), ("M8[D]", "min"), ("m8[s]", "max"), ("m8[s]", "sum")])
def test_dates_and_durations_pass_nat_on(dtype, reduction):
    data = np.array([5, "NaT", -3, 9, 2], dtype)
    expected = np.array([1, 1, "NaT", 7], dtype)
    out = expected.copy()
    UFUNCS[reduction].at(expected, [0, 0, 1, 1, 2], data)
    assert_same_bits(strew.scatter(data, [0, 0, 1, 1, 2], reduction, initial=out, out=out), expected)
    assert_same_bits(strew.gather(data, [1, 0]), data[[1, 0]])


def test_a_slot_without_a_date_has_none():
    assert np.isnat(strew.scatter(np.array([0], "M8[D]"), [1], "max")).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(40))
def test_out_may_overlap_any_operand(seed):
    random = np.random.default_rng(seed)
    memory = random.integers(0, 6, 40)

    def view():
        return memory[random.integers(12, 20) :: random.choice([-2, -1, 1, 2])][:6]

    data, slots, initial, out = view(), view(), view(), view()
    initial = out if seed % 2 else initial
    expected = initial.copy()
    np.add.at(expected, slots, data)
    assert_same_bits(strew.scatter(data, slots, initial=initial, out=out), expected)
