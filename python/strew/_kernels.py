"""Runs the graphs of calls. Checks and compilation are cached, so that a call crosses into Rust once."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from strew._calls import Call, Typed
from strew._errors import Error, error
from strew._graphs import SLOTS
from strew._index import Index
from strew._native import EagerKernel, Graph, Kernel, Library, Program

MOST_PROGRAMS = 256
MOST_SHAPES = 1024

_KINDS = {"u": "uint", "i": "int", "f": "float", "bf": "bfloat"}


class Kernels:
    """The kernels for one library's arrays."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._program = lru_cache(MOST_PROGRAMS)(self._make_program)
        self._kernel = lru_cache(MOST_SHAPES)(self._make_kernel)

    def run(self, check: Callable[..., Call], threads: int, operands: Sequence[Any], settings: tuple[Any, ...]) -> Any:
        """The one result of a call, or a tuple of several. `settings` start with the number of slots."""
        try:
            return self._kernel(check, threads, types_of(operands), settings)(*operands)
        except Error as fault:
            raise in_pythons_words(fault) from None

    def _make_kernel(
        self, check: Callable[..., Call], threads: int, types: tuple[Typed | None, ...], settings: tuple[Any, ...]
    ) -> Kernel | EagerKernel:
        call = check(*types, *settings)
        if call.eager:
            return EagerKernel(self._library, 1, call.eager.axis, call.eager.reduction, settings[0])
        return Kernel(self._program(call, threads), self._library, call.inputs, {SLOTS: settings[0]})

    def _make_program(self, call: Call, threads: int) -> Program:
        return self._library.compile(Graph.from_dict(call.graph()), threads)


def types_of(operands: Sequence[Any]) -> tuple[Typed | None, ...]:
    types: list[Typed | None] = []
    for operand in operands:
        if operand is None:
            types.append(None)
        else:
            array = operand._array if type(operand) is Index else operand
            types.append((array.dtype, array.shape))
    return tuple(types)


def in_pythons_words(fault: Error) -> Error:
    """The caller wrote no graph, and knows dtypes by NumPy's names."""
    message = re.sub(r"node `[^`]*`: |\n  at line .*", "", str(fault).removeprefix(f"error[{fault.code}]: "))
    message = re.sub(r"\b(u|i|f|bf)(8|16|32|64)\b", lambda match: _KINDS[match[1]] + match[2], message)
    return error(fault.code, message)
