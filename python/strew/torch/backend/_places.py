"""Where in the user's model a node comes from. A line of a library would be the same for all layers."""

import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from torch import nn
from torch.fx import Node

import strew

_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    str(Path(strew.__file__).parent),
)


@dataclass(frozen=True)
class Place:
    line: str
    """As `model.py:12`."""
    layer: str | None = None
    """As `conv1 (GCNConv)`."""


def place_of(node: Node) -> Place:
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    place = place_among(frames, node.name)
    return Place(place.line, place.layer or _layer_of(node))


def place_among(frames: Sequence[tuple[str, object]], otherwise: str = "") -> Place:
    """`frames` are files and lines, from the outermost."""
    own = [(file, line) for file, line in frames if _is_users(file)]
    # After a graph break within a library, Dynamo's frames start there. The user's are those that are running.
    if not own and (running := _running_place()):
        return running
    return Place(line_of(*(own or frames)[-1]) if frames else otherwise)


def line_of(file: str, number: object) -> str:
    return f"{Path(file).name}:{number}"


def _is_users(file: str) -> bool:
    # No module that a user wrote has a dot in its name, but one that a library has generated may.
    is_generated = file.startswith(("<eval_with_key>", "<frozen ")) or "." in Path(file).stem
    return not is_generated and not file.startswith(_LIBRARIES)


def _layer_of(node: Node) -> str | None:
    """The outermost module that is a library's and no mere container, or else the innermost one."""
    modules = [(path, kind) for path, kind in node.meta.get("nn_module_stack", {}).values() if isinstance(kind, type)]
    if not modules:
        return None
    path, kind = next(((path, kind) for path, kind in modules if _is_ready_made(kind)), modules[-1])
    names = [name for name in re.findall(r"\w+", path)[2:] if name not in ("_modules", "_orig_mod")]
    return f"{'.'.join(names)} ({kind.__name__})" if names else kind.__name__


def _is_ready_made(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return file is not None and not _is_users(file) and not issubclass(kind, nn.Sequential)


def _running_place() -> Place | None:
    layer = None
    for frame in _running_frames():
        if _is_users(frame.f_code.co_filename):
            return Place(line_of(frame.f_code.co_filename, frame.f_lineno), layer)
        owner = frame.f_locals.get("self")
        if isinstance(owner, nn.Module) and _is_ready_made(type(owner)) and not hasattr(owner, "_orig_mod"):
            layer = type(owner).__name__
    return None


def _running_frames() -> Iterator[FrameType]:
    """From the innermost one outside the compiler."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        frames.append(frame)
        frame = frame.f_back
    entries = [depth for depth, frame in enumerate(frames) if frame.f_globals.get("__name__") == "torch._dynamo.convert_frame"]
    yield from frames[max(entries, default=0) :]
