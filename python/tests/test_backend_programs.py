"""Random programs that mix regions with views, updates in place and ops that stay with PyTorch."""

import os
import random

import pytest
import torch
from backend_support import Compiled, assert_same_training

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "20"))

# {n} and {m} are tensors with a row for each node, {e} and {f} have one for each edge, and {i} is an index.
NEW_NODE_ROWS = [
    "torch.zeros_like({n}).index_add_(0, {i}, {e})",
    "{n}.scatter_add(0, {i}.view(-1, 1).expand_as({e}), {e})",
    "{e}.new_zeros({n}.size(0), 9).scatter_reduce_(0, {i}[:, None].expand_as({f}), {e}, 'amax', include_self=False)",
    "{n} + {m}",
    "{n}.tanh() / {e}.size(0)",
    "{n}.roll(1, 1)",
    "{n}.view(-1, 3, 3).flatten(1)",
    "{n}.clone()",
    "{n}.detach()",
]
NEW_EDGE_ROWS = [
    "{n}[{i}]",
    "{n}.index_select(0, {i}) - {e}",
    "{e} * {f}.sigmoid()",
    "{e} + {f}.mean(1, keepdim=True)",
    "{e}.flip(1)",
    "{e}.contiguous()",
    "torch.ones_like({e})",
]
EFFECTS = [
    "{n} += {m} * 2",
    "{e}.mul_(0.5)",
    "{n}.index_add_(0, {i}, {e})",
    "{n}[0] = 1",
    "{e}[:, 1].neg_()",
    "{n}.tril_()",
    "with torch.no_grad(): {n}.add_({m}[{i}].mean())",
    "torch._dynamo.graph_break()",
]


def program(generator):
    nodes, edges = ["n0"], ["e0"]
    lines = ["n0 = x * 1", "e0 = x[source]"]
    for _ in range(14):
        operands = {letter: generator.choice(nodes[-3:]) for letter in "nm"}
        operands |= {letter: generator.choice(edges[-3:]) for letter in "ef"}
        operands["i"] = generator.choice(["source", "target"])
        statement = generator.choice([*NEW_NODE_ROWS, *NEW_EDGE_ROWS, *NEW_NODE_ROWS[:3], *NEW_EDGE_ROWS[:3], *EFFECTS])
        if statement not in EFFECTS:
            letter, names = ("n", nodes) if statement in NEW_NODE_ROWS else ("e", edges)
            names.append(f"{letter}{len(names)}")
            statement = f"{names[-1]} = {statement}"
        lines.append(statement.format(**operands))
    lines.append(f"if everything: return {', '.join(nodes + edges)}")
    lines.append(f"return {nodes[-1]}, {edges[-1]}, {generator.choice(nodes + edges)}")
    return "\n    ".join(["def model(x, source, target, everything=False):", *lines])


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_random_program_runs_as_in_eager_mode(seed):
    generator = random.Random(seed)
    torch.manual_seed(seed)
    inputs = [torch.randn(5, 9, dtype=torch.float64, requires_grad=True), *torch.randint(5, (2, 12))]
    while True:
        text = program(generator)
        scope = {"torch": torch, "__name__": __name__}
        exec(text, scope)
        try:
            assert_same_training(scope["model"], scope["model"], [*inputs, True])
            break
        except RuntimeError:
            # It overwrites what PyTorch's own backward pass needs.
            continue
    print(text)
    assert_same_training(scope["model"], Compiled(scope["model"], dynamic=seed % 2 == 0), inputs)
