"""`scatter` and `gather` across ranks."""

from functools import cached_property

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.distributed import ProcessGroup

import strew.torch
from strew._choices import Reduction
from strew.distributed import _checks, _rules
from strew.distributed._route import Route
from strew.distributed._team import Team


def block_of(size: int, group: ProcessGroup | None = None) -> slice:
    """Which of `size` rows this rank owns."""
    block = Team(group).block(size)
    return slice(block.start, block.stop)


def scatter(data: Tensor, indices: Tensor, size: int, reduction: Reduction = "sum", group: ProcessGroup | None = None) -> Tensor:
    """This rank's block of `strew.torch.scatter` over the rows of `data` of all ranks, into `size` slots."""
    team = Team(group)

    def check() -> dict[str, object]:
        facts = {"call": "scatter", **_checks.size(team, "size", size)}
        _checks.indices("indices", indices, size)
        return facts | _checks.rows("data", data, len(indices), "one for each index") | _checks.reduction(reduction, data)

    (wanted,) = team.agree(check, data)
    data = taking_part(data, wanted)
    reduction = _checks.canonical(reduction)
    slots = _Slots(team, indices, size)
    if wanted and reduction in _rules.NEEDS_ALL_UPDATES:
        arrived = _Send.apply(data, slots)
        return strew.torch.scatter(arrived, slots.route.rows, reduction, size=slots.owned)
    return _Scatter.apply(data, slots, reduction)


def gather(block: Tensor, indices: Tensor, size: int, group: ProcessGroup | None = None) -> Tensor:
    """The rows that `indices` name, of a tensor of `size` rows of which each rank has its `block`."""
    team = Team(group)

    def check() -> dict[str, object]:
        facts = {"call": "gather", **_checks.size(team, "size", size)}
        _checks.indices("indices", indices, size)
        return facts | _checks.block(team, "block", block, size)

    (wanted,) = team.agree(check, block)
    return _Gather.apply(taking_part(block, wanted), _Slots(team, indices, size))


def taking_part(operand: Tensor, wanted: bool) -> Tensor:
    """The operand in a form that makes this rank join the backward pass, if another rank needs it to."""
    return operand.detach().requires_grad_() if wanted and not operand.requires_grad else operand


class _Slots:
    """This rank's indices into slots that are dealt to all ranks. Its methods and routes are collective."""

    def __init__(self, team: Team, indices: Tensor, size: int) -> None:
        self._team = team
        self._call = team.call
        self._indices = indices.to(torch.int64, copy=True)
        self._size = size
        self.owned = len(team.block(size))

    def begin_backward(self) -> None:
        self._team.agree_on_backward(self._call)

    @cached_property
    def route(self) -> Route:
        """For a row an index."""
        return Route(self._team, self._indices, self._size)

    @cached_property
    def _distinct(self) -> "_Distinct":
        return _Distinct(self._team, self._indices, self._size)

    def gather(self, block: Tensor) -> Tensor:
        return self._distinct.route.fetch(block).index_select(0, self._distinct.positions)

    def reduce(self, data: Tensor, reduction: Reduction) -> Tensor:
        is_float = data.dtype.is_floating_point
        if reduction == "mean":
            if not is_float:
                return self._integer_mean(data)
            return _rules.divide(self._fold(self.route, data, "sum"), self.counts).to(data.dtype)
        if is_float and reduction not in (*_rules.EXTREMA, "none"):
            return self._fold(self.route, data, reduction).to(data.dtype)

        # No rounding depends on the order, so a rank sends one row for each slot.
        distinct = self._distinct
        partial = strew.torch.scatter(data, distinct.positions, reduction, size=distinct.count)
        block = self._fold(distinct.route, partial, "sum" if reduction == "sub" else reduction).to(data.dtype)
        if reduction in _rules.EXTREMA:
            block[torch.bincount(distinct.route.rows, minlength=self.owned) == 0] = 0
        return block

    @cached_property
    def counts(self) -> Tensor:
        """The number of updates of each slot of this rank's block."""
        return self.reduce(torch.ones_like(self._indices), "sum")

    def _fold(self, route: Route, items: Tensor, reduction: Reduction) -> Tensor:
        accumulator = _rules.Accumulator(items, route, reduction)
        for place, updates in route.pieces(items):
            accumulator.add(place, updates)
        return accumulator.result()

    def _integer_mean(self, data: Tensor) -> Tensor:
        """A long division in two digits of 32 bits, whose sums cannot overflow."""
        base = 2**32
        high = self.reduce(data.long() // base, "sum")
        low = self.reduce(data.long() % base, "sum")
        high += low // base
        counts = _rules.per_row(self.counts, data).clamp(min=1)
        remainder = high % counts * base + low % base
        return (high // counts * base + remainder // counts).to(data.dtype)


class _Distinct:
    """The different values among some indices."""

    def __init__(self, team: Team, indices: Tensor, size: int) -> None:
        values, self.positions = torch.unique(indices, return_inverse=True)
        self.count = len(values)
        self.route = Route(team, values, size)


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, data: Tensor, slots: _Slots, reduction: Reduction) -> Tensor:
        block = slots.reduce(data, reduction)
        ctx.slots = slots
        ctx.reduction = reduction
        if reduction in _rules.EXTREMA:
            ctx.save_for_backward(data, block)
        return block

    @staticmethod
    def backward(ctx: FunctionCtx, seed: Tensor) -> tuple[Tensor, None, None]:
        slots: _Slots = ctx.slots
        slots.begin_backward()
        if ctx.reduction not in _rules.EXTREMA:
            counts = slots.counts if ctx.reduction == "mean" else None
            return slots.gather(_rules.share(ctx.reduction, seed, counts)), None, None
        data, block = ctx.saved_tensors
        wins = _rules.attains(data, slots.gather(block))
        shares = _rules.share(ctx.reduction, seed, slots.reduce(wins.int(), "sum"))
        return slots.gather(shares).masked_fill_(~wins, 0), None, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, block: Tensor, slots: _Slots) -> Tensor:
        ctx.slots = slots
        return slots.gather(block)

    @staticmethod
    def backward(ctx: FunctionCtx, seed: Tensor) -> tuple[Tensor, None]:
        ctx.slots.begin_backward()
        return ctx.slots.reduce(seed, "sum"), None


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, items: Tensor, slots: _Slots) -> Tensor:
        ctx.slots = slots
        return slots.route.send(items)

    @staticmethod
    def backward(ctx: FunctionCtx, seed: Tensor) -> tuple[Tensor, None]:
        ctx.slots.begin_backward()
        return ctx.slots.route.send_back(seed), None
