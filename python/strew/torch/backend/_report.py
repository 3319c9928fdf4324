"""What `explain` tells."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import strew
from strew.torch.backend._region import Arguments, Region


@dataclass(frozen=True)
class Timing:
    """The seconds that a region takes, with its backward pass if it has one."""

    strew: float
    eager: float


@dataclass
class Taken:
    """A region that can run as one strew program."""

    place: str
    """The file and line of the model that lead to its first gather or scatter."""
    ops: list[str]
    """The ATen ops that it replaces."""
    graph: strew.Graph
    """Its forward pass."""
    layer: str | None = None
    """The module that it lies in."""
    is_declined: bool = False
    """Whether PyTorch ran it, because strew expected to be slower at these sizes."""
    timing: Timing | None = None
    """What `Explanation.time` has measured."""


@dataclass(frozen=True)
class Left:
    """A gather or scatter that stays with PyTorch."""

    place: str
    ops: list[str]
    reason: str
    """It completes "PyTorch runs it, because"."""
    layer: str | None = None


@dataclass(frozen=True)
class Break:
    """A place that Dynamo could not trace. No region reaches across it."""

    place: str
    reason: str
    function: str | None = None
    """If Dynamo gave up on a whole function, its name. The back end sees none of its ops."""


@dataclass(frozen=True)
class _Run:
    taken: Taken
    region: Region
    arguments: Arguments


@dataclass
class Explanation:
    """What the back end did with a model, in the order in which the model runs."""

    taken: list[Taken] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    _runs: dict[Region, _Run] | None = None
    """The last call of each region, if those are kept."""

    def time(self, repeats: int = 5) -> "Explanation":
        """Runs each region on the inputs that it had, in strew and in eager mode, and notes the least time of each."""
        for run in (self._runs or {}).values():
            region, arguments = run.region, run.arguments
            fused = _least_time(lambda *inputs: region.fused.run(arguments.sizes, inputs), arguments.inputs, repeats)  # noqa: B023
            run.taken.timing = Timing(fused, _least_time(region.eager, arguments.operands, repeats))
        return self

    def _add(self, taken: Taken, region: Region) -> None:
        def watch(arguments: Arguments, is_declined: bool) -> None:
            taken.is_declined = is_declined
            if self._runs is not None:
                self._runs[region] = _Run(taken, region, arguments)

        self.taken.append(taken)
        region.watch = None if self._runs is None else watch

    def __str__(self) -> str:
        lines = [f"regions: {len(self.taken)} taken, {len(self.left)} left"]
        for taken in self.taken:
            lines += [f"taken at {_where(taken)}", f"  {', '.join(taken.ops)}"]
            if taken.is_declined:
                lines.append(
                    "  With default options it is declined at these sizes, where strew expects eager mode to be as fast."
                )
            if taken.timing:
                lines.append(
                    f"  It takes {taken.timing.strew * 1e3:.3g} ms, and {taken.timing.eager * 1e3:.3g} ms in eager mode."
                )
        for left in self.left:
            lines += [f"left at {_where(left)}", f"  {', '.join(left.ops)}", f"  PyTorch runs it, because {left.reason}."]
        for stop in dict.fromkeys(self.breaks):
            what = f"gave up on `{stop.function}`" if stop.function else "broke the graph"
            lines += [f"Dynamo {what} at {stop.place}", f"  {stop.reason}"]
        return "\n".join(lines)

    __repr__ = __str__


def _where(found: Taken | Left) -> str:
    return f"{found.place}, in {found.layer}" if found.layer else found.place


def _least_time(function: Callable[..., Sequence[Tensor]], arguments: Sequence[Any], repeats: int) -> float:
    def once() -> float:
        # Copies, since eager mode may overwrite an operand, and the model must get no gradient.
        leaves = [item.detach().requires_grad_(item.requires_grad) if isinstance(item, Tensor) else item for item in arguments]
        copies = [item.clone() if isinstance(item, Tensor) else item for item in leaves]
        wanted = [item for item in copies if getattr(item, "requires_grad", False)]
        start = time.perf_counter()
        outputs = [output for output in function(*copies) if output.requires_grad]
        if outputs:
            torch.autograd.grad(outputs, wanted, [output.detach() for output in outputs], allow_unused=True)
        return time.perf_counter() - start

    # The first run compiles.
    return min(once() for _ in range(repeats + 1))
