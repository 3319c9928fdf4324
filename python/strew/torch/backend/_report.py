"""What `explain` tells."""

from dataclasses import dataclass, field

import strew


@dataclass(frozen=True)
class Taken:
    """A region that runs as one strew program."""

    place: str
    """The file and line of its first gather or scatter."""
    ops: list[str]
    """The ATen ops that it replaces."""
    graph: strew.Graph
    """Its forward pass."""


@dataclass(frozen=True)
class Left:
    """A gather or scatter that stays with PyTorch."""

    place: str
    ops: list[str]
    reason: str


@dataclass
class Explanation:
    """What the back end did with a model, in the order in which the model runs."""

    taken: list[Taken] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"regions: {len(self.taken)} taken, {len(self.left)} left"]
        for taken in self.taken:
            lines += [f"taken at {taken.place}", f"  {', '.join(taken.ops)}"]
        for left in self.left:
            lines += [f"left at {left.place}", f"  {', '.join(left.ops)}: {left.reason}"]
        return "\n".join(lines)

    __repr__ = __str__
