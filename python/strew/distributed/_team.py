"""A process group, with the few collectives that the package needs."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from strew._errors import Error, error


class Team:
    _latest_call = 0
    """The number of this process's latest collective call, in any group."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group = group
        self.rank: int = dist.get_rank(group)
        self.size: int = dist.get_world_size(group)
        self.call = 0
        """The number of the call that the team last agreed on, which is the same on all its ranks."""
        if self.rank < 0:
            raise error("input", "this process is not a member of `group`")

    def block_length(self, size: int) -> int:
        """The rows of a full block. The last ranks may have fewer, or none."""
        return max(1, -(-size // self.size))

    def block(self, size: int) -> range:
        length = self.block_length(size)
        return range(min(self.rank * length, size), min((self.rank + 1) * length, size))

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Sends each rank its count of the rows, and gives what the ranks sent here, in rank order."""
        arrived = rows.new_empty((sum(received), *rows.shape[1:]))
        row_bytes = math.prod(rows.shape[1:]) * rows.element_size()
        if row_bytes:
            received_bytes = [count * row_bytes for count in received]
            sent_bytes = [count * row_bytes for count in sent]
            dist.all_to_all_single(_as_bytes(arrived), _as_bytes(rows), received_bytes, sent_bytes, group=self.group)
        return arrived

    def swap(self, table: Tensor) -> Tensor:
        """Row r goes to rank r, and row r of the result comes from it."""
        return self.exchange(table, [1] * self.size, [1] * self.size)

    def greatest(self, *numbers: int) -> list[int]:
        """Each number's maximum over the ranks."""
        tensor = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.group)
        return list(tensor.tolist())

    def agree(self, check: Callable[[], Mapping[str, object]], *operands: object) -> list[bool]:
        """Raises one error on all ranks if `check` fails on any, or if the facts that it gives differ between them.

        Tells for each of up to two operands whether any rank wants its gradient, since then all must take part in it.
        """
        facts: dict[str, str] = {}
        fault = None
        try:
            facts = {name: str(value) for name, value in check().items()}
        except Exception as cause:
            # Whatever it is, the other ranks must not be left waiting.
            code = cause.code if isinstance(cause, Error) else "input"
            fault = (code, str(cause).removeprefix(f"error[{code}]: "))
        records = torch.is_grad_enabled()
        wants = [records and isinstance(operand, Tensor) and operand.requires_grad for operand in operands]
        digest = zlib.crc32(repr(facts).encode())

        # Every kind of call sends as many numbers, so that ranks in different calls find that out.
        padding = [False] * (2 - len(wants))
        latest, failed, highest, negated_lowest, one_does_not_record, *wanted = self.greatest(
            Team._latest_call, fault is not None, digest, -digest, not records, *wants, *padding
        )
        self.call = Team._latest_call = latest + 1
        if failed or highest != -negated_lowest:
            raise self._first_fault(fault, facts)
        if any(wanted) and one_does_not_record:
            raise error("input", "one rank wants a gradient, but another has turned gradients off")
        return [bool(want) for want in wanted[: len(wants)]]

    def agree_on_backward(self, call: int) -> None:
        """Raises one error on all ranks unless all are in the backward pass of this call, and none will differentiate it."""

        def check() -> dict[str, object]:
            if torch.is_grad_enabled():
                raise error("unsupported", "`create_graph` is set, but a call across ranks has no second derivative")
            return {"call": "a backward pass", "number of the call whose backward pass runs": call}

        self.agree(check)

    def _first_fault(self, fault: tuple[str, str] | None, facts: dict[str, str]) -> Error:
        reports = [(fault, facts)] * self.size
        dist.all_gather_object(reports, (fault, facts), group=self.group)
        for rank, (fault, _) in enumerate(reports):
            if fault:
                return error(fault[0], f"rank {rank}: {fault[1]}")
        expected = reports[0][1]
        rank, facts = next((rank, facts) for rank, (_, facts) in enumerate(reports) if facts != expected)
        name = next(name for name in expected if facts.get(name) != expected[name])
        code = next((code for code in ("dtype", "shape") if code in name), "input")
        return error(code, f"the {name} is {expected[name]} on rank 0, but {facts.get(name)} on rank {rank}")


def _as_bytes(tensor: Tensor) -> Tensor:
    """gloo does not know every dtype."""
    flat = tensor.detach().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)
