"""The number of threads for NumPy's arrays."""

import operator

from strew._errors import error
from strew._native import default_threads

_MOST = 1024
_count = min(default_threads(), _MOST)


def get_num_threads() -> int:
    """The number of threads that a call may use. The default is one for each core."""
    return _count


def set_num_threads(n: int) -> None:
    """Sets the number of threads for calls, and for programs that are compiled later. It never changes a result."""
    global _count
    if not 1 <= operator.index(n) <= _MOST:
        raise error("limit", f"{n} threads are asked for, but they must be from 1 to {_MOST}")
    _count = operator.index(n)
