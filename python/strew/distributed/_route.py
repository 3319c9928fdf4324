"""Moves items to the ranks that own the rows which they name, in pieces of bounded length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from strew._native import summation
from strew.distributed._runs import Runs
from strew.distributed._team import Team

PIECE = 16_384
"""The most items that a rank receives at a time."""


@dataclass(frozen=True)
class _Turn:
    """One exchange."""

    sent: list[int]
    received: list[int]
    leaving: slice
    """Its part of the items, in the order in which they leave."""
    arriving: slice


class Route:
    """The items of one row arrive in global order: by rank, and then by position.

    An owner takes its block a stretch of rows at a time, and each stretch from all ranks in order. So all ranks send at
    once, as they could not if it took all that rank 0 has first.
    """

    def __init__(self, team: Team, rows: Tensor, size: int) -> None:
        self._team = team
        self._size = size
        self._runs: dict[bool, Runs | None] = {}
        self.owned = len(team.block(size))
        length = team.block_length(size)
        rows = narrowed(rows, size)
        owners = (rows // length).int()
        local_rows = (rows % length).int()
        # Making a route is when a rank needs the most memory, so each vector goes as soon as it can.
        del rows
        arriving = team.swap(torch.bincount(owners, minlength=team.size)).sum()
        turns = max(1, -(-team.greatest(int(arriving))[0] // PIECE))

        # A parcel is what one rank has for one stretch of one owner.
        parcels, order = torch.sort(owners * turns + local_rows // -(-length // turns), stable=True)
        del owners
        order = order.int()
        turn_of_item = self._places(parcels, turns).div_(PIECE, rounding_mode="floor").int()
        self._order = order[torch.argsort(turn_of_item, stable=True)]

        sent = torch.bincount(parcels // turns * turns + turn_of_item, minlength=team.size * turns).view(team.size, turns)
        self._turns = _schedule(sent, team.swap(sent))
        self.rows = self.send(local_rows)
        """For each item that arrives here, its row in this rank's block."""

    def runs(self, dtype: torch.dtype) -> Runs | None:
        """How an accurate sum of this dtype groups what arrives, unless that is a plain fold. It is collective."""
        has_runs = dtype != torch.float64
        if has_runs not in self._runs:
            team = self._team
            counts = team.swap(torch.full((team.size,), len(self._order))).tolist()
            ends, run_length = summation(self._size, sum(counts))
            parts = self.rows
            if len(ends) > 2:
                positions = torch.arange(len(self._order)) + sum(counts[: team.rank])
                sections = torch.bucketize(positions, torch.tensor(ends[1:]), right=True)
                parts = self.rows.long() * (len(ends) - 1) + self.send(sections.to(torch.uint8))
            self._runs[has_runs] = Runs.of(parts, self.owned, len(ends) - 1, run_length if has_runs else None)
        return self._runs[has_runs]

    def pieces(self, items: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Gives the items that arrive, piece by piece, with their place among all. Every rank must take all the pieces."""
        for turn in self._turns:
            yield turn.arriving, self._deliver(items, turn)

    def send(self, items: Tensor) -> Tensor:
        """All that arrives here."""
        arrived = items.new_empty((self._turns[-1].arriving.stop, *items.shape[1:]))
        for turn in self._turns:
            arrived[turn.arriving] = self._deliver(items, turn)
        return arrived

    def send_back(self, arrived: Tensor) -> Tensor:
        """The inverse of `send`."""
        return self._answer(lambda piece: arrived[piece], arrived.new_empty((len(self._order), *arrived.shape[1:])))

    def fetch(self, block: Tensor, out: Tensor | None = None) -> Tensor:
        """For each item, the row that it names, from the block of the row's owner."""
        if out is None:
            out = block.new_empty((len(self._order), *block.shape[1:]))
        return self._answer(lambda piece: block.index_select(0, self.rows[piece]), out)

    def _deliver(self, items: Tensor, turn: _Turn) -> Tensor:
        return self._team.exchange(items.index_select(0, self._order[turn.leaving]), turn.sent, turn.received)

    def _answer(self, answers: Callable[[slice], Tensor], out: Tensor) -> Tensor:
        for turn in self._turns:
            returned = self._team.exchange(answers(turn.arriving), turn.received, turn.sent)
            out.index_copy_(0, self._order[turn.leaving].long(), returned)
        return out

    def _places(self, parcels: Tensor, stretches: int) -> Tensor:
        """For items that are sorted by parcel, the place of each in its owner's queue."""
        team = self._team
        lengths = torch.bincount(parcels, minlength=team.size * stretches)
        queue = team.swap(lengths.view(team.size, stretches)).T
        starts_in_queue = team.swap(_starts(queue.flatten()).view(stretches, team.size).T).flatten()
        shifts = narrowed(starts_in_queue - _starts(lengths), max(stretches * PIECE, len(parcels)))
        return shifts.index_select(0, parcels).add_(torch.arange(len(parcels), dtype=shifts.dtype))


def narrowed(integers: Tensor, bound: int) -> Tensor:
    """In 32 bits if numbers up to `bound` fit."""
    return integers.int() if bound < 2**31 else integers.long()


def _starts(lengths: Tensor) -> Tensor:
    return lengths.cumsum(0) - lengths


def _schedule(sent: Tensor, received: Tensor) -> list[_Turn]:
    """From the counts by rank and turn."""
    turns = []
    leaving = arriving = slice(0, 0)
    for to_ranks, from_ranks in zip(sent.T.tolist(), received.T.tolist(), strict=True):
        leaving = slice(leaving.stop, leaving.stop + sum(to_ranks))
        arriving = slice(arriving.stop, arriving.stop + sum(from_ranks))
        turns.append(_Turn(to_ranks, from_ranks, leaving, arriving))
    return turns
