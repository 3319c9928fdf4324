"""The order `accurate` for updates that arrive a piece at a time. Each run gets a slot of its own, and is folded plainly."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Runs:
    numbers: Tensor
    """For each update, the number of its run."""
    count: int
    per_part: Tensor
    """How many runs each section of each slot has."""
    sections: int

    @staticmethod
    def of(parts: Tensor, slots: int, sections: int, length: int | None) -> "Runs | None":
        """`parts` has each update's slot times `sections`, plus its section. `None` if every slot is a single run."""
        updates = torch.bincount(parts, minlength=slots * sections)
        per_part = torch.ones_like(updates) if length is None else updates // length + 1
        count = int(per_part.sum())
        if count == slots:
            return None
        numbers = _starts(per_part)[parts]
        if length is not None:
            in_order, order = torch.sort(parts, stable=True)
            numbers[order] += (torch.arange(len(parts)) - _starts(updates)[in_order]) // length
        return Runs(numbers, count, per_part, sections)

    def add_up(self, totals: Tensor) -> Tensor:
        """From the totals of the runs to those of the slots."""
        of_parts = _compensated_sums(totals, self.per_part)
        return _compensated_sums(of_parts, torch.full((len(of_parts) // self.sections,), self.sections))


def _starts(lengths: Tensor) -> Tensor:
    return lengths.cumsum(0) - lengths


def _compensated_sums(terms: Tensor, lengths: Tensor) -> Tensor:
    """Kahan's sum of each stretch of the terms, all side by side."""
    starts = _starts(lengths)
    sums = terms[starts]
    (unfinished,) = torch.where(lengths > 1)
    excess = torch.zeros_like(sums[unfinished])
    turn = 1
    while len(unfinished):
        term = terms[starts[unfinished] + turn] - excess
        before = sums[unfinished]
        after = before + term
        sums[unfinished] = after
        turn += 1
        goes_on = lengths[unfinished] > turn
        excess = ((after - before) - term).nan_to_num(0, 0, 0)[goes_on]
        unfinished = unfinished[goes_on]
    return sums
