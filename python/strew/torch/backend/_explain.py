"""`explain`"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch._dynamo import utils
from torch._dynamo.eval_frame import OptimizedModule
from torch.fx import GraphModule

from strew.torch.backend._options import Options
from strew.torch.backend._partition import partition
from strew.torch.backend._places import line_of, place_among
from strew.torch.backend._report import Break, Explanation


def explain(model: Callable[..., Any], /, *inputs: object, **keywords: object) -> Explanation:
    """Calls the model once under the back end, and tells which regions were taken, and why others were left.

    The model may be compiled already. The call has default options, whatever those of that compilation are.
    """
    explanation = Explanation(_runs={})

    def backend(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
        cause = getattr(module, "compile_subgraph_reason", None)
        if cause and cause.graph_break and cause.user_stack:
            frames = [(frame.filename, frame.lineno) for frame in cause.user_stack]
            own, innermost = place_among(frames).line, line_of(*frames[-1])
            place = own if own == innermost else f"{own}, within {innermost}"
            explanation.breaks.append(Break(place, _first_line(cause.reason)))
        return partition(module, Options(), explanation)

    # Where PyTorch can, this call does not count toward the model's limit of recompilations.
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    isolation = {"isolate_recompiles": True} if can_isolate else {}
    with _uncompiled(model) as plain, _noting_failures(explanation):
        torch.compile(plain, backend=backend, **isolation)(*inputs, **keywords)
    return explanation


@contextmanager
def _uncompiled(model: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """A part that has been compiled already would run with its own back end."""
    while isinstance(model, OptimizedModule):
        model = model._orig_mod
    with ExitStack() as stack:
        for module in list(model.modules()) if isinstance(model, nn.Module) else []:
            if module._compiled_call_impl:
                stack.enter_context(patch.object(module, "_compiled_call_impl", None))
            if (
                hasattr(module.forward, "_torchdynamo_orig_callable")
                and "forward" in vars(module)
                and not isinstance(module, OptimizedModule)
            ):
                stack.enter_context(patch.dict(vars(module), forward=module.forward._torchdynamo_orig_callable))
            compiled = {name: child._orig_mod for name, child in module._modules.items() if isinstance(child, OptimizedModule)}
            if compiled:
                stack.enter_context(patch.dict(module._modules, compiled))
        yield model


@contextmanager
def _noting_failures(explanation: Explanation) -> Iterator[None]:
    """A function that Dynamo gives up on never reaches a back end, so only Dynamo's own records tell of it."""
    earlier = list(utils.get_compilation_metrics())
    causes = utils.counters["unimplemented"].copy()
    yield
    frames = [frame for frame in utils.get_compilation_metrics() if not any(frame is old for old in earlier)]
    for frame in frames:
        if frame.fail_reason:
            place = line_of(
                frame.fail_user_frame_filename or frame.co_filename, frame.fail_user_frame_lineno or frame.co_firstlineno
            )
            explanation.breaks.append(Break(place, _first_line(frame.fail_reason), frame.co_name))
    # PyTorch 2.5 records the causes apart from the functions.
    new_causes = [] if any(frame.fail_reason for frame in frames) else list(utils.counters["unimplemented"] - causes)
    for frame, cause in zip((frame for frame in frames if not frame.has_guarded_code), new_causes, strict=False):
        explanation.breaks.append(Break(line_of(frame.co_filename, frame.co_firstlineno), _first_line(cause), frame.co_name))


def _first_line(reason: str) -> str:
    """With Dynamo's own explanation, where it has one."""
    lines = [line.strip() for line in reason.splitlines()] or [""]
    return next((line.removeprefix("Explanation: ") for line in lines if line.startswith("Explanation: ")), lines[0])
