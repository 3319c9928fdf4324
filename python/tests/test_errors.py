"""A wrong argument raises an error in Python's words."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import strew

ROWS = np.ones((3, 2), np.float32)
SLOTS = [0, 1, 1]
READ_ONLY = np.broadcast_to(np.float32(0), (2, 2))

FAULTS = [
    (lambda: strew.scatter(ROWS, [0, 1, 7], size=2), "index_out_of_range", ["7", "[0, 2)"]),
    (lambda: strew.scatter(ROWS, [0, -1, 1]), "index_out_of_range", ["-1"]),
    (lambda: strew.scatter(ROWS, ROWS[:, 0]), "dtype", ["`indices`", "float32"]),
    (lambda: strew.scatter(ROWS, [0, 1]), "shape", ["`indices`"]),
    (lambda: strew.scatter(ROWS, SLOTS, "summ"), "attribute", ["summ", "`sum`"]),
    (lambda: strew.scatter(ROWS, SLOTS, axis=2), "attribute", ["axis", "2"]),
    (lambda: strew.scatter(ROWS, SLOTS, size=-1), "attribute", ["`size`", "-1"]),
    (lambda: strew.scatter(ROWS, SLOTS, size=2**60), "limit", []),
    (lambda: strew.scatter(ROWS, [0, 1, 2**62]), "limit", []),
    (lambda: strew.scatter(ROWS, SLOTS, initial=np.ones((2, 2))), "dtype", ["`initial`", "float64", "float32"]),
    (lambda: strew.scatter(ROWS, SLOTS, initial=ROWS, size=2), "shape", ["size"]),
    (lambda: strew.scatter([1], [0], initial=[0.5]), "dtype", ["`initial`", "int64"]),
    (lambda: strew.scatter(ROWS, SLOTS, out=np.ones((2, 2))), "dtype", ["`out`", "float64", "float32"]),
    (lambda: strew.scatter(ROWS, SLOTS, out=np.ones((2, 3), np.float32)), "shape", ["`out`"]),
    (lambda: strew.scatter(ROWS, SLOTS, out=READ_ONLY), "input", ["`out`", "read-only"]),
    (lambda: strew.scatter(ROWS, SLOTS, out=[[0, 0], [0, 0]]), "input", ["`out`", "list"]),
    (lambda: strew.scatter(ROWS, SLOTS, out_of_range="clip"), "attribute", ["`out_of_range`", "skip"]),
    (lambda: strew.scatter(ROWS, SLOTS, ties="last"), "attribute", ["`ties`", "first"]),
    (lambda: strew.scatter(ROWS, SLOTS, winners=True), "attribute", ["winners"]),
    (lambda: strew.scatter(ROWS, SLOTS, group_size=2, axis=1), "shape", ["`group_size`"]),
    (lambda: strew.scatter(ROWS.astype(np.complex64), SLOTS, "max"), "dtype", ["`data`", "complex64"]),
    (lambda: strew.scatter(np.zeros(3, "M8[D]"), SLOTS), "dtype", ["datetime64[D]", "max"]),
    (lambda: strew.scatter(np.ma.masked_equal([1, 2, 3], 2), SLOTS), "input", ["`data`", "masked"]),
    (lambda: strew.gather(ROWS, np.ma.masked_equal(SLOTS, 0)), "input", ["`indices`", "masked"]),
    (lambda: strew.scatter(ROWS, (SLOTS, SLOTS)), "input", ["`indices`", "tuple"]),
    (lambda: strew.gather(ROWS, (0, 1)), "input", ["`indices`", "tuple"]),
    (lambda: strew.scatter(np.ones((2, 3, 4)), np.zeros((2, 3), int)), "shape", ["`indices`", "vector"]),
    (lambda: strew.scatter(ROWS, SLOTS, initial=np.ones((2, 3), np.float32)), "shape", ["`data`", "(3, 3)"]),
    (lambda: strew.scatter(ROWS, SLOTS, out=as_strided(ROWS.copy(), (2, 2), (4, 4))), "input", ["share memory"]),
    (lambda: strew.scatter([[1], [2, 3]], [0, 0]), "input", ["`data`"]),
    (lambda: strew.scatter(None, SLOTS), "dtype", ["`data`"]),
    (lambda: strew.scatter(1.0, 0), "attribute", ["axis"]),
    (lambda: strew.scatter(ROWS, strew.Index(SLOTS, 2), size=3), "shape", ["2", "3"]),
    (lambda: strew.gather(ROWS, [3]), "index_out_of_range", ["3", "[0, 3)"]),
    (lambda: strew.gather(ROWS, [-1]), "index_out_of_range", ["-1"]),
    (lambda: strew.gather(ROWS, np.zeros((1, 3), int)), "shape", ["`indices`"]),
    (lambda: strew.segment_reduce(ROWS, [0, 2, 1]), "index_out_of_range", ["offset"]),
    (lambda: strew.segment_reduce(ROWS, [0, 4]), "index_out_of_range", ["offset"]),
    (lambda: strew.segment_reduce(ROWS, [0.0, 3.0]), "dtype", ["`offsets`", "float64"]),
    (lambda: strew.segment_reduce(ROWS, []), "shape", ["`offsets`"]),
    (lambda: strew.softmax([1, 2], [0, 0]), "dtype", ["`data`", "int64"]),
    (lambda: strew.propagate(ROWS, [3], [0]), "index_out_of_range", ["3"]),
    (lambda: strew.propagate(ROWS, [0.5], [0]), "dtype", ["`source`", "float64"]),
    (lambda: strew.propagate(ROWS, [0], [0, 1]), "shape", ["`target`"]),
    (lambda: strew.propagate(ROWS, [0], [0], np.ones(1)), "dtype", ["`weight`", "float64", "float32"]),
    (lambda: strew.propagate(ROWS, [0], [0], [1.0, 2.0]), "shape", ["`weight`"]),
    (lambda: strew.Index([0, 2], 2), "index_out_of_range", ["2", "[0, 2)"]),
    (lambda: strew.set_num_threads(0), "limit", ["threads"]),
    (lambda: strew.Graph.load("no such graph.json"), "io", ["no such graph.json"]),
    (lambda: strew.Graph.from_json("{"), "parse", ["line 1"]),
    (lambda: strew.infer("Add", ["f32[2]", "f32[3]"]), "shape", []),
]
BUILT_IN = {"index_out_of_range": IndexError, "limit": MemoryError, "io": OSError}


@pytest.mark.parametrize(("call", "code", "words"), FAULTS)
def test_a_fault_has_its_code_its_class_and_its_words(call, code, words):
    with pytest.raises(strew.Error) as caught:
        call()
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.code == code, error
        assert isinstance(error, BUILT_IN.get(code, ValueError))
        assert [word for word in words if word not in str(error)] == [], error


@pytest.mark.parametrize("keyword", ["axis", "size", "reduction"])
def test_an_argument_of_the_wrong_type_is_named(keyword):
    with pytest.raises((TypeError, strew.Error), match=keyword):
        strew.scatter(ROWS, SLOTS, **{keyword: 1.5})


@pytest.mark.parametrize("adds", [False, True])
def test_an_error_leaves_out_unchanged(adds):
    out = np.full(4, 5.0)
    indices = np.zeros(100_000, int)
    indices[-1] = 4
    with pytest.raises(IndexError):
        strew.scatter(np.ones(len(indices)), indices, initial=out if adds else None, out=out)
    assert out.tolist() == [5] * 4
