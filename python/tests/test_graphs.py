"""Graphs, programs and plans."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import strew

NEIGHBOURS = Path(__file__).parents[2] / "examples" / "neighbours" / "graph.json"
INPUTS = {"messages": np.array([[1, 10], [2, 20], [3, 30]], np.float32), "targets": np.array([0, 0, 3])}
NODES = [[3, 30], [0, 0], [0, 0], [3, 30]]


@pytest.fixture
def graph():
    return strew.Graph.load(NEIGHBOURS)


def test_a_graph_tells_its_types(graph):
    assert str(graph.type_of("nodes")) == "f32[4, 2]"
    assert graph.inputs == {"messages": strew.Type("f32[edges, 2]"), "targets": strew.Type("i64[edges]")}
    assert (graph.types["messages"].dtype, graph.types["messages"].shape) == ("float32", ("edges", 2))


def test_one_op_is_inferred_alone():
    assert strew.infer("ScatterReduce", ["f32[E, 8]", strew.Type("i64[E]")], axis=0, axis_size=4) == [strew.Type("f32[4, 8]")]
    assert strew.infer("Transpose", ["f32[2, 3, 4]"], perm=(2, 0, 1)) == [strew.Type("f32[4, 2, 3]")]


def test_a_graph_survives_every_format(graph, tmp_path):
    graph.save(tmp_path / "graph.json")
    graph.save(tmp_path / "graph.onnx")
    copies = [
        strew.Graph.load(tmp_path / "graph.json"),
        strew.Graph.load(str(tmp_path / "graph.onnx")),
        strew.Graph.from_onnx(graph.to_onnx()),
        strew.Graph.from_json(graph.to_json()),
        strew.Graph.from_dict(graph.to_dict()),
        pickle.loads(pickle.dumps(graph)),
    ]
    for copy in copies:
        assert copy.compile().run(INPUTS)["nodes"].tolist() == NODES


def test_an_optimised_graph_gives_the_same(graph):
    optimised = graph.with_sizes({"edges": 3}).optimized()
    assert str(optimised.inputs["targets"]) == "i64[3]"
    assert optimised.compile().run(INPUTS)["nodes"].tolist() == NODES


def test_a_graph_tells_what_it_assumes():
    inputs = {"a": {"dtype": "f32", "shape": [2, "N"]}, "b": {"dtype": "f32", "shape": ["M", 2]}}
    nodes = [{"op": "MatMul", "inputs": ["a", "b"], "outputs": ["c"]}]
    (assumption,) = strew.Graph.from_dict({"inputs": inputs, "nodes": nodes, "outputs": ["c"]}).assumptions
    assert assumption["node"] == "c"
    assert sorted(assumption["text"].split()) == ["==", "M", "N"]


def test_a_program_pickles_with_its_options(graph):
    program = pickle.loads(pickle.dumps(graph.compile(target="ipu-mk2", threads=2)))
    assert program.run(INPUTS)["nodes"].tolist() == NODES
    assert "ipu-mk2" in repr(program.plan({"edges": 3}))


@pytest.mark.parametrize("wrt", [["messages"], "messages"])
def test_a_gradient_graph_runs(graph, wrt):
    outputs = graph.grad(wrt).compile().run({**INPUTS, "nodes.grad": np.arange(8.0).reshape(4, 2)})
    assert outputs["messages.grad"].tolist() == [[0, 1], [0, 1], [6, 7]]


SCALED = {
    "inputs": {"x": {"dtype": "f32", "shape": [2]}},
    "constants": {"w": np.array([2, 3], np.float32)},
    "nodes": [{"op": "Mul", "inputs": ["w", "x"], "outputs": ["y"]}, {"op": "Neg", "inputs": ["x"], "outputs": ["z"]}],
    "outputs": ["y", "z"],
}


def test_forward_mode_of_one_output():
    outputs = strew.Graph.from_dict(SCALED).tangent(of=["y"]).compile().run({"x": [1, 1], "x.tangent": [1, 10]})
    assert list(outputs) == ["y", "z", "y.tangent"]
    assert outputs["y.tangent"].tolist() == [2, 30]


def test_parameters_are_trained_and_stored(tmp_path):
    model = strew.Graph.from_dict(SCALED)
    assert model.parameters == ["w"]
    step = model.grad(of=["y"], parameters=True).compile()
    weights = {"w": model.constant("w") - step.run({"x": [5, 7], "y.grad": [1, 1]})["w.grad"]}
    strew.save_tensors(tmp_path / "weights.safetensors", weights)
    assert strew.load_tensors(tmp_path / "weights.safetensors")["w"].tolist() == [-3, -4]
    for source in (weights, tmp_path / "weights.safetensors"):
        assert model.with_weights(source).constant("w").tolist() == [-3, -4]


def test_results_share_no_memory_with_inputs_or_constants():
    parts = {
        "inputs": {"x": {"dtype": np.dtype("f4"), "shape": (2,)}},
        "constants": {"c": np.array([1, 2], np.float32)},
        "nodes": [{"op": "Identity", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": ["x", "y", "c"],
    }
    program = strew.Graph.from_dict(parts).compile()
    x = np.zeros(2, np.float32)
    for result in program.run({"x": x}).values():
        result += 10
        assert result.max() < 20
    assert x.tolist() == [0, 0]
    assert program.run({"x": x})["c"].tolist() == [1, 2]


def test_a_plan_draws_itself(graph):
    plan = graph.compile(target="ipu-mk2").plan(inputs=INPUTS)
    assert "<svg" in plan._repr_svg_()
    assert plan.to_dict()["steps"][0]["kind"] == "scatter"


def test_a_lowered_program_is_stored_and_run(graph, tmp_path):
    lowered = graph.compile().lower(inputs=INPUTS)
    lowered.save(tmp_path / "program.json")
    for copy in (strew.LoweredProgram.load(tmp_path / "program.json", threads=2), pickle.loads(pickle.dumps(lowered))):
        assert str(copy.inputs["targets"]) == "i64[3]"
        assert copy.run(INPUTS)["nodes"].tolist() == NODES


def test_a_lowered_program_takes_tiles_that_cover_it(graph):
    parts = graph.compile().lower({"edges": 3}).to_dict()
    (step,) = parts["steps"]
    whole = {"groups": [0, 1], "columns": [0, 2], "updates": [0, 3]}
    step["tiles"] = [{"tile": 0, "slots": [0, 1], **whole}, {"tile": 1, "slots": [1, 4], **whole}]
    outputs, trace = strew.LoweredProgram.from_dict(parts).trace(INPUTS)
    assert outputs["nodes"].tolist() == NODES
    assert trace["nodes/tile0"].tolist() == [[[3, 30]]]

    del step["tiles"][0]
    with pytest.raises(strew.Error) as caught:
        strew.LoweredProgram.from_dict(parts)
    assert caught.value.code == "program"


def test_a_profile_has_each_step(graph):
    (step,) = graph.compile().profile(INPUTS)
    assert (step["kind"], step["node"], type(step["seconds"])) == ("scatter", "aggregate", float)


def test_a_fault_names_its_node(graph):
    with pytest.raises(IndexError) as caught:
        graph.compile().run({**INPUTS, "targets": [0, 0, 4]})
    assert caught.value.node == "aggregate"


def test_wrong_options_are_refused(graph):
    with pytest.raises(strew.Error, match="`order`.*exact"):
        graph.compile(order="any")
    with pytest.raises(strew.Error, match="`threads` is -1"):
        graph.compile(threads=-1)
    with pytest.raises(TypeError, match="thread"):
        graph.compile(thread=1)
