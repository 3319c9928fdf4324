"""strew inside a process: threads, forks, signals, memory and copies."""

import multiprocessing
import resource
import signal
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import strew
import strew.torch

RANDOM = np.random.default_rng(0)
# Enough work for several threads.
ROWS = RANDOM.normal(size=(20_000, 32)).astype(np.float32)
TARGETS = RANDOM.integers(0, 500, len(ROWS))
SUMS = np.zeros((500, 32), np.float32)
np.add.at(SUMS, TARGETS, ROWS)

SUM_GRAPH = strew.Graph.from_dict(
    {
        "inputs": {"rows": {"dtype": "f32", "shape": ["n", 32]}, "targets": {"dtype": "i64", "shape": ["n"]}},
        "nodes": [
            {
                "op": "ScatterReduce",
                "inputs": ["rows", "targets"],
                "outputs": ["sums"],
                "attributes": {"axis": 0, "axis_size": 500},
            }
        ],
        "outputs": ["sums"],
    }
)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = (strew.get_num_threads(), torch.get_num_threads())
    strew.set_num_threads(request.param)
    torch.set_num_threads(request.param)
    yield request.param
    strew.set_num_threads(before[0])
    torch.set_num_threads(before[1])


def check_every_way(program, index):
    assert np.array_equal(strew.scatter(ROWS, TARGETS), SUMS)
    assert np.array_equal(strew.scatter(ROWS, index), SUMS)
    assert np.array_equal(strew.torch.scatter(torch.from_numpy(ROWS), torch.from_numpy(TARGETS)).numpy(), SUMS)
    assert np.array_equal(program.run({"rows": ROWS, "targets": TARGETS})["sums"], SUMS)


def test_eight_python_threads_get_the_same_bits(threads):
    assert strew.get_num_threads() == threads
    shared = (SUM_GRAPH.compile(), strew.Index(TARGETS, 500))
    with ThreadPoolExecutor(8) as pool:
        for call in [pool.submit(check_every_way, *shared) for _ in range(8)]:
            call.result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_works(threads):
    shared = (SUM_GRAPH.compile(), strew.Index(TARGETS, 500))
    check_every_way(*shared)
    child = multiprocessing.get_context("fork").Process(target=check_every_way, args=shared, daemon=True)
    child.start()
    child.join(timeout=120)
    assert child.exitcode == 0


def test_another_thread_can_only_spoil_the_result():
    targets = TARGETS.copy()

    def scatter_a_few_times():
        for _ in range(4):
            try:
                assert strew.scatter(ROWS, targets, "max", size=500).shape == SUMS.shape
            except IndexError:
                pass

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(scatter_a_few_times)
        while not call.done():
            targets[-1] = 2**40
            targets[:] = TARGETS
            targets[::2] = 0
        call.result()


MANY_CALLS = """
import resource, numpy as np, strew

rows, targets = np.ones((2, 64), "f4"), np.array([0, 3])

def peak_after(calls):
    for call in range(calls):
        strew.scatter(rows, targets)
        if call % 10 == 0:
            try:
                strew.gather(rows, targets)
            except IndexError:
                pass
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

before = peak_after(2_000)
assert peak_after(100_000) < 1.03 * before
"""


def test_many_calls_do_not_grow_memory():
    subprocess.run([sys.executable, "-c", MANY_CALLS], check=True)


def test_tensors_are_let_go():
    data = torch.ones(2, 4096, requires_grad=True)
    targets = torch.tensor([0, 1000])
    users = (data._use_count(), targets._use_count())
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(30):
        strew.torch.gather(data, targets % 2).sum().backward()
        strew.torch.scatter(data.detach(), targets).fill_(1)
    assert (data._use_count(), targets._use_count()) == users
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.3 * before


def test_a_broadcast_index_is_never_expanded():
    slots = np.broadcast_to(np.arange(3)[:, None, None], (3, 2**40, 1))
    assert strew.scatter(np.ones((3, 2**40, 0)), slots).shape == (3, 2**40, 0)


def test_numpy_makes_no_copies():
    tracemalloc.start()
    strew.scatter(ROWS, TARGETS)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < SUMS.nbytes


