"""strew as the judge of another kernel, and what a compiler reads of a graph."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import strew

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_kernel"
GRAPH = EXAMPLE / "graph.json"


def command(*words, folder=None):
    environment = os.environ | ({"TMPDIR": str(folder)} if folder else {})
    return subprocess.run([sys.executable, "-m", "strew", *map(str, words)], capture_output=True, text=True, env=environment)


def python(*words):
    return shlex.join([sys.executable, *map(str, words)])


def test_the_right_kernel_passes():
    done = command("fuzz", "--against", python(EXAMPLE / "kernel.py"), "--like", GRAPH, "--cases", 30)
    assert (done.returncode, done.stdout) == (0, "30 passed, 0 unsupported, 0 failed\n"), done.stderr


@pytest.mark.parametrize("fault", ["lost-duplicates", "narrow-index", "no-tail-loop", "skipped-nan"])
def test_each_fault_is_found_and_shrunk(fault, tmp_path):
    case = tmp_path / "case.json"
    done = command("fuzz", "--against", python(EXAMPLE / "kernel.py", "--fault", fault), "--like", GRAPH, "-o", case)
    assert done.returncode == 1, done.stderr
    assert json.loads(case.read_text())["inputs"]["indices"]["shape"][0] <= 3
    assert command("test", case).returncode == 0


def test_strew_passes_the_cases_of_every_op():
    own = python(
        "-c", "import sys; from strew._native import command_line as c; a = sys.argv; c(['run', a[1], '-i', a[2], '-o', a[3]])"
    )
    done = command("fuzz", "--against", own, "--cases", 40, "--seed", 1)
    assert (done.returncode, done.stdout) == (0, "40 passed, 0 unsupported, 0 failed\n"), done.stdout + done.stderr


@pytest.mark.skipif(os.name != "posix", reason="the commands are a shell's")
@pytest.mark.parametrize(
    ("kernel", "report"),
    [
        ("no-such-command", "`no-such-command` cannot be run"),
        ("sh -c 'echo boom >&2; kill -SEGV $$'", "boom"),
        ("true", "wrote no outputs.npz"),
        ("sh -c 'echo text > $2'", "cannot be read"),
        ("sh -c 'cp $1 $2'", "`table` is missing"),
        (python("-c", "import numpy, sys; numpy.savez(sys.argv[3], table=numpy.zeros(1, 'f4'))"), "is f32[1], but must be f32["),
        ("sh -c 'exit 3'", "supports none of the 5 cases"),
    ],
)
def test_a_broken_command_gets_a_report_and_leaves_no_file(kernel, report, tmp_path):
    done = command("fuzz", "--against", kernel, "--like", GRAPH, "--cases", 5, folder=tmp_path)
    assert done.returncode == 1
    assert report in done.stdout + done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="the command is a shell's")
def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    beats = tmp_path / "beats"
    kernel = shlex.join(["sh", "-c", f"(while true; do echo >> {shlex.quote(str(beats))}; sleep 0.02; done) & wait"])
    done = command("fuzz", "--against", kernel, "--like", GRAPH, "--timeout", 0.3)
    assert done.returncode == 1
    assert "timed out" in done.stdout
    size = beats.stat().st_size
    time.sleep(0.2)
    assert beats.stat().st_size == size


def test_the_judge_from_python_and_from_the_command_line(tmp_path):
    inputs = {"rows": np.float32([[1], [np.nan]]), "indices": np.int64([1, 1])}
    program = strew.Graph.load(GRAPH).compile()
    assert program.judge(inputs, {"table": np.float32([[0], [np.nan]])}, {"slots": 2})
    verdict = program.judge(inputs, {"table": np.float32([[0], [1]])}, {"slots": 2})
    assert not verdict
    assert (verdict.findings[0]["position"], verdict.findings[0]["allowed"]) == ([1, 0], "NaN")

    np.savez(tmp_path / "inputs.npz", **inputs)
    np.save(tmp_path / "mine.npy", np.float32([[0], [1]]))
    done = command("judge", GRAPH, "-i", tmp_path / "inputs.npz", "--dim", "slots=2", "--outputs", tmp_path / "mine.npy")
    assert (done.returncode, done.stdout.strip()) == (1, repr(verdict))

    np.savez(tmp_path / "outputs.npz", table=np.float32([[0], [np.nan]]))
    strew.Graph.load(GRAPH).with_sizes({"slots": 2}).save(tmp_path / "graph.json")
    (tmp_path / "case.json").write_text(json.dumps({"graph": "graph.json", "inputs": "inputs.npz", "outputs": "outputs.npz"}))
    assert command("test", tmp_path / "case.json").stdout == "1 passed, 0 failed\n"


def test_a_built_graph_shows_its_setup_and_mappers():
    builder = strew.GraphBuilder()
    rows = builder.input("<rows>&", "f32[E, 4]")
    indices = builder.input("indices", "i64[E]")
    with pytest.raises(strew.Error, match="did you mean `axis`"):
        builder.node("best", "ScatterReduce", [rows, indices], dim=0, axis_size=3)
    with pytest.raises(strew.Error, match="its default is -1"):
        builder.node(
            "best",
            "ScatterReduce",
            [builder.constant("c", np.ones((5, 4), "f4")), builder.constant("i", np.zeros(5, int))],
            axis_size=3,
        )
    best, winners = builder.node(
        ["best", "winners"], "ScatterReduce", [rows, indices], axis=0, axis_size=builder.size("N"), reduction="max"
    )
    graph = builder.finish([best, winners])
    assert "best: f32[N, 4], winners: i64[N, 4] = ScatterReduce(<rows>&, indices, axis=0, axis_size=N, reduction=max)" in str(
        graph
    )

    (node,) = graph.nodes
    (grad_op,) = node.grad_ops
    assert [(entry["kind"], entry["index"]) for entry in grad_op["input_mapper"]] == [
        ("output_grad", 0),
        ("input", 1),
        ("input", 0),
        ("output", 0),
    ]
    assert (grad_op["op"], grad_op["output_map"]) == ("ScatterReduceGrad", [0])
    inferred = strew.infer("ScatterReduce", ["f32[E, 4]", "i64[E]"], axis=-2, axis_size="N", reduction="amax")
    assert (inferred, inferred.setup, inferred.assumptions) == ([best.type, winners.type], node.setup, [])
    assert node.setup["backward_shape"] == ["E", 4]

    texts = [element.text for element in ElementTree.fromstring(graph._repr_svg_()).iter("{http://www.w3.org/2000/svg}text")]
    assert "slot 2 takes input 0, <rows>&" in texts


def test_check_takes_a_size_for_an_attribute_and_warns_of_one_that_is_contradicted(tmp_path):
    node = {"op": "ScatterReduce", "inputs": ["x", "i", "start"], "outputs": ["y"], "attributes": {"axis_size": "N"}}
    path = tmp_path / "graph.json"
    path.write_text(json.dumps({"inputs": {"x": "f32[E]", "i": "i32[E]", "start": "f32[4]"}, "nodes": [node], "outputs": ["y"]}))
    assert "warning" not in command("check", path, "--dim", "N=4").stderr
    done = command("check", path, "--dim", "N=5", "--json", "--svg", tmp_path / "graph.svg")
    assert "`axis_size` is 5 and is ignored" in done.stderr
    assert json.loads(done.stdout)["nodes"][0]["setup"]["axis_size"] == 4
    assert "ScatterReduceGrad" in (tmp_path / "graph.svg").read_text()
