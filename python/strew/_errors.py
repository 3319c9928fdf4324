"""The exceptions that strew raises."""

from collections.abc import Callable


class Error(Exception):
    """A fault in a graph, an argument or the data.

    It is also an `IndexError` for the code `index_out_of_range`, a `MemoryError` for `limit`, an `OSError` for `io`, and
    otherwise a `ValueError`.
    """

    __module__ = "strew"

    code: str
    """The stable name of the kind of fault, such as `"shape"`."""
    node: str | None
    """The graph's node at fault, if there is one."""

    def __reduce__(self) -> tuple[Callable[..., "Error"], tuple[str, str, str | None]]:
        return error, (self.code, str(self), self.node)


class InvalidValue(Error, ValueError):
    pass


class IndexOutOfRange(Error, IndexError):
    pass


class LimitExceeded(Error, MemoryError):
    pass


class FileError(Error, OSError):
    pass


_CLASSES: dict[str, type[Error]] = {"index_out_of_range": IndexOutOfRange, "limit": LimitExceeded, "io": FileError}


def error(code: str, message: str, node: str | None = None) -> Error:
    """The exception for a fault of this code."""
    exception = _CLASSES.get(code, InvalidValue)(message)
    exception.code = code
    exception.node = node
    return exception
