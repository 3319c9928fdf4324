"""Random programs that mix regions with views, updates in place and ops that stay with PyTorch, against eager mode."""

import os
import random

import pytest
import torch
from backend_support import Compiled

from strew.torch.backend._costs import Choice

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
    "{n}.relu()",
]
NEW_EDGE_ROWS = [
    "{n}[{i}]",
    "{n}.index_select(0, {i}) - {e}",
    "{e} * {f}.sigmoid()",
    "{e} + {f}.mean(1, keepdim=True)",
    "{e}.flip(1)",
    "{e}.contiguous()",
    "torch.ones_like({e})",
    "torch.maximum({e}, {f}).abs()",
    "{e} * {f}.clamp(-0.5, 0.5)",
    "({e} + extra).relu()",
    "x[{i}] * {e}",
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
    "if {e}.requires_grad: {e}.register_hook(lambda seed: seed * 3)",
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
    return "\n    ".join(["def model(x, extra, source, target, everything=False):", *lines])


def observe(model, inputs, overwrites=False, everything=False):
    """The outputs, and what autograd tells of them. With `overwrites`, `extra` changes between the two passes."""
    inputs = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in inputs]
    outputs = model(*inputs, everything)
    varying = [output for output in outputs if output.requires_grad]
    if overwrites:
        inputs[1].detach().numpy()[:] = 7
    if not varying:
        return outputs
    torch.manual_seed(1)
    seeds = [torch.rand(2, *output.shape, dtype=output.dtype) for output in varying]
    seeds[0][1, 0, 0] = torch.nan
    by = [*inputs[:2], *varying]
    options = {"allow_unused": True, "retain_graph": True}
    plain = torch.autograd.grad(varying, by, [seed[0] for seed in seeds], **options)
    batched = torch.autograd.grad(varying, inputs[:2], seeds, is_grads_batched=True, **options)
    return outputs, [output.requires_grad for output in outputs], plain, batched


@pytest.mark.parametrize("declines", [False, True])
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_random_program_runs_as_in_eager_mode(seed, declines, monkeypatch):
    """With `declines`, regions are declined at random, so that eager mode and strew meet in every way."""
    toss = random.Random(seed)
    monkeypatch.setattr(Choice, "pays", lambda *_: toss.random() < 0.4)
    generator = random.Random(seed)
    torch.manual_seed(seed)
    x, extra = (torch.randn(rows, 9, dtype=torch.float64) for rows in (5, 12))
    if seed % 3 == 0:
        x[2, 4] = torch.nan
    inputs = [x.requires_grad_(), extra.requires_grad_(), *torch.randint(5, (2, 12))]
    while True:
        text = program(generator)
        scope = {"torch": torch, "__name__": __name__}
        exec(text, scope)
        try:
            observe(scope["model"], inputs, everything=True)
            break
        except RuntimeError:
            # It overwrites what PyTorch's own backward pass needs.
            continue
    print(text)
    found = observe(Compiled(scope["model"], "auto" if declines else "always", dynamic=seed % 2 == 0), inputs, overwrites=True)
    torch.testing.assert_close(found, observe(scope["model"], inputs), equal_nan=True)
