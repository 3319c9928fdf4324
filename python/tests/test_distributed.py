"""`strew.distributed` on local processes, against the one-process call.

Five processes start once, and the smaller numbers of ranks are groups of them. A test hands a function of this file to each.
"""

import datetime
import multiprocessing
import os
import sys
import traceback

import pytest
import torch
import torch.distributed as dist

import strew
import strew.distributed as sd
import strew.torch
from strew.distributed import _route

RANKS = (1, 2, 3, 5)
REDUCTIONS = ("sum", "sub", "mul", "div", "max", "min", "none", "mean", "add_mean")
PATIENCE = 120


def serve(rank, count, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=PATIENCE / 2)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=count, timeout=timeout)
    groups = {size: dist.new_group(list(range(size)), timeout=timeout) for size in RANKS}
    # Small inputs then take several pieces too.
    _route.PIECE = 16
    while True:
        function, size, arguments = connection.recv()
        try:
            connection.send(("returned", function(groups[size], *arguments)))
        except Exception:
            connection.send(("raised", traceback.format_exc()))


class Cluster:
    def __init__(self, store):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "strew.distributed"])
        self.connections = []
        self.processes = []
        for rank in range(max(RANKS)):
            ours, theirs = context.Pipe()
            self.connections.append(ours)
            self.processes.append(context.Process(target=serve, args=(rank, max(RANKS), store, theirs), daemon=True))
            self.processes[-1].start()

    def start(self, size, function, *arguments):
        for connection in self.connections[:size]:
            connection.send((function, size, arguments))

    def outcome(self, rank):
        assert self.connections[rank].poll(PATIENCE), f"rank {rank} hangs"
        return self.connections[rank].recv()

    def run(self, size, function, *arguments):
        self.start(size, function, *arguments)
        outcomes = [self.outcome(rank) for rank in range(size)]
        failures = [result for kind, result in outcomes if kind == "raised"]
        assert not failures, "\n".join(failures)
        return [result for _, result in outcomes]

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("ranks") / "store")
    yield cluster
    cluster.stop()


def run_of(group, count):
    """Uneven shares of the items, of which rank 1 has none if there is a rank after it."""
    size = dist.get_world_size(group)
    cuts = [0, *(count * max(rank, 2) ** 2 // size**2 for rank in range(1, size)), count]
    if size == 2:
        cuts[1] = count // 3
    return slice(cuts[dist.get_rank(group)], cuts[dist.get_rank(group) + 1])


def skewed(count, size):
    """Half of them name one slot, and some slots get none."""
    return ((torch.rand(count) ** 4 * (size - 1)).long() + size // 2) % size


def values(dtype, reduction, *shape):
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if not dtype.is_floating_point:
        return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype)
    if reduction in ("max", "min"):
        return torch.randint(-2, 3, shape).to(dtype).mul_(torch.randn(shape).sign()).requires_grad_()
    spread = torch.rand(shape) + 0.55 if reduction in ("mul", "div") else torch.randn(shape) * torch.randn(shape).exp()
    return spread.to(dtype).requires_grad_()


def assert_same_bits(actual, expected, what):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    assert actual.flatten().view(torch.uint8).tolist() == expected.flatten().view(torch.uint8).tolist(), what


def compare(whole_call, shared_call, operands, parts, result_part):
    """Compares this rank's part of the result, and of the gradient of each operand."""
    own = [operand.detach()[part].requires_grad_(operand.requires_grad) for operand, part in zip(operands, parts, strict=True)]
    expected = whole_call(*operands)
    actual = shared_call(*own)
    assert_same_bits(actual, expected[result_part], "result")
    if expected.requires_grad:
        seed = torch.randn(expected.shape).to(expected.dtype)
        expected.backward(seed)
        actual.backward(seed[result_part])
        for position, (mine, whole, part) in enumerate(zip(own, operands, parts, strict=True)):
            assert_same_bits(mine.grad, whole.grad[part], f"gradient {position}")


def check_scatter(group, reduction, dtype, count=90, size=11, row=(3,)):
    torch.manual_seed(count)
    indices = skewed(count, size)
    run = run_of(group, count)
    data = values(dtype, reduction, count, *row)
    for operand in (data, data.detach()):
        compare(
            lambda data: strew.torch.scatter(data, indices, reduction, size=size),
            lambda data: sd.scatter(data, indices[run], size, reduction, group),
            [operand],
            [run],
            sd.block_of(size, group),
        )


def check_gather(group, dtype, count=90, size=41, row=(3,)):
    torch.manual_seed(count)
    indices = skewed(count, size)
    run = run_of(group, count)
    compare(
        lambda table: strew.torch.gather(table, indices),
        lambda block: sd.gather(block, indices[run], size, group),
        [values(dtype, "sum", size, *row)],
        [sd.block_of(size, group)],
        run,
    )


def check_propagate(group, reduction, dtype, count=150, size=43, row=(2, 3)):
    torch.manual_seed(count)
    source, target = skewed(count, size).flip(0), skewed(count, size)
    run, block = run_of(group, count), sd.block_of(size, group)
    edges = sd.Edges(source[run], target[run], size, group)
    for weight_shapes in ([], [(count,)], [(count, *row[:1])]):
        compare(
            lambda x, weight=None: strew.torch.propagate(x, source, target, weight, reduction, size=size),
            lambda x, weight=None: edges.propagate(x, weight, reduction),
            [values(dtype, reduction, *shape) for shape in [(size, *row), *weight_shapes]],
            [block, run][: 1 + len(weight_shapes)],
            block,
        )


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("check", [check_scatter, check_propagate])
def test_the_bits_are_those_of_one_process(cluster, check, reduction, ranks):
    cluster.run(ranks, check, reduction, torch.float32)


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16], ids=str)
def test_gather(cluster, dtype, ranks):
    cluster.run(ranks, check_gather, dtype)


