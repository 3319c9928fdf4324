"""Message passing over a graph whose nodes are dealt to the ranks."""

import ctypes
import platform
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.distributed import ProcessGroup

import strew.torch
from strew._choices import Reduction
from strew.distributed import _checks, _route, _rules
from strew.distributed._functions import taking_part
from strew.distributed._route import Route
from strew.distributed._team import Team


class Edges:
    """The edges of all ranks, exchanged once. Each goes to the owner of its target, and for gradients to that of its source.

    `source` and `target` are this rank's run of the edges, and may name any of the `nodes`.
    """

    def __init__(self, source: Tensor, target: Tensor, nodes: int, group: ProcessGroup | None = None) -> None:
        team = Team(group)

        def check() -> dict[str, object]:
            facts = {"call": "Edges", **_checks.size(team, "nodes", nodes)}
            _checks.indices("source", source, nodes)
            _checks.indices("target", target, nodes)
            _checks.rows("target", target, len(source), "one for each source")
            return facts

        team.agree(check)
        self.nodes = nodes
        self._team = team
        self._made_by = team.call
        self._count = len(source)
        self._incoming = _Side(team, target, source, nodes)
        self._outgoing = _Side(team, source, target, nodes)
        if platform.libc_ver()[0] == "glibc":
            # It would keep the freed temporaries, which outweigh the edges, in holes too small for a block of rows.
            ctypes.CDLL(None).malloc_trim(0)

    @property
    def halo(self) -> int:
        """The number of other ranks' rows that this rank receives in a forward pass."""
        return self._incoming.halo

    def propagate(self, x_block: Tensor, weight: Tensor | None = None, reduction: Reduction = "sum") -> Tensor:
        """This rank's block of `strew.torch.propagate` over all edges. `weight` belongs to the edges that this rank gave."""

        def check() -> dict[str, object]:
            facts = {"call": "propagate", "number of nodes": self.nodes, "presence of `weight`": weight is not None}
            facts["number of the call that made the `Edges`"] = self._made_by
            facts |= _checks.block(self._team, "x_block", x_block, self.nodes)
            if weight is not None:
                facts |= _checks.rows("weight", weight, self._count, "one for each of this rank's edges")
            # The one-process call knows which reductions and weights go with these rows.
            none = x_block.new_empty(0, dtype=torch.int64)
            no_weight = None if weight is None else weight.detach()[:0]
            strew.torch.propagate(x_block.detach()[:0], none, none, no_weight, reduction, size=0)
            return facts | {"reduction": _checks.canonical(reduction)}

        wants_x, wants_weight = self._team.agree(check, x_block, weight)
        x_block = taking_part(x_block, wants_x)
        if weight is not None:
            # They differ only under autocast, which promotes them.
            dtype = torch.promote_types(x_block.dtype, weight.dtype)
            x_block = x_block.to(dtype)
            weight = taking_part(weight, wants_weight).to(dtype)
        return _Propagate.apply(x_block, weight, self._incoming, self._outgoing, _checks.canonical(reduction))


class _Side:
    """The edges whose near end this rank owns. The edges of one node are in global order.

    A table is a block of rows followed by its halo: the rows of other ranks that are far ends here.
    """

    def __init__(self, team: Team, near: Tensor, far: Tensor, nodes: int) -> None:
        block = team.block(nodes)
        self.team = team
        self.owned = len(block)
        self.route = Route(team, near, nodes)
        self.near = self.route.rows

        ends = self.route.send(_route.narrowed(far, nodes))
        is_remote = (ends < block.start) | (ends >= block.stop)
        remote, positions = torch.unique(ends[is_remote], return_inverse=True)
        ends -= block.start
        ends[is_remote] = positions.to(ends.dtype) + self.owned
        self.far = ends.int()
        """Rows of a table."""
        self.halo = len(remote)
        self._halo_route = Route(team, remote, nodes)

    def table(self, block: Tensor) -> Tensor:
        table = block.new_empty((self.owned + self.halo, *block.shape[1:]))
        table[: self.owned] = block
        self._halo_route.fetch(block, out=table[self.owned :])
        return table

    def weights(self, weight: Tensor | None) -> Tensor | None:
        return None if weight is None else self.route.send(weight)

    def propagate(self, table: Tensor, weights: Tensor | None, reduction: Reduction) -> Tensor:
        """With the bits of one call on the edges of all ranks."""
        runs = self.route.runs(table.dtype) if reduction in _rules.SUMS and table.is_floating_point() else None
        if runs is None:
            return self.fold(table, weights, reduction)
        summing: Reduction = "sub" if reduction == "sub" else "sum"
        if table.dtype == _rules.wide(table.dtype):
            sums = runs.add_up(
                strew.torch.propagate(table, self.far, runs.numbers, weights, summing, size=runs.count, order="exact")
            )
        else:
            # The totals of the runs must not be rounded to the table's dtype.
            accumulator = _rules.Accumulator(table, self.route, summing)
            for edges in self.pieces(weights):
                accumulator.add(edges.place, _weighed(table[edges.far], edges.weights))
            sums = accumulator.result()
        if reduction == "mean":
            sums = _rules.divide(sums, torch.bincount(self.near, minlength=self.owned))
        return sums.to(table.dtype)

    def fold(self, table: Tensor, weights: Tensor | None, reduction: Reduction) -> Tensor:
        return strew.torch.propagate(table, self.far, self.near, weights, reduction, size=self.owned, order="exact")

    def pieces(self, weights: Tensor | None) -> Iterator["_Piece"]:
        for start in range(0, len(self.near), _route.PIECE):
            piece = slice(start, start + _route.PIECE)
            yield _Piece(piece, self.near[piece], self.far[piece], None if weights is None else weights[piece])