def test_a_signal_stops_a_program_between_steps():
    steps = 100_000 // 64
    nodes = [{"op": "MatMul", "inputs": [f"x{step}", "x0"], "outputs": [f"x{step + 1}"]} for step in range(steps)]
    # Only a run that gets to its end meets the index that is out of range.
    nodes.append({"op": "Gather", "inputs": [f"x{steps}", "outside"], "outputs": ["y"]})
    inputs = {"x0": {"dtype": "f32", "shape": [512, 512]}, "outside": {"dtype": "i64", "shape": [1]}}
    program = strew.Graph.from_dict({"inputs": inputs, "nodes": nodes, "outputs": ["y"]}).compile()
    arguments = {"x0": np.eye(512, dtype=np.float32), "outside": [512]}

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            program.run(arguments)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert caught.value.__context__ is None


def run_alone(code):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_cost_follows_the_work_and_not_the_table():
    """The tables are never touched, so they take no memory unless they are copied."""
    run_alone("""
        import numpy as np, strew
        rows = np.arange(10) * 1000
        strew.gather(np.zeros((500_000, 256), "f4")[:, :255], rows)
        strew.gather(np.zeros((500_000, 1024), bool), rows)
        for table in (np.zeros((500_000, 256), "f4"), np.zeros((500_000, 512), "f2")[:, ::2]):
            for reduction in ("sum", "mean", "max"):
                strew.scatter(np.ones((10, 256), table.dtype), rows, reduction, initial=table, out=table)
        status = dict(line.split(":") for line in open("/proc/self/status"))
        assert int(status["VmHWM"].split()[0]) < 200_000, status["VmHWM"]
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_free_buffers_go_back_on_request():
    run_alone("""
        import numpy as np, strew
        strew.scatter(np.ones(10, "f4"), np.arange(10), "mul", size=5 * 10**7)
        strew.release_memory()
        assert int(open("/proc/self/statm").read().split()[1]) * 4096 < 150_000_000
    """)


CHAIN = """
        import os, signal, threading, time, numpy as np, strew
        nodes = [{"op": "%s", "inputs": [f"x{k}", "x0"], "outputs": [f"x{k + 1}"]} for k in range(3000)]
        inputs = {"x0": {"dtype": "f32", "shape": ["n", "n"]}}
        program = strew.Graph.from_dict({"inputs": inputs, "nodes": nodes, "outputs": ["x3000"]}).compile(threads=1)
"""


def test_a_child_forked_during_a_first_run_can_run():
    run_alone(f"""{CHAIN % "Add"}
        import warnings
        warnings.simplefilter("ignore")
        given = dict(x0=np.ones((1, 1), "f4"))
        threading.Thread(target=program.run, args=(given,)).start()
        time.sleep(0.01)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(program.run(given)["x3000"].item() != 3001))
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_daemon_thread_may_outlast_the_interpreter():
    run_alone(f"""{CHAIN % "MatMul"}
        import ctypes
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(400_000), None)
        program.run(dict(x0=np.eye(2, dtype="f4")))
        threading.Thread(target=program.run, args=(dict(x0=np.eye(100, dtype="f4")),), daemon=True).start()
        time.sleep(0.01)
    """)


def test_a_capsule_is_consumed():
    capsule = torch.utils.dlpack.to_dlpack(torch.ones(1, 32))
    assert SUM_GRAPH.compile().run({"rows": capsule, "targets": [0]})["sums"].sum() == 32
    with pytest.raises(strew.Error, match="unused"):
        SUM_GRAPH.compile().run({"rows": capsule, "targets": [0]})


def test_a_negative_bit_is_honoured():
    negated = torch.full((1, 32), 1j).conj().imag
    assert strew.gather(negated, [0]).sum() == -32
    assert SUM_GRAPH.compile().run({"rows": negated, "targets": [0]})["sums"].sum() == -32


def test_helper_threads_take_the_callers_denormal_mode():
    data = np.full(ROWS.shape, 1e-40, np.float32)
    program = SUM_GRAPH.compile(threads=2)
    assert program.run({"rows": data, "targets": TARGETS})["sums"].all()
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor has no such mode")
    try:
        results = [program.run({"rows": data, "targets": TARGETS})["sums"] for _ in range(10)]
    finally:
        torch.set_flush_denormal(False)
    assert not np.any(results)