def check_long_sums(group, count, size):
    _route.PIECE, piece = 4099, _route.PIECE
    try:
        for reduction in ("sum", "sub", "mean"):
            check_scatter(group, reduction, torch.float32, count, size, ())
        check_scatter(group, "sum", torch.float64, count, size, ())
        check_gather(group, torch.float32, count, size, ())
        check_propagate(group, "sum", torch.float32, count, size, (2,))
    finally:
        _route.PIECE = piece


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(("count", "size"), [(3000, 40), (70_000, 7)], ids=["runs", "sections"])
def test_long_sums_have_the_bits_of_one_process(cluster, count, size, ranks):
    cluster.run(ranks, check_long_sums, count, size)


OTHER_DTYPES = [
    *((torch.float16, reduction) for reduction in ("sum", "mean", "max", "div")),
    *((torch.bfloat16, reduction) for reduction in ("sub", "mean", "min", "mul")),
    *((torch.float64, reduction) for reduction in ("sum", "mean")),
    *((torch.int64, reduction) for reduction in ("sum", "sub", "mul", "max", "mean", "none")),
    *((torch.uint8, reduction) for reduction in ("min", "mean")),
]


@pytest.mark.parametrize(("dtype", "reduction"), OTHER_DTYPES, ids=str)
@pytest.mark.parametrize("check", [check_scatter, check_propagate])
def test_other_dtypes(cluster, check, reduction, dtype):
    cluster.run(3, check, reduction, dtype)


@pytest.mark.parametrize("reduction", ["sum", "min", "mul"])
def test_truth_values(cluster, reduction):
    cluster.run(3, check_scatter, reduction, torch.bool, 20)


@pytest.mark.parametrize(("count", "size", "row"), [(0, 7, (2,)), (0, 0, (2,)), (30, 2, ()), (9, 6, (0,))], ids=str)
def test_ranks_without_rows_or_updates(cluster, count, size, row):
    cluster.run(5, check_gather, torch.float32, count, size, row)
    for reduction in ("mean", "max", "mul"):
        cluster.run(5, check_scatter, reduction, torch.float32, count, size, row)
        cluster.run(5, check_propagate, reduction, torch.float32, count, size, row)


def gradient_wanted_on_one_rank(group):
    data = torch.ones(2, requires_grad=dist.get_rank(group) == 0)
    (sd.scatter(data, torch.tensor([0, 1]), 2, group=group) * (dist.get_rank(group) + 1)).sum().backward()
    return data.grad.tolist() if data.requires_grad else None


def test_all_ranks_join_a_backward_pass_that_one_needs(cluster):
    assert cluster.run(2, gradient_wanted_on_one_rank) == [[1, 2], None]


def rows_received(group, call):
    """For each exchange of rows of features, how many came here."""
    counts = []
    exchange = _route.Team.exchange

    def counting(team, rows, sent, received):
        if rows.is_floating_point():
            counts.append(sum(received))
        return exchange(team, rows, sent, received)

    rank = dist.get_rank(group)
    zeros = torch.zeros(200, dtype=torch.int64)
    edges = sd.Edges(torch.arange(200) % 3 + 4, zeros, 8, group)
    _route.Team.exchange = counting
    try:
        if call == "propagate":
            edges.propagate(torch.ones(4, 5))
            assert edges.halo == (3 if rank == 0 else 0)
        else:
            sd.scatter(torch.ones(200, 5), zeros, 8, call, group)
    finally:
        _route.Team.exchange = exchange
    return sum(counts), max(counts)