@dataclass(frozen=True)
class _Piece:
    place: slice
    near: Tensor
    far: Tensor
    weights: Tensor | None


def _weighed(rows: Tensor, weights: Tensor | None) -> Tensor:
    return rows if weights is None else rows * _rules.per_row(weights, rows)


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, x: Tensor, weight: Tensor | None, incoming: _Side, outgoing: _Side, reduction: Reduction
    ) -> Tensor:
        table = incoming.table(x)
        weights = incoming.weights(weight)
        output = incoming.propagate(table, weights, reduction)
        ctx.call = incoming.team.call
        ctx.settings = (incoming, outgoing, reduction)
        is_extremum = reduction in _rules.EXTREMA
        reads_table = ctx.needs_input_grad[1] or is_extremum or reduction in _rules.NEEDS_ALL_UPDATES
        ctx.save_for_backward(weight, weights, table if reads_table else None, output if is_extremum else None)
        return output

    @staticmethod
    def backward(ctx: FunctionCtx, seed: Tensor) -> tuple[Tensor | None, ...]:
        backward = _Backward(seed, *ctx.settings, *ctx.saved_tensors)
        backward.incoming.team.agree_on_backward(ctx.call)
        x_gradient = backward.of_x() if ctx.needs_input_grad[0] else None
        weight_gradient = backward.of_weight() if ctx.needs_input_grad[1] else None
        return x_gradient, weight_gradient, None, None, None


@dataclass(frozen=True)
class _Backward:
    seed: Tensor
    incoming: _Side
    outgoing: _Side
    reduction: Reduction
    weight: Tensor | None
    """As the caller gave it."""
    incoming_weights: Tensor
    table: Tensor
    output: Tensor

    def of_weight(self) -> Tensor:
        """The owner of an edge's target has all that this takes."""
        with torch.enable_grad():
            weights = self.incoming_weights.detach().requires_grad_()
            output = self.incoming.fold(self.table, weights, self.reduction)
        return self.incoming.route.send_back(*torch.autograd.grad(output, weights, self.seed))

    def of_x(self) -> Tensor:
        """The owner of a row sums over the edges that leave it, so that the sum keeps their order."""
        if self.reduction in _rules.EXTREMA:
            return self._through_extremum()
        if self.reduction in _rules.NEEDS_ALL_UPDATES:
            return self._through_messages()
        counts = torch.bincount(self.incoming.near, minlength=self.incoming.owned) if self.reduction == "mean" else None
        shares = self.outgoing.table(_rules.share(self.reduction, self.seed, counts))
        return self.outgoing.propagate(shares, self.outgoing.weights(self.weight), "sum")

    def _through_extremum(self) -> Tensor:
        ties = _rules.Accumulator(self.seed[:0].int(), self.incoming.route, "sum")
        for edges in self.incoming.pieces(self.incoming_weights):
            wins = _rules.attains(_weighed(self.table[edges.far], edges.weights), self.output[edges.near])
            ties.add(edges.place, wins)

        extrema = self.outgoing.table(self.output)
        shares = self.outgoing.table(_rules.share(self.reduction, self.seed, ties.result()))
        gradient = _rules.Accumulator(self.seed, self.outgoing.route, "sum")
        for edges in self.outgoing.pieces(self.outgoing.weights(self.weight)):
            wins = _rules.attains(_weighed(self.table[edges.near], edges.weights), extrema[edges.far])
            gradient.add(edges.place, _weighed(shares[edges.far].masked_fill_(~wins, 0), edges.weights))
        return gradient.result().to(self.seed.dtype)

    def _through_messages(self) -> Tensor:
        incoming, outgoing = self.incoming, self.outgoing
        with torch.enable_grad():
            rows = self.table[incoming.far].requires_grad_()
            messages = _weighed(rows, self.incoming_weights)
            output = strew.torch.scatter(messages, incoming.near, self.reduction, size=incoming.owned)
        by_edge = incoming.route.send_back(*torch.autograd.grad(output, rows, self.seed))
        gradient = _rules.Accumulator(by_edge, outgoing.route, "sum")
        for place, updates in outgoing.route.pieces(by_edge):
            gradient.add(place, updates)
        return gradient.result().to(by_edge.dtype)