def test_a_row_crosses_once_however_many_edges_need_it(cluster):
    assert cluster.run(2, rows_received, "propagate") == [(3, 3), (0, 0)]


def test_an_exact_reduction_is_reduced_before_it_is_sent(cluster):
    assert cluster.run(2, rows_received, "max") == [(2, 2), (0, 0)]


def test_a_hot_slot_gets_its_updates_in_pieces(cluster):
    assert cluster.run(2, rows_received, "sum") == [(400, 16), (0, 0)]


INDEX = torch.tensor([0, 5])


def use_other_edges(group, odd):
    both = [sd.Edges(INDEX, INDEX, 6, group), sd.Edges(INDEX, INDEX.flip(0), 6, group)]
    both[odd].propagate(torch.ones(2))


def run_backward_passes_in_other_orders(group, odd):
    both = [sd.scatter(torch.ones(2, requires_grad=True), indices, 6, group=group) for indices in (INDEX, INDEX.flip(0))]
    both[odd].sum().backward()


def ask_for_a_second_derivative(group, odd):
    x = torch.ones(2, requires_grad=True)
    torch.autograd.grad(sd.Edges(INDEX, INDEX, 6, group).propagate(x).sum(), x, create_graph=bool(odd))


FAULTS = {
    "other edges": (use_other_edges, ("input", "the call that made the `Edges`")),
    "other order": (run_backward_passes_in_other_orders, ("input", "the call whose backward pass runs")),
    "second derivative": (ask_for_a_second_derivative, ("unsupported", "rank 1: `create_graph`")),
    "index too large": (
        lambda group, odd: sd.scatter(torch.ones(2), INDEX + odd, 6, group=group),
        ("index_out_of_range", "rank 1: `indices` has 6 at position 1, outside [0, 6)"),
    ),
    "negative index": (
        lambda group, odd: sd.gather(torch.ones(2), INDEX - odd, 6, group),
        ("index_out_of_range", "rank 1: `indices` has -1 at position 0"),
    ),
    "bad edge": (lambda group, odd: sd.Edges(INDEX, INDEX + odd, 6, group), ("index_out_of_range", "rank 1: `target` has 6")),
    "dtype": (
        lambda group, odd: sd.scatter(torch.ones(2, dtype=torch.float64 if odd else None), INDEX, 6, group=group),
        ("dtype", "is torch.float32 on rank 0, but torch.float64 on rank 1"),
    ),
    "width": (
        lambda group, odd: sd.Edges(INDEX, INDEX, 6, group).propagate(torch.ones(2, 3 + odd)),
        ("shape", "is [3] on rank 0, but [4] on rank 1"),
    ),
    "block": (lambda group, odd: sd.gather(torch.ones(2 + odd), INDEX, 6, group), ("shape", "has 3 rows, but must have 2")),
    "size": (lambda group, odd: sd.scatter(torch.ones(2), INDEX, 6 + odd, group=group), ("input", "6 on rank 0, but 7")),
    "weight": (
        lambda group, odd: sd.Edges(INDEX, INDEX, 6, group).propagate(torch.ones(2), torch.ones(2) if odd else None),
        ("input", "`weight` is False on rank 0, but True on rank 1"),
    ),
    "reduction": (
        lambda group, odd: sd.scatter(torch.ones(2), INDEX, 6, "most" if odd else "max", group),
        ("attribute", "most"),
    ),
    "no tensor": (lambda group, odd: sd.scatter(None if odd else torch.ones(2), INDEX, 6, group=group), ("input", "rank 1")),
    "call": (
        lambda group, odd: (sd.gather if odd else sd.scatter)(torch.ones(2), INDEX, 6, group=group),
        ("input", "the call is scatter on rank 0, but gather on rank 1"),
    ),
}


def provoke(group, name):
    with pytest.raises(strew.Error) as caught:
        FAULTS[name][0](group, int(dist.get_rank(group) == 1))
    return caught.value.code, str(caught.value)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_on_one_rank_raises_on_all(cluster, name):
    ((code, message),) = set(cluster.run(3, provoke, name))
    expected_code, expected_text = FAULTS[name][1]
    assert code == expected_code
    assert expected_text in message


def die_before_the_backward_pass(group):
    block = sd.scatter(torch.ones(3, requires_grad=True), torch.arange(3), 3, group=group)
    if dist.get_rank(group) == 2:
        os._exit(1)
    block.sum().backward()


def test_a_rank_that_dies_fails_the_others(cluster):
    """It comes last, since it spoils the cluster."""
    cluster.start(3, die_before_the_backward_pass)
    assert [cluster.outcome(rank)[0] for rank in range(2)] == ["raised", "raised"]
